"""A checkpoint's rotary frequencies, and the ways of slowing them for a longer context."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from transformer.core import Json

from .config import LARGEST_SIZE, Config

KINDS = {name: name for name in ("default", "linear", "dynamic", "llama3", "yarn", "longrope")}
_TRAINED = "original_max_position_embeddings"


class Rotary(NamedTuple):
    options: Json  # MultiHeadAttention's
    context: int  # the most tokens that they are meant for


def read_rotary(
    config: Config,
    head_size: int,
    context: int,
    *,
    kinds: Mapping[str, str] = KINDS,
    may_be_partial: bool = False,
) -> Rotary:
    """The one set for all the layers. "dynamic" changes nothing within the context."""
    own = config.table("rope_scaling") or config.table("rope_parameters")
    if any(isinstance(value, dict) for value in own.values()):
        raise config.unsupported("rope_parameters", own, "one set of them for all the layers")
    kind = Config(config.owner, own).choice("rope_type type", "default", kinds)
    rope = Config(config.owner, config.settings | own)
    rope.require({"mscale_all_dim": None, "truncate": True})
    rope.require({} if may_be_partial else {"partial_rotary_factor": 1})
    share = rope.number("partial_rotary_factor", 1)
    if share > 1 or (width := int(head_size * share)) % 2 or not width:
        name, value = ("head_dim", head_size) if share == 1 else ("partial_rotary_factor", share)
        raise config.unsupported(name, value, "one that turns an even number of a head's features")

    base = rope.number("rope_theta", 10_000)
    trained = config.size(_TRAINED, rope.size(_TRAINED, context))
    factor = rope.number("factor", context / trained)
    frequencies = [base ** (-2 * i / width) for i in range(width // 2)]
    options: Json = {"rotary": True}
    if kind == "longrope":
        short, long = (
            [f / by for f, by in zip(frequencies, rope.numbers(name, width // 2), strict=True)]
            for name in ("short_factor", "long_factor")
        )
        gain = math.sqrt(1 + math.log(max(factor, 1), max(trained, 2)))
        options["rotary_gain"] = rope.number("attention_factor", gain)
        options |= {"rotary_frequencies": short, "long_rotary": (trained, long)}
        return Rotary(options, context)

    # For each frequency, the share of it that is slowed by the factor.
    shares = [float(kind == "linear")] * len(frequencies)
    if kind == "llama3":  # by the turns that it makes within the length that was trained on
        few, many = rope.number("low_freq_factor", 1), rope.number("high_freq_factor", 4)
        shares = [1 - _ramp(trained * f / math.tau, few, many) for f in frequencies]
    if kind == "yarn":  # by its place between those that make these numbers of turns
        first, last = (
            width / 2 * math.log(trained / (math.tau * turns), base)
            for turns in (rope.number("beta_fast", 32), rope.number("beta_slow", 1))
        )
        first, last = max(math.floor(first), 0), min(math.ceil(last), width - 1)
        shares = [_ramp(i, first, last) for i in range(width // 2)]
        options["rotary_gain"] = rope.number("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
        context = max(context, int(min(factor * trained, LARGEST_SIZE)))
    pairs = zip(frequencies, shares, strict=True)
    options["rotary_frequencies"] = [f * (1 - share + share / factor) for f, share in pairs]
    return Rotary(options, context)


def of_layer_type(config: Config, layer_type: str, base: float, scaling: Json) -> Config:
    """For `read_rotary`, where each type of layer has a set of its own. An older checkpoint gives
    only the `base` and the `scaling`."""
    sets = Config(config.owner, config.table("rope_parameters"))
    if set(sets.settings) - {"full_attention", "sliding_attention"}:
        raise config.unsupported("rope_parameters", sets.settings, "a set for each type of layer")
    own = {"rope_theta": base} | sets.table(layer_type) | scaling
    return Config(config.owner, config.settings | {"rope_scaling": own})


def _ramp(x: float, start: float, stop: float) -> float:
    """From 0 at the start to 1 at the stop."""
    return min(max((x - start) / (stop - start or 1e-3), 0), 1)
