"""Cuts a stream of samples into *windows* of whole batches, and shuffles within each.

The first batches of an epoch need not wait for their whole window: each is drawn from a longer beginning of
it. Neither the windows nor the batches depend on the pieces in which the samples arrive.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from inbounds.plugins.shards.table import Samples

_MAX_WINDOW_BYTES = 1 << 30
"""A window ends with the batch that brings its contents to this."""
_GROWTH_STEPS, _MIN_GROWTH_BATCHES = 8, 4


class Window(NamedTuple):
    samples: Samples
    is_whole: bool
    """If false, this is a beginning of the window that follows."""


class Windowing(NamedTuple):
    batch_size: int
    size: int

    @property
    def growth(self) -> int:
        """How many more samples each batch of an epoch's first window is drawn from than the one before."""
        return max(self.size // _GROWTH_STEPS, _MIN_GROWTH_BATCHES * self.batch_size)

    def windows(self, pieces: Iterator[Samples], is_first: bool) -> Iterator[Window]:
        """Regroup the samples. With `is_first`, the first window is also given as it grows."""
        waiting, count, held, given = list[Samples](), 0, 0, 0
        for piece in pieces:
            waiting.append(piece)
            count, held = count + len(piece), held + int(piece.held_bytes.sum())
            while count >= self.size or held >= _MAX_WINDOW_BYTES:
                waiting = [Samples.joined(waiting)]
                if (end := self._end(waiting[0])) > count:
                    break
                yield Window(waiting[0][:end], True)
                waiting = [waiting[0].take(np.arange(end, count))]  # A slice would keep the window in memory.
                count, held, is_first = count - end, int(waiting[0].held_bytes.sum()), False
            if is_first and count // self.growth > given:
                waiting, given = [Samples.joined(waiting)], count // self.growth
                yield Window(waiting[0], False)
        if count:
            yield Window(Samples.joined(waiting), True)

    def _end(self, samples: Samples) -> int:
        fitting = int(samples[: self.size].held_bytes.cumsum().searchsorted(_MAX_WINDOW_BYTES))
        return min(self.size, (fitting // self.batch_size + 1) * self.batch_size)

    def batches(self, window: Window, seed: list[int] | None, is_first: bool) -> list[Samples]:
        """Return the batches that can be drawn already. Without a seed, the samples keep their order."""
        samples, count, size = window.samples, len(window.samples), self.batch_size
        growth = self.growth if is_first else count
        ready = count if window.is_whole else count // growth * size
        if seed:
            order, random = np.arange(count), np.random.default_rng(seed)
            for number in range(-(-count // growth)):
                random.shuffle(order[number * size : (number + 1) * growth])
            samples = samples.take(order[:ready])
        return [samples[start : start + size] for start in range(0, ready, size)]
