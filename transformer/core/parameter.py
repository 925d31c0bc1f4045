"""A weight and its gradient."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple, TypeVar

from fwmatrix import Matrix, asmatrix, nn
from fwmatrix.typing import DTypeLike, MatrixLike

from .classes import bare
from .mode import setting
from .operand import Operand
from .types import Json, Weights

Stored = TypeVar("Stored", bound=Weights)
MOST_WEIGHTS = 20_000_000_000  # in a stack or in one parameter: 80 GB
_SMALLEST_COST = 5000  # of a parameter, in elements: its Python objects take as long as those


class Packing(NamedTuple):
    precision: str | None
    transposed: bool = False  # as a table is, whose rows are looked up or are a head's outputs
    inputs: Matrix | None = None  # a sample of what it multiplies
    feedback: bool = False  # as `nn.pack` takes it


class _Loading:
    def __init__(self, sizes: Iterable[int], unset: bool) -> None:
        # A constructor may make parts that were later replaced or tied.
        self.allowance = 4 * sum(max(size, _SMALLEST_COST) for size in sizes) + 10_000_000
        self.unset = unset
        # One for each shape, as any that is let go joins the storage pool and soon takes memory.
        self.placeholder: Callable[..., Matrix] = cache(Matrix.empty)


_LOADING: ContextVar[_Loading | None] = ContextVar("loading", default=None)


def weights_to_be_loaded(sizes: Iterable[int], *, unset: bool) -> AbstractContextManager[None]:
    """Within it, a model far larger than weights of these sizes is refused before it is built.

    With `unset`, built-in layers spend no time or memory on random weights.
    """
    return setting(_LOADING, _Loading(sizes, unset))


def check_weights(count: int) -> None:
    if count > MOST_WEIGHTS:
        raise ValueError(f"these sizes make {count:,} weights, and the limit is {MOST_WEIGHTS:,}")


def check_allowance(elements: int, *, spend: bool = False) -> None:
    if (loading := _LOADING.get()) is not None:
        if elements > loading.allowance:
            raise ValueError("its configuration claims a far larger model than its weights make")
        loading.allowance -= spend * max(elements, _SMALLEST_COST)


class _Stored:
    """Tells tapes whose weights these are. With no `__get__`, reading them costs no call."""

    def __set__(self, parameter: "Parameter", weights: Weights) -> None:
        if "stored" in vars(parameter):
            nn.bind(parameter.stored, None)
        vars(parameter)["stored"] = nn.bind(weights, parameter)


class Parameter(Operand):
    """A Matrix that optimisers step and checkpoints save, with its gradient.

    It copies `value`, and takes the dtype of the first module that holds it. Tapes and optimisers
    leave it alone unless it is `trainable`. It is an operand wherever a Matrix is.
    """

    stored: Weights = _Stored()  # type: ignore[assignment]

    def __new__(cls, *args: object, **kwargs: object) -> "Parameter":
        return bare(cls)

    def __init__(self, value: MatrixLike, *, trainable: bool = True) -> None:
        self.stored = Matrix(value)  # what layers hand to kernels
        check_allowance(self.stored.size, spend=True)
        self.trainable = trainable
        self._grad: Matrix | nn.RowGradient | None = None  # None stands for zeros
        self._has_module = False

    @classmethod
    def _holding(cls, weights: Weights) -> "Parameter":
        """With no copy."""
        parameter = cls([0])
        parameter.stored = weights
        return parameter

    @classmethod
    def _drawn(
        cls, draw: Callable[..., Matrix], *shape: int, dtype: DTypeLike, **options: object
    ) -> "Parameter":
        check_weights(math.prod(map(int, shape)))
        check_allowance(math.prod(shape), spend=True)
        if (loading := _LOADING.get()) and loading.unset:
            return cls._holding(loading.placeholder(*shape, dtype=dtype))
        return cls._holding(draw(*shape, dtype=dtype, **options))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def value(self) -> Matrix:
        """The weights. Assigning copies, and keeps the shape and dtype.

        Reading them unpacks a packed weight for good, as the caller may go on to change them.
        """
        stored = self.stored
        if not isinstance(stored, Matrix):
            self.stored = stored = stored.unpack()
        return stored

    @value.setter
    def value(self, value: MatrixLike) -> None:
        if value is not self.stored:  # as after `p.value -= step`
            self.stored = self._fitted(Matrix(value, self.stored.dtype))

    @property
    def grad(self) -> Matrix:
        """The gradient added up since `zero_grad`. Assigning copies."""
        if self._grad is None:
            self._grad = Matrix.zeros(self.shape, dtype=self.stored.dtype)
        elif not isinstance(self._grad, Matrix):
            self._grad = self._grad.to_dense()
        return self._grad

    @grad.setter
    def grad(self, value: MatrixLike) -> None:
        if value is not self._grad:
            self._grad = self._fitted(Matrix(value, self.stored.dtype))

    def zero_grad(self) -> None:
        self._grad = None

    def __matrix__(self) -> Matrix:
        return self.stored if isinstance(self.stored, Matrix) else self.stored.unpack()

    def __setstate__(self, state: Json) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        return f"Parameter(shape={self.shape}, dtype={self.stored.dtype})"

    def _adopt(self, value: Weights) -> None:
        """Assign, without copying, what nothing else holds."""
        dtype, self.stored = self.stored.dtype, self._fitted(value)
        self._cast(dtype)

    def _pack(self, packing: Packing | None) -> None:
        if packing is None:
            return
        stored, (precision, transposed, inputs, feedback) = self.stored, packing
        if isinstance(stored, Matrix) or precision not in (None, stored.precision):
            weight = stored.T if transposed else stored
            packed = nn.pack(weight, precision, inputs=inputs, feedback=feedback)
            self.stored = packed.T if transposed else packed

    def _cast(self, dtype: DTypeLike) -> None:
        if self.stored.dtype != dtype:
            self.stored = asmatrix(self.stored, dtype)
        if self._grad is not None:
            self._grad = asmatrix(self.grad, dtype)
        self._has_module = True

    def _fitted(self, matrix: Stored) -> Stored:
        if matrix.shape != self.shape:
            raise ValueError(
                f"cannot give shape {matrix.shape} to a Parameter of shape {self.shape}"
            )
        return matrix
