"""A secant search for the setting at which a file meets a target size or quality."""

import math
from dataclasses import dataclass, field

# These are half of the documented tolerances, so that most results land inside those.
_SIZE_TOLERANCE = math.log2(1 / 0.99)
_PSNR_TOLERANCE = 0.1
_MAX_TRIALS = 24
_RESOLUTION = 2.0**-12
_MAX_JUMP = 6.0


def size_miss(size: int, target: float) -> float:
    return math.log2(size / target) / _SIZE_TOLERANCE


def quality_miss(psnr: float, target: float) -> float:
    return (target - min(psnr, target + 30)) / _PSNR_TOLERANCE


SIZE_SLOPE, QUALITY_SLOPE = 1 / _SIZE_TOLERANCE, 5 / _PSNR_TOLERANCE
"""Roughly how much each kind of miss changes when a step or a budget doubles."""


@dataclass
class SecantSearch:
    """Searches for an `x` whose *miss* is from -1 to 0. Misses tend to rise with `x`, and fail above 0."""

    x: float
    least: float
    most: float
    slope: float
    best: tuple[float, float] | None = None
    """The acceptable miss that is nearest to 0 so far, and its `x`."""
    is_done: bool = False
    _trials: list[tuple[float, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.x = min(max(self.x, self.least), self.most)

    def record(self, miss: float) -> bool:
        """Record the result of trying `x`, and choose the next `x`. Return whether it was the best so far."""
        is_best = miss <= 0 and (self.best is None or (miss, self.x) > self.best)
        if is_best:
            self.best = miss, self.x
        self._trials.append((self.x, miss))
        guess = min(max(self._guess(), self.least), self.most)
        is_exhausted = len(self._trials) >= _MAX_TRIALS or abs(guess - self.x) < _RESOLUTION / 8
        if is_exhausted and self.best is None and self.x != self.least:
            guess, is_exhausted = self.least, False
        self.x, self.is_done = guess, is_exhausted or -1 <= miss <= 0
        return is_best

    def _guess(self) -> float:
        """Aim at the middle of the tolerated range, along a secant that avoids the bracket's ends."""
        under = max((trial for trial in self._trials if trial[1] <= 0), default=None)
        over = min((trial for trial in self._trials if trial[1] > 0), default=None)
        x, miss = self._trials[-1]
        slope = self.slope
        if len(self._trials) > 1 and (run := x - self._trials[-2][0]):
            slope = max((miss - self._trials[-2][1]) / run, self.slope / 64)
        guess = x - min(max((miss + 0.5) / slope, -_MAX_JUMP), _MAX_JUMP)
        if under is None or over is None:
            return guess
        if over[0] - under[0] < _RESOLUTION:
            return x
        return guess if 0.02 < (guess - under[0]) / (over[0] - under[0]) < 0.98 else (under[0] + over[0]) / 2
