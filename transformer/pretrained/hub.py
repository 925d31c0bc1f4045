"""Fetching a checkpoint's files by name. A mirror may serve those and not their listing."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from transformer.core import FilePath, require

PATIENCE = 3  # seconds to wait for the hub's answer about a model that is cached
_ABSENT = ""
# One is in any model's folder. A sentence model's encoder may be in a folder of its own.
_FIRST_FILES = "config.json", "adapter_config.json", "modules.json"


@dataclass(frozen=True)
class Access:
    """How to reach the hub. The token is never saved, pickled or shown."""

    cache_dir: FilePath | None = None
    local_files_only: bool = False
    token: str | bool | None = field(default=None, repr=False)


class Repository:
    """One commit of a model on the hub. `path` is its folder in the cache.

    The client tries a file that is not cached six times, and a checkpoint lacks several. So once
    the weights are cached, a single request comes first, and if that fails there are no more. A
    file that was never asked for then counts as absent, as it does for `transformers`. `doubtful`
    lists those files.
    """

    def __init__(self, name: str, revision: str | None, access: Access) -> None:
        if name.startswith((".", "~")) or os.path.isabs(name) or name.count("/") > 1:
            raise FileNotFoundError(f"there is no folder {name}")
        self._name, self._revision, self._access = name, revision, access
        self._is_down = access.local_files_only
        self._asked: set[str] = set()
        self.doubtful: set[str] = set()
        firsts = map(self._cached, _FIRST_FILES)
        first = next((Path(path) for path in firsts if isinstance(path, str)), None)
        if not (first and _has_weights(first.parent)) or self._has_moved_on(first):
            try:
                found = next(filter(None, map(self._download, _FIRST_FILES)), None)
                first = Path(found) if found else None
            except ConnectionError:
                if first is None:
                    raise
        if first is None:
            raise FileNotFoundError(
                f"{name} has no config.json, or the hub has no such model; check the spelling"
            )
        self.path = first.parent
        self._revision = self.path.name  # the commit, so that a push cannot mix two of them

    def fetch(self, file: str, *, insist: bool) -> None:
        """Bring the file into `path`, if the repository has it. `insist` waits for a slow hub."""
        if file in self._asked or self._cached(file) is not None:
            return
        # The cache remembers the hub's 404, but not a mirror's.
        absence = self.path.parents[1] / ".not_served" / self.path.name / file
        is_needed = not absence.exists() and (insist or not _has_weights(self.path))
        self._asked.add(file)
        try:
            is_absent = not is_needed and self._commit_with(file) == _ABSENT
            if is_needed or not self._is_down:
                if is_absent or self._download(file) is None:
                    with suppress(OSError):  # a cache may be read-only
                        absence.parent.mkdir(parents=True, exist_ok=True)
                        absence.touch()
                return
        except ConnectionError:
            if is_needed and not _has_weights(self.path):
                raise
        if not absence.exists():
            self.doubtful.add(file)

    def listing(self, folder: str) -> list[str] | None:
        """The names in one of its folders, or None if the hub does not tell."""
        if self._is_down:
            return None
        api = require("huggingface_hub").HfApi(token=self._access.token)
        try:
            entries = api.list_repo_tree(self._name, folder, revision=self._revision)
            return [PurePosixPath(entry.path).name for entry in entries]
        except Exception as error:  # as in `_download`
            is_absent = isinstance(error, require("huggingface_hub.errors").EntryNotFoundError)
            return [] if is_absent else None

    def _has_moved_on(self, cached: Path) -> bool:
        """Whether the hub answers, and with something other than that file's commit."""
        return self._commit_with(cached.name) != cached.parent.name and not self._is_down

    def _commit_with(self, file: str) -> str | None:
        """The commit that has the file, or _ABSENT, if the hub promptly says so."""
        if self._is_down:
            return None
        hub = require("huggingface_hub")
        url = hub.hf_hub_url(self._name, file, revision=self._revision)
        try:
            found = hub.get_hf_file_metadata(url, token=self._access.token, timeout=PATIENCE)
        except Exception as error:  # as in `_download`
            self._is_down = not _has_status(error, 401, 403, 404)
            return _ABSENT if _has_status(error, 404) else None
        return str(found.commit_hash)

    def _cached(self, file: str) -> object:
        """Its path; or a mark that the hub has no such file; or None."""
        look_up = require("huggingface_hub").try_to_load_from_cache
        with suppress(ValueError):  # of a name that `_download` will refuse
            return look_up(self._name, file, self._access.cache_dir, self._revision)
        return None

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
            if _has_status(error, 404):
                return None
            kind = ConnectionError if isinstance(error, errors.LocalEntryNotFoundError) else OSError
            raise kind(
                f"cannot download {self._name}: its {file} is not in the cache. Check the "
                f"network, or download the model elsewhere and give its folder ({error})"
            ) from error


def _has_weights(snapshot: Path) -> bool:
    return any(snapshot.rglob("*.safetensors"))


def _has_status(error: BaseException | None, *codes: int) -> bool:
    """A mirror's 404 lacks the hub's headers, so it comes as the cause of a network error."""
    while error and getattr(getattr(error, "response", None), "status_code", None) not in codes:
        error = error.__cause__
    return error is not None
