"""A task is its options and one fitted value, which it loads, trains and saves."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, TypeVar, cast

from fwmatrix import Matrix, nn
from transformer import migrations
from transformer.core import (
    FilePath,
    Json,
    Module,
    check_precision,
    check_sizes,
    check_whole,
    checkpoint,
    decode,
    encode,
    given,
    name_of,
)
from transformer.pretrained.adapter import Adapter
from transformer.pretrained.adapter_reading import AdapterFolder, base_of, open_folder
from transformer.pretrained.adapter_writing import check_tuned_from, write_adapter
from transformer.pretrained.folder import Folder
from transformer.pretrained.hub import Access
from transformer.pretrained.saving import write_folder
from transformer.pretrained.writing import block_shapes
from transformer.text.inputs import Pair, as_texts_or_pairs
from transformer.training import History, Model

from .estimator import Estimator, not_fitted
from .fitted import Fitted, Savable, restored_tokenizer

Same = TypeVar("Same", bound="Task[Any]")
Value = TypeVar("Value", bound=Fitted[Model, Savable])

LOCAL_FOLDER = "<a local folder>"  # what a file has for `pretrained`, in place of a path


@dataclass(kw_only=True, eq=False, repr=False)
class Task(Estimator, Generic[Value]):
    """`pretrained` names a checkpoint to start from, and `revision` its branch, tag or commit."""

    pretrained: str | None = None
    revision: str | None = None
    precision: str = "float32"
    max_seq_len: int | None = None
    _fitted: Value | None = field(default=None, init=False)
    _access = Access()
    _FITTED: ClassVar[type[Any]] = Fitted
    _MODEL_OPTIONS: ClassVar[tuple[str, ...]] = (
        "precision",
        "pretrained",
        "revision",
        "max_seq_len",
    )
    _CACHES: ClassVar[tuple[str, ...]] = ()  # attributes that are neither copied nor pickled

    @classmethod
    def from_pretrained(
        cls: type[Same],
        name: FilePath,
        *,
        cache_dir: FilePath | None = None,
        local_files_only: bool = False,
        token: str | bool | None = None,
        **options: Any,
    ) -> Same:
        """From a local folder, or else a hub's name for it. `options` are the constructor's.

        An adapter in peft's layout names its base, and is merged into it.

        Downloads go to `cache_dir`, and there are none with `local_files_only`. A `token` opens a
        private model; it is never saved, pickled or shown.
        """
        task = cls(pretrained=os.fspath(name), **options)
        task._access = Access(cache_dir, local_files_only, token)
        task._fitted = task._loaded()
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
        vars(self).update(params)
        if fitted is not self._fitted:
            self._fitted = fitted
        return self

    def count_tokens(self, texts: str | Iterable[str] | Iterable[Pair]) -> Any:
        """How many tokens the model reads of a text, with any special ones that go around it.

        A list of texts, or of pairs, gives a list. A token counts once, even if a long text is read
        in windows that overlap.
        """
        if isinstance(texts, str):
            return self._token_counts([texts])[0]
        return self._token_counts(as_texts_or_pairs(texts))

    def save(self, path: FilePath) -> None:
        """Write one safetensors file, which `transformer.load` opens."""
        check_whole(self.model)
        fitted = replace(self._value, adapter=self._value.intact_adapter)
        checkpoint.save(self.model, path, {"task": self._description(fitted)}, fitted.tensors())

    def save_pretrained(self, folder: FilePath) -> None:
        """Write a checkpoint in float32, which `transformers` and `from_pretrained` open.

        It replaces an older checkpoint as a whole, unless that has more digits than this model.
        """
        check_whole(self.model)
        files = self._files(self._with_source(self._value))
        write_folder(folder, files, self._coarsest_precision())

    def save_adapter(self, folder: FilePath, *, base: FilePath | None = None) -> None:
        """Write what `fit(lora=)` learned, in a small folder that peft and `from_pretrained` open.

        The folder names its `base`, by default the one in `pretrained`: a hub's name, or a local
        folder's path. That base is read, and refused unless it has the weights that were tuned.
        """
        check_whole(self.model)
        if (adapter := self._value.intact_adapter) is None:
            raise ValueError(
                "this model is not its base plus an adapter. That takes fit(lora=) on a published "
                "model, or an adapter without DoRA or biases; and no full fit, warm start on "
                "rounded weights or other change to the weights. save_pretrained writes it whole"
            )
        name, revision = (self.pretrained, self.revision) if base is None else (base, None)
        named = None
        if name is not None and name != LOCAL_FOLDER:
            named = base_of(open_folder(os.fspath(name), revision, self._access))
            check_tuned_from(named, self._read(named, "float32").model, self.model, adapter)
        files = self._files(self._with_source(self._value))
        write_adapter(folder, files, self.model, adapter, named, self._coarsest_precision())

    # What each task says for itself.

    def _check_options(self) -> None:
        check_precision(self.precision)
        check_sizes(**given(max_seq_len=self.max_seq_len))

    @property
    def _calibrates(self) -> bool:
        return False

    def _token_counts(self, texts: list[Any]) -> list[int]:
        counts: list[int] = cast(Any, self._value.tokenizer).count(texts, self.max_seq_len)
        return counts

    def _read(self, folder: Folder, precision: str) -> Value:
        raise NotImplementedError

    def _files(self, fitted: Value) -> Json:
        raise NotImplementedError

    def _adapted(self, fitted: Value, changed: set[str]) -> Value:
        """To those of its model options that have changed, but for the precision."""
        if "max_seq_len" not in changed:
            return fitted
        longest = cast(Any, fitted.model).max_seq_len
        return replace(
            fitted,
            tokenizer=cast(Any, fitted.tokenizer).cut_to(min(self.max_seq_len or longest, longest)),
        )

    # Loading

    @property
    def _value(self) -> Value:
        if self._fitted is None:
            ways = "fit or from_pretrained" if self.pretrained is None else "fit"
            raise not_fitted(f"this {type(self).__name__} is not trained yet; call {ways} first")
        return self._fitted

    def _loaded(self) -> Value:
        """The checkpoint, as the options would have it."""
        if self._calibrates:
            return self._rounded(self._published("float32"))
        return self._published(self.precision)

    def _rounded(self, fitted: Value) -> Value:
        model = copy.deepcopy(fitted.model).pack(self.precision, calibrate=self._calibrates)
        adapter = fitted.intact_adapter
        return replace(fitted, model=model, adapter=adapter and adapter.merged_into(model))

    def _adopt_trained(self, fitted: Value) -> None:
        """It is a task in float32 until it is calibrated, so an interrupt loses no training."""
        precision, calibrates = self.precision, self._calibrates
        if calibrates:
            vars(self).update(precision="float32", calibrate=False)
        self._fitted = fitted.merged(self.precision)
        if calibrates:
            self.set_params(precision=precision, calibrate=True)

    def _published(self, precision: str) -> Value:
        self._check_options()
        if self.pretrained is None:
            raise ValueError(f"this {type(self).__name__} needs a checkpoint; see from_pretrained")
        if self.pretrained == LOCAL_FOLDER:
            raise ValueError(
                "this needs the folder that the model began as, whose path is not saved; name it "
                "by set_params(pretrained=folder), or go on from the present weights with "
                "warm_start=True"
            )
        folder = open_folder(os.fspath(self.pretrained), self.revision, self._access)
        hub_name = None if folder.is_local else self.pretrained
        fitted = replace(self._read(folder, precision), is_published=True, hub_name=hub_name)
        if isinstance(folder, AdapterFolder):
            return replace(fitted, adapter=folder.merged_into(fitted.model))
        return fitted

    def _with_source(self, fitted: Value) -> Value:
        """The checkpoint is read again if its settings were not kept."""
        if not fitted.source and self.pretrained is not None:
            published = self._published(self.precision)
            if block_shapes(published.model) == block_shapes(fitted.model):
                return replace(fitted, source=published.source)
        if not fitted.source:
            raise ValueError(
                "this is for a model that began as a published one; for any other, use save"
            )
        return fitted

    def _refitted(self, fitted: Value, changed: set[str], precision: str) -> Value:
        """`fitted`, which is in that precision, as this task's options would have it."""
        self._check_options()
        rounds = bool(changed & {"precision", "calibrate"})
        needs_checkpoint = (rounds and precision != "float32") or any(
            name in ("pretrained", "revision") or getattr(self, name) is None for name in changed
        )
        if fitted.is_published and needs_checkpoint and self.pretrained not in (None, LOCAL_FOLDER):
            return self._loaded()
        if nn.PRECISIONS.index(self.precision) < nn.PRECISIONS.index(precision):
            raise ValueError(
                f"precision cannot become {self.precision}: the weights were rounded to "
                f"{precision}, and their other digits are gone; load an unrounded model, or make "
                f"a new {type(self).__name__} to train afresh"
            )
        if rounds:
            fitted = self._rounded(fitted)
        fitted = replace(fitted, is_published=fitted.is_published and self.pretrained is not None)
        return self._adapted(fitted, changed)

    # Saving and copying

    def _coarsest_precision(self) -> str:
        weights = (parameter.stored for parameter in self.model.parameters().values())
        held = {self.precision, *(getattr(each, "precision", None) for each in weights)}
        return next(name for name in reversed(nn.PRECISIONS) if name in held)

    def _description(self, fitted: Value) -> Json:
        params = self.get_params()
        if isinstance(params.get("class_weight"), Mapping):  # perhaps a Counter
            params["class_weight"] = dict(params["class_weight"])
        if not hasattr(params.get("seed"), "__index__"):  # a generator's state is not kept
            params.pop("seed", None)
        params.pop("cache_bytes", None)  # which suits a machine, not a model
        params["pretrained"] = self._saved_name(fitted)
        params = {name: encode(value) for name, value in params.items()}
        decode(list(params.values()))  # refuses now what could not be loaded later
        return name_of(type(self)) | {"params": params, "fitted": fitted.to_json()}

    def _saved_name(self, fitted: Value) -> str | None:
        return self.pretrained if self.pretrained in (None, fitted.hub_name) else LOCAL_FOLDER

    def _restore(self, model: Module, saved: Json, tensors: Mapping[str, Matrix]) -> Value:
        if not isinstance(model, Model):
            raise ValueError(f"a {type(self).__name__} cannot use a {type(model).__name__}")
        history = History(saved["history"]["history"])
        history.best_epoch = saved["history"]["best_epoch"]
        tokenizer = restored_tokenizer(saved["tokenizer"], saved["source"], model)
        adapter = Adapter.restored(saved["adapter"], tensors) if saved.get("adapter") else None
        parts = {"history": history, "tokenizer": tokenizer, "adapter": adapter}
        return cast(Value, self._FITTED(**saved | parts, model=model))

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._MODEL_OPTIONS and self._fitted is not None:
            self.set_params(**{name: value})
        if name == "_fitted":  # they would keep the old model alive
            for cache in self._CACHES:
                vars(self).pop(cache, None)
        super().__setattr__(name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_clone__(self: Same) -> Same:
        clone = type(self)(**copy.deepcopy(self.get_params()))
        kept = vars(self).keys() & {"_access", "_metadata_request", "_sklearn_output_config"}
        vars(clone).update({name: copy.deepcopy(vars(self)[name]) for name in kept})
        return clone

    def __copy__(self: Same) -> Same:
        duplicate = object.__new__(type(self))
        vars(duplicate).update({n: each for n, each in vars(self).items() if n not in self._CACHES})
        return duplicate

    def __deepcopy__(self: Same, memo: dict[int, object]) -> Same:
        duplicate = copy.copy(self)
        vars(duplicate).update(copy.deepcopy(vars(duplicate), memo))
        return duplicate

    def __getstate__(self) -> Json:
        """Only a task with no model keeps its paths: a worker process has yet to load it."""
        hidden, fitted = ("_fitted", "_access", *self._CACHES), self._fitted
        state: Json = {"attributes": {n: each for n, each in vars(self).items() if n not in hidden}}
        state["access"] = None if fitted else self._access.cache_dir, self._access.local_files_only
        if fitted:
            state["attributes"]["pretrained"] = self._saved_name(fitted)
            state |= {
                "model": fitted.model,
                "fitted": fitted.to_json(),
                "tensors": fitted.tensors(),
            }
        return migrations.stamped(state)

    def __setstate__(self, state: Json) -> None:
        state = migrations.task_state(state)
        vars(self).update(state["attributes"], _access=Access(*state["access"]))
        if "model" in state:
            self._fitted = self._restore(state["model"], state["fitted"], state.get("tensors", {}))
        self.set_params(**state.get("pending", {}))


def finite(output: Matrix) -> Matrix:
    """A model's output, which would otherwise pass for an answer."""
    if not math.isfinite(output.sum()):
        raise FloatingPointError(
            "the model gives NaN or infinity. After training, the usual cause is a learning rate "
            "that was too high"
        )
    return output
