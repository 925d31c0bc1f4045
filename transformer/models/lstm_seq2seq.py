"""Translation by two LSTMs and attention."""

from typing import Any, cast

from fwmatrix import Generator, Matrix, concatenate, stack
from fwmatrix.typing import DTypeLike
from transformer.core import Json, Parameter, Seed, given
from transformer.decoding import Row
from transformer.layers import LSTM, Attention, Dropout, Embedding, KeyValueCache, Linear

from .batch import TokenBatch
from .reader import source_caches, sources_of
from .seq2seq import Seq2Seq


class LSTMSeq2Seq(Seq2Seq):
    """An LSTM reads the source, and its last state starts another that reads the target. Each of
    the second's outputs, beside what it attends to among the first's, is projected to the
    vocabulary. All weights start as Keras's do, and `pad_id` at either end of a row is dropped.

    `dropout` applies after both embeddings and before the projection.
    """

    def __init__(
        self,
        src_vocab_size: int,
        tgt_vocab_size: int,
        d_model: int = 256,
        *,
        dropout: float = 0.0,
        pad_id: int | None = 0,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(src_vocab_size, tgt_vocab_size, pad_id, dtype)
        self.d_model = d_model
        drawn: Json = {"dtype": dtype, "seed": Generator(seed)}
        self.source_embedding = _keras_embedding(src_vocab_size, d_model, **drawn)
        self.source_dropout = Dropout(dropout, **drawn)
        self.encoder = LSTM(d_model, d_model, **drawn)
        self.target_embedding = _keras_embedding(tgt_vocab_size, d_model, **drawn)
        self.target_dropout = Dropout(dropout, **drawn)
        self.decoder = LSTM(d_model, d_model, **drawn)
        self.attention = Attention(d_model, **drawn)
        self.output_dropout = Dropout(dropout, **drawn)
        self.projection = Linear(2 * d_model, tgt_vocab_size, **drawn)
        self.shuffler = Generator(drawn["seed"])

    def _features(self, *batches: TokenBatch) -> Matrix:
        source, target = batches
        return self._decode(target, *self._encode(source), source.lengths)[0]

    def _encode(self, source: TokenBatch) -> tuple[Matrix, Matrix]:
        """A row of the state has h and c side by side."""
        x = self.source_dropout.forward(self.source_embedding.forward(source.ids))
        memory, state = self.encoder.forward(x, lengths=source.lengths)
        return memory, concatenate(state, axis=1)

    def _decode(
        self,
        target: TokenBatch,
        memory: Matrix,
        state: Matrix,
        memory_lengths: list[int],
        cache: KeyValueCache | None = None,
    ) -> tuple[Matrix, Matrix]:
        x = self.target_dropout.forward(self.target_embedding.forward(target.ids))
        h, c = state.split(2, axis=1)
        outputs, last = self.decoder.forward(x, (h, c), lengths=target.lengths)
        layout: Json = given(cache=cache, lengths=target.lengths, key_lengths=memory_lengths)
        context = self.attention.forward(outputs, memory, memory, **layout)
        features = self.output_dropout.forward(concatenate([outputs, context], axis=1))
        return features, concatenate(last, axis=1)

    def _caches_stand_for_memory(self) -> bool:
        return self.attention._can_bypass_forward()

    def _continue(
        self, rows: list[Row], new: TokenBatch, memory: Matrix, memory_lengths: list[int]
    ) -> Matrix:
        pairs = zip(rows, sources_of(rows), strict=True)
        states = cast(list[Matrix], [(row if row.read else source).state for row, source in pairs])
        (cache,) = source_caches(rows, 1)
        features, last = self._decode(new, memory, stack(states), memory_lengths, cache)
        for row, state in zip(rows, last, strict=True):
            row.state = state
        return features


def _keras_embedding(vocab_size: int, d_model: int, **drawn: Any) -> Embedding:
    embedding = Embedding(vocab_size, d_model, **drawn)
    embedding.weight = Parameter._drawn(
        Matrix.uniform, vocab_size, d_model, low=-0.05, high=0.05, **drawn
    )
    return embedding
