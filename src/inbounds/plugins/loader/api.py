"""`ImageLoader`: its options, the threads of an epoch, and its state."""

import contextlib
import dataclasses
import functools
import itertools
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Literal

import torch

import inbounds as ib
from inbounds import image
from inbounds.batching import validation
from inbounds.batching.limits import DEFAULT_LIMITS, MAX_FILE_BYTES
from inbounds.image.core import arguments
from inbounds.image.core.extras import require
from inbounds.image.core.options import AUTO_REDUCE
from inbounds.image.io.urls import StorageOptions
from inbounds.image.pixels.tensor import TensorSpec
from inbounds.plugins.crops import SHAPED_CROPS, Letterbox
from inbounds.plugins.loader.batches import Batching, DataSet, Output, Position, ReadBatch, Reading, Step
from inbounds.plugins.loader.decoding import Augmentation, BatchDecoder, Crop, LoadedBatch
from inbounds.plugins.loader.iterables import IterableDataSet, SampleStream
from inbounds.plugins.loader.prefetching import prefetched, threads, with_neighbours
from inbounds.plugins.loader.sequences import IndexedDataSet, is_sequence
from inbounds.plugins.loader.shards import ShardDataSet, Shards
from inbounds.plugins.loader.targets import Targets, as_element
from inbounds.plugins.loader.transforms import check_transform, transformed

_MAX_BYTES_READ_FOR_A_PART = 16 << 20  # Of a larger file, the decoder reads only what it needs.
_LENDERS_AHEAD = 4  # So many later batches may replace one that has no good sample.


class BadFileWarning(UserWarning):
    """A loader left a file out."""

    __module__ = "inbounds.plugins.loader"


class ImageLoader:
    """Yields `(images, labels)` on a device. Each loop is an epoch.

    `files` is a sequence of paths, URLs or bytes; or `Shards`, `Patches`, a `SampleStream` or any iterable.

    An image is set upright with `orient`, cropped by `crop`, padded with `fill`, resized to `size`, given
    random quarter turns with `turn`, mirrored half of the time with `flip`, and normalised to
    (sample * scale - mean) / std. By default the range of each file's samples is mapped to 0 to 1 in a
    float tensor, and to 0 to 255 in `uint8`. Without `labels`, an image's label is its index in `files`.
    The indices of a palette, which `stored` gives, are neither scaled by default nor blended.

    `targets` is a `Target`, such as masks, or a list or a dict of them. The loop then gets
    `(images, targets)`, followed by the labels if there are any. With `geometry`, a `Geometry` comes last.
    `transform` gets the images, and any targets, of each batch on the device.

    A bad file raises its error in the loop. With `errors="skip"` its batch is smaller instead, and with
    "replace" another image takes its place; both warn, and note it in `failures`. With
    `partial`, a file that is cut or damaged gives what can be had of it. With `fallback="pillow"`, Pillow
    decodes the formats that inbounds lacks.
    """

    failures: dict[Any, Exception]
    """The error of each sample that was left out so far, by its index, or for shards by its name."""
    fallbacks: Counter[str]
    """How many times Pillow has decoded a file of each format."""

    def __init__(
        self,
        files: Any,
        labels: Any = None,
        *,
        batch_size: int,
        size: int | tuple[int, int],
        device: Any = "cuda",
        targets: Any = None,
        shuffle: bool = False,
        sampler: Collection[int] | None = None,
        seed: int | None = None,
        drop_last: bool = False,
        orient: bool = False,
        crop: Crop | None = None,
        fill: Any = None,
        turn: bool = False,
        flip: bool = False,
        geometry: bool = False,
        transform: Callable[..., Any] | None = None,
        channels: int = 3,
        dtype: torch.dtype = torch.float32,
        channels_last: bool = False,
        scale: Any = None,
        mean: Any = None,
        std: Any = None,
        errors: Literal["raise", "skip", "replace"] = "raise",
        fallback: Literal["pillow"] | None = None,
        filter: arguments.Filter = "bilinear",
        reduce: int | Literal["auto"] = 0,
        color: arguments.Color = None,
        partial: bool = False,
        frame: int | None = None,
        stored: bool = False,
        rescale: bool = False,
        display: bool = False,
        limits: image.Limits = DEFAULT_LIMITS,
        storage_options: StorageOptions = None,
        readers: int = 2,
        prefetch: int = 2,
    ) -> None:
        if shuffle and sampler is not None:
            raise ValueError("give only one of shuffle and sampler")
        if crop is not None and (not callable(crop) or isinstance(crop, type)):
            raise TypeError(f"crop must be a RandomCrop(), a CenterCrop() or a function, not {crop!r}")
        validation.one_of("errors", errors, ("raise", "skip", "replace"))
        validation.one_of("fallback", fallback, (None, "pillow"))
        if fallback:
            require("pillow", '`fallback="pillow"`')
        self.files, self.sampler, self.device = files, sampler, _as_device(device)
        self.batch_size = validation.at_least("batch_size", batch_size, 1)
        self.seed = validation.at_least("seed", int(torch.randint(1 << 62, ())) if seed is None else seed, 0)
        self.epoch, self.failures, self.fallbacks = 0, {}, Counter()
        self._errors, self._transform = errors, transform
        self._targets = Targets(targets, are_members=not is_sequence(files))
        self._readers = validation.at_least("readers", readers, 1)
        self._prefetch = validation.at_least("prefetch", prefetch, 1)
        self._batching = Batching(self.batch_size, bool(shuffle), bool(drop_last))
        self._position: Position | None = None
        self._resumes = self._reads_quickly = False

        element, sides = as_element(dtype), arguments.as_size(size)
        if sides is None:
            raise TypeError("size must be a number or (height, width), not None")
        if scale is None:
            scale = "depth" if dtype.is_floating_point or dtype == torch.uint8 else 1
        channels = validation.at_least("channels", channels, 1)
        is_nearest = arguments.is_nearest(filter, reduce)
        spec = TensorSpec(element, channels_last, sides, channels, is_nearest, scale, mean, std, fill)
        spec.affine(channels)
        arguments.as_color(color)
        levels = AUTO_REDUCE if reduce == "auto" else arguments.as_reduce(reduce)
        options = {
            "limits": limits,
            "reduce": levels,
            "color": color,
            "partial": partial,
            "containers": arguments.as_container_options(frame, stored, rescale, display),
        }
        pads = fill is not None or getattr(crop, "pads", False)
        images = Output(spec, dtype, self.device, options)
        outputs = [images, *(each.output(images, pads, orient) for each in self._targets.all)]
        if transform is not None:
            sizes_differ = any(each.spec.size != sides for each in outputs)
            check_transform(transform, mean is not None or std is not None, sizes_differ)
        augmentation = Augmentation(_fitted(crop, sides, turn), flip, turn, bool(orient), pads, levels, sides)
        self._decoder = BatchDecoder(outputs, self._targets.all, augmentation, errors == "replace", geometry)
        needs_parts = crop is not None or reduce != 0 or frame is not None
        max_bytes = _MAX_BYTES_READ_FOR_A_PART if needs_parts else MAX_FILE_BYTES
        reading = Reading(str(self.device), max_bytes, limits, storage_options, bool(fallback), bool(stored))
        self._data = self._data_set(labels, outputs, reading)

    def _data_set(self, labels: Any, outputs: list[Output], reading: Reading) -> DataSet:
        files, targets = self.files, [each.files for each in self._targets.all]
        if is_sequence(files):
            return IndexedDataSet([files, *targets], outputs, labels, self.sampler, self._batching, reading)
        stream = files if isinstance(files, Shards | SampleStream) else SampleStream(files)
        if labels is not None or self.sampler is not None:
            raise ValueError(
                "a stream takes no `labels` or `sampler`: it has its own `label`, and is split itself"
            )
        if isinstance(stream, Shards):
            return ShardDataSet(stream, targets, self._batching, reading)
        return IterableDataSet(stream, targets, self._batching, reading)

    def set_epoch(self, epoch: int) -> None:
        """Set the number of the next epoch, to resume training. Otherwise epochs count up from 0."""
        self.epoch = validation.at_least("epoch", epoch, 0)
        self._position = self._next_start()

    def state_dict(self) -> dict[str, Any]:
        """Return what `load_state_dict` needs to go on after the last batch that the loop has been given."""
        at = self._position if self._position and not self._position.is_finished else Position(self.epoch)
        state = {"seed": self.seed, "epoch": at.epoch, "batches": at.batches, "cursor": dict(at.cursor)}
        return state | {"options": self._identity()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give the batches that would have followed when the state was taken."""
        for name, value in self._identity().items() if state["batches"] else ():
            if (saved := state["options"].get(name)) != value:
                found = f"its {name} was {saved}, and here it is {value}"
                raise ValueError(f"the state is from within an epoch of another loader: {found}")
        self.seed, self.epoch, self._resumes = state["seed"], state["epoch"], True
        self._position = Position(state["epoch"], state["batches"], dict(state["cursor"]))

    def _identity(self) -> dict[str, Any]:
        return self._batching._asdict() | self._data.identity()

    def _next_start(self) -> Position:
        loaded = self._position if self._resumes else None
        return loaded if loaded and loaded.epoch == self.epoch else Position(self.epoch)

    def __len__(self) -> int:
        return self._batching.count(len(self._data))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        position = self._next_start()
        self.epoch, self._position, self._resumes = position.epoch + 1, position, False
        # The batch before the first may have to replace it.
        skipped = int(self._errors == "replace" and position.batches > 0)
        start = dataclasses.replace(position, batches=position.batches - skipped)
        return self._run(self._data.steps(start, self.seed), skipped, position)

    def _run(
        self, steps: Generator[Step, None, None], skipped: int, position: Position
    ) -> Iterator[tuple[Any, ...]]:
        stop = threading.Event()
        with (
            contextlib.closing(steps),
            threads(self._readers, "reader", stop) as readers,
            threads(self._prefetch, "decoder", stop) as decoders,
        ):
            lent: Iterable[tuple[Step, Sequence[Step]]] = zip(steps, itertools.repeat(()))
            if self._errors == "replace":
                lent = itertools.islice(with_neighbours(steps, _LENDERS_AHEAD), skipped, None)
            started = ((step.cursor, self._start_read(readers, step, stop), near) for step, near in lent)
            reads = prefetched(started, self._readers if self._data.needs_reading else 0)
            seed = self.seed, position.epoch
            decodes = (
                (cursor, decoders.submit(self._decode, read, near, (*seed, number), stop))
                for number, (cursor, read, near) in enumerate(reads, position.batches)
            )
            for cursor, future in prefetched(decodes, self._prefetch):
                batch = future.result()
                assert batch
                self._report(batch)
                given = self._given(batch) if len(batch.labels) or self._data.is_split else None
                position.batches, position.cursor = position.batches + 1, cursor
                if given:
                    yield given
        position.is_finished = True

    def _start_read(
        self, readers: Executor, step: Step, stop: threading.Event
    ) -> Callable[[], tuple[ReadBatch, float]]:
        """Return a function that gives a batch's files, and the seconds that reading them took.

        Files in the page cache are read by the thread that decodes them, since a reader's turns with the GIL
        would cost more than it hides. A data set's own code always runs on the readers.
        """
        read = functools.partial(self._read, step, stop)
        return read if self._reads_quickly and not self._data.runs_user_code else readers.submit(read).result

    def _read(self, step: Step, stop: threading.Event) -> tuple[ReadBatch, float]:
        began = time.perf_counter()
        with ib.cancel_on(stop):
            return step.read(stop), time.perf_counter() - began

    def _decode(
        self,
        read: Callable[[], tuple[ReadBatch, float]],
        lenders: Sequence[Step],
        seed: tuple[int, ...],
        stop: threading.Event,
    ) -> LoadedBatch | None:
        (files, seconds), began = read(), time.perf_counter()
        if stop.is_set():
            return None
        with ib.cancel_on(stop):
            batch = self._decoder.decode(files, seed)
            for step in lenders:
                if len(batch.labels):
                    break
                lent = self._decoder.decode(step.read(stop), seed, len(files.indices))
                batch = lent._replace(failures=batch.failures)
        self._reads_quickly = seconds < (time.perf_counter() - began) / 2
        return batch

    def _report(self, batch: LoadedBatch) -> None:
        self.fallbacks.update(batch.fallbacks)
        for index, error in batch.failures.items():
            if self._errors == "raise":
                raise error
            if self._errors == "replace" and not len(batch.labels):
                error.add_note("Every file in and near its batch is bad: there is none to replace it with.")
                raise error
            if index not in self.failures:
                self.failures[index] = error
                warnings.warn(f"left out: {error}", BadFileWarning, stacklevel=3)

    def _given(self, batch: LoadedBatch) -> tuple[Any, ...]:
        """Return what the loop gets of a batch."""
        self._decoder.hand_over(batch)
        images, *targets = batch.tensors
        if self._transform is not None and len(images):
            given = transformed(self._transform, batch.tensors, self._targets, batch.seed)
        else:
            given = [images, self._targets.structured(targets)] if targets else [images]
        given += [batch.labels] * (batch.has_labels or not targets)
        return *given, *[batch.geometry] * (batch.geometry is not None)


def _fitted(crop: Crop | None, size: tuple[int, int], turn: bool) -> Crop | None:
    if turn and size[0] != size[1] and not isinstance(crop, SHAPED_CROPS):
        advice = "give one of the loader's crops, such as `Letterbox()`, whose sides are swapped for it"
        raise ValueError(f"a quarter turn would distort an image, since `size` is not square: {advice}")
    return Letterbox(size[1] / size[0]) if isinstance(crop, Letterbox) and crop.ratio is None else crop


def _wants_cuda() -> bool:
    return ib.settings.require_cuda or ib.cuda_available()


def _as_device(device: Any) -> torch.device:
    if str(device) == "auto":
        device = ib.device("cuda") if torch.cuda.is_available() and _wants_cuda() else "cpu"
    backend = ib.device(device).partition(":")[0]
    if backend == "cpu":
        return torch.device("cpu")
    if backend != "cuda":  # The loader orders its work with torch's CUDA streams.
        raise ValueError(f"the loader runs on the CPU or on CUDA, not on {device}")
    if not torch.cuda.is_available():
        raise ib.DeviceUnavailableError('this torch has no CUDA: install one that has, or pass device="cpu"')
    return torch.device(f"cuda:{torch.cuda.current_device()}" if str(device) == "cuda" else device)
