"""What the two translation networks share: shifted targets, and generation."""

from collections.abc import Sequence
from typing import cast

from fwmatrix import Matrix, concatenate, nn
from fwmatrix.typing import DTypeLike
from transformer import decoding
from transformer.core import IdRows, Module, bypassable, check_sizes
from transformer.layers import Embedding, check_length, watch_attention
from transformer.training import Column, Model, Objective, Prediction

from . import tokens
from .batch import (
    PadId,
    Row,
    TokenBatch,
    check_ids,
    check_padding,
    flatten,
    id_lists,
    unpadded,
)
from .reader import ModelReader, sources_of


class Seq2Seq(Model):
    """x holds the sources' ids. For `fit`, `evaluate` and `train_step`, each row of y is a whole
    target, from its start id to its end id, and is shifted to give inputs and answers."""

    source_embedding: Embedding
    target_embedding: Embedding
    projection: Module
    max_seq_len: int | None = None
    pad_id = PadId()
    _has_classes = False

    def __init__(
        self, src_vocab_size: int, tgt_vocab_size: int, pad_id: int | None, dtype: DTypeLike
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(src_vocab_size=src_vocab_size, tgt_vocab_size=tgt_vocab_size)
        self.src_vocab_size, self.tgt_vocab_size = src_vocab_size, tgt_vocab_size
        self.pad_id = pad_id

    @bypassable
    def forward(self, x: IdRows, y: IdRows) -> Matrix:
        """(batch, seq, tgt_vocab_size): the probabilities of the token after each one of y."""
        return nn.softmax(tokens.padded_logits(self, _paired(x, y), self.pad_id))

    def logits(self, x: IdRows, y: IdRows) -> Matrix:
        """`forward` before its softmax."""
        return tokens.padded_logits(self, _paired(x, y), self.pad_id)

    def predict(self, x: IdRows, y: IdRows | None = None, *, batch_size: int = 64) -> Matrix:
        """What `forward` gives, without dropout, and a batch at a time."""
        if y is None:
            raise TypeError("predict needs y, the decoder's input; to translate x, use generate")
        return tokens.predict(self, [x, y], batch_size)

    def generate(
        self,
        x: IdRows,
        start_id: int = 1,
        end_id: int | None = 2,
        max_new_tokens: int = 100,
        beam_size: int = 1,
        *,
        length_penalty: float = 1.0,
        batch_size: int = 64,
        use_cache: bool = True,
    ) -> list[list[int]]:
        """A list of ids for each source, without the start and end ids.

        A row stops at `end_id`, after `max_new_tokens`, or at the model's `max_seq_len`. A beam
        looks for the best log(probability) / length^length_penalty; a beam of one is greedy.
        """
        check_sizes(max_new_tokens=max_new_tokens, beam_size=beam_size, batch_size=batch_size)
        engine = decoding.Engine(self, most_rows=batch_size * beam_size, use_cache=use_cache)
        sources = id_lists(x, "x")
        limits = [max_new_tokens] * len(sources)
        return self._generate(engine, sources, limits, start_id, end_id, beam_size, length_penalty)

    def attention_weights(self, x: Row, y: Row) -> list[Matrix]:
        """For one source and the decoder's input, the (heads, len(y), len(x)) weights of each
        attention from the target to the source."""
        return self._to_source(watch_attention(self.logits, [x], [y]))

    def get_head(self) -> Module:
        return self.projection

    def _generate(
        self,
        engine: decoding.Engine,
        sources: Sequence[Row],
        limits: list[int],
        start_id: int,
        end_id: decoding.Ends,
        beam_size: int,
        length_penalty: float,
        prefers_ended: bool = False,
        rules: decoding.Rules | None = None,
        early_stopping: decoding.EarlyStopping = None,
    ) -> list[list[int]]:
        check_sizes(beam_size=beam_size)
        check_ids("start_id", [start_id], self.tgt_vocab_size)
        check_ids("end_id", decoding.as_ids(end_id), self.tgt_vocab_size)
        # A batch at a time, as the encoder is fastest so. Sources of a length finish together.
        order = sorted(range(len(sources)), key=lambda row: len(sources[row]))
        outputs, size = dict[int, list[int]](), max(engine.most_rows // beam_size, 1)
        for first in range(0, len(order), size):
            searches = [
                decoding.likeliest(
                    [start_id], min(limits[i], self.max_seq_len or limits[i]), end_id, beam_size,
                    length_penalty=length_penalty, prefers_ended=prefers_ended, rules=rules,
                    early_stopping=early_stopping, source=sources[i],
                )
                for i in order[first : first + size]
            ]  # fmt: skip
            outputs.update(zip(order[first : first + size], engine.complete(searches), strict=True))
        return [outputs[row] for row in range(len(sources))]

    def _reader(self, use_cache: bool) -> ModelReader:
        return ModelReader(self, use_cache, self.tgt_vocab_size)

    def _read(self, rows: list[decoding.Row], new: TokenBatch) -> Matrix:
        sources = sources_of(rows)
        if fresh := [source for source in sources if source.memory is None]:
            batch = flatten([source.ids for source in fresh], None, self.pad_id)
            (memory, states), done = self._encode(batch), 0
            for i, (source, length) in enumerate(zip(fresh, batch.lengths, strict=True)):
                source.state = None if states is None else states[i]
                source.memory = memory[done : (done := done + length)]
        memories = cast(list[Matrix], [source.memory for source in sources])
        if all(row.read for row in rows) and self._caches_stand_for_memory():
            return self._continue(rows, new, memories[0][:0], [0] * len(rows))
        return self._continue(rows, new, concatenate(memories), list(map(len, memories)))

    def _features(self, *batches: TokenBatch) -> Matrix:
        raise NotImplementedError

    def _encode(self, source: TokenBatch) -> tuple[Matrix, Matrix | None]:
        """The memory, and if the decoder has a state, a row for each source's."""
        raise NotImplementedError

    def _caches_stand_for_memory(self) -> bool:
        """Whether nothing reads the memory after the first step. A part of the user's might."""
        raise NotImplementedError

    def _continue(
        self, rows: list[decoding.Row], new: TokenBatch, memory: Matrix, memory_lengths: list[int]
    ) -> Matrix:
        raise NotImplementedError

    def _to_source(self, weights: list[Matrix]) -> list[Matrix]:
        """Of all the attentions' weights, those from the target to the source."""
        return weights

    def _prediction(self, x: Column, y: Column) -> Prediction:
        sources, targets = (
            [row[unpadded(row, self.pad_id)] for row in side] for side in _paired(x, y)
        )
        inputs = [sources, [row[:-1] for row in targets]]
        return tokens.prediction(self, inputs, [row[1:] for row in targets])

    def _check_data(self, x: Column, y: Column, objective: Objective) -> None:
        source, target = (flatten(side, None, self.pad_id) for side in (x, y))
        check_ids("source id", source.ids, self.src_vocab_size)
        check_ids("target id", target.ids, self.tgt_vocab_size)
        if min(target.lengths) < 2:
            raise ValueError(
                f"row {target.lengths.index(min(target.lengths))} of y (counting from 0) has "
                "fewer than two ids; a target runs from its start id to its end id"
            )
        if self.max_seq_len is not None:
            check_length(max(*source.lengths, max(target.lengths) - 1), self.max_seq_len)
        for side in _paired(x, y):
            check_padding(self, side)


def _paired(x: IdRows, y: IdRows) -> list[list[Row]]:
    sides = [id_lists(x, "x"), id_lists(y, "y")]
    tokens.check_pairs(*sides)
    return sides
