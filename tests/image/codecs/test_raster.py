"""What `RasterDecoder` makes of the header that a codec has parsed."""

import struct

import numpy as np
import pytest
from image.samples import host

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.raster import RasterChunk, RasterDecoder
from inbounds.image.core import registry
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.shape import OutputShape


@ib.kernel
def read_headers(headers: ib.Array, files: ib.Ragged):
    header, reader = headers[ib.global_id()], ByteReader(files[ib.global_id()])
    header.shape = OutputShape(
        reader.u8(4), reader.u8(5), reader.u8(6), bits=reader.u8(7), is_float=reader.u8(8) != 0
    )
    header.data_offset, header.flags = reader.u8(9), reader.u8(10)


@ib.kernel
def fill(chunk: RasterChunk):
    index = ib.global_id()
    header, pixels = chunk.headers[index], chunk.image(index)
    value = ByteReader(chunk.stream(index)).u16(header.data_offset) + header.flags
    for x in range(pixels.shape[1]):
        pixels[0, x, 0] = value + x


class RampDecoder(RasterDecoder):
    def read_headers(self, headers, files):
        read_headers.forall(len(files))(headers, files)

    def decode(self, chunk):
        fill.forall(len(chunk))(chunk.arrays)


def ramp(first, bits, is_float=False, shape=(1, 3, 1)):
    """A row of samples that rise from `first`, which is split between the flags and the data."""
    return b"RAMP" + struct.pack(">7B2xH", *shape, bits, is_float, 13, 5, first - 5)


@pytest.fixture(autouse=True)
def with_ramp(monkeypatch):
    row = registry.Codec("ramp", "Ramp", f"{__name__}:RampDecoder", signatures=(b"RAMP",))
    monkeypatch.setattr(registry, "CODECS", (*registry.CODECS, row))


def test_the_sample_type_follows_from_the_bits(device):
    cases = [(200, 8, "u1"), (4000, 12, "u2"), (60000, 16, "u2"), (60000, 33, "u8"), (60000, 32, "f4")]
    files = [ramp(first, bits, dtype == "f4") for first, bits, dtype in cases]
    for (first, _, dtype), found in zip(cases, image.decode_batch(files, device), strict=True):
        np.testing.assert_array_equal(host(found), np.array([first + np.arange(3)], dtype), strict=True)
    assert host(image.decode(files[2], device, region=(0, 1, 1, 3))).tolist() == [[60001, 60002]]


@pytest.mark.parametrize("read", [image.decode, image.info])
def test_an_impossible_header_is_refused_by_name(read):
    for shape in (0, 0, 1), (1, 0, 1), (1, 3, 0):
        with pytest.raises(image.DecodeError, match="damaged: the image has no height, no width or no"):
            read(ramp(9, 8, shape=shape))
    for bits, is_float in (0, False), (65, False), (24, True):
        with pytest.raises(image.DecodeError, match="unsupported: the samples are not integers of 1 to 64"):
            read(ramp(9, bits, is_float))
