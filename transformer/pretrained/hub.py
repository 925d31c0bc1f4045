"""Fetching a checkpoint's files by name. A mirror may serve those and not their listing."""

import os
from pathlib import Path

from transformer.core.extras import require


class Repository:
    """One commit of a model on the hub. `path` is its folder in the cache."""

    def __init__(self, name: str, revision: str | None) -> None:
        if name.startswith((".", "~")) or os.path.isabs(name) or name.count("/") > 1:
            raise FileNotFoundError(f"there is no folder {name}")
        self._name, self._revision, self._was_cached = name, revision, False
        self._asked: set[str] = set()  # the cache does not remember a mirror's 404
        config = self._download("config.json")
        if config is None:
            raise FileNotFoundError(
                f"{name} has no config.json, or the hub has no such model; check the spelling"
            )
        self.path = config.parent
        self._revision = self.path.name  # the commit, so that a push cannot mix two of them
        self._was_cached = any(self.path.glob("*.safetensors"))

    def fetch(self, file: str) -> None:
        """Bring the file into `path`, if the repository has it."""
        if file in self._asked:
            return
        hub = require("huggingface_hub")
        if hub.try_to_load_from_cache(self._name, file, revision=self._revision) is None:
            self._download(file)
        self._asked.add(file)

    def _download(self, file: str) -> Path | None:
        hub, errors = require("huggingface_hub"), require("huggingface_hub.errors")
        try:
            return Path(hub.hf_hub_download(self._name, file, revision=self._revision))
        except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
            raise FileNotFoundError(
                f"{self._name} is neither a folder nor a model that the hub lets you read; check "
                "the spelling, and for a private or gated model, set HF_TOKEN"
            ) from error
        except errors.RevisionNotFoundError as error:
            raise FileNotFoundError(f"{self._name} has no revision {self._revision}") from error
        except (errors.EntryNotFoundError, OSError) as error:
            offline = isinstance(error, errors.LocalEntryNotFoundError)
            if _is_not_found(error) or (offline and self._was_cached):
                return None
            raise OSError(
                f"cannot download {self._name}: its {file} is not in the cache. Check the "
                f"network, or download the model elsewhere and give its folder ({error})"
            ) from error


def _is_not_found(error: BaseException | None) -> bool:
    """A mirror's 404 lacks the hub's headers, so it comes as the cause of a network error."""
    while error and getattr(getattr(error, "response", None), "status_code", None) != 404:
        error = error.__cause__
    return error is not None
