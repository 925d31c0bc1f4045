"""Any history of views, writes, exports and deletions leaves what it would leave in NumPy."""

import operator

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from numpy_oracle import WHOLE, assert_same, keys

from fwmatrix import Matrix

# Few shapes, so that operands often fit each other and freed blocks are soon used again.
SHAPES = st.sampled_from([(3, 3), (2, 3, 3), (3,), (3, 18), (2, 1, 2, 3, 3)])
DTYPES = st.sampled_from(["float64", "float32"])


def fits(source, target):
    pairs = zip(source.shape[::-1], target.shape[::-1], strict=False)
    return source.ndim <= target.ndim and all(side in (1, room) for side, room in pairs)


class Mirror(RuleBasedStateMachine):
    """Each pair is one of ours and its twin, which shares memory with other twins alone."""

    def __init__(self):
        super().__init__()
        self.pairs, self.exports = [], []
        self.made = 0

    def pick(self, data, accept=lambda twin: True):
        places = [i for i, (_, twin) in enumerate(self.pairs) if accept(twin)]
        return self.pairs[data.draw(st.sampled_from(places))]

    @initialize(shape=SHAPES, dtype=DTYPES)
    def start(self, shape, dtype):
        self.create(shape, dtype, shared=False)

    @rule(shape=SHAPES, dtype=DTYPES, shared=st.booleans())
    def create(self, shape, dtype, shared):
        self.made += 1
        twin = np.random.default_rng(self.made).integers(-9, 10, shape).astype(dtype)
        self.pairs.append((Matrix.from_numpy(twin.copy()) if shared else Matrix(twin), twin))

    @rule(data=st.data())
    def index(self, data):
        A, a = self.pick(data)
        key = data.draw(keys(a.shape))
        assert_same(A[key], a[key])
        if a[key].ndim:
            self.pairs.append((A[key], a[key]))

    @rule(data=st.data())
    def reverse(self, data):
        A, a = self.pick(data)
        self.pairs.append((A[..., ::-1], a[..., ::-1]))

    @precondition(lambda self: any(a.ndim > 1 for _, a in self.pairs))
    @rule(data=st.data())
    def transpose(self, data):
        A, a = self.pick(data, lambda a: a.ndim > 1)
        self.pairs.append((A.T, a.mT))

    @rule(data=st.data())
    def permute(self, data):
        A, a = self.pick(data)
        order = data.draw(st.permutations(range(a.ndim)))
        self.pairs.append((A.transpose(order), a.transpose(order)))

    @rule(data=st.data())
    def flatten(self, data):
        A, a = self.pick(data)
        self.pairs.append((A.reshape(-1), a.reshape(-1)))

    @rule(data=st.data())
    def add(self, data):
        A, a = self.pick(data)
        B, b = self.pick(data, lambda b: fits(b, a))
        self.pairs.append((A + B, np.add(a, b, order="C")))

    @rule(data=st.data(), op=st.sampled_from([operator.iadd, operator.isub]))
    def update(self, data, op):
        A, a = self.pick(data)
        B, b = self.pick(data, lambda b: fits(b, a))
        assert op(A, B) is A
        op(a, b.copy())

    @rule(
        data=st.data(),
        op=st.sampled_from([operator.imul, operator.itruediv]),
        by=WHOLE.filter(bool),
    )
    def scale(self, data, op, by):
        for side in self.pick(data):
            op(side, by)

    @precondition(lambda self: any(a.shape[-2:] == (3, 3) for _, a in self.pairs))
    @rule(data=st.data(), op=st.sampled_from([operator.imul, operator.imatmul]))
    def multiply(self, data, op):
        A, a = self.pick(data, lambda a: a.shape[-2:] == (3, 3))
        B, b = self.pick(data, lambda b: b.shape[-2:] == (3, 3) and fits(b, a))
        for ours, twin in ((A, a), (B, b)):  # small whole numbers, whose product is exact
            ours[...] = twin[...] = np.rint(twin) % 10
        op(A, B)
        a[...] = a @ b

    @rule(data=st.data())
    def assign(self, data):
        A, a = self.pick(data)
        B, b = self.pick(data, lambda b: fits(b, a))
        A[...], a[...] = B, b.copy()

    @rule(data=st.data(), value=WHOLE)
    def fill(self, data, value):
        A, a = self.pick(data)
        key = data.draw(keys(a.shape))
        A[key] = a[key] = float(value)

    @rule(data=st.data(), how=st.sampled_from([np.asarray, memoryview]))
    def export(self, data, how):
        A, a = self.pick(data)
        self.exports.append((how(A), a))

    @precondition(lambda self: self.exports)
    @rule(data=st.data())
    def write_through_export(self, data):
        exported, a = self.exports[data.draw(st.integers(0, len(self.exports) - 1))]
        np.asarray(exported)[...] += 1
        a += 1

    @precondition(lambda self: self.exports)
    @rule()
    def import_again(self):
        exported, a = self.exports.pop()
        self.pairs.append((Matrix.from_numpy(np.asarray(exported)), a))

    @precondition(lambda self: len(self.pairs) > 1)
    @rule(data=st.data())
    def delete(self, data):
        shape, dtype = operator.attrgetter("shape", "dtype")(
            self.pairs.pop(data.draw(st.integers(0, len(self.pairs) - 1)))[1]
        )
        Matrix.ones(shape, dtype=dtype)  # would overwrite a block that was released too early

    @invariant()
    def always_equal(self):
        for ours, twin in self.pairs + self.exports:
            assert ours.shape == twin.shape
            assert np.asarray(ours).tobytes() == twin.tobytes()


TestMirror = Mirror.TestCase
TestMirror.settings = settings(stateful_step_count=40)
