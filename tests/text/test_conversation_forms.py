import dataclasses
import gzip
import io
import json
import pickle

import pytest

from transformer import read_conversations
from transformer.text.conversation import as_conversation, is_conversation
from transformer.text.conversation_files import read_corpus

SYSTEM, HI = {"role": "system", "content": "Be brief"}, {"role": "user", "content": "Say\n\nhé"}
HELLO = {"role": "assistant", "content": "hé\u2028!"}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
CALL = {"type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
CALLING = {"role": "assistant", "content": "", "tool_calls": [CALL]}
SHARED = [{"from": "human", "value": HI["content"]}, {"from": "gpt", "value": HELLO["content"]}]
ROWS = [
    [SYSTEM, HI, HELLO],
    {"id": 7, "prompt": "unused", "messages": [SYSTEM, HI, HELLO], "tools": None},
    {"system": "Be brief", "conversations": SHARED, "tools": ""},
    {"system": "Be brief", "instruction": "Say", "input": "hé", "output": HELLO["content"]},
    {"system": "Be brief", "instruction": "Say", "context": "hé", "response": HELLO["content"]},
    {"system": "Be brief", "prompt": HI["content"], "completion": HELLO["content"]},
]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES.encode()),
        ("a.json", LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.txt", json.dumps(ROWS, indent=2).encode()),
        ("a.JSON.gz", gzip.compress(json.dumps(ROWS).encode())),
    ],
    ids=range(4),
)
def test_every_form_of_row_and_file_is_read_alike(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    assert read_conversations(path) == read_corpus(path) == [ROWS[0]] * len(ROWS)


def test_a_file_of_one_conversation():
    for value in (ROWS[0], ROWS[2], ROWS[3:4]):
        assert read_conversations(io.StringIO(json.dumps(value, indent=1))) == [ROWS[0]]


def test_prose_stays_prose_and_other_json_is_not_taken_for_it(tmp_path):
    for text in ('[1] The "role": a word', "{curly}", "12"):
        assert read_corpus(io.StringIO(text)) == text
    (tmp_path / "a.txt").write_text(text := '{"question": "a", "answer": "b"}')
    assert read_corpus(tmp_path / "a.txt") == text
    with pytest.raises(ValueError, match=r'line 1: .*"messages"'):
        read_corpus(io.StringIO(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "no conversations"),
        (LINES[:-9], "line 6 is not one JSON"),
        (LINES + '\n"hello"', "line 7 is not a JSON object"),
        (LINES + '\n{"instruction": "a", "output": null}', 'line 7: .*"output"'),
        ('[{"prompt": "a", "completion": "b"}, {"messages": []}]', "row 1 .*: .* empty"),
        ('{"messages": [{"role": "user", "content": "a", "content": "b"}]}', "'content' twice"),
        ('{"messages": ' + "[" * 100_000, "nested too deeply"),
        (json.dumps(HI), "line 1: a conversation is"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "a.jsonl").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=rf"a\.jsonl: .*{message}"):
        read_conversations(tmp_path / "a.jsonl")


def test_tools_and_calls_in_other_forms():
    flat, result = {"name": "f", "arguments": {"a": 1}}, {"role": "tool", "content": "2"}
    shared = [
        {"from": "function_call", "value": json.dumps(flat)},
        {"from": "observation", "value": "2"},
    ]
    older = [{"role": "assistant", "function_call": flat}, {"role": "function", "content": "2"}]
    for row in (
        {"conversations": shared, "tools": json.dumps([TOOL["function"]])},
        {"messages": older, "functions": [TOOL["function"]]},
        {"messages": [CALLING | {"content": None}, result], "tools": [TOOL]},
    ):
        found = as_conversation(row)
        assert (found.messages, found.tools) == ([CALLING, result], [TOOL])
        for kept in (found[:1], found.copy(), found + [HI], [HI] + found, as_conversation(found)):  # noqa: RUF005
            assert kept.tools == [TOOL]
        assert pickle.loads(pickle.dumps(found)).tools == [TOOL]
    assert as_conversation({"instruction": "c", "output": "d", "history": [["a", "b"]]}) == [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)
    ]


def test_objects_as_messages():
    class Reply(str):
        tool_calls, reasoning = (CALL,), "hm"

    turn = dataclasses.make_dataclass("Turn", ["role", "content"])(**HI)
    found = as_conversation([turn, {"role": "assistant", "content": Reply()}])
    assert found == [HI, CALLING | {"reasoning_content": "hm"}]
    assert is_conversation([turn]) and not is_conversation(ROWS[1:]) and not is_conversation([])


def test_the_messages_of_openais_client():
    chat = pytest.importorskip("openai.types.chat")
    calls = [CALL | {"id": "c1"}]
    message = chat.ChatCompletionMessage(role="assistant", tool_calls=calls)
    for form in (message, message.model_dump()):
        assert as_conversation([form]) == [CALLING | {"tool_calls": calls}]


def calling(arguments):
    return CALLING | {"tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("message", "tools", "complaint"),
    [
        ("hello", None, 'message 1 .* needs a "role"'),
        ({"role": "user", "content": None}, None, 'needs a "role" and a "content"'),
        ({"role": "user", "content": 3}, None, "that is a string"),
        ({"role": "user", "content": [{"type": "image_url"}]}, None, 'parts of the type "text"'),
        ({"role": "user", "content": [{"type": "text"}]}, None, 'parts of the type "text"'),
        (HI | {"images": ["a.png"]}, None, "only text"),
        (HI | {"tool_calls": [CALL]}, None, "its role is 'user'"),
        (HI | {"weight": 1}, None, "weight 1"),
        (HELLO | {"weight": 0.5}, None, "weight 0.5"),
        (HI | {"when": object()}, None, "holds a object"),
        (calling("{"), None, "not a JSON object"),
        (calling("[1]"), None, "not a JSON object"),
        (calling("[" * 100_000), None, "not a JSON object"),
        (CALLING | {"tool_calls": [{"function": {}}]}, None, '"name"'),
        (HI, TOOL, "tools must be a list"),
        (HI, [{"type": "web_search"}], "tool 0 "),
        (HI, [TOOL, TOOL], "two tools have the name 'f'"),
    ],
    ids=range(17),
)
def test_what_is_no_conversation(message, tools, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        as_conversation([HI, message], tools)
