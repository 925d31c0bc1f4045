"""Packed weights, in every precision, and the activation that is fused into the product."""

import copy
import pickle

import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check, check_equal, exact
from kernel_inputs import FINITE, LEADING, SOURCES, SPECIALS, around, normal, whole_numbers

from fwmatrix import Matrix, grad, load_matrices, nn, save_matrices
from fwmatrix.nn._packed import from_quantized
from fwmatrix.nn._quantize import DAMPING
from fwmatrix.testing import assert_close

SIDES = st.integers(1, 20) | st.sampled_from([63, 64, 65, 129, 257, 300])
ACTIVATIONS = {
    "relu": nn.relu,
    "gelu": nn.gelu,
    "gelu_tanh": lambda x: nn.gelu(x, approximate=True),
    "sigmoid": nn.sigmoid,
    "silu": nn.silu,
    "tanh": Matrix.tanh,
}
every_level = pytest.mark.parametrize(
    "simd_level", ["baseline", "avx2", "avx512", "avx512vnni", "dotprod"], indirect=True
)


def rotation(k):
    """Sylvester's Hadamard matrix on each whole run of 64 rows."""
    matrix, run = np.eye(k), [[(-1) ** (i & j).bit_count() for j in range(64)] for i in range(64)]
    for start in range(0, k - 63, 64):
        matrix[start : start + 64, start : start + 64] = run
    return matrix


def related_inputs(rows, k, seed):
    """Most of their size lies in a few directions, as a network's does."""
    mixing = np.random.default_rng(0).normal(size=(8, k))
    random = np.random.default_rng(seed)
    return np.float32(random.normal(size=(rows, 8)) @ mixing + random.normal(size=(rows, k)))


@given(SOURCES, LEADING, SIDES, SIDES, st.booleans())
def test_floats(dtype, source, leading, k, n, with_bias):
    x, w, b = (source.matrix(shape, dtype) for shape in [(*leading, k), (k, n), (n,)])
    packed, bias = nn.pack(w), [b] * with_bias
    check(nn.linear(x, packed, *bias), twins.linear(*map(exact, [x, w, *bias])))
    check_equal(packed.unpack(), w)
    ids = source.ids(n, (2, 3))
    check_equal(nn.embedding(packed.T, ids), np.asarray(w).T[ids])


@pytest.mark.parametrize("k", [*around(64, 128, 256), 700])
def test_few_rows_have_the_bits_that_they_have_among_many(dtype, k):
    x = normal((60, k), dtype)
    for n in (5, 64, 131):
        w, b = nn.pack(normal((k, n), dtype, 1)), normal(n, dtype, 2)
        together = nn.linear(x, w, b, activation="relu")
        for m in (1, 6, 7, 17, 48, 49):
            check_equal(nn.linear(x[:m], w, b, activation="relu"), together[:m])


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    "sizes", [(1, 5, 1100), (13, 300, 70), (200, 20, 300), (2, 0, 3), (0, 2, 3)]
)
def test_a_fused_activation_has_the_bits_of_a_separate_one(dtype, activation, sizes):
    m, k, n = sizes
    x, w, b = normal((m, k), dtype), normal((k, n), dtype, 1), normal(n, dtype, 2)
    forms = [w, *(nn.pack(w, p) for p in (nn.PRECISIONS if dtype == "float32" else [None]) if k)]
    for form in forms:
        expected = ACTIVATIONS[activation](nn.linear(x, form, b))
        check_equal(nn.linear(x, form, b, activation=activation), expected)


@every_level
@pytest.mark.parametrize("k", [1, 2, 3, 5, *around(128), 300])
def test_int8_sums_are_exact_even_where_bytes_would_saturate(simd_level, k):
    for m, n in zip([*range(1, 14), 193], [*around(8, 16, 64), 1, 2, 130, 200, 70], strict=True):
        x, values = (15 * whole_numbers(shape, "float32", m) for shape in [(m, k), (k, n)])
        x[:, ::128] = 127  # so that each block's scale is 1
        x[0], values[:, 0], values[:, -1] = -127, 127, -128
        w = from_quantized((values.astype("int8"), np.ones(n), np.ones(k), np.zeros(k)), False)
        check_equal(nn.linear(x, w), x @ values)


@every_level
def test_int8_sums_are_exact_for_every_pair_of_neighbours(simd_level):
    pairs = np.stack(np.meshgrid(*[np.arange(-127, 128)] * 2), -1).reshape(-1, 2)
    rows = np.arange(len(pairs))[:, None]
    x = np.zeros((len(pairs), 128), "float32")
    x[rows, (2 * rows + 4) % 128] = 127  # so that the scale is 1, and in another group
    x[rows, (2 * rows + [0, 1]) % 128] = pairs
    values = np.tile(np.array([127, -128], "int8"), (128, 1))
    w = from_quantized((values, np.ones(2), np.ones(128), np.zeros(128)), False)
    check_equal(nn.linear(x, w), x @ values)


@every_level
@given(FINITE, LEADING, SIDES, SIDES)
def test_int8_is_within_half_a_step_of_each_weight_and_input(simd_level, source, leading, k, n):
    x, w, b = (source.matrix(shape, "float32") for shape in [(*leading, k), (k, n), (n,)])
    packed = nn.pack(w, "int8")
    values, scales, factors, means = (np.asarray(part, float) for part in packed._quantized())
    turn = rotation(k)
    rounded = means[:, None] + factors[:, None] * (turn @ values) * scales
    rounding = 8 * np.finfo("float32").eps * (abs(rounded) + abs(means[:, None]))
    assert_close(packed.unpack(), rounded, atol=rounding)
    check_equal(nn.embedding(packed.T, [n - 1, 0]), np.asarray(packed).T[[n - 1, 0]])
    undo = np.linalg.inv(turn) / np.where(factors, factors, np.inf)
    assert_close(
        undo @ (rounded - np.asarray(w)), 0 * values, atol=0.501 * scales + abs(undo) @ rounding
    )

    inputs, sizes = np.asarray(x, float), abs(values) * scales
    steps = abs(inputs * factors @ turn)
    for start in range(0, k, 128):
        block = steps[..., start : start + 128]
        block[...] = block.max(-1, keepdims=True) / 127
    terms = abs(inputs) @ (abs(rounded) + 2 * abs(means[:, None])) + abs(np.asarray(b))
    bound = 0.501 * steps @ sizes + (k + 8) * np.finfo("float32").eps * terms
    assert_close(nn.linear(x, packed, b), inputs @ rounded + np.asarray(b), atol=bound)


@every_level
def test_an_outlying_input_does_not_swamp_the_rest(simd_level):
    x, w = np.array(normal((9, 256), "float32")), np.array(normal((256, 70), "float32", 1))
    x[:, 5] *= 1000
    w[5] = 0.3 + w[5] / 1000
    error = np.asarray(nn.linear(x, nn.pack(w, "int8"))) - x @ w
    assert error.std() < 0.02 * 256**0.5  # of what the ordinary inputs give


@every_level
@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("power", [-122, -110, -101, -100, -99, 100, 118])
def test_tiny_and_huge_inputs_are_as_right_as_ordinary_ones(simd_level, precision, power):
    x, w = (
        np.array(normal((7, 300), "float32")),
        nn.pack(normal((300, 70), "float32", 1), precision),
    )
    wanted = x.astype(float) @ np.asarray(w.unpack())
    found = np.asarray(nn.linear(np.ldexp(x, power), w), float) / 2.0**power
    assert np.linalg.norm(found - wanted) < 0.008 * np.linalg.norm(wanted)


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("power", [-110, -80, -66])
def test_tiny_weights_are_as_right_as_ordinary_ones(precision, power):
    x, w = normal((7, 300), "float32"), normal((300, 70), "float32", 1)
    errors = [
        (nn.linear(x, nn.pack(w * size, precision)) / size - x * w).norm()
        for size in (1, 2.0**power)
    ]
    assert errors[1] < 1.02 * errors[0]


@every_level
@pytest.mark.parametrize("special", SPECIALS)
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_special_spoils_its_own_row_and_no_other(simd_level, special, precision):
    w = nn.pack(normal((133, 20), "float32"), precision)
    for place in (0, 17, 127, 132):
        x = normal((3, 133), "float32")
        x[2] = 0
        clean = nn.linear(x, w)
        x[1, place] = special
        out = np.asarray(nn.linear(x, w))
        assert not np.isfinite(out[1]).any()
        check_equal(out[::2], clean[::2])
        assert not out[2].any()


@every_level
@pytest.mark.parametrize("precision", nn.PRECISIONS)
def test_the_same_bits_at_any_thread_count_and_in_any_batch(simd_level, precision, set_threads):
    x, w = normal((401, 270), "float32"), nn.pack(normal((270, 601), "float32", 1), precision)
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(nn.linear(x, w))
        assert results[-1] == results[0]
        assert nn.linear(x[7], w) == results[0][7]


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
def test_int8_is_exact_however_the_rows_and_columns_are_shared(set_threads, threads):
    set_threads(threads)
    for k, n in [(130, 3), (130, 70), (1100, 260)]:
        x, values = (15 * whole_numbers(shape, "float32", n) for shape in [(200, k), (k, n)])
        x[:, ::128] = 127
        w = from_quantized((values.astype("int8"), np.ones(n), np.ones(k), np.zeros(k)), False)
        expected = x @ values
        for m in [*around(48, 96, 144), 200]:
            check_equal(nn.linear(x[:m], w), expected[:m])


@pytest.mark.parametrize("precision", nn.PRECISIONS)
def test_copies_files_and_other_uses(precision, tmp_path):
    packed, x = nn.pack(normal((5, 70), "float32"), precision), normal((2, 70), "float32")
    for form in (packed, packed.T):
        save_matrices(tmp_path / "w", {"w": form})
        (loaded,) = load_matrices(tmp_path / "w").values()
        assert getattr(loaded, "precision", "float32") == precision
        for twin in (loaded, pickle.loads(pickle.dumps(form)), copy.deepcopy(form)):
            check_equal(twin, form.unpack())
    check_equal(nn.linear(x, packed.T), nn.linear(x, packed.T.unpack()))
    check_equal(nn.embedding(packed, [4]), packed.unpack()[4:])
    check_equal(nn.linear([[1.0] * 5], packed), nn.linear([[1.0] * 5], packed.unpack()))


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_sample_of_the_inputs_lowers_the_error_on_others(precision):
    random = np.random.default_rng(0)
    w, sample, x = (random.normal(size=(n, 256)).astype("float32") for n in (256, 32, 32))
    sample[:, ::50] *= 40
    x[:, ::50] *= 40
    plain, balanced = (
        np.linalg.norm(np.asarray(nn.linear(x, nn.pack(w, precision, inputs=inputs))) - x @ w)
        for inputs in (None, sample)
    )
    assert balanced < plain / 2
    for useless in (sample[:0], 0 * sample, np.nan * sample):
        assert nn.pack(w, precision, inputs=useless).unpack() == nn.pack(w, precision).unpack()
    with pytest.raises(ValueError, match="do not fit"):
        nn.pack(w, precision, inputs=sample[:, 1:])


@every_level
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_outliers_that_no_sample_showed_cost_nothing(simd_level, precision):
    def error(x, w):
        return np.linalg.norm(nn.linear(x, nn.pack(w, precision)) - x @ w) / np.linalg.norm(x @ w)

    random = np.random.default_rng(0)
    x, w = (random.normal(size=shape).astype("float32") for shape in [(64, 256), (256, 500)])
    spiky_x, spiky_w = (each * np.where(random.random(each.shape) < 0.01, 20, 1) for each in (x, w))
    assert error(np.float32(spiky_x), np.float32(spiky_w)) < error(x, w)
    assert error(1 + x / 10, w) < 1.2 * error(x, w)  # which would add up without the random signs


@every_level
@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("k", [37, 64, 203])
def test_feedback_lowers_the_weights_error_on_other_inputs(simd_level, precision, k):
    w, sample, x = normal((k, 90), "float32"), related_inputs(2000, k, 1), related_inputs(200, k, 2)
    plain, fed = (
        np.linalg.norm(x @ np.asarray(nn.pack(w, precision, inputs=sample, feedback=each) - w))
        for each in (False, True)
    )
    assert fed < 0.7 * plain


@every_level
@pytest.mark.parametrize("k", [1, 3, 7, 8, 9, 33, 100, 131])
def test_int8_with_feedback_is_the_nearest_level_to_what_each_row_wants(simd_level, k):
    w, sample = np.asarray(normal((k, 21), "float32")), related_inputs(500, k, 1)
    packed = nn.pack(w, "int8", inputs=sample, feedback=True)
    values, scales, factors, means = (np.asarray(part, float) for part in packed._quantized())
    turn = rotation(k)
    errors = np.linalg.solve(turn, (w - means[:, None]) / factors[:, None]) / scales - values
    gram = (seen := sample * factors @ turn).T @ seen
    gram += DAMPING * gram.diagonal().mean() * np.eye(k)
    upper = np.linalg.cholesky(gram[::-1, ::-1])[::-1, ::-1]
    misses = (upper / upper.diagonal()).T @ errors
    assert abs(misses[(values > -128) & (values < 127)]).max() < 0.501


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_rounding_has_the_same_bits_at_any_thread_count(precision, set_threads):
    w, sample, found = normal((200, 3000), "float32"), related_inputs(300, 200, 1), []
    for threads in (1, 3):
        set_threads(threads)
        found.append(nn.pack(w, precision, inputs=sample, feedback=True).unpack())
    check_equal(*found)
    for useless in (sample[:0], 0 * sample, np.nan * sample):
        packed = nn.pack(w, precision, inputs=useless, feedback=True)
        check_equal(packed.unpack(), nn.pack(w, precision).unpack())


@every_level
@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
@pytest.mark.parametrize(("k", "n"), [(1, 1), (2, 65), (67, 17), (130, 200)])
def test_files_and_pickles_keep_every_bit(simd_level, precision, k, n, tmp_path):
    packed, x = nn.pack(normal((k, n), "float32"), precision), normal((3, k), "float32", 1)
    save_matrices(tmp_path / "w", {"rotated_transposed": packed, "table": packed.T})
    loaded = load_matrices(tmp_path / "w")
    for twin in loaded["rotated_transposed"], loaded["table"].T, pickle.loads(pickle.dumps(packed)):
        check_equal(twin.unpack(), packed.unpack())
        check_equal(nn.linear(x, twin), nn.linear(x, packed))


def test_constant_weights_are_exact():
    for w in (Matrix.zeros(3, 4, dtype="float32"), Matrix([[1.5] * 4, [-2] * 4], "float32")):
        for precision in nn.PRECISIONS:
            assert nn.pack(w, precision).unpack() == w


@every_level
@pytest.mark.parametrize("k", [1, 31, *around(64, 128), 300])
def test_int4_sums_are_exact(simd_level, k):
    draw, pairs = np.random.default_rng(k), -(-k // 64)
    for m, n in zip([*range(1, 14), 49], [*around(8, 16, 64), 1, 2, 130, 330, 70], strict=True):
        nibbles, grids = (
            draw.integers(0, 16, (64 * pairs, n)),
            draw.integers(0, 256, (2, 2 * pairs, n)),
        )
        steps, zeros = grids[0] % 4 + 1, grids[1]  # small enough for float32 to hold the sums
        nibbles[:, 0] = 15
        lines = nibbles.reshape(pairs, 8, 2, 4, n)
        low_and_high = (lines[:, :, 0] + 16 * lines[:, :, 1]).reshape(pairs, 32, n)
        both = np.stack([steps, zeros], axis=1).reshape(pairs, 4, n)
        values = np.concatenate([low_and_high, both], axis=1).reshape(-1, n).astype("uint8")
        w = from_quantized((values, np.ones(n), np.ones(k), np.zeros(k)), False, "int4")
        expected = (steps.repeat(32, 0) * (16 * nibbles - zeros.repeat(32, 0)))[:k]
        x = 15 * whole_numbers((m, k), "float32", m)
        x[:, ::128], x[0, :64] = 127, -127
        check_equal(w.unpack(), expected.astype("float32"))
        check_equal(nn.linear(x, w), (x.astype(int) @ expected).astype("float32"))


@every_level
def test_int4_is_nearer_than_plain_rounding_and_multiplies_as_it_unpacks(simd_level):
    x, w = normal((7, 200), "float32"), normal((200, 300), "float32", 1)
    packed = nn.pack(w, "int4")
    # Sixteen even levels between each run's extremes leave 0.0061 of a normal's variance.
    assert np.mean(np.square(packed.unpack() - w)) < 0.005
    assert packed.nbytes < 0.21 * w.nbytes
    assert np.std(nn.linear(x, packed) - x * packed.unpack()) < 0.01 * 200**0.5


@every_level
@pytest.mark.parametrize("k", [1, 2, 7, *around(64, 256), 601])
def test_bfloat16_has_the_bits_of_float32_with_the_same_weights(simd_level, k):
    x = normal((50, k), "float32")
    for n in (5, 64, 331):
        packed, b = nn.pack(normal((k, n), "float32", 1), "bfloat16"), normal(n, "float32", 2)
        expected = nn.linear(x, nn.pack(packed.unpack()), b)
        for m in (1, 2, 6, 7, 17, 50):
            check_equal(nn.linear(x[:m], packed, b), expected[:m])


def test_bfloat16_rounds_to_the_nearest_and_a_tie_to_the_even():
    given = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -2.5, 3.4e38, -np.inf, np.nan]
    expected = [1, 1 + 2**-6, 1 + 2**-7, -2.5, np.inf, -np.inf, np.nan]
    check_equal(nn.pack(Matrix([given], "float32"), "bfloat16").unpack(), np.float32([expected]))


@pytest.mark.parametrize("precision", nn.PRECISIONS)
def test_packing_by_columns_and_the_gradient_through_packed_weights(precision):
    w, x = normal((70, 15_100), "float32"), normal((3, 70), "float32", 1)
    packed = nn.pack_columns(lambda first, stop: w.T[first:stop], *w.shape, precision)
    assert packed.unpack() == nn.pack(w, precision).unpack()
    d_x = grad(lambda x: nn.linear(x, packed).sum())(x)
    assert_close(d_x[0], packed.unpack().sum(axis=1), atol=1e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: nn.pack(w, "int8", feedback=True), "needs a sample"),
        (lambda w: nn.pack(w, inputs=w.T, feedback=True), "int8 or int4"),
        (lambda w: nn.pack(w[0]), "two axes"),
        (lambda w: nn.pack(w[:0]), "not empty"),
        (lambda w: nn.pack(w, "int2"), "int2"),
        (lambda w: nn.pack(w * np.float32("nan"), "int4"), "NaN"),
        (lambda w: nn.pack_columns(lambda *_: w, 2, 3, "int8"), "have shape"),
        (lambda w: nn.pack_columns(lambda *_: w, 0, 3, "int8"), "not empty"),
        (lambda w: from_quantized((np.ones((2, 3), "uint8"),), False, "int4"), "do not fit"),
        (lambda w: nn.pack(w.astype("float64"), "int8"), "float64"),
        (lambda w: nn.pack(w * np.float32("inf"), "int8"), "infinity"),
        (lambda w: nn.linear(w, nn.pack(w)), r"\(2, 3\).*\(2, 3\)"),
        (lambda w: nn.linear(w.T, nn.pack(w, "int8"), w[0, :2]), "the bias"),
        (lambda w: nn.linear(w.T, w, activation="elu"), "elu"),
        (lambda w: nn.embedding(nn.pack(w).T, [3]), "id 3"),
        (lambda w: nn.PackedWeight.__new__(nn.PackedWeight), "made by"),
        (
            lambda w: from_quantized((np.ones((2, 3), "int8"), w[0], w[0], w[0]), False),
            "do not fit",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(Matrix.ones(2, 3, dtype="float32"))
