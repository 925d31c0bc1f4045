"""A checkpoint's files, from a local folder or a hub."""

import json
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import fwmatrix
from fwmatrix import Matrix

from .hub import Repository

_SMALL_FILES = [
    *("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
]


class Folder:
    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self.path = name, Path(name).expanduser()
        self._repository = None if self.path.exists() else Repository(name, revision)
        if self._repository:
            self.path = self._repository.path
        if self.path.is_file():
            raise ValueError(
                f"{name} is a file; give the folder that holds config.json, or open a file that "
                "was saved here with transformer.load"
            )
        if not self.has("config.json"):
            raise FileNotFoundError(f"{name} has no config.json, so it is not a checkpoint")
        self.config: dict[str, Any] = self.settings("config.json")
        for file in _SMALL_FILES:  # before the weights, whose presence marks a whole download
            self.has(file)

    def has(self, file: str) -> bool:
        """Whether the checkpoint has this file. One on a hub is fetched now."""
        if self._repository:
            self._repository.fetch(file)
        return (self.path / file).is_file()

    def settings(self, file: str, kind: type = dict) -> Any:
        """A JSON file's contents, which are empty if it is missing."""
        try:
            found = json.loads((self.path / file).read_bytes()) if self.has(file) else kind()
        except ValueError as error:
            raise ValueError(f"{self.name}: {file} is not valid JSON ({error})") from None
        if not isinstance(found, kind):
            raise ValueError(f"{self.name}: {file} must hold a {kind.__name__}")
        return found

    def unsupported(self, setting: str, value: Any, supported: str) -> ValueError:
        return ValueError(
            f"{self.name} has {setting} = {value!r}, but only {supported} is supported; choose "
            "another checkpoint"
        )

    @contextmanager
    def weights(self) -> Iterator[Mapping[str, Matrix]]:
        """Each is read when it is looked up."""
        with ExitStack() as stack:
            shards: list[Any] = [
                stack.enter_context(fwmatrix.open_matrices(p)) for p in self._shards()
            ]
            yield ChainMap(*shards)

    def sizes(self) -> list[int]:
        """The most weights that each file can hold."""
        return [path.stat().st_size // 2 for path in self._shards()]

    def _shards(self) -> list[Path]:
        files = ["model.safetensors"]
        if not self.has(files[0]):
            files = sorted(
                {*self.settings(f"{files[0]}.index.json").get("weight_map", {}).values()}
            )
        if not files:
            raise FileNotFoundError(
                f"{self.name} has no model.safetensors. Pickled weights, such as "
                "pytorch_model.bin, can run code and are never read: if you trust them, load them "
                "with transformers and call save_pretrained(folder), then give that folder"
            )
        names = [Path(file).name for file in files]
        if missing := [name for name in names if not self.has(name)]:
            raise FileNotFoundError(f"{self.name} has no {missing[0]}, which its index names")
        return [self.path / name for name in names]
