"""Optimiser updates, in place. Every argument is checked before anything is written."""

from libc.math cimport INFINITY, hypot, pow, sqrt

from fwmatrix._kernels.reduce cimport sum_of_squares
from fwmatrix._kernels.update cimport ADAM, MOMENTUM, PLAIN, Rule, update
from fwmatrix._matrix.matrix cimport (
    Matrix, as_matrix, assign, contiguous, copied, count, overlap, same_shape
)
from fwmatrix._runtime.core cimport fw_update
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
    if (<Matrix>value).frozen:
        raise ValueError(f"{name} is read-only")
    return <Matrix>value


cdef Matrix moment(value, str name, Matrix w):
    cdef Matrix state = updated(value, name)
    if not same_shape(state, w) or state.wide != w.wide:
        raise ValueError(
            f"{name} is {state.dtype} of shape {state.shape}, but w is {w.dtype} of shape {w.shape}"
        )
    check_apart(state, w)
    return state


cdef int check_apart(Matrix a, Matrix b) except -1:
    if overlap(a, b) and np.shares_memory(a, b):
        raise ValueError("the weights and each of their moments need memory of their own")
    return 0


cdef int step(Rule rule, fw_update settings, Matrix w, dw, Matrix m, Matrix v) except -1:
    """A moment that the rule does not keep is given as w."""
    cdef const Py_ssize_t* rows = NULL
    cdef Matrix gradient
    if type(dw) is RowGradient:
        gradient, rows = (<RowGradient>dw).values, (<RowGradient>dw).ids.data
    else:
        dw = gradient = as_matrix(dw)
    if (dw.shape != w.shape) if rows != NULL else not same_shape(gradient, w):
        raise ValueError(f"dw has shape {dw.shape}, but w has shape {w.shape}")
    if overlap(gradient, w) or overlap(gradient, m) or overlap(gradient, v):
        gradient = copied(gradient, w.wide)
    gradient = contiguous(gradient, w.wide)

    cdef Matrix new_w = contiguous(w, w.wide)
    cdef Matrix new_m = new_w if m is w else contiguous(m, w.wide)
    cdef Matrix new_v = new_w if v is w else contiguous(v, w.wide)
    if w.wide:
        update(rule, settings, rows, new_w.f64, gradient.f64, new_m.f64, new_v.f64)
    else:
        update(rule, settings, rows, new_w.f32, gradient.f32, new_m.f32, new_v.f32)
    if new_w is not w:
        assign(w, new_w)
    if new_m is not m and m is not w:
        assign(m, new_m)
    if new_v is not v and v is not w:
        assign(v, new_v)
    return 0


def adam_update(
    w, dw, m, v, Py_ssize_t t, double lr=1e-3, double beta1=0.9, double beta2=0.999,
    double eps=1e-8, *, double weight_decay=0, double grad_scale=1,
):
    """Step t (from 1) of Adam, in place on w and its moments m and v.

    Weight decay is decoupled: w shrinks by lr * weight_decay. dw counts as dw * grad_scale.
    An eps below the root of the dtype's smallest normal number is raised to about that.
    """
    cdef fw_update settings = settings_for(lr, weight_decay, grad_scale)
    if t < 1:
        raise ValueError(f"t counts the steps from 1, so it cannot be {t}")
    check_range("beta1", beta1, 1)
    check_range("beta2", beta2, 1)
    check_range("eps", eps, INFINITY)
    settings.beta1, settings.beta2, settings.eps = beta1, beta2, eps
    settings.rate, settings.unbias = lr / (1 - pow(beta1, t)), 1 / sqrt(1 - pow(beta2, t))
    cdef Matrix weights = updated(w, "w")
    cdef Matrix mean = moment(m, "m", weights), square = moment(v, "v", weights)
    check_apart(mean, square)
    step(ADAM, settings, weights, dw, mean, square)


def sgd_update(
    w, dw, double lr, *, velocity=None, double momentum=0, double weight_decay=0,
    double grad_scale=1,
):
    """w -= lr * dw, in place; with momentum, velocity = momentum * velocity + dw stands for dw.

    `weight_decay` and `grad_scale` are as in `adam_update`.
    """
    cdef fw_update settings = settings_for(lr, weight_decay, grad_scale)
    cdef Matrix weights = updated(w, "w")
    check_range("momentum", momentum, 1)
    settings.beta1 = momentum
    if velocity is not None:
        step(MOMENTUM, settings, weights, dw, moment(velocity, "velocity", weights), weights)
    elif momentum:
        raise ValueError("momentum needs velocity=, a Matrix like w that starts as zeros")
    else:
        step(PLAIN, settings, weights, dw, weights, weights)


cdef double length_of(Matrix x) except? -1:
    x = contiguous(x, x.wide)
    cdef double squares = sum_of_squares(x.f64) if x.wide else sum_of_squares(x.f32)
    if count(x) == 0 or (1e-290 if x.wide else 1e-25) < squares < INFINITY:
        return sqrt(squares)
    # The squares may have overflowed or vanished.
    cdef double top = max(x.max(), -x.min())
    if not 0 < top < INFINITY:
        return top
    x = x / top
    return top * sqrt(sum_of_squares(x.f64) if x.wide else sum_of_squares(x.f32))


def global_norm(gradients):
    """The Euclidean length of all the gradients together; not finite if any element is not."""
    cdef double total = 0
    for each in gradients:
        values = (<RowGradient>each).values if type(each) is RowGradient else as_matrix(each)
        total = hypot(total, length_of(values))
    return total
