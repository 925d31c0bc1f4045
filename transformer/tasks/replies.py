"""From the ids of prompts to the texts that follow them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fwmatrix import Generator
from transformer.core import Seed, warn
from transformer.decoding.constraints import FirstToken, JsonConstraint
from transformer.decoding.search import Sampling, State, steps, tokens_of
from transformer.text.inputs import as_unicode
from transformer.text.stops import until_stop
from transformer.text.subwords import SubwordTokenizer


class Prompt(NamedTuple):
    ids: list[int]
    has_space: bool = False  # after those, which must then begin the first new token


@dataclass(kw_only=True)
class Options:
    """Those of `TextGenerator.stream`."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    stop: str | Iterable[str] | None = None
    json_schema: Mapping[str, object] | None = None
    seed: Seed = None

    def __post_init__(self) -> None:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        self.stops = as_unicode(stops, name="stop")
        if "" in self.stops:
            raise ValueError("a stop string cannot be empty")
        self.seed = Generator(self.seed)  # so that each batch draws its own numbers
        if self.stops and self.json_schema is not None:
            raise ValueError("a stop string could cut the JSON short; give stop or json_schema")


class Replies:
    """One batch, in which the first `choices` ids can be written. It is decoded as it is read."""

    def __init__(
        self,
        tokenizer: SubwordTokenizer,
        choices: int,
        ends: tuple[int, ...],
        prompts: list[Prompt],
        limits: list[int],
        options: Options,
    ) -> None:
        self._tokenizer, self._limits, self._stops = tokenizer, limits, options.stops
        self._spaced = {number for number, prompt in enumerate(prompts) if prompt.has_space}
        self._json = constraint = None
        if (schema := options.json_schema) is not None:
            self._json = JsonConstraint(schema, tokenizer.backend, choices, ends, len(prompts))
            self._spaced = set()  # the schema says how the reply begins
        elif self._spaced:
            constraint = FirstToken(tokenizer.word_starts, choices, self._spaced)
        self._search = Sampling(
            [prompt.ids for prompt in prompts], limits, ends, options.repetition_penalty,
            options.seed, choices, self._json or constraint, temperature=options.temperature,
            top_k=options.top_k, top_p=options.top_p,
        )  # fmt: skip
        self._cut: set[int] = set()  # those that were read to their limit

    def streams(self, state: State, unread: list[list[int]], runs_on: bool) -> list[Iterator[str]]:
        """`unread` is what the state lacks of each prompt. Read them in order.

        With `runs_on`, a reply continues its prompt's text, and so keeps any space before it.
        """
        stepping = steps(state, unread, self._search)
        return [self._stream(number, stepping, runs_on) for number in range(len(unread))]

    def warn_if_out_of_room(self, wanted: int) -> None:
        """If a reply was cut at a limit below that many tokens."""
        if short := [self._limits[i] for i in self._cut if self._limits[i] < wanted]:
            warn(f"a reply was cut at {short[0]} tokens, as the conversation fills the window")

    def _stream(self, number: int, stepping: Iterator[None], runs_on: bool) -> Iterator[str]:
        def chunks() -> Iterator[str]:
            tokens = tokens_of(number, self._search, stepping)
            pieces = self._tokenizer.decode_as_they_come(tokens, runs_on)
            if number in self._spaced:  # the prompt already has it
                yield next(pieces, "").removeprefix(" ")
            yield from pieces
            if len(self._search.outputs[number]) == self._limits[number]:
                self._cut.add(number)

        yield from until_stop(chunks(), self._stops)
        self._search.drop(number)
        if self._json and number in self._cut and not self._json.is_met(number):
            raise ValueError(
                f"a reply was cut short at the limit of {self._limits[number]} tokens, so its JSON "
                "is not complete; raise max_new_tokens, or bound the schema's strings and arrays"
            )
