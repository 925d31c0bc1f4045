import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from types import SimpleNamespace

import pytest

import transformer
from fwmatrix import Matrix, nn
from transformer import (
    SGD,
    Adam,
    Classifier,
    CosineDecay,
    LSTMSeq2Seq,
    TextClassifier,
    TextGenerator,
    Translator,
)
from transformer.training import job, loop

X = [[1 + i % 7, 1 + i % 5, 3][: 1 + i % 3] for i in range(23)]
Y = [i % 3 for i in range(23)]
TEXTS = [
    " ".join(["no", "one", "two", "three", "four", "five", "six", "seven"][i] for i in row)
    for row in X
]
SMALL = {"d_model": 16, "num_layers": 1, "dropout": 0.2, "seed": 0, "verbose": False}


def classifier(seed=0, **options):
    return Classifier(1, 8, 2, 8, 3, 3, **{"dropout": 0.2, "seed": seed} | options)


def fit(model, x=X, y=Y, **options):
    optimizer = Adam(CosineDecay(0.03, 20, warmup_steps=3), weight_decay=0.1)
    usual = {"epochs": 4, "batch_size": 4, "optimizer": optimizer, "validation": 0.2}
    return model.fit(x, y, **usual | {"keep_best": "val_loss", "verbose": False} | options)


# Each makes a model or task, and trains it.
JOBS = {
    "classifier": (classifier, fit),
    "lstm": (
        lambda: LSTMSeq2Seq(8, 8, 6, dropout=0.2, seed=0),
        lambda m, **o: fit(
            m, X, [[1, *row, 2] for row in X], optimizer=SGD(0.1, 0.9), batch_tokens=30, **o
        ),
    ),
    "TextClassifier": (
        lambda: TextClassifier(batch_size=5, **SMALL),
        lambda t, **o: t.fit(TEXTS, Y, epochs=4, validation=0.2, **o).history_,
    ),
    "Translator": (
        lambda: Translator(batch_tokens=30, **SMALL),
        lambda t, **o: t.fit(TEXTS, TEXTS[::-1], epochs=4, validation=0.2, **o).history_,
    ),
    "TextGenerator": (
        lambda: TextGenerator(max_seq_len=8, batch_size=4, **SMALL),
        lambda t, **o: t.fit(" ".join(TEXTS), epochs=4, validation=0.2, **o).history_,
    ),
}


def weights(trained):
    model = getattr(trained, "model", trained)
    return {name: Matrix(p.stored) for name, p in model.parameters().items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.safetensors"


@pytest.fixture
def press_ctrl_c(monkeypatch):
    """Sends the signal at the n-th call, from now, of a kernel."""

    def press(kernel, n, number=signal.SIGINT):
        real, calls = getattr(nn, kernel), iter(range(n - 1, -(10**9), -1))

        def pressing(*args, **options):
            if next(calls) == 0:
                signal.raise_signal(number)
            return real(*args, **options)

        monkeypatch.setattr(nn, kernel, pressing)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's & ignores it
    yield press
    signal.signal(signal.SIGINT, before)


# In a forward, in validation or a later epoch, and as an update starts.
@pytest.mark.parametrize("moment", [("dropout", 5), ("cross_entropy", 6), ("update", 3)])
@pytest.mark.parametrize("name", JOBS)
def test_after_ctrl_c_it_is_usable_and_goes_on_to_the_same_bits(name, moment, path, press_ctrl_c):
    build, train = JOBS[name]
    expected = train(unbroken := build())
    kernel = moment[0].replace("update", "sgd_update_all" if name == "lstm" else "adam_update_all")
    for _ in range(2):
        press_ctrl_c(kernel, moment[1])
        with pytest.raises(KeyboardInterrupt):
            train(stopped := build(), checkpoint=path)
        loaded = transformer.load(path)
        assert type(loaded) is type(stopped)
        assert weights(loaded) == weights(stopped) != weights(unbroken)
    for again in (stopped, build()):  # the second finds it finished
        history = train(again, checkpoint=path)
        assert (history, history.best_epoch) == (expected, expected.best_epoch)
        assert weights(again) == weights(unbroken) == weights(transformer.load(path))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_sigterm_saves_as_ctrl_c_does(path):
    def rate(step):
        if step == 3 and signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL and not stopped:
            stopped.append(signal.raise_signal(signal.SIGTERM))
        return 0.01

    stopped = []
    with pytest.raises(SystemExit, match="143"):
        fit(first := classifier(), optimizer=Adam(rate), checkpoint=path)
    assert weights(transformer.load(path)) == weights(first) != weights(classifier())
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    fit(first, optimizer=Adam(rate), checkpoint=path)
    fit(unbroken := classifier(), optimizer=Adam(rate))
    assert weights(first) == weights(unbroken)


@pytest.mark.parametrize("name", ["TextClassifier", "Translator", "TextGenerator"])
def test_after_sigterm_a_task_is_fitted(name, path, press_ctrl_c):
    build, train = JOBS[name]
    press_ctrl_c("dropout", 5, signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        train(stopped := build(), checkpoint=path)
    assert weights(stopped) == weights(transformer.load(path))


def test_a_task_that_could_not_resume_is_refused_before_it_trains(path):
    task = TextGenerator(max_seq_len=8, **SMALL).fit("abcabc" * 9, epochs=1)
    task.model.hook, before = lambda: 0, weights(task)
    with pytest.raises(ValueError, match=r"LanguageModel\.hook"):
        task.fit("abcabc" * 9, warm_start=True, checkpoint=path)
    assert (weights(task), path.exists()) == (before, False)


def test_a_model_resumes_with_its_matrices_whatever_else_it_holds(path, press_ctrl_c):
    class Centres(transformer.Model):
        def __init__(self):
            super().__init__()
            self.linear, self.mean = transformer.Linear(2, 1, seed=0), Matrix.zeros(2)

        def forward(self, x):
            if self.training:
                self.mean, self.hook = 0.9 * self.mean + 0.1 * x.mean(axis=0), lambda: 0
            return self.linear(x - self.mean)

    x = Matrix.normal(23, 2, seed=0) + 5
    options = {"x": x, "y": x[:, 0], "loss": "mse", "keep_best": None, "seed": 0}
    fit(unbroken := Centres(), **options)
    press_ctrl_c("adam_update_all", 7)
    with pytest.raises(KeyboardInterrupt):
        fit(Centres(), checkpoint=path, **options)
    fit(resumed := Centres(), checkpoint=path, **options)
    assert resumed.predict(x) == unbroken.predict(x)


def test_a_job_without_a_seed_resumes_too(path, press_ctrl_c):
    press_ctrl_c("cross_entropy", 8)
    with pytest.raises(KeyboardInterrupt):
        fit(first := classifier(seed=None), checkpoint=path)
    copy = shutil.copy(path, path.with_name("copy"))
    assert fit(first, checkpoint=path) == fit(second := classifier(seed=None), checkpoint=copy)
    assert weights(first) == weights(second)


def test_it_saves_within_a_long_epoch(path, monkeypatch):
    def failing(step):
        if step == 3:
            raise RuntimeError("power cut")
        return 0.01

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(RuntimeError, match="power cut"):
        fit(model := classifier(), optimizer=Adam(failing), checkpoint=path)
    assert weights(transformer.load(path)) == weights(model) != weights(classifier())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda **o: fit(classifier(), epochs=5, **o), "epochs is 4 there and 5 here"),
        (lambda **o: fit(classifier(), batch_size=5, **o), "batch_size is 4 there and 5 here"),
        (lambda **o: fit(classifier(), y=Y[::-1], **o), "training data differs"),
        (lambda **o: fit(classifier(), validation=(X, Y), **o), "validation data differs"),
        (lambda **o: fit(classifier(), optimizer=Adam(0.03), **o), "optimizer.lr is CosineDecay"),
        (lambda **o: fit(classifier(), seed=3, **o), "seed is None there and 3 here"),
        (lambda **o: fit(classifier(dropout=0.3), **o), "dropout is 0.2 there and 0.3 here"),
        (lambda **o: fit(classifier(d_ff=9), **o), "d_ff"),
    ],
)
def test_another_jobs_checkpoint_is_refused_and_left_whole(path, call, message):
    fit(classifier(), checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"another job: .*{message}"):
        call(checkpoint=path)
    assert path.read_bytes() == before


def test_a_task_names_its_own_option_and_tells_renamed_labels(path):
    TextClassifier(**SMALL).fit(TEXTS, Y, epochs=1, checkpoint=path)
    with pytest.raises(ValueError, match=r"lr is None there and 0\.5 here"):
        TextClassifier(lr=0.5, **SMALL).fit(TEXTS, Y, epochs=1, checkpoint=path)
    with pytest.raises(ValueError, match=r"another job: the .*data differs"):
        TextClassifier(**SMALL).fit(TEXTS, [label + 1 for label in Y], epochs=1, checkpoint=path)


def test_what_cannot_be_written_fails_before_training(path, monkeypatch):
    model = classifier()
    with pytest.raises(FileNotFoundError, match="no such folder"):
        fit(model, checkpoint=path / "inside")
    model.save(path)
    with pytest.raises(ValueError, match="fit did not write it"):
        fit(model, checkpoint=path)
    monkeypatch.setattr(job.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match="checkpoints need"):
        fit(model, checkpoint=path.with_name("other"))
    assert weights(model) == weights(classifier())


@pytest.mark.posix
def test_a_killed_saves_draft_is_private_and_makes_room_for_the_next(tmp_path, monkeypatch):
    fit(classifier(), checkpoint=(path := tmp_path / "job"))
    path.chmod(0o600)
    dies = "sys.addaudithook(lambda e, a: e == 'os.rename' and os._exit(9))"
    code = f"import os, sys, transformer as t; m = t.load(sys.argv[1]); {dies}; m.save(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    (draft,) = set(tmp_path.iterdir()) - {path}
    assert draft.stat().st_mode & 0o077 == 0
    monkeypatch.setattr(
        job.shutil, "disk_usage", lambda _: SimpleNamespace(free=0 if draft.exists() else 10**9)
    )
    fit(classifier(), checkpoint=path)
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)


def run_job(path, prelude=""):
    code = f"""
import sys, tqdm.auto, transformer
{prelude}
model = transformer.Classifier(1, 32, 2, 3000, 3, 3, dropout=0.2, seed=0)
print(flush=True)
model.fit({X}, {Y}, epochs=int(sys.argv[2]), batch_size=2, checkpoint=sys.argv[1], verbose=False)
"""
    command = [sys.executable, "-c", code, path, os.environ.get("FWMATRIX_TEST_EPOCHS", "60")]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.posix
def test_kill_9_at_random_moments(path):
    """For a longer run, set FWMATRIX_TEST_KILLS, and FWMATRIX_TEST_EPOCHS to outlast them."""
    moments, whole, killed = random.Random(0), path.with_name("unbroken"), 0
    for _ in range(kills := int(os.environ.get("FWMATRIX_TEST_KILLS", "6"))):
        with run_job(path) as process:
            process.stdout.readline()
            time.sleep(moments.uniform(0.01, 0.08))
            process.kill()
        killed += process.returncode == -signal.SIGKILL
        if path.exists():
            assert isinstance(transformer.load(path), Classifier)
    assert killed > kills // 2
    for each in (path, whole):
        assert run_job(each).communicate()[1] == ""
    assert weights(transformer.load(path)) == weights(transformer.load(whole))
    assert sorted(path.parent.iterdir()) == [path, whole]


@pytest.mark.posix
def test_a_read_only_folder_fails_before_the_first_step():
    prelude = """
import os, safetensors.numpy
transformer.Adam.step = None
if os.getuid() == 0:  # who may write anywhere
    os.seteuid(65534)
"""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        error = run_job(f"{folder}/job", prelude).communicate()[1]
    assert error.endswith(f"PermissionError: [Errno 13] Permission denied: '{folder}/job'\n")


@pytest.mark.posix
def test_a_write_that_fails_part_of_the_way_leaves_the_old_file_whole(path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))"
    assert f"(File too large): '{path}'" in run_job(path, limit).communicate()[1]
    assert isinstance(transformer.load(path), Classifier)  # from before the moments made it larger
    assert list(path.parent.iterdir()) == [path]
