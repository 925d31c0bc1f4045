"""Ctrl-C, held back while a change must not be left half made."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    """Within `watching()`, a Ctrl-C during `with interrupts:` is raised as that block ends."""

    def __init__(self) -> None:
        self._holding = self._pending = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Only the main thread gets signals, and a handler of the user's own is left in place."""
        main = threading.current_thread() is threading.main_thread()
        ours = main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        try:
            if ours:
                signal.signal(signal.SIGINT, self._handle)
            yield
        finally:
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def __enter__(self) -> None:
        self._holding = True

    def __exit__(self, *error: object) -> None:
        self._holding = False
        if self._pending:
            self._pending = False
            raise KeyboardInterrupt

    def _handle(self, *signal_and_frame: object) -> None:
        if not self._holding:
            raise KeyboardInterrupt
        self._pending = True
