"""The ways in which a TextClassifier is trained. It chooses one, and asks that all else."""

from itertools import chain, count, islice
from typing import Any

from fwmatrix import Generator
from transformer.core import Parameter
from transformer.models.bert import Bert
from transformer.models.encoder import Transformer
from transformer.models.long_texts import LinearProbe, WholeTexts
from transformer.training import Adam, LinearDecay, RowBatches

from .classifier_heads import Examples, has_prototypes, last_layer, set_prototypes
from .encoder_task import tuning_optimizer, tuning_rate
from .fitted_classifier import FittedClassifier
from .prototypes import Sharpness
from .trainable import Defaults

# The share of their calibrated scale at which prototypes tune an encoder. At the whole of it the
# training texts are right at once, and tuning lost up to six points where this gains up to five.
TUNING_SHARE = 0.25


class FromScratch:
    """A small transformer over bags of n-grams. More epochs only teach it the texts by heart."""

    margin = 0.5  # see `labels.margins`

    def defaults(self, examples: Examples, batches: int) -> Defaults:
        return Defaults(1e-3, epochs=3, fewest_steps=150)

    def optimizer(self, rate: float, steps: int, weights: list[float] | None) -> Adam:
        """A rare feature's momentum would be long stale."""
        return Adam(LinearDecay(rate, steps, warmup_steps=steps // 10), beta1=0.0)

    def trained_part(
        self, start: FittedClassifier, rows: list[Any]
    ) -> tuple[WholeTexts, list[Any]]:
        """With the rows that it takes."""
        return start.reader, rows

    def start_head(self, start: FittedClassifier, examples: Examples) -> None:
        """Give a new head its first weights, if random ones will not do."""

    def finish_head(self, start: FittedClassifier, examples: Examples) -> None:
        """Give a new head its last weights, if training does not."""


class FineTuning(FromScratch):
    """All of a published encoder, under a new head."""

    def defaults(self, examples: Examples, batches: int) -> Defaults:
        return Defaults(tuning_rate(examples.part.encoder.d_model), epochs=2, fewest_steps=60)

    def optimizer(self, rate: float, steps: int, weights: list[float] | None) -> Adam:
        return tuning_optimizer(rate, steps)

    def trained_part(
        self, start: FittedClassifier, rows: list[Any]
    ) -> tuple[WholeTexts, list[Any]]:
        body = _body(start.model)
        if not any(parameter.trainable for parameter in body):
            for parameter in body:  # which a linear probe froze
                parameter.trainable = True
        return start.reader, rows

    def start_head(self, start: FittedClassifier, examples: Examples) -> None:
        """A head for peaks is first trained alone. At an encoder's rate it would stay random, and
        so would the spans that the encoder learned from."""
        if not start.span:
            return
        (x, y, weights), method, head = examples.data, LinearProbing(), last_layer(start.model)
        probe = LinearProbe(start.model, list(x), span=start.span)
        batches = RowBatches(list(enumerate(x)), y, 32, weights=weights)
        usual = method.defaults(examples, batches.count)
        optimizer = method.optimizer(usual.lr, usual.fewest_steps, weights)
        epochs = chain.from_iterable(batches.epoch(Generator(epoch)) for epoch in count())
        for rows, targets, own_weights in islice(epochs, usual.fewest_steps):
            probe._add_gradients(rows, targets, examples.objective, own_weights)
            optimizer.step(head)
            head.zero_grad()


class Refining(FineTuning):
    """All of a published encoder, under a head that is good from the start: one of prototypes, or
    an NLI model's own. The fewer the texts, the fewer the steps."""

    def defaults(self, examples: Examples, batches: int) -> Defaults:
        steps = min(5 * batches, 60)
        return Defaults(tuning_rate(examples.part.encoder.d_model), epochs=2, fewest_steps=steps)


class PrototypeTuning(Refining):
    """The encoder learns to bring each text near its prototype, and those are then made again."""

    def trained_part(
        self, start: FittedClassifier, rows: list[Any]
    ) -> tuple[WholeTexts, list[Any]]:
        """Few texts teach the table of tokens little, and it may hold most of the weights."""
        found = super().trained_part(start, rows)
        for parameter in start.model.embedding.parameters().values():
            parameter.trainable = False
        return found

    def start_head(self, start: FittedClassifier, examples: Examples) -> None:
        set_prototypes(start, examples, Sharpness(0.0, TUNING_SHARE))

    def finish_head(self, start: FittedClassifier, examples: Examples) -> None:
        """A text that was trained on passes for a held-out one, so its label is smoothed."""
        set_prototypes(start, examples, Sharpness(examples.objective.label_smoothing))


class LinearProbing(FromScratch):
    """Only a head, on a frozen encoder's vectors, which are computed once."""

    margin = 0.25

    def defaults(self, examples: Examples, batches: int) -> Defaults:
        return Defaults(1e-2, epochs=10, fewest_steps=500)

    def optimizer(self, rate: float, steps: int, weights: list[float] | None) -> Adam:
        """Uneven weights leave fewer texts that count, and a head would fit their noise."""
        optimizer = tuning_optimizer(rate, steps)
        if weights:
            added_variance = (sum(w**2 for w in weights) - len(weights)) / len(weights) ** 2
            optimizer.weight_decay += min(400 * max(added_variance, 0), 3)
        return optimizer

    def trained_part(
        self, start: FittedClassifier, rows: list[Any]
    ) -> tuple[WholeTexts, list[Any]]:
        for parameter in _body(start.model):
            parameter.trainable = False
        # The ids stay, so that a checkpoint can tell other texts.
        return LinearProbe(start.model, rows, span=start.span), list(enumerate(rows))


class PrototypeProbing(LinearProbing):
    """Prototypes on a frozen encoder. Large steps on few texts would only wear the names off."""

    def defaults(self, examples: Examples, batches: int) -> Defaults:
        """Uneven weights, whose mean is 1, leave fewer texts that count."""
        weights = examples.data[2] or [1.0]
        counted = batches * len(weights) / sum(weight**2 for weight in weights)
        usual = super().defaults(examples, batches)
        return usual._replace(lr=usual.lr * min(counted / 40, 1) ** 2)

    def optimizer(self, rate: float, steps: int, weights: list[float] | None) -> Adam:
        return tuning_optimizer(rate, steps)

    def start_head(self, start: FittedClassifier, examples: Examples) -> None:
        set_prototypes(start, examples, Sharpness(0.0))


def method_for(start: FittedClassifier, freeze_encoder: bool, pooling: str | None) -> FromScratch:
    if not isinstance(start.model, Bert):
        return FromScratch()
    if start.hypotheses and (freeze_encoder or pooling):
        name = "freeze_encoder" if freeze_encoder else "pooling"
        raise ValueError(f"{name} is for a new head, but with labels= an NLI model keeps its own")
    if freeze_encoder:
        return PrototypeProbing() if has_prototypes(start.model) else LinearProbing()
    if has_prototypes(start.model):
        return PrototypeTuning()
    return Refining() if start.hypotheses else FineTuning()


def _body(model: Transformer) -> set[Parameter]:
    return set(model.parameters().values()) - set(last_layer(model).parameters().values())
