"""A valid call of every public compiled function and method, special ones included.

Run as a script, it makes each call, and then puts foreign objects in each of its positions.
"""

import contextlib
import functools
import inspect
import operator
import sys
import warnings
from types import SimpleNamespace

import numpy as np

import fwmatrix
from fwmatrix import Generator, Matrix, Tape, nn


def square():
    return Matrix(np.eye(4) + 0.1)


def vector():
    return Matrix.ones(4)


def lstm_arguments():
    return {"w": Matrix.ones(4, 4), "u": Matrix.ones(1, 4), "b": vector()}


def cache():
    filled = nn.KeyValues()
    nn.remember([filled], square(), [4], kv_heads=1)
    return filled


def open_tape():
    """It stays open until `attempt` ends."""
    return OPEN.enter_context(Tape())


def watching(**more):
    recording = open_tape()
    x = recording.watch(square())
    return {"self": recording, "target": x.sum(), **dict.fromkeys(more, x)}


OPEN = contextlib.ExitStack()
CLASSES = {
    Matrix: square,
    Generator: Generator,
    Tape: open_tape,
    nn.RowGradient: lambda: nn.RowGradient([1], [[1, 2]], 3),
    nn.KeyValues: cache,
    nn.PackedWeight: lambda: nn.pack(square()),
    type(nn.dropout(square(), 0.5)[1]): lambda: nn.dropout(square(), 0.5)[1],
}
with Tape() as first:
    CLASSES[type(first.watch(1.0))] = lambda: open_tape().watch(1.5)

# What a parameter of each name usually gets. Any other gets `square()`.
USUAL = {
    **dict.fromkeys(["gamma", "beta"], vector),
    **dict.fromkeys(["ids", "indices", "targets"], lambda: [0, 1, 2, 3]),
    **dict.fromkeys(["n", "length", "d_model", "t", "exponent", "start", "stop"], lambda: 2),
    **dict.fromkeys(["rate", "lr"], lambda: 0.5),
    **dict.fromkeys(["shape", "key", "place"], lambda: 0),
    **dict.fromkeys(["gradients", "matrices"], lambda: [square()]),
    **dict.fromkeys(["memo", "kwargs"], dict),
    **dict.fromkeys(["spec", "format_spec"], str),
    "dtype": lambda: "float32",
    "array": lambda: np.eye(2),
    "args": lambda: (square(),),
    "function": lambda: lambda x: (x, abs),
    "probs": lambda: nn.softmax(square()),
    "qkv": lambda: Matrix.ones(4, 12),
    "state": lambda: (1, 2),
}
# The arguments that are not usual. A number is a position, for a method with unnamed ones.
SPECIAL = {
    "fwmatrix.seed": lambda: {"value": None},
    "fwmatrix.set_num_threads": lambda: {0: fwmatrix.get_num_threads()},
    "fwmatrix.nn.RowGradient": lambda: {"total": 4},
    "fwmatrix.nn.adam_update_all": lambda: {"steps": [(*(square() for _ in range(4)), 1)]},
    "fwmatrix.nn.sgd_update_all": lambda: {"steps": [(square(), square(), None)]},
    "fwmatrix.nn.bind": lambda: {"parameter": None},
    "fwmatrix.nn.cached_attention": lambda: {
        "q": square()[:, :2],
        "caches": [cache()],
        "n_heads": 1,
        "lengths": [4],
    },
    "fwmatrix.nn.remember": lambda: {"caches": [cache()], "lengths": [4], "kv_heads": 1},
    "fwmatrix.nn.lstm": lstm_arguments,
    "fwmatrix.nn.mean_pool_backward": lambda: {"d_out": Matrix.ones(1, 4)},
    "fwmatrix.nn.pack_columns": lambda: {
        "columns": lambda first, stop: square()[first:stop],
        "d_in": 4,
        "d_out": 4,
        "precision": "int4",
    },
    "fwmatrix.nn.top_log_probs": lambda: {"k": 2},
    "fwmatrix.block": lambda: {"blocks": [[square()]]},
    "fwmatrix.jvp": lambda: {"function": abs, "primals": (square(),), "tangents": (square(),)},
    "Matrix.swapaxes": lambda: {"axis1": 0, "axis2": 1},
    "Matrix.__array_ufunc__": lambda: {"ufunc": np.exp, "method": "__call__"},
    "Number.__array_ufunc__": lambda: {"ufunc": np.sign, "method": "__call__", "inputs": 1.0},
    "Matrix.topk": lambda: {"k": 2},
    "Matrix.transpose": lambda: {"axes": (1, 0)},
    "Matrix.reshape": lambda: {"shape": -1},
    **dict.fromkeys(
        ["Matrix.__bool__", "Matrix.__float__", "Matrix.__int__"], lambda: {0: Matrix([1])}
    ),
    **dict.fromkeys(["Matrix.__pow__", "Matrix.__ipow__", "Matrix.__truediv__"], lambda: {1: 2}),
    "Matrix.__itruediv__": lambda: {1: 2},
    "Matrix.__buffer__": lambda: {1: 0},  # these two are methods from Python 3.12 on
    "Matrix.__release_buffer__": lambda: {0: (matrix := square()), 1: memoryview(matrix)},
    "Matrix.__setitem__": lambda: {2: 0.5},
    "Matrix.__array_function__": lambda: {"function": np.sum, "types": [Matrix]},
    "Tape.__enter__": lambda: {0: Tape()},
    "Tape.backward": watching,
    "Tape.gradient": lambda: watching(sources=True),
    "Number.__getattr__": lambda: {1: "real"},
    "Number.__getattribute__": lambda: {1: "real"},
}
# These have no valid call: each is there to say why.
REFUSED = {
    "Matrix.__delitem__",
    "Matrix.__rpow__",
    "Matrix.__rtruediv__",
    "Number.__init__",
    # A number is recorded only while its tape is open, and these would take its value off it.
    *(f"Number.__{name}__" for name in ("float", "int", "trunc", "round", "array", "reduce")),
    *("Number.__getattr__", "Number.__getattribute__"),
}


def is_compiled(member):
    return callable(member) and not inspect.isfunction(member) and not inspect.ismodule(member)


def compiled():
    """Each one's name, itself, and its class or None."""
    for module in (fwmatrix, nn):
        for name in module.__all__:
            if is_compiled(member := getattr(module, name)) and member is not nn.PackedWeight:
                yield f"{module.__name__}.{name}", member, None
    for cls in CLASSES:
        for name in vars(cls):
            is_private = name.startswith("_") and not name.endswith("__")
            is_stub = name.endswith("_cython__") or name == "__new__"  # Cython's and Python's own
            if is_compiled(member := getattr(cls, name)) and not (is_private or is_stub):
                yield f"{cls.__name__}.{name}", member, cls


CALLS = {name: (function, cls) for name, function, cls in compiled()}


def parameters(name):
    """Operators and classes do not state theirs."""
    function, cls = CALLS[name]
    if name.endswith(".__del__"):
        return inspect.signature(lambda self: 0).parameters
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return inspect.signature((lambda self, value: 0) if cls else (lambda: 0)).parameters


def arguments(name):
    """New ones for a valid call: (args, the names of the optional keywords)."""
    cls = CALLS[name][1]
    special, args, optional = SPECIAL.get(name, dict)(), [], []
    for place, p in enumerate(parameters(name).values()):
        if p.default is not p.empty:
            optional.append(p.name)
        elif place in special or p.name in special:
            args.append(special[place if place in special else p.name])
        elif p.name == "self":
            args.append(CLASSES[cls]())
        elif p.kind != p.VAR_KEYWORD and not (p.name == "args" and p.kind == p.VAR_POSITIONAL):
            is_arithmetic = cls and cls.__name__ == "Number" and p.name in ("value", "object")
            args.append(2.0 if is_arithmetic else USUAL.get(p.name, square)())
    return args, optional


def attempt(name, position=None, foreign=None):
    """The valid call, or with `foreign()` in that position or for that keyword."""
    with OPEN, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        args, options = arguments(name)[0], {}
        if position is not None:
            (args if isinstance(position, int) else options)[position] = foreign()
        for p in reversed(parameters(name).values()):
            if p.kind == p.KEYWORD_ONLY and p.default is p.empty:
                options[p.name] = args.pop()
        call = functools.partial(CALLS[name][0], *args, **options)
        if name == "Tape.__enter__":
            return call().__exit__()
        return call()


def holding_itself():
    items = [1.0]
    items.append(items)
    return items


class Liar:
    """It claims to be a Matrix, and has a length but no items."""

    __class__, shape, ndim, dtype = Matrix, (4, 4), 2, np.dtype("float64")

    def __len__(self):
        return 4


FOREIGN = [
    *(lambda value=value: value for value in (None, ..., 7, -1, 2**70, 0.5, "text", b"bytes", int)),
    *(object, list, dict, set, Liar, holding_itself, SimpleNamespace, Generator, Tape),
    *(lambda: [1, 2, 3], lambda: (None, None), lambda: np.ones(3), lambda: np.array(["a"], object)),
    *(square, lambda: Matrix.zeros(0), CLASSES[nn.PackedWeight], CLASSES[nn.RowGradient]),
    *(lambda: operator.add, lambda: memoryview(b"12345678")),
]


def main():
    for name in CALLS:
        print(name, file=sys.stderr, flush=True)
        if name not in REFUSED:
            attempt(name)
        with OPEN:
            args, optional = arguments(name)
        for position in [*range(len(args)), *optional]:
            for foreign in FOREIGN:
                with contextlib.suppress(Exception):
                    repr(attempt(name, position, foreign))
        if CALLS[name][1] and "self" in parameters(name):
            with contextlib.suppress(TypeError):
                attempt(name, 0, lambda: [1, 2, 3])
                print(f"{name} took a list as self")
    print(f"{len(CALLS)} survived")


if __name__ == "__main__":
    main()
