import copy
import gc
import json
import math
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from pydantic import BaseModel
from tool_model import TOOLS, user, write_untuned

import transformer
from fwmatrix import Generator
from transformer import TextGenerator
from transformer.tasks.reply_options import ChatOptions
from transformer.text.detokenizer import Detokenizer, token_bytes
from transformer.text.subwords import SubwordTokenizer

START, END = 1, 2  # <|im_start|> and <|im_end|>
ENDLESS = {"logit_bias": {END: -math.inf}}


@pytest.fixture
def llm(tool_checkpoint):
    return TextGenerator.from_pretrained(tool_checkpoint)


@pytest.fixture
def untuned(tmp_path):
    """Opens a model of random weights, with this generation_config.json."""

    def untuned(**settings):
        folder = write_untuned(tmp_path, markers="plain")
        (folder / "generation_config.json").write_text(json.dumps(settings))
        return TextGenerator.from_pretrained(folder)

    return untuned


def favouring(llm, *texts):
    """A logit_bias for these tokens, from the likeliest down."""
    ids = [token for (token,) in llm._value.tokenizer.encode(list(texts))]
    return {token: 100 - 20 * place for place, token in enumerate(ids)}


def test_usage_and_finish_reasons(llm):
    first, again, cut = llm.chat("Hello"), llm.chat("Hello"), llm.chat("Hello", 2)
    (ids,) = llm._value.tokenizer.encode(
        ["<|im_start|>user\nHello<|im_end|><|im_start|>assistant\n"]
    )
    assert (first.finish_reason, first.usage) == ("stop", transformer.Usage(len(ids), 4, 0))
    assert (again.usage.cached_tokens, again.usage.total_tokens) == (len(ids) - 1, len(ids) + 4)
    assert (cut, cut.finish_reason, cut.usage.completion_tokens) == ("Hello there", "length", 2)
    stopped = llm.chat("Hello", stop=" th")
    assert (stopped, stopped.finish_reason, stopped.usage.completion_tokens) == ("Hello", "stop", 2)


def test_a_reply_is_a_string_that_pickles_and_copies(llm):
    for reply in llm.chat(["Think.", "Both?"], tools=TOOLS, logprobs=1):
        assert json.loads(json.dumps(reply)) == reply
        assert b"tasks" not in pickle.dumps(reply)  # so that the classes can move
        for twin in (pickle.loads(pickle.dumps(reply)), copy.copy(reply), copy.deepcopy(reply)):
            assert (type(twin), twin, vars(twin)) == (transformer.Reply, reply, vars(reply))


def test_log_probabilities_are_the_models_own(untuned):
    llm = untuned()
    reply = llm.generate("Hello", 1, logprobs=3, temperature=0.1, logit_bias=favouring(llm, "a"))
    prompt, (token,) = llm._value.tokenizer.encode(["Hello", "a"])
    expected = llm.model.predict([prompt])[0][-1].log().tolist()
    (entry,) = reply.logprobs
    assert (entry["token"], entry["bytes"]) == ("a", [97])
    assert entry["logprob"] == pytest.approx(expected[token], abs=1e-5)
    found = [each["logprob"] for each in entry["top_logprobs"]]
    assert found == pytest.approx(sorted(expected)[:-4:-1], abs=1e-5)
    assert llm.generate("a", 1, logprobs=True, **ENDLESS).logprobs[0]["top_logprobs"] == []
    assert llm.generate("a", 1).logprobs is None


def test_the_bytes_of_tokens_make_up_their_text():
    text = "a é 猫 🦉\xad\ufffd"
    for each in (
        SubwordTokenizer.of_characters("a"),
        SubwordTokenizer.learn(["a"], 256, spaced=False),
    ):
        assert b"".join(token_bytes(each, i) for i in each.encode([text])[0]) == text.encode()


def test_a_seeded_reply_is_the_same_in_any_company(untuned):
    llm, prompts = untuned(), ["a", "b", "Hello"]
    alone = [llm.generate(prompt, 12, seed=0) for prompt in prompts]
    together = llm.generate([*prompts, "a", "a"], 12, seed=0)
    assert together[:3] == alone and len(set(together)) == 5
    shared = Generator(0)
    assert [llm.generate("a", 12, seed=shared) for _ in range(3)] == [alone[0], *together[3:]]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda p: llm.generate(p, 12, seed=0), prompts * 4)) == alone * 4
    assert llm.generate([], 12) == []


def test_defaults(untuned):
    own = {"temperature": 0.7, "min_p": 0.6, "repetition_penalty": 1.5}
    plain, llm = untuned(), untuned(do_sample=True, top_k=9, max_new_tokens=20, **own)
    expected = plain.generate("a", 20, seed=0, top_k=9, **own)
    assert expected != plain.generate("a", 20, seed=0, top_k=9, **own | {"min_p": 0})
    unset = dict.fromkeys(ChatOptions.__annotations__.keys() - {"seed", "top_k"})
    assert llm.generate("a", None, seed=0, **dict.fromkeys(own)) == expected
    assert llm.chat("a", 20, seed=0, **unset) == llm.chat("a", 20, seed=0)
    lifted = {"top_k": None, "min_p": 0}
    assert llm.generate("a", seed=0, **lifted) == plain.generate("a", 20, seed=0, **own | lifted)
    assert plain.chat("a", 20, seed=0, min_p=0.01) != plain.chat("a", 20, seed=0)
    greedy = untuned(do_sample=False)
    assert greedy.generate("a", 20) == plain.generate("a", 20, temperature=0)
    assert greedy.generate("a", 20, seed=0, top_k=9) == plain.generate("a", 20, seed=0, top_k=9)


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_penalties(untuned, penalty):
    llm = untuned()
    assert llm.chat("a", 2, logit_bias=favouring(llm, "x", "y"), **{penalty: 40}) == "xy"


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("<|im_start|>", "a\n"),
        ("\n<|im_start|>user", "a"),
        ("<|im_start|>tool", "a\nuser b"),
        ("start", "a\nuser b"),
    ],
)
def test_a_stop_may_name_a_special_token(llm, stop, expected):
    text = Detokenizer(tokenizer := llm._value.tokenizer, stops=[stop])
    (ids,) = tokenizer.encode(["a\n<|im_start|>user b"])
    assert "".join(text.take(i) for i in ids if not text.has_stopped) + text.end() == expected


def test_it_stops_there_whether_that_is_a_token_or_is_spelled(llm):
    reply = llm.chat("Hello", 9, stop="<|im_start|>", logit_bias={START: 100})
    assert (reply, reply.finish_reason, reply.usage.completion_tokens) == ("", "stop", 1)
    text = Detokenizer(tokenizer := llm._value.tokenizer, stops=["<|im_start|>"])
    assert "".join(text.take(i) for (i,) in tokenizer.encode(list("a<|im_start|>"))) == "a"


def test_a_final_message_is_continued_with_or_without_its_space(llm):
    for begun, rest in ("Hello", " there."), ("Hello ", "there."):
        messages = [user("Hello"), {"role": "assistant", "content": begun}]
        assert llm.chat(messages, continue_final_message=True) == rest


def test_a_stream_can_be_started_closed_and_dropped(llm):
    started, unread = (llm.chat("Hello", stream=True) for _ in range(2))
    started.start()
    llm.chat("Both?")
    assert (started._request.finish_reason, unread._request.written) == ("stop", [])
    with pytest.raises(ValueError, match="read it to its end"):
        _ = started.reply
    assert "".join(started) == started.reply == "Hello there."

    closed, dropped = (llm.chat("Hello", stream=True, **ENDLESS) for _ in range(2))
    assert next(closed) == "Hello"
    with ThreadPoolExecutor(1) as pool:
        pool.submit(closed.close)
    assert (list(closed), closed.reply, closed.reply.finish_reason) == ([], "Hello", "cancelled")
    next(dropped)
    request = dropped._request
    del dropped
    assert request.finish_reason == "cancelled"


def test_one_engine_and_its_budget(llm, tmp_path):
    barrier = Barrier(4)

    def engine(_):
        barrier.wait()
        return llm.stream("a")._engine

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(engine, range(4)))) == 1
    assert [llm.chat("Hello").usage.cached_tokens > 0 for _ in range(2)] == [False, True]
    llm.cache_bytes = 0
    assert [llm.chat("Hello").usage.cached_tokens for _ in range(2)] == [0, 0]
    with pytest.raises(ValueError, match="cache_bytes"):
        llm.set_params(cache_bytes=-1)
    llm.save(tmp_path / "saved")
    assert transformer.load(tmp_path / "saved").cache_bytes == TextGenerator.cache_bytes
    old = weakref.ref(llm.model)
    llm.set_params(precision="int8")
    gc.collect()
    assert old() is None


class Order(BaseModel):
    item: bool
    price: float


def test_keys_and_numbers_end(untuned):
    llm = untuned()
    reply = llm.chat("a", 99, json_schema=Order, logit_bias=favouring(llm, "7", ",", "}", "."))
    assert (type(reply.parsed), reply.parsed.price) == (Order, float("7" * 20))
    sevens = {"logit_bias": favouring(llm, "7", "<|im_end|>", '"')}
    for schema, expected in [
        ({"type": "integer"}, int("7" * 20)),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, None),
        ({"type": "string", "pattern": "^[0-9]{30}$"}, "7" * 30),
        ({"type": "string", "pattern": "^~ [7x]{30}$"}, "~ " + "7" * 30),
    ]:
        reply = llm.chat("a", 99, json_schema=schema, **sevens)
        assert reply.finish_reason == "stop" and expected in (None, reply.parsed)


def test_a_finished_reply_is_right_or_an_error(untuned):
    llm = untuned()
    wrapped = {"name": "n", "strict": True, "schema": {"const": [1]}}
    assert llm.generate("a ", json_schema=wrapped).parsed == [1]
    repeats = {"type": "object", "patternProperties": {"^a$": {"const": 1}}, "minProperties": 2}
    repeats |= {"additionalProperties": False, "maxProperties": 2}
    no_day = {"type": "string", "format": "date", "pattern": "^2023-02-29$"}
    for schema, message in (repeats, "repeats the key 'a'"), (no_day, "is not a 'date'"):
        with pytest.raises(ValueError, match=f"does not fit its schema.*{message}"):
            llm.chat("a", json_schema=schema)


@pytest.mark.parametrize("schema", [Order, {"type": "integer", "minimum": 10**5}])
def test_cut_json_is_an_error_but_in_deltas(untuned, schema):
    llm = untuned()
    with pytest.raises(ValueError, match="cut short"):
        list(llm.chat("a", 3, json_schema=schema, stream=True))
    stream = llm.chat("a", 3, json_schema=schema, stream=True)
    assert "".join(delta.content for delta in stream.deltas()) == stream.reply != ""
    assert (stream.reply.finish_reason, stream.reply.parsed) == ("length", None)


def test_schemas_work_with_stop_strings_and_tokens_beyond_the_model(untuned, tmp_path):
    untuned(stop_strings=["e"])
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<pad>": 998, "zebra": 999}))
    llm = TextGenerator.from_pretrained(tmp_path)
    assert llm._value.tokenizer.size == llm.model.vocab_size + 2
    assert llm.chat("a", json_schema={"const": "zebra"}).parsed == "zebra"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": TOOLS}, "no option 'tools'"),
        ({"logprobs": -1}, "logprobs"),
        ({"logit_bias": {10**6: 1}}, "logit_bias"),
        ({"seed": -1}, "seed"),
        ({"json_schema": {"type": "text"}}, "cannot be enforced"),
    ],
)
def test_bad_options_are_refused_before_any_decoding(llm, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        llm.stream("a", **options)
