"""The processes that share a training job, through MPI."""

import sys
import traceback
from collections.abc import Callable
from typing import TypeVar

from fwmatrix import Matrix, Tape, concatenate, nn
from fwmatrix.typing import DType
from transformer.core import Parameter, require

from .losses import Metrics

Value = TypeVar("Value")
_MOST_AT_ONCE = 1 << 27  # elements in one sum, so that its bytes can be counted in 32 bits


class SingleProcess:
    """A job that is not shared."""

    rank, size = 0, 1

    def from_leader(self, make: Callable[[], Value]) -> Value:
        """What `make` returns at rank 0, the only one that calls it."""
        return make()

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, by rank."""
        return [value]

    def combine(
        self, parameters: list[Parameter], own: Metrics, clock: float
    ) -> tuple[Metrics, float]:
        """Make each gradient that of the whole batch. Returns its metrics, and rank 0's clock."""
        return own, clock

    def abort(self, error: BaseException) -> None:
        """End the other ranks, which would wait for this one for ever."""


class MpiProcesses(SingleProcess):
    def __init__(self) -> None:
        self._mpi = require("mpi4py.MPI")
        # This wrapper sends objects of over 2 GiB, which a plain communicator cannot count.
        self._world = require("mpi4py.util.pkl5").Intracomm(self._mpi.COMM_WORLD)
        self.rank, self.size = self._world.Get_rank(), self._world.Get_size()
        if self.size > 1:  # for a failure between two calls of fit
            sys.excepthook = lambda kind, error, trace: self.abort(error)

    def from_leader(self, make: Callable[[], Value]) -> Value:
        value: Value = self._world.bcast(None if self.rank else make())
        return value

    def gather(self, value: Value) -> list[Value]:
        return list(self._world.allgather(value))

    def combine(
        self, parameters: list[Parameter], own: Metrics, clock: float
    ) -> tuple[Metrics, float]:
        """Two calls: one for the counts and the sparse gradients, and one for all the others."""
        gradients = {i: p._grad for i, p in enumerate(parameters)}
        rows = {i: g.rows() for i, g in gradients.items() if isinstance(g, nn.RowGradient)}
        reports = self.gather((own, clock, rows))
        whole = Metrics.of(metrics for metrics, _, _ in reports)
        counted = [
            (metrics.count / whole.count, theirs) for metrics, _, theirs in reports if metrics.count
        ]

        dense: dict[DType, list[Parameter]] = {}
        for i, parameter in enumerate(parameters):
            if counted and all(i in theirs for _, theirs in counted):
                ids = [row for _, theirs in counted for row in theirs[i][0]]
                values = concatenate([share * theirs[i][1] for share, theirs in counted])
                parameter.zero_grad()
                with Tape() as tape:  # a lookup's gradient adds up the rows of equal ids
                    looked_up = nn.embedding(parameter.value, ids, sparse=True)
                tape.backward(looked_up, values)
            else:
                dense.setdefault(parameter.stored.dtype, []).append(parameter)
        for group in dense.values():
            self._sum(group, own.count / max(whole.count, 1))
        return whole, reports[0][1]

    def _sum(self, parameters: list[Parameter], share: float) -> None:
        flat: Matrix = concatenate([p.grad.reshape(p.stored.size) for p in parameters])
        flat *= share
        for start in range(0, flat.size, _MOST_AT_ONCE):
            part = flat[start : start + _MOST_AT_ONCE]
            self._world.Allreduce(self._mpi.IN_PLACE, memoryview(part))
        start = 0
        for parameter in parameters:
            size = parameter.stored.size
            parameter._grad = flat[start : start + size].reshape(parameter.shape)
            start += size

    def abort(self, error: BaseException) -> None:
        if self.size > 1:
            report = "".join(traceback.format_exception(error))
            print(
                f"rank {self.rank} failed, which ends the job:\n{report}",
                file=sys.stderr,
                flush=True,
            )
            self._world.Abort(1)
