"""Small transformers in pure Python, on fwmatrix's kernels."""

import sys

from fwmatrix.nn import cross_entropy

from .core.calls import inference
from .core.checkpoint import load
from .core.gradcheck import gradcheck
from .core.module import Module
from .core.parameter import Parameter
from .layers.attention import MultiHeadAttention
from .layers.blocks import DecoderBlock, EncoderBlock
from .layers.cross_attention import Attention
from .layers.dropout import Dropout
from .layers.embedding import Embedding
from .layers.linear import FeedForward, Linear
from .layers.lstm import LSTM
from .layers.norm import LayerNorm, RMSNorm
from .layers.positions import PositionalEncoding
from .models.encoder import Classifier, Transformer
from .models.language import LanguageModel
from .models.lstm_seq2seq import LSTMSeq2Seq
from .models.sequential import Sequential
from .models.transformer_seq2seq import TransformerSeq2Seq
from .tasks.classifier import TextClassifier
from .tasks.cross_encoder import CrossEncoder
from .tasks.generator import TextGenerator
from .tasks.sentence_encoder import SentenceEncoder
from .tasks.token_classifier import TokenClassifier
from .tasks.translator import Translator
from .text import Tokenizer, pad_sequences, read_labelled, read_pairs
from .text.encoder_input import EncoderInput as _EncoderInput
from .training import Model
from .training.data import stratified_split
from .training.history import History
from .training.muon import Muon
from .training.optimizers import SGD, Adam, clip_grad_norm
from .training.schedules import CosineDecay, InverseSqrtDecay, LinearDecay

__all__ = [
    "LSTM",
    "SGD",
    "Adam",
    "Attention",
    "Classifier",
    "CosineDecay",
    "CrossEncoder",
    "DecoderBlock",
    "Dropout",
    "Embedding",
    "EncoderBlock",
    "FeedForward",
    "History",
    "InverseSqrtDecay",
    "LSTMSeq2Seq",
    "LanguageModel",
    "LayerNorm",
    "Linear",
    "LinearDecay",
    "Model",
    "Module",
    "MultiHeadAttention",
    "Muon",
    "Parameter",
    "PositionalEncoding",
    "RMSNorm",
    "SentenceEncoder",
    "Sequential",
    "TextClassifier",
    "TextGenerator",
    "TokenClassifier",
    "Tokenizer",
    "Transformer",
    "TransformerSeq2Seq",
    "Translator",
    "clip_grad_norm",
    "cross_entropy",
    "gradcheck",
    "inference",
    "load",
    "pad_sequences",
    "read_labelled",
    "read_pairs",
    "stratified_split",
]

# Pickles and programs from the first release name these modules by where they were then.
_MOVED = {
    "core": "checkpoint layers.module layers.parameter",
    "training": "data history optimizers schedules",
}
for _package, _names in _MOVED.items():
    for _old in _names.split():
        _parent, _, _name = f"{__name__}.{_old}".rpartition(".")
        sys.modules[f"{_parent}.{_name}"] = sys.modules[f"{__name__}.{_package}.{_name}"]
        setattr(sys.modules[_parent], _name, sys.modules[f"{_parent}.{_name}"])
vars(sys.modules[f"{__name__}.text.pieces"])["EncoderInput"] = _EncoderInput
