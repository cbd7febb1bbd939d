"""Fills one tensor from the chunks of a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.core.batch import Batch
from inbounds.image.core.chunking import own_stream
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.pipeline import try_file
from inbounds.image.core.shape import dtype_of
from inbounds.image.errors import DecodeError
from inbounds.image.pixels.cmyk import convert, inks_of
from inbounds.image.pixels.resampling import direct, serial
from inbounds.image.pixels.resampling.slots import MAX_CHANNELS, Job, blank

_MAX_JOBS = 65535  # The extent of a grid's second axis.


def settle_shape(
    batch: Batch, size: tuple[int, int] | None, channels: int | None, with_trial: bool
) -> tuple[int, int, int] | None:
    """The height, width and channels of the tensor, by default the first image's. Refuses what cannot fit.

    Gives None if that leaves no image. `with_trial`, an image must decode before others are
    refused for differing from it: its headers may be what is damaged.
    """
    shapes, error_codes = batch.shapes, batch.error_codes
    counts, least = shapes["channels"], channels if channels and channels > 4 else 1
    error_codes[(error_codes == 0) & ((counts < least) | (counts > MAX_CHANNELS))] = (
        CommonError.TENSOR_CHANNELS
    )
    is_good = error_codes == 0
    while is_good.any():
        first = int(is_good.argmax())
        height, width, count = shapes[first].item()[:3]
        other_size = is_good & (size is None) & ((shapes["height"] != height) | (shapes["width"] != width))
        other_count = is_good & (channels is None) & (counts != count)
        if not (with_trial and (other_size | other_count).any()) or try_file(batch, first):
            error_codes[other_size], error_codes[other_count] = (
                CommonError.TENSOR_SIZE,
                CommonError.TENSOR_CHANNELS,
            )
            height, width = size or (height, width)
            return height, width, channels or count
        is_good[first] = False
    return None


def blank_shape(
    size: tuple[int, int] | None, channels: int | None, out: Any, channels_last: bool
) -> tuple[int, int, int]:
    """Of a tensor without a good image. What the options leave open is as in `out`, or else 0."""
    extents = tuple(getattr(out, "shape", ()))
    _, a, b, c = extents if len(extents) == 4 else (0, 0, 0, 0)
    height, width, count = (a, b, c) if channels_last else (b, c, a)
    return *(size or (height, width)), channels or count


def find_inks(batch: Batch) -> ib.Array:
    """The `Inks` of each file."""
    inks = np.zeros(len(batch.error_codes), np.int8)
    has_four = (batch.shapes["channels"] >= 4) & (batch.error_codes == 0)
    for number, decoder in enumerate(batch.decoders if has_four.any() else ()):
        for index in (has_four & (batch.owners == number) & decoder.may_be_cmyk()).nonzero()[0].tolist():
            try:
                inks[index] = inks_of(decoder.describe(index))
            except DecodeError as error:
                batch.error_codes[index], batch.job.offsets[index] = CommonError.BOX_DEPTH, error.offset
    return inks


@dataclass
class TensorWriter:
    batch: Batch
    out: Any
    shape: tuple[int, int, int]
    """Height, width and channels."""
    channels_last: bool
    flips: ib.Array
    affine: ib.Array
    inks: ib.Array | None
    """For each file, if CMYK is to become RGB."""
    follows_depth: bool
    """Whether each file's greatest sample is to count as that of 8 bits."""
    _all_jobs: ib.Array | None = None

    def _jobs(self, members: ib.Array) -> ib.Array:
        """All but their `start`. They are made once, when the device already has a chunk to work on."""
        if self._all_jobs is None:
            shapes = self.batch.shapes
            jobs = np.zeros(len(shapes), Job.dtype)
            for name in ("height", "width", "channels"):
                jobs[name] = shapes[name]
            bits = np.minimum(shapes["bits"] - shapes["signed"], 32)  # A bad file may have more.
            jobs["slot"], jobs["opaque"] = np.arange(len(jobs)), 2.0**bits - 1
            jobs["gain"] = 255 / jobs["opaque"].clip(1) if self.follows_depth else 1
            jobs["flip_down"], jobs["flip_across"] = self.flips.T
            self._all_jobs = jobs
        return self._all_jobs.take(members)

    def add(self, chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
        batch, members = self.batch, chunk.members
        source, jobs = pixels.view(dtype_of(batch.shapes[members[0]])), self._jobs(members)
        jobs["start"] = starts // source.dtype.itemsize
        if self.inks is not None and (inks := self.inks[members]).any():
            threads = batch.decoders[0].output_threads
            convert(chunk, source, jobs["start"], batch.shapes[members], inks, threads)
        if not batch.job.options.fuse:
            source = self._resize_alone(chunk, source, jobs)
        self._launch(chunk, self.out, source, jobs, self.affine, self.channels_last)

    def _resize_alone(self, chunk: Chunk, source: ib.Array, jobs: ib.Array) -> ib.Array:
        """Make the jobs those of the resized images, which it gives."""
        resized = ib.empty((len(jobs), *self.shape), np.float32, chunk.device)
        identity = np.array([(1, 0)] * self.shape[2], np.float32)
        upright = jobs.copy()
        upright["slot"], upright["flip_down"], upright["flip_across"] = np.arange(len(jobs)), False, False
        upright["gain"] = 1
        self._launch(chunk, resized, source, upright, identity, channels_last=True)
        jobs["start"] = upright["slot"] * (resized.size // len(jobs))
        jobs["height"], jobs["width"], jobs["channels"] = self.shape
        return resized.reshape(-1)

    def _launch(
        self, chunk: Chunk, out: Any, source: ib.Array, jobs: ib.Array, affine: ib.Array, channels_last: bool
    ) -> None:
        channels, (height, width, _) = int(jobs["channels"].max()), self.shape
        (uploaded, affine), threads = chunk.upload_all(jobs, affine), self.batch.decoders[0].output_threads
        share: int | None
        if threads == 1:
            kernel, share = serial.resample, serial.span_for(channels)
            blocks = height * -(-width // share)
        else:
            is_common = channels <= direct.GROUP and (jobs["channels"] == channels).all()
            kernel, share = direct.resample, channels if is_common else None
            blocks = -(-width * -(-height // direct.ROWS) // threads)
        for first in range(0, len(jobs), _MAX_JOBS):
            some = uploaded[first : first + _MAX_JOBS]
            kernel[(blocks, len(some)), threads](out, source, some, affine, channels_last, share)

    def blank_failures(self, device: str) -> None:
        (slots,) = self.batch.error_codes.nonzero()
        if len(slots) and 0 not in self.shape:
            with own_stream(device):
                blank.forall((len(slots), self.out.shape[2]))(self.out, ib.to_device(slots, device))
