import enum
import json
from typing import Any, Literal

import pytest
from checkpoints import hf

from transformer.text.tools import tool_of_function


class Unit(enum.Enum):
    C, F = "celsius", "fahrenheit"


def plan(
    city: str,
    days: list[int],
    unit: Unit,
    pace: Literal["slow", 2] = 2,
    *,
    budget: float | int | None = None,
    place: tuple[float, float] | dict[str, bool] = (0, 0),
    drink: str = "tea",
    more: Any = 0,
) -> list[str]:
    """Plan a trip,
    day by day.

    It books nothing.

    Args:
        city (str): Where to go: a name,
            in English.
        days: Which days.
        unit: Of temperature.
        pace: How fast.
        budget: In euros.
        place: The start.
        drink: At breakfast (choices: ["tea", "coffee"])
        more: Anything else.

    Returns:
        A line for each day.
    """


class Clock:
    def now(self):
        """Tell the time."""


def test_a_function_is_described_as_by_transformers(recorded):
    functions = [plan, Clock().now]
    theirs = recorded(lambda: [json.dumps(hf.utils.get_json_schema(f)) for f in functions])
    assert [json.dumps(tool_of_function(f)) for f in functions] == theirs


@pytest.mark.parametrize(
    "docstring",
    ["Add.\n\n:param a: The first.", "Add.\n\nParameters\n----------\na : int\n    The first."],
)
def test_other_styles_of_docstring(docstring):
    def add(a: int, b: tuple[int, ...]): ...

    add.__doc__ = docstring
    assert tool_of_function(add)["function"]["parameters"]["properties"] == {
        "a": {"type": "integer", "description": "The first."},
        "b": {"type": "array", "items": {"type": "integer"}},
    }


def test_what_cannot_be_described():
    def spread(*numbers: int): ...
    def timed(clock: Clock): ...

    causes = {lambda a: a: "a has no annotation", spread: "by name", timed: "no type for .*Clock"}
    for function, cause in (causes | {Clock: "a function or a method"}).items():
        with pytest.raises(TypeError, match=cause):
            tool_of_function(function)
