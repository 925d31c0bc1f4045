"""Strategies. All shrink towards small shapes, float64, a contiguous layout and round numbers."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from hypothesis import currently_in_test_context, note
from hypothesis import strategies as st
from numpy.typing import NDArray

from fwmatrix._matrix.matrix import Matrix

T = TypeVar("T")
Given: TypeAlias = T | st.SearchStrategy[T]  # a value, or a strategy for one

LAYOUTS = ("contiguous", "transposed", "padded", "strided", "reversed")

# Hypothesis can draw only so much for one example. A larger matrix scatters this many values.
MOST_DRAWN = 64

SIDES = st.integers(1, 8)
DTYPES = st.sampled_from(["float64", "float32"])
ANY_LAYOUT = st.sampled_from(LAYOUTS)
MODERATE = st.floats(-100, 100).map(lambda x: x if abs(x) >= 1e-3 else 0.0)


def shapes(
    *, min_dims: int = 1, max_dims: int = 3, min_side: int = 0, max_side: int = 8
) -> st.SearchStrategy[tuple[int, ...]]:
    """Shapes, empty ones included. A Matrix can have up to six axes, for `max_dims`."""
    sides = st.integers(min_side, max_side)
    return st.lists(sides, min_size=min_dims, max_size=max_dims).map(tuple)


def with_layout(values: Any, layout: str) -> Matrix:
    """A Matrix equal to `values`, laid out as one of LAYOUTS. Any gaps in it hold NaN."""
    source = np.asarray(Matrix(values))
    if layout not in LAYOUTS:
        raise ValueError(f"layout must be one of {LAYOUTS}, not {layout!r}")
    if layout == "transposed":
        return Matrix.from_numpy(np.asfortranarray(source))
    start, step = {"padded": (1, 1), "strided": (1, 2)}.get(layout, (0, 1))
    room = np.full([2 * start + step * side for side in source.shape], np.nan, source.dtype)
    view = room[tuple(slice(start, start + step * side, step) for side in source.shape)]
    if layout == "reversed":
        view = np.flip(view)
    view[...] = source
    return Matrix.from_numpy(view)


@st.composite
def matrices(
    draw: st.DrawFn,
    shape: Given[int | Sequence[Given[int]]] = (SIDES, SIDES),
    *,
    dtype: Any = DTYPES,
    elements: st.SearchStrategy[float] = MODERATE,
    layout: Given[str] = ANY_LAYOUT,
) -> Matrix:
    """Matrices in any layout. `shape`, each of its sides, `dtype` and `layout` may be strategies.

    By default the elements are 0 or from 0.001 to 100 in size; `elements=st.floats()` adds NaN,
    infinities and subnormals. They are rounded to the dtype, within the bounds of `st.floats`.
    """
    drawn = _value(draw, shape)
    sides = [_value(draw, side) for side in (drawn if isinstance(drawn, Sequence) else [drawn])]
    count = math.prod(sides)
    size = min(count, MOST_DRAWN)
    values = np.array(draw(st.lists(elements, min_size=size, max_size=size)), np.float64)
    dtype = _value(draw, dtype)
    if Matrix.zeros(0, dtype=dtype).dtype == np.float32:
        values = _narrowed(values, _intervals(elements))
    if count > size:
        values = np.random.default_rng(draw(st.integers(0, 2**32))).choice(values, count)
    return _finish(draw, values.reshape(sides), dtype, layout)


@st.composite
def chains(
    draw: st.DrawFn,
    length: Given[int] = 2,
    *,
    sides: Given[int] = SIDES,
    dtype: Any = DTYPES,
    elements: st.SearchStrategy[float] = MODERATE,
    layout: Given[str] = ANY_LAYOUT,
) -> tuple[Matrix, ...]:
    """Tuples of matrices, of one dtype, each of which can be multiplied by the next."""
    lengths = [_value(draw, sides) for _ in range(_value(draw, length) + 1)]
    dtype = _value(draw, dtype)
    return tuple(
        draw(matrices(shape, dtype=dtype, elements=elements, layout=layout))
        for shape in itertools.pairwise(lengths)
    )


@st.composite
def orthogonal(
    draw: st.DrawFn, n: Given[int] = SIDES, *, dtype: Any = DTYPES, layout: Given[str] = ANY_LAYOUT
) -> Matrix:
    """n x n rotations and reflections. They shrink towards the identity."""
    return _finish(draw, _rotation(draw, _value(draw, n)), dtype, layout)


@st.composite
def invertible(
    draw: st.DrawFn,
    n: Given[int] = SIDES,
    *,
    max_cond: float = 1e3,
    dtype: Any = DTYPES,
    layout: Given[str] = ANY_LAYOUT,
) -> Matrix:
    """n x n matrices whose singular values are from 1 to `max_cond`, before rounding."""
    n = _value(draw, n)
    values = _rotation(draw, n) * _spectrum(draw, n, max_cond) @ _rotation(draw, n)
    return _finish(draw, values, dtype, layout)


@st.composite
def positive_definite(
    draw: st.DrawFn,
    n: Given[int] = SIDES,
    *,
    max_cond: float = 1e3,
    dtype: Any = DTYPES,
    layout: Given[str] = ANY_LAYOUT,
) -> Matrix:
    """Exactly symmetric n x n matrices with eigenvalues from 1 to `max_cond`, before rounding."""
    n = _value(draw, n)
    basis = _rotation(draw, n)
    values = basis * _spectrum(draw, n, max_cond) @ basis.T
    return _finish(draw, (values + values.T) / 2, dtype, layout)


def _value(draw: st.DrawFn, given: Any) -> Any:
    return draw(given) if isinstance(given, st.SearchStrategy) else given


def _intervals(strategy: Any) -> list[tuple[float, float]]:
    """The bounds of each `st.floats` in it, which Hypothesis has no public way to tell."""
    strategy = getattr(strategy, "wrapped_strategy", strategy)
    if hasattr(strategy, "min_value") and isinstance(strategy.min_value, float):
        return [(strategy.min_value, strategy.max_value)]
    if hasattr(strategy, "filtered_strategy"):
        return _intervals(strategy.filtered_strategy)
    return [
        each for part in getattr(strategy, "element_strategies", []) for each in _intervals(part)
    ]


def _narrowed(values: NDArray[Any], intervals: list[tuple[float, float]]) -> NDArray[Any]:
    """In float32: the nearest that is in the value's interval, and 0 or infinite only if it is."""
    limits = np.finfo(np.float32)
    sizes = np.clip(np.abs(values), limits.smallest_subnormal, limits.max)
    is_ordinary = np.isfinite(values) & (values != 0)
    nearest = np.where(is_ordinary, np.copysign(sizes, values), values).astype(np.float32)
    with np.errstate(all="ignore"):
        other = np.nextafter(nearest, np.where(nearest < values, np.inf, -np.inf).astype("float32"))
    candidates = np.array([values, nearest, other], np.float64)
    for low, high in intervals:
        has_value, has_nearest, has_other = (low <= candidates) & (candidates <= high)
        nearest = np.where(has_value & has_other & ~has_nearest, other, nearest)
    return nearest


def _finish(draw: st.DrawFn, values: NDArray[Any], dtype: Any, layout: Given[str]) -> Matrix:
    dtype, chosen = _value(draw, dtype), _value(draw, layout)
    if chosen != "contiguous" and currently_in_test_context():
        note(f"the Matrix of shape {values.shape} has the layout {chosen!r}")  # repr cannot say
    return with_layout(Matrix(values, dtype), chosen)


def _rotation(draw: st.DrawFn, n: int) -> NDArray[np.float64]:
    """A turn in each coordinate plane, and perhaps a flip: every orthogonal matrix is one."""
    planes = list(itertools.combinations(range(n), 2))
    degrees = matrices(
        len(planes), dtype="float64", elements=st.integers(-180, 180), layout="contiguous"
    )
    result = np.eye(n)
    for (i, j), angle in zip(planes, np.radians(draw(degrees)), strict=True):
        cos, sin = math.cos(angle), math.sin(angle)
        result[[i, j]] = [[cos, -sin], [sin, cos]] @ result[[i, j]]
    if draw(st.booleans()):
        result[:1] *= -1
    return result


def _spectrum(draw: st.DrawFn, n: int, max_cond: float) -> NDArray[np.float64]:
    if not 1 <= max_cond < math.inf:
        raise ValueError(f"max_cond must be finite and at least 1, not {max_cond}")
    # Even in the exponent, so that every order of magnitude is met.
    shares = matrices(n, dtype="float64", elements=st.floats(0, 1), layout="contiguous")
    return max_cond ** np.asarray(draw(shares), np.float64)
