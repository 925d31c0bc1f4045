"""A Python function as a tool, in the words that `transformers` would show the model."""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from transformer.core import Json, require

_TYPES: dict[object, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}
_TYPES |= {NoneType: "null", list: "array", tuple: "array", dict: "object"}
_CHOICES = re.compile(r"\s*\(choices:\s*(\[.*\])\s*\)$", re.IGNORECASE)


def tool_of_function(function: Callable[..., object]) -> Json:
    """The types are its annotations, and the descriptions are from its docstring."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise TypeError(f"a tool is a dict, a function or a method, not {function!r:.60}")
    name = function.__name__
    docstring = require("docstring_parser").parse(inspect.getdoc(function) or "")
    notes = {each.arg_name: each.description or "" for each in docstring.params}
    arguments = inspect.signature(function).parameters
    try:
        hints = get_type_hints(function)
        properties = {n: _argument(a, hints, notes.get(n, "")) for n, a in arguments.items()}
    except (NameError, TypeError, ValueError) as error:
        raise TypeError(f"{name} cannot be a tool: {error}; describe it in a dict") from None
    parameters: Json = {"type": "object", "properties": properties}
    if required := [n for n, argument in arguments.items() if argument.default is argument.empty]:
        parameters["required"] = required
    description = (docstring.description or "").strip()
    tool = {"name": name, "description": description, "parameters": parameters}
    with suppress(KeyError, TypeError):  # the model never writes the result, so any type will do
        note = docstring.returns and docstring.returns.description
        tool["return"] = _schema(hints["return"]) | ({"description": note} if note else {})
    return {"type": "function", "function": tool}


def _argument(argument: inspect.Parameter, hints: Json, note: str) -> Json:
    if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
        raise TypeError(f"its argument {argument.name} cannot be given by name")
    if argument.name not in hints:
        raise TypeError(f"its argument {argument.name} has no annotation")
    schema, note = _schema(hints[argument.name]), " ".join(map(str.strip, note.splitlines()))
    if choices := _CHOICES.search(note):
        schema["enum"], note = json.loads(choices[1]), note[: choices.start()]
    return schema | ({"description": note} if note else {})


def _schema(hint: Any) -> Json:
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if hint is Any:
        return {}
    if origin in (Union, UnionType):
        nullable = {"nullable": True} if NoneType in parts else {}
        return _either([_schema(part) for part in parts if part is not NoneType]) | nullable
    if origin is Literal or (isinstance(origin, type) and issubclass(origin, Enum)):
        values = list(parts) or [member.value for member in hint]
        kinds = list(dict.fromkeys(_schema(type(value))["type"] for value in values))
        return {"type": kinds[0] if len(kinds) == 1 else kinds, "enum": values}
    if origin not in _TYPES:
        raise TypeError(f"JSON has no type for {hint!r}")
    schema: Json = {"type": _TYPES[origin]}
    if parts and origin is dict:
        schema["additionalProperties"] = _schema(parts[-1])
    elif parts and (origin is list or parts[-1] is ...):
        schema["items"] = _schema(parts[0])
    elif parts:
        schema["prefixItems"] = list(map(_schema, parts))
    return schema


def _either(schemas: list[Json]) -> Json:
    if all(schema == schemas[0] for schema in schemas):
        return schemas[0]
    if all(schema.keys() == {"type"} for schema in schemas):
        return {"type": sorted({schema["type"] for schema in schemas})}
    return {"anyOf": schemas}
