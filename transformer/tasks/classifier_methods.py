"""The ways in which a TextClassifier is trained. It chooses one, and asks that all else."""

from itertools import chain, count, islice
from typing import Any, cast

from fwmatrix import Generator
from transformer.core import Contents, Json, Module, Parameter, check_sizes
from transformer.layers import BagEmbedding, Dropout, EncoderBlock, Linear, PositionalEncoding
from transformer.models.encoder import Classifier, Transformer
from transformer.models.long_texts import LinearProbe, WholeTexts
from transformer.models.stack import Stack
from transformer.training import Adam, LinearDecay, Model, Objective, RowBatches
from transformer.training.data import Batch

from .encoder_task import tuning_optimizer, tuning_rate
from .trainable import Defaults

# A feature in a bag is seen far less often than a block's weight, so it must learn faster.
BAG_SCALE = 30.0


class FromScratch:
    """A small transformer over bags of n-grams. More epochs only teach it the texts by heart."""

    margin = 0.5  # see `labels.margins`
    pooling = "mean"  # of a new head, by default
    span = 1  # the tokens that a head for peaks reads at once

    def defaults(self, model: Transformer) -> Defaults:
        return Defaults(1e-3, epochs=3, fewest_steps=150)

    def optimizer(self, rate: float, steps: int, weights: list[float] | None) -> Adam:
        """A rare feature's momentum would be long stale."""
        return Adam(LinearDecay(rate, steps, warmup_steps=steps // 10), beta1=0.0)

    def trained_part(
        self, model: Transformer, rows: list[Any], span: int
    ) -> tuple[Model, list[Any]]:
        """With the rows that it takes."""
        return WholeTexts(model, span=span), rows

    def start_head(self, model: Transformer, span: int, data: Batch, objective: Objective) -> None:
        """Give a new head its first weights, if random ones will not do."""


class FineTuning(FromScratch):
    """All of a published encoder, under a new head."""

    pooling, span = "first", 8

    def defaults(self, model: Transformer) -> Defaults:
        return Defaults(tuning_rate(model.d_model), epochs=2, fewest_steps=60)

    def optimizer(self, rate: float, steps: int, weights: list[float] | None) -> Adam:
        return tuning_optimizer(rate, steps)

    def trained_part(
        self, model: Transformer, rows: list[Any], span: int
    ) -> tuple[Model, list[Any]]:
        body = _body(model)
        if not any(parameter.trainable for parameter in body):
            for parameter in body:  # which a linear probe froze
                parameter.trainable = True
        return WholeTexts(model, span=span), rows

    def start_head(self, model: Transformer, span: int, data: Batch, objective: Objective) -> None:
        """A head for peaks is first trained alone. At an encoder's rate it would stay random, and
        so would the spans that the encoder learned from."""
        if not span:
            return
        (x, y, weights), method, head = data, LinearProbing(), cast(Module, model.projection)
        probe, usual = LinearProbe(model, list(x), span=span), method.defaults(model)
        batches = RowBatches(list(enumerate(x)), y, 32, weights=weights)
        optimizer = method.optimizer(usual.lr, usual.fewest_steps, weights)
        epochs = chain.from_iterable(batches.epoch(Generator(epoch)) for epoch in count())
        for rows, targets, own_weights in islice(epochs, usual.fewest_steps):
            probe._add_gradients(rows, targets, objective, own_weights)
            optimizer.step(head)
            head.zero_grad()


class LinearProbing(FromScratch):
    """Only a head, on a frozen encoder's vectors, which are computed once."""

    margin, span = 0.25, 8

    def defaults(self, model: Transformer) -> Defaults:
        return Defaults(1e-2, epochs=10, fewest_steps=500)

    def optimizer(self, rate: float, steps: int, weights: list[float] | None) -> Adam:
        """Uneven weights leave fewer texts that count, and a head would fit their noise."""
        optimizer = tuning_optimizer(rate, steps)
        if weights:
            added_variance = (sum(w**2 for w in weights) - len(weights)) / len(weights) ** 2
            optimizer.weight_decay += min(400 * max(added_variance, 0), 3)
        return optimizer

    def trained_part(
        self, model: Transformer, rows: list[Any], span: int
    ) -> tuple[Model, list[Any]]:
        for parameter in _body(model):
            parameter.trainable = False
        # The ids stay, so that a checkpoint can tell other texts.
        return LinearProbe(model, rows, span=span), list(enumerate(rows))


def _body(model: Transformer) -> set[Parameter]:
    return set(model.parameters().values()) - Contents(model).of_heads()


def ngram_classifier(
    options: Json, max_seq_len: int, classes: int, multilabel: bool, seed: Generator
) -> Classifier:
    """With a TextClassifier's sizes. Its tokens are bags of ids, for which it has no rows yet."""
    d_model, rate = options["d_model"], options["dropout"]
    check_sizes(num_layers=options["num_layers"])
    sizes = d_model, options["n_heads"], options["d_ff"]
    stack = Stack(
        BagEmbedding(1, d_model, scale=BAG_SCALE),
        [EncoderBlock(*sizes, dropout=rate, seed=seed) for _ in range(options["num_layers"])],
        positions=PositionalEncoding(d_model, max_seq_len),
        embedding_dropout=Dropout(rate, seed=seed),
    )
    projection = Linear(d_model, classes, seed=seed)
    return Classifier.from_parts(stack, projection, max_seq_len, multilabel=multilabel)
