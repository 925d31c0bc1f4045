"""What `==` and `!=` give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Equality(np.ndarray[Any, np.dtype[np.bool_]]):
    """A mask that, as a condition, is about two matrices' shapes and all their elements.

    What is made from it is a plain array, or behaves as one.
    """

    question: tuple[bool, bool] | None = None  # whether it is from ==, and the shapes were equal

    def __bool__(self) -> bool:
        if self.question is None:
            return super().__bool__()
        asks_equal, same_shapes = self.question
        marked = int(np.count_nonzero(self._plain))
        return same_shapes and marked == self.size if asks_equal else not same_shapes or marked > 0

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar or not array.ndim else np.asarray(array)

    def __getitem__(self, key: Any) -> Any:
        return self._plain[key]

    def __reduce__(self) -> Any:
        return self._plain.__reduce__()

    def __repr__(self) -> str:
        return repr(self._plain)

    @property
    def _plain(self) -> NDArray[np.bool_]:
        return self.view(np.ndarray)
