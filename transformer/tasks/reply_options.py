"""The keywords of `generate`, `stream` and `chat`, and their defaults."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypedDict

from fwmatrix import Generator
from transformer.core import Json, Seed, given
from transformer.decoding.sampler import Sampler
from transformer.pretrained.generation import decoding_defaults
from transformer.text.inputs import as_unicode

MOST_LOGPROBS = 100


class _Sampling(TypedDict, total=False):
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None


class Options(_Sampling, total=False):
    """Those of `TextGenerator.stream`."""

    seed: Seed
    stop: str | Iterable[str] | None
    json_schema: Mapping[str, object] | type | None
    logprobs: int | None
    speculate: bool | None


class ChatOptions(Options, total=False):
    """Those of `TextGenerator.chat`."""

    tools: Sequence[Mapping[str, object] | Callable[..., object]] | None
    tool_choice: str | Mapping[str, object] | None
    parallel_tool_calls: bool | None
    continue_final_message: bool | None
    template_options: Mapping[str, object] | None


class Settings:
    """One call's options, over those of the checkpoint whose `source` this is.

    An option that is None has its default, but `top_k=None` lifts the checkpoint's limit.
    """

    def __init__(self, options: Options, source: Json, is_chat: bool) -> None:
        known = (ChatOptions if is_chat else Options).__annotations__
        if unknown := options.keys() - known.keys():
            raise TypeError(f"there is no option {min(unknown)!r}; there are {', '.join(known)}")
        usual = decoding_defaults(source)
        own: Json = given(**options) | ({"top_k": options["top_k"]} if "top_k" in options else {})
        narrows = own.get("top_k") is not None or own.get("top_p", 1) != 1 or own.get("min_p")
        temperature = usual.get("temperature", float(not is_chat)) or float(bool(narrows))
        chosen: Json = usual | {"temperature": temperature} | own
        self._sampling = {
            name: chosen[name] for name in _Sampling.__annotations__ if name in chosen
        }
        self._seed: Seed = own.get("seed")
        self.speculate = own.get("speculate", True)
        if self.speculate not in (True, False):
            raise TypeError(f"speculate must be True or False, not {self.speculate!r:.60}")
        self._draws: dict[tuple[int, ...], Generator] = {}
        self._stops, self._are_own_stops = _as_stops(chosen.get("stop")), "stop" in own
        self.logprobs = _as_count(own.get("logprobs"))

    def sampler(self, prompt: Sequence[int]) -> Sampler:
        """An integer seed starts afresh for each prompt, and draws on for the repeats of one."""
        seed = self._seed
        if hasattr(seed, "__index__"):
            seed = self._draws.setdefault(tuple(prompt), Generator(seed))
        return Sampler(**self._sampling, seed=seed)

    def stops(self, is_fixed: bool) -> list[str]:
        """The checkpoint's do not concern a reply that `is_fixed` by a schema."""
        if is_fixed and self._stops and self._are_own_stops:
            raise ValueError(
                "a stop string could cut the JSON short; give stop or json_schema, and no stop "
                "with a required call"
            )
        return [] if is_fixed else self._stops


def _as_stops(stop: str | Iterable[str] | None) -> list[str]:
    stops = as_unicode(
        [stop] if isinstance(stop, str) else [] if stop is None else stop, name="stop"
    )
    if "" in stops:
        raise ValueError("a stop string cannot be empty")
    return stops


def _as_count(logprobs: int | None) -> int | None:
    """Of the likeliest tokens to list. True asks only for those that were written."""
    if logprobs is None or isinstance(logprobs, bool):
        return 0 if logprobs else None
    if not hasattr(logprobs, "__index__") or not 0 <= logprobs <= MOST_LOGPROBS:
        raise ValueError(f"logprobs must be from 0 to {MOST_LOGPROBS}, not {logprobs!r:.60}")
    return int(logprobs)
