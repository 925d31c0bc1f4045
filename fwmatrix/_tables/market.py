"""NIST's Matrix Market format. SciPy's reader trusts the file, so NumPy parses the numbers here."""

import re

import numpy as np
from numpy.typing import NDArray

BANNER = re.compile(r"^\W{0,9}%+ *MatrixMarket", re.IGNORECASE | re.MULTILINE)
LARGEST = 100_000_000  # elements of a sparse matrix, once it is filled out
_KIND = re.compile(
    r"\s*%+ *matrixmarket +matrix +(array|coordinate) +(real|double|(?:unsigned-)?integer|pattern)"
    r" +(general|symmetric|hermitian|skew-symmetric)\s*"
)
_COMMENT = re.compile(r"%.*")


def read_market(text: str) -> NDArray[np.float64]:
    """An array lists its elements column by column; a symmetric one, only its lower triangle."""
    banner = text.lstrip().partition("\n")[0]
    kind = _KIND.fullmatch(banner.lower().replace("\t", " "))
    if not kind or kind.group(1, 2) == ("array", "pattern"):
        raise ValueError(
            f"line 1, {banner[:80]!r}, is not the banner of a real matrix, such as "
            "'%%MatrixMarket matrix coordinate real general'"
        )
    is_sparse, field, symmetry = kind[1] == "coordinate", kind[2], kind[3]
    lines = _COMMENT.sub("", text).lower().replace("d", "e").split("\n")  # Fortran's exponent
    start = next((i for i, line in enumerate(lines) if line.strip()), len(lines) - 1)
    sizes = lines[start].split()
    if len(sizes) != 2 + is_sparse or not all(re.fullmatch("[0-9]{1,18}", n) for n in sizes):
        wanted = "rows, columns and entries" if is_sparse else "rows and columns"
        raise ValueError(f"line {start + 1} must give the numbers of {wanted}")
    height, width, is_skew = int(sizes[0]), int(sizes[1]), symmetry == "skew-symmetric"
    if symmetry != "general" and height != width:
        raise ValueError(f"line {start + 1}: a {symmetry} matrix cannot be {height} x {width}")
    if max(height * width, height, width) > max(LARGEST, len(text)):
        raise ValueError(
            f"line {start + 1}: {height} x {width} is past the limit of {LARGEST:,} elements"
        )
    count = height * width if symmetry == "general" else height * (height + 1 - 2 * is_skew) // 2
    entries = _Entries(lines, start + 1, 2 * is_sparse + (field != "pattern"))
    entries.check_count(int(sizes[2]) if is_sparse else count)
    values = np.ones(len(entries.numbers)) if field == "pattern" else entries.numbers[:, -1]
    if "integer" in field:
        entries.check(values == values.round(), "does not hold an integer, as the banner says")

    if is_sparse:
        places = entries.numbers[:, :2]
        is_inside = (places == places.round()) & (places >= 1) & (places <= (height, width))
        entries.check(is_inside.all(axis=1), f"names no element of a {height} x {width} matrix")
        rows, columns = places.T.astype(np.intp) - 1
    elif symmetry == "general":
        return values.reshape(width, height).T
    else:
        columns, rows = np.triu_indices(height, is_skew)
    if symmetry != "general":
        is_off = rows != columns
        is_mirrored = np.isin(rows * width + columns, columns * width + rows) & is_off
        entries.check(~is_mirrored, f"has its mirror image too, in a {symmetry} matrix")
        entries.check(is_off | (values == 0) | (not is_skew), "is not 0, on a skew diagonal")
        rows, columns = np.append(rows, columns[is_off]), np.append(columns, rows[is_off])
        values = np.append(values, -values[is_off] if is_skew else values[is_off])
    matrix = np.zeros((height, width))
    with np.errstate(all="ignore"):
        np.add.at(matrix, (rows, columns), values)  # entries for one element add up, as in SciPy
    return matrix


class _Entries:
    """The `numbers` on the lines from `start` on, `width` to a line."""

    def __init__(self, lines: list[str], start: int, width: int) -> None:
        self._lines, self._start, self._width = lines, start, width
        self._filled = list(filter(str.strip, lines[start:]))
        numbers = self._parsed(self._filled)
        if numbers is None:
            good, bad = 0, len(self._filled)  # the first fault is between them
            while bad - good > 1:
                middle = (good + bad) // 2
                is_sound = self._parsed(self._filled[good:middle]) is not None
                good, bad = (middle, bad) if is_sound else (good, middle)
            raise self._fault(good, f"must hold {width} number{'s' * (width > 1)}")
        self.numbers = numbers
        for entry in np.flatnonzero(np.isinf(numbers[:, -1])):
            if "inf" not in self._filled[entry]:
                raise self._fault(int(entry), "has a number that is too large for float64")

    def check_count(self, count: int) -> None:
        if len(self.numbers) != count:
            raise ValueError(
                f"line {self._start} calls for {count} entries, but there are {len(self.numbers)}: "
                "the file is cut off or damaged"
            )

    def check(self, is_right: NDArray[np.bool_], fault: str) -> None:
        if not is_right.all():
            raise self._fault(int(is_right.argmin()), fault)

    def _parsed(self, lines: list[str]) -> NDArray[np.float64] | None:
        try:
            numbers = np.loadtxt(lines, ndmin=2, comments=None) if lines else None
        except ValueError:
            return None
        numbers = np.empty((0, self._width)) if numbers is None else numbers
        return numbers if numbers.shape[1] == self._width else None

    def _fault(self, entry: int, fault: str) -> ValueError:
        filled = [n for n, line in enumerate(self._lines, 1) if n > self._start and line.strip()]
        return ValueError(f"line {filled[entry]} {fault}")
