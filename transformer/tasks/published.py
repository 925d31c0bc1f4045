"""The base of the tasks that can start from a published checkpoint, and be saved as one."""

import copy
import inspect
import os
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

from fwmatrix import Generator
from transformer.core.checks import check_precision, check_sizes
from transformer.core.structure import Contents
from transformer.layers.adapters import add_adapters, sharing_weights
from transformer.layers.dropout import Dropout
from transformer.models.encoder import Transformer
from transformer.pretrained.folder import Folder
from transformer.pretrained.generation import decoding_defaults
from transformer.pretrained.hub import Access
from transformer.pretrained.writing import write_folder
from transformer.training.history import History
from transformer.training.job import Job
from transformer.training.loop import Plan

from .estimator import Estimator

Same = TypeVar("Same", bound="Published")
Method = TypeVar("Method", bound=Callable[..., Any])
LORA_RATE = 1e-3  # adapters start at nothing, and take larger steps than a whole model


class Published(Estimator):
    """`pretrained` names the checkpoint, and `revision` a branch, tag or commit of a hub's."""

    pretrained: str | None
    revision: str | None
    _LIVE: ClassVar[tuple[str, ...]] = ("precision", "pretrained", "revision")
    # The options with which the published weights were loaded, while the model still has them.
    _loaded_as: list[Any] | None = None
    _source: dict[str, Any] = {}  # noqa: RUF012  (the checkpoint's settings; never changed in place)
    _access = Access()

    @classmethod
    def from_pretrained(
        cls: type[Same],
        name: str | os.PathLike[str],
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
        token: str | bool | None = None,
        **options: Any,
    ) -> Same:
        """From a local folder, or else a hub's name for it. `options` are the constructor's.

        Downloads go to `cache_dir`, and there are none with `local_files_only`. A `token` opens a
        private model; it is never saved, pickled or shown.
        """
        task = cls(pretrained=os.fspath(name), **options)  # type: ignore[call-arg]
        task._access = Access(cache_dir, local_files_only, token)
        return task._load()

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a checkpoint in float32, which `transformers` and `from_pretrained` open."""
        model = self.model
        write_folder(folder, self._files(model, self._source or self._source_again()))

    def __sklearn_clone__(self: Same) -> Same:
        twin = type(self)(**copy.deepcopy(self.get_params()))
        kept = vars(self).keys() & {"_access", "_metadata_request"}
        vars(twin).update({name: copy.deepcopy(vars(self)[name]) for name in kept})
        return twin

    def _load(self: Same) -> Same:
        check_precision(self.precision)
        if (limit := getattr(self, "max_seq_len", None)) is not None:
            check_sizes(max_seq_len=limit)
        self._in_use = self._live()
        folder = Folder(os.fspath(self.pretrained or ""), self.revision, self._access)
        self._source = self._read(folder).source
        self._loaded_as, self.history_ = self._origin(), History()
        return self

    def _read(self, folder: Folder) -> Folder:
        """Takes the model and its tokenizer, and gives the folder that they were in."""
        raise NotImplementedError

    def _files(self, model: Any, source: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _source_again(self) -> dict[str, Any]:
        """What the first release saved lacks its checkpoint's settings."""
        if self.pretrained is not None:
            published, ours = copy.copy(self)._load(), self.model.parameters()
            theirs = published.model.parameters()
            body = (n for n in theirs if not n.startswith(("projection.", "pooler.", "types.")))
            if all(name in ours and ours[name].shape == theirs[name].shape for name in body):
                return published._source
        raise ValueError(
            "save_pretrained is for a model that began as a published one; for any other, use save"
        )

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

    def _origin(self) -> list[Any]:
        return [self.pretrained, self.revision, self.precision, getattr(self, "max_seq_len", None)]

    def _to_train(
        self: Same, warm_start: bool | None, job: Job, dropout: float, lora: int | None
    ) -> Same | None:
        """A copy with its present or its published weights; or None, to train a new model."""
        if lora is not None:
            check_sizes(lora=lora)
        duplicate = copy.deepcopy if lora is None else sharing_weights
        twin = self._to_go_on(warm_start, job, duplicate)
        if twin is None and self.pretrained is not None:
            twin = copy.copy(self).set_params(precision="float32")
            if self._loaded_as == twin._origin() and self._in_use == twin._live():
                twin._model = duplicate(twin.model)
            else:
                twin._load()
        if twin is None and lora is not None:
            raise ValueError("lora tunes a trained model; use from_pretrained, or warm_start=True")
        for part in Contents(twin.model).modules.values() if twin else ():
            if isinstance(part, Dropout):
                part.rate, part.generator = Dropout(dropout).rate, Generator(job.generator)
        return twin

    def _rate(self, usual: float, lora: int | None) -> Any:
        given = getattr(self, "lr", None)
        return given if given is not None else usual if lora is None else LORA_RATE

    def _tune(
        self, plan: Plan, job: Job, twin: "Published | None", lora: int | None, **learned: Any
    ) -> None:
        """`_train`, of a model that came from `_to_train`, or of a new one."""
        if lora is not None:
            model = learned["_model"]
            add_adapters(model, lora, job.generator, trains_head=isinstance(model, Transformer))
        self._train(plan, job, _source=twin._source if twin else {}, _loaded_as=None, **learned)

    def _state(self) -> dict[str, Any]:
        return {"loaded_as": self._loaded_as} | ({"source": self._source} if self._source else {})

    def _set_state(self, state: dict[str, Any]) -> None:
        self._loaded_as, self._source = state.get("loaded_as"), state.get("source", {})


def with_checkpoint_defaults(method: Method) -> Method:
    """A decoding option that a call leaves out is the checkpoint's, if that sets it."""
    positional = list(inspect.signature(method).parameters)[1:]

    @wraps(method)
    def call(task: Any, *args: Any, **options: Any) -> Any:
        _ = task.model  # a changed option may bring another checkpoint
        usual = decoding_defaults(task._source)
        wanted = usual.keys() & {*task._DECODING} - {*positional[: len(args)]}
        return method(task, *args, **{name: usual[name] for name in wanted} | options)

    return cast(Method, call)
