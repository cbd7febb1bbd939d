"""A new compression is one module and one registry row, and a new container is one `TiledImage`."""

import io
import struct

import numpy as np
import pytest
import tifffile
from image.peers import htj2k
from image.samples import assert_close, host, picture
from image.slides import random_regions, retagged

from inbounds import image
from inbounds.image.containers.tiled import TiledImage, TileFormat
from inbounds.image.core import registry
from inbounds.image.core.registry import Codec
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.source import MemorySource

INVERTED = Codec(
    "inverted",
    "Inverted",
    "image.toy_compression:InvertedDecoder",
    tiff_compressions=(60001,),
    tiff_predictors=(2,),
    transfer_syntaxes=("1.2.840.10008.1.2.5",),
    has_floats=True,
)
PIXELS = picture(0, (41, 50, 3))
FLOATS = PIXELS / np.float32(7)


@pytest.fixture(autouse=True)
def with_toy(monkeypatch):
    monkeypatch.setattr(registry, "CODECS", (*registry.CODECS, INVERTED))


def inverted_tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, metadata=None, **options)
    data = np.frombuffer(file.getvalue(), np.uint8).copy()
    page = tifffile.TiffFile(io.BytesIO(data)).pages[0]
    for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        data[offset : offset + length] ^= 255
    return retagged(data.tobytes(), Compression=60001)


@pytest.mark.parametrize("pixels", [PIXELS, FLOATS], ids=["uint8", "float32"])
@pytest.mark.parametrize(
    "layout",
    [{"tile": (16, 32)}, {"rowsperstrip": 16, "byteorder": ">"}, {"tile": (16, 16), "planarconfig": 2}],
    ids=["tiles", "strips", "planes"],
)
def test_regions_of_a_tiff_with_a_headerless_compression(device, pixels, layout):
    stored = np.moveaxis(pixels, 2, 0) if "planarconfig" in layout else pixels
    slide = image.open_tiff(inverted_tiff(stored, photometric="rgb", **layout))
    assert (slide.levels[0].dtype, slide.levels[0].compression) == (pixels.dtype, 60001)
    regions = [(0, 0, 41, 50), *random_regions(0, pixels.shape, 6).tolist()]
    for (y0, x0, y1, x1), found in zip(regions, slide.read_regions(regions, 0, device), strict=True):
        np.testing.assert_array_equal(host(found), pixels[y0:y1, x0:x1], strict=True)


def test_a_codec_gets_the_predictors_that_its_row_lists(device):
    pixels = picture(0, (32, 48, 3)).astype(np.uint16) * 257
    differences = np.diff(pixels, axis=1, prepend=np.uint16(0))
    # tifffile writes a Predictor tag only with a compression, so another tag is given its number.
    data = inverted_tiff(differences, photometric="rgb", rowsperstrip=16, extratags=[(316, 3, 1, 2, False)])
    data = data.replace(struct.pack("<2HI", 316, 3, 1), struct.pack("<2HI", 317, 3, 1))
    found = image.open_tiff(data).read_region(device=device)
    np.testing.assert_array_equal(host(found), pixels, strict=True)
    for tags, name in [({"Predictor": 3}, "FLOATINGPOINT"), ({"Compression": 34712}, "HORIZONTAL")]:
        with pytest.raises(image.DecodeError, match=f"unsupported: .*has a predictor, {name}"):
            image.open_tiff(retagged(data, **tags)).read_region()


def test_float_backgrounds_and_bad_tiles(device):
    data = inverted_tiff(FLOATS[..., 0], tile=(32, 32), extratags=[(42113, 2, 0, "nan", False)])
    slide = image.open_tiff(retagged(data, TileByteCounts=[4096, 0, 4096, 4000]))
    expected = FLOATS[:32, :, 0].copy()
    expected[:, 32:] = np.nan
    np.testing.assert_array_equal(host(slide.read_region((0, 0, 32, 50), 0, device)), expected)
    assert host(slide.read_region((-1, 0, 1, 1), 0, device, fill=-0.5)).tolist() == [[-0.5], [expected[0, 0]]]
    with pytest.raises(image.DecodeError, match="row 1, column 1 of level 0: the tile has too few bytes"):
        slide.read_region(device=device)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"Compression": 34925}, "not JPEG, JPEG 2000, .* or Inverted"),
        ({"Compression": 34712}, "not integers"),
        ({"BitsPerSample": 24}, "packed"),
        ({"PhotometricInterpretation": 0}, "cannot be converted"),
    ],
    ids=str,
)
def test_what_a_codec_cannot_hold_is_refused_by_name(tags, cause):
    with pytest.raises(image.DecodeError, match=f"unsupported: .*{cause}"):
        image.open_tiff(retagged(inverted_tiff(FLOATS[..., 0]), **tags)).read_region()


def test_a_dicom_file_with_a_headerless_transfer_syntax(device):
    pytest.importorskip("pydicom")
    from image.dicoms import dicom, uid

    frames = np.stack([PIXELS, PIXELS[::-1]])
    data = dicom(frames, uid.RLELossless, streams=[(~frame).tobytes() for frame in frames])
    assert_close(image.read_dicom(data, device).numpy(), frames)


class Codestream(TiledImage):
    """A bare codestream as an image of one tile."""

    def __init__(self, data):
        self.source, info = MemorySource(data, "whole.j2c"), image.info(data)
        size = info.height, info.width
        self.levels = (image.SlideLevel(*size, info.channels, np.dtype("u1"), *size, 1, 0, 1, "RGB"),)

    def tile_format(self, level, page, color, partial):
        return TileFormat(StreamSpec("jpeg2000", dtype=np.dtype("u1")), self.levels[0].channels)

    def locate(self, level, page, tiles):
        return self.source, np.zeros_like(tiles), np.full_like(tiles, self.source.size)

    def close(self):
        self.source.close()


def test_a_slide_reads_any_tiled_image(device):
    with image.Slide(Codestream(htj2k(PIXELS))) as slide:
        padded = np.pad(PIXELS[30:, 9:20], [(0, 4), (0, 0), (0, 0)], constant_values=7)
        assert_close(slide.read_region((30, 9, 45, 20), 0, device, fill=7), padded)
    with pytest.raises(image.DecodeError, match=r"^whole\.j2c: truncated: the tile at row 0"):
        image.Slide(Codestream(htj2k(PIXELS)[:-99])).read_region()
