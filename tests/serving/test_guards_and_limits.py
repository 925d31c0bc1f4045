import asyncio
import gc
import json
import logging
import random
import select
import socket
import sys
import warnings
from contextlib import ExitStack

import pytest
from tool_model import CITY, TOOLS, user

import transformer
from transformer.serving import bodies, exchange, listening
from transformer.serving.routes import BODIES

CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
VALID = {
    CHAT: {"model": "own/chat", "messages": [user("Hello")], "max_tokens": 2},
    COMPLETIONS: {"model": "base", "prompt": "the", "max_tokens": 2},
    EMBEDDINGS: {"model": "encoder", "input": ["the"]},
    "/v1/rerank": {"model": "reranker", "query": "the", "documents": ["cat"]},
    "/v1/predict": {"model": "router", "input": ["the"]},
}
KEY = {"authorization": "Bearer sesame"}


def status(client, route="/v1/models", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    method = "POST" if route in VALID else "GET"
    return client.request(method, route, json=VALID.get(route), headers=headers).status_code


def test_the_models_and_their_routes(client, tasks):
    listed = client.get("/v1/models").json()["data"]
    assert [model["id"] for model in listed] == list(tasks)
    assert client.get("/v1/models/own/chat").json() == listed[0]
    assert [model["routes"] for model in listed[:2]] == [[CHAT, COMPLETIONS], [COMPLETIONS]]
    for route, body in VALID.items():
        for model in listed:
            if route not in model["routes"]:
                message = client.refusal(400, route, **body | {"model": model["id"]})
                assert model["routes"][0] in message
        assert client.get(route).status_code == 405
    assert [status(client, path) for path in ("/health", "/v1/models/x", "/v2")] == [200, 404, 404]


def test_only_a_local_host_is_served_without_a_key(client):
    for host in ("localhost", "LOCALHOST:1", "127.0.0.1", "127.0.0.2:80", "[::1]:8000"):
        assert status(client, host=host) == 200
    foreign = "a.test", "localhost.a.test", "127.0.0.1.a.test", "a.test@localhost", "0.0.0.0", ""
    for host in (*foreign, "localhost:1@a.test", "[::]", "[", "[]"):
        assert {status(client, route, host=host) for route in ("/", "/health", CHAT, "/x")} == {403}


@pytest.mark.parametrize(
    ("address", "key", "expected"),
    [("127.0.0.1", None, 200), ("::ffff:127.0.0.1", None, 200), ("192.0.2.1", None, 403),
     ("192.0.2.1", "sesame", 200)],
)  # fmt: skip
def test_the_application_needs_a_key_on_another_address(tasks, address, key, expected):
    """It is called as an ASGI server would call it, with no socket."""
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET", "path": "/health", "server": (address, 80)}
    scope["headers"] = [(b"host", b"localhost")]
    asyncio.run(transformer.serving.app(tasks, api_key=key)(scope, None, send))
    assert sent[0]["status"] == expected


@pytest.mark.parametrize("key", [None, "sesame"])
def test_no_other_page_is_answered(serve, key):
    client = serve(api_key=key)
    own = str(client.base_url)
    for route in (CHAT, "/v1/models", "/health", "/"):
        assert status(client, route, origin=own, **KEY) == 200
        for origin in ("https://a.test", "null", "http://127.0.0.1:1", own + ".a.test"):
            assert status(client, route, origin=origin, **KEY) == 403
        for site in ("cross-site", "same-site"):
            assert status(client, route, sec_fetch_site=site, **KEY) == 403
    link = {"sec_fetch_site": "cross-site", "sec_fetch_mode": "navigate"}
    assert [status(client, route, **link, **KEY) for route in ("/", CHAT)] == [200, 403]
    preflight = client.options(CHAT, headers={"origin": "https://a.test"})
    assert preflight.status_code == 403 and "access-control" not in str(preflight.headers)


def test_with_a_key_any_host_is_served(serve, monkeypatch):
    monkeypatch.setenv("FWMATRIX_API_KEY", "sesame")
    client = serve()
    for route in (*VALID, "/v1/models", "/v1/models/base"):
        assert status(client, route, host="a.test", **KEY) == 200
        assert status(client, route) == 401
    for wrong in ("Bearer sesam", "Bearer sesame1", "Basic sesame", "sesame", b"Bearer \xe9"):
        assert status(client, authorization=wrong) == 401
    assert [status(client, route, host="a.test") for route in ("/", "/health")] == [200, 200]
    for key in ("", "a b", "é"):
        with pytest.raises(ValueError, match="a key must be"):
            serve(api_key=key)


def test_a_body_has_a_limit(client):
    text = json.dumps(VALID[EMBEDDINGS]).encode().ljust(exchange.BODY_BYTES)
    assert client.post(EMBEDDINGS, content=iter([text[:9], text[9:]])).status_code == 200
    assert "8,388,608" in client.refusal(413, EMBEDDINGS, content=iter([text, b" "]))
    with client.begin(EMBEDDINGS, "", length=10**15) as raw:  # before any of it is sent
        assert raw.recv(12) == b"HTTP/1.1 413"


def test_a_body_has_a_deadline(client, monkeypatch):
    monkeypatch.setattr(exchange, "BODY_SECONDS", 0.01)
    with client.begin(EMBEDDINGS, "{", length=100) as raw:
        assert raw.recv(12) == b"HTTP/1.1 408"


def test_a_reply_has_a_limit(serve, endless):
    client = serve(max_new_tokens=5, max_requests=4)
    for name in ("max_tokens", "max_completion_tokens"):
        body = VALID[CHAT] | {"max_tokens": None, name: 6}
        assert "at most 5" in client.refusal(400, CHAT, **body)
    long = {"model": "translator", "input": "a", "max_new_tokens": 6}
    assert "at most 5" in client.refusal(400, "/v1/predict", **long)
    unlimited = endless | {"max_tokens": None}
    talk = unlimited | {"prompt": None, "messages": [user("Hello")]}
    for found in (client.answer(COMPLETIONS, **unlimited), client.answer(CHAT, **talk)):
        assert found["usage"]["completion_tokens"] == 5
        assert found["choices"][0]["finish_reason"] == "length"
    assert "at most 4 choices" in client.refusal(400, CHAT, **talk | {"n": 5})


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_place(serve, steps, endless, until, caplog, stream):
    caplog.set_level(logging.INFO, "transformer.serving")
    client = serve(max_requests=2)
    with client.begin(COMPLETIONS, json.dumps(endless | {"n": 2, "stream": stream})):
        until(lambda: 2 in steps)
        full = client.post(EMBEDDINGS, json=VALID[EMBEDDINGS])
        assert (full.status_code, full.headers["retry-after"]) == (429, "1")
        assert status(client, "/health") == status(client) == 200
    until(lambda: " 499 " in caplog.text)
    client.answer(COMPLETIONS, **endless | {"n": 2, "max_tokens": 2})
    steps.clear()
    client.answer(COMPLETIONS, **endless | {"max_tokens": 3})
    assert max(steps) == 1  # it was alone in the batch


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has TCP_USER_TIMEOUT")
def test_a_client_that_stops_reading_frees_its_place(serve, endless, until, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "transformer.serving")
    monkeypatch.setattr(listening, "STALLED_SECONDS", 1)
    body = json.dumps(endless | {"n": 8, "stream": True, "logprobs": 20})
    with serve().begin(COMPLETIONS, body):
        until(lambda: " 499 " in caplog.text)


def test_a_client_that_leaves_within_its_body_frees_its_place(serve, until):
    client = serve(max_requests=1)
    with client.begin(EMBEDDINGS, "{", length=100):
        until(lambda: status(client, EMBEDDINGS) == 429)
    until(lambda: status(client, EMBEDDINGS) == 200)


def test_threads_neither_cap_the_batch_nor_starve_other_routes(serve, steps, endless, until):
    client = serve()
    with ExitStack() as stack:
        for _ in range(63):
            stack.enter_context(client.begin(COMPLETIONS, json.dumps(endless)))
        until(lambda: 32 in steps)  # which is all that the engine takes
        assert [status(client, route) for route in [*VALID][1:]] == [200] * 4


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        (CHAT, {"best_answer": True}, "'best_answer' is not supported"),
        (CHAT, {"reasoning_effort": "low"}, "'reasoning_effort' is not supported"),
        (CHAT, {"store": True}, "store"),
        (CHAT, {"modalities": ["audio"]}, "modalities"),
        (CHAT, {"n": 33}, "at most 32"),
        (CHAT, {"n": True}, "n: "),
        (CHAT, {"temperature": "1"}, "temperature"),
        (CHAT, {"max_completion_tokens": 3}, "differ"),
        (CHAT, {"top_logprobs": 1}, "needs logprobs"),
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        (CHAT, {"logit_bias": {"99999": 1}}, "logit_bias"),
        (CHAT, {"logit_bias": dict.fromkeys(range(1025), 1)}, "at most 1024"),
        (COMPLETIONS, {"prompt": "a" * 1_000_001}, "at most 1000000"),
        (CHAT, {"chat_template_kwargs": {"messages": []}}, "not a template's option"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [user([{"type": "image_url", "image_url": {"url": "a"}}])]}, "text"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "together"),
        (CHAT, {"stream_options": {"other": 1}}, "stream_options: the field 'other'"),
        (COMPLETIONS, {"prompt": ["a"] * 11, "n": 3}, "at most 32"),
        (COMPLETIONS, {"prompt": [1, 2]}, "give text"),
        (COMPLETIONS, {"suffix": "a"}, "suffix"),
        (COMPLETIONS, {"best_of": 2}, "best_of"),
        (COMPLETIONS, {"echo": True, "logprobs": 0}, "echo"),
        (EMBEDDINGS, {"input": [[1, 2]]}, "check_embedding_ctx_length=False"),
        (EMBEDDINGS, {"input": []}, "at least 1"),
        (EMBEDDINGS, {"input": ["a"] * 2049}, "at most 2048"),
        (EMBEDDINGS, {"input": "a" * 100_001}, "at most 100000"),
    ],
)
def test_a_field_is_honoured_or_refused(client, route, fields, cause):
    assert cause in client.refusal(400, route, **VALID[route] | fields)


def test_harmless_fields_pass(client):
    harmless = {"user": "a", "store": False, "metadata": {"a": "b"}, "service_tier": "auto"}
    harmless |= {"audio": None, "tools": [], "stop": [], "modalities": ["text"], "logit_bias": {}}
    plain, found = (client.answer(CHAT, **VALID[CHAT] | more) for more in ({}, harmless))
    assert found["choices"] == plain["choices"]


@pytest.mark.parametrize("route", VALID)
def test_what_is_not_json_is_refused(client, route):
    start = json.dumps(VALID[route])[:-1].encode() + b', "user": '
    values = b"NaN", b"-Infinity", b'"\\ud800"', b'"\xff"', b"9" * 5000, b"[" * 100_000, b"1} {"
    for body in (b"", start, *(start + value + b"}" for value in values)):
        assert "not valid JSON" in client.refusal(400, route, content=body)
    for body in (b"[]", b"null", b"1"):
        assert "JSON object" in client.refusal(400, route, content=body)


def test_no_request_names_a_file_or_a_download(client, tool_checkpoint, file):
    for model in (str(tool_checkpoint), "../own/chat"):
        client.refusal(404, CHAT, **VALID[CHAT] | {"model": model})
    with socket.create_server(("127.0.0.1", 0)) as own:
        url = f"http://127.0.0.1:{own.getsockname()[1]}/a.json"
        for target in (url, file('{"const": 1}', "a.json").as_uri()):
            schema = {"type": "object", "properties": {"a": {"$ref": target}}, "required": ["a"]}
            form = {"type": "json_schema", "json_schema": {"schema": schema}}
            client.refusal(400, CHAT, response_format=form, **VALID[CHAT])
            tool = {"type": "function", "function": {"name": "weather", "parameters": schema}}
            client.refusal(400, CHAT, tools=[tool], tool_choice="required", **VALID[CHAT])
            call = {"model": "own/chat", "messages": [user("Weather in Oslo?")], "tools": [tool]}
            assert client.post(CHAT, json=call).status_code in (200, 400)
        assert select.select([own], [], [], 0)[0] == []


ODD = ["null", "true", "0", "-1", "1e999", "1e-320", "1e-40", "9" * 400, '""', '"secret"', "[]"]
ODD += ["{}", '["secret"]', '{"secret": 1e999}', '"\\u0000猫"', "[" * 150 + "]" * 150, "[{}]"]


def places(value, path=()):
    """The path of each part of it."""
    parts = enumerate(value) if isinstance(value, list) else []
    for key, part in value.items() if isinstance(value, dict) else parts:
        yield (*path, key)
        yield from places(part, (*path, key))


def test_no_value_in_any_place_gives_a_500_or_reaches_the_log(client, caplog):
    caplog.set_level(logging.INFO, "transformer.serving")
    call = {"id": "a", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    talk = [user([{"type": "text", "text": "a"}]), {"role": "assistant", "tool_calls": [call]}]
    talk += [{"role": "tool", "tool_call_id": "a", "content": "a"}]
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": CITY}}
    named = {"type": "function", "function": {"name": "weather"}}
    cases = [(CHAT, {"messages": talk, "tools": TOOLS, "tool_choice": named})]
    cases += [(CHAT, {"response_format": form, "chat_template_kwargs": {"opening": "a"}})]
    cases += [(route, dict.fromkeys(BODIES[route].model_fields) | VALID[route]) for route in VALID]
    draw, seen = random.Random(0), set()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        for route, fields in cases:
            for *path, last in places(VALID[route] | fields):
                for value in draw.sample(ODD, 4):
                    part = body = json.loads(json.dumps(VALID[route] | fields))
                    for key in path:
                        part = part[key]
                    part[last] = "HERE"
                    text = json.dumps(body).replace('"HERE"', value)
                    seen.add(found := client.post(route, content=text).status_code)
                    assert found != 500, (text, caplog.text[-2000:])
        client.answer(EMBEDDINGS, model="encoder", input="猫")  # of which `encode` warns
    client.get("/secret?secret")
    client.get("/v1/models/secret")
    client.request("SECRET", "/")
    assert seen == {200, 400, 404} and not [w for w in warned if w.category is UserWarning]
    assert "secret" not in caplog.text.lower()
    assert "/v1/embeddings 200 model=encoder texts=1 prompt_tokens=3 seconds=" in caplog.text


def test_a_body_is_freed_without_a_collection(client, endless, until):
    def count():
        return sum(issubclass(type(each), bodies.Body) for each in gc.get_objects(0))

    gc.collect(0)
    gc.disable()
    try:
        client.refusal(400, CHAT, **VALID[CHAT] | {"messages": [{}]})
        client.refusal(400, "/v1/predict", model="translator", input="猫")
        for stream in (False, True):
            assert client.post(CHAT, json=VALID[CHAT] | {"stream": stream}).status_code == 200
            with client.begin(COMPLETIONS, json.dumps(endless | {"stream": stream})):
                until(count)
        until(lambda: not count())
    finally:
        gc.enable()


def test_a_fault_of_ours_is_logged_without_its_message(client, monkeypatch, caplog):
    monkeypatch.setattr(transformer.SentenceEncoder, "encode", lambda _, texts: {}[texts[0]])
    assert "KeyError" in client.refusal(500, EMBEDDINGS, model="encoder", input="secret")
    assert "in <lambda>" in caplog.text and "secret" not in caplog.text
