"""What a reply must be: any text, JSON that fits a schema, or calls of tools."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from transformer.core import Json
from transformer.decoding.constraints import FirstToken, Grammar, Vocabulary, json_rule, vocabulary
from transformer.decoding.request import Constraint
from transformer.decoding.schemas import Schema, unwrapped
from transformer.text.reply_parts import (
    END_THINK,
    THINK,
    Call,
    CallForm,
    ReplyParser,
    call_form,
    strict_json,
)

from .fitted_generator import FittedGenerator, Prompt

_ANY = "/(?s:.*)/"


class UnfitReplyError(ValueError):
    """A finished reply does not fit its schema, through no fault of the request."""


class ToolUse(NamedTuple):
    """The functions that may be called, by name, and how."""

    functions: dict[str, Json]
    choice: str  # "auto", "none" or "required"
    most_calls: float


NO_TOOLS = ToolUse({}, "none", math.inf)


def tool_use(tools: Sequence[Json] | None, choice: object, parallel: bool | None) -> ToolUse:
    """From OpenAI's options. A function can also be chosen by its bare name."""
    functions = {tool["function"]["name"]: tool["function"] for tool in tools or ()}
    if parallel not in (None, True, False):
        raise TypeError(f"parallel_tool_calls must be True or False, not {parallel!r:.60}")
    if choice in (None, "auto", "none", "required"):
        if choice == "required" and not functions:
            raise ValueError('tool_choice="required" needs tools')
        most = math.inf if parallel in (None, True) else 1
        return ToolUse(functions, str(choice or "auto"), most) if functions else NO_TOOLS
    named = choice.get("function", choice) if isinstance(choice, Mapping) else choice
    name = named.get("name", choice) if isinstance(named, Mapping) else named
    if not isinstance(name, str) or name not in functions:
        raise ValueError(
            f'tool_choice must be "auto", "none", "required" or one of the tools, not {name!r:.80}'
        )
    return ToolUse({name: functions[name]}, "required", 1)


class ReplyForm:
    """It makes the constraint and the parser of each reply, and checks the finished one.

    `template` is the source of the chat template. Plain text, which has none, is not parted.
    """

    def __init__(
        self,
        fitted: FittedGenerator,
        json_schema: Any = None,
        template: str | None = None,
        tools: ToolUse = NO_TOOLS,
    ) -> None:
        self.fitted, self._template, self._tools = fitted, template, tools
        self._calls = call_form(template or "") if tools.functions else None
        if self._calls is None and tools.choice != "none":
            raise ValueError(
                "this model's template writes calls of tools in a form that cannot be read; those "
                'of Qwen and Llama 3 can. To get its calls as text, give tool_choice="none"'
            )
        self._class = json_schema if hasattr(json_schema, "model_json_schema") else None
        self._schema = None
        if json_schema is not None:
            given = json_schema.model_json_schema() if self._class else unwrapped(json_schema)
            self._schema = Schema(given, "json_schema")
        self.is_fixed = self._schema is not None or tools.choice == "required"  # it has no prose
        is_strict = any(function.get("strict") for function in tools.functions.values())
        self._has_grammar = self.is_fixed or bool(self._calls and (is_strict or self._has_no_calls))
        self._arguments = {
            name: Schema(_parameters(function), f"the schema of the tool {name!r}")
            for name, function in tools.functions.items()
            if self._has_grammar and not self._has_no_calls
        }
        self._grammars: dict[tuple[bool, bool], Grammar] = {}

    @property
    def markers(self) -> list[str]:
        """What the parser must see, even where it is a special token."""
        calls = [self._calls.opening, self._calls.closing] if self._calls else []
        return [] if self._template is None else [THINK, END_THINK, *calls]

    @property
    def limits_calls(self) -> bool:
        return self._tools.most_calls < math.inf

    def parser(self, prompt: Prompt) -> ReplyParser:
        return ReplyParser(
            may_think=not prompt.runs_on, is_thinking=prompt.is_thinking,
            form=None if self._has_no_calls else self._calls, tools=self._tools.functions,
            most_calls=self._tools.most_calls,
        )  # fmt: skip

    def constraint(self, prompt: Prompt) -> Constraint | None:
        if not self._has_grammar:
            tokenizer, size = self.fitted.tokenizer, self.fitted.choices
            return FirstToken(tokenizer.word_starts, size) if prompt.has_space else None
        state = prompt.is_thinking, prompt.may_think and self._knows_reasoning
        if state not in self._grammars:
            self._grammars[state] = self._grammar(*state)
        return self._grammars[state].fork()

    def is_cut(self, content: str, calls: list[Call]) -> bool:
        """Whether a reply that reached its limit lacks part of what it must hold."""
        if not self.is_fixed or (calls and not content):
            return False
        try:  # a number could have gone on
            return self._schema is None or type(json.loads(content)) in (int, float)
        except (ValueError, RecursionError):
            return True

    def checked(self, content: str, calls: list[Call]) -> object:
        """The value of a whole reply's JSON, if it has any."""
        try:
            for call in calls if self._arguments else ():
                self._arguments[call.name].check(call.arguments)
            if not self.is_fixed or (calls and not content):
                return None
            if self._schema is None or self._tools.choice == "required":
                raise ValueError(f"a call cannot be read: {content!r:.200}")
            self._schema.check(value := strict_json(content))
            return self._class.model_validate_json(content) if self._class else value
        except ValueError as error:
            raise UnfitReplyError(f"the reply does not fit its schema: {error}") from error

    @property
    def _has_no_calls(self) -> bool:
        return self._tools.choice == "none"

    @cached_property
    def _knows_reasoning(self) -> bool:
        is_token = self.fitted.tokenizer.backend.token_to_id(THINK) is not None
        return is_token or END_THINK in (self._template or "")

    def _grammar(self, is_thinking: bool, may_think: bool) -> Grammar:
        fitted, name = self.fitted, "a tool's schema" if self._arguments else "json_schema"
        if not fitted.ends:
            raise ValueError(f"{name} needs a model that has an end token")
        lark = _Lark(words := vocabulary(fitted.tokenizer.backend, fitted.choices, fitted.ends))
        answers = []
        if self._schema is not None and self._tools.choice != "required":
            answers.append(lark.rule(json_rule(self._schema.closed)))
        if self._calls and not self.is_fixed:
            answers.append(lark.prose(self._calls))
        if self._calls and self._arguments:
            schemas = {name: schema.closed for name, schema in self._arguments.items()}
            answers.append(lark.calls(self._calls, schemas, self._tools.most_calls, self.is_fixed))
        thought = f"{lark.through(END_THINK)} /\\n{{1,2}}/?" if is_thinking or may_think else ""
        if may_think and not is_thinking:
            thought = f"({lark.marker(THINK)} {thought})?"
        return Grammar(lark.whole(f"{thought} ({' | '.join(answers)})"), words, name)


def _parameters(function: Json) -> object:
    """Arguments are an object, which is empty if none are described."""
    given = function.get("parameters") or {"properties": {}}
    return {"type": "object", **given} if isinstance(given, Mapping) else given


class _Lark:
    """Writes a grammar. Each method gives an expression, and keeps the rules that it needs."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._rules = vocabulary, list[str]()

    def whole(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules])

    def rule(self, body: str, kind: str = "rule", options: str = "") -> str:
        """A kind in capitals makes a terminal."""
        name = f"{kind}_{len(self._rules)}"
        self._rules.append(f"{name}{options}: {body}")
        return name

    def marker(self, text: str) -> str:
        return self._vocabulary.marker(text) or json.dumps(text)

    def through(self, marker: str) -> str:
        """Any text, and then the marker."""
        if token := self._vocabulary.marker(marker):
            return f"{self._without(marker)}? {token}"
        return self.rule(f"{_ANY} {json.dumps(marker)}", options="[lazy]")

    def prose(self, form: CallForm) -> str:
        """Text in which no call begins."""
        if form.closing:
            return f"{self._without(form.opening)}?"
        return self.rule(r"/\s*[^{\s](?s:.*)/", "TEXT") + "?"

    def calls(self, form: CallForm, schemas: dict[str, Json], most: float, alone: bool) -> str:
        """Unless they are `alone`, prose may come first. Llama's templates take only one call."""
        each = [_call_schema(i, form, *named) for i, named in enumerate(schemas.items())]
        call = self.rule(json_rule({"anyOf": each}))
        if not form.closing:
            token = self._vocabulary.marker(form.opening)
            return f"{token}? {call}" if token else call
        rest = self.rule(f'"\\n" {call} "\\n" {self.marker(form.closing)}')
        first = self.marker(form.opening) if alone else self.through(form.opening)
        return f"{first} {rest}" + f' ("\\n" {self.marker(form.opening)} {rest})*' * (most > 1)

    def _without(self, marker: str) -> str:
        spelled = marker.replace("/", r"\/")
        return self.rule(f"/(?s:.+)/ & ~/(?s:.*){spelled}(?s:.*)/", "TEXT")


def _call_schema(number: int, form: CallForm, name: str, arguments: Json) -> Json:
    """The $id keeps a tool's references within its own schema."""
    parts = {"name": {"const": name}, form.key: {"$id": f"json-schema:///tool{number}"} | arguments}
    return {
        "type": "object",
        "properties": parts,
        "required": [*parts],
        "additionalProperties": False,
    }
