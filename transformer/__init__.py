"""Small transformers in pure Python, on fwmatrix's kernels."""

from fwmatrix.nn import cross_entropy

from .checkpoint import load
from .data import stratified_split
from .gradcheck import gradcheck
from .history import History
from .layers.attention import MultiHeadAttention
from .layers.blocks import EncoderBlock
from .layers.dropout import Dropout
from .layers.embedding import Embedding, PositionalEncoding
from .layers.linear import FeedForward, Linear
from .layers.module import Module, inference
from .layers.norm import LayerNorm
from .layers.parameter import Parameter
from .models.encoder import Classifier, Transformer
from .optimizers import SGD, Adam, clip_grad_norm
from .schedules import CosineDecay, InverseSqrtDecay, LinearDecay
from .tasks.classifier import TextClassifier
from .text import Tokenizer, pad_sequences, read_labelled
from .training import Model

__all__ = [
    "SGD",
    "Adam",
    "Classifier",
    "CosineDecay",
    "Dropout",
    "Embedding",
    "EncoderBlock",
    "FeedForward",
    "History",
    "InverseSqrtDecay",
    "LayerNorm",
    "Linear",
    "LinearDecay",
    "Model",
    "Module",
    "MultiHeadAttention",
    "Parameter",
    "PositionalEncoding",
    "TextClassifier",
    "Tokenizer",
    "Transformer",
    "clip_grad_norm",
    "cross_entropy",
    "gradcheck",
    "inference",
    "load",
    "pad_sequences",
    "read_labelled",
    "stratified_split",
]
