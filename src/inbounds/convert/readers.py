"""Reads the images that are to be encoded. A file's contents decide its format, whatever its name."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.convert.bit_depth import scale_depth
from inbounds.convert.metadata import by_codec
from inbounds.convert.metadata import tiff as tiff_metadata
from inbounds.convert.metadata.model import FormatError, Metadata
from inbounds.convert.tiff_samples import read_samples
from inbounds.fileio.inputs import read_input
from inbounds.image.containers.tiff.directories import check_first_directory
from inbounds.image.core.registry import codec_for_head, list_titles
from inbounds.image.core.sniff import FileType, describe_mistake, file_type
from inbounds.image.io.source import MemorySource
from inbounds.image.pixels.cmyk import CmykPolarity, cmyk_polarity

_PNM_HEADER = re.compile(rb"P([56])" + rb"(?:\s|#.*\n)+(\d+)" * 3 + rb"\s")


class SourceImage(NamedTuple):
    pixels: NDArray[Any]
    bits: int | None
    """The bit depth of the samples, or None if the file does not give one."""
    metadata: Metadata


def read_image(path: Path) -> SourceImage:
    data = read_input(path)
    contents = file_type(data)
    if reader := ("image", _read_compressed) if codec_for_head(data) else _READERS.get(contents):
        try:
            return reader[1](data)
        except (ib.Error, MemoryError):
            raise
        except Exception as error:  # Each library has errors of its own for a damaged file.
            raise FormatError(f"cannot read this {reader[0]} file: {error}") from None
    if contents is FileType.DICOM:
        raise FormatError("a DICOM file cannot be encoded; `inbounds transcode` converts it to HTJ2K DICOM")
    wanted = f"a TIFF, PGM, PPM, .npy, {list_titles()} file"
    if contents is FileType.UNKNOWN:
        raise FormatError(f"this is not {wanted}")
    raise FormatError(f"{describe_mistake(contents)}; it is not {wanted}")


def _read_tiff(data: bytes) -> SourceImage:
    check_first_directory(stream := io.BytesIO(data), None)
    with tiff_metadata.open_file(stream) as file:
        page = file.pages.first
        (pixels, bits), metadata = read_samples(page, data), tiff_metadata.read(file)
        if not metadata.further_images and (page.is_shaped or page.is_imagej or page.is_stk):
            # tifffile's, ImageJ's and STK files may store a stack after the first page's samples.
            metadata.further_images += ["this TIFF file's further planes"] * (file.series[0].size > page.size)
    return SourceImage(pixels, bits, metadata)


def _read_pnm(data: bytes) -> SourceImage:
    if not (header := _PNM_HEADER.match(data)):
        raise ValueError("its header is incomplete")
    kind, width, height, maxval = map(int, header.groups())
    if not 0 < maxval < 1 << 16:
        raise ValueError(f"its greatest value must be from 1 to 65,535, not {maxval}")
    shape = height, width, 1 if kind == 5 else 3
    samples = np.frombuffer(data, "u1" if maxval < 256 else ">u2", height * width * shape[2], header.end())
    metadata, rest = Metadata(), data[header.end() + samples.nbytes :]
    metadata.comments = [text.strip() for text in re.findall(rb"#(.*)\n", header[0])]
    if re.match(rb"\s*P[1-7]\s", rest):
        metadata.further_images.append("its further images")
    else:
        metadata.add_trailing_data(rest)
    if maxval & maxval + 1:
        metadata.color_encodings.append(f"its scale from 0 to {maxval:,}")
    pixels = samples.astype(samples.dtype.newbyteorder("=")).reshape(shape)
    return SourceImage(pixels, maxval.bit_length(), metadata)


def _read_npy(data: bytes) -> SourceImage:
    pixels, metadata = np.load(file := io.BytesIO(data), allow_pickle=False), Metadata()
    if pixels.dtype.kind not in "biu":
        raise FormatError(f"samples must be integers, not {pixels.dtype}")
    metadata.add_trailing_data(file.read())
    return SourceImage(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), None, metadata)


def _read_compressed(data: bytes) -> SourceImage:
    """Read a file of one of our own codecs."""
    info, pixels = ib.image.info(data), np.asarray(ib.image.decode(data))
    source = MemorySource(data)
    depths, metadata = by_codec.channel_depths(source, info), by_codec.read(source, info)
    if info.format == "png" and info.bits < 8 and not info.has_palette:
        # Decoding has scaled these to 8 bits.
        return SourceImage(pixels >> 8 - info.bits, info.bits, metadata)
    metadata.is_cmyk = bool(polarity := cmyk_polarity(info))
    if polarity is CmykPolarity.INVERTED:
        pixels = (1 << max(depths)) - 1 - pixels
    is_uniform = len({(each.bits, each.signed) for each in info.components}) == 1 and not info.has_palette
    if max(depths) > 16 or (pixels.dtype.kind == "i" and not is_uniform):
        return SourceImage(pixels, None, metadata)
    return SourceImage(scale_depth(pixels, depths, max(depths)), max(depths), metadata)


_READERS = {
    FileType.TIFF: ("TIFF", _read_tiff),
    FileType.PNM: ("PGM or PPM", _read_pnm),
    FileType.NPY: (".npy", _read_npy),
}
"""The name and the reader for each type of file that no codec decodes."""
