"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

_EXTRAS = {"matplotlib": "plot", "mpi4py": "mpi"}
_EXTRAS |= dict.fromkeys(["pydantic", "starlette", "uvicorn"], "serve")


def require(module: str) -> ModuleType:
    """Import `module`, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        extra = _EXTRAS.get(package, "text")
        raise ImportError(
            f'this needs {package}: run pip install {package}, or pip install ".[{extra}]" in a '
            "clone of fwmatrix"
        ) from error
