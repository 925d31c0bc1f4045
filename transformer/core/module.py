"""The base of every layer and model."""

import copy
import textwrap
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from fwmatrix import Matrix
from fwmatrix.typing import DType, DTypeLike
from transformer import migrations

from . import checkpoint
from .arguments import Arguments
from .checks import check_precision, given
from .classes import bare
from .mode import TRAINING
from .packing import check_calibrate, check_unrounded, pack_model
from .parameter import Packing, Parameter
from .structure import CONTAINERS, Contents, held_by, structure_changed
from .types import FilePath, Json

Same = TypeVar("Same", bound="Module")
Forward = TypeVar("Forward", bound=Callable[..., object])

_BYPASSABLE: set[object] = set()


def bypassable(forward: Forward) -> Forward:
    """Marks a `forward` whose work a caller may do in a faster way, as by fusing it."""
    _BYPASSABLE.add(forward)
    return forward


def as_dtype(dtype: DTypeLike) -> DType:
    return Matrix.zeros(0, dtype=dtype).dtype


class Module:
    """Holds Parameters and other Modules in its attributes, or in lists and dicts there.

    A subclass writes `forward`, and a `fwmatrix.Tape` gives the gradients.
    """

    dtype = as_dtype("float32")
    _arguments: Arguments | None = None  # None if it was put together from parts
    _contents: Contents | None = None
    _loaded_from: str | None = None  # a mark of the file
    _aliases: ClassVar[tuple[str, ...]] = ()  # members that a descriptor keeps elsewhere
    # These are not members.
    _transient: ClassVar[frozenset[str]] = frozenset({"_arguments", "_contents", "_loaded_from"})
    _has_backward: ClassVar[bool] = False

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if callable(getattr(cls, "backward", None)) and not cls._has_backward:
            raise _own_backward(cls)

    def __new__(cls: type[Same], *args: object, **kwargs: object) -> Same:
        module = bare(cls)
        vars(module)["_arguments"] = Arguments.of(cls, args, kwargs)
        return module

    def __init__(self, *, dtype: DTypeLike = "float32") -> None:
        self.dtype = as_dtype(dtype)
        for _, item in held_by(self, []):  # those assigned before this call
            if isinstance(item, Parameter):
                item._cast(self.dtype)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)

    @property
    def training(self) -> bool:
        """False within `inference()`."""
        return TRAINING.get()

    def get_head(self) -> "Module | None":
        """The part that gives a model's outputs. Override it to say which yours is.

        Muon leaves a head to Adam, and in "int4" it keeps 8 bits.
        """
        return None

    def parameters(self) -> dict[str, Parameter]:
        """Every Parameter by its dotted name; a tied one under its first name only."""
        return self._parameters().copy()

    def count_params(self) -> int:
        """The number of weights."""
        return sum(parameter.stored.size for parameter in self._parameters().values())

    def zero_grad(self) -> None:
        for parameter in self._parameters().values():
            parameter._grad = None

    def astype(self: Same, dtype: DTypeLike) -> Same:
        """A copy whose parts and parameters all have this dtype."""
        duplicate = copy.deepcopy(self)
        contents = Contents(duplicate)
        for module in contents.modules.values():
            module.dtype = as_dtype(dtype)
        for parameter in contents.parameters.values():
            parameter._cast(dtype)
        return duplicate

    def pack(self: Same, precision: str | None = None, *, calibrate: bool = False) -> Same:
        """Lay the weights out for fast inference, in place. Returns the module.

        With "bfloat16", "int8" or "int4" they are also rounded, for good. Training unpacks them.
        With `calibrate`, a language model first writes some text, and its integers are then chosen
        to err least on that text. This takes far longer, so save the result.
        """
        check_precision(precision, self.dtype)
        check_calibrate(calibrate, precision)
        if calibrate:
            check_unrounded(self)
        pack_model(self, precision, text=self._own_text() if calibrate else None)
        return self

    def save_weights(self, path: FilePath) -> None:
        """Write a checkpoint for `load_weights`, even of a model that `load` could not build."""
        checkpoint.save(self, path)

    def load_weights(self, path: FilePath) -> None:
        """Take a checkpoint's weights, and the matrices and arrays among its attributes.

        Every weight's name and shape is checked before any is changed.
        """
        checkpoint.load_weights(self, path)

    def _packings(self, precision: str | None) -> dict[Parameter, Packing]:
        """Those of its own parameters that gain by being packed."""
        return {}

    def _calibrate(self, text: list[list[int]] | None) -> None:
        """Runs on that text, or on any typical input that it knows of, for the sake of rounding."""

    def _own_text(self) -> list[list[int]]:
        raise ValueError(
            f"calibrate is for a LanguageModel, which writes the text, not a {type(self).__name__}"
        )

    def _fused(self) -> dict[str, list[int]]:
        """Its Linears that are several side by side, by attribute, with the widths of those."""
        return {}

    def _can_bypass_forward(self) -> bool:
        """False if `forward` is overridden or patched, since that must then be called."""
        return getattr(self.forward, "__func__", None) in _BYPASSABLE

    def _members(self) -> Json:
        """The attributes that are searched, copied and saved."""
        own = {name: item for name, item in vars(self).items() if name not in self._transient}
        return {name: getattr(self, name, None) for name in self._aliases} | own

    def _parameters(self) -> dict[str, Parameter]:
        """Searching at each step would cost as much as a small model's step."""
        contents = self._contents
        if contents is None or not contents.is_current():
            contents = Contents(self)
            contents.modules.clear()  # which would hold this module in a circle
            if TRAINING.get():
                vars(self)["_contents"] = contents
        return contents.parameters

    def __setattr__(self, name: str, value: object) -> None:
        old = getattr(self, name, None) if name in self._aliases else vars(self).get(name)
        if isinstance(old, Parameter) and not isinstance(value, Parameter | Module | None):
            raise TypeError(
                f"{name} is a Parameter, and would no longer be trained or saved; assign to "
                f"{name}.value instead"
            )
        if name == "backward" and callable(value) and not isinstance(value, Module):
            raise _own_backward(type(self))
        super().__setattr__(name, value)
        if isinstance(value, _SEARCHED) or isinstance(old, _SEARCHED):
            structure_changed()
            if not isinstance(value, Module):
                Contents(self)  # gives new parameters this module's dtype

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        structure_changed()

    def __getstate__(self) -> Json:
        arguments = self._arguments and self._arguments._asdict()
        source = given(_loaded_from=self._loaded_from)
        return migrations.stamped(self._members() | {"_arguments": arguments} | source)

    def __setstate__(self, state: Json) -> None:
        members = migrations.module_state(type(self), state)
        if isinstance(arguments := members.get("_arguments"), dict):
            members["_arguments"] = Arguments(**arguments)
        for name in members.keys() & self._aliases:
            object.__setattr__(self, name, members.pop(name))
        vars(self).update(members)

    def __repr__(self) -> str:
        shown = self._arguments.shown(type(self)) if self._arguments else []
        shown += [] if self.dtype == Module.dtype else [f"dtype='{self.dtype}'"]
        own = Contents(self).modules
        parts = [f"{name}: {own[name]!r}" for name, _ in held_by(self, []) if name in own]
        lines = [f"{type(self).__name__}({', '.join(shown)})"]
        return "\n".join(lines + [textwrap.indent(part, "  ") for part in parts])


_SEARCHED = (Parameter, Module, *CONTAINERS)


def _own_backward(cls: type) -> TypeError:
    return TypeError(
        f"{cls.__name__} defines a backward, which nothing would call. Delete it, and a Tape will "
        "differentiate the forward; or keep its rule by putting both under fwmatrix.custom_gradient"
    )
