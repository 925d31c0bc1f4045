"""A folder that `transformers` opens, from our model and the settings that it was read with."""

import json
from pathlib import Path

import fwmatrix
from fwmatrix import Matrix, asmatrix
from transformer.core import FilePath, Json, Module

from .family import Family
from .folder import WEIGHTS

# Left over from another checkpoint, one of these would change what the folder gives.
_SETTINGS = [
    *("added_tokens.json", "special_tokens_map.json", "chat_template.jinja", "adapter_config.json"),
    *("generation_config.json", "modules.json", "sentence_bert_config.json"),
    "config_sentence_transformers.json",
]
_OUTDATED = "torch_dtype", "transformers_weights", "_name_or_path", "num_labels", "_num_labels"


def configured(source: Json, architecture: str, **changes: object) -> Json:
    """The files, with a config.json for weights in float32 under that class. None drops a key."""
    config = {key: value for key, value in source["config.json"].items() if key not in _OUTDATED}
    config |= {"architectures": [architecture], "dtype": "float32", **changes}
    kept = {key: value for key, value in config.items() if changes.get(key, True) is not None}
    return source | {"config.json": kept}


def weights_of(model: Module, family: Family, *, has_head: bool) -> dict[str, Matrix]:
    """By their names. A tied weight is written once."""
    weights = {}
    for parameter, tensors in family.tensors(model, has_head):
        whole = asmatrix(parameter.stored, "float32")
        for tensor in tensors:
            prefix = family.prefix if has_head and not tensor.in_head else ""
            part = whole[..., tensor.columns]
            weights[prefix + tensor.name] = part.T.copy() if tensor.is_transposed else part
    return weights


def write_folder(path: FilePath, files: Json) -> None:
    """Each file is text, plain data for JSON, or if it is one of weights, a dict of matrices."""
    folder = Path(path).expanduser()
    if stale := [name for name in _SETTINGS if name not in files and (folder / name).exists()]:
        raise FileExistsError(
            f"{folder} holds the {stale[0]} of another checkpoint, which would be read with this "
            "one; remove it, or give another folder"
        )
    # The weights go first, as they are what may not fit on the disk.
    for name, content in sorted(files.items(), key=lambda file: not file[0].endswith(WEIGHTS)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(WEIGHTS):
            fwmatrix.save_matrices(folder / name, content, {"format": "pt"})
        else:
            text = content if isinstance(content, str) else json.dumps(content, indent=2)
            (folder / name).write_bytes(text.encode())
