"""A folder with a small classifier, and the command as a function."""

import shutil
from pathlib import Path

import pytest

from transformer.commands import main

ROWS = [("good fine great", "yes"), ("poor dull bad", "no"), ("café, très bon", "sí")] * 10
PUBLISHED = Path(__file__).parents[1] / "migrations/published"


@pytest.fixture(scope="session")
def small():
    return ["--num-layers=1", "--d-model=16", "--seed=0", "--quiet"]


@pytest.fixture(scope="session")
def trained(tmp_path_factory, small):
    folder = tmp_path_factory.mktemp("commands")
    table = "text;label\r\n" + "".join(f"{text};{label}\r\n" for text, label in ROWS)
    (folder / "rows.csv").write_bytes(table.encode("utf-8-sig"))
    (folder / "latin.txt").write_bytes("très bon\n".encode("cp1252"))
    assert main(["train", "classify", f"{folder}/rows.csv", "-o", f"{folder}/model", *small]) == 0
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "work")


@pytest.fixture
def published(folder):
    """Copies a tiny checkpoint into the folder, under its short name."""
    return lambda name: shutil.copytree(PUBLISHED / f"tiny-{name}", folder / name)


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(line, *more):
        try:
            status = main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def refused(run, folder):
    """The one line of a command that fails, and leaves every file as it was."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    def refused(line, *more):
        before = contents()
        status, out, err = run(line, *more)
        assert status != 0 and out == "" and err.count("\n") == 1, (status, out, err)
        assert contents() == before
        return err

    return refused
