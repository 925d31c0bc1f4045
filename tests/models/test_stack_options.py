"""RMS norms, rotary positions, grouped key heads, gates, masks and attention dropout, in models."""

import numpy as np
import pytest

import transformer
from fwmatrix import Matrix
from fwmatrix.testing import assert_close
from transformer import (
    Classifier,
    DecoderBlock,
    EncoderBlock,
    LanguageModel,
    RMSNorm,
    TransformerSeq2Seq,
    gradcheck,
    inference,
)

MODERN = {"positions": "rotary", "norm": "rms", "kv_heads": 2, "bias": False, "norm_first": True}
OPTIONS = [
    MODERN | {"activation": "swiglu"},
    {"activation": "geglu", "kv_heads": 1, "attention_dropout": 0.3},
    {"activation": "relu2", "bias": False, "positions": "learned"},
]
X, Y = [[3, 4, 5], [5]], [[1, 4, 2], [1, 2]]
MODELS = {
    "classifier": (lambda **o: Classifier(2, 8, 4, 6, 9, 2, seed=0, **o), [X]),
    "language": (lambda **o: LanguageModel(2, 8, 4, 6, 9, seed=0, **o), [X]),
    "seq2seq": (lambda **o: TransformerSeq2Seq(1, 8, 4, 6, 6, 9, seed=0, **o), [X, Y]),
}
# Float64 results of size 1 to 10, through a few thousand roundings of 1e-16 in another order.
ROUNDING = 1e-11


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", MODELS)
def test_gradients_saving_and_attention_weights(name, options, tmp_path):
    make, inputs = MODELS[name]
    model = make(**options)
    assert gradcheck(model, *inputs)
    model.save(tmp_path / "model.safetensors")
    loaded = transformer.load(tmp_path / "model.safetensors")
    assert loaded.predict(*inputs) == model.predict(*inputs) != make().predict(*inputs)
    weights = model.attention_weights(*(side[0] for side in inputs))[-1]
    assert_close(weights.sum(axis=2), np.ones((4, 3)))


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", ["language", "seq2seq"])
@pytest.mark.parametrize("beam_size", [1, 3])
def test_the_cache_changes_nothing(name, options, beam_size):
    model = MODELS[name][0](dtype="float64", **options)
    cached, uncached = (
        model.generate(X, end_id=None, max_new_tokens=8, beam_size=beam_size, use_cache=use)
        for use in (True, False)
    )
    assert cached == uncached


def test_the_parts_are_as_asked():
    model = MODELS["language"][0](**MODERN, activation="swiglu")
    shapes = {name: p.shape for name, p in model.parameters().items()}
    assert not [name for name in shapes if name.endswith(("bias", "beta")) or "positions" in name]
    assert shapes["blocks.0.attention.qkv.weight"] == (8, 8 + 2 * 4)
    assert shapes["blocks.0.feed_forward.linear1.weight"] == (8, 64)
    assert type(model.final_norm) is RMSNorm


def test_rotary_positions_count_only_by_their_distances_and_keep_the_limit():
    model = MODELS["classifier"][0](dtype="float64", **MODERN)
    plain = model.logits(X)
    assert_close(model.logits(X, [[5, 6, 7], [2]]), plain, atol=ROUNDING)
    assert not model.logits(X, [[0, 2, 4], [0]]).allclose(plain)
    with pytest.raises(ValueError, match="position 9"):
        model.logits(X, [[7, 8, 9], [0]])
    with pytest.raises(ValueError, match="10 tokens"):
        MODELS["language"][0](**MODERN).logits([[1] * 10])


def test_a_block_takes_a_mask_and_a_batch():
    free, causal = (EncoderBlock(8, 4, causal=c, seed=0, **MODERN) for c in (False, True))
    x = Matrix.normal(2, 5, 8, seed=1)
    assert_close(free(x, mask=np.tri(5, dtype=bool)), causal(x))
    assert_close(causal(x)[1], causal(x[1]))
    assert gradcheck(DecoderBlock(8, 4, attention_dropout=0.2, **MODERN), x, x[:, :3])


def test_attention_dropout_is_for_training_and_follows_the_seed():
    first, second = (MODELS["classifier"][0](attention_dropout=0.5) for _ in range(2))
    probs = first.forward(X)
    assert probs == second.forward(X) != first.forward(X)
    with inference():
        assert first.forward(X) == first.forward(X) != probs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm": "batch"}, "'layer' or 'rms'"),
        ({"kv_heads": 3}, r"n_heads \(4\).*kv_heads \(3\)"),
        ({"attention_dropout": 1}, "below 1"),
        ({"postions": "rotary"}, "postions"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MODELS["classifier"][0](**options)


def drop_the_cache(model):
    attention = model.blocks[1].attention
    stock = attention.forward
    attention.forward = lambda x, lengths=None, **_: stock(x, lengths=lengths)


def watch_the_model(model):
    stock = model.forward
    model.forward = lambda x: stock(x)


@pytest.mark.parametrize("change", [drop_the_cache, watch_the_model])
@pytest.mark.parametrize("beam_size", [1, 2])
def test_the_cache_is_never_lost_in_silence(change, beam_size):
    model = MODELS["language"][0](dtype="float64")
    expected = model.generate(X, 6, beam_size=beam_size)
    change(model)
    with pytest.warns(UserWarning, match="far slower"):
        assert model.generate(X, 6, beam_size=beam_size) == expected


def test_a_patched_forward_is_never_bypassed(monkeypatch):
    def only_threes(self, x):
        return stock(self, x) * 0 + Matrix([0, 0, 0, 1, 0, 0])

    stock, model = LanguageModel.forward, MODELS["language"][0]()
    monkeypatch.setattr(LanguageModel, "forward", only_threes)
    assert model.generate([[1]], 2, use_cache=False) == [[3, 3]]
    assert model.evaluate([[1, 2]], [[3, 3]]) == {"loss": 0, "accuracy": 1}
