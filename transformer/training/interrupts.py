"""Ctrl-C and SIGTERM, held back while a change must not be left half made."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    """Within `watching()`, a signal during `with interrupts:` is raised as that block ends."""

    def __init__(self) -> None:
        self._holding = False
        self._pending: BaseException | None = None

    @contextmanager
    def watching(self, termination: bool) -> Iterator[None]:
        """With `termination`, SIGTERM becomes SystemExit, so that there is time to save.

        Only the main thread gets signals, and a handler of the user's own is left in place.
        """
        usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        is_main = threading.current_thread() is threading.main_thread()
        watched = list(usual)[: 1 + termination] if is_main else []
        ours = [number for number in watched if signal.getsignal(number) is usual[number]]
        try:
            for number in ours:
                signal.signal(number, self._handle)
            yield
        finally:
            for number in ours:
                signal.signal(number, usual[number])  # type: ignore[arg-type]

    def __enter__(self) -> None:
        self._holding = True

    def __exit__(self, *error: object) -> None:
        self._holding = False
        if pending := self._pending:
            self._pending = None
            raise pending

    def _handle(self, number: int, frame: object) -> None:
        stop = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
        if not self._holding:
            raise stop
        self._pending = stop
