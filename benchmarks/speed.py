"""Time fwmatrix beside its peers, with the same threads, and print a Markdown table.

Usage: python benchmarks/speed.py [--rounds N] [GROUP ...]
"""

import argparse
import os

# Where these are set, NumPy runs below its best. They count only before it is imported.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)


def main() -> None:
    import algebra_rows as algebra
    import training_rows as training
    from threadpoolctl import threadpool_limits
    from timing import HEADER, measure

    import fwmatrix

    functions = [algebra.products, algebra.layouts, algebra.solving, algebra.files]
    functions += [algebra.importing, training.steps, training.keras, training.sharing]
    groups = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {min(unknown)}; choose from {', '.join(groups)}")

    fwmatrix.show_config()
    print(f"\n{HEADER}")
    threadpool_limits(fwmatrix.get_num_threads())
    for name in options.groups or groups:
        try:
            for row in groups[name]():
                print(measure(row, options.rounds), flush=True)
        except ModuleNotFoundError as error:
            print(f"| {name} | | {error.name} is missing | | | |")


if __name__ == "__main__":
    main()
