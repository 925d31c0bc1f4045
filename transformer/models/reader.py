"""How a model answers the engine: from each row's caches, or by reading its whole text again."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Protocol, cast

from fwmatrix import Matrix, nn
from transformer.core import IdRows, warn
from transformer.decoding import Row, Source
from transformer.layers import KeyValueCache, counted

from .batch import TokenBatch
from .tokens import TokenModel, padded_logits


class Decoder(TokenModel, Protocol):
    def _read(self, rows: list[Row], new: TokenBatch) -> Matrix:
        """The features of each row's new tokens. The rows keep what later tokens will need."""


class ModelReader:
    """It falls back on reading whole texts where a `forward` of the user's would miss the cache."""

    def __init__(
        self,
        model: Decoder,
        use_cache: bool,
        vocab_size: int,
        window: int | None = None,
        cache_breaks: Sequence[int] = (),
    ) -> None:
        self.vocab_size, self.window, self.cache_breaks = vocab_size, window, cache_breaks
        self._model, self._uses_cache, self._is_tried = model, use_cache, False

    @property
    def takes_guesses(self) -> bool:
        """Once a step has shown that the caches work."""
        return self._uses_cache and self._is_tried

    def logits(self, rows: list[Row], counts: list[int]) -> Matrix | None:
        if self._uses_cache and not (self._is_tried or self._model._can_bypass_forward()):
            self._do_without(f"{type(self._model).__name__}'s forward is overridden")
        new = _following(rows, counts)
        x = self._model._read(rows, new) if self._uses_cache else None
        for row, count in zip(rows, counts, strict=True):
            row.read += count
        if self._uses_cache and not (self._is_tried or all(row.is_cached for row in rows)):
            self._do_without("a part's forward does not pass `cache` on")
        self._is_tried = True
        if not (whole := [i for i, row in enumerate(rows) if row.read == len(row.tokens)]):
            return None
        if x is None or not self._uses_cache:
            return self._read_again([rows[i] for i in whole])
        if len(x) > len(whole):
            ends = list(accumulate(new.lengths))
            spans = (range(ends[i] - len(rows[i].guesses) - 1, ends[i]) for i in whole)
            x = x.take(list(chain.from_iterable(spans)), axis=0)
        logits: Matrix = self._model.projection.forward(x)
        return logits

    def _read_again(self, rows: list[Row]) -> Matrix:
        sources = [row.source.ids for row in rows if row.source is not None]
        inputs: list[IdRows] = [*([sources] if sources else []), [row.tokens for row in rows]]
        if self._model._can_bypass_forward():  # a `pad_id` that was generated counts as a token
            logits = padded_logits(self._model, inputs, None)
        else:
            logits = self._model.forward(*inputs).log()
        count, width, vocabulary = logits.shape
        last = [i * width + len(row.tokens) - 1 for i, row in enumerate(rows)]
        return logits.reshape(count * width, vocabulary).take(last, axis=0)

    def _do_without(self, cause: str) -> None:
        self._uses_cache = False
        warn(
            f"{cause}, so decoding reads the whole text again for each token, which is far slower; "
            "use_cache=False does that without this warning"
        )


def _following(rows: list[Row], counts: list[int]) -> TokenBatch:
    ids, lengths = list[int](), list[int]()
    for row, count in zip(rows, counts, strict=True):
        ids += row.tokens[row.read : row.read + count]
        ids += row.guesses
        lengths.append(count + len(row.guesses))
    return TokenBatch(ids, lengths, counted(lengths, [row.read for row in rows]))


def own_caches(rows: list[Row], layers: int) -> list[KeyValueCache]:
    """For each layer's self-attention."""
    starts, totals = [row.read for row in rows], [len(row.tokens) for row in rows]
    return [KeyValueCache(each, starts, totals) for each in _by_layer(rows, layers)]


def source_caches(rows: list[Row], layers: int) -> list[KeyValueCache]:
    """For each layer's attention to the source."""
    return list(map(KeyValueCache, _by_layer(sources_of(rows), layers)))


def _by_layer(holders: Sequence[Row | Source], layers: int) -> list[list[nn.KeyValues]]:
    for holder in holders:
        if len(holder.caches) != layers:
            holder.caches = [nn.KeyValues() for _ in range(layers)]
    return list(map(list, zip(*(holder.caches for holder in holders), strict=True)))


def sources_of(rows: list[Row]) -> list[Source]:
    return cast(list[Source], [row.source for row in rows])
