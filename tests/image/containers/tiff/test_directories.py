"""The series, levels and spacing that `open_tiff` finds, and what odd or bad files may cost."""

import io
import os
import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from image.peers import htj2k, opj_compress, part1
from image.samples import assert_close, host, picture
from image.slides import chained, pyramid, random_regions, retagged, subsampled_planes

from inbounds import image
from inbounds.image.containers import regions as region_reading
from inbounds.image.containers import windows

PIXELS = picture(1, (101, 150, 3))
SMALL = image.Limits(decoded_bytes=1 << 20)
REDUCED, STRIPS = {"subfiletype": 1}, {"tile": None}


def flat(height, width=None, value=0):
    return np.full((height, width or height), value, np.uint8)


def widths(data, series=0):
    return [level.width for level in image.open_tiff(data, series).levels]


def first_page(data):
    return tifffile.TiffFile(io.BytesIO(data)).pages[0]


@pytest.mark.parametrize("steps", [(1, 4, 16, 32), (1, 2, 4, 16, 32), (1, 8, 64), (1, 5, 7), (1, 16, 2, 4)])
@pytest.mark.parametrize("options", [{}, {"metadata": {}}], ids=["generic", "shaped"])
def test_no_level_is_lost(steps, options):
    shapes = [(-(-300 // step), 500 // step) for step in steps]
    data = chained(*((flat(*shape), options | (REDUCED if n else {})) for n, shape in enumerate(shapes)))
    assert widths(data) == sorted((width for _, width in shapes), reverse=True)
    assert widths(pyramid([flat(*shape) for shape in shapes], "jpeg", **options)) == widths(data)


@pytest.mark.parametrize(
    ("shapes", "downsamples"),
    [
        ([(320, 512), (192, 256), (128, 128), (64, 64)], [1, 2, 4, 8]),
        ([(1344, 2112), (704, 1088), (384, 576), (192, 320)], [1, 2, 4, 8]),
        ([(300, 1000), (128, 256)], [1, 4]),
        ([(384, 768), (128, 256)], [1, 3]),
    ],
)
def test_levels_that_are_padded_to_whole_tiles(shapes, downsamples):
    data = chained(
        *((flat(*shape), {"tile": (64, 64), "subfiletype": min(n, 1)}) for n, shape in enumerate(shapes))
    )
    assert [level.downsample for level in image.open_tiff(data).levels] == downsamples


@pytest.mark.parametrize(("tag", "orientation"), [(6, 6), (0, 1), (None, 1)])
def test_the_orientation_is_reported_but_not_applied(tag, orientation):
    slide = image.open_tiff(
        chained((flat(32, 64), {"extratags": [] if tag is None else [(274, "H", 1, tag)]}))
    )
    assert (slide.orientation, slide.read_region().shape) == (orientation, (32, 64))


def test_gdal_s_overviews_with_masks_between_them(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    form = {"width": 700, "height": 515, "count": 1, "dtype": "uint8", "compress": "JPEG", "tiled": True}
    form["transform"] = rasterio.Affine.scale(2, -2)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(tmp_path / "a.tif", "w", **form) as file:
        file.write(flat(515, 700, 80), 1)
        file.write_mask(True)
        file.build_overviews([2, 4, 16, 32])
    with image.open_tiff(tmp_path / "a.tif") as slide:
        assert [round(level.downsample) for level in slide.levels] == [1, 2, 4, 16, 31]
        assert_close(slide.read_region(level=-1), flat(17, 22, 80))


def test_other_pictures_are_not_levels():
    others = [(flat(50), REDUCED | STRIPS), (flat(20, 90), REDUCED), (flat(77), {})]
    data = chained((flat(256), {}), (flat(128), {}), (flat(32), {}), *others)
    assert [widths(data, n) for n in range(4)] == [[256, 128, 32], [50], [90], [77]]


def test_each_page_keeps_its_own_overview():
    data = chained((flat(64, 64, 10), {}), (flat(64, 64, 20), {}), (flat(32, 32, 20), REDUCED))
    slide = image.open_tiff(data)
    assert_close(slide.read_region(level=1, page=1), flat(32, 32, 20))
    with pytest.raises(image.DecodeError, match="page 0 of level 1 is not in this file"):
        slide.read_region(level=1)


def aperio(text, *others):
    described = {"description": f"Aperio Image Library\r\n256x256|AppMag = 40|{text}|Left = 25"}
    return chained((flat(256), described), *((pixels, described | options) for pixels, options in others))


def test_an_aperio_slide_without_a_thumbnail_keeps_its_levels():
    label = {"description": "Aperio Image Library\nlabel 40x40"} | STRIPS | REDUCED
    data = aperio("MPP = 0.5", (flat(64), {}), (flat(32), REDUCED), (flat(40), label))
    assert (widths(data), image.open_tiff(data).series) == ([256, 64, 32], ("Baseline", "Label"))
    assert image.open_tiff(data, "Label").mpp is None


@pytest.mark.parametrize(
    ("text", "mpp"), [("MPP = 0,2520", 0.252), ("MPP=.5", 0.5), ("MPP = 2.5e-1", 0.25), ("MPP = 0", None)]
)
def test_aperio_s_mpp(text, mpp):
    data = aperio(text, (flat(32), STRIPS))
    assert [image.open_tiff(data, name).mpp for name in (0, "Thumbnail")] == [mpp, mpp and 8 * mpp]


def test_each_ome_image_has_its_own_mpp():
    sizes = [(0.25, None), (0.02, "mm"), (None, None), (5000, "Å"), (1e-6, "m"), (3, "pixel")]
    with tifffile.TiffWriter(file := io.BytesIO(), ome=True) as writer:
        for size, unit in sizes:
            metadata = {"PhysicalSizeX": size, "PhysicalSizeXUnit": unit}
            writer.write(flat(32), compression="jpeg", metadata={k: v for k, v in metadata.items() if v})
    assert [image.open_tiff(file, n).mpp for n in range(6)] == pytest.approx([0.25, 20, None, 0.5, 1, None])


def test_imagej_s_unit():
    options = {"description": "ImageJ=1.54\nunit=micron\n", "resolution": (4, 4), "resolutionunit": 1}
    assert image.open_tiff(chained((flat(32), options))).mpp == 0.25


def test_ome_planes_and_levels_are_tifffile_s():
    planes = np.arange(12, dtype=np.uint8).reshape(2, 3, 2, 1, 1) + np.zeros((64, 48), np.uint8)
    options = {"compression": "jpeg2000", "tile": (32, 32), "photometric": "minisblack"}
    with tifffile.TiffWriter(file := io.BytesIO(), ome=True) as writer:
        writer.write(planes, subifds=1, metadata={"axes": "TZCYX", "Name": "cells"}, **options)
        writer.write(planes[..., ::4, ::4], **REDUCED, **options)
        writer.write(PIXELS, compression="jpeg2000", metadata={"Name": "label"})
    slide = image.open_tiff(file)
    assert slide.series == ("cells", "label") and [level.pages for level in slide.levels] == [12, 12]
    for level in range(2):
        found = [slide.read_region(level=level, page=page) for page in range(12)]
        file.seek(0)
        assert_close(np.stack(found), tifffile.imread(file, level=level).reshape(12, *found[0].shape))
    assert_close(image.open_tiff(file, "label").read_region(), PIXELS)


def ome(pixels, content, count=1):
    text = f"""<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="a"><Image><Pixels {pixels}
    DimensionOrder="XYZCT" SizeX="32" SizeY="32" PhysicalSizeX="2">{content}</Pixels></Image></OME>"""
    return chained(*((flat(32, 32, 8 * n), {"description": None if n else text}) for n in range(count)))


def test_ome_planes_in_another_order_or_another_file():
    shuffled = '<TiffData IFD="1" FirstZ="1"/><TiffData IFD="0" FirstC="1"/><TiffData IFD="2"/>'
    slide = image.open_tiff(ome('SizeZ="2" SizeC="2" SizeT="1"', shuffled, 3))
    assert [slide.read_region(page=page)[0, 0] for page in range(3)] == [16, 8, 0]
    slide = image.open_tiff(ome('SizeZ="2" SizeC="1" SizeT="1"', "<TiffData><UUID>b</UUID></TiffData>"))
    assert (slide.levels[0].pages, slide.mpp) == (1, 2)


def peak_of(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_planes_that_are_only_declared_cost_nothing():
    data = ome('SizeZ="5000" SizeC="1" SizeT="5000"', '<TiffData IFD="0" PlaneCount="25000000"/>')
    image.open_tiff(data)
    slide, peak = peak_of(lambda: image.open_tiff(data))
    assert peak < 1 << 20 and slide.levels[0].pages == 25_000_000
    assert_close(slide.read_region(), flat(32))
    with pytest.raises(image.DecodeError, match="not in this file"):
        slide.read_region(page=-1)
    planes = '<dimension c="9999" z="9999" ifd="0"/>'
    leica = f"<scn><collection><image><pixels>{planes}</pixels></image></collection></scn>"
    with pytest.raises(image.DecodeError, match="more planes than"):
        image.open_tiff(chained((flat(32), {"description": leica})))


def test_a_scanner_s_own_series():
    dimensions = (
        '<dimension sizeX="64" sizeY="64" r="0" ifd="1"/><dimension sizeX="20" sizeY="20" r="1" ifd="0"/>'
    )
    text = f'<scn><collection><image name="a"><pixels>{dimensions}</pixels></image></collection></scn>'
    data = chained((flat(20), {"description": text}), (flat(64), {}))
    assert (image.open_tiff(data).series, widths(data)) == (("a",), [64, 20])


@pytest.mark.parametrize("description", [None, "Aperio Image", '{"shape": [9, 48, 48]}', "<scn></scn>"])
@pytest.mark.parametrize("count", [1, 2, 120])
def test_a_loop_of_directories_ends(description, count):
    data = bytearray(chained(*((flat(48 - n % 2), {"description": description}) for n in range(count))))
    last = tifffile.TiffFile(io.BytesIO(data)).pages[-1].offset
    at = last + 2 + 12 * struct.unpack_from("<H", data, last)[0]
    data[at : at + 4] = data[4:8]
    slide = image.open_tiff(data)
    assert slide.levels[0].pages <= (count + 1) // 2
    assert_close(slide.read_region(), flat(48))


def with_link(data, page, target):
    """A copy of a file in which a directory has another link to the next."""
    start = tifffile.TiffFile(io.BytesIO(data)).pages[page].offset
    at = start + 2 + 12 * struct.unpack_from("<H", data, start)[0]
    return data[:at] + struct.pack("<I", target) + data[at + 4 :]


def test_a_lost_directory_is_an_error_unless_partial():
    stack = chained(*((flat(32, 32, 8 * n), {}) for n in range(4)))
    last = tifffile.TiffFile(io.BytesIO(stack)).pages[3]
    levels = pyramid([flat(64), flat(32), flat(16)], "jpeg")
    no_width = stack[: last.tags[256].offset] + b"\0\0" + stack[last.tags[256].offset + 2 :]
    for data, message, sizes in [
        (stack[: last.offset], "truncated: directory 3 starts beyond the end", [3]),
        (stack[: last.offset + 40], "truncated: directory 3 is cut short", [3]),
        (with_link(stack, 2, last.dataoffsets[0]), "damaged: directory 3 is not a directory", [3]),
        (no_width, "damaged: directory 3 has tiles but no size", [3]),
        (levels[: first_page(levels).subifds[1]], "truncated: SubIFD 1 of directory 0", [1, 1]),
    ]:
        with pytest.raises(image.DecodeError, match=f"{message}.*partial=True"):
            image.open_tiff(data)
        assert [level.pages for level in image.open_tiff(data, partial=True).levels] == sizes


@pytest.mark.parametrize("writer", [{}, {"bigtiff": True, "byteorder": ">"}, {"ome": True}], ids=str)
def test_the_directories_of_a_stack_are_not_all_parsed(monkeypatch, writer):
    planes = np.arange(40, dtype=np.uint8)[:, None, None] + flat(20, 40)
    tifffile.imwrite(file := io.BytesIO(), planes, compression="jpeg2000", tile=(16, 16), **writer)
    parsed, parse = [], tifffile.TiffPage.__init__
    monkeypatch.setattr(tifffile.TiffPage, "__init__", lambda *a, **k: parsed.append(1) or parse(*a, **k))
    slide = image.open_tiff(file)
    assert len(parsed) <= 2
    assert_close(np.stack([slide.read_region(page=page) for page in range(40)]), planes)


def test_pages_that_are_alike_keep_their_own_palettes():
    options = {"compression": "jpeg2000", "photometric": "palette"}
    data = chained(*((flat(32), {"colormap": np.full((3, 256), n, "u2"), **options}) for n in (1, 2, 3, 2)))
    assert [image.open_tiff(data).read_region(page=page)[0, 0, 0] for page in range(4)] == [1, 2, 3, 2]


@pytest.mark.parametrize("factors", [(2, 2), (1, 2), (2, 4), (1, 1)])
@pytest.mark.parametrize("pad", [True, False])
def test_subsampled_chroma_in_separate_planes(device, monkeypatch, factors, pad):
    data, planes = subsampled_planes(PIXELS, factors, (32, 48), htj2k, pad=pad)
    if factors == (1, 1):  # The tag may promise a subsampling that the planes do not have.
        data = retagged(data, YCbCrSubSampling=(2, 2))
    slide, regions = image.open_tiff(data, color="rgb"), random_regions(0, PIXELS.shape, 9)
    halved = host(slide.read_region(device=device, reduce=1))
    for large_tile in (1 << 20, 0):
        monkeypatch.setattr(windows, "_LARGE_TILE", large_tile)
        for (y0, x0, y1, x1), pixels in zip(regions, slide.read_regions(regions, 0, device), strict=True):
            assert_close(pixels, planes[y0:y1, x0:x1])
        assert_close(slide.read_region((10, 6, 101, 150), 0, device, reduce=1), halved[5:, 3:])
    full = image.open_tiff(subsampled_planes(planes, (1, 1), (32, 48), htj2k)[0])
    assert_close(image.open_tiff(data).read_region(device=device), full.read_region())


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}], ids=str)
@pytest.mark.parametrize("page", [0, 1])
def test_a_dimension_that_is_no_number_is_refused_before_it_is_multiplied(options, page):
    tifffile.imwrite(file := io.BytesIO(), np.stack([flat(8)] * 2), compression="jpeg", **options)
    with tifffile.TiffFile(io.BytesIO(data := file.getvalue())) as tiff:
        at, order = tiff.pages[page].tags["XResolution"].offset, tiff.byteorder
    data = retagged(data, page, ImageLength=1 << 26, RowsPerStrip=1)
    with pytest.raises(image.DecodeError, match=f"directory {page} has a dimension, in tag 32997"):
        image.open_tiff(data[:at] + struct.pack(f"{order}H", 32997) + data[at + 2 :])


def test_tags_that_share_their_bytes_are_not_read_without_end():
    entries = struct.pack("<HHII", 324, 4, 20_000, 8) * 4000
    data = b"II*\0" + struct.pack("<I", 80_008) + bytes(80_000) + struct.pack("<H", 4000) + entries + bytes(4)
    with pytest.raises(image.DecodeError, match="more bytes than the file has"):
        image.open_tiff(data)


def test_a_tag_of_any_type_or_count_gives_only_decode_errors():
    options = {"extratags": [(347, 7, 4, b"\xff\xd8\xff\xd9", False), (42113, 2, 0, "3", False)]}
    data = pyramid([PIXELS[:40, :50], PIXELS[:20, :25]], 7, imagecodecs.jpeg8_encode, **options)
    outcomes = set()
    for tag in first_page(data).tags:
        for kind, count in (1, 1), (2, 3), (3, 2), (4, 0), (5, 1), (8, 1), (11, 1), (12, 1), (16, 1), (7, 9):
            changed = data[: tag.offset + 2] + struct.pack("<HI", kind, count) + data[tag.offset + 8 :]
            for partial in False, True:
                try:
                    image.open_tiff(changed, partial=partial, limits=SMALL).read_region()
                    outcomes.add("pixels")
                except image.DecodeError as error:
                    outcomes.add(error.kind)
    assert outcomes >= {"pixels", "damaged", "unsupported"}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "a.tif")
    with pytest.raises(OSError, match="pipe"):
        image.open_tiff(tmp_path / "a.tif")


@pytest.mark.parametrize("is_shorter", [True, False])
def test_a_file_that_was_rewritten_is_an_error(tmp_path, is_shorter):
    (path := tmp_path / "a.tif").write_bytes(chained((flat(64, 64, 10), {})))
    os.utime(path, (0, 0))
    with image.open_tiff(path, partial=True) as by_path, open(path, "rb") as file:
        slides = by_path, image.open_tiff(file)
        path.write_bytes(b"" if is_shorter else chained((flat(64, 64, 11), {})))
        for slide in slides:
            with pytest.raises(OSError, match="changed"):
                slide.read_region()


def test_the_limit_holds_for_all_regions_together():
    slide = image.open_tiff(pyramid([PIXELS], 34712, htj2k), limits=image.Limits(decoded_bytes=3000))
    assert_close(slide.read_regions([(30, 45, 40, 55)] * 10)[9], PIXELS[30:40, 45:55])
    with pytest.raises(image.DecodeError, match="11 regions together are too large"):
        slide.read_regions([(30, 45, 40, 55)] * 11)


def test_wrong_byte_counts_cost_no_more_than_the_file():
    data = pyramid([PIXELS], 34712, htj2k, (16, 16))
    at, count = first_page(data).tags["TileByteCounts"], len(first_page(data).dataoffsets)
    with tifffile.TiffFile(file := io.BytesIO(data), mode="r+") as tiff:
        tiff.pages[0].tags[at.code].overwrite([2**31] * count, dtype=4)
    slide = image.open_tiff(file.getvalue() + bytes(4 << 20), limits=SMALL)
    slide.read_region()
    pixels, peak = peak_of(slide.read_region)
    assert_close(pixels, PIXELS)
    assert peak < 32 << 20
    overlaid = retagged(file.getvalue(), TileOffsets=first_page(data).dataoffsets[:1] * count)
    with pytest.raises(image.DecodeError, match="too much coded data"):
        image.open_tiff(overlaid + bytes(4 << 20), limits=SMALL).read_region()


def test_windows_of_a_huge_tile_cost_the_windows(device, monkeypatch):
    whole = np.tile(PIXELS[..., 0], (21, 14))[:2048, :2048] // 64 * 64
    slide = image.open_tiff(pyramid([whole], 34712, htj2k, (2048, 2048)))
    decoded, original = [], region_reading.decode_files

    def measuring(batch, *arguments, **options):
        decoded.append(int((batch.shapes["height"] * batch.shapes["width"]).sum()))
        original(batch, *arguments, **options)

    monkeypatch.setattr(region_reading, "decode_files", measuring)
    for regions in [(5, 9, 25, 39), (2000, 2001, 2048, 2011)], [(900, 900, 950, 950), (920, 910, 960, 950)]:
        for (y0, x0, y1, x1), pixels in zip(regions, slide.read_regions(regions, 0, device), strict=True):
            assert_close(pixels, whole[y0:y1, x0:x1])
    assert decoded == [20 * 30 + 48 * 10, 60 * 50]


class CountedFile(io.BytesIO):
    given = 0

    def read(self, size=-1):
        self.given += len(data := super().read(size))
        return data


def test_a_window_of_a_huge_tile_reads_little_of_it(device):
    whole = np.random.default_rng(0).integers(0, 256, (2048, 2048), np.uint8)
    file = CountedFile(pyramid([whole], 34712, htj2k, (2048, 2048)))
    slide = image.open_tiff(file, limits=SMALL)
    assert_close(slide.read_region((1000, 900, 1030, 940), 0, device), whole[1000:1030, 900:940])
    assert file.given < len(file.getvalue()) / 5
    file.truncate(1 << 20)
    with pytest.raises(OSError, match="changed"):
        slide.read_region((1000, 900, 1030, 940), 0, device, partial=True)


def ycbcr_420(tile):
    planes = [tile[..., 0], tile[::2, ::2, 1], tile[::2, ::2, 2]]
    return opj_compress(planes, "-n 3 -mct 0", sampling=[(1, 1), (2, 2), (2, 2)])


@pytest.mark.parametrize("kind", [(7, imagecodecs.jpeg8_encode), (33003, ycbcr_420), (34712, part1)])
@pytest.mark.parametrize("overhead", [-(1 << 30), 1 << 30], ids=["split", "joined"])
def test_windows_are_crops_of_whole_tiles(device, monkeypatch, kind, overhead):
    slide = image.open_tiff(pyramid([PIXELS], *kind, (64, 80)))
    regions = [each for each in random_regions(0, PIXELS.shape, 9, 5) if min(each[2:] - each[:2]) > 1]
    whole = [slide.read_regions(regions, 0, device, reduce=reduce, fill=1) for reduce in range(2)]
    monkeypatch.setattr(windows, "_LARGE_TILE", 0)
    monkeypatch.setattr(windows, "_WINDOW_OVERHEAD", overhead)
    for reduce in range(2):
        found = slide.read_regions(regions, 0, device, reduce=reduce, fill=1)
        for pixels, crop in zip(found, whole[reduce], strict=True):
            assert_close(pixels, host(crop))


def test_partial_gives_all_that_can_be_had(device):
    tiles = []

    def spoil(made):
        tiles.extend([made[0][: len(made[0]) // 2], bytes(99), htj2k(PIXELS[:9, :9]), *made[3:]])
        return tiles

    data = pyramid([PIXELS], 34712, part1, edit=spoil)
    data = data[: first_page(data).dataoffsets[12] + 5]
    whole = PIXELS.copy()
    whole[:32, :48], whole[:32, 48:144], whole[96:] = image.decode(tiles[0], partial=True), 7, 7
    assert_close(image.open_tiff(data).read_region(device=device, fill=7, partial=True), whole)
    slide = image.open_tiff(data, partial=True)
    assert_close(slide.read_regions([(0, 0, 101, 150)], 0, device, fill=7)[0], whole)
    with pytest.raises(image.DecodeError, match="row 0, column 0"):
        slide.read_region(partial=False)


def test_a_directory_that_lists_too_few_tiles():
    data = pyramid([PIXELS], 34712, htj2k)
    slide = image.open_tiff(retagged(data, TileOffsets=first_page(data).dataoffsets[:12]))
    with pytest.raises(image.DecodeError, match="16 tiles, but its directory lists fewer"):
        slide.read_region((0, 0, 1, 1))
    assert_close(slide.read_region(partial=True), np.pad(PIXELS[:96], [(0, 5), (0, 0), (0, 0)]))
