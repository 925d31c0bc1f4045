"""A state gives logits, a search chooses how each row goes on, and a row that ends is dropped."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Protocol

from fwmatrix import Generator, Matrix, nn
from transformer.core import Seed, inference

# For each row of the next step: the row of this one that it continues, and its new token.
Moves = list[tuple[int, int]]
Ends = int | Collection[int] | None  # the tokens that end a row


class State(Protocol):
    """What a model knows of a batch of sequences that are being written."""

    def feed(self, tokens: list[list[int]]) -> Matrix:
        """Append some tokens to each row, and give the (rows, vocabulary) logits of the next."""

    def select(self, rows: list[int]) -> None:
        """Keep these rows, in this order. A row may be named several times."""

    def truncate(self, length: int) -> None:
        """Of a single row, keep that many tokens."""


class Constraint(Protocol):
    """Says which tokens may come next, in the row of each prompt's number."""

    def bias(self, number: int) -> Matrix: ...

    def take(self, number: int, token: int) -> None: ...


class Search(Protocol):
    outputs: list[list[int]]  # for each prompt, its new tokens, without the end token

    def advance(self, logits: Matrix) -> Moves: ...


def steps(state: State, prompts: list[list[int]], search: Search) -> Iterator[None]:
    """Decode, pausing after each token so that a caller can look at `search.outputs`."""
    fed = prompts
    while fed:
        with inference():  # not across the pause, where it would hold for the caller too
            moves = search.advance(state.feed(fed))
            rows = [row for row, _ in moves]
            if rows and rows != list(range(len(fed))):
                state.select(rows)
        fed = [[token] for _, token in moves]
        yield


def decode(state: State, prompts: list[list[int]], search: Search) -> list[list[int]]:
    for _ in steps(state, prompts, search):
        pass
    return search.outputs


class Greedy:
    """The greedy continuation of each prompt, of at most its limit of tokens, at least 1."""

    def __init__(self, limits: list[int], end_id: Ends) -> None:
        self.outputs: list[list[int]] = [[] for _ in limits]
        self._limits, self._ends = list(limits), as_ids(end_id)
        self._running = list(range(len(limits)))

    def is_running(self, number: int) -> bool:
        return number in self._running

    def drop(self, number: int) -> None:
        """End that prompt's row at its next token."""
        self._limits[number] = 0

    def advance(self, logits: Matrix) -> Moves:
        running, moves = self._running, []
        for row, (number, token) in enumerate(zip(running, self._pick(logits), strict=True)):
            if token not in self._ends:
                self.outputs[number].append(token)
                if len(self.outputs[number]) < self._limits[number]:
                    moves.append((row, token))
        self._running = [running[row] for row, _ in moves]
        return moves

    def _pick(self, logits: Matrix) -> list[int]:
        return nn.sample(logits, temperature=0)


def tokens_of(number: int, search: Greedy, stepping: Iterator[None]) -> Iterator[int]:
    """One prompt's tokens as they come. It takes the `steps` that it needs, for the whole batch."""
    tokens, given = search.outputs[number], 0
    while given < len(tokens) or search.is_running(number):
        if given == len(tokens):
            next(stepping)
        else:
            yield tokens[given]
            given += 1


class Sampling(Greedy):
    """Draws each token as `nn.sample` does with `options`, from the first `choices` ids.

    First, the logit of each token that the row already holds is divided by `repetition_penalty`,
    or if it is negative, multiplied; and what a `constraint` forbids is ruled out.
    """

    def __init__(
        self,
        prompts: list[list[int]],
        limit: int | list[int],
        end_id: Ends,
        repetition_penalty: float,
        seed: Seed,
        choices: int | None = None,
        constraint: Constraint | None = None,
        **options: Any,
    ) -> None:
        super().__init__(limit if isinstance(limit, list) else [limit] * len(prompts), end_id)
        if not 0 < repetition_penalty < math.inf:
            raise ValueError(f"repetition_penalty must be above 0, not {repetition_penalty}")
        self._penalty, self._options = repetition_penalty, {**options, "seed": Generator(seed)}
        self._seen, self._choices, self._constraint = list(map(set, prompts)), choices, constraint
        nn.sample(Matrix.zeros(0, 1), **options, seed=0)  # refuses bad options before any work

    def _pick(self, logits: Matrix) -> list[int]:
        for row, number in enumerate(self._running if self._penalty != 1 else []):
            self._seen[number].update(self.outputs[number][-1:])
            seen = list(self._seen[number])
            old = logits[row].take(seen)
            logits[row, seen] = old.maximum(0) / self._penalty + old.minimum(0) * self._penalty
        logits = logits[:, : self._choices]
        if self._constraint is None:
            return nn.sample(logits, **self._options)
        for row, number in enumerate(self._running):
            logits[row] += self._constraint.bias(number)
        tokens = nn.sample(logits, **self._options)
        for number, token in zip(self._running, tokens, strict=True):
            self._constraint.take(number, token)
        return tokens


class _Hypothesis(NamedTuple):
    number: int  # of its prompt
    log_prob: float
    tokens: list[int]


class Beams:
    """For each prompt, the best log(probability) / length^length_penalty that a beam finds.

    The length counts the end token. A hypothesis that has ended keeps its place in the beam, so the
    beam narrows, and a beam of one is greedy. With `prefers_ended`, one that is cut at its limit is
    kept only if none has ended.
    """

    def __init__(
        self,
        limits: list[int],
        end_id: Ends,
        size: int,
        length_penalty: float,
        prefers_ended: bool = False,
    ) -> None:
        self.outputs: list[list[int]] = [[] for _ in limits]
        self._limits, self._ends = limits, as_ids(end_id)
        self._size, self._power, self._prefers_ended = size, length_penalty, prefers_ended
        self._places = [size] * len(limits)
        self._best = [-math.inf] * len(limits)
        self._running = [_Hypothesis(number, 0.0, []) for number in range(len(limits))]

    def advance(self, logits: Matrix) -> Moves:
        candidates: dict[int, list[tuple[float, int, int]]] = {}
        for row, likeliest in enumerate(nn.top_log_probs(logits, self._size)):
            number, so_far, _ = self._running[row]
            extended = [(so_far + log_prob, row, token) for token, log_prob in likeliest]
            candidates.setdefault(number, []).extend(extended)

        moves, running = [], []
        for number, found in candidates.items():
            found.sort(key=lambda candidate: -candidate[0])
            going = [
                (log_prob, row, token)
                for log_prob, row, token in found[: self._places[number]]
                if not self._finish(self._running[row], log_prob, token)
            ]
            # A log-probability only falls, so this is the most that the best of them can reach.
            longest = self._limits[number] ** self._power
            if going and going[0][0] / longest > self._best[number]:
                for log_prob, row, token in going:
                    moves.append((row, token))
                    running.append(
                        _Hypothesis(number, log_prob, [*self._running[row].tokens, token])
                    )
        self._running = running
        return moves

    def _finish(self, parent: _Hypothesis, log_prob: float, token: int) -> bool:
        """Whether this token ends the hypothesis, which is then kept if it is the best so far."""
        number, length = parent.number, len(parent.tokens) + 1
        if token not in self._ends and length < self._limits[number]:
            return False
        self._places[number] -= 1
        score = log_prob / length**self._power
        if self._prefers_ended and token not in self._ends:
            score -= 1e9
        if score > self._best[number]:
            self._best[number] = score
            self.outputs[number] = parent.tokens + [token] * (token not in self._ends)
        return True


class Avoiding:
    """A search that never chooses that token."""

    def __init__(self, search: Search, token: int) -> None:
        self.outputs, self._search, self._token = search.outputs, search, token

    def advance(self, logits: Matrix) -> Moves:
        logits[:, self._token] = -math.inf
        return self._search.advance(logits)


def likeliest(
    limits: list[int], end_id: Ends, size: int, length_penalty: float, prefers_ended: bool = False
) -> Search:
    """Greedy or beam search."""
    if not 0 <= length_penalty <= 10:
        raise ValueError(f"length_penalty must be from 0 to 10, not {length_penalty}")
    return (
        Greedy(limits, end_id)
        if size == 1
        else Beams(limits, end_id, size, length_penalty, prefers_ended)
    )


def as_ids(ends: Ends) -> list[int]:
    return [] if ends is None else list(ends) if isinstance(ends, Collection) else [ends]
