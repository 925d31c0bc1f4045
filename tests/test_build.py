"""What setup.py decides: the architecture, the instruction sets, and what an object depends on."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[1]
X86 = ["baseline", "avx2", "avx512", "avx512vnni"]
ARM = ["baseline", "dotprod"]


@pytest.fixture(scope="module")
def build():
    pytest.importorskip("setuptools")
    return SimpleNamespace(**runpy.run_path(str(ROOT / "setup.py")))


@pytest.mark.parametrize(
    ("python", "machine", "asked", "wheel", "levels"),
    [
        ("macosx-10.13-universal2", "arm64", "", "macosx-11.0-arm64", ARM),
        ("macosx-10.13-universal2", "x86_64", "", "macosx-10.13-x86_64", X86),
        ("macosx-10.13-universal2", "arm64", "-arch x86_64", "macosx-10.13-x86_64", X86),
        ("macosx-10.13-universal2", "x86_64", " -arch  arm64", "macosx-11.0-arm64", ARM),
        ("macosx-14.0-arm64", "arm64", "", "macosx-14.0-arm64", ARM),
        ("macosx-11.0-arm64", "x86_64", "", "macosx-11.0-arm64", ARM),
    ],
)
def test_macos_builds_for_one_architecture(build, python, machine, asked, wheel, levels):
    settings = build.macos_settings(python, machine, {"ARCHFLAGS": asked} if asked else {})
    arch = wheel.rpartition("-")[2]
    assert settings == {"ARCHFLAGS": f"-arch {arch}", "_PYTHON_HOST_PLATFORM": wheel}
    assert list(build.simd_levels(wheel)) == levels


def test_two_architectures_are_refused(build):
    both = {"ARCHFLAGS": "-arch arm64 -arch x86_64"}
    with pytest.raises(SystemExit, match="one architecture"):
        build.macos_settings("macosx-10.13-universal2", "arm64", both)


@pytest.mark.parametrize(
    ("target", "levels"),
    [
        ("linux-x86_64", X86),
        ("win-amd64", X86),
        ("linux-aarch64", ARM),
        ("linux-riscv64", ["baseline"]),
    ],
)
def test_elsewhere_the_target_alone_chooses_the_levels(build, target, levels):
    assert build.macos_settings(target, "arm64", {"ARCHFLAGS": "-arch arm64"}) == {}
    assert list(build.simd_levels(target)) == levels


def test_an_object_depends_on_all_that_its_source_reaches(build, tmp_path, monkeypatch):
    reached = {
        "a/module.pyx": 'include "../b/part.pxi"\nfrom b cimport one, two as x\ncimport b.three',
        "a/module.pxd": "from b.four cimport Thing\nfrom ..b cimport five",
        "a/sibling.pxd": "",
        "b/part.pxi": "from b cimport (\n    six,\n    seven,\n)\nfrom . cimport sibling",
        "b/one.pxd": 'cdef extern from "c/first.h":\ncdef extern from "Python.h":',
        **{f"b/{name}.pxd": "" for name in ("two", "three", "four", "five", "six", "seven")},
        "c/first.h": '#include <math.h>\n#include "second.h"',
        "c/second.h": '#include "../c/first.h"',
    }
    for name, text in (reached | {"b/one.pyx": "", "b/unused.pxd": "", "c/unused.h": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    assert build.inputs_of("a/module.pyx") == {Path(name).resolve() for name in reached}
