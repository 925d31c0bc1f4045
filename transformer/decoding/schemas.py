"""A JSON schema: its limits, the closed form that is decoded, and the check of a finished value."""

import json
from collections.abc import Iterator, Mapping
from datetime import date
from fractions import Fraction
from functools import cache
from typing import Any

from transformer.core import Json, require

from .constraints import MOST_SUBSCHEMAS, matches

MOST_LEVELS, MOST_VALUES, MOST_CHARACTERS = 100, 100_000, 2_000_000
# Compiling takes twice as long for each pattern on one string, and grows as the cube of the others.
MOST_JOINT_PATTERNS, MOST_KEY_PATTERNS = 12, 100
_ANNOTATIONS = {"title", "description", "default", "examples", "$schema", "$id", "$comment"}


class Schema:
    """`name` is what the errors call it. No reference is ever fetched.

    In `closed`, an object that lists `properties` has no others, unless it says that it may.
    """

    def __init__(self, schema: object, name: str) -> None:
        if not isinstance(schema, Mapping):
            raise TypeError(
                f"{name} must be a dict or a Pydantic class, not a {type(schema).__name__}"
            )
        try:
            original, self.closed = _Graph(_plain(schema)), _plain(schema)
            original.check_that_it_ends()
            original.check_patterns()
            _Graph(self.closed).close()
            self._validator = _validator(original)
        except RecursionError:
            raise ValueError(f"{name} cannot be enforced: its references lead too deep") from None
        except ValueError as error:
            raise ValueError(f"{name} cannot be enforced: {error}") from None

    def check(self, value: object) -> None:
        try:
            error = next(self._validator.iter_errors(value), None)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if error is not None:
            raise ValueError(f"at {error.json_path:.100}, {error.message:.200}")


def unwrapped(schema: object) -> object:
    """The schema within any of OpenAI's forms of `response_format`."""
    if not isinstance(schema, Mapping):
        return schema
    if schema.get("type") == "json_object":
        return {"type": "object"}
    inner = schema.get("json_schema", schema) if schema.get("type") == "json_schema" else schema
    is_named = isinstance(inner, Mapping) and inner.get("type", "json_schema") == "json_schema"
    if is_named and inner.keys() <= {"type", "name", "description", "strict", "schema"}:
        return inner.get("schema", schema)
    return schema


def _plain(schema: Mapping[str, object]) -> Json:
    """A copy as JSON has it, which is measured before anything recurses into it."""
    level: list[object] = [schema]
    values = characters = 0
    for _ in range(MOST_LEVELS + 1):
        inner: list[object] = []
        for value in level:
            if isinstance(value, Mapping):
                inner += *value, *value.values()
            elif isinstance(value, list | tuple):
                inner += value
            elif isinstance(value, str):
                characters += len(value)
            if values + len(inner) > MOST_VALUES or characters > MOST_CHARACTERS:
                raise ValueError(
                    f"it has over {MOST_VALUES:,} keys and values, or {MOST_CHARACTERS:,} "
                    "characters"
                )
        level, values = inner, values + len(inner)
    if level:
        raise ValueError(f"it is nested over {MOST_LEVELS} deep")
    try:
        text = json.dumps(schema, allow_nan=False, ensure_ascii=False, default=dict)
    except (TypeError, ValueError):
        raise ValueError("it holds a value that JSON does not have") from None
    copy: Json = json.loads(text.encode())
    return copy


class _Graph:
    """The subschemas that the root leads to. llguidance names whatever is malformed in them."""

    def __init__(self, root: Json) -> None:
        self.root, self.nodes = root, dict[int, Json]()
        self._targets: dict[int, object] = {}  # of each node's $ref
        self._steps = count = 0
        if not isinstance(root.get("$id", ""), str):
            raise ValueError("its $id is not a string")
        resource = require("referencing.jsonschema").DRAFT202012.create_resource
        pending = [(root, require("referencing").Registry().resolver_with_root(resource(root)))]
        while pending:
            node, resolver = pending.pop()
            if not isinstance(node, dict) or id(node) in self.nodes:
                continue
            self.nodes[id(node)] = node
            inner = [*_branches(node), *_parts(node)]
            if (count := count + len(inner) + ("$ref" in node)) > MOST_SUBSCHEMAS:
                raise ValueError(f"it has over {MOST_SUBSCHEMAS:,} subschemas")
            for each in _dicts(inner):
                has_id = isinstance(each.get("$id"), str)
                pending.append(
                    (each, resolver.in_subresource(resource(each)) if has_id else resolver)
                )
            if "$ref" in node:
                try:
                    found = resolver.lookup(node["$ref"])
                except Exception:  # a malformed schema can fail it in any way
                    raise ValueError(
                        f"its $ref {node['$ref']!r:.100} is not in it, and nothing is fetched"
                    ) from None
                self._targets[id(node)] = found.contents
                pending.append((found.contents, found.resolver))

    def close(self) -> None:
        """Parts that describe one object together, as in allOf, each allow the keys of all."""
        keys: dict[int, Json] = {key: {} for key in self.nodes}
        left_open = set()
        for node in self.nodes.values():
            together = list(self._in_place(node))
            joined = node.keys() & {"properties", "required", "$ref", "anyOf", "oneOf"}
            group = together if len(joined) + len(_listed(node.get("allOf"))) > 1 else [node]
            names = {name: True for each in group for name in _names(each)}
            self._spend(len(group) * len(names))
            if any(_allows_others(each, len(names)) for each in group):
                left_open |= set(map(id, group))
            for each in group:
                keys[id(each)] |= names
        for key, node in self.nodes.items():
            is_silent = key not in left_open and "additionalProperties" not in node
            if is_silent and isinstance(own := node.get("properties"), dict):
                node.update(properties=own | keys[key] | own, additionalProperties=False)

    def check_that_it_ends(self) -> None:
        """Some value must fit it without holding another such value, and so on for ever."""
        endless = dict(reversed(self.nodes.items()))

        def ends(node: Json) -> bool:
            needed = [self._targets.get(id(node)), *_listed(node.get("allOf"))]
            if node.get("type") == "object":
                needed += map(_named(node, "properties").get, _required(node))
            if node.get("type") == "array" and node.get("minItems"):
                needed += _listed(node.get("prefixItems") or node.get("items"))[:1]
            choices = [_listed(node[key]) for key in ("anyOf", "oneOf") if node.get(key)]
            choices += [[each] for each in needed]
            self._spend(1 + sum(map(len, choices)))
            return all(any(id(each) not in endless for each in some) for some in choices)

        while id(self.root) in endless:
            count = len(endless)
            for key, node in list(endless.items()):
                if ends(node):
                    del endless[key]
            if len(endless) == count:
                raise ValueError("it requires itself, so no value that fits it ends")

    def check_patterns(self) -> None:
        if (
            sum(len(_named(n, "patternProperties")) for n in self.nodes.values())
            > MOST_KEY_PATTERNS
        ):
            raise ValueError(f"it has over {MOST_KEY_PATTERNS} patternProperties")
        known: dict[int, int] = {}

        def joint(node: object) -> int:
            """The most that may apply to one string, at or within the node's value."""
            if isinstance(node, dict) and id(node) not in known:
                known[id(node)] = 0  # for a reference back to it
                needed = [self._targets.get(id(node)), *_listed(node.get("allOf"))]
                choices = _listed(node.get("anyOf")), _listed(node.get("oneOf")), _parts(node)
                own = ("pattern" in node) + sum(map(joint, needed))
                known[id(node)] = own + sum(max(map(joint, some), default=0) for some in choices)
            return known.get(id(node), 0)

        if joint(self.root) > MOST_JOINT_PATTERNS:
            raise ValueError(f"it puts over {MOST_JOINT_PATTERNS} patterns on one string")

    def _in_place(self, node: Json, depth: int = 0) -> Iterator[Json]:
        """The node, and each that applies to the same value."""
        if depth > MOST_LEVELS:
            raise ValueError(f"its references go round in a circle, or over {MOST_LEVELS} deep")
        self._spend(1 + depth)
        yield node
        for each in _dicts([self._targets.get(id(node)), *_branches(node)]):
            yield from self._in_place(each, depth + 1)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > 10 * MOST_VALUES:
            raise ValueError("it is too large once its references are followed")


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _dicts(values: list[object]) -> list[Json]:
    return [value for value in values if isinstance(value, dict)]


def _named(node: Json, key: str) -> Json:
    return found if isinstance(found := node.get(key), dict) else {}


def _branches(node: Json) -> list[object]:
    return [each for key in ("allOf", "anyOf", "oneOf") for each in _listed(node.get(key))]


def _parts(node: Json) -> list[object]:
    """The schemas of its items and its properties."""
    keys = "items", "prefixItems", "additionalItems", "additionalProperties"
    named = [*_named(node, "properties").values(), *_named(node, "patternProperties").values()]
    return [*named, *(each for key in keys for each in _listed(node.get(key)))]


def _required(node: Json) -> list[str]:
    return [name for name in _listed(node.get("required")) if isinstance(name, str)]


def _names(node: Json) -> list[str]:
    return [*_named(node, "properties"), *_required(node)]


def _allows_others(node: Json, listed: int) -> bool:
    fewest = node.get("minProperties")
    says_so = node.get("additionalProperties", False) is not False or "patternProperties" in node
    return says_so or (isinstance(fewest, int) and fewest > listed)


def _validator(graph: _Graph) -> Any:
    library, root = require("jsonschema"), graph.root
    has_tuples = any(isinstance(node.get("items"), list) for node in graph.nodes.values())
    usual = library.Draft201909Validator if has_tuples else library.Draft202012Validator
    draft = library.validators.validator_for({"$schema": str(root.get("$schema"))}, usual)
    if not root.keys() & draft.VALIDATORS and (unknown := root.keys() - _ANNOTATIONS):
        raise ValueError(
            f"{min(unknown)!r:.60} is no keyword of JSON Schema, so any JSON would fit; an "
            'object\'s keys go in {"type": "object", "properties": {...}}'
        )
    for node in graph.nodes.values():
        node.pop("$schema", None)  # at which the library would go back to its own keywords
    formats = library.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
    formats.checks("date-time", ValueError)(_is_on_a_real_day)
    return _extended(draft)(
        root, registry=require("referencing").Registry(), format_checker=formats
    )


def _is_on_a_real_day(value: object) -> bool:
    """The grammar has seen to the rest of a date-time."""
    return not isinstance(value, str) or bool(date.fromisoformat(value[:10]))


@cache
def _extended(draft: type) -> Any:
    """Python's `re` reads patterns in another dialect, and can take for ever on one. And the
    library divides floats, so that 0.07 is no multiple of 0.01."""
    library = require("jsonschema")
    Errors = Iterator[Exception]

    def pattern(_: Any, pattern: str, value: object, schema: Json) -> Errors:
        if isinstance(value, str) and not matches(pattern, value):
            yield library.ValidationError(f"{value!r} does not match {pattern!r}")

    def by_pattern(validator: Any, patterns: Json, value: object, schema: Json) -> Errors:
        for key, item in value.items() if isinstance(value, dict) else ():
            for inner in (patterns[each] for each in patterns if matches(each, key)):
                yield from validator.descend(item, inner, path=key)

    def others(validator: Any, inner: object, value: object, schema: Json) -> Errors:
        patterns = _named(schema, "patternProperties")
        for key, item in value.items() if isinstance(value, dict) else ():
            if key not in _named(schema, "properties") and not any(
                matches(p, key) for p in patterns
            ):
                yield from validator.descend(item, inner, path=key)

    def multiple(validator: Any, unit: float, value: object, schema: Json) -> Errors:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(unit)):
            yield library.ValidationError(f"{value} is not a multiple of {unit}")

    ours = {"pattern": pattern, "patternProperties": by_pattern, "additionalProperties": others}
    return library.validators.extend(draft, ours | {"multipleOf": multiple})
