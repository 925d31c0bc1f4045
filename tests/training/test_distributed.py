import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import transformer
from fwmatrix.testing import assert_close

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpiexec") and find_spec("mpi4py")), reason="needs mpiexec and mpi4py"
)
# Open MPI otherwise refuses root, and more ranks than cores.
ALLOWED = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
ALLOWED |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "FWMATRIX_NUM_THREADS": "1"}


def launch(job, ranks, folder):
    folder.mkdir(exist_ok=True)
    script = Path(__file__).with_name("distributed_jobs.py")
    command = ["mpiexec", "-n", str(ranks), sys.executable, script, job, folder]
    environment = os.environ | ALLOWED
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def weights(path):
    loaded = transformer.load(path)
    return {name: p.value for name, p in getattr(loaded, "model", loaded).parameters().items()}


def test_two_and_three_ranks_agree_with_one(tmp_path):
    runs = {ranks: launch("agree", ranks, tmp_path / str(ranks)) for ranks in (1, 2, 3)}
    for ranks, run in runs.items():
        assert run.returncode == 0, run.stderr
        assert run.stderr.count("  0% ") == 3  # a bar for each model, from rank 0 alone
        assert_close(
            *([float(n) for n in each.stdout.split()] for each in (run, runs[1])), atol=1e-9
        )
        for model in "012":
            found, expected = (weights(tmp_path / str(n) / model) for n in (ranks, 1))
            for name in expected:
                assert_close(found[name], expected[name], atol=1e-9)


def test_ranks_without_a_seed_or_on_a_clock_end_with_one_model(tmp_path):
    run = launch("unseeded", 2, tmp_path)
    assert run.returncode == 0, run.stderr
    for name in ("task", "model"):
        assert weights(tmp_path / f"{name}0") == weights(tmp_path / f"{name}1")


def test_a_rank_that_fails_ends_the_job_which_then_resumes(tmp_path):
    run = launch("failing", 2, tmp_path / "stopped")
    assert run.returncode != 0
    assert "out of cheese" in run.stderr
    for folder in ("stopped", "unbroken"):
        assert launch("resumable", 2, tmp_path / folder).returncode == 0
    assert weights(tmp_path / "stopped/job") == weights(tmp_path / "unbroken/job")


def test_ranks_with_other_data_are_refused(tmp_path):
    run = launch("other_data", 2, tmp_path)
    assert run.returncode != 0
    assert "training data differs" in run.stderr
