"""Transformer and Classifier, on token ids."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fwmatrix import Matrix, nn
from fwmatrix.testing import assert_close
from transformer import Adam, Classifier, Transformer, cross_entropy

X, Y = [[1, 2, 3], [4, 5]], [6, 7]
# Float64 results of size 1 to 10, through a few thousand roundings of 1e-16 in another order.
ROUNDING = 1e-11


def tiny(**options):
    return Transformer(1, 6, 2, 8, 5, seed=0, **options)


def gradients(model):
    return np.concatenate([np.ravel(p.grad) for p in model.parameters().values()])


def fused_gradients(model, x, y, positions=None):
    model.forward(x, positions)
    model.backward(targets=y)
    return gradients(model)


def test_forward_is_the_softmax_of_the_logits():
    probs = tiny().forward(X)
    assert (probs.shape, probs.dtype) == ((2, 8), "float32")
    assert probs == nn.softmax(tiny().logits(X)) == tiny()(X, [[0, 1, 2], [0, 1]])
    assert Classifier(1, 6, 2, 8, 5, 3).predict(X).shape == (2, 3)
    assert tiny().predict([]).shape == (0, 8)


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
def test_a_batch_can_be_an_array(dtype):
    rows = [[1, 2], [3, 4]]
    array = np.array(rows, dtype)
    for batch in (array, list(array), [list(row) for row in array], ((1, 2), range(3, 5))):
        assert tiny().forward(batch) == tiny().forward(rows)


def test_a_row_does_not_depend_on_its_batch():
    model = tiny(dtype="float64")
    assert_close(model.predict(X, batch_size=1), model.predict(X), atol=ROUNDING)


def test_embeddings_start_the_listed_tokens():
    model = Transformer(1, 2, 1, 3, 5, {"b": [7, 8]}, ["a", "b", "c"], seed=0)
    expected = Transformer(1, 2, 1, 3, 5, seed=0).embedding.weight.value
    expected[1] = [7, 8]
    assert (model.embedding.weight.value, model.vocab) == (expected, ["a", "b", "c"])


def test_backward_after_logits_takes_their_gradient():
    model = tiny()
    logits = model.logits(X)
    d_logits = cross_entropy(logits, Y, from_logits=True)[1]
    logits *= 0
    model.backward(d_logits)
    assert np.array_equal(gradients(model), fused_gradients(tiny(), X, Y))


@pytest.mark.parametrize(("x", "positions"), [([[7], [7, 1]], None), (X, [[4, 3, 2], [1, 0]])])
def test_other_indices_run_the_forward_again(x, positions):
    model = tiny()
    model.forward(X)
    model.backward(None, Y, x, positions)
    assert np.array_equal(gradients(model), fused_gradients(tiny(), x, Y, positions))


def test_the_same_indices_keep_the_forwards_dropout():
    model = tiny(dropout=0.5)
    model.forward(X)
    model.backward(None, Y, X, [[0, 1, 2], [0, 1]])
    assert np.array_equal(gradients(model), fused_gradients(tiny(dropout=0.5), X, Y))


def test_changing_the_batch_or_output_before_backward_is_harmless():
    model, batch = tiny(), np.array([[1, 2], [3, 4]])
    probs = model.forward(batch)
    d_probs = cross_entropy(probs, Y)[1]
    batch[:], probs[:] = 0, 0
    model.backward(d_probs)
    expected = tiny()
    expected.backward(cross_entropy(expected.forward([[1, 2], [3, 4]]), Y)[1])
    assert np.array_equal(gradients(model), gradients(expected))


def test_backward_runs_once_but_can_be_corrected():
    model = tiny()
    model.forward(X)
    with pytest.raises(TypeError, match=r"d_output.*or targets"):
        model.backward()
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(2, 8\)"):
        model.backward(Matrix.ones(2, 3))
    model.backward(targets=Y)
    for again in [(None, Y), (None, Y, X)]:
        with pytest.raises(RuntimeError, match="needs a forward"):
            model.backward(*again)
    assert np.array_equal(gradients(model), fused_gradients(tiny(), X, Y))


def test_a_failed_forward_leaves_nothing_for_backward():
    model = tiny()
    model.forward(X)
    with pytest.raises(ValueError, match="position 9"):
        model.forward([[5, 5, 5], [5, 5]], [[0, 1, 9], [0, 1]])
    with pytest.raises(RuntimeError, match="needs a forward"):
        model.backward(targets=Y)


@pytest.mark.parametrize("padded", [[5, 7, 0, 0], [0, 0, 5, 7], [0, 0, 0, 5, 7, 0, 0, 0]])
def test_padding_changes_nothing(padded):
    assert tiny(pad_id=0).evaluate([padded], [3]) == tiny().evaluate([[5, 7]], [3])
    assert np.array_equal(
        fused_gradients(tiny(pad_id=0), [padded], [3]), fused_gradients(tiny(), [[5, 7]], [3])
    )


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("x", [[[]], [[0, 0]], [[], [1, 2], [0]]])
def test_nothing_to_attend_to(x, norm_first):
    model = tiny(pad_id=0, norm_first=norm_first, dropout=0.1)
    assert model.predict(x)[0] == [1 / 8] * 8  # only the bias is left, and it starts at zero
    found = fused_gradients(model, x, [1] * len(x))
    assert np.isfinite(found).all()
    assert found.any()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ([[[1, -1]]], (ValueError, IndexError), "id -1.*8"),
        ([[[8]]], (ValueError, IndexError), "id 8.*8"),
        ([[[1] * 6]], ValueError, "6 tokens.*max_seq_len is 5"),
        ([[[1]], [[5]]], ValueError, "position 5.*5"),
        ([[[1]], [[-1]]], ValueError, "position -1.*5"),
        ([[[1, 2]], [[0]]], ValueError, r"\[1\].*\[2\]"),
        ([[[1.5]]], TypeError, "integer, not 1.5"),
        ([[1, 2]], TypeError, r"pass \[ids\]"),
        ([["buen dia"]], TypeError, "Tokenizer"),
        ([None], TypeError, "must be a list"),
    ],
)
def test_bad_batches(arguments, error, message):
    with pytest.raises(error, match=message):
        tiny().forward(*arguments)


def test_ids_on_three_axes_are_refused():
    with pytest.raises((TypeError, ValueError)):
        tiny().forward(np.ones((2, 1, 1), int))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Transformer(1, 6, 4, 8, 5), r"d_model \(6\).*n_heads \(4\)"),
        (lambda: Transformer(0, 6, 2, 8, 5), "num_layers"),
        (lambda: Transformer(10**9, 6, 2, 8, 5), "num_layers must be at most 10,000"),
        (lambda: Transformer(1, 10**6, 2, 8, 5), "the limit is 20,000,000,000"),
        (lambda: Classifier(1, 6, 2, 8, 5, 10**11), "the limit is"),
        (lambda: Classifier(1, 6, 2, 8, 5, 1), "single class"),
        (lambda: tiny(vocab=list("abcdefghi")), "9 tokens.*8"),
        (lambda: tiny(embeddings={"a": [1] * 6}), "needs vocab"),
        (lambda: tiny(embeddings={"z": [1] * 6}, vocab=["a"]), "'z'.*not in vocab"),
        (lambda: tiny(embeddings={"a": [1]}, vocab=["a"]), r"\(1,\).*\(6,\)"),
        (lambda: cross_entropy(tiny().logits(X), Y), "from_logits=True"),
        (lambda: tiny().train_step(X, [1], Adam()), r"\(2, 8\).*\(1,\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_threads_can_predict_with_one_model():
    model = Classifier(1, 32, 4, 50, 16, 3, dropout=0.3, seed=0)
    batches = [np.random.default_rng(i).integers(50, size=(8, 10 + i)) for i in range(4)]
    expected = [model.predict(batch) for batch in batches]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(model.predict, batches * 25)) == expected * 25
    finally:
        sys.setswitchinterval(interval)
