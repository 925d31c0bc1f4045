"""What makes one training job the same as another, as flat, plain data."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from typing import Any

from .blueprint import describe
from .layers.module import Module
from .optimizers import Optimizer


def digest(parts: Iterable[Any]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(json.dumps(part, default=_plain).encode())
    return total.hexdigest()


def of_model(model: Module) -> dict[str, Any]:
    """Its structure. A user's own attributes are left out, as training may change them."""
    description, found = describe(model), {}
    for name, part in description["parts"].items():
        prefix = f"model.{name}".rstrip(".")
        found[prefix] = f"{part['class']}{part['args']}{part['kwargs'] or ''}, {part['dtype']}"
        if part["module"] == __package__:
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


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    # An object's default repr holds its address, which differs from run to run.
    return vars(value) if hasattr(value, "__dict__") else repr(value)
