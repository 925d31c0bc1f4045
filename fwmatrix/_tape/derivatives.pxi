# The functions that make a derivative of a function.


@cython.final
@cython.internal
cdef class Trace:
    """One call of a function, on a tape that watches copies of some of its arguments."""

    cdef Tape tape
    cdef object sources  # an operand for each leaf of those arguments, in their nests
    cdef object value, aux
    cdef bint has_aux

    cdef int run(self, function, tuple args, dict kwargs, argnums, bint has_aux) except -1:
        cdef Tape tape = new_tape()
        places = read_argnums(argnums, len(args))
        given, sources = list(args), {}
        self.tape, self.has_aux = tape, has_aux
        with tape:
            for place in set(places):
                given[place] = map_leaves(lambda leaf: watched_copy(tape, leaf), args[place])
                sources[place] = map_leaves(lambda leaf: tape.source_for(leaf), given[place])
            self.value = function(*given, **kwargs)
        if has_aux:
            if not isinstance(self.value, (tuple, list)) or len(self.value) != 2:
                raise TypeError("with has_aux, the function must return (its value, anything else)")
            self.value, self.aux = self.value
        chosen = tuple([sources[place] for place in places])
        self.sources = chosen if isinstance(argnums, (tuple, list)) else chosen[0]
        return 0

    cdef object with_aux(self, found):
        return (found, self.aux) if self.has_aux else found

    cdef Step output(self, leaf):
        if type(leaf) is not Matrix and not is_real(leaf):
            raise TypeError(
                "the function must return numbers or matrices, perhaps in tuples, lists and dicts, "
                f"not {type(leaf).__name__}"
            )
        return self.tape.operand_for(self.tape.matrix_for(leaf))

    cdef bint can_transpose(self) except -1:
        """Whether each rule is linear in its gradient, and can be recorded."""
        cdef Step step
        return not any([step.fused is not None for step in self.tape.steps]) and all(
            [(<CustomRule>rule).is_ours for rule in self.tape.rules]
        )

    cdef list pulled_back(self, Tape outer, leaf, Matrix seed):
        """J' seed for each source, as operands on the outer tape; None where that is 0."""
        sources = [source for _, source in leaves_of(self.sources)]
        found = self.tape.gradients(self.output(leaf), seed, sources, False)
        return [outer.operand_for(outer.matrix_for(each)) for each in found]


cdef Tape new_tape():
    cdef Tape tape = Tape()
    tape.ignores_parameters = True
    return tape


cdef list read_argnums(argnums, Py_ssize_t given):
    places = list(map(operator.index, argnums if isinstance(argnums, (tuple, list)) else [argnums]))
    if not all([-given <= place < given for place in places]):
        raise TypeError(f"argnums is {argnums}, but {given} arguments were given by place")
    return [place % given for place in places]


cdef object watched_copy(Tape tape, leaf):
    """A copy, so that the same Matrix is a constant where the function gets it in another way."""
    cdef Matrix m = matrix_of(leaf) if is_real(leaf) else as_vector_or_matrix(leaf)
    m = copied(m, m.is_f64)
    add_source(tape, m)
    return result(m)


cdef Matrix as_vector_or_matrix(data):
    """For what a function sees as an array without a tape, and as a Matrix with one."""
    if cnp.PyArray_Check(data) and cnp.PyArray_NDIM(data) == 0:
        return scalar(data, True)
    if type(data) is not Matrix and getattr(data, "ndim", 1) > 1:
        raise TypeError(
            f"to be differentiated, an array of shape {data.shape} would become a Matrix, whose * "
            "and ** are the matrix product and power; make it a Matrix yourself, or flatten it"
        )
    return as_matrix(data)


def value_and_grad(function, argnums=0, *, bint has_aux=False):
    """A function that returns `function`'s value, one number, and its gradient as `grad` does.

    With `has_aux`, it returns ((value, aux), gradient).
    """

    def evaluate(*args, **kwargs):
        cdef Trace trace = Trace()
        trace.run(function, args, kwargs, argnums, has_aux)
        value = trace.value
        if not is_real(value) and (type(value) is not Matrix or count(value) != 1):
            kind = f"shape {value.shape}" if type(value) is Matrix else type(value).__name__
            raise TypeError(
                f"a gradient is that of one number, but the function returned {kind}; for "
                + ("several, use jacobian" if type(value) is Matrix else "more, pass has_aux=True")
            )
        gradients = trace.tape.gradients(trace.output(value), scalar(1, True), trace.sources, True)
        return trace.with_aux(value), gradients

    return evaluate


def grad(function, argnums=0, *, bint has_aux=False):
    """A function that returns the gradient of `function` for its argument number `argnums`.

    That argument is a Matrix, a float, a NumPy vector, or a tuple, list or dict of them, and the
    gradient has the same form. With a tuple of `argnums`, it returns a tuple. With `has_aux`,
    `function` returns (its value, anything else), and this gives (the gradient, that).

    >>> grad(lambda A: A.power(3).sum())(Matrix([1, 2])).tolist()
    [3.0, 12.0]
    >>> grad(grad(lambda x: x**3))(2.0)
    12.0
    """
    evaluate = value_and_grad(function, argnums, has_aux=has_aux)

    def gradient(*args, **kwargs):
        value, found = evaluate(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def jacobian(function, argnums=0, *, bint has_aux=False):
    """A function that returns the derivative of each element of `function`'s result in each element
    of the argument. It has the result's shape, and then the argument's. The options are `grad`'s.

    >>> jacobian(lambda v: v[0] * v)(Matrix([1, 2])).tolist()
    [[2.0, 0.0], [2.0, 1.0]]
    """

    def derivatives(*args, **kwargs):
        cdef Trace trace = Trace()
        cdef Tape outer = new_tape()
        cdef Step source
        with outer:
            trace.run(function, args, kwargs, argnums, has_aux)
            sources = [source for _, source in leaves_of(trace.sources)]
            inputs = sum([elements_in(&source.layout) for source in sources])
            # A walk gives a row of J. It is linear in its seed, so a walk of it gives a column.
            transposes = {}
            for path, leaf in leaves_of(trace.value):
                if type(leaf) is Matrix and count(leaf) > inputs and trace.can_transpose():
                    seed = watched_ones(outer, leaf)
                    transposes[path] = seed, trace.pulled_back(outer, leaf, seed)
        blocks = []
        for path, leaf in leaves_of(trace.value):
            if path in transposes:
                seed, pulled = transposes[path]
                found = [by_columns(outer, seed, a, b) for a, b in zip(pulled, sources)]
            else:
                found = by_rows(trace, leaf, sources)
            blocks.append(nested_as(trace.sources, found))
        return trace.with_aux(nested_as(trace.value, blocks))

    return derivatives


def hessian(function, argnums=0, *, bint has_aux=False):
    """A function that returns the second derivatives of `function`, which gives one number.

    >>> hessian(lambda v: v[0] ** 2 * v[1])(Matrix([1, 2])).tolist()
    [[4.0, 2.0], [2.0, 0.0]]
    """
    return jacobian(grad(function, argnums, has_aux=has_aux), argnums, has_aux=has_aux)


def jvp(function, primals, tangents, argnums=None, *, bint has_aux=False):
    """(function(*primals), its slope as those move along the tangents), and with `has_aux` the aux.

    There is a tangent for each of `argnums`, which is every argument by default.

    >>> jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (6.0, 3.0)
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes a tuple of arguments and a tuple of tangents, as in (x,), (v,)")
    if not isinstance(argnums, (tuple, list)):
        argnums = list(range(len(primals))) if argnums is None else [argnums]
    cdef Trace trace = Trace()
    cdef Tape outer = new_tape()
    cdef Step source
    with outer:
        trace.run(function, tuple(primals), {}, argnums, has_aux)
        directions = dict(leaves_of(tangents))
        if directions.keys() != dict(leaves_of(trace.sources)).keys():
            raise ValueError("the tangents must have the form of the arguments that they move")
        for path, source in leaves_of(trace.sources):
            directions[path] = checked_gradient(directions.pop(path), &source.layout, "a tangent")
        leaves = [leaf for _, leaf in leaves_of(trace.value)]
        seeds = [watched_ones(outer, leaf) for leaf in leaves]
        pulled = [trace.pulled_back(outer, leaf, seed) for leaf, seed in zip(leaves, seeds)]
    slopes = []
    for seed, operands in zip(seeds, pulled):
        terms = [
            outer.gradients(operand, direction, outer.operand_for(seed), False)
            for operand, direction in zip(operands, directions.values())
        ]
        slopes.append(functools.reduce(operator.add, terms))
    found = trace.value, nested_as(trace.value, slopes)
    return (*found, trace.aux) if has_aux else found


cdef Matrix watched_ones(Tape tape, leaf):
    """In the shape of a Matrix or a number."""
    cdef Matrix m = leaf if type(leaf) is Matrix else scalar(0, True)
    m = filled(shape_of(m), 1, m.is_f64)
    add_source(tape, m)
    return m


cdef Matrix unit(const Layout* layout, Py_ssize_t place):
    """Zeros of that shape, with one 1."""
    cdef Matrix m = filled(shape_at(layout), 0, layout.itemsize == 8)
    write(m.grid.data + place * layout.itemsize, layout.itemsize, 1)
    return m


cdef list by_rows(Trace trace, leaf, list sources):
    """The Jacobian of one result for each source."""
    cdef Step start = trace.output(leaf), source
    cdef Matrix shaped = leaf if type(leaf) is Matrix else scalar(0, True)
    cdef list blocks = [new_block(&shaped.layout, source) for source in sources]
    cdef list tables = [as_rows(each, count(shaped)) for each in blocks]
    cdef Py_ssize_t row
    for row in range(0 if start is None else count(shaped)):
        found = trace.tape.gradients(start, unit(&start.layout, row), sources, False)
        for table, gradient in zip(tables, found):
            assign(section(table, ROWS, row, 1), flattened(as_operand(gradient, table)))
    return [result(each) for each in blocks]


cdef object by_columns(Tape outer, Matrix seed, Step start, Step source):
    """The same for one source, where `start` is its gradient for that seed."""
    cdef Matrix whole = new_block(&seed.layout, source), table = as_rows(whole, count(seed))
    cdef Py_ssize_t column
    for column in range(0 if start is None else cols(table)):
        found = outer.gradients(start, unit(&start.layout, column), outer.operand_for(seed), False)
        assign(section(table, COLUMNS, column, 1), transposed(flattened(found)))
    return whole


cdef Matrix new_block(const Layout* value, Step source):
    lengths = as_tuple(shape_at(value)) + as_tuple(shape_at(&source.layout))
    if len(lengths) > AXES:
        raise ValueError(f"a Jacobian of shape {lengths} has over six axes; flatten the result")
    cdef bint is_f64 = source.layout.itemsize == 8
    return zeros(read_shape(lengths), is_f64) if lengths else scalar(0, is_f64)


cdef Matrix as_rows(Matrix m, Py_ssize_t height):
    return regrouped(m, stack_shape(2, 1, height, count(m) // max(height, 1)))
