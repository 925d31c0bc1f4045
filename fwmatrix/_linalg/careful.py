"""Judging and solving a square system that its first LU could not answer for.

The condition number here is the square root of the spectral radius of (A ∘ A)(A⁻¹ ∘ A⁻¹), where ∘
is the element-wise product. It says how far independent relative errors in the elements are
magnified. No scaling of rows or columns changes it, and none gives a 2-norm condition below it.
"""

import math
from typing import NamedTuple

import numpy as np

from fwmatrix._linalg import screening
from fwmatrix._linalg.scaling import Scaled, by_matching, right_side
from fwmatrix._linalg.verdicts import EPS64, Array, singular_from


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
    condition = math.sqrt(_spectral_radius(diagonal**2, inverse**2))
    # Were the matrix exactly singular, I - A X would have the eigenvalue 1 for every X.
    if 1e6 < condition < singular_from(EPS64):
        misfit = _spectral_radius(np.abs(residual(diagonal, inverse, identity)))
        condition = math.inf if misfit > 0.9 else condition
    return Examined(condition, scaled, rows, columns)


@np.errstate(all="ignore")
def is_regular(a: Array, eps: float) -> bool:
    """Whether `inv` would take the matrix."""
    condition = screening.judge(a, eps).worst
    return (examine(a).condition if math.isinf(condition) else condition) < singular_from(eps)


@np.errstate(all="ignore")
def determinant(a: Array) -> tuple[float, float, float]:
    """The condition number, and the determinant's fraction and power."""
    condition, scaled, rows, columns = examine(a)
    _, fraction, power = screening.judge(scaled.matrix).columns()[:, 0]
    sign = screening.judge(np.eye(len(a))[rows[np.argsort(columns)]]).columns()[1, 0]
    return condition, np.sign(sign) * fraction, power + scaled.rows.sum() + scaled.columns.sum()


@np.errstate(all="ignore")
def mend(a: Array, b: Array, x: Array, conditions: Array, eps: float) -> Array:
    """Fills in each infinite condition number, and rewrites its x = a⁻¹ b unless a is singular."""
    a, b = (np.broadcast_to(each, (len(conditions), *each.shape[-2:])) for each in (a, b))
    x = x if x.ndim == 3 else x[None]
    for i in np.flatnonzero(np.isinf(conditions)):
        examined = examine(a[i])
        conditions[i] = examined.condition
        if examined.condition < singular_from(eps) and b.size:
            x[i], error = _solve_examined(examined, b[i])
            # An error that refinement could not remove counts as ill-conditioning.
            conditions[i] = max(conditions[i], min(error / eps, singular_from(eps) / 2))
    return conditions


def solve(a: Array, b: Array, eps: float = EPS64) -> tuple[Array, Array]:
    """a⁻¹ b, meaningless where a is singular, and the condition numbers."""
    screened = screening.solve(a, b, eps=eps)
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


def _spectral_radius(*factors: Array) -> float:
    """Of their product m >= 0, from above: max(m v / v) bounds it for any v > 0, and falls as v
    converges."""
    v, bound = np.ones(len(factors[0])), math.inf
    for _ in range(24):
        image = v
        for factor in reversed(factors):
            image = factor @ image
        bound = min(bound, float((image / v).max()))  # a NaN is passed over
        if bound == 0:
            break
        v = np.maximum(image / image.max(), 1e-290)
    return bound
