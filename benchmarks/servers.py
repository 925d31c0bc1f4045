"""A server in a process of its own on the loopback address, and a light client for it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse
from tempfile import TemporaryFile
from typing import Any

OURS = [sys.executable, "-m", "transformer", "serve"]


class Server:
    """The command is given --host and --port. What it prints goes to `log`."""

    def __init__(self, command: list[Any]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._command = [*map(str, command), "--host", "127.0.0.1", "--port", str(self.port)]

    def __enter__(self) -> "Server":
        self._log = TemporaryFile("a+")
        keyless = os.environ | {"FWMATRIX_API_KEY": ""}
        self.process = subprocess.Popen(
            self._command, stdout=self._log, stderr=self._log, env=keyless
        )
        while self.process.poll() is None:
            with suppress(ConnectionError), self.client() as client:
                client.request("GET", "/health")
                if client.getresponse().status == 200:
                    return self
            time.sleep(0.01)
        raise RuntimeError(f"{self._command} ended with: {self.log()[-2000:]}")

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self._log.close()

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def client(self) -> "Client":
        return Client("127.0.0.1", self.port, timeout=600)

    def pause(self) -> None:
        """So that none of its threads can spin while another server is timed."""
        self.process.send_signal(signal.SIGSTOP)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGCONT)
        yield
        self.pause()


class Client(HTTPConnection):
    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, route: str, body: Any) -> None:
        """A dict is sent as JSON."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        self.request("POST", route, data, {"Content-Type": "application/json"})

    def post(self, route: str, body: Any) -> HTTPResponse:
        self.ask(route, body)
        return self.getresponse()


def chunks(response: HTTPResponse) -> Iterator[Any]:
    """Those of a stream."""
    for line in response:
        if line.startswith(b"data: {"):
            yield json.loads(line.removeprefix(b"data: "))
