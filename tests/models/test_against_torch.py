"""The models against PyTorch's layers or their records, from the same weights, in float64."""

import math

import numpy as np
import pytest
from model_references import REFERENCES, F, by_name, joined, torch, with_drawn_weights

from fwmatrix.testing import assert_close
from transformer import SGD, Adam, Classifier, CosineDecay, Transformer, cross_entropy

# Rounding is near 1e-15. Adam magnifies it by at most lr / eps = 1e6 where a gradient is zero.
ATOL = 1e-8
D_MODEL, HEADS, VOCAB, MAX_LEN = 6, 2, 11, 7
BATCHES = [
    ([[1, 4, 4, 9, 0, 2, 10], [3], [7, 5, 1]], [2, 0, 1]),
    ([[6, 8], [2, 2, 3, 9, 5]], [1, 1]),
]
ACTIVATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}
BLOCK_NAMES = {
    "attention.qkv.weight": "self_attn.in_proj_weight",
    "attention.qkv.bias": "self_attn.in_proj_bias",
    "attention.output": "self_attn.out_proj",
    "feed_forward.": "",
    "gamma": "weight",
    "beta": "bias",
}


class Peer:
    def __init__(self, model, norm_first=False, activation="relu"):
        self.embedding = torch.nn.Embedding(VOCAB, D_MODEL)
        self.blocks = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(
                D_MODEL, HEADS, 4 * D_MODEL, 0.0, ACTIVATIONS[activation],
                batch_first=True, norm_first=norm_first,
            )
            for _ in model.blocks
        )  # fmt: skip
        self.final_norm = torch.nn.LayerNorm(D_MODEL) if norm_first else torch.nn.Identity()
        self.projection = torch.nn.Linear(D_MODEL, model.projection.bias.shape[0])
        self.parts = torch.nn.ModuleDict(vars(self)).double()
        self.parameters, self.names = self.parts.parameters, sorted(model.parameters())
        assert len(list(self.parameters())) == len(self.names)
        for name, parameter in model.parameters().items():
            self.find(name, "data").copy_(torch.tensor(np.asarray(parameter.value)))

    def find(self, name, field):
        """The data or grad for one of our names. PyTorch stores linear weights transposed."""
        for ours, theirs in BLOCK_NAMES.items():
            name = name.replace(ours, theirs)
        tensor = getattr(self.parts.get_parameter(name), field)
        return tensor.T if tensor.ndim == 2 and name != "embedding.weight" else tensor

    def every(self, field):
        return joined(self.find(name, field) for name in self.names)

    def __call__(self, rows, positions=None):
        def padded(lists):
            return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, lists)), batch_first=True)

        real = padded([[True] * len(row) for row in rows])
        places = padded(positions or [list(range(len(row))) for row in rows])
        rates = 10000 ** (-torch.arange(0, D_MODEL, 2).double() / D_MODEL)
        angles = places[..., None] * rates
        x = self.embedding(padded(rows)) + torch.stack([angles.sin(), angles.cos()], -1).flatten(2)
        for block in self.blocks:
            x = block(x, src_key_padding_mask=~real)
        x = self.final_norm(x) * real[..., None]
        return self.projection(x.sum(1) / real.sum(1, keepdim=True))


def build(cls=Transformer, *classes, **options):
    model = cls(2, D_MODEL, HEADS, VOCAB, MAX_LEN, *classes, dtype="float64", **options)
    return with_drawn_weights(model, std=0.3)


def assert_same(model, field, expected):
    for name, theirs in by_name(model, expected).items():
        assert_close(getattr(model.parameters()[name], field), theirs, atol=ATOL)


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("fused", [False, True])
def test_outputs_and_gradients(norm_first, activation, fused):
    def ask():
        peer, answers = Peer(model, norm_first, activation), []
        for x, y in BATCHES:  # the second batch adds to the first one's gradients
            logits = peer(x)
            loss = F.cross_entropy(logits, torch.tensor(y))
            loss.backward()
            logits = logits.detach()
            answers.append([logits, logits.softmax(1), loss.item(), peer.every("grad")])
        return answers

    model = build(norm_first=norm_first, activation=activation)
    key = f"encoder {activation} norm_first={norm_first}"
    answers = REFERENCES.answer(key, ask, ["torch"], atol=1e-10)
    for (x, y), (logits, expected, expected_loss, gradients) in zip(BATCHES, answers, strict=True):
        assert_close(model.logits(x), logits, atol=ATOL)
        probs = model.forward(x)
        assert_close(probs, expected, atol=ATOL)
        loss, d_probs = cross_entropy(probs, y)
        assert loss == pytest.approx(expected_loss, abs=ATOL)
        model.backward(None if fused else d_probs, y)
        assert_same(model, "grad", gradients)


def test_given_positions():
    def ask():
        peer = Peer(model)
        F.cross_entropy(peer(x, positions), torch.tensor(y)).backward()
        return peer.every("grad")

    model, x, positions, y = build(), [[1, 2, 3], [4, 5]], [[6, 0, 3], [2, 2]], [0, 9]
    model.backward(cross_entropy(model.forward(x, positions), y)[1], y, x, positions)
    assert_same(model, "grad", REFERENCES.answer("given positions", ask, ["torch"], atol=1e-10))


def trained(peer, ours):
    """With the settings of our optimiser: each loss, how many steps were clipped, the weights."""
    if isinstance(ours, Adam):
        theirs = torch.optim.AdamW(
            peer.parameters(), 0.01, (ours.beta1, ours.beta2), ours.eps, ours.weight_decay
        )
    else:
        theirs = torch.optim.SGD(peer.parameters(), 0.01, ours.momentum)

    losses, clipped = [], 0
    for step, (x, y) in enumerate(BATCHES * 10):
        loss = F.cross_entropy(peer(x), torch.tensor(y), label_smoothing=0.1)
        loss.backward()
        lr = theirs.param_groups[0]["lr"] = ours.lr(step) if callable(ours.lr) else ours.lr
        norm = math.hypot(*(p.grad.norm().item() for p in peer.parameters()))
        # Written out, because PyTorch's clipping adds 1e-6 to the norm and its SGD couples decay.
        scale = min((ours.clip_norm or math.inf) / norm, 1)
        clipped += scale < 1
        for p in peer.parameters():
            p.grad *= scale
            p.data *= 1 - lr * ours.weight_decay if isinstance(ours, SGD) else 1
        theirs.step()
        theirs.zero_grad()
        losses.append(loss.item())
    return losses, clipped, peer.every("data")


OPTIMISERS = {
    "adam": (Adam, {}),
    "adamw": (Adam, {"weight_decay": 0.1, "beta1": 0.8, "beta2": 0.9, "eps": 1e-6}),
    "adam clipped": (Adam, {"clip_norm": 1.0, "lr": CosineDecay(0.02, 20, warmup_steps=4)}),
    "sgd": (SGD, {}),
    "momentum": (SGD, {"momentum": 0.9}),
    "sgd clipped": (SGD, {"momentum": 0.5, "weight_decay": 0.1, "clip_norm": 1.0}),
}


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
@pytest.mark.parametrize("name", OPTIMISERS)
def test_weights_after_20_steps(name, norm_first, activation):
    def ask():
        return trained(Peer(model, norm_first, activation), ours)

    cls, settings = OPTIMISERS[name]
    model = build(Classifier, 3, norm_first=norm_first, activation=activation)
    ours = cls(**{"lr": 0.01, **settings})
    key = f"20 steps {name} {activation}"
    expected, clipped, weights = REFERENCES.answer(key, ask, ["torch"], atol=ATOL)
    losses = [model.train_step(x, y, ours, label_smoothing=0.1) for x, y in BATCHES * 10]
    assert losses == pytest.approx(expected, abs=ATOL)
    assert bool(clipped) == ("clip_norm" in settings)
    assert_same(model, "value", weights)
