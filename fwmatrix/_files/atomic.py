"""Replacing a file in one step."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A new file beside `path`, which takes its place if the block ends without an error."""
    target = Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not target.is_file():  # renaming would destroy a device or a pipe
        raise OSError(f"cannot write {os.fspath(path)}: it is not a regular file")
    draft = target.with_name(f".{target.name[:32]}.{os.urandom(6).hex()}.tmp")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        # The old file's permissions, or the usual ones: a writer may have narrowed them.
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
