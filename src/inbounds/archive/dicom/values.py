"""Puts the stored values of a group's frames into one array on the device, and finds any loss."""

import enum
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.archive.dicom.stored_image import FrameFormat, StoredImage
from inbounds.archive.samples import band_of, grid_for
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.batching.oom import releases_on_oom
from inbounds.batching.record import Record
from inbounds.batching.scheduler import own_stream
from inbounds.batching.staging import Uploader
from inbounds.image.containers.dicom.frame_batch import frame_error
from inbounds.image.containers.dicom.pixel_format import stored_value
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import decode_files


class _Finding(enum.IntEnum):
    """What some sample of a frame shows. A frame's findings are the sum of those that hold."""

    TOO_LARGE = 1
    """Its value does not fit BitsStored."""
    AMBIGUOUS = 2
    """Some readers take a JPEG 2000 sample at its coded depth and others at BitsStored, and those differ."""
    UNUSED_BITS = 4
    """The bits above its value are not zeros."""
    NOT_THE_SIGN = 8
    """The bits above its value are not copies of its sign."""


@ib.struct
class _BitFields(Record):
    """The arguments of `stored_value` for a frame's values, for BitsStored and for its coded depth."""

    shift: int
    mask: int
    sign: int
    stored_mask: int
    stored_sign: int
    coded_mask: int
    coded_sign: int


class StoredValues(NamedTuple):
    rows: Any
    """An array on the device, with a row for each frame of each file."""
    errors: dict[int, DecodeError]
    """The error of each file that could not be decoded."""
    is_exact: ib.Array
    """Whether each file's values fit BitsStored and are all that its samples hold."""


@releases_on_oom
def stored_values(image: StoredImage, frames: ib.Slices, dtype: np.dtype[Any], device: str) -> StoredValues:
    """Decode or upload the frames of some files of one kind, with their colours as they are coded."""
    uploader, errors, count = Uploader(device), dict[int, DecodeError](), len(image.frames)
    fields = np.array([_bit_fields(image, each) for each in image.frames], _BitFields.dtype)
    is_narrow = max(max(each.pixel_format.bits, each.coded_bits) for each in image.frames) <= 16
    with own_stream(device):
        rows, findings = (
            ib.empty((len(frames), image.frame_samples), dtype, device),
            ib.zeros(len(frames), np.int32, device),
        )

    def extract(data: ib.Array, members: ib.Array, starts: ib.Array, itemsize: int) -> None:
        tables = uploader.upload_all(np.stack([members, starts], axis=1, dtype=np.int64), fields)
        word = ib.i32 if is_narrow and image.header.stored <= 16 else ib.i64
        _extract[grid_for(len(members), image.frame_samples, device)](
            rows, findings, data, *tables, itemsize, word
        )

    if image.spec is None:
        first, end = int(frames.starts.min()), int((frames.starts + frames.lengths).max())
        with own_stream(device):
            data = uploader.send(frames.buffer[first:end])
            extract(
                data,
                np.arange(len(frames)),
                frames.starts - first,
                int(frames.lengths[0]) // image.frame_samples,
            )
    else:
        batch = parse_headers(frames, device, DEFAULT_LIMITS, color="rgb", spec=image.spec)

        def deliver(chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
            extract(pixels, chunk.members, starts, int(batch.shapes["itemsize"][chunk.members[0]]))

        decode_files(batch, deliver, keeps_pixels=False)
        for index in batch.error_codes.nonzero()[0].tolist():
            errors.setdefault(index // count, frame_error(None, index % count, batch.job.error(index)))
    with own_stream(device):
        found = uploader.fetch(findings)
    return StoredValues(rows, errors, _is_exact(found.reshape(-1, count), image))


def _bit_fields(image: StoredImage, frame: FrameFormat) -> tuple[int, ...]:
    depths = frame.pixel_format.bits, image.header.stored, frame.coded_bits
    own, stored, coded = (frame.pixel_format._replace(bits=bits).bit_field for bits in depths)
    return *own, *stored[1:], *coded[1:]


def _is_exact(findings: ib.Array, image: StoredImage) -> ib.Array:
    """The unused bits of a frame that is not JPEG 2000 must all be zeros, or all be copies of the sign."""
    is_jpeg_2000, both = (
        np.array([each.is_jpeg_2000 for each in image.frames]),
        _Finding.UNUSED_BITS | _Finding.NOT_THE_SIGN,
    )
    is_lost = np.where(is_jpeg_2000, findings & _Finding.AMBIGUOUS != 0, findings & both == both)
    return ~(is_lost | (findings & _Finding.TOO_LARGE != 0)).any(axis=1)


@ib.kernel
def _extract(
    rows: ib.Array,
    findings: ib.Array,
    data: ib.Array,
    places: ib.Array,
    bit_fields: ib.Array,
    itemsize: ib.Const,
    word: ib.Const,
) -> None:
    """`places` has each frame's row and its offset in `data`, which need not be aligned."""
    row, offset = places[ib.block_id(0), 0], places[ib.block_id(0), 1]
    (start, end), fields = band_of(rows.shape[1]), bit_fields[row % len(bit_fields)]
    target = rows[row, start:end]
    source = data[offset + start * itemsize :][: len(target) * itemsize].reshape((len(target), itemsize))
    shift, mask, sign = word(fields.shift), word(fields.mask), word(fields.sign)
    stored, coded = (
        (word(fields.stored_mask), word(fields.stored_sign)),
        (word(fields.coded_mask), word(fields.coded_sign)),
    )
    too_large, ambiguous, unused_bits, not_the_sign = word(0), word(0), word(0), word(0)
    for at in range(ib.thread_id(), len(target), ib.block_size()):
        sample = sum(tuple(word(source[at, k]) << 8 * k for k in range(itemsize)))
        target[at] = value = stored_value(sample, shift, mask, sign)
        too_large |= value ^ stored_value(value, 0, *stored)
        ambiguous |= value ^ stored_value(sample, 0, *coded)
        unused_bits |= sample & ~mask
        not_the_sign |= (sample ^ value) & coded[0] & ~mask
    found = _Finding.TOO_LARGE * (too_large != 0) + _Finding.AMBIGUOUS * (ambiguous != 0)
    if (
        found := found
        + _Finding.UNUSED_BITS * (unused_bits != 0)
        + _Finding.NOT_THE_SIGN * (not_the_sign != 0)
    ):
        ib.atomic_or(findings, row, ib.i32(found))
