import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check, check_equal, exact
from kernel_inputs import FINITE, SHAPES, SOURCES, around, normal, special_at_each_place

from fwmatrix import Matrix, nn

SMOOTHING = st.sampled_from([0, 0.1, 1])
PAD_IDS = st.sampled_from([None, 0, -100])


def check_loss(x, targets, **options):
    check(
        nn.cross_entropy(x, targets, **options), twins.cross_entropy(exact(x), targets, **options)
    )


def targets_for(source, shape, pad_id):
    targets = source.ids(shape[-1], shape[:-1] or 1)
    if pad_id is not None:
        targets[source.random.random(targets.shape) < 0.3] = pad_id
    return targets


@given(SOURCES, SHAPES, st.sampled_from([1, 30, 1000]))
def test_softmax(dtype, source, shape, scale):
    x, d_out = source.matrix(shape, dtype, scale), source.matrix(shape, dtype)
    check(nn.softmax(x), twins.softmax(exact(x)))
    probs = source.laid_out(nn.softmax(x))
    check(nn.softmax_backward(d_out, probs), twins.softmax_backward(exact(d_out), exact(probs)))


@given(FINITE, SHAPES, st.sampled_from([1, 30, 1000]), SMOOTHING, PAD_IDS)
def test_loss_of_logits(dtype, source, shape, scale, smoothing, pad_id):
    x, targets = source.matrix(shape, dtype, scale), targets_for(source, shape, pad_id)
    check_loss(x, targets, from_logits=True, label_smoothing=smoothing, pad_id=pad_id)


@given(FINITE, SHAPES, SMOOTHING, PAD_IDS)
def test_loss_of_probabilities(dtype, source, shape, smoothing, pad_id):
    probs = source.laid_out(nn.softmax(source.matrix(shape, dtype, 3)))
    check_loss(probs, targets_for(source, shape, pad_id), label_smoothing=smoothing, pad_id=pad_id)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_gradient_may_take_the_logits_memory(dtype, smoothing):
    x, targets = Matrix.normal(3, 37, seed=0, dtype=dtype) + 50, [5, -100, 36]
    options = {"from_logits": True, "label_smoothing": smoothing, "pad_id": -100}
    loss, d_x = nn.cross_entropy(x, targets, **options)
    spare, lent = x.copy(), np.array(x)
    assert nn.cross_entropy(spare, targets, overwrite=True, **options) == (loss, d_x)
    assert spare == d_x
    assert nn.cross_entropy(lent, targets, overwrite=True, **options) == (loss, d_x)
    check_equal(x, lent)


def test_long_rows(dtype):
    for n in [*around(64, 128, 256, 512, 1024, 2048), 50257]:  # halved beyond 32 and 128 vectors
        x = normal((1, n), dtype)
        probs = nn.softmax(x)
        check(probs, twins.softmax(exact(x)))
        check(nn.softmax_backward(x, probs), twins.softmax_backward(exact(x), exact(probs)))
        check_loss(x, [n - 1], from_logits=True, label_smoothing=0.1)


@pytest.mark.parametrize("width", [1, 7, 16, 61, 700])
def test_a_row_has_the_same_bits_whatever_its_neighbours(dtype, width):
    x, d_out = normal((15, width), dtype), normal((15, width), dtype, 1)
    probs = nn.softmax(x)
    d_x = nn.softmax_backward(d_out, probs)
    for i in range(len(x)):
        assert nn.softmax(x[i]) == probs[i]
        assert nn.softmax_backward(d_out[i], probs[i]) == d_x[i]


def test_a_special_at_each_place(dtype):
    for x in special_at_each_place(dtype):
        n = len(x)
        check(nn.softmax(x), twins.softmax(exact(x)))
        if x[0, 0] == -np.inf and n > 1:  # a class that is masked out
            check_loss(x, np.roll(range(n), 1), from_logits=True)
            continue
        for row in x:
            with pytest.raises(FloatingPointError, match="row 0"):
                nn.cross_entropy(row, [0], from_logits=True)


def test_the_largest_logits(dtype):
    top = np.finfo(dtype).max
    x = Matrix([[top, -top, top], [-top, -top, -np.inf]], dtype)
    check_equal(nn.softmax(x), np.array([[0.5, 0, 0.5], [0.5, 0.5, 0]], dtype))


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_probability_of_zero_gives_a_finite_loss_and_gradient(dtype, smoothing):
    loss, d_probs = nn.cross_entropy(Matrix([[1, 0]], dtype), [1], label_smoothing=smoothing)
    floored = exact(np.array([[1, np.finfo(dtype).smallest_normal]], dtype))
    check((loss, d_probs), twins.cross_entropy(floored, [1], label_smoothing=smoothing))


@pytest.mark.parametrize("from_logits", [False, True])
def test_padding_is_never_read(dtype, from_logits):
    x = Matrix([[0.25, 0.75], [np.nan, np.inf]], dtype)
    loss, d_x = nn.cross_entropy(x, [1, 0], from_logits=from_logits, pad_id=0)
    alone, d_alone = nn.cross_entropy(x[:1], [1], from_logits=from_logits)
    assert (loss, d_x.tolist()) == (alone, [*d_alone.tolist(), [0, 0]])
    loss, d_x = nn.cross_entropy(x, [0, 0], from_logits=from_logits, pad_id=0)
    assert (loss, d_x.tolist()) == (0, [[0, 0], [0, 0]])


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (2, 0, 3)])
def test_empty(dtype, shape):
    x = Matrix.zeros(shape, dtype=dtype)
    check_equal(nn.softmax(x), x)
    check_equal(nn.softmax_backward(x, x), x)
