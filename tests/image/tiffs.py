"""TIFF files of every kind of storage, also those that no installed writer makes."""

import io
import random
import struct

import numpy as np
import pytest
import tifffile
from image.samples import host
from PIL import Image

from inbounds import image


def noise(shape, dtype):
    count = np.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(random.Random(0).randbytes(count), dtype).reshape(shape)


def written(pixels, compression="lzw", **options):
    options = {"photometric": "minisblack", "planarconfig": "contig" if pixels.ndim == 3 else None, **options}
    tifffile.imwrite(file := io.BytesIO(), pixels, compression=compression, metadata=None, **options)
    return file.getvalue()


def same(found, expected):
    found = host(found)
    assert (found.shape, found.dtype, found.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())


def refusal(data, device="cpu", **options):
    with pytest.raises(image.DecodeError) as caught:
        image.open_tiff(data, **options).read_region(device=device)
    return caught.value


def packed(samples, bits):
    """The rows of some integers, each from its top bit, and each row from a new byte."""
    digits = np.unpackbits(samples.astype(">i8").reshape(len(samples), -1, 1).view(np.uint8), axis=2)
    return np.packbits(digits[..., 64 - bits :].reshape(len(samples), -1), axis=1).tobytes()


def built(shape, strips, order="<", **tags):
    """A file whose strips follow its one directory. A tag of None is left out, and floats are rationals."""
    defaults = {"ImageLength": shape[0], "ImageWidth": shape[1], "SamplesPerPixel": (*shape, 1)[2]}
    defaults |= {
        "BitsPerSample": 8,
        "PhotometricInterpretation": 1,
        "StripByteCounts": list(map(len, strips)),
    }
    starts = np.cumsum([0, *map(len, strips[:-1])])

    def head(size):
        given = {**defaults, "StripOffsets": size + starts, **tags}
        entries = sorted((tifffile.TIFF.TAGS[name], each) for name, each in given.items() if each is not None)
        table, values = b"", b""
        for code, value in entries:
            value = np.ravel(value)
            kind = 5 if value.dtype.kind == "f" else 3 if value.max() < 1 << 16 and code != 273 else 4
            words = np.stack([value * 10**4, value * 0 + 10**4], 1).round() if kind == 5 else value
            data = words.astype(order + ("u2" if kind == 3 else "u4")).tobytes()
            if len(data) > 4:
                data, values = struct.pack(order + "I", 14 + 12 * len(entries) + len(values)), values + data
            table += struct.pack(order + "HHI4s", code, kind, len(value), data)
        start = struct.pack(order + "2sHIH", b"II" if order == "<" else b"MM", 42, 8, len(entries))
        return start + table + bytes(4) + values

    return head(len(head(0))) + b"".join(strips)


def data_units(ycbcr, down, across):
    """The bytes of subsampled YCbCr, and the pixels that replicating its chroma gives."""
    height, width, _ = ycbcr.shape
    padded = np.pad(ycbcr, [(0, -height % down), (0, -width % across), (0, 0)])
    chroma = padded[::down, ::across, 1:]
    luma = padded[..., 0].reshape(len(chroma), down, -1, across).swapaxes(1, 2).reshape(*chroma.shape[:2], -1)
    full = np.dstack([padded[..., 0], chroma.repeat(down, 0).repeat(across, 1)])
    return np.dstack([luma, chroma]).astype(ycbcr.dtype).tobytes(), full[:height, :width]


def stack(pixels, axes, kind="ome", names=None, **options):
    """An OME-TIFF file, an ImageJ hyperstack or a file with tifffile's own description."""
    metadata = {
        "axes": axes,
        **({"Channel": {"Name": names}} if names else {}),
        **options.pop("metadata", {}),
    }
    options = {"photometric": "rgb" if axes[-1] == "S" else "minisblack", **options}
    tifffile.imwrite(
        file := io.BytesIO(), pixels, ome=kind == "ome", imagej=kind == "imagej", metadata=metadata, **options
    )
    return file.getvalue()


def faxed(bits, compression, tags=()):
    Image.fromarray(bits).save(file := io.BytesIO(), "TIFF", compression=compression, tiffinfo=dict(tags))
    return file.getvalue()
