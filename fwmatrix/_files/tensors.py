"""Named matrices in a safetensors file."""

import errno
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwmatrix._files.atomic import replacing
from fwmatrix._files.digest import KEY, checksum, digest_of, recorded_sums
from fwmatrix._matrix.matrix import Matrix, asmatrix
from fwmatrix.nn._packed import PackedWeight, from_quantized
from fwmatrix.nn._quantize import FORMATS

_STORED = {"F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8", "BOOL": "?"}
_STORED |= {f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "IU" for n in (1, 2, 4, 8)}
_KINDS = {np.dtype(code): kind for kind, code in _STORED.items()}  # U16, which is after BF16
_ELEMENTS_AT_ONCE = 1 << 20
# A narrow weight's values end in its precision, in whether its rows are rotated, and in whether
# the weight is their transpose.
_PACKED_ENDINGS = tuple(
    f":{name}{rotated}{transposed}"
    for name in FORMATS
    for rotated in ("", "_rotated")
    for transposed in ("", "_transposed")
)
_VECTOR_ENDINGS = (":scales", ":factors", ":means")


class Matrices(dict[str, Any]):
    """A file's matrices by name, with the file's `metadata`."""

    metadata: dict[str, str]


def save_matrices(
    path: str | os.PathLike[str],
    matrices: Mapping[str, Matrix | PackedWeight],
    metadata: Mapping[str, str] | None = None,
    *,
    digest: bool = False,
) -> None:
    """Write a safetensors file. If that fails, a file that was at `path` stays whole.

    It replaces no file of another format. With `digest`, the metadata gets checksums, by which
    reading finds any damage. Those that are already in `metadata` are made anew.
    """
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if not isinstance(matrices, Mapping):
        raise TypeError(f"expected a dict of names and matrices, not {type(matrices).__name__}")
    for name in matrices:
        if not isinstance(name, str) or name == "__metadata__" or name.endswith(_PACKED_ENDINGS):
            raise ValueError(f"{name!r} cannot name a matrix in a safetensors file")
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"metadata maps strings to strings, not {key!r} to {value!r:.60}")
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {}
    for name, matrix in matrices.items():
        for key, array in _tensors_of(name, matrix):
            if key != name and key in matrices:
                raise ValueError(f"{key!r} is needed for a part of the packed weight {name!r}")
            arrays[key] = np.ascontiguousarray(array)
    metadata = dict(metadata or {})
    if digest or KEY in metadata:
        tensors = {
            name: (_KINDS[a.dtype], a.shape, checksum(a.data).hexdigest())
            for name, a in arrays.items()
        }
        metadata[KEY] = digest_of(metadata, tensors)
    _check_replaceable(path)
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, metadata or None)
        except SafetensorError as error:
            code = re.search(r"\(os error (\d+)\)", str(error))
            number = int(code[1]) if code and os.name == "posix" else errno.EIO
            cause = os.strerror(number) if number != errno.EIO else error
            raise OSError(number, f"cannot write the matrices ({cause})") from None


def _tensors_of(name: str, matrix: Matrix | PackedWeight) -> Iterator[tuple[str, Any]]:
    if isinstance(matrix, PackedWeight) and matrix.precision in FORMATS:
        ending = "_rotated" * matrix._is_rotated + "_transposed" * matrix.transposed
        key = f"{name}:{matrix.precision}{ending}"
        return zip(_parts(key), matrix._quantized(), strict=False)
    return iter([(name, asmatrix(matrix))])


def _precision(key: str) -> str:
    return key.rpartition(":")[2].partition("_")[0]


def _parts(key: str) -> list[str]:
    """The tensors of the packed weight whose values have that name."""
    endings = _VECTOR_ENDINGS * FORMATS[_precision(key)].is_scaled
    return [key, *(key.rpartition(":")[0] + ending for ending in endings)]


def load_matrices(path: str | os.PathLike[str]) -> Matrices:
    """Read a safetensors file into a dict, whose `.metadata` is the file's metadata.

    Float16 and bfloat16 become float32, and integers float64. A PackedWeight that was saved in a
    narrower precision comes back as it was.
    """
    with open_matrices(path) as file:
        matrices = Matrices(file)
    matrices.metadata = file.metadata
    return matrices


def open_matrices(path: str | os.PathLike[str]) -> "MatrixFile":
    """As `load_matrices`, for a `with` statement, but each Matrix is read only when looked up."""
    return MatrixFile(path)


class MatrixFile(Mapping[str, Any]):
    """safetensors checks the file. Its NumPy interface cannot read bfloat16, or into our memory,
    so the bytes are then read here."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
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
        self._names = {name: name for name in self._entries}  # to the tensor that holds it
        for key in filter(lambda key: key.endswith(_PACKED_ENDINGS), self._entries):
            for part in _parts(key):
                if self._names.pop(part, None) is None:
                    self._file.close()
                    raise ValueError(f"{self._path} is damaged: it lacks {part}")
            self._names[key.rpartition(":")[0]] = key
        self._sound: set[str] = set()  # those that are known to match their digest
        self._buffer = np.empty(0, np.uint8)

    def __getitem__(self, name: str) -> Matrix | PackedWeight:
        key = self._names[name]
        if key == name:
            return self._matrix(name)
        entry, precision = self._entries[key], _precision(key)
        if entry["dtype"] != _KINDS[np.dtype(FORMATS[precision].dtype)]:
            raise ValueError(f"{key!r} in {self._path} cannot be {entry['dtype']}")
        values = self._bytes(key).view(_STORED[entry["dtype"]]).reshape(entry["shape"])
        parts = values, *map(self._matrix, _parts(key)[1:])
        marks = key.rpartition(":")[2].split("_")
        return from_quantized(parts, "transposed" in marks, precision, "rotated" in marks)

    def shape_of(self, name: str) -> tuple[int, ...]:
        """That of `file[name]`, which is read only if it is packed."""
        is_plain = self._names[name] == name
        return tuple(self._entries[name]["shape"]) if is_plain else self[name].shape

    def rows_of(self, name: str, first: int, stop: int) -> Matrix:
        """`file[name][first:stop]`, without the memory for the rest."""
        if self._names[name] != name:
            return asmatrix(self[name])[first:stop]
        if self._sums and name not in self._sound:
            self._bytes(name)
        return self._matrix(name, slice(first, stop))

    def _bytes(self, name: str) -> NDArray[np.uint8]:
        """They last until the next call, as fresh memory would cost more than the reading."""
        start, stop = self._entries[name]["data_offsets"]
        if self._buffer.size < stop - start:
            self._buffer = np.empty(stop - start, np.uint8)
        self._file.seek(self._data_start + start)
        self._read_into(content := self._buffer[: stop - start])
        self._check(name, checksum(content.data).hexdigest())
        return content

    def _read_into(self, array: NDArray[np.generic]) -> None:
        if self._file.readinto(array.data) != array.nbytes:
            raise ValueError(f"{self._path} was cut off while it was being read")

    def _matrix(self, name: str, rows: slice = slice(None)) -> Matrix:
        dtype, shape = self._entries[name]["dtype"], tuple(self._entries[name]["shape"])
        if dtype not in _STORED or not 1 <= len(shape) <= 6:
            raise ValueError(
                f"{name!r} in {self._path} is {dtype} of shape {shape}; a Matrix is read from "
                "F16, BF16, F32, F64 or integers, on one to six axes"
            )
        wanted, is_single = range(shape[0])[rows], dtype in ("F16", "BF16", "F32")
        matrix = Matrix.empty(len(wanted), *shape[1:], dtype="float32" if is_single else "float64")
        skipped = wanted.start * math.prod(shape[1:]) * np.dtype(_STORED[dtype]).itemsize
        flat, found = np.asarray(matrix).reshape(-1), checksum()
        self._file.seek(self._data_start + self._entries[name]["data_offsets"][0] + skipped)
        for start in range(0, flat.size, _ELEMENTS_AT_ONCE):
            part = flat[start : start + _ELEMENTS_AT_ONCE]
            stored = part if part.dtype == _STORED[dtype] else np.empty(part.size, _STORED[dtype])
            self._read_into(stored)
            if self._sums:
                found.update(stored.data)
            if dtype in ("I64", "U64") and max(int(stored.max()), -int(stored.min())) > 2**53:
                raise ValueError(f"{name!r} in {self._path} has integers that float64 would round")
            if dtype == "BF16":  # the upper half of a float32
                np.left_shift(stored, 16, out=part.view(np.uint32), dtype=np.uint32)
            elif stored is not part:
                part[:] = stored
        if len(wanted) == shape[0]:
            self._check(name, found.hexdigest())
        return matrix

    @cached_property
    def _sums(self) -> dict[str, str]:
        """Not checked on opening, so that a caller can first look at the metadata's version."""
        if (sums := recorded_sums(self.metadata, self._entries)) is None:
            raise self._damaged("its header")
        return sums

    def _check(self, name: str, found: str) -> None:
        if self._sums.get(name, found) != found:
            raise self._damaged(name)
        self._sound.add(name)

    def _damaged(self, part: str) -> ValueError:
        return ValueError(
            f"{self._path} is damaged: {part} does not match its digest. If another program "
            f"changed it on purpose, have that remove {KEY!r} from the metadata"
        )

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        _ = self._sums  # checks the header, on which the names rest
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __enter__(self) -> "MatrixFile":
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()


def _begins_safetensors(start: bytes) -> bool:
    """Eight bytes give the header's length, and the header is a JSON object."""
    return start[4:] == b"\0\0\0\0{"


def _check_replaceable(path: str | os.PathLike[str]) -> None:
    if os.path.isfile(path):
        with open(path, "rb") as old:
            start = old.read(9)
        if start and not _begins_safetensors(start):
            raise ValueError(
                f"cannot write {os.fspath(path)}: the file that is there is not a safetensors "
                "file, and would be lost; give another name, or delete it first"
            )


def _fault(start: bytes) -> str:
    """What is wrong with a file that safetensors refused, going by its first nine bytes."""
    if not start:
        return "is empty"
    if start.startswith(b"GGUF"):
        return "is a GGUF file, which is not read; use the model's safetensors checkpoint"
    if start[8:] == b"{":
        return "is cut off or damaged"
    if start.startswith((b"\x80", b"PK")):
        return "is a pickle or a zip archive, which is never loaded: only safetensors files are"
    return "is not a safetensors file"
