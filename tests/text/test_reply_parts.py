import pytest
from hypothesis import given
from hypothesis import strategies as st

from transformer.text.reply_parts import LLAMA, QWEN, ReplyParser, call_form

F, G = '{"name": "f", "arguments": {"a": 1}}', '{"name": "g", "parameters": {}}'
CALL_F, CALL_G = ("f", {"a": 1}), ("g", {})


def marked(body):
    return f"<tool_call>\n{body}\n</tool_call>"


def parted(chunks, **options):
    parser = ReplyParser(**{"may_think": True, "tools": ["f", "g"]} | options)
    parts = [*map(parser.take, chunks), parser.take("", is_last=True)]
    calls = [call for each in parts for call in each.calls]
    return "".join(p.reasoning for p in parts), "".join(p.content for p in parts), calls


def check(text, expected, **options):
    for size in (1, 2, 3, 7, 1000):
        chunks = [text[i : i + size] for i in range(0, len(text), size)]
        assert parted(chunks, **options) == expected


@pytest.mark.parametrize(
    ("text", "reasoning", "content"),
    [
        ("<think>\na\n\nb\n</think>\n\nc \n", "a\n\nb", "c \n"),
        ("\n<think></think>c", "", "c"),
        ("<think>cut short \n", "cut short", ""),
        ("<think>a</thi", "a</thi", ""),
        (" <thin", "", " <thin"),
        (" \n", "", " \n"),
        ("say <think>a</think>", "", "say <think>a</think>"),
        ("<think>a</think>b</think>", "a", "b</think>"),
    ],
)
@pytest.mark.parametrize("form", [None, QWEN, LLAMA])
def test_reasoning(text, reasoning, content, form):
    check(text, (reasoning, content, []), form=form)


def test_reasoning_that_the_prompt_opened():
    check(f"\n{marked(F)}\n</think>\n\nb", (marked(F), "b", []), is_thinking=True, form=QWEN)


@pytest.mark.parametrize(
    ("form", "text", "content", "calls"),
    [
        (QWEN, marked(F), "", [CALL_F]),
        (QWEN, f"Wait.\n{marked(F)}\n{marked(G)}\n", "Wait.", [CALL_F, CALL_G]),
        (QWEN, f"a\n{marked(F)}\nb", "a\nb", [CALL_F]),
        (QWEN, f"<tool_call>{F}", "", [CALL_F]),
        (QWEN, marked('{"name": "g"}'), "", [CALL_G]),
        (QWEN, marked('{"name": "f", "arguments": "{\\"a\\": 1}"}'), "", [CALL_F]),
        (QWEN, marked(F.replace("1", '"\\"</tool_call>"')), "", [("f", {"a": '"</tool_call>'})]),
        (QWEN, marked('{"a') + marked(F), marked('{"a'), [CALL_F]),
        (LLAMA, G, "", [CALL_G]),
        (LLAMA, f"<|python_tag|>{G}; {F}\n", "", [CALL_G, CALL_F]),
        (LLAMA, '\n{\n "type": "function", "name": "g", "parameters": {}}', "", [CALL_G]),
        (LLAMA, f"Wait. <|python_tag|>{G}", "Wait.", [CALL_G]),
        (LLAMA, f"{G}\nDone.", "Done.", [CALL_G]),
    ],
)
def test_calls(form, text, content, calls):
    check(text, ("", content, calls), form=form)
    check(f"<think>a</think>\n\n{text}", ("a", content, calls), form=form)


@pytest.mark.parametrize(
    "body",
    [
        F[:-1],
        F.replace('"f"', '"unknown"'),
        F.replace('"f"', "[]"),
        F.replace("1", "NaN"),
        F.replace("1", "1e999"),
        F.replace("1", '1, "a": 2'),
        F.replace("1", '"\\ud83d"'),
        F.replace("arguments", "args"),
        '{"name": "f", "arguments": [1]}',
        '{"name": ' + "[" * 1100,
        "search.call(query='a')",
    ],
    ids=lambda body: body[:50],
)
def test_a_call_that_cannot_be_read_stays_in_the_content(body):
    for form, text in (QWEN, f"a \n{marked(body)} b"), (LLAMA, f"<|python_tag|>{body} b"):
        check(text, ("", text, []), form=form)


def test_only_what_may_be_a_call_is_held_back():
    assert ReplyParser(form=QWEN).take("a < b <tool").content == "a < b"
    assert ReplyParser(form=LLAMA).take('{"city": "Os').content == '{"city": "Os'
    assert ReplyParser(form=LLAMA, tools=["g"]).take(G).calls == [CALL_G]


PIECES = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>", F, G]


@given(st.lists(st.sampled_from([*PIECES, *'<{}"\n ;a']), max_size=12))
def test_the_parts_do_not_depend_on_the_chunks(pieces):
    for form in (None, QWEN, LLAMA):
        check(text := "".join(pieces), parted([text], form=form), form=form)


@pytest.mark.parametrize(
    ("source", "form"),
    [
        (r"""{{ '<tool_call>\n{"name": "' + call.name }}""", QWEN),
        ("""{{ '{"name": "' + call.name + '", ' }}{{ '"parameters": ' }}""", LLAMA),
        ("<tool_call>\n<function={{ call.name }}>", None),
        ("[TOOL_CALLS]{{ call | tojson }}", None),
    ],
)
def test_the_form_of_a_template(source, form):
    assert call_form(source) == form
