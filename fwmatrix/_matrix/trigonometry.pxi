# The tangent and the inverse functions, by NumPy's loops on our memory.


cdef object trigonometric(ufunc, on_floats, tuple given):
    cdef Matrix out, m
    if all([type(x) is not Matrix and is_real(x) for x in given]):
        out = scalar(on_floats(*[plain(x) for x in given]), True)
        operands = [matrix_of(x) for x in given]
    else:
        m = as_matrix(given[len(given) - 1] if is_real(given[0]) else given[0])
        operands = [as_operand(x, m) for x in given]
        m = operands[len(given) - 1]
        out = of_shape(broadcast(operands[0], m), m.is_f64 or (<Matrix>operands[0]).is_f64)
        with np.errstate(all="ignore"):
            ufunc(*[array_over(m) for m in operands], out=array_over(out, True))
    cdef Step step = record(trigonometric_rule, out, tuple(operands)) if any_tape else None
    if step is not None:
        step.settings = ufunc
        step.save(tuple(operands))
    return result(out)


cdef tuple trigonometric_rule(Step step, Matrix d):
    cdef Matrix x = step.value(0), run
    if step.settings is np.arctan2:
        run = step.value(1)
        d = d.divide(x.power(2) + run.power(2))
        return times_each(d, run), times_each(d, -x)
    if step.settings is np.tan:
        return (d.divide(x.cos().power(2)),)
    if step.settings is np.arctan:
        return (d.divide(1 + x.power(2)),)
    d = d.divide(times_each(1 - x, 1 + x).sqrt())
    return (d if step.settings is np.arcsin else -d,)


def tan(x):
    """The tangent of a number, or of each element of a Matrix, in radians."""
    return trigonometric(np.tan, math.tan, (x,))


def arcsin(x):
    """The inverse sine of a number, or of each element of a Matrix."""
    return trigonometric(np.arcsin, math.asin, (x,))


def arccos(x):
    """The inverse cosine of a number, or of each element of a Matrix."""
    return trigonometric(np.arccos, math.acos, (x,))


def arctan(x):
    """The inverse tangent of a number, or of each element of a Matrix."""
    return trigonometric(np.arctan, math.atan, (x,))


def arctan2(y, x):
    """The angle of the point (x, y), from -pi to pi; for matrices, of each pair of elements."""
    return trigonometric(np.arctan2, math.atan2, (y, x))
