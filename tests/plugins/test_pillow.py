import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from image.editing import as_signed, box, color_box, palette_boxes, wrapped
from image.peers import htj2k, openjph, part1
from image.samples import assert_close, picture, psnr

from inbounds import image

Image = pytest.importorskip("PIL.Image")

from inbounds.plugins import pillow  # noqa: E402

RGB = picture(0, (75, 101, 3))


@pytest.fixture(autouse=True)
def enabled():
    pillow.enable()
    yield
    pillow.disable()


def opened(data, **options):
    return Image.open(io.BytesIO(data), **options)


def saved(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "HTJ2K", **options)
    return file.getvalue()


def test_importing_changes_nothing():
    tables = "copy.deepcopy([Image.ID, list(Image.OPEN), list(Image.SAVE), Image.EXTENSION, Image.MIME])"
    code = f"""import copy; from PIL import Image; Image.init(); before = {tables}
from inbounds.plugins import pillow; assert {tables} == before
pillow.enable(); pillow.enable(); assert {tables} != before
pillow.disable(); assert {tables} == before"""
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}\n{code}"], check=True)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16", "I;16B"])
def test_every_mode_comes_back(device, mode, tmp_path):
    pillow.enable(device)
    is_deep = mode.startswith("I")
    pixels = picture(1, (33, 47) if is_deep or mode == "L" else (33, 47, len(mode)), 16 if is_deep else 8)
    stored = pixels.astype(">u2") if mode == "I;16B" else pixels
    Image.frombytes(mode, (47, 33), stored.tobytes()).save(path := tmp_path / "é 1.JPH")
    with Image.open(path) as found:
        assert (found.format, found.mode, found.size) == ("HTJ2K", mode[:4], (47, 33))
        assert_close(np.asarray(found), pixels)
    assert_close(np.asarray(Image.open(path, formats=["JPEG2000"])), pixels)


def test_the_extension_chooses_the_container(tmp_path):
    for name, container, mime in (("a.jph", "jph", "image/jph"), ("a.jhc", None, "image/jphc")):
        Image.fromarray(RGB).save(tmp_path / name)
        with Image.open(tmp_path / name) as found:
            assert (image.info(tmp_path / name).container, found.get_format_mimetype()) == (container, mime)
    assert_close(openjph((tmp_path / "a.jhc").read_bytes()), RGB)


def test_options_reach_the_encoder():
    data = saved(RGB, psnr=35, levels=2, container="raw", optimize=True)
    assert 35 <= psnr(np.asarray(opened(data)), RGB) <= 35.2
    assert (image.info(data).levels, image.info(data).container) == (2, None)


@pytest.mark.parametrize(
    ("shape", "bits", "signed"),
    [((20, 30), 12, False), ((20, 30), 5, False), ((20, 30), 16, True), ((20, 30, 3), 12, False)],
)
def test_other_depths_are_shifted_as_by_pillow(shape, bits, signed):
    pixels = picture(2, shape, bits, signed)
    pixels = pixels.clip(max=4087) if len(shape) == 3 else pixels  # Above that, Pillow wraps round to black.
    data = image.encode(pixels, "htj2k", bits=bits)
    ours, theirs = opened(data), opened(data, formats=["JPEG2000"])
    assert (ours.format, ours.mode) == ("HTJ2K", theirs.mode)
    assert_close(np.asarray(ours), np.asarray(theirs))


def test_white_stays_white():
    assert opened(htj2k(np.full((4, 4, 3), 65535, np.uint16))).getpixel((0, 0)) == (255, 255, 255)
    assert opened(as_signed(htj2k(np.full((4, 4), 255, np.uint8)))).getpixel((0, 0)) == 255


def test_palettes_and_inks():
    colours, indices = picture(3, (3, 256)), RGB[..., 0].copy()
    found = opened(wrapped(htj2k(indices), color_box(16), palette_boxes(colours, [7] * 3)))
    assert_close(np.asarray(found), colours.T[indices])

    inks = Image.frombytes("CMYK", (30, 20), picture(4, (20, 30, 4)).tobytes())
    assert opened(wrapped(htj2k(np.asarray(inks)), color_box(12))).tobytes() == inks.tobytes()
    exif = Image.Exif()
    exif[0x112] = 6
    inks.save(jpeg := io.BytesIO(), "JPEG", exif=exif)
    found = opened(image.transcode(jpeg.getvalue(), "htj2k"))
    assert (found.mode, found.getexif()[0x112]) == ("CMYK", 6)
    assert found.tobytes() == Image.open(jpeg).tobytes()


def test_only_htj2k_is_taken_from_pillow():
    def jp2(codestream):
        return wrapped(codestream, color_box(16), brand=b"jp2 ")

    assert opened(jp2(htj2k(RGB))).format == "HTJ2K"
    assert [opened(each).format for each in (part1(RGB), part1(RGB, codecformat="jp2"))] == ["JPEG2000"] * 2


def test_what_pillow_finds_in_the_headers_is_kept():
    resolution = box(b"res ", box(b"resc", bytes([0, 1, 0, 1, 0, 1, 0, 1, 4, 4])))
    found = opened(wrapped(htj2k(RGB), color_box(16), resolution))
    assert found.format == "HTJ2K" and found.info["dpi"] == (254, 254) and b"OpenJPH" in found.info["comment"]


@pytest.fixture
def photograph():
    """With every kind of metadata."""
    cms, exif = pytest.importorskip("PIL.ImageCms"), Image.Exif()
    exif[0x112] = 6
    profile = cms.ImageCmsProfile(cms.createProfile("sRGB")).tobytes()
    metadata = {"icc_profile": profile, "exif": exif, "xmp": b"<x:xmpmeta/>", "dpi": (300, 72)}
    Image.fromarray(RGB).save(file := io.BytesIO(), "JPEG", **metadata)
    return Image.open(file)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_saving_keeps_the_metadata(photograph, tmp_path, mode):
    asked = {name: photograph.info[name] for name in ("exif", "xmp")}
    (original := photograph.convert(mode)).save(path := tmp_path / "a.jph", tlm=True, **asked)
    with Image.open(path) as found, Image.open(path, formats=["JPEG2000"]) as theirs:
        for name in ("icc_profile", "exif", "xmp"):
            assert found.info[name] == photograph.info[name]
        assert found.info["dpi"] == theirs.info["dpi"] == (300, 72)
        assert found.tobytes() == theirs.tobytes() == original.tobytes()
    assert image.info(path).has_alpha == (mode == "RGBA")


@pytest.mark.parametrize("format", ["HTJ2K", "PNG"])
def test_private_metadata_is_written_only_when_asked_for(photograph, format):
    photograph.info["comment"] = b"taken at home"
    photograph.save(file := io.BytesIO(), format)
    assert not any(each in file.getvalue() for each in (photograph.info["exif"][6:], b"xmpmeta", b"at home"))
    assert Image.open(file).info["icc_profile"] == photograph.info["icc_profile"]


def test_no_frame_is_dropped_in_silence(tmp_path):
    first, second, path = Image.fromarray(RGB), Image.fromarray(~RGB), tmp_path / "a.jph"
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=[second])
    pages = Image.open(file)
    for source, options in [
        (first, {"append_images": [second]}),
        (first, {"append_images": iter([second]), "save_all": True}),
        (first, {"append_images": [second], "save_all": False}),
        (pages, {"save_all": True}),
    ]:
        with pytest.raises(OSError, match="cannot write several frames"):
            source.save(path, **options)
        assert not path.exists()
    pages.seek(1)
    with pytest.warns(UserWarning, match="only the current frame") as caught:
        pages.save(path)
    assert caught[0].filename == __file__
    assert_close(image.decode(path), ~RGB)
    first.save(path, save_all=True)
    assert_close(image.decode(path), RGB)


def test_a_lost_transparent_colour_is_reported():
    (keyed := Image.fromarray(RGB)).info["transparency"] = (0, 0, 0)
    with pytest.warns(UserWarning, match="transparent colour is left out"):
        keyed.save(io.BytesIO(), "HTJ2K")


def test_options_replace_the_metadata(photograph):
    (exif := Image.Exif())[0x112] = 3
    photograph.save(file := io.BytesIO(), "HTJ2K", exif=exif, icc_profile=None, dpi=(96.012, 101_600))
    found = Image.open(file)
    assert found.getexif()[0x112] == 3 and "icc_profile" not in found.info
    assert found.info["dpi"] == pytest.approx((96.012, 101_600))


def test_lost_metadata_is_reported(photograph, tmp_path):
    with pytest.warns(UserWarning, match="cannot keep icc_profile or exif or xmp") as caught:
        photograph.save(tmp_path / "a.jhc", exif=photograph.getexif(), xmp=photograph.info["xmp"])
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="icc_profile is left out: it is not one for mode L"):
        photograph.convert("L").save(tmp_path / "a.jph")
    assert image.info(tmp_path / "a.jph").icc_profile is None


def test_reductions():
    data = htj2k(RGB)
    drafted, reduced, thumbnail = opened(data), opened(data), opened(data)
    assert drafted.draft("RGB", (20, 15)) == ("RGB", (0, 0, 101 / 4, 75 / 4)) and drafted.size == (26, 19)
    reduced.reduce = 2
    reduced.load()
    for found in (drafted, reduced):
        assert_close(np.asarray(found), image.decode(data, reduce=2))
    thumbnail.thumbnail((20, 20))
    assert psnr(np.asarray(thumbnail), np.asarray(Image.fromarray(RGB).resize((20, 15)))) > 25


def test_it_behaves_as_any_image(tmp_path):
    (path := tmp_path / "a.jph").write_bytes(saved(RGB))
    found = Image.open(path)
    file = found.fp
    assert_close(np.asarray(pickle.loads(pickle.dumps(found))), RGB)
    assert file.closed
    found.putpixel((0, 0), (1, 2, 3))
    found.save(path)
    assert image.decode(path)[0, 0].tolist() == [1, 2, 3]
    with Image.open(path) as found:
        pass
    with pytest.raises(ValueError, match="closed before it was loaded"):
        found.load()


def test_errors_are_pillows_kind(monkeypatch, tmp_path):
    data = saved(RGB)
    with pytest.raises(OSError, match="truncated"):
        opened(data[:100])
    with pytest.raises(OSError, match="truncated") as caught:
        opened(data[:-500]).load()
    assert isinstance(caught.value.__cause__, image.DecodeError)
    with pytest.raises(OSError, match="no mode for 5 channels"):
        opened(image.encode(picture(5, (8, 8, 5)), "htj2k"))
    with pytest.raises(OSError, match="no mode for JPEG 2000's CIELab"):
        opened(wrapped(htj2k(RGB), color_box(14)))
    with pytest.raises(OSError, match="cannot write mode P as HTJ2K"):
        Image.new("P", (4, 4)).save(tmp_path / "a.jph")
    assert not list(tmp_path.iterdir())

    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    assert_close(np.asarray(opened(data[:-500])), image.decode(data[:-500], partial=True))
