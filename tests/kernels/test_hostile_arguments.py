"""Whatever a compiled function is given, the worst outcome is an exception."""

import contextlib
import copy
import inspect
import operator
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
import valid_calls
from hypothesis import given, note, settings
from hypothesis import strategies as st

import fwmatrix
from fwmatrix import Generator, Matrix, nn
from fwmatrix.testing import LAYOUTS, with_layout

SHAPES = [
    (4,),
    (1, 4),
    (4, 4),
    (4, 4),
    (4, 4),
    (1, 4),
    (4, 16),
    (16,),
    (4, 12),
    (2, 4, 4),
    (2, 2, 4, 4),
    (2, 1, 2, 1, 4, 4),
    (2, 0, 2, 4),
    (0, 4),
    (4, 0),
    (0,),
]
# Beyond any address space, so each is refused. Wine would grant terabytes, and then run out.
HUGE = [2**48, -(2**62), 2**63 - 1, 2**64]


def made_by_new_alone():
    trace = nn.lstm([[1.0]], *[[[1.0] * 4]] * 2, [1.0] * 4)[2]
    mask = nn.dropout([1.0], 0.5)[1]
    for cls in (Matrix, Generator, nn.RowGradient, nn.PackedWeight, type(trace), type(mask)):
        with contextlib.suppress(TypeError):
            yield cls.__new__(cls)


@st.composite
def arrays(draw):
    shape, dtype = draw(st.sampled_from(SHAPES)), draw(st.sampled_from(["float32", "float64"]))
    values = np.full(shape, draw(st.sampled_from([0.25, 0.25, 0, np.nan, np.inf])), dtype)
    form = draw(st.sampled_from([*LAYOUTS, "read-only", "unaligned", "swapped", "broadcast"]))
    if form == "read-only":
        return Matrix.from_numpy(np.frombuffer(values.tobytes(), dtype).reshape(shape))
    if form == "unaligned":
        return np.frombuffer(b"\0" + values.tobytes(), dtype, offset=1).reshape(shape)
    if form == "swapped":
        return values.astype(values.dtype.newbyteorder())
    if form == "broadcast":
        return Matrix.from_numpy(np.broadcast_to(np.ones(1, dtype), shape))
    return with_layout(values, form)


def opaque():
    ones = Matrix.ones(4, 4, dtype="float32")
    yield from (nn.pack(ones), nn.pack(ones).T, nn.pack(ones, "int8"), nn.pack(ones, "int8").T)
    yield nn.lstm(ones, *[Matrix.ones(4, 16)] * 2, Matrix.ones(16))[2]
    yield nn.dropout(ones, 0.5)[1]
    yield nn.RowGradient([0, 1, 3], ones[:3], 4)


INTEGERS = st.integers(-2, 5) | st.sampled_from(HUGE)
ANYTHING = st.one_of(
    arrays(),
    INTEGERS,
    st.lists(INTEGERS, max_size=5),
    st.sampled_from([[0, 1, 2, 3], [4], [2, 2], [1, 0, 3], [[0, 1], [2, 3]], [[1], [2, 3]]]).map(
        copy.deepcopy
    ),
    st.tuples(arrays(), arrays()),
    st.sampled_from(
        [None, ..., True, 0.5, np.nan, -1e308, 1j, "", "int8", "relu", b"ab", object()]
    ),
    st.builds(slice, st.none() | INTEGERS, st.none() | INTEGERS, st.none() | INTEGERS),
    st.deferred(lambda: st.sampled_from([*opaque(), *made_by_new_alone()])),
)
STEPS = st.tuples(*[arrays()] * 3) | st.tuples(*[arrays()] * 4, INTEGERS) | ANYTHING
MATRIX_NAMES = {"x", "w", "u", "b", "q", "k", "v", "m", "dw", "qkv", "gamma", "beta", "table"}
MATRIX_NAMES |= {"d_out", "probs", "logits", "velocity", "other", "values", "data"}

OPERATORS = [
    getattr(operator, prefix + name)
    for name in ("add", "sub", "mul", "matmul", "truediv", "pow")
    for prefix in ("", "i")
] + [getattr(operator, name) for name in ("eq", "ne", "lt", "ge", "contains")]
OPERATORS += [operator.getitem, operator.setitem, operator.delitem]
FUNCTIONS = {
    f"{owner.__name__}.{name}": member
    for owner in (fwmatrix, nn, Matrix, Generator)
    for name in getattr(owner, "__all__", dir(owner))
    if callable(member := getattr(owner, name))
    and not name.startswith("_")
    and (type(member).__name__ != "function" or member.__module__ == "fwmatrix._spellings")
    and name not in ("seed", "set_num_threads", "PackedWeight")
} | {f"operator.{function.__name__}": function for function in OPERATORS}


def use(result):
    """A wrong shape or pointer may show only when the result is read."""
    if isinstance(result, tuple):
        for each in result:
            use(each)
    elif isinstance(result, Matrix) and max(result.shape) < 1000:
        assert np.array(result).shape == result.shape
        assert pickle.loads(pickle.dumps(result)).shape == result.shape


def test_foreign_objects_in_every_position():
    """In another process, whose last line of errors then names what crashed it."""
    run = subprocess.run([sys.executable, valid_calls.__file__], capture_output=True, text=True)
    expected = f"{len(valid_calls.CALLS)} survived\n"
    assert (run.returncode, run.stdout) == (0, expected), run.stderr[-2000:]
    assert {"Matrix.sum", "Matrix.__add__", "Matrix.det", "fwmatrix.nn.lstm"} <= {
        *valid_calls.CALLS
    }


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_worst_outcome_is_an_exception(name):
    owner, _, own = name.rpartition(".")
    valid = f"Matrix.__{own}__" if owner == "operator" else name
    if valid not in valid_calls.REFUSED and not inspect.isfunction(FUNCTIONS[name]):
        use(valid_calls.attempt(valid))
    call_with_awkward_values(name)


@settings(max_examples=max(60, settings().max_examples))
@given(data=st.data())
def call_with_awkward_values(name, data):
    function, args, options = FUNCTIONS[name], [], {}
    for i, parameter in enumerate(inspect.signature(function).parameters.values()):
        # Mostly plausible, so that the call gets past its first check; and often an alias.
        likely = arrays() if parameter.name in MATRIX_NAMES else ANYTHING
        if parameter.name == "matrices":
            likely = st.lists(arrays(), max_size=3)
        if parameter.name == "steps":
            likely = st.lists(STEPS, max_size=3)
        if parameter.name == "caches":
            likely = st.lists(st.builds(valid_calls.cache) | st.builds(nn.KeyValues), max_size=3)
        choices = [likely] * 6 + [ANYTHING, *[st.sampled_from(args)] * bool(args)]
        value = data.draw(data.draw(st.sampled_from(choices)))
        if i == 0 and (parameter.name == "self" or name.startswith("operator")):
            value = Generator(0) if name.startswith("Generator") else Matrix(data.draw(arrays()))
        if parameter.kind == parameter.VAR_POSITIONAL:
            args += data.draw(st.lists(INTEGERS, max_size=7))
        elif parameter.default is parameter.empty and parameter.kind != parameter.KEYWORD_ONLY:
            args.append(value)
        elif parameter.default is parameter.empty or data.draw(st.booleans()):
            options[parameter.name] = value
    note(f"{name}{args}{options}")
    result = None
    refusals = (TypeError, ValueError, LookupError, ArithmeticError, MemoryError, AttributeError)
    with warnings.catch_warnings(), contextlib.suppress(*refusals, RuntimeError):
        warnings.simplefilter("ignore")
        result = function(*args, **options)
    use(result)
