"""`transformer` uses only fwmatrix's public names, and never NumPy."""

import ast
import importlib
from pathlib import Path
from types import ModuleType

import pytest

import transformer

SOURCES = sorted(Path(transformer.__file__).parent.rglob("*.py"))


def used_names(source):
    """The dotted names that it imports, or reaches as attributes of what it imports."""
    nodes, bound = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield prefix + alias.name
                local = alias.asname or alias.name.partition(".")[0]
                bound[local] = prefix + (alias.name if alias.asname else local)
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if first in bound and rest.replace(".", "").isidentifier():
                yield f"{bound[first]}.{rest}"


def is_allowed(name):
    package, *steps = name.split(".")
    if package != "fwmatrix":
        return package != "numpy"
    item = importlib.import_module(package)
    for step in steps:
        if isinstance(item, ModuleType):
            if step not in [*item.__all__, "__version__"]:
                return False
        elif step.startswith("_"):
            return False
        item = getattr(item, step)
    return True


def test_transformer_keeps_to_the_public_api():
    used = {(path.name, name) for path in SOURCES for name in used_names(path.read_text("utf-8"))}
    assert ("linear.py", "fwmatrix.nn.linear") in used
    assert [(file, name) for file, name in sorted(used) if not is_allowed(name)] == []


@pytest.mark.parametrize(
    "source",
    [
        "import numpy as np",
        "def f():\n    from numpy.typing import NDArray",
        "from fwmatrix._matrix.matrix import Matrix",
        "from fwmatrix import _runtime",
        "import fwmatrix.nn._linear",
        "import fwmatrix as f\nf._extras.require()",
        "from fwmatrix import nn\nnn._softmax",
    ],
)
def test_the_check_finds_a_breach(source):
    assert not all(map(is_allowed, used_names(source)))
