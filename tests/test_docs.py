"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {p: p.read_text("utf-8") for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {p.name: re.findall(r"^```python\n(.*?)^```", t, re.M | re.S) for p, t in PAGES.items()}


def marked(name):
    downloads = "from_pretrained" in "".join(EXAMPLES[name])
    return pytest.param(name, marks=[pytest.mark.download] * downloads)


@pytest.mark.parametrize("name", [marked(name) for name, blocks in EXAMPLES.items() if blocks])
def test_a_page_runs_from_top_to_bottom(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    (tmp_path / "page.py").write_text("\n".join(EXAMPLES[name]), "utf-8")
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize("count", [1, pytest.param(None, marks=pytest.mark.download)])
def test_the_commands(count, tmp_path, monkeypatch):
    """Only the first block needs no published model."""
    blocks = re.findall(r"^```bash\n(.*?)^```", PAGES[ROOT / "docs/command-line.md"], re.M | re.S)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    command = ["bash", "-ec", "".join(blocks[:count])]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0 and "\nbilling\n" in run.stdout, run.stderr


def test_links_and_the_table_of_pages():
    for page, text in PAGES.items():
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
        assert page.name in "README.md index.md" + PAGES[ROOT / "docs/index.md"]
