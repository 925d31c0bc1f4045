"""What `fit` measured."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from transformer.core import FilePath, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(Mapping[str, list[float]]):
    """A value for each epoch under "loss" and "accuracy", and with validation, "val_loss" and
    "val_accuracy"; only a cross-entropy has accuracies. `.history` is the same as a plain dict.

    `best_epoch`, counted from 0, is the one whose weights early stopping kept.
    """

    _is_for_training = True  # so a model that holds one is saved without it

    def __init__(self, history: Mapping[str, list[float]] | None = None) -> None:
        self.history = dict(history or {})
        self.best_epoch: int | None = None

    def __getitem__(self, name: str) -> list[float]:
        return self.history[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.history)

    def __len__(self) -> int:
        return len(self.history)

    def __repr__(self) -> str:
        last = "".join(f", {name}={values[-1]:.4g}" for name, values in self.items())
        return f"History(epochs={len(self.get('loss', []))}{last})"

    def plot(self, path: FilePath | None = None) -> "Figure | None":
        """Draw the loss and accuracy on the screen, or into `path` and return the Figure."""
        new = (
            require("matplotlib.figure").Figure
            if path is not None
            else require("matplotlib.pyplot").figure
        )
        figure: Figure = new(figsize=(9, 3.5), layout="constrained")
        measures = ["loss", "accuracy"] if "accuracy" in self else ["loss"]
        for place, measure in enumerate(measures, start=1):
            axes = figure.add_subplot(1, len(measures), place, xlabel="epoch", title=measure)
            for name, label in [(measure, "training"), (f"val_{measure}", "validation")]:
                if values := self.get(name):
                    axes.plot(range(1, len(values) + 1), values, marker=".", label=label)
            if self.best_epoch is not None:
                axes.axvline(self.best_epoch + 1, color="grey", linestyle=":", label="kept")
            axes.xaxis.set_major_locator(
                require("matplotlib.ticker").MaxNLocator(integer=True, min_n_ticks=1)
            )
            axes.grid(alpha=0.3)
            axes.legend()
        if path is None:
            require("matplotlib.pyplot").show()
            return None  # a notebook would show it a second time
        figure.savefig(path, dpi=120)
        return figure
