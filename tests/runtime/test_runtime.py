"""What is process-wide: threads, instruction sets, the environment and the storage pool."""

import os
import platform
import shutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fwmatrix
from fwmatrix import Matrix
from fwmatrix._runtime import core
from fwmatrix._runtime.cpus import usable_cpus

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_qemu = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)


def run_python(code, *, launcher=(), status=0, **variables):
    """What a new interpreter prints, with no FWMATRIX_ variables but those given."""
    environment = {key: value for key, value in os.environ.items() if "FWMATRIX_" not in key}
    environment.pop("OPENBLAS_CORETYPE", None)  # it could name a processor that qemu is not
    environment |= {f"FWMATRIX_{key}": value for key, value in variables.items()}
    result = subprocess.run(
        [*launcher, sys.executable, "-c", textwrap.dedent(code)],
        cwd=Path(fwmatrix.__file__).parents[1],
        env=environment | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == status, result.stderr
    return (result.stderr if status else result.stdout).strip()


@linux_only
def test_a_forked_child_gets_the_same_bits_from_workers_of_its_own():
    code = """
        import os, signal, threading
        from fwmatrix import Matrix

        A = Matrix.normal(512, 512, seed=0, dtype="float32")
        expected, done = A * A, threading.Event()

        def fork_and_multiply():
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(not (A * A == expected and len(os.listdir("/proc/self/task")) == 3))
            print(os.wait()[1], flush=True)

        def keep_the_pool_busy():
            while not done.is_set():
                A * A

        fork_and_multiply()
        threading.Thread(target=keep_the_pool_busy).start()
        for _ in range(3):
            fork_and_multiply()
        done.set()
        print(bool(A * A == expected))
    """
    assert run_python(code, NUM_THREADS="3").split() == ["0", "0", "0", "0", "True"]


@linux_only
def test_workers_start_only_for_large_operations():
    code = """
        import os, numpy
        before = len(os.listdir("/proc/self/task"))
        from fwmatrix import Matrix
        for n in (8, 512):
            Matrix.ones(n, n) * Matrix.ones(n, n)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(code, NUM_THREADS="3").split() == ["0", "2"]


def test_callers_at_once_each_get_their_own_answer(set_threads):
    set_threads(3)
    start = threading.Barrier(4)

    def count_right(seed):
        a, b = np.random.default_rng(seed).integers(-9, 9, (2, 150 + seed, 150 + seed)).astype("f")
        A, B, expected = Matrix(a), Matrix(b), Matrix(a @ b.T)
        start.wait()
        right = 0
        for turn in range(30):
            set_threads(1 + (turn + seed) % 4)
            right += bool(expected == A * B.T)
        return right

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(count_right, range(4))) == [30] * 4


V1 = "5:memory:/other\n4:cpu,cpuacct:/docker/abc\n3:cpuset:/\n0::/"


def v1_quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "125000 50000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        pytest.param(
            "0::/a/b:c",
            {"a/b:c/cpu.max": "200000 100000", "a/cpu.max": "400000 100000"},
            2,
            marks=pytest.mark.posix,
        ),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "400000 100000"}, 4),
        ("0::/a", {"other/cpu.max": "100000 100000"}, 64),
        (V1, v1_quota("cpu", 100000), 1),
        (V1, v1_quota("cpu/docker/abc", 200000) | v1_quota("cpu", -1), 2),
        (V1, v1_quota("cpu", -1) | v1_quota("cpu/other", 100000), 64),
        ("4:cpu:/docker/abc/job", v1_quota("cpu/job", 100000) | v1_quota("cpu", -1), 1),
        (V1, v1_quota("cpu,cpuacct/docker/abc", 300000), 3),
        (None, {}, 64),
    ],
)
def test_a_cgroup_quota_limits_the_threads(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr("fwmatrix._runtime.cpus._affinity", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == expected


def test_a_workers_share_of_the_threads(monkeypatch):
    code = "import fwmatrix; print(fwmatrix.get_num_threads())"
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (run_python(code), run_python(code, NUM_THREADS="3")) == ("1", "3")


@linux_only
def test_affinity_to_one_processor_gives_one_thread():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import fwmatrix
        print(fwmatrix.get_num_threads())
    """
    assert run_python(code) == "1"


@needs_qemu
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="qemu cannot run ASan")
def test_an_old_processor():
    code = """
        from fwmatrix import Matrix, nn
        from fwmatrix._runtime import core

        for dtype in ("float32", "float64"):
            A = Matrix.ones(70, 70, dtype=dtype)
            print((A * A.T).sum(), nn.softmax(A[:2, :32]).max(), A.log().exp().min())
        print(core.get_simd_level())
        try:
            core.set_simd_level("avx2")
        except ValueError as error:
            print(error)
    """
    assert run_python(code, launcher=["qemu-x86_64", "-cpu", "Nehalem"]).splitlines() == [
        *["343000.0 0.03125 1.0"] * 2,
        "baseline",
        "this processor lacks avx2; it has baseline",
    ]


def test_the_floating_point_mode_is_left_alone():
    code = """
        import sys
        from fwmatrix import Matrix

        print(sys.float_info.min / 2 > 0)
        halves = Matrix.ones(1000, 500) * sys.float_info.min / 2
        print(halves.min() > 0, sys.float_info.min / 2 > 0)
    """
    assert run_python(code, NUM_THREADS="2").split() == ["True"] * 3


def test_workers_follow_the_callers_floating_point_mode(set_threads):
    torch = pytest.importorskip("torch")
    set_threads(3)
    A = Matrix.ones(1000, 1000) * sys.float_info.min
    for flush in (True, False):
        try:
            if not torch.set_flush_denormal(flush):
                pytest.skip("this processor cannot flush subnormals")
            counts = {np.count_nonzero(np.asarray(A / 2).view("i8")) for _ in range(10)}
        finally:
            torch.set_flush_denormal(False)
        assert counts == {0 if flush else A.size}


SHOW = "import fwmatrix; fwmatrix.show_config()"


def test_the_environment_chooses_threads_and_instruction_set():
    shown = run_python(SHOW, NUM_THREADS=" 5 ", SIMD="Baseline")
    assert "instruction set: baseline " in shown
    assert "threads: 5 " in shown


def test_empty_variables_mean_the_defaults():
    shown = run_python(SHOW, NUM_THREADS="", SIMD="")
    best = [name for name, supported in core.simd_levels().items() if supported][-1]
    assert f"instruction set: {best} " in shown
    assert f"threads: {min(usable_cpus(), core.MAX_THREADS)} " in shown


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("NUM_THREADS", "0", "must be from 1 to"),
        ("NUM_THREADS", "two", "must be an integer"),
        ("SIMD", "sse9", "choose from baseline, avx2, avx512, avx512vnni"),
    ],
)
def test_a_bad_variable_is_an_error_at_import(name, value, cause):
    error = run_python("import fwmatrix", status=1, **{name: value}).splitlines()[-1]
    assert error.startswith(f"ImportError: FWMATRIX_{name}={value}: ")
    assert cause in error


def test_show_config(capsys, set_threads):
    set_threads(np.int64(3))
    fwmatrix.show_config()
    shown = capsys.readouterr().out
    assert f"fwmatrix {fwmatrix.__version__}, NumPy {np.__version__}" in shown
    assert f"instruction set: {core.get_simd_level()} " in shown
    assert "threads: 3 " in shown


@pytest.mark.parametrize("count", [0, -1, core.MAX_THREADS + 1, 2**32 + 1, 1.0, None])
def test_a_bad_thread_count_changes_nothing(set_threads, count):
    set_threads(2)
    with pytest.raises((ValueError, TypeError), match=r"from 1 to|integer"):
        set_threads(count)
    assert fwmatrix.get_num_threads() == 2


def test_the_pool_reuses_blocks_and_holds_no_more_than_its_cap():
    code = """
        import numpy as np
        from fwmatrix import Matrix
        from fwmatrix._runtime.core import pooled_bytes

        def address(A):
            return np.asarray(A).ctypes.data

        first = address(Matrix.ones(100, 100))
        assert pooled_bytes() >= 80_000
        assert address(Matrix.ones(99, 101)) == first
        assert first % 64 == 0

        before = pooled_bytes()
        Matrix.from_numpy(np.ones(1000))
        Matrix.ones(65 << 17)
        assert pooled_bytes() == before, "foreign memory and huge blocks are not pooled"

        blocks, held = [Matrix.ones(32 << 17) for _ in range(9)], []
        while blocks:
            blocks.pop()
            held.append(pooled_bytes())
        print(max(held))
    """
    assert 128 << 20 < int(run_python(code)) <= 256 << 20


def test_memory_that_cannot_be_had_is_a_quick_error():
    with pytest.raises(MemoryError, match=r"\(268435456, 268435456\)"):
        Matrix.ones(2**28, 2**28)
    with pytest.raises(MemoryError, match=r"\(268435456, 268435456\)"):
        Matrix.zeros(2**28, 0) * Matrix.zeros(0, 2**28)
