"""From the ids of prompts to the texts that follow them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fwmatrix import Generator, Matrix
from transformer.core import Seed, warn
from transformer.decoding import Engine, Request, Sampler
from transformer.decoding.constraints import FirstToken, JsonConstraint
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


class _One:
    def __init__(self, constraint: FirstToken | JsonConstraint) -> None:
        self._constraint = constraint

    def bias(self) -> Matrix:
        return self._constraint.bias(0)

    def take(self, token: int) -> None:
        self._constraint.take(0, token)


def reply(
    engine: Engine,
    tokenizer: SubwordTokenizer,
    choices: int,
    ends: tuple[int, ...],
    prompt: Prompt,
    limit: int,
    options: Options,
    runs_on: bool,
    wanted: int = 0,
) -> Iterator[str]:
    """With `runs_on`, a reply continues its prompt's text, and so keeps any space before it."""
    json = constraint = None
    if (schema := options.json_schema) is not None:
        constraint = _One(json := JsonConstraint(schema, tokenizer.backend, choices, ends, 1))
    elif prompt.has_space:
        constraint = _One(FirstToken(tokenizer.word_starts, choices, [0]))
    sampler = Sampler(
        temperature=options.temperature, top_k=options.top_k, top_p=options.top_p,
        repetition_penalty=options.repetition_penalty, seed=options.seed,
    )  # fmt: skip
    request = Request(
        prompt.ids, limit, ends, sampler=sampler, constraint=constraint, choices=choices
    )
    engine.add([request])

    def chunks() -> Iterator[str]:
        tokens = (token.id for token in engine.follow(request))
        pieces = tokenizer.decode_as_they_come(tokens, runs_on)
        if prompt.has_space and not json:  # the prompt already has it
            yield next(pieces, "").removeprefix(" ")
        yield from pieces

    def text() -> Iterator[str]:
        try:
            yield from until_stop(chunks(), options.stops)
        finally:
            engine.cancel(request)
        if request.finish_reason == "length" and json and not json.is_met(0):
            raise ValueError(
                f"a reply was cut short at the limit of {limit} tokens, so its JSON "
                "is not complete; raise max_new_tokens, or bound the schema's strings and arrays"
            )
        if request.finish_reason == "length" and limit < wanted:
            warn(f"a reply was cut at {limit} tokens, as the conversation fills the window")

    return text()
