"""DICOM slides: their tilings, offset tables, transfer syntaxes, pages and folders."""

import io
import json
import pickle
import struct
import sys

import numpy as np
import pytest
from image.samples import assert_close, host, picture
from image.slides import assert_equals_openslide, random_regions

pytest.importorskip("pydicom")
from image import dicoms
from image.dicom_slides import TILE, concatenation, instance, slide_file, write
from image.dicoms import item, uid

from inbounds import image
from inbounds.cli import main

PIXELS = picture(0, (41, 70, 3))  # It has 3 by 3 tiles.
GREY = picture(1, (41, 70), 12)
JPEG, HTJ2K, NATIVE = uid.JPEGBaseline8Bit, uid.HTJ2KLossless, uid.ExplicitVRLittleEndian
PIXEL_DATA = b"\xe0\x7f\x10\x00OB\0\0\xff\xff\xff\xff"


def check(slide, pixels, device="cpu", tolerance=0, **options):
    regions = [(0, 0, *pixels.shape[:2]), *random_regions(0, pixels.shape, 3).tolist()]
    for (y0, x0, y1, x1), found in zip(
        regions, slide.read_regions(regions, device=device, **options), strict=True
    ):
        assert found.dtype == pixels.dtype
        np.testing.assert_allclose(host(found), pixels[y0:y1, x0:x1], 0, tolerance)
    np.testing.assert_allclose(
        slide.read_region((20, 33, 22, 40), **options), pixels[20:22, 33:40], 0, tolerance
    )


def assembled(frames, shape=PIXELS.shape):
    rows = frames.reshape(-(-shape[0] // frames.shape[1]), -1, *frames.shape[1:])
    return np.vstack([np.hstack(list(row)) for row in rows])[: shape[0], : shape[1]]


def without(pixels, tiles, value=0):
    pixels = pixels.copy()
    for row, column in (divmod(tile, 3) for tile in tiles):
        pixels[row * TILE[0] :, column * TILE[1] :][: TILE[0], : TILE[1]] = value
    return pixels


@pytest.mark.parametrize(
    "syntax", [*uid.UncompressedTransferSyntaxes, *dicoms.CODERS], ids=lambda each: each.keyword
)
def test_every_transfer_syntax_gives_what_read_dicom_does(device, syntax):
    data = slide_file(PIXELS, syntax)
    check(image.open_slide(data), assembled(image.read_dicom(data, frames="all").numpy()), device)


@pytest.mark.parametrize(
    ("pixels", "syntax", "attributes"),
    [
        (PIXELS, NATIVE, {"PlanarConfiguration": 1}),
        (PIXELS, NATIVE, {"PhotometricInterpretation": "YBR_FULL"}),
        (PIXELS, uid.RLELossless, {"PhotometricInterpretation": "YBR_FULL"}),
        (PIXELS, uid.JPEGLSLossless, {"PhotometricInterpretation": "YBR_FULL"}),
        (GREY, uid.ExplicitVRBigEndian, {}),
        (GREY | 0xF000, NATIVE, {"bits": 12}),
        (GREY.astype(np.int16), NATIVE, {"bits": 12}),
    ],
    ids=["planes", "YCbCr", "RLE", "JPEG-LS", "big-endian", "unused bits", "signed"],
)
def test_the_layouts_of_samples(device, pixels, syntax, attributes):
    data = slide_file(pixels, syntax, **attributes)
    expected = assembled(image.read_dicom(data, frames="all").numpy())
    check(image.open_slide(data), expected, device, tolerance=int("PhotometricInterpretation" in attributes))


def test_subsampled_native_frames_and_monochrome1():
    made = instance(PIXELS, PhotometricInterpretation="YBR_FULL_422")
    made.PixelData = made.PixelData[: len(made.PixelData) // 3 * 2]
    data = dicoms.saved(made)
    check(image.open_slide(data), assembled(dicoms.through("", data)), tolerance=1)
    check(image.open_slide(slide_file(GREY, bits=12, PhotometricInterpretation="MONOCHROME1")), 4095 - GREY)


@pytest.mark.parametrize(
    ("table", "fragments"), [("basic", 1), ("extended", 1), ("empty", 1), ("basic", 3), ("empty", 3)]
)
def test_offset_tables_and_fragments(device, tmp_path, table, fragments):
    data = slide_file(PIXELS, HTJ2K, tile=(8, 16), table=table, fragments=fragments)
    for source in (data, io.BytesIO(data), write(tmp_path, a=data)):
        check(image.open_slide(source), PIXELS, device)


def test_a_part_of_a_frame_is_read_across_its_fragments():
    for fragments in (1, 3):
        made = instance(PIXELS, HTJ2K, fragments=fragments)
        source, offsets, _ = image.open_slide(dicoms.saved(made))._image.locate(0, 0, np.array([4]))
        stream = dicoms.encaps.get_frame(made.PixelData, 4)
        assert bytes(source.read_ranges(offsets + 5, np.array([len(stream) - 9]))[0]) == stream[5:-4]


@pytest.mark.parametrize(
    "change",
    [
        lambda at: at * 0,
        lambda at: at + 8,
        lambda at: at - 8 * np.arange(9),
        lambda at: at * 9,
        lambda at: at + 2 * (at == at[4]),
    ],
    ids=["zeros", "shifted", "without headers", "beyond the end", "one entry"],
)
def test_a_wrong_offset_table_is_not_believed(change):
    data = slide_file(PIXELS, HTJ2K)
    at = data.index(PIXEL_DATA) + len(PIXEL_DATA) + 8
    table = change(np.frombuffer(data, "<u4", 9, at)).astype("<u4").tobytes()
    check(image.open_slide(data[:at] + table + data[at + len(table) :]), PIXELS)


@pytest.mark.parametrize(("syntax", "table"), [(HTJ2K, "basic"), (HTJ2K, "empty"), (NATIVE, None)])
def test_a_cut_file_gives_the_tiles_that_it_has(syntax, table):
    data = slide_file(PIXELS, syntax, table=table)
    slide = image.open_slide(data[: -len(data) // 5])
    assert_close(slide.read_region((0, 0, 32, 70)), PIXELS[:32])
    with pytest.raises(image.DecodeError, match="truncated: the tile at row 2, column 2"):
        slide.read_region((32, 64, 41, 70))


def test_frames_that_cannot_be_counted_are_not_shifted_into_other_tiles():
    data = slide_file(PIXELS, HTJ2K, table="empty", fragments=2)
    second = data.index(b"\xff\x4f\xff\x51", data.index(b"\xff\x4f\xff\x51") + 1)
    with pytest.raises(image.DecodeError, match="NumberOfFrames is 9, but there are 8"):
        image.open_slide(data[:second] + bytes(4) + data[second + 4 :]).read_region((32, 0, 41, 9))


@pytest.mark.parametrize("syntax", [HTJ2K, uid.ImplicitVRLittleEndian])
def test_sparse_tiling(device, syntax):
    slide = image.open_slide(slide_file(PIXELS, syntax, order=[8, 2, 0, 5, 4, 7, 3]))
    check(slide, without(PIXELS, [1, 6]), device)
    check(slide, without(PIXELS, [1, 6], 255), device, fill=255)
    assert_close(slide.thumbnail(100), without(PIXELS, [1, 6], 255))


def test_sparse_frames_that_have_their_own_focus_or_no_grid():
    made = instance(PIXELS, HTJ2K, order=range(9))
    positions = [group.PlanePositionSlideSequence[0] for group in made.PerFrameFunctionalGroupsSequence]
    for number, position in enumerate(positions):
        position.ZOffsetInSlideCoordinateSystem = number
    slide = image.open_slide(dicoms.saved(made))
    assert slide.levels[0].pages == 1
    check(slide, PIXELS)
    positions[4].RowPositionInTotalImagePixelMatrix -= 3
    with pytest.raises(image.DecodeError, match=r"unsupported: .*do not lie on a grid"):
        image.open_slide(dicoms.saved(made)).read_region()


@pytest.mark.parametrize("order", [None, np.random.default_rng(0).permutation(54)], ids=["full", "sparse"])
def test_optical_paths_and_focal_planes_are_pages(order):
    pages = [GREY + np.uint16(number) for number in range(6)]
    made = instance(pages, order=order, paths=("B", "A"))
    made.OpticalPathSequence[0].OpticalPathDescription = "DAPI"
    slide = image.open_slide(dicoms.saved(made))
    assert (slide.channel_names, slide.levels[0].pages) == (("DAPI", "A"), 6)
    for number, pixels in enumerate(pages):
        check(slide, pixels, page=number)


def test_paths_and_planes_in_files_of_their_own(tmp_path):
    files = {
        f"{9 - number}_{step}": instance(
            (GREY + np.uint16(number))[::step, ::step],
            paths=(("2", "10")[number // 2],),
            downsample=step,
            PyramidUID=f"2.25.{number}",
            TotalPixelMatrixOriginSequence=item(ZOffsetInSlideCoordinateSystem=number % 2),
        )
        for number in range(4)
        for step in (1, 2)
    }
    slide = image.open_slide(write(tmp_path, **files))
    assert (slide.series, slide.channel_names) == (("Baseline",), ("2", "10"))
    for number in range(4):
        assert_close(slide.read_region(level=1, page=number), GREY[::2, ::2] + np.uint16(number))


@pytest.mark.parametrize(("syntax", "order"), [(HTJ2K, None), (NATIVE, None), (HTJ2K, range(8, -1, -1))])
def test_a_concatenation(device, tmp_path, syntax, order):
    write(tmp_path, **dict(zip("cab", concatenation(PIXELS, syntax, [0, 4, 5, 9], order=order), strict=True)))
    check(image.open_slide(tmp_path / "a.dcm"), PIXELS, device)
    (tmp_path / "a.dcm").unlink()
    with pytest.raises(image.DecodeError, match="only 2 of the 3 files"):
        image.open_slide(tmp_path).read_region()
    check(image.open_slide(tmp_path, partial=True), without(PIXELS, [4]))


def test_an_error_names_the_file_of_its_tile(tmp_path):
    first, second = map(dicoms.saved, concatenation(PIXELS, HTJ2K, [0, 4, 9]))
    at = second.index(b"\xff\x4f\xff\x51")
    write(
        tmp_path,
        a=first[: first.rindex(b"\xff\x4f\xff\x51") - 8],
        b=second[:at] + bytes(4) + second[at + 4 :],
    )
    cut, damaged = image.open_slide(tmp_path).read_regions(
        [(16, 0, 17, 1), (16, 32, 17, 33)], errors="return"
    )
    assert (cut.filename, cut.kind) == (str(tmp_path / "a.dcm"), "truncated")
    assert (damaged.filename, damaged.kind, damaged.offset) == (str(tmp_path / "b.dcm"), "damaged", at)


@pytest.fixture
def folder(tmp_path):
    small = picture(2, (20, 30, 3))
    profile = item(OpticalPathIdentifier="1", ObjectiveLensPower=40, ICCProfile=b"profile.")
    write(
        tmp_path / "slide",
        d=instance(
            PIXELS,
            JPEG,
            OpticalPathSequence=profile,
            ImageComments="A note",
            ConvolutionKernel=["a", "b"],
            SoftwareVersions=["1", "2"],
            OperatorsName=["A", "B"],
        ),
        a=instance(PIXELS[::2, ::2], JPEG, downsample=2, order=[3, 0, 1], table="empty"),
        label=instance(small, flavour="LABEL", tile=(20, 30)),
        overview=instance(small[::-1], JPEG, flavour="OVERVIEW", tile=(20, 30)),
        thumbnail=instance(PIXELS[::4, ::4], flavour="THUMBNAIL", tile=(11, 18)),
        report=dicoms.dataset(GREY[None], SeriesInstanceUID="2.25.7"),
        notes=b"This is no DICOM file.",
    )
    return tmp_path / "slide"


def test_a_folder_or_any_of_its_files_gives_the_slide(folder):
    (folder / "copy").write_bytes((folder / "a.dcm").read_bytes())
    for source in (folder, str(folder), folder / "a.dcm", folder / "label.dcm"):
        with image.open_slide(source) as opened:
            slide = pickle.loads(pickle.dumps(opened))
        assert slide.series == ("Baseline", "Thumbnail", "Label", "Macro")
        assert [level.shape for level in slide.levels] == [(41, 70, 3), (21, 35, 3)]
        assert (slide.mpp, slide.objective_power) == (0.25, 40)
        assert (slide.icc_profile, slide.description) == (b"profile.", "A note")
    assert_close(image.open_slide(folder, "Label").read_region(), picture(2, (20, 30, 3)))
    with pytest.raises(image.DecodeError, match="is not a slide; use"):
        image.open_slide(folder / "report.dcm")


def test_the_command_line_describes_the_slide(folder, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(["info", *map(str, arguments)])
        return capsys.readouterr().out

    (folder / "notes.dcm").unlink()
    for source in (folder, folder / "a.dcm"):
        assert "dicom, 40x objective, 0.25 microns a pixel\n  pyramid     70 x 41, 35 x 21\n" in run(source)
    described, other = json.loads(run("--json", folder / "d.dcm", folder / "report.dcm"))
    assert described["slide"]["associated_images"] == ["label", "macro", "thumbnail"] and "slide" not in other


def test_a_folder_equals_openslide(folder, device):
    assert_equals_openslide(folder / "d.dcm", device)


def test_a_folder_of_several_slides_needs_a_choice(folder):
    write(folder, other=instance(GREY, SeriesInstanceUID="2.25.8"))
    with pytest.raises(image.DecodeError, match=r"request: the folder holds 2 slides.*2\.25\.8 \(.*other"):
        image.open_slide(folder)
    check(image.open_slide(folder, "2.25.8"), GREY)
    check(image.open_slide(folder / "other.dcm"), GREY)
    assert len(image.open_slide(folder / "a.dcm").levels) == 2


def test_images_that_cannot_share_a_pyramid_are_series(tmp_path):
    def area(pixels, x):
        origin = item(XOffsetInSlideCoordinateSystem=x, YOffsetInSlideCoordinateSystem=0)
        return instance(pixels, PyramidUID=f"2.25.{x}", TotalPixelMatrixOriginSequence=origin)

    write(tmp_path, a=area(PIXELS, 1), b=area(PIXELS[:30, :50], 9), c=area(~PIXELS, 1))
    slide = image.open_slide(tmp_path)
    assert (slide.series, len(slide.levels)) == (("Baseline", "Baseline 2", "Baseline 3"), 1)
    check(image.open_slide(tmp_path / "c.dcm"), ~PIXELS)
    check(image.open_slide(tmp_path, 2), PIXELS[:30, :50])


@pytest.mark.parametrize("kept", [0, 200, 700])
def test_a_level_whose_header_is_lost_is_an_error(folder, kept):
    write(folder, d=(folder / "d.dcm").read_bytes()[:kept])
    with pytest.raises(image.DecodeError, match=r"d\.dcm: truncated"):
        image.open_slide(folder)
    assert image.open_slide(folder, partial=True).levels[0].shape == (21, 35, 3)


def test_a_level_without_a_series_and_an_empty_folder_are_errors(folder):
    write(folder, d=instance(PIXELS, SeriesInstanceUID=""))
    for source in (folder, folder / "a.dcm"):
        with pytest.raises(image.DecodeError, match="no SeriesInstanceUID; it may be a level"):
            image.open_slide(source)
    with pytest.raises(image.DecodeError, match="the folder holds no DICOM slide"):
        image.open_slide(write(folder / "empty"))


def test_a_slide_at_a_url_is_read_in_ranges(folder):
    pytest.importorskip("aiohttp")
    from http_server import Server

    large = np.tile(PIXELS, (16, 12, 1))
    write(folder, large=instance(large, tile=(64, 64)))
    with Server(folder.parent) as server:
        for name in ("slide/", "slide/label.dcm"):
            slide = pickle.loads(pickle.dumps(image.open_slide(server.url(name))))
            assert_close(slide.read_region((100, 100, 150, 150)), large[100:150, 100:150])
            assert_close(slide.read_region(level=2), image.open_slide(folder).read_region(level=2))
            assert slide.objective_power == 40 and "label" in slide.associated_images
        assert server.bytes_sent < large.size // 2
        for status in (400, 403, 404, 405):
            server.faults = [None, status]  # The second request is for the folder's index.
            assert image.open_slide(server.url("slide/label.dcm")).series == ("Label",)


@pytest.mark.parametrize("order", [None, [0]], ids=["full", "sparse"])
def test_no_python_runs_for_each_frame(order):
    def calls(count):
        made = instance(PIXELS[:16, :32], JPEG, table="empty", order=order)
        made.NumberOfFrames, made.TotalPixelMatrixRows = count, 16 * count
        made.PixelData = made.PixelData[:8] + made.PixelData[8:] * count
        data = dicoms.saved(made)
        if order:  # pydicom would be slow to write so many groups.
            start = data.index(b"\x00\x52\x30\x92SQ") + 8
            group, end = data[start + 4 : data.index(PIXEL_DATA)], data.index(PIXEL_DATA)
            row = b"\x48\x00\x1f\x02SL\x04\x00"
            groups = b"".join(
                group.replace(row + b"\1\0\0\0", row + struct.pack("<i", 1 + 16 * n)) for n in range(count)
            )
            data = data[:start] + struct.pack("<I", len(groups)) + groups + data[end:]
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            slide = image.open_slide(data)
            assert (
                slide.read_region((16 * count - 16, 0, 16 * count, 32)).any() and slide.objective_power == 40
            )
        finally:
            sys.setprofile(None)
        return len(events)

    image.open_slide(slide_file(PIXELS, JPEG, order=order and range(9), table="empty")).read_region()
    calls(100), calls(20_100)  # The first calls also load kernels.
    assert calls(20_100) - calls(100) < 20_000 / 4  # A long header is scanned in growing parts.


def test_a_level_with_fewer_focal_planes_keeps_the_numbers_of_its_paths(tmp_path):
    pages = [PIXELS, ~PIXELS, PIXELS // 2, PIXELS // 3]
    small = [each[::2, ::2] for each in pages[::2]]
    slide = image.open_slide(write(tmp_path, a=instance(pages, paths="AB"), b=instance(small, paths="AB")))
    assert_close(slide.read_region(level=1, page=slide.page_at(channel="B")), small[1])
    assert_close(slide.read_stack(z=1), np.stack(pages[1::2]))
    assert slide.thumbnail(10, page=3).max() <= 85
    with pytest.raises(image.DecodeError, match="none of the slide's files has page 1 of level 1"):
        slide.read_region(level=1, page=1)


def segmentation(masks, kind, step=1, order=None):
    """The masks are segments 1 to 3, or one label map."""
    numbers = ("1", "2", "3")[: len(masks)]
    made = instance(
        [each[::step, ::step] for each in masks],
        order=order,
        paths=numbers,
        downsample=step,
        SOPClassUID="1.2.840.10008.5.1.4.1.1.66.7" if kind == "LABELMAP" else uid.SegmentationStorage,
        SeriesInstanceUID="2.25.77",
        ImageType=["DERIVED", "PRIMARY"],
        SegmentationType=kind,
        SegmentSequence=[item(SegmentNumber=n + 1, SegmentLabel=name)[0] for n, name in enumerate("abc")],
    )
    del made.OpticalPathSequence, made.NumberOfOpticalPaths
    for group in made.get("PerFrameFunctionalGroupsSequence", ()):
        number = int(group.OpticalPathIdentificationSequence[0].OpticalPathIdentifier)
        group.SegmentIdentificationSequence = item(ReferencedSegmentNumber=number)
        del group.OpticalPathIdentificationSequence
    if kind == "BINARY":
        made.PixelData = np.packbits(np.frombuffer(made.PixelData, np.uint8), bitorder="little").tobytes()
        made.BitsAllocated, made.BitsStored, made.HighBit = 1, 1, 0
    return made


@pytest.mark.parametrize("order", [None, [*range(26, 17, -1), *range(1, 9)]], ids=["full", "sparse"])
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL"])
def test_the_segments_of_a_segmentation_are_pages(kind, order):
    masks = [without(PIXELS[..., 0] & 1, [0]), PIXELS[..., 1] & 0, PIXELS[..., 2] & 1]
    slide = image.open_slide(dicoms.saved(segmentation(masks, kind, order=order)))
    assert (slide.channel_names, slide.page_axes) == (("a", "b", "c"), {"channel": 3})
    assert_close(slide.read_stack(), np.stack(masks))


def test_a_segmentation_beside_its_slide(tmp_path):
    labels = PIXELS[..., 0] & 3
    write(tmp_path, a=segmentation([labels], "LABELMAP"), b=segmentation([labels], "LABELMAP", 2))
    assert_close(image.open_slide(tmp_path).read_region(level=1), labels[::2, ::2])
    write(tmp_path, slide=instance(PIXELS))
    check(image.open_slide(tmp_path), PIXELS)
    check(image.open_slide(tmp_path, "2.25.77"), labels)
    check(image.open_slide(tmp_path / "b.dcm"), labels)
    of_a_scan = segmentation([labels], "LABELMAP")
    del of_a_scan.TotalPixelMatrixRows
    with pytest.raises(image.DecodeError, match="is not a slide; use"):
        image.open_slide(dicoms.saved(of_a_scan))
