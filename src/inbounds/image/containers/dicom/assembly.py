"""Decodes chosen frames into one array, and with `partial` gets past those that are damaged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inbounds.image.containers.dicom.attributes import rescale_of
from inbounds.image.containers.dicom.budget import Budget, check_frames, check_volume, share_of
from inbounds.image.containers.dicom.frames import Frame, frames_of, on_host, samples_of
from inbounds.image.containers.dicom.geometry import Stack
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.partition import unlike
from inbounds.image.containers.dicom.samples import Meaning, coded_shape, disagreement, has_coded_width
from inbounds.image.containers.dicom.stacking import stack, stacked_dtype
from inbounds.image.core.options import ColorOverride
from inbounds.image.errors import DecodeError
from inbounds.image.limits import Limits

_GREY = "MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"
_GREATEST_GROWTH = 2  # A codestream of more than so many times its samples' bytes is paid for.
_FRAMES_COMPARED = 8


@dataclass
class Call:
    """The options of one `read_dicom`, what it has spent, and the errors that it has got past."""

    device: str
    rescale: bool
    partial: bool
    colour: ColorOverride
    budget: Budget
    errors: list[DecodeError] = field(default_factory=list)

    def get_past(self, error: DecodeError) -> None:
        """Raise an error, unless `partial` allows it. It never allows a spent budget."""
        if not self.partial or self.budget.left < 0:
            raise error
        self.errors.append(error.with_traceback(None))


def assemble(chosen: Stack, call: Call) -> tuple[Any, str]:
    """The pixels of these frames, and their photometric interpretation."""
    places, limits = _admit(chosen, call), share_of(call.budget.limits, len(chosen))
    scales = chosen.gather(rescale_of, 2) if call.rescale else None
    frames, shape = _describe(places, call, limits)
    photometric = _check_alike(list(frames.values()))
    dtype = stacked_dtype((frame.meaning.dtype for frame in frames.values()), call.rescale)
    check_volume(limits, len(places) * math.prod(shape) * dtype.itemsize, _name(chosen))

    samples = _decode(frames, call, limits)
    shape = _settle_width(shape, [(frames[slot], samples[slot]) for slot in samples])
    meanings = {slot: frames[slot].meaning for slot in samples}
    blank = next(iter(meanings.values()))._replace(is_ycbcr=False)
    zeros = np.zeros(shape, blank.dtype) if len(samples) < len(places) else None
    slots = range(len(places))
    rows = stack(
        [meanings.get(slot, blank) for slot in slots],
        [samples.get(slot, zeros) for slot in slots],
        scales,
        call.device,
    )
    return rows.reshape((len(places), *(shape if shape[2] > 1 else shape[:2]))), photometric


def _name(chosen: Stack) -> str | None:
    return chosen.instances[0].name if len(chosen.instances) == 1 else None


def _admit(chosen: Stack, call: Call) -> list[tuple[Instance, int]]:
    """Holds the frames to the limits from their headers, before any is read."""
    check_frames(call.budget.limits, len(chosen), _name(chosen), are_decoded=True)
    places = chosen.places
    sizes = [math.prod(each.header.shape) * -(-each.header.allocated // 8) for each, _ in places]
    check_volume(call.budget.limits, sum(sizes), _name(chosen))
    for (instance, number), size in zip(places, sizes, strict=True):
        call.budget.spend(max(instance.coded_size(number) - _GREATEST_GROWTH * size, 0), instance.name)
    return places


def _describe(
    places: list[tuple[Instance, int]], call: Call, limits: Limits
) -> tuple[dict[int, Frame], tuple[int, int, int]]:
    """The frames that are worth decoding, by their slots in the volume, and the shape of each."""
    found = frames_of(places, limits, call.colour)
    frames = {slot: each for slot, each in enumerate(found) if isinstance(each, Frame)}
    misfits = {slot: error for slot, frame in frames.items() if (error := frame.misfit())}
    for slot, each in enumerate(found):
        if error := each if isinstance(each, DecodeError) else misfits.get(slot):
            call.get_past(error)
    if fitting := {slot: frame for slot, frame in frames.items() if slot not in misfits}:
        return fitting, next(iter(fitting.values())).instance.header.shape
    # If every codestream disagrees with its header in the same way, it is the header that is wrong.
    shapes = {coded_shape(frame.found) for frame in frames.values() if frame.found}
    if len(shapes) != 1 or {frame.instance.header.samples for frame in frames.values()} != {min(shapes)[2]}:
        raise call.errors[-1]
    return frames, shapes.pop()


def _decode(frames: dict[int, Frame], call: Call, limits: Limits) -> dict[int, Any]:
    """The samples of each frame that gives any. Only those that fail are decoded again as partial."""
    samples = dict(zip(frames, samples_of(list(frames.values()), call.device, limits), strict=True))
    failed = [slot for slot, each in samples.items() if isinstance(each, DecodeError)]
    for slot in failed:
        call.get_past(_explain_share(samples[slot], limits, call))
    again = samples_of([frames[slot] for slot in failed], call.device, limits, partial=True)
    samples.update(zip(failed, again, strict=True))
    if not (decoded := {slot: each for slot, each in samples.items() if not isinstance(each, DecodeError)}):
        raise again[0]
    return decoded


def _explain_share(error: DecodeError, share: Limits, call: Call) -> DecodeError:
    """A frame's error names its own limit of code-blocks, which the caller never gave."""
    whole = call.budget.limits.code_blocks
    if share.code_blocks == whole or f" {share.code_blocks:,} code-blocks" not in error.cause:
        return error
    return DecodeError(error.kind, f"{error.cause}, its share of {whole:,}", None, error.filename)


def _settle_width(shape: tuple[int, int, int], decoded: Sequence[tuple[Frame, Any]]) -> tuple[int, int, int]:
    """The shape of the frames, where codestreams have the header's rows and columns exchanged."""
    exchanged = [each for each in decoded if each[0].found and coded_shape(each[0].found) != shape]
    if not exchanged:
        return shape
    some = exchanged[:: -(-len(exchanged) // _FRAMES_COMPARED)]
    first = exchanged[0][0]
    if not has_coded_width(
        first.instance.header, [frame.meaning.values(on_host(each)) for frame, each in some]
    ):
        return shape
    assert first.found is not None
    if len(exchanged) < len(decoded):
        cause = f"frame {first.number}: {disagreement(first.instance.header, first.found)}"
        raise first.instance.error("damaged", cause)
    return coded_shape(first.found)


def _check_alike(frames: list[Frame]) -> str:
    """Gives the volume's photometric interpretation."""
    for frame in frames:
        if frame.meaning.is_ycbcr and frame.meaning.dtype.kind != "u":
            raise frame.instance.error("damaged", "YCbCr needs unsigned samples")
    members = [(each.instance, _shown_as(each.meaning, each.instance.header.samples)) for each in frames]
    if error := unlike(members):
        raise error
    return members[0][1]


def _shown_as(meaning: Meaning, samples: int) -> str:
    """What the pixels are in the volume. The number of samples outranks a label that cannot have so many."""
    label = meaning.photometric
    if samples == 3 and (meaning.is_ycbcr or label in _GREY):
        return "RGB"
    return "MONOCHROME2" if samples == 1 and label.startswith(("RGB", "YBR")) else label
