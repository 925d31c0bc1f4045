"""The closed-form head, on vectors whose classes are known."""

import numpy as np
import pytest

from fwmatrix import Matrix, nn
from fwmatrix.testing import assert_close
from transformer.tasks.prototypes import Sharpness, nearest_prototype, nearest_prototypes
from transformer.text.label_names import are_codes

CENTRES = np.random.default_rng(0).normal(size=(4, 100))
NAMES = Matrix(CENTRES / np.linalg.norm(CENTRES, axis=1, keepdims=True) * 0.6)


def drawn(size, seed):
    y = np.repeat(np.arange(4), size)
    x = CENTRES[y] + 2 + 4 * np.random.default_rng(seed).normal(size=(len(y), 100))
    return Matrix(x / np.linalg.norm(x, axis=1, keepdims=True)), y.tolist()


X, Y = drawn(300, 100)


def probabilities(x, y, names=None, weights=None):
    head = nearest_prototype(x, y, 4, weights or [1.0] * len(y), names, Sharpness(0.0))
    return np.array(nn.softmax(X * head.weight + head.bias))


def accuracy(size, names):
    return np.mean([probabilities(*drawn(size, s), names).argmax(1) == Y for s in range(5)])


def test_without_names_a_text_gets_the_nearest_mean():
    x, y = drawn(5, 0)
    means = np.array(x).reshape(4, 5, -1).mean(axis=1)
    nearest = ((np.array(X)[:, None] - means) ** 2).sum(axis=2).argmin(axis=1)
    assert probabilities(x, y).argmax(axis=1).tolist() == nearest.tolist()


@pytest.mark.parametrize("size", [4, 8])
def test_right_names_help(size):
    assert accuracy(size, NAMES) > accuracy(size, None) + 0.1


def test_eight_texts_a_class_overrule_wrong_names():
    assert accuracy(8, NAMES.take([1, 2, 3, 0], axis=0)) > accuracy(8, None) - 0.01


def test_one_text_a_class_is_enough():
    assert accuracy(1, NAMES) > accuracy(1, None) > 0.3


@pytest.mark.parametrize(("kept", "names"), [(3, None), (0, NAMES)])
def test_a_class_of_few_texts_or_none_is_still_found(kept, names):
    x, y = drawn(30, 0)
    weights = [30 / kept] * kept + [1.0] * 90 if kept else None
    head = nearest_prototype(
        x[30 - kept :], y[30 - kept :], 4, weights or [1.0] * 90, names, Sharpness(0.0)
    )
    assert np.mean(np.array(X * head.weight + head.bias).argmax(axis=1)[:300] == 0) > 0.3


def test_the_probabilities_are_calibrated():
    found = probabilities(*drawn(40, 0))
    assert found.max(axis=1).mean() == pytest.approx(np.mean(found.argmax(axis=1) == Y), abs=0.07)


def test_a_text_of_no_weight_is_not_there_and_a_heavy_class_is_likelier():
    x, y = drawn(5, 0)
    assert_close(probabilities(x, y, NAMES, [0.0] + [2.0] * 19), probabilities(x[1:], y[1:], NAMES))
    heavy = probabilities(x, y, NAMES, [9.0] * 5 + [1.0] * 15)
    assert heavy[:, 0].mean() > probabilities(x, y, NAMES)[:, 0].mean() + 0.1


def test_several_labels_of_which_one_is_everywhere_and_one_nowhere():
    x, y = drawn(20, 0)
    marks = Matrix([[c == 0, c < 2, 1, 0] for c in y])
    head = nearest_prototypes(x, marks, [1.0] * 4, [1.0] * 80, None, Sharpness(0.0))
    right = (np.array(X * head.weight + head.bias) > 0) == [[c == 0, c < 2, 1, 0] for c in Y]
    assert right[:, :2].mean() > 0.75
    assert right[:, 2:].all()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 1], True),
        ([True, False], True),
        (["Yes", "No"], True),
        (["class A", "class B"], True),
        (["Q1", "Q2", "other"], True),
        (["IT", "HR"], False),
        (["card_lost", "card_arrival"], False),
        (["好", "差"], False),
    ],
)
def test_names_that_are_codes(labels, expected):
    assert are_codes(labels) == expected
