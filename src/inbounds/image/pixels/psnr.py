"""Measures the PSNR of files against the images that they were encoded from, for rate control."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.features import block_threads
from inbounds.batching.limits import NO_LIMITS
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.decoding import decode_images
from inbounds.image.core.encoder_input import ImageGroup, sample_at

_BLOCKS_PER_IMAGE = 32


def psnr_of(files: Sequence[bytes], group: ImageGroup, members: ib.Array) -> list[float]:
    """Return each file's PSNR in dB, over all channels, with a peak of 2**bits - 1."""
    device = group.device
    images = decode_images(parse_headers([*files], device, NO_LIMITS, numbered=True), "raise")
    decoded = [image.reshape((*image.shape[:2], -1)) for image in images]
    arrays, indices = group.select(members)
    sums = ib.zeros((len(files), _BLOCKS_PER_IMAGE), np.float64, device)
    launch = _sum_squared_errors[(len(files), _BLOCKS_PER_IMAGE), block_threads(device)]
    launch(sums, decoded, arrays, ib.to_device(indices, device))
    errors = sums.numpy().sum(axis=1) / group.shapes[members].prod(axis=1)
    with np.errstate(divide="ignore"):
        return list(map(float, 10 * np.log10((2.0**group.bits - 1) ** 2 / errors)))


@ib.kernel
def _sum_squared_errors(sums: ib.Array, decoded: ib.Ragged, arrays: Any, indices: ib.Array) -> None:
    image, original, total = decoded[ib.block_id(0)], arrays[indices[ib.block_id(0)]], ib.i64(0)
    height, width, channels = image.shape
    for y in range(ib.block_id(1), height, _BLOCKS_PER_IMAGE):
        for x in range(ib.thread_id(), width, ib.block_size()):
            for c in range(channels):
                error = int(image[y, x, c]) - int(sample_at(original[y], x, c))
                total += error * error
    ib.atomic_add(sums, (ib.block_id(0), ib.block_id(1)), total)
