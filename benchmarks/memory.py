"""Peak memory in training, and how it and the time grow. Each figure is from a new Linux process.

Usage: python benchmarks/memory.py
"""

import os
import subprocess
import sys
from pathlib import Path

from training_rows import STEPS

_PROGRAM = """
import time
from training_rows import *

def megabytes(field):
    return int(next(l for l in open("/proc/self/status") if field in l).split()[1]) * 1024e-6

{}
before = megabytes("VmRSS")
times = []
for _ in range(4):
    start = time.perf_counter()
    work()
    times.append(time.perf_counter() - start)
print(megabytes("VmHWM"), megabytes("VmHWM") - before, min(times))
"""
STEP = "work = partial(model.train_step, x.tolist(), y.tolist(), Adam())"
_TORCH = "peers.torch(); work = import_module('torch_models').step_of(model, x, y, RATE)"
_GROWTH = {
    "The batch, from 32 to 320 rows of 64 tokens": (
        "model, x, y = example(Classifier, (2, 128, 4, 10000, 64, 2), (32 * {}, 64)); " + STEP
    ),
    "The data of one epoch, from 5,000 to 50,000 rows": (
        "model, x, y = example(Classifier, (2, 32, 2, 1000, 16, 2), (5000 * {}, 16))\n"
        "work = partial(model.fit, x, y, epochs=1, verbose=False)"
    ),
    "Attention and its backward, from 1,000 to 10,000 tokens": (
        "from fwmatrix import Matrix, Tape, nn\n"
        "x = Matrix.normal(1000 * {}, 384, dtype='float32')\n"
        "def work():\n"
        "    with Tape() as tape:\n"
        "        y = nn.self_attention(tape.watch(x), 4)\n"
        "    tape.gradient(y, x, y)"
    ),
}


def measure(setup: str, checkout: Path | None = None) -> list[float]:
    """The peak in MB, its rise during the work, and the seconds."""
    command = [sys.executable, "-c", _PROGRAM.format(setup)]
    env = checkout and os.environ | {"PYTHONPATH": str(checkout)}
    output = subprocess.check_output(command, cwd=Path(__file__).parent, env=env)
    return list(map(float, output.split()))


def main() -> None:
    print("| Peak memory | Ours | PyTorch | Share |\n| --- | --- | --- | --- |")
    for cls, sizes, shape, _, headline in STEPS:
        if headline:
            setup = f"model, x, y = example({cls.__name__}, {sizes}, {shape}); "
            ours, peer = (measure(setup + side)[0] for side in (STEP, _TORCH))
            print(f"| {headline} | {ours:.0f} MB | {peer:.0f} MB | {ours / peer:.0%} |", flush=True)
    lora = "from transformers_rows import *; work = {}_lora_step()[0]"
    ours, peer = (measure(lora.format(side))[0] for side in ("our", "peft"))
    print(f"| A LoRA step, against peft | {ours:.0f} MB | {peer:.0f} MB | {ours / peer:.0%} |")
    print("\n| Ten times | Memory beyond the inputs | Time |\n| --- | --- | --- |")
    for name, setup in _GROWTH.items():
        (_, small, quick), (_, large, slow) = (measure(setup.format(times)) for times in (1, 10))
        print(f"| {name} | {small:.0f} to {large:.0f} MB | {slow / quick:.1f} times |", flush=True)


if __name__ == "__main__":
    main()
