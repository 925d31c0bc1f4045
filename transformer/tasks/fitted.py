"""All that a task has learned or loaded, as one value."""

from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, TypeVar

from fwmatrix import Matrix
from transformer.core import Json, Label
from transformer.layers import merge_adapters
from transformer.models.bert import Bert
from transformer.pretrained.adapter import Adapter
from transformer.pretrained.folder import without_paths
from transformer.pretrained.tokenizer import restored_encoder_tokenizer
from transformer.text.ngrams import NgramTokenizer
from transformer.text.subwords import SubwordTokenizer
from transformer.training import History, Model


class Savable(Protocol):
    def to_json(self) -> Json: ...


Same = TypeVar("Same", bound="Fitted[Model, Savable]")
Network = TypeVar("Network", bound=Model, covariant=True)
Tokens = TypeVar("Tokens", bound=Savable, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Fitted(Generic[Network, Tokens]):
    """A task replaces it whole. A subclass adds fields of plain data, which are saved with it."""

    model: Network
    tokenizer: Tokens
    history: History = field(default_factory=History)
    labels: list[Label] = field(default_factory=list)  # in the order of the model's outputs
    source: Json = field(default_factory=dict)  # the settings of the checkpoint that it began as
    hub_name: str | None = None  # that checkpoint's, unless it was a local folder
    is_published: bool = False  # whether it still has that checkpoint's weights
    was_loaded: bool = False  # from a file, and not trained since
    adapter: Adapter | None = None  # what was merged into the model; ask it whether that is all

    def __post_init__(self) -> None:
        if self.outputs and len(self.outputs) != getattr(self.model, "num_classes", None):
            raise ValueError("its labels do not fit its model")

    @property
    def outputs(self) -> list[Label]:
        """The names of the model's own outputs."""
        return self.labels

    def to_json(self) -> Json:
        """All but the model and the `tensors`."""
        own = {name: value for name, value in vars(self).items() if name != "model"}
        own["source"] = without_paths(self.source)
        own["adapter"] = self.adapter and self.adapter.to_json()
        return own | {"tokenizer": self.tokenizer.to_json(), "history": vars(self.history)}

    def tensors(self) -> dict[str, Matrix]:
        return self.adapter.tensors() if self.adapter else {}

    @property
    def intact_adapter(self) -> Adapter | None:
        """None if the weights have changed since it was merged."""
        return self.adapter if self.adapter and self.adapter.is_of(self.model) else None

    def merged(self: Same, precision: str) -> Same:
        """At the end of training. It changes the model, which is left in that precision."""
        updates = merge_adapters(self.model, precision)
        if not (self.adapter and updates):
            return replace(self, adapter=self.intact_adapter)
        return replace(self, adapter=self.adapter.merged_into(self.model, updates))


def restored_tokenizer(saved: Json, source: Json, model: Model) -> Savable:
    if isinstance(model, Bert):
        return restored_encoder_tokenizer(saved, source)
    if "hashes" not in saved:
        return SubwordTokenizer.from_json(saved)
    tokenizer = NgramTokenizer.from_json(saved)
    if len(tokenizer.hashes) != getattr(model, "vocab_size", None):
        raise ValueError("its features do not fit its model")
    return tokenizer
