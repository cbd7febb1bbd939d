"""Writes the decoded chunks of a batch into one tensor."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.scheduler import own_stream
from inbounds.batching.validation import Errors
from inbounds.image.core import arguments
from inbounds.image.core.batch import Batch
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import decode_files, is_decodable
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.registry import CONTAINERS
from inbounds.image.core.shape import dtype_of
from inbounds.image.core.sniff import FileType
from inbounds.image.pixels.cmyk import cmyk_polarity, cmyk_to_rgba
from inbounds.image.pixels.framing import Framing
from inbounds.image.pixels.resampling.common import MAX_CHANNELS, zero_slots
from inbounds.image.pixels.resampling.launch import Resampler, params_for


class TensorSpec(NamedTuple):
    """The options of `decode_tensor` that describe the tensor and its values."""

    dtype: Any
    channels_last: bool
    size: tuple[int, int] | None
    channels: int | None
    is_nearest: bool
    scale: Any
    mean: Any
    std: Any
    fill: Any
    keeps_fill: bool = False
    """If true, `fill` is the padding's value in the tensor, and not a sample that is normalised."""

    def affine(self, channels: int, of_indices: bool = False) -> ib.Array:
        """Return a factor, an offset and the sample of the padding, for each channel.

        With `keeps_fill`, the padding's value follows, since normalising that sample might miss it by a bit.
        """
        scale = 1 if of_indices and arguments.is_by_depth(self.scale) else self.scale
        affine = arguments.as_affine(channels, scale, self.mean, self.std, self.dtype, self.fill)
        if not self.keeps_fill:
            return affine
        factors, offsets, fills = affine.T
        return np.column_stack([factors, offsets, (fills - offsets) / np.where(factors, factors, 1), fills])

    def extents(self, count: int, height: int, width: int, channels: int) -> tuple[int, ...]:
        return count, *((height, width, channels) if self.channels_last else (channels, height, width))


def decode_to_tensor(
    batch: Batch, spec: TensorSpec, framing: Framing, out: Any, errors: Errors
) -> tuple[Any, list[DecodeError | None]]:
    """Decode all the groups of a call. Return the tensor, and an error or None for each file.

    `out` is the tensor, or a function that makes it from its extents.
    """
    count, shape, affine, device = len(framing.flips), None, None, batch.job.device
    found: list[DecodeError | None] = [None] * count
    faults = {} if framing.is_plain else framing.faults()

    def prepare(height: int, width: int, channels: int) -> tuple[Any, ib.Array]:
        affine, extents = spec.affine(channels), spec.extents(count, height, width, channels)
        if callable(out):
            return out(extents), affine
        arguments.check_out(out, extents, spec.dtype)
        return out, affine

    for group in batch.groups():
        job = group.job
        own = slice(job.first, job.first + len(job.error_codes))
        for index, error in faults.items():
            if own.start <= index < own.stop and not job.error_codes[index - own.start]:
                job.fail(index - own.start, error)
        converts_cmyk = (
            spec.channels and spec.channels <= 4 and job.options.color == ColorOverride.AS_DECLARED
        )
        cmyk = find_cmyk(group) if converts_cmyk else None
        sizes = None if spec.size else _output_sizes(group, framing, own)
        shape = choose_shape(group, spec, sizes, shape, errors == "return", len(job.error_codes) == count)
        if errors == "raise":
            job.raise_first_error()
        if shape:
            if affine is None:
                out, affine = prepare(*shape)
            writer = TensorWriter(group, out, spec, framing, shape, affine, cmyk)
            decode_files(group, writer.add, keeps_pixels=False)
        if errors == "raise":
            job.raise_first_error()
        for index in job.error_codes.nonzero()[0].tolist():
            found[job.first + index] = job.error(index)
    if affine is None:
        out, _ = prepare(*fallback_shape(spec.size, spec.channels, out, spec.channels_last))
    if any(found) and 0 not in out.shape:
        zero_failures(out, found, device)
    return out, found


def _output_sizes(batch: Batch, framing: Framing, group: slice) -> ib.Array:
    """Return the height and width of each image if it is not resized. With its padding, it has a limit."""
    shapes = batch.shapes
    sizes = framing.output_sizes(np.column_stack([shapes["height"], shapes["width"]]), group)
    if framing.pads:
        needed = sizes.prod(axis=1, dtype=np.float64) * shapes["channels"] * shapes["itemsize"]
        is_refused = (needed > batch.job.limits.decoded_bytes) & (batch.error_codes == 0)
        batch.error_codes[is_refused] = CommonError.IMAGE_SIZE
    return sizes


def choose_shape(
    batch: Batch,
    spec: TensorSpec,
    sizes: ib.Array | None,
    chosen: tuple[int, int, int] | None,
    verify_first: bool,
    is_all: bool,
) -> tuple[int, int, int] | None:
    """Return the tensor's height, width and channels, and give an error to each image that cannot fit them.

    What the options leave open is taken from the first good image. If there is none, this returns None.
    With `verify_first`, that image must decode before others are refused for differing from it, since its
    headers may be what is damaged. The batch is one of a call's groups unless it `is_all`, and `chosen` is
    the result for the earlier ones. `sizes` has each image's height and width, unless they are resized.
    """
    shapes, error_codes, size, channels = batch.shapes, batch.error_codes, spec.size, spec.channels
    counts, min_count = shapes["channels"], channels if channels and channels > 4 else 1
    _refuse_channels(batch, counts > MAX_CHANNELS, f"the limit is {MAX_CHANNELS:,}")
    _refuse_channels(batch, counts < min_count, f"`channels` asks for {min_count}")
    is_good = error_codes == 0
    while is_good.any():
        first = int(is_good.argmax())
        height, width, count = chosen or (*(size or np.asarray(sizes)[first].tolist()), int(counts[first]))
        other_size = is_good & (sizes is not None and (sizes != (height, width)).any(axis=1))
        other_count = is_good & (channels is None) & (counts != count)
        may_refuse = (other_size | other_count).any() or not (is_all or (size and channels))
        if chosen or not (verify_first and may_refuse) or is_decodable(batch, first):
            _refuse_channels(batch, other_count, f"the batch's first image has {count}; give `channels=`")
            error_codes[other_size & ~other_count] = CommonError.TENSOR_SIZE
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
    spec: TensorSpec
    framing: Framing
    shape: tuple[int, int, int]
    """The height, width and channels of one image of the tensor."""
    affine: ib.Array
    cmyk: ib.Array | None
    """The `CmykPolarity` of each file, or None if CMYK is not to become RGB."""
    _all_params: ib.Array | None = None

    @functools.cached_property
    def _is_indexed(self) -> ib.Array:
        return np.logical_or.reduce([decoder.gives_indices() for decoder in self.batch.decoders])

    def _params(self, members: ib.Array) -> ib.Array:
        """Return the `ResampleParams` of these files, without their `start`.

        They are computed once for the batch, at a time when the device already has a chunk to work on.
        """
        if self._all_params is None:
            by_depth, first = arguments.is_by_depth(self.spec.scale), self.batch.job.first
            params = params_for(self.batch.shapes, by_depth, self._is_indexed, self._is_displayed())
            params["slot"], group = first + np.arange(len(params)), slice(first, first + len(params))
            areas = self.batch.reduced_areas() if self.framing.reduce else None
            self.framing.describe(
                params, self.shape[:2], self._is_indexed | self.spec.is_nearest, group, areas
            )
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
        spec, threads = self.spec, batch.decoders[0].output_threads
        if self.cmyk is not None and (polarities := self.cmyk[members]).any():
            cmyk_to_rgba(chunk, source, params["start"], batch.shapes[members], polarities, threads)
        resampler = Resampler(
            self.out, spec.channels_last, self.affine, spec.is_nearest, not self.framing.is_plain, threads
        )
        if (is_indexed := self._is_indexed[members]).any():
            affine = spec.affine(self.shape[2], of_indices=True)
            resampler._replace(affine=affine, is_nearest=True).launch(chunk, source, params[is_indexed])
            params = params[~is_indexed]
        if len(params):
            if not (batch.job.options.fuse or spec.is_nearest):
                source = self._resize_only(resampler, chunk, source, params)
                resampler = resampler._replace(has_window=False)
            resampler.launch(chunk, source, params)

    def _resize_only(
        self, resampler: Resampler, chunk: Chunk, source: ib.Array, params: ib.Array
    ) -> ib.Array:
        """Resize the images into a new array and return it. `params` are changed to describe that array."""
        resized = ib.empty((len(params), *self.shape), np.float32, chunk.device)
        identity = self.affine[:, :3].copy()
        identity[:, :2] = 1, 0
        plain = params.copy()
        plain["slot"], plain["flip_down"], plain["flip_across"] = np.arange(len(params)), False, False
        plain["gain"], plain["bias"], plain["white"] = 1, 0, 0
        resampler._replace(out=resized, channels_last=True, affine=identity).launch(chunk, source, plain)
        params["start"] = plain["slot"] * (resized.size // len(params))
        params["height"], params["width"], params["channels"] = self.shape
        return resized.reshape(-1)


def zero_failures(out: Any, errors: list[DecodeError | None], device: str) -> None:
    """Fill the slots of the bad files with zeros."""
    slots = np.flatnonzero(list(map(bool, errors)))
    with own_stream(device):
        zero_slots.forall((len(slots), out.shape[2]))(out, ib.to_device(slots, device))
