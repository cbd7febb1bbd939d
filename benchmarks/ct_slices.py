"""Makes series of CT slices whose headers are like a scanner's: 250 elements, many of them private."""

import functools
import io
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import encaps, examples, uid

ELEMENTS = 250
INTERCEPT, SLICE_GAP = -1024, 1.25

_CODERS = {
    uid.HTJ2KLossless: functools.partial(imagecodecs.htj2k_encode, reversible=True),
    uid.JPEG2000Lossless: functools.partial(
        imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True, bitspersample=12
    ),
}
# pydicom writes one header with these values, and each slice puts its own in their places.
_UID_MARK, _NUMBER_MARK, _DEPTH_MARK = "999999999", "987654", "-98765.25"


def stored_values(side: int, number: int) -> np.ndarray[Any, Any]:
    """A chest in air, with lungs, a spine and the noise of a scan, as 12-bit values."""
    random = np.random.default_rng([side, number])
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    lungs = 0.25 + 0.05 * np.sin(number / 40)
    values = np.full((side, side), -1000, np.float32)
    values[(x / 0.85) ** 2 + (y / 0.6) ** 2 < 1] = 40
    values[(abs(x) - 0.4) ** 2 + (y / 1.5) ** 2 < lungs**2] = -800
    values[x**2 + (y - 0.4) ** 2 < 0.01] = 700
    values += 12 * random.standard_normal((side, side), np.float32) - INTERCEPT
    values[x**2 + y**2 > 1] = 0
    return values.clip(0, 4095).astype(np.uint16)


def encode_slices(count: int, side: int, syntax: str) -> list[bytes]:
    """The frames of a series as they are stored: codestreams, or else little-endian samples."""
    encode = _CODERS.get(syntax, np.ndarray.tobytes)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda number: bytes(encode(stored_values(side, number))), range(count)))


def write_series(folder: Path, frames: Sequence[bytes], side: int, syntax: str, series: int = 1) -> None:
    """Write a file for each of `encode_slices`' frames. The names are not in the slices' order."""
    folder.mkdir(parents=True, exist_ok=True)
    template = _header(side, uid.UID(syntax), series)
    names = np.random.default_rng(series).permutation(len(frames))
    for number, frame in enumerate(frames):
        header = template.replace(_UID_MARK.encode(), b"1%08d" % number)
        header = header.replace(_NUMBER_MARK.encode(), b"%-6d" % (number + 1))
        header = header.replace(_DEPTH_MARK.encode(), b"%-9.2f" % (SLICE_GAP * number - 300))
        (folder / f"IM{names[number]:05}.dcm").write_bytes(header + _pixel_element(frame, uid.UID(syntax)))


def _header(side: int, syntax: uid.UID, series: int) -> bytes:
    """The elements before the pixel data, which are mostly those of pydicom's sample from a GE scanner."""
    ct = pydicom.dcmread(examples.get_path("ct"), stop_before_pixels=True)
    ct.preamble, ct.file_meta.TransferSyntaxUID = bytes(128), syntax
    ct.SeriesInstanceUID, ct.SeriesNumber = f"{ct.StudyInstanceUID}.{series}", series
    ct.SOPInstanceUID = ct.file_meta.MediaStorageSOPInstanceUID = f"{ct.SeriesInstanceUID}.{_UID_MARK}"
    ct.SeriesDescription, ct.InstanceNumber = f"Chest {series}", _NUMBER_MARK
    ct.ImagePositionPatient, ct.SliceLocation = ["-158.135803", "-179.035797", _DEPTH_MARK], _DEPTH_MARK
    ct.SliceThickness = ct.SpacingBetweenSlices = SLICE_GAP
    ct.Rows, ct.Columns, ct.BitsStored, ct.HighBit, ct.PixelRepresentation = side, side, 12, 11, 0
    ct.RescaleSlope, ct.RescaleIntercept, ct.WindowCenter, ct.WindowWidth = 1, INTERCEPT, 40, 400
    del ct.PixelPaddingValue
    private = [each.tag for each in ct if each.is_private and not each.tag.is_private_creator]
    for tag in private[: len(ct) + 1 - ELEMENTS]:
        del ct[tag]
    pydicom.dcmwrite(file := io.BytesIO(), ct, enforce_file_format=True)
    return file.getvalue()


def _pixel_element(frame: bytes, syntax: uid.UID) -> bytes:
    tag = struct.pack("<HH", 0x7FE0, 0x0010)
    if syntax.is_compressed:
        delimiter = struct.pack("<HHI", 0xFFFE, 0xE0DD, 0)
        return tag + b"OB\0\0\xff\xff\xff\xff" + encaps.encapsulate([frame]) + delimiter
    return tag + b"OW\0\0" * (not syntax.is_implicit_VR) + struct.pack("<I", len(frame)) + frame
