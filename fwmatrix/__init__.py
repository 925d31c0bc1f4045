"""Fast matrix algebra on an ordinary CPU. `*` is the matrix product."""

from fwmatrix import nn
from fwmatrix._config import show_config
from fwmatrix._files.tensors import load_matrices, open_matrices, save_matrices
from fwmatrix._matrix.convert import to_numpy
from fwmatrix._matrix.generator import Generator, seed
from fwmatrix._matrix.matrix import Matrix, asmatrix, concatenate, outer
from fwmatrix._runtime.core import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Generator",
    "Matrix",
    "asmatrix",
    "concatenate",
    "get_num_threads",
    "load_matrices",
    "nn",
    "open_matrices",
    "outer",
    "save_matrices",
    "seed",
    "set_num_threads",
    "show_config",
    "to_numpy",
]
