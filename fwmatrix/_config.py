"""What this installation is running with."""

from fwmatrix._runtime import core

__version__ = "0.1.0"


def show_config() -> None:
    """Print the version, the instruction set in use, and the number of threads."""
    import platform

    import numpy

    usable = [name for name, supported in core.simd_levels().items() if supported]
    print(f"fwmatrix {__version__}, NumPy {numpy.__version__}")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    print(f"instruction set: {core.get_simd_level()} (FWMATRIX_SIMD can be {', '.join(usable)})")
    print(f"threads: {core.get_num_threads()} (FWMATRIX_NUM_THREADS)")
