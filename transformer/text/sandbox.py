"""Runs a chat template, which is a stranger's program, within limits of time and memory.

Jinja's sandbox keeps a template from Python's objects, but not from running on. Here each turn of
a loop, each call and each new value passes a meter. That needs no signal, so it works in any
thread. This module imports Jinja, so it is itself imported only when it is needed.
"""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, MappingView
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache, wraps
from typing import Any, NoReturn

from jinja2 import Template, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

SECONDS = 3  # of its own thread's time, so that a busy machine refuses nothing more
LONGEST_SOURCE = 200_000  # characters; published templates have up to a tenth of that
LARGEST_VALUE = 16_000_000  # characters, if it were written out
ALL_VALUES = 400_000_000  # bytes, of all that it ever makes
LARGEST_NUMBER = 1 << 256

# Filters and methods that can fill the memory or run for hours in one step. They lay out pages.
_LACKING = {"center", "ljust", "rjust", "zfill", "expandtabs", "wordwrap", "urlize", "striptags"}
_LACKING |= {"pprint", "batch", "slice", "sum", "round", "translate", "encode", "to_bytes"}
_LACKING |= {"fromkeys", "format_map"}


def render(source: str, variables: Mapping[str, object]) -> str:
    template = _compiled(source)
    earlier = _METER.set(_Meter())
    try:
        return template.render(variables)
    finally:
        _METER.reset(earlier)


class _Meter:
    def __init__(self) -> None:
        self.deadline, self.bytes = time.thread_time() + SECONDS, 0


_METER: ContextVar[_Meter] = ContextVar("meter")


def _metered(value: Any) -> Any:
    meter = _METER.get()
    meter.bytes += sys.getsizeof(value)
    if time.thread_time() > meter.deadline:
        raise ValueError(f"it runs past the limit of {SECONDS} seconds")
    if meter.bytes > ALL_VALUES:
        raise ValueError(f"its values pass the limit of {ALL_VALUES:,} bytes")
    if isinstance(value, int) and abs(value) > LARGEST_NUMBER:
        raise ValueError("it makes a number past the limit of 256 bits")
    _check(_size(value))
    return value


def _check(size: int) -> None:
    if size > LARGEST_VALUE:
        raise ValueError(f"it makes a value past the limit of {LARGEST_VALUE:,} characters")


def _size(value: object) -> int:
    """About its length as indented text. A part that it holds twice counts twice."""
    if isinstance(value, str):
        return len(value)
    size, depth, level = 0, 0, [value]
    while level:
        depth, below = depth + 1, list[object]()
        for part in level:
            if isinstance(part, str):
                size += len(part)
            elif isinstance(part, dict | list | tuple | MappingView):
                _check(size := size + 4 * depth * len(part))
                below += [*part, *part.values()] if isinstance(part, dict) else part  # type: ignore[arg-type]
        level = below
    return size


def _foreseen(name: str, operands: list[Any]) -> int:
    """A bound on the size of the result, for each operation that can multiply a size."""
    first, *others = operands or [None]
    sizes = (abs(each) if isinstance(each, int) else _size(each) for each in operands)
    if name == "*" and not all(isinstance(each, int | float) for each in operands):
        return next(sizes) * next(sizes)
    if name == "**" and isinstance(others[0], int):
        return others[0] * LARGEST_VALUE // 256
    if name in ("%", "format") and isinstance(first, str):
        values = [v for each in others for v in (each if isinstance(each, tuple) else [each])]
        widths = [*re.findall(r"[%:)][^%{}\d]{0,6}(\d+)", first), 0]
        if re.search(r"\*|:[^}]{0,20}\{", first):  # a width is then among the values
            widths += [abs(value) for value in values if isinstance(value, int)]
        return len(re.findall("[%{]", first)) * (max(map(int, widths)) + _size(values))
    if name == "replace" and len(others) > 1:
        return str(first).count(str(others[0])) * _size(others[1])
    if name == "join" and others:  # the method and the filter take theirs in opposite orders
        return len(first) * len(others[0]) + _size(others[1:])
    if name in ("strip", "lstrip", "rstrip", "trim") and others:  # whose time is the product
        return next(sizes) * next(sizes) // 1000
    if name in ("indent", "tojson") and others:
        return (next(sizes) // 4 if name == "tojson" else str(first).count("\n") + 1) * max(sizes)
    return 0


def _run(name: str, function: Callable[..., Any], subject: list[Any], args: Any, named: Any) -> Any:
    """`subject` holds the object of a method. An iterator's items are measured before their use."""
    args = [_metered(list(each)) if _is_lazy(each) else each for each in args]
    operands = [*subject, *args, *(v for key, v in named.items() if not key.startswith("_"))]
    _check(_foreseen(name, [each for each in operands if not _is_jinjas(each)]))
    return _metered(function(*args, **named))


def _is_lazy(operand: object) -> bool:
    return isinstance(operand, Iterator) and not isinstance(operand, LoopContext)


def _is_jinjas(operand: object) -> bool:
    return isinstance(operand, Context | nodes.EvalContext | _Sandbox)


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function)(lambda *args, **named: _run(name, function, [], args, named))


class _Sandbox(ImmutableSandboxedEnvironment):
    """With the settings and the helpers that published templates count on."""

    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, optimized=False,
            extensions=[_Generation, loopcontrols],
        )  # fmt: skip
        filters: dict[str, Callable[..., Any]] = {**self.filters, "tojson": _to_json}
        self.filters = {n: _guarded(n, f) for n, f in filters.items() if n not in _LACKING}
        self.tests["in"] = _guarded("in", lambda a, b: a in b)  # `select` runs it in a loop
        self.binop_table = {n: _guarded(n, f) for n, f in self.binop_table.items()}
        # A filter that takes the context is not run while the template is compiled.
        self.filters["_made"] = pass_context(lambda _, value: _metered(value))
        self.filters["_written"] = pass_context(lambda _, value: _metered(str(value)))
        del self.globals["lipsum"]
        self.globals["dict"] = lambda *args, **named: dict(*args, **named)  # without `dict.update`
        self.globals |= {"raise_exception": _refuse, "strftime_now": _now, "namespace": _Namespace}

    def call(self, context: Context, function: Any, /, *args: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # as Jinja hands out `str.format`
        name, subject = getattr(method, "__name__", ""), getattr(method, "__self__", None)
        if name in _LACKING:
            raise ValueError(f"it calls {name}, which is not supported")
        call = super().call
        return _run(name, lambda *a, **n: call(context, function, *a, **n), [subject], args, named)


class _WithMeters(NodeTransformer):
    """Puts the meter where the sandbox has no hook: in loops, literals, slices and the output."""

    def generic_visit(self, node: nodes.Node, *args: Any, **named: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(_through("_made", nodes.Const(0))))
        elif isinstance(node, nodes.Output | nodes.Concat):
            node.nodes = [_through("_written", child) for child in node.nodes]
        elif (
            isinstance(node, nodes.List | nodes.Dict | nodes.Compare)
            or (isinstance(node, nodes.Tuple) and node.ctx == "load")
            or (isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice))
        ):
            return _through("_made", node)
        return node


def _through(name: str, node: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None)


@lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    if len(source) > LONGEST_SOURCE:
        raise ValueError(f"it is longer than the limit of {LONGEST_SOURCE:,} characters")
    sandbox = _Sandbox()
    tree = _WithMeters().visit(sandbox.parse(source))
    return sandbox.from_string(tree.set_lineno(1).set_environment(sandbox))


class _Generation(Extension):
    """{% generation %} only marks the assistant's words."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Namespace(Namespace):
    """It can grow after it is measured, so it does not show what it holds."""

    def __repr__(self) -> str:
        return "<Namespace>"


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape it for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _now(form: str) -> str:
    return datetime.now().strftime(form[:1000])


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
