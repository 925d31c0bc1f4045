"""Which route each model answers, and what every request goes through."""

import copy
import hashlib
import re
import reprlib
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from typing import Any

from starlette.responses import HTMLResponse
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocketClose

from transformer.core import Json, check_sizes
from transformer.tasks.answers import USES
from transformer.tasks.cross_encoder import CrossEncoder
from transformer.tasks.generator import TextGenerator
from transformer.tasks.sentence_encoder import SentenceEncoder

from . import bodies
from .errors import Refusal
from .exchange import Exchange, Handler
from .forms import ChatChoice, TextChoice
from .generation import Generation
from .guards import check_access, chosen_key
from .predictions import Embeddings, Predictions, Reranking
from .workers import Workers

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
EMBEDDINGS, RERANK, PREDICT = "/v1/embeddings", "/v1/rerank", "/v1/predict"
BODIES: dict[str, type[bodies.Body]] = {
    CHAT: bodies.ChatBody,
    COMPLETIONS: bodies.CompletionBody,
    EMBEDDINGS: bodies.EmbeddingBody,
    RERANK: bodies.RerankBody,
    PREDICT: bodies.PredictBody,
}
Answerer = Callable[[Exchange, Any], Awaitable[None]]  # it is given its route's body


@dataclass
class Endpoint:
    """An ASGI application. The log has its `name`, since a path is the client's text."""

    name: str
    methods: tuple[str, ...] | None
    handler: Handler
    key: str | None
    is_public: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await Exchange(scope, receive, send).run(self.name, self._guarded)
        else:
            await WebSocketClose()(scope, receive, send)

    async def _guarded(self, exchange: Exchange) -> None:
        check_access(exchange.request, self.key, self.is_public)
        if self.methods and exchange.request.method not in self.methods:
            allowed = {"allow": ", ".join(self.methods)}
            raise Refusal(405, f"{self.name} takes {self.methods[0]}", headers=allowed)
        await self.handler(exchange)


class Server:
    def __init__(
        self, models: Mapping[str, object], key: str | None, max_requests: int, max_new_tokens: int
    ) -> None:
        check_sizes(max_requests=max_requests, max_new_tokens=max_new_tokens)
        is_named = isinstance(models, Mapping) and all(isinstance(each, str) for each in models)
        if not is_named or not models:
            raise TypeError('models must be a dict with each one\'s id, such as {"chat": llm}')
        self._places = self._free = max_requests
        self._max_new_tokens, self._readers = max_new_tokens, Workers(max_requests)
        self._models = {name: self._answerers(name, task) for name, task in models.items()}
        self._created, key, get = int(time.time()), chosen_key(key), ("GET", "HEAD")
        endpoints = [
            *(Endpoint(path, ("POST",), partial(self._answer, path), key) for path in BODIES),
            Endpoint("/v1/models", get, self._list_models, key),
            Endpoint("/v1/models/{id:path}", get, self._show_model, key),
            Endpoint("/health", get, _health, key, is_public=True),
            Endpoint("/", get, partial(_show_page, *_page()), key, is_public=True),
        ]
        self.router = Router(
            [Route(endpoint.name, endpoint) for endpoint in endpoints],
            redirect_slashes=False,
            default=Endpoint("(no route)", None, _no_route, key),
        )

    def _answerers(self, name: str, task: object) -> dict[str, Answerer]:
        """By their routes."""
        if not isinstance(task, tuple(USES)):
            kinds = ", ".join(kind.__name__ for kind in USES)
            raise TypeError(f"{name} is a {type(task).__name__}, and must be one of {kinds}")
        if isinstance(task, SentenceEncoder):
            return {EMBEDDINGS: Embeddings(task)}
        if isinstance(task, CrossEncoder):
            return {RERANK: Reranking(task)}
        if not isinstance(task, TextGenerator):
            return {PREDICT: Predictions(task, self._max_new_tokens)}
        fitted, found = task._value, dict[str, Answerer]()
        if task.max_seq_len is not None:  # with which it would cut a long prompt
            task = copy.copy(task).set_params(max_seq_len=None)
        with suppress(ValueError):
            _ = fitted.template
            found[CHAT] = Generation(task, ChatChoice, self._readers, self._max_new_tokens)
        found[COMPLETIONS] = Generation(task, TextChoice, self._readers, self._max_new_tokens)
        return found

    async def _answer(self, path: str, exchange: Exchange) -> None:
        with self._taking(1):  # before the body is read, so that the bodies' memory is bounded too
            body = bodies.parsed(await exchange.read(), BODIES[path])
            answerers = self._model(body.model)
            exchange.notes["model"] = body.model  # which is now known to be one of ours
            if path not in answerers:
                message = f"{body.model} does not answer {path}; use {' or '.join(answerers)}"
                raise Refusal(400, message, param="model")
            if body.places > self._places:
                message = f"this server writes at most {self._places} choices at once"
                raise Refusal(400, message, param="n")
            with self._taking(body.places - 1):
                await answerers[path](exchange, body)

    @contextmanager
    def _taking(self, places: int) -> Iterator[None]:
        if places > self._free:
            raise Refusal(
                429, f"the server is full, at {self._places} requests or choices; try again soon",
                code="rate_limit_exceeded", headers={"retry-after": "1"},
            )  # fmt: skip
        self._free -= places
        try:
            yield
        finally:
            self._free += places

    def _model(self, name: str) -> dict[str, Answerer]:
        if name not in self._models:
            message = f"there is no model {reprlib.repr(name)}; use {' or '.join(self._models)}"
            raise Refusal(404, message, param="model", code="model_not_found")
        return self._models[name]

    def _described(self, name: str) -> Json:
        return {
            "id": name, "object": "model", "created": self._created, "owned_by": "fwmatrix",
            "routes": list(self._model(name)),
        }  # fmt: skip

    async def _list_models(self, exchange: Exchange) -> None:
        await exchange.send_json({"object": "list", "data": [*map(self._described, self._models)]})

    async def _show_model(self, exchange: Exchange) -> None:
        await exchange.send_json(self._described(exchange.request.path_params["id"]))


async def _health(exchange: Exchange) -> None:
    await exchange.send_json({"status": "ok"})


async def _no_route(exchange: Exchange) -> None:
    raise Refusal(404, f"there is no such route; use /v1/models, {', '.join(BODIES)}")


def _page() -> tuple[str, str]:
    """With a policy that lets only its own script and style run, and reach only this server."""
    page = files(__package__).joinpath("page.html").read_text("utf-8")
    policy = "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; "
    policy += "form-action 'none'; frame-ancestors 'none'"
    for tag, source in re.findall(r"(?s)<(script|style)>(.*?)</\1>", page):
        digest = b64encode(hashlib.sha256(source.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{digest}'"
    return page, policy


async def _show_page(page: str, policy: str, exchange: Exchange) -> None:
    await exchange.send(HTMLResponse(page, headers={"content-security-policy": policy}))
