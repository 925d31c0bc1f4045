"""Our model, built from a checkpoint's configuration and filled with its weights."""

import operator
from collections.abc import Callable, Mapping
from typing import TypeVar

from fwmatrix import Matrix, asmatrix, concatenate, nn
from fwmatrix.typing import MatrixFile
from transformer.core import (
    Module,
    Packing,
    Parameter,
    Weights,
    pack_model,
    warn,
    weights_to_be_loaded,
)

from .adapter_reading import AdapterFolder, Merger
from .family import Family, Tensor
from .folder import Folder

_ADVICE = "the checkpoint is incomplete, or does not match its config.json; download it again"
_LM_HEAD = "lm_head.weight"
_TIED_TABLES = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
_ROWS_AT_ONCE = 1024

Built = TypeVar("Built", bound=Module)


def load_model(
    folder: Folder, family: Family, precision: str, build: Callable[["TensorFiles"], Built]
) -> Built:
    """`build` may look at which tensors there are. It spends no memory on starting weights."""
    with folder.weights() as shards, weights_to_be_loaded(folder.sizes(), unset=True):
        files = TensorFiles(folder, family, shards)
        files.check_zeros()
        try:
            model = build(files)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{folder.name}: {error}") from None
        _fill(model, folder, family, files, precision)
        files.warn_of_spare_blocks(model)
    return model


class TensorFiles:
    """Finds a tensor under any of the names that checkpoints give it."""

    def __init__(self, folder: Folder, family: Family, files: Mapping[str, MatrixFile]) -> None:
        self._folder, self._family, self._files = folder, family, files
        self._table = f"{next(iter(family.names.values()))}.weight"
        self._stand_ins: dict[str, str] = {}
        if tied := next(filter(None, map(self.find, _TIED_TABLES)), None):
            self._stand_ins[self._table] = tied

    def find(self, name: str) -> str | None:
        older = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        spellings = [start + each for each in (name, older) for start in (self._family.prefix, "")]
        return next((s for s in spellings if s in self._files), self._stand_ins.get(name))

    def tie_head(self) -> bool:
        """Whether the head is the embedding: either may be the only one saved, or both alike."""
        if _LM_HEAD not in self._files:
            return True
        if (found := self.find(self._table)) is None:
            self._stand_ins[self._table] = _LM_HEAD
            return True
        pair = found, _LM_HEAD
        shape, other = (self._files[name].shape_of(name) for name in pair)
        return shape == other and all(
            operator.eq(*(self._files[n].rows_of(n, row, row + _ROWS_AT_ONCE) for n in pair))
            for row in range(0, shape[0], _ROWS_AT_ONCE)
        )

    def read(self, tensors: list[Tensor], whole: tuple[int, ...]) -> Matrix:
        """Side by side, as in our parameter. Files hold them transposed, and so they are joined."""
        parts = [self._files[name][name] for name in self._checked(tensors, whole)]
        joined = asmatrix(parts[0]) if len(parts) == 1 else concatenate(parts)
        joined = joined + shift if (shift := tensors[0].shift) else joined
        return joined.T if tensors[0].is_transposed else joined

    def packed(self, tensors: list[Tensor], whole: tuple[int, ...], packing: Packing) -> Weights:
        """Of tensors whose rows are the packed weight's columns, read a few rows at a time."""
        names = self._checked(tensors, whole)
        d_in, d_out = whole[::-1] if packing.transposed else whole
        starts = [tensor.columns.start for tensor in tensors]
        ends = [*starts[1:], d_out]

        def columns(first: int, stop: int) -> Matrix:
            parts = [
                self._files[name].rows_of(name, max(first - start, 0), max(stop - start, 0))
                for name, start, end in zip(names, starts, ends, strict=True)
                if start < stop and first < end
            ]
            return parts[0] if len(parts) == 1 else concatenate(parts)

        weight = nn.pack_columns(
            columns, d_in, d_out, str(packing.precision), inputs=packing.inputs
        )
        return weight.T if packing.transposed else weight

    def _checked(self, tensors: list[Tensor], whole: tuple[int, ...]) -> list[str]:
        """Their names in the files. Our parameter has the `whole` shape."""
        names = []
        for tensor in tensors:
            if (name := self.find(tensor.name)) is None:
                raise ValueError(f"{self._folder.name} has no weight {tensor.name}: {_ADVICE}")
            shape = tensor.shape_within(whole)
            if (found := self._files[name].shape_of(name)) != shape:
                raise ValueError(
                    f"{self._folder.name}: {name} has shape {found}, not {shape}: {_ADVICE}"
                )
            names.append(name)
        return names

    def check_zeros(self) -> None:
        for name in filter(None, map(self.find, self._family.zeros)):
            if (largest := abs(asmatrix(self._files[name][name])).max()) != 0:
                raise self._folder.unsupported(f"the largest of {name}", largest, "0")

    def warn_of_spare_blocks(self, model: Module) -> None:
        for ours, theirs in self._family.names.items():
            if ours.endswith(".{}.norm1"):
                depth = len(operator.attrgetter(ours.partition(".{}")[0])(model))
                if spare := self.find(f"{theirs.format(depth)}.weight"):
                    warn(
                        f"{self._folder.name} holds more layers than the {depth} of its "
                        f"config.json, and they are not used; the first has {spare}"
                    )


def _fill(
    model: Module, folder: Folder, family: Family, names: TensorFiles, precision: str
) -> None:
    """Each parameter is read and packed in turn, so memory holds little more than the model."""
    sources = dict(family.tensors(model))
    merger = Merger(folder, family, model) if isinstance(folder, AdapterFolder) else None

    def read(parameter: Parameter, packing: Packing | None) -> None:
        tensors = sources.get(parameter)
        if tensors and merger:
            merger.fill(parameter, tensors, names.read)
            parameter._pack(packing)
        elif tensors and packing and packing.transposed != tensors[0].is_transposed:
            parameter._adopt(names.packed(tensors, parameter.shape, packing))
        elif tensors:
            parameter._adopt(names.read(tensors, parameter.shape))
            parameter._pack(packing)

    pack_model(model, precision, read)
    if merger:
        merger.finish()
