"""Measures how close files are to the pictures that they were made from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.api import decode_batch
from inbounds.image.core.encoder_input import ImageGroup, sample_at
from inbounds.image.limits import NO_LIMITS

_BANDS, _GPU_THREADS = 32, 128


def psnr_of(files: Sequence[bytes], pictures: ImageGroup, members: ib.Array) -> list[float]:
    """In dB, over all channels, with the greatest span of `bits` as the peak."""
    device = pictures.device
    decoded, (arrays, indices) = list(decode_batch(files, device, limits=NO_LIMITS)), pictures.select(members)
    decoded = [image.reshape((*image.shape[:2], -1)) for image in decoded]
    sums = ib.zeros((len(files), _BANDS), np.float64, device)
    launch = _add_squares[(len(files), _BANDS), 1 if device == "cpu" else _GPU_THREADS]
    launch(sums, decoded, arrays, ib.to_device(indices, device))
    errors = sums.numpy().sum(axis=1) / pictures.shapes[members].prod(axis=1)
    with np.errstate(divide="ignore"):
        return list(map(float, 10 * np.log10((2.0**pictures.bits - 1) ** 2 / errors)))


@ib.kernel
def _add_squares(sums: ib.Array, decoded: ib.Ragged, arrays: Any, indices: ib.Array) -> None:
    ours, original, total = decoded[ib.block_id(0)], arrays[indices[ib.block_id(0)]], ib.i64(0)
    height, width, channels = ours.shape
    for y in range(ib.block_id(1), height, _BANDS):
        for x in range(ib.thread_id(), width, ib.block_size()):
            for c in range(channels):
                error = int(ours[y, x, c]) - int(sample_at(original[y], x, c))
                total += error * error
    ib.atomic_add(sums, (ib.block_id(0), ib.block_id(1)), total)
