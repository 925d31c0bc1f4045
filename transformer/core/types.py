"""Names for the types that every layer of the package passes around."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from fwmatrix import Generator, Matrix, nn

Json: TypeAlias = dict[str, Any]  # an object that was read from a file, or will be written to one
FilePath: TypeAlias = str | os.PathLike[str]
Seed: TypeAlias = int | Generator | None
Weights: TypeAlias = Matrix | nn.PackedWeight
Lengths: TypeAlias = Sequence[int] | None  # of the sequences in a flat (tokens, d) matrix
IdRows: TypeAlias = Iterable[Sequence[int]]  # lists of any lengths, or a 2-D integer array
Label: TypeAlias = str | int
