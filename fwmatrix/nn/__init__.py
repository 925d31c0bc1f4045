"""Fused kernels for neural networks, for writing layers with.

A tape records them. For a backward by hand, `f_backward(d_out, ...)` takes the gradient of `f`'s
output and then `f`'s own arguments, and returns one gradient for each Matrix among them.
Operands of mixed dtypes are promoted.
"""

from fwmatrix.nn._activations import (
    gated,
    gated_backward,
    gelu,
    gelu_backward,
    relu,
    relu2,
    relu2_backward,
    relu_backward,
    sigmoid,
    sigmoid_backward,
    silu,
    silu_backward,
)
from fwmatrix.nn._attention import (
    attention,
    attention_backward,
    self_attention,
    self_attention_backward,
)
from fwmatrix.nn._dropout import dropout, dropout_backward
from fwmatrix.nn._embedding import (
    RowGradient,
    embedding,
    embedding_backward,
    mean_pool,
    mean_pool_backward,
)
from fwmatrix.nn._layer_norm import layer_norm, layer_norm_backward, rms_norm, rms_norm_backward
from fwmatrix.nn._linear import linear, linear_backward
from fwmatrix.nn._lstm import lstm, lstm_backward
from fwmatrix.nn._packed import PackedWeight, pack, pack_columns
from fwmatrix.nn._positions import rotary, rotary_backward, sinusoidal_positions
from fwmatrix.nn._quantize import PRECISIONS
from fwmatrix.nn._sampling import sample, top_log_probs
from fwmatrix.nn._softmax import cross_entropy, softmax, softmax_backward
from fwmatrix.nn._updates import (
    adam_update,
    adam_update_all,
    global_norm,
    sgd_update,
    sgd_update_all,
)

__all__ = [
    "PRECISIONS",
    "PackedWeight",
    "RowGradient",
    "adam_update",
    "adam_update_all",
    "attention",
    "attention_backward",
    "cross_entropy",
    "dropout",
    "dropout_backward",
    "embedding",
    "embedding_backward",
    "gated",
    "gated_backward",
    "gelu",
    "gelu_backward",
    "global_norm",
    "layer_norm",
    "layer_norm_backward",
    "linear",
    "linear_backward",
    "lstm",
    "lstm_backward",
    "mean_pool",
    "mean_pool_backward",
    "pack",
    "pack_columns",
    "relu",
    "relu2",
    "relu2_backward",
    "relu_backward",
    "rms_norm",
    "rms_norm_backward",
    "rotary",
    "rotary_backward",
    "sample",
    "self_attention",
    "self_attention_backward",
    "sgd_update",
    "sgd_update_all",
    "sigmoid",
    "sigmoid_backward",
    "silu",
    "silu_backward",
    "sinusoidal_positions",
    "softmax",
    "softmax_backward",
    "top_log_probs",
]
