"""From texts to labels."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, cast

from fwmatrix import Generator, Matrix, to_numpy
from fwmatrix.typing import Array
from transformer.core import FilePath, Json, Label, check_choice, check_sizes
from transformer.layers import Linear, Pooling
from transformer.models.bert import Bert, Head
from transformer.pretrained.encoders import (
    MULTI_LABEL,
    classifier_files,
    load_encoder,
    missing_head,
    new_head,
    own_settings,
    read_labels,
)
from transformer.pretrained.family import TEXTS
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import encoder_folder
from transformer.text.clues import turn_on_clues
from transformer.text.encoder_tokenizer import EncoderTokenizer
from transformer.text.ngrams import NgramTokenizer
from transformer.training import (
    Column,
    Objective,
    Plan,
    RowBatches,
    check_minutes,
    example_weights,
    hold_out,
    paired_rows,
)

from .classifier_methods import FineTuning, FromScratch, LinearProbing, ngram_classifier
from .estimator import WeightRouting, not_fitted
from .fitted_classifier import FittedClassifier
from .labels import (
    class_weights,
    every_label,
    indicator_width,
    label_array,
    labelled_examples,
    margins,
    numbered,
    respelled,
)
from .report import Report
from .trainable import TrainableTask

WINDOW = 256  # the words that a new model reads at once

Labels: TypeAlias = Iterable[Label] | Iterable[Iterable[Label]]


@dataclass(kw_only=True, eq=False, repr=False)
class TextClassifier(TrainableTask[FittedClassifier], WeightRouting):
    """Learns to label texts, with a small transformer over words and their character n-grams.

    It is a scikit-learn classifier. A long text is read in windows, unless `max_seq_len` says where
    to cut it. Its `pooling` is the "mean" of the words, or their "peak" if `fit` finds that long
    texts turn on one clue each. A `fit` learns its texts' `max_features` most frequent words,
    n-grams and word pairs. `epochs` is 3 by default, or for a small set, enough to make 150 steps.
    `class_weight` is a dict by label, or "balanced" to make rare labels count as much as others.

    With `from_pretrained`, the sizes and the tokens are the checkpoint's. `fit` then trains a new
    head, and the encoder too unless `freeze_encoder` is set. Options left as None have their own
    default for each of these cases: in place of the mean, a tuned encoder's head reads the "first"
    token, as in `transformers`. Such a model also reads pairs of texts.

    >>> texts, labels = ["good film", "great plot", "bad film", "dull plot"], ["+", "+", "-", "-"]
    >>> classifier = TextClassifier(seed=0).fit(texts, labels, verbose=False)
    >>> classifier.predict(["Great!", "so dull"]).tolist()
    ['+', '-']
    """

    _FITTED, _KIND = FittedClassifier, "classifier"

    num_layers: int = 1
    d_model: int = 64
    n_heads: int = 2
    d_ff: int = 64
    max_features: int = 200_000
    batch_size: int = 32
    label_smoothing: float = 0.1
    class_weight: str | Mapping[Label, float] | None = None
    freeze_encoder: bool = False
    pooling: str | None = None

    @property
    def classes_(self) -> Array:
        """The labels, sorted."""
        return label_array(sorted(self._with_head().labels))

    def fit(
        self,
        texts: Iterable[str],
        labels: Labels,
        sample_weight: Iterable[float] | None = None,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        lora: int | None = None,
        validation: float | tuple[Iterable[str], Labels] | None = None,
        warm_start: bool | None = None,
        checkpoint: FilePath | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "TextClassifier":
        """Train afresh, from the published weights, or with `warm_start` from the present ones.

        Labels are all strings or all integers; for several to a text, give each text a list, or a
        row of 0 and 1 with a column for each label.
        `validation` is a pair (texts, labels), or the fraction of each class to hold out. It is
        scored after each epoch, into `history_`. `checkpoint` and `distributed` are `Model.fit`'s.

        With `lora`, only the head and adapters of that rank are trained, and then merged. With
        `minutes`, the schedule is hurried so that training takes no longer.
        """
        with self._job(checkpoint, distributed, verbose) as job:
            check_minutes(minutes)
            if self.freeze_encoder and lora is not None:
                raise ValueError(
                    "lora changes the encoder, and freeze_encoder keeps it; choose one"
                )
            method, cut_at = self._method(warm_start), job.choose("cut_at", self.max_seq_len, None)
            kept = self._fitted if warm_start and self.__sklearn_is_fitted__() else None
            labels = list(labels) if isinstance(labels, Iterator) else labels
            columns = kept.columns if kept else indicator_width(labels)
            texts, rows, weights = _weighted_examples(texts, labels, sample_weight, columns)
            rows = respelled(rows, kept.labels if kept else ())
            # Split first, so that the vocabulary owes nothing to the texts held out.
            read = partial(labelled_examples, columns=columns)
            (texts, rows, weights), held_out = hold_out(
                (texts, rows, weights), validation, job.generator, read, rows
            )

            def prepare(base: FittedClassifier | None) -> FittedClassifier:
                if not (warm_start and base and base.labels):
                    pooling = self._pooling(texts, rows, cut_at) or method.pooling
                    base = self._with_new_head(base, rows, columns, pooling, job.generator)
                    base = replace(base, span=method.span if pooling == "peak" else 0)
                return base.with_words(texts, self.max_features, cut_at)

            start = self._start(job, [*texts, *rows], warm_start, lora, prepare)
            rows, several = respelled(rows, start.labels), start.model.multilabel
            y = numbered(rows, start.labels, several, "label")
            held_y = held_out and numbered(held_out[1], start.labels, several, "validation label")
            x = start.encode(texts + (held_out[0] if held_out else []), cut_at)
            part, x = method.trained_part(start.model, x, start.span)
            objective, weights = self._objective(start, rows, y, weights, method.margin)
            if job.saved is None and not kept:
                data = x[: len(y)], y, weights
                method.start_head(start.model, start.span, data, objective)
            batches = RowBatches(x[: len(y)], y, self.batch_size, weights=weights)
            epochs, rate = self._schedule(
                job, epochs, lora, method.defaults(start.model), batches.count
            )
            plan = Plan(
                batches=batches,
                held_out=held_out and RowBatches(x[len(y) :], held_y, self.batch_size),
                optimizer=method.optimizer(rate, epochs * batches.count, weights),
                shuffler=Generator(job.generator), epochs=epochs, minutes=minutes,
                objective=objective,
            )  # fmt: skip
            self._train(job, start, plan, part)
        return self

    def predict(
        self, texts: Iterable[str], *, threshold: float | None = None, unknown: object = None
    ) -> Any:
        """An ndarray of the likeliest labels, with `unknown` for each that is below `threshold`.

        With several labels, each text gets the list of those that reach `threshold`, 0.5 by
        default; if that is none, and `unknown` is given, the list holds it. If it was trained on
        rows of 0 and 1, it gives an ndarray of those.
        """
        labels = self._predict(texts, threshold, unknown)[0]
        if not (columns := self._value.columns):
            return labels
        if unknown is not None:
            raise ValueError("rows of 0 and 1 have no place for unknown; a row of zeros says that")
        marks = [[column in row for column in range(columns)] for row in labels]
        return to_numpy(marks, int).reshape(-1, columns)

    def _predict(
        self, texts: Iterable[str], threshold: float | None = None, unknown: object = None
    ) -> tuple[Array | list[list[object]], Matrix]:
        """The labels, and the probabilities that they were chosen from."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"threshold is a probability, from 0 to 1, and not {threshold}")
        probs, classes = self._probabilities(texts), self.classes_.tolist()
        if self.model.multilabel:
            least = 0.5 if threshold is None else threshold
            fallback = [] if unknown is None else [unknown]
            found = (
                [c for c, p in zip(classes, row.tolist(), strict=True) if p >= least]
                for row in probs
            )
            return [labels or fallback.copy() for labels in found], probs
        if threshold is None and unknown is not None:
            raise ValueError("unknown is the label for what is below a threshold; give threshold=")
        best = probs.argmax(axis=1).tolist()
        if threshold is None:
            return self.classes_[best], probs
        chosen = [i if probs[row, i] >= threshold else -1 for row, i in enumerate(best)]
        return label_array([*classes, unknown])[chosen], probs

    def predict_proba(self, texts: Iterable[str]) -> Array:
        """An ndarray with a row for each text and a column for each of `classes_`."""
        return to_numpy(self._probabilities(texts))

    def score(
        self,
        texts: Iterable[str],
        labels: Labels,
        sample_weight: Iterable[float] | None = None,
    ) -> float:
        """The share of the texts that get their label, or exactly their set of labels."""
        texts, labels, weights = _weighted_examples(
            texts, labels, sample_weight, self._with_head().columns
        )
        pairs = zip(*self._compared(texts, labels), strict=True)
        right = [
            {*true} == {*given} if isinstance(true, list) else true == given
            for true, given in pairs
        ]
        weights = example_weights(right, None, weights) or [1] * len(right)
        return float(sum(map(operator.mul, right, weights)) / len(right))

    def report(self, texts: Iterable[str], labels: Labels, **options: Any) -> Report:
        """Precision, recall, F1 and the confusion matrix, to print or plot. It takes `predict`'s
        `threshold` and `unknown`."""
        examples = labelled_examples(texts, labels, columns=self._with_head().columns)
        return Report(self.classes_.tolist(), *self._compared(*examples, **options))

    def attention_weights(self, text: str) -> tuple[list[str], list[Matrix]]:
        """The words that were read, and for each layer a (heads, words, words) Matrix."""
        return self._value.attention_weights(text, self.max_seq_len)

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._fitted and self._fitted.labels)

    def _with_head(self) -> FittedClassifier:
        if not (fitted := self._value).labels:
            raise not_fitted(missing_head(self.pretrained, fitted.source, "classification"))
        return fitted

    def _probabilities(self, texts: Iterable[str]) -> Matrix:
        """With the columns of `classes_`."""
        return self._with_head().probabilities(texts, self.max_seq_len)

    def _compared(
        self, texts: list[str], labels: list[Any], **options: Any
    ) -> tuple[list[Any], list[Any]]:
        """The true labels, spelled as the classes are, and the predicted ones."""
        fitted, is_list = self._with_head(), isinstance(labels[0], list)
        if is_list != fitted.model.multilabel:
            ours = fitted.labels[0] if is_list else fitted.labels[:1]
            raise TypeError(
                f"the labels are like {labels[0]!r}, but it was trained on ones like {ours!r}"
            )
        predicted = self._predict(texts, **options)[0]
        fallback = [] if options.get("unknown") is None else [options["unknown"]]
        true = respelled(labels, [*fitted.labels, *fallback], allow_new=True)
        return true, predicted if isinstance(predicted, list) else predicted.tolist()

    def _method(self, warm_start: bool | None) -> FromScratch:
        if warm_start and self._fitted is not None:
            has_encoder = isinstance(self._fitted.model, Bert)
        else:
            has_encoder = self.pretrained is not None
        if not has_encoder and (self.freeze_encoder or self.pooling == "first"):
            name = "freeze_encoder" if self.freeze_encoder else 'pooling="first"'
            raise ValueError(f"{name} is for a published encoder; see from_pretrained")
        return (
            LinearProbing if self.freeze_encoder else FineTuning if has_encoder else FromScratch
        )()

    def _pooling(self, texts: list[Any], labels: list[Any], cut_at: int | None) -> str | None:
        """The one that was asked for, or that long texts call for."""
        if self.pooling or cut_at:
            return self.pooling
        joined = [text if isinstance(text, str) else " ".join(text) for text in texts]
        listed = [own if isinstance(own, list) else [own] for own in labels]
        return "peak" if turn_on_clues(joined, listed, WINDOW) else None

    def _with_new_head(
        self,
        base: FittedClassifier | None,
        labels: list[Any],
        columns: int,
        pooling: str,
        seed: Generator,
    ) -> FittedClassifier:
        """For these labels, or an indicator's `columns`. With no base, the whole model is new."""
        classes: list[Label] = sorted(range(columns) or set(every_label(labels)))
        several = isinstance(labels[0], list)
        if len(classes) < 2 - several:
            cause = f"every label is {classes[0]!r}" if classes else "no text has a label"
            raise ValueError(f"{cause}: a single class leaves no choice")
        if base is None:
            limit = min(self.max_seq_len or WINDOW, WINDOW)
            model = ngram_classifier(self.get_params(), WINDOW, len(classes), several, seed)
            base = FittedClassifier(model=model, tokenizer=NgramTokenizer([], limit))
            return replace(base, labels=classes, columns=columns)
        if pooling != "first":
            head = Head(
                Pooling(), Linear(base.model.d_model, len(classes), seed=seed), len(classes)
            )
        else:
            base = self._with_source(base)
            head = new_head(base.source, TEXTS, len(classes), seed)
        cast(Bert, base.model).set_head(head)
        base.model.multilabel = several
        return replace(base, labels=classes, columns=columns)

    def _objective(
        self,
        start: FittedClassifier,
        labels: list[Any],
        y: Column,
        weights: list[float] | None,
        margin: float,
    ) -> tuple[Objective, list[float] | None]:
        """With each text's weight in it."""
        by_class = class_weights(self.class_weight, labels, start.labels)
        if isinstance(y, Matrix):  # several labels for a text
            objective = Objective("binary_cross_entropy", self.label_smoothing, by_class)
            return objective, example_weights(y, None, weights)
        weights = example_weights(y, dict(enumerate(by_class)) if by_class else None, weights)
        offsets = weights and margins(y, weights, len(start.labels), margin)
        return Objective(label_smoothing=self.label_smoothing, offsets=offsets), weights

    def _check_options(self) -> None:
        super()._check_options()
        check_sizes(max_features=self.max_features, batch_size=self.batch_size)
        check_choice("pooling", self.pooling or "mean", ("first", "mean", "peak"))

    def _read(self, folder: Folder, precision: str) -> FittedClassifier:
        folder = encoder_folder(folder)
        problem, count = folder.config.get("problem_type"), len(read_labels(folder, TEXTS))
        if count and (problem == "regression" or (count == 1 and problem != MULTI_LABEL)):
            setting = ("problem_type", problem) if count > 1 else ("num_labels", count)
            raise ValueError(
                f"{folder.name} has {setting[0]} = {setting[1]!r}, so it gives scores and not "
                "classes; open it with CrossEncoder"
            )
        model, tokenizer, labels = load_encoder(folder, precision, TEXTS, self.max_seq_len)
        model.multilabel = bool(labels) and problem == MULTI_LABEL
        is_indicator = model.multilabel and "indicator" in own_settings(folder.config)
        return FittedClassifier(
            model=model, tokenizer=tokenizer, labels=labels, source=folder.source,
            columns=len(labels) if is_indicator else 0,
        )  # fmt: skip

    def _files(self, fitted: FittedClassifier) -> Json:
        if fitted.span:
            raise ValueError(
                'a checkpoint has no place for pooling="peak", with which this was trained; use '
                'save, or fit again with pooling="first"'
            )
        model, tokenizer = cast(Bert, fitted.model), cast(EncoderTokenizer, fitted.tokenizer)
        labels, indicator = fitted.labels, bool(fitted.columns)
        return classifier_files(model, tokenizer, fitted.source, labels, indicator)


def _weighted_examples(
    texts: Iterable[str], labels: Labels, weights: Iterable[float] | None, columns: int
) -> tuple[list[str], list[Any], list[float] | None]:
    texts, rows = labelled_examples(texts, labels, columns=columns)
    if weights is not None:
        weights = paired_rows(rows, weights, ("labels", "sample_weight"))[1]
    return texts, rows, weights
