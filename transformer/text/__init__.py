"""Text in, token ids out: labelled files, a word tokenizer and padding."""

from .labelled import read_labelled
from .padding import pad_sequences
from .tokenizer import Tokenizer

__all__ = ["Tokenizer", "pad_sequences", "read_labelled"]
