"""An encoder checkpoint with its tokenizer and its head, in both directions."""

from collections.abc import Sequence
from typing import NamedTuple

from fwmatrix import Matrix
from transformer.core import Json, Label, Seed, check_sizes
from transformer.layers import Linear, Pooling
from transformer.models.bert import Bert, Head
from transformer.text.encoder_tokenizer import EncoderTokenizer

from .families import ENCODERS, family_in, family_of
from .family import TEXTS, TOKENS
from .folder import WEIGHTS, Folder
from .reading import TensorFiles, load_model
from .sentences import ENCODER, GENERAL
from .tokenizer import load_encoder_tokenizer, tokenizer_files
from .writing import configured, weights_of


class Encoder(NamedTuple):
    model: Bert
    tokenizer: EncoderTokenizer
    labels: list[Label]  # of its head, if it has one of the kind that was asked for


def load_encoder(
    folder: Folder, precision: str, head: str | None, limit: int | None, *, lower_case: bool = False
) -> Encoder:
    family, labels = family_of(folder, ENCODERS), read_labels(folder, head)
    tokenizer = load_encoder_tokenizer(folder, family, limit, lower_case=lower_case)

    def build(files: TensorFiles) -> Bert:
        if head and labels:
            return family.build(family.new_head(head, len(labels), seed=0), None)
        has_pooler = "pooler" in family.names and files.find("pooler.dense.weight")
        pooler = Linear(family.d_model, family.d_model) if has_pooler else None
        return family.build(Head(Pooling()), pooler)

    return Encoder(load_model(folder, family, precision, build), tokenizer, labels)


def read_labels(folder: Folder, head: str | None) -> list[Label]:
    config = folder.config
    if head is None or head not in str(config.get("architectures")):
        return []
    if not (names := config.get("id2label")):
        check_sizes(num_labels=(count := config.get("num_labels", 2)))
        names = {str(i): f"LABEL_{i}" for i in range(count)}
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise ValueError(f"{folder.name}: id2label must number its labels from 0")
    return [names[str(i)] for i in range(len(names))]


def missing_head(name: str | None, source: Json, wanted: str) -> str:
    """Why a task cannot predict yet."""
    classes = source.get("config.json", {}).get("architectures") or [""]
    other = f": its head is that of a {classes[0]}" if "For" in classes[0] else ""
    tasks = {TEXTS: "TextClassifier or CrossEncoder", TOKENS: "TokenClassifier"}
    ready = "".join(f", or use {task}" for head, task in tasks.items() if head in classes[0])
    return f"{name} has no {wanted} head{other}; call fit first{ready}"


def new_head(source: Json, kind: str, count: int, seed: Seed) -> Head:
    return family_in(source, ENCODERS).new_head(kind, count, seed)


def encoder_files(
    model: Bert,
    tokenizer: EncoderTokenizer,
    source: Json,
    head: str | None = None,
    labels: Sequence[Label] = (),
    **settings: object,
) -> Json:
    """With no `labels` there is no head, and any projection is left out."""
    family, head = family_in(source, ENCODERS), head if labels else None
    source = {name: file for name, file in source.items() if name not in (GENERAL, ENCODER)}
    weights = weights_of(model, family, has_head=bool(head))
    prefix, width = family.prefix if head else "", model.d_model
    # What their class has a place for, and changes none of our outputs.
    spare = {}
    if "pooler" in family.names and not head:
        spare["pooler.dense.weight"] = Matrix.identity(width, dtype="float32")
        spare["pooler.dense.bias"] = Matrix.zeros(width, dtype="float32")
    if family.token_types:
        types = Matrix.zeros(family.token_types, width, dtype="float32")
        spare[f"{prefix}{family.names['types']}.weight"] = types
    names = list(map(str, labels))
    settings = {"id2label": dict(enumerate(names)) or None, "problem_type": None} | settings
    settings["label2id"] = {name: i for i, name in enumerate(names)} or None
    files = configured(source, family.architecture + (head or "Model"), **settings)
    return files | tokenizer_files(tokenizer.backend, source) | {WEIGHTS: spare | weights}
