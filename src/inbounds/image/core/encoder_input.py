"""Checks the images that an encoder is given, groups them, and packs them into one flat buffer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import EncodeError
from inbounds.batching.features import block_threads, features_of

MAX_BITS = 16

_ALL_IN_RANGE = np.iinfo(np.int64).max
_MAX_UNROLLED_CHANNELS = 4
_ROWS_PER_WIDE_BLOCK, _ROWS_PER_THREAD = 8, 64
_MAX_BANDS = 1024


@dataclass
class ImageGroup:
    """The images of a batch that one launch can read, since they agree in device, dtype and rank."""

    arrays: Any
    """A list, or one array with an image at each index of its first axis."""
    indices: ib.Array
    """The index of each image in the batch."""
    shapes: ib.Array
    """A row (height, width, channels) for each image."""
    device: str
    bits: int
    signed: bool
    numbered: bool

    @property
    def itemsize(self) -> int:
        """The bytes of a packed sample."""
        return 1 if self.bits <= 8 else 2

    def part(self, part: slice) -> "ImageGroup":
        if len(indices := self.indices[part]) == len(self.indices):
            return self
        return replace(self, arrays=self.arrays[part], indices=indices, shapes=self.shapes[part])

    def select(self, members: ib.Array) -> tuple[Any, ib.Array]:
        """Return a list or an array from which a kernel can take these images, and their indices in it."""
        if isinstance(self.arrays, list):
            return [self.arrays[member] for member in members.tolist()], np.arange(len(members))
        return self.arrays, members

    def error(self, member: int, cause: str) -> EncodeError:
        return EncodeError(cause, int(self.indices[member]) if self.numbered else None)


def group_images(images: Any, bits: int | None, numbered: bool) -> Iterator[ImageGroup]:
    """Check and group a list of arrays, or one array whose first axis runs over the batch."""
    groups: dict[tuple[Any, ...], tuple[list[Any], list[int], list[tuple[int, ...]]]] = {}
    if isinstance(images, list):
        for index, image in enumerate(images):
            image, shape, dtype, device = _as_readable(image, index if numbered else None)
            key = (
                device,
                dtype,
                len(shape),
                min(shape[2], _MAX_UNROLLED_CHANNELS + 1) if len(shape) > 2 else 1,
            )
            arrays, indices, shapes = groups.get(key) or groups.setdefault(key, ([], [], []))
            arrays.append(image)
            indices.append(index)
            shapes.append(shape)
    else:
        images, shape, dtype, device = _as_readable(images, None)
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
        group = ImageGroup(arrays, np.array(indices), extents, device, depth, dtype.kind == "i", numbered)
        if not extents.all():
            member = int(extents.all(axis=1).argmin())
            raise group.error(member, f"an image of shape {shapes[member]} has no samples")
        yield group


def _as_readable(image: Any, index: int | None) -> tuple[Any, tuple[int, ...], np.dtype[Any], str]:
    if isinstance(image, ib.DeviceArray):  # `ib.array_info` would slow a large batch.
        return image, image.shape, image.dtype, image.device
    if not isinstance(image, np.ndarray) and hasattr(image, "__array_interface__"):
        image = np.asarray(image)  # It may be a Pillow image, for instance.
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
    """Some images in one flat buffer of `u8` or `u16`, each with its channels interleaved and no gaps.

    Creating one queues the copy. Once the stream has done it, `check` raises if a sample was out of range.
    """

    def __init__(self, group: ImageGroup, members: ib.Array, starts: ib.Array, size: int) -> None:
        """`starts` has the offset of each image, and `size` is the buffer's length; both count samples."""
        self._group, self._members, device = group, members, group.device
        self._low = -(1 << group.bits - 1) if group.signed else 0
        self._high = self._low + (1 << group.bits) - 1
        (arrays, indices), shapes = group.select(members), group.shapes[members]
        channels = int(shapes[0, 2])

        host_memory, threads = features_of(device).host_memory, block_threads(device)
        self._host_table = (ib.empty if host_memory else ib.pinned)((3, len(members)), np.int64, device)
        self._host_table[0], self._host_table[1], self._host_table[2] = indices, starts, _ALL_IN_RANGE
        table = ib.to_device(self._host_table, device)
        self.samples = ib.empty(size, f"u{group.itemsize}", device)
        rows = _ROWS_PER_THREAD if threads == 1 else _ROWS_PER_WIDE_BLOCK
        bands = min(-(-int(shapes[:, 0].max()) // rows), _MAX_BANDS)
        _pack[(len(members), bands), threads](
            self.samples,
            table[2],
            arrays,
            table[0],
            table[1],
            self._low,
            self._high,
            channels if channels <= _MAX_UNROLLED_CHANNELS else None,
        )
        if not host_memory:
            ib.copy(self._host_table[2], table[2], wait=False)

    def check(self) -> None:
        group, (failed,) = self._group, (self._host_table[2] != _ALL_IN_RANGE).nonzero()
        if len(failed):
            member = int(self._members[failed[0]])
            image = np.asarray(ib.to_device(group.arrays[member], "cpu"))
            place = tuple(map(int, np.unravel_index(self._host_table[2, failed[0]], image.shape)))
            kind = "signed" if group.signed else "unsigned"
            raise group.error(
                member,
                f"the sample at {place} is {image[place]}, which does not fit {group.bits} bits: "
                f"{image.dtype} is {kind}, so the range is {self._low} to {self._high}",
            )


@ib.kernel
def _pack(
    samples: ib.Array,
    first_bad: ib.Array,
    arrays: Any,
    members: ib.Array,
    starts: ib.Array,
    low: ib.i32,
    high: ib.i32,
    known_channels: ib.Const,
) -> None:
    """A block copies one band of an image's rows. `first_bad` gets each image's first sample out of range.

    Such samples become 0, since the stages that are already queued have no room for them.
    """
    index = ib.block_id(0)
    image = arrays[members[index]]
    height, width = image.shape[:2]
    channels = image.shape[2] if known_channels is None else known_channels
    target = samples[starts[index] :][: height * width * channels].reshape((height, width, channels))
    band_height = (height + ib.grid_size(1) - 1) // ib.grid_size(1)
    for y in range(ib.block_id(1) * band_height, min((ib.block_id(1) + 1) * band_height, height)):
        source, row, fits = image[y], target[y], True
        for x in range(ib.thread_id(), width, ib.block_size()):
            for c in range(channels):
                value = sample_at(source, x, c)
                is_inside = (low <= value) & (value <= high)
                row[x, c], fits = value if is_inside else 0, fits & is_inside
        if not fits:
            for at in range(width * channels):
                if not low <= sample_at(source, at // channels, at % channels) <= high:
                    ib.atomic_min(first_bad, index, y * width * channels + at)
                    break


@ib.function
def sample_at(row: ib.Array, x: int, channel: int) -> ib.Number:
    """Return a sample from a row of either rank. The unary plus makes a bool an integer."""
    return +(row[x] if row.ndim == 1 else row[x, channel])
