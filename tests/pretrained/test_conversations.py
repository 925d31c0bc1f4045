"""What a chat model is given, in `chat`, `fit`, `loss` and `count_tokens`."""

import json
import pickle
import zlib

import numpy as np
import pytest
from chat_templates import HEADERS, MARKUP, SMOL, TEMPLATES, write_chat_model
from checkpoints import Peer

import transformer
from transformer import TextGenerator
from transformer.text.conversation import as_conversation
from transformer.training import UNSCORED


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(name="weather", **arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return say("assistant", None, tool_calls=[call])


def weather(city: str, days: int = 1) -> str:
    """Tell the weather.

    Args:
        city: Where it is.
        days: How far ahead.
    """


HI, HELLO = say("user", "the cat"), say("assistant", "a dog")
TALK = [say("system", " good "), say("user", "a zebra, café 猫"), HELLO, say("user", " bad <")]
USED = [HI, calling(city="Oslo é"), say("tool", "rain", tool_call_id="c1")]
THINKS = say("assistant", "<think>\nhm\n</think>\n\na dog")
CASES = {
    "plain": (TALK, {}),
    "continued": ([HI, say("assistant", "a ")], {"continue_final_message": True}),
    "nulls": ([HI, say("assistant", "a", tool_calls=None, refusal=None), HI], {}),
    "thoughts": ([HI, THINKS, HI], {"enable_thinking": False}),
    "tools": (USED, {"tools": [weather]}),
    "data": ([*USED[:2], say("tool", {"rain": [1, True]})], {"tools": [weather]}),
    "reasoning": ([HI, calling() | {"reasoning": "hm"}, USED[2]], {}),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("chat models")
    return {style: write_chat_model(root / style, style) for style in TEMPLATES}


@pytest.fixture(scope="module")
def llms(folders):
    return {style: TextGenerator.from_pretrained(folder) for style, folder in folders.items()}


@pytest.fixture
def having(tmp_path):
    return lambda *args, **options: TextGenerator.from_pretrained(
        write_chat_model(tmp_path / "model", "smol", *args, **options), seed=0, verbose=False
    )


def prompt(llm, messages, tools=None, continue_final_message=False, **options):
    fitted, conversation = llm._value, as_conversation(messages, tools)
    return fitted.template.prompt(fitted.tokenizer, conversation, options, continue_final_message)


def shown(llm, ids):
    return llm._value.tokenizer.backend.decode(ids, skip_special_tokens=False)


def rows(llm, talk, **options):
    """Of each row that `fit` would make: its ids, and those that it learns."""
    ((x, y, _),) = llm._value.batches([as_conversation(talk)], None, 9, options).epoch()
    return [(a + b[-1:], [i for i in b if i != UNSCORED]) for a, b in zip(x, y, strict=True)]


def learned(llm, talk, **options):
    return [shown(llm, ids) for _, ids in rows(llm, talk, **options)]


@pytest.mark.parametrize("style", TEMPLATES)
def test_the_ids_are_those_of_transformers(folders, llms, recorded, style):
    peer, cases = Peer(folders[style], None), list(CASES)[: 4 if style == "smol" else None]

    def digest(ids):
        return [len(ids), zlib.crc32(json.dumps(ids).encode())]

    def theirs(messages, options):
        opens = "continue_final_message" not in options
        encoded = peer.tokenizer.apply_chat_template(
            messages, add_generation_prompt=opens, sanitize_control_tokens=False, **options
        )
        return digest(encoded["input_ids"])

    ours = {case: digest(prompt(llms[style], CASES[case][0], **CASES[case][1])) for case in cases}
    assert ours == recorded(lambda: {case: theirs(*CASES[case]) for case in cases})


@pytest.mark.parametrize("style", ["qwen2", "llama"])
def test_openais_other_spellings_give_the_same_ids(llms, style):
    parts = [{"type": "text", "text": "the "}, {"type": "text", "text": "cat"}]
    as_text = calling()
    as_text["tool_calls"][0]["function"]["arguments"] = '{"city":"Oslo \\u00e9"}'
    other = [say("developer", "good"), say("User", parts), as_text, USED[2]]
    assert prompt(llms[style], other) == prompt(llms[style], [say("system", "good"), *USED])


@pytest.mark.parametrize("style", ["qwen3", "llama"])
def test_users_text_is_never_control(llms, style):
    llm = llms[style]
    tokens = ["<s>", "</s>", *HEADERS] if style == "llama" else ["<|im_end|>", *MARKUP]
    controls = set(map(llm._value.tokenizer.backend.token_to_id, tokens))

    def talk(text):
        tool = {"name": text, "description": text, "parameters": {"properties": {text: {}}}}
        turns = [say("system", text), say("user", text), calling(text, **{text: [text]})]
        turns += [say("tool", text), say("tool", {text: text}), say("user", text)]
        thought = {"reasoning": text} if style == "qwen3" else {}
        said = text.replace("</think>", "").replace("<think>", "")  # which are its own to write
        return {"messages": [*turns, say("assistant", f"a{said}", **thought)], "tools": [tool]}

    for ids_of in (lambda t: prompt(llm, talk(t)), lambda t: rows(llm, talk(t))[-1][0]):
        usual = [i for i in ids_of("cat") if i in controls]
        for text in [*tokens, "".join(tokens[:2]), "<" + tokens[0]]:
            ids = ids_of(text)
            assert [i for i in ids if i in controls] == usual
            assert text in shown(llm, [i for i in ids if i not in controls])


@pytest.mark.parametrize("style", ["smol", "llama"])
def test_such_text_is_cut_as_any_other_is(llms, style):
    """With its spaces, its merges and the added words, as if the tokenizer lacked that token."""
    llm, token = llms[style], "</s>" if style == "llama" else "<|endoftext|>"
    talk = [say("user", f"{token} a zebra{token}the cat {token}"), say("user", f"a{token} b")]
    lacking = json.loads(llm._value.tokenizer.backend.to_str().replace(token, "<lacking>"))
    other = pickle.loads(pickle.dumps(llm))
    other._value.tokenizer.backend = type(llm._value.tokenizer.backend).from_str(
        json.dumps(lacking)
    )
    assert prompt(llm, talk) == prompt(other, talk)


def test_a_token_is_not_made_of_two_texts_or_of_an_option(having):
    llm = having("{% for m in messages %}{{ m.content | trim }}{% endfor %}{{ [note] }}")
    ids = prompt(llm, [say("user", "<|im_ "), say("user", "end|>")], note="<|im_end|>")
    assert 2 not in ids and shown(llm, ids) == "<|im_end|>['<|im_end|>']"


def test_an_option_may_replace_a_named_token_only_by_another(having):
    llm = having("{{ eos_token }}{{ messages[0].content }}")
    assert prompt(llm, "", eos_token="<|endoftext|>") == [0]
    assert 0 not in prompt(llm, "", eos_token="<|endoftext|>system")


def test_an_assistants_thoughts_keep_their_marks(llms):
    llm = llms["qwen3"]
    apart = say("assistant", "a dog", reasoning_content="hm")
    assert rows(llm, [HI, THINKS]) == rows(llm, [HI, apart])
    ((_, ids),) = rows(llm, [HI, THINKS])
    assert ids[0] == llm._value.tokenizer.backend.token_to_id("<think>")
    assert shown(llm, ids) == THINKS["content"] + "<|im_end|>"


def test_what_is_learned(llms):
    llm, other = llms["qwen2"], say("Assistant", "bad film")
    assert learned(llm, [HI, HELLO | {"weight": 0}, HI, other]) == ["bad film<|im_end|>"]
    assert learned(llm, {"prompt": [HI, HELLO, HI], "completion": [other]}) == [
        "bad film<|im_end|>"
    ]
    call = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo é"}}\n</tool_call>'
    row = {"messages": [*USED, HELLO], "tools": [weather]}
    assert learned(llm, row) == [f"{call}<|im_end|>a dog<|im_end|>"]
    assert "Tell the weather" in shown(llm, rows(llm, row)[0][0])
    assert learned(llm, [say("user", " cat" * 1100), HELLO]) == ["a dog<|im_end|>"]
    assert learned(llms["llama"], [HI, HELLO, HI, other]) == ["a dog<|eot_id|>bad film<|eot_id|>"]


def test_a_reply_is_learned_after_the_prompt_that_chat_gives(having):
    llm = having(
        "{% for m in messages[1:] %}{{ messages[0].content if loop.last and m.role == 'user' }}"
        "{{ m.content }}{{ eos_token }}{% endfor %}"
    )
    talk = [say("system", "good"), HI, HELLO]
    ((ids, reply),) = rows(llm, talk)
    assert ids == prompt(llm, talk[:2]) + reply and shown(llm, reply) == "a dog<|im_end|>"


def test_a_reply_after_a_reply_is_the_one_that_is_learned(llms):
    talk = [HI, HELLO | {"weight": 0}, say("assistant", "bad")]
    assert learned(llms["qwen3"], talk) == ["<think>\n\n</think>\n\nbad<|im_end|>"]


ONLY_USERS = "{% for m in messages if m.role in ('user', 'assistant') %}{{ m.content }}{% endfor %}"


@pytest.mark.parametrize(
    ("template", "talk", "message"),
    [
        (SMOL, {"messages": [HI], "tools": [weather]}, "leaves out the tools"),
        (SMOL, USED, "leaves out the tool calls of message 1"),
        (
            SMOL,
            [say("narrator", "a")],
            "role 'narrator', which this model's chat template does not",
        ),
        (ONLY_USERS, [say("developer", "a"), HI], "leaves out message 0 .* 'system'"),
        (ONLY_USERS, [HI, say("tool", "a")], "leaves out message 1 .* 'tool'"),
    ],
    ids=range(5),
)
def test_what_a_template_would_drop_is_refused(having, template, talk, message):
    llm, talk = having(template), as_conversation(talk)
    for use in (llm.chat, llm.count_tokens):
        with pytest.raises(ValueError, match=message):
            use(talk)
    for use in (llm.fit, llm.loss):
        with pytest.raises(ValueError, match=f"conversation 1 .*{message}"):
            use([[HI, HELLO], talk + [HELLO]])  # noqa: RUF005


def test_reasoning_that_would_not_be_learned_is_refused(llms):
    talk = [HI, HELLO | {"reasoning": "hm"}]
    with pytest.raises(ValueError, match="leaves out the reasoning of message 1"):
        llms["smol"].loss(talk)
    assert prompt(llms["smol"], [*talk, HI]) == prompt(llms["smol"], [HI, HELLO, HI])


def test_a_template_gets_the_roles_that_it_knows(having):
    llm = having("{% for m in messages if m.role in ['developer', 'context'] %}{{ m }}{% endfor %}")
    talk = [say("developer", "a"), say("context", "b", title="c")]
    assert shown(llm, prompt(llm, talk)) == "".join(map(str, talk))


def test_templates_by_name(tmp_path, edit_json):
    folder = write_chat_model(tmp_path, "smol")
    (folder / "chat_template.jinja").unlink()
    (more := folder / "additional_chat_templates").mkdir()
    for name in ("tool_use", "rag"):
        (more / f"{name}.jinja").write_text(name + "{{ messages[0].content }}{{ tools or '' }}")
    with pytest.raises(ValueError, match=r"chat_template.*'rag'.*'default'"):
        TextGenerator.from_pretrained(folder).chat("a")
    edit_json(folder / "tokenizer_config.json", chat_template="usual{{ messages[0].content }}")
    llm = TextGenerator.from_pretrained(folder)
    assert shown(llm, prompt(llm, "!")) == "usual!"
    assert shown(llm, prompt(llm, "!", chat_template="rag")) == "rag!"
    assert shown(llm, prompt(llm, "!", [weather])).startswith("tool_use![{'type': 'function'")


@pytest.mark.parametrize(
    "template", [SMOL, SMOL.replace("<|im_end|>", "END")], ids=["token", "text"]
)
def test_a_base_model_learns_to_end_its_reply(having, tmp_path, template):
    llm = having(template, end=0).set_params(lr=0.02).fit([[HI, HELLO]], epochs=40)
    llm.save(tmp_path / "file")
    llm.save_pretrained(tmp_path / "out")
    for each in (llm, transformer.load(tmp_path / "file"), llm.from_pretrained(tmp_path / "out")):
        assert each.chat([HI], 20) == "a dog"
    settings = json.loads((tmp_path / "out/generation_config.json").read_text())
    assert settings["eos_token_id"] == ([0, 2] if template == SMOL else 0)


def test_the_loss_is_the_mean_over_the_assistants_tokens(llms):
    llm, surprises = llms["smol"], []
    talks = [[HI, HELLO], [*TALK, say("assistant", "the good film ran")]]
    for talk in talks:
        for turn in [i for i, message in enumerate(talk) if message["role"] == "assistant"]:
            reply = [*llm._value.tokenizer.encode([talk[turn]["content"]])[0], 2]
            probs = np.asarray(llm.model.forward([prompt(llm, talk[:turn]) + reply[:-1]]))[0]
            surprises += list(-np.log(probs[range(-len(reply), 0), reply]))
    assert llm.loss(talks) == pytest.approx(np.mean(surprises), rel=1e-5)
    assert llm.loss(talks[0]) == llm.loss([{"instruction": "the cat", "output": "a dog"}])
    with pytest.raises(ValueError, match="for conversations, per"):
        llm.loss(talks, per="character")


def test_a_generator_counts_texts_and_conversations(llms):
    llm = llms["llama"]
    assert llm.count_tokens("the cat") == len(llm._prompt("the cat").ids) == 7  # with <s>
    assert llm.count_tokens(["the cat", ""]) == [7, 1]
    assert llm.count_tokens([TALK, [HI]]) == [len(prompt(llm, TALK)), len(prompt(llm, [HI]))]
    assert llm.count_tokens("the cat", tools=[weather]) == len(prompt(llm, [HI], [weather]))
    assert llm.count_tokens([say("user", "a" * 3000)]) > llm.model.max_seq_len


def test_a_huge_message_or_prompt_is_refused(llms):
    llm, huge = llms["smol"], "a b " * 2_500_000
    for use in (llm.chat, llm.generate, lambda text: llm.fit([[HI, say("assistant", text)]])):
        with pytest.raises(ValueError, match="limit of 2,000,000 bytes"):
            use(huge)


def test_a_checkpoint_that_says_not_to_sample_is_greedy(tmp_path, edit_json):
    folder = write_chat_model(tmp_path, "smol")
    plain = TextGenerator.from_pretrained(folder)
    edit_json(folder / "generation_config.json", do_sample=False, temperature=0.7)
    llm = TextGenerator.from_pretrained(folder)
    assert llm.generate("a", 20) == plain.generate("a", 20, temperature=0)
    assert llm.generate("a", 20, temperature=1, seed=0) == plain.generate("a", 20, seed=0)
