import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check, check_equal, exact
from kernel_gradients import backward
from kernel_inputs import FINITE, SPECIALS, around, normal

from fwmatrix import Matrix, nn

ones = Matrix.ones


def operands(make, lengths, d, n):
    """(x, w, u, b, h0, c0) and (d_out, d_h, d_c). A small u keeps the bounds tight."""
    tokens, state = sum(lengths), (len(lengths), n)
    x, w, u, b = map(make, [(tokens, d), (d, 4 * n), (n, 4 * n), (4 * n,)])
    u /= n
    return (x, w, u, b, make(state), make(state)), (make((tokens, n)), make(state), make(state))


def run(inputs, gradients, lengths):
    def forward(x, w, u, b, *state):
        out, state, _ = nn.lstm(x, w, u, b, state, lengths=lengths)
        return out, *state

    return *forward(*inputs), *backward(forward, gradients, *inputs)


def outputs(*inputs):
    return nn.lstm(*inputs)[0]


def check_against_twin(inputs, gradients, lengths):
    twin = twins.lstm(*map(exact, inputs), lengths, *map(exact, gradients))
    check(run(inputs, gradients, lengths), twin)


@given(FINITE, st.lists(st.integers(0, 4), max_size=8), st.integers(1, 5), st.integers(1, 18))
def test_packed(dtype, source, lengths, d, n):
    check_against_twin(*operands(lambda shape: source.matrix(shape, dtype), lengths, d, n), lengths)


@pytest.mark.parametrize("n", around(16, 64))
def test_either_side_of_a_panel_and_a_block(dtype, n):
    lengths = [2, 3, 1, 2, 2, 2, 2]
    inputs, gradients = operands(lambda shape: normal(shape, dtype, sum(shape)), lengths, 3, n)
    check_against_twin(inputs, gradients, lengths)


def test_a_batch_a_single_sequence_and_no_state(dtype):
    (x, *weights, _, _), (d_out, _, _) = operands(lambda s: normal(s, dtype), [3, 3], 2, 5)
    zeros = [Matrix.zeros(2, 5, dtype=dtype)] * 2
    packed = run((x, *weights, *zeros), (d_out, *zeros), [3, 3])
    out, (h, c), _ = nn.lstm(x.reshape(2, 3, 2), *weights)
    d_x = backward(outputs, d_out.reshape(2, 3, 5), x.reshape(2, 3, 2), *weights)[0]
    for result, expected, shape in zip(
        (out, h, c, d_x), packed, [(2, 3, 5), (2, 5), (2, 5), (2, 3, 2)], strict=False
    ):
        check_equal(result, expected.reshape(shape))
    out, (h, c), _ = nn.lstm(x[:3], *weights)
    assert (out.shape, h.shape, c.shape) == ((3, 5), (5,), (5,))
    check_equal(h, out[2])


@pytest.mark.parametrize("special", SPECIALS)
def test_a_special_stays_in_its_own_sequence(dtype, special):
    lengths = [2, 3, 1]
    inputs, gradients = operands(lambda shape: normal(shape, dtype), lengths, 2, 17)
    clean = np.asarray(run(inputs, gradients, lengths)[0])
    inputs[0][3, 1] = special
    out = np.asarray(run(inputs, gradients, lengths)[0])
    check_equal(out[[0, 1, 2, 5]], clean[[0, 1, 2, 5]])
    # An infinite input only saturates the gates.
    assert np.isnan(out[3:5]).all() if np.isnan(special) else np.isfinite(out).all()


def test_one_float64_operand_promotes_the_call():
    inputs, gradients = operands(lambda shape: normal(shape, "float32"), [2, 1], 2, 3)
    expected = run([x.astype("float64") for x in inputs], gradients, [2, 1])
    for wide in range(len(inputs)):
        mixed = [x.tolist() if i == wide else x for i, x in enumerate(inputs)]
        found = run(mixed, gradients, [2, 1])
        assert found[:3] == expected[:3]
        for x, d_x, wide_d_x in zip(mixed, found[3:], expected[3:], strict=True):
            check_equal(d_x, wide_d_x.astype(np.asarray(x).dtype))  # rounded once, at the end


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"u": ones(2, 7)}, r"\(2, 7\)"),
        ({"u": ones(0, 0)}, r"\(0, 0\)"),
        ({"w": ones(4, 8)}, r"\(3, 8\), not \(4, 8\)"),
        ({"b": ones(7)}, r"\(7,\)"),
        ({"x": ones(3)}, r"\(3,\)"),
        ({"lengths": [1, 1]}, "add up to 2"),
        ({"state": (ones(2), ones(3))}, r"\(3,\), not \(2,\)"),
        ({"state": ones(2, 2)}, "pair"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.lstm(**{"x": ones(5, 3), "w": ones(3, 8), "u": ones(2, 8), "b": ones(8)} | changes)


def test_a_single_sequence_needs_no_gradient_of_its_state(dtype):
    (x, *weights, _, _), (d_out, _, _) = operands(lambda s: normal(s, dtype), [3], 2, 5)
    zeros = [Matrix.zeros(5, dtype=dtype)] * 2
    expected = run((x, *weights, *zeros), (d_out, *zeros), None)[3:7]
    assert backward(outputs, d_out, x, *weights) == expected
