"""How OpenAI's two routes for a generator differ: what they ask, and how a choice is written."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import ClassVar, Generic, TypeVar

from transformer.core import Json, given
from transformer.tasks.generator import TextGenerator
from transformer.tasks.replies import Logprob, Reply
from transformer.tasks.reply_stream import ReplyStream

from .bodies import ChatBody, CompletionBody, GenerationBody

Asked = TypeVar("Asked", bound=GenerationBody)


class Choice(Generic[Asked]):
    """One of a request's replies, as a `whole` or as the `parts` of a stream."""

    ID: ClassVar[str]  # how a response's id begins
    OBJECT: ClassVar[str]
    CHUNK_OBJECT: ClassVar[str]

    def __init__(self, body: Asked, index: int) -> None:
        self.body, self.index = body, index

    def open(self, llm: TextGenerator, most: int, options: Json) -> ReplyStream:
        """`most` is the server's limit on its tokens."""
        raise NotImplementedError

    def whole(self, reply: Reply) -> Json:
        raise NotImplementedError

    def parts(self, stream: ReplyStream) -> Iterator[Json]:
        raise NotImplementedError

    def _written(self, logprobs: Json | None, finish_reason: str | None, **own: object) -> Json:
        return {"index": self.index, **own, "logprobs": logprobs, "finish_reason": finish_reason}


class ChatChoice(Choice[ChatBody]):
    ID, OBJECT, CHUNK_OBJECT = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def open(self, llm: TextGenerator, most: int, options: Json) -> ReplyStream:
        body = self.body
        own: Json = given(
            tools=body.tools or None, tool_choice=body.tool_choice,
            parallel_tool_calls=body.parallel_tool_calls,
            logprobs=body.top_logprobs if body.logprobs else None,
            continue_final_message=body.continue_final_message,
            template_options=body.chat_template_kwargs,
        )  # fmt: skip
        stream: ReplyStream = llm.chat(
            body.messages, body.limit or most, stream=True, **own, **options
        )
        return stream

    def whole(self, reply: Reply) -> Json:
        content = None if reply.tool_calls and not reply else str(reply)
        message = {"role": "assistant", "content": content, "refusal": None}
        message |= _beside_content(reply.reasoning, reply.tool_calls)
        return self._written(self._logprobs(reply.logprobs), reply.finish_reason, message=message)

    def parts(self, stream: ReplyStream) -> Iterator[Json]:
        # The role comes with the first token, which clients then time correctly.
        role, called = {"role": "assistant", "content": ""}, 0
        for delta in stream.deltas():
            calls = [{"index": i, **call} for i, call in enumerate(delta.tool_calls, called)]
            own = role | given(content=delta.content or None)
            own |= _beside_content(delta.reasoning, calls)
            yield self._written(self._logprobs(delta.logprobs), None, delta=own)
            role, called = {}, called + len(calls)
        yield self._written(None, stream.reply.finish_reason, delta=role)

    def _logprobs(self, entries: list[Logprob] | None) -> Json | None:
        return {"content": entries, "refusal": None} if self.body.logprobs else None


def _beside_content(reasoning: str | None, calls: Sequence[object]) -> Json:
    """Clients read reasoning under one name or the other."""
    fields = {"reasoning_content": reasoning, "reasoning": reasoning, "tool_calls": calls}
    return {name: value for name, value in fields.items() if value}


class TextChoice(Choice[CompletionBody]):
    ID, OBJECT, CHUNK_OBJECT = "cmpl", "text_completion", "text_completion"
    USUAL_TOKENS = 16  # as OpenAI has it, since a model that is not for chat may never end

    def __init__(self, body: CompletionBody, index: int) -> None:
        super().__init__(body, index)
        self._prompt = body.prompt[index // body.n]
        self._echo, self._offset = self._prompt * body.echo, len(self._prompt)

    def open(self, llm: TextGenerator, most: int, options: Json) -> ReplyStream:
        limit = self.body.limit or min(self.USUAL_TOKENS, most)
        return llm.stream(self._prompt, limit, logprobs=self.body.logprobs, **options)

    def whole(self, reply: Reply) -> Json:
        logprobs = self._logprobs(reply.logprobs or [])
        return self._written(logprobs, reply.finish_reason, text=self._echo + reply)

    def parts(self, stream: ReplyStream) -> Iterator[Json]:
        if self._echo:
            yield self._written(None, None, text=self._echo)
        for delta in stream.deltas():
            yield self._written(self._logprobs(delta.logprobs), None, text=delta.content)
        yield self._written(None, stream.reply.finish_reason, text="")

    def _logprobs(self, entries: list[Logprob]) -> Json | None:
        """Of the next tokens, in this route's older form."""
        if self.body.logprobs is None:
            return None
        tokens = [entry["token"] for entry in entries]
        *offsets, self._offset = accumulate(map(len, tokens), initial=self._offset)
        return {
            "tokens": tokens,
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {each["token"]: each["logprob"] for each in [*entry["top_logprobs"], entry]}
                for entry in entries
            ],
            "text_offset": offsets,
        }
