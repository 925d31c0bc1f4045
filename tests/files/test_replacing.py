"""Writing a file or a folder: a private draft of everything, then the switch."""

import itertools
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import fwmatrix
from fwmatrix import Matrix, save_matrices

OLD = {"config.json": "old", "sub/weights": "old", "stale": "old", "README.md": "mine"}
NEW = {"config.json": "new", "sub/weights": "new", "more/labels": "new"}
AFTER = NEW | {"README.md": "mine"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".")}


def save_folder(folder, files=NEW):
    with fwmatrix.replacing_folder(folder, last="config.json", drop=["stale", "absent"]) as draft:
        fill(draft, files)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.posix
def test_a_draft_is_private_and_the_mode_is_kept(file):
    (path := file("old")).chmod(0o640)
    with fwmatrix.replacing(path) as draft:
        assert (mode_of(draft), mode_of(draft.parent)) == (0o600, 0o700)
        draft.write_text("new")
    assert (path.read_text(), mode_of(path)) == ("new", 0o640)


@pytest.mark.posix
def test_the_owner_and_the_group_are_kept(file, tmp_path):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(path := file("old"), 1234, 5678)
    Matrix([1]).save(path)
    save_folder(tmp_path, NEW | {path.name: "new"})
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_what_is_read_only_is_refused(tmp_path):
    fill(tmp_path, OLD | {"a.csv": "old"})
    for name in ("a.csv", "sub/weights"):
        (tmp_path / name).chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*a\.csv"):
        Matrix([1]).save(tmp_path / "a.csv")
    with pytest.raises(PermissionError, match=r"read-only.*weights"):
        save_folder(tmp_path)
    assert contents(tmp_path) == OLD | {"a.csv": "old"}


def test_the_next_save_removes_a_killed_saves_draft_but_not_a_running_ones(tmp_path):
    code = "import fwmatrix\nwith fwmatrix.replacing('a.csv') as d: print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as saving:
        saving.stdout.readline()
        Matrix([1]).save(tmp_path / "a.csv")
        assert len(os.listdir(tmp_path)) == 2
        saving.kill()
    with fwmatrix.replacing(tmp_path / "b.csv") as draft:
        Matrix([1]).save(tmp_path / "a.csv")
        draft.write_text("1")
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "b.csv"]


@pytest.mark.posix
@pytest.mark.parametrize("name", ["a.npy", "a.csv", "a.safetensors"])
def test_a_write_with_no_room_names_the_file_and_the_cause(tmp_path, name):
    import resource

    def save(matrix):
        save_matrices(path, {"w": matrix}) if name.endswith("tensors") else matrix.save(path)

    path, before = tmp_path / name, resource.getrlimit(resource.RLIMIT_FSIZE)
    save(Matrix.ones(2, 2))
    old = path.read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, before[1]))
    try:
        with pytest.raises(OSError, match="File too large") as caught:
            save(Matrix.ones(90, 90))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert caught.value.filename == str(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == ([name], old)


def test_a_folder_keeps_the_users_files_and_stays_the_same_folder(tmp_path, monkeypatch):
    fill(tmp_path, OLD | {".git/HEAD": "mine", "sub/notes": "mine"})
    monkeypatch.chdir(tmp_path)
    save_folder(".")
    assert contents(Path()) == AFTER | {"sub/notes": "mine"}
    assert [path.as_posix() for path in Path().glob(".*/*")] == [".git/HEAD"]


def test_a_new_folder_is_made_only_if_all_goes_well(tmp_path):
    with pytest.raises(ValueError, match=r"lacks config\.json"):
        save_folder(tmp_path / "new", {"weights": ""})
    assert os.listdir(tmp_path) == []
    save_folder(tmp_path / "new" / "model")
    assert contents(tmp_path / "new" / "model") == NEW


def test_nothing_outside_it_and_no_folder_within_it_is_removed(tmp_path):
    fill(tmp_path, OLD)
    with pytest.raises(OSError, match="sub: it is not a regular file"):
        save_folder(tmp_path, {"config.json": "new", "sub": "new"})
    with pytest.raises(ValueError, match="not a name within"):
        fwmatrix.replacing_folder(tmp_path / "sub", last="a", drop=["../stale"]).__enter__()
    assert contents(tmp_path) == OLD


def test_at_no_moment_is_there_a_mixture_that_loads(tmp_path, monkeypatch):
    fill(tmp_path, OLD)
    rename, seen = Path.rename, []
    monkeypatch.setattr(Path, "rename", lambda *a: (seen.append(contents(tmp_path)), rename(*a)))
    save_folder(tmp_path)
    assert len(seen) == 6 and seen[0] == OLD and contents(tmp_path) == AFTER
    assert all("config.json" not in state and "README.md" in state for state in seen[1:])


@pytest.mark.parametrize("step", range(6))
def test_ctrl_c_during_the_switch_puts_the_old_files_back(tmp_path, monkeypatch, step):
    fill(tmp_path, OLD)
    rename, steps = Path.rename, itertools.count()

    def interrupted(source, destination):
        rename(source, destination)
        if next(steps) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save_folder(tmp_path)
    assert contents(tmp_path) == OLD
