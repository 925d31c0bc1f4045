"""Text in, token ids out: files of texts, a word tokenizer and padding."""

from .conversation_files import read_conversations
from .labelled import read_labelled
from .padding import pad_sequences
from .pairs import read_pairs
from .tokenizer import Tokenizer
from .unlabelled import read_texts

__all__ = [
    "Tokenizer",
    "pad_sequences",
    "read_conversations",
    "read_labelled",
    "read_pairs",
    "read_texts",
]
