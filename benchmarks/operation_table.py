"""Every public operation of Matrix, beside NumPy's or SciPy's spelling of it.

A capital is a Matrix, and the same letter in lower case is an array of the same numbers.
"""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.special

import fwmatrix
from fwmatrix import Matrix, nn

FACTORING = {
    "A.solve(V)": "la.solve(a, v)",
    "A.solve(B)": "la.solve(a, b)",
    "A.inv()": "la.inv(a)",
    "Q.det()": "la.det(q)",
    "S.cholesky()": "la.cholesky(s)",
}
COMPUTING = {
    # Making and converting
    "Matrix(a)": "np.array(a)",
    "Matrix(lists, dtype)": "np.array(lists, dtype)",
    "Matrix(integers, dtype)": "integers.astype(dtype)",
    "Matrix.zeros(n, n, dtype=dtype)": "np.zeros((n, n), dtype)",
    "Matrix.ones(n, n, dtype=dtype)": "np.ones((n, n), dtype)",
    "Matrix.identity(n, dtype=dtype)": "np.identity(n, dtype)",
    "Matrix.eye(n, n + 1, dtype=dtype)": "np.eye(n, n + 1, dtype=dtype)",
    "Matrix.diag(V)": "np.diag(v)",
    "Matrix.diag(A)": "np.diag(a).copy()",
    "Matrix.arange(n * n, dtype=dtype)": "np.arange(n * n, dtype=dtype)",
    "Matrix.linspace(0, 1, n * n, dtype=dtype)": "np.linspace(0, 1, n * n, dtype=dtype)",
    "Matrix.uniform(n, n, dtype=dtype)": "rng.random((n, n), dtype)",
    "Matrix.normal(n, n, dtype=dtype)": "rng.standard_normal((n, n), dtype)",
    "A.copy()": "a.copy()",
    "+A": "+a",
    "A.astype(other)": "a.astype(other)",
    "fw.asmatrix(A, other)": "np.asarray(a, other)",
    "fw.detach(A)": "a.copy()",
    "fw.to_numpy(A)": "np.array(a)",
    "A.tolist()": "a.tolist()",
    # Moving elements
    "A.T.copy()": "a.T.copy()",
    "A.flatten()": "a.flatten()",
    "A.T.reshape(-1)": "a.T.reshape(-1)",
    "A[::2, ::2].copy()": "a[::2, ::2].copy()",
    "A[1, 2]": "a[1, 2]",
    "C[1, 2] = 0.5": "c[1, 2] = 0.5",
    "C[1] = V": "c[1] = v",
    "C[:, 1] = V": "c[:, 1] = v",
    "C[:] = 0.5": "c[:] = 0.5",
    "C[mask] = 0.5": "c[mask] = 0.5",
    "C[places] = B": "c[places] = b",
    "A[mask]": "a[mask]",
    "A[places]": "a[places]",
    "A[:, places]": "a[:, places]",
    "A[places, places]": "a[places, places]",
    "A.take(flat)": "a.take(flat)",
    "A.take(places, 0)": "a.take(places, 0)",
    "A.take(places, 1)": "a.take(places, 1)",
    "A.triu()": "np.triu(a)",
    "A.tril()": "np.tril(a)",
    "fw.concatenate([A, B])": "np.concatenate([a, b])",
    "fw.concatenate([A, B], 1)": "np.concatenate([a, b], 1)",
    "fw.hstack([A, B])": "np.hstack([a, b])",
    "fw.vstack([A, B])": "np.vstack([a, b])",
    "fw.stack([A, B])": "np.stack([a, b])",
    "fw.block([[A, B], [B, A]])": "np.block([[a, b], [b, a]])",
    "fw.where(mask, A, B)": "np.where(mask, a, b)",
    "fw.where(mask, A, 0)": "np.where(mask, a, 0)",
    "A.sort()": "np.sort(a)",
    "A.sort(0)": "np.sort(a, 0)",
    "A.argsort()": "a.argsort()",
    "A.topk(3)[1]": "top_three(a)[1]",
    # Element by element
    "A + B": "a + b",
    "A + b": "a + b",
    "a + B": "a + b",
    "A + V": "a + v",
    "A + 0.5": "a + 0.5",
    "A + B.T": "a + b.T",
    "A.T + B.T": "a.T + b.T",
    "A - B": "a - b",
    "0.5 - A": "0.5 - a",
    "2 * A": "2 * a",
    "A / 3": "a / 3",
    "-A": "-a",
    "abs(A)": "abs(a)",
    "C += B": "c += b",
    "C -= B": "c -= b",
    "C *= 1.0": "c *= 1.0",
    "C /= 1.0": "c /= 1.0",
    "A.hadamard(B)": "a * b",
    "A.divide(P)": "a / p",
    "A.power(2)": "a**2",
    "A.power(3)": "a**3",
    "P.power(-1)": "p**-1",
    "P.power(2.5)": "p**2.5",
    "P.power(B)": "p**b",
    "A.maximum(B)": "np.maximum(a, b)",
    "A.minimum(0)": "np.minimum(a, 0)",
    "A.clip(-1, 1)": "a.clip(-1, 1)",
    **{f"A.{f}()": f"np.{f}(a)" for f in ("exp", "tanh", "sin", "cos", "sign", "floor", "ceil")},
    **{f"P.{f}()": f"np.{f}(p)" for f in ("log", "log1p", "sqrt")},
    **{f"fw.{f}(P)": f"np.{f}(p)" for f in ("exp", "log", "sqrt", "sin", "cos", "tanh")},
    **{f"Q.{f}()": f"np.{f}(q)" for f in ("tan", "arcsin", "arccos", "arctan")},
    "fw.arctan2(A, B)": "np.arctan2(a, b)",
    "A.erf()": "special.erf(a)",
    "A.round()": "a.round()",
    "A.round(2)": "a.round(2)",
    "nn.softmax(A)": "special.softmax(a, -1)",
    "nn.softmax(A, axis=0)": "special.softmax(a, 0)",
    # Comparing
    "A > 0": "a > 0",
    "A >= B": "a >= b",
    "A < V": "a < v",
    "A <= B": "a <= b",
    "A.equal(B)": "a == b",
    "A.isnan()": "np.isnan(a)",
    "A.isfinite()": "np.isfinite(a)",
    "A == B": "a == b",
    "bool(A == C)": "np.array_equal(a, c)",
    "A.allclose(C)": "np.allclose(a, c)",
    "9.5 in A": "9.5 in a",
    # Reducing
    **{
        f"A.{f}({axis})": f"a.{f}({axis})"
        for f in ("sum", "mean", "var", "std", "max", "min", "argmax", "argmin", "cumsum")
        for axis in ("", "0", "1")
    },
    **{f"U.prod({axis})": f"u.prod({axis})" for axis in ("", "0", "1")},
    **{f"A.norm({how})": f"la.norm(a, {how})" for how in ("", "1", "2", "axis=0", "axis=1")},
    "A.norm(3, 1)": "la.norm(a, 3, 1)",
    "V.norm()": "la.norm(v)",
    "A.trace()": "a.trace()",
    # Products
    "A * B": "a @ b",
    "A.dot(B)": "a.dot(b)",
    "A @ b": "a @ b",
    "A.T * B": "a.T @ b",
    "A * B.T": "a @ b.T",
    "A * V": "a @ v",
    "V * A": "v @ a",
    "V @ V": "v @ v",
    "C @= Q": "c @= q",
    "Q**5": "la.matrix_power(q, 5)",
    "fw.outer(V, V)": "np.outer(v, v)",
    "fw.kron(A, Two)": "np.kron(a, two)",
    "fw.kron(Two, A)": "np.kron(two, a)",
    # Linear algebra; W is wide, and D has half the rank
    "A.slogdet()": "la.slogdet(a)",
    "A.lu()": "sl.lu(a)",
    "S.solve_triangular(V)": "sl.solve_triangular(s, v)",
    "S.solve_triangular(B, lower=True)": "sl.solve_triangular(s, b, lower=True)",
    "A.lstsq(V)": "la.lstsq(a, v)[0]",
    "W.T.lstsq(V)": "la.lstsq(w.T, v)[0]",
    "W.lstsq(V[: n // 2])": "la.lstsq(w, v[: n // 2])[0]",
    "A.pinv()": "la.pinv(a)",
    "W.pinv()": "la.pinv(w)",
    "D.pinv()": "la.pinv(d, rtol=None)",
    "A.rank()": "la.matrix_rank(a)",
    "W.rank()": "la.matrix_rank(w)",
    "D.rank()": "la.matrix_rank(d)",
    "W.null_space()": "sl.null_space(w)",
    "D.null_space()": "sl.null_space(d)",
    "A.cond()": "la.cond(a)",
    "A.cond(1)": "la.cond(a, 1)",
    "A.qr()": "la.qr(a)",
    "A.svd()": "la.svd(a, full_matrices=False)",
    "A.svd(compute_uv=False)": "la.svdvals(a)",
    "S.eigh()": "la.eigh(s)",
    "R.eig()": "la.eig(r)",
    "A.eig(complex=True)": "la.eig(a)",
    "A.eigvals()": "la.eigvals(a)",
    "X.expm()": "sl.expm(x)",
}
# These compute and copy nothing, so they have no target.
VIEWING = {
    "Matrix.from_numpy(a)": "a.view()",
    "np.asarray(A)": "a.view()",
    "Matrix.empty(n, n, dtype=dtype)": "np.empty((n, n), dtype)",
    "A.T": "a.T",
    "A.transpose(1, 0)": "a.transpose(1, 0)",
    "A.reshape(-1)": "a.reshape(-1)",
    "A.ravel()": "a.ravel()",
    "A.swapaxes(0, 1)": "a.swapaxes(0, 1)",
    "A[:1].squeeze()": "a[:1].squeeze()",
    "A[:1, :1].item()": "a[:1, :1].item()",
    "tuple(A.split(2))": "tuple(np.split(a, 2))",
    "A.diagonal()": "a.diagonal()",
    "A[1]": "a[1]",
    "A[1:, :2]": "a[1:, :2]",
    "A.shape, A.ndim, A.nbytes, A.size, A.dtype": "a.shape, a.ndim, a.nbytes, a.size, a.dtype",
}
# On (batch, heads, tokens, size). M is one (heads, 1, size) for the whole batch.
FOUR_AXES = {
    "A + B": "a + b",
    "A.hadamard(M)": "a * m",
    "A.exp()": "np.exp(a)",
    "A.sum(-1)": "a.sum(-1)",
    "A.mean(1)": "a.mean(1)",
    "A.swapaxes(1, 2).copy()": "a.swapaxes(1, 2).copy()",
    "fw.concatenate([A, B], 2)": "np.concatenate([a, b], 2)",
    "fw.where(mask, A, 0)": "np.where(mask, a, 0)",
    "A * B.T": "a @ b.swapaxes(-1, -2)",
    "nn.softmax(A)": "special.softmax(a, -1)",
}
# Their answers are right without being the peer's.
NOT_UNIQUE = ("empty", "uniform", "normal", "null_space")
# Public names with no row: they have no such peer, or a group of speed.py is theirs.
ELSEWHERE = {
    *("rref", "save", "load", "view", "plot", "to_latex", "load_matrices", "open_matrices"),
    *("replacing", "replacing_folder", "jacobian", "hessian", "jvp"),
    *("save_matrices", "grad", "value_and_grad", "custom_gradient", "Tape", "Generator", "seed"),
    *("get_num_threads", "set_num_threads", "show_config", "tables", "testing"),
}


def top_three(a: Any) -> Any:
    places = np.argpartition(a, -3)[:, -3:]
    order = np.argsort(-np.take_along_axis(a, places, 1))
    places = np.take_along_axis(places, order, 1)
    return np.take_along_axis(a, places, 1), places


def operands(n: int, dtype: str) -> dict[str, Any]:
    """The names that the statements use."""
    rng = np.random.default_rng(n)
    a, b = rng.normal(size=(2, n, n))
    q, w = np.linalg.qr(a).Q, rng.normal(size=(n // 2, n))
    mixing = q + 0.1 * b / n**0.5
    arrays = {
        "a": a,
        "b": b,
        "c": a,
        "q": q,
        "w": w,
        "v": rng.normal(size=n),
        "two": b[:2, :2],
        "d": rng.normal(size=(n, n // 2)) @ w,
        "p": rng.uniform(0.5, 2, (n, n)),
        "x": 3 * a / n**0.5,
        "u": np.exp(a / n),
        "s": a @ a.T + n * np.eye(n),
        "r": mixing @ np.diag(np.arange(1.0, n + 1)) @ np.linalg.inv(mixing),
    }
    arrays = {name: np.array(x, dtype, order="C") for name, x in arrays.items()}
    return {
        **arrays,
        **{name.title(): Matrix(x) for name, x in arrays.items()},
        "n": n,
        "dtype": dtype,
        "other": "float32" if dtype == "float64" else "float64",
        "lists": a.tolist(),
        "integers": rng.integers(99, size=(n, n)),
        "mask": b > 0,
        "places": rng.permutation(n),
        "flat": rng.permutation(n * n),
        "rng": rng,
        "np": np,
        "la": np.linalg,
        "sl": scipy.linalg,
        "special": scipy.special,
        "fw": fwmatrix,
        "nn": nn,
        "Matrix": Matrix,
        "top_three": top_three,
    }


def stacked_operands() -> dict[str, Any]:
    """The names that FOUR_AXES uses."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 8, 4, 48, 24))
    arrays = {"a": a, "b": b, "m": rng.normal(size=(4, 1, 24))}
    matrices = {name.title(): Matrix(x) for name, x in arrays.items()}
    return operands(2, "float64") | arrays | matrices | {"mask": b[0, 0] > 0}
