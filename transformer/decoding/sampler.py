"""How one request draws its tokens."""

import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from fwmatrix import Generator, Matrix, nn
from transformer.core import Seed


class Sampler:
    """Changes the logits by its penalties and biases, and draws as `nn.sample` does.

    The logit of a token in the prompt or the reply is divided by `repetition_penalty`, or if it is
    negative, multiplied. That of a token which the reply holds n times then loses
    `presence_penalty` + n `frequency_penalty`. Last, each id of `logit_bias` gains its number.
    """

    def __init__(
        self,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        logit_bias: Mapping[int, float] | None = None,
        seed: Seed = None,
    ) -> None:
        if not 0 < repetition_penalty < math.inf:
            raise ValueError(f"repetition_penalty must be above 0, not {repetition_penalty}")
        for name, penalty in ("presence", presence_penalty), ("frequency", frequency_penalty):
            if not math.isfinite(penalty):
                raise ValueError(f"{name}_penalty must be finite, not {penalty}")
        self._draw = partial(
            nn.sample, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p,
            seed=Generator(seed),
        )  # fmt: skip
        self._draw(Matrix.zeros(0, 1), seed=0)  # refuses bad options before any work
        self._repetition = repetition_penalty
        self._presence, self._frequency = presence_penalty, frequency_penalty
        self._bias = _checked_bias({} if logit_bias is None else logit_bias)
        self._seen: set[int] = set()
        self._counts = Counter[int]()

    def start(self, prompt: Sequence[int], vocab_size: int) -> None:
        for token in self._bias:
            if not 0 <= token < vocab_size:
                raise ValueError(
                    f"logit_bias names the id {token}, but the model's are 0 to {vocab_size - 1}"
                )
        if self._repetition != 1:
            self._seen.update(prompt)

    def adjust(self, logits: Matrix) -> None:
        """In place, for (1, vocabulary)."""
        if self._repetition != 1:
            old = logits[0, seen := list(self._seen)]
            logits[0, seen] = old.maximum(0) / self._repetition + old.minimum(0) * self._repetition
        if self._counts:
            counts = Matrix(list(self._counts.values()))
            logits[0, list(self._counts)] -= self._presence + self._frequency * counts
        if self._bias:
            logits[0, list(self._bias)] += Matrix(list(self._bias.values()))

    def draw(self, logits: Matrix) -> int:
        (token,) = self._draw(logits)
        if self._repetition != 1:
            self._seen.add(token)
        if self._presence or self._frequency:
            self._counts[token] += 1
        return token


def _checked_bias(bias: Mapping[int, float]) -> dict[int, float]:
    """An id may be written in digits, as the keys of JSON are."""
    try:
        found = {
            int(token) if isinstance(token, str) else operator.index(token): float(value)
            for token, value in bias.items()
        }
    except (AttributeError, TypeError, ValueError):
        raise TypeError(f"logit_bias must map token ids to numbers, not {bias!r:.60}") from None
    if not all(value < math.inf for value in found.values()):
        raise ValueError("each number of logit_bias must be finite, or -inf to rule its id out")
    return found
