"""Small files that claim, or expand, to be huge."""

import bz2
import gzip
import io
import json
import lzma
import random
import subprocess
import sys

import numpy as np
import pytest
from workbooks import edited, ods, unzipped, xls, xlsx, zipped

from fwmatrix import Matrix
from transformer import read_labelled

PROGRAM = """
import pathlib, resource, fwmatrix, transformer
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
for path in sorted(pathlib.Path().glob("a*")):
    for read in [fwmatrix.Matrix.load, transformer.read_pairs][: 2 - (".m" in path.name)]:
        try:
            read(path)
            print(path, "was read")
        except ValueError as error:
            if "limit of" not in str(error):
                print(error)
"""


def shared_text():
    parts = unzipped(xlsx({"a": [[1]]}))
    row = "<row>" + '<c t="s"><v>0</v></c>' * 100 + "</row>"
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{row * 999}</sheetData></worksheet>"
    parts["xl/sharedStrings.xml"] = f"<sst><si><t>{'a' * 32000}</t></si></sst>"
    return zipped(parts)


@pytest.mark.posix
def test_they_are_refused_at_a_limit_under_a_memory_cap(file, tmp_path):
    pytest.importorskip("python_calamine")
    lines, header = b"1,2\n" * 2**20, io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (2**30,)}
    )
    repeated = edited(
        ods({"a": [[1]]}),
        "<table:table-row>",
        '<table:table-row table:number-rows-repeated="5000">',
    )
    files = {
        "a.csv.gz": gzip.compress(lines) * 2000,
        "a.csv.xz": lzma.compress(lines) * 2000,
        "a.csv.bz2": bz2.compress(lines[: 2**18]) * 30000,
        "a.m.npy.gz": gzip.compress(header.getvalue()) + gzip.compress(lines) * 2000,
        "a.mtx": "%%MatrixMarket matrix coordinate real general\n99999 99999 0\n",
        "a.jsonl": "\n".join(json.dumps({str(n): 1}) for n in range(30000)),
        "a.ods": edited(repeated, 'value="1"', 'value="1" table:number-columns-repeated="16000"'),
        "a.xls": xls({"a": [[1], *[[]] * 65534, [None] * 255 + [1]]}),
        "a.xlsx": edited(xlsx({"a": [[1], [2]]}), '"A2"', '"CQ1048576"'),
        "a-shared.xlsx": shared_text(),
        "a-padded.xlsx": zipped(unzipped(xlsx({"a": [[1]]})) | {"more.xml": bytes(2 * 10**8)}),
    }
    for name, content in files.items():
        file(content, name)
    run = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True)
    assert (run.stdout, run.stderr) == (b"", b"")


def test_what_users_compress_is_within_the_limit(file):
    np.save(stream := io.BytesIO(), np.eye(2000))
    assert Matrix.load(file(gzip.compress(stream.getvalue(), 6), "a.npy.gz")).sum() == 2000
    text = random.Random(0).randbytes(2**19).hex()
    content = gzip.compress(b"text,label\n") + gzip.compress(f"{text},1\n".encode(), 1) * 30
    assert read_labelled(file(content, "a.csv.gz")) == ([text] * 30, [1] * 30)
