"""JPEG 2000 files as slides, and the georeferencing of those and of GeoTIFF files."""

import functools
import io
import random
import re
import struct

import numpy as np
import tifffile
from image import editing
from image.container_fuzz.common import LIMITS, near_or_edge, some_of, with_changed_bytes
from image.peers import htj2k, opj_compress
from image.samples import picture

from inbounds import image

GROUP = 50
_GEOJP2 = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_GML = b"""<?xml version="1.0" encoding="UTF-8"?><a xmlns:gml="http://www.opengis.net/gml"><gml:RectifiedGrid>
<gml:axisName>x</gml:axisName><gml:origin><gml:Point srsName="urn:ogc:def:crs:EPSG::3035">
<gml:pos>500010 5900010</gml:pos></gml:Point></gml:origin>
<gml:offsetVector>60 0</gml:offsetVector><gml:offsetVector>0 -60</gml:offsetVector></gml:RectifiedGrid></a>"""
_CODES = {
    1024: (1, 1, 1, 2, 3),
    1025: (1, 2),
    2048: (4326, 4807, 4269),
    2050: (6326, 6807),
    2051: (8901, 8903),
    2054: (9102, 9105, 9110),
    2056: (7019, 7035),
    3072: (32633, 26943, 2263),
    3074: (16033, 10433),
    3075: (*range(1, 29), 9815),
    3076: (9001, 9003),
    4096: (5703, 4979),
}
_NUMBERS = 0.0, 1.0, -90.0, 6378137.0, 1e308, 5e-324, float("nan"), float("inf")
_NODATA = "0", "-9999", "nan", "-inf", "1e999", "9" * 30, "1.#INF", "none"
_METADATA = '<GDALMetadata><Item sample="{}" role="scale">{}</Item></GDALMetadata>'


def _geotiff(rng):
    """A small TIFF file with any keys, whose values are mostly of the right kind."""
    entries = [
        (key, 0, 1, rng.choice((*codes, 32767, near_or_edge(rng, codes[0], 16))))
        for key, codes in _CODES.items()
    ]
    entries += [
        (key, 34736, 1, rng.randrange(9)) for key in (2055, 2057, 2058, 2059, 2061, *range(3077, 3097))
    ]
    entries += [(key, 34737, rng.randrange(60), rng.randrange(30)) for key in (1026, 2049, 3073)]
    entries = sorted(rng.sample([*entries, (2062, 34736, 7, 0)], rng.randrange(30)))
    keys = [1, 1, rng.randrange(2), len(entries), *(number for entry in entries for number in entry)]
    at = rng.randrange(len(keys))
    keys[at] = near_or_edge(rng, keys[at], 16)
    tags = [
        (34735, rng.choice("HHHHhd"), len(keys), [key % 32768 for key in keys]),
        (34737, "s", 0, 'GCS Name = a"|Datum = b|ESRI PE String = LOCAL_CS["c"]|'),
        (42112, "s", 0, _METADATA.format(*rng.choices(("0", "-1", "9" * 30, *_NODATA), k=2))),
        (42113, "s", 0, rng.choice(_NODATA)),
    ]
    for tag, count in (34736, 8), (33550, 3), (33922, 6), (34264, 16):
        if count := rng.choice((count, count, count, 0, 1)):
            tags.append((tag, "d", count, rng.choices(_NUMBERS, k=count)))
    tifffile.imwrite(
        file := io.BytesIO(), np.zeros((1, 1), rng.choice(("u1", "i8", "f2", "f4"))), extratags=tags
    )
    return file.getvalue()


@functools.cache
def _codestreams():
    pixels = picture(0, (40, 50, 3))
    return [
        htj2k(pixels, levels=2),
        htj2k(pixels[..., 0].copy(), levels=2, tile=(16, 16), tlm=True, tilepart=1),
        opj_compress(pixels, "-n 3 -t 32,24 -d 5,3 -r 9,3 -p RPCL -c [16,16] -PLT -TLM -TP R"),
        opj_compress(pixels, "-n 2 -t 20,20 -c [8,8] -PLT -SOP -EPH"),
    ]


def _with_changed_field(rng, data):
    """Change a number in one of the segments that say where the tiles and the packets are."""
    found = rng.choice(list(re.finditer(rb"\xff[\x51\x55\x58\x90]", data)))
    at = found.start() + rng.randrange(1, 2 + max(min(int.from_bytes(data[found.end() :][:2]), 60), 1))
    size = rng.choice((1, 1, 2, 4))
    return (
        data[:at]
        + near_or_edge(rng, int.from_bytes(data[at : at + size]), 8 * size).to_bytes(size)
        + data[at + size :]
    )


def case(seed):
    """A file, and the generator that goes on to choose how it is read."""
    rng = random.Random(seed)
    if (kind := rng.randrange(8)) < 2:
        return _geotiff(rng), rng
    data = sound = rng.choice(_codestreams())
    if kind == 2:
        box = editing.box(
            b"uuid", _GEOJP2 + rng.choice((with_changed_bytes(rng, _geotiff(rng)), _geotiff(rng)))
        )
        return editing.wrapped(data, before=box), rng
    if kind == 3:
        xml = editing.box(b"lbl ", b"gml.root-instance") + editing.box(b"xml ", with_changed_bytes(rng, _GML))
        resolution = editing.box(
            b"res ", editing.box(b"resc", struct.pack("10B", *rng.choices((0, 1, 127, 128), k=10)))
        )
        return editing.wrapped(data, resolution, after=editing.box(b"asoc", xml)), rng
    for _ in range(rng.choice((1, 1, 2, 3))):
        data = _with_changed_field(rng, data)
    data = (
        editing.wrapped(sound).replace(editing.box(b"jp2c", sound), editing.box(b"jp2c", data))
        if kind == 4
        else data
    )
    return with_changed_bytes(rng, data) if rng.random() < 0.3 else data, rng


def check(seeds, folder):
    return [read(*case(seed)) for seed in seeds]


def read(data, rng):
    try:
        slide = image.open_slide(data, limits=LIMITS, **some_of(rng, partial=[True]))
    except image.DecodeError as error:
        return f"not opened: {error.kind}"
    try:
        number = rng.randrange(len(slide.levels))
        assert slide.crs is None or isinstance(slide.crs, str)
        assert len(slide.level_transform(number) or range(6)) == 6
        assert slide.nodata is None or isinstance(slide.nodata, int | float | tuple)
        assert len(slide.scales) == len(slide.band_names) == slide.levels[0].channels
    except image.DecodeError as error:
        return f"not placed: {error.kind}"
    level = slide.levels[number]
    corners = np.array([(rng.randrange(level.height), rng.randrange(level.width)) for _ in range(3)])
    try:
        found = slide.read_regions(np.hstack([corners, corners + 12]), number, stack=True, fill=0)
    except image.DecodeError as error:
        return f"not read: {error.kind}"
    assert found.shape == (3, 12, 12, *level.shape[2:]) and found.dtype == level.dtype
    return "pixels"
