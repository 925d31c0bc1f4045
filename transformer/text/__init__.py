"""Text in, token ids out: files of texts, a word tokenizer and padding."""

from .labelled import read_labelled
from .padding import pad_sequences
from .pairs import read_pairs
from .tokenizer import Tokenizer
from .unlabelled import read_texts

__all__ = ["Tokenizer", "pad_sequences", "read_labelled", "read_pairs", "read_texts"]
