"""From texts to labels."""

import math
import numbers
import operator
import os
from collections.abc import Iterable
from typing import Any

from fwmatrix import Generator, Matrix, to_numpy
from transformer.core.checks import Seed, check_precision, check_sizes
from transformer.layers.linear import Linear
from transformer.models.bert import Bert, Probe
from transformer.models.subword import SubwordClassifier
from transformer.pretrained import Folder, load_encoder, load_encoder_input
from transformer.text.inputs import as_texts
from transformer.text.pieces import EncoderInput
from transformer.text.subwords import SubwordVocabulary
from transformer.training.data import RowBatches, paired_rows, stratified_split
from transformer.training.history import History
from transformer.training.job import Job
from transformer.training.loop import Plan
from transformer.training.losses import Objective
from transformer.training.model import as_pair
from transformer.training.optimizers import Adam
from transformer.training.schedules import LinearDecay

from .estimator import NotFittedError
from .published import Published

# For each way to train. A small set reaches the fewest steps by more epochs.
DEFAULTS: dict[str, dict[str, Any]] = {
    "new": {"lr": 1e-3, "epochs": 3, "fewest_steps": 150},  # more only teach it the texts by heart
    "tuned": {"lr": 1e-4, "epochs": 2, "fewest_steps": 60},
    "frozen": {"lr": 1e-2, "epochs": 10, "fewest_steps": 500},
}
NEW_MAX_SEQ_LEN = 256
TUNED_WIDTH = 384  # the rate is for this d_model, and falls in proportion for a wider one

Examples = tuple[list[str], list[Any]]


class TextClassifier(Published):
    """Learns to label texts, with a small transformer over words and their character n-grams.

    It is a scikit-learn classifier. Only the first `max_seq_len` words and punctuation marks of a
    text are read, and only the `max_features` most frequent words, n-grams and word pairs are
    kept. `epochs` is 3 by default, or for a small set, enough to make 150 steps.

    With `from_pretrained`, the sizes and the tokens are the checkpoint's. `fit` then trains a new
    head, and the encoder too unless `freeze_encoder` is set. Options left as None have their own
    default for each of these cases.

    >>> texts, labels = ["good film", "great plot", "bad film", "dull plot"], ["+", "+", "-", "-"]
    >>> classifier = TextClassifier(seed=0).fit(texts, labels, verbose=False)
    >>> classifier.predict(["Great!", "so dull"]).tolist()
    ['+', '-']
    """

    classes_: Any
    _reader: Any  # from texts to the model's rows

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
        pretrained: str | None = None,
        revision: str | None = None,
        freeze_encoder: bool = False,
        precision: str = "float32",
        seed: Seed = None,
        verbose: bool = True,
    ) -> None:
        self.num_layers, self.d_model, self.n_heads, self.d_ff = num_layers, d_model, n_heads, d_ff
        self.dropout, self.max_seq_len, self.max_features = dropout, max_seq_len, max_features
        self.epochs, self.batch_size, self.lr = epochs, batch_size, lr
        self.label_smoothing, self.seed, self.verbose = label_smoothing, seed, verbose
        self.pretrained, self.revision, self.freeze_encoder = pretrained, revision, freeze_encoder
        self.precision = precision

    def fit(
        self,
        texts: Iterable[str],
        labels: Iterable[Any],
        *,
        epochs: int | None = None,
        validation: float | tuple[Iterable[str], Iterable[Any]] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "TextClassifier":
        """Train afresh, or from the published weights. Labels are all strings or all integers.

        `validation` is a pair (texts, labels), or the fraction of each class to hold out. It is
        scored after each epoch, into `history_`. `checkpoint` and `distributed` are `Model.fit`'s.
        """
        with self._job(checkpoint, distributed, verbose) as job:
            self._fit(job, texts, labels, epochs, validation)
        return self

    def _fit(self, job: Job, texts: Any, labels: Any, epochs: int | None, validation: Any) -> None:
        self._check_options()
        generator = job.generator
        examples, held_out = _split(_examples(texts, labels), validation, generator)
        classes = sorted(set(examples[1]))
        if len(classes) < 2:
            raise ValueError(f"every label is {classes[0]!r}: a single class leaves no choice")
        y = _numbered(examples[1] + (held_out[1] if held_out else []), classes)
        model, reader = self._start(examples[0], len(classes), generator)
        x = reader.encode(examples[0] + (held_out[0] if held_out else []))

        trained, way = model, "new" if self.pretrained is None else "tuned"
        if self.freeze_encoder:
            trained, way = Probe(model.embed(x), model.projection), "frozen"
            x = list(enumerate(x))  # the ids stay, so that a checkpoint can tell other texts
            for name, parameter in model.parameters().items():
                parameter.trainable = name.startswith("projection.")
        count = len(examples[0])
        epochs, optimizer = self._plan(way, count, self.epochs if epochs is None else epochs, model)
        plan = Plan(
            batches=RowBatches(x[:count], y[:count], self.batch_size),
            held_out=RowBatches(x[count:], y[count:], self.batch_size) if held_out else None,
            optimizer=optimizer, shuffler=Generator(generator), epochs=epochs,
            objective=Objective(label_smoothing=self.label_smoothing),
        )  # fmt: skip
        learned = {"_reader": reader, "_loaded_as": None, "classes_": _label_array(classes)}
        self._train(plan, job, trained, _model=model, **learned)

    def predict(self, texts: Iterable[str]) -> Any:
        """The likeliest label of each text, in an ndarray."""
        best = self._probabilities(texts).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, texts: Iterable[str]) -> Any:
        """An ndarray with a row for each text and a column for each of `classes_`."""
        return to_numpy(self._probabilities(texts))

    def score(self, texts: Iterable[str], labels: Iterable[Any]) -> float:
        """The share of the texts that get their label."""
        texts, labels = _examples(texts, labels)
        predicted = self.predict(texts).tolist()
        if isinstance(labels[0], str) != isinstance(predicted[0], str):
            raise TypeError(
                f"the labels are like {labels[0]!r}, but it was trained on ones like "
                f"{predicted[0]!r}"
            )
        return float(sum(map(operator.eq, predicted, labels)) / len(labels))

    def attention_weights(self, text: str) -> tuple[list[str], list[Matrix]]:
        """The words that were read, and for each layer a (heads, words, words) Matrix."""
        model = self.model
        (row,) = self._reader.encode(as_texts([text], name="text"))
        return self._reader.words(text), model.attention_weights(row)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags  # its only caller

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(two_d_array=False, string=True),
        )

    def _check_options(self) -> None:
        check_precision(self.precision)
        check_sizes(max_features=self.max_features, batch_size=self.batch_size)
        if self.max_seq_len is not None:
            check_sizes(max_seq_len=self.max_seq_len)
        if self.freeze_encoder and self.pretrained is None:
            raise ValueError("freeze_encoder is for a published encoder; see from_pretrained")

    def _start(self, texts: list[str], num_classes: int, seed: Generator) -> tuple[Any, Any]:
        """The model to train, and what turns texts into its rows."""
        if self.pretrained is not None:
            twin = self._as_published(self.dropout, seed)
            head = Linear(twin.model.d_model, num_classes, seed=seed)
            twin.model.set_head("mean", head, num_classes)
            return twin.model, twin._reader
        limit = self.max_seq_len or NEW_MAX_SEQ_LEN
        vocabulary = SubwordVocabulary.learn(texts, self.max_features, limit)
        if not vocabulary.features:
            raise ValueError("every text is empty, so there is nothing to learn from")
        model = SubwordClassifier(
            self.num_layers, self.d_model, self.n_heads, len(vocabulary.features), limit,
            num_classes, d_ff=self.d_ff, dropout=self.dropout, seed=seed,
        )  # fmt: skip
        return model, vocabulary

    def _plan(self, way: str, count: int, epochs: int | None, model: Any) -> tuple[int, Adam]:
        defaults, batches = DEFAULTS[way], math.ceil(count / self.batch_size)
        if epochs is None:
            epochs = max(defaults["epochs"], math.ceil(defaults["fewest_steps"] / batches))
        check_sizes(epochs=epochs)
        usual = defaults["lr"] * (min(TUNED_WIDTH / model.d_model, 1) if way == "tuned" else 1)
        steps = epochs * batches
        rate = LinearDecay(usual if self.lr is None else self.lr, steps, warmup_steps=steps // 10)
        if way == "new":
            return epochs, Adam(rate, beta1=0.0)  # a rare feature's momentum would be long stale
        return epochs, Adam(rate, weight_decay=0.01, clip_norm=1.0)

    def _read(self, folder: Folder) -> None:
        self._check_options()
        model, labels = load_encoder(folder, self.precision, with_head=True)
        self._model, self._reader = model, load_encoder_input(folder, model, self.max_seq_len)
        self.history_ = History()
        if labels:
            self.classes_ = _label_array(labels)

    def _probabilities(self, texts: Iterable[str]) -> Matrix:
        model = self.model
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"{self.pretrained} has no classification head; call fit first")
        predict = model.classify if isinstance(model, Bert) else model.predict
        return predict(self._reader.encode(as_texts(texts)))

    def _state(self) -> dict[str, Any]:
        state = super()._state() | {"history": self.history_.history}
        state["classes"] = self.classes_.tolist() if hasattr(self, "classes_") else []
        if isinstance(self._reader, EncoderInput):
            return state | {"tokenizer": self._reader.to_json()}
        return state | {"features": self._reader.features}

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        model, self.history_ = self.model, History(state["history"])
        if "tokenizer" in state:
            self._reader = EncoderInput.from_json(state["tokenizer"])
        elif len(state["features"]) == model.vocab_size:
            self._reader = SubwordVocabulary(state["features"], model.max_seq_len)
        else:
            raise ValueError("its features do not fit its model")
        if model.projection is not None:
            if len(state["classes"]) != model.num_classes:
                raise ValueError("its classes do not fit its model")
            self.classes_ = _label_array(state["classes"])


def _examples(texts: Iterable[str], labels: Iterable[Any], prefix: str = "") -> Examples:
    names = f"{prefix}texts", f"{prefix}labels"
    texts, labels = paired_rows(as_texts(texts, name=names[0]), labels, names)
    for row, label in enumerate(labels):
        # pandas turns a column of integers into floats as soon as one is missing.
        if not (isinstance(label, str | int) or (isinstance(label, float) and label.is_integer())):
            raise ValueError(
                f"{names[1]} must be strings or integers, but row {row} (counting from 0) is "
                f"{label!r:.60}"
            )
        if isinstance(label, str) != isinstance(labels[0], str):
            raise ValueError(
                f"{names[1]} mix strings and numbers: row 0 is {labels[0]!r:.60} and row {row} is "
                f"{label!r:.60}"
            )
    return texts, labels


def _split(
    examples: Examples, validation: Any, generator: Generator
) -> tuple[Examples, Examples | None]:
    """Before the vocabulary is learned, so that it owes nothing to the texts held out."""
    if validation is None:
        return examples, None
    if isinstance(validation, numbers.Real):
        return stratified_split(*examples, float(validation), seed=generator)
    return examples, _examples(*as_pair(validation), "validation ")


def _numbered(labels: list[Any], classes: list[Any]) -> list[int]:
    number = {label: i for i, label in enumerate(classes)}
    try:
        return [number[label] for label in labels]
    except KeyError as error:
        raise ValueError(f"the validation label {error} is not among the training labels") from None


def _label_array(classes: list[Any]) -> Any:
    array = to_numpy(classes)
    # NumPy turns a mix of negative and huge integers into floats.
    same = list(map(repr, array.tolist())) == list(map(repr, classes))
    return array if same else to_numpy(classes, dtype=object)
