"""From texts to labels."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

from fwmatrix import Generator, Matrix, to_numpy
from fwmatrix.typing import Array
from transformer.core import FilePath, Json, Label, check_choice, check_sizes
from transformer.models.bert import Bert
from transformer.pretrained.encoders import missing_head
from transformer.pretrained.folder import Folder
from transformer.text.inputs import as_texts
from transformer.text.label_names import Named, checked_names
from transformer.training import Plan, RowBatches, example_weights, hold_out

from .classifier_checkpoints import checkpoint_files, read_classifier, read_named_classifier
from .classifier_heads import (
    Examples,
    classes_among,
    need_peaks,
    ngram_classifier,
    suits_own_head,
    with_new_head,
)
from .classifier_methods import method_for
from .estimator import WeightRouting, not_fitted
from .fitted_classifier import FittedClassifier
from .labels import (
    class_weights,
    indicator_width,
    label_array,
    labelled_examples,
    numbered,
    plain_names,
    respelled,
    weighted_examples,
    weighted_objective,
)
from .report import Report
from .trainable import TrainableTask

Same = TypeVar("Same", bound="TextClassifier")
Labels: TypeAlias = Iterable[Label] | Iterable[Iterable[Label]]


@dataclass(kw_only=True, eq=False, repr=False)
class TextClassifier(TrainableTask[FittedClassifier], WeightRouting):
    """Learns to label texts, with a small transformer over words and their character n-grams.

    It is a scikit-learn classifier. A long text is read in windows, unless `max_seq_len` says where
    to cut it. Its `pooling` is the "mean" of the words, or their "peak" if `fit` finds that long
    texts turn on one clue each. A `fit` learns its texts' `max_features` most frequent words,
    n-grams and word pairs. `epochs` is 3 by default, or for a small set, enough to make 150 steps.
    `class_weight` is a dict by label, or "balanced" to make rare labels count as much as others.

    With `from_pretrained`, the sizes and the tokens are the checkpoint's, and it also reads pairs
    of texts. `fit` trains a new head, and the encoder too unless `freeze_encoder` is set. The head
    starts from the mean vector of each class's texts and name. With 1,000 texts a class, with pairs
    or with `pooling="first"`, it is the head that `transformers` has.

    `labels` is a list of names, or a dict with a description of each label. On a sentence encoder
    or an NLI model, it makes a classifier that needs no `fit`.

    >>> texts, labels = ["good film", "great plot", "bad film", "dull plot"], ["+", "+", "-", "-"]
    >>> classifier = TextClassifier(seed=0).fit(texts, labels, verbose=False)
    >>> classifier.predict(["Great!", "so dull"]).tolist()
    ['+', '-']
    """

    _MODEL_OPTIONS = (*TrainableTask._MODEL_OPTIONS, "labels")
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
    labels: Named | None = None

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, plain_names(value) if name == "labels" else value)

    def set_params(self: Same, **params: Any) -> Same:
        """Change the constructor's keywords. Those of training count from the next `fit`.

        One that concerns the model, such as `labels`, acts at once, or nothing is changed.
        """
        named = {"labels": plain_names(params["labels"])} if "labels" in params else {}
        return super().set_params(**params | named)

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
        `minutes`, the schedule is hurried so that its steps take no longer.
        """
        with self._job(checkpoint, distributed, verbose, minutes) as job:
            self._check_method(warm_start, lora)
            cut_at = job.choose("cut_at", self.max_seq_len, None)
            kept = self._fitted if self._keeps_head(self._fitted, warm_start) else None
            labels = list(labels) if isinstance(labels, Iterator) else labels
            columns = kept.columns if kept else indicator_width(labels)
            texts, rows, weights = weighted_examples(texts, labels, sample_weight, columns)
            rows = respelled(rows, kept.labels if kept else ())
            # Split first, so that the vocabulary owes nothing to the texts held out.
            read = partial(labelled_examples, columns=columns)
            (texts, rows, weights), held_out = hold_out(
                (texts, rows, weights), validation, job.generator, read, rows
            )
            is_new = False  # whether the head is

            def prepare(base: FittedClassifier | None) -> FittedClassifier:
                nonlocal is_new
                if base is None or not self._keeps_head(base, warm_start):
                    is_new = True
                    base = self._with_new_head(base, (texts, rows), columns, cut_at, job.generator)
                return base.with_words(texts, self.max_features, cut_at)

            start = self._start(job, [*texts, *rows], warm_start, lora, prepare)
            method = method_for(start, self.freeze_encoder, self.pooling)
            rows, several = respelled(rows, start.labels), start.model.multilabel
            y = numbered(rows, start.labels, several, "label")
            held_y = held_out and numbered(held_out[1], start.labels, several, "validation label")
            x = start.encode(texts + (held_out[0] if held_out else []), cut_at)
            part, x = method.trained_part(start, x)
            by_class = class_weights(self.class_weight, rows, start.labels)
            objective, weights = weighted_objective(
                y, len(start.labels), by_class, weights, self.label_smoothing, method.margin
            )
            examples = Examples(part, (x[: len(y)], y, weights), objective, self.labels)
            if is_new:
                method.start_head(start, examples)
            finishes = job.choose("new_head", None, is_new)  # as the job's first run found
            batches = RowBatches(x[: len(y)], y, self.batch_size, weights=weights)
            usual = method.defaults(examples, batches.count)
            epochs, rate = self._schedule(job, epochs, lora, usual, batches.count)
            plan = Plan(
                batches=batches,
                held_out=held_out and RowBatches(x[len(y) :], held_y, self.batch_size),
                optimizer=method.optimizer(rate, epochs * batches.count, weights),
                shuffler=Generator(job.generator), epochs=epochs, minutes=minutes,
                objective=objective,
                finish=partial(method.finish_head, start, examples) if finishes else None,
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
        probs = self._probabilities(texts)
        return self._value.chosen(probs, threshold, unknown), probs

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
        texts, labels, weights = weighted_examples(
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

    def _check_method(self, warm_start: bool | None, lora: int | None) -> None:
        if self.freeze_encoder and lora is not None:
            raise ValueError("lora changes the encoder, and freeze_encoder keeps it; choose one")
        if warm_start and self._fitted is not None:
            has_encoder = isinstance(self._fitted.model, Bert)
        else:
            has_encoder = self.pretrained is not None
        asked = {
            "freeze_encoder": self.freeze_encoder,
            'pooling="first"': self.pooling == "first",
            "labels=": self.labels is not None,
        }
        if not has_encoder and (name := next(filter(asked.get, asked), None)):
            raise ValueError(f"{name} is for a published encoder; see from_pretrained")

    def _keeps_head(self, base: FittedClassifier | None, warm_start: bool | None) -> bool:
        """One that `labels` made has learned nothing yet, so there is nothing to go on from."""
        if not (warm_start and base and base.labels):
            return False
        return self.labels is None or not base.is_published

    def _with_new_head(
        self,
        base: FittedClassifier | None,
        examples: tuple[list[Any], list[Any]],
        columns: int,
        cut_at: int | None,
        seed: Generator,
    ) -> FittedClassifier:
        """For these examples, or an indicator's `columns`. With no base, the whole model is new."""
        texts, rows = examples
        classes = classes_among(rows, columns) if self.labels is None else sorted(self.labels)
        if columns and classes != list(range(columns)):
            raise ValueError(
                f"rows of 0 and 1 number their labels from 0 to {columns - 1}, so labels= must be "
                "a dict from those numbers to descriptions"
            )
        if base is None:
            new = ngram_classifier(self.get_params(), len(classes), seed)
            has_peaks = self._pooling(texts, rows, cut_at) == "peak"
            base = replace(new, labels=classes, span=int(has_peaks))
        elif self.labels is None or not base.hypotheses:
            pooling = self._pooling(texts, rows, cut_at)
            is_open = not (pooling or self.freeze_encoder or self.labels)
            pooling = "first" if is_open and suits_own_head(base, texts, len(classes)) else pooling
            base = self._with_source(base) if pooling == "first" else base
            base = with_new_head(base, classes, pooling, seed)
        base.model.multilabel = isinstance(rows[0], list)
        return replace(base, columns=columns)

    def _pooling(self, texts: list[Any], labels: list[Any], cut_at: int | None) -> str | None:
        """The one that was asked for, or that long texts call for."""
        if self.pooling or cut_at:
            return self.pooling
        return "peak" if need_peaks(texts, labels) else None

    def _token_counts(self, texts: list[Any]) -> list[int]:
        """An NLI model reads a text beside each hypothesis."""
        count, asked = super()._token_counts, self._value.hypotheses
        if not asked:
            return count(texts)
        return [sum(count([(text, each) for each in asked])) for text in as_texts(texts)]

    def _adapted(self, fitted: FittedClassifier, changed: set[str]) -> FittedClassifier:
        if "labels" not in changed:
            return super()._adapted(fitted, changed)
        if not fitted.is_published:
            raise ValueError(
                "labels cannot change, as this classifier was trained on its own; make another "
                "with from_pretrained"
            )
        return self._published(self.precision)

    def _check_options(self) -> None:
        super()._check_options()
        check_sizes(max_features=self.max_features, batch_size=self.batch_size)
        check_choice("pooling", self.pooling or "mean", ("first", "mean", "peak"))
        if self.labels is not None:
            checked_names(self.labels)

    def _read(self, folder: Folder, precision: str) -> FittedClassifier:
        if self.labels is None:
            return read_classifier(folder, precision, self.max_seq_len)
        return read_named_classifier(folder, precision, self.max_seq_len, self.labels)

    def _files(self, fitted: FittedClassifier) -> Json:
        return checkpoint_files(fitted)
