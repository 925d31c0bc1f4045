"""Comparing a result with what was expected."""

from typing import Any

import numpy as np

from fwmatrix._matrix.convert import real_array

DEFAULT_ULPS = 100


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: Any = None,
    atol: Any = None,
    ulps: float | None = None,
    equal_nan: bool = True,
) -> None:
    """Assert equal shapes, and |actual - expected| <= atol + rtol |expected| + `ulps` ULPs.

    A ULP is the spacing of `actual`'s dtype at the expected value. `atol` and `rtol` may give a
    bound for each element. With no bound at all, each element may be off by 100 ULPs of the
    largest expected one. Infinities must match exactly.

    Complex numbers are judged by their distance. If `actual` is a tuple of matrices, as from
    `A.qr()`, each is compared with its own counterpart.

    >>> assert_close([1.0, 2.0], [1.0, 2.0 + 4e-16], ulps=1)
    """
    __tracebackhide__ = True
    if isinstance(actual, tuple) and any(hasattr(part, "shape") for part in actual):
        if len(actual) != len(expected):
            raise AssertionError(
                f"there are {len(actual)} parts, but {len(expected)} were expected"
            )
        for place, pair in enumerate(zip(actual, expected, strict=True)):
            try:
                assert_close(*pair, rtol=rtol, atol=atol, ulps=ulps, equal_nan=equal_nan)
            except AssertionError as failure:
                raise AssertionError(f"in part {place}, {failure}") from None
        return
    got, wanted = _numbers(actual), _numbers(expected)
    if got.shape != wanted.shape:
        raise AssertionError(f"the shape is {got.shape}, but {wanted.shape} was expected")
    info = np.finfo(np.float32 if got.dtype in (np.float32, np.complex64) else np.float64)
    is_complex = "c" in (got.dtype.kind, wanted.dtype.kind)
    dtype = np.promote_types(info.dtype, np.complex64 if is_complex else np.float32).type
    widest = np.clongdouble if is_complex else np.longdouble

    with np.errstate(all="ignore"):
        # An expected value that overflows the dtype is rightly met by an infinity.
        same = (got == wanted.astype(dtype)) & np.isinf(got) | (got == wanted)
        same |= np.isnan(got) & np.isnan(wanted) & equal_nan
        got, wanted = got.astype(widest), wanted.astype(widest)
        size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
        _, exponent = np.frexp(np.maximum(size, info.smallest_normal))
        ulp = np.ldexp(np.longdouble(info.eps), exponent - 1)
        if rtol is None and atol is None and ulps is None:
            atol = DEFAULT_ULPS * ulp.max(initial=0)
        allowed = (
            _bound(atol, "atol", got.shape)
            + _bound(rtol, "rtol", got.shape) * size
            + _bound(ulps, "ulps", got.shape) * ulp
        )
        error = np.where(np.isfinite(got) & np.isfinite(wanted), np.abs(got - wanted), np.inf)
        wrong = ~same & ~((error <= allowed) & np.isfinite(error))
        if not wrong.any():
            return
        # Where no error is allowed, the worst is the one that is off by the most ULPs.
        excess = np.where(allowed > 0, error / allowed, error / ulp)
        at = np.unravel_index(np.argmax(np.where(wrong, excess, -1)), wrong.shape)
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements are not close; the worst is at "
            f"{[int(i) for i in at]}\n"
            f"  actual    {dtype(got[at])!s}\n"
            f"  expected  {(complex if is_complex else float)(wanted[at])!r}\n"
            f"  off by    {float(error[at]):.3g}, which is {float(error[at] / ulp[at]):.3g} ULPs "
            f"of {info.dtype}\n"
            f"  allowed   {float(allowed[at]):.3g}"
        )


def _numbers(values: Any) -> Any:
    try:
        return real_array(values)
    except TypeError:
        if np.iscomplexobj(values):
            return np.asarray(values)
        raise


def _bound(value: Any, name: str, shape: tuple[int, ...]) -> Any:
    bound = real_array(0 if value is None else value)
    if (bound < 0).any():
        raise ValueError(f"{name} must be 0 or more")
    try:
        return np.broadcast_to(bound, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {bound.shape}, which does not fit {shape}") from None
