import gc
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from tool_model import CITY, TOOLS, user

from transformer import TextGenerator

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
AS_CITY = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY, "strict": True}}
WILD = {"temperature": 2, "logit_bias": {"2": -100}, "max_tokens": 12}


def chat(client, text, **body):
    return client.answer(CHAT, model="own/chat", messages=[user(text)], **body)


def streamed(client, route, **body):
    response = client.post(route, json={"model": "own/chat", "stream": True} | body)
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    *events, last, rest = response.text.split("\n\n")
    assert (last, rest) == ("data: [DONE]", "") and response.text.isascii()
    return [json.loads(event.removeprefix("data: ")) for event in events]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 2, "seed": 3},
        {"temperature": 2, "seed": 3, "top_k": 2},
        {"temperature": 2, "seed": 3, "top_p": 0.3},
        {"temperature": 2, "seed": 3, "min_p": 0.5},
        {"presence_penalty": 2},
        {"frequency_penalty": 2},
        {"repetition_penalty": 10},
        {"stop": "there"},
        {"stop": ["x", " "]},
    ],
)
def test_a_reply_is_the_tasks_own(client, tasks, options):
    reply = tasks["own/chat"].chat("Hello", 30, logit_bias={2: -100}, **options)
    found = chat(client, "Hello", max_completion_tokens=30, logit_bias={"2": -100}, **options)
    (choice,) = found["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (reply, reply.finish_reason)
    counts = "prompt_tokens", "completion_tokens", "total_tokens"
    assert [found["usage"][name] for name in counts] == [getattr(reply.usage, n) for n in counts]


def test_choices_differ_and_share_a_prompt(client):
    one, three = (chat(client, "Rome", seed=-5, n=n, **WILD) for n in (1, 3))
    assert three["choices"][0] == one["choices"][0]
    assert [choice["index"] for choice in three["choices"]] == [0, 1, 2]
    assert len({json.dumps(choice["message"]) for choice in three["choices"]}) == 3
    assert three["usage"]["prompt_tokens"] == one["usage"]["prompt_tokens"]
    assert three["usage"]["completion_tokens"] == 36
    assert three["usage"]["prompt_tokens_details"]["cached_tokens"] > 0


def test_a_top_p_of_zero_is_greedy(client):
    greedy, found = (chat(client, "x", **WILD | own) for own in ({"temperature": 0}, {"top_p": 0}))
    assert found["choices"] == greedy["choices"]


def test_several_choices_are_sampled_by_default(client):
    body = {"n": 4, "seed": 0} | WILD
    absent, one, zero = (chat(client, "x", **body | {"temperature": t}) for t in (None, 1, 0))
    assert absent["choices"] == one["choices"] != zero["choices"]


@pytest.mark.parametrize("text", ["Hello", "Think.", "Both?", "Think and call."])
def test_a_stream_adds_up_to_the_whole(client, text):
    body = {"tools": TOOLS, "n": 2, "temperature": 0, "logprobs": True, "top_logprobs": 2}
    whole = chat(client, text, **body)
    *chunks, last = streamed(
        client, CHAT, messages=[user(text)], stream_options={"include_usage": True}, **body
    )
    assert last["choices"] == [] and all(chunk["usage"] is None for chunk in chunks)
    assert last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    assert len({chunk["id"] for chunk in [*chunks, last]}) == 1
    for choice in whole["choices"]:
        parts = [c["choices"][0] for c in chunks if c["choices"][0]["index"] == choice["index"]]
        deltas, message = [part["delta"] for part in parts], choice["message"]
        assert [delta.get("role") for delta in deltas] == ["assistant"] + [None] * len(parts[1:])
        for field in ("content", "reasoning", "reasoning_content"):
            assert "".join(delta.get(field, "") for delta in deltas) == (message.get(field) or "")
        assert ("Think" in text) == ("reasoning" in message)
        calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
        assert calls == [{"index": i} | c for i, c in enumerate(message.get("tool_calls", []))]
        assert len(calls) == {"Both?": 2, "Think and call.": 1}.get(text, 0)
        entries = [entry for part in parts[:-1] for entry in part["logprobs"]["content"]]
        assert entries == choice["logprobs"]["content"] and len(entries[0]["top_logprobs"]) == 2
        reasons = [part["finish_reason"] for part in parts]
        assert reasons == [None] * len(parts[1:]) + [choice["finish_reason"]]


def test_the_options_of_tools_and_templates(client):
    def message(text, **body):
        return chat(client, text, **body)["choices"][0]["message"]

    clock = {"type": "function", "function": {"name": "clock"}}
    (call,) = message("Hello", tools=TOOLS, tool_choice=clock)["tool_calls"]
    assert call["function"]["name"] == "clock"
    assert "tool_calls" not in message("Both?", tools=TOOLS, tool_choice="none", max_tokens=9)
    assert len(message("Both?", tools=TOOLS, parallel_tool_calls=False)["tool_calls"]) == 1
    begun = [user("Hello"), {"role": "assistant", "content": "Hello"}]
    found = client.answer(CHAT, model="own/chat", messages=begun, continue_final_message=True)
    assert found["choices"][0]["message"]["content"] == " there."


@pytest.mark.parametrize("form", [AS_CITY, {"type": "json_object"}])
def test_json_is_whole_or_its_finish_reason_is_length(client, form):
    (whole,) = chat(client, "Which city?", response_format=form)["choices"]
    assert json.loads(whole["message"]["content"]) == {"city": "Oslo"}
    (cut,) = chat(client, "Hello", response_format=form, max_tokens=1)["choices"]
    assert (cut["message"]["content"][0], cut["finish_reason"]) == ("{", "length")
    chunks = streamed(client, CHAT, messages=[user("Hello")], response_format=form, max_tokens=1)
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"


def test_a_reply_that_does_not_fit_its_schema_is_the_servers_fault(client, caplog):
    no_day = {"type": "string", "format": "date", "pattern": "^2023-02-29$"}
    form = {"type": "json_schema", "json_schema": {"name": "day", "schema": no_day}}
    body = {"model": "own/chat", "messages": [user("Hello")], "response_format": form}
    whole = client.post(CHAT, json=body)
    error = whole.json()["error"]
    assert (whole.status_code, error["type"]) == (500, "server_error")
    assert error["code"] == "invalid_model_output" and "is not a 'date'" in error["message"]
    assert streamed(client, CHAT, **body)[-1] == {"error": error}
    assert "2023-02-29" not in caplog.text


def test_completions(client, tasks):
    prompts, llm = ["the cat", "a dog"], tasks["own/chat"]
    body = {"model": "own/chat", "seed": 4, "n": 2, "logprobs": 1, "logit_bias": {"2": -100}}
    options = {"logprobs": 1, "logit_bias": {2: -100}}
    found = client.answer(COMPLETIONS, prompt=prompts, **body)
    replies = [llm.generate(p, 16, seed=s, **options) for p in prompts for s in (4, 5)]
    assert [choice["text"] for choice in found["choices"]] == replies
    assert found["usage"]["prompt_tokens"] == sum(llm.count_tokens(prompts))
    logprobs = found["choices"][0]["logprobs"]
    expected = [entry["logprob"] for entry in replies[0].logprobs]
    assert logprobs["token_logprobs"] == expected
    assert logprobs["text_offset"][:2] == [7, 7 + len(logprobs["tokens"][0])]
    assert all(map(dict.__contains__, logprobs["top_logprobs"], logprobs["tokens"]))

    parts = [c["choices"][0] for c in streamed(client, COMPLETIONS, prompt=prompts, **body)]
    first = [part["logprobs"] for part in parts if part["index"] == 0][:-1]
    assert {key: [x for own in first for x in own[key]] for key in logprobs} == logprobs
    body |= {"n": 1, "logprobs": None, "prompt": "the cat", "echo": True}
    echoed = "".join(c["choices"][0]["text"] for c in streamed(client, COMPLETIONS, **body))
    assert echoed == client.answer(COMPLETIONS, **body)["choices"][0]["text"]
    assert echoed == "the cat" + replies[0]


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_window_is_never_cut(serve, tasks, stream):
    cutting = TextGenerator(num_layers=1, d_model=16, max_seq_len=8, verbose=False)
    client = serve(tasks | {"cutting": cutting.fit("abc " * 20, epochs=1)})
    long = {"stream": stream, "model": "own/chat"}
    assert "window" in client.refusal(400, CHAT, messages=[user("x " * 2000)], **long)
    assert "window" in client.refusal(400, COMPLETIONS, prompt="x " * 2000, **long)
    assert "window" in client.refusal(400, COMPLETIONS, prompt="abc " * 3, model="cutting")
    assert cutting.max_seq_len == 8


def test_a_reply_does_not_depend_on_who_else_is_served(client):
    def reply(seed):
        return chat(client, "Oslo " * seed, seed=seed, logprobs=True, **WILD)["choices"]

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(reply, range(12))) == list(map(reply, range(12)))


def test_an_error_within_a_stream_is_its_last_event(client, monkeypatch, caplog):
    def fail(*_):
        raise ValueError("no more")

    monkeypatch.setattr("transformer.decoding.request.Request.advance", fail)
    (only,) = streamed(client, CHAT, messages=[user("Hello")], n=2)
    assert only["error"]["message"] == "no more"
    assert client.refusal(400, CHAT, model="own/chat", messages=[user("Hello")], n=2) == "no more"
    gc.collect(1)  # at which asyncio logs an error that nobody took
    assert "no more" not in caplog.text
