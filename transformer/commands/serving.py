"""The command that answers over HTTP: serve."""

import ctypes
import logging
import os
import platform
import signal
import sys
from pathlib import Path
from typing import Any

from transformer import serving
from transformer.core import require
from transformer.tasks.answers import USES
from transformer.tasks.generator import TextGenerator
from transformer.text.terminal import spelled_out

from .flags import LOADING, refuse, taken
from .loading import open_task

M_ARENA_MAX = -8  # of glibc's mallopt


def serve(models: list[str], host: str = "127.0.0.1", port: int = 8000, **options: Any) -> None:
    """Answer requests over HTTP, in OpenAI's protocol, with a page to try each model."""
    for package in ("uvicorn", "starlette", "pydantic"):
        require(package)
    from transformer.serving.listening import bound, server_of, url_of

    # Any thread may take a step. With a heap for each, every one would grow to a step's needs.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    named: dict[str, str] = {}
    for model in models:
        if (name := id_of(model)) in named:
            raise ValueError(f"{named[name]} and {model} would both have the id {name}; rename one")
        named[name] = model
    loading, cache = taken(options, f"labels {LOADING}"), taken(options, "cache_bytes")
    with bound(host, port, options.get("api_key")) as listener:
        tasks = {name: open_task(model, loading.copy(), *USES) for name, model in named.items()}
        generators = [task for task in tasks.values() if isinstance(task, TextGenerator)]
        refuse({} if generators else cache, "is for a generator, and there is none")
        for generator in generators:
            generator.set_params(**cache)
        server = server_of(serving.app(tasks, **options))
        logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
        logging.getLogger(serving.__name__).setLevel(logging.INFO)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that its status is 0
        listener.listen()
        print(f"serving {spelled_out(', '.join(tasks))} at {url_of(listener)}", file=sys.stderr)
        server.run([listener])


def id_of(model: str) -> str:
    """A path is never shown to a client. A suffix is letters, unlike the end of Qwen2.5-0.5B."""
    if not Path(model).exists():
        return model
    path = Path(os.path.abspath(model))
    return path.stem if path.suffix[1:].isalpha() else path.name
