"""What a generator gives back: a reply, and the pieces in which it comes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from transformer.core import Json, classes


class FunctionCall(TypedDict):
    name: str
    arguments: str  # JSON


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class TopLogprob(TypedDict):
    token: str
    logprob: float
    bytes: list[int]


class Logprob(TopLogprob):
    top_logprobs: list[TopLogprob]


@dataclass(frozen=True)
class Usage:
    """A reply's counts of tokens.

    `completion_tokens` includes the reasoning and the end token. `cached_tokens` are those of the
    prompt that did not have to be read.
    """

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass
class Delta:
    """What a token adds to a reply. A call of a tool comes whole."""

    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)


class Reply(str):
    """The text that a model wrote, without its reasoning and its calls of tools.

    Attributes:
        finish_reason: "stop", "length" or "tool_calls"; or "cancelled", if its stream was closed.
        usage: its counts of tokens.
        reasoning: what stood between `<think>` and `</think>`, or None.
        tool_calls: the calls in OpenAI's form, which can go back into the conversation.
        logprobs: an entry in OpenAI's form for each token, or None if they were not asked for.
        parsed: the value of its JSON, or an instance of the Pydantic class; None with no schema.
    """

    finish_reason: str
    usage: Usage
    reasoning: str | None
    tool_calls: list[ToolCall]
    logprobs: list[Logprob] | None
    parsed: Any

    def __reduce__(self) -> tuple[Callable[..., object], tuple[str, str], Json]:
        return classes.made, ("Reply", str(self)), vars(self)
