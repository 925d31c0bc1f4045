"""Learning-rate schedules. Any function from the step, counted from 0, to a rate is one."""

import math
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class _WarmupThenDecay:
    peak: float
    total_steps: int
    _: KW_ONLY
    warmup_steps: int = 0
    final: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.warmup_steps < self.total_steps:
            raise ValueError(
                f"warmup_steps ({self.warmup_steps}) must be at least 0 and below total_steps "
                f"({self.total_steps})"
            )

    def __call__(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.peak * (step + 1) / self.warmup_steps
        progress = min((step - self.warmup_steps) / (self.total_steps - self.warmup_steps), 1)
        return self.final + (self.peak - self.final) * self._remaining(progress)

    def _remaining(self, progress: float) -> float:
        raise NotImplementedError


class LinearDecay(_WarmupThenDecay):
    """Rises to `peak` over `warmup_steps`, then falls in a line to `final` at `total_steps`."""

    def _remaining(self, progress: float) -> float:
        return 1 - progress


class CosineDecay(_WarmupThenDecay):
    """Rises to `peak` over `warmup_steps`, then falls as a cosine to `final` at `total_steps`."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class InverseSqrtDecay:
    """Rises to `peak` over `warmup_steps`, then falls as 1 / sqrt(step), with no end."""

    peak: float
    warmup_steps: int

    def __post_init__(self) -> None:
        if self.warmup_steps < 1:
            raise ValueError(f"warmup_steps must be at least 1, not {self.warmup_steps}")

    def __call__(self, step: int) -> float:
        progress = (step + 1) / self.warmup_steps
        return self.peak * min(progress, 1 / math.sqrt(progress))
