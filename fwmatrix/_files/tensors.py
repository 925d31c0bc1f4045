"""Named matrices in a safetensors file."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import numpy as np

from fwmatrix._files.atomic import replacing
from fwmatrix._matrix.matrix import Matrix, asmatrix

_STORED = {"F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8"}
_ELEMENTS_AT_ONCE = 1 << 20


class Matrices(dict[str, Matrix]):
    """A file's matrices by name, with the file's `metadata`."""

    metadata: dict[str, str]


def save_matrices(
    path: str | os.PathLike[str],
    matrices: Mapping[str, Matrix],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a safetensors file. If that fails, a file that was at `path` stays whole."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if not isinstance(matrices, Mapping):
        raise TypeError(f"expected a dict of names and matrices, not {type(matrices).__name__}")
    for name in matrices:
        if not isinstance(name, str) or name == "__metadata__":
            raise ValueError(f"{name!r} cannot name a matrix in a safetensors file")
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"metadata maps strings to strings, not {key!r} to {value!r:.60}")
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.ascontiguousarray(asmatrix(m)) for name, m in matrices.items()}
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, dict(metadata) if metadata else None)
        except SafetensorError as error:
            raise OSError(f"cannot write {os.fspath(path)}: {error}") from None


def load_matrices(path: str | os.PathLike[str]) -> Matrices:
    """Read a safetensors file into a dict, whose `.metadata` is the file's metadata.

    Float16 and bfloat16 become float32.
    """
    with open_matrices(path) as file:
        matrices = Matrices(file)
    matrices.metadata = file.metadata
    return matrices


def open_matrices(path: str | os.PathLike[str]) -> "MatrixFile":
    """As `load_matrices`, for a `with` statement, but each Matrix is read only when looked up."""
    return MatrixFile(path)


class MatrixFile(Mapping[str, Matrix]):
    """safetensors checks the file. Its NumPy interface cannot read bfloat16, or into our memory,
    so the bytes are then read here."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import json

        from safetensors import SafetensorError, safe_open

        self._path = os.fspath(path)
        with ExitStack() as on_failure:
            self._file = on_failure.enter_context(open(path, "rb"))
            start = self._file.read(9)
            try:
                with safe_open(path, framework="numpy", backend="pread") as checked:
                    self.metadata: dict[str, str] = checked.metadata() or {}
            except SafetensorError as error:
                raise ValueError(f"{self._path} {_fault(start)} ({error})") from None
            self._file.seek(8)
            header = json.loads(self._file.read(int.from_bytes(start[:8], "little")))
            on_failure.pop_all()
        self._data_start = self._file.tell()
        self._entries = {name: header[name] for name in sorted(header) if name != "__metadata__"}

    def __getitem__(self, name: str) -> Matrix:
        dtype, shape = self._entries[name]["dtype"], tuple(self._entries[name]["shape"])
        if dtype not in _STORED or not 1 <= len(shape) <= 3:
            raise ValueError(
                f"{name!r} in {self._path} is {dtype} of shape {shape}; a Matrix is read from "
                "F16, BF16, F32 or F64 on one to three axes"
            )
        matrix = Matrix.empty(shape, dtype="float64" if dtype == "F64" else "float32")
        flat = np.asarray(matrix).reshape(-1)
        self._file.seek(self._data_start + self._entries[name]["data_offsets"][0])
        for start in range(0, flat.size, _ELEMENTS_AT_ONCE):
            part = flat[start : start + _ELEMENTS_AT_ONCE]
            stored = part if part.dtype == _STORED[dtype] else np.empty(part.size, _STORED[dtype])
            if self._file.readinto(stored.data) != stored.nbytes:
                raise ValueError(f"{self._path} was cut off while it was being read")
            if dtype == "BF16":  # the upper half of a float32
                np.left_shift(stored, 16, out=part.view(np.uint32), dtype=np.uint32)
            elif stored is not part:
                part[:] = stored
        return matrix

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __enter__(self) -> "MatrixFile":
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()


def _fault(start: bytes) -> str:
    """What is wrong with a file that safetensors refused, going by its first nine bytes."""
    if not start:
        return "is empty"
    if start[8:] == b"{":
        return "is cut off or damaged"
    if start.startswith((b"\x80", b"PK")):
        return "is a pickle or a zip archive, which is never loaded: only safetensors files are"
    return "is not a safetensors file"
