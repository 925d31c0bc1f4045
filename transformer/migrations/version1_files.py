"""From the metadata and tensors of version 1 to those of version 2."""

import ast
import base64
import json
import os
import re
import struct
from collections.abc import Iterable
from typing import Any

from xxhash import xxh3_64_intdigest

from fwmatrix import Generator, Matrix

Data = dict[str, Any]

_RENAMED = {"SubwordClassifier": "Classifier", "Adapted": "LoRALinear"}
_SEEDED = "Transformer", "Classifier", "LanguageModel", "LSTMSeq2Seq", "TransformerSeq2Seq"
_TASKS = "TextClassifier TextGenerator Translator SentenceEncoder CrossEncoder TokenClassifier"


def upgrade(sections: Data, tensors: Data) -> None:
    model = sections.get("model", {})
    if model:
        parts = enumerate(model["parts"].items())
        model["parts"] = {name: _part(part, number) for number, (name, part) in parts}
        model["from_version"] = 1
    if task := sections.get("task"):
        params, fitted = task_fields(
            task, tensors, model["parts"][""]["attributes"].get("max_seq_len")
        )
        sections["task"] = {"class": task["class"], "params": params, "fitted": fitted}
        sections["task"] |= {} if task["class"] in _TASKS.split() else {"module": "__main__"}
    if "training" in sections:
        _upgrade_job(sections)
        for name in [name for name in tensors if name.startswith("training/moment")]:
            tensors[name.replace("training/", "optimizer/", 1)] = tensors.pop(name)


def _part(old: Data, number: int) -> Data:
    """Its constructor was always called then, and gave it what the file did not hold."""
    kind, args, kwargs = old["class"], old["args"], old["kwargs"]
    attributes = {
        k: v for k, v in old["settings"].items() if not (k.endswith("types") and v is None)
    }
    new = {"arguments": {"args": args, "kwargs": kwargs}, "dtype": old["dtype"], "unsaved": {}}
    if old["module"] != "transformer":
        if len(args) > 1 and args.count(None) == len(args):  # the places of a Sequential's layers
            args.clear()
        own = {"class": kind, "module": old["module"], "constructed": True, "lost": old["unsaved"]}
        return new | own | {"attributes": attributes}
    if kind in ("Bert", "Sequential", *_RENAMED) or "embedding" in kwargs:  # a family's flags
        new["arguments"] = None
    if kind == "Dropout" or kind in _SEEDED:
        name = "generator" if kind == "Dropout" else "shuffler"
        attributes[name] = {"generator": list(Generator(number).state)}
    if kind == "PositionalEncoding":
        attributes["d_model"] = args[0] if args else kwargs["d_model"]
    if kind == "Adapted":
        attributes["widths"] = args[1]
    if kind == "Activation" and "function" not in attributes:
        new["unsaved"] = {"function": "a function"}
    return new | {"class": _RENAMED.get(kind, kind), "constructed": False, "attributes": attributes}


def task_fields(old: Data, weights: Iterable[str], max_seq_len: int | None) -> tuple[Data, Data]:
    """A task's params, and what `Fitted.to_json` would give. The last two are its model's."""
    params = {name: value for name, value in old["params"].items() if name != "sort_classes"}
    fitted = {
        "tokenizer": {"subwords": old.get("tokenizer")},
        "history": {"history": old.get("history", {}), "best_epoch": old.get("best_epoch")},
        "labels": list(old.get("classes") or old.get("labels") or []),
        "source": old.get("source", {}),
        "is_published": old.get("loaded_as") is not None,
    }
    if "features" in old:
        hashes = [xxh3_64_intdigest(f.encode("utf-8", "surrogatepass")) for f in old["features"]]
        packed = base64.b64encode(struct.pack(f"<{len(hashes)}Q", *hashes)).decode()
        fitted["tokenizer"] = {"hashes": packed, "limit": old.get("max_words", max_seq_len)}
    if re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name := str(params.get("pretrained") or "")):
        fitted["hub_name"] = None if os.path.exists(name) else name
    if "normalizes" in old:
        fitted |= {"normalizes": old["normalizes"], "pools_prompt": old.get("pools_prompt", True)}
    if "start_and_end" in old:
        fitted["start_id"], fitted["end_id"] = old["start_and_end"]
    if "limit" in old:
        fitted["length_ratio"], fitted["length_slack"], fitted["max_seq_len"] = old["limit"]
        if params["max_seq_len"] == (512 if params.get("pretrained") else 256):  # the defaults
            params["max_seq_len"] = None
        fitted["single_sentences"] = "one sentence" in old.get("habits", [])
        fitted["only_letters"] = "letters" in old.get("habits", [])
    is_writer = {"start_and_end", "limit"} & old.keys() and not params.get("pretrained")
    if is_writer and not any(".query_norm." in name for name in weights):
        params["recipe"] = params.get("recipe") or "adam"  # which went with these blocks
    return params, fitted


def _upgrade_job(sections: Data) -> None:
    """Its settings were strings, and those that are still comparable stay so."""
    job, task = sections["training"], sections.get("task")
    settings, steps = job["settings"], job.pop("optimizer")
    keywords = {
        name.removeprefix("optimizer."): _parsed(value)
        for name, value in settings.items()
        if name.startswith("optimizer.")
    }
    job["earlier_steps"], job["metrics"] = steps.pop("earlier_steps"), job.pop("tally")
    sections["optimizer"] = {"class": settings["optimizer"], "keywords": _encoded(keywords)} | steps
    job["settings"] = {"task": task and task["class"]} | {
        name: value
        for name, value in settings.items()
        if name not in ("recipe", "pretrained", "max_seq_len")
        and (not name.startswith("model") or type(_parsed(value)) in (int, float))
    }
    if task:  # the defaults that it began with
        job["choices"] = {name: int(settings[name]) for name in ("epochs", "batch_size")}
        job["choices"]["lr"] = dict(keywords["lr"]["keywords"]["dict"])["peak"]
        job["choices"]["cut_at"] = _old_limit(task["fitted"])
        job["choices"]["recipe"] = settings["optimizer"].lower()
        if not task["params"].get("pretrained"):
            attributes = sections["model"]["parts"][""]["attributes"]
            job["choices"]["max_seq_len"] = attributes.get("max_seq_len")


def _old_limit(fitted: Data) -> int:
    """Where texts were cut by default, which a job must go on doing."""
    if "subwords" not in (tokenizer := fitted["tokenizer"]):
        return int(tokenizer["limit"])
    truncation = json.loads(tokenizer["subwords"])["truncation"] or {}
    return int(truncation.get("max_length") or fitted.get("max_seq_len", 1024))


def _parsed(text: str) -> Any:
    """From the repr of a number or a schedule."""
    if call := re.fullmatch(r"(\w+Decay)\((.*)\)", text):
        keywords = {name: _parsed(value) for name, value in re.findall(r"(\w+)=([^,]+)", call[2])}
        return {"class": call[1], "keywords": _encoded(keywords)}
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return {"opaque": "schedule"}


def _encoded(keywords: Data) -> Data:
    return {"dict": list(map(list, keywords.items()))}


def complete_weights(sections: Data, weights: Data, present: Data) -> None:
    """For `load_weights`. The first release kept no pooler of a BERT's, and added its first token
    type to every position, so those come from the weights that are `present`."""
    model = sections.get("model", {})
    if model.get("from_version") != 1 or model["parts"][""]["class"] != "Bert":
        return
    missing = {name: kept for name, kept in present.items() if name not in weights}
    if "types.weight" in missing and "positions.weight" in weights:
        weights["types.weight"] = Matrix(missing["types.weight"])
        weights["positions.weight"] -= weights["types.weight"][0]
    weights |= {name: kept for name, kept in missing.items() if name.startswith("pooler.")}


def lost_state(part: Data, members: Data) -> str | None:
    """Of a user's matrices and functions, version 1 kept only a summary. This names one that the
    constructor has made differently."""
    for name, summary in part.get("lost", {}).items():
        if isinstance(value := members.get(name), Matrix):
            now = f"{value.shape} {abs(value).sum():.4g}"
        else:
            now = (
                str(getattr(value, "__name__", type(value).__name__))
                if callable(value)
                else summary
            )
        if now != summary:
            return str(name)
    return None
