"""A checkpoint's rotary frequencies, and the ways of slowing them for a longer context."""

import math

from .config import Config

_KINDS = {name: name for name in ("default", "linear", "dynamic", "llama3", "yarn")}


def read_rotary(config: Config, head_size: int, context: int) -> tuple[list[float], float | None]:
    """The frequencies, and any scale of scores. "dynamic" changes nothing within the context."""
    own = config.settings.get("rope_scaling") or config.settings.get("rope_parameters") or {}
    if not isinstance(own, dict) or any(isinstance(value, dict) for value in own.values()):
        raise config.unsupported("rope_parameters", own, "one set of them for all the layers")
    rope = Config(config.owner, config.settings | own)
    rope.require({"partial_rotary_factor": 1, "mscale_all_dim": None, "truncate": True})
    kind, number = (
        Config(config.owner, own).choice("rope_type type", "default", _KINDS),
        rope.number,
    )
    base = number("rope_theta", 10_000)
    trained = number("original_max_position_embeddings", context)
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
    pairs = zip(frequencies, shares, strict=True)
    return [f * (1 - share + share / factor) for f, share in pairs], scale


def _ramp(x: float, start: float, stop: float) -> float:
    """From 0 at the start to 1 at the stop."""
    return min(max((x - start) / (stop - start or 1e-3), 0), 1)
