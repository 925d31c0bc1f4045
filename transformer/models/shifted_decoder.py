"""The second half of an encoder-decoder that is used as an encoder, as BART is to classify."""

from itertools import accumulate, pairwise

from fwmatrix import Matrix
from transformer.core import Module

from .batch import TokenBatch
from .stack import InStack, Stack


class ShiftedDecoder(Module):
    """Reads a text again, one place later and behind `start_id`, and attends to its encoding."""

    embedding = InStack[Module]()
    positions = InStack[Module | None]()
    embedding_norm = InStack[Module | None]()
    embedding_dropout = InStack[Module | None]()
    blocks = InStack[list[Module]]()
    final_norm = InStack[Module | None]()

    def __init__(self, stack: Stack, start_id: int) -> None:
        super().__init__(dtype=stack.embedding.dtype)
        self._stack, self.start_id = stack, start_id

    def forward(self, batch: TokenBatch, memory: Matrix) -> Matrix:
        shifted: list[int] = []
        for start, stop in pairwise(accumulate(batch.lengths, initial=0)):
            shifted += [self.start_id, *batch.ids[start:stop]][:-1]
        return self._stack.forward(
            batch._replace(ids=shifted), memory, memory_lengths=batch.lengths
        )
