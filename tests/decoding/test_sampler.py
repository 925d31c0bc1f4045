import math

import pytest

from fwmatrix import Matrix
from transformer.decoding import Rules, Sampler


def test_penalties_and_biases():
    sampler = Sampler(
        repetition_penalty=2, presence_penalty=0.5, frequency_penalty=0.25, logit_bias={"3": -7}
    )
    sampler.start([0], 5)
    for token in (1, 1, 2):
        assert sampler.draw(Matrix.identity(5)[token : token + 1]) == token
    sampler.adjust(logits := Matrix([[4, 4, -4, 4, 4]], "float32"))
    assert logits.tolist() == [[2, 2 - 0.5 - 0.5, -8 - 0.5 - 0.25, -3, 4]]


@pytest.mark.parametrize(
    "options",
    [
        {"presence_penalty": math.nan},
        {"frequency_penalty": math.inf},
        {"min_p": 2},
        {"logit_bias": {1: math.inf}},
        {"logit_bias": {1: math.nan}},
        {"logit_bias": {"the": 1}},
        {"logit_bias": {1.5: 1}},
        {"logit_bias": [1]},
        {"logit_bias": {5: 1}},
        {"logit_bias": {-1: 1}},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Sampler(**options).start([0], 5)


@pytest.mark.parametrize(
    ("rules", "text", "allowed"),
    [
        (Rules(avoided=(1,)), [0], [0, 2, 3]),
        (Rules(no_repeat_ngram_size=1), [0, 2], [1, 3]),
        (Rules(no_repeat_ngram_size=2), [0, 1, 0], [0, 2, 3]),
        (Rules(no_repeat_ngram_size=3), [0, 1, 0], [0, 1, 2, 3]),
        (Rules(no_repeat_ngram_size=3), [0, 0, 0], [1, 2, 3]),
        (Rules(no_repeat_ngram_size=4), [0, 0], [0, 1, 2, 3]),
        (Rules(min_length=3), [0, 1], [0, 1, 2]),
        (Rules(min_length=3), [0, 1, 2], [0, 1, 2, 3]),
        (Rules(forced_first=2, forced_last=3), [0], [2]),
        (Rules(forced_first=2, forced_last=3), [0, 2], [0, 1, 2, 3]),
        (Rules(forced_first=2, forced_last=3), [0, 2, 1, 1], [3]),
    ],
)
def test_what_the_rules_allow(rules, text, allowed):
    rules.apply(scores := Matrix.zeros(4), text, len(text) - 1, 4, [3])
    assert [i for i, score in enumerate(scores.tolist()) if score == 0] == allowed
