"""What PyTorch and `transformers` answer, recorded so that the tests run without them.

`python tests/references.py` runs the tests that ask them, and writes every record afresh.
"""

import hashlib
import importlib.util
import json
import os
import pkgutil
import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

TESTS = Path(__file__).resolve().parent
ASKING = [
    TESTS / "tape" / "test_rules.py",
    TESTS / "models" / "test_against_torch.py",
    TESTS / "models" / "test_seq2seq_against_torch.py",
    TESTS / "pretrained",
]
REMEDY = "run `python tests/references.py` where the peers are installed"


class Lazy:
    """A peer's module, or a name in it, that is not imported until it is called."""

    def __init__(self, module, *names):
        self._module, self._names = module, names

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return Lazy(self._module, *self._names, name)

    def __call__(self, *args, **options):
        return pkgutil.resolve_name(f"{self._module}:{'.'.join(self._names)}")(*args, **options)


def are_installed(peers):
    return all(map(importlib.util.find_spec, peers))


def encoded(answer, arrays):
    """JSON, in which a digest stands for each array or tensor. Those are added to `arrays`."""

    def set_aside(value):
        array = np.asarray(value)
        name = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        arrays[name[:12]] = array
        return {"$array": name[:12]}

    return json.dumps(answer, default=set_aside, separators=(",", ":"))


def decoded(text, arrays):
    return json.loads(text, object_hook=lambda d: arrays[d["$array"]] if "$array" in d else d)


def assert_agree(live, kept, atol, message):
    """Floats agree within `atol`, and all else exactly."""
    assert type(live) is type(kept), message
    if isinstance(live, dict):
        assert live.keys() == kept.keys(), message
        for key in live:
            assert_agree(live[key], kept[key], atol, f"{key}: {message}")
    elif isinstance(live, list):
        assert len(live) == len(kept), message
        for pair in zip(live, kept, strict=True):
            assert_agree(*pair, atol, message)
    elif isinstance(live, float | np.ndarray):
        np.testing.assert_allclose(live, kept, rtol=0, atol=atol, err_msg=message, strict=True)
    else:
        assert live == kept, message


class References:
    """One folder's records: a line of `references.txt` each, with arrays in `references.npz`."""

    rewritten = None  # while the script runs, a list of each one that was asked

    def __init__(self, folder):
        self.text_file, self.array_file = folder / "references.txt", folder / "references.npz"
        self.answers, self.arrays = {}, {}  # the live ones so far

    @cached_property
    def kept(self):
        lines = self.text_file.read_text("utf-8").splitlines()
        with np.load(self.array_file) as arrays:
            return dict(line.split("\t") for line in lines), dict(arrays)

    def answer(self, key, ask, peers, atol=0):
        """`ask()` if the peers are installed, and it must agree with the record; else the record.

        An answer is made of what JSON holds, arrays and tensors. A key is asked once in a run.
        """
        if not are_installed(peers):
            return self.record(key)
        if key not in self.answers:
            self.answers[key] = encoded(ask(), self.arrays)
        live = decoded(self.answers[key], self.arrays)
        if References.rewritten is None:
            assert_agree(live, self.record(key), atol, f"{key} is not as recorded; {REMEDY}")
        elif self not in References.rewritten:
            References.rewritten.append(self)
        return live

    def record(self, key):
        answers, arrays = self.kept
        assert key in answers, f"{key} is not recorded; {REMEDY}"
        return decoded(answers[key], arrays)

    def write(self):
        lines = [f"{key}\t{answer}\n" for key, answer in sorted(self.answers.items())]
        self.text_file.write_bytes("".join(lines).encode())
        np.savez_compressed(self.array_file, **dict(sorted(self.arrays.items())))


def main():
    if not are_installed(["torch", "transformers", "sentence_transformers"]):
        sys.exit("this needs torch, transformers and sentence-transformers")
    References.rewritten = []
    os.environ.pop("PYTEST_ADDOPTS", None)  # a test that was left out would lose its records
    if pytest.main(["-q", *map(str, ASKING)]):
        sys.exit("a test failed, so nothing was written")
    for references in References.rewritten:
        references.write()


if __name__ == "__main__":
    importlib.import_module("references").main()  # the tests' own copy of this module
