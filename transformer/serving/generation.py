"""The routes of a generator. Each choice is read in a thread, and the engine batches them all."""

import asyncio
import secrets
import time
from typing import Any

from transformer.core import Json, given
from transformer.tasks.generator import TextGenerator
from transformer.tasks.reply_stream import ReplyStream

from .bodies import GenerationBody, Sampling
from .errors import check_length
from .exchange import Exchange, event
from .forms import Choice
from .workers import Workers

Streams = dict[Choice[Any], ReplyStream]


class Generation:
    """There must be a worker for each place, or their number would cap the batch."""

    def __init__(
        self, llm: TextGenerator, form: type[Choice[Any]], workers: Workers, max_new_tokens: int
    ) -> None:
        self._llm, self._form, self._workers, self._most = llm, form, workers, max_new_tokens

    async def __call__(self, exchange: Exchange, body: GenerationBody) -> None:
        check_length(body.limit, self._most, "max_tokens")
        choices = [self._form(body, index) for index in range(body.places)]
        # A stream joins the engine only when it is read, so those of a client that leaves during
        # this step never do.
        streams = [await self._workers.run(self._open, choice) for choice in choices]
        head = {
            "id": f"{self._form.ID}-{secrets.token_hex(12)}",
            "object": self._form.CHUNK_OBJECT if body.stream else self._form.OBJECT,
            "created": int(time.time()),
            "model": body.model,
        }
        try:
            send = self._send_parts if body.stream else self._send_whole
            await send(exchange, body, head, dict(zip(choices, streams, strict=True)))
        finally:
            for stream in streams:
                stream.close()

    def _open(self, choice: Choice[Any]) -> ReplyStream:
        return choice.open(self._llm, self._most, _options(choice.body, choice.index))

    async def _send_whole(
        self, exchange: Exchange, body: GenerationBody, head: Json, streams: Streams
    ) -> None:
        def read(choice: Choice[Any], stream: ReplyStream) -> Json:
            for _ in stream.deltas():  # unlike the text's pieces, these do not raise at cut JSON
                pass
            return choice.whole(stream.reply)

        choices = await asyncio.gather(*(self._workers.run(read, *s) for s in streams.items()))
        usage = _usage(exchange, body, streams)
        await exchange.send_json(head | {"choices": choices, "usage": usage})

    async def _send_parts(
        self, exchange: Exchange, body: GenerationBody, head: Json, streams: Streams
    ) -> None:
        loop = asyncio.get_running_loop()
        news: asyncio.Queue[bytes | asyncio.Future[None]] = asyncio.Queue()  # or a reader's end
        head = head | ({"usage": None} if body.stream_options.include_usage else {})

        def read(choice: Choice[Any], stream: ReplyStream) -> None:
            for part in choice.parts(stream):
                loop.call_soon_threadsafe(news.put_nowait, event(head | {"choices": [part]}))

        readers = [self._workers.run(read, *each) for each in streams.items()]
        for reader in readers:
            reader.add_done_callback(news.put_nowait)
        try:
            await exchange.start_events()
            for _ in readers:
                while isinstance(item := await news.get(), bytes):
                    await exchange.send_events(item)
                item.result()
        finally:
            for reader in readers:  # which also keeps asyncio from logging a second error
                reader.cancel()
        usage = event(head | {"choices": [], "usage": _usage(exchange, body, streams)})
        await exchange.send_events(usage * body.stream_options.include_usage, are_last=True)


def _options(body: GenerationBody, index: int) -> Json:
    """The generator's keywords for one choice. What the body leaves out has the task's default."""
    options = body.model_dump(include=set(Sampling.model_fields), exclude_none=True)
    if body.n > 1:  # or they could all be the same greedy reply
        options.setdefault("temperature", 1.0)
    if body.top_p == 0:  # by which OpenAI's clients ask for the likeliest token alone
        options |= {"top_p": 1.0, "top_k": 1}
    if body.seed is not None:
        options["seed"] = (body.seed + index % body.n) % (1 << 64)
    if body.logit_bias:
        options["logit_bias"] = {int(token): bias for token, bias in body.logit_bias.items()}
    if body.response_format:
        options |= given(json_schema=body.response_format.definition)
    return options


def _usage(exchange: Exchange, body: GenerationBody, streams: Streams) -> Json:
    """A prompt counts once, however many choices it has."""
    usages = [stream.reply.usage for stream in streams.values()]
    read, cached = (
        sum(getattr(usage, name) for usage in usages[:: body.n])
        for name in ("prompt_tokens", "cached_tokens")
    )
    written = sum(usage.completion_tokens for usage in usages)
    counts = {"prompt_tokens": read, "completion_tokens": written}
    exchange.notes |= counts | {"cached_tokens": cached}
    return counts | {
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
