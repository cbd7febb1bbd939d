"""Compares the samples of many images on their device, so that only a flag for each comes back."""

from collections import defaultdict
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.features import block_threads
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.batching.scheduler import own_stream
from inbounds.batching.staging import Uploader
from inbounds.image.core.batch import Batch, parse_headers
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import decode_files, decode_images

_ITEMS_PER_BLOCK, _MAX_BLOCKS_PER_IMAGE = 1 << 15, 1024


def grid_for(images: int, items: int, device: str) -> tuple[tuple[int, int], int]:
    """Return the blocks and threads of a kernel that uses `band_of` on images of up to this many items."""
    return (images, min(max(-(-items // _ITEMS_PER_BLOCK), 1), _MAX_BLOCKS_PER_IMAGE)), block_threads(device)


@ib.function
def band_of(items: int) -> tuple[int, int]:
    """Return the start and the end of the items of an image that this block takes."""
    size = (items + ib.grid_size(1) - 1) // ib.grid_size(1)
    return min(ib.block_id(1) * size, items), min((ib.block_id(1) + 1) * size, items)


class Comparison:
    """Compares pairs of byte ranges on a device. Each pair belongs to one of `count` images."""

    def __init__(self, count: int, device: str) -> None:
        self._device, self._uploader = device, Uploader(device)
        with own_stream(device):
            self._flags = ib.zeros(count, np.int32, device)

    def queue(self, first: ib.Array, second: ib.Array, *columns: ib.Array) -> None:
        """Queue one launch. The columns are the images, the starts in each buffer, and the sizes."""
        ranges = np.stack(columns, axis=1, dtype=np.int64)
        grid = grid_for(len(ranges), int(ranges[:, -1].max()), self._device)
        _flag_unequal[grid](self._flags, first, second, self._uploader.upload(ranges))

    def are_equal(self) -> ib.Array:
        """Wait for the launches, and return a bool for each image."""
        with own_stream(self._device):
            flags = self._uploader.fetch(self._flags)
        return flags == 0


@ib.kernel
def _flag_unequal(flags: ib.Array, first: ib.Array, second: ib.Array, ranges: ib.Array) -> None:
    pair = ranges[ib.block_id(0)]
    start, end = band_of(pair[3])
    a, b = first[pair[1] + start :][: end - start], second[pair[2] + start :][: end - start]
    differences = ib.u8(0)
    for at in range(ib.thread_id(), len(a), ib.block_size()):
        differences |= a[at] ^ b[at]
    if differences:
        ib.atomic_or(flags, pair[0], 1)


def compare_rows(first: Any, second: Any, device: str) -> ib.Array:
    """Return whether each row of one contiguous array on the device equals that of another."""
    comparison, rows, size = Comparison(len(first), device), np.arange(len(first)), first.nbytes // len(first)
    with own_stream(device):
        buffers = (each.reshape(-1).view(np.uint8) for each in (first, second))
        comparison.queue(*buffers, rows, rows * size, rows * size, np.full_like(rows, size))
    return comparison.are_equal()


def decoded_sizes(batch: Batch) -> ib.Array:
    """Return the bytes that each file of a batch decodes to, which is 0 for a file with an error."""
    shapes = batch.shapes
    return (
        shapes["height"]
        * shapes["width"]
        * shapes["channels"]
        * shapes["itemsize"]
        * (batch.error_codes == 0)
    )


def compare_decoded(first: list[bytes], second: list[bytes], device: str) -> list[bool | DecodeError]:
    """Return whether each pair of image files decodes to the same array, or the error in either file."""
    if not first:
        return []
    old, new = (parse_headers(files, device, DEFAULT_LIMITS) for files in (first, second))
    comparison, sizes, is_alike = Comparison(len(first), device), decoded_sizes(old), old.shapes == new.shapes
    buffers: list[ib.Array] = []
    buffer_of, start_of = np.full(len(first), -1), np.zeros(len(first), np.int64)

    def keep(chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
        buffer_of[chunk.members], start_of[chunk.members] = len(buffers), starts
        buffers.append(pixels)

    def compare(chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
        owners = np.where(is_alike[chunk.members], buffer_of[chunk.members], -1)
        for number in set(owners.tolist()) - {-1}:
            images = chunk.members[owners == number]
            comparison.queue(
                buffers[number], pixels, images, start_of[images], starts[owners == number], sizes[images]
            )

    decode_files(old, keep, keeps_pixels=True)
    decode_files(new, compare, keeps_pixels=False)
    results: list[bool | DecodeError] = (is_alike & comparison.are_equal()).tolist()
    for batch in (new, old):
        for index in batch.error_codes.nonzero()[0].tolist():
            results[index] = batch.job.error(index)
    return results


def mean_squared_errors(first: list[bytes], second: list[bytes], device: str) -> ib.Array:
    """Return the error of the worst component of each pair of sound files with the same components."""
    old, new = (
        decode_images(parse_headers(files, device, DEFAULT_LIMITS, planar=True), "raise")
        for files in (first, second)
    )
    by_dtype, worst = defaultdict(list), np.zeros(len(first))
    for index in range(len(first)):
        for a, b in zip(old.planes(index), new.planes(index), strict=True):
            by_dtype[a.dtype].append((index, a.size, a.reshape(-1), b.reshape(-1)))
    for planes in by_dtype.values():
        owners, sizes, expected, actual = map(list, zip(*planes, strict=True))
        with own_stream(device):
            sums = ib.zeros(len(planes), np.uint64, device)
            _add_squared_errors[grid_for(len(planes), max(sizes), device)](sums, expected, actual)
            fetched = Uploader(device).fetch(sums)
        np.maximum.at(worst, owners, fetched / sizes)
    return worst


@ib.kernel
def _add_squared_errors(sums: ib.Array, first: ib.Ragged, second: ib.Ragged) -> None:
    a, b = first[ib.block_id(0)], second[ib.block_id(0)]
    (start, end), total = band_of(len(a)), 0
    for at in range(start + ib.thread_id(), end, ib.block_size()):
        total += (int(a[at]) - int(b[at])) ** 2
    ib.atomic_add(sums, ib.block_id(0), ib.u64(total))
