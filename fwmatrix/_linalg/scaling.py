"""Scaling rows and columns by powers of two, which rounds nothing."""

from typing import NamedTuple

import numpy as np

from fwmatrix._linalg.verdicts import Array

ZERO = -(2**24)  # stands for the exponent of 0
MILD_SPREAD = 6  # bits


class Scaled(NamedTuple):
    """The original is matrix * 2 ** (rows + columns). Shapes: (m, n), (m, 1), (1, n), or stacks."""

    matrix: Array
    rows: Array
    columns: Array

    def transposed(self) -> "Scaled":
        return Scaled(self.matrix.mT, self.columns.mT, self.rows.mT)

    def is_mild(self) -> Array:
        """Whether the scales are so alike that undoing them magnifies no error much."""
        mild: Array = np.ptp(self.rows, (-2, -1)) + np.ptp(self.columns, (-2, -1)) <= MILD_SPREAD
        return mild


def exponents(a: Array) -> Array:
    """The e for which 2 ** (e - 1) <= |a| < 2 ** e, or ZERO."""
    powers: Array = np.frexp(a)[1]
    powers[a == 0] = ZERO
    return powers


def by_largest(a: Array, columns: Array | int = 0) -> Scaled:
    """Brings the largest element of each row, then of each column, into [1, 2).

    This is cheap, but a few large columns decide it for all. `columns` is a scaling to start from.
    """
    powers = exponents(a)
    rows = _largest(powers - columns, -1) - 1
    powers -= rows
    columns = _largest(powers, -2) - 1
    return Scaled(np.ldexp(a, -rows - columns), rows, columns)


def by_matching(a: Array) -> tuple[Scaled, Array]:
    """A scaling of one m x n matrix, m <= n, that does not depend on how it was scaled before.

    It brings to about 1 the elements, one in each row and no two in a column, whose product is
    largest, and leaves none much larger. Also gives each row's column, or -1 if zeros leave none.
    """
    present = a != 0
    logs = np.log2(np.abs(a), where=present, out=np.zeros(a.shape))
    rows, columns = _fit_logs(logs, present)
    # Whole costs tie often, which keeps the searches short.
    costs = np.where(present, np.rint(rows[:, None] + columns - logs), np.inf)
    partners, prices = _assign(costs)
    return by_largest(a, np.rint(columns - prices).astype(np.int32)[None]), partners


def right_side(b: Array, rows: Array) -> tuple[Array, Array]:
    """b * 2 ** -(rows + shifts), and the shifts, which keep each column's ends in range."""
    powers = exponents(b) - rows
    top = _largest(powers, -2)
    bottom = np.where(b == 0, top, powers).min(-2, keepdims=True)
    shifts = np.maximum((top + bottom) // 2, top - 900)
    return np.ldexp(b, -rows - shifts), shifts


def _largest(powers: Array, axis: int) -> Array:
    top: Array = powers.max(axis, keepdims=True)
    top[top < ZERO // 2] = 0
    return top


def _fit_logs(logs: Array, present: Array) -> tuple[Array, Array]:
    """The least-squares fit of rows[i] + columns[j] to the logs that are present."""
    if present.all():
        return logs.mean(1) - logs.mean(), logs.mean(0)
    shares = present / np.maximum(present.sum(0), 1)
    means = (logs * shares).sum(0)
    # The normal equations without the columns. A constant can move from the rows to the columns
    # at no cost; the small ridge settles it.
    normal = np.diag(present.sum(1) + 1e-9) - shares @ present.T
    rows = np.linalg.solve(normal, logs.sum(1) - present @ means)
    return rows, means - rows @ shares


def _assign(costs: Array) -> tuple[Array, Array]:
    """The cheapest column for each row, by shortest augmenting paths, and the columns' prices.

    In the end each row's own column has the least of its costs - prices.
    """
    m, n = costs.shape
    partners, owners, prices = np.full(m, -1), np.full(n, -1), np.zeros(n)
    for start in range(m):
        distances, sources = costs[start] - prices, np.full(n, start)
        settled = np.zeros(n, bool)
        while (nearest := distances.min(where=~settled, initial=np.inf)) < np.inf:
            reached = np.flatnonzero((distances == nearest) & ~settled)
            free = reached[owners[reached] < 0]
            if free.size:
                prices[settled] += distances[settled] - nearest
                column = free[0]
                while column >= 0:
                    row = owners[column] = sources[column]
                    partners[row], column = column, partners[row]
                break
            settled[reached] = True
            rows = owners[reached]
            onward = costs[rows] - prices
            onward += nearest - onward[np.arange(len(rows)), reached, None]
            shorter = np.flatnonzero(onward.min(0) < distances)
            distances[shorter] = onward[:, shorter].min(0)
            sources[shorter] = rows[onward[:, shorter].argmin(0)]
    return partners, prices
