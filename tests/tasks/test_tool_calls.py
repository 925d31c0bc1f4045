import json
import math

import jsonschema
import pytest
from pydantic import BaseModel
from tool_model import CITY, CLOCK, TOOLS, WEATHER, user, write_tuned, write_untuned

from transformer import TextGenerator
from transformer.commands import main

OSLO, ROME = ("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})


def calls_of(reply):
    functions = [call["function"] for call in reply.tool_calls]
    return [(each["name"], json.loads(each["arguments"])) for each in functions]


@pytest.fixture(scope="module")
def qwen(tool_checkpoint):
    return TextGenerator.from_pretrained(tool_checkpoint)


@pytest.fixture(scope="module", params=["qwen added", "qwen plain", "llama special"])
def llm(request, tmp_path_factory, qwen):
    if request.param == "qwen added":
        return qwen
    folder = write_tuned(tmp_path_factory.mktemp("caller"), *request.param.split())
    return TextGenerator.from_pretrained(folder)


def test_a_call_and_its_result(llm):
    messages = [user("Weather in Oslo?")]
    reply = llm.chat(messages, tools=TOOLS)
    assert (reply, reply.finish_reason, calls_of(reply)) == ("", "tool_calls", [OSLO])
    messages += [
        {"role": "assistant", "content": reply, "tool_calls": reply.tool_calls},
        {"role": "tool", "tool_call_id": reply.tool_calls[0]["id"], "content": "rain"},
    ]
    reply = llm.chat(messages, tools=TOOLS)
    assert (reply, reply.finish_reason, reply.tool_calls) == ("It rains.", "stop", [])


def test_several_calls_and_their_ids(llm):
    reply, other = llm.chat(["Both?", "Weather in Oslo?"], tools=TOOLS)
    assert calls_of(reply) == [OSLO, ROME]
    assert len({call["id"] for call in reply.tool_calls + other.tool_calls}) == 3
    deltas = llm.chat("Both?", tools=TOOLS, stream=True).deltas()
    assert [delta.tool_calls for delta in deltas] == [[call] for call in reply.tool_calls]
    first = llm.chat("Both?", tools=TOOLS, parallel_tool_calls=False)
    assert (first.tool_calls, first.finish_reason) == (reply.tool_calls[:1], "tool_calls")


@pytest.mark.parametrize("opens", [False, True])
def test_reasoning_comes_apart_and_before_any_constraint(llm, opens):
    def ask(question, **options):
        options["template_options"] = {"opens": opens}
        reply = llm.chat(question, 80, **options)
        deltas = list(llm.chat(question, 80, stream=True, **options).deltas())
        assert reply.reasoning == "".join(each.reasoning for each in deltas) == "Let me see."
        assert reply == "".join(each.content for each in deltas)
        return reply

    assert ask("Think.") == ask("Think.", tools=TOOLS, tool_choice="none") == "Yes."
    assert ask("Think of a city.", json_schema=CITY).parsed == {"city": "Rome"}
    for choice in ("auto", "required", "weather"):
        assert calls_of(ask("Think and call.", tools=TOOLS, tool_choice=choice)) == [OSLO]


def test_reasoning_that_the_prompt_has_closed_or_that_goes_on(qwen):
    closed = {"opens": True, "closes": True}
    eager = {qwen._value.tokenizer.backend.token_to_id("<think>"): 100}
    reply = qwen.chat("a", json_schema={"const": 1}, template_options=closed, logit_bias=eager)
    assert (reply.reasoning, reply.parsed) == (None, 1)
    messages = [user("Think."), {"role": "assistant", "content": "<think>\nLet me"}]
    reply = qwen.chat(messages, continue_final_message=True)
    assert (reply.reasoning, reply) == ("see.", "Yes.")


def test_tool_choice(llm):
    reply = llm.chat("Weather in Oslo?", 8, tools=TOOLS, tool_choice="none")
    assert not reply.tool_calls and not reply.startswith(
        ("<tool_call>", "<|python_tag|>", '{"name')
    )
    assert llm.chat("Hello", tools=TOOLS) == "Hello there."
    named = llm.chat("Weather in Oslo?", tools=TOOLS, tool_choice=CLOCK)
    assert (calls_of(named), named.finish_reason) == ([("clock", {})], "tool_calls")


def test_a_schema_or_strict_tools_leave_the_model_its_choice(llm):
    value, call = llm.chat(["Which city?", "Weather in Rome?"], tools=TOOLS, json_schema=CITY)
    assert (value.parsed, call.parsed, calls_of(call)) == ({"city": "Oslo"}, None, [ROME])
    only = CITY | {"properties": {"city": {"const": "Rome"}}}
    strict = [{"name": "weather", "parameters": only, "strict": True}]
    text, call = llm.chat(["Hello", "Weather in Oslo?"], tools=strict, parallel_tool_calls=False)
    assert (text, calls_of(call)) == ("Hello there.", [ROME])


class Switch(BaseModel):
    on: bool


class Room(BaseModel):
    light: Switch


@pytest.mark.parametrize("markers", ["added", "special", "plain"])
@pytest.mark.parametrize("form", ["qwen", "llama"])
def test_a_required_call_fits_its_tool_whatever_the_model(tmp_path, form, markers):
    llm = TextGenerator.from_pretrained(write_untuned(tmp_path, form, markers))
    other = {"properties": {"n": {"$ref": "#/$defs/Switch"}}, "$defs": {"Switch": {"enum": [1, 2]}}}
    other |= {"$schema": "http://json-schema.org/draft-07/schema#"}
    schemas = {"room": Room.model_json_schema(), "pick": other | {"required": ["n"]}}
    options = {"tools": [{"name": name, "parameters": each} for name, each in schemas.items()]}
    options |= {"tool_choice": "required", "template_options": {"closes": True}}
    replies = llm.chat(["a"] * 8, 900, temperature=9, seed=0, logit_bias={2: 20}, **options)
    assert {(reply, reply.finish_reason) for reply in replies} == {("", "tool_calls")}
    calls = [call for reply in replies for call in calls_of(reply)]
    assert {name for name, _ in calls} == {"room", "pick"}
    for name, arguments in calls:
        jsonschema.validate(arguments, schemas[name])
    with pytest.raises(ValueError, match="cut short"):
        llm.chat("a", 5, **options)


def test_a_call_that_is_cut_or_unknown_is_not_lost(llm):
    cut = llm.chat("Weather in Oslo?", 9, tools=TOOLS)
    assert (cut.finish_reason, cut.tool_calls, cut[0]) == ("length", [], "<")
    unknown = llm.chat("Weather in Oslo?", 60, tools=[{"name": "weather;clock"}])
    assert '"weather"' in unknown and not unknown.tool_calls


def test_a_python_function_is_a_tool(qwen):
    def weather(city: str):
        """The weather there."""

    assert calls_of(qwen.chat("Weather in Rome?", tools=[weather])) == [ROME]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tool_choice": "required"}, "needs tools"),
        ({"tools": [WEATHER], "tool_choice": CLOCK}, "one of the tools, not 'clock'"),
        ({"tools": TOOLS, "tool_choice": "required", "stop": "}"}, "could cut the JSON"),
        ({"tools": TOOLS, "parallel_tool_calls": "no"}, "True or False"),
        ({"json_schema": CITY, "continue_final_message": True}, "whole message"),
    ],
)
def test_bad_options(qwen, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        qwen.chat("Hello", stream=True, **options)


def test_a_form_of_call_that_is_not_known_is_refused(tmp_path):
    config = write_untuned(tmp_path) / "tokenizer_config.json"
    config.write_text(config.read_text().replace("<tool_call>", "[CALL]"))
    llm = TextGenerator.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="form that cannot be read"):
        llm.chat("a", tools=TOOLS)
    assert llm.chat("a", 3, tools=TOOLS, tool_choice="none", logit_bias={2: -math.inf})


def test_the_command_keeps_reasoning_and_notes_out_of_its_result(tool_checkpoint, capsys):
    assert main(["chat", str(tool_checkpoint), "--prompt=Think."]) == 0
    assert capsys.readouterr() == ("Yes.\n", "Let me see.\n\n")
    flags = ["--max-new-tokens=9", "--logit-bias=2:-100,1:-100", "--min-p=0.5", "--seed=0"]
    flags += ["--presence-penalty=0.1", "--frequency-penalty=0.1"]
    assert main(["chat", str(tool_checkpoint), "--prompt=Hello", *flags]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("Hello there.") and "cut at 9 tokens, as --max-new-tokens" in err
