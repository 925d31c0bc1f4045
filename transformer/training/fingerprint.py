"""What makes one training job the same as another, as a flat dict of short strings."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable

from transformer.core import Contents, Json, Module

from .optimizers import Optimizer


def digest(parts: Iterable[object]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(json.dumps(part, default=_plain).encode())
    return total.hexdigest()


def of_model(model: Module) -> Json:
    """Each part's keywords as they now stand. Training may change its other attributes."""
    contents, found = Contents(model), {}
    for name, part in contents.modules.items():
        keywords = part._arguments.by_name(type(part)) if part._arguments else {}
        for key, value in keywords.items():
            present = vars(part).get(key)
            value = present if isinstance(present, int | float | str) else value
            found[f"model.{name}".rstrip(".") + f".{key}"] = str(value)
    parts = [(name, type(part).__name__) for name, part in contents.modules.items()]
    weights = [
        (n, p.shape, str(p.stored.dtype), p.trainable) for n, p in contents.parameters.items()
    ]
    return found | {"model's structure": digest([parts, weights])}


def of_optimizer(optimizer: Optimizer) -> Json:
    found = {"optimizer": type(optimizer).__name__}
    for name, value in optimizer._keywords().items():
        if callable(value) and not dataclasses.is_dataclass(value):
            value = f"a schedule that starts {value(0):.6g}, {value(1):.6g}"
        found[f"optimizer.{name}"] = str(value)
    return found


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    # An object's default repr holds its address, which differs from run to run.
    return vars(value) if hasattr(value, "__dict__") else repr(value)
