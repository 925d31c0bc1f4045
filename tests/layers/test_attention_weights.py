import numpy as np
import pytest

from fwmatrix import Matrix
from fwmatrix.testing import assert_close
from transformer import MultiHeadAttention, Transformer, load


@pytest.mark.parametrize("causal", [False, True])
def test_a_layer_gives_the_softmax_of_its_scores(causal):
    layer = MultiHeadAttention(6, 2, causal, dtype="float64", seed=0)
    x = Matrix.normal(5, 6, seed=1)
    q, k, _ = np.asarray(layer.qkv(x)).reshape(5, 3, 2, 3).transpose(1, 2, 0, 3)
    scores = np.exp(q @ k.mT / np.sqrt(3)) * (np.tri(5) if causal else 1)
    for given in (x, x.reshape(1, 5, 6)):
        assert_close(
            layer.attention_weights(given), scores / scores.sum(2, keepdims=True), atol=1e-14
        )
    with pytest.raises(ValueError, match="one sequence"):
        layer.attention_weights(Matrix.zeros(2, 5, 6))


def test_a_layer_s_window_is_saved_and_shows_in_its_weights(tmp_path):
    model = Transformer(1, 6, 2, 8, 5, seed=0)
    model.blocks[0].attention = MultiHeadAttention(6, 2, window=2, seed=0)
    model.save(tmp_path / "model.safetensors")
    (weights,) = load(tmp_path / "model.safetensors").attention_weights([1, 2, 3, 4, 5])
    assert ((np.asarray(weights) > 0) == (abs(np.arange(5) - np.arange(5)[:, None]) < 2)).all()


def test_a_model_gives_each_block_in_order_and_keeps_its_record():
    model = Transformer(2, 6, 2, 8, 5, pad_id=0, dropout=0.5, seed=0)
    model.forward([[4, 5]])
    first, second = model.attention_weights([1, 2, 3, 0])
    model.backward(targets=[1])
    x = model.positions(model.embedding([1, 2, 3]))
    assert first == model.blocks[0].attention.attention_weights(x)
    assert second.shape == (2, 3, 3)
    assert second != first
