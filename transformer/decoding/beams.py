"""Beam search."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Literal, TypeAlias

from fwmatrix import Matrix, nn

from .request import Ends, Request, Search, Token
from .rows import Row
from .rules import Rules
from .sampler import Sampler

EarlyStopping: TypeAlias = bool | Literal["never"] | None

CUT = 1e9  # what a score loses for not having ended, where that is preferred


class Beams(Search):
    """The best log(probability) / length^length_penalty that a beam of that `width` finds.

    The length counts the end token. With `prefers_ended`, a hypothesis that is cut at the limit is
    kept only if none has ended.

    One that has ended keeps its place, so the beam narrows. With any `early_stopping`, which is
    that of `transformers`, the beam keeps its width. Once that many have ended, True stops it, and
    False does unless a row's score so far would be among theirs. Every search stops, and with
    "never" only then, when no row could ever beat the best.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        limit: int,
        ends: Ends,
        width: int,
        *,
        length_penalty: float = 1.0,
        early_stopping: EarlyStopping = None,
        prefers_ended: bool = False,
        rules: Rules | None = None,
        source: Sequence[int] | None = None,
    ) -> None:
        super().__init__(prompt, limit, ends, rules, source)
        self.width, self._power, self._prefers_ended = width, length_penalty, prefers_ended
        self._early_stopping, self._places, self._best = early_stopping, width, -math.inf
        self._scores: list[float] = []  # of those that have ended
        self._hypotheses: list[tuple[float, list[int]]] = [(0.0, [])]  # each row's log p and tokens
        self._has_ended = False  # the best so far

    def advance(self, logits: Matrix) -> None:
        candidates = [
            (self._hypotheses[parent][0] + log_prob, parent, token)
            for parent, likeliest in enumerate(self._likeliest(logits))
            for token, log_prob in likeliest
            if log_prob > -math.inf
        ]
        candidates.sort(key=itemgetter(0), reverse=True)
        length = len(self._hypotheses[0][1]) + 1
        for log_prob, parent, token in candidates[: self._places]:
            if token in self.ends or length == self.limit:
                self._finish(log_prob, parent, token)
        going = [each for each in candidates if each[2] not in self.ends][: self._places]
        if not going or length == self.limit or self._is_settled(going[0][0], length):
            self.finish_reason = "stop" if self._has_ended else "length"
            return
        # A row's first child takes it over, so only the others copy its caches.
        rows: list[Row] = []
        for _, parent, _ in going:
            row = self.rows[parent]
            rows.append(row.fork() if row in rows else row)
        for row, (_, _, token) in zip(rows, going, strict=True):
            row.tokens.append(token)
        self.rows = rows
        self._hypotheses = [
            (log_prob, [*self._hypotheses[parent][1], token]) for log_prob, parent, token in going
        ]

    def _likeliest(self, logits: Matrix) -> list[list[tuple[int, float]]]:
        count = self._places + (0 if self._early_stopping is None else len(self.ends))
        if self._rules is None:
            return nn.top_log_probs(logits, count)
        # What is ruled out does not make the other tokens likelier.
        written = len(self._hypotheses[0][1])
        for i, [(best, log_prob)] in enumerate(nn.top_log_probs(logits, 1)):
            logits[i] += log_prob - logits[i, best]  # now log-probabilities
            self._rules.apply(logits[i], self.rows[i].tokens, written, self.limit, self.ends)
        found = enumerate(nn.top_log_probs(logits, count))
        return [[(token, logits[i, token]) for token, _ in best] for i, best in found]

    def _is_settled(self, log_prob: float, length: int) -> bool:
        """From the likeliest row that goes on."""
        # A log-probability only falls, so this is the most that it can reach.
        if log_prob / self.limit**self._power <= self._best:
            return True
        if len(self._scores) < self.width or self._early_stopping == "never":
            return False
        worst = sorted(self._scores)[-self.width]
        return bool(self._early_stopping or log_prob / length**self._power <= worst)

    def _finish(self, log_prob: float, parent: int, token: int) -> None:
        """The hypothesis that this token ends is kept, if it is the best so far."""
        tokens, is_end = self._hypotheses[parent][1], token in self.ends
        if self._early_stopping is None:
            self._places -= 1
        score = log_prob / (len(tokens) + 1) ** self._power
        if self._prefers_ended and not is_end:
            score -= CUT
        self._scores.append(score)
        if score > self._best:
            self._best, self._has_ended = score, is_end
            self.written = list(map(Token, tokens if is_end else [*tokens, token]))


def likeliest(
    prompt: Sequence[int],
    limit: int,
    ends: Ends,
    width: int,
    *,
    length_penalty: float,
    early_stopping: EarlyStopping = None,
    prefers_ended: bool = False,
    rules: Rules | None = None,
    source: Sequence[int] | None = None,
) -> Search:
    """Greedy or beam search."""
    if not 0 <= length_penalty <= 10:
        raise ValueError(f"length_penalty must be from 0 to 10, not {length_penalty}")
    if width == 1:
        return Request(prompt, limit, ends, sampler=Sampler(seed=0), rules=rules, source=source)
    return Beams(
        prompt, limit, ends, width, length_penalty=length_penalty, early_stopping=early_stopping,
        prefers_ended=prefers_ended, rules=rules, source=source,
    )  # fmt: skip
