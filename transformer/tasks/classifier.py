"""From texts to labels."""

import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any

from fwmatrix import Generator, Matrix, to_numpy
from transformer.data import paired_rows, stratified_split
from transformer.history import History
from transformer.layers.module import Seed, check_sizes
from transformer.models.subword import SubwordClassifier
from transformer.optimizers import Adam
from transformer.schedules import LinearDecay
from transformer.text.inputs import as_texts
from transformer.text.subwords import SubwordVocabulary, split
from transformer.training import as_pair

from .estimator import Estimator

EPOCHS = 3  # more only teach it the training texts by heart
FEWEST_STEPS = 150  # which a small set reaches by more epochs

Examples = tuple[list[str], list[Any]]


class TextClassifier(Estimator):
    """Learns to label texts, with a small transformer over words and their character n-grams.

    It is a scikit-learn classifier. Only the first `max_seq_len` words and punctuation marks of a
    text are read, and only the `max_features` most frequent words, n-grams and word pairs are
    kept. `epochs` is 3 by default, or for a small set, enough to make 150 steps.

    >>> texts, labels = ["good film", "great plot", "bad film", "dull plot"], ["+", "+", "-", "-"]
    >>> classifier = TextClassifier(seed=0).fit(texts, labels, verbose=False)
    >>> classifier.predict(["Great!", "so dull"]).tolist()
    ['+', '-']
    """

    classes_: Any
    history_: History

    def __init__(
        self,
        *,
        num_layers: int = 1,
        d_model: int = 64,
        n_heads: int = 2,
        d_ff: int = 64,
        dropout: float = 0.1,
        max_seq_len: int = 256,
        max_features: int = 200_000,
        epochs: int | None = None,
        batch_size: int = 32,
        lr: float = 1e-3,
        label_smoothing: float = 0.1,
        seed: Seed = None,
        verbose: bool = True,
    ) -> None:
        self.num_layers, self.d_model, self.n_heads, self.d_ff = num_layers, d_model, n_heads, d_ff
        self.dropout, self.max_seq_len, self.max_features = dropout, max_seq_len, max_features
        self.epochs, self.batch_size, self.lr = epochs, batch_size, lr
        self.label_smoothing, self.seed, self.verbose = label_smoothing, seed, verbose

    def fit(
        self,
        texts: Iterable[str],
        labels: Iterable[Any],
        *,
        epochs: int | None = None,
        validation: float | tuple[Iterable[str], Iterable[Any]] | None = None,
        verbose: bool | None = None,
    ) -> "TextClassifier":
        """Train afresh. Labels are all strings or all integers.

        `validation` is a pair (texts, labels), or the fraction of each class to hold out. It is
        scored after each epoch, into `history_`.
        """
        check_sizes(
            max_seq_len=self.max_seq_len, max_features=self.max_features, batch_size=self.batch_size
        )
        generator = Generator(self.seed)
        (texts, labels), held_out = _split(_examples(texts, labels), validation, generator)
        classes = sorted(set(labels))
        if len(classes) < 2:
            raise ValueError(f"every label is {classes[0]!r}: a single class leaves no choice")
        vocabulary = SubwordVocabulary.learn(texts, self.max_features, self.max_seq_len)
        if not vocabulary.features:
            raise ValueError("every text is empty, so there is nothing to learn from")

        model = SubwordClassifier(
            self.num_layers, self.d_model, self.n_heads, len(vocabulary.features), self.max_seq_len,
            len(classes), d_ff=self.d_ff, dropout=self.dropout, seed=generator,
        )  # fmt: skip
        batches = math.ceil(len(texts) / self.batch_size)
        epochs = self.epochs if epochs is None else epochs
        epochs = max(EPOCHS, math.ceil(FEWEST_STEPS / batches)) if epochs is None else epochs
        check_sizes(epochs=epochs)
        rate = LinearDecay(self.lr, epochs * batches, warmup_steps=epochs * batches // 10)
        history = model.fit(
            vocabulary.encode(texts),
            _numbered(labels, classes),
            epochs=epochs,
            batch_size=self.batch_size,
            optimizer=Adam(rate, beta1=0.0),  # a rare feature's momentum would be long stale
            validation=held_out
            and (vocabulary.encode(held_out[0]), _numbered(held_out[1], classes)),
            label_smoothing=self.label_smoothing,
            verbose=self.verbose if verbose is None else verbose,
        )
        self._model, self._vocabulary = model, vocabulary
        self.classes_, self.history_ = _label_array(classes), history
        return self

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
        (bags,) = self._vocabulary.encode(as_texts([text], name="text"))
        return split(text, self._vocabulary.max_words), model.attention_weights(bags)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags  # its only caller

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(two_d_array=False, string=True),
        )

    def _probabilities(self, texts: Iterable[str]) -> Matrix:
        model = self.model
        probabilities: Matrix = model.predict(self._vocabulary.encode(as_texts(texts)))
        return probabilities

    def _state(self) -> dict[str, Any]:
        return {
            "classes": self.classes_.tolist(),
            "features": self._vocabulary.features,
            "history": self.history_.history,
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        sizes = len(state["features"]), len(state["classes"])
        if sizes != (self.model.vocab_size, self.model.num_classes):
            raise ValueError("its features or classes do not fit its model")
        self._vocabulary = SubwordVocabulary(state["features"], self.model.max_seq_len)
        self.classes_, self.history_ = _label_array(state["classes"]), History(state["history"])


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
