import pickle

import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check, check_equal, exact
from kernel_gradients import backward, row_gradient
from kernel_inputs import LENGTHS, SOURCES, WIDTHS, around, normal

from fwmatrix import nn
from fwmatrix.testing import shapes

VOCABULARIES = st.integers(1, 12)
COMBINERS = ["mean", "sum", "sqrtn"]


def check_gradient(d_out, table, ids, twin, **options):
    (dense,) = backward(lambda table: nn.embedding(table, ids, **options), d_out, table)
    check(dense, twin)
    sparse = row_gradient(d_out, table, ids, **options)
    assert sparse.shape == table.shape
    check_equal(sparse.to_dense(), dense)
    check_equal(pickle.loads(pickle.dumps(sparse)).to_dense(), dense)


def check_bags(d_out, table, ids, lengths, combiner):
    options = {"lengths": lengths, "combiner": combiner}
    check(nn.embedding(table, ids, **options), twins.bags(exact(table), ids, lengths, combiner))
    twin = twins.bags_backward(exact(d_out), exact(table), ids, lengths, combiner)
    check_gradient(d_out, table, ids, twin, **options)


@given(SOURCES, VOCABULARIES, WIDTHS | st.just(0), shapes(max_dims=2))
def test_lookup(dtype, source, vocabulary, width, shape):
    table, ids = source.matrix((vocabulary, width), dtype), source.ids(vocabulary, shape)
    check_equal(nn.embedding(table, ids), np.asarray(table)[ids])
    d_out = source.matrix((*shape, width), dtype)
    flat = twins.table_of(exact(d_out))
    twin = twins.bags_backward(flat, exact(table), ids.ravel(), [1] * ids.size, "sum")
    check_gradient(d_out, table, ids, twin)


@given(SOURCES, VOCABULARIES, WIDTHS, LENGTHS, st.sampled_from(COMBINERS))
def test_bags(dtype, source, vocabulary, width, lengths, combiner):
    table, d_out = (source.matrix((rows, width), dtype) for rows in (vocabulary, len(lengths)))
    check_bags(d_out, table, source.ids(vocabulary, sum(lengths)).tolist(), lengths, combiner)


@pytest.mark.parametrize("combiner", COMBINERS)
def test_either_side_of_an_edge(dtype, combiner):
    # A bag is halved beyond 128 rows, and taken 1024 columns at a time.
    for width, lengths in [(5, around(128, 256)), *((n, [5, 0, 1]) for n in around(1024))]:
        ids = np.random.default_rng(0).integers(4, size=sum(lengths)).tolist()
        d_out, table = normal((len(lengths), width), dtype), normal((4, width), dtype, 1)
        check_bags(d_out, table, ids, lengths, combiner)


@given(SOURCES, WIDTHS | st.just(0), LENGTHS | st.just([129, 0, 300]), st.booleans())
def test_mean_pool(dtype, source, width, lengths, packed):
    lengths = lengths if packed else lengths[:1] * len(lengths)
    leading = (sum(lengths),) if packed else (len(lengths), max(lengths, default=0))
    x, d_out = source.matrix((*leading, width), dtype), source.matrix((len(lengths), width), dtype)
    given_lengths = lengths if packed else None
    bags = twins.table_of(exact(x)), list(range(sum(lengths))), lengths, "mean"
    check(nn.mean_pool(x, lengths=given_lengths), twins.bags(*bags))
    d_x = twins.bags_backward(exact(d_out), *bags).reshape(x.shape)
    check(nn.mean_pool_backward(d_out, x, lengths=given_lengths), d_x)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (1, 1), (5, 6), (40, 33), (2000, 8)])
def test_positions(dtype, shape):
    check(nn.sinusoidal_positions(*shape, dtype=dtype), twins.sinusoidal_positions(*shape, dtype))


@pytest.mark.parametrize("kind", ["int8", "uint8", "int32", ">i4", "int64", "uint64"])
def test_ids_of_any_integer_type(kind):
    table = normal((4, 3), "float64")
    assert nn.embedding(table, np.array([3, 9, 0], kind)[::2]) == table.take([3, 0], axis=0)
