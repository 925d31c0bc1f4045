"""Published checkpoints, mapped onto our own models. Nothing from a checkpoint is executed."""

from .families import load_encoder, load_language_model
from .folder import Folder
from .sentences import read_sentence_settings
from .tokenizer import load_encoder_input, load_tokenizer

__all__ = [
    "Folder",
    "load_encoder",
    "load_encoder_input",
    "load_language_model",
    "load_tokenizer",
    "read_sentence_settings",
]
