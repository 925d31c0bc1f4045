"""Fast matrix algebra on an ordinary CPU. `*` is the matrix product."""

# The first two, and `formats`, give Matrix its display, its linear algebra, and `save` and `load`.
from fwmatrix import _display, _linalg, nn, tables, testing  # noqa: F401
from fwmatrix._config import __version__ as __version__
from fwmatrix._config import show_config
from fwmatrix._files import formats as _formats  # noqa: F401
from fwmatrix._files.atomic import replacing, replacing_folder
from fwmatrix._files.tensors import load_matrices, open_matrices, save_matrices
from fwmatrix._matrix.generator import Generator, seed
from fwmatrix._matrix.matrix import (
    Matrix,
    Tape,
    arccos,
    arcsin,
    arctan,
    arctan2,
    asmatrix,
    block,
    concatenate,
    cos,
    custom_gradient,
    detach,
    exp,
    grad,
    hessian,
    jacobian,
    jvp,
    kron,
    log,
    outer,
    sin,
    sqrt,
    stack,
    tan,
    tanh,
    to_numpy,
    value_and_grad,
    where,
)
from fwmatrix._runtime.core import get_num_threads, set_num_threads
from fwmatrix._spellings import hstack, vstack

__all__ = [
    "Generator",
    "Matrix",
    "Tape",
    "arccos",
    "arcsin",
    "arctan",
    "arctan2",
    "asmatrix",
    "block",
    "concatenate",
    "cos",
    "custom_gradient",
    "detach",
    "exp",
    "get_num_threads",
    "grad",
    "hessian",
    "hstack",
    "jacobian",
    "jvp",
    "kron",
    "load_matrices",
    "log",
    "nn",
    "open_matrices",
    "outer",
    "replacing",
    "replacing_folder",
    "save_matrices",
    "seed",
    "set_num_threads",
    "show_config",
    "sin",
    "sqrt",
    "stack",
    "tables",
    "tan",
    "tanh",
    "testing",
    "to_numpy",
    "value_and_grad",
    "vstack",
    "where",
]
