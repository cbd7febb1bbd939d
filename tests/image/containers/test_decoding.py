"""DICOM and TIFF files in `info`, `decode`, `decode_batch` and `decode_tensor`."""

import io

import numpy as np
import pytest
import tifffile
from harness import run_script
from image import slides
from image.dicoms import dataset, dicom, mutations, parsed, saved
from image.peers import htj2k
from image.samples import picture
from PIL import Image
from pydicom import examples, uid

from inbounds import image
from inbounds.image.core import batch

GREY, RGB = picture(1, (70, 90)), picture(2, (66, 100, 3))
DEEP = np.random.default_rng(3).integers(0, 4096, (3, 40, 52)).astype(np.uint16)
SIGNED = DEEP.astype(np.int16) - 2048
CT = {"RescaleSlope": 2, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400}
HTJ2K = 34712


def tiff(*levels, **options):
    return slides.pyramid(levels, HTJ2K, htj2k, **options)


def cause(data, **options):
    with pytest.raises(image.DecodeError) as caught:
        image.decode(data, **options)
    return f"{caught.value.kind}: {caught.value.cause}"


def same(found, expected):
    np.testing.assert_array_equal(found.numpy(), expected, strict=True)


def mixture():
    """Files of every kind, each with its picture."""
    colors = np.random.default_rng(4).integers(0, 256, (3, 256)).astype(np.uint16)
    jpeg = slides.pyramid([RGB], "jpeg", tile=(32, 32))
    tifffile.imwrite(strips := io.BytesIO(), GREY, compression="jpeg", rowsperstrip=16)
    return [
        (dicom(DEEP[:1], bits=12, **CT), DEEP[0]),
        (tiff(RGB), RGB),
        (htj2k(GREY), GREY),
        (dicom(DEEP[1:2, :30], uid.HTJ2KLossless, bits=12), DEEP[1, :30]),
        (jpeg, slides.expected(jpeg)),
        (dicom(SIGNED[:1], bits=12), SIGNED[0]),
        (dicom(RGB[None], uid.HTJ2KLossless), RGB),
        (tiff(GREY, photometric="miniswhite"), 255 - GREY),
        (dicom(DEEP[:1], bits=12, PhotometricInterpretation="MONOCHROME1"), 4095 - DEEP[0]),
        (dicom(DEEP[2:], uid.HTJ2KLossless, 12, PhotometricInterpretation="MONOCHROME1"), 4095 - DEEP[2]),
        (dicom(SIGNED[:1], bits=12, PresentationLUTShape="INVERSE"), -1 - SIGNED[0]),
        (tiff(GREY, photometric="palette", colormap=colors * 257), colors.T.astype(np.uint8)[GREY]),
        (strips.getvalue(), slides.expected(strips.getvalue())),
        (tiff(RGB[:40, :50], tile=(16, 16)), RGB[:40, :50]),
        (dicom(GREY[None], uid.ExplicitVRBigEndian), GREY),
    ]


def test_a_mixed_batch(device, tmp_path):
    files, expected = map(list, zip(*mixture(), strict=True))
    for index in (0, 1):
        (path := tmp_path / str(index)).write_bytes(files[index])
        files[index] = path
    for found, data, pixels in zip(image.decode_batch(files, device), files, expected, strict=True):
        same(found, pixels)
        same(image.decode(data, device), pixels)
        header = image.info(data)
        assert (header.height, header.width, header.channels) == np.atleast_3d(pixels).shape
        assert header.photometric == ("grey" if pixels.ndim == 2 else "RGB")
    regions = [None if index % 5 == 4 else (index, 3, 29, 41 + index % 3) for index in range(len(files))]
    parts = image.decode_batch(files, device, regions=regions)
    for found, pixels, region in zip(parts, expected, regions, strict=True):
        same(found, pixels[region[0] : region[2], region[1] : region[3]] if region else pixels)


def test_a_tensor_has_each_files_own_depth(device):
    files, expected = zip(*mixture(), strict=True)
    seen = []

    def corners(sizes):
        seen.extend(map(tuple, sizes.tolist()))
        return 0, 0, 30, 50

    tensor = image.decode_tensor(files, device, layout="NHWC", regions=corners, channels=3, scale="depth")
    assert seen == [each.shape[:2] for each in expected]
    for found, pixels in zip(tensor.numpy(), expected, strict=True):
        values = (np.atleast_3d(pixels)[:30, :50] + 2048.0 * (pixels.dtype.kind == "i")) * np.ones(3)
        np.testing.assert_allclose(found, values / (255 if pixels.itemsize == 1 else 4095), atol=1e-6)


def test_many_files_are_few_batches(monkeypatch):
    sizes, parse = [], batch.Batch.__init__
    monkeypatch.setattr(
        batch.Batch, "__init__", lambda self, job: sizes.append(len(job.error_codes)) or parse(self, job)
    )
    pictures = [GREY[: 20 + n, : 40 - n] for n in range(12)]
    for files in (
        [tiff(each) for each in pictures],
        [dicom(each[None], uid.HTJ2KLossless) for each in pictures],
    ):
        sizes.clear()
        for found, pixels in zip(image.decode_batch(files), pictures, strict=True):
            same(found, pixels)
        assert len(sizes) <= 4 and min(sizes) >= len(files)


def test_rescale_and_display_give_what_read_dicom_gives(device):
    files = [
        dicom(DEEP[:1], bits=12, **CT),
        dicom(DEEP[1:2] // 8, uid.HTJ2KLossless),
        dicom(DEEP[2:] // 2),
        dicom(SIGNED[:1, :20]),
        dicom(RGB[None]),
        examples.get_path("palette_color"),
        dicom(DEEP[:1], PhotometricInterpretation="MONOCHROME1"),
    ]
    *shown, other = image.decode_batch([*files, tiff(GREY)], device, display=True, regions=(2, 3, 19, 30))
    same(other, GREY[2:19, 3:30])
    for found, data in zip(shown, files, strict=True):
        same(found, image.read_dicom(data, display=True).numpy()[0, 2:19, 3:30])
    *values, colour, palette, negative = image.decode_batch(files, device, "return", rescale=True)
    for found, data in zip([*values, negative], [*files[:4], files[6]], strict=True):
        same(found, image.read_dicom(data, rescale=True).numpy()[0])
    same(colour, RGB)
    same(palette, image.decode(files[5]))
    tensor = image.decode_tensor(files[:1], device, scale="depth", display=True).numpy()
    np.testing.assert_allclose(tensor[0], image.read_dicom(files[0], display=True).numpy(), atol=1e-6)


def test_stored_values_are_pydicoms_and_tifffiles(device):
    colors = np.random.default_rng(4).integers(0, 256, (3, 256)).astype(np.uint16) * 257
    dicoms = [
        dicom(DEEP[:1], bits=12, PhotometricInterpretation="MONOCHROME1"),
        dicom(SIGNED[:1], bits=12, PresentationLUTShape="INVERSE"),
        dicom(DEEP[:1], PhotometricInterpretation="MONOCHROME1", PresentationLUTShape="IDENTITY", **CT),
        examples.get_path("palette_color").read_bytes(),
    ]
    tiffs = [tiff(GREY, photometric="miniswhite"), tiff(GREY, photometric="palette", colormap=colors)]
    expected = [parsed(each).pixel_array for each in dicoms] + list(map(slides.expected, tiffs))
    for found, pixels in zip(image.decode_batch(dicoms + tiffs, device, stored=True), expected, strict=True):
        same(found, pixels)
    headers = list(map(image.info, dicoms + tiffs))
    assert [each.min_is_white for each in headers] == [True, True, False, False, True, False]
    assert [each.bits for each in headers] == [12, 12, 16, 8, 8, 8]
    with pytest.raises(ValueError, match="only one of stored and rescale"):
        image.decode(dicoms[0], stored=True, rescale=True)


def test_info_has_the_codestreams_parameters():
    fields = "reversible", "colour_transform", "progression", "layers", "block_size", "restart_interval"
    Image.fromarray(RGB).save(jpeg := io.BytesIO(), "JPEG", subsampling=1, restart_marker_blocks=3)
    lossy = io.BytesIO()
    Image.fromarray(RGB).save(lossy, "JPEG2000", no_jp2=True, irreversible=True, quality_layers=[9, 3], mct=1)
    for stream, syntax, compression, label, is_reversible in (
        (jpeg.getvalue(), uid.JPEGBaseline8Bit, 7, "YBR_FULL_422", False),
        (lossy.getvalue(), uid.JPEG2000, 34712, "YBR_ICT", False),
        (htj2k(RGB), uid.HTJ2K, 34712, "YBR_RCT", True),
    ):
        coded = image.info(stream)
        options = {"shape": RGB.shape, "dtype": "u1", "compression": compression, "rowsperstrip": len(RGB)}
        tifffile.imwrite(strip := io.BytesIO(), iter([stream]), **options)
        for data in (
            dicom(RGB[None], syntax, streams=[stream], PhotometricInterpretation=label),
            strip.getvalue(),
        ):
            found = image.info(data)
            assert found.reversible is is_reversible and found.is_ycbcr() == (compression == 7)
            assert [getattr(found, name) for name in fields] == [getattr(coded, name) for name in fields]
            assert found.components == coded.components
    assert not image.info(
        dicom(RGB[None], uid.HTJ2K, streams=[stream], LossyImageCompression="01")
    ).reversible


def test_info_without_a_codestream_goes_by_the_compression():
    for syntax, is_reversible in (
        (uid.RLELossless, True),
        (uid.JPEGLSNearLossless, False),
        (uid.JPEG2000, False),
    ):
        assert image.info(dicom(GREY[None], syntax, streams=[bytes(64)])).reversible is is_reversible
    for compression, is_reversible in ("lzw", True), ("webp", False), ("jpeg", False):
        assert image.info(slides.pyramid([RGB], compression, lambda _: bytes(9))).reversible is is_reversible
    halved = dataset(RGB[None], PhotometricInterpretation="YBR_FULL_422")
    halved.PixelData = halved.PixelData[: RGB.size // 3 * 2]
    found = image.info(saved(halved))
    assert found.reversible and found.is_ycbcr()
    assert [each.width for each in found.components] == [100, 50, 50]


def test_an_unknown_compression_is_named_before_the_frames():
    tifffile.imwrite(pages := io.BytesIO(), DEEP, compression="lzma", photometric="minisblack")
    assert "its compression is LZMA" in cause(pages.getvalue())
    assert "MPEG2" in cause(dicom(DEEP, uid.MPEG2MPML, streams=[bytes(64)] * 3))


def test_resizing_keeps_displayed_values_within_their_range(device):
    files = [dicom(DEEP[:1, :, :side], WindowCenter=-9, WindowWidth=2) for side in range(30, 52)]
    for scale in None, "depth":
        tensor = image.decode_tensor(files, device, size=13, display=True, scale=scale).numpy()
        assert tensor.min() > 0.99999 and tensor.max() == 1


def test_frames_are_never_dropped_unasked():
    frames = dicom(DEEP, uid.HTJ2KLossless, bits=12)
    pages = slides.chained((GREY, {}), (GREY[::-1], {}), (GREY[::2, ::2], {"subfiletype": 1}), (RGB, {}))
    for data, reader in (frames, "read_dicom"), (pages, "open_tiff"):
        assert image.info(data).frames == 3
        assert cause(data) == f"request: it has 3 frames: choose one with `frame`, or use `image.{reader}`"
        assert cause(data, frame=3) == "request: it has no frame 3: the last is 2"
        with pytest.raises(image.DecodeError, match="it has no frame 3"):
            image.info(data, frame=3)
    with tifffile.TiffFile(io.BytesIO(pages)) as file:
        for number, page in enumerate((0, 1, 3)):
            first, second = image.decode_batch([frames, pages], frame=number)
            same(first, DEEP[number])
            same(second, file.pages[page].asarray())
            assert image.info(pages, frame=number).width == second.shape[1]
    same(image.decode(htj2k(GREY), frame=0), GREY)
    assert cause(htj2k(GREY), frame=1) == "request: it has only frame 0"
    with pytest.raises(ValueError, match="frame must be at least 0"):
        image.decode(frames, frame=-1)


def test_reduce_uses_a_pyramids_levels():
    base, quarter = picture(5, (130, 203)), picture(6, (32, 50))
    data = tiff(base, quarter, tile=(32, 32))
    assert (image.info(data).levels, image.info(data).frames) == (2, 1)
    same(image.decode(data), base)
    same(image.decode(data, reduce=2), quarter)
    same(image.decode(data, reduce=2, region=(8, 100, 130, 203)), quarter[2:, 25:])
    with image.open_tiff(data) as slide:
        same(image.decode(data, reduce=1), slide.read_region(reduce=1))
        same(image.decode(data, reduce=3), slide.read_region(level=1, reduce=1))
    assert np.array_equal(image.decode_tensor([data], size=(32, 50), reduce="auto")[0, 0], quarter)
    files = [data, dicom(GREY[None])]
    assert np.array_equal(
        image.decode_tensor(files, size=40, reduce="auto"), image.decode_tensor(files, size=40)
    )
    assert "`reduce` must be 0" in cause(files[1], reduce=1)


def test_a_bad_file_spoils_no_other(device, tmp_path):
    def cut_first(tiles):
        return [tiles[0][:-40], *tiles[1:]]

    tifffile.imwrite(rare := io.BytesIO(), GREY, compression="lzma")
    (path := tmp_path / "cut.dcm").write_bytes(dicom(DEEP[:1])[:-104])
    report = dataset(GREY[None], SOPClassUID=uid.BasicTextSRStorage)
    del report.PixelData, report.BitsAllocated
    bad = {
        "the pixel data has 4,056 of its 4,160 bytes": path,
        "the tile at row 0, column 0": tiff(GREY, edit=cut_first),
        "its compression is LZMA": rare.getvalue(),
        "director": b"II*\0" + bytes(3),
        "holds no image": saved(report),
        "DICOM file holds no": bytes(128) + b"DICM" + bytes(20),
        "the RLE frame": dicom(GREY[None], uid.RLELossless, streams=[bytes(64)]),
        "frame 0": dicom(GREY[None], uid.HTJ2KLossless, streams=[htj2k(GREY)[:-200]]),
        "not a JPEG, JPEG 2000, JPEG-LS, PNG, DICOM or TIFF file": b"abcdefgh" * 30,
    }
    files = [tiff(GREY), *bad.values(), dicom(GREY[None], uid.HTJ2KLossless)]
    first, *errors, last = image.decode_batch(files, device, "return")
    same(first, GREY)
    same(last, GREY)
    for index, (error, words) in enumerate(zip(errors, bad, strict=True), 1):
        assert words in error.cause and error.index == index
    assert errors[0].filename == str(path)
    tensor, found = image.decode_tensor(files, device, "uint8", errors="return")
    assert list(map(str, found[1:-1])) == list(map(str, errors))
    assert not tensor.numpy()[1:-1].any() and (tensor.numpy()[[0, -1], 0] == GREY).all()
    assert (image.info(files[3]).compression, image.info(files[7]).compression) == ("LZMA", "RLE Lossless")

    cut, tile, stream = image.decode_batch([path, files[2], files[8]], device, partial=True)
    same(cut, np.concatenate([DEEP[0, :-1], 0 * DEEP[0, -1:]]))
    assert np.array_equal(tile.numpy()[32:], GREY[32:])
    same(stream, image.decode(htj2k(GREY)[:-200], partial=True))


@pytest.mark.parametrize("make", [lambda: tiff(GREY), lambda: dicom(GREY[None])])
def test_limits_and_requests(make):
    data = make()
    files = image.decode_batch([data] * 3, limits=image.Limits(decoded_bytes=GREY.size))
    assert all(np.array_equal(each, GREY) for each in files)
    assert "too large" in cause(data, limits=image.Limits(decoded_bytes=GREY.size - 1))
    assert cause(data, region=(0, 0, 71, 9)) == "request: the region is not inside the image"
    assert "three" in cause(data, color="ycbcr")
    for function in image.decode_components, lambda file: image.transcode(file, "htj2k"):
        with pytest.raises(image.DecodeError, match=r"this is a (TIFF|DICOM) file, not JPEG, JPEG 2000"):
            function(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_mutated_headers_give_a_picture_or_an_error():
    rng, seed = np.random.default_rng(7), np.frombuffer(tiff(GREY[:40, :40], GREY[:20, :20]), np.uint8)
    files = [
        *mutations(dicom(DEEP[:1], bits=12, **CT), 150, 8),
        *mutations(dicom(GREY[None], uid.HTJ2KLossless), 50, 9),
    ]
    for _ in range(100):
        files.append(changed := seed.copy())
        changed[rng.integers(4, 220, 2)] = rng.choice([0, 1, 3, 16, 255], 2)
    for display in False, True:
        results = image.decode_batch(files, errors="return", display=display, limits=image.Limits(1 << 22))
        assert {isinstance(each, image.DecodeError) for each in results} == {False, True}


def test_large_paths_are_read_in_parts_and_may_change(tmp_path):
    pixels, paths = np.tile(DEEP[0], (10, 8)), [tmp_path / name for name in "abcd"]
    for path, data in zip(paths, [dicom(pixels[None]), tiff(pixels, tile=(208, 208))] * 2, strict=True):
        path.write_bytes(data + bytes(100_000))

    def regions(sizes):
        for path in paths[2:]:
            path.write_bytes(path.read_bytes()[:-2])
        return 5, 7, 300, 99

    first, second, *errors = image.decode_batch(paths, errors="return", regions=regions)
    same(first, pixels[5:300, 7:99])
    same(second, pixels[5:300, 7:99])
    assert [each.cause for each in errors] == ["the file changed while it was being read"] * 2


def test_a_bad_table_or_size_fails_only_its_file():
    good, window = dicom(DEEP[:1], **CT), {"WindowCenter": 1, "WindowWidth": 9}
    turned = dataset(GREY[None], uid.HTJ2KLossless, Rows=90, Columns=70)
    bad = {
        1: (dicom(DEEP[:1], **window, VOILUTFunction="CUBIC"), "VOILUTFunction is CUBIC"),
        2: (dicom(GREY[None], PhotometricInterpretation="PALETTE COLOR"), "palette has no descriptor"),
        5: (dicom(DEEP[:1], RescaleSlope=0), "is 0"),
        6: (saved(turned), "`image.read_dicom` reads it"),
        8: (dicom(GREY[None], uid.HTJ2KLossless, Rows=9), "but the header says"),
    }
    files = [bad[index][0] if index in bad else good for index in range(9)]
    for index, found in enumerate(image.decode_batch(files, errors="return", display=True)):
        if index in bad:
            assert bad[index][1] in found.cause
        else:
            same(found, image.decode(good, display=True))


def test_without_pydicom_only_dicom_files_fail(tmp_path):
    (path := tmp_path / "a.dcm").write_bytes(dicom(GREY[None]))
    script = f"""
        import sys
        sys.modules["pydicom"] = None
        from inbounds import image
        print(*image.decode_batch([{str(path)!r}, b""], errors="return"), sep="\\n")
    """
    first, second = run_script(tmp_path, script).stdout.splitlines()
    assert "needs the extra inbounds[dicom]" in first and "empty" in second


def test_a_tensor_keeps_the_indices_of_palettes(device):
    with open(examples.get_path("palette_color"), "rb") as file:
        ultrasound = file.read()
    colors = np.zeros((3, 256), np.uint16)
    for data in ultrasound, tiff(GREY, photometric="palette", colormap=colors):
        indices = image.decode(data, stored=True)
        size = [2 * side for side in indices.shape]
        tensor = image.decode_tensor(
            [data, b""], device, size=size, scale="depth", stored=True, errors="return"
        )[0]
        np.testing.assert_array_equal(tensor.numpy()[0, 0], indices.repeat(2, 0).repeat(2, 1))
        assert image.decode_tensor([data], device, size=8, scale="depth").numpy().max() <= 1
