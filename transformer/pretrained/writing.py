"""The configuration and the weights that `transformers` reads, from our model and its source."""

from fwmatrix import Matrix, asmatrix
from transformer.core import Json, Module

from .family import Family

_OUTDATED = "torch_dtype", "transformers_weights", "num_labels", "_num_labels", "auto_map"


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
            part = part - tensor.shift if tensor.shift else part
            weights[prefix + tensor.name] = part.T.copy() if tensor.is_transposed else part
    return weights


def block_shapes(model: Module) -> list[list[tuple[int, ...]]]:
    blocks = getattr(model, "blocks", [model])
    return [[parameter.shape for parameter in block.parameters().values()] for block in blocks]
