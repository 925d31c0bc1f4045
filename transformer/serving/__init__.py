"""The server: HTTP in, a task called, JSON out. It needs the `serve` extra."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from transformer.core import require

if TYPE_CHECKING:
    from starlette.types import ASGIApp

__all__ = ["app"]


def app(
    models: Mapping[str, object],
    *,
    api_key: str | None = None,
    max_requests: int = 64,
    max_new_tokens: int = 8192,
) -> "ASGIApp":
    """The ASGI application that serves these tasks, each under its id, in OpenAI's protocol.

    Without an `api_key`, or FWMATRIX_API_KEY, it answers only on the loopback address. It holds
    `max_requests` at once, and gives any more a 429. A generator's reply has at most
    `max_new_tokens`.
    """
    require("starlette")
    require("pydantic")
    from .routes import Server  # only now, so that `import transformer` stays quick

    return Server(models, api_key, max_requests, max_new_tokens).router
