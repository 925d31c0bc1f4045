"""Training steps against PyTorch, in float32."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import Row, timer

import fwmatrix
from transformer import Adam, Classifier, LSTMSeq2Seq, Model, Transformer

RANDOM = np.random.default_rng(0)
# So low that neither side learns its one batch by heart, and slows down on subnormal gradients.
RATE = 1e-5


def _step(work: str, model: Model, peer: Any, x: np.ndarray, y: np.ndarray, target: Any) -> Row:
    import torch

    torch.set_num_threads(fwmatrix.get_num_threads())
    optimizer = torch.optim.Adam(peer.parameters(), lr=RATE, fused=True)
    inputs, targets = torch.from_numpy(x), torch.from_numpy(y)

    def peer_step() -> float:
        loss = peer(inputs, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    our_step = partial(model.train_step, x.tolist(), y.tolist(), Adam(lr=RATE))
    for _ in range(3):
        assert math.isclose(our_step(), peer_step(), rel_tol=1e-4), "the two sides disagree"
    return Row(f"step: {work}", timer(our_step), "PyTorch", timer(peer_step), target)


def steps() -> Iterator[Row]:
    import torch_models

    for cls, sizes, batch, target in [
        (Transformer, (1, 6, 2, 8, 5), (1, 3), 10),
        (Classifier, (2, 128, 4, 10000, 64, 2), (32, 64), 1.2),
        (Classifier, (2, 120, 3, 9001, 57, 5), (29, 57), None),
    ]:
        model = cls(*sizes, seed=0)
        x, y = RANDOM.integers(model.vocab_size, size=batch), RANDOM.integers(2, size=batch[0])
        work = f"`{cls.__name__}{sizes}`, {batch[0]} x {batch[1]} tokens"
        yield _step(work, model, torch_models.Encoder(model), x, y, target)

    for vocabulary, pairs, tokens in [(8000, 64, 12), (7001, 59, 13)]:
        model = LSTMSeq2Seq(vocabulary, vocabulary, seed=0)
        x, y = (RANDOM.integers(1, vocabulary, (pairs, n)) for n in (tokens, tokens + 1))
        work = f"`LSTMSeq2Seq{vocabulary, vocabulary}`, {pairs} pairs of {tokens} tokens"
        yield _step(work, model, torch_models.LSTMSeq2Seq(model), x, y, 1.1)


def keras() -> Iterator[Row]:
    """KERAS_PYTHON names an interpreter with TensorFlow, which needs an older NumPy than ours."""
    here = Path(__file__).resolve().parent

    def seconds(python: str, script: Path) -> float:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            run = subprocess.run([python, script], cwd=folder, capture_output=True, text=True)
            taken = time.perf_counter() - start
        assert "me encanta programar" in run.stdout, run.stderr
        return taken

    if "KERAS_PYTHON" not in os.environ:
        raise ModuleNotFoundError(name="KERAS_PYTHON")
    ours = partial(seconds, sys.executable, here.parent / "samples/translate.py")
    peer = partial(seconds, os.environ["KERAS_PYTHON"], here / "keras_translate.py")
    yield Row("`samples/translate.py`, the whole process", ours, "Keras", peer, 5)


_TRAINER = """
import time, transformer
model, optimizer = transformer.Classifier(2, 128, 4, 10000, 64, 2), transformer.Adam()
x, y = [list(range(i, i + 64)) for i in range(32)], [0, 1] * 16
start = time.perf_counter()
for _ in range(30):
    model.train_step(x, y, optimizer)
print((time.perf_counter() - start) / 30)
"""


def sharing() -> Iterator[Row]:
    """Two processes that each use every core should each be about half as fast."""

    def seconds(processes: int) -> float:
        command = [sys.executable, "-I", "-c", _TRAINER]
        running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(processes)]
        return max(float(process.communicate()[0]) for process in running)

    work = "step, with a second process training too"
    yield Row(work, partial(seconds, 2), "ours alone", partial(seconds, 1))
