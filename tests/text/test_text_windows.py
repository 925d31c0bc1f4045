import pytest
from hypothesis import given
from hypothesis import strategies as st

from transformer.text.windows import in_windows, windows


@given(st.integers(0, 200), st.integers(1, 40))
def test_each_token_is_owned_by_one_window_that_reads_it(count, width):
    cuts = windows(count, width)
    assert [token for cut in cuts for token in cut.own] == list(range(count))
    for read, own in cuts:
        assert len(read) == min(width, count)
        assert own.start == 0 or own.start - read.start >= width // 8
        assert own.stop == count or read.stop - own.stop >= width // 8


@given(st.integers(41, 2000), st.integers(4, 40))
def test_the_tokens_that_are_read_are_linear_in_the_text(count, width):
    text = in_windows(range(count), width)
    assert sum(map(len, text.rows)) <= count * 4 / 3 + width
    assert sum(text.shares) == pytest.approx(1)
