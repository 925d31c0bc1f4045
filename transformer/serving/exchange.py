"""One request and its response: reading, sending, a client that leaves, and the log's line."""

import asyncio
import json
import logging
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from transformer.core import Json

from .errors import Refusal, as_refusal

BODY_BYTES = 8 << 20
BODY_SECONDS = 60.0  # a body that never ends would keep its place
CLIENT_LEFT = 499  # as nginx logs it
LOG = logging.getLogger("transformer.serving")
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_EVENT_HEADERS = [
    *_HEADERS,
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"x-accel-buffering", b"no"),  # so that nginx passes each event on at once
]


def _encoded(content: Json) -> bytes:
    """In ASCII, since some clients end an event's line at a character such as U+2028."""
    return json.dumps(content, separators=(",", ":")).encode()


def event(content: Json) -> bytes:
    return b"data: %b\n\n" % _encoded(content)


class Exchange:
    """`notes` go in the log's line, so none may be the client's text."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.request, self._asgi_send = Request(scope, receive), send
        self.notes: dict[str, object] = {}
        self._status, self._is_streaming, self._has_left = 0, False, False
        self._watcher: asyncio.Task[None] | None = None

    async def run(self, name: str, handler: "Handler") -> None:
        """What the handler raises becomes the response. It is cancelled if the client leaves."""
        start = time.perf_counter()
        try:
            await asyncio.create_task(handler(self))  # so that only the handler is cancelled
        except ClientDisconnect:
            self._status = CLIENT_LEFT
        except asyncio.CancelledError:
            if not self._has_left:
                raise
            self._status = CLIENT_LEFT
        except Exception as error:
            await self._refuse(error)
            _clear_frames(error)
        finally:
            if self._watcher:
                self._watcher.cancel()
        notes = "".join(f" {key}={value}" for key, value in self.notes.items())
        LOG.info("%s %d%s seconds=%.3f", name, self._status, notes, time.perf_counter() - start)

    async def read(self) -> bytearray:
        """The body."""
        try:
            body = await asyncio.wait_for(self._read(), BODY_SECONDS)
        except asyncio.TimeoutError:
            message = f"the body did not arrive within {BODY_SECONDS:g} seconds"
            raise Refusal(408, message, headers={"connection": "close"}) from None
        self._watcher = asyncio.create_task(self._watch(asyncio.current_task()))
        return body

    async def send(self, response: Response) -> None:
        self._status = response.status_code
        response.raw_headers += _HEADERS
        await response(self.request.scope, self.request.receive, self._send)

    async def send_json(
        self, content: Json, status: int = 200, headers: dict[str, str] | None = None
    ) -> None:
        await self.send(Response(_encoded(content), status, headers, "application/json"))

    async def start_events(self) -> None:
        self._status, self._is_streaming = 200, True
        headers = _EVENT_HEADERS.copy()  # a middleware may add to them
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def send_events(self, events: bytes, *, are_last: bool = False) -> None:
        body = events + b"data: [DONE]\n\n" * are_last
        await self._send({"type": "http.response.body", "body": body, "more_body": not are_last})

    async def _send(self, message: Message) -> None:
        with suppress(OSError):  # which some ASGI servers raise once the client has left
            await self._asgi_send(message)

    async def _read(self) -> bytearray:
        """A body in chunks has no stated length."""
        body, stated = bytearray(), int(self.request.headers.get("content-length", 0))
        if stated <= BODY_BYTES:
            async for chunk in self.request.stream():
                body += chunk
                if len(body) > BODY_BYTES:
                    break
            else:
                return body
        raise Refusal(413, f"a body may have at most {BODY_BYTES:,} bytes")

    async def _watch(self, work: asyncio.Task[None] | None) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        self._has_left = True
        assert work is not None
        work.cancel()

    async def _refuse(self, error: Exception) -> None:
        refusal = as_refusal(error)
        if refusal.status == 500:  # without its message, which may quote the client
            frames = "".join(traceback.format_tb(error.__traceback__))
            LOG.error("%s was raised at:\n%s", type(error).__name__, frames.rstrip())
        if self._is_streaming:
            await self.send_events(event(refusal.to_json()), are_last=True)
        else:
            await self.send_json(refusal.to_json(), refusal.status, refusal.headers)
        self._status = refusal.status


def _clear_frames(error: BaseException | None) -> None:
    """A frame that awaited a failed future is in a cycle with its error, and would keep the body
    until a full collection."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


Handler = Callable[[Exchange], Coroutine[None, None, None]]
