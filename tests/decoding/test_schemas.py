import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest
from llguidance import LLMatcher, LLTokenizer

from transformer.decoding.constraints import Grammar, Vocabulary, json_rule
from transformer.decoding.schemas import Schema, unwrapped
from transformer.text.subwords import SubwordTokenizer

A = {"type": "object", "properties": {"a": {"type": "integer"}}}
B = {"type": "object", "properties": {"b": {"type": "integer"}}, "required": ["b"]}
REF = {"$ref": "#/$defs/A"}


def allows(schema, value):
    rule = json_rule(Schema(schema, "it").closed)
    matcher = LLMatcher(LLTokenizer("byte"), f"start: {rule}", log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(json.dumps(value).encode())) and matcher.is_accepting()


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (A, {"a": 1}),
        ({"properties": {}}, {}),
        (A | {"required": ["b"]}, {"a": 1, "b": 2}),
        ({"allOf": [A, B]}, {"a": 1, "b": 2}),
        (REF | B | {"$defs": {"A": A}}, {"a": 1, "b": 2}),
        (A | {"anyOf": [B, {"required": ["a"]}]}, {"a": 1, "b": 2}),
        ({"anyOf": [A, B]}, {"b": 2}),
        ({"oneOf": [REF, B], "$defs": {"A": A}}, {"a": 1}),
        ({"$ref": "#/components/A", "components": {"A": A}}, {"a": 1}),
        ({"properties": {"properties": {"$ref": "#"}}}, {"properties": {}}),
    ],
)
def test_an_object_that_lists_its_properties_is_closed(schema, value):
    before = json.dumps(schema)
    assert allows(schema, value)
    assert not allows(schema, value | {"z": 1})
    assert json.dumps(schema) == before


@pytest.mark.parametrize("key", ["items", "additionalProperties"])
def test_so_is_an_inner_one(key):
    around = (lambda value: [value]) if key == "items" else (lambda value: {"k": value})
    assert allows({key: A}, around({"a": 1})) and not allows({key: A}, around({"z": 1}))


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        unwrapped({"type": "json_object"}),
        A | {"additionalProperties": True},
        A | {"additionalProperties": {"type": "integer"}},
        A | {"patternProperties": {"^z": {}}},
        A | {"required": ["a"], "minProperties": 2},
        {"const": {"a": 1, "z": 1}},
    ],
)
def test_unless_it_says_otherwise(schema):
    assert allows(schema, {"a": 1, "z": 1})


def test_openais_wrappers():
    named = {"name": "n", "strict": True, "schema": A}
    typed = {"type": "json_schema"}
    for wrapped in (A, named, typed | named, typed | {"json_schema": named}):
        assert unwrapped(wrapped) == A


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "date-time"}, "2024-02-29T10:00:00Z", "2023-02-29T10:00:00Z"),
        ({"multipleOf": 0.01}, 0.07, 0.075),
        ({"pattern": r"^\p{Lu}"}, "É\x7f\n", "é"),
        ({"pattern": "^((a+)+b|a*c)$"}, "a" * 50 + "c", "a" * 50),
        ({"oneOf": [{"minimum": 1}, {"maximum": 2}]}, 3, 2),
        ({"items": [{"type": "null"}]}, [None], [1]),
        ({"patternProperties": {"^a": {"type": "null"}}}, {"ab": None, "b": 1}, {"ab": 1}),
        ({"patternProperties": {"^a": {}}, "additionalProperties": False}, {"ab": 1}, {"b": 1}),
    ],
)
def test_a_finished_value_is_checked(schema, right, wrong):
    (checker := Schema(schema, "it")).check(right)
    with pytest.raises(ValueError, match=r"at \$"):
        checker.check(wrong)


def test_no_reference_is_fetched(file):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.json"
        for schema in (
            {"$ref": url},
            {"$id": url, "items": {"$ref": "b.json"}},
            {"$ref": file("{}", "a.json").as_uri()},
            {"$ref": "#/missing"},
        ):
            with pytest.raises(ValueError, match="nothing is fetched"):
                Schema(schema, "it")
        with pytest.raises(BlockingIOError):
            server.accept()


def nested(count, around):
    return reduce(lambda inner, _: around(inner), range(count), {})


def chained(count, link):
    links = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(count): {}}}


def test_a_small_stack_is_enough():
    """Compiling this takes more than 512 KB, which is all that a thread has on macOS."""
    closed = Schema(chained(100, lambda ref: {"items": ref}), "it").closed
    words = Vocabulary(SubwordTokenizer.learn(["a"], 256, spaced=False).backend, 256, (0,))
    usual = threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(Grammar, f"start: {json_rule(closed)}", words, "it").result()
    finally:
        threading.stack_size(usual)


def holding_itself():
    schema = {}
    schema["items"] = schema
    return schema


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nested(100_000, lambda inner: {"items": inner}), "over 100 deep"),
        (holding_itself, "over 100 deep"),
        (lambda: nested(40, lambda inner: {"anyOf": [inner, inner]}), "over 100,000"),
        (lambda: {"const": "a" * 10**7}, "2,000,000 characters"),
        (lambda: chained(40, lambda ref: {"allOf": [ref, ref]}), "too large"),
        (lambda: chained(7000, lambda ref: {"items": ref}), "5,000 subschemas"),
        (lambda: chained(1500, lambda ref: {"items": ref}), "lead too deep"),
        (lambda: {"properties": dict.fromkeys(map(str, range(30_000)), True)}, "5,000 subschemas"),
        (lambda: {"allOf": [{"items": {"pattern": f"a|{i}"}} for i in range(30)]}, "12 patterns"),
        (lambda: {"patternProperties": {f"^{i}$": {} for i in range(999)}}, "100 patternProp"),
        (lambda: {"$ref": "#"}, "requires itself"),
        (lambda: {"anyOf": [{"$ref": "#"}, A]}, "in a circle"),
        (lambda: B | {"properties": {"b": {"$ref": "#"}}}, "requires itself"),
        (lambda: {"type": "array", "items": {"$ref": "#"}, "minItems": 1}, "requires itself"),
        (lambda: {"item": "string"}, "'item' is no keyword"),
        (lambda: {"const": {1, 2}}, "JSON does not have"),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(ValueError, match=f"it cannot be enforced: .*{message}"):
        Schema(make(), "it")
