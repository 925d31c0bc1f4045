"""A checkpoint's rotary frequencies, and the ways of slowing them for a longer context."""

import math
from typing import Any

from .family import Setting
from .folder import Folder

_KINDS = {name: name for name in ("default", "linear", "dynamic", "llama3", "yarn")}


def read_rotary(folder: Folder, head_size: int, context: int) -> dict[str, Any]:
    """A block's keywords. "dynamic" scaling changes nothing within the context."""
    config = folder.config
    own = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(own, dict) or any(isinstance(value, dict) for value in own.values()):
        raise folder.unsupported("rope_parameters", own, "one set of them for all the layers")
    rope = config | own
    folder.require(rope, {"partial_rotary_factor": 1, "mscale_all_dim": None, "truncate": True})

    def number(name: str, default: float) -> float:
        return float(Setting(name, float(default)).read(folder, rope))

    kind = Setting("rope_type type", "default", _KINDS).read(folder, own)
    base, trained = (
        number("rope_theta", 10_000),
        number("original_max_position_embeddings", context),
    )
    factor, steps, scale = number("factor", context / trained), range(head_size // 2), None
    frequencies = [base ** (-2 * i / head_size) for i in steps]

    # For each frequency, the share of it that is slowed by the factor.
    shares = [float(kind == "linear")] * len(frequencies)
    if kind == "llama3":  # by the turns that it makes within the length that was trained on
        few, many = number("low_freq_factor", 1), number("high_freq_factor", 4)
        shares = [1 - _ramp(trained * f / math.tau, few, many) for f in frequencies]
    if kind == "yarn":  # by its place between those that make these numbers of turns
        first, last = (
            head_size / 2 * math.log(trained / (math.tau * turns), base)
            for turns in (number("beta_fast", 32), number("beta_slow", 1))
        )
        first, last = max(math.floor(first), 0), min(math.ceil(last), head_size - 1)
        shares = [_ramp(i, first, last) for i in steps]
        gain = number("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))  # of q and of k
        scale = gain**2 / math.sqrt(head_size)
    slowed = (
        f * (1 - share + share / factor) for f, share in zip(frequencies, shares, strict=True)
    )
    return {"rotary_frequencies": tuple(slowed), "attention_scale": scale}


def _ramp(x: float, start: float, stop: float) -> float:
    """From 0 at the start to 1 at the stop."""
    return min(max((x - start) / (stop - start or 1e-3), 0), 1)
