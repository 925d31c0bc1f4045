# Rules written in Python: the user's, and the rarer ones of our own.


def custom_gradient(function):
    """A decorator for a function that returns (its result, a rule for its gradient).

    The rule takes the result's gradient, or one for each item of a tuple, and returns that of the
    argument, or a tuple of them. Both work on plain copies, so they may use NumPy. For a second
    derivative, both are run again on recorded values, and then must keep to Matrix operations.

    >>> @custom_gradient
    ... def softplus(x):
    ...     return math.log1p(math.exp(x)), lambda d: d / (1 + math.exp(-x))
    >>> grad(softplus)(0.0)
    0.5
    """

    @functools.wraps(function)
    @cython.binding(True)  # so that it can be a method
    def call(*args, **kwargs):
        return call_with_rule(function, args, kwargs, False)

    return call


def differentiable(rule):
    """A decorator for a function of ours. rule(*d, result, *its arguments) gives their gradients,
    in operations that can be recorded."""

    def decorate(function):
        def with_rule(*args, **kwargs):
            output = call(*args, **kwargs)
            return output, lambda *d: rule(*d, output, *args, **kwargs)

        @functools.wraps(function)
        @cython.binding(True)
        def call(*args, **kwargs):
            if not any_tape or (innermost_tape() is not None and recording_tape() is None):
                return function(*args, **kwargs)
            return call_with_rule(with_rule, args, kwargs, True)

        return call

    return decorate


cdef object call_with_rule(function, tuple args, dict kwargs, bint is_ours):
    """Calls a function such as `custom_gradient` takes, as one step of the tape."""
    if not any_tape:
        output = result_and_rule(function(*args, **kwargs))[0]
        return map_leaves(public_result, map_leaves(private_result, output))
    cdef CustomRule custom = CustomRule()
    operands = custom.find_operands((*args, *kwargs.values()))
    with Pause():
        copies = [plain_copy(arg) for arg in args]
        returned = function(*copies, **{name: plain_copy(arg) for name, arg in kwargs.items()})
        output, custom.rule = result_and_rule(returned)
        output = map_leaves(private_result, output)
    results = {path: leaf for path, leaf in leaves_of(output) if type(leaf) is Matrix}
    custom.outputs = [(path, m.shape, m.dtype) for path, m in results.items()]
    custom.outline, custom.is_ours = map_leaves(lambda leaf: None, output), is_ours
    cdef Step step = record_results(custom_rule, list(results.values()), tuple(operands))
    cdef Tape tape
    if step is not None:
        step.settings = weakref.ref(custom)
        if step.is_shared():
            custom.function, custom.keywords = function, list(kwargs)
            custom.given = [plain_copy(arg) for arg in (*args, *kwargs.values())]
            step.save((*operands, *results.values()))
        for tape in open_tapes:
            if is_among(tape, step.graph, step.followers):
                tape.rules.append(custom)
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
        return unrecorded_copy(as_constant(leaf, "a result")) if leaf.ndim else scalar(leaf, True)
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
    cdef bint is_ours
    cdef object function  # with the next two, for running it again
    cdef list given, keywords
    cdef object __weakref__

    cdef list find_operands(self, tuple args):
        self.arguments, self.holders, self.paths = len(args), [], []
        operands = []
        for place, arg in enumerate(args):
            if holds_values(arg) or is_float_array(arg):
                self.holders.append(place)
                for path, leaf in leaves_of(arg, (place,)):
                    if is_value(leaf):
                        self.paths.append(path)
                        operands.append(held_in(leaf))
        self.first_is_tuple = bool(self.holders) and isinstance(args[self.holders[0]], tuple)
        return operands

    cdef tuple d_outputs(self, list parts):
        """The rule's arguments, with zeros for a result that nothing used."""
        found = {}
        for (path, shape, dtype), d in zip(self.outputs, parts):
            if d is not None:
                found[path] = result(d.copy())
            else:
                found[path] = Matrix.zeros(shape, dtype=dtype) if shape else 0.0
        nested = nested_as(self.outline, [found.get(path) for path, _ in leaves_of(self.outline)])
        return tuple(nested) if isinstance(nested, tuple) else (nested,)

    cdef object recorded_rule(self, Step step):
        """The function's rule once more, for arguments that the outer tapes follow."""
        operands = {path: result(step.value(i).copy()) for i, path in enumerate(self.paths)}
        args = list(self.given)
        for place in self.holders:
            leaves = [operands.get(path, leaf) for path, leaf in leaves_of(args[place], (place,))]
            args[place] = nested_as(args[place], leaves)
        first = len(args) - len(self.keywords)
        returned = self.function(*args[:first], **dict(zip(self.keywords, args[first:])))
        again = dict(leaves_of(plain_copy(returned[0])))
        for i, (path, _, _) in enumerate(self.outputs, len(self.paths)):
            if not are_close(private_result(again[path]), step.value(i), 1e-4, 1e-6, True):
                raise lost_gradient("a custom_gradient that gives another result each time")
        return returned[1]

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
    cdef CustomRule custom = step.settings()
    cdef Tape tape = recording_tape()
    cdef bint is_nested = step.is_nested(d)
    cdef bint is_guarded = is_nested and not (custom.is_ours or tape.graph.is_in_custom_rule)
    try:
        if is_guarded:
            tape.graph.is_in_custom_rule = True
        is_rerun = is_nested and step.followers & tape.graph.recording
        rule = custom.recorded_rule(step) if is_rerun else custom.rule
        by_argument = custom.by_argument(rule(*custom.d_outputs(step.parts)))
    except LostGradientError as error:
        if not is_guarded:
            raise
        raise LostGradientError(f"{NO_SECOND}: {str(error).partition('. ')[0]}") from None
    finally:
        if is_guarded:
            tape.graph.is_in_custom_rule = False
    gradients = [None] * len(custom.paths)
    for place, path in enumerate(custom.paths):
        if not step.wants(place):
            continue
        if (gradient := leaf_at(by_argument, path)) is None:
            raise RuntimeError(
                f"a custom rule gave no gradient for argument {path[0]}, which needs one; "
                "fwmatrix.detach(x) makes it a constant"
            )
        gradients[place] = fitted(gradient, step.input(place))
    return tuple(gradients)


cdef str NO_SECOND = "a custom_gradient that leaves the tape has no second derivative"


cdef object fitted(gradient, Step operand):
    """What a rule in Python gave, checked, and safe from what it does next."""
    shape = as_tuple(shape_at(&operand.layout))
    if isinstance(gradient, SparseGradient) and gradient.shape == shape:
        return gradient
    return checked_gradient(gradient, &operand.layout, "the gradient from a custom rule").copy()
