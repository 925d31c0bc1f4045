"""Choosing the next token from rows of logits. A logit of -inf rules its id out."""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from fwmatrix._kernels.sampling cimport Filter, draw, rank
from fwmatrix._matrix.generator cimport draw_key
from fwmatrix._matrix.indices cimport Indices, new_indices
from fwmatrix._matrix.matrix cimport (
    Matrix, as_constant, as_matrix, cols, new_matrix, rows, with_rows
)

import operator


cdef Matrix table_of(logits):
    cdef Matrix x = as_matrix(logits)
    if x.ndim != 2 or cols(x) == 0:
        raise ValueError(f"logits must have shape (rows, ids), with some ids, not {x.shape}")
    return with_rows(x, x.is_f64)


cdef Py_ssize_t at_most_all(k, Matrix x, str name) except -1:
    if operator.index(k) < 1:
        raise ValueError(f"{name} must be at least 1, not {k}")
    return max(1, min(operator.index(k), cols(x)))


cdef list checked(Indices ids, Py_ssize_t per_row):
    cdef Py_ssize_t i
    for i in range(ids.count):
        if ids.data[i] < 0:
            raise FloatingPointError(
                f"row {i // per_row} of the logits holds NaN or infinity, or only -inf"
            )
    return ids.to_list()


def top_log_probs(logits, k):
    """For each row, a list of its k likeliest (id, log of its softmax), from the best down.

    The lower id wins a tie. A k above the number of ids means all of them.
    """
    cdef Matrix x = table_of(as_constant(logits, "top_log_probs"))
    cdef Py_ssize_t row, width = at_most_all(k, x, "k")
    cdef Matrix log_probs = new_matrix(2, 1, rows(x), width, True)
    cdef Indices ids = new_indices(rows(x) * width)
    if x.is_f64:
        rank(x.f64, width, ids.data, log_probs.f64)
    else:
        rank(x.f32, width, ids.data, log_probs.f64)
    pairs = list(zip(checked(ids, width), log_probs.reshape(ids.count).tolist()))
    return [pairs[row * width:(row + 1) * width] for row in range(rows(x))]


def sample(
    logits, *, double temperature=1.0, top_k=None, double top_p=1.0, double min_p=0.0, seed=None
):
    """A list with a random id for each row, drawn from softmax(logits / temperature).

    Only the `top_k` likeliest take part, and of those, the fewest that hold `top_p` of their mass.
    Any that is less than `min_p` times as likely as the best is then left out. A temperature of 0
    gives the likeliest id.
    """
    cdef Matrix x = table_of(logits)
    if not 0 <= temperature < INFINITY:
        raise ValueError(f"temperature must be at least 0 and finite, not {temperature}")
    if not 0 < top_p <= 1:
        raise ValueError(f"top_p must be above 0 and at most 1, not {top_p}")
    if not 0 <= min_p <= 1:
        raise ValueError(f"min_p must be from 0 to 1, not {min_p}")
    cdef Filter filter = Filter(temperature, cols(x), top_p, min_p)
    if top_k is not None:
        filter.top_k = at_most_all(top_k, x, "top_k")
    if temperature == 0:
        filter.top_k = 1
    cdef uint64_t key = draw_key(seed) if temperature else 0
    cdef Indices ids = new_indices(rows(x))
    if x.is_f64:
        draw(x.f64, filter, key, ids.data)
    else:
        draw(x.f32, filter, key, ids.data)
    return checked(ids, 1)
