"""One call of `fit`: its seed, its checkpoint, and the processes that share it."""

import errno
import glob
import os
import shutil
import time
from pathlib import Path
from typing import Any

from fwmatrix import Generator
from transformer.core import checkpoint
from transformer.core.checks import Seed

from .fingerprint import comparable
from .processes import MpiProcesses, SingleProcess


class Job:
    """A context manager. `generator` starts the same on every rank, and as it did in the run that
    is being resumed, so whatever is split or built from it comes out the same again."""

    def __init__(
        self, seed: Seed, path: str | os.PathLike[str] | None, distributed: bool, verbose: bool
    ) -> None:
        self.started = time.monotonic()
        self.processes = MpiProcesses() if distributed else SingleProcess()
        self.path = None if path is None else Path(path)
        self.verbose = verbose and self.processes.rank == 0
        self._seed = seed

    def __enter__(self) -> "Job":
        try:
            self.generator = Generator(self._seed)
            self.saved = self.processes.from_leader(self._read)
            own = self.saved.state["root"] if self.saved else self.generator.state
            self.root = self.generator.state = self.processes.from_leader(lambda: own)
        except BaseException as error:
            self.processes.abort(error)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self.processes.abort(error)

    def check_same(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Refuses other ranks, or a checkpoint, with other settings. Returns them, with its own."""
        seed = int(self._seed.__index__()) if hasattr(self._seed, "__index__") else None  # type: ignore[union-attr]
        for rank, theirs in enumerate(self.processes.gather(settings)):
            if found := _differences(theirs, settings):
                raise ValueError(
                    f"rank {rank} has another job than rank {self.processes.rank}: {found}"
                )
        settings = settings | {"seed": seed, "processes": self.processes.size}
        theirs = self.saved.state["settings"] if self.saved else settings
        if found := _differences(*comparable(theirs, settings)):
            raise ValueError(
                f"{self.path} is the checkpoint of another job: {found}. Delete it, or give "
                "another path, to start afresh"
            )
        return settings

    def check_room(self, size: int) -> None:
        """For a checkpoint of that many bytes, and the next one beside it."""
        if self.path is None or self.processes.rank:
            return
        needed = 2 * size - (self.path.stat().st_size if self.saved else 0)
        free = shutil.disk_usage(self.path.resolve().parent).free
        if free < needed:
            cause = (
                f"checkpoints need {needed / 1e6:.1f} MB, but the disk has {free / 1e6:.1f} free"
            )
            raise OSError(errno.ENOSPC, cause, os.fspath(self.path))

    def _read(self) -> checkpoint.Unfinished | None:
        if self.path is None:
            return None
        target = self.path.resolve()
        if not target.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "there is no such folder", os.fspath(self.path))
        for draft in target.parent.glob(f".{glob.escape(target.name[:50])}.{'?' * 12}.tmp"):
            shutil.rmtree(draft, ignore_errors=True)  # of a save that was killed
        return checkpoint.load_unfinished(self.path) if self.path.exists() else None


def _differences(theirs: dict[str, Any], ours: dict[str, Any]) -> str:
    names = [name for name in ours | theirs if theirs.get(name) != ours.get(name)]
    shown = [
        f"the {name} differs" if name.endswith(("data", "vocabulary"))
        else f"{name} is {theirs.get(name)!s:.80} there and {ours.get(name)!s:.80} here"
        for name in names[:3]
    ]  # fmt: skip
    return "; ".join(shown + [f"and {len(names) - 3} more"] * (len(names) > 3))
