"""What a library of layers needs of the tape. To take a gradient, see `fwmatrix.Tape` and `grad`.

`own` makes a Matrix the weights of a Parameter, and `traced` wraps a layer's forward. A `Span`
records one call, for a `backward` to walk later. `call_with_rule` makes one step of a call that has
a backward of its own.
"""

from fwmatrix._matrix.matrix import Span, call_with_rule, own, traced

__all__ = ["Span", "call_with_rule", "own", "traced"]
