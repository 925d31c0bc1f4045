"""Language models and published checkpoints, on real data. Prints a Markdown table.

Usage: python benchmarks/language.py DATA_FOLDER [GROUP ...]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from zlib import crc32

import llama_peer
import numpy as np
from published import DISTILBERT, GPT2, LARGER_SMOLLM, MINILM, RERANKER, ROBERTA, SMOLLM, T5, TAGGER

import fwmatrix
from fwmatrix.nn import PRECISIONS
from transformer import (
    Adam,
    CosineDecay,
    LanguageModel,
    SentenceEncoder,
    TextClassifier,
    TextGenerator,
    inference,
    read_labelled,
    read_pairs,
)
from transformer.decoding import Engine, Request

Line = tuple[str, str, str]  # the work, what was measured, and the target
ROUNDING_TARGETS = {  # by the precision, and whether it is calibrated
    "int8": {False: "1.3 times Q8_0's"},
    "int4": {False: "3/4 of Q4_0's", True: "0.05 for the larger model"},
}


def shakespeare(folder: Path) -> tuple[str, str]:
    text = (folder / "shakespeare/input.txt").read_text()
    return text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]


def recipe(folder: Path) -> Iterator[Line]:
    """nanoGPT's settings for a CPU."""
    parts = shakespeare(folder)
    numbers = {character: i for i, character in enumerate(sorted(set("".join(parts))))}
    train, validation = ([numbers[character] for character in part] for part in parts)
    start = time.perf_counter()
    options = {"norm_first": True, "activation": "gelu", "tie_embeddings": True}
    model = LanguageModel(4, 128, 4, len(numbers), 64, seed=0, **options)
    rate = CosineDecay(1e-3, 2000, warmup_steps=100, final=1e-4)
    optimizer = Adam(rate, beta2=0.99, weight_decay=0.1, clip_norm=1.0)
    for places in np.random.default_rng(0).integers(len(train) - 64, size=(2000, 12)):
        x, y = ([train[i + shift : i + shift + 64] for i in places] for shift in (0, 1))
        model.train_step(x, y, optimizer)
    seconds = time.perf_counter() - start
    rows = [validation[i : i + 65] for i in range(0, len(validation) - 1, 64)]
    loss = model.evaluate([row[:-1] for row in rows], [row[1:] for row in rows])["loss"]
    yield "Tiny Shakespeare by nanoGPT's CPU recipe", f"loss {loss:.3f}, in {seconds:.0f} s", "1.91"


def defaults(folder: Path) -> Iterator[Line]:
    """Adam to its end, and then Muon, the default, for under half of that time."""
    spanish = sorted(
        set(read_pairs(folder / "tatoeba/spa.txt")[1]), key=lambda s: crc32(s.encode())
    )
    texts = {"Tiny Shakespeare": shakespeare(folder)}
    texts["Spanish sentences"] = "\n".join(spanish[:15_000]), "\n".join(spanish[-2000:])
    for name, (train, validation) in texts.items():
        runs: dict[str, list[tuple[float, float]]] = {"adam": [], "muon": []}
        for seed in range(3):
            minutes = None
            for recipe, results in runs.items():
                start = time.perf_counter()
                generator = TextGenerator(recipe=recipe, seed=seed, verbose=False)
                generator.fit(train, minutes=minutes)
                seconds = time.perf_counter() - start
                results.append((generator.loss(validation), seconds))
                minutes = 0.48 * seconds / 60
        for recipe, results in runs.items():
            each = ", ".join(f"{loss:.3f} in {seconds:.0f} s" for loss, seconds in results)
            measured = f"{statistics.mean(loss for loss, _ in results):.3f} ({each})"
            yield f"{name}, {recipe}", measured, "As low, in half the time" * (recipe == "muon")


def sst2(folder: Path) -> list[tuple[list[str], list]]:
    return [read_labelled(folder / f"sst2/stsa.binary.{part}") for part in ("train", "dev")]


def tuning(folder: Path) -> Iterator[Line]:
    train, dev = sst2(folder)
    for work, frozen, target in [("fine-tuned", False, "87%"), ("frozen", True, "")]:
        classifier = TextClassifier.from_pretrained(MINILM, freeze_encoder=frozen, seed=0)
        start = time.perf_counter()
        classifier.fit(*train, verbose=False)
        seconds = time.perf_counter() - start
        yield f"MiniLM {work} on SST-2", f"{classifier.score(*dev):.1%}, in {seconds:.0f} s", target


def tuning_peer(folder: Path) -> Iterator[Line]:
    """The same two epochs, batch size and rate, with each batch padded to its longest text."""
    import torch
    import transformers

    (texts, labels), dev = sst2(folder)
    torch.set_num_threads(fwmatrix.get_num_threads())
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM).train()
    start = time.perf_counter()
    batches = [rows.tolist() for _ in range(2) for rows in torch.randperm(len(texts)).split(32)]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    rate = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for rows in batches:
        inputs = tokenizer([texts[i] for i in rows], padding=True, return_tensors="pt")
        model(**inputs, labels=torch.tensor([labels[i] for i in rows])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        rate.step()
        optimizer.zero_grad()
    seconds = time.perf_counter() - start
    with torch.inference_mode():
        logits = model.eval()(**tokenizer(dev[0], padding=True, return_tensors="pt")).logits
    accuracy = np.mean(logits.argmax(1).numpy() == dev[1])
    yield "MiniLM fine-tuned by `transformers`", f"{accuracy:.1%}, in {seconds:.0f} s", ""


def int8(folder: Path) -> Iterator[Line]:
    (_, (texts, labels)), both = sst2(folder), ("float32", "int8")
    exact, rounded = (
        SentenceEncoder.from_pretrained(MINILM, precision=p).encode(texts) for p in both
    )
    cosines = exact.hadamard(rounded).sum(axis=1)
    measured = f"{cosines.min():.4f} at least, {cosines.mean():.4f} on average"
    yield "MiniLM in int8, cosine to float32 on SST-2", measured, "0.99"
    classifiers = (TextClassifier.from_pretrained(DISTILBERT, precision=p) for p in both)
    scores = [f"{each.score(texts, each.classes_[labels]):.2%}" for each in classifiers]
    yield "DistilBERT on SST-2, float32 and int8", " and ".join(scores), "90.9%; within 0.5 points"
    samples = {"SST-2": "\n".join(texts)[:15_000], "Shakespeare": shakespeare(folder)[1][:12_000]}
    generators = [TextGenerator.from_pretrained(GPT2, precision=p) for p in both]
    for name, text in samples.items():
        losses = [f"{each.loss(text, per='token'):.4f}" for each in generators]
        yield (
            f"distilgpt2's loss on some {name}, float32 and int8",
            " and ".join(losses),
            "Within 1%",
        )


def rounding(folder: Path) -> Iterator[Line]:
    """The KL divergence from the unrounded model, over the second halves of eight windows of 512
    tokens, as llama.cpp's own tool has it. Each of our rows has its peer's just above it."""
    texts = {"Shakespeare": shakespeare(folder)[1], "SST-2": "\n".join(sst2(folder)[1][0])}
    for name in SMOLLM, LARGER_SMOLLM:
        exact, title = TextGenerator.from_pretrained(name), name.split("-")[1]
        rows = exact._value.tokenizer.encode([text[:25_000] for text in texts.values()])
        windows = [[ids[start : start + 512] for start in range(0, 8 * 512, 512)] for ids in rows]
        expected = [[_log_probs(_logits(exact, window)) for window in own] for own in windows]
        for work, logits, size, target in _rounded(name):
            found = map(_divergence, expected, (map(logits, own) for own in windows))
            measured = ", ".join(map("{} {:.4f}".format, texts, found))
            yield f"SmolLM2-{title}, {work}", f"{measured}; {size / 1e6:.1f} MB", target


def _rounded(name: str) -> Iterator[tuple[str, Callable[[list[int]], np.ndarray], int, str]]:
    """Each side's name, logits, bytes in a file, and target."""
    for precision, targets in ROUNDING_TARGETS.items():
        peer = llama_peer.Peer(name, precision, 512, logits_all=True)
        size = llama_peer.gguf_file(name, precision).stat().st_size
        yield f"llama.cpp {llama_peer.KINDS[precision]}", peer.every_logit, size, ""
        for calibrate, target in targets.items():
            start = time.perf_counter()
            ours = TextGenerator.from_pretrained(name, precision=precision, calibrate=calibrate)
            seconds = time.perf_counter() - start
            work = f"{precision}{', calibrated' * calibrate}, in {seconds:.1f} s"
            with tempfile.TemporaryDirectory() as scratch:
                ours.save(saved := Path(scratch, "model"))
                size = saved.stat().st_size
            yield work, partial(_logits, ours), size, target


def _logits(generator: TextGenerator, ids: list[int]) -> np.ndarray:
    with inference():
        return np.asarray(generator.model.logits([ids]))[0]


def _log_probs(logits: np.ndarray) -> np.ndarray:
    shifted = logits[256:] - logits[256:].max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _divergence(expected: list[np.ndarray], logits: Iterable[np.ndarray]) -> float:
    pairs = zip(expected, map(_log_probs, logits), strict=True)
    return float(np.mean([(np.exp(p) * (p - q)).sum(axis=1) for p, q in pairs]))


_RUNNER = """
import transformer
task = transformer.{}.from_pretrained({!r}, precision={!r})
task.{}
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(int(peak) * 1024e-6, sum(p.stored.nbytes for p in task.model.parameters().values()) * 1e-6)
"""


def memory(folder: Path) -> Iterator[Line]:
    texts = "['A sentence of no great length, but not a very short one either.'] * 200"
    for task, name, precision, work in [
        ("SentenceEncoder", MINILM, "float32", f"encode({texts})"),
        ("SentenceEncoder", ROBERTA, "float32", f"encode({texts})"),
        ("TextClassifier", DISTILBERT, "float32", f"predict({texts})"),
        ("CrossEncoder", RERANKER, "float32", f"rank('A query', {texts})"),
        ("TokenClassifier", TAGGER, "float32", f"predict({texts})"),
        ("Translator", T5, "float32", "translate(['translate English to German: Hello.'])"),
        ("TextGenerator", GPT2, "float32", "generate('The ferry', 100)"),
        *(("TextGenerator", SMOLLM, each, "chat('Hello', 100)") for each in PRECISIONS),
    ]:
        command = [sys.executable, "-c", _RUNNER.format(task, name, precision, work)]
        peak, weights = map(float, subprocess.check_output(command).split())
        measured = f"{peak:.0f} MB, with {weights:.0f} MB of weights"
        title = f"Peak memory, {name.partition('/')[2]} in {precision}"
        yield title, measured, f"{1.3 * weights + 100:.0f} MB"


def flatness(folder: Path) -> Iterator[Line]:
    model = TextGenerator.from_pretrained(GPT2).model
    engine, request = Engine(model), Request([0], 1020)
    engine.add([request])
    times = [time.perf_counter() for _ in engine.follow(request)]
    gaps = [1000 * (later - earlier) for earlier, later in pairwise(times)]
    measured = ", ".join(f"{statistics.median(gaps[i - 10 : i + 10]):.1f}" for i in (10, 500, 1000))
    yield "distilgpt2, a token after 10, 500 and 1,000 others", f"{measured} ms", "Nearly flat"


def main() -> None:
    groups = {
        f.__name__: f
        for f in (recipe, defaults, tuning, tuning_peer, int8, rounding, memory, flatness)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    options = parser.parse_args()
    print("| Work | Measured | Target |\n| --- | --- | --- |")
    for name in options.groups or groups:
        for line in groups[name](options.folder):
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
