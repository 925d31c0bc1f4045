"""The base of every layer and model."""

import copy
import inspect
import os
from typing import Any, TypeVar

from fwmatrix import asmatrix, nn, tape

from . import checkpoint
from .calls import TAPE_BACKWARDS, PatchedForward, has_own_backward, traced
from .checks import check_precision
from .packing import pack_model
from .parameter import Parameter
from .structure import TRAINING, Contents, Part, is_built_in

Same = TypeVar("Same", bound="Module")


class Module(Part):
    """Holds Parameters and other Modules in its attributes, or in lists and dicts there.

    A subclass writes `forward`, and gets `backward` from the tape. One that writes its own
    `backward` too can `remember` what that will need.
    """

    _input_count = 1  # how many of a built-in forward's first arguments are matrices
    _built_in_forward: Any = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_built_in(cls):
            TAPE_BACKWARDS.add(cls.backward)
        owner = next(base for base in cls.__mro__ if "forward" in vars(base))
        forward = vars(owner)["forward"]
        if (owner is cls or not issubclass(owner, Module)) and inspect.isfunction(forward):
            cls.forward = traced(forward, has_span=not has_own_backward(cls))  # type: ignore[method-assign]
        if is_built_in(cls):
            cls._built_in_forward = cls.forward

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def backward(self, *gradients: Any, **options: Any) -> Any:
        """Walk the last `forward` back from the gradient of its result, or of each item of a tuple.

        It adds to the parameters' gradients, and returns that of the Matrix input, or a tuple.
        With `rectified`, that input came from a ReLU, and the gradient goes back through it too.
        """
        names = "d_out", "d_output", "d_outputs", "d_state"
        gradients += tuple(options.pop(name) for name in names if name in options)
        rectified = options.pop("rectified", False)
        if options:
            raise TypeError(f"backward got an unexpected keyword argument {min(options)!r}")
        span = self._recorded()[-1]
        x = span.input(0) if rectified else None
        d_inputs = span.backward(*gradients)
        if x is not None:
            d_inputs[0] = nn.relu_backward(d_inputs[0], x)
        return tuple(d_inputs) if len(d_inputs) > 1 else next(iter(d_inputs), None)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)

    @property
    def training(self) -> bool:
        """False within `inference()`."""
        return TRAINING.get()

    def remember(self, *values: Any) -> None:
        """Keep `values` for a `backward` of your own, unless this is inference.

        They are not copied, so pass a copy of what may be changed in place before then.
        """
        if TRAINING.get():
            self.__dict__["_record"] = values

    def recall(self) -> tuple[Any, ...]:
        """What the last `forward` remembered. It can be had only once."""
        if "_record" not in self.__dict__:
            raise self._needs_forward()
        return tuple(self.__dict__.pop("_record"))

    def parameters(self) -> dict[str, Parameter]:
        """Every Parameter by its dotted name; a tied one under its first name only."""
        return self._parameters().copy()

    def count_params(self) -> int:
        """The number of weights."""
        return sum(parameter.stored.size for parameter in self.parameters().values())

    def zero_grad(self) -> None:
        for parameter in self._parameters().values():
            parameter._grad = None

    def astype(self: Same, dtype: Any) -> Same:
        """A copy whose parts and parameters all have this dtype."""
        twin = copy.deepcopy(self)
        contents = Contents(twin)
        for module in contents.modules.values():
            module._set_dtype(dtype)
        for parameter in contents.parameters.values():
            parameter._cast(dtype)
        return twin

    def pack(self: Same, precision: str | None = None) -> Same:
        """Lay the weights out for fast inference, in place. Returns the module.

        With "bfloat16", "int8" or "int4" they are also rounded, for good. Training unpacks them.
        """
        check_precision(precision, self.dtype)
        pack_model(self, precision)
        return self

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, which `load_weights` reads."""
        checkpoint.save(self, path)

    def load_weights(self, path: str | os.PathLike[str]) -> None:
        """Take a checkpoint's weights. Every name and shape is checked before any is changed."""
        checkpoint.load_weights(self, path)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, PatchedForward(self, value) if name == "forward" else value)

    def _as_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        inputs = args[: self._input_count]
        return *(x if x is None else asmatrix(x, self.dtype) for x in inputs), *args[len(inputs) :]

    def _has_built_in_forward(self) -> bool:
        """Whether a shortcut around `forward` would bypass nothing of the user's."""
        return getattr(self.forward, "__func__", None) is type(self)._built_in_forward

    def _recorded(self) -> list[tape.Span]:
        """The spans of the last call, from that of the furthest parent's forward."""
        if getattr(self.forward, "__func__", None) is Module.forward:
            raise NotImplementedError(f"{type(self).__name__} has no backward, nor a forward")
        spans: list[tape.Span] = self.__dict__.get("_spans", [])
        if not spans or spans[-1].is_spent:
            raise self._needs_forward()
        return spans

    def _needs_forward(self) -> RuntimeError:
        return RuntimeError(
            f"{type(self).__name__}.backward needs a forward before it: one for each backward, "
            "outside inference() and outside any Tape, which has a backward of its own"
        )


TAPE_BACKWARDS.add(Module.backward)
