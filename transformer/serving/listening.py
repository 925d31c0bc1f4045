"""The socket, and uvicorn on it."""

import os
import socket
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

import uvicorn

from .guards import NEEDS_KEY, chosen_key, is_loopback

if TYPE_CHECKING:
    from starlette.types import ASGIApp

IDLE_SECONDS = 75  # longer than clients and nginx keep a connection, so that they close it first
STALLED_SECONDS = 120  # a client that takes nothing for so long has left


def bound(host: str, port: int, api_key: str | None) -> socket.socket:
    """It does not listen yet, so a proxy turns to another replica while the models load."""
    if not 0 <= port < 1 << 16:
        raise ValueError(f"port must be from 0 to 65535, not {port}")
    key = chosen_key(api_key)
    try:
        # The first is IPv4, if the name has both kinds.
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        )
        if key is None and not is_loopback(str(address[0])):
            raise ValueError(f"other machines can reach {host}, so it {NEEDS_KEY}")
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(family, kind, protocol))
            if os.name == "posix":  # on Windows, this would let two servers share the port
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if sys.platform == "linux":  # each connection inherits it
                milliseconds = 1000 * STALLED_SECONDS
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
            listener.bind(address)
            on_failure.pop_all()
    except OSError as error:
        raise OSError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_of(application: "ASGIApp") -> uvicorn.Server:
    """At SIGTERM or Ctrl-C it stops listening, lets running requests finish, and then raises the
    signal again. Its own log of requests is off, since that has the clients' paths."""
    # Unlike httptools, h11 limits the size of a request's headers.
    config = uvicorn.Config(
        application, access_log=False, log_config=None, log_level="error", http="h11",
        ws="none", proxy_headers=False, server_header=False, timeout_keep_alive=IDLE_SECONDS,
    )  # fmt: skip
    return uvicorn.Server(config)
