"""Data sets that are read in order: their share for each rank, their shuffling, and where they resume."""

import contextlib
import functools
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import inbounds as ib
from inbounds.batching import validation
from inbounds.plugins.loader.batches import (
    Batching,
    DataSet,
    Position,
    ReadBatch,
    Reading,
    Step,
    process_ranks,
)
from inbounds.plugins.loader.prefetching import prefetched, threads
from inbounds.plugins.loader.windows import Window, Windowing
from inbounds.plugins.shards.table import Samples

_BATCHES_AHEAD = 4


class Epoch(NamedTuple):
    number: int
    seed: int | None
    """It is None if the order is not to be shuffled."""
    rank: int
    world_size: int
    stop: threading.Event
    missing: int | None = None
    """A pass is cut short after so many samples."""


class Streamed:
    """The options that `Shards` and `SampleStream` share."""

    def __init__(self, length: int | None, buffer: int, rank: int | None, world_size: int | None) -> None:
        self.length = None if length is None else validation.at_least("length", length, 1)
        self.buffer, self._ranks = validation.at_least("buffer", buffer, 1), None
        if world_size is not None:
            size = validation.at_least("world_size", world_size, 1)
            rank = 0 if rank is None and size == 1 else rank
            self._ranks = validation.between("rank", rank, 0, size - 1), size
        elif rank is not None:
            raise ValueError("rank needs a world_size")

    @property
    def ranks(self) -> tuple[int, int]:
        """The rank and the world size. The process group may be made after the data set."""
        return self._ranks or process_ranks()


class StreamedDataSet(DataSet, ABC):
    """A thread reads the stream one window ahead.

    An epoch resumes by reading the window of its last batch again, from the place of its first sample.
    """

    def __init__(self, source: Streamed, batching: Batching, reading: Reading) -> None:
        self._source, self._batching, self._reading = source, batching, reading

    @abstractmethod
    def one_pass(self, epoch: Epoch, place: tuple[int, int]) -> Generator[Samples, None, None]:
        """Yield this rank's samples from a place on, each with its own place."""

    @abstractmethod
    def read(self, samples: Samples, stop: threading.Event) -> ReadBatch: ...

    def total(self) -> int | None:
        """Return how many samples the ranks must give together, if a pass does not make them end alike."""
        return self._source.length

    def __len__(self) -> int:
        if (quota := self._quota()) is None:
            raise TypeError("a stream has no len() unless it is given its `length`")
        return quota

    def _quota(self) -> int | None:
        return None if (total := self.total()) is None else -(-total // self._source.ranks[1])

    @property
    def is_split(self) -> bool:
        return super().is_split or self._source.ranks[1] > 1

    def identity(self) -> dict[str, Any]:
        source = self._source
        return {"rank and world size": list(source.ranks), "length": source.length, "buffer": source.buffer}

    def steps(self, start: Position, seed: int) -> Generator[Step, None, None]:
        try:
            yield from self._steps(start, seed)
        except Exception as error:  # The loop gets the batches before it first.
            yield Step(functools.partial(_raise, error), {})

    def _steps(self, start: Position, seed: int) -> Iterator[Step]:
        shuffle, size, quota = self._batching.shuffle, self._batching.batch_size, self._quota()
        epoch = Epoch(start.epoch, seed if shuffle else None, *self._source.ranks, threading.Event())
        done, (passes, *place) = start.cursor.get("batches", 0), start.cursor.get("place", (0, 0, 0))
        pieces = self._pieces(epoch, passes, tuple(place), None if quota is None else quota - done * size)
        windowing = Windowing(size, -(-self._source.buffer // size) * size if shuffle else size)
        windows, given = windowing.windows(pieces, done == 0), start.batches
        with threads(1, "reader", epoch.stop) as thread:
            futures = (thread.submit(_next, windows, epoch.stop) for _ in itertools.count())
            for future in prefetched(futures, 1 if shuffle else _BATCHES_AHEAD):
                if (window := future.result()) is None:
                    return
                cursor = {"batches": done, "place": window.samples.places[0].tolist()}
                own_seed = [seed, start.epoch, done, epoch.rank, 2] if shuffle else None
                count = self._batching.count(len(window.samples))
                for batch in windowing.batches(window, own_seed, done == 0)[given - done : count]:
                    yield Step(functools.partial(self.read, batch), cursor)
                    given += 1
                done += count if window.is_whole else 0

    def _pieces(
        self, epoch: Epoch, passes: int, place: Any, missing: int | None
    ) -> Generator[Samples, None, None]:
        """Yield one pass, or as much of as many passes as gives the `missing` samples.

        Each further pass is over the share of the next rank, since this one's may even be empty.
        """
        empty_passes = 0
        while missing is None or missing > 0:
            empty_passes += place == (0, 0)
            share = epoch._replace(rank=(epoch.rank + passes) % epoch.world_size, missing=missing)
            with contextlib.closing(self.one_pass(share, place)) as pieces:
                for piece in filter(len, pieces):
                    piece, empty_passes = piece[:missing], 0
                    piece.places[:, 0] = passes
                    yield piece
                    if missing is not None and not (missing := missing - len(piece)):
                        return
            if missing is None or epoch.stop.is_set():
                return
            if empty_passes == epoch.world_size:
                raise ValueError(f"the stream has no samples, but its `length` asks for {missing:,} more")
            passes, place = passes + 1, (0, 0)


def _next(windows: Iterator[Window], stop: threading.Event) -> Window | None:
    with ib.cancel_on(stop):
        return next(windows, None)


def _raise(error: Exception, stop: threading.Event) -> ReadBatch:
    raise error
