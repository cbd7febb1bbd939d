"""Samples from any iterable."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from inbounds.plugins.loader.batches import Batching, Inputs, ReadBatch, Reading
from inbounds.plugins.loader.files import is_pixels, read_files
from inbounds.plugins.loader.streams import Epoch, Streamed, StreamedDataSet
from inbounds.plugins.shards.table import Samples, objects


class SampleStream(Streamed):
    """The samples of an iterable, or of a function that makes one for each epoch.

    An item is a path or bytes, or a tuple or a dict in which `image` and `label` are positions or keys. By
    default a tuple's label is its first element that is neither the image nor a target.

    Every rank iterates all the items and takes its turns, so they must come in one order on all ranks. For
    an iterable that is divided already, pass `world_size=1`. The other options are those of `Shards`.
    """

    def __init__(
        self,
        items: Iterable[Any] | Callable[[], Iterable[Any]],
        *,
        image: Any = 0,
        label: Any = None,
        length: int | None = None,
        buffer: int = 8192,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        is_iterable = isinstance(items, Iterable) or callable(items)
        if not is_iterable or isinstance(items, str | bytes | os.PathLike | set | frozenset):
            expected = "a sequence of paths or bytes, not {}; `Shards` and ordered iterables will do too"
            raise TypeError("files must be " + expected.format(type(items).__name__))
        super().__init__(length, buffer, rank, world_size)
        self.items, self.image, self.label, self._is_spent = items, image, label, False

    def iterate(self, epoch: int) -> Iterator[Any]:
        if isinstance(self.items, Iterator):
            if self._is_spent:
                raise ValueError("the iterator has been used up: pass a function that makes a new one")
            self._is_spent = True
        items = self.items if isinstance(self.items, Iterable) else self.items()
        stages = [getattr(each, "__name__", None) for each in _stages(items)]
        if self.ranks[1] > 1 and "split_by_node" in stages:
            advice = "give `SampleStream` `world_size=1`, and as `length` the samples of one rank"
            raise ValueError(f"this WebDataset is divided among the ranks already: {advice}")
        if hasattr(items, "set_epoch"):
            items.set_epoch(epoch)
        return iter(items)


class IterableDataSet(StreamedDataSet):
    def __init__(
        self, source: SampleStream, targets: list[Any], batching: Batching, reading: Reading
    ) -> None:
        super().__init__(source, batching, reading)
        self._stream, self._keys = source, [source.image, *targets]
        if not all(isinstance(each, int | str) for each in targets):
            raise TypeError(
                "with an iterable, a target is a position or a key in each item, such as `Target(1)`"
            )
        self._label_position = next(each for each in itertools.count() if each not in self._keys)

    def one_pass(self, epoch: Epoch, place: tuple[int, int]) -> Generator[Samples, None, None]:
        turns, done = self._turns(epoch, place[1]), place[1]
        while rows := list(itertools.islice(turns, self._batching.batch_size)):
            samples = Samples.blank(len(rows), len(self._keys) + 1)
            for row, (index, fields) in enumerate(rows):
                samples.indices[row], samples.contents[row] = index, objects(fields)
                samples.ranges[row, 0, 1] = sum(len(each) for each in fields if type(each) is bytes)
            samples.places[:, 2] = np.arange(done, done := done + len(rows))
            yield samples

    def _turns(self, epoch: Epoch, skipped: int) -> Iterator[tuple[int, list[Any]]]:
        """Yield this rank's item of each round. If the last round has none for it, it takes the first."""
        first: list[tuple[int, list[Any]]] = []
        for index, item in enumerate(self._stream.iterate(epoch.number)):
            if epoch.stop.is_set():
                return
            number, turn = divmod(index, epoch.world_size)
            if number >= skipped and turn == epoch.rank:
                first = []
                yield index, self._fields(item, index)
            elif number >= skipped and turn == 0:
                first = [(index, self._fields(item, index))]
        yield from first

    def _fields(self, item: Any, index: int) -> list[Any]:
        item, label = item if isinstance(item, tuple | list | Mapping) else (item,), self._stream.label
        if label is None and not isinstance(item, Mapping) and self._label_position < len(item):
            label = self._label_position
        try:
            files, found = [item[key] for key in self._keys], None if label is None else item[label]
        except (LookupError, TypeError):
            held = f"the keys {list(item)}" if isinstance(item, Mapping) else f"{len(item)} elements"
            wanted = self._keys + [label] * (label is not None)
            raise ValueError(
                f"item {index} has {held}, but `image`, the targets and `label` are {wanted}"
            ) from None
        return [*map(_detached, files), found]

    def read(self, samples: Samples, stop: threading.Event) -> ReadBatch:
        *columns, labels = samples.contents.T

        def name(key: Any, position: int) -> str:
            return f"items[{samples.indices[position]}]" + ("" if key == self._keys[0] else f"[{key!r}]")

        inputs: list[Inputs] = [
            read_files(each.tolist(), {}, functools.partial(name, key), self._reading.of_column(number))
            for number, (key, each) in enumerate(zip(self._keys, columns, strict=True))
        ]
        has_labels = any(each is not None for each in labels)
        return ReadBatch(samples.indices, inputs, labels if has_labels else samples.indices, has_labels)


def _stages(items: Any) -> list[Any]:
    """Return the stages of one of webdataset's pipelines, or none."""
    stages = getattr(items, "pipeline", None)
    return stages if isinstance(stages, list) else []


def _detached(file: Any) -> Any:
    """Copy an open file or a buffer, which the iterable may close or reuse for its next item."""
    if hasattr(file, "read"):
        return file.read()
    return (
        bytes(file) if isinstance(file, bytearray | memoryview | np.ndarray) and not is_pixels(file) else file
    )
