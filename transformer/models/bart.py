"""An encoder-decoder that is used as an encoder."""

from itertools import accumulate, pairwise

from fwmatrix import Matrix
from transformer.core import Module

from .batch import TokenBatch
from .bert import Bert, Head
from .stack import InStack, Stack


class Bart(Bert):
    """BART under a head for texts. Its decoder attends to the encoder's output, and reads the text
    again, one place later and behind `start_id`. A token's features are the decoder's."""

    target_embedding = InStack[Module]("_target", "embedding")
    target_positions = InStack[Module | None]("_target", "positions")
    target_norm = InStack[Module | None]("_target", "embedding_norm")
    target_dropout = InStack[Module | None]("_target", "embedding_dropout")
    decoder = InStack[list[Module]]("_target", "blocks")
    decoder_norm = InStack[Module | None]("_target", "final_norm")

    def __init__(
        self, encoder: Stack, decoder: Stack, head: Head, max_seq_len: int, start_id: int
    ) -> None:
        self._target, self.start_id = decoder, start_id
        super().__init__(encoder, head, max_seq_len)

    def _features(self, batch: TokenBatch) -> Matrix:
        shifted: list[int] = []
        for start, stop in pairwise(accumulate(batch.lengths, initial=0)):
            shifted += [self.start_id, *batch.ids[start:stop]][:-1]
        memory = super()._features(batch)
        return self._target.forward(
            batch._replace(ids=shifted), memory, memory_lengths=batch.lengths
        )
