"""What the engine is asked for: the tokens that follow one prompt."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from fwmatrix import Matrix, nn

from .guesses import MOST_GUESSES, Guesser
from .rows import Row, Source
from .rules import Rules
from .sampler import Sampler

Ends: TypeAlias = int | Collection[int] | None  # the tokens that end a text
FinishReason: TypeAlias = Literal["stop", "length", "cancelled"]


class Token(NamedTuple):
    """Log-probabilities are the model's own, before any penalty, temperature or constraint."""

    id: int
    log_prob: float | None = None
    likeliest: Sequence[tuple[int, float]] = ()


class Constraint(Protocol):
    """Says which tokens may come next in one reply."""

    def bias(self) -> Matrix | None:
        """0 for each id that may, and -inf for the others; or None if all may."""

    def take(self, token: int) -> None: ...

    def forced(self) -> list[int]:
        """The tokens that must come next, as far as it knows."""


class Search:
    """At most `limit` tokens, up to one of the `ends`. A subclass says how they are chosen."""

    width = 1  # the most rows that it has at once

    def __init__(
        self,
        prompt: Sequence[int],
        limit: int,
        ends: Ends,
        rules: Rules | None,
        source: Sequence[int] | None,
    ) -> None:
        if not len(prompt) or limit < 1:
            raise ValueError("decoding needs a prompt of at least one token, and room for another")
        self.limit, self.ends, self._rules = limit, frozenset(as_ids(ends)), rules
        self.rows = [Row(list(prompt), None if source is None else Source(source))]
        self.written: list[Token] = []  # the new tokens, without the end token
        self.cached_tokens = 0  # of the prompt, which did not have to be read
        self.finish_reason: FinishReason | None = None
        self.error: BaseException | None = None

    def start(self, vocab_size: int) -> None:
        """Refuses what would otherwise spoil a step for the whole batch."""
        prompt = self.rows[0].tokens
        for token in min(prompt), max(prompt):
            if not 0 <= token < vocab_size:
                raise ValueError(
                    f"the prompt has the id {token}, which is out of range: the model's are 0 to "
                    f"{vocab_size - 1}"
                )

    def guesses(self, least_chance: float) -> list[int]:
        """Tokens that may follow its one row, each with at least that chance."""
        return []

    def advance(self, logits: Matrix) -> None:
        """Adds a token to each row, or finishes. It may change the logits, which are for what
        follows each row, and then each guess."""
        raise NotImplementedError

    def cancel(self, error: BaseException | None = None) -> None:
        if self.finish_reason is None:
            self.error, self.finish_reason = error, "cancelled"


class Request(Search):
    """One row, whose sampler draws from the first `choices` ids that its constraint allows.

    With `logprobs`, each token has its log-probability, and those of that many of the likeliest.
    `is_last` is told each token but an end token, and says whether the reply stops with it.
    With `speculate`, it takes several tokens in a step where it has guessed them. Each is still
    drawn in turn from its own logits, so the tokens are the same.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        limit: int,
        ends: Ends = None,
        *,
        sampler: Sampler | None = None,
        constraint: Constraint | None = None,
        choices: int | None = None,
        logprobs: int | None = None,
        is_last: Callable[[int], bool] | None = None,
        speculate: bool = False,
        rules: Rules | None = None,
        source: Sequence[int] | None = None,
    ) -> None:
        super().__init__(prompt, limit, ends, rules, source)
        self._sampler, self._constraint, self._choices = sampler or Sampler(), constraint, choices
        self._logprobs, self._is_last = logprobs, is_last
        self._guesser = Guesser(prompt) if speculate else None
        self.end_token: int | None = None

    def start(self, vocab_size: int) -> None:
        super().start(vocab_size)
        self._sampler.start(self.rows[0].tokens, vocab_size)

    def guesses(self, least_chance: float) -> list[int]:
        if self._guesser is None:
            return []
        forced = self._constraint.forced() if self._constraint else []
        most = min(MOST_GUESSES, self.limit - len(self.written) - 1)
        return (forced or self._guesser.guesses(least_chance))[:most]

    def advance(self, logits: Matrix) -> None:
        guesses = self.rows[0].guesses
        self._write(logits[:1] if guesses else logits)
        for place, guess in enumerate(guesses, 1):
            if self.finish_reason or self.written[-1].id != guess:
                break
            self._write(logits[place : place + 1])

    def _write(self, logits: Matrix) -> None:
        if self._logprobs is None:
            token = Token(self._choose(logits))
        else:
            chosen = self._choose(logits.copy())
            (likeliest,) = nn.top_log_probs(logits, max(self._logprobs, 1))
            best, log_prob = likeliest[0]
            log_prob += logits[0, chosen] - logits[0, best]
            token = Token(chosen, log_prob, likeliest[: self._logprobs])
        if token.id in self.ends:
            self.end_token, self.finish_reason = token.id, "stop"
            return
        is_last = self._is_last is not None and self._is_last(token.id)
        self.rows[0].tokens.append(token.id)
        self.written.append(token)
        if self._guesser is not None:
            self._guesser.take(token.id)
        if is_last or len(self.written) == self.limit:
            self.finish_reason = "stop" if is_last else "length"

    def _choose(self, logits: Matrix) -> int:
        self._sampler.adjust(logits)
        if self._rules is not None:
            text = self.rows[0].tokens
            self._rules.apply(logits[0], text, len(self.written), self.limit, self.ends)
        if self._choices is not None:
            logits = logits[:, : self._choices]
        if self._constraint is None:
            return self._sampler.draw(logits)
        if (bias := self._constraint.bias()) is not None:
            logits += bias
        self._constraint.take(token := self._sampler.draw(logits))
        return token


def as_ids(ends: Ends) -> list[int]:
    return [] if ends is None else list(ends) if isinstance(ends, Collection) else [ends]
