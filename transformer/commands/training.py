"""The commands that train a model, and the one that scores it."""

import random
import sys
from collections.abc import Sequence
from typing import Any

from transformer.core import Json, require
from transformer.core.targets import check_target
from transformer.tasks.classifier import TextClassifier
from transformer.tasks.generator import TextGenerator
from transformer.tasks.sentence_encoder import SentenceEncoder
from transformer.tasks.translator import Translator
from transformer.text import read_labelled, read_pairs
from transformer.text.conversation_files import read_corpus
from transformer.text.related import read_related
from transformer.text.terminal import spelled_out
from transformer.training import stratified_split

from .flags import LABELLED, PAIRS, RELATED, SIZES, refuse, taken
from .inputs import rows_named, source_of
from .loading import is_saved, open_task
from .outputs import check_output, show

MOST_HELD_OUT = 1000  # sources; translating more takes long and tells little more
PAIRS_SHOWN = 5


def classify(file: str, held_out: float | None = None, **options: Any) -> None:
    """Learn the labels of texts, from a table or from lines of a label and a text."""
    _check_outputs(file, options)
    data, test = read_labelled(source_of(file), **taken(options, LABELLED)), None
    if held_out is not None:
        data, test = stratified_split(*data, held_out, seed=options.get("seed"))
    classifier = _train(TextClassifier, data, **options)
    if test:
        report = classifier.report(*test)
        print(f"held-out accuracy: {report.accuracy:.1%} of {len(test[0]):,} texts\n\n{report}")


def translate(file: str, held_out: float | None = None, **options: Any) -> None:
    """Learn to translate, from a table of sentence pairs."""
    _check_outputs(file, options)
    if not 0 <= (held_out or 0) < 1:
        raise ValueError(f"--held-out is a share, from 0 to below 1, and not {held_out}")
    pairs = list(zip(*read_pairs(source_of(file), **taken(options, PAIRS)), strict=True))
    distinct = sorted({source for source, _ in pairs})  # a sentence may have several translations
    count = min(int(len(distinct) * (held_out or 0)), MOST_HELD_OUT)
    held = set(random.Random(options.get("seed")).sample(distinct, count))
    kept, test = ([pair for pair in pairs if (pair[0] in held) == side] for side in (False, True))
    if test:
        require("sacrebleu")  # now, and not when the training is over
    translator = _train(Translator, tuple(zip(*kept, strict=True)), **options)
    if test:
        try:
            print(f"held-out BLEU: {_bleu(translator, *zip(*test, strict=True)):.1f}")
        except ValueError as error:
            raise ValueError(
                f"{options['output']} is saved, but the held-out pairs cannot be scored: {error}"
            ) from None
    for source, _ in (test or kept)[: 0 if held_out is None else PAIRS_SHOWN]:
        try:
            (translation,) = translator.translate([source])
        except ValueError:  # a model that is barely trained may never end one
            translation = "(no whole translation)"
        show(f"{source} -> {translation}")


def embed(file: str, **options: Any) -> None:
    """Tune a sentence encoder, on a table of queries and their documents, or of scored pairs."""
    _check_outputs(file, options)
    if "start" not in options:
        raise ValueError("train embed tunes a sentence encoder; name it with --from")
    _train(SentenceEncoder, read_related(source_of(file), **taken(options, RELATED)), **options)


def _bleu(task: Translator, sources: Sequence[str], targets: Sequence[str], **search: Any) -> float:
    with rows_named(lambda row: f"the pair that begins {sources[row]!r:.40}"):
        return task.score(sources, targets, **search)


def generate(file: str, encoding: str | None = None, **options: Any) -> None:
    """Learn to continue a text; or from a file of conversations, to reply as their assistant."""
    _check_outputs(file, options)
    _train(TextGenerator, [read_corpus(source_of(file), encoding=encoding)], **options)


def evaluate(model: str, file: str, **options: Any) -> None:
    """Print a classifier's report, a translator's BLEU, or a generator's loss on a file."""
    task = open_task(model, options, TextClassifier, Translator, TextGenerator)
    usable = "encoding" if isinstance(task, TextGenerator) else LABELLED
    layout = taken(options, PAIRS if isinstance(task, Translator) else usable)
    search = taken(options, "beam_size" * isinstance(task, Translator))
    refuse(options, f"is not for a {type(task).__name__}")
    if isinstance(task, Translator):
        print(f"BLEU {_bleu(task, *read_pairs(source_of(file), **layout), **search):.1f}")
    elif isinstance(task, TextGenerator):
        data = read_corpus(source_of(file), **layout)
        unit = "character" if isinstance(data, str) else "token of the assistant's"
        print(f"loss {task.loss(data):.4f} nats a {unit}")
    else:
        texts, labels = read_labelled(source_of(file), **layout)
        with rows_named(lambda row: f"the text that begins {texts[row]!r:.40}"):
            print(task.report(texts, labels))


def _check_outputs(file: str, options: Json) -> None:
    start, checkpoint = options.get("start"), options.get("checkpoint")
    check_output(options["output"], "-o", file, start, checkpoint)
    check_target(options["output"])
    if checkpoint:
        check_output(checkpoint, "--checkpoint", file, start)
        check_target(checkpoint)


def _train(kind: Any, data: Any, output: str, start: str | None = None, **options: Any) -> Any:
    fitting = taken(options, "minutes epochs lora validation checkpoint")
    options["verbose"] = not options.pop("quiet", False)
    if start is None:
        if "lora" in fitting or "freeze_encoder" in options:
            raise ValueError("--lora and --freeze-encoder tune a model; name it with --from")
        task = kind(**options)
    else:
        refuse(taken(options, SIZES), "is for a new model, and --from brings its own")
        fitting["warm_start"] = is_saved(start)
        task = (
            open_task(start, {}, kind).set_params(**options)
            if is_saved(start)
            else kind.from_pretrained(start, **options)
        )
    task.fit(*data, **fitting).save(output)
    if options["verbose"]:
        print(f"saved {spelled_out(output)}", file=sys.stderr)
    return task
