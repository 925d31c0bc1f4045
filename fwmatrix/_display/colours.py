"""The colour scale of a heat map."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwmatrix._extras import require

NOT_FINITE = "0.6"  # a grey, which neither default colour map has


class Scale(NamedTuple):
    """Values are drawn divided by `unit`; `norm` and `cmap` are matplotlib's."""

    norm: Any
    cmap: Any
    unit: float
    note: str

    def in_units(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.ma.masked_invalid(np.divide(values, self.unit, dtype=np.float64), copy=False)


def choose_scale(values: NDArray[Any], cmap: Any, vmin: float | None, vmax: float | None) -> Scale:
    """One scale for all of `values`, with zero in the middle if they have both signs."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if low < 0 < high and vmin is None and vmax is None:
        low, high = min(low, -high), max(high, -low)
    elif low == high:
        low, high = (min(low, 0), max(high, 0)) if low else (0, 1)
    low, high = low if vmin is None else float(vmin), high if vmax is None else float(vmax)
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"vmin must be below vmax, and both finite; they are {low} and {high}")

    notes = []
    # matplotlib overflows near the largest float, and takes a range near the smallest for none.
    exponent = max(math.floor(math.log10(max(-low, high))), -307)
    unit = 10.0**exponent if abs(exponent) > 30 else 1.0
    if unit != 1:
        notes.append(f"× 1e{exponent}")
    if finite.size < values.size:
        notes.append("grey: " + ", ".join(map(str, np.unique(values[~np.isfinite(values)]))))

    matplotlib = require("matplotlib", "plot")
    low, high = low / unit, high / unit
    if cmap is None and low < 0 < high:
        norm, cmap = matplotlib.colors.TwoSlopeNorm(0, low, high), "RdBu_r"
    else:
        norm, cmap = matplotlib.colors.Normalize(low, high), "viridis" if cmap is None else cmap
    cmap = matplotlib.colormaps.get_cmap(cmap).with_extremes(bad=NOT_FINITE)
    return Scale(norm, cmap, unit, "; ".join(notes))


def ink_for(background: NDArray[Any]) -> str:
    """Black or white, whichever reads better on an RGBA colour."""
    luma = background[:3] @ [0.299, 0.587, 0.114]  # ITU-R BT.601
    return "black" if luma > 0.5 else "white"
