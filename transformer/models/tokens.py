"""The base of the models that predict a token at each position."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import fwmatrix
from fwmatrix import Generator, Matrix, asmatrix, nn
from transformer.data import Rows, random_split
from transformer.layers.module import Module, check_sizes, inference
from transformer.monitoring import Outcome
from transformer.training import Model

from .packing import Packed, id_lists, pack, unpadded


class TokenModel(Model):
    """A subclass gives `_features` of packed batches, the last of which is the one that is being
    predicted from, with its backward; a `projection` of those to logits; and `_examples`.

    Only `forward` and `backward` see padding. Training and decoding stay packed.
    """

    pad_id: int | None
    projection: Module

    def backward(self, d_output: Any) -> None:
        """Add to every gradient, from that of what `forward` or `logits` returned."""
        logits, softmax, shape, places = record = self._take()
        d_output = asmatrix(d_output, self.dtype)
        if d_output.shape != shape:
            self._keep(*record)  # so that a corrected call can follow
            raise ValueError(f"d_output has shape {d_output.shape}, not {shape}")
        d = d_output.reshape(shape[0] * shape[1], shape[2]).take(places, axis=0)
        d_logits = nn.softmax_backward(d, nn.softmax(logits)) if softmax else d
        self._features_backward(self.projection.backward(d_logits))

    def _features(self, *batches: Packed) -> Matrix:
        raise NotImplementedError

    def _features_backward(self, d_features: Matrix) -> None:
        raise NotImplementedError

    def _examples(self, x: Any, y: Any) -> tuple[list[list[Any]], list[Any]]:
        """Without padding: `forward`'s arguments, and a row of targets for each of the last's."""
        raise NotImplementedError

    def _run(self, *batches: Packed) -> Matrix:
        if self.training:  # a failure below must not leave an older record beside newer ones
            self.__dict__.pop("_kept", None)
        logits: Matrix = self.projection._consume(self._features(*batches))
        return logits

    def _padded(self, inputs: list[Any], *, softmax: bool, drop_padding: bool = True) -> Matrix:
        """(batch, longest, vocabulary), laid out as the last input is. Padding has logits of 0."""
        rows, pad_id = id_lists(inputs[-1], "the batch"), self.pad_id if drop_padding else None
        others = [pack(batch, None, self.pad_id) for batch in inputs[:-1]]
        logits = self._run(*others, pack(rows, None, pad_id))
        width = max(map(len, rows), default=0)
        places = [
            i * width + j
            for i, row in enumerate(rows)
            for j in range(len(row))[unpadded(row, pad_id)]
        ]
        shape = len(rows), width, logits.shape[1]
        self._keep(logits, softmax, shape, places)
        sources = [len(places)] * (len(rows) * width)
        for token, place in enumerate(places):
            sources[place] = token
        blank = Matrix.zeros(1, shape[2], dtype=logits.dtype)
        padded = fwmatrix.concatenate([logits, blank]).take(sources, axis=0).reshape(shape)
        return nn.softmax(padded) if softmax else padded

    def _decoding_logits(self, *inputs: list[Any]) -> Matrix:
        """As `logits`, but a `pad_id` that was generated counts as a token, as in a cache."""
        if self._is_customised():
            probs: Matrix = self.forward(*inputs)
            return probs.log()
        return self._padded(list(inputs), softmax=False, drop_padding=False)

    def _predict(self, inputs: list[Iterable[Any]], batch_size: int) -> Matrix:
        check_sizes(batch_size=batch_size)
        sides = [id_lists(batch, "the batch") for batch in inputs]
        check_pairs(*sides)
        with inference():
            parts = [
                self.forward(*(side[i : i + batch_size] for side in sides))
                for i in range(0, max(len(sides[0]), 1), batch_size)
            ]
        width, vocabulary = max(part.shape[1] for part in parts), parts[0].shape[2]
        out = Matrix.zeros(len(sides[0]), width, vocabulary, dtype=parts[0].dtype)
        out += 1 / vocabulary
        for i, part in enumerate(parts):
            out[i * batch_size : (i + 1) * batch_size, : part.shape[1]] = part
        return out

    def _loss(self, x: Any, y: Any, label_smoothing: float = 0.0) -> Outcome:
        inputs, rows = self._examples(x, y)
        padding = -1 if self.pad_id is None else self.pad_id
        if fused := not self._is_customised():
            output = self._run(*(pack(batch, None, None) for batch in inputs))
        else:
            output = self.forward(*inputs)
            rows = [[*row, *[padding] * (output.shape[1] - len(row))] for row in rows]
        targets = list(chain.from_iterable(rows))
        loss, gradient = nn.cross_entropy(
            output, targets, from_logits=fused, label_smoothing=label_smoothing,
            pad_id=self.pad_id if fused else padding,
        )  # fmt: skip
        if self.training and fused:
            self._features_backward(self.projection.backward(gradient))
        elif self.training:
            self.backward(gradient)
        counted = [None if target == padding else target for target in targets]
        return Outcome(loss, output.reshape(len(targets), output.shape[-1]), counted)

    def _hold_out(self, x: Any, y: Any, fraction: float, seed: Generator) -> tuple[Rows, Rows]:
        return random_split(x, y, fraction, seed=seed)


def check_pairs(x: list[Any], y: list[Any] | None = None) -> None:
    if y is not None and len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows, but y has {len(y)}")
