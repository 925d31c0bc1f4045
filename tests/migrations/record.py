"""python tests/migrations/record.py NAME

Writes the records that the folder NAME lacks, with the code that is imported, and never changes
one that is there. Run it at a release, with that release's name.
"""

import json
import os
import pickle
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from kinds import JOBS, PICKLED, SAVED, first_move, history_of, watching_steps
from publish import CHECKPOINTS, publish

import transformer

HERE = Path(__file__).resolve().parent


def write_saved(kind, path):
    made = kind.make()
    made.save(path)
    return kind.outputs(made)


def write_pickle(kind, path):
    made = kind.make()
    path.write_bytes(pickle.dumps(made, kind.protocol))
    return kind.outputs(made)


def write_unfinished(job, path):
    """Stops the job in the middle of the first epoch of its second half."""
    with watching_steps() as steps:
        epochs = len(history_of(job.fit())["loss"])
    in_an_epoch, epochs_done = len(steps) // epochs, epochs // 2
    assert in_an_epoch > 1, "an epoch of one step has no middle"
    stop_at = epochs_done * in_an_epoch + in_an_epoch // 2
    with watching_steps(stop_at) as stopped, suppress(KeyboardInterrupt):
        job.fit(checkpoint=path)
    resumed = job.fit(checkpoint=shutil.copy(path, "resumed.safetensors"))
    history = history_of(resumed)
    return {
        "loaded": job.outputs(transformer.load(path)),
        "optimizer": stopped[-1].optimizer,
        "squared_weights": stopped[-1].weights,
        "first_move": first_move(job, shutil.copy(path, "moved.safetensors")),
        "steps_done": stop_at,
        "steps": len(steps),
        "epochs_done": epochs_done,
        "epochs": epochs,
        "history_done": {name: values[:epochs_done] for name, values in history.items()},
        "final_loss": history["loss"],
        "best_epoch": getattr(resumed, "best_epoch", None),
    }


def record(folder):
    writers = {f"{n}.safetensors": partial(write_saved, kind) for n, kind in SAVED.items()}
    writers |= {f"pickles/{n}.pickle": partial(write_pickle, kind) for n, kind in PICKLED.items()}
    writers |= {f"unfinished/{n}.safetensors": partial(write_unfinished, JOBS[n]) for n in JOBS}
    index = folder / "outputs.json"
    if folder.exists() and not index.exists():
        sys.exit(f"{folder.name} has no outputs.json, so this script did not write it")
    outputs = json.loads(index.read_text("utf-8")) if index.exists() else {}
    for name, write in writers.items():
        if not (folder / name).exists():
            draft = Path(Path(name).name)  # so that a failure leaves no record without outputs
            outputs[name] = write(draft)
            lines = [f"{json.dumps(key)}: {json.dumps(outputs[key])}" for key in sorted(outputs)]
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            index.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
            shutil.move(draft, folder / name)


def main(release):
    for name in CHECKPOINTS:
        if not (HERE / "published" / name).exists():
            publish(HERE / "published" / name)
    # A task stores its checkpoint's name, which must not be a path on this machine.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(HERE / "published", scratch, dirs_exist_ok=True))
        try:
            record(HERE / release)
        finally:
            os.chdir(HERE)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
