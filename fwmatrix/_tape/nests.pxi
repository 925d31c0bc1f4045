# Values in tuples, lists and dicts, to any depth.

cdef enum:
    DEEPEST_NEST = 64  # a list that holds itself would never end


cdef inline bint is_nest(item) noexcept:
    return isinstance(item, (tuple, list, dict))


cdef inline bint is_value(item) noexcept:
    return type(item) is Matrix or type(item) is Number or stands_for_matrix(item)


cdef inline bint stands_for_matrix(item) noexcept:
    """As a Parameter does."""
    return hasattr(type(item), "__matrix__")


cdef inline Matrix held_in(value):
    return matrix_of(value) if type(value) is Number else as_matrix(value)


cdef inline int check_depth(int depth) except -1:
    if depth > DEEPEST_NEST:
        raise ValueError(f"lists, tuples and dicts can be nested {DEEPEST_NEST} deep at most")
    return 0


cdef bint holds_values(item, int depth=0) except -1:
    """Whether it is, or holds, a Matrix or a recorded number."""
    if not is_nest(item):
        return is_value(item)
    check_depth(depth)
    for part in item.values() if isinstance(item, dict) else item:
        if type(part) is not int and type(part) is not float and holds_values(part, depth + 1):
            return True
    return False


cpdef list leaves_of(item, tuple path=()):
    """Everything in it that is not a nest, as (the keys that lead there, the leaf)."""
    if not is_nest(item):
        return [(path, item)]
    check_depth(len(path))
    parts = item.items() if isinstance(item, dict) else enumerate(item)
    return [leaf for key, part in parts for leaf in leaves_of(part, (*path, key))]


cdef object map_leaves(function, item, int depth=0):
    """The same nest, with function(leaf) for each leaf."""
    if not is_nest(item):
        return function(item)
    check_depth(depth)
    if isinstance(item, dict):
        return {key: map_leaves(function, part, depth + 1) for key, part in item.items()}
    parts = [map_leaves(function, part, depth + 1) for part in item]
    if isinstance(item, list):
        return parts
    return item._make(parts) if hasattr(item, "_make") else tuple(parts)


def nested_as(item, list leaves):
    """The same nest, with those leaves in order."""
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), item)


cdef object leaf_at(item, tuple path):
    """None, if the nest ends or has None on the way."""
    for key in path:
        if item is None or (key not in item if isinstance(item, dict) else key >= len(item)):
            return None
        item = item[key]
    return item


cdef object detached(item):
    if type(item) is Matrix or stands_for_matrix(item):
        return unrecorded_copy(as_matrix(item))
    return plain(item)


def detach(x):
    """A plain copy of a Matrix, or the float of a recorded number, through which no gradient flows.

    It works with or without a tape, and on each value in a tuple, list or dict.
    """
    cdef Tape tape = recording_tape()
    if tape is not None and tape.graph.is_in_custom_rule:  # whose copies were plain the first time
        for _, leaf in leaves_of(x):
            if is_value(leaf):
                check_exit(held_in(leaf), "detach")
    return plain_copy(x)


cdef object plain_copy(x):
    return map_leaves(detached, x) if holds_values(x) else x


cdef Matrix assembled(data):
    """The Matrix of nested lists that hold recorded values."""
    cdef Matrix out = Matrix(real_array(plain_copy(data)))
    for path, leaf in leaves_of(data):
        if is_value(leaf):
            out[path] = leaf
    return out
