"""Chooses the instruction set and the number of threads, once, at import."""

import os

from fwmatrix._runtime import core
from fwmatrix._runtime.cpus import usable_cpus


def _configure() -> None:
    best = [name for name, supported in core.simd_levels().items() if supported][-1]
    level = os.environ.get("FWMATRIX_SIMD", "").strip().lower()
    threads = os.environ.get("FWMATRIX_NUM_THREADS", "").strip()
    try:
        core.set_simd_level(level or best)
    except ValueError as error:
        raise ImportError(f"FWMATRIX_SIMD={level}: {error}") from None
    try:
        if threads and not threads.isdecimal():
            raise ValueError("the number of threads must be an integer above 0")
        core.set_num_threads(int(threads) if threads else min(usable_cpus(), core.MAX_THREADS))
    except ValueError as error:
        raise ImportError(f"FWMATRIX_NUM_THREADS={threads}: {error}") from None


_configure()
