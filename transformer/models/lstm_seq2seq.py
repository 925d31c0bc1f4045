"""Translation by two LSTMs and attention."""

from collections.abc import Iterable
from typing import Any

from fwmatrix import Generator, Matrix, concatenate
from fwmatrix.typing import DTypeLike
from transformer.core import Json, Parameter, Seed, given
from transformer.decoding.states import Cache
from transformer.layers import LSTM, Attention, Dropout, Embedding, KeyValueCache, Linear, State

from .batch import TokenBatch
from .seq2seq import Seq2Seq
from .tokens import Features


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
        return self._decode(target, self._encode(source), None)

    def _encode(self, source: TokenBatch) -> "_Encoded":
        x = self.source_dropout.forward(self.source_embedding.forward(source.ids))
        outputs, state = self.encoder.forward(x, lengths=source.lengths)
        return _Encoded(outputs, state, source.lengths)

    def _decode(self, target: TokenBatch, read: "_Encoded", cache: KeyValueCache | None) -> Matrix:
        x = self.target_dropout.forward(self.target_embedding.forward(target.ids))
        outputs, read.state = self.decoder.forward(x, read.state, lengths=target.lengths)
        layout: Json = given(cache=cache, lengths=target.lengths, key_lengths=read.lengths)
        context = self.attention.forward(outputs, read.memory, read.memory, **layout)
        return self.output_dropout.forward(concatenate([outputs, context], axis=1))

    def _cached(self, source: TokenBatch) -> tuple[Features, Iterable[Cache]]:
        read, cache = self._encode(source), KeyValueCache()
        return lambda new: self._decode(new, read, cache), [read, cache]


class _Encoded:
    """The encoder's outputs, and the state from which the decoder goes on."""

    def __init__(self, memory: Matrix, state: State, lengths: list[int]) -> None:
        self.memory, self.state, self.lengths = memory, state, lengths

    def select(self, rows: list[int]) -> None:
        """By now a cache stands in for the memory."""
        self.state = self.state[0].take(rows, axis=0), self.state[1].take(rows, axis=0)


def _keras_embedding(vocab_size: int, d_model: int, **drawn: Any) -> Embedding:
    embedding = Embedding(vocab_size, d_model, **drawn)
    embedding.weight = Parameter._drawn(
        Matrix.uniform, vocab_size, d_model, low=-0.05, high=0.05, **drawn
    )
    return embedding
