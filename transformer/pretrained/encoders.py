"""An encoder checkpoint with its input and its head, in both directions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fwmatrix import Matrix
from transformer.core.checks import Seed, check_sizes
from transformer.layers.linear import FeedForward, Linear
from transformer.models.bert import Bert
from transformer.text.encoder_input import EncoderInput

from .families import family_in, family_of
from .folder import WEIGHTS, Folder
from .reading import load_model
from .sentences import ENCODER, GENERAL
from .tokenizer import load_encoder_input, tokenizer_files
from .writing import configured, weights_of

TEXTS, TOKENS = "ForSequenceClassification", "ForTokenClassification"  # the kinds of head


class Encoder(NamedTuple):
    model: Bert
    input: EncoderInput
    labels: list[str]  # of its head, if it has one of the kind that was asked for


def load_encoder(
    folder: Folder, precision: str, head: str | None, limit: int | None, *, lower_case: bool = False
) -> Encoder:
    family = family_of(folder, Bert)
    labels = read_labels(folder, head)
    reader = load_encoder_input(folder, family, limit, lower_case=lower_case)

    def add_head(model: Bert) -> None:
        set_new_head(model, folder.source, str(head), len(labels), seed=0)

    return Encoder(
        load_model(folder, family, precision, add_head if labels else None), reader, labels
    )


def read_labels(folder: Folder, head: str | None) -> list[str]:
    config = folder.config
    if head is None or head not in str(config.get("architectures")):
        return []
    if not (names := config.get("id2label")):
        check_sizes(num_labels=(count := config.get("num_labels", 2)))
        names = {str(i): f"LABEL_{i}" for i in range(count)}
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise ValueError(f"{folder.name}: id2label must number its labels from 0")
    return [names[str(i)] for i in range(len(names))]


def missing_head(name: Any, source: dict[str, Any], wanted: str) -> str:
    """Why a task cannot predict yet."""
    classes = source.get("config.json", {}).get("architectures") or [""]
    other = f": its head is that of a {classes[0]}" if "For" in classes[0] else ""
    tasks = {TEXTS: "TextClassifier or CrossEncoder", TOKENS: "TokenClassifier"}
    ready = "".join(f", or use {task}" for head, task in tasks.items() if head in classes[0])
    return f"{name} has no {wanted} head{other}; call fit first{ready}"


def set_new_head(model: Bert, source: dict[str, Any], kind: str, count: int, seed: Seed) -> None:
    """The family's own. That for texts starts by passing the first token's vector on."""
    last = Linear(model.d_model, count, seed=seed)
    if kind == TOKENS:
        model.set_head(None, last, count)
        return
    activation = family_in(source).head_activation
    head = FeedForward(model.d_model, model.d_model, activation=activation, seed=0)
    head.linear1.weight.value, head.linear2 = Matrix.identity(model.d_model), last
    model.set_head("first", head, count)


def encoder_files(
    model: Bert,
    reader: EncoderInput,
    source: dict[str, Any],
    head: str | None = None,
    labels: Sequence[Any] = (),
    **settings: Any,
) -> dict[str, Any]:
    """With no `labels` there is no head, and any projection is left out."""
    family, head = family_in(source), head if labels else None
    source = {name: file for name, file in source.items() if name not in (GENERAL, ENCODER)}
    weights = weights_of(model if head else model.without_head(), family, has_head=bool(head))
    prefix, width = family.prefix if head else "", model.d_model
    # What their class has a place for, and changes none of our outputs.
    spare = {}
    if "pooler" in family.names and not head:
        spare["pooler.dense.weight"] = Matrix.identity(width, dtype="float32")
        spare["pooler.dense.bias"] = Matrix.zeros(width, dtype="float32")
    if family.options.get("token_types", "token_types" in family.settings):
        shape = source["config.json"].get("type_vocab_size", 2), width
        spare[f"{prefix}{family.names['types']}.weight"] = Matrix.zeros(shape, dtype="float32")
    names = list(map(str, labels))
    settings = {"id2label": dict(enumerate(names)) or None, "problem_type": None} | settings
    settings["label2id"] = {name: i for i, name in enumerate(names)} or None
    files = configured(source, family.architecture + (head or "Model"), **settings)
    return files | tokenizer_files(reader.tokenizer, source) | {WEIGHTS: spare | weights}
