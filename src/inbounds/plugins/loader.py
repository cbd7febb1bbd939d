"""The torch loader, whose threads read and decode the next batches while a training loop works."""

import contextlib
import functools
import itertools
import operator
import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch

import inbounds as ib
from inbounds import image
from inbounds.batching import validation
from inbounds.batching.limits import DEFAULT_LIMITS, MAX_FILE_BYTES
from inbounds.batching.streams import Streams
from inbounds.image.core import arguments
from inbounds.image.core.extras import require
from inbounds.image.io.inputs import read_inputs

require("torch", "`inbounds.plugins.torch`")

T = TypeVar("T")
Crop: TypeAlias = Callable[[ib.Array, np.random.Generator], Any]

_MAX_BYTES_READ_FOR_A_PART = 16 << 20  # Of a larger file, the decoder reads only what it needs.


class BadFileWarning(UserWarning):
    """A loader left a file out."""


class _ReadFiles(NamedTuple):
    """The files of one batch, once they have been read."""

    indices: ib.Array
    contents: Streams
    """A file that could not be read has empty contents."""
    paths: dict[int, str]
    failures: dict[int, OSError]
    """The paths and the errors from reading are keyed by position in the batch."""
    seconds: float

    def error(self, position: int, found: image.DecodeError) -> Exception:
        """Return the error of a file that was not decoded, with the file's name in it."""
        name = self.paths.get(position) or f"files[{self.indices[position]}]"
        if error := self.failures.get(position):
            error.filename = error.filename or (name if error.errno else None)
            return error
        return image.DecodeError(found.kind, found.cause, found.offset, name)


class _LoadedBatch(NamedTuple):
    images: torch.Tensor
    labels: torch.Tensor
    failures: dict[int, Exception]
    """The errors of the bad files, by index in the data set."""


class ImageLoader:
    """Yields `(images, labels)` on a device, from a sequence of paths or bytes. Each loop is an epoch.

    An image is cropped by `crop`, resized to `size`, mirrored half of the time with `flip`, and normalised to
    (sample * scale - mean) / std. By default the range of each file's samples is mapped to 0 to 1 in a
    float tensor, and to 0 to 255 in `uint8`. Without `labels`, an image's label is its index in `files`.
    The indices of a palette, which `stored` gives, are neither scaled by default nor blended. Other masks
    need `filter="nearest"`.

    A bad file raises its error in the loop. With `errors="skip"` its batch is smaller instead, and with
    "replace" another image of the batch takes its place; both warn, and note it in `failures`. With
    `partial`, a file that is cut or damaged gives what can be had of it.
    """

    failures: dict[int, Exception]
    """The error of each file that was left out so far, by its index."""

    def __init__(
        self,
        files: Sequence[Any],
        labels: Any = None,
        *,
        batch_size: int,
        size: int | tuple[int, int],
        device: Any = "cuda",
        shuffle: bool = False,
        sampler: Collection[int] | None = None,
        seed: int | None = None,
        drop_last: bool = False,
        crop: Crop | None = None,
        flip: bool = False,
        channels: int = 3,
        dtype: torch.dtype = torch.float32,
        channels_last: bool = False,
        scale: Any = None,
        mean: Any = None,
        std: Any = None,
        errors: Literal["raise", "skip", "replace"] = "raise",
        filter: arguments.Filter = "bilinear",
        reduce: int | Literal["auto"] = 0,
        color: arguments.Color = None,
        partial: bool = False,
        frame: int | None = None,
        stored: bool = False,
        rescale: bool = False,
        display: bool = False,
        limits: image.Limits = DEFAULT_LIMITS,
        readers: int = 2,
        prefetch: int = 2,
    ) -> None:
        if isinstance(files, str | bytes | os.PathLike) or not hasattr(files, "__getitem__"):
            raise TypeError(f"files must be a sequence of paths or bytes, not {type(files).__name__}")
        if shuffle and sampler is not None:
            raise ValueError("give only one of shuffle and sampler")
        if crop is not None and (not callable(crop) or isinstance(crop, type)):
            raise TypeError(f"crop must be a RandomCrop(), a CenterCrop() or a function, not {crop!r}")
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"dtype must be one of torch's, not {dtype!r}")
        validation.one_of("errors", errors, ("raise", "skip", "replace"))
        self.files, self.sampler, self.device = files, sampler, _as_device(device)
        self.batch_size = validation.at_least("batch_size", batch_size, 1)
        self.seed = validation.at_least("seed", int(torch.randint(1 << 62, ())) if seed is None else seed, 0)
        self.epoch, self.failures = 0, {}
        self._labels = _as_labels(labels, len(files))
        self._shuffle, self._drop_last, self._errors = shuffle, drop_last, errors
        self._crop, self._flip, self._channels_last = crop, flip, channels_last
        self._readers = validation.at_least("readers", readers, 1)
        self._prefetch = validation.at_least("prefetch", prefetch, 1)
        self._reads_quickly = False

        sides, channels = arguments.as_size(size), validation.at_least("channels", channels, 1)
        if sides is None:
            raise TypeError("size must be a number or (height, width), not None")
        arguments.as_affine(channels, scale, mean, std, arguments.as_dtype(dtype))
        arguments.as_color(color)
        arguments.is_nearest(filter, reduce)
        if scale is None:
            scale = "depth" if dtype.is_floating_point or dtype == torch.uint8 else 1
        self._shape = (*sides, channels) if channels_last else (channels, *sides)
        self._options: dict[str, Any] = {
            "dtype": dtype,
            "layout": "NHWC" if channels_last else "NCHW",
            "size": sides,
            "channels": channels,
            "scale": scale,
            "mean": mean,
            "std": std,
            "filter": filter,
            "reduce": reduce if reduce == "auto" else arguments.as_reduce(reduce),
            "color": color,
            "partial": partial,
            **arguments.as_container_options(frame, stored, rescale, display)._asdict(),
            "limits": limits,
        }
        needs_parts = crop is not None or reduce != 0 or frame is not None
        self._max_read = _MAX_BYTES_READ_FOR_A_PART if needs_parts else MAX_FILE_BYTES
        # On the loop's stream, a batch would wait for the steps that are queued there.
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None

    def set_epoch(self, epoch: int) -> None:
        """Set the number of the next epoch, to resume training. Otherwise epochs count up from 0."""
        self.epoch = validation.at_least("epoch", epoch, 0)

    def __len__(self) -> int:
        count = len(self.files if self.sampler is None else self.sampler)
        return count // self.batch_size if self._drop_last else -(-count // self.batch_size)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        epoch, self.epoch = self.epoch, self.epoch + 1
        return self._run(self._order(epoch), epoch)

    def _order(self, epoch: int) -> ib.Array:
        count = len(self.files)
        if self.sampler is not None:
            try:
                order = np.fromiter(map(operator.index, self.sampler), np.int64)
            except TypeError as error:
                raise TypeError(f"the sampler must give indices, one at a time: {error}") from error
            if len(wrong := order[(order < 0) | (order >= count)]):
                raise IndexError(f"the sampler gave the index {wrong[0]}, but there are {count} files")
        elif self._shuffle:
            order = np.random.default_rng([self.seed, epoch]).permutation(count)
        else:
            order = np.arange(count)
        return order[: len(order) - len(order) % self.batch_size] if self._drop_last else order

    def _run(self, order: ib.Array, epoch: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        readers = ThreadPoolExecutor(self._readers, "inbounds-reader")
        decoders = ThreadPoolExecutor(self._prefetch, "inbounds-decoder")
        starts, stop = range(0, len(order), self.batch_size), threading.Event()
        reads = (self._start_read(readers, order[start : start + self.batch_size], stop) for start in starts)
        decodes = (
            decoders.submit(self._decode, read, (self.seed, epoch, number), stop)
            for number, read in enumerate(_prefetched(reads, self._readers))
        )
        try:
            for future in _prefetched(decodes, self._prefetch):
                batch = future.result()
                assert batch
                self._report(batch)
                if len(batch.labels):
                    yield self._record_use(batch.images), self._record_use(batch.labels)
        finally:
            stop.set()
            # The garbage collector may get here on one of those threads, which cannot wait for itself.
            may_wait = not threading.current_thread().name.startswith("inbounds-")
            for pool in (decoders, readers):
                pool.shutdown(may_wait, cancel_futures=True)

    def _start_read(
        self, readers: Executor, indices: ib.Array, stop: threading.Event
    ) -> Callable[[], _ReadFiles]:
        """Return a function that gives a batch's files.

        Files in the page cache are read by the thread that decodes them, since a reader's turns with the GIL
        would cost more than it hides. A data set's own code always runs on the readers.
        """
        read = functools.partial(self._read, indices, stop)
        is_plain = type(self.files) in (list, tuple, np.ndarray)
        return read if is_plain and self._reads_quickly else readers.submit(read).result

    def _read(self, indices: ib.Array, stop: threading.Event) -> _ReadFiles:
        began = time.perf_counter()
        failures: dict[int, OSError] = {}
        items = _select(self.files, indices, failures, stop)
        if not all(issubclass(kind, bytes | str | os.PathLike) for kind in set(map(type, items))):
            items = list(map(_as_input, items, indices))
        with ib.cancel_on(stop):
            files = read_inputs(items, False, str(self.device), max_bytes=self._max_read, failures=failures)
        contents = files.contents
        if files.sparse:
            contents = [files.sparse.get(position, each) for position, each in enumerate(contents)]
        return _ReadFiles(indices, contents, files.names, failures, time.perf_counter() - began)

    def _decode(
        self, read: Callable[[], _ReadFiles], seed: tuple[int, ...], stop: threading.Event
    ) -> _LoadedBatch | None:
        files, began = read(), time.perf_counter()
        if stop.is_set():
            return None
        # With the indices, the ranks of a distributed job crop differently although they share a seed.
        random, crop = np.random.default_rng([*seed, int(files.indices[0]), 1]), self._crop
        count = len(files.indices)
        on_stream = torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext()
        with on_stream, ib.cancel_on(stop):
            images = torch.empty((count, *self._shape), dtype=self._options["dtype"], device=self.device)
            _, errors = image.decode_tensor(
                files.contents,
                str(self.device),
                regions=None if crop is None else lambda sizes: crop(sizes, random),
                flips=random.random(count) < 0.5 if self._flip else None,
                errors="return",
                out=images,
                **self._options,
            )
            indices, failures = files.indices, {}
            if any(errors):
                failures = {int(indices[at]): files.error(at, each) for at, each in enumerate(errors) if each}
                positions = self._kept_positions(np.array([error is None for error in errors]), random)
                images, indices = images[torch.from_numpy(positions).to(self.device)], indices[positions]
            labels = self._labels[torch.from_numpy(indices)].to(self.device)
        if self._stream:
            self._stream.synchronize()
        self._reads_quickly = files.seconds < (time.perf_counter() - began) / 2
        return _LoadedBatch(images.permute(0, 3, 1, 2) if self._channels_last else images, labels, failures)

    def _kept_positions(self, is_good: ib.Array, random: np.random.Generator) -> ib.Array:
        """Return the positions of the images that are kept, or repeated, in a batch with bad files."""
        (good,) = is_good.nonzero()
        if self._errors != "replace" or not len(good):
            return good
        return np.where(is_good, np.arange(len(is_good)), random.choice(good, len(is_good)))

    def _report(self, batch: _LoadedBatch) -> None:
        for index, error in batch.failures.items():
            if self._errors == "raise":
                raise error
            if self._errors == "replace" and not len(batch.labels):
                error.add_note("Every file of its batch is bad, so there is none to replace it with.")
                raise error
            if index not in self.failures:
                self.failures[index] = error
                warnings.warn(f"left out: {error}", BadFileWarning, stacklevel=3)

    def _record_use(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._stream:  # Without this, torch would reuse its memory while queued steps still read it.
            tensor.record_stream(torch.cuda.current_stream(self.device))
        return tensor


def _prefetched(items: Iterator[T], count: int) -> Iterator[T]:
    """Yield the items, always having taken the next `count` from the iterator already."""
    taken = deque(itertools.islice(items, count))
    while taken:
        taken.extend(itertools.islice(items, 1))
        yield taken.popleft()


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


def _as_input(given: Any, index: int) -> Any:
    if isinstance(given, bytes | str | os.PathLike) or hasattr(given, "read"):
        return given
    try:
        return memoryview(given)
    except TypeError:
        raise TypeError(f"files[{index}] must be a path or bytes, not {type(given).__name__}") from None


def _as_device(device: Any) -> torch.device:
    if str(device) == "auto":
        device = ib.device("auto") if torch.cuda.is_available() else "cpu"
    backend = ib.device(device).partition(":")[0]
    if backend == "cpu":
        return torch.device("cpu")
    if backend != "cuda":  # The loader orders its work with torch's CUDA streams.
        raise ValueError(f"the loader runs on the CPU or on CUDA, not on {device}")
    if not torch.cuda.is_available():
        raise ib.DeviceUnavailableError('this torch has no CUDA: install one that has, or pass device="cpu"')
    return torch.device(f"cuda:{torch.cuda.current_device()}" if str(device) == "cuda" else device)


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
