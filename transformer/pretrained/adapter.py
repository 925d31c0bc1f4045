"""How a model differs from its base, kept beside the weights that it was merged into."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from xxhash import xxh3_64_hexdigest

from fwmatrix import Matrix, asmatrix
from transformer.core import Json, Module, Parameter
from transformer.layers import Update


def digest(parameter: Parameter) -> str:
    """Of its values, however they are laid out or packed."""
    view = memoryview(values := asmatrix(parameter.stored, "float32"))
    return xxh3_64_hexdigest(view if view.c_contiguous else memoryview(values.copy()))


def digests(model: Module, names: Collection[str]) -> dict[str, str]:
    """Of those of the parameters that it has."""
    return {name: digest(each) for name, each in model.parameters().items() if name in names}


@dataclass(frozen=True)
class Adapter:
    """The parameters in `base` are the base's plus their `updates`. Any other travels whole.

    Weights can change in many ways, so nothing reports a change: digests find it.
    """

    base: dict[str, str]  # each one's digest before the updates
    merged: dict[str, str]  # and after them, and after any rounding
    updates: list[Update] = field(default_factory=list)

    def is_of(self, model: Module) -> bool:
        return digests(model, self.merged) == self.merged

    def merged_into(self, model: Module, updates: Iterable[Update] = ()) -> "Adapter":
        """As the model now stands, with any further updates that it has been given."""
        merged = digests(model, self.base)
        kept = [update for update in [*self.updates, *updates] if update.name in merged]
        return Adapter({name: self.base[name] for name in merged}, merged, kept)

    def going_on(self, frozen: Mapping[str, str]) -> "Adapter | None":
        """For a further fit that freezes parameters with these digests, unless they changed."""
        base = {name: each for name, each in self.base.items() if name in frozen}
        is_intact = all(frozen[name] == self.merged[name] for name in base)
        return replace(self, base=base) if is_intact else None

    def to_json(self) -> Json:
        places = [[update.name, update.start] for update in self.updates]
        return {"base": self.base, "merged": self.merged, "updates": places}

    def tensors(self) -> dict[str, Matrix]:
        return {
            f"adapter/{number}/{factor}": getattr(update, factor)
            for number, update in enumerate(self.updates)
            for factor in ("down", "up")
        }

    @classmethod
    def restored(cls, saved: Json, tensors: Mapping[str, Matrix]) -> "Adapter":
        updates = [
            Update(name, start, tensors[f"adapter/{number}/down"], tensors[f"adapter/{number}/up"])
            for number, (name, start) in enumerate(saved["updates"])
        ]
        return cls(saved["base"], saved["merged"], updates)
