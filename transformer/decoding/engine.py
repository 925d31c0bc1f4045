"""One batch for many requests, which join and leave it at any step."""

import sys
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Protocol, cast

from fwmatrix import Matrix
from transformer.core import Module, inference

from .prefixes import PrefixCache
from .request import Request, Search, Token
from .rows import Row

MOST_ROWS = 32  # in a batch, by default
MOST_TOKENS = 32_768  # in the rows of a batch, past which no other joins it
CHUNK, CHUNK_ALONE = 128, 512  # tokens of prompts in a step: while replies wait on it, or none do
WORTH_WAITING = 32  # tokens that a prompt shares with one that is being read
ROW_COST = 0.15  # the time that a further row adds to a step, as a share of a step for one


class Reader(Protocol):
    """How a model answers the engine."""

    vocab_size: int
    window: int | None  # the most tokens in a row
    cache_breaks: Sequence[int]  # lengths past which a row's keys are no longer valid, in order

    @property
    def takes_guesses(self) -> bool: ...

    def logits(self, rows: list[Row], counts: list[int]) -> Matrix | None:
        """Reads that many more of each row. For those that it has then read whole, it gives the
        logits of what follows the last token, and each guess."""


class Decodable(Protocol):
    def _reader(self, use_cache: bool) -> Reader: ...


class Engine:
    """Each step gives every reply a token, and reads a chunk of the prompts that are waiting.

    It has no thread of its own. Whichever caller waits for a token takes the next step for all, so
    threads that share an engine share its batches. It keeps `cache_bytes` of what it has read.
    """

    def __init__(
        self,
        model: Decodable,
        *,
        cache_bytes: int = 0,
        most_rows: int = MOST_ROWS,
        use_cache: bool = True,
    ) -> None:
        self.model, self.most_rows, self._use_cache = model, most_rows, use_cache
        self._prefixes = PrefixCache(cast(Module, model), cache_bytes) if cache_bytes else None
        self._open_reader()
        self._lock = threading.RLock()  # the collector may cancel a stream while it is held
        self._stepped = threading.Condition(self._lock)
        self._stepper: int | None = None  # the thread that is taking a step
        self._callers: set[int] = set()  # the threads that wait for a token
        self._added: deque[Search] = deque()  # since the last step
        # Only the thread that is taking a step touches these two.
        self._waiting: dict[Search, None] = {}
        self._running: list[Search] = []

    def add(self, requests: Iterable[Search]) -> None:
        """They join at the next step that has room."""
        requests = list(requests)
        for request in requests:
            request.start(self._reader.vocab_size)
        self._added.extend(requests)

    def cancel(self, request: Search) -> None:
        """From any thread. Its place is free at the next step."""
        with self._lock:
            request.cancel()
            self._stepped.notify_all()

    def follow(self, request: Request) -> Iterator[Token]:
        """The tokens of a request that was added, as they come."""
        given = 0
        while True:
            self._wait(request, given)
            if given == len(request.written):
                break
            yield request.written[given]
            given += 1
        if request.error is not None:
            raise request.error

    def finish(self, request: Search) -> None:
        """Waits for the end of a request that was added."""
        self._wait(request, request.limit)

    def complete(self, requests: Sequence[Search]) -> list[list[int]]:
        """Adds them, and gives the new tokens of each."""
        self.add(requests)
        try:
            for request in requests:
                self.finish(request)
                if request.error is not None:
                    raise request.error
        finally:
            for request in requests:
                request.cancel()
        return [[token.id for token in request.written] for request in requests]

    def _open_reader(self) -> None:
        """Anew for each call, as the model may have changed. `_limits` has the most tokens that
        a row can hold in each phase."""
        reader = self._reader = self.model._reader(self._use_cache)
        window = reader.window or sys.maxsize
        self._limits = [min(length, window) for length in (*reader.cache_breaks, window)]

    def _wait(self, request: Search, known: int) -> None:
        """Until the request has finished, or has written more than `known` tokens."""
        if len(request.written) > known or request.finish_reason:
            return
        me = threading.get_ident()
        try:
            self._callers.add(me)
            with inference():
                while self._takes_turn(me, request, known):
                    self._step(request)
        finally:
            self._callers.discard(me)
            if self._stepper == me:  # it was interrupted, so it is unknown what the rows have read
                for row in self._rows():
                    row.forget()
                with self._lock:
                    self._stepper = None
                    self._stepped.notify_all()

    def _takes_turn(self, me: int, request: Search, known: int) -> bool:
        """Ends this thread's step, if it took one. It takes the next unless its wait is over."""
        with self._lock:
            if self._stepper == me:
                self._stepper = None
                if self._callers != {me}:
                    self._stepped.notify_all()
            while len(request.written) <= known and not request.finish_reason:
                if self._stepper is None:
                    self._stepper = me
                    return True
                self._stepped.wait()
            return False

    def _step(self, awaited: Search) -> None:
        if self._added or self._waiting:
            self._retire()  # those that were cancelled
            self._admit(awaited)
        if plan := self._plan():
            self._read(plan)
        elif not (self._added or self._waiting):
            awaited.cancel(ValueError("the request was never added to this engine"))
        self._retire()

    def _read(self, plan: dict[Search, int]) -> None:
        rows, counts = list[Row](), list[int]()
        for request, count in plan.items():
            rows += request.rows
            counts += [count] * len(request.rows)
        if self._reader.takes_guesses:
            self._guess(plan, sum(counts))
        try:
            logits = self._reader.logits(rows, counts)
        except Exception as error:
            for request in plan:
                request.cancel(error)
        else:
            if logits is not None:
                self._advance(plan, logits)

    def _guess(self, plan: dict[Search, int], tokens: int) -> None:
        """A guess pays if its chance times the time of a token is above the time of its row. In a
        step of n tokens, that is (1 - c + c n) / n against c, so a full batch seldom guesses."""
        least_chance = ROW_COST * tokens / (1 - ROW_COST + ROW_COST * tokens)
        for request, count in plan.items():
            try:
                guesses = request.guesses(least_chance) if count == _unread(request) else []
            except Exception as error:
                request.cancel(error)
                continue
            if guesses:
                row = request.rows[0]
                row.guesses = guesses[: self._limits[row.phase] - len(row.tokens)]

    def _advance(self, requests: Iterable[Search], logits: Matrix) -> None:
        done = 0
        for request in requests:
            if (row := request.rows[0]).read < len(row.tokens):
                continue
            own = logits[done : (done := done + len(request.rows) + len(row.guesses))]
            try:
                if request.finish_reason is None:
                    request.advance(own)
            except BaseException as error:  # it has taken half a step, and cannot go on
                request.cancel(error)
                if not isinstance(error, Exception):
                    raise
            if row.guesses:
                row.keep_right_guesses()

    def _retire(self) -> None:
        for request in [request for request in self._running if request.finish_reason]:
            self._running.remove(request)
            if self._prefixes is not None and request.error is None:
                self._prefixes.keep(request.rows[0])
            request.rows = []

    def _admit(self, awaited: Search) -> None:
        if self._added:
            self._open_reader()
            added = list(self._added.copy())
            if self._prefixes is not None and self._prefixes.drop_if_stale():
                for request in self._running:
                    self._renew(request.rows)
            self._waiting |= dict.fromkeys(added)
            for _ in added:
                self._added.popleft()
        if awaited in self._waiting and len(self._callers) == 1 and self._is_full(awaited):
            self._join(awaited)  # the batch is full of streams that no one is reading
        for request in list(islice(self._waiting, self.most_rows)):
            if request.finish_reason:
                del self._waiting[request]
            elif self._is_full(request):
                break
            elif not self._gains_by_waiting(request.rows[0]):
                self._join(request)

    def _is_full(self, request: Search) -> bool:
        rows = request.width + sum(running.width for running in self._running)
        tokens = sum(len(row.tokens) for row in self._rows())
        return bool(self._running) and (rows > self.most_rows or tokens > MOST_TOKENS)

    def _gains_by_waiting(self, row: Row) -> bool:
        """Whether another row is about to read a good part of this one's prompt."""
        return self._prefixes is not None and any(
            (stop := other.read + WORTH_WAITING) < len(row.tokens)
            and other.tokens[:stop] == row.tokens[:stop]
            for other in self._rows()
        )

    def _join(self, request: Search) -> None:
        (row,) = request.rows
        row.phase = bisect_left(self._reader.cache_breaks, len(row.tokens))
        if self._prefixes is not None:
            self._prefixes.resume(row, self._rows())
            request.cached_tokens = row.read
        self._running.append(request)
        del self._waiting[request]

    def _rows(self) -> list[Row]:
        return [row for request in self._running for row in request.rows]

    def _plan(self) -> dict[Search, int]:
        """How many tokens to read of each request's rows."""
        plan, prompts, limits = {}, [], self._limits
        for request in self._running:
            if request.finish_reason:
                continue
            if len((row := request.rows[0]).tokens) > limits[row.phase]:
                self._renew(request.rows)
            if len(row.tokens) == row.read + 1:
                plan[request] = 1
            else:
                prompts.append(request)
        if prompts:
            # The oldest has half of the chunk, and the shortest have the rest. So neither a long
            # prompt nor a run of short ones holds the others up.
            left = CHUNK if plan else CHUNK_ALONE
            shares = [(prompts[0], left // 2), *((r, left) for r in sorted(prompts, key=_unread))]
            for request, share in shares:
                if count := min(_unread(request) - plan.get(request, 0), share, left):
                    plan[request], left = plan.get(request, 0) + count, left - count
        return plan

    def _renew(self, rows: list[Row]) -> None:
        """Rows that pass their limit are read again. Past the window, they keep its last three
        quarters. Every position then changes, so sliding by one token would need this each step."""
        window, length = self._reader.window, len(rows[0].tokens)
        kept = length if window is None or length <= window else window - window // 4
        for row in rows:
            row.tokens, row.phase = row.tokens[-kept:], bisect_left(self._reader.cache_breaks, kept)
            row.forget()


def _unread(request: Search) -> int:
    """The rows of a beam are all alike in this."""
    row = request.rows[0]
    return len(row.tokens) - row.read
