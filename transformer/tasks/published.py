"""The base of the tasks that can start from a published checkpoint."""

import copy
import os
from typing import Any, TypeVar

from fwmatrix import Generator
from transformer.core.checks import check_precision
from transformer.core.structure import Contents
from transformer.layers.dropout import Dropout
from transformer.pretrained import Folder

from .estimator import Estimator

Same = TypeVar("Same", bound="Published")


class Published(Estimator):
    """`pretrained` names the checkpoint, and `revision` a branch, tag or commit of a hub's."""

    pretrained: str | None
    revision: str | None
    # The options with which the published weights were loaded, while the model still has them.
    _loaded_as: list[Any] | None = None

    @classmethod
    def from_pretrained(cls: type[Same], name: str | os.PathLike[str], **options: Any) -> Same:
        """From a local folder, or else a hub's name for it. `options` are the constructor's."""
        return cls(pretrained=os.fspath(name), **options)._load()  # type: ignore[call-arg]

    def _load(self: Same) -> Same:
        check_precision(self.precision)
        self._read(Folder(os.fspath(self.pretrained or ""), self.revision))
        self._loaded_as = self._origin()
        return self

    def _read(self, folder: Folder) -> None:
        raise NotImplementedError

    def _origin(self) -> list[Any]:
        return [self.pretrained, self.revision, self.precision, getattr(self, "max_seq_len", None)]

    def _as_published(self: Same, dropout: float, seed: Generator) -> Same:
        """A copy to train, which leaves this task whole if that fails."""
        twin = copy.copy(self).set_params(precision="float32")
        twin = copy.deepcopy(twin) if self._loaded_as == twin._origin() else twin._load()
        for part in Contents(twin.model).modules.values():
            if isinstance(part, Dropout):
                part.rate, part.generator = Dropout(dropout).rate, Generator(seed)
        return twin

    def _state(self) -> dict[str, Any]:
        return {"loaded_as": self._loaded_as}

    def _set_state(self, state: dict[str, Any]) -> None:
        self._loaded_as = state["loaded_as"]
