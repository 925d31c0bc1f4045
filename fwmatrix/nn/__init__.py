"""Fused kernels for neural networks, for writing layers with.

A tape records them. The two that FiveWin's example differentiates by hand have a `_backward`.
Operands of mixed dtypes are promoted.
"""

from fwmatrix._matrix.matrix import bind
from fwmatrix.nn._activations import gated, gelu, relu, relu2, sigmoid, silu
from fwmatrix.nn._attention import attention, cached_attention, self_attention
from fwmatrix.nn._dropout import dropout
from fwmatrix.nn._embedding import RowGradient, embedding, mean_pool, mean_pool_backward
from fwmatrix.nn._key_values import KeyValues, remember
from fwmatrix.nn._layer_norm import layer_norm, rms_norm
from fwmatrix.nn._linear import linear
from fwmatrix.nn._lstm import lstm
from fwmatrix.nn._packed import PackedWeight, pack, pack_columns
from fwmatrix.nn._positions import rotary, sinusoidal_positions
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
    "KeyValues",
    "PackedWeight",
    "RowGradient",
    "adam_update",
    "adam_update_all",
    "attention",
    "bind",
    "cached_attention",
    "cross_entropy",
    "dropout",
    "embedding",
    "gated",
    "gelu",
    "global_norm",
    "layer_norm",
    "linear",
    "lstm",
    "mean_pool",
    "mean_pool_backward",
    "pack",
    "pack_columns",
    "relu",
    "relu2",
    "remember",
    "rms_norm",
    "rotary",
    "sample",
    "self_attention",
    "sgd_update",
    "sgd_update_all",
    "sigmoid",
    "silu",
    "sinusoidal_positions",
    "softmax",
    "softmax_backward",
    "top_log_probs",
]
