"""Decodes the chosen frames into one array, and with `partial` tolerates those that are damaged."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.batching.oom import releases_on_oom
from inbounds.image.containers.dicom.attributes import FrameList, has_modality_lut, rescale_of
from inbounds.image.containers.dicom.budget import Budget, check_frames, check_volume, limits_per_frame
from inbounds.image.containers.dicom.columns import Floats, Indices, groups_of
from inbounds.image.containers.dicom.display import TransformPlanner
from inbounds.image.containers.dicom.frame_batch import FrameBatch, FrameFormat
from inbounds.image.containers.dicom.pixel_format import (
    coded_shape,
    describe_sizes,
    has_coded_width,
    output_photometric,
)
from inbounds.image.containers.dicom.splitting import layout_mismatch
from inbounds.image.containers.dicom.stored_frames import StoredFrames
from inbounds.image.containers.dicom.volume_assembly import store_zeros, volume_dtype
from inbounds.image.containers.dicom.volume_transform import Shape, VolumeTransform
from inbounds.image.core.options import ColorOverride

MAX_EXPANSION = 2
"""A codestream is charged to the budget for what it has beyond this multiple of its samples' bytes."""
_FRAMES_COMPARED = 8


@dataclass
class ReadContext:
    """The options of one call, its budget, and the errors that it has tolerated."""

    budget: Budget
    partial: bool
    device: str = "cpu"
    rescale: bool = False
    color: ColorOverride = ColorOverride.AS_DECLARED
    display: bool = False
    errors: list[DecodeError] = field(default_factory=list)

    def tolerate(self, error: DecodeError) -> None:
        """Record an error if the call is partial and within its budget, and otherwise raise it."""
        if not self.partial or error in self.budget.refusals:
            raise error
        self.errors.append(error.with_traceback(None))

    def tolerate_all(self, errors: dict[int, DecodeError]) -> None:
        for index in sorted(errors):
            self.tolerate(errors[index])


@releases_on_oom
def decode_volume(stored: StoredFrames, chosen: FrameList, context: ReadContext) -> tuple[Any, str]:
    """Decode some frames to one array, and give it with its photometric interpretation."""
    _check_limits(stored, chosen, context)
    limits = limits_per_frame(context.budget.limits, len(chosen))
    has_second_pass = context.display or (context.rescale and has_modality_lut(chosen))
    scales = rescale_of(chosen) if context.rescale and not has_second_pass else None
    frames = FrameBatch(stored, chosen.files, chosen.numbers, context.device, limits, context.color)
    slots, shape = _decodable(frames, context)
    frames = frames if len(slots) == len(frames.files) else frames.select(slots)
    photometric = _common_photometric(chosen, frames)
    dtypes, size = [each.pixel_format.dtype for each in frames.formats], math.prod(shape)
    dtype, transform = volume_dtype(dtypes, scales is not None), None
    check_volume(limits, len(chosen) * size * dtype.itemsize, name_of(chosen))
    if has_second_pass:
        kinds = np.full(len(chosen), frames.kinds[0])  # A frame that gives nothing counts as like the first.
        kinds[slots] = frames.kinds
        planner = TransformPlanner(chosen, frames.formats, kinds, limits)
        transform = VolumeTransform(planner, photometric, dtype, context.display)
        check_volume(limits, len(chosen) * size * transform.bytes_per_sample, name_of(chosen))

    out = ib.empty(len(chosen) * size, dtype, context.device)
    is_decoded = _decode(
        frames, out, slots * size, None if scales is None else scales[slots], context, limits
    )
    blanks = slots[:0]
    if is_decoded.sum() < len(chosen):
        blanks = np.setdiff1d(np.arange(len(chosen)), slots[is_decoded])
        store_zeros(out, blanks * size, size, None if scales is None else scales[blanks], context.device)
    shape = _resolve_swapped_size(shape, chosen, frames, out, slots, np.flatnonzero(is_decoded))
    if transform:
        (out, shape), photometric = transform.apply(out, shape, blanks, context.device), transform.photometric
    return out.reshape((len(chosen), *(shape if shape[2] > 1 else shape[:2]))), photometric


def name_of(frames: FrameList) -> str | None:
    """The name of the file that all the frames are in, if there is one."""
    return frames.instances.names[frames.files[0]] if (frames.files == frames.files[0]).all() else None


def _check_limits(stored: StoredFrames, chosen: FrameList, context: ReadContext) -> None:
    """Check the frames' declared sizes against the limits before any is read."""
    instances, budget = chosen.instances, context.budget
    check_frames(budget.limits, len(chosen), name_of(chosen), are_decoded=True)
    check_volume(budget.limits, instances.total(chosen.files, lambda each: each.frame_bytes), name_of(chosen))
    for kind, at in groups_of(instances.kinds[chosen.files]):
        if not (storage := instances.storages[kind]).is_native:
            excess = (
                stored.coded_sizes(chosen.files[at], chosen.numbers[at]) - MAX_EXPANSION * storage.frame_bytes
            )
            budget.spend(int(np.maximum(excess, 0).sum()), instances.names[chosen.files[at[excess.argmax()]]])


def _decodable(frames: FrameBatch, context: ReadContext) -> tuple[Indices, Shape]:
    """The slots of the frames that can be decoded, and their one shape."""
    mismatches = frames.mismatches()
    context.tolerate_all(frames.errors | mismatches)
    is_fitting = frames.kinds >= 0
    is_fitting[list(mismatches)] = False
    if len(slots := np.flatnonzero(is_fitting)):
        return slots, frames.formats[frames.kinds[slots[0]]].storage.header.shape
    # If every codestream disagrees with its header in the same way, it is the header that is wrong.
    shapes = {each.shape for each in frames.formats}
    if len(shapes) != 1 or {each.storage.header.samples for each in frames.formats} != {min(shapes)[2]}:
        raise context.errors[-1]
    return np.flatnonzero(frames.kinds >= 0), shapes.pop()


def _decode(
    frames: FrameBatch, out: Any, starts: Indices, scales: Floats | None, context: ReadContext, limits: Limits
) -> Any:
    """Decode the frames, and say which of them gave anything. Only failures are retried as partial."""
    errors, is_decoded = frames.store(out, starts, scales), np.ones(len(starts), bool)
    if errors:
        context.tolerate_all(
            {slot: _name_whole_limit(error, limits, context) for slot, error in errors.items()}
        )
        again = frames.select(failed := np.array(sorted(errors)), partial=True)
        lost = again.errors | again.store(out, starts[failed], None if scales is None else scales[failed])
        is_decoded[failed[list(lost)]] = False
        if not is_decoded.any():
            raise lost[0]
    return is_decoded


def _name_whole_limit(error: DecodeError, share: Limits, context: ReadContext) -> DecodeError:
    """Add the caller's limit of code-blocks to an error that names only one frame's share of it."""
    whole = context.budget.limits.code_blocks
    if share.code_blocks == whole or f" {share.code_blocks:,} code-blocks" not in error.cause:
        return error
    return DecodeError(error.kind, f"{error.cause}, its share of {whole:,}", None, error.filename)


def _resolve_swapped_size(
    shape: Shape, chosen: FrameList, frames: FrameBatch, out: Any, slots: Indices, decoded: Indices
) -> Shape:
    """The true shape of the decoded frames, if their codestreams swap the header's rows and columns."""
    exchanged = decoded[np.array([each.shape != shape for each in frames.formats])[frames.kinds[decoded]]]
    if not len(exchanged):
        return shape
    (storage, info, _), rows = frames.formats[frames.kinds[exchanged[0]]], out.reshape(len(chosen), -1)
    some = slots[exchanged[:: -(-len(exchanged) // _FRAMES_COMPARED)]].tolist()
    if not has_coded_width(storage.header, [np.asarray(rows[slot].numpy()) for slot in some]):
        return shape
    assert info is not None
    if len(exchanged) < len(decoded):
        first = slots[exchanged[0]]
        raise chosen.error(first, f"frame {chosen.numbers[first]}: {describe_sizes(storage.header, info)}")
    return coded_shape(info)


def _common_photometric(chosen: FrameList, frames: FrameBatch) -> str:
    """The volume's photometric interpretation. Frames that differ in it or in size are an error."""
    members: list[tuple[int, str]] = []
    for first, kind in sorted((slots[0], kind) for kind, slots in groups_of(frames.kinds)):
        each: FrameFormat = frames.formats[kind]
        if each.pixel_format.is_ycbcr and each.pixel_format.dtype.kind != "u":
            raise chosen.instances.error(frames.files[first], "damaged", "YCbCr needs unsigned samples")
        members.append(
            (frames.files[first], output_photometric(each.pixel_format.photometric, each.shape[2]))
        )
    if error := layout_mismatch(chosen.instances, members):
        raise error
    return members[0][1]
