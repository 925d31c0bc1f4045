"""Time fwmatrix beside its peers, with the same threads, and print a Markdown table.

Usage: python benchmarks/speed.py [--rounds N] [--chart FILE] [GROUP ...]

Each group has a process of its own, so that one group's peers, with their threads and their
garbage, cannot slow another's. "Of the limit" is the share of what the hardware allows for a row's
products, or for reading its weights. The group keras needs KERAS_PYTHON, an interpreter that has
TensorFlow 2.17 and matplotlib.
"""

import argparse
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from timing import HEADER, Result, Row, measure

# Where these are set, NumPy runs below its best. They count only before it is imported.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)


def run(group: Callable[[], Iterator[Row]], rounds: int) -> list[Result]:
    from threadpoolctl import threadpool_limits

    import fwmatrix

    threadpool_limits(fwmatrix.get_num_threads())
    results, ratios = [], defaultdict(list)
    for row in group():
        results.append(measure(row, rounds))
        print(results[-1].line, flush=True)
        if row.mean:
            ratios[row.mean].append(results[-1].ratio)
    for mean, found in ratios.items():
        print(mean.line(found), flush=True)
    return results


def main() -> None:
    import algebra_rows as algebra
    import inference_rows as inference
    import llama_rows as llama
    import scaling_rows as scaling
    import training_rows as training
    import transformers_rows as against
    from guessing_rows import guessing
    from limits import limits
    from numerical_rows import numerical

    import fwmatrix

    functions = [algebra.tiny, algebra.products, algebra.kernels, algebra.gradients]
    functions += [training.steps]
    functions += [inference.encoding, inference.generating, inference.starting, training.keras]
    functions += [llama.llama, llama.larger_llama, llama.batches, llama.widths, guessing]
    functions += [against.chatting, against.reranking, against.long_encoding, against.adapting]
    functions += [algebra.awkward, algebra.layouts, algebra.solving, numerical, algebra.files]
    functions += [algebra.importing, scaling.threads, scaling.sharing]
    groups = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="an SVG file for the headline rows")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {min(unknown)}; choose from {', '.join(groups)}")

    fwmatrix.show_config()
    print(f"{limits()}\n\n{HEADER}", flush=True)
    results = []
    for name in options.groups or groups:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            results += process.submit(run, groups[name], options.rounds).result()
    if options.chart:
        from chart import draw

        draw(results, options.chart)


if __name__ == "__main__":
    main()
