"""All that knows of older files and pickles. It turns their data into today's, and builds nothing.

Version 1 was written by two releases, of which the second added to it.
"""

from typing import Any

from . import version1_files, version1_pickles
from .version1_files import complete_weights, lost_state
from .version1_pickles import name_moved_classes

__all__ = [
    "FORMAT_VERSION",
    "complete_weights",
    "lost_state",
    "module_state",
    "name_moved_classes",
    "stamped",
    "task_state",
    "upgrade_file",
]

FORMAT_VERSION = 2
_VERSION = "_format_version"  # in a pickle's state; version 1 had none

Data = dict[str, Any]


def upgrade_file(version: str | None, sections: Data, tensors: Data) -> None:
    """In place. Bare weights have no version."""
    if _checked(version or FORMAT_VERSION) == 1:
        version1_files.upgrade(sections, tensors)


def stamped(state: Data) -> Data:
    return state | {_VERSION: FORMAT_VERSION}


def module_state(kind: type, state: Data) -> Data:
    state = dict(state)
    return version1_pickles.module(kind, state) if _checked(state.pop(_VERSION, 1)) == 1 else state


def task_state(state: Data) -> Data:
    state = dict(state)
    return version1_pickles.task(state) if _checked(state.pop(_VERSION, 1)) == 1 else state


def _checked(version: object) -> int:
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"it has format version {version}, and this fwmatrix reads up to version "
            f"{FORMAT_VERSION}; upgrade fwmatrix"
        )
    return int(str(version))
