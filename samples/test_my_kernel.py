"""Checking a function of your own with fwmatrix.testing: pytest samples/test_my_kernel.py"""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fwmatrix import Matrix
from fwmatrix.testing import assert_close, matrices

repeatable = settings(max_examples=50, derandomize=True, deadline=None)
scores = matrices(elements=st.floats(-1000, 1000))  # any small shape, dtype and layout


def log_sum_exp(X):
    """The function under test: log(sum(exp(row))) for each row."""
    top = X.max(axis=1, keepdims=True)
    return (X - top).exp().sum(axis=1).log() + top[:, 0]


def naive_log_sum_exp(X):
    """The same on paper, but exp overflows and underflows."""
    return X.exp().sum(axis=1).log()


def check(function, X):
    expected = np.logaddexp.reduce(np.asarray(X, np.longdouble), axis=1)
    # The sum of n terms is at least 1. Allow each term 4 eps for exp and its argument, and 1 for
    # adding it; the logarithm turns that into an absolute error, and has 4 eps of its own size.
    # Adding `top` rounds once more, and the reference rounds n times. Doubling covers the rest.
    n, eps = X.shape[1], np.finfo(X.dtype).eps
    assert_close(function(X), expected, atol=2 * (5 * n + 4 * math.log(n)) * eps, ulps=2 * n)


@repeatable
@given(scores)
def test_it_matches_a_reference(X):
    check(log_sum_exp, X)


@repeatable
@given(scores)
def test_it_keeps_the_dtype_and_leaves_its_input_alone(X):
    before = X.copy()
    assert log_sum_exp(X).dtype == X.dtype
    assert before == X


def test_a_case_worth_keeping():
    assert_close(log_sum_exp(Matrix([[1000, 1000]])), [1000 + math.log(2)], ulps=1)


def test_the_same_check_catches_the_naive_version():
    @repeatable
    @given(scores)
    def search(X):
        check(naive_log_sum_exp, X)

    # Call search() outside this block to see the failure, shrunk to a 1 x 1 matrix.
    with pytest.raises(AssertionError, match="not close"):
        search()
