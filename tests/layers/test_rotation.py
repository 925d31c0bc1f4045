"""Partial rotation, its gain, and the frequencies of a long text."""

import pytest

from fwmatrix import Matrix, concatenate
from fwmatrix.testing import assert_close
from transformer import MultiHeadAttention, gradcheck

SHORT, LONG = [1.0, 0.3], [0.2, 0.05]


def attention(frequencies=SHORT, **options):
    return MultiHeadAttention(
        12, 2, kv_heads=1, rotary=True, rotary_frequencies=frequencies, rotary_gain=1.3,
        dtype="float64", seed=0, **options,
    )  # fmt: skip


def tokens(*shape):
    return Matrix.normal(*shape, 12, seed=1, dtype="float64")


def test_each_text_of_a_batch_is_turned_for_its_own_length():
    layer, x = attention(long_rotary=(3, LONG)), tokens(7)
    expected = concatenate([attention()(x[:3]), attention(LONG)(x[3:])])
    assert_close(layer(x, lengths=[3, 4]), expected)
    assert gradcheck(layer, x, lengths=[3, 4])


def test_batches_and_given_positions():
    layer, x = attention(long_rotary=(3, LONG)), tokens(2, 3)
    assert_close(layer(x)[1], attention()(x[1]))
    assert_close(layer(x, positions=[[0, 1, 2], [5, 6, 7]])[1], attention(LONG)(x[1]))
    assert layer(tokens(0), lengths=[]).shape == (0, 12)


@pytest.mark.parametrize(
    "options",
    [
        {"rotary_frequencies": []},
        {"rotary_frequencies": [1.0] * 4},
        {"rotary_gain": 0},
        {"rotary_gain": 2, "rotary": False},
        {"long_rotary": (4, LONG)},
        {"long_rotary": (0, [*LONG, 0.01])},
    ],
    ids=str,
)
def test_what_does_not_fit_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MultiHeadAttention(12, 2, **{"rotary": True} | options)
