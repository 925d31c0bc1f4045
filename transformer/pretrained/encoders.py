"""An encoder checkpoint with its tokenizer and its head, in both directions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from fwmatrix import Matrix
from transformer.core import Json, Label, Seed, check_sizes, warn
from transformer.layers import Linear, Pooling
from transformer.models.bert import Bert, Head
from transformer.text.encoder_tokenizer import EncoderTokenizer

from .families import ENCODERS, family_in, family_of
from .family import TEXTS, TOKENS
from .folder import WEIGHTS, Folder
from .reading import TensorFiles, load_model
from .sentences import ENCODER, GENERAL, MODULES, load_dense, read_sentence_settings, sentence_files
from .tokenizer import load_encoder_tokenizer, tokenizer_files
from .writing import configured, weights_of

MULTI_LABEL = "multi_label_classification"  # a checkpoint's problem_type
_OWN = "fwmatrix"  # our key in config.json


class Encoder(NamedTuple):
    model: Bert
    tokenizer: EncoderTokenizer
    labels: list[Label]  # of its head, if it has one of the kind that was asked for


def load_encoder(
    folder: Folder, precision: str, head: str | None, limit: int | None, *, lower_case: bool = False
) -> Encoder:
    family, labels = family_of(folder, ENCODERS), read_labels(folder, head)
    is_on_mean = _is_on_mean(folder, head)
    if head and labels and not is_on_mean:
        family.check_head(head)
    lower_case |= is_on_mean and bool(folder.settings(ENCODER).get("do_lower_case"))
    tokenizer = load_encoder_tokenizer(folder, family, limit, lower_case=lower_case)

    def build(files: TensorFiles) -> Bert:
        if head and labels and not is_on_mean:
            return family.encoder(family.new_head(head, len(labels), seed=0), None)
        has_pooler = "pooler" in family.names and files.find("pooler.dense.weight")
        pooler = Linear(family.d_model, family.d_model) if has_pooler else None
        return family.encoder(Head(Pooling()), pooler)

    model = load_model(folder, family, precision, build)
    if is_on_mean:
        model.set_head(_head_on_mean(folder, family.d_model, len(labels)))
    return Encoder(model, tokenizer, labels)


def read_labels(folder: Folder, head: str | None) -> list[Label]:
    config = folder.config
    if head is None or not (head in _classes(config) or _is_on_mean(folder, head)):
        return []
    if not (names := config.get("id2label")):
        check_sizes(num_labels=(count := config.get("num_labels", 2)))
        names = {str(i): f"LABEL_{i}" for i in range(count)}
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise ValueError(f"{folder.name}: id2label must number its labels from 0")
    labels = [names[str(i)] for i in range(len(names))]
    typed = own_settings(config).get("labels")
    is_current = isinstance(typed, list) and list(map(str, typed)) == labels
    return cast(list[Label], typed) if is_current else labels


def own_settings(config: Json) -> Json:
    """What `transformers` has no key for."""
    return own if isinstance(own := config.get(_OWN), dict) else {}


def _is_on_mean(folder: Folder, head: str | None) -> bool:
    """Whether it is a sentence model that gives a classifier's logits; see `classifier_files`."""
    config = folder.config
    is_bare = "For" not in _classes(config)
    return head == TEXTS and is_bare and own_settings(config).get("pooling") == "mean"


def _head_on_mean(folder: Folder, width: int, count: int) -> Head:
    settings = read_sentence_settings(folder)
    dense = load_dense(settings.dense, width)
    folder.source.pop(MODULES, None)
    last = dense[-1] if dense else None
    if not (dense and isinstance(last, Linear) and last.weight.shape[1] == count):
        raise ValueError(f"{folder.name} has no Dense module with an output for each of its labels")
    return Head(Pooling(settings.pooling), dense if len(dense) > 1 else last, count)


def _classes(config: Json) -> str:
    return str(config.get("architectures"))


def missing_head(name: str | None, source: Json, wanted: str) -> str:
    """Why a task cannot predict yet."""
    classes = source.get("config.json", {}).get("architectures") or [""]
    other = f": its head is that of a {classes[0]}" if "For" in classes[0] else ""
    tasks = {TEXTS: "TextClassifier or CrossEncoder", TOKENS: "TokenClassifier"}
    ready = "".join(f", or use {task}" for head, task in tasks.items() if head in classes[0])
    return f"{name} has no {wanted} head{other}; call fit first{ready}"


def new_head(source: Json, kind: str, count: int, seed: Seed) -> Head:
    family = family_in(source, ENCODERS)
    family.check_head(kind)
    return family.new_head(kind, count, seed)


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
    usual = {"id2label": dict(enumerate(names)) or None, "problem_type": None, _OWN: None}
    settings = usual | settings
    settings["label2id"] = {name: i for i, name in enumerate(names)} or None
    files = configured(source, family.architecture + (head or "Model"), **settings)
    return files | tokenizer_files(tokenizer.backend, source) | {WEIGHTS: spare | weights}


def classifier_files(
    model: Bert, tokenizer: EncoderTokenizer, source: Json, labels: list[Label], indicator: bool
) -> Json:
    """`indicator` says that its labels are given as rows of 0 and 1."""
    own: Json = {} if all(isinstance(label, str) for label in labels) else {"labels": labels}
    own |= {"indicator": True} if indicator else {}
    settings: Json = {"problem_type": MULTI_LABEL if model.multilabel else None, _OWN: own or None}
    if not labels or family_in(source, ENCODERS).has_own_head(model):
        return encoder_files(model, tokenizer, source, TEXTS, labels, **settings)
    warn(
        "transformers has no head for a sentence's vector. TextClassifier opens this folder, "
        "and so does sentence-transformers, whose encode gives the logits. For a classifier that "
        'transformers opens, fit with pooling="first"'
    )
    settings |= {"id2label": dict(enumerate(map(str, labels))), _OWN: own | {"pooling": "mean"}}
    files = encoder_files(model, tokenizer, source, **settings)
    casing = {ENCODER: source.get(ENCODER, {})}
    return files | sentence_files(model, casing, tokenizer.limit, False, True)


def nli_files(
    model: Bert,
    tokenizer: EncoderTokenizer,
    source: Json,
    outputs: list[Label],
    hypotheses: Mapping[Label, str],
    indicator: bool,
) -> Json:
    """An NLI checkpoint like any other, with our note of each label's hypothesis."""
    flags = {"several": model.multilabel, "indicator": indicator}
    own = {"hypotheses": list(hypotheses.items())} | {key: True for key in flags if flags[key]}
    return encoder_files(model, tokenizer, source, TEXTS, outputs, **{_OWN: own})
