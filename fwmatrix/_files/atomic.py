"""Replacing a file in one step."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A new file beside `path`, which takes its place if the block ends without an error."""
    target = Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not target.is_file():  # renaming would destroy a device or a pipe
        raise OSError(f"cannot write {os.fspath(path)}: it is not a regular file")
    # In a folder, which also holds whatever drafts of its own a writer makes.
    folder = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
    draft = folder / "draft"
    try:
        folder.mkdir()
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        draft.touch()
        # The old file's permissions, or the usual ones: a writer may have narrowed them.
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("r+b") as written:  # Windows flushes only what is open for writing
            os.fsync(written.fileno())
        draft.chmod(mode)
        draft.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
