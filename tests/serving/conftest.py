"""Tiny models of every kind, and a real server for them on the loopback address."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

import transformer
from transformer.decoding.engine import Engine
from transformer.serving.listening import bound, server_of, url_of

PUBLISHED = Path(__file__).parents[1] / "migrations/published"


@pytest.fixture(scope="session")
def tasks(tool_checkpoint):
    router = transformer.TextClassifier(num_layers=1, d_model=16, seed=0, verbose=False)
    tagger = transformer.TokenClassifier.from_pretrained(PUBLISHED / "tiny-bert", seed=0, lr=0.01)
    return {
        "own/chat": transformer.TextGenerator.from_pretrained(tool_checkpoint),
        "base": transformer.TextGenerator.from_pretrained(PUBLISHED / "tiny-gpt2"),
        "encoder": transformer.SentenceEncoder.from_pretrained(
            PUBLISHED / "tiny-bert", normalize=True
        ),
        "reranker": transformer.CrossEncoder.from_pretrained(PUBLISHED / "tiny-bert-reranker"),
        "router": router.fit(["good fine", "poor bad"] * 5, ["<b>yes</b>", "no"] * 5),
        "tagger": tagger.fit(["😀 the cat sat"], [[(6, 9, "PET")]], epochs=30, verbose=False),
        "translator": transformer.Translator.from_pretrained(PUBLISHED / "tiny-t5"),
    }


class Client(httpx.Client):
    def answer(self, route, **body):
        response = self.post(route, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, status, route, **body):
        """The message of an error that has OpenAI's form."""
        response = self.post(route, **body if "content" in body else {"json": body})
        assert response.status_code == status, response.text
        assert response.json()["error"].keys() == {"message", "type", "param", "code"}
        return response.json()["error"]["message"]

    def begin(self, route, body, length=None):
        """A socket on which a request has been sent, for the test to read or to close."""
        raw = socket.create_connection((self.base_url.host, self.base_url.port), timeout=30)
        head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\n"
        raw.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n{body}".encode())
        return raw


@contextmanager
def serving(application):
    with bound("127.0.0.1", 0, None) as listener:
        listener.listen()
        server = server_of(application)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with Client(base_url=url_of(listener), timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session", autouse=True)
def without_a_key():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FWMATRIX_API_KEY", raising=False)
        yield


@pytest.fixture(scope="module")
def client(tasks):
    with serving(transformer.serving.app(tasks)) as client:
        yield client


@pytest.fixture
def serve(tasks):
    """Starts a server of the test's own, and gives its client."""
    with ExitStack() as stack:
        yield lambda models=tasks, **options: stack.enter_context(
            serving(transformer.serving.app(models, **options))
        )


@pytest.fixture
def until():
    def until(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    return until


@pytest.fixture
def steps(monkeypatch):
    """Makes every engine slow, and lists how many requests are in each of its steps."""
    sizes, step = [], Engine._step

    def slowly(engine, *arguments):
        time.sleep(0.02)
        step(engine, *arguments)
        sizes.append(len(engine._running))

    monkeypatch.setattr(Engine, "_step", slowly)
    return sizes


@pytest.fixture
def endless():
    """A request whose end token cannot come. With `steps`, it would take minutes."""
    return {"model": "own/chat", "prompt": "Hello", "max_tokens": 8000, "logit_bias": {"2": -100}}
