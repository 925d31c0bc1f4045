"""Small transformers in pure Python, on fwmatrix's kernels."""

import copyreg

from fwmatrix.nn import cross_entropy

from . import migrations, serving
from .core import Module, Parameter, classes, gradcheck, inference
from .layers import (
    LSTM,
    Activation,
    Attention,
    BagEmbedding,
    CrossAttention,
    DecoderBlock,
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    LayerNorm,
    LearnedPositions,
    Linear,
    LoRALinear,
    MultiHeadAttention,
    Normalize,
    Pooling,
    PositionalEncoding,
    RelativePositions,
    RMSNorm,
    TiedProjection,
)
from .models.bert import Bert
from .models.encoder import Classifier, Transformer
from .models.language import LanguageModel
from .models.lstm_seq2seq import LSTMSeq2Seq
from .models.sequential import Sequential
from .models.shifted_decoder import ShiftedDecoder
from .models.stack import Stack
from .models.transformer_seq2seq import TransformerSeq2Seq
from .tasks.classifier import TextClassifier
from .tasks.cross_encoder import CrossEncoder
from .tasks.generator import TextGenerator
from .tasks.loading import load
from .tasks.replies import Delta, Reply, Usage
from .tasks.reply_stream import ReplyStream
from .tasks.sentence_encoder import SentenceEncoder
from .tasks.token_classifier import TokenClassifier
from .tasks.translator import Translator, UnfinishedTranslationError
from .text import (
    Tokenizer,
    pad_sequences,
    read_conversations,
    read_labelled,
    read_pairs,
    read_texts,
)
from .training import (
    SGD,
    Adam,
    CosineDecay,
    History,
    InverseSqrtDecay,
    LinearDecay,
    Model,
    Muon,
    clip_grad_norm,
    stratified_split,
)

__all__ = [
    "LSTM",
    "SGD",
    "Activation",
    "Adam",
    "Attention",
    "BagEmbedding",
    "Bert",
    "Classifier",
    "CosineDecay",
    "CrossAttention",
    "CrossEncoder",
    "DecoderBlock",
    "Delta",
    "Dropout",
    "Embedding",
    "EncoderBlock",
    "FeedForward",
    "History",
    "InverseSqrtDecay",
    "LSTMSeq2Seq",
    "LanguageModel",
    "LayerNorm",
    "LearnedPositions",
    "Linear",
    "LinearDecay",
    "LoRALinear",
    "Model",
    "Module",
    "MultiHeadAttention",
    "Muon",
    "Normalize",
    "Parameter",
    "Pooling",
    "PositionalEncoding",
    "RMSNorm",
    "RelativePositions",
    "Reply",
    "ReplyStream",
    "SentenceEncoder",
    "Sequential",
    "ShiftedDecoder",
    "Stack",
    "TextClassifier",
    "TextGenerator",
    "TiedProjection",
    "TokenClassifier",
    "Tokenizer",
    "Transformer",
    "TransformerSeq2Seq",
    "Translator",
    "UnfinishedTranslationError",
    "Usage",
    "clip_grad_norm",
    "cross_entropy",
    "gradcheck",
    "inference",
    "load",
    "pad_sequences",
    "read_conversations",
    "read_labelled",
    "read_pairs",
    "read_texts",
    "serving",
    "stratified_split",
]

for _class in filter(None, map(classes.public_class, __all__)):
    if not issubclass(_class, Exception | str):
        copyreg.pickle(_class, classes.reduce_by_name)
migrations.name_moved_classes()
