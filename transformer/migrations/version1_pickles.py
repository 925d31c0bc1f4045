"""Pickles of version 1, which held each object's attributes and named its class by its module."""

import sys
from pkgutil import resolve_name
from types import ModuleType

from .version1_files import Data, task_fields

_RECORD = f"{__name__}:Record"
_MOVED = {
    "history": {"History": "transformer:History"},
    "layers.module": {"Module": "transformer:Module"},
    "layers.parameter": {"Parameter": "transformer:Parameter"},
    "optimizers": {
        name: f"transformer.training.optimizers:{name}" for name in ("Adam", "SGD", "_State")
    },
    "schedules": {
        name: f"transformer:{name}" for name in ("CosineDecay", "InverseSqrtDecay", "LinearDecay")
    },
    "models.subword": {"SubwordClassifier": "transformer:Classifier"},
    "text.encoder_input": {"EncoderInput": _RECORD},
    "text.pieces": {"EncoderInput": _RECORD, "Pieces": _RECORD},
    "text.subwords": {"SubwordVocabulary": _RECORD},
}
# A task's attributes, to their keys in a file.
_FIELDS = {
    "_source": "source",
    "_loaded_as": "loaded_as",
    "_marks": "start_and_end",
    "_limit": "limit",
    "_habits": "habits",
    "_normalizes": "normalizes",
    "_pools_prompt": "pools_prompt",
    "labels_": "labels",
}


class Record:
    """Stands for a class of which only the attributes are read."""


def name_moved_classes() -> None:
    """`pickle` finds a class by importing its module, so each that is gone gets a stand-in."""
    for path, classes in _MOVED.items():
        name = f"transformer.{path}"
        module = sys.modules.setdefault(name, ModuleType(name))
        vars(module).update({old: resolve_name(new) for old, new in classes.items()})


def module(kind: type, state: Data) -> Data:
    ours = {base.__name__ for base in kind.__mro__ if base.__module__.startswith("transformer.")}
    if "_shuffler" in state:
        state["shuffler"] = state.pop("_shuffler")
    if "Transformer" in ours and "_vocab" in state:
        state["vocab"] = state.pop("_vocab")
        state.pop("_outputs", None)
    if "PositionalEncoding" in ours and "table" in state:
        state["d_model"] = state.pop("table").shape[1]
    if ours & {"Bert", "Sequential"}:
        state["_arguments"] = None
    return state


def task(state: Data) -> Data:
    """An option that had been set and not yet applied is `pending`."""
    access, model = state.pop("_access", None), state.pop("_model", None)
    new: Data = {"access": (access.cache_dir, access.local_files_only) if access else ()}
    for name in ("sort_classes", "_last_turn"):
        state.pop(name, None)
    if model is None:
        return new | {"attributes": state}
    in_use = {name: value for name, value in state.pop("_in_use", {}).items() if name in state}
    new["pending"] = {name: state[name] for name in in_use}
    old = {key: state.pop(name) for name, key in _FIELDS.items() if name in state}
    reader = next(state.pop(name) for name in ("_reader", "_pieces", "_input") if name in state)
    if hasattr(reader, "features"):
        old |= {"features": reader.features, "max_words": reader.max_words}
    else:
        old["tokenizer"] = reader.tokenizer.to_str()
    if "classes_" in state:
        old["classes"] = state.pop("classes_").tolist()
    old |= vars(state.pop("history_")) if "history_" in state else {}
    was_loaded = state.pop("_was_loaded", False)
    attributes, fitted = task_fields(old | {"params": state | in_use}, model.parameters(), None)
    fitted["was_loaded"] = was_loaded
    return new | {"attributes": attributes, "model": model, "fitted": fitted}
