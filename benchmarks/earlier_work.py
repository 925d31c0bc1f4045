"""What `earlier.py` times. It runs on a release too, so it uses only public names.

As a script, it sets up one piece of work and prints the checkout that it imported. It then times a
round for each line of its input.
"""

import json
import math
import random
import statistics
import sys
import timeit
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from string import ascii_lowercase

from operation_table import COMPUTING, FACTORING, VIEWING, operands
from published import LARGER_SMOLLM, MINILM, PROSE, SMOLLM
from timing import Timer, timer
from training_rows import RATE, STEPS, example, fivewin_step

import transformer
from fwmatrix import Matrix
from transformer import Adam, SentenceEncoder, TextClassifier, TextGenerator, Translator

QUIET = {"seed": 0, "verbose": False}
NEW_TOKENS = 32
OPERATION_SECONDS = 0.002  # for each operation, in a round
MODELS = {
    f"`{cls.__name__}{sizes}`, {shape[0]} x {shape[1]}": (cls, sizes, shape)
    for cls, sizes, shape, _, headline in STEPS
    if headline
}


def tiny(statement: str) -> Timer:
    return timer(statement, A=Matrix.ones(4, 4), B=Matrix.ones(4, 4))


def operations(n: int) -> Timer:
    """The geometric mean of the times of the operations that the first side has, in float64."""
    warnings.simplefilter("ignore", RuntimeWarning)
    names = operands(n, "float64")

    def clock(statement: str) -> timeit.Timer:
        return timeit.Timer(statement, "import gc; gc.enable(); C = A.copy()", globals=names)

    if not (path := Path(f"operations of {n}.json")).exists():
        calls = {}
        for statement in FACTORING | COMPUTING | VIEWING:
            with suppress(AttributeError, TypeError):
                calls[statement] = math.ceil(OPERATION_SECONDS / min(clock(statement).repeat(2, 1)))
        path.write_text(json.dumps(calls))
    clocks = [(clock(each), count) for each, count in json.loads(path.read_text()).items()]
    return lambda: statistics.geometric_mean(each.timeit(count) / count for each, count in clocks)


def step(name: str) -> Timer:
    model, x, y = example(*MODELS[name])
    return timer(partial(model.train_step, x.tolist(), y.tolist(), Adam(lr=RATE)))


def fivewin(name: str) -> Timer:
    return timer(fivewin_step(*example(*MODELS[name])))


def predict(name: str) -> Timer:
    model, x, _ = example(*MODELS[name])
    return timer(partial(model.pack().predict, x.tolist()))


def sentences(count: int) -> list[str]:
    """Of 4 to 16 made-up words, whose frequencies follow Zipf's law."""
    draw = random.Random(0)
    words = ["".join(draw.choices(ascii_lowercase, k=draw.randint(2, 9))) for _ in range(2000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [" ".join(draw.choices(words, weights, k=draw.randint(4, 16))) for _ in range(count)]


def new_classifier() -> Callable[[], TextClassifier]:
    texts = sentences(2000)
    return partial(TextClassifier(epochs=1, **QUIET).fit, texts, [len(t) % 4 for t in texts])


def new_generator() -> Callable[[], TextGenerator]:
    return partial(TextGenerator(epochs=1, **QUIET).fit, "\n".join(sentences(400))[:20_000])


def new_translator() -> Callable[[], Translator]:
    sources = sentences(200)
    return partial(Translator(epochs=1, **QUIET).fit, sources, [s[::-1] for s in sources])


def classifying() -> Timer:
    return timer(partial(new_classifier()().predict, sentences(2000)))


def writing() -> Timer:
    return timer(partial(new_generator()().generate, "a", 200, seed=0))


def translating(beam_size: int) -> Timer:
    """Both sides load what the first has trained, so that they write equally much."""
    if not (path := Path("translator.safetensors")).exists():
        new_translator()(epochs=8).save(path)
    return timer(partial(transformer.load(path).translate, sentences(32), beam_size=beam_size))


def encoding(count: int, precision: str) -> Timer:
    words = (PROSE * 2).split()
    texts = [" ".join(words[i : 12 + 2 * i]) for i in range(count)]
    encoder = SentenceEncoder.from_pretrained(MINILM, precision=precision)
    return timer(partial(encoder.encode, texts))


def smollm(name: str = SMOLLM, precision: str = "int8") -> Callable[[], TextGenerator]:
    """Loads from the disk alone, so that no time goes on asking the hub."""
    TextGenerator.from_pretrained(name)
    return partial(TextGenerator.from_pretrained, name, precision=precision, local_files_only=True)


def loading(name: str, precision: str) -> Timer:
    return timer(smollm(name, precision))


def continuing(prompt: str, count: int) -> Timer:
    llm, options = smollm()(), {"max_new_tokens": count, "temperature": 0}
    if "cache_bytes" in llm.get_params():  # so that each round reads the prompt, and guesses none
        llm.set_params(cache_bytes=0)
        options["speculate"] = False
    assert len(list(llm.stream(prompt, **options))) == count, "the text ended early"
    return timer(partial(llm.generate, prompt, **options))


GROUPS: dict[str, dict[str, Callable[[], Timer]]] = {
    "algebra": {
        "4 x 4 product": partial(tiny, "A * B"),
        "4 x 4 sum": partial(tiny, "A + B"),
        **{f"every operation's mean, {n} x {n}": partial(operations, n) for n in (4, 32, 400)},
    },
    "models": {
        **{f"step: {name}": partial(step, name) for name in MODELS},
        **{f"FiveWin's loop: {name}": partial(fivewin, name) for name in list(MODELS)[:1]},
        **{f"predict: {name}": partial(predict, name) for name in MODELS if "Seq2Seq" not in name},
    },
    "classifier": {
        "`TextClassifier.fit`, an epoch of 2,000 texts": lambda: timer(new_classifier()),
        "`TextClassifier.predict`, 2,000 texts": classifying,
    },
    "generator": {
        "`TextGenerator.fit`, an epoch of 20,000 characters": lambda: timer(new_generator()),
        "`TextGenerator.generate`, 200 characters": writing,
    },
    "translator": {
        "`Translator.fit`, an epoch of 200 pairs": lambda: timer(new_translator()),
        "`Translator.translate`, 32 sentences, greedy": partial(translating, 1),
        "`Translator.translate`, 32 sentences, a beam of 4": partial(translating, 4),
    },
    "minilm": {
        "MiniLM, one text, float32": partial(encoding, 1, "float32"),
        "MiniLM, 32 texts, float32": partial(encoding, 32, "float32"),
        "MiniLM, 32 texts, int8": partial(encoding, 32, "int8"),
    },
    "loading": {
        f"SmolLM2-{name.split('-')[1]}, loading in {precision}": partial(loading, name, precision)
        for name in (SMOLLM, LARGER_SMOLLM)
        for precision in ("int8", "int4")
    },
    "smollm": {
        "SmolLM2-135M, a prompt of 209 words, int8": partial(continuing, PROSE * 4 + "The", 1),
        f"SmolLM2-135M, {NEW_TOKENS} greedy tokens, int8": partial(
            continuing, "Once upon a time", NEW_TOKENS
        ),
    },
}

if __name__ == "__main__":
    one_round = GROUPS[sys.argv[1]][sys.argv[2]]()
    print(Path(transformer.__file__).resolve().parents[1], flush=True)
    for _ in sys.stdin:
        print(one_round(), flush=True)
