"""`transformer` uses only fwmatrix's public names, and never NumPy. Cython keeps to the layers."""

import ast
import importlib
import re
from pathlib import Path
from types import ModuleType

import pytest

import transformer

SOURCES = sorted(Path(transformer.__file__).parent.rglob("*.py"))
ROOT = Path(__file__).resolve().parents[1]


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
    if steps[:1] == ["typing"]:  # public, but imported only by those who want it
        package, steps = "fwmatrix.typing", steps[1:]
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
        "from fwmatrix.typing import np",
        "import fwmatrix.nn._linear",
        "import fwmatrix as f\nf._extras.require()",
        "from fwmatrix import nn\nnn._softmax",
    ],
)
def test_the_check_finds_a_breach(source):
    assert not all(map(is_allowed, used_names(source)))


@pytest.fixture(scope="module")
def heights():
    """Each part of fwmatrix, with the height of its layer in import-linter's contract."""
    tomllib = pytest.importorskip("tomllib")  # from Python 3.11
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    contracts = settings["tool"]["importlinter"]["contracts"]
    (layers,) = [each["layers"] for each in contracts if each.get("containers") == ["fwmatrix"]]
    return {
        part: i for i, layer in enumerate(reversed(layers)) for part in re.findall(r"\w+", layer)
    }


def breaches(source, own, heights):
    """What Cython source of the part `own` imports or cimports, of ours, that is not below it."""
    code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", source)
    statement = r"(?m)^[ \t]*(?:from (\S+) )?c?import (\([^)]*\)|.*)"
    for origin, names in re.findall(statement, code):
        if origin.startswith(".."):  # which this does not resolve
            yield origin
        for name in re.findall(r"([\w.]+|\*)(?: as \w+)?", names):
            package, part, *_ = [*f"{origin}.{name}".removeprefix(".").split("."), None]
            is_below = part == own or heights.get(part, len(heights)) < heights[own]
            if package == "transformer" or (package == "fwmatrix" and not is_below):
                yield f"{package}.{part}"


def test_cython_keeps_to_the_layers(heights):
    """import-linter reads only Python."""
    package = ROOT / "fwmatrix"
    paths = [path for suffix in ("pyx", "pxd", "pxi") for path in package.rglob(f"*.{suffix}")]
    assert package / "_tape" / "tape.pxi" in paths
    for path in paths:
        own = path.relative_to(package).parts[0]
        own = "_matrix" if own == "_tape" else own  # matrix.pyx includes it
        assert list(breaches(path.read_text("utf-8"), own, heights)) == [], path


@pytest.mark.parametrize(
    "source",
    [
        "from fwmatrix._files.tensors import save",
        "from fwmatrix._linalg.operands cimport a, b",  # beside it
        "cimport cython, fwmatrix._linalg.operands as operands",
        "def f():\n    from fwmatrix import (\n        _kernels,\n        _display,\n    )",
        "from fwmatrix import Matrix",
        "import fwmatrix",
        "from .._files import tensors",
        "import transformer",
    ],
)
def test_the_check_of_cython_finds_a_breach(source, heights):
    assert len(set(breaches(source, "nn", heights))) == 1
