"""What makes one training job the same as another, as flat, plain data."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from transformer.core.blueprint import PACKAGE, describe
from transformer.core.module import Module

from .optimizers import Optimizer

VERSION = "2"


def digest(parts: Iterable[Any]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(json.dumps(part, default=_plain).encode())
    return total.hexdigest()


def of_model(model: Module) -> dict[str, Any]:
    """Its structure. A user's own attributes are left out, as training may change them."""
    description, found = describe(model), {"version": VERSION}
    for name, part in description["parts"].items():
        prefix = f"model.{name}".rstrip(".")
        found[prefix] = f"{part['class']}{part['args']}{part['kwargs'] or ''}, {part['dtype']}"
        if part["module"] == PACKAGE:
            found |= {f"{prefix}.{key}": str(value) for key, value in part["settings"].items()}
    for name, parameter in description["parameters"].items():
        found[f"model.{name}"] = f"{parameter['shape']}{', frozen' * (not parameter['trainable'])}"
    return found


def of_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    found = {"optimizer": type(optimizer).__name__}
    for name, value in vars(optimizer).items():
        if callable(value) and not dataclasses.is_dataclass(value):
            value = f"a schedule that starts {value(0):.6g}, {value(1):.6g}"
        if not name.startswith("_") and name != "steps":
            found[f"optimizer.{name}"] = str(value)
    return found


def comparable(saved: dict[str, Any], ours: dict[str, Any]) -> list[dict[str, Any]]:
    """Both, without what version 1 spelled otherwise: parts had fewer arguments and settings."""
    if "version" in saved:
        return [saved, ours]
    added = {
        k for k, v in ours.items() if k.startswith(("model.", "vers")) or v in ("None", "False")
    }
    shared = {k: v for k, v in ours.items() if k in saved or k not in added}
    return [
        {k: re.sub(r"(?<=\w)\[.*,", "", v) if k.startswith("model") else v for k, v in side.items()}
        for side in (saved, shared)
    ]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    # An object's default repr holds its address, which differs from run to run.
    return vars(value) if hasattr(value, "__dict__") else repr(value)
