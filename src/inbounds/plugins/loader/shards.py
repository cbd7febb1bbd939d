"""WebDataset's tar shards: which samples each rank takes, and their reading."""

import contextlib
import functools
import glob
import itertools
import json
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.image.io.paths import MAX_GROUP_BYTES, takes_pinned
from inbounds.image.io.source import open_source
from inbounds.image.io.urls import is_url, redact, with_options
from inbounds.plugins.loader.batches import Batching, Inputs, ReadBatch, Reading, named, order_digest
from inbounds.plugins.loader.files import read_files
from inbounds.plugins.loader.prefetching import threads
from inbounds.plugins.loader.streams import Epoch, Streamed, StreamedDataSet
from inbounds.plugins.shards.archives import open_archive
from inbounds.plugins.shards.braces import expand_braces
from inbounds.plugins.shards.contents import compacted, gather
from inbounds.plugins.shards.samples import Fields, read_samples
from inbounds.plugins.shards.segments import Segment, run_of, share_of
from inbounds.plugins.shards.table import Samples, objects

_IMAGES = "jpg;jpeg;jp2;j2k;j2c;jph;jhc;jls;webp;avif;png;tif;tiff;dcm;bmp;gif;ppm;pgm;pbm"
_INTEGERS = "cls", "cls2", "class", "index", "inx", "id"
_LABEL_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(_INTEGERS, int),
    **dict.fromkeys(("txt", "text", "transcript"), bytes.decode),
    "json": json.loads,
}
_COUNTING_THREADS = 8
_MAX_FETCHED_TO_COUNT = 4 << 30
_MAX_COUNTED_WITH_LENGTH = 1 << 30
_ESTIMATE_MARGIN = 2
"""A shard may have so many times the samples that its first part suggests."""
_SHARD_SHIFT = 32


class Shards(Streamed):
    """Tar files in which neighbouring members with one name, up to its first dot, are a sample.

    `shards` is a path or a URL, which may have braces as in "train-{000..146}.tar", or a list of them. A path
    may have wildcards. `image` and `label` are extensions of members; of "jpg;png", the first that a sample
    has is taken. A label is an integer from "cls", a string from "txt", an object from "json", and otherwise
    bytes; a list of extensions gives a tuple of those. `parse` is applied to it. Without `label`, the labels
    are the samples' keys.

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
        listed = label if isinstance(label, list | tuple) else [] if label is None else [label]
        self.labels, self.parse = list(map(_as_extensions, listed)), parse


def _expanded(shard: Any) -> list[Any]:
    if not isinstance(shard, str | os.PathLike):
        return [shard]
    if (pattern := os.fsdecode(shard)).startswith("pipe:"):
        raise ValueError('no command is run for "pipe:": give the URL itself, such as "s3://bucket/0.tar"')
    names = [pattern] if "{" not in pattern or os.path.exists(pattern) else expand_braces(pattern)
    return (
        names
        if "*" not in pattern or is_url(pattern)
        else [path for name in names for path in _matches(name)]
    )


def _matches(pattern: str) -> list[str]:
    if not (paths := [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern))):
        raise FileNotFoundError(f"no shard matches {pattern!r}")
    return paths


def _as_extensions(given: Any) -> tuple[str, ...]:
    listed = given.split(";") if isinstance(given, str) else given
    if not (isinstance(listed, list | tuple) and listed and all(isinstance(each, str) for each in listed)):
        raise TypeError(
            f'with shards, a member is named by its extension, such as "seg.png", not {given!r:.60}'
        )
    return tuple(os.fsdecode(os.fsencode(each).lower()).removeprefix(".") for each in listed)


class _Part(NamedTuple):
    samples: Samples
    progress: float
    """The fraction of the shard that has been read."""


class ShardDataSet(StreamedDataSet):
    """Each shard is read once, in order and in large parts, out of which the batches are copied."""

    needs_reading = False

    def __init__(self, source: Shards, targets: list[Any], batching: Batching, reading: Reading) -> None:
        super().__init__(source, batching, reading)
        shards = [each if is_url(each) else _absolute(each) for each in source.shards]
        self._shards, self._parse = with_options(shards, reading.storage_options), source.parse
        self._names = objects(_name_of(each, number) for number, each in enumerate(source.shards))
        others = [*map(_as_extensions, targets), *source.labels]
        untaken = (each for each in _as_extensions(_IMAGES) if not any(each in taken for taken in others))
        image = source.image or tuple(untaken)
        self._label_types = [each[0].rpartition(".")[2] for each in source.labels]
        has_number = len(self._label_types) == 1 and self._label_types[0] in _INTEGERS
        max_bytes = min(reading.limits.decoded_bytes, MAX_FILE_BYTES)
        self._fields = Fields((image, *others), has_number, max_bytes)
        self._counts: dict[int, int] = {}
        self._digest = order_digest(source.shards)
        self.runs_user_code = self._parse is not None

    def identity(self) -> dict[str, Any]:
        own = {"number of shards": len(self._shards), "checksum of the shards' order": self._digest}
        return super().identity() | own

    def total(self) -> int | None:
        if self._source.length is not None or self._source.ranks[1] == 1:
            return self._source.length
        size = 0 if self._counts else _estimated_bytes(list(filter(is_url, self._shards)))
        if size > _MAX_FETCHED_TO_COUNT:
            cost = f"counting them would fetch about {size >> 30:,} GiB on each rank"
            raise ValueError(f"give `Shards` the number of samples in an epoch as `length`: {cost}")
        return int(self._all_counts(threading.Event()).sum())

    @functools.cached_property
    def _is_small(self) -> bool:
        with contextlib.suppress(OSError):  # It is reported in the shard's turn.
            return _estimated_bytes(self._shards) <= _MAX_COUNTED_WITH_LENGTH
        return False

    def _all_counts(self, stop: threading.Event) -> ib.Array:
        if missing := [each for each in range(len(self._shards)) if each not in self._counts]:
            with threads(_COUNTING_THREADS, "reader", stop) as pool:
                list(pool.map(functools.partial(self._count, stop), missing))
        return np.array([self._counts.get(each, 0) for each in range(len(self._shards))])

    def _count(self, stop: threading.Event, shard: int) -> int:
        if (count := self._counts.get(shard)) is None:
            count = sum(len(part.samples) for part in self._samples(shard, stop, is_counting=True))
            if not stop.is_set():
                self._counts[shard] = count
        return count

    def _segments(self, epoch: Epoch) -> list[Segment]:
        """Divide the shards among the ranks, whose seeds may differ, and then order this rank's."""
        rank, ranks, length = epoch.rank, epoch.world_size, self._source.length
        order, shared = np.arange(len(self._shards)), np.random.default_rng(epoch.number)
        if epoch.seed is not None:
            shared.shuffle(order)
        if ranks == 1 or (length and not self._is_small):
            segments = share_of(order, rank, ranks)
        else:
            total = max(int((counts := self._all_counts(epoch.stop)).sum()), 1)
            if length:  # The ranks take neighbouring runs of a ring of all the samples.
                start = (
                    (0 if epoch.seed is None else int(shared.integers(total))) + rank * length // ranks
                ) % total
                return run_of(order, counts, start, total) + run_of(order, counts, 0, start)
            start = rank * total // ranks
            segments = run_of(order, counts, start, max((rank + 1) * total // ranks, start + 1))
        if epoch.seed is None:
            return segments
        own = np.random.default_rng([epoch.seed, epoch.number, 3]).permutation(len(segments))
        return list(map(segments.__getitem__, own.tolist()))

    def one_pass(self, epoch: Epoch, place: tuple[int, int]) -> Generator[Samples, None, None]:
        is_counted = epoch.world_size > 1 and (self._source.length is None or self._is_small)
        missing = None if is_counted or epoch.seed is None else epoch.missing
        for number, segment in list(enumerate(self._segments(epoch)))[place[0] :]:
            start, done = max(segment.start, place[1] if number == place[0] else 0), 0
            with contextlib.closing(self._samples(segment.shard, epoch.stop)) as parts:
                pieces, drawn = self._drawn(parts, segment._replace(start=start), epoch, missing)
                for piece in pieces:
                    places = np.arange(done, done := done + len(piece))
                    is_own = (start <= places) & ((places - start) % segment.step == 0)
                    if drawn is not None:
                        is_own &= np.isin(places, drawn)
                    is_own |= piece.name_starts < 0  # The shard is bad.
                    is_own &= places < segment.end
                    if not is_own.all():
                        piece, places = piece[is_own], places[is_own]
                    piece.places[:, 1], piece.places[:, 2] = number, places
                    piece.indices = segment.shard << _SHARD_SHIFT | places
                    missing = None if missing is None else missing - len(piece)
                    yield compacted(piece)
                    if done > segment.end:
                        break
            if epoch.stop.is_set():
                return

    def _drawn(
        self, parts: Iterator[_Part], segment: Segment, epoch: Epoch, missing: int | None
    ) -> tuple[Iterator[Samples], ib.Array | None]:
        """Return a shard's samples, and if the epoch ends in it, the places of a random `missing` of them.

        Taking the first would starve the last. A shard is read twice, to count it, only if its first part
        suggests that it has too many. A resumed epoch draws the same samples.
        """
        pieces: Iterator[Samples] = (part.samples for part in parts)
        if missing is None or (first := next((each for each in parts if len(each.samples)), None)) is None:
            return pieces, None
        pieces, shard, start, step = (
            itertools.chain(iter([first.samples]), pieces),
            segment.shard,
            segment.start,
            segment.step,
        )
        if first.progress == 1:
            count = sum(map(len, held := list(pieces)))
            pieces = iter(held)
        else:
            count = int(_ESTIMATE_MARGIN * (len(first.samples) + 1) / first.progress)
            if len(range(start, count, step)) > missing:
                count = min(count, self._count(epoch.stop, shard))
        if len(places := np.arange(start, count, step)) <= missing:
            return pieces, None
        draws = np.random.default_rng([epoch.seed or 0, epoch.number, epoch.rank, shard, 5]).random(count)
        return pieces, places[draws[places].argsort()[:missing]]

    def _samples(
        self, shard: int, stop: threading.Event, is_counting: bool = False
    ) -> Generator[_Part, None, None]:
        """Yield a shard's samples. If the rest cannot be read, one bad sample without a key stands for it."""
        try:
            with contextlib.closing(open_source(self._shards[shard], "a shard")) as source:
                # Fresh pages cost more than filling them, and only the pinned pool keeps a whole window.
                pinned = not is_counting and takes_pinned(self._reading.device)
                pieces = read_samples(archive := open_archive(source), self._fields, pinned)
                for piece in itertools.takewhile(lambda _: not stop.is_set(), pieces):
                    yield _Part(piece, archive.progress)
        except (DecodeError, OSError) as error:
            if is_counting and isinstance(error, OSError) and self._source.length is None:
                raise  # Another rank may not get it, and would then take more steps.
            failure = Samples.blank(1, len(self._fields.extensions))
            failure.contents[:], failure.errors[0] = b"", error.with_traceback(None)
            yield _Part(failure, 1)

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
        first_label = len(fields) - len(self._label_types)
        for field in range(first_label):
            own_name = functools.partial(name, suffix=f".{fields[field][0]}" if field else "")
            inputs.append(read_files(contents(field, True), {}, own_name, self._reading.of_column(field)))
        if not self._label_types:
            labels = objects(map(os.fsdecode, samples.keys()))
        elif self._fields.has_number:
            labels = samples.numbers
        else:
            kinds = enumerate(self._label_types, first_label)
            columns = [_decoded_labels(contents(field, False), kind, errors) for field, kind in kinds]
            labels = columns[0] if len(columns) == 1 else objects(zip(*columns, strict=True))
        if self._parse:
            parsed = (None if at in errors else self._parse(each) for at, each in enumerate(labels.tolist()))
            labels = objects(parsed)
        errors = {position: named(error, name(position)) for position, error in errors.items()}
        return ReadBatch(
            samples.indices, inputs, labels, bool(self._label_types or self._parse), errors, name
        )


def _decoded_labels(contents: Iterable[Any], kind: str, errors: dict[int, Exception]) -> ib.Array:
    labels = objects(map(bytes, contents))
    if decode := _LABEL_DECODERS.get(kind):
        for position, data in enumerate(labels):
            try:
                labels[position] = decode(data)
            except (ValueError, RecursionError) as error:
                errors.setdefault(position, DecodeError("damaged", f"its label is malformed: {error}", None))
    return labels


def _estimated_bytes(shards: list[Any]) -> int:
    """The first shard stands for the sizes of all."""
    if not shards:
        return 0
    with contextlib.closing(open_source(shards[0], "a shard")) as first:
        return first.size * len(shards)


def _absolute(shard: Any) -> Any:
    return os.path.abspath(shard) if isinstance(shard, str) else shard


def _name_of(shard: Any, number: int) -> str:
    return redact(shard) if isinstance(shard, str) else f"shards[{number}]"
