"""Judging and solving square systems.

The condition number here is the square root of the spectral radius of (A ∘ A)(A⁻¹ ∘ A⁻¹), where ∘
is the element-wise product. It says how far independent relative errors in the elements are
magnified. No scaling of rows or columns changes it, and none gives a 2-norm condition below it.

`screen` bounds it cheaply for a whole stack. Only a matrix that fails goes on to `examine`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.precision import EPS64, Array, doubtful_from, residual, singular_from
from fwmatrix._linalg.scaling import Scaled, by_largest, by_matching, right_side

PROBES = 8  # the chance that so many random ones underestimate a norm tenfold is 1e-7
ALWAYS_REFINED = 32  # up to this size, so that exercises come out in round numbers


class Examined(NamedTuple):
    """`scaled` is that of a[row_order][:, column_order]."""

    condition: float
    scaled: Scaled
    row_order: Array
    column_order: Array


def screen(a: Array, b: Array | None = None) -> tuple[Array, Array]:
    """For a scaled stack: a bound on each condition number, and a⁻¹ b from the same LU."""
    count, n, _ = a.shape
    probes = np.eye(n)
    if n > PROBES:
        probes = np.random.default_rng(0).normal(0, PROBES**-0.5, (n, PROBES))
    width = probes.shape[1]
    sides = np.empty((count, n, width + (0 if b is None else b.shape[2])))
    sides[..., :width] = probes
    if b is not None:
        sides[..., width:] = b
    solved = _solve_or_nan(a, sides)
    images = solved[..., :width]  # each row is about as long as that row of the inverse
    bounds = np.sqrt(np.vecdot(a, a).max(1) * np.vecdot(images, images).max(1))
    return np.where(np.isnan(bounds), np.inf, bounds), solved[..., width:]


def examine(a: Array) -> Examined:
    """The condition number of one matrix, and the form in which it is best solved."""
    scaled, partners = by_matching(a)
    if (partners < 0).any():
        return Examined(math.inf, scaled, np.arange(len(a)), np.arange(len(a)))
    # In block triangular form, pivoting stays within the blocks, so zeros stay exact. Only the
    # blocks on the diagonal bear on the condition number.
    reaches = _closure(a[:, partners] != 0)
    blocks = (reaches & reaches.T).argmax(1)
    rows = np.lexsort((blocks, -reaches.sum(1)))
    columns = partners[rows]
    scaled = Scaled(scaled.matrix[rows][:, columns], scaled.rows[rows], scaled.columns[:, columns])
    diagonal = np.where(blocks[rows, None] == blocks[rows], scaled.matrix, 0)
    identity = np.eye(len(a))
    inverse = _solve_or_nan(diagonal[None], identity[None])[0]
    condition = math.sqrt(_spectral_radius(diagonal**2 @ inverse**2))
    # Were the matrix exactly singular, I - A X would have the eigenvalue 1 for every X.
    if condition > 1e6 and _spectral_radius(np.abs(residual(diagonal, inverse, identity))) > 0.9:
        condition = math.inf
    return Examined(condition, scaled, rows, columns)


def conditions_of(a: Array, eps: float) -> Array:
    """The condition number of each matrix of a stack; a bound, where that leaves no doubt."""
    if a.size == 0:
        return np.ones(len(a))
    conditions, _ = screen(by_largest(a).matrix)
    for i in np.flatnonzero(conditions >= doubtful_from(eps)):
        conditions[i] = min(conditions[i], examine(a[i]).condition)
    return conditions


def solve_stack(a: Array, b: Array, eps: float) -> tuple[Array, Array]:
    """a⁻¹ b, meaningless where a is singular, and the condition numbers."""
    if a.size == 0 or b.size == 0:
        return np.zeros(b.shape), conditions_of(a, eps)
    scaled = by_largest(a)
    sides, shifts = right_side(b, scaled.rows)
    conditions, x = screen(scaled.matrix, sides)
    passed = conditions < doubtful_from(eps)
    if passed.any() and (a.shape[1] <= ALWAYS_REFINED or not scaled.is_mild().all()):
        x, misfits = _refine(scaled.matrix, x, sides)
        passed &= ~misfits.any((1, 2))
    x = np.ldexp(x, shifts - scaled.columns.mT)
    for i in np.flatnonzero(~passed):
        examined = examine(a[i])
        conditions[i] = min(conditions[i], examined.condition)
        if examined.condition < singular_from(eps):
            x[i], error = _solve_examined(examined, b[i])
            # An error that refinement could not remove counts as ill-conditioning.
            conditions[i] = max(conditions[i], min(error / eps, singular_from(eps) / 2))
    return x, conditions


def solve_regular(a: Array, b: Array) -> Array:
    """a⁻¹ b for one matrix that is known not to be singular."""
    x: Array = solve_stack(a[None], b[None], EPS64)[0][0]
    return x


def _solve_examined(examined: Examined, b: Array) -> tuple[Array, float]:
    """The solution, and its relative error beyond what the condition number explains."""
    _, (a, rows, columns), row_order, column_order = examined
    sides, shifts = right_side(b[row_order], rows)
    y = _solve_or_nan(a[None], sides[None])
    for _ in range(3):
        y, misfits = _refine(a[None], y, sides[None])
        if not misfits.any():
            break
    x = np.empty(b.shape)
    x[column_order] = np.ldexp(y[0], shifts - columns.T)
    if not misfits.any():
        return x, 0
    errors = np.abs(np.ldexp(_solve_or_nan(a[None], misfits)[0], shifts - columns.T))
    return x, float(np.nan_to_num(errors.max(0) / np.abs(x).max(0)).max())


def _refine(a: Array, x: Array, b: Array) -> tuple[Array, Array]:
    """One step of iterative refinement, and the residuals that are still above rounding."""
    step = _solve_or_nan(a, residual(a, x, b))
    better = x + step
    # What the step all but cancelled is likely a true zero. It is made one if the equations agree.
    cleared = np.where(np.abs(better) < np.abs(step) / 1024, 0, better)
    cleared[(x == 0) & (np.abs(step) < EPS64 / 1024 * np.abs(x).max(1, keepdims=True))] = 0
    misfits = _misfits(a, cleared, b)
    if not misfits.any():
        return cleared, misfits
    x = np.where(misfits.any(1, keepdims=True), better, cleared)
    return x, _misfits(a, x, b)


def _misfits(a: Array, x: Array, b: Array) -> Array:
    # Rounding x, and then a sum of n products, leaves up to (n + 1) eps / 2 of |a| |x|.
    left = b - a @ x
    return np.where(np.abs(left) <= (a.shape[2] + 1) * EPS64 * (np.abs(a) @ np.abs(x)), 0, left)


def _solve_or_nan(a: Array, b: Array) -> Array:
    """For a scaled stack. A zero pivot gives NaN for that matrix, where NumPy refuses all."""
    try:
        x = np.linalg.solve(a, b)
    except LinAlgError:
        x = np.full(b.shape, np.nan)
        if len(a) > 1:
            half = len(a) // 2
            x[:half] = _solve_or_nan(a[:half], b[:half])
            x[half:] = _solve_or_nan(a[half:], b[half:])
        return x
    n = a.shape[1]
    if n > ALWAYS_REFINED:
        # LU's elements can grow as 2 ** n, and then it solves nothing. QR's cannot.
        total, size = x.sum(2, keepdims=True), np.abs(x).sum(2).max(1)
        misfits = np.abs(a @ total - b.sum(2, keepdims=True)).max((1, 2))
        for i in np.flatnonzero(misfits > 64 * n * EPS64 * size):
            q, r = np.linalg.qr(a[i])
            x[i] = np.linalg.solve(r, q.T @ b[i]) if r.diagonal().all() else np.nan
    return x


def _closure(edges: Array) -> Array:
    """Whether a path leads from i to j, in a graph where each node has an edge to itself."""
    while not edges.all():
        steps = edges.astype(np.float32)
        further = steps @ steps > 0
        if (further == edges).all():
            break
        edges = further
    return edges


def _spectral_radius(m: Array) -> float:
    """From above, for m >= 0: max(m v / v) bounds it for any v > 0, and falls as v converges."""
    v, bound = np.ones(len(m)), math.inf
    for _ in range(24):
        image = m @ v
        bound = min(bound, float((image / v).max()))  # a NaN is passed over
        if bound == 0:
            break
        v = np.maximum(image / image.max(), 1e-290)
    return bound
