"""The colour rule: a table of what streams show against what containers say, beside other readers."""

import functools
import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from image import dicoms, jpegs, peers
from image.editing import box, color_box, wrapped
from image.samples import assert_close, host, to_rgb
from image.slides import expected, pyramid, retagged
from PIL import Image
from pydicom import uid

from inbounds import image
from inbounds.plugins import pydicom as plugin

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom", "ignore:Dataset has no geotransform")

Y, X = np.mgrid[:32, :32]
CODED = np.dstack([90 + X, 100 + Y // 2, 170 - X // 2]).astype(np.uint8)
"""The components of every stream. They are smooth, so that subsampling and loss change them little."""
SHOWN = {"R": CODED, "Y": to_rgb(CODED)}
JFIF = jpegs.APP0, b"JFIF\0\1\1\0\0\1\0\1\0\0"


def jpeg(*segments, subsampling=0, names=b"\1\2\3", lossless=False):
    if lossless:
        data = bytes(imagecodecs.jpeg8_encode(CODED, lossless=True, colorspace="RGB", outcolorspace="RGB"))
    else:
        coded = Image.frombytes("YCbCr", (32, 32), CODED.tobytes())
        coded.save(file := io.BytesIO(), "JPEG", quality=98, subsampling=subsampling)
        data = file.getvalue()
    data = jpegs.without(data, jpegs.APP0, jpegs.APP14)
    for c, name in enumerate(names):
        data = jpegs.patched(data, 0xC3 if lossless else 0xC0, 10 + 3 * c, [name])
        data = jpegs.patched(data, jpegs.SOS, 5 + 2 * c, [name])
    own, rest = jpegs.split(data)
    return jpegs.joined([*segments, *own], rest)


def subsampled(dx, dy):
    planes = [CODED[..., 0], CODED[::dy, ::dx, 1], CODED[::dy, ::dx, 2]]
    return peers.opj_compress(planes, "-n 3 -mct 0", sampling=[(1, 1), (dx, dy), (dx, dy)])


def plain(*boxes, mct=False):
    data = peers.part1(CODED, mct=mct)
    return wrapped(data, *boxes, brand=b"jp2 ") if boxes else data


# What the components are taken for: alone, in DICOM as RGB and as YBR_FULL, and in TIFF as RGB and as YCbCr.
TABLE = {
    "JPEG": (jpeg, "YRYRY"),
    "JPEG, JFIF": (lambda: jpeg(JFIF), "YYYRY"),
    "JPEG, Adobe YCbCr": (lambda: jpeg(jpegs.adobe(1)), "YYYRY"),
    "JPEG, Adobe RGB": (lambda: jpeg(jpegs.adobe(0)), "RRRRR"),
    "JPEG, named RGB": (lambda: jpeg(names=b"RGB"), "RRRRR"),
    "JPEG, named rgb": (lambda: jpeg(names=b"rgb"), "RRRRR"),
    "JPEG, named RGB, JFIF": (lambda: jpeg(JFIF, names=b"RGB"), "YRRRY"),
    "JPEG 4:2:0": (lambda: jpeg(subsampling=2), "YYYYY"),
    "JPEG 4:2:2, JFIF": (lambda: jpeg(JFIF, subsampling=1), "YYYYY"),
    "JPEG 4:2:0, Adobe RGB": (lambda: jpeg(jpegs.adobe(0), subsampling=2), "RRYRY"),
    "lossless JPEG": (lambda: jpeg(lossless=True), "RRYRY"),
    "lossless JPEG, JFIF": (lambda: jpeg(JFIF, lossless=True), "YRYRY"),
    "J2K": (plain, "RRYRY"),
    "J2K, transformed": (lambda: plain(mct=True), "RRRRR"),
    "J2K 4:2:2": (lambda: subsampled(2, 1), "YYYYY"),
    "J2K 4:2:0": (lambda: subsampled(2, 2), "YYYYY"),
    "J2K 4:1:1": (lambda: subsampled(4, 1), "YYYYY"),
    "J2K 4:2:0, sRGB": (lambda: wrapped(subsampled(2, 2), brand=b"jp2 "), "YYYYY"),
    "J2K, sRGB": (lambda: plain(color_box(16)), "RRYRY"),
    "J2K, sYCC": (lambda: plain(color_box(18)), "YYYYY"),
    "J2K, sYCC then sRGB": (lambda: plain(color_box(18), color_box(16)), "YYYYY"),
    "J2K, sRGB then sYCC": (lambda: plain(color_box(16), color_box(18)), "RRYRY"),
    "J2K, a vendor's then sYCC": (lambda: plain(box(b"colr", b"\4" + bytes(18)), color_box(18)), "YYYYY"),
}


@functools.cache
def stream(name):
    return TABLE[name][0]()


def in_tiff(name, photometric, **options):
    data = stream(name)
    if "JPEG" not in name:
        made = pyramid([CODED], options.pop("compression", 34712), lambda _: data, (32, 32), **options)
    else:
        sampling = (2, 2) if "4:2:0" in name else (2, 1) if "4:2:2" in name else (1, 1)
        made = pyramid([CODED], 7, lambda _: data, (32, 32), subsampling=sampling)
    return retagged(made, PhotometricInterpretation=photometric)


def in_dicom(name, label):
    syntax = uid.JPEGLossless if "lossless" in name else uid.JPEGBaseline8Bit
    syntax = syntax if "JPEG" in name else uid.JPEG2000
    return dicoms.dicom(CODED[None], syntax, 8, [stream(name)], PhotometricInterpretation=label)


def taken_for(pixels):
    pixels = host(pixels).squeeze()[..., :3].astype(int)
    return next((letter for letter, shown in SHOWN.items() if abs(pixels - shown).max() <= 6), "?")


@pytest.mark.parametrize("name", TABLE)
def test_every_reader_follows_the_table(device, name):
    found = [image.decode(stream(name), device)]
    found += [image.read_dicom(in_dicom(name, label), device).numpy() for label in ("RGB", "YBR_FULL")]
    found += [image.open_tiff(in_tiff(name, tag)).read_region(device=device) for tag in (2, 6)]
    assert "".join(map(taken_for, found)) == TABLE[name][1]
    assert image.info(stream(name)).photometric == image.open_tiff(in_tiff(name, 6)).photometric == "RGB"


@pytest.mark.parametrize("name", TABLE)
def test_the_pydicom_plug_in_follows_the_table(name):
    plugin.enable()
    try:
        found = [dicoms.through("inbounds", in_dicom(name, label)) for label in ("RGB", "YBR_FULL")]
    finally:
        plugin.disable()
    assert "".join(map(taken_for, found)) == TABLE[name][1][1:3]


@pytest.mark.parametrize("name", ["JPEG, JFIF", "JPEG, Adobe RGB", "J2K", "J2K 4:2:0", "J2K, transformed"])
def test_color_overrules_it_in_every_reader(name):
    for color, letter in ("rgb", "R"), ("ycbcr", "R" if "transformed" in name else "Y"):
        found = [image.decode(stream(name), color=color)]
        found += [image.read_dicom(in_dicom(name, each), color=color).numpy() for each in ("RGB", "YBR_FULL")]
        found += [image.open_tiff(in_tiff(name, 2), color=color).read_region()]
        found += [image.open_tiff(in_tiff(name, 6)).read_region(color=color)]
        assert "".join(map(taken_for, found)) == 5 * letter


def column(names, number):
    return {name: TABLE[name][1][number] for name in names}


def test_libjpeg_and_openjpeg_agree_on_files_alone():
    names = [name for name in TABLE if name.startswith("JPEG") and "rgb" not in name]
    assert {name: taken_for(jpegs.libjpeg(stream(name))) for name in names} == column(names, 0)
    names = [name for name in TABLE if name.startswith("J2K") and "4:1:1" not in name]
    assert {name: taken_for(peers.openjpeg(stream(name))) for name in names} == column(names, 0)


def test_pydicom_agrees():
    names = ["JPEG", "JPEG, JFIF", "JPEG, named RGB", "JPEG 4:2:2, JFIF", "J2K"]
    for number, label in (1, "RGB"), (2, "YBR_FULL"):
        found = {name: taken_for(dicoms.through("pylibjpeg", in_dicom(name, label))) for name in names}
        assert found == column(names, number)
    assert taken_for(dicoms.through("pylibjpeg", in_dicom("J2K 4:2:2", "RGB"))) == "Y"


def with_gdal(path):
    with pytest.importorskip("rasterio").open(path) as opened:
        return np.moveaxis(opened.read(), 0, -1)


def with_openslide(path):
    with pytest.importorskip("openslide").OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, (32, 32)))


@pytest.mark.parametrize("read", [with_gdal, with_openslide, tifffile.imread])
def test_other_tiff_readers_agree(read, tmp_path):
    """tifffile alone lets a JFIF segment outrank an RGB tag."""
    as_rgb = ["JPEG", "JPEG, Adobe YCbCr", "JPEG, named RGB"] + ["JPEG, JFIF"] * (read is not tifffile.imread)
    as_ycbcr = ["JPEG", "JPEG, JFIF", "JPEG, named RGB, JFIF", "JPEG 4:2:0", "JPEG 4:2:2, JFIF"]
    for number, tag, names in (3, 2, as_rgb), (4, 6, as_ycbcr):
        for name in names:
            (path := tmp_path / f"{tag} {names.index(name)}.tif").write_bytes(in_tiff(name, tag))
            assert taken_for(read(path)) == TABLE[name][1][number], (name, tag)


def test_33003_is_ycbcr_only_in_aperio_s_files(tmp_path):
    (path := tmp_path / "a.svs").write_bytes(in_tiff("J2K", 2, compression=33003, description="Aperio Image"))
    other = in_tiff("J2K", 2, compression=33003, software="OME Bio-Formats")
    assert_close(image.open_tiff(other).read_region(), expected(other))
    assert taken_for(image.open_tiff(other).read_region()) == "R"
    assert taken_for(image.open_tiff(path.read_bytes()).read_region()) == "Y"
    assert taken_for(with_openslide(path)) == "Y"


@pytest.mark.parametrize(("tag", "photometric"), [(1, "bands"), (8, "CIELab")])
def test_three_bands_that_are_not_colour(tag, photometric):
    for name in "JPEG", "JPEG, JFIF", "J2K", "J2K, transformed":
        slide = image.open_tiff(in_tiff(name, tag))
        assert (taken_for(slide.read_region()), slide.photometric) == ("R", photometric)


@pytest.mark.parametrize("predictor", [0, 1])
@pytest.mark.parametrize("factors", [(2, 2), (4, 1)])
def test_a_subsampled_rgb_jpeg_stays_rgb_when_it_is_transcoded(predictor, factors):
    writer = jpegs.Writer((20, 20), [factors, (1, 1), (1, 1)], predictor=predictor, shares_tables=True)
    own, rest = jpegs.split(writer.file())
    source = jpegs.joined([jpegs.adobe(0), *own], rest)
    assert_close(image.decode(image.transcode(source, "htj2k")), image.decode(source, color="rgb"))


def test_recoding_keeps_subsampled_chroma_ycbcr():
    source = stream("J2K 4:2:0, sRGB")
    assert_close(image.decode(image.transcode(source, "htj2k")), image.decode(source))


def test_what_decode_gives_is_named():
    grey, four = peers.part1(CODED[..., 0]), peers.part1(np.dstack([CODED, X.astype(np.uint8)]), mct=False)
    five = peers.part1(np.dstack([CODED, CODED[..., :2]]), mct=False)
    files = grey, four, wrapped(four, color_box(12)), plain(color_box(14)), five
    assert [image.info(data).photometric for data in files] == ["grey", "RGB", "CMYK", "CIELab", "bands"]


def lossless_tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, tile=(16, 16), compression="jpeg2000", **options)
    return file.getvalue()


def assert_with_margins(slide, whole, device):
    """`fill` is a value of the result, so it is not converted."""
    assert slide.levels[0].shape == whole.shape and slide.levels[0].dtype == whole.dtype
    padded = np.pad(whole, [(2, 3), (1, 4), (0, 0)][: whole.ndim], constant_values=9)
    found = slide.read_regions([(5, 7, 30, 20), (-2, -1, 35, 36)], device=device, fill=9)
    assert_close(found[0], whole[5:30, 7:20], 1)
    assert_close(found[1], padded, 1)


def test_ycbcr_in_separate_planes(device):
    data = lossless_tiff(np.moveaxis(CODED, 2, 0), photometric="rgb", planarconfig="separate")
    assert_close(image.open_tiff(data).read_region(device=device, color="ycbcr"), SHOWN["Y"], 1)
    data = retagged(data, PhotometricInterpretation=6)
    assert_with_margins(image.open_tiff(data), SHOWN["Y"].astype(np.uint8), device)
    assert_close(image.open_tiff(data).read_region(device=device, color="rgb"), CODED)
    counts = list(tifffile.TiffFile(io.BytesIO(data)).pages[0].databytecounts)
    without_a_chroma_tile = image.open_tiff(retagged(data, TileByteCounts=[*counts[:4], 0, *counts[5:]]))
    assert (host(without_a_chroma_tile.read_region((0, 0, 16, 16), device=device, fill=7)) == 7).all()


def test_white_is_zero(device):
    data = lossless_tiff(CODED[..., 0], photometric="miniswhite")
    assert_with_margins(image.open_tiff(data), 255 - CODED[..., 0], device)
    stored = image.open_tiff(data, color="rgb")
    assert (image.open_tiff(data).photometric, stored.photometric) == ("grey", "WhiteIsZero")
    assert_close(stored.read_region(device=device), CODED[..., 0])
    deep = CODED[..., :2].astype(np.uint16) * 16
    data = lossless_tiff(deep, photometric="miniswhite", planarconfig="contig", extrasamples=[2])
    slide = image.open_tiff(retagged(data, BitsPerSample=(12, 12)))
    assert_close(slide.read_region(device=device), np.dstack([4095 - deep[..., 0], deep[..., 1]]))


@pytest.mark.parametrize("scale", [257, 1])
def test_a_palette(device, scale):
    palette = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
    data = lossless_tiff(CODED[..., 0], photometric="palette", colormap=palette.T.astype(np.uint16) * scale)
    assert_with_margins(image.open_tiff(data), palette[CODED[..., 0]], device)
    assert_close(image.open_tiff(data).read_region(device=device, color="rgb"), CODED[..., 0])
    assert [image.open_tiff(data, color=each).photometric for each in (None, "rgb")] == ["RGB", "palette"]
    empty = image.open_tiff(retagged(data, TileByteCounts=[0] * 4))
    assert (host(empty.read_region(device=device)) == palette[0]).all()


def test_libtiff_agrees_on_white_is_zero():
    tifffile.imwrite(file := io.BytesIO(), CODED[..., 0], compression="jpeg", photometric="miniswhite")
    assert_close(image.open_tiff(file).read_region(), np.asarray(Image.open(file)))
