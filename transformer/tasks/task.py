"""A task is its options and one fitted value, which it loads, trains and saves."""

import copy
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from fwmatrix import Matrix, nn
from transformer import migrations
from transformer.core import checkpoint
from transformer.core.building import build
from transformer.core.checks import check_precision, check_sizes, given, warn
from transformer.core.classes import name_of
from transformer.core.module import Module
from transformer.core.structure import Contents
from transformer.core.types import FilePath, Json, Seed
from transformer.core.values import decode, encode
from transformer.layers.dropout import Dropout
from transformer.layers.lora import add_adapters, merge_adapters, sharing_weights
from transformer.pretrained.folder import Folder
from transformer.pretrained.hub import Access
from transformer.pretrained.writing import write_folder
from transformer.training import fingerprint
from transformer.training.history import History
from transformer.training.job import Job
from transformer.training.loop import Loop, Plan
from transformer.training.model import Model

from .estimator import Estimator, not_fitted
from .fitted import Fitted, Savable

Same = TypeVar("Same", bound="Task[Any]")
Value = TypeVar("Value", bound=Fitted[Model, Savable])

LORA_RATE = 1e-3  # adapters start at nothing, and take larger steps than a whole model
_IN_PLAN = "verbose", "seed", "epochs", "batch_size", "batch_tokens", "label_smoothing"


class Task(Estimator, Generic[Value]):
    """`pretrained` names a checkpoint to start from, and `revision` its branch, tag or commit."""

    pretrained: str | None
    revision: str | None
    precision: str
    seed: Seed
    verbose: bool
    _fitted: Value | None = None
    _access = Access()
    _MODEL_OPTIONS: ClassVar[tuple[str, ...]] = ("precision", "pretrained", "revision")
    _CACHES: ClassVar[tuple[str, ...]] = ()  # attributes that are neither copied nor pickled

    @classmethod
    def from_pretrained(
        cls: type[Same],
        name: FilePath,
        *,
        cache_dir: FilePath | None = None,
        local_files_only: bool = False,
        token: str | bool | None = None,
        **options: object,
    ) -> Same:
        """From a local folder, or else a hub's name for it. `options` are the constructor's.

        Downloads go to `cache_dir`, and there are none with `local_files_only`. A `token` opens a
        private model; it is never saved, pickled or shown.
        """
        task = cls(pretrained=os.fspath(name), **options)  # type: ignore[call-arg]
        task._access = Access(cache_dir, local_files_only, token)
        task._fitted = task._published(task.precision)
        return task

    @property
    def model(self) -> Any:
        """The trained network."""
        return self._value.model

    @property
    def history_(self) -> History:
        """What the last `fit` measured."""
        return self._value.history

    def set_params(self: Same, **params: object) -> Same:
        """Change the constructor's keywords. Those of training count from the next `fit`.

        One that concerns the model, such as `precision`, acts at once, or nothing is changed.
        """
        self._check_names(params)
        changed = {n for n in self._MODEL_OPTIONS if n in params and params[n] != getattr(self, n)}
        fitted = self._fitted
        if fitted is not None and changed:
            altered = self.__sklearn_clone__().set_params(**params)
            fitted = altered._refitted(fitted, changed, self.precision)
        vars(self).update(params, _fitted=fitted)
        return self

    def save(self, path: FilePath) -> None:
        """Write one safetensors file, which `transformer.load` opens."""
        checkpoint.save(self.model, path, {"task": self._description(self._value)})

    def save_pretrained(self, folder: FilePath) -> None:
        """Write a checkpoint in float32, which `transformers` and `from_pretrained` open."""
        write_folder(folder, self._files(self._with_source(self._value)))

    # What each task says for itself.

    def _check_options(self) -> None:
        check_precision(self.precision)
        check_sizes(**given(max_seq_len=getattr(self, "max_seq_len", None)))

    def _read(self, folder: Folder, precision: str) -> Value:
        raise NotImplementedError

    def _files(self, fitted: Value) -> Json:
        raise NotImplementedError

    def _restored(self, model: Model, fields: Json) -> Value:
        """From what `Fitted.to_json` gave, of which the tokenizer is still to be read."""
        raise NotImplementedError

    def _adapted(self, fitted: Value, changed: set[str]) -> Value:
        """To those of its own model options that have changed."""
        return fitted

    # Loading

    @property
    def _value(self) -> Value:
        if self._fitted is None:
            ways = "fit or from_pretrained" if self.pretrained is None else "fit"
            raise not_fitted(f"this {type(self).__name__} is not trained yet; call {ways} first")
        return self._fitted

    def _published(self, precision: str) -> Value:
        self._check_options()
        if self.pretrained is None:
            raise ValueError(f"this {type(self).__name__} needs a checkpoint; see from_pretrained")
        folder = Folder(os.fspath(self.pretrained), self.revision, self._access)
        return replace(self._read(folder, precision), is_published=True)

    def _with_source(self, fitted: Value) -> Value:
        """The checkpoint is read again if its settings were not kept."""
        if not fitted.source and self.pretrained is not None:
            published = self._published(self.precision)
            if _block_shapes(published.model) == _block_shapes(fitted.model):
                return replace(fitted, source=published.source)
        if not fitted.source:
            raise ValueError(
                "this is for a model that began as a published one; for any other, use save"
            )
        return fitted

    def _refitted(self, fitted: Value, changed: set[str], precision: str) -> Value:
        """`fitted`, which is in that precision, as this task's options would have it."""
        self._check_options()
        regains_digits = "precision" in changed and precision != "float32"
        needs_checkpoint = regains_digits or any(
            name in ("pretrained", "revision") or getattr(self, name) is None for name in changed
        )
        if fitted.is_published and needs_checkpoint and self.pretrained is not None:
            return self._published(self.precision)
        if nn.PRECISIONS.index(self.precision) < nn.PRECISIONS.index(precision):
            raise ValueError(
                f"precision cannot become {self.precision}: the weights were rounded to "
                f"{precision}, and their other digits are gone; use an unrounded model"
            )
        if "precision" in changed:
            fitted = replace(fitted, model=copy.deepcopy(fitted.model).pack(self.precision))
        fitted = replace(fitted, is_published=fitted.is_published and self.pretrained is not None)
        return self._adapted(fitted, changed)

    # Training

    def _job(self, path: FilePath | None, distributed: bool, verbose: bool | None) -> Job:
        verbose = self.verbose if verbose is None else verbose
        return Job(self.seed, path, distributed, verbose, type(self).__name__)

    def _start(
        self,
        job: Job,
        data: Iterable[object],
        warm_start: bool | None,
        lora: int | None,
        prepare: Callable[[Value | None], Value],
    ) -> Value:
        """What to train, which leaves the task whole on a failure. It is the checkpoint's, if the
        job has one. Otherwise `prepare` makes it of the present or the published value, or anew."""
        self._check_options()
        check_sizes(**given(lora=lora))
        if job.is_shared:
            params = {n: str(value) for n, value in self.get_params().items() if n not in _IN_PLAN}
            job.require(params | {"lora": str(lora), "text data": fingerprint.digest(data)})
        if job.saved is not None:
            return self._restore(build(job.saved), job.saved.sections["task"]["fitted"])
        base = self._base(warm_start, copy.deepcopy if lora is None else sharing_weights)
        if base is None and lora is not None:
            raise ValueError("lora tunes a trained model; use from_pretrained, or warm_start=True")
        for part in Contents(base.model).modules.values() if base else ():
            if isinstance(part, Dropout):
                vars(part).update(vars(Dropout(self.dropout, seed=job.generator)))  # type: ignore[attr-defined]
        fitted = prepare(base)
        if lora is not None:
            add_adapters(fitted.model, lora, job.generator, trains_head=bool(fitted.labels))
        return fitted

    def _base(self, warm_start: bool | None, duplicate: Callable[[Model], Model]) -> Value | None:
        if (present := self._fitted) is not None:
            if warm_start or (present.is_published and self.precision == "float32"):
                return replace(present, model=duplicate(present.model))
            is_taught = present.was_loaded or self.pretrained is not None
            if warm_start is None and is_taught and not present.is_published:
                warn(
                    "fit starts afresh, and drops what this task has been taught; pass "
                    "warm_start=True to go on from its weights, or False if this is meant"
                )
        return None if self.pretrained is None else self._published("float32")

    def _schedule(
        self, job: Job, epochs: int | None, lora: int | None, usual: "Defaults", batches: int
    ) -> tuple[int, float]:
        """The epochs and the peak rate: `fit`'s, or the constructor's, or the usual ones."""
        params, enough = self.get_params(), math.ceil(usual.fewest_steps / batches)
        epochs = job.choose(
            "epochs", params["epochs"] if epochs is None else epochs, max(usual.epochs, enough)
        )
        check_sizes(epochs=epochs)
        return epochs, job.choose("lr", params["lr"], usual.lr if lora is None else LORA_RATE)

    def _train(self, job: Job, start: Value, plan: Plan, part: Model | None = None) -> None:
        """Trains `part`, or else all of the model. After Ctrl-C the task has the model so far."""
        loop = Loop(part or start.model, plan, job, start.model, lambda: self._description(fitted))
        fitted = replace(start, history=loop.history, is_published=False, was_loaded=False)
        try:
            loop.run()
        except (KeyboardInterrupt, SystemExit):
            self._finish(fitted)
            raise
        self._finish(fitted)

    def _finish(self, fitted: Value) -> None:
        merge_adapters(fitted.model, self.precision)
        self._fitted = fitted

    # Saving and copying

    def _description(self, fitted: Value) -> Json:
        params = self.get_params()
        if isinstance(params.get("class_weight"), Mapping):  # perhaps a Counter
            params["class_weight"] = dict(params["class_weight"])
        if not hasattr(params.get("seed"), "__index__"):  # a generator's state is not kept
            params.pop("seed", None)
        params = {name: encode(value) for name, value in params.items()}
        decode(list(params.values()))  # refuses now what could not be loaded later
        return name_of(type(self)) | {"params": params, "fitted": fitted.to_json()}

    def _restore(self, model: Module, saved: Json) -> Value:
        if not isinstance(model, Model):
            raise ValueError(f"a {type(self).__name__} cannot use a {type(model).__name__}")
        history = History(saved["history"]["history"])
        history.best_epoch = saved["history"]["best_epoch"]
        return self._restored(model, saved | {"history": history})

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._MODEL_OPTIONS and self._fitted is not None:
            self.set_params(**{name: value})
        super().__setattr__(name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_clone__(self: Same) -> Same:
        clone = type(self)(**copy.deepcopy(self.get_params()))
        kept = vars(self).keys() & {"_access", "_metadata_request"}
        vars(clone).update({name: copy.deepcopy(vars(self)[name]) for name in kept})
        return clone

    def __deepcopy__(self: Same, memo: dict[int, object]) -> Same:
        duplicate = object.__new__(type(self))
        kept = {name: value for name, value in vars(self).items() if name not in self._CACHES}
        vars(duplicate).update(copy.deepcopy(kept, memo))
        return duplicate

    def __getstate__(self) -> Json:
        hidden, fitted = ("_fitted", "_access", *self._CACHES), self._fitted
        state: Json = {"attributes": {n: each for n, each in vars(self).items() if n not in hidden}}
        state["access"] = self._access.cache_dir, self._access.local_files_only
        state |= {"model": fitted.model, "fitted": fitted.to_json()} if fitted else {}
        return migrations.stamped(state)

    def __setstate__(self, state: Json) -> None:
        state = migrations.task_state(state)
        vars(self).update(self._defaults() | state["attributes"], _access=Access(*state["access"]))
        if "model" in state:
            self._fitted = self._restore(state["model"], state["fitted"])
        self.set_params(**state.get("pending", {}))


class Defaults(NamedTuple):
    """Of one way to train. A small set reaches the fewest steps by more epochs."""

    lr: float
    epochs: int
    fewest_steps: int


def _block_shapes(model: Module) -> list[list[tuple[int, ...]]]:
    blocks = getattr(model, "blocks", [model])
    return [[parameter.shape for parameter in block.parameters().values()] for block in blocks]


def finite(output: Matrix) -> Matrix:
    """A model's output, which would otherwise pass for an answer."""
    if not math.isfinite(output.sum()):
        raise FloatingPointError(
            "the model gives NaN or infinity. After training, the usual cause is a learning rate "
            "that was too high"
        )
    return output
