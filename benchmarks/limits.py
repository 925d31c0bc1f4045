"""What this machine can do at best, on the threads that fwmatrix uses."""

import ctypes
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fwmatrix

BYTES_A_THREAD = 1 << 28  # far beyond any cache
TRIALS = 25


class Limits(NamedTuple):
    """Each is for a second."""

    float32: float
    int8: float
    bytes: float

    def floor(self, operations: float, precision: str = "float32", read: float = 0) -> float:
        """The seconds for that arithmetic, or to read that much memory if that takes longer."""
        peak = self.float32 / 2 if precision == "float64" else getattr(self, precision)
        return max(operations / peak, read / self.bytes)

    def __str__(self) -> str:
        return (
            f"limits: {self.float32 / 1e9:.0f} GFLOP/s in float32, {self.int8 / 1e9:.0f} GOP/s in "
            f"int8, {self.bytes / 1e9:.0f} GB/s from memory"
        )


@cache
def limits() -> Limits:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/limits.so"
        subprocess.run(["cc", *flags, source, "-o", built], check=True)
        loops = ctypes.CDLL(built)
    threads = fwmatrix.get_num_threads()
    memory = np.ones((threads, BYTES_A_THREAD), np.uint8)
    rounds = [(ctypes.c_int64(20_000_000),)] * threads
    parts = [(ctypes.c_void_p(row.ctypes.data), ctypes.c_int64(row.size)) for row in memory]
    trials = [(loops.float_operations, rounds), (loops.int8_operations, rounds)]
    trials.append((loops.bytes_read, parts))
    with ThreadPoolExecutor(threads) as pool:  # in turns, so that a slow second spoils none
        rates = [[_rate(pool, *trial) for trial in trials] for _ in range(TRIALS)]
    return Limits(*np.max(rates, axis=0))


def _rate(pool: ThreadPoolExecutor, loop: Any, arguments: list[Any]) -> float:
    loop.restype, start = ctypes.c_double, time.perf_counter()
    return sum(pool.map(lambda each: loop(*each), arguments)) / (time.perf_counter() - start)
