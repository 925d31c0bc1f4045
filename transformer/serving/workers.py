"""The threads in which tasks run, so that the event loop never waits for one."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from fwmatrix import Matrix
from transformer.core import WARNS
from transformer.tasks.answers import with_rows_named
from transformer.tasks.sentence_encoder import SentenceEncoder

from .errors import Refusal, as_refusal

# A model's thread takes about this much of one request before it turns to the others.
TURN_CHARACTERS = 4096
_CHARACTERS_AROUND_TEXT = 16  # what its special tokens count for

Result = TypeVar("Result")


class Workers:
    """Threads are started only when they are needed. Work that has not begun can be cancelled."""

    def __init__(self, threads: int) -> None:
        # A task's warnings quote its texts.
        self._pool = ThreadPoolExecutor(threads, "serving", WARNS.set, (False,))

    def run(self, function: Callable[..., Result], *arguments: object) -> asyncio.Future[Result]:
        return asyncio.wrap_future(self._pool.submit(function, *arguments))


def _size(text: str) -> int:
    return len(text) + _CHARACTERS_AROUND_TEXT


def turns(texts: list[str], beside: str = "") -> Iterator[dict[int, str]]:
    """The numbered texts, a turn's worth at a time. Each is read `beside` that other one."""
    turn, size = dict[int, str](), 0
    for number, text in enumerate(texts):
        size += (own := _size(text) + len(beside))
        if turn and size > TURN_CHARACTERS:
            yield turn
            turn, size = {}, own
        turn[number] = text
    if turn:
        yield turn


async def named(work: asyncio.Future[Result], field: str, read: dict[int, str]) -> Result:
    """Its error names a text by its place in the body's `field`, not among those that were read."""
    try:
        return await work
    except ValueError as error:
        message = with_rows_named(error, lambda row: f"{field}[{[*read][row]}]")
        refusal = as_refusal(error)
        raise Refusal(refusal.status, message, code=refusal.code) from None


class Embedded(NamedTuple):
    vectors: Matrix
    tokens: int


class _Waiting(NamedTuple):
    texts: list[str]
    future: Future[Embedded]


class Embedder(Workers):
    """One thread, which encodes together all that arrived while it was busy. A text's vector has
    the same bits in any batch."""

    def __init__(self, encoder: SentenceEncoder) -> None:
        super().__init__(1)
        self._encoder, self._waiting = encoder, deque[_Waiting]()

    def embed(self, texts: list[str]) -> asyncio.Future[Embedded]:
        self._waiting.append(waiting := _Waiting(texts, Future()))
        self._pool.submit(self._take_turn)  # which finds nothing if an earlier turn had room
        return asyncio.wrap_future(waiting.future)

    def _take_turn(self) -> None:
        batch, size = [], 0
        while self._waiting and size < TURN_CHARACTERS:
            if (waiting := self._waiting.popleft()).future.set_running_or_notify_cancel():
                batch.append(waiting)
                size += sum(map(_size, waiting.texts))
        if batch:
            self._answer(batch)

    def _answer(self, batch: list[_Waiting]) -> None:
        texts = [text for waiting in batch for text in waiting.texts]
        try:
            vectors, counts = self._encoder.encode(texts), self._encoder.count_tokens(texts)
        except BaseException as error:  # a panic in Rust is no Exception
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:  # only the request that is at fault may fail
                for waiting in batch:
                    self._answer([waiting])
            return
        start = 0
        for waiting in batch:
            own = slice(start, start := start + len(waiting.texts))
            waiting.future.set_result(Embedded(vectors[own], sum(counts[own])))
