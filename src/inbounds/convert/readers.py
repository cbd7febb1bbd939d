"""Reads the pictures that are to be encoded. The format is found from the content."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.convert.bit_depth import scaled
from inbounds.convert.metadata import coded
from inbounds.convert.metadata import png as png_metadata
from inbounds.convert.metadata import tiff as tiff_metadata
from inbounds.convert.metadata.record import FormatError, Metadata
from inbounds.fileio.inputs import read_input
from inbounds.image.core.sniff import FileType, describe_mistake, file_type
from inbounds.image.pixels.cmyk import inks_of

_PNM_HEADER = re.compile(rb"P([56])" + rb"(?:\s|#.*\n)+(\d+)" * 3 + rb"\s")


class Source(NamedTuple):
    pixels: NDArray[Any]
    bits: int | None
    """If the file says."""
    metadata: Metadata


def read_source(path: Path) -> Source:
    data = read_input(path)
    for signatures, name, read in _READERS:
        if data.startswith(signatures):
            try:
                return read(data)
            except (ib.Error, MemoryError):
                raise
            except Exception as error:  # Each library has errors of its own for a damaged file.
                raise FormatError(f"cannot read this {name} file: {error}") from None
    wanted, contents = "a PNG, TIFF, PGM, PPM, .npy, JPEG or JPEG 2000 file", file_type(data)
    if contents is FileType.UNKNOWN:
        raise FormatError(f"this is not {wanted}")
    raise FormatError(f"{describe_mistake(contents)}; it is not {wanted}")


def _read_png(data: bytes) -> Source:
    import png

    reader = png.Reader(bytes=data)
    reader.preamble()
    reader.sbit = None  # Or the bits that it calls insignificant would be shifted out.
    width, height, rows, found = reader.asDirect()
    pixels = np.array(list(rows), np.uint8 if found["bitdepth"] <= 8 else np.uint16)
    return Source(pixels.reshape(height, width, -1), found["bitdepth"], png_metadata.read(data))


def _read_tiff(data: bytes) -> Source:
    import tifffile

    # For these makers' files tifffile would read every page at once, even if the pages form a loop.
    with tifffile.TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False) as file:
        page = file.pages.first
        if page.axes not in ("YX", "YXS", "SYX"):
            raise FormatError(f"this TIFF file holds a stack of shape {page.shape}, not one picture")
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        if kind not in ("MINISBLACK", "RGB"):
            raise FormatError(f"this TIFF file is {kind}; only grey and RGB can be encoded")
        metadata, pixels = tiff_metadata.read(file), page.asarray()
        if not metadata.vital and (page.is_shaped or page.is_imagej or page.is_stk):
            # These formats may store a stack after the first page's samples.
            metadata.vital += ["this TIFF file's further planes"] * (file.series[0].size > page.size)
    depth = page.bitspersample
    if isinstance(depth, tuple):  # tifffile has scaled each channel to the width of its type.
        depth = 8 * pixels.itemsize
    pixels = np.moveaxis(pixels, 0, 2) if page.axes == "SYX" else pixels
    return Source(pixels, depth if depth <= 16 else None, metadata)


def _read_pnm(data: bytes) -> Source:
    if not (header := _PNM_HEADER.match(data)):
        raise ValueError("its header is incomplete")
    kind, width, height, greatest = map(int, header.groups())
    if not 0 < greatest < 1 << 16:
        raise ValueError(f"its greatest value must be from 1 to 65,535, not {greatest}")
    shape = height, width, 1 if kind == 5 else 3
    samples = np.frombuffer(data, "u1" if greatest < 256 else ">u2", height * width * shape[2], header.end())
    metadata, rest = Metadata(), data[header.end() + samples.nbytes :]
    metadata.comments = [text.strip() for text in re.findall(rb"#(.*)\n", header[0])]
    if re.match(rb"\s*P[1-7]\s", rest):
        metadata.vital.append("its further pictures")
    else:
        metadata.add_trailing_data(rest)
    if greatest & greatest + 1:
        metadata.vital.append(f"its scale from 0 to {greatest:,}")
    pixels = samples.astype(samples.dtype.newbyteorder("=")).reshape(shape)
    return Source(pixels, greatest.bit_length(), metadata)


def _read_npy(data: bytes) -> Source:
    pixels, metadata = np.load(file := io.BytesIO(data), allow_pickle=False), Metadata()
    if pixels.dtype.kind not in "biu":
        raise FormatError(f"samples must be integers, not {pixels.dtype}")
    metadata.add_trailing_data(file.read())
    return Source(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), None, metadata)


def _read_coded(data: bytes) -> Source:
    found = ib.image.info(data)
    if inks_of(found):
        raise FormatError("a CMYK picture would be written as RGB with alpha; transcode it instead")
    pixels, depths = np.asarray(ib.image.decode(data)), coded.depths_of(data, found)
    is_alike = len({(each.bits, each.signed) for each in found.components}) == 1 and not found.has_palette
    if max(depths) > 16 or (pixels.dtype.kind == "i" and not is_alike):
        return Source(pixels, None, coded.read(data, found))
    return Source(scaled(pixels, depths, max(depths)), max(depths), coded.read(data, found))


_READERS = (
    ((b"\x89PNG",), "PNG", _read_png),
    ((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "TIFF", _read_tiff),
    ((b"P5", b"P6"), "PGM or PPM", _read_pnm),
    ((b"\x93NUMPY",), ".npy", _read_npy),
    ((b"\xff\xd8", b"\xff\x4f", b"\0\0\0\x0cjP"), "image", _read_coded),
)
