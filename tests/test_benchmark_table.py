"""The benchmark of operations leaves none out, and each row's two sides agree."""

import re
import sys
from pathlib import Path

import pytest

import fwmatrix
from fwmatrix import Matrix

pytest.importorskip("scipy")
pytest.importorskip("threadpoolctl")
sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from operation_table import (
    COMPUTING,
    ELSEWHERE,
    FACTORING,
    FOUR_AXES,
    VIEWING,
    operands,
    stacked_operands,
)
from operations import check

ROWS = FACTORING | COMPUTING | VIEWING


def test_every_public_name_has_a_row():
    public = {name for name in [*dir(Matrix), *fwmatrix.__all__] if not name.startswith("_")}
    assert public - set(re.findall(r"\w+", " ".join(ROWS))) == ELSEWHERE


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_both_sides_agree(dtype):
    for ours, theirs in ROWS.items():
        check(ours, theirs, operands(6, dtype))


def test_both_sides_agree_on_four_axes():
    for ours, theirs in FOUR_AXES.items():
        check(ours, theirs, stacked_operands())
