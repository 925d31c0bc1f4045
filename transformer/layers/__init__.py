"""Parameters, and a `forward` of a few kernel calls each. The tape does the rest.

Every layer takes `lengths=`, for flat (tokens, d) input. Those that treat each position alone
ignore it.
"""

from .attention import MultiHeadAttention
from .bags import BagEmbedding
from .blocks import DecoderBlock, EncoderBlock
from .cache import KeyValueCache
from .cross_attention import Attention, CrossAttention
from .dropout import Dropout
from .embedding import Embedding, TiedProjection
from .inspection import watch_attention
from .linear import ACTIVATIONS, GATED, Activation, FeedForward, Linear, fused_widths
from .lora import LoRALinear, Update, add_adapters, merge_adapters, sharing_weights
from .lstm import LSTM, State
from .norm import LayerNorm, Normalize, RMSNorm, unit_rows
from .pooling import Pooling
from .positions import (
    LearnedPositions,
    PositionalEncoding,
    RelativePositions,
    check_length,
    counted,
    highest_position,
)
