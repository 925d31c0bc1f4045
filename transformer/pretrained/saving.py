"""Putting a checkpoint's or an adapter's files into a folder, in place of any older one there."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import fwmatrix
from fwmatrix import nn
from transformer.core import FilePath, Json

from .adapter_config import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from .families import FAMILIES
from .folder import WEIGHTS, Folder, without_paths
from .generation import GENERATION
from .sentences import ENCODER, GENERAL, MODULES, module_kinds
from .tokenizer import CONFIG, TEMPLATES

_ROUNDED = "rounded_to"  # in the weights' metadata: the precision that they were held in
# Left over from an older checkpoint, one of these would change what the folder gives.
_SETTINGS = [
    *(MODULES, GENERAL, ENCODER, GENERATION, CONFIG),
    *("added_tokens.json", "special_tokens_map.json", "chat_template.jinja"),
]


class OccupiedError(FileExistsError, ValueError):
    """Saving would replace what it must not."""


def write_folder(
    path: FilePath, files: Json, precision: str, notes: Mapping[str, str] = {}
) -> None:
    """Each file is text, plain data for JSON, or if it is one of weights, a dict of matrices.

    They are in float32, and have the digits of that `precision`. `notes` go into the metadata of an
    adapter's weights.
    """
    folder = Path(path).expanduser()
    place = Path(os.path.realpath(folder))
    if place.parent.name == "snapshots" and place.parent.parent.name.startswith("models--"):
        raise _refusal(folder, "is the hub's cache, from which every program gets that model")
    if outside := [name for name in files if Path(name).anchor or ".." in Path(name).parts]:
        raise ValueError(f"this task's checkpoint names {outside[0]!r}, outside its folder")
    last = ADAPTER_CONFIG if ADAPTER_CONFIG in files else "config.json"
    older = _older_files(Folder(str(folder)), last) if folder.is_dir() else []
    for name in older:
        if name.endswith(".safetensors") and _is_finer(folder / name, precision):
            raise _refusal(
                folder, f"holds weights with more digits than this model's, which are {precision}"
            )
    metadata = {"format": "pt"} | ({} if precision == "float32" else {_ROUNDED: precision})
    with fwmatrix.replacing_folder(folder, last=last, drop=older) as draft:
        for name, content in without_paths(files).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith(".safetensors"):
                own = notes if name == ADAPTER_WEIGHTS else {}
                fwmatrix.save_matrices(draft / name, content, {**metadata, **own})
            else:
                text = content if isinstance(content, str) else json.dumps(content, indent=2)
                (draft / name).write_bytes(text.encode())


def _older_files(folder: Folder, config: str) -> list[str]:
    """Those of the checkpoint or adapter that is there, which a killed save may have left in part.
    The name of the new one's `config` says which of the two it must be.

    They leave in this order: the encoder's config.json first, and a file before any that lists it.
    """
    if config != ADAPTER_CONFIG and folder.has(ADAPTER_CONFIG):
        raise _refusal(folder.path, "holds an adapter, which would be read with this model")
    if config == ADAPTER_CONFIG and (folder.has("config.json") or _weights(folder)):
        raise _refusal(folder.path, "holds a config.json or a model, which an adapter would spoil")
    for name in (MODULES, config, WEIGHTS, "tokenizer.json"):  # names that others use too
        if folder.has(name) and not _is_a_checkpoints(folder, name):
            raise _refusal(folder.path, f"holds a {name} that is not of a model like this one")
    found = [folder.path / ADAPTER_WEIGHTS] if config == ADAPTER_CONFIG else []
    for path in ("", *(path for _, path in module_kinds(folder))):
        part = folder.within(path)
        found += [part.path / "config.json", *_weights(part)]
    found += [*folder.path.glob(f"{TEMPLATES}/*.jinja"), *map(folder.path.joinpath, _SETTINGS)]
    return [str(path.relative_to(folder.path)) for path in found if os.path.lexists(path)]


def _is_a_checkpoints(folder: Folder, name: str) -> bool:
    with suppress(ValueError):
        if name == MODULES:
            return bool(module_kinds(folder))
        if name == ADAPTER_CONFIG:
            return "peft_type" in folder.settings(name)
        if name == "config.json":
            if (kind := folder.config.get("model_type")) is None:
                return folder.has(MODULES)  # an early sentence model's holds only a version
            has_model = "architectures" in folder.config or bool(_weights(folder))
            return has_model and str(kind) in FAMILIES
        if folder.has("config.json") or folder.has(ADAPTER_CONFIG):  # which vouches for the rest
            return True
        if name == WEIGHTS:
            with fwmatrix.open_matrices(folder.path / name) as file:
                return file.metadata.get("format") == "pt"
        return "pre_tokenizer" in folder.settings(name)
    return False


def _weights(folder: Folder) -> list[Path]:
    """Its files of weights and their index, whether or not they are all there."""
    names = [WEIGHTS, f"{WEIGHTS}.index.json"]
    with suppress(ValueError):
        names.append(str(folder.settings("config.json").get("transformers_weights") or WEIGHTS))
        for index in [name for name in names if name.endswith(".json")]:
            names += map(str, folder.settings(index).get("weight_map", {}).values())
    return [folder.path / name for name in dict.fromkeys(reversed(names)) if folder.has(name)]


def _is_finer(path: Path, precision: str) -> bool:
    """Whether these weights have more digits. No task knows its folder, so any may be its own."""
    from safetensors import safe_open

    if precision == "float32":
        return False
    with fwmatrix.open_matrices(path) as file:
        theirs = file.metadata.get(_ROUNDED)
    with safe_open(path, framework="numpy") as header:
        dtypes = {header.get_slice(name).get_dtype() for name in header.keys()}  # noqa: SIM118
    if not dtypes & {"F16", "F32", "F64"}:
        theirs = "bfloat16"
    return theirs not in nn.PRECISIONS[nn.PRECISIONS.index(precision) :]


def _refusal(folder: Path, cause: str) -> Exception:
    return OccupiedError(f"{folder} {cause}; it is left alone, so give another folder")
