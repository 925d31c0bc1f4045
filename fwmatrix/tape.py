"""What a library of layers needs of the tape. To take a gradient, see `fwmatrix.Tape` and `grad`.

`own` makes a Matrix the weights of a Parameter. `call_layer` runs a forward that may look at its
values. A `Span` records one call, for a `backward` to walk later. `call_with_rule` makes one step
of a call that has a backward of its own.
"""

from fwmatrix._matrix.matrix import (
    Span,
    call_layer,
    call_with_rule,
    is_implicit,
    is_recording,
    own,
    running_layer,
)

__all__ = [
    "Span",
    "call_layer",
    "call_with_rule",
    "is_implicit",
    "is_recording",
    "own",
    "running_layer",
]
