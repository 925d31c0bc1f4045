"""The base of the tasks that can start from a published checkpoint."""

import copy
import os
from typing import Any, ClassVar, TypeVar

from fwmatrix import Generator
from transformer.core.checks import check_precision
from transformer.core.structure import Contents
from transformer.layers.dropout import Dropout
from transformer.pretrained.folder import Folder
from transformer.training.job import Job

from .estimator import Estimator

Same = TypeVar("Same", bound="Published")


class Published(Estimator):
    """`pretrained` names the checkpoint, and `revision` a branch, tag or commit of a hub's."""

    pretrained: str | None
    revision: str | None
    _LIVE: ClassVar[tuple[str, ...]] = ("precision", "pretrained", "revision")
    # The options with which the published weights were loaded, while the model still has them.
    _loaded_as: list[Any] | None = None

    @classmethod
    def from_pretrained(cls: type[Same], name: str | os.PathLike[str], **options: Any) -> Same:
        """From a local folder, or else a hub's name for it. `options` are the constructor's."""
        return cls(pretrained=os.fspath(name), **options)._load()  # type: ignore[call-arg]

    def _load(self: Same) -> Same:
        check_precision(self.precision)
        self._in_use = self._live()
        self._read(Folder(os.fspath(self.pretrained or ""), self.revision))
        self._loaded_as = self._origin()
        return self

    def _apply(self, changed: set[str]) -> None:
        """While it has the published weights, it is loaded again. Otherwise they are for `fit`."""
        if self._loaded_as is None:
            super()._apply(changed - {"pretrained", "revision"})
        elif self.pretrained is None:
            raise ValueError("pretrained was unset, but the model is the published one; call fit")
        else:
            self._load()

    def _has_work_to_lose(self) -> bool:
        is_tuned = self._model is not None and self.pretrained is not None
        return self._loaded_as is None and (is_tuned or self._was_loaded)

    def _read(self, folder: Folder) -> None:
        raise NotImplementedError

    def _origin(self) -> list[Any]:
        return [self.pretrained, self.revision, self.precision, getattr(self, "max_seq_len", None)]

    def _to_train(self: Same, warm_start: bool | None, job: Job, dropout: float) -> Same | None:
        """A copy with its present or its published weights; or None, to train a new model."""
        twin = self._to_go_on(warm_start, job)
        if twin is None and self.pretrained is not None:
            twin = copy.copy(self).set_params(precision="float32")
            is_at_hand = self._loaded_as == twin._origin() and self._in_use == twin._live()
            twin = copy.deepcopy(twin) if is_at_hand else twin._load()
        for part in Contents(twin.model).modules.values() if twin else ():
            if isinstance(part, Dropout):
                part.rate, part.generator = Dropout(dropout).rate, Generator(job.generator)
        return twin

    def _state(self) -> dict[str, Any]:
        return {"loaded_as": self._loaded_as}

    def _set_state(self, state: dict[str, Any]) -> None:
        self._loaded_as = state["loaded_as"]
