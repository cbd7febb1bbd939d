"""Converts a group of DICOM files of one kind, with all their frames as one batch."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from pydicom import uid

import inbounds as ib
from inbounds.archive.dicom import rewriting
from inbounds.archive.dicom.instances import InstanceGroup
from inbounds.archive.dicom.losses import pydicom_refusal
from inbounds.archive.dicom.planning import BITS_HOLD_DATA, ConversionPlan
from inbounds.archive.dicom.values import stored_values
from inbounds.archive.joining import join_files
from inbounds.batching.errors import DecodeError
from inbounds.batching.scheduler import own_stream
from inbounds.batching.staging import Uploader
from inbounds.image.containers.dicom.frame_batch import frame_error
from inbounds.image.containers.dicom.storage import file_error
from inbounds.image.core.shape import dtype_for
from inbounds.image.encoding import encode_batch
from inbounds.image.transcoding.api import transcode_batch
from inbounds.image.transcoding.from_part1 import with_comments


class _NewPixels(NamedTuple):
    photometric: str
    data: Any
    """A list of codestreams, or the bytes of uncompressed samples."""


def convert_instances(group: InstanceGroup, plan: ConversionPlan, device: str) -> list[Any]:
    """Return the bytes of each converted file, or its DecodeError. An "unsupported" one asks for a copy."""
    if not plan.syntax.is_compressed:
        results: list[Any] = _decompress(group, plan, device)
    else:
        results = _recode(group, plan, device) if plan.is_recoded else _encode(group, plan, device)
    if members := [index for index, each in enumerate(results) if isinstance(each, _NewPixels)]:
        files = _files_or_errors(group.take(np.array(members)), plan, [results[index] for index in members])
        for index, file in zip(members, files, strict=True):
            results[index] = file
    return results


def _files_or_errors(group: InstanceGroup, plan: ConversionPlan, pixels: list[_NewPixels]) -> list[Any]:
    try:
        files = _assemble(group, plan, pixels)
        reason = group.representative.conclusions.get(pydicom_refusal, lambda: pydicom_refusal(files[0]))
    except DecodeError as error:  # An icon may be damaged or unsupported.
        return [error] * len(group)
    # A deflated file is always a group of its own.
    if group.image.syntax == uid.DeflatedExplicitVRLittleEndian and plan.syntax.is_compressed:
        reason = _growth(group.contents[0], files[0]) or reason
    return [copy_error(reason)] * len(files) if reason else list(files)


def copy_error(reason: str) -> DecodeError:
    """Return the error that has a valid file copied."""
    return file_error("unsupported", reason)


def _growth(source: Any, output: Any) -> str | None:
    """Return a reason to copy a deflated file that is smaller than its conversion, or None."""
    if len(output) <= len(source):
        return None
    return f"deflated DICOM, which would grow from {len(source):,} to {len(output):,} bytes"


def _assemble(group: InstanceGroup, plan: ConversionPlan, pixels: list[_NewPixels]) -> ib.Slices:
    image, files, is_compressed = group.image, [], plan.syntax.is_compressed
    adds_lossy_elements = image.missing_lossy_tags and not is_compressed
    coded = _by_file(map(len, group.unpadded_frames()), group) if adds_lossy_elements else []
    parts = zip(group.preambles(), group.elements(), pixels, strict=True)
    for index, (preamble, elements, new) in enumerate(parts):
        if is_compressed:
            tables, pixel_data = rewriting.encapsulate(elements, new.data)
        else:
            tables, pixel_data = rewriting.native_pixel_data(new.data, image.header.allocated)
        elements |= tables | rewriting.color_elements(new.photometric, image.header.samples)
        if adds_lossy_elements:
            elements |= rewriting.lossy_elements(image, len(new.data) / sum(coded[index]))
        files.append(rewriting.splice_file(preamble, elements, plan.syntax, pixel_data))
    return join_files(files)


def _by_file(frames: Iterable[Any], group: InstanceGroup) -> list[list[Any]]:
    items, count = iter(frames), len(group.image.frames)
    return [list(itertools.islice(items, count)) for _ in range(len(group))]


def _recode(group: InstanceGroup, plan: ConversionPlan, device: str) -> list[_NewPixels | DecodeError]:
    """Recode JPEG 2000 Part 1 frames as HTJ2K, keeping their wavelet coefficients."""
    results: list[_NewPixels | DecodeError] = []
    for streams in _by_file(transcode_batch(group.unpadded_frames(), "htj2k", device, "return"), group):
        errors = (
            frame_error(None, number, each)
            for number, each in enumerate(streams)
            if isinstance(each, DecodeError)
        )
        results.append(next(errors, _NewPixels(plan.recoded_photometric, streams)))
    return results


def _encode(group: InstanceGroup, plan: ConversionPlan, device: str) -> list[_NewPixels | DecodeError]:
    """Encode the frames' values losslessly. A file that this would not keep whole is recoded or copied."""
    image, header = group.image, group.image.header
    dtype, count = dtype_for(header.stored, header.signed), len(image.frames)
    rows, errors, is_exact = stored_values(image, group.frames(), dtype, device)
    results: dict[int, _NewPixels | DecodeError] = dict(errors)
    if inexact := [index for index in np.flatnonzero(~is_exact).tolist() if index not in errors]:
        if plan.recoding_obstacle:
            results |= dict.fromkeys(inexact, copy_error(plan.recoding_obstacle))
        else:
            results |= zip(inexact, _recode(group.take(np.array(inexact)), plan, device), strict=True)
    if members := [index for index in range(len(group)) if index not in results]:
        images = rows.reshape((len(rows), *(header.shape if header.samples > 1 else header.shape[:2])))
        if len(members) < len(group):
            images = [images[index * count + number] for index in members for number in range(count)]
        results |= zip(members, _encode_frames(images, group.take(np.array(members)), plan), strict=True)
    return [results[index] for index in range(len(group))]


def _encode_frames(images: Any, group: InstanceGroup, plan: ConversionPlan) -> list[_NewPixels]:
    has_transform = plan.photometric == "YBR_RCT"
    streams = encode_batch(images, "htj2k", bits=group.image.header.stored, colour_transform=has_transform)
    for index, comments in enumerate(group.comments()):
        if comments:
            streams[index] = with_comments(streams[index], comments)
    return [_NewPixels(plan.photometric, each) for each in _by_file(streams, group)]


def _decompress(group: InstanceGroup, plan: ConversionPlan, device: str) -> list[_NewPixels | DecodeError]:
    image, dtype = group.image, dtype_for(group.image.header.allocated, group.image.header.signed)
    rows, errors, is_exact = stored_values(image, group.frames(), dtype, device)
    with own_stream(device):
        samples = Uploader(device).fetch(rows).reshape(len(group), -1).view(np.uint8)
    reason = "its samples do not agree with BitsStored" if image.frames[0].is_jpeg_2000 else BITS_HOLD_DATA
    return [
        errors.get(index) or (_NewPixels(plan.photometric, each) if is_exact[index] else copy_error(reason))
        for index, each in enumerate(samples)
    ]
