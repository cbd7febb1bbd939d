"""`encode` and `decode` keep what their outputs can hold, and refuse or list the rest."""

import io
import os
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import png
import pytest
import tifffile
from cli.trees import JPEG, PIXELS, plant
from image import editing, jpegs, pngs
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, PngImagePlugin

import inbounds as ib

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b"<x:xmpmeta>Caption</x:xmpmeta>"
GREY = PIXELS[..., 0].copy()


@pytest.fixture
def run(cli):
    return lambda line: cli(*line.split(), "--device", "cpu")


def saved(format, picture=PIXELS, **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def exif(orientation=6, **others):
    made = Image.Exif()
    made.update({0x112: orientation} | ({0x13B: others["artist"]} if others else {}))
    return made


def with_chunk(data, kind, body):
    return data[:33] + len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4) + data[33:]


def tiff(*pages, **options):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page in pages:
            writer.write(page, **options)
    return file.getvalue()


def described(format):
    common = {"icc_profile": PROFILE, "dpi": (300, 150)}
    if format == "TIFF":
        return saved(format, tiffinfo={274: 6, 700: XMP, 270: "A comment"}, **common)
    if format == "JPEG":
        return saved(format, exif=exif(), xmp=XMP, comment="A comment", **common)
    data = with_chunk(
        saved(format, exif=exif(), **common), b"zTXt", b"Comment\0\0" + zlib.compress(b"A comment")
    )
    return with_chunk(data, b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP)


def assert_described(name):
    with Image.open(name) as opened:
        assert (opened.info["icc_profile"], opened.getexif()[0x112], opened.info["xmp"]) == (PROFILE, 6, XMP)
        assert tuple(map(float, opened.info["dpi"])) == pytest.approx((300, 150), abs=0.02)
    assert b"A comment" in Path(name).read_bytes()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_metadata_passes_through_every_format(run, format):
    plant(".", {"source": described(format)})
    for coded in ("a.jph", "a.jp2", "a.jpg"):
        assert run(f"encode source -o {coded}").out == "encoded 1 file on cpu\n"
        assert (ib.image.info(coded).orientation, ib.image.info(coded).icc_profile) == (6, PROFILE)
        for name in ("a.png", "a.tif"):
            assert run(f"decode {coded} -o {name}").status == 0
            assert_described(name)
    assert_described("a.jpg")


def test_an_archived_file_decodes_with_its_sources_metadata(run):
    plant(".", {"a.jpg": described("JPEG")})
    assert [run(line).status for line in ("transcode a.jpg a.jph", "decode a.jph -o a.png")] == [0, 0]
    assert_described("a.png")


def test_segments_between_scans_and_aspect_ratios_are_kept(run):
    wide = JPEG[:13] + b"\0\0\2\0\1" + JPEG[18:-2] + b"\xff\xfe\0\x09Caption\xff\xe5\0\x07Maker" + JPEG[-2:]
    plant(".", {"a.jpg": wide})
    assert [run(line).status for line in ("encode a.jpg -o a.jph", "encode a.jph -o b.jpg")] == [0, 0]
    with Image.open("b.jpg") as opened:
        assert (opened.info["jfif_density"], opened.info["comment"], opened.app["APP5"]) == (
            (2, 1),
            b"Caption",
            b"Maker",
        )
    assert run("decode a.jph -o a.png").out.startswith(
        "decoded: a.jph: the output lacks its application segments\n"
    )
    with Image.open("a.png") as opened:
        assert (opened.info["aspect"], opened.info["Comment"]) == ((2, 1), "Caption")


def looped(data):
    first = int.from_bytes(data[4:8], "little")
    at = first + 2 + 12 * int.from_bytes(data[first : first + 2], "little")
    return data[:at] + data[4:8] + data[at + 4 :]


SEVERAL = {
    "unequal pages": lambda: tiff(GREY, GREY.T, metadata=None),
    "one directory": lambda: tiff(np.stack([GREY] * 5), truncate=True),
    "animation": lambda: saved("PNG", GREY, save_all=True, append_images=[Image.fromarray(~GREY)]),
    "two PNG files": lambda: 2 * saved("PNG", GREY),
    "two PGM files": lambda: saved("PPM", GREY) + b"P5 1 1 255\n\0",
    "two JPEG files": lambda: 2 * jpegs.pillow(GREY),
    "two codestreams": lambda: 2 * ib.image.encode(GREY, "htj2k"),
    "two boxes": lambda: (
        (file := ib.image.encode(GREY, "j2k", container="file")) + file[file.index(b"jp2c") - 4 :]
    ),
    "archived pair": lambda: ib.image.transcode(2 * jpegs.pillow(GREY), "htj2k"),
}


@pytest.mark.parametrize("kind", SEVERAL)
def test_further_pictures_are_dropped_only_on_request(run, kind):
    plant(".", {"a": (data := SEVERAL[kind]())})
    is_coded = data.startswith((b"\xff", b"\0", b"\x89PNG"))
    for line in ["encode a -o a.jph", "decode a -o a.png", "decode a -o a.npy"][: 3 if is_coded else 1]:
        result, output = run(line), line.split()[-1]
        assert (result.status, os.path.exists(output)) == (1, False)
        assert result.err.startswith("error: a: ") and "would be lost; --pixels-only" in result.err
        assert run(f"{line} --pixels-only").status == 0
    assert_array_equal(ib.image.decode("a.jph"), ib.image.decode(data) if is_coded else GREY)


def test_looping_pages_and_pipes_end(cli, run):
    plant(".", {"loop.tif": looped(tiff(GREY, subfiletype=1, metadata=None)), "a.jpg": JPEG})
    os.mkfifo("pipe.jpg")
    run("encode loop.tif a.jpg -o first -f jpeg")
    assert "a.jpg" in os.listdir("first")
    for line in ("encode {} -o out -f jpeg", "decode {} -o out -f npy", "transcode {} out/"):
        result = run(line.format("pipe.jpg a.jpg"))
        assert result.status == 1 and "1 of 2 files" in result.out and "pipe.jpg: Not a regular" in result.err
    assert "pipe.jpg: Not a regular" in cli("info", "pipe.jpg").err


def test_a_pipe_with_a_writer_is_read(run):
    reader, writer = os.pipe()
    os.write(writer, JPEG)
    os.close(writer)
    assert run(f"decode /dev/fd/{reader} -o a.npy").status == 0
    os.close(reader)
    assert_array_equal(np.load("a.npy"), ib.image.decode(JPEG))


def test_what_changes_the_look_is_refused_and_the_rest_is_listed(run):
    lab = editing.wrapped(ib.image.encode(PIXELS, "htj2k"), editing.color_box(14))
    plant(".", {"a.jpg": saved("JPEG", exif=exif(artist="Doe")), "lab.jph": lab, "b.pgm": b"P5 1 1 100\n\0"})
    assert "its orientation would be lost" in run("encode a.jpg -o a.j2c").err
    assert "its colour space (CIELab) would be lost" in run("decode lab.jph -o a.png").err
    assert "its scale from 0 to 100 would be lost" in run("encode b.pgm -o b.jph").err
    assert "a.jpg: the output lacks its Exif\n" in run("decode a.jpg -o a.tif").out
    assert "a.jpg: the output lacks its orientation and its Exif\n" in run("decode a.jpg -o a.npy").out
    assert run("encode a.jpg -o b.jpg --pixels-only").status == 0
    assert Path("b.jpg").read_bytes() == ib.image.encode(ib.image.decode("a.jpg"), "jpeg")


def test_a_part_has_its_own_resolution_and_nothing_that_could_show_the_whole(run):
    plant(".", {"a.jpg": saved("JPEG", exif=exif(artist="Doe"), xmp=XMP, dpi=(300, 300))})
    run("transcode a.jpg a.jph")
    for name in ("a.jpg", "a.jph"):
        assert "lacks its Exif and its XMP" in run(f"decode {name} -o a.png --region 0,0,8,8 --reduce 1").out
        with Image.open("a.png") as opened:
            assert (dict(opened.getexif()), round(opened.info["dpi"][0])) == ({0x112: 6}, 150)


def test_a_gamma_and_chromaticities_become_a_profile(run):
    wide = struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)  # Adobe RGB's.
    linear = with_chunk(saved("PNG"), b"gAMA", (100_000).to_bytes(4))
    plant(".", {"a.png": linear, "b.png": with_chunk(saved("PNG"), b"cHRM", wide)})
    plant(".", {"c.png": with_chunk(saved("PNG"), b"gAMA", (45455).to_bytes(4))})
    assert run("encode a.png b.png c.png -o . -f htj2k").status == 0
    linear, wide = (ImageCms.ImageCmsProfile(io.BytesIO(ib.image.info(f"{n}.jph").icc_profile)) for n in "ab")
    shown = ImageCms.profileToProfile(Image.new("RGB", (1, 1), (128, 128, 0)), linear, io.BytesIO(PROFILE))
    assert shown.getpixel((0, 0)) == pytest.approx((188, 188, 0), abs=1)
    assert wide.profile.green_colorant[0] == pytest.approx((0.2053, 0.6257, 0.0609), abs=0.001)
    assert ib.image.info("c.jph").icc_profile is None


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_shallow_grey_comes_back_as_it_was(run, depth):
    samples = GREY[:, :35] % (1 << depth)
    png.from_array(samples.tolist(), f"L;{depth}").save("a.png")
    lines = "encode a.png -o a.jph", "decode a.jph -o b.png", "decode a.jph -o b.tif", "encode b.tif -o b.jph"
    assert [run(line).status for line in (*lines, "encode a.png -o a.jpg --quality 100")] == [0] * 5
    assert_array_equal(ib.image.decode("b.jph"), samples)
    for name, tolerance in (("b.png", 0), ("b.tif", 0), ("a.jpg", 2)):
        with Image.open(name) as opened:
            assert (
                np.abs(np.array(opened.convert("L"), int) - samples * (255 // (2**depth - 1))).max()
                <= tolerance
            )


def test_png_files_keep_their_transparency_and_name_what_is_left_out(run):
    shallow, samples = pngs.made(0, (9, 9), pngs.GREY, 2, interlaced=True, transparent=True)
    indexed, indices = pngs.made(0, (9, 9), pngs.PALETTE, 4, transparent=True)
    damaged = saved("PNG")[:-12] + pngs.chunk(b"tEXt", b"a\0b")[:-4] + bytes(4) + pngs.chunk(b"IEND")
    plant(".", {"a.png": shallow, "b.png": indexed, "c.png": damaged, "d.png": SEVERAL["animation"]()})
    assert "lacks a damaged 'tEXt' chunk" in run("encode a.png b.png c.png -o . -f htj2k").out
    assert_array_equal(ib.image.decode("a.jph"), np.dstack([samples, 3 * (samples != samples[-1, 0])]))
    assert_array_equal(ib.image.decode("b.jph"), imagecodecs.png_decode(indexed))
    assert "lacks its palette indices" in run("decode b.png -o b.tif").out
    assert_array_equal(tifffile.imread("b.tif"), imagecodecs.png_decode(indexed))
    assert "its palette would be lost" in run("decode b.png -o e.png --values stored").err
    assert "lacks its palette" in run("decode b.png -o b.npy --values stored").out
    assert_array_equal(np.load("b.npy"), indices[..., 0])
    assert "lacks the further frames" in run("decode d.png -o d.npy --frame 0").out
    assert "not inside" in run("decode d.png -o d.npy --region 0,0,999,999").err


def test_bits_that_sbit_calls_insignificant_are_kept(run):
    deep = GREY.astype(np.uint16) * 257
    plant(
        ".",
        {
            "a.png": with_chunk(saved("PNG"), b"sBIT", b"\5\6\5"),
            "b.png": with_chunk(saved("PNG", deep), b"sBIT", b"\x0c"),
        },
    )
    assert run("encode a.png b.png -o . -f htj2k").status == 0
    assert_array_equal(ib.image.decode("a.jph"), PIXELS)
    assert_array_equal(ib.image.decode("b.jph"), deep)


@pytest.mark.parametrize("bits", [3, 6, 12])
def test_white_stays_white_at_a_depth_that_png_lacks(run, bits):
    samples = np.arange(3 << bits, dtype=np.uint16).reshape(1, -1, 3) // 3
    plant(".", {"a.jph": ib.image.encode(samples, "htj2k", bits=bits, container="file")})
    assert [run(f"decode a.jph -o {name}").status for name in ("a.png", "a.tif", "b.png --pixels-only")] == [
        0
    ] * 3
    assert imagecodecs.png_decode(Path("a.png").read_bytes()).max() == (255 if bits < 8 else 65535)
    assert_array_equal(
        list(png.Reader(bytes=Path("a.png").read_bytes()).asDirect()[2]), samples.reshape(1, -1)
    )
    assert_array_equal(imagecodecs.png_decode(Path("b.png").read_bytes()), samples)
    assert tifffile.imread("a.tif").max() == (255 if bits < 8 else 4095)


@pytest.mark.parametrize(
    ("photometric", "extras"), [("rgb", (1,)), ("rgb", (0,)), ("rgb", (0, 2)), ("minisblack", (0, 0))]
)
def test_channels_keep_their_roles(run, photometric, extras):
    samples = np.dstack([PIXELS, ~PIXELS])[..., : len(extras) + (3 if photometric == "rgb" else 1)]
    plant(".", {"a.tif": tiff(samples, photometric=photometric, extrasamples=extras, planarconfig="contig")})
    assert [run(line).status for line in ("encode a.tif -o a.jph", "decode a.jph -o b.tif")] == [0, 0]
    with tifffile.TiffFile("b.tif") as file:
        assert (file.pages.first.photometric.name.lower(), file.pages.first.extrasamples) == (
            photometric,
            extras,
        )
        assert_array_equal(file.asarray(), samples)
    assert ("premultiplied" in run("decode a.jph -o a.png").err) == (1 in extras)


def test_georeferencing_passes_through_a_geojp2_box(run):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32629)
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 6e6, 0)), (34735, "H", 12, keys)]
    plant(".", {"a.tif": tiff(GREY, extratags=[*tags, (34737, "s", 0, "UTM|")])})
    assert "lacks" not in run("encode a.tif -o a.jp2").out + run("decode a.jp2 -o b.tif").out
    with tifffile.TiffFile("a.tif") as before, tifffile.TiffFile("b.tif") as after:
        assert after.geotiff_metadata == before.geotiff_metadata is not None
    assert "lacks its georeferencing" in run("decode a.jp2 -o b.tif --reduce 1").out


def test_an_archived_cmyk_file_has_its_sources_inks(run):
    plant(".", {"a.jpg": saved("JPEG", Image.new("CMYK", (16, 16), (0, 40, 80, 0)), quality=100)})
    assert "other programs may show a negative" in run("transcode a.jpg a.jph").out
    for name in ("a.jpg", "a.jph"):
        assert run(f"decode {name} -o a.tif").status == 0
        assert tuple(tifffile.imread("a.tif")[0, 0]) == (0, 40, 80, 0)


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_gdal_reads_our_georeferencing_and_we_read_gdals(run):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": rasterio.CRS.from_epsg(32633), "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    sources = {"a.tif": {}, "box.jp2": {"GMLJP2": "NO"}, "gml.jp2": {"GEOJP2": "NO"}}
    for name, options in sources.items():
        with rasterio.open(
            name, "w", height=40, width=36, count=1, dtype="uint8", **place, **options
        ) as file:
            file.write(GREY, 1)
    for line in ("encode a.tif -o a.jp2", "encode a.tif -o a.jph", "decode box.jp2 -o b.tif"):
        assert "georeferencing" not in run(line).out
        with rasterio.open(line.split()[-1]) as file:
            assert {"crs": file.crs, "transform": file.transform} == place
    for line in ("decode gml.jp2 -o c.tif", "encode gml.jp2 -o c.jph"):
        assert "its georeferencing (GMLJP2)" in run(line).out


@pytest.mark.parametrize("coded", ["a.jph", "a.jpg"])
def test_text_tags_and_keywords_come_back_under_their_own_names(run, coded):
    texts = {
        42113: "255",
        42112: "<GDALMetadata>\n</GDALMetadata>",
        315: "Doe",
        305: "Scan 1",
        270: "Note: one",
    }
    keywords = {"Title": "Dawn: \u5199", "Cr\xe9ateur": "Doe", "Comment": "TIFF StripOffsets: 8"}
    chunks = PngImagePlugin.PngInfo()
    for keyword, text in keywords.items():
        chunks.add_text(keyword, text)
    plant(".", {"a.tif": saved("TIFF", GREY, tiffinfo=texts), "a.png": saved("PNG", pnginfo=chunks)})
    assert "lacks its no-data value for GDAL\n" in run(f"encode a.tif -o {coded}").out
    assert "lacks" not in run(f"decode {coded} -o b.tif").out
    with Image.open("b.tif") as opened:
        assert {code: opened.tag_v2[code] for code in texts} == texts
    assert "lacks" not in run(f"encode a.png -o {coded}").out + run(f"decode {coded} -o b.png").out
    with Image.open("b.png") as opened:
        assert opened.text == keywords
    assert run(f"decode {coded} -o c.tif").status == 0
    assert_array_equal(tifffile.imread("c.tif"), ib.image.decode(coded))


def test_a_microscopes_calibration_is_kept_or_listed(run):
    tifffile.imwrite("a.tif", GREY, imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    assert "lacks its ImageJ description\n" in run("encode a.tif -o a.jph").out
    assert run("decode a.jph -o b.tif").status == 0
    assert ib.image.open_tiff(Path("b.tif").read_bytes()).mpp == pytest.approx(0.25, 1e-4)
    assert "lacks its resolution" in run("encode a.tif -o a.jpg").out

    tifffile.imwrite("a.ome.tif", GREY, metadata={"PhysicalSizeX": 0.5})
    assert "lacks" not in run("encode a.ome.tif -o a.jph").out
    assert [b'PhysicalSizeX="0.5"' in box.data for box in ib.image.info("a.jph").boxes] == [True]
    assert "lacks its XML\n" in run("decode a.jph -o b.tif").out


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("P", {}),
        ("YCbCr", {"compression": "tiff_lzw"}),
        ("YCbCr", {"compression": "jpeg"}),
        ("CMYK", {}),
        ("L", {"tiffinfo": {262: 0}}),
        ("1", {"tiffinfo": {262: 0}}),
    ],
    ids=str,
)
def test_every_ordinary_kind_of_tiff_is_encoded_as_it_looks(run, mode, options):
    plant(".", {"a.tif": saved("TIFF", Image.fromarray(PIXELS).convert(mode), **options)})
    assert run("encode a.tif -o a.jp2").out == "encoded 1 file on cpu\n"
    with Image.open("a.tif") as before, Image.open("a.jp2") as after:
        shown = [np.array(each.convert("RGB"), int) for each in (before, after)]
    if mode == "1":  # Pillow shows a white of one bit as 128.
        shown[1] = (shown[1] > 0) * 255
    assert np.abs(shown[0] - shown[1]).max() <= (mode == "YCbCr")


def test_a_cmyk_jpeg_is_encoded_with_the_inks_that_other_readers_expect(run):
    plant(".", {"a.jpg": saved("JPEG", Image.new("CMYK", (16, 16), (0, 40, 80, 0)), quality=100)})
    assert [run(line).status for line in ("encode a.jpg -o a.jph", "decode a.jph -o a.tif")] == [0, 0]
    for name in ("a.jph", "a.tif"):
        with Image.open(name) as opened:
            assert (opened.mode, opened.getpixel((0, 0))) == ("CMYK", (0, 40, 80, 0))
    assert "CMYK can be written only to a JPH or JP2 file" in run("encode a.jpg -o b.jpg").err


def test_a_depth_that_tiff_lacks_comes_back(run):
    plant(".", {"a.jph": ib.image.encode(GREY.astype(np.uint16) << 4, "htj2k", bits=12, container="file")})
    assert [run(line).status for line in ("decode a.jph -o a.tif", "encode a.tif -o b.jph")] == [0, 0]
    assert Path("b.jph").read_bytes() == Path("a.jph").read_bytes()


def test_tiffs_chromaticities_become_a_profile(run):
    for name, green in (("wide", (21, 100, 71, 100)), ("srgb", (3, 10, 6, 10))):
        primaries = (319, "2I", 6, (64, 100, 33, 100, *green, 15, 100, 6, 100))
        plant(".", {name: tiff(PIXELS, extratags=[(318, "2I", 2, (3127, 10**4, 329, 1000)), primaries])})
    assert run("encode wide srgb -o . -f htj2k").out == "encoded 2 files on cpu\n"
    wide = ImageCms.ImageCmsProfile(io.BytesIO(ib.image.info("wide.jph").icc_profile))
    assert wide.profile.green_colorant[0] == pytest.approx((0.2053, 0.6257, 0.0609), abs=0.001)
    assert ib.image.info("srgb.jph").icc_profile is None


def test_an_array_holds_what_decode_returns_and_what_it_lacks_is_listed(run):
    lab = editing.wrapped(ib.image.encode(PIXELS, "htj2k"), editing.color_box(14))
    plant(".", {"a.jpg": saved("JPEG", exif=exif(), icc_profile=PROFILE), "lab.jph": lab})
    lacks = {"a.jpg": "its colour profile and its orientation", "lab.jph": "its colour space (CIELab)"}
    for name, listed in lacks.items():
        assert run(f"decode {name} -o a.npy").out.startswith(f"decoded: {name}: the output lacks {listed}\n")
        assert_array_equal(np.load("a.npy"), ib.image.decode(name), strict=True)


def test_a_position_is_kept_unless_asked_otherwise_and_nothing_is_added(run):
    located = exif()
    located[0x8825] = {18: "Secret datum"}  # This is GPSMapDatum.
    plant(".", {"a.jpg": saved("JPEG", exif=located), "plain.jpg": JPEG})
    kept = ["encode a.jpg -o b.jph", "encode a.jpg -o b.jpg", "decode a.jpg -o b.png"]
    for line in [*kept, *(f"{each} --pixels-only" for each in kept), f"{kept[-1]} --region 0,0,8,8"]:
        assert run(line).status == 0
        assert (b"Secret datum" in Path(line.split()[3]).read_bytes()) == (line in kept)
    assert run("encode plain.jpg -o b.jph").status == 0
    assert Path("b.jph").read_bytes() == ib.image.encode(ib.image.decode(JPEG), "htj2k", container="file")


def test_an_orientation_that_only_xmp_holds_is_not_lost(run):
    plant(".", {"a.jpg": saved("JPEG", xmp=b'<x:xmpmeta><a tiff:Orientation="6"/></x:xmpmeta>')})
    assert "its orientation would be lost" in run("encode a.jpg -o a.j2c").err
    assert run("decode a.jpg -o a.png --region 0,0,8,8").status == 0
    with Image.open("a.png") as opened:
        assert opened.getexif()[0x112] == 6


@pytest.mark.parametrize("part", ["--reduce 1", "--region 0,0,8,8", "--layers 1"])
def test_a_part_of_a_jpeg_2000_file_keeps_comments_and_hides_no_second_image(run, part):
    stream = ib.image.encode(np.tile(PIXELS, (3, 3, 1)), "htj2k")
    at = stream.index(b"\xff\x90\0\x0a")
    unsized = stream[: at + 6] + bytes(4) + stream[at + 10 :]  # Its tile-part's end must be searched for.
    plant(".", {"a": stream[:at] + b"\xff\x64\0\x0b\0\1Caption" + unsized[at:], "b": unsized + stream})
    assert run(f"decode a -o a.png {part}").status == 0 and b"Caption" in Path("a.png").read_bytes()
    assert f"the {len(stream):,} bytes after its end" in run(f"decode b -o b.png {part}").err
