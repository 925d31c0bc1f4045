"""Where a model may be saved."""

import os
from pathlib import Path

import fwmatrix

from .types import FilePath

OTHER_FORMATS = ".gguf", ".ggml", ".onnx", ".tflite", ".mlmodel", ".mlpackage"


def check_target(path: FilePath) -> None:
    """Refuses a name that promises another format, and to replace anything but a saved model."""
    target = Path(path)
    if target.suffix.lower() in OTHER_FORMATS:
        raise ValueError(
            f"cannot write {os.fspath(path)}: a model is saved as safetensors, and not as "
            f"{target.suffix[1:].upper()}; end the name in .safetensors"
        )
    if target.is_file() and target.stat().st_size and not _is_saved_model(target):
        raise ValueError(
            f"cannot write {os.fspath(path)}: the file that is there is not a model that fwmatrix "
            "saved, and would be lost; give another name, or delete it first"
        )


def _is_saved_model(file: Path) -> bool:
    try:
        with fwmatrix.open_matrices(file) as matrices:
            return "format_version" in matrices.metadata
    except ValueError:
        return False
