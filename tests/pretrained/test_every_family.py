"""Each of the later families in every precision, and tuned with and without adapters."""

import numpy as np
import pytest
from test_windowed_decoders import CASES

import transformer
from fwmatrix import Matrix
from fwmatrix.testing import assert_close
from transformer import SentenceEncoder, TextClassifier, TextGenerator, Translator

TEXTS = ["the cat sat on a good film", "a dog ran", "bad film, bad"]
IDS = [list(range(5, 30))]
DECODERS = {
    name: (TextGenerator, f"{CASES[name][0]}ForCausalLM", CASES[name][1])
    for name in ("Mistral", "Phi-3", "Gemma 3", "SmolLM3")
}
ENCODERS = {
    "ModernBERT": (TextClassifier, "ModernBertForSequenceClassification", {"num_labels": 3}),
    "BART": (TextClassifier, "BartForSequenceClassification", {"num_labels": 3}),
}
OTHERS = {
    "BART's writer": (Translator, "BartForConditionalGeneration", {}),
    "Qwen3's vectors": (SentenceEncoder, "Qwen3Model", {"head_dim": 16}),
}
MODELS = DECODERS | ENCODERS | OTHERS


def outputs(task):
    if isinstance(task, SentenceEncoder):
        return np.array(task.encode(TEXTS))
    return np.array(task.model.logits(*[IDS] * (1 + isinstance(task, Translator))))


@pytest.mark.parametrize(("precision", "most"), [("bfloat16", 0.03), ("int8", 0.1), ("int4", 0.7)])
@pytest.mark.parametrize("name", MODELS)
def test_a_precision_is_near_and_is_saved(publish, tmp_path, name, precision, most):
    task, kind, options = MODELS[name]
    folder, _ = publish(kind, **options)
    exact = outputs(task.from_pretrained(folder))
    found = outputs(rounded := task.from_pretrained(folder, precision=precision))
    assert 0 < np.linalg.norm(found - exact) < most * np.linalg.norm(exact)
    rounded.save(tmp_path / "saved.safetensors")
    assert_close(outputs(transformer.load(tmp_path / "saved.safetensors")), found, atol=1e-6)


@pytest.mark.parametrize("lora", [None, 4])
@pytest.mark.parametrize("name", DECODERS | ENCODERS)
def test_fit_reaches_every_block(publish, name, lora):
    task, kind, options = MODELS[name]
    tuned = task.from_pretrained(publish(kind, **options)[0], dropout=0.0, lr=0.01, seed=0)
    before = {n: Matrix(p.stored) for n, p in tuned.model.parameters().items()}
    data = [TEXTS]
    if task is TextClassifier:
        data.append(tuned.classes_.tolist())
    tuned.fit(*data, lora=lora, epochs=12, warm_start=True, verbose=False)
    assert tuned.history_["loss"][-1] < 0.8 * tuned.history_["loss"][0]
    for key, parameter in tuned.model.parameters().items():
        if key.startswith(("blocks", "decoder.blocks")):
            is_trained = lora is None or len(parameter.shape) == 2
            assert (Matrix(parameter.stored) == before[key]).all() != is_trained, key
