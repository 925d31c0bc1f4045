# Which matrices are the weights of Parameters, so that a Tape follows them unasked.


def bind(weights, parameter):
    """Makes them the weights of `parameter`, or with None of nothing, and returns what to keep.

    While `parameter.trainable`, a Tape follows them, and adds to `parameter.grad`. The first
    gradient, while `parameter._grad` is None, is put there as it is, and may be a RowGradient.
    """
    if type(weights) is not Matrix:
        return weights._owned_by(parameter)  # a PackedWeight
    return owned_by(weights, parameter)


cdef Matrix owned_by(Matrix m, parameter):
    cdef Matrix given = m
    if parameter is not None and (m.is_view or parameter_of(m) not in (None, parameter)):
        m = alias(given)
        if any_tape:
            record(copy_rule, m, (given,))
    tag_for(m).parameter = None if parameter is None else weakref.ref(parameter)
    return m
