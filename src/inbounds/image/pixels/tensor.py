"""Writes the decoded chunks of a batch into one tensor."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.scheduler import own_stream
from inbounds.image.core.batch import Batch
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import is_decodable
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.registry import CONTAINERS
from inbounds.image.core.shape import dtype_of
from inbounds.image.core.sniff import FileType
from inbounds.image.pixels.cmyk import cmyk_polarity, cmyk_to_rgba
from inbounds.image.pixels.resampling import direct, separable
from inbounds.image.pixels.resampling.common import MAX_CHANNELS, ResampleParams, zero_slots

_MAX_IMAGES_PER_LAUNCH = 65535  # The greatest extent of a grid's second axis.


def choose_shape(
    batch: Batch,
    size: tuple[int, int] | None,
    channels: int | None,
    chosen: tuple[int, int, int] | None,
    verify_first: bool,
    is_all: bool,
) -> tuple[int, int, int] | None:
    """Return the tensor's height, width and channels, and give an error to each image that cannot fit them.

    What the options leave open is taken from the first good image. If there is none, this returns None.
    With `verify_first`, that image must decode before others are refused for differing from it, since its
    headers may be what is damaged. The batch is one of a call's groups unless it `is_all`, and `chosen` is
    the result for the earlier ones.
    """
    shapes, error_codes = batch.shapes, batch.error_codes
    counts, min_count = shapes["channels"], channels if channels and channels > 4 else 1
    _refuse_channels(batch, counts > MAX_CHANNELS, f"the limit is {MAX_CHANNELS:,}")
    _refuse_channels(batch, counts < min_count, f"`channels` asks for {min_count}")
    is_good = error_codes == 0
    while is_good.any():
        first = int(is_good.argmax())
        height, width, count = chosen or shapes[first].item()[:3]
        other_size = is_good & (size is None) & ((shapes["height"] != height) | (shapes["width"] != width))
        other_count = is_good & (channels is None) & (counts != count)
        may_refuse = (other_size | other_count).any() or not (is_all or (size and channels))
        if chosen or not (verify_first and may_refuse) or is_decodable(batch, first):
            _refuse_channels(batch, other_count, f"the batch's first image has {count}; give `channels=`")
            error_codes[other_size & ~other_count] = CommonError.TENSOR_SIZE
            height, width = size or (height, width)
            return height, width, channels or count
        is_good[first] = False
    return chosen


def _refuse_channels(batch: Batch, is_wrong: ib.Array, reason: str) -> None:
    """Give an error with its number of channels to each of these files that has no error."""
    for index in (is_wrong & (batch.error_codes == 0)).nonzero()[0].tolist():
        cause = (
            f"its channels do not fit the tensor's: it has {batch.shapes['channels'][index]:,}, and {reason}"
        )
        batch.job.fail(index, DecodeError("request", cause, 0))


def fallback_shape(
    size: tuple[int, int] | None, channels: int | None, out: Any, channels_last: bool
) -> tuple[int, int, int]:
    """Return the shape for a batch without a good image. What the options leave open is as in `out`, or 0."""
    extents = tuple(getattr(out, "shape", ()))
    _, a, b, c = extents if len(extents) == 4 else (0, 0, 0, 0)
    height, width, count = (a, b, c) if channels_last else (b, c, a)
    return *(size or (height, width)), channels or count


def find_cmyk(batch: Batch) -> ib.Array:
    """Return the `CmykPolarity` of each file."""
    polarities = np.zeros(len(batch.error_codes), np.int8)
    has_four = (batch.shapes["channels"] >= 4) & (batch.error_codes == 0)
    for number, decoder in enumerate(batch.decoders if has_four.any() else ()):
        for index in (has_four & (batch.owners == number) & decoder.may_be_cmyk()).nonzero()[0].tolist():
            with contextlib.suppress(DecodeError):  # The decoder has recorded the error in the job.
                polarities[index] = cmyk_polarity(decoder.describe(index))
    return polarities


@dataclass
class TensorWriter:
    batch: Batch
    out: Any
    shape: tuple[int, int, int]
    """The height, width and channels of one image of the tensor."""
    channels_last: bool
    flips: ib.Array
    affine: ib.Array
    index_affine: ib.Array
    """The normalisation of a palette's indices, which `scales_by_depth` leaves out."""
    cmyk: ib.Array | None
    """The `CmykPolarity` of each file, or None if CMYK is not to become RGB."""
    scales_by_depth: bool
    """If true, the whole range of each file's samples is first mapped to the range from 0 to 255."""
    is_nearest: bool
    """If true, every image is resized as a palette's indices are, without blending."""
    _all_params: ib.Array | None = None

    @functools.cached_property
    def _is_indexed(self) -> ib.Array:
        return np.logical_or.reduce([decoder.gives_indices() for decoder in self.batch.decoders])

    def _params(self, members: ib.Array) -> ib.Array:
        """Return the `ResampleParams` of these files, without their `start`.

        They are computed once for the batch, at a time when the device already has a chunk to work on.
        """
        if self._all_params is None:
            shapes = self.batch.shapes
            params = np.zeros(len(shapes), ResampleParams.dtype)
            for name in ("height", "width", "channels"):
                params[name] = shapes[name]
            # The samples run from `black` to `black + span`. A bad file may claim any depth.
            is_integer = ~shapes["is_float"]
            span = 2.0 ** np.where(is_integer, np.minimum(shapes["bits"], 64), 1) - 1
            black = (span + 1) / -2 * (shapes["signed"] & is_integer)
            params["slot"] = self.batch.job.first + np.arange(len(params))
            params["opaque"], params["gain"] = black + span, 1
            params["white"] = self._is_displayed()
            if self.scales_by_depth:
                gain = np.where(self._is_indexed, 1, 255 / span.clip(1))
                params["gain"], params["bias"] = gain, -black * gain * ~self._is_indexed
                params["white"] = 255 * np.maximum(params["white"], is_integer & ~self._is_indexed)
            params["flip_down"], params["flip_across"] = self.flips.T
            params["is_nearest"] = self._is_indexed | self.is_nearest
            self._all_params = params
        return self._all_params.take(members)

    def _is_displayed(self) -> ib.Array:
        """Return whether each file gives floats from 0 to 1."""
        batch, options = self.batch, self.batch.job.containers
        dicom = [n for n, each in enumerate(batch.decoders) if each.codec is CONTAINERS[FileType.DICOM]]
        return batch.owners == dicom[0] if dicom and options and options.display else np.False_

    def add(self, chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
        """Queue the work that puts a chunk's images into the tensor."""
        batch, members = self.batch, chunk.members
        source, params = pixels.view(dtype_of(batch.shapes[members[0]])), self._params(members)
        params["start"] = starts // source.dtype.itemsize
        if self.cmyk is not None and (polarities := self.cmyk[members]).any():
            threads = batch.decoders[0].output_threads
            cmyk_to_rgba(chunk, source, params["start"], batch.shapes[members], polarities, threads)
        if not batch.job.options.fuse:
            source = self._resize_only(chunk, source, params)
        parts = [(params, self.affine)]
        if self.scales_by_depth and (is_indexed := self._is_indexed[members]).any():
            parts = [(params[~is_indexed], self.affine), (params[is_indexed], self.index_affine)]
        for some, affine in parts:
            if len(some):
                self._launch(chunk, self.out, source, some, affine, self.channels_last)

    def _resize_only(self, chunk: Chunk, source: ib.Array, params: ib.Array) -> ib.Array:
        """Resize the images into a new array and return it. `params` are changed to describe that array."""
        resized = ib.empty((len(params), *self.shape), np.float32, chunk.device)
        identity = np.array([(1, 0)] * self.shape[2], np.float32)
        plain = params.copy()
        plain["slot"], plain["flip_down"], plain["flip_across"] = np.arange(len(params)), False, False
        plain["gain"], plain["bias"], plain["white"] = 1, 0, 0
        self._launch(chunk, resized, source, plain, identity, channels_last=True)
        params["start"] = plain["slot"] * (resized.size // len(params))
        params["height"], params["width"], params["channels"] = self.shape
        return resized.reshape(-1)

    def _launch(
        self,
        chunk: Chunk,
        out: Any,
        source: ib.Array,
        params: ib.Array,
        affine: ib.Array,
        channels_last: bool,
    ) -> None:
        channels, (height, width, _) = int(params["channels"].max()), self.shape
        (uploaded, affine), threads = chunk.upload_all(params, affine), self.batch.decoders[0].output_threads
        last_argument: int | None
        if threads == 1:
            kernel, last_argument = separable.resample, separable.span_for(channels)
            blocks = height * -(-width // last_argument)
        else:
            is_uniform = channels <= direct.CHANNELS_PER_PASS and (params["channels"] == channels).all()
            kernel, last_argument = direct.resample, channels if is_uniform else None
            blocks = -(-width * -(-height // direct.ROWS) // threads)
        for first in range(0, len(params), _MAX_IMAGES_PER_LAUNCH):
            some = uploaded[first : first + _MAX_IMAGES_PER_LAUNCH]
            kernel[(blocks, len(some)), threads](out, source, some, affine, channels_last, last_argument)


def zero_failures(out: Any, errors: list[DecodeError | None], device: str) -> None:
    """Fill the slots of the bad files with zeros."""
    slots = np.flatnonzero(list(map(bool, errors)))
    with own_stream(device):
        zero_slots.forall((len(slots), out.shape[2]))(out, ib.to_device(slots, device))
