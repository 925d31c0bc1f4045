"""Every kind of operation on one to six axes, in any layout, beside NumPy.

Elements are small whole numbers, so that NumPy's result is the only right one.
"""

import math
import operator
import pickle

import numpy as np
import pytest
from numpy_oracle import assert_array, assert_same

import fwmatrix
from fwmatrix import Matrix, nn
from fwmatrix.testing import assert_close

ROUNDS = 120


class Draw:
    """Operands from one seed, which is far quicker than Hypothesis drawing each element."""

    def __init__(self, seed, large):
        self.random, self.large = np.random.default_rng(seed), large

    def below(self, limit):
        return int(self.random.integers(limit))

    def one_of(self, *choices):
        return choices[self.below(len(choices))]

    def shape(self, least=1, most=6, empty=True):
        """If large, it has enough elements to be shared among threads."""
        ndim = most - self.below(min(3, most - least + 1) if self.large else most - least + 1)
        sides = [self.one_of(1, 2, 2, 3, 4) for _ in range(ndim)]
        if self.large:
            while math.prod(sides) < 150_000:
                sides[self.below(ndim)] *= self.one_of(2, 3)
        elif ndim:
            sides[self.below(ndim)] = self.one_of(0 if empty else 1, 1, 2, 3, 5, 5, 17, 33)
        return tuple(sides)

    def within(self, shape, least=1):
        """A shape that broadcasts to that one."""
        sides = [self.one_of(side, side, 1) for side in shape]
        return tuple(sides[self.one_of(0, self.below(len(sides) - least + 1)) :])

    def pair(self, shape, dtype=None):
        """A Matrix, and NumPy's own copy. Its axes may be permuted, reversed and sliced."""
        dtype = dtype or self.one_of("float32", "float64")
        values = self.random.integers(-4, 5, shape).astype(dtype)
        order = self.one_of(np.arange(len(shape)), self.random.permutation(len(shape)))
        steps = [self.one_of(1, 1, 1, -1) for _ in shape]
        steps[self.below(len(shape))] *= self.one_of(1, 2)
        steps = self.one_of(steps, steps, [1] * len(shape))
        memory = np.full([shape[axis] * abs(steps[axis]) for axis in order], np.nan, dtype)
        view = memory.transpose(np.argsort(order))[tuple(slice(None, None, s) for s in steps)]
        view[...] = values
        return Matrix.from_numpy(view), values

    def mask(self, shape):
        return self.random.random(shape[::-1]).T < 0.5 if self.below(2) else self.pair(shape)[1] > 0

    def axis(self, array):
        return self.below(2 * array.ndim) - array.ndim

    def axes(self, array):
        several = self.random.permutation(array.ndim)[: self.below(array.ndim + 1)]
        return self.one_of(None, self.axis(array), tuple(several.tolist()))

    def key(self, shape):
        """Integers, slices, None and ..."""
        items = []
        for side in shape:
            ends = [self.one_of(None, None, self.below(2 * side + 1) - side) for _ in range(2)]
            part = slice(*ends, self.one_of(None, None, -1, 2, -2))
            items.append(self.one_of(part, slice(None), self.below(side) if side else part))
        start = self.below(len(items) + 1)
        items[start : start + self.below(3)] = [...]
        if len(shape) < 6 and self.below(2):
            items.insert(self.below(len(items) + 1), None)
        return tuple(items)


CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


@check
def creating(draw):
    A, a = draw.pair(draw.shape())
    for made in (Matrix(A), A.copy(), +A, pickle.loads(pickle.dumps(A)), Matrix(a)):
        assert_same(made, a)
    assert (A.shape, A.ndim, A.size, len(A)) == (a.shape, a.ndim, a.size, len(a))
    assert A.tolist() == a.tolist()
    assert_same(A.astype("float32"), a.astype("float32"))
    assert_same(Matrix(a.astype(int)), a.astype(float))
    assert_same(Matrix.zeros(a.shape), np.zeros(a.shape))
    assert_same(Matrix.ones(*a.shape), np.ones(a.shape))
    for random in (Matrix.normal, Matrix.uniform):
        assert random(a.shape, seed=1) == random(a.size, seed=1).reshape(a.shape)
    if 0 < a.size < 1000:
        assert_same(Matrix(a.tolist()), a.astype(float))
        assert_same(Matrix(list(A), a.dtype), a)


@check
def views_that_write_through(draw):
    A, a = draw.pair(draw.shape())
    key = draw.key(a.shape)
    V, v = A[key], a[key]
    assert_same(V, v)
    if v.ndim:
        order, i, j = draw.random.permutation(v.ndim).tolist(), draw.axis(v), draw.axis(v)
        V, v = V.transpose(order).swapaxes(i, j), v.transpose(order).swapaxes(i, j)
        V += 100
        v += 100
        B, b = draw.pair(draw.within(v.shape))
        V[...], v[...] = B, b
    assert_same(A, a)


@check
def reshaping(draw):
    A, a = draw.pair(draw.shape(empty=False))
    shape, left = [], a.size
    for _ in range(draw.below(6)):
        shape.append(draw.one_of(*[n for n in (1, 2, 3, 4, 5, 6, *a.shape) if left % n == 0]))
        left //= shape[-1]
    shape.insert(draw.below(len(shape) + 1), -1)
    assert_same(A.reshape(shape), a.reshape(shape))
    is_view = np.may_share_memory(np.asarray(A).reshape(shape), A)
    assert np.may_share_memory(A.reshape(shape), A) == is_view


@check
def indexing_by_arrays(draw):
    A, a = draw.pair(draw.shape(empty=False))
    axis = draw.below(a.ndim)
    places = draw.random.permutation(a.shape[axis])[: draw.below(5)] - draw.one_of(0, a.shape[axis])
    assert_same(A.take(places, axis), a.take(places, axis))
    assert_same(A.take(places), a.take(places))
    whole = (slice(None),) * axis
    for key in [(*whole, places), draw.mask(a.shape), draw.mask(a.shape[: axis + 1])]:
        assert_same(A[key], a[key])
        A[key] = a[key] = 7
        assert_same(A, a)
        A[key], a[key] = draw.pair(a[key].shape)
        assert_same(A, a)


@check
def broadcasting(draw):
    shape = draw.shape()
    (A, a), (B, b) = (draw.pair(draw.one_of(shape, draw.within(shape))) for _ in range(2))
    assert_same(A + B, a + b)
    assert_same(a - B, a - b)
    assert_same(A.hadamard(B), a * b)
    assert_same(A.maximum(B), np.maximum(a, b))
    assert_same(A.clip(B, 2), a.clip(b, 2))
    # With AVX-512, NumPy's own last bit depends on the signs of the strides.
    assert_close(fwmatrix.arctan2(A, B), np.arctan2(a, b), rtol=np.finfo(a.dtype).eps, atol=0)
    assert_same(1 - abs(A).sqrt() / 2, 1 - np.sqrt(abs(a)) / 2)
    assert_same(A.power(2), a**2)
    assert A.allclose(B, atol=7) == np.allclose(a, b, atol=7)


@check
def in_place(draw):
    A, a = draw.pair(draw.shape())
    B, b = draw.pair(draw.within(a.shape))
    flip = tuple(slice(None, None, draw.one_of(1, -1)) for _ in a.shape)
    first = tuple(slice(draw.one_of(None, 1)) for _ in a.shape)
    for op in (operator.iadd, operator.isub, lambda x, y: x.__setitem__(..., y)):
        for ours, theirs in [(A[flip], a[flip]), (A[first], a[first]), (B, b), (3, 3)]:
            op(A, ours)
            op(a, np.copy(theirs))
            assert_same(A, a)


@check
def masks(draw):
    shape = draw.shape()
    (A, a), (B, b) = (draw.pair(draw.one_of(shape, draw.within(shape))) for _ in range(2))
    assert_array(A > B, a > b)
    assert_array(A <= 1, a <= 1)
    assert_array(np.asarray(A == B), a == b)
    assert_array(np.asarray(A != B), a != b)
    assert_array(A.isfinite(), np.isfinite(a))
    assert (4 in A) == (4 in a)
    mask = draw.mask(draw.within(shape))
    assert_same(fwmatrix.where(mask, A, B), np.where(mask, a, b))
    assert_same(fwmatrix.where(B == 0, -math.inf, A), np.where(b == 0, -math.inf, a))


@check
def reductions(draw):
    A, a = draw.pair(draw.shape())
    options = {"axis": draw.axes(a), "keepdims": draw.one_of(False, True)}
    assert_same(A.sum(**options), a.sum(**options))
    assert_same(A.sign().prod(**options), np.sign(a).prod(**options))
    axis = draw.one_of(None, draw.axis(a), draw.axis(a))
    assert_same(A.cumsum(axis), a.cumsum(axis))
    assert_close(A.norm(axis=axis), np.linalg.norm(a, axis=axis))
    if a.size:
        assert_same(A.max(**options), a.max(**options))
        assert_same(A.min(**options), a.min(**options))
        assert_same(A.mean(**options), a.mean(**options))
        assert_close(A.astype("float64").var(**options), a.astype(float).var(**options))
        np.testing.assert_array_equal(A.argmax(axis), a.argmax(axis), strict=True)
        np.testing.assert_array_equal(A.argmin(axis), a.argmin(axis), strict=True)


@check
def sorting(draw):
    A, a = draw.pair(draw.shape())
    axis = draw.axis(a)
    assert_same(A.sort(axis), np.sort(a, axis))
    assert_array(A.argsort(axis, stable=True), a.argsort(axis, stable=True))
    k = draw.below(min(a.shape[axis], 9) + 1)
    order = (-a).argsort(axis, stable=True).take(np.arange(k), axis)
    values, indices = A.topk(k, axis)
    assert_array(indices, order)
    assert_same(values, np.take_along_axis(a, order, axis))


@check
def products(draw):
    *leading, m, k = draw.shape(least=2)
    n = draw.one_of(1, 2, 3, 9, 20)
    left, right = (draw.one_of(leading, draw.within(leading, 0)) for _ in range(2))
    A, a = draw.pair(draw.one_of((*left, m, k), (*left, m, k), (k,)))
    B, b = draw.pair(draw.one_of((*right, k, n), (*right, k, n), (k,)))
    assert_same(A @ B, a @ b)
    if a.ndim > 1 and k < 40:
        S, s = draw.pair((*draw.within(a.shape[:-2], 0), k, k))
        assert_same(S**2, s @ s)
        assert_same(S**0, np.linalg.matrix_power(s, 0))
        A *= S
        assert_same(A, (a @ s).astype(a.dtype))


@check
def triangles(draw):
    A, a = draw.pair(draw.shape(least=2))
    k = draw.below(5) - 2
    assert_same(A.T, a.mT)
    assert_same(A.triu(k), np.triu(a, k))
    assert_same(A.tril(k), np.tril(a, k))
    assert_same(A.diagonal(k), np.linalg.diagonal(a, offset=k))


@check
def joins(draw):
    A, a = draw.pair(draw.shape())
    axis, shape = draw.axis(a), list(a.shape)
    shape[axis] = draw.below(3)
    (B, b), (C, c) = draw.pair(shape), draw.pair(a.shape)
    assert_same(fwmatrix.concatenate([A, B, C], axis), np.concatenate([a, b, c], axis))
    assert_same(fwmatrix.hstack([A, C]), np.hstack([a, c]))
    assert_same(fwmatrix.vstack([A, C]), np.vstack([a, c]))
    assert_same(fwmatrix.block([[A, C], [C, A]]), np.block([[a, c], [c, a]]))
    if a.ndim < 6:
        assert_same(fwmatrix.stack([A, C], axis), np.stack([a, c], axis))
    if a.size < 50:
        assert_same(fwmatrix.kron(A, B), np.kron(a, b))
        assert_same(fwmatrix.outer(A, B), np.outer(a, b))


@check
def softmax(draw):
    X, x = draw.pair(draw.shape(empty=False), "float64")
    axis = draw.axis(x)
    assert_close(nn.softmax(X, axis), np.exp(x) / np.exp(x).sum(axis, keepdims=True))
    D, d = draw.pair(x.shape, "float64")
    assert_same(nn.softmax_backward(D, X), x * (d - (d * x).sum(-1, keepdims=True)))
    targets = draw.random.integers(x.shape[-1], size=x.shape[:-1]).reshape(-1)
    table = x.reshape(len(targets), -1)
    losses = np.log(np.exp(table).sum(1)) - table[np.arange(len(table)), targets]
    loss, gradient = nn.cross_entropy(X, targets.reshape(x.shape[:-1] or 1), from_logits=True)
    assert_close(loss, losses.mean(), atol=1e-12)
    assert gradient == nn.cross_entropy(table, targets, from_logits=True)[1].reshape(x.shape)


@check
def functions_of_rows(draw):
    *leading, width = draw.shape()
    width += width % 2 or 2 * (width == 0)
    X, x = draw.pair((*leading, width), "float64")
    (G, g), (W, w) = draw.pair((width,), "float64"), draw.pair((width, 3), "float64")
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    assert_close(nn.layer_norm(X, G, G), scaled * g + g, atol=1e-12)
    assert_close(nn.rms_norm(X, G), x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * g)
    assert_same(nn.linear(X, W, W[0], activation="relu"), np.maximum(x @ w + w[0], 0))
    assert_close(nn.linear(X.astype("f"), nn.pack(W.astype("f"))), x @ w)
    assert_close(nn.sigmoid(X), 1 / (1 + np.exp(-x)))
    table = x.reshape(-1, width)
    assert nn.gated(X) == nn.gated(table).reshape(*leading, width // 2)
    assert nn.dropout(X, 0.5, seed=1)[0] == nn.dropout(x, 0.5, seed=1)[0]


@check
def optimiser_updates(draw):
    shape = draw.shape()
    (W, w), (D, d), (M, m), (V, v) = (draw.pair(shape, "float64") for _ in range(4))
    assert_close(nn.global_norm([D, M]), np.sqrt((d * d + m * m).sum()))
    nn.sgd_update(W, D, 0.5, velocity=M, momentum=0.5)
    m = 0.5 * m + d
    w = w - 0.5 * m
    assert_same(W, w)
    assert_same(M, m)
    V[...] = v = abs(v)
    nn.adam_update(W, D, M, V, 1, 0.1, 0.5, 0.5, 1e-8)
    m, v = (m + d) / 2, (v + d * d) / 2
    assert_same(M, m)
    assert_same(V, v)
    assert_close(W, w - 0.1 * 2 * m / (np.sqrt(2 * v) + 1e-8), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("function", CHECKS)
def test_small_operands(function):
    for seed in range(ROUNDS):
        print("seed", seed)  # shown if it fails
        function(Draw(seed, large=False))


@pytest.mark.parametrize("function", CHECKS)
def test_operands_that_threads_share(function, set_threads):
    set_threads(3)
    for seed in range(2):
        function(Draw(seed, large=True))
