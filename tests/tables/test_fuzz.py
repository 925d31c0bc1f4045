"""Damaged tables are read, or refused with a ValueError. FWMATRIX_FUZZ sets the rounds of each."""

import gzip
import io
import lzma
import os
import random
import re

import numpy as np
import pytest
from workbooks import ods, unzipped, xls, xlsx, zipped

from fwmatrix import Matrix
from fwmatrix.tables import read_lines
from transformer import read_labelled, read_pairs, read_texts

ROUNDS = int(os.environ.get("FWMATRIX_FUZZ", 150))
SHEETS = {"_a": [["#REF!"]], "b": [["text", "label"], ["so good", 1], [None], [2.5, 0]]}
PIECES = [bytes([byte]) for byte in b'",;\t\n\r 09-eD.[]{}:#%<>/=\0\xff\x7f']
PIECES += [b"", b"nan", b"null", b"#N/A", b"XFD", "é".encode(), b"Total", b"text", b"source"]
NUMBERS = [b"0", b"-1", b"300", b"65536", b"1048576", b"4294967296", b"9" * 30, b"1e999", b"1.5"]
MARKET = b"%%MatrixMarket matrix "


def npy():
    np.save(file := io.BytesIO(), np.eye(2))
    return file.getvalue()


SAMPLES = {
    "numbers.csv": lambda: b'Title\nx;y\n1,5;"2"\n# note\n-3e2;4\n',
    "column.txt": lambda: b"mass\n1.5\n\n2\n",
    "labelled.csv": lambda: b'id,text,label\n1,"a,\nb",1\n2,c d,0\n\n3,e f,1.0\n',
    "pairs.tsv": lambda: b'en\tes\n"Go," I said.\tVe.\nHi.\tHola.\tCC\n',
    "lines.jsonl": lambda: b'{"text": {"a": "b c"}, "label": [1]}\n{"text": {"a": 2}, "label": 3}',
    "array.json": lambda: b'[{"text": 1.5, "label": 2},\n{"text": 3, "label": 4}]',
    "rows.json": lambda: b'[[1, 2], ["3", null]]',
    "dense.mtx": lambda: MARKET + b"array real general\n2 2\n1\n2\n3\n4\n",
    "skew.mtx": lambda: MARKET + b"array integer skew-symmetric\n3 3\n1\n2\n3\n",
    "sparse.mtx": lambda: MARKET + b"coordinate real symmetric\n% a\n3 3 2\n1 1 5\n3 2 1.5\n",
    "a.npy": npy,
    "a.csv.gz": lambda: gzip.compress(b"1,2\n3,4\n" * 9, mtime=0),
    "a.csv.xz": lambda: lzma.compress(b"1,2\n3,4\n" * 9),
    "a.xlsx": lambda: xlsx(SHEETS),
    "a.ods": lambda: ods(SHEETS),
    "a.xls": lambda: xls(SHEETS),
}
READERS = [
    Matrix.load,
    lambda path: Matrix.load(path, fill_value=0, usecols=[-1]),
    read_labelled,
    read_pairs,
    read_texts,
    lambda path: read_texts(path, text=0, header=False),
    lambda path: list(read_lines(path)),
]


def damaged(content, generator, keep_length=False):
    content = bytearray(content)
    for _ in range(generator.randint(1, 4)):
        numbers = list(re.finditer(rb"\d+", content))
        if numbers and not keep_length and generator.random() < 0.3:
            content[slice(*generator.choice(numbers).span())] = generator.choice(NUMBERS)
            continue
        start, piece = generator.randrange(len(content) + 1), generator.choice(PIECES)
        content[start : start + (len(piece) if keep_length else generator.randrange(4))] = piece
    return bytes(content)


@pytest.mark.filterwarnings("error", "ignore:.*(skipped|created on Python 2)")
@pytest.mark.parametrize("name", SAMPLES)
def test_damage_is_read_or_refused(file, name):
    generator, whole = random.Random(name), SAMPLES[name]()
    is_zip = whole.startswith(b"PK")
    if is_zip or name.endswith(".xls"):
        pytest.importorskip("python_calamine")
    for _ in range(ROUNDS):
        if is_zip and generator.random() < 0.9:  # within it, where no checksum finds the damage
            parts = unzipped(whole)
            part = generator.choice([p for p in parts if re.search("sheet2|book|content|Str", p)])
            content = zipped(parts | {part: damaged(parts[part], generator)})
        else:
            content = damaged(whole, generator, keep_length=name.endswith(".xls"))
        path = file(content, name)
        for read in READERS[:: 2 if is_zip else 1]:
            try:
                read(path)
            except ValueError as error:
                assert str(error).startswith(f"{path}: ")
