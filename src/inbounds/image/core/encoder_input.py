"""The pictures that an encoder is given: checked, grouped, and packed into one flat buffer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.errors import EncodeError

MAX_BITS = 16

_FITS = np.iinfo(np.int64).max
_MOST_UNROLLED = 4  # Channels.
_GPU_THREADS, _GPU_ROWS, _CPU_ROWS = 128, 8, 64
_MOST_BANDS = 1024


@dataclass
class ImageGroup:
    """Those of a batch that one launch can read: they agree in device, dtype and rank."""

    arrays: Any
    """A list, or one array with a picture at each index of its first axis."""
    indices: ib.Array
    """Their places in the batch."""
    shapes: ib.Array
    """A row (height, width, channels) for each."""
    device: str
    bits: int
    signed: bool
    numbered: bool

    @property
    def itemsize(self) -> int:
        """Of a packed sample."""
        return 1 if self.bits <= 8 else 2

    def part(self, part: slice) -> "ImageGroup":
        if len(indices := self.indices[part]) == len(self.indices):
            return self
        return replace(self, arrays=self.arrays[part], indices=indices, shapes=self.shapes[part])

    def select(self, members: ib.Array) -> tuple[Any, ib.Array]:
        """What a kernel indexes to get these pictures, and their indices in it."""
        if isinstance(self.arrays, list):
            return [self.arrays[member] for member in members.tolist()], np.arange(len(members))
        return self.arrays, members

    def error(self, member: int, cause: str) -> EncodeError:
        return EncodeError(cause, int(self.indices[member]) if self.numbered else None)


def group_images(images: Any, bits: int | None, numbered: bool) -> Iterator[ImageGroup]:
    """`images` is a list of arrays, or an array whose first axis runs over the batch."""
    groups: dict[tuple[Any, ...], tuple[list[Any], list[int], list[tuple[int, ...]]]] = {}
    if isinstance(images, list):
        for index, image in enumerate(images):
            image, shape, dtype, device = _readable(image, index if numbered else None)
            key = device, dtype, len(shape), min(shape[2], _MOST_UNROLLED + 1) if len(shape) > 2 else 1
            arrays, indices, shapes = groups.get(key) or groups.setdefault(key, ([], [], []))
            arrays.append(image)
            indices.append(index)
            shapes.append(shape)
    else:
        images, shape, dtype, device = _readable(images, None)
        if len(shape) not in (3, 4):
            raise ValueError(f"a batch must have the shape (N, H, W) or (N, H, W, C), not {shape}")
        if shape[0]:
            groups[device, dtype, len(shape) - 1, 0] = images, list(range(shape[0])), [shape[1:]] * shape[0]

    for (device, dtype, rank, _), (arrays, indices, shapes) in groups.items():
        place = indices[0] if numbered else None
        if rank not in (2, 3):
            raise EncodeError(f"an image must have the shape (H, W) or (H, W, C), not {shapes[0]}", place)
        extents = np.ones((len(shapes), 3), np.int64)
        extents[:, :rank] = np.fromiter(chain.from_iterable(shapes), np.int64).reshape(-1, rank)
        depth = _depth(dtype, bits, place)
        pictures = ImageGroup(arrays, np.array(indices), extents, device, depth, dtype.kind == "i", numbered)
        if not extents.all():
            member = int(extents.all(axis=1).argmin())
            raise pictures.error(member, f"an image of shape {shapes[member]} has no samples")
        yield pictures


def _readable(image: Any, index: int | None) -> tuple[Any, tuple[int, ...], np.dtype[Any], str]:
    if isinstance(image, ib.DeviceArray):  # A large batch notices the time that the general way takes.
        return image, image.shape, image.dtype, image.device
    if not isinstance(image, np.ndarray) and hasattr(image, "__array_interface__"):
        image = np.asarray(image)  # One of Pillow's, for instance.
    if isinstance(image, np.ndarray) and not (image.dtype.isnative and image.flags.aligned):
        image = image.astype(image.dtype.newbyteorder("="))
    try:
        return image, *ib.array_info(image)[:3]
    except TypeError as error:
        subject = "" if index is None else f"image {index} of the batch: "
        raise TypeError(f"{subject}an image must be an array of pixels: {error}") from None


def _depth(dtype: np.dtype[Any], bits: int | None, index: int | None) -> int:
    if dtype.kind not in "biu":
        raise EncodeError(f"samples must be integers, not {dtype}: scale, round and convert them", index)
    if bits is None and 8 * dtype.itemsize > MAX_BITS:
        raise EncodeError(f"{dtype} samples need `bits`, which may be up to {MAX_BITS}", index)
    return bits or (1 if dtype.kind == "b" else 8 * dtype.itemsize)


class PackedImages:
    """Some pictures in one flat buffer of `u8` or `u16`, each with its channels interleaved and no gaps.

    Making one queues the copy. Once the stream has done it, `check` says whether the samples fitted.
    """

    def __init__(self, pictures: ImageGroup, members: ib.Array, starts: ib.Array, size: int) -> None:
        """`starts` and `size` are in samples."""
        self._pictures, self._members, device = pictures, members, pictures.device
        self._low = -(1 << pictures.bits - 1) if pictures.signed else 0
        self._high = self._low + (1 << pictures.bits) - 1
        (arrays, indices), shapes = pictures.select(members), pictures.shapes[members]
        channels = int(shapes[0, 2])

        self._jobs = (ib.empty if device == "cpu" else ib.pinned)((3, len(members)), np.int64)
        self._jobs[0], self._jobs[1], self._jobs[2] = indices, starts, _FITS
        jobs = ib.to_device(self._jobs, device)
        self.samples = ib.empty(size, f"u{pictures.itemsize}", device)
        rows, threads = (_CPU_ROWS, 1) if device == "cpu" else (_GPU_ROWS, _GPU_THREADS)
        bands = min(-(-int(shapes[:, 0].max()) // rows), _MOST_BANDS)
        _pack[(len(members), bands), threads](
            self.samples,
            jobs[2],
            arrays,
            jobs[0],
            jobs[1],
            self._low,
            self._high,
            channels if channels <= _MOST_UNROLLED else None,
        )
        if device != "cpu":
            ib.copy(self._jobs[2], jobs[2], wait=False)

    def check(self) -> None:
        pictures, (failed,) = self._pictures, (self._jobs[2] != _FITS).nonzero()
        if len(failed):
            member = int(self._members[failed[0]])
            picture = np.asarray(ib.to_device(pictures.arrays[member], "cpu"))
            place = tuple(map(int, np.unravel_index(self._jobs[2, failed[0]], picture.shape)))
            kind = "signed" if pictures.signed else "unsigned"
            raise pictures.error(
                member,
                f"the sample at {place} is {picture[place]}, which does not fit {pictures.bits} bits: "
                f"{picture.dtype} is {kind}, so the range is {self._low} to {self._high}",
            )


@ib.kernel
def _pack(
    samples: ib.Array,
    misfits: ib.Array,
    arrays: Any,
    members: ib.Array,
    starts: ib.Array,
    low: ib.i32,
    high: ib.i32,
    known_channels: ib.Const,
) -> None:
    """A block per picture and band of rows. `misfits` gets each picture's first sample out of range.

    Such samples become 0, so that the stages that are already queued see nothing that they have no room for.
    """
    index = ib.block_id(0)
    picture = arrays[members[index]]
    height, width = picture.shape[:2]
    channels = picture.shape[2] if known_channels is None else known_channels
    target = samples[starts[index] :][: height * width * channels].reshape((height, width, channels))
    share = (height + ib.grid_size(1) - 1) // ib.grid_size(1)
    for y in range(ib.block_id(1) * share, min((ib.block_id(1) + 1) * share, height)):
        source, row, fits = picture[y], target[y], True
        for x in range(ib.thread_id(), width, ib.block_size()):
            for c in range(channels):
                value = sample_at(source, x, c)
                is_inside = (low <= value) & (value <= high)
                row[x, c], fits = value if is_inside else 0, fits & is_inside
        if not fits:
            for at in range(width * channels):
                if not low <= sample_at(source, at // channels, at % channels) <= high:
                    ib.atomic_min(misfits, index, y * width * channels + at)
                    break


@ib.function
def sample_at(row: ib.Array, x: int, channel: int) -> ib.Number:
    return +(row[x] if row.ndim == 1 else row[x, channel])
