"""WebDataset's tar shards: which samples each rank takes, and their reading."""

import contextlib
import functools
import itertools
import json
import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.image.io.paths import MAX_GROUP_BYTES, takes_pinned
from inbounds.image.io.source import open_source
from inbounds.image.io.urls import is_url, redact, with_options
from inbounds.plugins.loader.batches import Batching, Inputs, ReadBatch, Reading, named
from inbounds.plugins.loader.files import read_files
from inbounds.plugins.loader.prefetching import threads
from inbounds.plugins.loader.streams import Epoch, Streamed, StreamedDataSet
from inbounds.plugins.shards.archives import open_archive
from inbounds.plugins.shards.braces import expand_braces
from inbounds.plugins.shards.contents import compacted, gather
from inbounds.plugins.shards.samples import Fields, read_samples
from inbounds.plugins.shards.table import Samples, objects

_IMAGES = "jpg;jpeg;jp2;j2k;j2c;jph;jhc;jls;webp;avif;png;tif;tiff;dcm;bmp;gif;ppm;pgm;pbm"
_INTEGERS = "cls", "cls2", "class", "index", "inx", "id"
_TEXTS = "txt", "text", "transcript"
_COUNTING_THREADS = 8
_MAX_FETCHED_TO_COUNT = 4 << 30
_SHARD_SHIFT = 32


class Shards(Streamed):
    """Tar files in which neighbouring members with one name, up to its first dot, are a sample.

    `shards` is a path or a URL, which may have braces as in "train-{000..146}.tar", or a list of them.
    `image` and `label` are extensions of members, or several of which the first that a sample has is taken.
    A label is an integer from "cls", a string from "txt", an object from "json", and otherwise bytes; `parse`
    is applied to it. Without `label`, the labels are the samples' keys.

    All ranks give the same number of samples: their share of `length`, or else of the shards, which are then
    counted first. `rank` and `world_size` are by default those of `torch.distributed`. Shuffling changes the
    order of the shards, and of the samples within each run of `buffer`.
    """

    def __init__(
        self,
        shards: Any,
        *,
        image: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        parse: Callable[[Any], Any] | None = None,
        length: int | None = None,
        buffer: int = 8192,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(length, buffer, rank, world_size)
        is_single = isinstance(shards, str | os.PathLike | bytes) or hasattr(shards, "read")
        given = [shards] if is_single else sorted(shards) if isinstance(shards, set) else shards
        self.shards = [each for pattern in given for each in _expanded(pattern)]
        if not self.shards:
            raise ValueError("there are no shards")
        self.image = None if image is None else _as_extensions(image)
        self.label, self.parse = None if label is None else _as_extensions(label), parse


def _expanded(shard: Any) -> list[Any]:
    if not isinstance(shard, str | os.PathLike):
        return [shard]
    if (pattern := os.fsdecode(shard)).startswith("pipe:"):
        raise ValueError('no command is run for "pipe:": give the URL itself, such as "s3://bucket/0.tar"')
    return [pattern] if "{" not in pattern or os.path.exists(pattern) else expand_braces(pattern)


def _as_extensions(given: Any) -> tuple[str, ...]:
    listed = given.split(";") if isinstance(given, str) else given
    if not (isinstance(listed, list | tuple) and listed and all(isinstance(each, str) for each in listed)):
        raise TypeError(
            f'with shards, a member is named by its extension, such as "seg.png", not {given!r:.60}'
        )
    return tuple(os.fsdecode(os.fsencode(each).lower()).removeprefix(".") for each in listed)


class _Segment(NamedTuple):
    """Some samples of one shard, as in a slice."""

    shard: int
    start: int = 0
    end: int = 1 << 62
    step: int = 1


class ShardDataSet(StreamedDataSet):
    """Each shard is read once, in order and in large parts, out of which the batches are copied."""

    needs_reading = False

    def __init__(self, source: Shards, targets: list[Any], batching: Batching, reading: Reading) -> None:
        super().__init__(source, batching, reading)
        shards = [each if is_url(each) else _absolute(each) for each in source.shards]
        self._shards, self._parse = with_options(shards, reading.storage_options), source.parse
        self._names = objects(_name_of(each, number) for number, each in enumerate(source.shards))
        others = [*map(_as_extensions, targets), *([source.label] if source.label else [])]
        untaken = (each for each in _as_extensions(_IMAGES) if not any(each in taken for taken in others))
        image = source.image or tuple(untaken)
        self._label_type = source.label[0].rpartition(".")[2] if source.label else None
        max_bytes = min(reading.limits.decoded_bytes, MAX_FILE_BYTES)
        self._fields = Fields((image, *others), self._label_type in _INTEGERS, max_bytes)
        self._counts: ib.Array | None = None
        self.runs_user_code = self._parse is not None

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "number of shards": len(self._shards)}

    def total(self) -> int | None:
        if self._source.length is not None or not self.is_split:
            return self._source.length
        if self._counts is None:
            self._refuse_long_download()
            with threads(_COUNTING_THREADS, "reader", stop := threading.Event()) as pool:
                counts = pool.map(functools.partial(self._count, stop), range(len(self._shards)))
                self._counts = np.array(list(counts))
        return int(self._counts.sum())

    def _refuse_long_download(self) -> None:
        """Every rank would fetch every shard to count it. The first stands for the sizes of all."""
        if urls := list(filter(is_url, self._shards)):
            with contextlib.closing(open_source(urls[0])) as first:
                if (size := first.size * len(urls)) > _MAX_FETCHED_TO_COUNT:
                    cost = f"counting them would fetch about {size >> 30:,} GiB on each rank"
                    raise ValueError(f"give `Shards` the number of samples in an epoch as `length`: {cost}")

    def _count(self, stop: threading.Event, shard: int) -> int:
        """An OSError is raised, since another rank may not get it, and would then count more."""
        return sum(map(len, self._samples(shard, stop, is_counting=True)))

    def _segments(self, epoch: Epoch) -> list[_Segment]:
        """Divide the shards among the ranks, whose seeds may differ, and then order this rank's."""
        count, rank, ranks = len(self._shards), epoch.rank, epoch.world_size
        order = np.arange(count)
        if epoch.seed is not None:
            np.random.default_rng(epoch.number).shuffle(order)
        if self._counts is not None and ranks > 1:
            counts = self._counts[order]
            firsts, total = counts.cumsum() - counts, int(counts.sum())
            start = rank * total // ranks
            end = max((rank + 1) * total // ranks, start + 1)
            rows = np.column_stack([order, (start - firsts).clip(0), (end - firsts).clip(None, counts)])
            segments = [_Segment(*row) for row in rows[rows[:, 1] < rows[:, 2]].tolist()]
        else:
            left = count % ranks
            segments = [_Segment(shard) for shard in order[rank : count - left : ranks].tolist()]
            if left:  # A few ranks take turns at each shard that is left over.
                turn, number = divmod(rank, left)
                sharers = len(range(number, ranks, left))
                segments.append(_Segment(int(order[count - left + number]), turn, step=sharers))
        if epoch.seed is None:
            return segments
        own = np.random.default_rng([epoch.seed, epoch.number, 3]).permutation(len(segments))
        return list(map(segments.__getitem__, own.tolist()))

    def one_pass(self, epoch: Epoch, place: tuple[int, int]) -> Generator[Samples, None, None]:
        for number, segment in list(enumerate(self._segments(epoch)))[place[0] :]:
            start, done = max(segment.start, place[1] if number == place[0] else 0), 0
            with contextlib.closing(self._samples(segment.shard, epoch.stop)) as pieces:
                for piece in pieces:
                    places = np.arange(done, done := done + len(piece))
                    is_own = (start <= places) & ((places - start) % segment.step == 0)
                    is_own |= piece.name_starts < 0  # The shard is bad.
                    is_own &= places < segment.end
                    if not is_own.all():
                        piece, places = piece[is_own], places[is_own]
                    piece.places[:, 1], piece.places[:, 2] = number, places
                    piece.indices = segment.shard << _SHARD_SHIFT | places
                    yield compacted(piece)
                    if done > segment.end:
                        break
            if epoch.stop.is_set():
                return

    def _samples(
        self, shard: int, stop: threading.Event, is_counting: bool = False
    ) -> Generator[Samples, None, None]:
        """Yield a shard's samples. If the rest cannot be read, one bad sample without a key stands for it."""
        try:
            with contextlib.closing(open_source(self._shards[shard], "a shard")) as source:
                # Fresh pages cost more than filling them, and only the pinned pool keeps a whole window.
                pinned = not is_counting and takes_pinned(self._reading.device)
                pieces = read_samples(open_archive(source), self._fields, pinned)
                yield from itertools.takewhile(lambda _: not stop.is_set(), pieces)
        except (DecodeError, OSError) as error:
            if is_counting and isinstance(error, OSError):
                raise
            failure = Samples.blank(1, len(self._fields.extensions))
            failure.contents[:], failure.errors[0] = b"", error.with_traceback(None)
            yield failure

    def read(self, samples: Samples, stop: threading.Event) -> ReadBatch:
        shards, fields = samples.indices >> _SHARD_SHIFT, self._fields.extensions

        def name(position: int, suffix: str = "") -> str:
            (key,), shard = samples[[position]].keys(), self._names[shards[position]]
            return f"{shard}: {os.fsdecode(key)}{suffix}" if key else str(shard)

        errors = {at: samples.errors[at] for at in samples.errors.astype(bool).nonzero()[0].tolist()}

        def contents(field: int, may_pin: bool) -> ib.Slices:
            ranges = samples.ranges[:, field]
            pinned = may_pin and ranges[:, 1].sum() <= MAX_GROUP_BYTES and takes_pinned(self._reading.device)
            return gather(samples.contents[:, field], ranges, pinned)

        inputs: list[Inputs] = []
        for field in range(len(fields) - (self._label_type is not None)):
            own_name = functools.partial(name, suffix=f".{fields[field][0]}" if field else "")
            inputs.append(read_files(contents(field, True), {}, own_name, self._reading))
        if self._label_type is None:
            labels = objects(map(os.fsdecode, samples.keys()))
        elif self._fields.has_number:
            labels = samples.numbers
        else:
            labels = self._decoded_labels(contents(-1, False), errors)
        if self._parse:
            parsed = (None if at in errors else self._parse(each) for at, each in enumerate(labels.tolist()))
            labels = objects(parsed)
        errors = {position: named(error, name(position)) for position, error in errors.items()}
        return ReadBatch(samples.indices, inputs, labels, bool(self._label_type or self._parse), errors, name)

    def _decoded_labels(self, contents: Iterable[Any], errors: dict[int, Exception]) -> ib.Array:
        labels = objects(map(bytes, contents))
        if self._label_type in (*_TEXTS, "json"):
            for position, data in enumerate(labels):
                try:
                    labels[position] = json.loads(data) if self._label_type == "json" else data.decode()
                except (ValueError, RecursionError) as error:
                    errors.setdefault(
                        position, DecodeError("damaged", f"its label is malformed: {error}", None)
                    )
        return labels


def _absolute(shard: Any) -> Any:
    return os.path.abspath(shard) if isinstance(shard, str) else shard


def _name_of(shard: Any, number: int) -> str:
    return redact(shard) if isinstance(shard, str) else f"shards[{number}]"
