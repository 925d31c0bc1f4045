"""Small transformers in pure Python, on fwmatrix's kernels."""

from fwmatrix.nn import cross_entropy

from .checkpoint import load
from .data import stratified_split
from .gradcheck import gradcheck
from .history import History
from .layers.attention import MultiHeadAttention
from .layers.blocks import DecoderBlock, EncoderBlock
from .layers.cross_attention import Attention
from .layers.dropout import Dropout
from .layers.embedding import Embedding
from .layers.linear import FeedForward, Linear
from .layers.lstm import LSTM
from .layers.module import Module, inference
from .layers.norm import LayerNorm
from .layers.parameter import Parameter
from .layers.positions import PositionalEncoding
from .models.encoder import Classifier, Transformer
from .models.language import LanguageModel
from .models.lstm_seq2seq import LSTMSeq2Seq
from .models.transformer_seq2seq import TransformerSeq2Seq
from .optimizers import SGD, Adam, clip_grad_norm
from .schedules import CosineDecay, InverseSqrtDecay, LinearDecay
from .tasks.classifier import TextClassifier
from .tasks.generator import TextGenerator
from .tasks.sentence_encoder import SentenceEncoder
from .tasks.translator import Translator
from .text import Tokenizer, pad_sequences, read_labelled, read_pairs
from .training import Model

__all__ = [
    "LSTM",
    "SGD",
    "Adam",
    "Attention",
    "Classifier",
    "CosineDecay",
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
    "Parameter",
    "PositionalEncoding",
    "SentenceEncoder",
    "TextClassifier",
    "TextGenerator",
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
