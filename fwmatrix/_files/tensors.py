"""Named matrices in a safetensors file."""

import os
from collections.abc import Mapping

import numpy as np

from fwmatrix._files.atomic import replacing
from fwmatrix._matrix.matrix import Matrix, asmatrix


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
    """Read a safetensors file into a dict, whose `.metadata` is the file's metadata."""
    from safetensors import SafetensorError, safe_open

    with open(path, "rb") as file:
        start = file.read(9)
    matrices = Matrices()
    try:
        with safe_open(path, framework="numpy", backend="pread") as tensors:
            matrices.metadata = tensors.metadata() or {}
            for name in tensors.keys():  # noqa: SIM118 (it cannot be iterated)
                header = tensors.get_slice(name)
                dtype, shape = header.get_dtype(), tuple(header.get_shape())
                if dtype not in ("F32", "F64") or not 1 <= len(shape) <= 3:
                    raise ValueError(
                        f"{name!r} in {os.fspath(path)} is {dtype} of shape {shape}; a Matrix is "
                        "F32 or F64 on one to three axes"
                    )
                matrices[name] = Matrix(tensors.get_tensor(name))
    except SafetensorError as error:
        raise ValueError(f"{os.fspath(path)} {_fault(start)} ({error})") from None
    return matrices


def _fault(start: bytes) -> str:
    """What is wrong with a file that safetensors refused, going by its first nine bytes."""
    if not start:
        return "is empty"
    if start[8:] == b"{":
        return "is cut off or damaged"
    if start.startswith((b"\x80", b"PK")):
        return "is a pickle or a zip archive, which is never loaded: only safetensors files are"
    return "is not a safetensors file"
