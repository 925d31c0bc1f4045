"""What the tasks share that put a head on a published encoder."""

from typing import Any, ClassVar

from fwmatrix import Generator
from transformer.core.checks import Seed, check_precision, check_sizes
from transformer.pretrained.encoders import load_encoder, missing_head
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import encoder_folder
from transformer.pretrained.tokenizer import restored_encoder_input
from transformer.text.encoder_input import EncoderInput
from transformer.training.data import RowBatches
from transformer.training.job import Job
from transformer.training.loop import Plan
from transformer.training.optimizers import Adam
from transformer.training.schedules import LinearDecay

from .conventions import not_fitted
from .published import Published

EPOCHS, FEWEST_STEPS = 3, 60  # a small set reaches the fewest steps by more epochs


def tuning_rate(d_model: int) -> float:
    """It falls in proportion for a model wider than MiniLM."""
    return 1e-4 * min(384 / d_model, 1)


def tuning_optimizer(rate: float, steps: int) -> Adam:
    schedule = LinearDecay(rate, steps, warmup_steps=steps // 10)
    return Adam(schedule, weight_decay=0.01, clip_norm=1.0)


class EncoderTask(Published):
    """`labels_` names the head's outputs, and is empty until there is a head."""

    labels_: list[str]
    _reader: EncoderInput
    _HEAD: ClassVar[str]  # its kind, in a checkpoint
    _PURPOSE: ClassVar[str]  # and in words
    _LIVE = (*Published._LIVE, "max_seq_len")

    def __init__(
        self,
        *,
        pretrained: str | None = None,
        revision: str | None = None,
        max_seq_len: int | None = None,
        dropout: float = 0.1,
        epochs: int | None = None,
        batch_size: int = 16,
        lr: float | None = None,
        precision: str = "float32",
        seed: Seed = None,
        verbose: bool = True,
    ) -> None:
        self.pretrained, self.revision, self.max_seq_len = pretrained, revision, max_seq_len
        self.dropout, self.epochs, self.batch_size, self.lr = dropout, epochs, batch_size, lr
        self.precision, self.seed, self.verbose = precision, seed, verbose

    def _headed_model(self) -> Any:
        model = self.model
        if not self.labels_:
            raise not_fitted(missing_head(self.pretrained, self._source, self._PURPOSE))
        return model

    def _start(self, warm_start: bool | None, job: Job, lora: int | None) -> Any:
        check_precision(self.precision)
        check_sizes(batch_size=self.batch_size)
        if (twin := self._to_train(warm_start, job, self.dropout, lora)) is None:
            raise ValueError(f"a {type(self).__name__} needs an encoder; see from_pretrained")
        return twin

    def _tune_on(
        self, twin: Any, job: Job, rows: Any, held_out: Any, epochs: Any, lora: Any, **plan: Any
    ) -> None:
        """The task takes the twin's model, input and labels. `rows` and `held_out` are (x, y)."""
        batches = RowBatches(rows[0], rows[1], self.batch_size)
        epochs = self._epochs(epochs, EPOCHS, FEWEST_STEPS, batches.count)
        rate = self._rate(tuning_rate(twin.model.d_model), lora)
        whole = Plan(
            batches=batches, epochs=epochs, shuffler=Generator(job.generator),
            held_out=held_out and RowBatches(held_out[0], held_out[1], self.batch_size),
            optimizer=tuning_optimizer(rate, epochs * batches.count), **plan,
        )  # fmt: skip
        learned = {"_model": twin.model, "_reader": twin._reader, "labels_": twin.labels_}
        self._tune(whole, job, twin, lora, **learned)

    def _apply(self, changed: set[str]) -> None:
        if self._loaded_as is None and "max_seq_len" in changed:
            longest = self._model.max_seq_len  # type: ignore[union-attr]
            check_sizes(max_seq_len=(limit := self.max_seq_len or longest))
            self._reader = self._reader.cut_to(min(limit, longest))
            changed = changed - {"max_seq_len"}
        super()._apply(changed)

    def _read(self, folder: Folder, limit: int | None = None) -> Folder:
        folder, limit = encoder_folder(folder), self.max_seq_len or limit
        found = load_encoder(folder, self.precision, self._HEAD, limit)
        self._model, self._reader, self.labels_ = found
        return folder

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"tokenizer": self._reader.to_json(), "labels": self.labels_}

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._reader = restored_encoder_input(state["tokenizer"], self._source)
        self.labels_ = list(state["labels"])
        if self.labels_ and len(self.labels_) != self.model.num_classes:
            raise ValueError("its labels do not fit its model")
