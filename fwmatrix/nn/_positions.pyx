"""Positions: the table of sinusoids, and rotation by its angles."""

from libc.math cimport INFINITY

from fwmatrix._kernels.positions cimport rotate, sinusoids
from fwmatrix._matrix.matrix cimport (
    Matrix, Step, any_tape, as_constant, as_matrix, cols, count, like, names_f64, new_matrix,
    record, rows, with_rows
)


def sinusoidal_positions(
    Py_ssize_t length, Py_ssize_t d_model, *, double base=10000.0, dtype="float64"
):
    """The (length, d_model) table of sin and cos of p / base^(2i / d_model), interleaved."""
    if length < 0 or d_model < 0:
        raise ValueError(f"the shape {(length, d_model)} has a negative length")
    if not 0 < base < INFINITY:
        raise ValueError(f"base must be above 0 and finite, not {base}")
    cdef Matrix table = new_matrix(2, 1, length, d_model, names_f64(dtype))
    if table.is_f64:
        sinusoids(base, table.f64)
    else:
        sinusoids(base, table.f32)
    return table


def rotary(x, angles, n_heads=None):
    """Rotary positions: in each head, elements i and i + half are a point, turned by angle i.

    `angles` is (tokens, head size): for each row of x, or of each of its sequences, the row of
    `sinusoidal_positions` for its position. With `n_heads`, only that many heads are turned, from
    the left, so the values can stay beside the queries and keys.
    """
    cdef Matrix inputs = as_matrix(x), table = as_constant(angles, "rotary's angles")
    return rotated(inputs, table, checked_heads(inputs, table, n_heads), 1)


cdef tuple rotary_rule(Step step, Matrix d):
    heads, direction = step.settings
    return (rotated(d, step.value(0), heads, -direction),)


cdef Py_ssize_t checked_heads(Matrix x, Matrix angles, n_heads) except -1:
    if x.ndim < 2 or angles.ndim != 2 or rows(angles) != rows(x):
        raise ValueError(f"angles of shape {angles.shape} do not fit tokens of shape {x.shape}")
    if cols(angles) == 0 or cols(angles) % 2:
        raise ValueError(f"rotary positions need an even head size, not {cols(angles)}")
    cdef Py_ssize_t room = cols(x) // cols(angles), heads = room if n_heads is None else n_heads
    if not 0 <= heads <= room or (n_heads is None and cols(x) % cols(angles)):
        wanted = "whole" if n_heads is None else n_heads
        raise ValueError(f"shape {x.shape} does not hold {wanted} heads of size {cols(angles)}")
    return heads


cdef Matrix rotated(Matrix x, Matrix angles, Py_ssize_t heads, int direction):
    x = with_rows(x, x.is_f64 or angles.is_f64)
    angles = with_rows(angles, x.is_f64)
    cdef Matrix out = like(x)
    if count(x) and x.is_f64:
        rotate(x.f64, angles.f64, heads, direction, out.f64)
    elif count(x):
        rotate(x.f32, angles.f32, heads, direction, out.f32)
    cdef Step step = record(rotary_rule, out, (x,)) if any_tape else None
    if step is not None:
        step.settings = heads, direction
        step.save((angles,))
    return out
