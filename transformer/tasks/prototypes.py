"""A head from few examples, in closed form: a text gets the class whose prototype is nearest.

A prototype is the mean of a class's vectors and of its name's, which counts as several texts. At up
to 32 texts a class, that did better than ridge regression with the same names, and as well as a
shrunken covariance. All vectors have length 1.
"""

import math
from typing import NamedTuple

from fwmatrix import Matrix, concatenate, nn, where
from transformer.models.similarity import COSINE_SCALE

NAME_WEIGHT = 30.0  # the texts that a name counts as, if it is trusted
NAME_SCALE = 1 / 3  # of the distance between two names, about this share lies between their classes
NAME_ODDS = 5.0  # that the names describe the classes, before any text is seen
# To try as the logits' standard deviation. The least still leaves tuning a direction to learn.
_SPREADS = [2 ** (step / 2) for step in range(-4, 9)]


class Affine(NamedTuple):
    """logits = x weight + bias"""

    weight: Matrix
    bias: Matrix


def nearest_name(names: Matrix) -> Affine:
    """With no examples, the logits are scaled cosines."""
    return Affine(COSINE_SCALE * names.T, Matrix.zeros(len(names), dtype=names.dtype))


class Sharpness(NamedTuple):
    smoothing: float  # of the labels that the probabilities are calibrated on
    share: float = 1.0  # of the calibrated scale


def nearest_prototype(
    vectors: Matrix,
    y: list[int],
    count: int,
    weights: list[float],
    names: Matrix | None,
    sharpness: Sharpness,
    expects_all: bool = True,
) -> Affine:
    """For `count` classes. Each text is scored as if it had been left out, and that decides how far
    the names are trusted, and how sharp the probabilities are. With `expects_all`, a class without
    texts is taken to be as common as the others."""
    classes, weight = _Classes(vectors, y, count, weights, names, expects_all), 0.0
    if names is not None:
        harm = classes.calibrated(NAME_WEIGHT)[0] - classes.calibrated(0.0)[0]
        weight = NAME_WEIGHT * NAME_ODDS / (NAME_ODDS + math.exp(min(harm, 50)))
    prototypes, biases = classes.prototypes(weight)
    scale = sharpness.share * classes.calibrated(weight, sharpness.smoothing)[1]
    bias = biases - prototypes * classes.centre
    return Affine(scale * prototypes.T, scale * bias + classes.log_prior)


def nearest_prototypes(
    vectors: Matrix,
    marks: Matrix,
    gains: list[float],
    weights: list[float],
    names: Matrix | None,
    sharpness: Sharpness,
) -> Affine:
    """For several labels to a text: each one's logit is that of having it against lacking it.

    `marks` has 1 for each label of a text, where the text's weight is multiplied by the label's
    gain. To lack a label has the mean of the other names as its name.
    """
    columns, biases, count = [], [], marks.shape[1]
    for label, gain in enumerate(gains):
        y, pair = list(map(int, marks[:, label].tolist())), None
        if names is not None and count > 1:
            others = (names.sum(axis=0) - names[label]) / (count - 1)
            pair = concatenate([others, names[label]]).reshape(2, -1)
        own = [weight * gain if has else weight for weight, has in zip(weights, y, strict=True)]
        own = own if any(own) else weights
        head = nearest_prototype(vectors, y, 2, own, pair, sharpness, expects_all=False)
        columns.append(head.weight[:, 1:] - head.weight[:, :1])
        biases.append(head.bias[1:] - head.bias[:1])
    return Affine(concatenate(columns, axis=1), concatenate(biases))


class _Classes:
    """Vectors here are taken from `centre`, a mean of the classes' means. Names lie in another
    region than texts, so they are taken from a mean of their own."""

    def __init__(
        self,
        vectors: Matrix,
        y: list[int],
        count: int,
        weights: list[float],
        names: Matrix | None,
        expects_all: bool,
    ) -> None:
        rows = [row for row, weight in enumerate(weights) if weight]
        self.y, x = [y[row] for row in rows], Matrix(vectors.take(rows, axis=0), "float64")
        own = Matrix([weights[row] for row in rows], "float64").reshape(-1, 1)
        own = own / own.mean()
        self.weights = own.reshape(-1).tolist()
        self.members = Matrix.identity(count).take(self.y, axis=0)  # (texts, classes)
        self.sizes, totals = self.members.sum(axis=0).reshape(-1, 1), self.members.T * own
        # Within a class the weights have a mean of 1. Between classes they act on the prior alone.
        self.shares = own.hadamard(self.members * self.sizes).divide(self.members * totals)
        usual = len(rows) / len(set(self.y)) if expects_all else 0
        self.log_prior = (where(self.sizes > 0, totals, usual).reshape(-1) + 1).log()
        self.log_prior -= self.log_prior.mean()
        trust = self.sizes.divide(self.sizes + NAME_WEIGHT).reshape(-1)  # in each class's mean
        trust /= trust.sum()
        sums = self.members.T * x.hadamard(self.shares)
        self.centre = trust * sums.divide(self.sizes.maximum(1))
        self.x, self.sums = x - self.centre, sums - self.sizes.hadamard(self.centre)
        names = Matrix.zeros(*sums.shape) if names is None else Matrix(names, "float64")
        self.names = NAME_SCALE * (names - trust * names)
        errors = self.x - self.members * self.sums.divide(self.sizes.maximum(1))
        variance = errors.power(2).sum() / max(len(rows) - len(set(self.y)), 1)
        self.noise = variance * (self.members.T * self.shares.power(2))  # in each sum's square

    def prototypes(self, name_weight: float) -> tuple[Matrix, Matrix]:
        """Each prototype p, and the bias b for which x p + b is highest at the nearest one.

        That is -p p / 2, but for the noise in p p, which would count against a class of few texts.
        A class without texts has its name, however little that is trusted.
        """
        weights = (1 - self.sizes).maximum(name_weight)
        totals = self.sizes + weights
        found = (self.sums + self.names.hadamard(weights)).divide(totals)
        squares = found.power(2).sum(axis=1, keepdims=True) - self.noise.divide(totals.power(2))
        return found, squares.reshape(-1) / -2

    def calibrated(self, name_weight: float, smoothing: float = 0.0) -> tuple[float, float]:
        """The least summed cross-entropy of the texts when each is left out of its prototype, and
        the scale of the logits that gives it."""
        prototypes, biases = self.prototypes(name_weight)
        products, total = self.x * prototypes.T, self.members * self.sizes + name_weight
        own = products.hadamard(self.members).sum(axis=1, keepdims=True)
        squares = self.x.power(2).sum(axis=1, keepdims=True)
        change = self.shares.hadamard(own - squares).divide((total - self.shares).maximum(1))
        logits = products + self.members.hadamard(change) + biases
        logits -= logits.mean(axis=1, keepdims=True)
        spread, count = max(math.sqrt(logits.power(2).mean()), 1e-6), len(self.y)

        def loss(scale: float) -> float:
            """Smoothing keeps a few texts that are all right from passing for certainty."""
            mean, *_ = nn.cross_entropy(
                scale * logits + self.log_prior, self.y, from_logits=True,
                label_smoothing=max(smoothing, 1 / (count + 1)), weights=self.weights,
            )  # fmt: skip
            return count * float(mean)

        return min((loss(wanted / spread), wanted / spread) for wanted in _SPREADS)
