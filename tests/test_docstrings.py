"""Docstring examples run, and help() has something true to show."""

import doctest
import inspect
import pkgutil
import pydoc
import re
from importlib import import_module
from pathlib import Path

import pytest

import fwmatrix
import transformer
from fwmatrix import Generator, Matrix, nn

PACKAGES = (fwmatrix, transformer)


def is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] in ("fwmatrix", "transformer")


def members(name, value):
    """doctest's own finder passes over a method that was written in another module."""
    yield name, value
    for key, member in vars(value).items():
        member = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        if inspect.isclass(member):
            if is_ours(member) and member is not value:
                yield from members(f"{name}.{key}", member)
        elif is_ours(member) or (inspect.isclass(value) and hasattr(member, "__get__")):
            yield f"{name}.{key}", member


def docstrings_with_examples():
    """Each docstring once, with its first name and the module that it was written in."""
    found = {}
    for package in PACKAGES:
        inner = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for module in (package, *(import_module(entry.name) for entry in inner)):
            for name, value in members(module.__name__, module):
                if isinstance(value.__doc__, str) and ">>>" in value.__doc__:
                    found.setdefault(value.__doc__, (name, inspect.getmodule(value) or module))
    return found


DOCSTRINGS = docstrings_with_examples()


@pytest.mark.parametrize("text", DOCSTRINGS, ids=[name for name, _ in DOCSTRINGS.values()])
def test_example(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, module = DOCSTRINGS[text]
    names = {package.__name__: package for package in PACKAGES}
    names |= {key: getattr(package, key) for package in PACKAGES for key in package.__all__}
    test = doctest.DocTestParser().get_doctest(text, names | vars(module), name, None, 0)
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test)
    assert result.attempted > 0
    assert result.failed == 0


def test_no_example_in_the_source_is_missed():
    def prompts(text):
        # Up to a backslash, since the source holds an escape where the docstring holds its result.
        return re.findall(r"^\s*>>> ([^\\\n]*)", text, re.MULTILINE)

    found = prompts("\n".join(DOCSTRINGS))
    assert ">>>" in Matrix.__doc__
    assert Matrix.__doc__ in DOCSTRINGS
    for package in PACKAGES:
        for path in Path(package.__file__).parent.rglob("*"):
            if path.suffix in (".py", ".pyx", ".pxi"):
                for line in prompts(path.read_text("utf-8")):
                    assert any(each.startswith(line) for each in found), f"{path}: {line}"


def public_callables():
    for owner in (fwmatrix, nn):
        yield from (getattr(owner, name) for name in owner.__all__)
    for owner in (Matrix, Generator):
        yield from (getattr(owner, name) for name in dir(owner) if not name.startswith("_"))


FUNCTIONS = [each for each in public_callables() if inspect.isroutine(each)]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_help_shows_a_signature_and_a_description(function):
    signature = inspect.signature(function)
    assert list(signature.parameters)[-2:] != ["args", "kwargs"]
    assert f"{function.__name__}(...)" not in pydoc.plain(pydoc.render_doc(function))
    assert function.__doc__


@pytest.mark.parametrize(
    ("function", "signature"),
    [
        (Matrix, "(data, dtype=None)"),
        (Generator, "(seed=None)"),
        (Matrix.zeros, "(*shape, dtype='float64')"),
        (Matrix([1]).sum, "(axis=None, *, keepdims=False)"),
        (nn.layer_norm, "(x, gamma, beta, eps=1e-05)"),
    ],
)
def test_signatures(function, signature):
    assert str(inspect.signature(function)) == signature
    assert signature in pydoc.plain(pydoc.render_doc(function))
