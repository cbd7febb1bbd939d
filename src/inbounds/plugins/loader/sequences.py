"""Data sets that are indexed: lists of paths or bytes, anything like them, and patches of slides."""

import functools
import operator
import os
import threading
from collections.abc import Callable, Collection, Generator
from typing import Any

import numpy as np
import torch

import inbounds as ib
from inbounds.plugins.loader.batches import (
    Batching,
    DataSet,
    Inputs,
    Output,
    Position,
    ReadBatch,
    Reading,
    Step,
    order_digest,
    process_ranks,
)
from inbounds.plugins.loader.files import read_files
from inbounds.plugins.loader.patches import Patches, PatchReader

_PLAIN = list, tuple, np.ndarray


def is_sequence(files: Any) -> bool:
    """Every data set of torch's inherits a `__getitem__`, even one that can only be iterated."""
    is_indexed = getattr(type(files), "__getitem__", None) not in (None, torch.utils.data.Dataset.__getitem__)
    is_single = isinstance(files, str | bytes | os.PathLike)
    return isinstance(files, Patches) or (is_indexed and hasattr(files, "__len__") and not is_single)


class IndexedDataSet(DataSet):
    def __init__(
        self,
        columns: list[Any],
        outputs: list[Output],
        labels: Any,
        sampler: Collection[int] | None,
        batching: Batching,
        reading: Reading,
    ) -> None:
        """`columns` has the images, and then the files of each target."""
        self._files, self._sampler, self._batching = columns[0], sampler, batching
        self._labels, self._has_labels = _as_labels(labels, len(self._files)), labels is not None
        self.runs_user_code = any(type(each) not in _PLAIN for each in columns)
        self._readers: list[Callable[[ib.Array, threading.Event], Inputs]] = []
        for number, (column, output) in enumerate(zip(columns, outputs, strict=True)):
            name = "files" if number == 0 else "targets" if len(columns) == 2 else f"targets[{number - 1}]"
            if not is_sequence(column):
                raise TypeError(f"{name} must be a sequence of paths or bytes, not {type(column).__name__}")
            if len(column) != len(self._files):
                raise ValueError(f"there are {len(self._files)} files, but {len(column)} in {name}")
            if isinstance(column, Patches):
                self._readers.append(PatchReader(column, name, reading, output).read)
            else:
                self._readers.append(functools.partial(_read_files, column, name, reading.of_column(number)))

    def __len__(self) -> int:
        return len(self._files if self._sampler is None else self._sampler)

    def identity(self) -> dict[str, Any]:
        ranks = None if self._sampler is None else list(process_ranks())
        found = {"number of files": len(self._files), "rank and world size of the sampler": ranks}
        return found | {"checksum of the files' order": self._digest}

    @functools.cached_property
    def _digest(self) -> str | None:
        """Indexing any other data set may read its files."""
        rows = getattr(self._files, "array", self._files) if hasattr(self._files, "iloc") else self._files
        return order_digest(rows) if rows is not self._files or type(rows) in _PLAIN else None

    @property
    def is_split(self) -> bool:
        return super().is_split or getattr(self._sampler, "num_replicas", 1) > 1

    def steps(self, start: Position, seed: int) -> Generator[Step, None, None]:
        order = start.cursor["order"].cpu().numpy() if start.cursor else self._order(start.epoch, seed)
        # A sampler may never give the same order again.
        cursor = {} if self._sampler is None else {"order": torch.from_numpy(order)}
        size = self._batching.batch_size
        starts = range(start.batches * size, self._batching.count(len(order)) * size, size)
        reads = (functools.partial(self._read, order[first : first + size]) for first in starts)
        return (Step(read, cursor) for read in reads)

    def _order(self, epoch: int, seed: int) -> ib.Array:
        count = len(self._files)
        if self._sampler is None:
            shuffle = self._batching.shuffle
            return np.random.default_rng([seed, epoch]).permutation(count) if shuffle else np.arange(count)
        try:
            order = np.fromiter(map(operator.index, self._sampler), np.int64)
        except TypeError as error:
            raise TypeError(f"the sampler must give indices, one at a time: {error}") from error
        if len(wrong := order[(order < 0) | (order >= count)]):
            raise IndexError(f"the sampler gave the index {wrong[0]}, but there are {count} files")
        return order

    def _read(self, indices: ib.Array, stop: threading.Event) -> ReadBatch:
        inputs = [read(indices, stop) for read in self._readers]
        return ReadBatch(indices, inputs, self._labels[torch.from_numpy(indices)], self._has_labels)


def _read_files(files: Any, name: str, reading: Reading, indices: ib.Array, stop: threading.Event) -> Inputs:
    failures: dict[int, OSError] = {}
    items = _select(files, indices, failures, stop)
    return read_files(items, failures, lambda position: f"{name}[{indices[position]}]", reading)


def _select(files: Any, indices: ib.Array, failures: dict[int, OSError], stop: threading.Event) -> list[Any]:
    """Return these items of a data set. One that it fails to read is empty, and has its error stored."""
    if type(files) in (list, tuple):
        return list(map(files.__getitem__, indices.tolist()))
    rows = getattr(files, "iloc", files)  # A pandas column would go by its rows' names.
    if type(files) is np.ndarray or (rows is not files and hasattr(files, "take")):
        return list(rows[indices])
    items = [b""] * len(indices)
    for position, index in enumerate(indices.tolist()):
        if stop.is_set():
            break
        try:
            items[position] = rows[index]
        except OSError as error:
            failures[position] = error.with_traceback(None)
    return items


def _as_labels(labels: Any, count: int) -> torch.Tensor:
    try:
        first = labels[0] if isinstance(labels, list | tuple) and labels else labels
        if hasattr(first, "__array__") and not isinstance(labels, torch.Tensor):
            labels = np.array(labels)  # torch refuses reversed arrays, lists of tensors and some columns.
        found = torch.as_tensor(np.arange(count) if labels is None else labels, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        expected = "labels must be numbers, or arrays of one shape; without them, the loader gives indices"
        raise TypeError(f"{expected} ({error})") from None
    if found.shape[:1] != (count,):
        raise ValueError(f"there are {count} files, but the labels have the shape {tuple(found.shape)}")
    return found
