"""One call of `fit`: its seed, its checkpoint, and the processes that share it."""

import errno
import os
import shutil
import time
from pathlib import Path
from typing import SupportsIndex, TypeVar

from fwmatrix import Generator
from transformer.core import FilePath, Json, Seed, checkpoint

from .processes import MpiProcesses, SingleProcess

Value = TypeVar("Value")


class Job:
    """A context manager. `generator` starts the same on every rank, and as it did in the run that
    is being resumed, so whatever is split or built from it comes out the same again."""

    def __init__(
        self,
        seed: Seed,
        path: FilePath | None,
        distributed: bool,
        verbose: bool,
        task: str | None = None,
    ) -> None:
        self.started = time.monotonic()
        self.processes = MpiProcesses() if distributed else SingleProcess()
        self.path = None if path is None else Path(path)
        self.verbose = verbose and self.processes.rank == 0
        self._seed, number = seed, int(seed) if isinstance(seed, SupportsIndex) else None
        self.settings: Json = {"task": task, "seed": number, "processes": self.processes.size}
        self.choices: Json = {}

    def __enter__(self) -> "Job":
        try:
            self.generator = Generator(self._seed)
            self.saved = self.processes.from_leader(self._read)
            self._earlier = self.saved.sections["training"] if self.saved else {}
            own = self._earlier.get("root", self.generator.state)
            self.root = self.generator.state = self.processes.from_leader(lambda: own)
        except BaseException as error:
            self.processes.abort(error)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self.processes.abort(error)

    @property
    def is_shared(self) -> bool:
        """With another run or another process, which must then be doing the same."""
        return self.path is not None or self.processes.size > 1

    def choose(self, name: str, given: Value | None, usual: Value) -> Value:
        """An option's value. One that was not given keeps the default that the job began with."""
        if given is not None:
            return given
        self.choices[name] = usual = self._earlier.get("choices", {}).get(name, usual)
        return usual

    def require(self, settings: Json) -> None:
        """Adds to what identifies the job, and refuses a checkpoint or a rank that differs."""
        for rank, theirs in enumerate(self.processes.gather(settings)):
            if found := _differences(theirs, settings):
                raise ValueError(
                    f"rank {rank} has another job than rank {self.processes.rank}: {found}"
                )
        self.settings |= settings
        if found := _differences(self._earlier.get("settings", {}), self.settings):
            raise ValueError(
                f"{self.path} is the checkpoint of another job: {found}. Delete it, or give "
                "another path, to start afresh"
            )

    def check_room(self, size: int) -> None:
        """For the checkpoint to grow to that many bytes, and for the next one beside it."""
        if self.path is None or self.processes.rank:
            return
        needed = 2 * size - self.path.stat().st_size
        free = shutil.disk_usage(self.path.resolve().parent).free
        if free < needed:
            cause = (
                f"checkpoints need {needed / 1e6:.1f} MB, but the disk has {free / 1e6:.1f} free"
            )
            raise OSError(errno.ENOSPC, cause, os.fspath(self.path))

    def _read(self) -> checkpoint.Checkpoint | None:
        if self.path is None:
            return None
        if not self.path.resolve().parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "there is no such folder", os.fspath(self.path))
        if not self.path.exists():
            return None
        with checkpoint.opened(self.path) as saved:
            if not {"root", "settings"} <= saved.sections.get("training", {}).keys():
                raise ValueError(
                    "fit did not write it, so it is left alone; give another checkpoint="
                )
            return saved


def _differences(theirs: Json, ours: Json) -> str:
    names = [name for name in ours if name in theirs and theirs[name] != ours[name]]
    shown = [
        f"the {name} differs" if name.endswith(("data", "structure", "pretrained"))
        else f"{name} is {theirs[name]!s:.80} there and {ours[name]!s:.80} here"
        for name in names[:3]
    ]  # fmt: skip
    return "; ".join(shown + [f"and {len(names) - 3} more"] * (len(names) > 3))
