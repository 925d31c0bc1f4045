# The recorded number, which stands in for a float while its tape is open.


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Number:
    """What a float is while its tape records it. It does arithmetic, compares and prints.

    When the tape closes it becomes a plain float, so one that was kept in a log is no different
    from the others there.
    """

    # It cannot be a subclass of float, whose value `math` would read without asking. It starts with
    # a float's layout, this first field, so that `settle` can make it one.
    cdef double value
    cdef Matrix matrix  # the same value, as the tapes know it
    # Its neighbours in a ring of its tape's living numbers, which holds no references.
    cdef PyObject* previous
    cdef PyObject* next

    def __init__(self):
        raise TypeError("a recorded number comes from a tape, as from tape.watch(1.0)")

    def __dealloc__(self):
        leave_ring(self)

    def __add__(self, other):
        return combined(FW_ADD, self, other)

    def __radd__(self, other):
        return combined(FW_ADD, other, self)

    def __sub__(self, other):
        return combined(FW_SUBTRACT, self, other)

    def __rsub__(self, other):
        return combined(FW_SUBTRACT, other, self)

    def __mul__(self, other):
        return combined(FW_MULTIPLY, self, other)

    def __rmul__(self, other):
        return combined(FW_MULTIPLY, other, self)

    def __truediv__(self, other):
        return combined(FW_DIVIDE, self, other)

    def __rtruediv__(self, other):
        return combined(FW_DIVIDE, other, self)

    def __pow__(self, other):
        return combined(FW_POWER, self, other)

    def __rpow__(self, other):
        return combined(FW_POWER, other, self)

    def __floordiv__(self, other):
        return operator.floordiv(self.value, plain(other))

    def __rfloordiv__(self, other):
        return operator.floordiv(other, self.value)

    def __mod__(self, other):
        return remainder(self, other)

    def __rmod__(self, other):
        return remainder(other, self)

    def __divmod__(self, other):
        return self // other, self % other

    def __neg__(self):
        return applied(operator.neg, FW_NEGATE, self)

    def __pos__(self):
        return self

    def __abs__(self):
        return applied(abs, FW_ABS, self)

    # Comparing and printing lose no gradient.

    def __richcmp__(self, other, int comparison):
        return PyObject_RichCompare(self.value, plain(other), comparison)

    def __hash__(self):
        return hash(self.value)

    def __bool__(self):
        return self.value != 0

    def __repr__(self):
        return repr(self.value)

    def __format__(self, spec):
        return format(self.value, spec)

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    # Every other way out is a leak.

    def __float__(self):
        check_exit(matrix_of(self), FLOAT)
        return self.value

    def __int__(self):
        return int(float(self))

    def __trunc__(self):
        return int(float(self))

    def __round__(self, ndigits=None):
        return round(float(self), ndigits)

    def __array__(self, dtype=None, copy=None):
        check_exit(matrix_of(self), NUMPY)
        return np.array(self.value, dtype)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return apply_ufunc(self, ufunc, method, inputs, options)

    def __reduce__(self):
        return float, (float(self),)

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(float, name):
            raise AttributeError(f"a recorded number has no attribute {name!r}")
        return getattr(float(self), name)


numbers.Real.register(Number)


cdef inline object plain(value):
    return (<Number>value).value if type(value) is Number else value


cdef inline object as_float(value):
    """`plain`, where that loses a gradient."""
    return float(value) if type(value) is Number else value


cdef inline object key_of(number):
    """`id`, without the call."""
    return <size_t><PyObject*>number


cdef object as_number(Matrix m):
    """What Python gets for a result with no axes."""
    cdef double value = read(m.grid.data, m.grid.itemsize)
    cdef Tape tape = recording_tape()
    if tape is None or not is_followed(tape, m):
        check_exit(m, UNSEEN)
        return value
    cdef Number number = Number.__new__(Number)
    number.value, number.matrix = value, copied(m, True) if m.is_view else cast(m, True)
    join_ring(number, tape.ring)
    return number


cdef Matrix matrix_of(number):
    """A real number as a float64 Matrix with no axes, which is recorded if the number is."""
    if type(number) is Number and (<Number>number).matrix is not None:
        return (<Number>number).matrix
    return scalar(plain(number), True)


cdef Number new_ring():
    """Its head, which is no number."""
    cdef Number head = Number.__new__(Number)
    head.previous = head.next = <PyObject*>head
    return head


cdef inline void join_ring(Number number, Number head) noexcept:
    number.previous, number.next = head.previous, <PyObject*>head
    (<Number>head.previous).next = <PyObject*>number
    head.previous = <PyObject*>number


cdef inline void leave_ring(Number number) noexcept:
    if number.next != NULL:
        (<Number>number.previous).next = number.next
        (<Number>number.next).previous = number.previous
        number.next = NULL


cdef void settle(Number number) noexcept:
    """For one that is in no ring."""
    number.matrix = None
    Py_SET_TYPE(<PyObject*>number, <PyTypeObject*>float)


cdef object recorded_as(value, fw_map_op op, Matrix a, Matrix b):
    """`value`, which Python worked out, so that its last bit and its errors are a float's."""
    if type(value) is complex:
        check_exit(a, "a complex number")
        check_exit(b, "a complex number")
        return value
    cdef Matrix out = scalar(value, True)
    record_map(out, op, a, b)
    return as_number(out)


cdef object applied(function, fw_map_op op, x):
    """A function of a number or of each element of a Matrix."""
    cdef Matrix m
    if type(x) is Number:
        m = matrix_of(x)
        return recorded_as(function(plain(x)), op, m, m)
    if type(x) is not Matrix and is_real(x):
        return function(x)
    m = as_matrix(x)
    return mapped(op, m, m)


cdef object by_python(fw_map_op op, a, b):
    if op == FW_ADD:
        return a + b
    if op == FW_SUBTRACT:
        return a - b
    if op == FW_MULTIPLY:
        return a * b
    return a / b if op == FW_DIVIDE else a ** b


cdef object combined(fw_map_op op, a, b):
    if type(a) is Matrix or type(b) is Matrix:
        return NotImplemented
    if is_real(a) and is_real(b):
        return recorded_as(by_python(op, plain(a), plain(b)), op, matrix_of(a), matrix_of(b))
    if stands_for_matrix(b):
        return NotImplemented
    cdef Matrix m
    if cnp.PyArray_Check(a) or cnp.PyArray_Check(b):
        m = as_vector_or_matrix(b if type(a) is Number else a)
        if type(a) is Number:
            return result(mapped(op, as_operand(a, m), m))
        return result(mapped(op, m, as_operand(b, m)))
    return by_python(op, as_float(a), as_float(b))


cdef object remainder(a, b):
    if not (is_real(a) and is_real(b)):
        return as_float(a) % as_float(b)
    quotient, rest = divmod(plain(a), plain(b))
    return recorded_as(rest, FW_SUBTRACT, matrix_of(a), matrix_of(quotient * b))


cdef inline bint is_real(value) except -1:
    if type(value) is Number or isinstance(value, (float, int)):
        return True
    return isinstance(value, (np.bool_, numbers.Real))


def exp(x):
    """e to the power of a number, or of each element of a Matrix."""
    return applied(math.exp, FW_EXP, x)


def log(x):
    """The natural logarithm of a number, or of each element of a Matrix."""
    return applied(math.log, FW_LOG, x)


def sqrt(x):
    """The square root of a number, or of each element of a Matrix."""
    return applied(math.sqrt, FW_SQRT, x)


def sin(x):
    """The sine of a number, or of each element of a Matrix, in radians."""
    return applied(math.sin, FW_SIN, x)


def cos(x):
    """The cosine of a number, or of each element of a Matrix, in radians."""
    return applied(math.cos, FW_COS, x)


def tanh(x):
    """The hyperbolic tangent of a number, or of each element of a Matrix."""
    return applied(math.tanh, FW_TANH, x)
