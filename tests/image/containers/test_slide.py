"""What `open_slide` gives for every vendor: properties, associated images and thumbnails."""

import io

import numpy as np
import pytest
import tifffile
from image import jpegs, peers, slides
from image.samples import assert_close, host, picture
from image.slides import assert_equals_openslide
from PIL import Image

from inbounds import image
from inbounds.image.containers import thumbnail

PIXELS, SMALL = picture(0, (150, 200, 3)), picture(1, (20, 30, 3))


def saved(folder, data):
    (path := folder / "slide.tif").write_bytes(data)
    return path


@pytest.mark.parametrize(
    "name", ["boxes.tiff", "small.svs", "boxes_0.dcm", "boxes_1.dcm", "sm_image.dcm", "sm_image_control.dcm"]
)
def test_the_corpus_equals_openslide(corpus, device, name):
    assert_equals_openslide(corpus / "more" / "slide" / name, device)


@pytest.mark.parametrize("name", ["grayscale", "grayscale_reversed", "jpegls"])
def test_what_openslide_refuses_equals_pydicom(corpus, device, name):
    path = corpus / "more" / "slide" / f"sm_image_{name}.dcm"
    frames = pytest.importorskip("pydicom").dcmread(path).pixel_array
    expected = np.vstack([np.hstack(list(frames[start : start + 5])) for start in range(0, 25, 5)])
    np.testing.assert_array_equal(
        host(image.open_slide(path).read_region(device=device)), expected, strict=True
    )


def test_a_scanned_aperio_slide_equals_openslide(corpus, device):
    assert_equals_openslide(corpus / "field" / "cmu_small_region.svs", device)


def aperio():
    head, strips = "Aperio Image Library v12\r\n", {"tile": None, "rowsperstrip": 16}
    return slides.chained(
        (
            PIXELS,
            {"description": f"{head}200x150|AppMag = 40|MPP = 0.2520|Odd|A = b = c", "iccprofile": bytes(9)},
        ),
        (PIXELS[::5, ::5], {"description": f"{head}200x150 -> 40x30", **strips}),
        (PIXELS[::4, ::4], {"description": f"{head}200x150 -> 50x38"}),
        (
            SMALL,
            {
                "description": f"{head}label 30x20",
                "subfiletype": 1,
                **strips,
                "compression": "lzw",
                "predictor": 2,
            },
        ),
        (SMALL[::-1], {"description": f"{head}macro 30x20", "subfiletype": 9, **strips}),
    )


def test_an_aperio_slide_equals_openslide(tmp_path):
    assert_equals_openslide(path := saved(tmp_path, aperio()))
    with image.open_slide(path) as slide:
        assert slide.objective_power == 40 and list(slide.associated_images) == [
            "label",
            "macro",
            "thumbnail",
        ]
        assert_close(slide.associated_images["label"], SMALL)
    with pytest.raises(ValueError, match="closed"):
        slide.associated_images["label"]


@pytest.mark.parametrize("extra_padding", [0, 1])
def test_a_philips_slide_equals_openslide(tmp_path, device, extra_padding):
    def without_second(tiles):
        return [b"" if number == 1 else tile for number, tile in enumerate(tiles)]

    data = slides.philips(
        PIXELS, (1, 2, 4, 8, 16, 64), extra_padding, jpegs.pillow(SMALL), SMALL[::-1], without_second
    )
    assert_equals_openslide(saved(tmp_path, data), device)
    slide = image.open_slide(data)
    assert [level.downsample for level in slide.levels] == [1, 2, 4, 8, 16, 64]
    assert (slide.mpp, slide.objective_power, list(slide.associated_images)) == (
        pytest.approx(0.24),
        40,
        ["label", "macro"],
    )


def test_a_damaged_label_fails_alone():
    slide = image.open_slide(slides.philips(PIXELS, label=b"no JPEG"))
    assert slide.properties["philips.DICOM_MANUFACTURER"] == "PHILIPS" and "label" in slide.associated_images
    with pytest.raises(image.DecodeError, match="an image in its XML cannot be read"):
        slide.associated_images["label"]


def test_a_generic_slide_equals_openslide(tmp_path):
    tags = {
        "description": "A note",
        "datetime": "2020:01:02 03:04:05",
        "resolution": (2e4, 4e4),
        "resolutionunit": 3,
    }
    data = slides.chained((PIXELS, tags), (PIXELS[::2, ::2], {"subfiletype": 1}))
    assert_equals_openslide(saved(tmp_path, data))
    assert image.open_slide(data).objective_power is None


def test_an_ome_slide():
    with tifffile.TiffWriter(file := io.BytesIO(), ome=True) as writer:
        writer.write(
            PIXELS, tile=(32, 32), compression="zlib", metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}
        )
        writer.write(SMALL, compression="zlib", metadata={"Name": "label image"})
    text = tifffile.tiffcomment(io.BytesIO(file.getvalue()))
    lenses = "".join(f'<Objective ID="Objective:{n}" NominalMagnification="{n}"/>' for n in (10, 20))
    text = text.replace("<Image", f'<Instrument ID="Instrument:0">{lenses}</Instrument><Image', 1)
    text = text.replace("<Pixels", '<ObjectiveSettings ID="Objective:20"/><Pixels', 1)
    slide = image.open_slide(slides.retagged(file.getvalue(), ImageDescription=text))
    assert (slide.properties["openslide.mpp-x"], slide.properties["openslide.mpp-y"]) == ("0.5", "0.25")
    assert slide.objective_power == 20 and slide.properties["ome.Pixels.SizeX"] == "200"
    assert_close(slide.associated_images["label"], SMALL)


def test_a_thumbnail_is_the_mean_of_the_smallest_level_that_is_large_enough():
    slide = image.open_slide(slides.pyramid([PIXELS, ~PIXELS[::2, ::2]], "zlib"))
    assert_close(slide.thumbnail(1000), PIXELS)
    assert slide.thumbnail((30, 1000)).shape == (30, 40, 3) and slide.thumbnail(1).shape == (1, 1, 3)
    assert_close(slide.thumbnail(20), np.asarray(Image.fromarray(~PIXELS[::2, ::2]).reduce(5)), 1)
    thirds = PIXELS.repeat(4, 0).repeat(4, 1).reshape(120, 5, 160, 5, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(slide.thumbnail(160), thirds, 0, 0.501)
    with pytest.raises(ValueError, match="size must be at least 1"):
        slide.thumbnail(0)


def test_a_thumbnail_of_a_large_level_is_made_in_blocks(monkeypatch):
    data = slides.pyramid([PIXELS], "jpeg")
    whole = image.open_slide(data).thumbnail(23)
    assert_close(image.open_slide(data, limits=image.Limits(decoded_bytes=10_000)).thumbnail(23), whole, 1)
    with pytest.raises(image.DecodeError, match=r"a thumbnail of shape .* is too large"):
        image.open_slide(data, limits=image.Limits(decoded_bytes=5000)).thumbnail(23)
    monkeypatch.setattr(thumbnail, "_LARGE_LEVEL", 0)
    assert 0 < np.abs(image.open_slide(data).thumbnail(23) - whole.astype(int)).mean() < 4


def test_a_thumbnail_leaves_out_pixels_without_data():
    pixels = np.full((32, 32), 4, np.float32)
    pixels[:, :3], pixels[:16, 16:] = np.nan, -9
    data = slides.pyramid([pixels], "zlib", extratags=[(42113, 2, 0, "-9", False)])
    assert image.open_slide(data).thumbnail(2).tolist() == [[4, -9], [4, 4]]


def test_a_jp2_file_has_properties_and_a_thumbnail():
    slide = image.open_slide(peers.htj2k(PIXELS))
    assert slide.properties["openslide.level[0].width"] == "200" and not slide.associated_images
    assert_close(slide.thumbnail(200), PIXELS)
    assert slide.thumbnail(40).shape == (30, 40, 3)


def written(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, tile=(16, 16), photometric="rgb", metadata=None, **options)
    return file.getvalue()


@pytest.mark.parametrize("is_planar", [False, True])
def test_a_fill_may_be_a_colour(device, is_planar):
    options = {"planarconfig": "separate"} if is_planar else {}
    slide = image.open_slide(written(SMALL.transpose(2, 0, 1) if is_planar else SMALL, **options))
    wanted = np.full((24, 35, 3), (1, 2, 3), np.uint8)
    wanted[1:21, 2:32] = SMALL
    assert_close(slide.read_regions([(-1, -2, 23, 33)] * 2, 0, device, fill=(1, 2, 3))[1], wanted)
    with pytest.raises(ValueError, match="one for each of 3 channels"):
        slide.read_region(fill=(1, 2))


def test_transparent_pixels_are_background(device):
    pixels = np.dstack([SMALL, SMALL[..., 0] & 1])
    wanted = pixels.copy()
    wanted[pixels[..., 3] == 0, :3] = 255
    slide = image.open_slide(written(pixels, extrasamples=[2]))
    assert_close(slide.read_region(device=device, fill="background"), wanted)
    assert_close(slide.read_stack(fill="background"), wanted)
    assert_close(slide.thumbnail(30), wanted)
    assert_close(slide.read_region(fill=255), pixels)
    assert_close(image.open_slide(written(pixels, extrasamples=[0])).thumbnail(30), pixels)


def test_texts_keep_their_blanks():
    data = written(SMALL, description="_a b_", software="_c").replace(b"_a b_", b" a b\n")
    properties = image.open_slide(data.replace(b"_c\0", b"c \0")).properties
    assert (properties["openslide.comment"], properties["tiff.Software"]) == (" a b\n", "c ")


def test_the_habits_of_openslides_users(tmp_path):
    assert image.open_slide(aperio(), "label").levels[0].shape == (
        image.open_slide(aperio()).associated_images["label"].shape
    )
    with pytest.raises(TypeError, match=r"\(y0, x0, y1, x1\).*OpenSlide"):
        image.open_slide(aperio()).read_region((0, 0), 0, (8, 8))
    Image.fromarray(SMALL).save(tmp_path / "a.MRXS", "JPEG")
    with pytest.raises(image.DecodeError, match="MIRAX slides are not read"):
        image.open_slide(tmp_path / "a.MRXS")
