"""One table of every differentiable operation: ours, PyTorch's, and the inputs to try.

An input is a shape, to be filled with normal numbers, or a function from a generator to an array.
"""

import math

import numpy as np
from references import Lazy

import fwmatrix as fw
from fwmatrix import Matrix, nn

torch, F = Lazy("torch"), Lazy("torch.nn.functional")

LENGTHS = [3, 0, 2]
IDS = [4, 0, 4, 2, 1]
REPEATS = [2, 0, 2, 2]
NESTED_IDS = np.arange(12).reshape(2, 1, 2, 3) % 5
ALLOWED = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 1, 1]], bool)
ANGLES = nn.sinusoidal_positions(5, 4, base=100)


def positive(*shape):
    return lambda rng: rng.uniform(0.5, 2, shape)


def definite(*shape):
    def make(rng):
        a = rng.normal(size=shape)
        return a @ a.mT + np.eye(shape[-1])

    return make


def within_one(*shape):
    return lambda rng: rng.uniform(-0.9, 0.9, shape)


def exactly(values):
    return lambda rng: np.array(values, float)


def heads(x, count):
    return x.unflatten(-1, (count, -1)).transpose(-3, -2)


def attention(q, k, v, n_heads, kv_heads=None, mask=None, causal=False):
    group = n_heads // (kv_heads or n_heads)
    k, v = (heads(x, kv_heads or n_heads).repeat_interleave(group, -3) for x in (k, v))
    q = heads(q, n_heads)
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if mask is not None:
        scores = scores + (mask.unsqueeze(-3) if mask.ndim == 3 else mask)
    if causal:
        seen = torch.ones(scores.shape[-2:], dtype=bool).tril(k.shape[-2] - q.shape[-2])
        scores = scores.masked_fill(~seen, -math.inf)
    return (scores.softmax(-1) @ v).transpose(-3, -2).flatten(-2)


def by_sequence(function, x):
    return torch.cat([function(part) for part in x.split(LENGTHS) if len(part)])


def rotary(x, n_heads):
    sin, cos = torch.tensor(np.array(ANGLES)).unflatten(-1, (-1, 2)).unbind(-1)
    a, b = heads(x[..., : 4 * n_heads], n_heads).chunk(2, -1)
    turned = torch.cat([a * cos - b * sin, a * sin + b * cos], -1)
    return torch.cat([turned.transpose(-3, -2).flatten(-2), x[..., 4 * n_heads :]], -1)


def lstm(x, w, u, b, h, c):
    outputs = []
    for step in x.unbind(1):
        i, f, g, o = (step @ w + h @ u + b).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs, 1), h, c


def flat_lstm(x, w, u, b, h, c):
    outputs, state, _ = nn.lstm(x, w, u, b, (h, c))
    return outputs, *state


def filled(a, b):
    a = a.copy()
    a[ALLOWED] = b.sum()
    return a


def kept_by_dropout(shape):
    return torch.tensor(np.array(nn.dropout(Matrix.ones(shape), 0.4, seed=3)[0]))


def attention_after_dropout(q, k, v):
    """With the identity for values, equal scores show which weights the seed drops."""
    zeros = Matrix.zeros(4, 2)
    kept = 4 * nn.attention(zeros[:3], zeros, Matrix.identity(4), dropout=0.4, seed=3)
    return (q @ k.T / math.sqrt(2)).softmax(-1) * torch.tensor(np.array(kept)) @ v


def written(key):
    def write(a, b):
        a = a * 1
        a[key] = b
        return a

    return write


def last_write_stays(a, b):
    """PyTorch leaves open which of two writes to one place stays, and gives both a gradient."""
    a = a * 1
    for row, values in zip(REPEATS, b, strict=True):
        a[row] = values
    return a


def added_at_repeats(a, b):
    a = a * 1
    a[REPEATS] += b
    return a


def added_to_a_view(a, b):
    a = a * 1
    view = a[1:, ::-1] if isinstance(a, Matrix) else None
    if view is None:
        a[1:] += b.flip(-1)
    else:
        view += b
    return a


def projector(eigh):
    """Free of the eigenvectors' signs."""
    return eigh[0], eigh[1][..., :1] @ swapped(eigh[1][..., :1])


def times(a, b):
    return a.hadamard(b) if isinstance(a, Matrix) else a * b


def unsigned(*vectors):
    """The products of each element with the first of its column, which no sign changes."""
    return tuple(times(v, v[..., :1, :]) for v in vectors)


def svd_parts(svd):
    u, s, vh = svd
    return *unsigned(u, swapped(vh)), s, u @ vh


def with_last_vector(u):
    """PyTorch gives the vector that completes a basis no gradient, but it spans what is left."""
    return torch.eye(len(u)) - u @ u.T


def by_cofactors(a):
    return (a[..., 0, :] * torch.linalg.cross(a[..., 1, :], a[..., 2, :])).sum(-1)


def swapped(a):
    return a.T if isinstance(a, Matrix) else a.mT


def same(function, *inputs):
    return function, function, *inputs


CASES = {
    # Arithmetic
    "add": same(lambda a, b: a + b, (2, 3, 4), (3, 1)),
    "subtract": same(lambda a, b: (a - b, 2 - a, -b), (4,), (3, 4)),
    "scale": same(lambda a: (3 * a, a / 7), (3, 4)),
    "hadamard": (Matrix.hadamard, torch.mul, (3, 1), (2, 1, 4)),
    "divide": (Matrix.divide, torch.div, (3, 4), positive(4)),
    "power": (Matrix.power, torch.pow, positive(3, 4), (4,)),
    "powers": (
        lambda a: tuple(a.power(p) for p in (2, 0.5, 3, -1, 0, 1)),
        lambda a: tuple(a**p for p in (2, 0.5, 3, -1, 0, 1)),
        positive(5),
    ),
    "powers of zero": (Matrix.power, torch.pow, exactly([0, 0, 0, 2]), exactly([0, 1, 2, 0])),
    "maximum": same(lambda a, b: (a.maximum(b), 2 * a.minimum(b)), (3, 4), (4,)),
    "tied maximum": same(
        lambda a, b: (a.maximum(b), 2 * a.minimum(b)), exactly([1, 2, 3]), exactly([2])
    ),
    "clip": same(lambda a: a.clip(-1, 1), exactly([-2, -1, 0, 1, 2])),
    "clip by matrices": same(lambda a, b: a.clip(-b, b), (3, 4), positive(4)),
    "abs": same(abs, exactly([-2, 0, 3])),
    "sign": (lambda a: a.sign().hadamard(a), lambda a: a.sign() * a, (4,)),
    **{
        name: same(lambda a, name=name: getattr(a, name)(), positive(3, 4))
        for name in ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "log1p")
    },
    **{
        name: same(lambda a, name=name: getattr(a, name)(), within_one(3, 4))
        for name in ("tan", "arcsin", "arccos", "arctan")
    },
    "arctan2": (fw.arctan2, torch.arctan2, (3, 4), (4,)),
    "arctan2 of numbers": (
        lambda a: (fw.arctan2(a[0], a[1]), fw.arctan2(a, a[2])),
        lambda a: (a[0].arctan2(a[1]), a.arctan2(a[2])),
        (3,),
    ),
    "steps": (
        lambda a: tuple(a.hadamard(b) for b in (a.floor(), a.ceil(), a.round(), a.round(1))),
        lambda a: tuple(a * b for b in (a.floor(), a.ceil(), a.round(), a.round(decimals=1))),
        (3, 4),
    ),
    "where": (
        lambda a, b: (fw.where(a > b, a, b), fw.where(ALLOWED, a[0, 0], b)),
        lambda a, b: (a.where(a > b, b), a[0, 0].where(torch.tensor(ALLOWED), b)),
        (3, 4),
        (4,),
    ),
    "cast": (lambda a: Matrix(a.astype("float64").copy()), torch.clone, (3, 4)),
    # Products
    **{
        f"product of {a} and {b}": same(lambda a, b: a @ b, a, b)
        for a, b in [
            ((3, 4), (4, 2)),
            ((4,), (4, 2)),
            ((3, 4), (4,)),
            ((4,), (4,)),
            ((2, 3, 4), (4, 5)),
            ((3, 4), (2, 4, 5)),
            ((2, 3, 4), (2, 4, 5)),
            ((2, 3, 4), (4,)),
            ((4,), (2, 4, 5)),
            ((1, 3, 4), (2, 4, 5)),
            ((3, 0), (0, 2)),
            ((70, 50), (50, 3)),
        ]
    },
    "star": (lambda a: a * a.T * a, lambda a: a @ a.T @ a, (3, 4)),
    "outer": (fw.outer, torch.outer, (3,), (4,)),
    **{
        f"matrix power {n}": (lambda a, n=n: a**n, lambda a, n=n: a.matrix_power(n), definite(3, 3))
        for n in (1, 5, -2)
    },
    # Reductions
    **{
        f"{ours} over {axis}{', kept' * keep}": (
            lambda a, ours=ours, axis=axis, keep=keep: getattr(a, ours)(axis, keepdims=keep),
            lambda a, theirs=theirs, axis=axis, keep=keep: theirs(
                a, (0, 1, 2) if axis is None else axis, keepdim=keep
            ),
            (2, 3, 4),
        )
        for ours, theirs in {
            "sum": torch.sum,
            "mean": torch.mean,
            "max": torch.amax,
            "min": torch.amin,
            "var": lambda *a, **k: torch.var(*a, **k, correction=0),
            "std": lambda *a, **k: torch.std(*a, **k, correction=0),
        }.items()
        for axis, keep in [(None, False), (None, True), (1, False), (0, True), ((0, 2), False)]
    },
    "prod": same(lambda a: (a.prod(), a.prod(0), a.prod(2)), (2, 3, 2)),
    "prod with zeros": same(lambda a: a.prod(1), exactly([[0, 2, 3], [0, 0, 3], [1, 2, 3]])),
    "prod of all, with zeros": same(
        lambda a: (a.prod(), a[0].prod(), a[1:].prod(), a.prod(0)),
        exactly([[0, 2, 3], [4, 0, 3], [1, 2, 3]]),
    ),
    "cumsum": (
        lambda a: (a.cumsum(), a.cumsum(0), a.cumsum(-1)),
        lambda a: (a.flatten().cumsum(0), a.cumsum(0), a.cumsum(-1)),
        (2, 3, 4),
    ),
    "sort": (
        lambda a: (a.sort(), a.sort(0), a.sort(None), a.topk(2).values, a.topk(1, 1).values),
        lambda a: tuple(
            found.values
            for found in (a.sort(), a.sort(0), a.flatten().sort(), a.topk(2), a.topk(1, 1))
        ),
        (2, 3, 4),
    ),
    "softmax along an axis": (lambda a: nn.softmax(a, 0), lambda a: a.softmax(0), (2, 3, 4)),
    "var with ddof": (lambda a: a.T.var(1, ddof=1), lambda a: a.var(0), (3, 4)),
    "tied max": (lambda a: a.max(1), lambda a: a.amax(1), exactly([[1, 3, 3], [2, 2, 2]])),
    "std of a constant": (lambda a: a.std(), lambda a: a.std(correction=0), exactly([2, 2, 2])),
    # Views, gathers and writes
    "slices": same(lambda a: (a[1], a[:, 1:3], a[..., ::2], a[None, 0, 1], a[1, 2, 3]), (2, 3, 4)),
    "reversed": (lambda a: a[::-1, ::-2], lambda a: a.flip(0, 1)[:, ::2], (3, 4)),
    "reshape": same(
        lambda a: (a.reshape(2, 6), a.T.reshape(12), a[:, :2].reshape(3, 2, 1)), (3, 4)
    ),
    "rows": same(lambda a: tuple(a), (3, 4)),
    "take": (
        lambda a: (a.take([2, 0, 2], 1), a.take([-1, 5])),
        lambda a: (a[:, [2, 0, 2]], a.take(torch.tensor([-1, 5]))),
        (3, 4),
    ),
    "gather": same(lambda a: (a[[0, 0, 2], [1, 1, 3]], a[ALLOWED], a[:, [3, 3]]), (3, 4)),
    "concatenate": (
        lambda a, b: fw.concatenate([a, b, a], 1),
        lambda a, b: torch.cat([a, b, a], 1),
        (2, 3),
        (2, 1),
    ),
    "diag": (
        lambda a, v: (Matrix.diag(a), Matrix.diag(v)),
        lambda a, v: (a.diag(), v.diag()),
        (3, 4),
        (3,),
    ),
    "transpose": (
        lambda a: (a.transpose(1, 0, 2), a.transpose()),
        lambda a: (a.permute(1, 0, 2), a.permute(2, 1, 0)),
        (2, 3, 4),
    ),
    "diagonals and triangles": (
        lambda a: (a.diagonal(), a.diagonal(-1), a.triu(1), a.tril()),
        lambda a: (a.diagonal(0, 1, 2), a.diagonal(-1, 1, 2), a.triu(1), a.tril()),
        (2, 3, 4),
    ),
    "stack": (
        lambda a, b: (fw.stack([a, b, a], 1), fw.stack([a[0, 0], b[1, 1]])),
        lambda a, b: (torch.stack([a, b, a], 1), torch.stack([a[0, 0], b[1, 1]])),
        (2, 3),
        (2, 3),
    ),
    "split": (
        lambda a: (*a.split(2, axis=-1), *a.split([1, 2])),
        lambda a: (*a.chunk(2, -1), *a.tensor_split([1, 2])),
        (3, 4),
    ),
    "swapaxes": same(lambda a: (a.swapaxes(0, 2), a.swapaxes(-1, 1).reshape(2, 12)), (2, 3, 4)),
    "hstack and vstack": (
        lambda a, v: (fw.hstack([a, a]), fw.hstack([v, v[0]]), fw.vstack([a, v])),
        lambda a, v: (torch.hstack([a, a]), torch.hstack([v, v[0]]), torch.vstack([a, v])),
        (2, 3),
        (3,),
    ),
    "block": (
        lambda a, b: fw.block([[a, b], [b.T, a[0, 0]]]),
        lambda a, b: torch.cat([torch.cat([a, b], 1), torch.cat([b.T, a[:1, :1]], 1)]),
        (2, 2),
        (2, 1),
    ),
    **{
        f"kron of {a} and {b}": (fw.kron, torch.kron, a, b)
        for a, b in [((2, 3), (4, 2)), ((3,), (2, 2)), ((2, 2, 3), (2, 1, 2))]
    },
    "fill by a mask": (filled, lambda a, b: b.sum().where(torch.tensor(ALLOWED), a), (3, 4), (2,)),
    "lists": (
        lambda a: Matrix([[a[0], 1], [a[1] * a[2], a[0]]]).hadamard([a[:2], a[1:]]),
        lambda a: torch.stack([a[0], a[0] ** 0, a[1] * a[2], a[0]]).view(2, 2) * a.unfold(0, 2, 1),
        (3,),
    ),
    "write": same(written(np.s_[1:, :2]), (3, 4), (2,)),
    "scatter": same(written(([0, 2], [1, 3])), (3, 4), (2,)),
    "scatter with repeats": (written(REPEATS), last_write_stays, (3, 2), (4, 2)),
    "scatter of one row, with repeats": (
        written(REPEATS),
        lambda a, b: last_write_stays(a, b.expand(4, 2)),
        (3, 2),
        (2,),
    ),
    "add at repeats": (
        added_at_repeats,
        lambda a, b: last_write_stays(a, a[REPEATS] + b),
        (3, 2),
        (4, 2),
    ),
    "add to a view": same(added_to_a_view, (3, 4), (4,)),
    # Numbers
    "numbers": same(
        lambda a: (
            (a[0] + 1) * a[1] / (2 - a[2]) ** 2
            + 2 ** a[0]
            - abs(-a[1]) ** a[2]
            + 1 / a[0]
            + a[1] % 0.3
        ),
        positive(3),
    ),
    "number and matrix": same(
        lambda a: (a.sum() * a - a[0, 0]) / a.mean() + a[1, 1], positive(2, 3)
    ),
    **{
        f"{name} of a number": (
            lambda a, name=name: getattr(fw, name)(a[0]) * getattr(fw, name)(a),
            lambda a, name=name: getattr(torch, name)(a[0]) * getattr(torch, name)(a),
            positive(2),
        )
        for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")
    },
    **{
        f"{name} of a number": (
            lambda a, name=name: getattr(fw, name)(a[0]) * getattr(fw, name)(a),
            lambda a, name=name: getattr(torch, name)(a[0]) * getattr(torch, name)(a),
            within_one(2),
        )
        for name in ("tan", "arcsin", "arccos", "arctan")
    },
    # Linear algebra
    **{
        f"solve {a} for {b}": (Matrix.solve, torch.linalg.solve, a, b)
        for a, b in [
            ((3, 3), (3,)),
            ((3, 3), (3, 2)),
            ((2, 3, 3), (3,)),
            ((2, 3, 3), (3, 4)),
            ((3, 3), (2, 3, 1)),
            ((2, 3, 3), (2, 3, 2)),
        ]
    },
    **{
        f"{name} of {shape}": (getattr(Matrix, name), getattr(torch.linalg, name), make(*shape))
        for name, make in [("inv", positive), ("det", positive), ("cholesky", definite)]
        for shape in [(3, 3), (2, 3, 3)]
    },
    **{
        f"{name} of {shape}": (ours, theirs, shape)
        for name, ours, theirs in [
            ("slogdet", lambda a: a.slogdet()[1], lambda a: a.slogdet()[1]),
            ("expm", lambda a: (3 * a).expm() / 100, lambda a: (3 * a).matrix_exp() / 100),
            ("singular values", lambda a: a.svd(compute_uv=False), torch.linalg.svdvals),
        ]
        for shape in [(3, 3), (2, 3, 3)]
    },
    **{
        f"lu of {shape}": (lambda a: a.lu()[1:], lambda a: torch.linalg.lu(a)[1:], shape)
        for shape in [(3, 3), (2, 4, 2), (2, 4)]
    },
    **{
        f"triangular solve, {lower=}, {unit=}": (
            lambda a, b, lower=lower, unit=unit: a.solve_triangular(
                b, lower=lower, unit_diagonal=unit
            ),
            lambda a, b, lower=lower, unit=unit: torch.linalg.solve_triangular(
                a, b, upper=not lower, unitriangular=unit
            ),
            positive(3, 3),
            (2, 3, 4),
        )
        for lower in (True, False)
        for unit in (True, False)
    },
    **{
        f"det {name}": (Matrix.det, by_cofactors, exactly(rows))
        for name, rows in {
            "of rank 2": [[1, 2, 3], [2, 4, 6], [1, 0, 1]],
            "of rank 1": [[1, 2, 3], [2, 4, 6], [3, 6, 9]],
            "of zeros": np.zeros((3, 3)),
            "near rank 2": [[1, 2, 3], [4, 5, 6], [7, 8, 9 + 1e-8]],
            "near rank 1": [[1, 2, 3], [2, 4.01, 6], [3, 6, 9.01]],
            "of a stack with a singular matrix": [np.ones((3, 3)), np.diag([1, 2, 3])],
        }.items()
    },
    **{
        f"expm of {name}": (Matrix.expm, torch.matrix_exp, exactly(rows))
        for name, rows in {
            "zeros": np.zeros((2, 2)),
            "a nilpotent matrix": [[0, 9, 2], [0, 0, 3], [0, 0, 0]],
            "a fast and a slow rate": [[-900, 1], [2, -0.5]],
            "small and large matrices": [[[0.1, 0], [0.2, 0.3]], [[-40, 30], [-20, 1]]],
        }.items()
    },
    **{
        f"svd of {shape}": (
            lambda a: svd_parts(a.svd()),
            lambda a: svd_parts(torch.linalg.svd(a, full_matrices=False)),
            shape,
        )
        for shape in [(3, 3), (4, 2), (2, 4), (2, 3, 2), (2, 1, 2, 3)]
    },
    "the first vectors of a full svd": (
        lambda a: unsigned(a.svd(full_matrices=True).U[:, :2]),
        lambda a: unsigned(torch.linalg.svd(a).U[:, :2]),
        (5, 2),
    ),
    "the vector that completes a basis": (
        lambda a: tuple(
            fw.outer(v, v) for v in (a.T.svd(full_matrices=True).Vh[-1], a.qr("complete").Q[:, -1])
        ),
        lambda a: (with_last_vector(torch.linalg.qr(a).Q),) * 2,
        (3, 2),
    ),
    **{
        f"qr of {shape}": (
            lambda a: (*a.qr(), a.qr(mode="r"), a.qr("complete").R[..., : min(a.shape[-2:]), :]),
            lambda a: (*torch.linalg.qr(a), *[torch.linalg.qr(a).R] * 2),
            shape,
        )
        for shape in [(3, 3), (4, 2), (2, 4), (2, 3, 2), (2, 1, 2, 3)]
    },
    **{
        f"pinv of {shape}": (
            lambda a: (a.pinv(), a.pinv(rcond=1e-6)),
            lambda a: (torch.linalg.pinv(a),) * 2,
            shape,
        )
        for shape in [(3, 3), (4, 2), (2, 4), (2, 1, 3, 2)]
    },
    **{
        f"lstsq {a} for {b}": (Matrix.lstsq, lambda a, b: torch.linalg.pinv(a) @ b, a, b)
        for a, b in [
            ((4, 2), (4,)),
            ((2, 4), (2, 3)),
            ((3, 3), (3, 1)),
            ((2, 4, 2), (4,)),
            ((4, 2), (2, 4, 1)),
            ((2, 1, 3, 2), (2, 3, 2)),
        ]
    },
    "least squares at a low rank": (
        lambda c, g, b: ((c * g).pinv(rcond=1e-5), (c * g).lstsq(b, rcond=1e-5), (c * g).T.pinv()),
        lambda c, g, b: (p := g.pinverse() @ c.pinverse(), p @ b, p.T),
        exactly([[1, 2], [0, 1], [3, 1], [1, -1]]),
        exactly([[1, 0, 2], [1, 2, -1]]),
        (4,),
    ),
    "algebra on five axes": (
        lambda a, b: (a.inv(), a.det(), a.cholesky(), a.solve(b), a.lu().U, a.eigh()[0]),
        lambda a, b: (
            *(a.inverse(), a.det(), torch.linalg.cholesky(a), a.inverse() @ b),
            *(torch.linalg.lu(a).U, torch.linalg.eigh(a)[0]),
        ),
        definite(2, 1, 2, 2, 2),
        (2, 1, 2, 1),
    ),
    "upper cholesky": (
        lambda a: a.cholesky(upper=True),
        lambda a: torch.linalg.cholesky(a).mT,
        definite(3, 3),
    ),
    "trace": (
        lambda a: (a[0].trace(), a.trace(1)),
        lambda a: (a[0].trace(), a.diagonal(1, 1, 2).sum(1)),
        (2, 3, 4),
    ),
    **{
        f"eigh of {shape}": (
            lambda a: projector(a.eigh()),
            lambda a: projector(torch.linalg.eigh(a)),
            definite(*shape),
        )
        for shape in [(3, 3), (2, 3, 3)]
    },
    **{
        f"norm {order} over {axis}": (
            lambda a, order=order, axis=axis: a.norm(order, axis),
            lambda a, order=order, axis=axis: torch.linalg.norm(a, order, axis),
            (2, 3, 4),
        )
        for axis, orders in [
            (None, [None]),
            (1, [None, 1, 2, 3, 0.5, -1, math.inf, -math.inf]),
            ((2, 1), ["fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf]),
        ]
        for order in orders
    },
    "norm of zeros": (Matrix.norm, torch.linalg.norm, exactly([0, 0])),
    # nn
    "relu": (nn.relu, F.relu, exactly([-1, 0, 2])),
    "relu2": (nn.relu2, lambda x: x.relu() ** 2, (3, 4)),
    "gelu": (nn.gelu, F.gelu, (3, 4)),
    "gelu by tanh": (
        lambda x: nn.gelu(x, approximate=True),
        lambda x: F.gelu(x, approximate="tanh"),
        (3, 4),
    ),
    "sigmoid": (nn.sigmoid, F.sigmoid, (3, 4)),
    "silu": (nn.silu, F.silu, (3, 4)),
    "gated": (
        lambda x: (nn.gated(x), nn.gated(x, "gelu")),
        lambda x: tuple(f(x[..., :3]) * x[..., 3:] for f in (F.silu, F.gelu)),
        (2, 2, 6),
    ),
    "softmax": (nn.softmax, lambda x: x.softmax(-1), (2, 3, 4)),
    "dropout": (
        lambda x: nn.dropout(x, 0.4, seed=3)[0],
        lambda x: x * kept_by_dropout((3, 4)),
        (3, 4),
    ),
    "linear": (nn.linear, lambda x, w, b: x @ w + b, (2, 3, 4), (4, 5), (5,)),
    "linear, tied": (lambda x, w, b: nn.linear(x, w.T, b), F.linear, (3, 4), (5, 4), (1, 5)),
    "linear with activations": (
        lambda x, w: nn.linear(nn.linear(x, w, activation="relu"), w, activation="gelu"),
        lambda x, w: F.gelu((x @ w).relu() @ w),
        (3, 4),
        (4, 4),
    ),
    "layer_norm": (
        nn.layer_norm,
        lambda x, g, b: F.layer_norm(x, (4,), g, b),
        (2, 3, 4),
        (4,),
        (4,),
    ),
    "layer_norm, unshifted": (
        lambda x, g: nn.layer_norm(x, g, None),
        lambda x, g: F.layer_norm(x, (4,), g),
        (3, 4),
        (4,),
    ),
    "rms_norm": (nn.rms_norm, lambda x, g: F.rms_norm(x, (4,), g, 1e-5), (2, 3, 4), (4,)),
    "rotary": (lambda x: nn.rotary(x, ANGLES, 2), lambda x: rotary(x, 2), (2, 5, 11)),
    "embedding": (
        lambda w: (nn.embedding(w, IDS), nn.embedding(w, [IDS, IDS], sparse=True)),
        lambda w: (w[IDS], w[torch.tensor([IDS, IDS])]),
        (6, 3),
    ),
    "embedding of bags": (
        lambda w: nn.embedding(w, IDS, lengths=LENGTHS, combiner="sqrtn"),
        lambda w: torch.stack(
            [bag.sum(0) / max(len(bag), 1) ** 0.5 for bag in w[IDS].split(LENGTHS)]
        ),
        (6, 3),
    ),
    "mean_pool": (nn.mean_pool, lambda x: x.mean(1), (2, 3, 4)),
    "mean_pool with lengths": (
        lambda x: nn.mean_pool(x, lengths=LENGTHS),
        lambda x: torch.stack([part.sum(0) / max(len(part), 1) for part in x.split(LENGTHS)]),
        (5, 4),
    ),
    "cross_entropy": (
        lambda x: 3 * nn.cross_entropy(x, IDS, from_logits=True, label_smoothing=0.1, pad_id=0)[0],
        lambda x: 3 * F.cross_entropy(x, torch.tensor(IDS), label_smoothing=0.1, ignore_index=0),
        (5, 6),
    ),
    "cross_entropy after a softmax": (
        lambda x: nn.cross_entropy(nn.softmax(x), IDS, label_smoothing=0.1, weights=IDS)[0],
        lambda x: (
            F.cross_entropy(x, torch.tensor(IDS), label_smoothing=0.1, reduction="none")
            .mul(torch.tensor(IDS))
            .mean()
        ),
        (5, 6),
    ),
    "cross_entropy of other probabilities": (
        lambda x: nn.cross_entropy(x.divide(x.sum(1, keepdims=True)), IDS)[0],
        lambda x: F.cross_entropy(x.log(), torch.tensor(IDS)),
        positive(5, 6),
    ),
    "attention": (
        lambda *a: nn.attention(*a, 2, causal=True),
        lambda *a: attention(*a, 2, causal=True),
        (2, 3, 4),
        (2, 5, 4),
        (2, 5, 6),
    ),
    "attention, grouped": (
        lambda *a: nn.attention(*a, 4, kv_heads=2),
        lambda *a: attention(*a, 4, 2),
        (3, 8),
        (5, 4),
        (5, 6),
    ),
    "attention, masked": (
        lambda *a: nn.attention(*a, 2, mask=ALLOWED),
        lambda *a: attention(*a, 2, mask=torch.tensor(ALLOWED).double().log()),
        (2, 3, 4),
        (2, 4, 4),
        (2, 4, 4),
    ),
    **{
        f"attention with a learned mask of {shape}": (
            lambda q, k, v, mask: nn.attention(q, k, v, 2, mask=mask, causal=True),
            lambda q, k, v, mask: attention(q, k, v, 2, mask=mask, causal=True),
            (2, 3, 4),
            (2, 5, 4),
            (2, 5, 4),
            shape,
        )
        for shape in [(5,), (3, 5), (2, 1, 5), (2, 3, 5), (3, 1)]
    },
    "attention with dropout": (
        lambda *a: nn.attention(*a, dropout=0.4, seed=3),
        attention_after_dropout,
        (3, 2),
        (4, 2),
        (4, 3),
    ),
    "self_attention": (
        lambda x: nn.self_attention(x, 4, kv_heads=1, lengths=LENGTHS, causal=True),
        lambda x: by_sequence(
            lambda part: attention(*part.split([8, 2, 2], -1), 4, 1, causal=True), x
        ),
        (5, 12),
    ),
    "long self_attention": (
        lambda x, mask: nn.self_attention(x, 2, kv_heads=1, mask=mask, causal=True),
        lambda x, mask: attention(*x.split([8, 4, 4], -1), 2, 1, mask, True),
        (210, 16),
        (210, 210),
    ),
    "lstm": (flat_lstm, lstm, (2, 3, 4), (4, 8), (2, 8), (8,), (2, 2), (2, 2)),
    "lstm's last cell": (
        lambda *a: flat_lstm(*a)[2],
        lambda *a: lstm(*a)[2],
        (2, 3, 4),
        (4, 8),
        (2, 8),
        (8,),
        (2, 2),
        (2, 2),
    ),
    # Four to six axes
    "broadcasting on six axes": (
        lambda a, b: (a + b, a.hadamard(b), a.maximum(b), fw.where(a > b, a, b)),
        lambda a, b: (a + b, a * b, a.maximum(b), a.where(a > b, b)),
        (2, 1, 2, 1, 1, 2),
        (2, 1, 2, 2, 1),
    ),
    **{
        f"product of {a} and {b}": same(lambda a, b: a @ b, a, b)
        for a, b in [
            ((2, 2, 2, 3), (2, 2, 3, 2)),
            ((2, 1, 2, 3), (3, 3, 2)),
            ((2, 2, 2, 3), (3, 2)),
            ((2, 3), (2, 1, 2, 3, 2)),
            ((2, 2, 2, 3), (3,)),
            ((3,), (2, 2, 3, 2)),
            ((2, 1, 2, 1, 2, 3), (2, 1, 2, 3, 1)),
        ]
    },
    "product of swapped heads": (
        lambda a: a.swapaxes(1, 2) * a.swapaxes(1, 2).T,
        lambda a: a.swapaxes(1, 2) @ a.swapaxes(1, 2).mT,
        (2, 3, 2, 2),
    ),
    **{
        f"reductions of six axes over {axis}": (
            lambda a, axis=axis: (
                *(a.sum(axis), a.mean(axis, keepdims=True), a.max(axis), a.var(axis)),
                a.std(axis),
            ),
            lambda a, axis=axis: (
                *(a.sum(axis), a.mean(axis, keepdim=True), a.amax(axis), a.var(axis, correction=0)),
                a.std(axis, correction=0),
            ),
            (2, 2, 1, 3, 2, 2),
        )
        for axis in [0, 3, (1, 4), (0, 3, 5)]
    },
    "running along five axes": (
        lambda a: (a.prod(1), a.cumsum(0), a.cumsum(2), a.sort(1), nn.softmax(a, 1)),
        lambda a: (a.prod(1), a.cumsum(0), a.cumsum(2), a.sort(1).values, a.softmax(1)),
        (2, 3, 2, 1, 2),
    ),
    "indexing five axes": same(
        lambda a: (a[1], a[:, ::2, None], a[..., 1, :], a[:, [2, 0, 2]], a[[1, 1], :, [0, 1]]),
        (2, 3, 2, 2, 2),
    ),
    "views of five axes": (
        lambda a: (a.transpose(3, 0, 4, 1, 2).reshape(4, 6), a.take([1, 1], 0), a.tril()),
        lambda a: (a.permute(3, 0, 4, 1, 2).reshape(4, 6), a[[1, 1]], a.tril()),
        (2, 3, 1, 2, 2),
    ),
    "write to five axes": same(written(np.s_[:, 1:, :, 0]), (2, 3, 2, 2, 2), (2, 1, 2)),
    "scatter to four axes": same(written(np.s_[:, [2, 0]]), (2, 3, 2, 2), (2, 1, 2)),
    "joins of four axes": (
        lambda a, b: (*(fw.concatenate([a, b], i) for i in (0, 1, 3)), fw.stack([a, b], 1)),
        lambda a, b: (*(torch.cat([a, b], i) for i in (0, 1, 3)), torch.stack([a, b], 1)),
        (2, 2, 1, 2),
        (2, 2, 1, 2),
    ),
    "linear on five axes": (
        lambda x, w, b: nn.linear(x.swapaxes(0, 2), w, b, activation="gelu"),
        lambda x, w, b: F.gelu(x.swapaxes(0, 2) @ w + b),
        (2, 1, 2, 2, 3),
        (3, 2),
        (2,),
    ),
    "norms on four axes": (
        lambda x, g, b: (nn.layer_norm(x.swapaxes(0, 1), g, b), nn.rms_norm(x, g)),
        lambda x, g, b: (F.layer_norm(x.swapaxes(0, 1), (3,), g, b), F.rms_norm(x, (3,), g, 1e-5)),
        (2, 2, 2, 3),
        (3,),
        (3,),
    ),
    "softmax and gated on six axes": (
        lambda x: (nn.softmax(x), nn.gated(x.swapaxes(0, 2))),
        lambda x: (x.softmax(-1), (F.silu(x[..., :2]) * x[..., 2:]).swapaxes(0, 2)),
        (2, 1, 2, 1, 2, 4),
    ),
    "dropout on four axes": (
        lambda x: nn.dropout(x, 0.4, seed=3)[0],
        lambda x: x * kept_by_dropout((2, 2, 2, 3)),
        (2, 2, 2, 3),
    ),
    "rotary on four axes": (
        lambda x: nn.rotary(x, ANGLES, 1),
        lambda x: rotary(x, 1),
        (2, 2, 5, 4),
    ),
    "embedding of four axes": (
        lambda w: nn.embedding(w, NESTED_IDS),
        lambda w: w[torch.tensor(NESTED_IDS)],
        (6, 2),
    ),
    "cross_entropy on five axes": (
        lambda x: nn.cross_entropy(x, NESTED_IDS, from_logits=True)[0],
        lambda x: F.cross_entropy(x.reshape(-1, 5), torch.tensor(NESTED_IDS).flatten()),
        (2, 1, 2, 3, 5),
    ),
}

# At these points, no second derivative exists to be checked.
KINKS = {"powers of zero", "std of a constant", "norm of zeros"}
# The cases that have no second derivative, with the name by which they say so.
FUSED = {name: layer for name in CASES for layer in ("attention", "lstm") if layer in name}
