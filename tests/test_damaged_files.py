"""Fuzzing of our readers, and checkpoints that claim to be huge."""

import contextlib
import json
import subprocess
import sys
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import transformer
from fwmatrix import Matrix, load_matrices, save_matrices
from transformer import LanguageModel, LSTMSeq2Seq, TextClassifier, Transformer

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


READERS = {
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
    with warnings.catch_warnings(), contextlib.suppress(ValueError, OSError):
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


def test_huge_claims_are_refused_under_a_memory_cap(tmp_path):
    models = [Transformer(1, 6, 2, 8, 5), LanguageModel(1, 6, 2, 8, 5), LSTMSeq2Seq(5, 5, 4)]
    for model in models:
        model.save(tmp_path / "model")
        weights = load_matrices(tmp_path / "model")
        for place in range(len(model._arguments["args"]) - (type(model) is Transformer)):
            for size in (30_000, 6 * 10**6, 6 * 10**12):
                description = json.loads(weights.metadata["model"])
                description["parts"][""]["args"][place] = size
                # The parts that the description lists would mend a small lie.
                description["parts"] = {"": description["parts"][""]}
                name = f"huge-{type(model).__name__}-{place}-{size}"
                save_matrices(tmp_path / name, weights, {"model": json.dumps(description)})
    header = b'{"w":{"dtype":"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]}}'
    (tmp_path / "huge-tensor").write_bytes(len(header).to_bytes(8, "little") + header)
    (tmp_path / "huge-header").write_bytes((2**40).to_bytes(8, "little") + b"{}")
    code = """
import pathlib, resource, transformer
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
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
