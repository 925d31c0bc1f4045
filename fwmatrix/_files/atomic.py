"""The one way to write a file or a folder: a private draft of everything, then the switch."""

import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_DRAFT = ".fwmatrix-draft"


class ReadOnlyError(PermissionError, ValueError):
    """Saving would replace what is marked as read-only."""


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A private file to write, which takes the place of `path` if the block ends without an error.

    It gets the old file's mode, owner and group. A read-only file is refused, even for root.

    >>> with replacing("notes.txt") as draft:
    ...     _ = draft.write_text("whole, or not at all")
    """
    if not os.path.basename(path):  # realpath would drop the slash
        raise OSError(f"cannot write {os.fspath(path)}: it names a folder, and not a file")
    target = Path(os.path.realpath(path))  # a link stays a link
    _check_replaceable(target, path)
    with _workroom(target.parent, path) as room:
        draft = room / "new"
        draft.touch()
        usual = draft.stat().st_mode
        draft.chmod(0o600)
        yield draft
        _finish(draft, target, usual)
        draft.replace(target)


@contextmanager
def replacing_folder(
    path: str | os.PathLike[str], *, last: str, drop: Iterable[str] = ()
) -> Iterator[Path]:
    """A private folder to fill, whose files move into `path` if the block ends without an error.

    `last` names the file without which the folder cannot be loaded. The old one leaves first and
    the new one arrives last, so a process that is killed never leaves a mixture that loads.
    `drop` names further old files to remove, in order. All others stay. Names are relative to the
    folder, which is made if need be, and is never itself renamed.

    >>> with replacing_folder("model", last="config.json") as draft:
    ...     _ = (draft / "config.json").write_text("{}")
    """
    folder, first = Path(path).absolute(), [Path(name) for name in (last, *drop)]
    if outside := [name for name in first if name.anchor or ".." in name.parts]:
        raise ValueError(f"{outside[0]} is not a name within {folder}")
    with ExitStack() as on_failure:
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            on_failure.callback(_remove_if_empty, folder)
        _check_writable(folder, folder)
        with _workroom(folder, path) as room:
            (draft := room / "new").mkdir()
            yield draft
            new = sorted(file.relative_to(draft) for file in draft.rglob("*") if file.is_file())
            if first[0] not in new:
                raise ValueError(f"the draft of {folder} lacks {last}")
            new.sort(key=lambda name: name == first[0])
            with _locked(folder, wait=True):  # two saves take turns
                for name in first + new:
                    _check_replaceable(folder / name, folder / name)
                for name in new:
                    _finish(draft / name, folder / name, (draft / name).stat().st_mode)
                old = [
                    name for name in dict.fromkeys(first + new) if os.path.lexists(folder / name)
                ]
                leaving = [(folder / name, room / f"old-{i}") for i, name in enumerate(old)]
                _move_all(leaving + [(draft / name, folder / name) for name in new])
        on_failure.pop_all()


def _check_replaceable(target: Path, name: str | os.PathLike[str]) -> None:
    if target.exists():
        if not target.is_file():  # renaming would destroy a folder, a device or a pipe
            raise OSError(f"cannot write {os.fspath(name)}: it is not a regular file")
        _check_writable(target, name)


def _check_writable(target: Path, name: str | os.PathLike[str]) -> None:
    """Renaming asks nothing of a file's mode, and root may write anything."""
    if not target.stat().st_mode & 0o222 or not os.access(target, os.W_OK):
        raise ReadOnlyError(errno.EACCES, "it is read-only", os.fspath(name))


@contextmanager
def _workroom(parent: Path, name: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder that only its owner can open, which also holds a writer's own temporary files.

    It is locked while in use, so one that is not locked was left by a process that was killed.
    An error of the system's within it is given the `name` that the user knows.
    """
    try:
        for entry in os.listdir(parent) if os.access(parent, os.R_OK) else ():
            if entry.startswith(".") and entry.endswith(_DRAFT):
                with suppress(OSError):
                    _remove_if_abandoned(parent / entry)
        while True:  # another save may take it for abandoned, in the moment before it is locked
            room = Path(tempfile.mkdtemp(_DRAFT, f".{Path(name).name[:40]}.", parent))
            with ExitStack() as stack:
                stack.callback(shutil.rmtree, room, ignore_errors=True)
                with suppress(FileNotFoundError):
                    stack.enter_context(_locked(room, wait=True))
                    stack.enter_context(open(room / "in use", "wb"))  # the lock, on Windows
                if (room / "in use").exists():
                    yield room
                    return
    except OSError as error:
        if not error.errno or (error.filename and _DRAFT not in str(error.filename)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(name)) from None


def _remove_if_abandoned(room: Path) -> None:
    if sys.platform == "win32":
        (room / "in use").unlink()  # which fails while it is open
        shutil.rmtree(room)
    else:
        with _locked(room, wait=False) as is_ours:
            if is_ours:
                shutil.rmtree(room)


@contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[bool]:
    """Whether the lock was had: some file systems have none. It ends with the process."""
    with ExitStack() as stack:
        is_had = False
        if sys.platform != "win32":
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            with suppress(OSError):
                fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_had = True
        yield is_had


def _finish(draft: Path, target: Path, usual_mode: int) -> None:
    """Put the draft on the disk, with the owner, group and mode of what it replaces."""
    with draft.open("r+b") as written:  # Windows flushes only what is open for writing
        os.fsync(written.fileno())
    old = target.stat() if target.exists() else None
    mode = stat.S_IMODE(old.st_mode if old else usual_mode)
    if old and sys.platform != "win32":
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # it takes a member of the group, and for the owner, root
                os.chown(draft, owner, group)
        if draft.stat().st_gid != old.st_gid:  # then this group gets no more than anyone
            mode = mode & ~0o070 | (mode & 0o007) << 3
    draft.chmod(mode)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """In order, or after an error or Ctrl-C, not at all."""
    begun = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, destination))
            source.rename(destination)
    except BaseException:
        for source, destination in reversed(begun):
            if not os.path.lexists(source):
                destination.rename(source)
        raise


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
