"""From bags of ids to vectors."""

from collections.abc import Sequence
from itertools import chain

from fwmatrix import Matrix, nn
from fwmatrix.typing import DTypeLike
from transformer.core import Lengths, Module, Parameter, check_sizes


class BagEmbedding(Module):
    """y = scale sum(weight[bag]) / sqrt(len(bag)): (tokens, d_model) for a list of bags of ids.

    The weights start as zeros, so a rare id adds no noise, and only the rows that a batch uses are
    stepped. Under Adam, `scale` multiplies the rate at which they learn.
    """

    def __init__(
        self, vocab_size: int, d_model: int, *, scale: float = 1.0, dtype: DTypeLike = "float32"
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(vocab_size=vocab_size, d_model=d_model)
        self.scale = scale
        self.weight = Parameter._drawn(Matrix.zeros, vocab_size, d_model, dtype=dtype)

    def forward(self, bags: Sequence[Sequence[int]], *, lengths: Lengths = None) -> Matrix:
        ids, sizes = list(chain.from_iterable(bags)), list(map(len, bags))
        sums = nn.embedding(self.weight.stored, ids, lengths=sizes, combiner="sqrtn", sparse=True)
        return self.scale * sums
