"""A checkpoint's files, from a local folder or a hub."""

import copy
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import fwmatrix
from fwmatrix.typing import MatrixFile
from transformer.core import Json

from .config import Config
from .hub import Access, Repository

WEIGHTS = "model.safetensors"


class Folder:
    """`source` holds, by name, the files of settings that have been read. A task keeps it, for
    `save_pretrained`."""

    def __init__(self, name: str, revision: str | None = None, access: Access | None = None):
        self.name, self.path, self._prefix = name, Path(name).expanduser(), PurePosixPath()
        self.source: Json = {}
        self._repository, self.is_local = None, self.path.exists()
        if not self.is_local:
            self._repository = Repository(name, revision, access or Access())
            self.path = self._repository.path
        if self.path.is_file():
            raise ValueError(
                f"{name} is a file; give the folder that holds config.json, or open a file that "
                "was saved here with transformer.load"
            )

    def within(self, path: str) -> "Folder":
        """A folder inside this one."""
        if not self._inside(path).parts:
            return self
        inner = copy.copy(self)
        inner.name, inner.path, inner.source = f"{self.name}/{path}", self.path / path, {}
        inner._prefix = self._prefix / path
        return inner

    @property
    def config(self) -> Json:
        if not self.has("config.json"):
            raise FileNotFoundError(f"{self.name} has no config.json, so it is not a checkpoint")
        config: Json = self.settings("config.json")
        return config

    def has(self, file: str, *, surely: bool = False) -> bool:
        """Whether the checkpoint has this file. One on a hub is fetched now.

        With `surely`, it is an error if there is no telling, as the hub cannot be asked.
        """
        name = str(self._prefix / self._inside(file))
        if self._repository:
            self._repository.fetch(name, insist=surely)
            if surely and name in self._repository.doubtful:
                raise OSError(
                    f"{self.name}: the cache has no {file}, and the hub cannot be asked for it. "
                    f"Load the model once with a network; or if it has no such file, give its "
                    f"folder, {self._repository.path}"
                )
        return (self.path / file).is_file()

    def files_in(self, folder: str, suffix: str, usual: str) -> list[str]:
        """The names of those with that suffix. A hub that gives no list is asked for `usual`."""
        if self._repository:
            listed = self._repository.listing(str(self._prefix / folder))
            for name in [usual] if listed is None else listed:
                if name.endswith(suffix):
                    self.has(f"{folder}/{name}")
        return sorted(f"{folder}/{path.name}" for path in (self.path / folder).glob(f"*{suffix}"))

    def settings(self, file: str, kind: type = dict, *, surely: bool = False) -> Any:
        """A JSON file's contents, or with `str` a text file's. They are empty if it is missing."""
        if file not in self.source and self.has(file, surely=surely):
            try:
                text = self._path_of(file).read_text("utf-8-sig")
                self.source[file] = text if kind is str else json.loads(text)
            except (ValueError, RecursionError) as error:
                form = "UTF-8" if kind is str else "JSON"
                raise ValueError(f"{self.name}: {file} is not valid {form} ({error})") from None
        if not isinstance(found := self.source.get(file, kind()), kind):
            raise ValueError(f"{self.name}: {file} must hold a {kind.__name__}")
        return found

    def checked(self, settings: Json | None = None) -> Config:
        """Some of its settings; by default, those of config.json."""
        return Config(self.name, self.config if settings is None else settings)

    def unsupported(self, setting: str, value: object, supported: str) -> ValueError:
        return self.checked({}).unsupported(setting, value, supported)

    @contextmanager
    def weights(self) -> Iterator[dict[str, MatrixFile]]:
        """The open file that holds each, by its name."""
        with ExitStack() as stack:
            shards = [stack.enter_context(fwmatrix.open_matrices(p)) for p in self._shards()]
            yield {name: shard for shard in reversed(shards) for name in shard}

    def sizes(self) -> list[int]:
        """The most weights that each file can hold."""
        return [path.stat().st_size // 2 for path in self._shards()]

    def _path_of(self, file: str) -> Path:
        return self.path / file

    def _inside(self, name: object) -> PurePosixPath:
        path = PurePosixPath(str(name).replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or ":" in str(path):
            raise ValueError(f"{self.name} names {name!r}, which is outside its folder")
        return path

    def _shards(self) -> list[Path]:
        first = self.config.get("transformers_weights") or WEIGHTS
        index = first if first.endswith(".json") else f"{first}.index.json"
        names = [first]
        if first == index or not self.has(first):
            names = sorted({*self.settings(index, surely=True).get("weight_map", {}).values()})
            self.source.pop(index, None)
        if not names:
            raise FileNotFoundError(
                f"{self.name} has no {first}. Pickled weights, such as pytorch_model.bin, can run "
                "code and are never read: if you trust them, load them with transformers and call "
                "save_pretrained(folder), then give that folder"
            )
        if missing := [name for name in names if not self.has(name, surely=True)]:
            raise FileNotFoundError(f"{self.name} has no {missing[0]}, which its index names")
        return [self.path / name for name in names]


def without_paths(files: Json) -> Json:
    """Settings name the folders of whoever wrote them, which nothing that we save passes on."""

    def is_path(key: object, value: object) -> bool:
        return isinstance(value, str) and str(key).endswith(("_path", "_file", "_dir"))

    return {
        name: {key: value for key, value in file.items() if not is_path(key, value)}
        if isinstance(file, dict)
        else file
        for name, file in files.items()
    }
