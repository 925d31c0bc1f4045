"""Optimiser updates, in place. Every argument is checked before anything is written."""

cimport cython
from libc.math cimport INFINITY, hypot, pow, sqrt

from fwmatrix._kernels.reduce cimport sum_of_squares
from fwmatrix._kernels.update cimport ADAM, MOMENTUM, PLAIN, Rule, Step, set_operands, update
from fwmatrix._matrix.matrix cimport (
    Matrix, as_constant, assign, contiguous, copied, count, is_contiguous, overlap, preserve_saved,
    same_shape
)
from fwmatrix._runtime.core cimport allocate, fw_update, release
from fwmatrix.nn._embedding cimport RowGradient

import numpy as np


cdef int check_range(str name, double value, double limit) except -1:
    if not 0 <= value < limit:
        bound = "finite" if limit == INFINITY else f"below {limit:g}"
        raise ValueError(f"{name} must be at least 0 and {bound}, not {value}")
    return 0


cdef fw_update settings_for(double lr, double weight_decay, double grad_scale) except *:
    check_range("lr", lr, INFINITY)
    check_range("weight_decay", weight_decay, INFINITY)
    check_range("grad_scale", grad_scale, INFINITY)
    return fw_update(1 - lr * weight_decay, lr, 0, 0, 0, 1, grad_scale)


cdef Matrix updated(value, str name):
    if type(value) is not Matrix:
        raise TypeError(
            f"{name} is updated in place, so it must be a Matrix, not {type(value).__name__}"
        )
    if (<Matrix>value).read_only:
        raise ValueError(f"{name} is read-only")
    preserve_saved(value)
    return as_constant(value, "an optimiser's update")


cdef Matrix moment(value, str name, Matrix w):
    cdef Matrix state = updated(value, name)
    if not same_shape(state, w) or state.is_f64 != w.is_f64:
        raise ValueError(
            f"{name} is {state.dtype} of shape {state.shape}, but w is {w.dtype} of shape {w.shape}"
        )
    check_apart(state, w)
    return state


cdef int check_apart(Matrix a, Matrix b) except -1:
    if overlap(a, b) and np.shares_memory(a, b):
        raise ValueError("the weights and each of their moments need memory of their own")
    return 0


@cython.final
@cython.internal
@cython.no_gc
cdef class Operands:
    """Of one step, checked. A moment that the rule does not keep is w."""

    cdef Step step
    cdef Matrix w, dw, m, v
    cdef RowGradient sparse  # which owns the rows

    cdef bint need_copies(self) noexcept:
        return not (
            is_contiguous(self.w) and is_contiguous(self.m) and is_contiguous(self.v)
            and is_contiguous(self.dw) and self.dw.is_f64 == self.w.is_f64
        ) or overlap(self.dw, self.w) or overlap(self.dw, self.m) or overlap(self.dw, self.v)

    cdef Step step_on(self, Matrix w, Matrix dw, Matrix m, Matrix v) noexcept:
        if w.is_f64:
            set_operands(&self.step, w.f64, dw.f64, m.f64, v.f64)
        else:
            set_operands(&self.step, w.f32, dw.f32, m.f32, v.f32)
        return self.step

    cdef int step_through_copies(self) except -1:
        cdef Matrix w = contiguous(self.w, self.w.is_f64), dw = copied(self.dw, w.is_f64)
        cdef Matrix m = w if self.m is self.w else contiguous(self.m, w.is_f64)
        cdef Matrix v = w if self.v is self.w else contiguous(self.v, w.is_f64)
        self.step_on(w, dw, m, v)
        update(&self.step, 1)
        for target, source in [(self.w, w), (self.m, m), (self.v, v)][:1 + <int>self.step.rule]:
            if target is not source:
                assign(target, source)
        return 0


cdef Operands operands(Rule rule, fw_update settings, Matrix w, dw, Matrix m, Matrix v):
    cdef Operands each = Operands.__new__(Operands)
    each.step.rule, each.step.settings, each.w, each.m, each.v = rule, settings, w, m, v
    if type(dw) is RowGradient:
        each.sparse = dw
        each.dw, each.step.rows = each.sparse.values, each.sparse.ids.data
    else:
        dw = each.dw = as_constant(dw, "an optimiser's update")
    if not same_shape(each.dw, w) if each.sparse is None else dw.shape != w.shape:
        raise ValueError(f"dw has shape {dw.shape}, but w has shape {w.shape}")
    return each


cdef int step_all(list checked) except -1:
    cdef size_t size = len(checked) * sizeof(Step)
    cdef Step* steps = <Step*>allocate(size)
    cdef Py_ssize_t waiting = 0
    cdef Operands each
    if steps == NULL:
        raise MemoryError("no memory to plan the optimiser's step")
    try:
        for each in checked:
            if each.need_copies():
                update(steps, waiting)
                each.step_through_copies()
                waiting = 0
            else:
                steps[waiting] = each.step_on(each.w, each.dw, each.m, each.v)
                waiting += 1
        return update(steps, waiting)
    finally:
        release(steps, size)


def adam_update(
    w, dw, m, v, Py_ssize_t t, double lr=1e-3, double beta1=0.9, double beta2=0.999,
    double eps=1e-8, *, double weight_decay=0.0, double grad_scale=1.0,
):
    """Step t (from 1) of Adam, in place on w and its moments m and v.

    Weight decay is decoupled: w shrinks by lr * weight_decay. dw counts as dw * grad_scale.
    An eps below the root of the dtype's smallest normal number is raised to about that.
    """
    adam_update_all(
        [(w, dw, m, v, t)], lr, beta1, beta2, eps, weight_decay=weight_decay, grad_scale=grad_scale
    )


def adam_update_all(
    steps, double lr=1e-3, double beta1=0.9, double beta2=0.999, double eps=1e-8, *,
    double weight_decay=0.0, double grad_scale=1.0,
):
    """`adam_update` for each (w, dw, m, v, t) of `steps`, in one pass."""
    cdef fw_update settings = settings_for(lr, weight_decay, grad_scale)
    cdef Py_ssize_t t, last_t = 0
    cdef Matrix weights, mean, square
    cdef list checked = []
    check_range("beta1", beta1, 1)
    check_range("beta2", beta2, 1)
    check_range("eps", eps, INFINITY)
    settings.beta1, settings.beta2, settings.eps = beta1, beta2, eps
    for w, dw, m, v, t in steps:
        if t < 1:
            raise ValueError(f"t counts the steps from 1, so it cannot be {t}")
        if t != last_t:
            settings.rate, settings.unbias = lr / (1 - pow(beta1, t)), 1 / sqrt(1 - pow(beta2, t))
        weights, last_t = updated(w, "w"), t
        mean, square = moment(m, "m", weights), moment(v, "v", weights)
        check_apart(mean, square)
        checked.append(operands(ADAM, settings, weights, dw, mean, square))
    step_all(checked)


def sgd_update(
    w, dw, double lr, *, velocity=None, double momentum=0.0, double weight_decay=0.0,
    double grad_scale=1.0,
):
    """w -= lr * dw, in place; with momentum, velocity = momentum * velocity + dw stands for dw.

    `weight_decay` and `grad_scale` are as in `adam_update`.
    """
    sgd_update_all(
        [(w, dw, velocity)], lr, momentum=momentum, weight_decay=weight_decay, grad_scale=grad_scale
    )


def sgd_update_all(
    steps, double lr, *, double momentum=0.0, double weight_decay=0.0, double grad_scale=1.0
):
    """`sgd_update` for each (w, dw, velocity) of `steps`, in one pass."""
    cdef fw_update settings = settings_for(lr, weight_decay, grad_scale)
    cdef Matrix weights, kept
    cdef list checked = []
    check_range("momentum", momentum, 1)
    settings.beta1 = momentum
    for w, dw, velocity in steps:
        weights = updated(w, "w")
        if velocity is None and momentum:
            raise ValueError("momentum needs velocity=, a Matrix like w that starts as zeros")
        kept = weights if velocity is None else moment(velocity, "velocity", weights)
        checked.append(
            operands(PLAIN if velocity is None else MOMENTUM, settings, weights, dw, kept, weights)
        )
    step_all(checked)


cdef double length_of(Matrix x) except? -1:
    x = contiguous(x, x.is_f64)
    cdef double squares = sum_of_squares(x.f64) if x.is_f64 else sum_of_squares(x.f32)
    if count(x) == 0 or (1e-290 if x.is_f64 else 1e-25) < squares < INFINITY:
        return sqrt(squares)
    # The squares may have overflowed or vanished.
    cdef double top = max(x.max(), -x.min())
    if not 0 < top < INFINITY:
        return top
    x = x / top
    return top * sqrt(sum_of_squares(x.f64) if x.is_f64 else sum_of_squares(x.f32))


def global_norm(gradients):
    """The Euclidean length of all the gradients together; not finite if any element is not."""
    cdef double total = 0
    for each in gradients:
        values = (<RowGradient>each).values if type(each) is RowGradient else each
        total = hypot(total, length_of(as_constant(values, "global_norm")))
    return total
