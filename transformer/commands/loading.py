"""From MODEL on the command line to a task."""

from pathlib import Path
from typing import Any

from transformer.core import Json
from transformer.pretrained.adapter_reading import open_folder
from transformer.pretrained.encoders import read_labels
from transformer.pretrained.families import DECODERS, ENCODER_DECODERS, ENCODERS, FAMILIES
from transformer.pretrained.family import TEXTS, TOKENS
from transformer.pretrained.folder import Folder
from transformer.tasks.classifier import TextClassifier
from transformer.tasks.cross_encoder import CrossEncoder
from transformer.tasks.generator import TextGenerator
from transformer.tasks.loading import load
from transformer.tasks.sentence_encoder import SentenceEncoder
from transformer.tasks.token_classifier import TokenClassifier
from transformer.tasks.translator import Translator

from .flags import LOADING, taken

# How the classes of `transformers` end, whose heads each task runs.
_HEADS: dict[type, tuple[str, ...]] = {
    TextGenerator: ("CausalLM", "LMHeadModel"),
    Translator: ("ConditionalGeneration", "LMHeadModel"),
    TextClassifier: (TEXTS,),
    CrossEncoder: (TEXTS,),
    TokenClassifier: (TOKENS,),
    SentenceEncoder: (),
}
TASKS = tuple(_HEADS)


def is_saved(model: str) -> bool:
    return Path(model).is_file() or model.endswith((".safetensors", ".gguf"))


def open_task(model: str, options: Json, *kinds: type) -> Any:
    """It must be one of those kinds, if any are named. It takes its flags out of the options."""
    own = taken(options, f"labels {LOADING}")
    if "labels" in own:
        kinds = (TextClassifier,)
    if is_saved(model):
        task = load(model, **taken(own, "precision"))
        if "labels" in own and not isinstance(task, TextClassifier):
            advice = "; give it the folder that fwmatrix export writes"
            advice *= isinstance(task, SentenceEncoder)
            raise ValueError(f"--labels is not for a saved {type(task).__name__}{advice}")
        _check_kind(model, type(task), kinds)
        return task.set_params(**own) if own else task
    if len(kinds) == 1:
        kind: Any = kinds[0]
    else:
        kind = _kind_of(folder := open_folder(model))
        if kinds:
            _check_head(folder, kind)
        _check_kind(model, kind, kinds)
    return kind.from_pretrained(model, **own)


def _check_kind(model: str, kind: type, kinds: tuple[type, ...]) -> None:
    if kinds and not issubclass(kind, kinds):
        wanted = " or ".join(each.__name__ for each in kinds)
        raise ValueError(f"{model} is a {kind.__name__}, and this needs a {wanted}")


def _check_head(folder: Folder, kind: type) -> None:
    """A checkpoint whose head no task runs would give the answers of what lies under that head."""
    if kind is SentenceEncoder and folder.has("modules.json"):  # which says how to embed
        return
    for name in map(str, folder.config.get("architectures") or ()):
        if ("For" in name or "Head" in name) and not name.endswith(_HEADS[kind]):
            other = "; embed and search can use the encoder under it" * (kind is SentenceEncoder)
            raise ValueError(f"{folder.name} is a {name}, whose head is not supported{other}")


def _kind_of(folder: Folder) -> type:
    """By its family and its head."""
    if not folder.has("config.json") and folder.has("modules.json"):
        return SentenceEncoder
    name = folder.config.get("model_type")
    if name not in FAMILIES:
        raise folder.unsupported("model_type", name, " or ".join(FAMILIES))
    if name in ENCODERS:
        if labels := read_labels(folder, TEXTS):
            return CrossEncoder if len(labels) == 1 else TextClassifier
        if read_labels(folder, TOKENS):
            return TokenClassifier
        if folder.has("modules.json"):
            return SentenceEncoder
    if name in DECODERS:
        return TextGenerator
    return Translator if name in ENCODER_DECODERS else SentenceEncoder
