"""Both translation networks against PyTorch or its records, from the same weights, in float64."""

import numpy as np
import pytest
from model_references import REFERENCES, F, by_name, joined, torch, with_drawn_weights

from fwmatrix import Tape
from fwmatrix.testing import assert_close
from transformer import LSTMSeq2Seq, TransformerSeq2Seq, cross_entropy, pad_sequences

rnn, call = torch.nn.utils.rnn, torch.func.functional_call

D, HEADS, VOCAB = 6, 2, 11
X = pad_sequences([[3, 4, 4, 9, 10], [5], [7, 5, 6]], padding="post")
Y = pad_sequences([[1, 6, 2], [1, 8, 8, 3, 10, 4, 2], [1, 2]], padding="post")


def lstm_logits(model, w, x, y):
    def run(name, inputs, ids, state=None):
        weights = {
            "weight_ih_l0": w[f"{name}.weight"].T.contiguous(),
            "weight_hh_l0": w[f"{name}.recurrent_weight"].T.contiguous(),
            "bias_ih_l0": w[f"{name}.bias"],
            "bias_hh_l0": torch.zeros(4 * D).double(),
        }
        packed = rnn.pack_padded_sequence(inputs, (ids > 0).sum(1), True, enforce_sorted=False)
        outputs, state = call(torch.nn.LSTM(D, D).double(), weights, (packed, state))
        return rnn.pad_packed_sequence(outputs, batch_first=True)[0], state

    memory, state = run("encoder", w["source_embedding.weight"][x], x)
    outputs, _ = run("decoder", w["target_embedding.weight"][y], y, state)
    q, k, v = outputs @ w["attention.Wq"], memory @ w["attention.Wk"], memory @ w["attention.Wv"]
    context = F.scaled_dot_product_attention(q, k, v, (x > 0)[:, None])
    return torch.cat([outputs, context], -1) @ w["projection.weight"] + w["projection.bias"]


def block_weights(w, block):
    def side_by_side(kind, *names):
        return torch.cat([w[f"{block}.{name}.{kind}"] for name in names], -1).t()

    linear = {
        "self_attn.in_proj_": ["attention.qkv"],
        "self_attn.out_proj.": ["attention.output"],
        "linear1.": ["feed_forward.linear1"],
        "linear2.": ["feed_forward.linear2"],
    }
    norms = ["norm1", "norm2"]
    if block.startswith("decoder"):
        linear["multihead_attn.in_proj_"] = ["cross_attention.query", "cross_attention.key_value"]
        linear["multihead_attn.out_proj."] = ["cross_attention.output"]
        norms.append("norm3")
    found = {
        to + kind: side_by_side(kind, *of)
        for to, of in linear.items()
        for kind in ("weight", "bias")
    }
    for norm in norms:
        found[f"{norm}.weight"] = side_by_side("gamma", norm)
        found[f"{norm}.bias"] = side_by_side("beta", norm)
    return found


def transformer_logits(model, w, x, y):
    def embedded(table, ids):
        angles = torch.arange(ids.shape[1])[:, None] * 1e4 ** (-torch.arange(0, D, 2).double() / D)
        return table[ids] * D**0.5 + torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    def stack(side, cls, h, *memory, **masks):
        pre = model.encoder_norm is not None
        for i in range(2):
            layer = cls(D, HEADS, 4 * D, 0.0, batch_first=True, norm_first=pre).double()
            h = call(layer, block_weights(w, f"{side}.{i}"), (h, *memory), masks, strict=True)
        return F.layer_norm(h, [D], w[f"{side}_norm.gamma"], w[f"{side}_norm.beta"]) if pre else h

    source = w["source_embedding.weight"]
    target = w.get("target_embedding.weight", source)
    memory = stack(
        "encoder",
        torch.nn.TransformerEncoderLayer,
        embedded(source, x),
        src_key_padding_mask=x == 0,
    )
    future = torch.ones(y.shape[1], y.shape[1]).triu(1).bool()
    h = stack(
        "decoder", torch.nn.TransformerDecoderLayer, embedded(target, y), memory,
        tgt_mask=future, memory_key_padding_mask=x == 0,
    )  # fmt: skip
    return (
        h @ w["projection.weight"] + w["projection.bias"]
        if "projection.bias" in w
        else h @ target.T
    )


def transformer(**options):
    return TransformerSeq2Seq(2, D, HEADS, VOCAB, VOCAB, 8, dtype="float64", **options)


class Recorder:
    """An optimiser that only looks at the gradients."""

    def step(self, model):
        self.gradients = {name: p.grad for name, p in model.parameters().items()}


MODELS = {
    "lstm": (lambda: LSTMSeq2Seq(VOCAB, VOCAB, D, dtype="float64"), lstm_logits),
    "post-norm": (transformer, transformer_logits),
    "shared": (lambda: transformer(norm_first=True, share_embeddings=True), transformer_logits),
    "untied": (lambda: transformer(tie_embeddings=False), transformer_logits),
}


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("kind", MODELS)
def test_outputs_and_every_gradient(kind, smoothing):
    def ask():
        w = {
            name: torch.tensor(np.asarray(p.value), requires_grad=True)
            for name, p in sorted(model.parameters().items())
        }
        x, y = torch.tensor(X).long(), torch.tensor(Y).long()
        logits = peer(model, w, x, y[:, :-1])
        loss = F.cross_entropy(logits.mT, y[:, 1:], ignore_index=0, label_smoothing=smoothing)
        loss.backward()
        probs = logits.softmax(-1).detach().numpy()[real]
        return probs, loss.item(), joined(weight.grad for weight in w.values())

    build, peer = MODELS[kind]
    std = 0.6 if kind == "lstm" else 0.4  # at which no gradient is too small to be checked
    model, real = with_drawn_weights(build(), std), Y[:, :-1] > 0
    key = f"seq2seq {kind} smoothing={smoothing}"
    expected_probs, expected_loss, gradients = REFERENCES.answer(key, ask, ["torch"], atol=1e-10)

    with Tape() as tape:
        probs = model.forward(X, Y[:, :-1])
        loss = cross_entropy(probs, Y[:, 1:], pad_id=0, label_smoothing=smoothing)[0]
    assert_close(np.asarray(probs)[real], expected_probs, atol=1e-8)
    by_hand, fused = tape.gradient(loss, model.parameters()), Recorder()
    assert_close(model.train_step(X, Y, fused, label_smoothing=smoothing), expected_loss, atol=1e-8)
    for name, expected in by_name(model, gradients).items():
        assert abs(expected).max() > 1e-4, name
        assert_close(by_hand[name], expected, atol=1e-8)
        assert_close(fused.gradients[name], expected, atol=1e-8)
