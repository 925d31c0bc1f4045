"""Classes as a user writes them. Records name this module and these classes, so none can move."""

import transformer as t
from fwmatrix import Matrix, nn


class Squash(t.Module):
    """y = tanh(x slope) gain, in place of a norm"""

    def __init__(self, d_model):
        super().__init__()
        self.slope = t.Parameter([0.5])
        self.gain = t.Parameter(Matrix.ones(d_model))

    def forward(self, x):
        return x.hadamard(self.slope.value).tanh().hadamard(self.gain.value)


class Perceptron(t.Model):
    def __init__(self, d_in, classes, *, temperature=1.0):
        super().__init__()
        self.temperature = temperature
        self.layers = [t.Linear(d_in, 5, seed=0), t.Linear(5, classes, seed=1)]

    def forward(self, x):
        hidden = self.layers[0].forward(x).tanh()
        return nn.softmax(self.layers[1].forward(hidden) / self.temperature)


class WithPrior(t.Transformer):
    """It weighs the probabilities by a learned prior."""

    def __init__(self, vocab_size):
        super().__init__(1, 4, 2, vocab_size, 3, seed=0)
        self.prior = t.Parameter(Matrix.ones(vocab_size))

    def forward(self, src_indices, pos_indices=None):
        return nn.softmax(super().forward(src_indices, pos_indices).hadamard(self.prior.value))
