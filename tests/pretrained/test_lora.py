import numpy as np
import pytest

import transformer
from fwmatrix import Generator, Matrix
from fwmatrix.testing import assert_close
from transformer import LanguageModel, TextClassifier, TextGenerator, Translator, gradcheck
from transformer.layers.lora import add_adapters, merge_adapters, sharing_weights
from transformer.text.conversation import as_conversation
from transformer.training.losses import UNSCORED
from transformer.training.optimizers import Adam

TEXTS = ["the cat sat", "a dog ran", "good film", "bad film, bad"]
TALKS = [
    [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    for question, answer in [("cat", "good cat"), ("dog", "bad dog")]
]
FAST = {"lr": 0.03, "seed": 0, "verbose": False}


def weights(task):
    return {name: np.array(Matrix(p.stored)) for name, p in task.model.parameters().items()}


def test_adapters_have_the_right_gradients_and_merge_exactly():
    model = LanguageModel(1, 8, 2, 11, 6, kv_heads=1, activation="swiglu", dtype="float64", seed=0)
    adapted, ids = sharing_weights(model), [[1, 5, 2, 7]]
    add_adapters(adapted, 2, Generator(0))
    assert_close(adapted.predict(ids), model.predict(ids))
    for name, parameter in adapted.parameters().items():
        assert parameter.trainable == name.endswith((".up", ".down"))
        if name.endswith(".up"):
            parameter.value = Matrix.normal(*parameter.shape, seed=1)
    assert gradcheck(adapted, ids)
    before, expected = model.predict(ids), adapted.predict(ids)
    merge_adapters(adapted, None)
    assert list(adapted.parameters()) == list(model.parameters())
    assert_close(adapted.predict(ids), expected)
    assert model.predict(ids) == before != expected


@pytest.mark.parametrize(("family", "tied"), [("Llama", True), ("Qwen3", False)])
def test_only_the_blocks_maps_change_and_by_that_rank(publish, monkeypatch, family, tied):
    folder, _ = publish(f"{family}ForCausalLM", tie_word_embeddings=tied, head_dim=8)
    llm = TextGenerator.from_pretrained(folder, **FAST)
    published, frozen = weights(llm), [p.stored for p in llm.model.parameters().values()]
    step = Adam.step

    def checked_step(optimizer, model):
        kept = [p for p in model.parameters().values() if not p.trainable]
        for ours, theirs in zip((p.stored for p in kept), frozen, strict=True):
            assert type(ours) is type(theirs)  # what is packed stays so, and is never copied
            assert not isinstance(ours, Matrix) or np.shares_memory(ours, theirs)
        assert all(p._grad is None for p in kept)
        step(optimizer, model)

    monkeypatch.setattr(Adam, "step", checked_step)
    tuned = weights(llm.fit(TEXTS, lora=2, epochs=10))
    assert llm.history_["loss"][-1] < llm.history_["loss"][0] - 0.5
    ranks = {"qkv": 6, "output": 2, "linear1": 4, "linear2": 2}
    for name, weight in tuned.items():
        rank = np.linalg.matrix_rank(np.atleast_2d(weight - published[name]), tol=1e-5)
        assert rank == ranks.get(name.split(".")[-2], 0), name


@pytest.mark.parametrize(("family", "tied"), [("Llama", True), ("Qwen3", False)])
def test_transformers_reopens_the_merged_weights(publish, reopen, family, tied):
    folder, _ = publish(f"{family}ForCausalLM", tie_word_embeddings=tied, head_dim=8)
    llm = TextGenerator.from_pretrained(folder, **FAST).fit(TEXTS, lora=2, epochs=10)
    model = reopen(llm, "AutoModelForCausalLM")[1].model
    ids = model.dummy_inputs["input_ids"]
    assert_close(llm.model.logits(ids.tolist()), model(ids).logits.numpy(), atol=1e-4)


@pytest.mark.parametrize("lora", [None, 8])
def test_it_learns_the_assistants_replies(publish, lora):
    llm = TextGenerator.from_pretrained(publish("Qwen2ForCausalLM")[0], **FAST | {"lr": 0.01})
    llm.fit(TALKS, lora=lora, epochs=120, validation=TALKS)
    assert llm.chat(["cat", "dog"]) == [" good cat", " bad dog"]  # the template has the space


def test_only_those_replies_are_scored(publish):
    folder, _ = publish("Qwen2ForCausalLM")
    llm = TextGenerator.from_pretrained(folder)
    talk = [{"role": "system", "content": "film"}, *TALKS[0], *TALKS[1], TALKS[0][0]]

    def scored(width):
        ((_, rows, _),) = llm._value.batches([as_conversation(talk)], width, 4, {}).epoch()
        decode = llm._value.tokenizer.backend.decode
        return [decode([i for i in row if i != UNSCORED], False) for row in rows]

    assert scored(99) == [" good cat<|im_end|> bad dog<|im_end|>"]
    assert scored(14) == [" good cat<|im_end|>"]
    rewriting = "{% for m in messages %}{{ m.content if loop.last or m.role != 'assistant' }}"
    (folder / "chat_template.jinja").write_text(rewriting + "{{ eos_token }}{% endfor %}")
    llm = TextGenerator.from_pretrained(folder)
    assert scored(99) == ["good cat<|im_end|>", "bad dog<|im_end|>"]
    with pytest.raises(ValueError, match=r"conversation 1 .* has no reply"):
        llm.fit([talk, talk[:2]])


def test_an_interrupted_job_is_usable_and_resumes_to_the_same_bits(publish, monkeypatch, tmp_path):
    folder, _ = publish("LlamaForCausalLM")
    whole, cut, resumed = (TextGenerator.from_pretrained(folder, epochs=6, **FAST) for _ in "abc")
    whole.fit(TEXTS, lora=2)
    predict, calls = LanguageModel._prediction, iter(range(3))

    def interrupted(model, x, y):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return predict(model, x, y)

    with monkeypatch.context() as patch:
        patch.setattr(LanguageModel, "_prediction", interrupted)
        with pytest.raises(KeyboardInterrupt):
            cut.fit(TEXTS, lora=2, checkpoint=tmp_path / "job")
    np.testing.assert_equal(weights(transformer.load(tmp_path / "job")), weights(cut))
    assert list(weights(cut)) == list(weights(whole))
    resumed.fit(TEXTS, lora=2, checkpoint=tmp_path / "job")
    np.testing.assert_equal(weights(resumed), weights(whole))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_classifier(publish, precision):
    classifier = TextClassifier.from_pretrained(
        publish("RobertaModel")[0], precision=precision, **FAST
    )
    table = weights(classifier)["embedding.weight"]
    assert classifier.fit(TEXTS, list("xyxz"), lora=2).predict(TEXTS).tolist() == list("xyxz")
    classifier.fit(TEXTS, list("zyxz"), lora=2, warm_start=True)
    assert classifier.predict(TEXTS).tolist() == list("zyxz")
    np.testing.assert_equal(weights(classifier)["embedding.weight"], table)
    with pytest.raises(ValueError, match="choose one"):
        classifier.set_params(freeze_encoder=True).fit(TEXTS, list("xyxz"), lora=2)


@pytest.mark.parametrize("lora", [None, 8])
def test_t5(publish, tmp_path, lora):
    folder, _ = publish("T5ForConditionalGeneration", tie_word_embeddings=False)
    translator = Translator.from_pretrained(folder, dropout=0.0, **FAST | {"lr": 0.01})
    translator.fit(["cat", "dog"], ["good cat", "bad film"], lora=lora, epochs=150)
    assert translator.translate(["cat", "dog"]) == ["good cat", "bad film"]
    translator.save_pretrained(folder := tmp_path / "handed back")
    assert Translator.from_pretrained(folder).translate(["dog"]) == ["bad film"]


@pytest.mark.parametrize("lora", [None, 8])
def test_transformers_reopens_a_tuned_t5(publish, reopen, lora):
    folder, _ = publish("T5ForConditionalGeneration", tie_word_embeddings=False)
    translator = Translator.from_pretrained(folder, dropout=0.0, **FAST)
    translator.fit(["cat"], ["dog"], lora=lora, epochs=3)
    _, peer = reopen(translator, "AutoModelForSeq2SeqLM")
    ids = peer.ids("good cat")
    expected = peer.model(ids, decoder_input_ids=ids).logits.numpy()
    assert_close(translator.model.logits(ids.tolist(), ids.tolist()), expected, atol=2e-4)


@pytest.mark.parametrize(("steps", "rate"), [(5, 0.003), (80, 0.0015), (500, 0.001)])
def test_a_short_run_has_a_higher_rate(publish, monkeypatch, steps, rate):
    plans = []
    monkeypatch.setattr(TextGenerator, "_train", lambda task, job, start, plan: plans.append(plan))
    TextGenerator.from_pretrained(publish("LlamaForCausalLM")[0]).fit(TEXTS, lora=2, epochs=steps)
    assert max(map(plans[0].optimizer.lr, range(steps))) == pytest.approx(rate)


def test_a_new_model_has_nothing_to_adapt():
    with pytest.raises(ValueError, match="lora tunes a trained model"):
        TextGenerator().fit("abcabc", lora=2)
