"""The base of the tasks that decode."""

import threading
from dataclasses import dataclass, field
from typing import cast

from transformer.decoding import Decodable, Engine

from .task import Value
from .trainable import TrainableTask

_MAKING_ENGINE = threading.Lock()


@dataclass(kw_only=True, eq=False, repr=False)
class WritingTask(TrainableTask[Value]):
    """It has one engine, so the threads that share it share its batches."""

    _engine: Engine | None = field(default=None, init=False)
    _CACHES = ("_engine",)

    def _engine_of(self, fitted: Value, cache_bytes: int, most_rows: int) -> Engine:
        model = cast(Decodable, fitted.model)
        with _MAKING_ENGINE:
            if (engine := self._engine) is None or engine.model is not model:
                engine = self._engine = Engine(model, cache_bytes=cache_bytes, most_rows=most_rows)
        return engine
