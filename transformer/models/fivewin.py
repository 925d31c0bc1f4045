"""FiveWin's `forward` and then `backward`, for which a Transformer keeps a Tape of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, TypeVar, cast

from fwmatrix import Matrix, Tape, nn
from fwmatrix.typing import MatrixLike

from .batch import TokenBatch

if TYPE_CHECKING:
    from .encoder import Transformer

Forward = TypeVar("Forward", bound=Callable[..., object])


class Call:
    """A context manager around one `forward`, which sets its `output` and perhaps its `logits`.

    In training and outside any Tape, it opens one, and the model keeps it as its last call.
    """

    output: Matrix
    logits: Matrix | None = None
    tape: Tape | None = None

    def __init__(self, model: Transformer, batch: TokenBatch, gives_logits: bool = False) -> None:
        self._model, self.batch, self.gives_logits = model, batch, gives_logits

    def __enter__(self) -> Call:
        model, last, recording = self._model, self._model._last_call, Tape.current()
        del self._model  # which will hold this call
        if recording is not None and last is not None and recording is last.tape:
            last.batch = self.batch  # it is within a subclass's forward
        elif recording is not None:
            refuse_own_backward(model)
            if last is not None and model.training:
                vars(model)["_last_call"] = None
        elif model.training:
            self.tape, vars(model)["_last_call"] = Tape().__enter__(), self
        return self

    def __exit__(self, *error: object) -> None:
        if self.tape is not None:
            self.tape.__exit__()

    @staticmethod
    def last_of(model: Transformer) -> Call:
        if "forward" in vars(model):
            raise RuntimeError(
                "backward cannot follow a forward that was patched; override it in a subclass, or "
                "use a Tape"
            )
        if not hasattr(model._last_call, "output"):
            raise RuntimeError(
                f"{type(model).__name__}.backward needs a forward before it: one for each "
                "backward, outside inference() and outside any Tape, which has one of its own"
            )
        return cast(Call, model._last_call)

    def backward(self, d_output: MatrixLike | None, targets: Sequence[int] | None) -> None:
        output = self.output
        if d_output is None:
            if targets is None:
                raise TypeError("backward needs d_output, the output's gradient, or targets")
            output = output if self.logits is None else self.logits
            d_output = nn.cross_entropy(output, targets, from_logits=output is self.logits)[1]
        is_frozen = self.tape and isinstance(output, Matrix) and not self.tape.follows(output)
        if self.tape and not is_frozen:
            self.tape.backward(output, d_output)


def on_the_same_tape(forward: Forward) -> Forward:
    """A subclass's `forward`, recorded together with the one of Transformer's that it calls."""

    @wraps(forward)
    def recorded(model: Transformer, *inputs: object, **options: object) -> Matrix:
        with Call(model, TokenBatch([], [])) as call:
            call.output = cast(Matrix, forward(model, *inputs, **options))
        return call.output

    return cast(Forward, recorded)


def refuse_own_backward(model: Transformer) -> None:
    if model._overrides_backward():
        raise TypeError(
            f"{type(model).__name__} overrides backward, which fit, train_step and a Tape would "
            "not call. Train it by forward and backward, or delete the override"
        )
