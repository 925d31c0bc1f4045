"""An adapter's folder in peft's layout, read as the checkpoint that it makes of its base."""

import json
from collections.abc import Callable
from pathlib import Path

import fwmatrix
from fwmatrix import Matrix, asmatrix, concatenate
from transformer.core import Contents, Json, Module, Parameter
from transformer.layers import Update

from .adapter import Adapter, digest
from .adapter_config import ADAPTER_CONFIG, ADAPTER_WEIGHTS, OWN, TASK_TYPES, WRAPPER, AdapterConfig
from .families import ENCODERS, family_of
from .family import TEXTS, TOKENS, Family, Tensor
from .folder import WEIGHTS, Folder
from .hub import Access

_TOKENIZER = "tokenizer", "special_tokens", "added_tokens", "vocab.", "merges."  # its files begin
_TEMPLATES = "chat_template", "additional_chat_templates"
_ADVICE = "merge the adapter with peft's merge_and_unload, save that model, and give its folder"

Read = Callable[[list[Tensor], tuple[int, ...]], Matrix]


def open_folder(name: str, revision: str | None = None, access: Access | None = None) -> Folder:
    """A checkpoint's or an adapter's. `family_of` refuses a folder that is both."""
    folder = Folder(name, revision, access)
    if not folder.has(ADAPTER_CONFIG) or folder.has(f"{WEIGHTS}.index.json") or folder.has(WEIGHTS):
        return folder
    return AdapterFolder(folder, access)


def base_of(folder: Folder) -> Folder:
    """An adapter's base, or a checkpoint that can be one."""
    return folder.base if isinstance(folder, AdapterFolder) else _as_base(folder)


def _as_base(folder: Folder) -> Folder:
    if not folder.has("config.json") or "model_type" not in folder.config:
        raise ValueError(
            f"{folder.name} has no config.json with a model_type, so it cannot be an adapter's base"
        )
    return folder


class AdapterFolder(Folder):
    """The weights are the base's, for `Merger` to change. Any other file is the adapter's if it has
    one. An adapter that we wrote has all that it needs, with its config.json in the metadata."""

    def __init__(self, own: Folder, access: Access | None) -> None:
        self.name, self.is_local, self._own = own.name, own.is_local, own
        self.options = AdapterConfig(own.name, own.settings(ADAPTER_CONFIG))
        self.options.check()
        self.tensors, self.notes = _read_weights(own)
        self.base = _open_base(self.options, access)
        self.path = self._holder("tokenizer.json").path
        self.source = {"config.json": self.notes.get("config") or self._config_with_head()}
        self.adapter: Adapter | None = None  # which `Merger` gives it

    def merged_into(self, model: Module) -> Adapter | None:
        """Once the model has been read. None if we could not write this adapter again."""
        if self.adapter is None:
            raise ValueError(f"{self.name} is an adapter, but its model is in a folder of its own")
        return self.adapter.merged_into(model) if self.options.is_plain else None

    def within(self, path: str) -> Folder:
        if not self._inside(path).parts:
            return self
        return self._holder(f"{path}/config.json").within(path)

    def has(self, file: str, *, surely: bool = False) -> bool:
        if file in ("config.json", ADAPTER_CONFIG):
            return self.base.has(file)
        return self._holder(file).has(file, surely=surely)

    def files_in(self, folder: str, suffix: str, usual: str) -> list[str]:
        return self._holder(folder).files_in(folder, suffix, usual)

    def sizes(self) -> list[int]:
        return super().sizes() + [tensor.size for tensor in self.tensors.values()]

    def _shards(self) -> list[Path]:
        return self.base._shards()

    def _path_of(self, file: str) -> Path:
        return self._holder(file).path / file

    def _holder(self, file: str) -> Folder:
        """A tokenizer's files go together, since some of them outrank others."""
        is_own = self.notes or self._own.has(file)
        if file.startswith(_TOKENIZER + _TEMPLATES):
            is_own = is_own or self._own.has("tokenizer_config.json")
        return self._own if is_own else self.base

    def _config_with_head(self) -> Json:
        """peft records a head only by its weights, so a new one's labels are numbers."""
        config, kind = self._holder("config.json").config, self.options.settings.get("task_type")
        head = next((head for head in (TEXTS, TOKENS) if TASK_TYPES[head] == kind), None)
        if head is None:
            return config
        family = family_of(self.base, ENCODERS)
        layers = [theirs for ours, theirs in family.names.items() if ours.startswith("projection")]
        weights = (self.tensors.get(f"{layer.lstrip('/')}.weight") for layer in reversed(layers))
        last = next((weight for weight in weights if weight is not None), None)
        config = config | {"architectures": [family.architecture + head]}
        if last is None or len(last) == len(config.get("id2label") or ()):
            return config
        outdated = "id2label", "label2id", "problem_type"
        return {k: v for k, v in config.items() if k not in outdated} | {"num_labels": len(last)}


def _read_weights(folder: Folder) -> tuple[dict[str, Matrix], Json]:
    """By their names in the model that peft wrapped, and any notes that we wrote beside them."""
    if not folder.has(ADAPTER_WEIGHTS, surely=True):
        raise FileNotFoundError(
            f"{folder.name} has no {ADAPTER_WEIGHTS}. Pickled weights, such as adapter_model.bin, "
            "can run code and are never read: if you trust them, load them with peft and call "
            "save_pretrained(folder), then give that folder"
        )
    with fwmatrix.open_matrices(folder.path / ADAPTER_WEIGHTS) as file:
        tensors = {
            name.removeprefix(WRAPPER).replace(".base_layer.", "."): asmatrix(file[name], "float32")
            for name in file
        }
        try:
            notes = json.loads(file.metadata.get(OWN, "{}"))
            return tensors, {key: dict(notes[key]) for key in ("config", "base") if notes}
        except (ValueError, LookupError, TypeError, RecursionError):
            raise ValueError(f"{folder.name}: {ADAPTER_WEIGHTS} has damaged metadata") from None


def _open_base(options: AdapterConfig, access: Access | None) -> Folder:
    name, revision = (options.settings.get(key) for key in ("base_model_name_or_path", "revision"))
    advice = f"give its name or its folder as base_model_name_or_path, in {ADAPTER_CONFIG}"
    if not name or not isinstance(name, str):
        raise ValueError(f"{options.owner} is an adapter that names no base; {advice}")
    try:
        base = Folder(name, str(revision) if revision else None, access)
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"{options.owner} is an adapter whose base is missing: {error}; {advice}"
        ) from None
    return _as_base(base)


class Merger:
    """Fills each parameter with the base's weights as the adapter changes them."""

    def __init__(self, folder: AdapterFolder, family: Family, model: Module) -> None:
        self._folder, self._prefix = folder, family.prefix
        self._unused = dict(folder.tensors)
        contents = Contents(model)
        self._names = {parameter: name for name, parameter in contents.parameters.items()}
        self._shared = tuple(f"{name}." for name in contents.ties.values())
        self._base: dict[str, str] = {}
        self._updates: list[Update] = []

    def fill(self, parameter: Parameter, tensors: list[Tensor], read: Read) -> None:
        name, shape = self._names[parameter], parameter.shape
        # peft would change only one of a tied weight's uses, so such a tensor stays unused.
        if f"{name}.".startswith(self._shared) or not any(self._key(t.name) for t in tensors):
            parameter._adopt(read(tensors, shape))
            self._base[name] = found = digest(parameter)
            if self._folder.notes.get("base", {}).get(name, found) != found:
                raise other_base(self._folder.base, name)
        else:
            parts = [self._whole(tensor, shape, read) for tensor in tensors]
            parameter._adopt(concatenate(parts, axis=-1))
        for tensor in tensors:
            module, _, kind = tensor.name.rpartition(".")
            if kind == "weight" and (key := self._key(f"{module}.lora_A.weight")):
                self._update(parameter, tensor, key.removesuffix(".lora_A.weight"))

    def finish(self) -> None:
        if self._unused:
            raise ValueError(
                f"{self._folder.name} holds {min(self._unused)}, which is not supported: it is an "
                "update to an embedding, or changes a tied weight, or has no place in this task's "
                f"model. Open it with the task that it is for, or {_ADVICE}"
            )
        self._folder.adapter = Adapter(self._base, {}, self._updates)

    def _whole(self, tensor: Tensor, shape: tuple[int, ...], read: Read) -> Matrix:
        if (key := self._key(tensor.name)) is None:
            return read([tensor], shape)
        whole = self._take(key, tensor.shape_within(shape)) + tensor.shift
        return whole.T if tensor.is_transposed else whole

    def _update(self, parameter: Parameter, tensor: Tensor, module: str) -> None:
        """W + scale (B A)^T. DoRA then gives each of its columns a length that was learned."""
        options, part = self._folder.options, parameter.value[..., tensor.columns]
        if setting := options.leaves_out(module):
            raise ValueError(
                f"{options.owner} holds an update to {module}, which its {setting} leaves out"
            )
        rank, d_in, d_out = options.rank(module), part.shape[0], part.shape[-1]
        down = self._take(f"{module}.lora_A.weight", (rank, d_in)).T
        up = self._take(f"{module}.lora_B.weight", (d_out, rank)).T * options.scale(module)
        part += down * up
        self._updates.append(Update(self._names[parameter], tensor.columns.start, down, up))
        if options.flag("use_dora", False):
            lengths = self._take(f"{module}.lora_magnitude_vector", (d_out,))
            part[...] = part.hadamard(lengths.divide(part.power(2).sum(axis=0).sqrt()))

    def _key(self, name: str) -> str | None:
        return next((key for key in (self._prefix + name, name) if key in self._unused), None)

    def _take(self, key: str, shape: tuple[int, ...]) -> Matrix:
        if (found := self._unused.pop(key, None)) is None:
            raise ValueError(f"{self._folder.name} has no {key}, so the adapter is incomplete")
        if found.shape != shape:
            raise ValueError(
                f"{self._folder.name}: {key} has shape {found.shape}, not {shape}, so it does not "
                f"fit its {ADAPTER_CONFIG} or its base, {self._folder.base.name}"
            )
        return found


def other_base(base: Folder, weight: str) -> ValueError:
    return ValueError(
        f"{base.name} is not the base that this adapter was trained on, as their {weight} differs. "
        "One of them has been changed, or this is another checkpoint or revision"
    )
