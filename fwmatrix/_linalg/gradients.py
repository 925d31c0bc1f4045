"""The rarer gradient rules, for `differentiable`.

Each takes the gradients of the method's results, those results, and the method's own arguments.
They are written in Matrix operations, which gives the higher derivatives.
"""

import math
from typing import Any, NoReturn

import numpy as np

from fwmatrix._linalg.operands import as_columns, epsilon
from fwmatrix._linalg.verdicts import Array
from fwmatrix._matrix.matrix import Matrix, asmatrix, concatenate, detach, differentiable, where


def _refuse(d: Matrix, zero: Matrix, a: Matrix, message: str) -> NoReturn:
    raise RuntimeError(message)


@differentiable(_refuse)
def _dead_end(a: Matrix, message: str) -> Matrix:
    return Matrix.zeros(1, dtype=a.dtype)


def last_derivative(gradient: Matrix, a: Matrix, message: str) -> Matrix:
    """The same gradient, whose own derivative in `a` is an error."""
    return gradient + _dead_end(a, message)


def as_diagonal(values: Matrix) -> Matrix:
    return Matrix.identity(values.shape[-1], dtype=values.dtype).hadamard(values[..., None, :])


def _numbers(m: Matrix) -> Array:
    return np.asarray(detach(m), np.float64)


def _used_columns(d: Matrix) -> Any:
    return _numbers(d).any(-2)


def lu(d_p: Matrix, d_l: Matrix, d_u: Matrix, result: Any, a: Matrix) -> Matrix:
    """For a square matrix, P (L' \\ (d_u + tril(L' d_l - d_u U', -1) / U')). The rows or columns
    beyond the square come from one triangular solve each, and pass their gradients into it."""
    p, lower, upper = result
    k = upper.shape[-2]
    square_l, square_u = lower[..., :k, :], upper[..., :k]
    is_tall = a.shape[-2] > k
    if not is_tall:  # the last pivot divides only zeros, and may itself be one
        square_u = where(np.diag(np.arange(k) == k - 1), 1, square_u)
    below = square_u.solve_triangular(d_l[..., k:, :].T).T
    beside = square_l.T.solve_triangular(d_u[..., k:])
    d_l = d_l[..., :k, :] - beside * upper[..., k:].T
    d_u = (d_u[..., :k] - lower[..., k:, :].T * below).triu()
    middle = (square_l.T * d_l.tril(-1) - d_u * upper[..., :k].T).tril(-1)
    square = square_l.T.solve_triangular(d_u + square_u.solve_triangular(middle.T).T)
    whole = concatenate([square, below], -2) if is_tall else concatenate([square, beside], -1)
    gradient: Matrix = p * whole
    return gradient


# Orthogonal factors


def _reduced(d: Matrix, basis: Matrix, k: int, option: str) -> tuple[Matrix, Matrix]:
    """The first k columns of a basis, and their gradient. One more column is fixed by them, as
    the direction that is left, and passes its gradient to them. Several more are not."""
    d_first, first = d[..., :k], basis[..., :k]
    if basis.shape[-1] == k + 1:
        return d_first - basis[..., k:] * (d[..., k:].T * first), first
    if _used_columns(d[..., k:]).any():
        raise RuntimeError(
            f"the vectors that {option} adds are not unique and have no gradient; use only the "
            f"first {k}, or fwmatrix.detach"
        )
    return d_first, first


def qr(*given: Any, mode: str = "reduced") -> Matrix:
    """For a square R, (d_q + Q M) / R', where M mirrors the lower triangle of R d_r' - d_q' Q. The
    columns of a wide R beyond the square are Q' times those of A."""
    if isinstance(given[2], tuple):
        d_q, d_r, (q, r), a = given[:4]
    else:  # R was the only result
        d_r, _, a = given[:3]
        q, r = a.qr()
        d_q = Matrix.zeros(q.shape, dtype=q.dtype)
    k = min(a.shape[-2:])
    d_q, q = _reduced(d_q, q, k, "mode='complete'")
    square, d_beside = r[..., :k, :k], d_r[..., :k, k:]
    sizes = np.abs(_numbers(square))
    if (sizes.diagonal(0, -2, -1) <= _rounding(a) * sizes.max(-2, initial=0)).any():
        raise RuntimeError(
            "a column depends on those before it, so the factors of qr are not unique and have no "
            "gradient"
        )
    d_q = d_q + a[..., k:] * d_beside.T
    middle = square * d_r[..., :k, :k].triu().T - d_q.T * q
    first = square.solve_triangular((d_q + q * (middle.tril() + middle.tril(-1).T)).T).T
    return concatenate([first, q * d_beside], -1)


def _rounding(a: Matrix) -> float:
    """What a factorisation cannot tell from 0, as a share of its largest value."""
    return 4 * math.sqrt(math.prod(a.shape[-2:])) * epsilon(a)


def _coincidences(values: Matrix, a: Matrix) -> tuple[Any, Any, Any]:
    """To rounding: which pairs of values are equal, which values are repeated, and which are 0."""
    numbers = _numbers(values)
    reach = _rounding(a) * np.abs(numbers).max(-1, keepdims=True, initial=0)
    are_equal = np.abs(numbers[..., None, :] - numbers[..., None]) <= reach[..., None]
    return are_equal, are_equal.sum(-1) > 1, np.abs(numbers) <= reach


def _over(numerators: Matrix, denominators: Matrix, is_left_out: Array) -> Matrix:
    return numerators.divide(where(is_left_out, math.inf, denominators))


def eigh(d_values: Matrix, d_vectors: Matrix, result: Any, a: Matrix) -> Matrix:
    """The symmetric part of V (diag(d_values) + V' d_vectors / gaps) V', where gaps[i, j] is
    values[j] - values[i]."""
    values, vectors = result
    are_equal, is_repeated, _ = _coincidences(values, a)
    if (is_repeated & _used_columns(d_vectors)).any():
        raise RuntimeError(
            "an eigenvalue is repeated, so its eigenvectors are not unique and have no gradient; "
            "use only the eigenvalues, or fwmatrix.detach(vectors)"
        )
    turns = _over(vectors.T * d_vectors, values[..., None, :] - values[..., None], are_equal)
    half = vectors * (turns + as_diagonal(d_values)) * vectors.T / 2
    gradient: Matrix = half + half.T
    if is_repeated.any():
        return last_derivative(
            gradient, a, "eigh has no second derivative where an eigenvalue is repeated"
        )
    return gradient


def singular_values(d: Matrix, values: Matrix, a: Matrix) -> Matrix:
    """U diag(d) V'"""
    u, _, vh = a.svd()
    return _unless_degenerate(u.hadamard(d[..., None, :]) * vh, values, a)


def svd(d_u: Matrix, d_s: Matrix, d_vh: Matrix, result: Any, a: Matrix, full: bool) -> Matrix:
    """U (diag(d_s) + (J + K) / gaps + (J - K) / sums) V' + (I - U U') d_u / S V', for a tall A.
    J and K are the antisymmetric parts of U' d_u and V' d_v. At [i, j], the gaps and the sums are
    s[j] - s[i] and s[j] + s[i]."""
    (u, s, vh), (m, n) = result, a.shape[-2:]
    if m < n:
        return svd(d_vh.T, d_s, d_u.T, (vh.T, s, u.T), a.T, full).T
    d_u, u = _reduced(d_u, u, n, "full_matrices=True")
    are_equal, is_repeated, is_zero = _coincidences(s, a)
    in_u, in_v = _used_columns(d_u), _used_columns(d_vh.T)
    if (is_repeated & (in_u | in_v)).any() or (m > n and (is_zero & in_u).any()):
        raise RuntimeError(
            "a singular value is repeated or 0, so its vectors are not unique and have no "
            "gradient; use only the singular values, or fwmatrix.detach"
        )
    left, right, across, down = u.T * d_u, vh * d_vh.T, s[..., None, :], s[..., None]
    j, k = (left - left.T) / 2, (right - right.T) / 2
    middle = _over(j + k, across - down, are_equal) + _over(j - k, across + down, are_equal)
    gradient = u * (middle + as_diagonal(d_s))
    if m > n:
        gradient = gradient + _over(d_u - u * left, across, is_zero[..., None, :])
    return _unless_degenerate(gradient * vh, s, a)


def _unless_degenerate(gradient: Matrix, values: Matrix, a: Matrix) -> Matrix:
    _, is_repeated, is_zero = _coincidences(values, a)
    if (is_repeated | is_zero).any():
        return last_derivative(
            gradient, a, "there is no second derivative where a singular value is repeated or 0"
        )
    return gradient


# Least squares. P is the pseudo-inverse, and the rank is taken to stay as it is.


def pinv(d: Matrix, p: Matrix, a: Matrix, rcond: float | None = None) -> Matrix:
    """-P' d P' + (I - A P) d' P P' + P' P d' (I - P A), with no product as large as A A'."""
    if a.shape[-2] < a.shape[-1]:
        return pinv(d.T, p.T, a.T, rcond).T
    spare_rows, spare_columns = _surplus(a, p, rcond)
    outside = where(spare_rows, d.T - a * (p * d.T), 0)
    unseen = where(spare_columns, p * d.T - p * d.T * (p * a), 0)
    gradient: Matrix = p.T * (unseen - d * p.T) + outside * (p * p.T)
    return gradient


def lstsq(d: Matrix, x: Matrix, a: Matrix, b: Matrix, rcond: float | None) -> tuple[Matrix, Matrix]:
    """d_b = P' d, and d_a = -d_b x' + (b - A x) (P d_b)' + P' x (d - P A d)'."""
    p = asmatrix(a.pinv(rcond=rcond), x.dtype)
    spare_rows, spare_columns = _surplus(a, p, rcond)
    misfit = where(spare_rows, as_columns(a, b) - a * x, 0)
    unseen = where(spare_columns, d - p * (a * d), 0)
    d_b = p.T * d
    d_a = misfit * (p * d_b).T + p.T * x * unseen.T - d_b * x.T
    return _summed_to(d_a, a), _summed_to(d_b, b)


def _surplus(a: Matrix, p: Matrix, rcond: float | None) -> tuple[Any, Any]:
    """Whether each matrix has more rows than its rank, and more columns. If not, a term of the rule
    is 0, and must be left out, since P would magnify its rounding error."""
    if rcond is not None and a.size:
        values = np.linalg.svdvals(_numbers(a))
        is_kept = values > rcond * values[..., :1]
        least = np.where(is_kept, values, math.inf).min(-1, keepdims=True)
        slight = np.maximum(epsilon(a) ** 0.5 * least, _rounding(a) * values[..., :1])
        if (~is_kept & (values > slight)).any():
            raise RuntimeError(
                f"rcond={rcond} drops a singular value that is not 0, and such a fit has no "
                "gradient rule; write it with A.svd(), which has one"
            )
    ranks = np.rint((_numbers(a) * _numbers(p).mT).sum((-2, -1), keepdims=True))  # trace(P A)
    return ranks < a.shape[-2], ranks < a.shape[-1]


def _summed_to(d: Matrix, operand: Matrix) -> Matrix:
    """For an operand that a whole stack may have shared."""
    is_shared = d.ndim == 3 and (operand.ndim < 3 or len(operand) == 1)
    return (d.sum(0) if is_shared else d).reshape(operand.shape)
