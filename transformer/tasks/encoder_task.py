"""What the tasks share that put a head on a published encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

from fwmatrix import Generator
from transformer.core import Label, Seed, check_sizes
from transformer.models.bert import Bert
from transformer.pretrained.encoders import load_encoder, missing_head, new_head
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import encoder_folder
from transformer.text.encoder_tokenizer import EncoderTokenizer
from transformer.training import (
    Adam,
    Job,
    LinearDecay,
    Model,
    Objective,
    Plan,
    RowBatches,
    Rows,
)

from .estimator import not_fitted
from .fitted import Fitted
from .trainable import Defaults, TrainableTask

FittedEncoder: TypeAlias = Fitted[Bert, EncoderTokenizer]


def tuning_rate(d_model: int) -> float:
    """It falls in proportion for a model wider than MiniLM."""
    return 1e-4 * min(384 / d_model, 1)


def tuning_optimizer(rate: float, steps: int) -> Adam:
    schedule = LinearDecay(rate, steps, warmup_steps=steps // 10)
    return Adam(schedule, weight_decay=0.01, clip_norm=1.0)


def with_new_head(
    fitted: FittedEncoder, kind: str, labels: Sequence[Label], seed: Seed
) -> FittedEncoder:
    """It changes the model, which must be a copy."""
    fitted.model.set_head(new_head(fitted.source, kind, len(labels), seed))
    return replace(fitted, labels=list(labels))


@dataclass(kw_only=True, eq=False, repr=False)
class EncoderTask(TrainableTask[FittedEncoder]):
    _HEAD: ClassVar[str]  # its kind, in a checkpoint
    _PURPOSE: ClassVar[str]  # and in words
    batch_size: int = 16

    @property
    def labels_(self) -> list[str]:
        """The names of the head's outputs; none until there is a head."""
        return list(map(str, self._value.labels))

    def _with_head(self) -> FittedEncoder:
        if not (fitted := self._value).labels:
            raise not_fitted(missing_head(self.pretrained, fitted.source, self._PURPOSE))
        return fitted

    def _required(self, base: FittedEncoder | None) -> FittedEncoder:
        if base is None:
            raise ValueError(f"a {type(self).__name__} needs an encoder; see from_pretrained")
        return base

    def _tune(
        self,
        job: Job,
        start: FittedEncoder,
        trained: Model,
        sides: Sequence[Rows | None],
        minutes: float | None,
        epochs: int | None,
        lora: int | None,
        objective: Objective,
    ) -> None:
        """`sides` has the (x, y) to train on, and None or those to validate on."""
        batches, held_out = (side and RowBatches(*side, self.batch_size) for side in sides)
        assert batches is not None
        usual = Defaults(tuning_rate(start.model.d_model), epochs=3, fewest_steps=60)
        epochs, rate = self._schedule(job, epochs, lora, usual, batches.count)
        plan = Plan(
            batches=batches, held_out=held_out, epochs=epochs, shuffler=Generator(job.generator),
            optimizer=tuning_optimizer(rate, epochs * batches.count), objective=objective,
            minutes=minutes,
        )  # fmt: skip
        self._train(job, start, plan, trained)

    def _check_options(self) -> None:
        super()._check_options()
        check_sizes(batch_size=self.batch_size)

    def _read(self, folder: Folder, precision: str, limit: int | None = None) -> FittedEncoder:
        folder = encoder_folder(folder)
        model, tokenizer, labels = load_encoder(
            folder, precision, self._HEAD, self.max_seq_len or limit
        )
        return Fitted(model=model, tokenizer=tokenizer, labels=labels, source=folder.source)
