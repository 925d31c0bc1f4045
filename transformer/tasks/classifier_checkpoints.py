"""From a published checkpoint to what a TextClassifier holds, and back."""

from dataclasses import replace
from typing import cast

from transformer.core import Json
from transformer.models.bert import Bert
from transformer.models.entailment import is_nli
from transformer.pretrained.encoders import (
    MULTI_LABEL,
    classifier_files,
    load_encoder,
    nli_files,
    own_settings,
    read_labels,
)
from transformer.pretrained.family import TEXTS
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import encoder_folder, module_kinds
from transformer.text.encoder_tokenizer import EncoderTokenizer
from transformer.text.label_names import Named, checked_names, hypotheses

from .classifier_heads import with_named_head
from .fitted_classifier import FittedClassifier
from .fitted_sentences import FittedSentences


def read_classifier(folder: Folder, precision: str, limit: int | None) -> FittedClassifier:
    """With the checkpoint's own head, if it has one."""
    folder = encoder_folder(folder)
    problem, count = folder.config.get("problem_type"), len(read_labels(folder, TEXTS))
    if count and (problem == "regression" or (count == 1 and problem != MULTI_LABEL)):
        setting = ("problem_type", problem) if count > 1 else ("num_labels", count)
        raise ValueError(
            f"{folder.name} has {setting[0]} = {setting[1]!r}, so it gives scores and not "
            "classes; open it with CrossEncoder"
        )
    model, tokenizer, labels = load_encoder(folder, precision, TEXTS, limit)
    own = own_settings(folder.config)
    fitted = FittedClassifier(model=model, tokenizer=tokenizer, labels=labels, source=folder.source)
    model.multilabel = bool(labels) and problem == MULTI_LABEL
    if is_nli(labels) and "hypotheses" in own:  # see `nli_files`
        fitted = _asking(fitted, dict(own["hypotheses"]))
        model.multilabel = "several" in own
    is_indicator = model.multilabel and "indicator" in own
    return replace(fitted, columns=len(fitted.labels) if is_indicator else 0)


def read_named_classifier(
    folder: Folder, precision: str, limit: int | None, labels: Named
) -> FittedClassifier:
    """For these labels, from an NLI model or a sentence encoder."""
    classes, outputs = checked_names(labels), read_labels(encoder_folder(folder), TEXTS)
    if is_nli(outputs):
        fitted = read_classifier(folder, precision, limit)
        fitted.model.multilabel = False
        return _asking(replace(fitted, columns=0), labels)
    if outputs or not module_kinds(folder, surely=True):
        found = f"has a head for {outputs!r:.100}" if outputs else "is a plain encoder"
        raise ValueError(
            f'labels= needs a sentence encoder, or an NLI model with an output called "entailment",'
            f" but {folder.name} {found}; leave labels= out, and call fit to teach it others"
        )
    sentences = FittedSentences.read(folder, precision, limit)
    if sentences.prompt_named(None):
        raise folder.unsupported("default_prompt_name", sentences.prompt_named(None), "none")
    base = FittedClassifier(
        model=sentences.model, tokenizer=sentences.tokenizer, source=sentences.source
    )
    return with_named_head(base, labels, classes)


def checkpoint_files(fitted: FittedClassifier) -> Json:
    if fitted.span:
        raise ValueError(
            'a checkpoint has no place for pooling="peak", with which this was trained; use '
            'save, or fit again with pooling="first"'
        )
    parts = cast(Bert, fitted.model), cast(EncoderTokenizer, fitted.tokenizer), fitted.source
    if fitted.hypotheses:
        asked = dict(zip(fitted.labels, fitted.hypotheses, strict=True))
        return nli_files(*parts, fitted.verdicts, asked, bool(fitted.columns))
    return classifier_files(*parts, fitted.labels, bool(fitted.columns))


def _asking(nli: FittedClassifier, labels: Named) -> FittedClassifier:
    classes = checked_names(labels)
    asked = hypotheses(labels, classes)
    return replace(nli, labels=classes, hypotheses=asked, verdicts=nli.verdicts or nli.labels)
