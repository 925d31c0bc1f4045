"""Optional dependencies."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

_EXTRAS = {"matplotlib": "plot"}  # the others are in "text"


def require(module: str) -> Any:
    """Import `module`, or say how to install it."""
    package = module.partition(".")[0]
    if find_spec(package) is None:
        raise ModuleNotFoundError(
            f'this needs {package}: run pip install ".[{_EXTRAS.get(package, "text")}]" in a clone '
            f"of fwmatrix, or pip install {package}",
            name=package,
        )
    return import_module(module)
