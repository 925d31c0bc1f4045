"""Training steps against PyTorch and JAX, in float32."""

import copy
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import peers
from limits import limits
from timing import Row, Timer, timer

from transformer import Adam, Classifier, LanguageModel, LSTMSeq2Seq, Transformer
from transformer.fivewin import CrossEntropyLoss

# So low that no side learns its one batch by heart, and slows down on subnormal gradients.
RATE = 1e-5
FIVEWIN_COST = 1.3  # the most that FiveWin's loop may take, over train_step
# A class, its sizes, the batch's shape, the target, and its name in the chart. After each that has
# one comes a neighbour whose sizes fit no tile.
STEPS = [
    (Transformer, (1, 6, 2, 8, 5), (1, 3), 2.5, "Training step, tiny transformer"),
    (Classifier, (2, 32, 2, 1000, 16, 2), (16, 16), 3, "Training step, small classifier"),
    (Classifier, (2, 30, 2, 997, 15, 3), (17, 15), 3, ""),
    (Classifier, (2, 128, 4, 10000, 64, 2), (32, 64), 1.6, "Training step, classifier"),
    (Classifier, (2, 120, 3, 9001, 57, 5), (29, 57), 1.6, ""),
    (LanguageModel, (4, 128, 4, 65, 64), (12, 64), 1.6, "Training step, language model"),
    (LanguageModel, (4, 132, 4, 67, 61), (13, 61), 1.6, ""),
    (LSTMSeq2Seq, (8000, 8000), (64, 12), 1.3, "Training step, LSTM translator"),
    (LSTMSeq2Seq, (7001, 7001, 250), (59, 13), 1.3, ""),
]


def example(cls: Any, sizes: tuple[int, ...], shape: tuple[int, int]) -> tuple[Any, Any, Any]:
    """A model, and a batch for it."""
    random, model = np.random.default_rng(0), cls(*sizes, seed=0)
    ids = partial(random.integers, 1, sizes[0] if cls is LSTMSeq2Seq else model.vocab_size)
    if cls in (Transformer, Classifier):
        return model, ids(shape), random.integers(2, size=shape[0])
    return model, ids(shape), ids((shape[0], shape[1] + (cls is LSTMSeq2Seq)))


def _operations(model: Any, rows: int, length: int) -> float:
    """In a step's products: 2 forward and 4 backward, for each weight and token."""
    weights = {n: p.stored.size for n, p in model.parameters().items() if len(p.shape) == 2}
    used = sum(
        size
        for name, size in weights.items()
        if "embedding" not in name and "positions" not in name
    )
    pooled = weights["projection.weight"] * isinstance(model, Transformer)
    attention = 2 * length * model.d_model * getattr(model, "num_layers", 1)
    return 6.0 * rows * (length * (used - pooled + attention) + pooled)


def steps() -> Iterator[Row]:
    for cls, sizes, shape, target, headline in STEPS:
        model, x, y = example(cls, sizes, shape)
        ours = partial(copy.deepcopy(model).train_step, x.tolist(), y.tolist(), Adam(lr=RATE))
        peer = partial(_peer, [ours() for _ in range(3)], model, x, y)
        sides = {"PyTorch": partial(peer, "torch_models")}
        if cls is not LSTMSeq2Seq:
            sides["compiled"] = partial(peer, "torch_models", compiled=True)
            sides["JAX"] = partial(peer, "jax_models")
        work = f"step: `{cls.__name__}{sizes}`, {shape[0]} x {shape[1]}"
        floor = limits().floor(_operations(model, *shape))
        yield Row(work, timer(ours), sides, target, floor, headline)
    yield _fivewin_row()


def fivewin_step(model: Transformer, x: Any, y: Any) -> Callable[[], float]:
    """The five calls of FiveWin's loop, as a function that returns the loss."""
    src, targets, optimizer = x.tolist(), y.tolist(), Adam(lr=RATE)
    pos = [list(range(len(row))) for row in src]

    def step() -> float:
        loss, d_output = CrossEntropyLoss(model.forward(src, pos), targets)
        model.backward(d_output, targets, src, pos)
        optimizer.step(model)
        model.zero_grad()
        return loss

    return step


def _fivewin_row() -> Row:
    cls, sizes, shape, *_ = STEPS[0]
    model, x, y = example(cls, sizes, shape)
    loop = fivewin_step(copy.deepcopy(model), x, y)
    fused = partial(model.train_step, x.tolist(), y.tolist(), Adam(lr=RATE))
    np.testing.assert_allclose([loop() for _ in range(3)], [fused() for _ in range(3)], rtol=1e-5)
    work = f"FiveWin's loop: `{cls.__name__}{sizes}`, {shape[0]} x {shape[1]}"
    return Row(work, timer(loop), {"`train_step`": partial(timer, fused)}, 1 / FIVEWIN_COST)


def _peer(losses: list[float], model: Any, x: Any, y: Any, module: str, **options: Any) -> Timer:
    if module == "torch_models":
        peers.torch()
    step = import_module(module).step_of(model, x, y, RATE, **options)
    np.testing.assert_allclose([step() for _ in losses], losses, rtol=1e-4)
    return timer(step)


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

    def peer() -> Timer:
        if "KERAS_PYTHON" not in os.environ:
            raise ModuleNotFoundError(name="KERAS_PYTHON")
        return partial(seconds, os.environ["KERAS_PYTHON"], here / "keras_translate.py")

    ours = partial(seconds, sys.executable, here.parent / "samples/translate.py")
    yield Row("`samples/translate.py`, the whole process", ours, {"Keras": peer}, 5)
