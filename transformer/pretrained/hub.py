"""Fetching a checkpoint's files by name. A mirror may serve those and not their listing."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from transformer.core import FilePath, require


@dataclass(frozen=True)
class Access:
    """How to reach the hub. The token is never saved, pickled or shown."""

    cache_dir: FilePath | None = None
    local_files_only: bool = False
    token: str | bool | None = field(default=None, repr=False)


class Repository:
    """One commit of a model on the hub. `path` is its folder in the cache.

    With no network, a file that was never asked for counts as absent, as it does for
    `transformers`, if the weights are cached. `doubtful` lists those files.
    """

    def __init__(self, name: str, revision: str | None, access: Access) -> None:
        if name.startswith((".", "~")) or os.path.isabs(name) or name.count("/") > 1:
            raise FileNotFoundError(f"there is no folder {name}")
        self._name, self._revision, self._access = name, revision, access
        self._asked: set[str] = set()
        self.doubtful: set[str] = set()
        try:
            first = self._download("config.json") or self._download("modules.json")
        except ConnectionError:
            cached = self._cached("modules.json")  # whose model may be in a folder of its own
            if not isinstance(cached, str):
                raise
            first = cached
        if first is None:
            raise FileNotFoundError(
                f"{name} has no config.json, or the hub has no such model; check the spelling"
            )
        self.path = Path(first).parent
        self._revision = self.path.name  # the commit, so that a push cannot mix two of them

    def fetch(self, file: str) -> None:
        """Bring the file into `path`, if the repository has it."""
        if file in self._asked or self._cached(file) is not None:
            return
        # The cache remembers the hub's 404, but not a mirror's.
        absence = self.path.parents[1] / ".not_served" / self.path.name / file
        try:
            if self._download(file) is None:
                with suppress(OSError):  # a cache may be read-only
                    absence.parent.mkdir(parents=True, exist_ok=True)
                    absence.touch()
        except ConnectionError:
            if not absence.exists():
                if not any(self.path.rglob("*.safetensors")):
                    raise
                self.doubtful.add(file)
        self._asked.add(file)

    def _cached(self, file: str) -> object:
        """Its path; or a mark that the hub has no such file; or None."""
        look_up = require("huggingface_hub").try_to_load_from_cache
        return look_up(self._name, file, cache_dir=self._access.cache_dir, revision=self._revision)

    def _download(self, file: str) -> str | None:
        """Its path, or None if there is no such file. A ConnectionError means no answer at all."""
        hub, errors = require("huggingface_hub"), require("huggingface_hub.errors")
        try:
            options = vars(self._access) | {"revision": self._revision}
            return str(hub.hf_hub_download(self._name, file, **options))
        except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
            raise FileNotFoundError(
                f"{self._name} is neither a folder nor a model that the hub lets you read; check "
                "the spelling, and for a private or gated model, give token= or set HF_TOKEN"
            ) from error
        except errors.RevisionNotFoundError as error:
            raise FileNotFoundError(f"{self._name} has no revision {self._revision}") from error
        except Exception as error:  # each version of the client has its own for a cut connection
            if _is_not_found(error):
                return None
            kind = ConnectionError if isinstance(error, errors.LocalEntryNotFoundError) else OSError
            raise kind(
                f"cannot download {self._name}: its {file} is not in the cache. Check the "
                f"network, or download the model elsewhere and give its folder ({error})"
            ) from error


def _is_not_found(error: BaseException | None) -> bool:
    """A mirror's 404 lacks the hub's headers, so it comes as the cause of a network error."""
    while error and getattr(getattr(error, "response", None), "status_code", None) != 404:
        error = error.__cause__
    return error is not None
