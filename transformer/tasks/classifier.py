"""From texts to labels."""

import math
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any

from fwmatrix import Generator, Matrix, to_numpy
from transformer.core.checks import Seed, check_choice, check_precision, check_sizes, warn
from transformer.layers.linear import Linear
from transformer.models.bert import Bert, Probe
from transformer.models.subword import SubwordClassifier
from transformer.pretrained.encoders import (
    TEXTS,
    encoder_files,
    load_encoder,
    missing_head,
    read_labels,
    set_new_head,
)
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import encoder_folder, sentence_files
from transformer.pretrained.tokenizer import restored_encoder_input
from transformer.text.encoder_input import EncoderInput
from transformer.text.inputs import as_texts, as_texts_or_pairs
from transformer.text.subwords import SubwordVocabulary
from transformer.training.data import RowBatches, hold_out, paired_rows
from transformer.training.job import Job
from transformer.training.loop import Plan
from transformer.training.losses import Objective, example_weights
from transformer.training.monitoring import check_minutes
from transformer.training.optimizers import Adam
from transformer.training.schedules import LinearDecay

from .conventions import WeightRouting, not_fitted, tags
from .encoder_task import tuning_optimizer, tuning_rate
from .estimator import finite
from .labels import class_weights, every_label, label_array, labelled_examples, margins, numbered
from .published import Published
from .report import Report

# For each way to train. A small set reaches the fewest steps by more epochs.
DEFAULTS: dict[str, dict[str, Any]] = {  # more epochs only teach a new model the texts by heart
    "new": {"lr": 1e-3, "epochs": 3, "fewest_steps": 150, "margin": 0.5},
    "tuned": {"epochs": 2, "fewest_steps": 60, "margin": 0.5},
    "frozen": {"lr": 1e-2, "epochs": 10, "fewest_steps": 500, "margin": 0.25},
}
NEW_MAX_SEQ_LEN = 256
MULTI_LABEL = "multi_label_classification"  # a checkpoint's problem_type


class TextClassifier(Published, WeightRouting):
    """Learns to label texts, with a small transformer over words and their character n-grams.

    It is a scikit-learn classifier. Only the first `max_seq_len` words and punctuation marks of a
    text are read, and only the `max_features` most frequent words, n-grams and word pairs are
    kept. `epochs` is 3 by default, or for a small set, enough to make 150 steps.
    `class_weight` is a dict by label, or "balanced" to make rare labels count as much as others.

    With `from_pretrained`, the sizes and the tokens are the checkpoint's. `fit` then trains a new
    head, and the encoder too unless `freeze_encoder` is set. Options left as None have their own
    default for each of these cases: the head's `pooling` is the "first" token, as in
    `transformers`, or over a frozen encoder the "mean". Such a model also reads pairs of texts. A
    published head has its own order of `classes_`, unless `sort_classes` is set, as scikit-learn's
    scorers need.

    >>> texts, labels = ["good film", "great plot", "bad film", "dull plot"], ["+", "+", "-", "-"]
    >>> classifier = TextClassifier(seed=0).fit(texts, labels, verbose=False)
    >>> classifier.predict(["Great!", "so dull"]).tolist()
    ['+', '-']
    """

    classes_: Any
    _reader: Any  # from texts to the model's rows
    _LIVE = (*Published._LIVE, "max_seq_len", "sort_classes")

    def __init__(
        self,
        *,
        num_layers: int = 1,
        d_model: int = 64,
        n_heads: int = 2,
        d_ff: int = 64,
        dropout: float = 0.1,
        max_seq_len: int | None = None,
        max_features: int = 200_000,
        epochs: int | None = None,
        batch_size: int = 32,
        lr: float | None = None,
        label_smoothing: float = 0.1,
        class_weight: str | Mapping[Any, float] | None = None,
        pretrained: str | None = None,
        revision: str | None = None,
        freeze_encoder: bool = False,
        pooling: str | None = None,
        sort_classes: bool = False,
        precision: str = "float32",
        seed: Seed = None,
        verbose: bool = True,
    ) -> None:
        self.num_layers, self.d_model, self.n_heads, self.d_ff = num_layers, d_model, n_heads, d_ff
        self.dropout, self.max_seq_len, self.max_features = dropout, max_seq_len, max_features
        self.epochs, self.batch_size, self.lr = epochs, batch_size, lr
        self.label_smoothing, self.seed, self.verbose = label_smoothing, seed, verbose
        self.pretrained, self.revision, self.freeze_encoder = pretrained, revision, freeze_encoder
        self.class_weight, self.sort_classes, self.precision = class_weight, sort_classes, precision
        self.pooling = pooling

    def fit(
        self,
        texts: Iterable[str],
        labels: Iterable[Any],
        sample_weight: Iterable[float] | None = None,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        lora: int | None = None,
        validation: float | tuple[Iterable[str], Iterable[Any]] | None = None,
        warm_start: bool | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "TextClassifier":
        """Train afresh, from the published weights, or with `warm_start` from the present ones.

        Labels are all strings or all integers; for several to a text, give each text a list.
        `validation` is a pair (texts, labels), or the fraction of each class to hold out. It is
        scored after each epoch, into `history_`. `checkpoint` and `distributed` are `Model.fit`'s.

        With `lora`, only the head and adapters of that rank are trained, and then merged. With
        `minutes`, the schedule is hurried so that training takes no longer.
        """
        with self._job(checkpoint, distributed, verbose) as job:
            check_minutes(minutes)
            self._check_options(lora)
            columns = _weighted_examples(texts, labels, sample_weight)
            # Split first, so that the vocabulary owes nothing to the texts held out.
            split = hold_out(columns, validation, job.generator, labelled_examples, columns[1])
            self._fit(job, *split, minutes, epochs, lora, warm_start)
        return self

    def _fit(
        self,
        job: Job,
        examples: Any,
        held_out: Any,
        minutes: Any,
        epochs: Any,
        lora: Any,
        warm_start: Any,
    ) -> None:
        (texts, labels, weights), count = examples, len(examples[0])
        twin = self._to_train(warm_start, job, self.dropout, lora)
        model, reader, classes = self._start(job, twin, texts, labels, warm_start)
        y = numbered(labels, classes, model.multilabel, "label")
        held_y = held_out and numbered(held_out[1], classes, model.multilabel, "validation label")
        x = reader.encode(_readable(texts + (held_out[0] if held_out else []), model))

        trained, way = model, "tuned" if isinstance(model, Bert) else "new"
        body = [p for name, p in model.parameters().items() if not name.startswith("projection.")]
        if self.freeze_encoder or not any(p.trainable for p in body):  # as after a frozen fit
            for parameter in body:
                parameter.trainable = not self.freeze_encoder
        if self.freeze_encoder:
            trained, way = Probe(model, x), "frozen"
            x = list(enumerate(x))  # the ids stay, so that a checkpoint can tell other texts
        by_class = class_weights(self.class_weight, labels, classes)
        if model.multilabel:
            objective = Objective("binary_cross_entropy", self.label_smoothing, by_class)
            weights = example_weights(y, None, weights)
        else:
            weights = example_weights(y, by_class and dict(enumerate(by_class)), weights)
            offsets = weights and margins(y, weights, len(classes), DEFAULTS[way]["margin"])
            objective = Objective(label_smoothing=self.label_smoothing, offsets=offsets)
        epochs, optimizer = self._plan(way, count, epochs, model, lora)
        if weights and way == "frozen":
            # Uneven weights leave fewer texts that count, and a head would fit their noise.
            added_variance = (sum(weight**2 for weight in weights) - count) / count**2
            optimizer.weight_decay += min(400 * max(added_variance, 0), 3)
        plan = Plan(
            batches=RowBatches(x[:count], y, self.batch_size, weights=weights),
            held_out=held_out and RowBatches(x[count:], held_y, self.batch_size),
            optimizer=optimizer, shuffler=Generator(job.generator), epochs=epochs,
            minutes=minutes, objective=objective,
        )  # fmt: skip
        learned = {"_model": model, "_reader": reader, "classes_": label_array(classes)}
        self._tune(plan, job, twin, lora, part=trained, **learned)

    def predict(
        self, texts: Iterable[str], *, threshold: float | None = None, unknown: Any = None
    ) -> Any:
        """An ndarray of the likeliest labels, with `unknown` for each that is below `threshold`.

        With several labels, each text gets the list of those that reach `threshold`, 0.5 by
        default; if that is none, and `unknown` is given, the list holds it.
        """
        return self._predict(texts, threshold, unknown)[0]

    def _predict(
        self, texts: Iterable[str], threshold: float | None = None, unknown: Any = None
    ) -> tuple[Any, Matrix]:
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
        best = probs.argmax(axis=1)
        if threshold is None:
            return self.classes_[best], probs
        chosen = [i if probs[row, i] >= threshold else -1 for row, i in enumerate(best)]
        return label_array([*classes, unknown])[chosen], probs

    def predict_proba(self, texts: Iterable[str]) -> Any:
        """An ndarray with a row for each text and a column for each of `classes_`."""
        return to_numpy(self._probabilities(texts))

    def score(
        self,
        texts: Iterable[str],
        labels: Iterable[Any],
        sample_weight: Iterable[float] | None = None,
    ) -> float:
        """The share of the texts that get their label, or exactly their set of labels."""
        texts, labels, weights = _weighted_examples(texts, labels, sample_weight)
        pairs = zip(labels, self._answers(texts, labels), strict=True)
        right = [
            {*true} == {*given} if isinstance(true, list) else true == given
            for true, given in pairs
        ]
        weights = example_weights(right, None, weights) or [1] * len(right)
        return float(sum(map(operator.mul, right, weights)) / len(right))

    def report(self, texts: Iterable[str], labels: Iterable[Any], **options: Any) -> Report:
        """Precision, recall, F1 and the confusion matrix, to print or plot. It takes `predict`'s
        `threshold` and `unknown`."""
        texts, labels = labelled_examples(texts, labels)
        predicted = self._answers(texts, labels, **options)
        return Report(self.classes_.tolist(), labels, predicted)

    def attention_weights(self, text: str) -> tuple[list[str], list[Matrix]]:
        """The words that were read, and for each layer a (heads, words, words) Matrix."""
        model = self.model
        (row,) = self._reader.encode(as_texts([text], name="text"))
        return self._reader.words(text), model.attention_weights(row)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        return tags("classifier")

    def _check_options(self, lora: int | None = None) -> None:
        check_precision(self.precision)
        check_sizes(max_features=self.max_features, batch_size=self.batch_size)
        if self.max_seq_len is not None:
            check_sizes(max_seq_len=self.max_seq_len)
        for name in ("freeze_encoder", "pooling"):
            if getattr(self, name) and self.pretrained is None:
                raise ValueError(f"{name} is for a published encoder; see from_pretrained")
        check_choice("pooling", self.pooling or "mean", ("first", "mean"))
        if self.freeze_encoder and lora is not None:
            raise ValueError("lora changes the encoder, and freeze_encoder keeps it; choose one")

    def _apply(self, changed: set[str]) -> None:
        model: Any = self._model
        if self._loaded_as is None and "max_seq_len" in changed:
            check_sizes(max_seq_len=(limit := self.max_seq_len or model.max_seq_len))
            if limit <= model.max_seq_len:
                self._reader, changed = self._reader.cut_to(limit), changed - {"max_seq_len"}
        if self._loaded_as is None and self.classes_.tolist() == sorted(self.classes_.tolist()):
            changed = changed - {"sort_classes"}
        super()._apply(changed)

    def _answers(self, texts: list[str], labels: list[Any], **options: Any) -> list[Any]:
        """`predict` as a list, once these labels are known to be comparable with it."""
        predicted, ours = self.predict(texts, **options), self.classes_.tolist()[0]
        theirs = next(iter(every_label(labels)), ours)
        if isinstance(labels[0], list) != isinstance(predicted, list):
            ours, theirs = [ours] if isinstance(predicted, list) else ours, labels[0]
        elif isinstance(theirs, str) == isinstance(ours, str):
            return predicted if isinstance(predicted, list) else list(predicted.tolist())
        raise TypeError(f"the labels are like {theirs!r}, but it was trained on ones like {ours!r}")

    def _start(self, job: Job, twin: Any, texts: Any, labels: Any, warm_start: Any) -> Any:
        """The model to train, what turns texts into its rows, and its classes."""
        classes, several = sorted(set(every_label(labels))), isinstance(labels[0], list)
        goes_on = warm_start and hasattr(self, "classes_")
        if len(classes) < 2 - several and not goes_on:
            cause = f"every label is {classes[0]!r}" if classes else "no text has a label"
            raise ValueError(f"{cause}: a single class leaves no choice")
        if twin:
            if goes_on:
                return twin.model, twin._reader, twin.classes_.tolist()
            self._set_new_head(twin, len(classes), job)
            twin.model.multilabel = several
            return twin.model, twin._reader, classes
        limit = self.max_seq_len or NEW_MAX_SEQ_LEN
        vocabulary = SubwordVocabulary.learn(as_texts(texts), self.max_features, limit)
        if not vocabulary.features:
            raise ValueError("every text is empty, so there is nothing to learn from")
        model = SubwordClassifier(
            self.num_layers, self.d_model, self.n_heads, len(vocabulary.features), limit,
            len(classes), multilabel=several, d_ff=self.d_ff, dropout=self.dropout,
            seed=job.generator,
        )  # fmt: skip
        return model, vocabulary, classes

    def _set_new_head(self, twin: "TextClassifier", count: int, job: Job) -> None:
        # The first release's jobs all have the mean, and its files have no source.
        had_mean = job.saved is not None and "projection.weight" in job.saved.weights
        pooling = self.pooling or ("mean" if self.freeze_encoder or had_mean else "first")
        if pooling == "mean":
            twin.model.set_head(
                "mean", Linear(twin.model.d_model, count, seed=job.generator), count
            )
        else:
            twin._source = twin._source or twin._source_again()
            set_new_head(twin.model, twin._source, TEXTS, count, job.generator)

    def _plan(self, way: str, count: int, epochs: Any, model: Any, lora: Any) -> tuple[int, Adam]:
        defaults, batches = DEFAULTS[way], math.ceil(count / self.batch_size)
        epochs = self._epochs(epochs, defaults["epochs"], defaults["fewest_steps"], batches)
        rate, steps = (
            self._rate(defaults.get("lr", tuning_rate(model.d_model)), lora),
            epochs * batches,
        )
        if way == "new":  # a rare feature's momentum would be long stale
            return epochs, Adam(LinearDecay(rate, steps, warmup_steps=steps // 10), beta1=0.0)
        return epochs, tuning_optimizer(rate, steps)

    def _read(self, folder: Folder) -> Folder:
        self._check_options()
        folder = encoder_folder(folder)
        problem, count = folder.config.get("problem_type"), len(read_labels(folder, TEXTS))
        if count and (problem == "regression" or (count == 1 and problem != MULTI_LABEL)):
            setting = ("problem_type", problem) if count > 1 else ("num_labels", count)
            raise ValueError(
                f"{folder.name} has {setting[0]} = {setting[1]!r}, so it gives scores and not "
                "classes; open it with CrossEncoder"
            )
        model, self._reader, labels = load_encoder(folder, self.precision, TEXTS, self.max_seq_len)
        self._model, model.multilabel = model, bool(labels) and problem == MULTI_LABEL
        vars(self).pop("classes_", None)
        if labels and self.sort_classes:
            order = sorted(range(len(labels)), key=labels.__getitem__)
            for parameter in model.projection.linear2.parameters().values():
                parameter.value = parameter.value.take(order, axis=-1)
        if labels:
            self.classes_ = label_array(sorted(labels) if self.sort_classes else labels)
        return folder

    def _files(self, model: Any, source: dict[str, Any]) -> dict[str, Any]:
        labels = self.classes_.tolist() if hasattr(self, "classes_") else []
        if not labels or model.pooling.mode == "first":
            problem = MULTI_LABEL if model.multilabel else None
            return encoder_files(model, self._reader, source, TEXTS, labels, problem_type=problem)
        warn(
            "transformers has no head for the mean of the tokens, so this folder is for "
            "sentence-transformers, whose encode gives the logits. For a classifier that "
            'transformers opens, fit with pooling="first"'
        )
        files = encoder_files(
            model, self._reader, source, id2label=dict(enumerate(map(str, labels)))
        )
        return files | sentence_files(model, {}, self._reader.limit, False, True)

    def _probabilities(self, texts: Iterable[str]) -> Matrix:
        model = self.model
        if not hasattr(self, "classes_"):
            raise not_fitted(missing_head(self.pretrained, self._source, "classification"))
        predict = model.classify if isinstance(model, Bert) else model.predict
        return finite(predict(self._reader.encode(_readable(texts, model))))

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        state["classes"] = self.classes_.tolist() if hasattr(self, "classes_") else []
        if isinstance(self._reader, EncoderInput):
            return state | {"tokenizer": self._reader.to_json()}
        if self._reader.max_words < self.model.max_seq_len:
            state["max_words"] = self._reader.max_words
        return state | {"features": self._reader.features}

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        model = self.model
        if "tokenizer" in state:
            self._reader = restored_encoder_input(state["tokenizer"], self._source)
        elif len(state["features"]) == model.vocab_size:
            self._reader = SubwordVocabulary(
                state["features"], state.get("max_words", model.max_seq_len)
            )
        else:
            raise ValueError("its features do not fit its model")
        if model.projection is not None:
            if len(state["classes"]) != model.num_classes:
                raise ValueError("its classes do not fit its model")
            self.classes_ = label_array(state["classes"])


def _readable(texts: Any, model: Any) -> list[Any]:
    """Only a published encoder reads pairs."""
    return as_texts_or_pairs(texts) if isinstance(model, Bert) else as_texts(texts)


def _weighted_examples(texts: Any, labels: Any, weights: Any) -> tuple[Any, Any, Any]:
    texts, labels = labelled_examples(texts, labels)
    if weights is not None:
        weights = paired_rows(labels, weights, ("labels", "sample_weight"))[1]
    return texts, labels, weights
