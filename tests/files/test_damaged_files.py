"""Fuzzing of our readers, and checkpoints that claim to be huge."""

import contextlib
import gzip
import json
import subprocess
import sys
import warnings

import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import transformer
from fwmatrix import Matrix, load_matrices, save_matrices
from transformer import Classifier, LanguageModel, LSTMSeq2Seq, TextClassifier, Transformer

INSERTS = st.binary(max_size=3) | st.sampled_from(
    [bytes([c]) for c in b'",;\t\n\r 09-e.[]{}:\0']
    + [b"", b"9" * 30, b"\xef\xbb\xbf", b"nan", b"null"]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), INSERTS), min_size=1, max_size=4)
JSON_VALUES = st.sampled_from(
    [None, -1, 0, 10**9, 10**30, 0.5, float("inf"), "", "x", [], {}, [[]], True]
)
many = settings(max_examples=max(150, settings().max_examples))


def texts(content):
    return lambda path: path.write_text(content)


def packed_model(path):
    LanguageModel(1, 16, 2, 20, 4, tie_embeddings=True, seed=0).pack("int8").save(path)


def checkpoint(path):
    model = Classifier(1, 2, 1, 2, 1, 2, d_ff=1, seed=0)
    model.fit([[1]], [1], epochs=1, checkpoint=path, verbose=False)


def spreadsheet(path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append([1, 2.5])
    book.save(path)


READERS = {
    "a.csv.gz": (
        lambda path: path.write_bytes(gzip.compress(b"1,2\n3,4\n" * 9, mtime=0)),
        Matrix.load,
    ),
    "a.xlsx": (spreadsheet, Matrix.load),
    "a.mtx": (
        texts("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 5\n2 1 3\n"),
        Matrix.load,
    ),
    "named.csv": (
        texts('id,"rain\n(mm)"\n#1,2D0\n#2,3 # x\n'),
        lambda path: Matrix.load(path, usecols=[1]),
    ),
    "a.jsonl": (
        texts('{"text": "a b", "label": ["x"]}\n{"text": "c", "label": []}\n'),
        transformer.read_labelled,
    ),
    "fasttext.txt": (texts("__label__a __label__b c d\n__label__a e\n"), transformer.read_labelled),
    "pairs.jsonl": (texts('{"t": {"en": "a", "es": "b"}}\n'), transformer.read_pairs),
    "checkpoint": (checkpoint, transformer.load),
    "a.csv": (texts('Title\nx;y\n1,5;"2"\n-3e2;4\n'), Matrix.load),
    "a.txt": (texts(" 1  2.5\n 3  4\n"), Matrix.load),
    "a.npy": (Matrix.ones(2, 3).save, Matrix.load),
    "labelled.csv": (texts('text,label\n"a, b",1\nc d,0\ne f,1\n'), transformer.read_labelled),
    "pairs.tsv": (texts('en\tes\n"Go," I said.\tVe.\nHi.\tHola.\tCC\n'), transformer.read_pairs),
    "matrices": (lambda path: save_matrices(path, {"w": Matrix.ones(2, 3)}), load_matrices),
    "model": (packed_model, transformer.load),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, (write, read) in READERS.items():
        write(folder / name)
        read(folder / name)
    TextClassifier(d_model=4, d_ff=4, verbose=False).fit(["a", "b"], [0, 1], epochs=1).save(
        folder / "task"
    )
    return folder


@contextlib.contextmanager
def refusing():
    with warnings.catch_warnings(), contextlib.suppress(ValueError):
        warnings.simplefilter("ignore")
        yield


@pytest.mark.parametrize("name", READERS)
@many
@given(edits=EDITS)
def test_damaged_bytes_are_read_or_refused(folder, name, edits):
    content = bytearray((folder / name).read_bytes())
    for place, removed, inserted in edits:
        start = int(place * len(content))
        # A safetensors file that changes its length never gets past the first check.
        content[start : start + (removed if "." in name else len(inserted))] = inserted
    (damaged := folder / f"damaged-{name}").write_bytes(content)
    with refusing():
        READERS[name][1](damaged)


@pytest.mark.parametrize(("name", "key"), [("model", "model"), ("task", "model"), ("task", "task")])
@many
@given(data=st.data())
def test_a_damaged_description_is_read_or_refused(folder, name, key, data):
    weights = load_matrices(folder / name)
    holder = description = json.loads(weights.metadata[key])
    while True:
        step = data.draw(
            st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder)))
        )
        if not (
            isinstance(holder[step], dict | list) and holder[step] and data.draw(st.integers(0, 5))
        ):
            break
        holder = holder[step]
    holder[step] = data.draw(JSON_VALUES)
    save_matrices(folder / "described", weights, weights.metadata | {key: json.dumps(description)})
    with refusing():
        transformer.load(folder / "described")


@pytest.mark.parametrize("name", ["model", "checkpoint"])
def test_a_flipped_bit_anywhere_is_found(folder, name):
    content, damaged = (folder / name).read_bytes(), folder / f"flipped-{name}"
    key = content.index(b"fwmatrix_digest")
    for place in [*range(0, len(content), 11), *range(key, key + 50)]:
        flipped = bytearray(content)
        flipped[place] ^= 1 << place % 8
        damaged.write_bytes(flipped)
        with pytest.raises(ValueError, match=name):
            transformer.load(damaged)


def test_a_file_that_is_changed_on_purpose(folder):
    weights, path = load_matrices(folder / "task"), folder / "edited"
    weights["projection.bias"] += 1
    save_matrices(path, weights, weights.metadata)
    assert transformer.load(path).model.projection.bias.value == weights["projection.bias"]
    zeros = {name: 0 * values for name, values in safetensors.numpy.load_file(path).items()}
    safetensors.numpy.save_file(zeros, path, weights.metadata)
    with pytest.raises(ValueError, match="does not match its digest"):
        transformer.load(path)
    del weights.metadata["fwmatrix_digest"]
    safetensors.numpy.save_file(zeros, path, weights.metadata)
    assert transformer.load(path).model.projection.bias.value == [0, 0]


@pytest.mark.posix
def test_huge_claims_take_no_memory(tmp_path):
    """A user's constructor is called, so its sizes are refused. Ours are only for `repr`."""
    for cls, sizes in [
        (Transformer, [1, 6, 2, 8, 5]), (LanguageModel, [1, 6, 2, 8, 5]), (LSTMSeq2Seq, [5, 5, 4]),
    ]:  # fmt: skip
        cls(*sizes).save(tmp_path / "model")
        weights = load_matrices(tmp_path / "model")
        for place in range(len(sizes) - (cls is Transformer)):
            for size in (30_000, 6 * 10**6, 6 * 10**12):
                description = json.loads(weights.metadata["model"])
                root, name = description["parts"][""], f"{cls.__name__}-{place}-{size}"
                root["arguments"]["args"][place] = size
                save_matrices(
                    tmp_path / f"shown-{name}", weights, {"model": json.dumps(description)}
                )
                # The parts that the description lists would mend a small lie.
                description["parts"] = {"": root | {"constructed": True}}
                save_matrices(
                    tmp_path / f"huge-{name}", weights, {"model": json.dumps(description)}
                )
    header = b'{"w":{"dtype":"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]}}'
    (tmp_path / "huge-tensor").write_bytes(len(header).to_bytes(8, "little") + header)
    (tmp_path / "huge-header").write_bytes((2**40).to_bytes(8, "little") + b"{}")
    code = """
import pathlib, resource, transformer
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
for path in pathlib.Path().glob("shown-*"):
    assert transformer.load(path).count_params() < 1000
for path in pathlib.Path().glob("huge-*"):
    try:
        print("opened", path, transformer.load(path))
    except (ValueError, OSError):
        pass
"""
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, timeout=120
    )
    assert (run.stdout, run.stderr) == (b"", b"")
