"""The heads that a TextClassifier puts on a model, and their first weights."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple, cast

from fwmatrix import Generator, Matrix, asmatrix
from transformer.core import Json, Label, Module, check_sizes, inference
from transformer.layers import (
    BagEmbedding,
    Dropout,
    EncoderBlock,
    Linear,
    Normalize,
    Pooling,
    PositionalEncoding,
    unit_rows,
)
from transformer.models.bert import Bert, Head
from transformer.models.encoder import Classifier, Transformer
from transformer.models.long_texts import WholeTexts
from transformer.models.sequential import Sequential
from transformer.models.stack import Stack
from transformer.pretrained.encoders import new_head
from transformer.pretrained.families import ENCODERS, family_in
from transformer.pretrained.family import TEXTS
from transformer.text.clues import turn_on_clues
from transformer.text.label_names import Named, are_codes, phrases
from transformer.text.ngrams import NgramTokenizer
from transformer.training import Objective, pick
from transformer.training.data import Batch

from .fitted_classifier import FittedClassifier
from .labels import every_label
from .prototypes import Affine, Sharpness, nearest_name, nearest_prototype, nearest_prototypes
from .task import finite

WINDOW = 256  # the words that a new model reads at once
PEAK_SPAN = 8  # the tokens of a published encoder that a head for peaks reads at once
# A feature in a bag is seen far less often than a block's weight, so it must learn faster.
BAG_SCALE = 30.0
# From this many texts a class, a head can be learned from random weights, so it is the one that
# `transformers` opens.
MANY_TEXTS = 1000
MOST_IN_PROTOTYPE = 256  # more texts would take time, and hardly move their mean


class Examples(NamedTuple):
    """What a new head may start from."""

    part: WholeTexts  # the model that is trained, which reads the rows of the data
    data: Batch
    objective: Objective
    names: Named | None  # as `labels=` gives them


def classes_among(labels: list[Any], columns: int) -> list[Label]:
    """Those of the training labels, or the numbers of an indicator's `columns`."""
    classes: list[Label] = sorted(range(columns) or set(every_label(labels)))
    if len(classes) < 2 - isinstance(labels[0], list):
        cause = f"every label is {classes[0]!r}" if classes else "no text has a label"
        raise ValueError(f"{cause}: a single class leaves no choice")
    return classes


def need_peaks(texts: list[Any], labels: list[Any]) -> bool:
    """Whether they are long texts that turn on one clue each."""
    joined = [text if isinstance(text, str) else " ".join(text) for text in texts]
    return turn_on_clues(
        joined, [own if isinstance(own, list) else [own] for own in labels], WINDOW
    )


def suits_own_head(base: FittedClassifier, texts: list[Any], classes: int) -> bool:
    """Whether the family's head is the better one. A frozen vector says little of a pair."""
    has_one = not base.source or TEXTS in family_in(base.source, ENCODERS).heads
    return has_one and (len(texts) >= MANY_TEXTS * classes or not isinstance(texts[0], str))


def ngram_classifier(options: Json, classes: int, seed: Generator) -> FittedClassifier:
    """With a TextClassifier's sizes. Its tokens are bags of ids, for which it has no rows yet."""
    d_model, rate = options["d_model"], options["dropout"]
    check_sizes(num_layers=options["num_layers"])
    sizes = d_model, options["n_heads"], options["d_ff"]
    stack = Stack(
        BagEmbedding(1, d_model, scale=BAG_SCALE),
        [EncoderBlock(*sizes, dropout=rate, seed=seed) for _ in range(options["num_layers"])],
        positions=PositionalEncoding(d_model, WINDOW),
        embedding_dropout=Dropout(rate, seed=seed),
    )
    model = Classifier.from_parts(stack, Linear(d_model, classes, seed=seed), WINDOW)
    limit = min(options["max_seq_len"] or WINDOW, WINDOW)
    return FittedClassifier(model=model, tokenizer=NgramTokenizer([], limit))


def with_new_head(
    base: FittedClassifier, classes: list[Label], pooling: str | None, seed: Generator
) -> FittedClassifier:
    """For an encoder, which it changes. Unless `pooling` is "first" or "peak", the head is for
    prototypes: it normalises the vector, which by default is a sentence encoder's own."""
    model, count = cast(Bert, base.model), len(classes)
    if pooling == "first":
        head = new_head(base.source, TEXTS, count, seed)
    elif pooling == "peak":
        head = Head(Pooling(), Linear(model.d_model, count, seed=seed), count)
    else:
        mode, dense = ("mean", []) if pooling else _sentence_parts(base)
        head = _prototype_head(model, mode, dense, count)
    model.set_head(head)
    span = PEAK_SPAN if pooling == "peak" else 0
    return replace(base, labels=classes, span=span, hypotheses=[], verdicts=[])


def with_named_head(
    base: FittedClassifier, labels: Named, classes: list[Label]
) -> FittedClassifier:
    """For a sentence encoder, which it changes. It needs no examples."""
    model = cast(Bert, base.model)
    mode, dense = cast(Pooling, model.pooling).mode, getattr(model.projection, "layers", [])
    model.set_head(_prototype_head(model, mode, dense, len(classes)))
    fitted = replace(base, labels=classes)
    _assign(model, nearest_name(_name_vectors(fitted, labels)))
    return fitted


def has_prototypes(model: Transformer) -> bool:
    layers = getattr(model.projection, "layers", [])
    return len(layers) > 1 and isinstance(layers[-2], Normalize)


def last_layer(model: Transformer) -> Module:
    """The part of its head that is not a sentence encoder's."""
    head = cast(Module, model.projection)
    return cast(Sequential, head)[-1] if has_prototypes(model) else head


def set_prototypes(fitted: FittedClassifier, examples: Examples, sharpness: Sharpness) -> None:
    (x, y, weights), labels, count = examples.data, examples.names, len(fitted.labels)
    if labels is None and not are_codes(fitted.labels):
        labels = fitted.labels
    names = None if labels is None else _name_vectors(fitted, labels)
    weights = weights or [1.0] * len(y)
    if isinstance(y, Matrix):
        gains = examples.objective.positive_weights or [1.0] * count
        head = nearest_prototypes(_vectors(examples.part, x), y, gains, weights, names, sharpness)
    else:
        rows, weights = _sample(y, weights)
        x, y = pick((x, y), rows)
        head = nearest_prototype(_vectors(examples.part, x), y, count, weights, names, sharpness)
    _assign(fitted.model, head)


def _sample(y: list[int], weights: list[float]) -> tuple[list[int], list[float]]:
    """Evenly spaced rows of each class, with weights that stand for the others too."""
    classes = defaultdict(list)
    for row, weight in enumerate(weights):
        if weight:
            classes[y[row]].append(row)
    found: dict[int, float] = {}
    for rows in classes.values():
        kept = rows[:: math.ceil(len(rows) / MOST_IN_PROTOTYPE)]
        gain = sum(weights[row] for row in rows) / sum(weights[row] for row in kept)
        found |= {row: gain * weights[row] for row in kept}
    return list(found), list(found.values())


def _prototype_head(model: Bert, pooling: str, dense: list[Module], count: int) -> Head:
    widths = [model.d_model, *(each.weight.shape[1] for each in dense if isinstance(each, Linear))]
    layers = Sequential(*dense, Normalize(), Linear(widths[-1], count, seed=0))
    return Head(Pooling(pooling), layers, count)


def _sentence_parts(base: FittedClassifier) -> tuple[str, list[Module]]:
    """The pooling, and the layers after it, that give a text its vector."""
    model = base.model
    if has_prototypes(model):
        return cast(Pooling, model.pooling).mode, cast(Sequential, model.projection).layers[:-2]
    return family_in(base.source, ENCODERS).sentence_pooling if base.source else "mean", []


def _vectors(part: WholeTexts, x: Any) -> Matrix:
    """What the head's last layer reads; for a long text, its mean over the windows."""
    windows, vectors = part.pooled(x)
    with inference():
        for layer in cast(Sequential, part.encoder.projection).layers[:-1]:
            vectors = layer.forward(vectors)
    return finite(windows.combined(vectors))


def _name_vectors(fitted: FittedClassifier, labels: Named) -> Matrix:
    part, forms = WholeTexts(fitted.model), phrases(labels, fitted.labels)
    first, *others = (_vectors(part, fitted.encode(texts, None)) for texts in forms)
    return unit_rows(sum(others, first))


def _assign(model: Transformer, head: Affine) -> None:
    last = cast(Linear, last_layer(model))
    for parameter, value in zip(last.parameters().values(), head, strict=True):
        parameter.value = asmatrix(value, last.dtype)
