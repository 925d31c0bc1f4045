"""An adapter's folder in peft's layout, from the files of the whole checkpoint."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from statistics import mode

from fwmatrix import Matrix, concatenate
from transformer.core import FilePath, Json, Module
from transformer.layers import Update
from transformer.models.bert import Bert

from .adapter import Adapter, digests
from .adapter_config import ADAPTER_CONFIG, ADAPTER_WEIGHTS, OWN, TASK_TYPES, WRAPPER
from .adapter_reading import other_base
from .families import DECODERS, ENCODER_DECODERS, ENCODERS, family_in
from .family import Family
from .folder import WEIGHTS, Folder, without_paths
from .saving import write_folder
from .writing import block_shapes

Factors = tuple[Matrix, Matrix]  # down and up


def check_tuned_from(base: Folder, published: Module, model: Module, adapter: Adapter) -> None:
    """`published` is the base's model, in float32."""
    if block_shapes(published) != block_shapes(model):
        raise other_base(base, "number or shape of blocks")
    for name, found in digests(published, adapter.base).items():
        if found != adapter.base[name]:
            raise other_base(base, name)


def write_adapter(
    path: FilePath,
    files: Json,
    model: Module,
    adapter: Adapter,
    base: Folder | None,
    precision: str,
) -> None:
    """The tokenizer's and sentence-transformers' `files` are written as they are. config.json goes
    into the metadata, since `transformers` would look for a whole model beside it."""
    families: Mapping[str, type[Family]]
    families = ENCODERS if isinstance(model, Bert) else {**DECODERS, **ENCODER_DECODERS}
    family, config = family_in(files, families), without_paths(files)["config.json"]
    ending = config["architectures"][0].removeprefix(family.architecture)
    factors, whole = _changes(model, adapter, family, has_head=ending != "Model")
    if not factors:
        raise ValueError("this adapter has no low-rank update left; use save_pretrained")

    # One alpha serves every rank, since llama.cpp reads no alpha_pattern. peft divides it by each.
    ranks = {module: len(up) for module, (_, up) in factors.items()}
    alpha, weights = mode(ranks.values()), {key: files[WEIGHTS][key] for key in whole}
    for module, (down, up) in factors.items():
        weights[f"{module}.lora_A.weight"] = down.T
        weights[f"{module}.lora_B.weight"] = up.T * (ranks[module] / alpha)
    options = {
        "peft_type": "LORA",
        "task_type": TASK_TYPES[ending],
        **_naming(base),
        "r": alpha,
        "lora_alpha": alpha,
        "rank_pattern": {module: rank for module, rank in ranks.items() if rank != alpha},
        "target_modules": list(factors),
        "modules_to_save": sorted(set(whole.values())) or None,
        "fan_in_fan_out": not family.linear_is_transposed,
        "inference_mode": True,
    }
    kept = {name: file for name, file in files.items() if name not in ("config.json", WEIGHTS)}
    if not whole and not any(name.endswith(WEIGHTS) for name in kept):
        precision = "float32"  # updates are never rounded
    kept[ADAPTER_CONFIG] = json.dumps(options, indent=2)  # as text, which keeps its path
    kept[ADAPTER_WEIGHTS] = {WRAPPER + key: weight for key, weight in weights.items()}
    write_folder(path, kept, precision, {OWN: json.dumps({"config": config, "base": adapter.base})})


def _naming(base: Folder | None) -> Json:
    """Nothing could find a local base without its path. One on the hub is pinned to its commit."""
    if base is None or base.is_local:
        return {"base_model_name_or_path": base and os.path.abspath(base.path)}
    return {"base_model_name_or_path": base.name, "revision": base.path.name}


def _changes(
    model: Module, adapter: Adapter, family: Family, has_head: bool
) -> tuple[dict[str, Factors], dict[str, str]]:
    """By their names: each module's update, and the module of each tensor that travels whole."""
    updates = defaultdict(list)
    for update in adapter.updates:
        updates[update.name].append(update)
    names = {parameter: name for name, parameter in model.parameters().items()}
    factors, whole = {}, {}
    for parameter, tensors in family.tensors(model, has_head):
        for tensor in tensors:
            key = family.prefix * (has_head and not tensor.in_head) + tensor.name
            module = key.rpartition(".")[0]
            if names[parameter] not in adapter.base:
                # peft wraps a head as one module, and cannot also wrap its layers.
                whole[key] = module.partition(".")[0] if tensor.in_head else module
            elif found := _joined(updates[names[parameter]], tensor.columns):
                factors[module] = found
    return factors, whole


def _joined(updates: list[Update], columns: slice) -> Factors | None:
    """The sum of those within these columns, as one update whose rank is the sum of theirs.

    Several fits add to the same columns. The queries, keys and values of GPT-2 are one module of
    theirs, in which each has columns of its own.
    """
    within = [update for update in updates if columns.start <= update.start < columns.stop]
    if not within:
        return None
    down = concatenate([update.down for update in within], axis=1)
    up, row = Matrix.zeros(down.shape[1], columns.stop - columns.start, dtype="float32"), 0
    for update in within:
        (rank, width), first = update.up.shape, update.start - columns.start
        up[row : row + rank, first : first + width] = update.up
        row += rank
    return down, up
