# Rules written in Python: the user's, and the rarer ones of algebra.


def custom_gradient(function):
    """A decorator for a function that returns (its result, a rule for its gradient).

    The rule takes the result's gradient, or one for each item of a tuple, and returns that of the
    argument, or a tuple of them. Both work on plain copies, so they may use NumPy.

    >>> @custom_gradient
    ... def softplus(x):
    ...     return math.log1p(math.exp(x)), lambda d: d / (1 + math.exp(-x))
    >>> grad(softplus)(0.0)
    0.5
    """

    @functools.wraps(function)
    @cython.binding(True)  # so that it can be a method
    def call(*args, **kwargs):
        return call_with_rule(function, args, kwargs)

    return call


cdef object call_with_rule(function, tuple args, dict kwargs):
    """Calls a function such as `custom_gradient` takes, as one step of the tape."""
    if not any_tape:
        output = result_and_rule(function(*args, **kwargs))[0]
        return map_leaves(public_result, map_leaves(private_result, output))
    cdef CustomRule custom = CustomRule()
    operands = custom.find_operands((*args, *kwargs.values()))
    with Pause():
        copies = [detach(arg) for arg in args]
        returned = function(*copies, **{name: detach(arg) for name, arg in kwargs.items()})
        output, custom.rule = result_and_rule(returned)
        output = map_leaves(private_result, output)
    results = {path: leaf for path, leaf in leaves_of(output) if type(leaf) is Matrix}
    custom.outputs = [(path, m.shape, m.dtype) for path, m in results.items()]
    custom.outline = map_leaves(lambda leaf: None, output)
    cdef Step step = record_results(custom_rule, list(results.values()), tuple(operands))
    if step is not None:
        step.settings = custom
    return map_leaves(public_result, output)


cdef tuple result_and_rule(returned):
    if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
        raise TypeError("a function with a custom gradient must return (its result, its rule)")
    return tuple(returned)


cdef object private_result(leaf):
    """A Matrix that the rule does not hold, for anything made of floats."""
    if isinstance(leaf, (float, np.floating)):
        return scalar(leaf, True)
    if is_float_array(leaf):
        return unrecorded_copy(as_constant(leaf)) if leaf.ndim else scalar(leaf, True)
    return leaf


cdef object public_result(leaf):
    return result(leaf) if type(leaf) is Matrix else leaf


cdef bint is_float_array(item) except -1:
    return type(item) is Matrix or (isinstance(item, np.ndarray) and item.dtype.kind == "f")


@cython.final
@cython.internal
cdef class CustomRule:
    cdef object rule
    cdef Py_ssize_t arguments
    cdef list holders  # the places of the arguments that hold floats
    cdef bint first_is_tuple  # of those
    cdef list paths  # to each operand, among the arguments
    cdef object outline  # the result's nests
    cdef list outputs  # the path, shape and dtype of each Matrix in it

    cdef list find_operands(self, tuple args):
        self.arguments, self.holders, self.paths = len(args), [], []
        operands = []
        for place, arg in enumerate(args):
            if holds_values(arg) or is_float_array(arg):
                self.holders.append(place)
                for path, leaf in leaves_of(arg, (place,)):
                    if is_value(leaf):
                        self.paths.append(path)
                        operands.append(leaf if type(leaf) is Matrix else matrix_of(leaf))
        self.first_is_tuple = bool(self.holders) and isinstance(args[self.holders[0]], tuple)
        return operands

    cdef tuple d_outputs(self, list parts):
        """The rule's arguments, with zeros for a result that nothing used."""
        found = {}
        for (path, shape, dtype), d in zip(self.outputs, parts):
            if d is not None:
                found[path] = result(unrecorded_copy(d))
            else:
                found[path] = Matrix.zeros(shape, dtype=dtype) if shape else 0.0
        paths = iter([path for path, _ in leaves_of(self.outline)])
        nested = map_leaves(lambda _: found.get(next(paths)), self.outline)
        return tuple(nested) if isinstance(nested, tuple) else (nested,)

    cdef dict by_argument(self, returned):
        """A rule returns a gradient for every argument, or only for those that hold floats."""
        if len(self.holders) > 1:
            several = isinstance(returned, (tuple, list))
        else:
            several = isinstance(returned, tuple) and not self.first_is_tuple
        gradients = returned if several else [returned]
        places = range(self.arguments) if len(gradients) == self.arguments else self.holders
        return dict(zip(places, gradients))


cdef tuple custom_rule(Step step, Matrix d):
    cdef CustomRule custom = step.settings
    cdef Edge edge
    by_argument = custom.by_argument(custom.rule(*custom.d_outputs(step.parts)))
    gradients = []
    for edge, path in zip(step.inputs, custom.paths):
        gradient = leaf_at(by_argument, path)
        if edge is not None and gradient is None:
            raise RuntimeError(
                f"a custom rule gave no gradient for argument {path[0]}, which needs one; {DETACH}"
            )
        gradients.append(None if edge is None else fitted(gradient, edge))
    return tuple(gradients)


cdef object fitted(gradient, Edge edge):
    """What a rule in Python gave, checked, and safe from what it does next."""
    shape = (edge.grid.shape[1], edge.grid.shape[2])
    if isinstance(gradient, SparseGradient) and edge.ndim == 2 and gradient.shape == shape:
        return gradient
    name = "the gradient from a custom rule"
    return unrecorded_copy(checked_gradient(gradient, &edge.grid, edge.ndim, name))
