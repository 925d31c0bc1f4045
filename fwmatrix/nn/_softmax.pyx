"""Softmax and cross-entropy, along the last axis."""

from libc.math cimport isnan

from fwmatrix._kernels cimport softmax as kernels
from fwmatrix._matrix.indices cimport Indices, check_index, read_indices
from fwmatrix._matrix.matrix cimport (
    Matrix, as_matrix, cols, count, like, new_matrix, rows, sheets, with_rows
)
from fwmatrix.nn.checks cimport gradient_for

import operator


def softmax(x):
    """exp(x) / sum(exp(x)) for each row. A row with NaN, +inf, or only -inf gives NaN."""
    cdef Matrix inputs = as_matrix(x), out = like(inputs)
    if count(out) == 0:
        return out
    inputs = with_rows(inputs, out.is_f64)
    if out.is_f64:
        kernels.softmax(inputs.f64, out.f64)
    else:
        kernels.softmax(inputs.f32, out.f32)
    return out


def softmax_backward(d_out, probs):
    """d_x, from the forward's output."""
    cdef Matrix p = as_matrix(probs), d = gradient_for(d_out, p)
    p = with_rows(p, p.is_f64 or d.is_f64)
    d = with_rows(d, p.is_f64)
    cdef Matrix d_x = like(p)
    if count(d_x) == 0:
        return d_x
    if p.is_f64:
        kernels.softmax_backward(d.f64, p.f64, d_x.f64)
    else:
        kernels.softmax_backward(d.f32, p.f32, d_x.f32)
    return d_x


def cross_entropy(probs, targets, *, bint from_logits=False, double label_smoothing=0, pad_id=None):
    """The mean of -log(probs[target]) over the rows, and its gradient: (loss, d_probs).

    `targets` has a class for each row; rows whose target is `pad_id` do not count. With
    `from_logits`, the softmax is fused in. `label_smoothing` spreads that share of each target
    evenly over all classes. A loss of NaN raises FloatingPointError.
    """
    cdef Matrix x = as_matrix(probs)
    cdef Indices classes = read_indices(targets, "target")
    cdef Py_ssize_t row, total = sheets(x) * rows(x)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    if classes.count != total or classes.shape not in (None, (sheets(x), rows(x)), (total, 1)):
        raise ValueError(
            f"predictions of shape {x.shape} need one class number for each row, but the "
            f"targets have shape {classes.shape or (classes.count,)}"
        )
    cdef Py_ssize_t counted = mark_padding(classes, cols(x), pad_id)
    cdef double weight = 1.0 / max(counted, 1)

    x = with_rows(x, x.is_f64)
    cdef Matrix d_x = like(x), losses = new_matrix(1, 1, 1, total, True)
    if x.is_f64:
        kernels.cross_entropy(
            x.f64, from_logits, classes.data, label_smoothing, weight, losses.f64, d_x.f64
        )
    else:
        kernels.cross_entropy(
            x.f32, from_logits, classes.data, label_smoothing, weight, losses.f64, d_x.f32
        )
    cdef double loss = 0
    for row in range(total):
        if isnan(losses.f64[0, 0, row]):
            refuse(x.reshape(total, cols(x))[row], row, from_logits)
        loss += losses.f64[0, 0, row]
    return loss * weight, d_x


cdef Py_ssize_t mark_padding(Indices classes, Py_ssize_t limit, pad_id) except -1:
    """Checks the targets, sets those that are padding to -1, and counts the others."""
    cdef Py_ssize_t i, counted = 0, padding = 0 if pad_id is None else operator.index(pad_id)
    for i in range(classes.count):
        if pad_id is not None and classes.data[i] == padding:
            classes.data[i] = -1
        else:
            check_index("target", classes.data[i], limit)
            counted += 1
    return counted


cdef int refuse(values, Py_ssize_t row, bint from_logits) except -1:
    if from_logits or isnan(values.max()):
        raise FloatingPointError(
            f"the loss is NaN: row {row} of the predictions holds NaN or infinity. In training, "
            "the usual cause is a learning rate that is too high"
        )
    raise ValueError(
        f"row {row} is not probabilities: it sums to {values.sum():.6g} and its smallest element "
        f"is {values.min():.6g}. For raw scores, pass from_logits=True"
    )
