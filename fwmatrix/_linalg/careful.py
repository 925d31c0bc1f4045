"""Judging and solving a square system whose quick bound left doubt.

The condition number here is the square root of the spectral radius of (A ∘ A)(A⁻¹ ∘ A⁻¹), where ∘
is the element-wise product. It says how far independent relative errors in the elements are
magnified. No scaling of rows or columns changes it, and none gives a 2-norm condition below it.
"""

import math
from typing import NamedTuple

import numpy as np

from fwmatrix._linalg import screening
from fwmatrix._linalg.scaling import Scaled, by_matching, right_side
from fwmatrix._linalg.verdicts import EPS64, Array, doubtful_from, singular_from


class Examined(NamedTuple):
    """`scaled` is that of a[row_order][:, column_order]."""

    condition: float
    scaled: Scaled
    row_order: Array
    column_order: Array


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
    inverse = _solve_scaled(diagonal, identity, refine=False)
    condition = math.sqrt(_spectral_radius(diagonal**2 @ inverse**2))
    # Were the matrix exactly singular, I - A X would have the eigenvalue 1 for every X.
    if condition > 1e6 and _spectral_radius(np.abs(residual(diagonal, inverse, identity))) > 0.9:
        condition = math.inf
    return Examined(condition, scaled, rows, columns)


@np.errstate(all="ignore")
def conditions_of(stack: Array, eps: float) -> Array:
    """The condition number of each matrix; a bound, where that leaves no doubt."""
    conditions: Array = screening.judge(stack).columns()[0]
    for i in np.flatnonzero(conditions >= doubtful_from(eps)):
        conditions[i] = min(conditions[i], examine(stack[i]).condition)
    return conditions


@np.errstate(all="ignore")
def mend(a: Array, b: Array, x: Array, bounds: Array, eps: float) -> Array:
    """Rewrites each doubtful x = a⁻¹ b unless a is singular, and gives the condition numbers."""
    a, b = (np.broadcast_to(each, (len(bounds), *each.shape[-2:])) for each in (a, b))
    x = x if x.ndim == 3 else x[None]
    for i in np.flatnonzero(bounds >= doubtful_from(eps)):
        examined = examine(a[i])
        bounds[i] = min(bounds[i], examined.condition)
        if examined.condition < singular_from(eps) and b.size:
            x[i], error = _solve_examined(examined, b[i])
            # An error that refinement could not remove counts as ill-conditioning.
            bounds[i] = max(bounds[i], min(error / eps, singular_from(eps) / 2))
    return bounds


def solve(a: Array, b: Array, eps: float = EPS64) -> tuple[Array, Array]:
    """a⁻¹ b, meaningless where a is singular, and the condition numbers."""
    screened = screening.solve(a, b)
    x = np.asarray(screened.x)
    return x, mend(a, b, x, screened.columns()[0], eps)


def residual(a: Array, x: Array, b: Array | None = None) -> Array:
    return np.asarray(screening.residual(a, x, b))


def _solve_examined(examined: Examined, b: Array) -> tuple[Array, float]:
    """The solution, and its relative error beyond what the condition number explains."""
    _, (a, rows, columns), row_order, column_order = examined
    sides, shifts = right_side(b[row_order], rows)
    y = _solve_scaled(a, sides, refine=True)
    x = np.empty(b.shape)
    x[column_order] = np.ldexp(y, shifts - columns.T)
    # Rounding y, and then a sum of n products, leaves up to (n + 1) eps / 2 of |a| |y|.
    misfits = residual(a, y, sides)
    misfits[np.abs(misfits) <= (len(a) + 1) * EPS64 * (np.abs(a) @ np.abs(y))] = 0
    if not misfits.any():
        return x, 0
    errors = np.abs(np.ldexp(_solve_scaled(a, misfits, refine=False), shifts - columns.T))
    return x, float(np.nan_to_num(errors.max(0) / np.abs(x).max(0)).max())


def _solve_scaled(a: Array, b: Array, refine: bool) -> Array:
    """LU's elements can grow as 2 ** n, and then it solves nothing. QR's cannot."""
    x = np.asarray(screening.solve(a, b, refine).x)
    if np.abs(a @ x.sum(1) - b.sum(1)).max() > 64 * len(a) * EPS64 * np.abs(x).sum(1).max():
        q, r = np.linalg.qr(a)
        x = np.asarray(screening.solve(r, q.T @ b, False).x)
        x += np.asarray(screening.solve(r, q.T @ residual(a, x, b), False).x)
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
