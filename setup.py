"""Builds the extensions. FWMATRIX_CHECKED=1 makes the build that .ci/checked tests."""

import os
import platform
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from Cython.Compiler import Options
from setuptools import Extension, setup

CHECKED = os.environ.get("FWMATRIX_CHECKED") == "1"
TARGET = sysconfig.get_platform()
JOBS = min(os.cpu_count() or 1, 8)

# Every Matrix holds two memoryviews, and kernels take them by value. This halves their size.
Options.buffer_max_dims = 4

# No -march=native, so that a wheel runs on an older processor; no -ffast-math, which would change
# results and the process's floating-point mode.
FLAGS = ["-O2", "-g0", "-ftree-vectorize", "-fno-math-errno", "-fvisibility=hidden"]
LEVELS: dict[str, list[str]] = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    LEVELS["avx2"] = ["-mavx2", "-mfma"]
    LEVELS["avx512"] = LEVELS["avx2"] + [f"-mavx512{part}" for part in ("f", "dq", "bw", "vl")]
    LEVELS["avx512"] += ["-mprefer-vector-width=512"]
    LEVELS["avx512vnni"] = LEVELS["avx512"] + ["-mavx512vnni"]
elif platform.machine().lower() in ("aarch64", "arm64"):
    LEVELS["dotprod"] = ["-march=armv8.2-a+dotprod"]

LINK_FLAGS, COMPILER = ["-pthread"], {}
if TARGET.startswith("win"):  # MSVC has no vector extensions, so this takes MinGW-w64's GCC
    # Windows aligns the stack to 16 bytes, and GCC spills wider vectors as if it had done more.
    FLAGS += ["-DMS_WIN64", "-fwrapv", "-Wa,-muse-unaligned-vector-move"]
    LINK_FLAGS, COMPILER = ["-static", "-s"], {"compiler": "mingw32"}

SANITIZERS = []
if CHECKED:
    SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=undefined"]
    FLAGS += [*SANITIZERS, "-O1", "-g1", "-DFW_CHECKED", "-DFW_PORTABLE_AVX512"]
    if "avx512" in LEVELS:
        LEVELS["avx512"] = LEVELS["avx512vnni"] = ["-Wno-psabi"]


def files(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("fwmatrix").glob(pattern))


def extension(source: str, extra_sources: list[str]) -> Extension:
    return Extension(
        source.rpartition(".")[0].replace("/", "."),
        [source, *extra_sources],
        include_dirs=[".", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        depends=files("**/*.h") if extra_sources else ["fwmatrix/_simd/table.h"],
        extra_compile_args=[*FLAGS, *["-O0"] * CHECKED, "-Wno-unused-function"],
        extra_link_args=[*SANITIZERS, *LINK_FLAGS],
    )


# The runtime alone links the C. One more module holds the memoryview code that all of them need.
RUNTIME = "fwmatrix/_runtime/core.pyx"
RUNTIME_C = files("_runtime/*.c")
SHARED = extension("fwmatrix/_memoryviews.c", [])

setup(
    libraries=[
        (
            f"fw_{level}",
            {
                "sources": files(f"_simd/levels/{level}_*.c"),
                "obj_deps": {"": files("_simd/*.h")},
                "cflags": [*FLAGS, "-std=c11", "-ffp-contract=fast", *flags],
            },
        )
        for level, flags in LEVELS.items()
    ],
    ext_modules=cythonize(
        [SHARED]
        + [extension(source, RUNTIME_C * (source == RUNTIME)) for source in files("**/*.pyx")],
        build_dir="build/checked" if CHECKED else "build/cython",
        shared_utility_qualified_name=SHARED.name,
        compiler_directives={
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
        },
    ),
    options={"build_clib": COMPILER, "build_ext": {"parallel": JOBS, **COMPILER}},
)
