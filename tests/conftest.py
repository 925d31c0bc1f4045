import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import fwmatrix
from fwmatrix._runtime import core

# `pytest --hypothesis-profile=deep` looks further, and at new examples each time.
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "deep", settings.get_profile("quick"), max_examples=500, derandomize=False
)
settings.register_profile("brief", settings.get_profile("quick"), max_examples=8)  # for sanitizers
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("it needs POSIX")


def seed_from(name):
    """What is drawn with no `seed=` is the same in each run, whichever tests came before."""
    fwmatrix.seed(zlib.crc32(name.encode()))


def pytest_collectstart(collector):
    seed_from(collector.nodeid)


def pytest_fixture_setup(fixturedef):
    seed_from(fixturedef.argname)


def pytest_runtest_call(item):
    seed_from(item.nodeid)


@pytest.fixture(scope="module", params=["baseline", "avx2", "avx512"])
def simd_level(request):
    """Runs a test at each instruction set. Only integer weights differ with dot products."""
    if not core.simd_levels()[request.param]:
        pytest.skip(f"no {request.param} here; .ci/checked runs that level's code anywhere")
    before = core.get_simd_level()
    core.set_simd_level(request.param)
    yield request.param
    core.set_simd_level(before)


@pytest.fixture
def set_threads():
    """fwmatrix.set_num_threads, undone after the test."""
    before = fwmatrix.get_num_threads()
    yield fwmatrix.set_num_threads
    fwmatrix.set_num_threads(before)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not at ../shared/data")
    return folder


@pytest.fixture(scope="session")
def tool_checkpoint(tmp_path_factory):
    """The folder of a tiny chat model that reasons and calls tools; see tool_model.py."""
    from tool_model import write_tuned  # which needs the text extra

    return write_tuned(tmp_path_factory.mktemp("tools"))


@pytest.fixture
def run_sample(tmp_path):
    """Runs a script of samples/ in the test's own folder."""

    def run(name, *arguments):
        command = [sys.executable, Path(__file__).parents[1] / "samples" / name, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes in the test's own folder, and gives the path."""

    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write
