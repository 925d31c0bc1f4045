"""FiveWin's optimisers and loss under their own names, for code ported from Harbour.

Its other classes keep their names: import them from `transformer`. Everything counts from 0.
"""

from fwmatrix.nn import cross_entropy

from .training.optimizers import SGD, Adam

__all__ = ["CrossEntropyLoss", "Optimizer_Adam", "Optimizer_SGD"]

Optimizer_Adam = Adam
Optimizer_SGD = SGD
CrossEntropyLoss = cross_entropy
