"""Our models as a PyTorch user would write them for speed, starting from our weights."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import transformer
from fwmatrix.nn import sinusoidal_positions


def _parameter(values: Any) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(np.array(values, order="C")))


def _linear(ours: Any) -> nn.Linear:
    layer = nn.Linear(*ours.weight.shape)
    layer.weight, layer.bias = _parameter(ours.weight.value.T), _parameter(ours.bias.value)
    return layer


def _embedding(ours: Any) -> nn.Embedding:
    return nn.Embedding.from_pretrained(_parameter(ours.weight.value).data, freeze=False)


class Block(nn.Module):
    def __init__(self, ours: Any, d_model: int) -> None:
        super().__init__()
        self.heads, self.causal = ours.attention.n_heads, ours.attention.causal
        self.qkv, self.output = _linear(ours.attention.qkv), _linear(ours.attention.output)
        self.linear1 = _linear(ours.feed_forward.linear1)
        self.linear2 = _linear(ours.feed_forward.linear2)
        self.norm1, self.norm2 = nn.LayerNorm(d_model), nn.LayerNorm(d_model)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        context = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = self.norm1(x + self.output(context.transpose(1, 2).flatten(2)))
        return self.norm2(x + self.linear2(F.relu(self.linear1(x), inplace=True)))


class Encoder(nn.Module):
    def __init__(self, ours: transformer.Transformer) -> None:
        super().__init__()
        self.embedding, self.projection = _embedding(ours.embedding), _linear(ours.projection)
        table = sinusoidal_positions(ours.max_seq_len, ours.d_model, dtype=ours.dtype)
        self.positions = _parameter(table).data
        self.blocks = nn.Sequential(*(Block(block, ours.d_model) for block in ours.blocks))

    def forward(self, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x = self.blocks(self.embedding(ids) + self.positions[: ids.shape[1]])
        return F.cross_entropy(self.projection(x.mean(1)), targets)


class LanguageModel(nn.Module):
    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.embedding, self.projection = _embedding(ours.embedding), _linear(ours.projection)
        self.scale, self.positions = ours.embedding.scale, _parameter(ours.positions.weight.value)
        self.blocks = nn.Sequential(*(Block(block, ours.d_model) for block in ours.blocks))

    def forward(self, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x = self.blocks(self.scale * self.embedding(ids) + self.positions[: ids.shape[1]])
        return F.cross_entropy(self.projection(x).flatten(0, 1), targets.flatten())


def _lstm(ours: Any) -> nn.LSTM:
    layer = nn.LSTM(len(ours.weight.value), len(ours.recurrent_weight.value), batch_first=True)
    with torch.no_grad():
        layer.weight_ih_l0.copy_(_parameter(ours.weight.value.T))
        layer.weight_hh_l0.copy_(_parameter(ours.recurrent_weight.value.T))
        layer.bias_ih_l0.copy_(_parameter(ours.bias.value))
        layer.bias_hh_l0.zero_()
    return layer


class LSTMSeq2Seq(nn.Module):
    """For rows of one length, which spares it packing and masks."""

    def __init__(self, ours: transformer.LSTMSeq2Seq) -> None:
        super().__init__()
        self.source, self.target = map(_embedding, (ours.source_embedding, ours.target_embedding))
        self.encoder, self.decoder = _lstm(ours.encoder), _lstm(ours.decoder)
        attention = ours.attention
        self.q, self.k, self.v = (
            _parameter(weight.value) for weight in (attention.Wq, attention.Wk, attention.Wv)
        )
        self.projection = _linear(ours.projection)

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        memory, state = self.encoder(self.source(x))
        written, _ = self.decoder(self.target(y[:, :-1]), state)
        q, k, v = (written @ self.q, memory @ self.k, memory @ self.v)
        context = F.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None])[:, 0]
        logits = self.projection(torch.cat([written, context], -1))
        return F.cross_entropy(logits.flatten(0, 1), y[:, 1:].flatten())


def step_of(ours: Any, x: np.ndarray, y: np.ndarray, rate: float, compiled: bool = False) -> Any:
    """A function that takes one step of Adam and returns the loss."""
    twins = {"LanguageModel": LanguageModel, "LSTMSeq2Seq": LSTMSeq2Seq}
    model = twins.get(type(ours).__name__, Encoder)(ours)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate, fused=True)
    loss_of = torch.compile(model, dynamic=False) if compiled else model
    inputs, targets = torch.from_numpy(x), torch.from_numpy(y)

    def step() -> float:
        loss = loss_of(inputs, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step
