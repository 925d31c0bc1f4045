import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

import transformer
from transformer import TextGenerator
from transformer.models.reader import ModelReader
from transformer.text.conversation import as_conversation
from transformer.text.detokenizer import Detokenizer

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TALK = [
    {"role": "system", "content": "good"},
    {"role": "user", "content": "the cat sat"},
    {"role": "assistant", "content": "a dog ran"},
    {"role": "user", "content": "bad film"},
]
SCHEMA = {
    "type": "object",
    "properties": {
        "pet": {"enum": ["cat", "dog", "猫"]},
        "age": {"type": "integer", "minimum": 0, "maximum": 30},
        "name": {"type": "string", "maxLength": 5},
    },
    "required": ["pet", "age", "name"],
    "additionalProperties": False,
}


@pytest.fixture
def llm(publish):
    return TextGenerator.from_pretrained(publish("Qwen2ForCausalLM", vocab_size=320)[0])


@pytest.fixture
def fed(monkeypatch):
    """How many tokens each step has read."""
    counts, logits = [], ModelReader.logits

    def counting(reader, rows, new):
        counts.append(new[0])
        return logits(reader, rows, new)

    monkeypatch.setattr(ModelReader, "logits", counting)
    return counts


@pytest.mark.parametrize("options", [{}, {"polite": True}])
@pytest.mark.parametrize("family", ["Llama", "Qwen2"])
def test_the_reply_is_that_of_transformers(publish, recorded, family, options):
    folder, peer = publish(f"{family}ForCausalLM")

    def ask():
        ids = peer.tokenizer.apply_chat_template(
            TALK, add_generation_prompt=True, return_tensors="pt", **options
        )["input_ids"]
        whole = peer.model.generate(ids, max_new_tokens=12, do_sample=False)
        return ids[0].tolist(), whole[0, ids.shape[1] :].tolist()

    llm, (ids, new) = TextGenerator.from_pretrained(folder), recorded(ask)
    prompt = llm._value.template.prompt(llm._value.tokenizer, as_conversation(TALK), options)
    assert prompt == ids  # with one start token
    text = Detokenizer(llm._value.tokenizer, runs_on=False)
    expected = "".join(map(text.take, new)) + text.end()
    assert llm.chat(TALK, 12, template_options=options) == expected
    assert "".join(llm.chat(TALK, 12, template_options=options, stream=True)) == expected


def test_a_batch_gives_what_each_would_alone(llm):
    talks = [TALK, "the dog", TALK[:2]] * 12
    alone = [llm.chat(talk, 10) for talk in talks[:3]]
    assert llm.chat(talks, 10) == alone * 12
    assert alone[1] == llm.chat([{"role": "user", "content": "the dog"}], 10)
    stop = alone[0][2:4]
    assert llm.chat(talks[:3], 10, stop=stop) == [reply.partition(stop)[0] for reply in alone]


def test_the_next_turn_reads_only_what_is_new(llm, fed):
    expected = copy.copy(llm).chat(TALK, 10)
    whole = fed[0]
    llm.chat(TALK[:2], 10)
    shared = len(llm._value.template.prompt(llm._value.tokenizer, as_conversation(TALK[:2]), {}))
    fed.clear()
    assert (llm.chat(TALK, 10), fed[0]) == (expected, whole - shared)
    fed.clear()
    assert (llm.chat(TALK, 10), fed[0]) == (expected, 1)
    assert llm.chat("cat", 10) == copy.copy(llm).chat("cat", 10)


@pytest.mark.parametrize("name", ["blocks.0.norm1.gamma", "blocks.0.attention.qkv.weight"])
def test_it_is_not_reused_after_the_weights_change(llm, name):
    before = llm.chat(TALK, 10)
    llm.model.parameters()[name].value *= -1
    assert llm.chat(TALK, 10) == copy.copy(llm).chat(TALK, 10) != before


def test_it_is_never_saved(llm, tmp_path):
    llm.save(tmp_path / "before")
    size = len(pickle.dumps(llm))
    reply = llm.chat(TALK, 10)
    llm.save(tmp_path / "after")
    assert (tmp_path / "before").stat().st_size == (tmp_path / "after").stat().st_size
    assert len(pickle.dumps(llm)) < size + 100
    assert transformer.load(tmp_path / "after").chat(TALK, 10) == reply
    assert pickle.loads(pickle.dumps(llm)).chat(TALK, 10) == reply


def test_threads_and_unfinished_streams_share_the_task(llm):
    talks = [TALK, TALK[:2], "dog"] * 8
    expected = llm.chat(talks, 15)
    left = llm.chat(TALK, 15, stream=True)
    first = next(left)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda talk: llm.chat(talk, 15), talks)) == expected
    assert first + "".join(left) == expected[0]


def test_a_reply_goes_on_to_its_end(publish, edit_json):
    folder, _ = publish("Qwen2ForCausalLM", vocab_size=320)
    edit_json(folder / "config.json", max_position_embeddings=600)
    edit_json(folder / "generation_config.json", eos_token_id=[])
    llm = TextGenerator.from_pretrained(folder)
    reply = llm.chat("a")
    assert (reply.finish_reason, reply.usage.total_tokens) == ("length", 600)


def test_a_conversation_is_learned_whole_or_refused(llm):
    talk = [{"role": "user", "content": "a"}, {"role": "assistant", "content": " cat" * 300}]
    with pytest.raises(ValueError, match=r"conversation 1 .* window holds 256.*max_seq_len="):
        llm.fit([TALK, talk])
    llm.set_params(max_seq_len=20).fit([talk], epochs=1, verbose=False)


def test_the_window(llm):
    with pytest.raises(ValueError, match=r"has 3\d\d tokens, and the model's window of 256"):
        llm.chat(" cat" * 300)
    for reply in (llm.chat(" cat" * 240, 100), *llm.chat([" cat" * 240], 100)):
        assert (reply.finish_reason, reply.usage.total_tokens) == ("length", 256)


@pytest.mark.parametrize("family", ["Llama", "Qwen2"])
def test_a_finished_reply_fits_its_schema(publish, family):
    llm = TextGenerator.from_pretrained(publish(f"{family}ForCausalLM", vocab_size=360)[0])
    replies = llm.chat(["a"] * 6, 200, json_schema=SCHEMA, temperature=2, seed=0)
    replies += [llm.chat(TALK, 150, json_schema=SCHEMA, repetition_penalty=1.5)]
    replies += [llm.generate("a", json_schema=SCHEMA, top_p=0.5, seed=0)]
    assert len(set(replies)) > 4
    for reply in replies:
        jsonschema.validate(json.loads(reply), SCHEMA)
    with pytest.raises(ValueError, match="cut short at the limit of 5 tokens"):
        llm.chat(TALK, 5, json_schema=SCHEMA)


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        ({"role": "user", "content": "a"}, {}, "a conversation is a string, or a list"),
        ([], {}, "conversation is empty"),
        ([{"role": "user"}], {}, 'message 0 .* needs a "role" and a "content"'),
        ("bad \ud83d", {}, "surrogates"),
        (["a", "b"], {"stream": True}, "stream is for one conversation"),
        ("a", {"json_schema": SCHEMA, "stop": "}"}, "stop or json_schema"),
        ("a", {"json_schema": "{}"}, "must be a dict"),
        ("a", {"json_schema": {"type": "array", "uniqueItems": True}}, "enforced.*uniqueItems"),
        ("a", {"temperature": -1, "stream": True}, "temperature"),
    ],
)
def test_bad_input(llm, messages, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        llm.chat(messages, **options)


def test_a_model_with_no_template(publish):
    with pytest.raises(ValueError, match="no chat template"):
        TextGenerator.from_pretrained(publish("GPT2Model")[0]).chat("a")
