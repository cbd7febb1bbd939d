"""TIFF files with mutated directories are opened, and a window of each level is read."""

import functools
import io
import random
import re
import struct
from typing import NamedTuple

import numpy as np
import tifffile
from image import jpegs, peers, slides, tiffs
from image.container_fuzz.common import LIMITS, near_or_edge, some_of, with_changed_bytes
from image.samples import picture

from inbounds import image

GROUP = 16

_TAGS = (
    254,
    256,
    257,
    258,
    259,
    262,
    266,
    270,
    273,
    274,
    277,
    278,
    279,
    282,
    283,
    284,
    296,
    305,
    317,
    320,
    322,
)
_TAGS += (323, 324, 325, 330, 338, 339, 347, 513, 530, 532, 32997, 32998, 34665, 34675, 42113, 65420, 65421)
_TAGS += (292, 529, 33628, 33629, 34412, 50838, 50839)
_MEANINGFUL = {259: (*range(1, 9), 32773, 33003, 33004, 33005, 34712, 34892, 34933), 262: tuple(range(11))}
_MEANINGFUL |= {254: (1, 4, 5), 258: (1, 4, 12, 24, 33, 64), 317: (2, 3), 339: (1, 2, 3, 6), 530: (1, 2, 4)}
_NUMBERS = (b"0", b"1", b"2", b"-1", b"0,25", b"1e999", b"nan", b"99999", b"4294967296", b"", b"x")
_APERIO = "Aperio Image Library v12\r\n40x24 (16x16) J2K/YUV16 Q=70|AppMag = 20|MPP = 0.4990"


class _Entry(NamedTuple):
    code: int
    at: int
    values_at: int
    count: int
    size: int
    """The bytes of one value."""


class _Tiff(NamedTuple):
    data: bytes
    order: str
    word: int
    """The bytes of an offset or a count."""
    directories: list[tuple[int, int]]
    """The offset of each directory, and that of its link to the next."""
    entries: list[_Entry]


def _files():
    rgb, deep, tile = picture(0, (24, 40, 3)), picture(1, (24, 40), 16), (16, 16)
    levels, jpeg = [rgb, rgb[::2, ::2]], functools.partial(jpegs.pillow, quality=50)
    profile = {"iccprofile": bytes(16) + b"RGB ", "resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
    yield slides.pyramid(levels, 7, jpeg, tile, photometric="ycbcr", **profile)
    yield slides.pyramid([deep, deep[::2, ::2]], 34712, peers.htj2k, tile)
    yield _written([rgb], compression="jpeg", rowsperstrip=16, byteorder=">")
    yield _written([deep], compression="lzw", predictor=2, rowsperstrip=16, byteorder=">")
    yield _written([rgb / np.float32(7)], compression="zlib", predictor=3, tile=tile, photometric="rgb")
    yield _written([rgb], compression="packbits", tile=tile)
    yield _written([rgb[..., 0]] * 3, compression="jpeg", tile=tile, bigtiff=True, photometric="miniswhite")
    yield _written([rgb.transpose(2, 0, 1)], compression=34712, tile=tile, photometric="rgb", planarconfig=2)
    yield _written(levels, compression=33003, tile=tile, description=_APERIO)
    yield _written(
        [rgb[..., 0]], compression=34712, colormap=np.tile(np.arange(256, dtype="u2") * 257, (3, 1))
    )
    yield _written(
        [np.stack([deep] * 2)], compression=34712, ome=True, metadata={"axes": "ZYX", "PhysicalSizeX": 0.5}
    )
    yield _written([np.stack([rgb] * 2)], compression="jpeg", metadata={})
    yield _written(
        [rgb[..., 0]] * 2, compression="jpeg", description="ImageJ=1.53\nimages=2\nslices=2\nunit=um\n"
    )
    yield _written([rgb[:4, :4]])
    planes = deep.reshape(4, 20, 2, 6)
    yield _written([planes[:, :2]], ome=True, photometric="minisblack", metadata={"axes": "THYX"})
    yield tiffs.stack(planes, "TZYX", "imagej")
    yield slides.subsampled_planes(rgb, (2, 2), tile, peers.htj2k)[0]
    yield _written([deep] * 4, compression=34712, rowsperstrip=16)
    whole = jpeg(rgb[:16, :16])
    tables = whole[: whole.index(b"\xff\xc0")] + b"\xff\xd9"
    yield slides.pyramid([rgb], 7, lambda part: jpegs.without(jpeg(part), 0xDB), tile, jpegtables=tables)
    yield from _lossless_files(rgb, deep)


def _lossless_files(rgb, deep):
    layout = {"RowsPerStrip": 16, "FillOrder": 2, "Predictor": 2, "SampleFormat": 2, "BitsPerSample": 11}
    yield tiffs.built(deep.shape, [tiffs.packed(deep[:16], 11), tiffs.packed(deep[16:], 11)], ">", **layout)
    yield tiffs.built(deep.shape, [rgb.tobytes()], BitsPerSample=24, SampleFormat=3, Predictor=3)
    palette = {"BitsPerSample": 4, "PhotometricInterpretation": 3, "ColorMap": np.arange(48)}
    yield tiffs.built(deep.shape, [tiffs.packed(deep, 4)], **palette)
    colors = {"YCbCrCoefficients": [0.2, 0.7, 0.1], "ReferenceBlackWhite": [16.0, 235, 128, 240, 128, 240]}
    colors |= {"YCbCrSubSampling": (2, 2), "PhotometricInterpretation": 6}
    yield tiffs.built(rgb.shape, [tiffs.data_units(rgb, 2, 2)[0]], **colors)
    yield _written([rgb], compression="png", tile=(16, 16))
    yield tiffs.faxed(rgb[..., 0] > 120, "group4", {278: 16})
    yield tiffs.faxed(rgb[..., 0] > 120, "group3", {292: 1})
    cells, volume = np.stack([[deep[:8, :8]] * 2] * 3), {"volumetric": True, "photometric": "minisblack"}
    yield tiffs.stack(cells, "ZCYX", "imagej", truncate=True, metadata={"Labels": ["a", "b"] * 3})
    yield tiffs.stack(cells, "ZCYX", "shaped", truncate=True)
    yield _written([cells], ome=True, metadata={"axes": "TCYX", "Channel": {"Name": ["a", "b"]}})
    yield _written([cells[:, 0]], compression="packbits", tile=(2, 16, 16), **volume)
    yield _written([cells[:, 0]], rowsperstrip=4, **volume)
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for step in 1, 2:
            pixels, options = rgb[::step, ::step], {"tile": (16, 16), "metadata": None}
            writer.write(pixels, subfiletype=step - 1, extratags=[(42113, 2, 0, "7", False)], **options)
            writer.write(pixels[..., 0] > 120, subfiletype=step + 3, photometric="mask", **options)
    yield file.getvalue()


def _written(pages, byteorder="<", bigtiff=False, ome=False, metadata=None, **options):
    with tifffile.TiffWriter(file := io.BytesIO(), byteorder=byteorder, bigtiff=bigtiff, ome=ome) as writer:
        for pixels in pages:
            writer.write(pixels, metadata=metadata, **options)
    return re.sub(
        rb"(?<=urn:uuid:)[-0-9a-f]{36}", b"0" * 36, file.getvalue()
    )  # It would differ between runs.


def _parsed(data):
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        pages, layout = (
            [each.aspage() for page in tiff.pages for each in (page, *(page.pages or ()))],
            tiff.tiff,
        )
        directories = [
            (page.offset, page.offset + layout.tagnosize + len(page.tags) * layout.tagsize) for page in pages
        ]
        entries = [
            _Entry(
                tag.code, tag.offset, tag.valueoffset, tag.count, struct.calcsize("=" + tag.dataformat[-1])
            )
            for page in pages
            for tag in page.tags
        ]
    return _Tiff(data, "little" if tiff.byteorder == "<" else "big", layout.offsetsize, directories, entries)


@functools.cache
def sound_files():
    return [_parsed(data) for data in _files()]


def _change(rng, tiff, data):
    def put(at, size, value=None):
        old = int.from_bytes(data[at : at + size], tiff.order)
        value = near_or_edge(rng, old, 8 * size) if value is None else value % (1 << 8 * size)
        data[at : at + size] = value.to_bytes(size, tiff.order)

    entry, (start, link), word = rng.choice(tiff.entries), rng.choice(tiff.directories), tiff.word
    count_at, offset_at, directory = entry.at + 4, entry.at + 4 + word, rng.choice(tiff.directories)[0]
    texts = [each for each in tiff.entries if each.code in (270, 42113) and each.count > word]
    match rng.randrange(16):
        case 0 | 1:
            put(entry.at, 2, rng.choice(_TAGS))
        case 2:
            put(entry.at + 2, 2, rng.randrange(20))
        case 3 | 4:
            put(count_at, word)
        case 5:
            put(offset_at, word, rng.choice((None, len(data) - 2, rng.choice(tiff.entries).values_at)))
        case 6:
            put(rng.choice((link, link, word)), word, rng.choice((None, directory, directory)))
        case 7:
            put(start, 2 if word == 4 else 8)
        case 8 | 9 if texts:
            entry = rng.choice(texts)
            text = tiff.data[entry.values_at :][: entry.count]
            number = rng.choice(list(re.finditer(rb"(?<![\w./-])[\d.]+", text)))
            text = text[: number.start()] + rng.choice(_NUMBERS) + text[number.end() :]
            put(entry.at + 4, word, len(text))
            put(entry.at + 4 + word, word, len(data))
            data += text
        case 10:  # Dimensions that agree with each other get further than one that is wrong alone.
            side = near_or_edge(rng, 32, 32)
            for each in tiff.entries:
                if each.code in (256, 257, 278, 322, 323) and start < each.at < link:
                    put(each.values_at, each.size, side)
        case _:
            known = (directory,) if entry.code == 330 else _MEANINGFUL.get(entry.code, ())
            put(
                entry.values_at + entry.size * rng.randrange(entry.count),
                entry.size,
                rng.choice((None, *known)),
            )


def case(seed):
    """A file, and the generator that goes on to choose how it is read."""
    rng = random.Random(seed)
    tiff = rng.choice(sound_files())
    data = bytearray(tiff.data)
    for _ in range(rng.choice((1, 1, 1, 2, 2, 3))):
        _change(rng, tiff, data)
    return with_changed_bytes(rng, data) if rng.random() < 0.15 else bytes(data), rng


def check(seeds, folder):
    return [read(*case(seed), folder) for seed in seeds]


def read(data, rng, folder):
    if rng.random() < 0.2:
        (folder / "a.tif").write_bytes(data)
        data = folder / "a.tif"
    try:
        slide = image.open_tiff(data, limits=LIMITS, **some_of(rng, color=["rgb", "ycbcr"], partial=[True]))
        if len(slide.series) > 1 and rng.random() < 0.3:
            slide.close()
            slide = image.open_tiff(data, len(slide.series) - 1, limits=LIMITS)
    except image.DecodeError as error:
        return f"not opened: {error.kind}"
    with slide:
        number = rng.randrange(len(slide.levels))
        level, options = slide.levels[number], some_of(rng, reduce=[1], partial=[True], fill=[0])
        height, width = min(level.height, 20), min(level.width, 20)
        top, left = rng.choice((0, level.height - height)), rng.choice((0, level.width - width))
        region = rng.choice((None, (top, left, top + height, left + width)))
        assert slide.mpp is None or 0 < slide.mpp < np.inf, "mpp is not a length"
        try:
            if slide.page_axes and rng.random() < 0.5:
                pages = slide.read_stack(region, number, **options)
                assert pages.shape[: len(slide.page_axes)] == (*slide.page_axes.values(),), "pages are lost"
            if len(slide.series) > 1 and slide.mask:
                slide.mask.read_region(region, number, partial=options.get("partial"))
            pixels = slide.read_region(region, number, page=rng.choice((0, -1)), **options)
        except image.DecodeError as error:
            return f"not read: {error.kind}"
    shape = (height, width, *level.shape[2:]) if region else level.shape
    assert pixels.dtype == level.dtype and ("reduce" in options or pixels.shape == shape), (
        "the shape is wrong"
    )
    return "pixels"
