"""Fills one tensor from the chunks of a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.jpeg2000.batch import Batch, dtype_of
from inbounds.image.jpeg2000.chunk import Chunk
from inbounds.image.jpeg2000.problems import Problem
from inbounds.image.resampling import MAX_CHANNELS, Job, blank, resample, span_for

_MAX_JOBS = 65535  # The extent of a grid's second axis.


def settle_shape(batch: Batch, size: tuple[int, int] | None, channels: int | None) -> tuple[int, int, int]:
    """The height, width and channels of the tensor, by default the first image's. Refuses what cannot fit."""
    shapes, is_good = batch.summaries["shown"], batch.problems == 0
    heights, widths, counts = shapes["height"], shapes["width"], shapes["channels"]
    first = (0, 0, 0)
    if is_good.any():
        first = shapes[is_good.argmax()].item()[:3]
    if size is None:
        size = first[:2]
        batch.problems[is_good & ((heights != size[0]) | (widths != size[1]))] = Problem.TENSOR_SIZE
    if channels is None:
        channels = first[2]
        fits = counts == channels
    else:
        fits = counts >= (channels if channels > 4 else 1)
    batch.problems[is_good & ~(fits & (counts <= MAX_CHANNELS))] = Problem.TENSOR_CHANNELS
    return *size, channels


@dataclass(frozen=True)
class TensorWriter:
    batch: Batch
    out: Any
    shape: tuple[int, int, int]
    """Height, width and channels."""
    channels_last: bool
    flips: ib.Array
    affine: ib.Array
    """On the device."""

    def add(self, chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
        shapes = self.batch.summaries["shown"][chunk.members]
        source = pixels.view(dtype_of(shapes[0]))
        jobs = np.zeros(len(shapes), Job.dtype)
        jobs["start"], jobs["opaque"] = (
            starts // source.dtype.itemsize,
            2.0 ** (shapes["bits"] - shapes["signed"]) - 1,
        )
        for name in ("height", "width", "channels"):
            jobs[name] = shapes[name]
        if not self.batch.request.fuse:
            source = self._resize_alone(chunk, source, jobs)
        jobs["slot"] = chunk.members
        jobs["flip_down"], jobs["flip_across"] = self.flips[chunk.members].T
        self._launch(chunk, self.out, source, jobs, self.affine, self.channels_last)

    def _resize_alone(self, chunk: Chunk, source: ib.Array, jobs: ib.Array) -> ib.Array:
        """Make the jobs those of the resized images, which it gives."""
        resized = ib.empty((len(jobs), *self.shape), np.float32, chunk.device)
        identity = chunk.upload(np.array([(1, 0)] * self.shape[2], np.float32))
        jobs["slot"] = np.arange(len(jobs))
        self._launch(chunk, resized, source, jobs, identity, channels_last=True)
        jobs["start"] = jobs["slot"] * (resized.size // len(jobs))
        jobs["height"], jobs["width"], jobs["channels"] = self.shape
        return resized.reshape(-1)

    def _launch(
        self, chunk: Chunk, out: Any, source: ib.Array, jobs: ib.Array, affine: ib.Array, channels_last: bool
    ) -> None:
        span, (height, width, _) = span_for(int(jobs["channels"].max())), self.shape
        uploaded = chunk.upload(jobs)
        for first in range(0, len(jobs), _MAX_JOBS):
            some = uploaded[first : first + _MAX_JOBS]
            launch = resample[(height * -(-width // span), len(some)), self.batch.form.output_threads]
            launch(out, source, some, affine, channels_last, span)

    def blank_failures(self, device: str) -> None:
        (slots,) = self.batch.problems.nonzero()
        if len(slots) and 0 not in self.shape:
            blank.forall((len(slots), self.out.shape[2]))(self.out, ib.to_device(slots, device))
            ib.synchronize(device)
