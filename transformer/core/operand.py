"""Arithmetic for what stands for a Matrix."""

import operator
from collections.abc import Callable
from typing import NoReturn, TypeAlias, TypeVar

from fwmatrix import Matrix
from fwmatrix.typing import Array, DTypeLike

Result = TypeVar("Result")
Operator: TypeAlias = Callable[["Operand", object], Result]


def _on_both_sides(operation: Callable[..., Result]) -> tuple[Operator[Result], Operator[Result]]:
    return (
        lambda self, other: operation(self.__matrix__(), other),
        lambda self, other: operation(other, self.__matrix__()),
    )


class Operand:
    """fwmatrix takes whatever has `__matrix__` in place of a Matrix. This adds the operators."""

    __array_ufunc__ = None  # so that an array on the left leaves the operator to us

    def __matrix__(self) -> Matrix:
        raise NotImplementedError

    __add__, __radd__ = _on_both_sides(operator.add)
    __sub__, __rsub__ = _on_both_sides(operator.sub)
    __mul__, __rmul__ = _on_both_sides(operator.mul)
    __matmul__, __rmatmul__ = _on_both_sides(operator.matmul)
    __truediv__, __rtruediv__ = _on_both_sides(operator.truediv)
    __pow__, __rpow__ = _on_both_sides(operator.pow)
    __lt__, __gt__ = _on_both_sides(operator.lt)
    __le__, __ge__ = _on_both_sides(operator.le)

    def __eq__(self, other: object) -> "bool | Array":  # type: ignore[override]
        """A mask. But two operands are equal only if they are one, so lists and sets find them."""
        return self is other if isinstance(other, Operand) else self.__matrix__() == other

    def __ne__(self, other: object) -> "bool | Array":  # type: ignore[override]
        return self is not other if isinstance(other, Operand) else self.__matrix__() != other

    __hash__ = object.__hash__

    def __pos__(self) -> Matrix:
        return +self.__matrix__()

    def __neg__(self) -> Matrix:
        return -self.__matrix__()

    def __abs__(self) -> Matrix:
        return abs(self.__matrix__())

    @property
    def T(self) -> Matrix:
        return self.__matrix__().T

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self.__matrix__().__array__(dtype, copy)

    def _in_place(self, other: object) -> NoReturn:
        """Python would otherwise bind the name to a new Matrix, and leave this as it was."""
        raise TypeError(f"to change a {type(self).__name__}, write to its .value")

    __iadd__ = __isub__ = __imul__ = __imatmul__ = __itruediv__ = __ipow__ = _in_place
