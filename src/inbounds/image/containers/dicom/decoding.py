"""Decodes the chosen frames into one array, and with `partial` tolerates those that are damaged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inbounds.image.containers.dicom.attributes import rescale_of
from inbounds.image.containers.dicom.budget import Budget, check_frames, check_volume, limits_per_frame
from inbounds.image.containers.dicom.frames import Frame, decode_frames, read_frames, to_numpy
from inbounds.image.containers.dicom.geometry import FrameStack
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.pixel_format import (
    PixelFormat,
    coded_shape,
    describe_sizes,
    has_coded_width,
)
from inbounds.image.containers.dicom.splitting import layout_mismatch
from inbounds.image.containers.dicom.volume_assembly import assemble_volume, volume_dtype
from inbounds.image.core.options import ColorOverride
from inbounds.image.errors import DecodeError
from inbounds.image.limits import Limits

_GREY = "MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"
# A codestream is charged to the budget for what it has beyond this multiple of its samples' bytes.
_MAX_EXPANSION = 2
_FRAMES_COMPARED = 8


@dataclass
class ReadContext:
    """The options of one `read_dicom` call, its budget, and the errors that it has tolerated."""

    device: str
    rescale: bool
    partial: bool
    color: ColorOverride
    budget: Budget
    errors: list[DecodeError] = field(default_factory=list)

    def tolerate(self, error: DecodeError) -> None:
        """Record an error if the call is partial and within its budget, and otherwise raise it."""
        if not self.partial or self.budget.left < 0:
            raise error
        self.errors.append(error.with_traceback(None))


def decode_volume(chosen: FrameStack, context: ReadContext) -> tuple[Any, str]:
    """Decode some frames to one array, and give it with its photometric interpretation."""
    places, limits = _check_limits(chosen, context), limits_per_frame(context.budget.limits, len(chosen))
    scales = chosen.gather(rescale_of, 2) if context.rescale else None
    frames, shape = _describe(places, context, limits)
    photometric = _common_photometric(list(frames.values()))
    dtype = volume_dtype((frame.pixel_format.dtype for frame in frames.values()), context.rescale)
    check_volume(limits, len(places) * math.prod(shape) * dtype.itemsize, _name(chosen))

    samples = _decode(frames, context, limits)
    shape = _resolve_swapped_size(shape, [(frames[slot], samples[slot]) for slot in samples])
    pixel_formats = {slot: frames[slot].pixel_format for slot in samples}
    blank = next(iter(pixel_formats.values()))._replace(is_ycbcr=False)
    zeros = np.zeros(shape, blank.dtype) if len(samples) < len(places) else None
    slots = range(len(places))
    rows = assemble_volume(
        [pixel_formats.get(slot, blank) for slot in slots],
        [samples.get(slot, zeros) for slot in slots],
        scales,
        context.device,
    )
    return rows.reshape((len(places), *(shape if shape[2] > 1 else shape[:2]))), photometric


def _name(chosen: FrameStack) -> str | None:
    return chosen.instances[0].name if len(chosen.instances) == 1 else None


def _check_limits(chosen: FrameStack, context: ReadContext) -> list[tuple[Instance, int]]:
    """Check the frames' declared sizes against the limits before any is read, and give their places."""
    check_frames(context.budget.limits, len(chosen), _name(chosen), are_decoded=True)
    places = chosen.places
    sizes = [math.prod(each.header.shape) * -(-each.header.allocated // 8) for each, _ in places]
    check_volume(context.budget.limits, sum(sizes), _name(chosen))
    for (instance, number), size in zip(places, sizes, strict=True):
        context.budget.spend(max(instance.coded_size(number) - _MAX_EXPANSION * size, 0), instance.name)
    return places


def _describe(
    places: list[tuple[Instance, int]], context: ReadContext, limits: Limits
) -> tuple[dict[int, Frame], tuple[int, int, int]]:
    """Read the frames that can be decoded, keyed by their slots in the volume, and give their one shape."""
    found = read_frames(places, limits, context.color)
    frames = {slot: each for slot, each in enumerate(found) if isinstance(each, Frame)}
    mismatches = {slot: error for slot, frame in frames.items() if (error := frame.size_mismatch())}
    for slot, each in enumerate(found):
        if error := each if isinstance(each, DecodeError) else mismatches.get(slot):
            context.tolerate(error)
    if fitting := {slot: frame for slot, frame in frames.items() if slot not in mismatches}:
        return fitting, next(iter(fitting.values())).instance.header.shape
    # If every codestream disagrees with its header in the same way, it is the header that is wrong.
    shapes = {coded_shape(frame.info) for frame in frames.values() if frame.info}
    if len(shapes) != 1 or {frame.instance.header.samples for frame in frames.values()} != {min(shapes)[2]}:
        raise context.errors[-1]
    return frames, shapes.pop()


def _decode(frames: dict[int, Frame], context: ReadContext, limits: Limits) -> dict[int, Any]:
    """Decode the frames, and leave out those that give nothing. Only failures are retried as partial."""
    samples = dict(zip(frames, decode_frames(list(frames.values()), context.device, limits), strict=True))
    failed = [slot for slot, each in samples.items() if isinstance(each, DecodeError)]
    for slot in failed:
        context.tolerate(_name_whole_limit(samples[slot], limits, context))
    again = decode_frames([frames[slot] for slot in failed], context.device, limits, partial=True)
    samples.update(zip(failed, again, strict=True))
    if not (decoded := {slot: each for slot, each in samples.items() if not isinstance(each, DecodeError)}):
        raise again[0]
    return decoded


def _name_whole_limit(error: DecodeError, share: Limits, context: ReadContext) -> DecodeError:
    """Add the caller's limit of code-blocks to an error that names only one frame's share of it."""
    whole = context.budget.limits.code_blocks
    if share.code_blocks == whole or f" {share.code_blocks:,} code-blocks" not in error.cause:
        return error
    return DecodeError(error.kind, f"{error.cause}, its share of {whole:,}", None, error.filename)


def _resolve_swapped_size(
    shape: tuple[int, int, int], decoded: Sequence[tuple[Frame, Any]]
) -> tuple[int, int, int]:
    """The true shape of the frames, if their codestreams swap the header's rows and columns."""
    exchanged = [each for each in decoded if each[0].info and coded_shape(each[0].info) != shape]
    if not exchanged:
        return shape
    some = exchanged[:: -(-len(exchanged) // _FRAMES_COMPARED)]
    first = exchanged[0][0]
    if not has_coded_width(
        first.instance.header, [frame.pixel_format.values(to_numpy(each)) for frame, each in some]
    ):
        return shape
    assert first.info is not None
    if len(exchanged) < len(decoded):
        cause = f"frame {first.number}: {describe_sizes(first.instance.header, first.info)}"
        raise first.instance.error("damaged", cause)
    return coded_shape(first.info)


def _common_photometric(frames: list[Frame]) -> str:
    """The volume's photometric interpretation. Frames that differ in it or in size are an error."""
    for frame in frames:
        if frame.pixel_format.is_ycbcr and frame.pixel_format.dtype.kind != "u":
            raise frame.instance.error("damaged", "YCbCr needs unsigned samples")
    members = [
        (each.instance, _output_photometric(each.pixel_format, each.instance.header.samples))
        for each in frames
    ]
    if error := layout_mismatch(members):
        raise error
    return members[0][1]


def _output_photometric(pixel_format: PixelFormat, samples: int) -> str:
    """A frame's photometric interpretation in the volume. The sample count overrules a wrong label."""
    label = pixel_format.photometric
    if samples == 3 and (pixel_format.is_ycbcr or label in _GREY):
        return "RGB"
    return "MONOCHROME2" if samples == 1 and label.startswith(("RGB", "YBR")) else label
