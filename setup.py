"""Builds the extensions. FWMATRIX_CHECKED=1 makes the build that .ci/checked tests.

Each object file is kept in build/objects under a digest of all that it is made from, and is
compiled only if it is not there. Times of modification would not do: pip installs Cython and NumPy
afresh for each build, so their declarations are always newer than our objects.
"""

import gc
import hashlib
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


def macos_settings(target: str, machine: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that make a Python for two architectures, as python.org's is, build for one."""
    if not target.startswith("macosx"):
        return {}
    _, release, own = target.split("-")
    asked = set(re.findall(r"-arch\s+(\S+)", environment.get("ARCHFLAGS", "")))
    if len(asked) > 1:
        raise SystemExit("fwmatrix builds for one architecture at a time: name one in ARCHFLAGS")
    arch = asked.pop() if asked else own if own in ("arm64", "x86_64") else machine
    if arch == "arm64" and release.startswith("10."):
        release = "11.0"  # the first on Arm; pip refuses a wheel that names an earlier one
    return {"ARCHFLAGS": f"-arch {arch}", "_PYTHON_HOST_PLATFORM": f"macosx-{release}-{arch}"}


def simd_levels(target: str) -> dict[str, list[str]]:
    """The flags of each instruction set that is compiled for a platform such as linux-x86_64."""
    levels: dict[str, list[str]] = {"baseline": []}
    if re.search("x86_64|amd64", target):
        levels["avx2"] = ["-mavx2", "-mfma"]
        levels["avx512"] = levels["avx2"] + [f"-mavx512{part}" for part in ("f", "dq", "bw", "vl")]
        levels["avx512"] += ["-mprefer-vector-width=512"]
        levels["avx512vnni"] = levels["avx512"] + ["-mavx512vnni"]
    elif re.search("aarch64|arm64", target):
        levels["dotprod"] = ["-march=armv8.2-a+dotprod"]
    return levels


CHECKED = os.environ.get("FWMATRIX_CHECKED") == "1"
MACOS = macos_settings(sysconfig.get_platform(), platform.machine(), os.environ)
TARGET = MACOS.get("_PYTHON_HOST_PLATFORM", sysconfig.get_platform())
LEVELS = simd_levels(TARGET)
JOBS = min(os.cpu_count() or 1, 8)

# No -march=native, so that a wheel runs on an older processor; no -ffast-math, which would change
# results and the process's floating-point mode.
FLAGS = ["-O2", "-g0", "-ftree-vectorize", "-fno-math-errno", "-fvisibility=hidden"]
LEVEL_FLAGS = ["-std=c11", "-ffp-contract=fast"]
MODULE_FLAGS = ["-I.", "-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION", "-Wno-unused-function"]

LINK_FLAGS, COMPILER = ["-pthread"], {}
if TARGET.startswith("win"):  # MSVC has no vector extensions, so this takes MinGW-w64's GCC
    # Windows aligns the stack to 16 bytes, and GCC spills wider vectors as if it had done more.
    FLAGS += ["-DMS_WIN64", "-fwrapv", "-Wa,-muse-unaligned-vector-move"]
    LINK_FLAGS, COMPILER = ["-static", "-s"], {"compiler": "mingw32"}

if CHECKED:
    SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=undefined"]
    FLAGS += [*SANITIZERS, "-O1", "-g1", "-DFW_CHECKED", "-DFW_PORTABLE_AVX512"]
    MODULE_FLAGS += ["-O0"]
    LINK_FLAGS += SANITIZERS
    if "avx512" in LEVELS:
        LEVELS["avx512"] = LEVELS["avx512vnni"] = ["-Wno-psabi"]

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    # A bound function does not check the type of `self`, so Matrix.sum([1]) would crash.
    # Python's own method descriptors do, and take their signatures from the docstrings.
    "binding": False,
    "embedsignature": True,
    "embedsignature.format": "clinic",
}

# Cython writes this source itself. It holds the memoryview code that all the modules need.
SHARED = "fwmatrix/_memoryviews.c"


def files(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("fwmatrix").glob(pattern))


def module_name(source: str) -> str:
    return source.rpartition(".")[0].replace("/", ".")


def extensions() -> list[Extension]:
    """A module for each .pyx. The runtime alone links the C."""
    c = [source for level in LEVELS for source in files(f"_simd/levels/{level}_*.c")]
    c += files("_runtime/*.c")
    return [
        Extension(module_name(source), [source, *c * (source == "fwmatrix/_runtime/core.pyx")])
        for source in [SHARED, *files("**/*.pyx")]
    ]


def flags_of(source: str) -> list[str]:
    if "/_simd/levels/" in source:
        return [*FLAGS, *LEVEL_FLAGS, *LEVELS[Path(source).name.partition("_")[0]]]
    # Each new Matrix is cleared, which GCC would do by `rep stos`, at thrice the library's cost.
    return [*FLAGS, *MODULE_FLAGS, *["-fno-builtin-memset"] * source.endswith("/matrix.pyx")]


INCLUDE = re.compile(r"""(?:include|extern from)\s*["'](.+?)["']""")
CIMPORT = re.compile(r"^ *(?:from +(\.*)([\w.]*) +)?cimport +(\([^)]*|(?:\\\n|.)*)", re.MULTILINE)


def names_in(text: str) -> list[str]:
    """The relative path of each file that this C or Cython may include or cimport."""
    names = INCLUDE.findall(text)
    for dots, package, imported in CIMPORT.findall(text):
        for name in ["", *re.findall(r"[\w.]+", imported)]:
            stem = "../" * (len(dots) - 1) + f"{package}.{name}".strip(".").replace(".", "/")
            names += [f"{stem}.pxd", f"./{stem}/__init__.pxd"]
    return names


def inputs_of(source: str) -> set[Path]:
    """The project's files that a source's object is made from.

    Cython's own list leaves out headers, and the module in `from package cimport module`.
    """
    found, waiting = set(), {Path(source), Path(source).with_suffix(".pxd")}
    while waiting := {path.resolve() for path in waiting if path.is_file()} - found:
        found |= waiting
        waiting = {
            folder / name
            for path in waiting
            for name in names_in(path.read_text("utf-8"))
            for folder in (Path(), path.parent, Path(source).parent)
        }
    return found


def translate(source: str) -> str:
    """The path of a source's C, after running Cython if it needs that."""
    from Cython.Build import cythonize

    if source.endswith(".c") and source != SHARED:
        return source
    (module,) = cythonize(
        [Extension(module_name(source), [source])],
        build_dir="build/checked" if CHECKED else "build/cython",
        force=True,
        shared_utility_qualified_name=module_name(SHARED),
        compiler_directives=DIRECTIVES,
        quiet=True,
    )
    return module.sources[0]


class BuildExtensions(build_ext):
    """Compiles the sources that have no object yet, and then links every module."""

    def build_extensions(self) -> None:
        from Cython.Compiler import Options

        # Every Matrix holds two memoryviews, and kernels take them by value. This halves their
        # size. It comes first, as Cython copies it on importing the rest of its compiler.
        Options.buffer_max_dims = 4
        gc.set_threshold(200_000)  # or Cython spends a fifth of its time looking for garbage

        self.settings = self.shared_settings()
        sources = [source for module in self.extensions for source in module.sources]
        self.objects = {source: self.object_of(source) for source in sources}
        missing = [source for source in sources if self.force or not self.objects[source].exists()]
        self.compile_all(missing)

        self.remove_modules(self.build_lib)
        with ThreadPoolExecutor(self.parallel) as pool:
            list(pool.map(self.link, self.extensions))

    def shared_settings(self) -> list[object]:
        """What every object depends on, besides its own files and flags."""
        command = self.compiler.compiler_so
        return [
            Path("setup.py").read_bytes(),
            [TARGET, sys.version, version("Cython"), version("numpy")],
            [command, self.compiler.macros, subprocess.check_output([*command, "--version"])],
            [os.environ.get(name) for name in ("CPATH", "MACOSX_DEPLOYMENT_TARGET", "SDKROOT")],
        ]

    def object_of(self, source: str) -> Path:
        contents = sorted(path.read_bytes() for path in inputs_of(source))
        digest = hashlib.sha256(repr([self.settings, source, flags_of(source), contents]).encode())
        return Path("build/objects", f"{Path(source).stem}-{digest.hexdigest()[:16]}.o")

    def compile_all(self, sources: list[str]) -> None:
        """This thread runs Cython while the pool compiles, the longest jobs first."""

        def cost(source: str) -> tuple[bool, int]:
            ours = [path for path in inputs_of(source) if path.suffix in (".pyx", ".pxi")]
            return "/_simd/" in source, sum(path.stat().st_size for path in ours)

        Path("build/objects").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir="build") as folder:
            pool = ThreadPoolExecutor(self.parallel)
            try:
                jobs = [
                    pool.submit(self.compile, source, translate(source), folder)
                    for source in sorted(sources, key=cost, reverse=True)
                ]
                for job in jobs:
                    job.result()
            finally:
                pool.shutdown(cancel_futures=True)

    def compile(self, source: str, c_source: str, folder: str) -> None:
        import numpy

        print(f"compiling {source}\n", end="", flush=True)  # one write, as threads share stdout
        (built,) = self.compiler.compile(
            [c_source], folder, include_dirs=[numpy.get_include()], extra_postargs=flags_of(source)
        )
        if self.object_of(source) != self.objects[source]:
            raise SystemExit(f"{source} or a file that it needs changed meanwhile: build again")
        os.replace(built, self.objects[source])

    def link(self, module: Extension) -> None:
        self.compiler.link_shared_object(
            [str(self.objects[source]) for source in module.sources],
            self.get_ext_fullpath(module.name),
            libraries=self.get_libraries(module),
            export_symbols=self.get_export_symbols(module),
            extra_postargs=LINK_FLAGS,
            build_temp=self.build_temp,
        )

    def copy_extensions_to_source(self) -> None:
        self.remove_modules(".")
        super().copy_extensions_to_source()

    def remove_modules(self, root: str) -> None:
        """Or one whose source is gone could still be imported."""
        for path in Path(root, "fwmatrix").rglob(self.get_ext_filename("*")):
            path.unlink()


if __name__ == "__main__":
    os.environ.update(MACOS)
    setup(
        ext_modules=extensions(),
        cmdclass={"build_ext": BuildExtensions},
        options={"build_ext": {"parallel": JOBS, **COMPILER}},
    )
