import json
import threading
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import transformer
from transformer import SentenceEncoder
from transformer.commands import main
from transformer.serving.workers import Embedder

EMBEDDINGS, RERANK, PREDICT = "/v1/embeddings", "/v1/rerank", "/v1/predict"
TEXTS = ["the cat sat", "", "good film " * 60, "a", *(f"dog {'ran ' * i}" for i in range(60))]


def vectors(client, texts, **body):
    data = client.answer(EMBEDDINGS, model="encoder", input=texts, **body)["data"]
    assert [each["index"] for each in data] == list(range(len(data)))
    return [each["embedding"] for each in data]


def test_embeddings_are_the_encoders_own(client, tasks):
    expected = tasks["encoder"].encode(TEXTS).tolist()
    assert vectors(client, TEXTS) == expected
    assert vectors(client, TEXTS[0]) == expected[:1]
    packed = vectors(client, TEXTS, encoding_format="base64")
    assert [np.frombuffer(b64decode(each), "<f4").tolist() for each in packed] == expected
    usage = client.answer(EMBEDDINGS, model="encoder", input=TEXTS)["usage"]
    assert set(usage.values()) == {sum(tasks["encoder"].count_tokens(TEXTS))}


def test_dimensions(client):
    whole = np.array(vectors(client, TEXTS[:3]))
    assert vectors(client, TEXTS[:3], dimensions=whole.shape[1]) == whole.tolist()
    first = whole[:, :3] / np.linalg.norm(whole[:, :3], axis=1, keepdims=True)
    np.testing.assert_allclose(vectors(client, TEXTS[:3], dimensions=3), first, atol=1e-6)
    too_many = {"model": "encoder", "input": "a", "dimensions": whole.shape[1] + 1}
    assert "LangChain" in client.refusal(400, EMBEDDINGS, **too_many)


@pytest.fixture
def held(monkeypatch):
    """The encoder waits for the event, and refuses a text "bad": (event, its batches, arrivals)."""
    go, batches, arrivals = threading.Event(), [], []
    encode, embed = SentenceEncoder.encode, Embedder.embed

    def when_told(encoder, texts):
        batches.append(texts)
        go.wait(30)
        if "bad" in texts:
            raise ValueError(f"row {texts.index('bad')} (counting from 0) is bad")
        return encode(encoder, texts)

    def counted(embedder, texts):
        arrivals.append(embed(embedder, texts))
        return arrivals[-1]

    monkeypatch.setattr(SentenceEncoder, "encode", when_told)
    monkeypatch.setattr(Embedder, "embed", counted)
    yield go, batches, arrivals
    go.set()


@pytest.mark.parametrize("last", ["film", "bad"])
def test_requests_share_a_batch_but_neither_bits_nor_errors(client, held, until, last):
    go, batches, arrivals = held
    inputs = [["cat"], ["a"], ["the dog", "good film " * 60], [""], ["cat", last]]

    def post(texts):
        return client.post(EMBEDDINGS, json={"model": "encoder", "input": texts}).json()

    with ThreadPoolExecutor(len(inputs)) as pool:
        first = pool.submit(post, inputs[0])
        until(lambda: batches)
        others = pool.map(post, inputs[1:])
        until(lambda: len(arrivals) == len(inputs))
        go.set()
        together = [first.result(), *others]
    assert len(batches[1]) == 6
    assert together == list(map(post, inputs))
    assert ["data" in each for each in together] == [True] * 4 + [last != "bad"]
    assert last != "bad" or together[-1]["error"]["message"] == "input[1] is bad"


def test_a_large_request_takes_turns_and_stops_when_its_client_leaves(client, held, until):
    go, batches, arrivals = held
    with client.begin(EMBEDDINGS, json.dumps({"model": "encoder", "input": ["cat"] * 2000})):
        until(lambda: batches)
    until(arrivals[0].cancelled)
    go.set()
    vectors(client, "dog")
    assert len(batches[0]) < 300 and batches[1:] == [["dog"]]


def test_reranking(client, tasks):
    body = {"model": "reranker", "query": "the cat", "documents": TEXTS}
    results = client.answer(RERANK, **body)["results"]
    expected = dict(tasks["reranker"].rank("the cat", TEXTS))
    scores = [result["relevance_score"] for result in results]
    assert scores == sorted(scores, reverse=True)
    assert {r["index"]: r["relevance_score"] for r in results} == pytest.approx(expected, abs=1e-6)
    (best,) = client.answer(RERANK, top_n=1, return_documents=True, **body)["results"]
    assert best == results[0] | {"document": {"text": TEXTS[best["index"]]}}
    assert client.answer(RERANK, **body | {"documents": []})["results"] == []


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("router", {}),
        ("router", {"threshold": 1, "unknown": "other"}),
        ("tagger", {}),
        ("translator", {"max_new_tokens": 4, "beam_size": 2}),
    ],
)
def test_predictions_are_those_of_the_command(client, tasks, file, capsys, model, options):
    texts = ["the cat sat", " ", "bad"]
    tasks[model].save(saved := file("", "lines.txt").with_name("model"))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    lines = file("\n".join(texts), "lines.txt")
    assert main(["predict", str(saved), str(lines), "--json", *flags]) == 0
    expected = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert client.answer(PREDICT, model=model, input=texts, **options)["results"] == expected


def test_an_error_names_the_clients_own_row(client):
    texts = [" " * 3000, " " * 3000, "cat", "猫"]
    message = client.refusal(400, PREDICT, model="translator", input=texts, max_new_tokens=2)
    assert message.startswith("input[3] has '猫'")
    assert "beam_size" in client.refusal(400, PREDICT, model="router", input="a", beam_size=2)


def test_what_cannot_be_served_is_refused_at_the_start(tasks):
    encoder = Path(tasks["encoder"].pretrained)
    kinds = transformer.TextClassifier, transformer.TokenClassifier, transformer.CrossEncoder
    unfit = [kind.from_pretrained(encoder) for kind in kinds[1:]]
    for task in [*unfit, *(kind() for kind in (*kinds, transformer.TextGenerator))]:
        with pytest.raises(ValueError, match="fit"):
            transformer.serving.app({"a": task})
    for models in [{}, [tasks["base"]], {"a": "a/name"}, {"a": tasks["base"].model}]:
        with pytest.raises(TypeError, match="must be"):
            transformer.serving.app(models)


def test_a_translation_that_never_ends_is_the_servers_fault(client, monkeypatch):
    monkeypatch.setattr("transformer.Translator._translated", lambda *_: (["a"], {0}))
    response = client.post(PREDICT, json={"model": "translator", "input": ["", "the cat"]})
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (500, "invalid_model_output")
    assert "the first is input[1]" in error["message"]
