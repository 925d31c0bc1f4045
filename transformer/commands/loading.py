"""From MODEL on the command line to a task."""

from pathlib import Path
from typing import Any

from transformer.core import Json
from transformer.pretrained.encoders import read_labels
from transformer.pretrained.families import DECODERS, ENCODER_DECODERS, FAMILIES
from transformer.pretrained.family import TEXTS, TOKENS
from transformer.pretrained.folder import Folder
from transformer.tasks.classifier import TextClassifier
from transformer.tasks.cross_encoder import CrossEncoder
from transformer.tasks.generator import TextGenerator
from transformer.tasks.loading import load
from transformer.tasks.sentence_encoder import SentenceEncoder
from transformer.tasks.token_classifier import TokenClassifier
from transformer.tasks.translator import Translator


def is_saved(model: str) -> bool:
    return Path(model).is_file() or model.endswith(".safetensors")


def open_task(model: str, options: Json, *kinds: type) -> Any:
    """It must be one of those kinds, if any are named. It takes `precision` out of the options."""
    precision = options.pop("precision", None)
    if is_saved(model):
        task = load(model, precision=precision)
        _check_kind(model, type(task), kinds)
        return task
    kind: Any = kinds[0] if len(kinds) == 1 else _kind_of(Folder(model))
    _check_kind(model, kind, kinds)
    return kind.from_pretrained(model, precision=precision or "float32")


def _check_kind(model: str, kind: type, kinds: tuple[type, ...]) -> None:
    if kinds and not issubclass(kind, kinds):
        wanted = " or ".join(each.__name__ for each in kinds)
        raise ValueError(f"{model} is a {kind.__name__}, and this needs a {wanted}")


def _kind_of(folder: Folder) -> type:
    """By its family and its head."""
    if not folder.has("config.json") and folder.has("modules.json"):
        return SentenceEncoder
    name = folder.config.get("model_type")
    if name not in FAMILIES:
        raise folder.unsupported("model_type", name, " or ".join(FAMILIES))
    if name in DECODERS or name in ENCODER_DECODERS:
        return TextGenerator if name in DECODERS else Translator
    if labels := read_labels(folder, TEXTS):
        return CrossEncoder if len(labels) == 1 else TextClassifier
    return TokenClassifier if read_labels(folder, TOKENS) else SentenceEncoder
