"""Softmax and cross-entropy, along the last axis."""

cimport cython
from libc.math cimport INFINITY, isnan

from fwmatrix._kernels cimport softmax as kernels
from fwmatrix._matrix.indices cimport Indices, check_index, read_indices
from fwmatrix._matrix.matrix cimport (
    COLUMNS, Matrix, Step, alias, any_tape, are_tapes_nested, as_constant, as_matrix, cast, cols,
    copied, count, like, new_matrix, preserve_saved, read_axis, record, record_fault, result, rows,
    scalar, send, sheets, with_rows, with_width
)
from fwmatrix.nn.checks cimport wrong_gradient

import operator

cdef str SECOND_DERIVATIVE = (
    "the gradient that cross_entropy returns; take it with grad, or with an inner Tape"
)


def softmax(x, axis=-1):
    """exp(x) / sum(exp(x)) along `axis`. A row with NaN, +inf, or only -inf gives NaN."""
    cdef Matrix inputs = as_matrix(x)
    if read_axis(inputs, axis) == COLUMNS:
        return softmax_of_rows(inputs)
    return softmax_of_rows(inputs.swapaxes(axis, -1)).swapaxes(axis, -1).copy()


cdef Matrix softmax_of_rows(Matrix inputs):
    cdef Matrix out = like(inputs)
    inputs = with_rows(inputs, out.is_f64)
    if count(out) and out.is_f64:
        kernels.softmax(inputs.f64, out.f64)
    elif count(out):
        kernels.softmax(inputs.f32, out.f32)
    cdef Step step = record(softmax_rule, out, (inputs,)) if any_tape else None
    if step is not None:
        step.save((out,))
    return out


def softmax_backward(d_out, probs):
    """d_x, from the forward's output."""
    cdef Matrix p = as_constant(probs, "softmax_backward")
    cdef Matrix d = as_constant(d_out, "softmax_backward")
    if d.shape != p.shape:
        wrong_gradient(d, p.shape)
    return softmax_gradient(d, p)


cdef tuple softmax_rule(Step step, Matrix d):
    return ((recorded_gradient if step.is_nested(d) else softmax_gradient)(d, step.value(0)),)


cdef Matrix recorded_gradient(Matrix d, Matrix p):
    return p.hadamard(d - d.hadamard(p).sum(-1, keepdims=True))


cdef Matrix softmax_gradient(Matrix d, Matrix p):
    p = with_rows(p, p.is_f64 or d.is_f64)
    d = with_rows(d, p.is_f64)
    cdef Matrix d_x = like(p)
    if count(p) and p.is_f64:
        kernels.softmax_backward(d.f64, p.f64, d_x.f64)
    elif count(p):
        kernels.softmax_backward(d.f32, p.f32, d_x.f32)
    return d_x


@cython.final
@cython.internal
@cython.no_gc
cdef class Targets:
    """Checked against the predictions. A class of -1 does not count."""

    cdef Indices classes
    cdef Matrix weights  # a contiguous float64 for each row, or None
    cdef double smoothing
    cdef double share  # of one row, in the mean
    cdef bint from_logits

    cdef int gradient(self, Matrix x, bint from_logits, Matrix losses, Matrix d_x) except -1:
        """Fills d_x, which logits may share, and each row's loss."""
        cdef const double* own = NULL if self.weights is None else <double*>self.weights.grid.data
        cdef Py_ssize_t* classes = self.classes.data
        if x.is_f64:
            kernels.cross_entropy(
                x.f64, from_logits, classes, self.smoothing, self.share, own, losses.f64, d_x.f64
            )
        else:
            kernels.cross_entropy(
                x.f32, from_logits, classes, self.smoothing, self.share, own, losses.f64, d_x.f32
            )
        return 0

    cdef Matrix shares(self, Matrix x):
        """Each row's in the loss, as a column for x."""
        cdef Matrix each = with_width(x, 1, True)
        cdef Py_ssize_t row
        for row in range(self.classes.count):
            weight = 1.0 if self.weights is None else (<double*>self.weights.grid.data)[row]
            (<double*>each.grid.data)[row] = self.share * weight * (self.classes.data[row] >= 0)
        return cast(each, x.is_f64)

    cdef Matrix new_losses(self):
        return new_matrix(1, 1, 1, self.classes.count, True)


def cross_entropy(
    probs, targets, *, bint from_logits=False, double label_smoothing=0.0, pad_id=None,
    weights=None, bint overwrite=False,
):
    """The mean of -log(probs[target]) over the rows, and its gradient: (loss, d_probs).

    `targets` has a class for each row; rows whose target is `pad_id` do not count. With
    `from_logits`, the softmax is fused in. `label_smoothing` spreads that share of each target
    evenly over all classes. `weights` multiplies each row's loss, before the same mean. A loss of
    NaN raises FloatingPointError. With `overwrite`, the gradient may take the logits' memory.
    """
    cdef Matrix x = as_matrix(probs)
    cdef Targets given = read_targets(x, targets, label_smoothing, pad_id, weights)
    x = with_rows(x, x.is_f64)
    given.from_logits = from_logits
    cdef bint in_place = overwrite and from_logits and x.owner is None and not x.read_only
    in_place = in_place and not are_tapes_nested()
    cdef Matrix losses = given.new_losses(), d_x = x if in_place else like(x)
    preserve_saved(d_x)
    given.gradient(x, from_logits, losses, d_x)
    cdef double total = 0
    cdef Py_ssize_t row
    for row in range(cols(losses)):
        if isnan(losses.f64[0, 0, row]):
            refuse(alias(x).reshape(cols(losses), cols(x))[row], row, from_logits)
        total += losses.f64[0, 0, row]
    if not any_tape:
        return total * given.share, d_x
    cdef Matrix loss = scalar(total * given.share, True)
    cdef Step step = record(cross_entropy_rule, loss, (x,))
    if step is not None:
        step.settings = given
        step.save((d_x, x if step.is_shared() else None))
    record_fault(d_x, (x,), SECOND_DERIVATIVE)
    return result(loss), d_x


cdef tuple cross_entropy_rule(Step step, Matrix d):
    """After a softmax it goes straight to the logits, where no probability can have underflowed."""
    cdef Targets given = step.settings
    cdef Step softmax = None if given.from_logits else step.producer(0, softmax_rule), slope
    cdef Matrix d_x = alias(step.value(0)), x = step.value(1)
    if step.is_nested(d):
        if x is not None and (slope := record(curvature_rule, d_x, (x,))) is not None:
            slope.settings = given
            slope.save((d_x, x))
        return (d_x.hadamard(cast(d, d_x.is_f64)),)
    if softmax is not None:
        d_x = softmax.value(0).log()
        given.gradient(d_x, True, given.new_losses(), d_x)
    d_x = d_x if d.f64[0, 0, 0] == 1 else d_x * d.f64[0, 0, 0]
    if softmax is None:
        return (d_x,)
    send(softmax.input(0), d_x)
    return ()


cdef tuple curvature_rule(Step step, Matrix d):
    """For the loss's gradient: share (softmax(x) - target), or else -share target / x."""
    cdef Targets given = step.settings
    cdef Matrix slope = step.value(0), x = step.value(1)
    if given.from_logits:
        return (recorded_gradient(d.hadamard(given.shares(x)), softmax_of_rows(x)),)
    return (-d.hadamard(slope).divide(x + slope.equal(0)),)  # which is never 0 / 0


cdef Targets read_targets(Matrix x, targets, double smoothing, pad_id, weights):
    cdef Targets given = Targets.__new__(Targets)
    cdef Indices classes = read_indices(targets, "target")
    cdef Py_ssize_t total = sheets(x) * rows(x)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {smoothing}")
    if classes.count != total or classes.shape not in (
        None, x.shape[:x.ndim - 1], (sheets(x), rows(x)), (total, 1)
    ):
        raise ValueError(
            f"predictions of shape {x.shape} need one class number for each row, but the "
            f"targets have shape {classes.shape or (classes.count,)}"
        )
    given.classes, given.smoothing = classes, smoothing
    given.share = 1.0 / max(mark_padding(classes, cols(x), pad_id), 1)
    if weights is not None:
        given.weights = copied(as_constant(weights, "cross_entropy's weights"), True)
        if count(given.weights) != total:
            raise ValueError(f"there are {total} targets, but {count(given.weights)} weights")
        if total and not (given.weights.min() >= 0 and given.weights.max() < INFINITY):
            raise ValueError("each weight must be at least 0 and finite")
    return given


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
