"""Our model, built from a checkpoint's configuration and filled with its weights."""

from collections.abc import Callable, Mapping
from typing import Any

from fwmatrix import Matrix, concatenate
from transformer.core.checks import warn
from transformer.core.module import Module
from transformer.core.parameter import weights_to_be_loaded
from transformer.core.structure import Contents
from transformer.layers.linear import Linear

from .family import Family, Tensor
from .folder import Folder

_ADVICE = "the checkpoint is incomplete, or does not match its config.json; download it again"
_LM_HEAD = "lm_head.weight"


def load_model(
    folder: Folder, family: Family, precision: str, add_head: Callable[[Any], None] | None = None
) -> Any:
    """An encoder gets a head from `add_head`, or else the checkpoint's pooler, if it has one."""
    keywords = family.keywords(folder)
    with folder.weights() as weights, weights_to_be_loaded(folder.sizes()):
        names = _Names(folder, family, weights)
        if keywords.get("tie_embeddings"):
            keywords["tie_embeddings"] = names.tie_head()
        try:
            model = family.model(**keywords)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{folder.name}: {error}") from None
        if add_head:
            add_head(model)
        elif "pooler" in family.names and names.find("pooler.dense.weight"):
            model.pooler = Linear(model.d_model, model.d_model)
        _fill(model, family, names, precision)
        names.warn_of_spare_blocks(model)
    return model


class _Names:
    """Finds a tensor under any of the names that checkpoints give it."""

    def __init__(self, folder: Folder, family: Family, weights: Mapping[str, Matrix]) -> None:
        self._folder, self._family, self._weights = folder, family, weights
        self._stand_ins: dict[str, str] = {}

    def find(self, name: str) -> str | None:
        older = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        spellings = [start + each for each in (name, older) for start in (self._family.prefix, "")]
        return next((s for s in spellings if s in self._weights), self._stand_ins.get(name))

    def tie_head(self) -> bool:
        """Whether the head is the embedding: either may be the only one saved, or both alike."""
        table = f"{next(iter(self._family.names.values()))}.weight"
        found, others = self.find(table), ("encoder.embed_tokens.weight", _LM_HEAD)
        if found is None and (found := next(filter(self._weights.__contains__, others), None)):
            self._stand_ins[table] = found
        if found in (None, _LM_HEAD) or _LM_HEAD not in self._weights:
            return True
        return bool(self._weights[str(found)] == self._weights[_LM_HEAD])

    def read(self, tensor: Tensor, whole: tuple[int, ...]) -> Matrix:
        """As it lies in our parameter, which has the `whole` shape."""
        if (name := self.find(tensor.name)) is None:
            raise ValueError(f"{self._folder.name} has no weight {tensor.name}: {_ADVICE}")
        shape = (*whole[:-1], tensor.columns.stop - tensor.columns.start)
        shape, matrix = shape[::-1] if tensor.is_transposed else shape, self._weights[name]
        if matrix.shape != shape:
            raise ValueError(
                f"{self._folder.name}: {name} has shape {matrix.shape}, not {shape}: {_ADVICE}"
            )
        return matrix.T if tensor.is_transposed else matrix

    def warn_of_spare_blocks(self, model: Module) -> None:
        for ours, theirs in self._family.names.items():
            if ours.endswith(".{}.norm1"):
                depth = len(getattr(model, ours.partition(".")[0]))
                if spare := self.find(f"{theirs.format(depth)}.weight"):
                    warn(
                        f"{self._folder.name} holds more layers than the {depth} of its "
                        f"config.json, and they are not used; the first has {spare}"
                    )


def _fill(model: Module, family: Family, names: _Names, precision: str) -> None:
    """Each parameter is read and packed in turn, so memory holds little more than the model."""
    contents = Contents(model)
    for name, parameter, tensors in family.tensors(model):
        parameter._adopt(_joined([names.read(tensor, parameter.shape) for tensor in tensors]))
        if name.endswith(".weight"):  # through a tie too, as a table may be the projection
            for user in [name, *(other for other, first in contents.ties.items() if first == name)]:
                contents.modules[user.rpartition(".")[0]]._pack(precision)


def _joined(parts: list[Matrix]) -> Matrix:
    """Side by side. Their files hold them transposed, and that way they are joined by rows."""
    if len(parts) == 1:
        return parts[0]
    return concatenate(parts) if parts[0].ndim == 1 else concatenate([p.T for p in parts]).T
