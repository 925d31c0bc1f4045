"""One request of the engine, read as a reply."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import xxhash

from transformer.decoding.engine import MOST_ROWS, Engine
from transformer.decoding.request import Request, Token
from transformer.text.detokenizer import Detokenizer, token_bytes
from transformer.text.reply_parts import Call, Parts

from .fitted_generator import Prompt
from .replies import Delta, Logprob, Reply, ToolCall, TopLogprob, Usage
from .reply_forms import ReplyForm
from .reply_options import Settings


class _Reader:
    """If it `may_stop` the reply, it reads each token within the engine's step, so that none is
    decoded past a stop. Otherwise it holds no step up."""

    def __init__(self, form: ReplyForm, prompt: Prompt, stops: list[str]) -> None:
        self._text = Detokenizer(form.fitted.tokenizer, prompt.runs_on, stops, form.markers)
        self._parser, self.may_stop = form.parser(prompt), bool(stops) or form.limits_calls
        self._given = " " * (prompt.has_space and not form.is_fixed)  # the prompt already has it
        self._unread: deque[Parts] = deque()

    def take(self, token: int) -> bool:
        """Whether the reply stops with it."""
        if piece := self._text.take(token):
            piece, self._given = piece.removeprefix(self._given), ""
        self._unread.append(self._parser.take(piece))
        return self._text.has_stopped or self._parser.is_done

    def parts_of(self, token: int) -> Parts:
        if not self.may_stop:
            self.take(token)
        return self._unread.popleft()

    def end(self) -> Parts:
        return self._parser.take(self._text.end().removeprefix(self._given), is_last=True)


class ReplyStream:
    """A reply as it comes, from `TextGenerator.stream` or `chat(stream=True)`.

    It yields the pieces of the content, and `deltas` yields the other parts too. It is closed when
    it is dropped, or at the end of a `with`.
    """

    def __init__(
        self,
        engine: Engine,
        prompt: Prompt,
        limit: int,
        form: ReplyForm,
        settings: Settings,
    ) -> None:
        fitted = form.fitted
        self._engine, self._tokenizer, self._form = engine, fitted.tokenizer, form
        self._prompt, self._has_logprobs = prompt.ids, settings.logprobs is not None
        self._reader = _Reader(form, prompt, settings.stops(form.is_fixed))
        self._request = Request(
            prompt.ids, limit, fitted.ends, sampler=settings.sampler(prompt.ids),
            constraint=form.constraint(prompt), choices=fitted.choices, logprobs=settings.logprobs,
            is_last=self._reader.take if self._reader.may_stop else None,
            speculate=settings.speculate,
        )  # fmt: skip
        self._request.start(fitted.model.vocab_size)  # so that bad input raises now
        self._tokens: Iterator[Token] | None = engine.follow(self._request)
        self._given, self._calls = list[Delta](), list[Call]()
        self._has_started = self._is_cut = False
        self._reply: Reply | None = None

    @property
    def reply(self) -> Reply:
        """The whole of it, once the stream has been read to its end."""
        if self._reply is None:
            raise ValueError("the stream has not given a whole reply; read it to its end first")
        return self._reply

    def start(self) -> None:
        """Join the batch now, rather than at the first read."""
        if not self._has_started:
            self._has_started = True
            self._engine.add([self._request])

    def close(self) -> None:
        """Stop decoding. Any thread may call it."""
        self._engine.cancel(self._request)

    def deltas(self) -> Iterator[Delta]:
        """Each addition to the reply. JSON that is cut short is no error here, and shows in
        `reply.finish_reason`."""
        while (delta := self._next_delta()) is not None:
            if delta != Delta():
                yield delta

    def __iter__(self) -> "ReplyStream":
        return self

    def __next__(self) -> str:
        while (delta := self._next_delta()) is not None:
            if delta.content:
                return delta.content
        if self._is_cut:
            raise ValueError(
                f"a reply was cut short at the limit of {self._request.limit} tokens, so its JSON "
                "is not complete; raise max_new_tokens, or bound the schema's strings and arrays"
            )
        raise StopIteration

    def __enter__(self) -> "ReplyStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_request"):  # unless its options were refused
            self.close()

    def _read_whole(self) -> Reply:
        self._engine.finish(self._request)
        deque(self, maxlen=0)
        return self.reply

    def _next_delta(self) -> Delta | None:
        if self._tokens is None:
            if self._reply is None:
                self._reply = self._whole()
            return None
        self.start()
        try:
            token = next(self._tokens, None)
        except BaseException:
            self.close()
            raise
        if token is not None:
            delta = self._delta(self._reader.parts_of(token.id))
            delta.logprobs = [self._logprob(token)] if self._has_logprobs else []
        else:  # after a close, another thread's step may still be using the reader
            self._tokens, is_closed = None, self._request.finish_reason == "cancelled"
            delta = Delta() if is_closed else self._delta(self._reader.end())
        self._given.append(delta)
        return delta

    def _delta(self, parts: Parts) -> Delta:
        return Delta(parts.content, parts.reasoning, [self._numbered(c) for c in parts.calls])

    def _numbered(self, call: Call) -> ToolCall:
        """Its id follows from all that came before it, so that a seed gives the same one."""
        self._calls.append(call)
        digest = xxhash.xxh3_128_hexdigest(json.dumps([list(self._prompt), self._calls]).encode())
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        return {
            "id": f"call_{digest[:24]}",
            "type": "function",
            "function": {"name": call.name, "arguments": arguments},
        }

    def _logprob(self, token: Token) -> Logprob:
        def entry(token_id: int, log_prob: float) -> TopLogprob:
            spelled = token_bytes(self._tokenizer, token_id)
            text = spelled.decode(errors="backslashreplace")
            return {"token": text, "logprob": log_prob, "bytes": list(spelled)}

        likeliest = [entry(*each) for each in token.likeliest]
        return {**entry(token.id, token.log_prob or 0.0), "top_logprobs": likeliest}

    def _whole(self) -> Reply:
        request, given, reason = self._request, self._given, str(self._request.finish_reason)
        reply = Reply("".join(delta.content for delta in given))
        self._is_cut = reason == "length" and self._form.is_cut(reply, self._calls)
        is_whole = reason != "cancelled" and not self._is_cut
        reply.parsed = self._form.checked(str(reply), self._calls) if is_whole else None
        reply.finish_reason = "tool_calls" if self._calls and reason == "stop" else reason
        written = len(request.written) + (request.end_token is not None)
        reply.usage = Usage(len(self._prompt), written, request.cached_tokens)
        reply.reasoning = "".join(delta.reasoning for delta in given) or None
        reply.tool_calls = [call for delta in given for call in delta.tool_calls]
        logprobs = [entry for delta in given for entry in delta.logprobs]
        reply.logprobs = logprobs if self._has_logprobs else None
        return reply


def whole_replies(streams: Iterable[ReplyStream]) -> list[Reply]:
    """They are decoded together. Only enough to keep a batch full are open at once."""
    streams, replies, started = iter(streams), list[Reply](), deque[ReplyStream]()
    try:
        while True:
            for stream in islice(streams, 4 * MOST_ROWS - len(started)):
                started.append(stream)
                stream.start()
            if not started:
                return replies
            replies.append(started[0]._read_whole())
            started.popleft()
    finally:
        for stream in started:
            stream.close()
