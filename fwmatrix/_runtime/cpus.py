"""How many processors this process may really use."""

import math
import os
import sys
from collections.abc import Iterator
from itertools import combinations, starmap
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The processors in the affinity mask, or if less, a cgroup's quota or OMP_NUM_THREADS.

    joblib and job schedulers set the latter to give each worker its share.
    """
    allowed = _affinity() or os.cpu_count() or 1
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if share.isdecimal() and int(share) > 0:
        allowed = min(allowed, int(share))
    return min([allowed, *(math.ceil(quota) for quota in _cgroup_quotas(root))])


def _affinity() -> int:
    """How many processors are in this process's mask; or 0, where there is no telling."""
    if sys.platform == "win32":
        import ctypes

        own, system, this_process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
        ask = ctypes.windll.kernel32.GetProcessAffinityMask
        ask(this_process, ctypes.byref(own), ctypes.byref(system))
        return own.value.bit_count()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0


def _cgroup_quotas(root: Path) -> Iterator[float]:
    """The quota, in processors, of our cgroup and of each one above it."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            mount = mount if mount.exists() else mount.with_name(controllers)
        else:
            continue
        # A container may see its own group at the mount point, under the host's name for it, so
        # any run of the name's parts may be a folder there.
        parts = Path(group.lstrip("/")).parts
        runs = (parts[start:stop] for start, stop in combinations(range(len(parts) + 1), 2))
        for folder in (Path(), *starmap(Path, runs)):
            fields = " ".join(_read(mount / folder / name) for name in files).split()
            if len(fields) == 2 and fields[0].isdigit():  # "max" and "-1" mean no quota
                yield int(fields[0]) / int(fields[1])


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
