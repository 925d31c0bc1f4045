"""A checkpoint's settings, each checked as it is read."""

import math
from collections.abc import Mapping
from typing import TypeVar

from transformer.core import Json

Key = TypeVar("Key")
Value = TypeVar("Value")

LARGEST_SIZE = 1 << 31


class Config:
    """A setting may have several `names`, apart by spaces. The first that is there counts."""

    def __init__(self, owner: str, settings: Json) -> None:
        self.owner, self.settings = owner, settings

    def size(self, names: str, default: int, most: int = LARGEST_SIZE) -> int:
        name, value = self._find(names, default)
        if type(value) is not int or not 0 < value <= most:
            raise self.unsupported(name, value, f"a positive number, whole and up to {most:,},")
        return value

    def optional_size(self, name: str) -> int | None:
        return None if self.settings.get(name) is None else self.size(name, 1)

    def index(self, names: str, default: int, count: int) -> int:
        """Such as a token's id, among that many."""
        name, value = self._find(names, default)
        if type(value) is not int or not 0 <= value < count:
            raise self.unsupported(name, value, f"a whole number from 0 to {count - 1:,}")
        return value

    def number(self, names: str, default: float) -> float:
        name, value = self._find(names, default)
        return self._positive(name, value)

    def numbers(self, name: str, count: int) -> list[float]:
        if not isinstance(found := self.settings.get(name), list) or len(found) != count:
            raise self.unsupported(name, found, f"a list of {count} numbers")
        return [self._positive(name, value) for value in found]

    def table(self, name: str) -> Json:
        """Settings within a setting. They are empty if it is missing."""
        if not isinstance(found := self.settings.get(name) or {}, dict):
            raise self.unsupported(name, found, "an object")
        return found

    def flag(self, names: str, default: bool) -> bool:
        return bool(self._find(names, default)[1])

    def choice(self, names: str, default: str, choices: Mapping[str, Value]) -> Value:
        """Our value for theirs."""
        name, value = self._find(names, default)
        if not isinstance(value, str) or value not in choices:
            raise self.unsupported(name, value, f"one of {', '.join(choices)}")
        return choices[value]

    def per_layer(self, name: str, usual: list[Value], choices: Mapping[Key, Value]) -> list[Value]:
        """Our value for each layer's."""
        if (found := self.settings.get(name)) is None:
            return usual
        listed = found[: len(usual)] if isinstance(found, list) else []
        if len(listed) < len(usual) or any(value not in list(choices) for value in listed):
            supported = f"{' or '.join(map(str, choices))}, for each of {len(usual)} layers,"
            raise self.unsupported(name, found, supported)
        return [choices[value] for value in listed]

    def require(self, required: Mapping[str, object]) -> None:
        """Each must be absent, or None, or have that value."""
        for name, value in required.items():
            found = self.settings.get(name)
            if found not in (None, value) and (value or found):
                raise self.unsupported(name, found, repr(value))

    def unsupported(self, name: str, value: object, supported: str) -> ValueError:
        return ValueError(
            f"{self.owner} has {name} = {value!r:.200}, but only {supported} is supported; "
            "choose another checkpoint"
        )

    def _positive(self, name: str, value: object) -> float:
        if not isinstance(value, int | float) or type(value) is bool or not 0 < value < math.inf:
            raise self.unsupported(name, value, "a positive number")
        return float(value)

    def _find(self, names: str, default: object) -> tuple[str, object]:
        found = ((n, self.settings[n]) for n in names.split() if self.settings.get(n) is not None)
        return next(found, (names.split()[0], default))
