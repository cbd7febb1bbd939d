"""`open_tiff`, against tifffile."""

import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from harness import run_script
from image.peers import htj2k, opj_compress, part1
from image.samples import assert_close, host, picture, to_rgb
from image.slides import expected, pyramid, random_regions
from PIL import Image

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg2000 import launch_config
from inbounds.image.containers import regions as region_reading

PIXELS = picture(1, (101, 150, 3))
LEVELS = [PIXELS, PIXELS[::2, ::2], PIXELS[::4, ::4]]
HT = pyramid(LEVELS, 34712, htj2k)


def assert_regions(slide, whole, device, level=0, tolerance=0, count=12, **options):
    regions = [(0, 0, *whole.shape[:2]), *random_regions(level, whole.shape, count).tolist()]
    found = slide.read_regions(regions, level, device, **options)
    for (y0, x0, y1, x1), pixels in zip(regions, found, strict=True):
        assert pixels.dtype == whole.dtype and ib.array_info(pixels).device == ib.device(device)
        assert_close(pixels, whole[y0:y1, x0:x1], tolerance)


@pytest.mark.parametrize("series", [0, "Thumbnail", "Macro"])
def test_the_aperio_slide_is_tifffile_s(corpus, device, series):
    path = corpus / "field/cmu_small_region.svs"
    with image.open_tiff(path, series) as slide:
        assert slide.series == ("Baseline", "Thumbnail", "Label", "Macro")
        whole = expected(path, series=slide.series.index(series) if series else 0)
        assert [level.shape for level in slide.levels] == [whole.shape]
        assert_regions(slide, whole, device, count=4)
        assert series or (slide.mpp, slide.levels[0].tile_width) == (0.499, 240)


def test_aperio_s_own_jpeg_2000_tiles(corpus, device):
    tiles = [(corpus / f"field/aperio_33005_tile_{name}.j2k").read_bytes() for name in "abba"]
    data = pyramid([np.zeros((500, 480, 3), np.uint8)], 33005, bytes, (256, 256), edit=lambda _: tiles)
    assert_regions(image.open_tiff(data), expected(data), device, tolerance=1)


def ycbcr_422(tile):
    planes = [tile[..., 0], tile[:, ::2, 1], tile[:, ::2, 2]]
    return opj_compress(planes, "-n 3 -mct 0", sampling=[(1, 1), (2, 1), (2, 1)])


KINDS = {
    "33005": lambda: (pyramid(LEVELS, 33005, part1), 0),
    "33005 by tifffile": lambda: (pyramid(LEVELS, 33005), 0),
    "33003 by tifffile": lambda: (pyramid(LEVELS, 33003), 0),
    "33003 of 4:2:2": lambda: (pyramid(LEVELS, 33003, ycbcr_422, (64, 80)), 1),
    "edge tiles cut to size": lambda: (pyramid(LEVELS, 34712, part1, pad=False), 0),
    "16-bit grey": lambda: (pyramid([each[..., 0] * np.uint16(200) for each in LEVELS], 34712), 0),
    "JPEG of YCbCr": lambda: (pyramid(LEVELS, "jpeg"), 0),
    "JPEG of RGB": lambda: (pyramid(LEVELS, "jpeg", compressionargs={"outcolorspace": "rgb"}), 0),
    "JFIF called RGB": lambda: (pyramid(LEVELS, "jpeg", imagecodecs.jpeg8_encode), 0),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_level_is_tifffile_s(device, kind):
    data, tolerance = KINDS[kind]()
    with image.open_tiff(data) as slide:
        assert [round(level.downsample) for level in slide.levels] == [1, 2, 4]
        for level in range(3):
            assert_regions(slide, expected(data, level), device, level, tolerance)


def test_aperio_s_33003_is_ycbcr_even_if_it_is_not_subsampled(device):
    """There tifffile gives the samples as they are coded."""
    data = pyramid([PIXELS], 33003, lambda tile: part1(tile, mct=False), description="Aperio Image Library")
    assert_regions(image.open_tiff(data), to_rgb(PIXELS).astype(np.uint8), device, tolerance=1)


def test_strips_planes_and_pages(device):
    strips, planes, pages = io.BytesIO(), io.BytesIO(), io.BytesIO()
    apart = np.moveaxis(PIXELS, 2, 0)
    tifffile.imwrite(strips, PIXELS, rowsperstrip=16, compression="jpeg", bigtiff=True, byteorder=">")
    assert_regions(image.open_tiff(strips), expected(strips.getvalue()), device)
    options = {"tile": (32, 32), "compression": "jpeg2000"}
    tifffile.imwrite(planes, apart, photometric="rgb", planarconfig="separate", **options)
    assert_regions(image.open_tiff(planes), PIXELS, device)
    padded = image.open_tiff(planes).read_region((-2, 0, 101, 153), device=device, fill=9)
    assert_close(padded, np.pad(PIXELS, ((2, 0), (0, 3), (0, 0)), constant_values=9))
    metadata = {"axes": "CYX", "PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"}
    tifffile.imwrite(pages, apart, photometric="minisblack", ome=True, metadata=metadata, **options)
    with image.open_tiff(pages) as slide:
        assert (slide.levels[0].pages, slide.mpp) == (3, 0.25)
        assert_regions(slide, apart[2], device, page=2)
    assert not pages.closed


def test_each_tile_is_decoded_once_whatever_the_chunks(device, monkeypatch):
    decoded, original = [], region_reading.decode_files

    def counting(batch, deliver, keeps_pixels):
        def count(chunk, *rest):
            decoded.append(len(chunk.members))
            deliver(chunk, *rest)

        original(batch, count, keeps_pixels)

    monkeypatch.setattr(region_reading, "decode_files", counting)
    monkeypatch.setattr(launch_config.config_for(device), "chunk_bytes", 4000)
    slide = image.open_tiff(HT)
    assert_regions(slide, PIXELS, device, count=100)
    assert sum(decoded) == 16 and len(decoded) > 4
    decoded.clear()
    slide.read_regions([(32, 48, 64, 96), (33, 50, 40, 97)], device=device)
    assert sum(decoded) == 2


def test_stacking_and_padding(device):
    slide, padded = image.open_tiff(HT), np.pad(PIXELS, ((60, 60), (60, 60), (0, 0)), constant_values=255)
    corners = np.array([(-60, -60), (-5, 7), (20, 20), (90, 140), (101, 0), (30, 160)])
    stacked = slide.read_regions(
        np.hstack([corners, corners + np.array((40, 50))]), 0, device, stack=True, fill=255
    )
    assert_close(stacked, np.stack([padded[y:, x:][:40, :50] for y, x in corners + 60]))
    assert_close(slide.read_region((200, 0, 203, 4), 0, device, fill=7), np.full((3, 4, 3), 7))
    assert slide.read_regions([], 0, device) == []
    assert slide.read_regions([], 0, device, stack=True).shape == (0, 0, 0, 3)


@pytest.mark.parametrize("compression", [34712, "jpeg"])
def test_reduce_is_that_of_each_tile(device, compression):
    tiles, encode = [], imagecodecs.jpeg8_encode if compression == "jpeg" else htj2k
    data = pyramid([PIXELS], compression, encode, edit=lambda made: tiles.extend(made) or made)
    small = image.decode_batch(tiles, reduce=2)
    whole = np.vstack([np.hstack(small[row : row + 4]) for row in range(0, 16, 4)])[:26, :38]
    with image.open_tiff(data) as slide:
        assert_close(slide.read_region(device=device, reduce=2), whole)
        assert_close(slide.read_region((5, 8, 70, 149), device=device, reduce=2), whole[2:18, 2:])


def replacing(number, make):
    return lambda tiles: [make(tile) if index == number else tile for index, tile in enumerate(tiles)]


def test_a_tile_that_was_left_out_is_background(device):
    data = pyramid([PIXELS], 34712, part1, edit=replacing(5, lambda _: b""))
    whole = expected(data)
    assert not whole[32:64, 48:96].any()
    assert_regions(image.open_tiff(data), whole, device)
    whole[32:64, 48:96] = 255
    assert_regions(image.open_tiff(data), whole, device, fill=255)


BAD_TILES = {
    "the codestream ends": lambda tile: tile[:200],
    "not a JPEG, JPEG 2000": lambda tile: bytes(99),
    r"holds uint8 of shape \(31, 48, 3\), not uint8 of shape \(32, 48, 3\)": lambda _: htj2k(
        PIXELS[:31, :48]
    ),
    r"holds uint8 of shape \(32, 48, 1\)": lambda _: htj2k(PIXELS[:32, :48, 0]),
    "code-block's coded data": lambda tile: tile[:-40] + b"\xff" * 38 + tile[-2:],
}


@pytest.mark.parametrize("cause", BAD_TILES)
def test_a_bad_tile_spoils_only_its_regions(device, cause, tmp_path):
    path = tmp_path / "ä slide.TIF"
    path.write_bytes(pyramid([PIXELS], 34712, htj2k, edit=replacing(6, BAD_TILES[cause])))
    regions = [(0, 0, 40, 40), (30, 70, 70, 110), (61, 0, 101, 40)]
    with image.open_tiff(path) as slide, tifffile.TiffFile(path) as tiff:
        with pytest.raises(image.DecodeError, match=f"row 1, column 2 of level 0: .*{cause}") as caught:
            slide.read_regions(regions, 0, device)
        assert caught.value.filename == str(path)
        assert 0 <= caught.value.offset - tiff.pages[0].dataoffsets[6] <= tiff.pages[0].databytecounts[6]
        first, error, last = slide.read_regions(regions, 0, device, "return")
        stacked, errors = slide.read_regions(regions, 0, device, "return", stack=True, fill=3)
    assert [each and str(each) for each in errors] == [None, str(error), None]
    assert_close(np.stack([host(first), host(last)]), np.stack([PIXELS[:40, :40], PIXELS[61:, :40]]))
    patched = PIXELS.copy()
    patched[32:64, 96:144] = 3
    assert_close(stacked, np.stack([patched[y0:y1, x0:x1] for y0, x0, y1, x1 in regions]))


def with_restarts(tile):
    Image.fromarray(tile).save(file := io.BytesIO(), "JPEG", restart_marker_rows=1)
    return file.getvalue()


def without_interval(number):
    """Empties a restart interval, which no header shows."""

    def spoil(tile):
        start, end = (tile.index(bytes([0xFF, 0xD0 + each])) for each in (number - 1, number))
        return tile[: start + 3] + tile[end:]

    return spoil


@pytest.mark.parametrize(
    ("encode", "spoil", "region"),
    [
        (imagecodecs.jpeg8_encode, lambda tile: tile[:-60] + tile[-2:], (0, 0, 8, 8)),
        (with_restarts, without_interval(1), (90, 0, 96, 8)),
    ],
    ids=["below", "above"],
)
def test_damage_anywhere_in_a_jpeg_tile_spoils_its_regions(device, encode, spoil, region):
    slide = image.open_tiff(pyramid([PIXELS], "jpeg", encode, (96, 48), edit=replacing(0, spoil)))
    whole, part = (slide.read_regions([each], 0, device, "return")[0] for each in [(0, 0, 96, 48), region])
    assert isinstance(part, image.DecodeError) and str(part) == str(whole)


def test_only_the_needed_pixels_of_jpeg_tiles_are_made(device, monkeypatch):
    data, shapes, original = pyramid([PIXELS], "jpeg"), [], region_reading.decode_files

    def measuring(batch, *arguments, **options):
        shapes.extend(batch.shapes[["height", "width"]].tolist())
        original(batch, *arguments, **options)

    monkeypatch.setattr(region_reading, "decode_files", measuring)
    regions = [(3, 40, 10, 50), (20, 30, 25, 35)]
    first, second = image.open_tiff(data).read_regions(regions, 0, device)
    assert shapes == [(22, 18), (7, 2)]
    assert_close(first, expected(data)[3:10, 40:50])
    assert_close(second, expected(data)[20:25, 30:35])


def test_a_file_that_is_cut_short_gives_the_tiles_that_it_has():
    data = pyramid([PIXELS], 34712, htj2k)
    slide = image.open_tiff(data[: len(data) // 2])
    assert_close(slide.read_region((0, 0, 32, 150)), PIXELS[:32])
    with pytest.raises(
        image.DecodeError, match=r"truncated: the tile at row 3, column 0 .* file ends before"
    ):
        slide.read_region((100, 0, 101, 1))


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "empty"), (b"<html>", "not a TIFF"), (HT[:8], "truncated"), (HT[:40], "truncated")],
    ids=range(4),
)
def test_what_is_no_slide_is_refused(data, cause):
    with pytest.raises(image.DecodeError, match=cause):
        image.open_tiff(data)


def test_damaged_directories_give_only_decode_errors():
    rng, refused = np.random.default_rng(0), 0
    data = pyramid([PIXELS[:40, :50]], 34712, htj2k)
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        end = tiff.pages[0].dataoffsets[0]
    for _ in range(300):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(4, end, 2)] = rng.integers(256, size=2)
        try:
            image.open_tiff(damaged.tobytes()).read_region((0, 0, 40, 50))
        except image.DecodeError:
            refused += 1
    assert 50 < refused < 300


def test_wrong_requests():
    slide = image.open_tiff(HT, limits=image.Limits(decoded_bytes=40_000))
    for error, cause, regions, options in [
        (image.DecodeError, r"\(0, 0, 9, 76\) is not inside level 1", [(0, 0, 9, 76)], {"level": 1}),
        (image.DecodeError, "not inside", [(-1, 0, 9, 9)], {}),
        (image.DecodeError, "limit is 40,000", [(0, 0, 101, 150)], {}),
        (image.DecodeError, "no pixel left", [(1, 1, 2, 2)], {"reduce": 1}),
        (image.DecodeError, "cannot be halved 5 times", [(0, 0, 9, 9)], {"reduce": 5}),
        (IndexError, "the last is 2", [], {"level": 3}),
        (IndexError, "no page 1", [], {"page": 1}),
        (ValueError, "y0 < y1", [(5, 0, 5, 9)], {}),
        (ValueError, "y0 < y1", [(0, 0, 500, 9), (5, 0, 5, 9)], {}),
        (ValueError, r"within 2\^40", [(-(2**63), 0, 2**63 - 1, 9)], {"fill": 0}),
        (ValueError, r"within 2\^40", np.array([(2**64 - 1, 0, 5, 9)], np.uint64), {"fill": 0}),
        (image.DecodeError, "too large", [(-(2**40), -(2**40), 2**40, 2**40)], {"fill": 0}),
        (ValueError, "rows of four integers", (0, 0, 5, 9), {}),
        (ValueError, "rows of four integers", [(0, 0, 5.5, 9)], {}),
        (ValueError, "one size", [(0, 0, 5, 9), (0, 0, 9, 5)], {"stack": True}),
        (ValueError, "at most 255", [], {"fill": 256}),
    ]:
        with pytest.raises(error, match=cause):
            slide.read_regions(regions, **options)
    with pytest.raises(image.DecodeError, match="no series 'Macro'"):
        image.open_tiff(HT, "Macro")
    with pytest.raises(image.DecodeError, match="compression is LZMA"):
        image.open_tiff(pyramid([PIXELS], "lzma")).read_region()
    slide.close()
    with pytest.raises(ValueError, match="closed"):
        slide.read_region((0, 0, 1, 1))


def test_levels_and_resolution():
    slide = image.open_tiff(
        pyramid(LEVELS, 33005, htj2k, resolution=(20_000, 20_000), resolutionunit="centimeter")
    )
    assert slide.mpp == 0.5 and image.open_tiff(HT).mpp is None
    assert [slide.level_for(times) for times in (0.5, 1, 1.9, 2, 4, 99)] == [0, 0, 0, 1, 2, 2]
    assert_close(slide.read_region(level=-1), LEVELS[2])


@pytest.mark.parametrize("by_path", [True, False])
def test_threads_share_a_slide(device, by_path, tmp_path):
    (tmp_path / "a.tif").write_bytes(HT)
    with image.open_tiff(tmp_path / "a.tif" if by_path else HT) as slide, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: assert_regions(slide, LEVELS[n % 3], device, n % 3), range(12)))


def test_a_pickled_slide_opens_its_file_again(tmp_path, monkeypatch):
    (tmp_path / "a.tif").write_bytes(HT)
    monkeypatch.chdir(tmp_path)
    with image.open_tiff("a.tif") as slide:
        pickled = pickle.dumps(slide)
    os.chdir(tmp_path.parent)
    with pickle.loads(pickled) as slide:
        assert_close(slide.read_region(), PIXELS)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_workers_of_a_data_loader_share_a_slide(start, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "a.tif").write_bytes(HT)
    np.save(tmp_path / "a.npy", PIXELS)
    script = f"""
        import numpy as np
        from torch.utils.data import DataLoader
        from inbounds import image

        if __name__ == "__main__":
            slide, pixels = image.open_tiff({str(tmp_path / "a.tif")!r}), np.load({str(tmp_path / "a.npy")!r})
            rows = [(y, 0, y + 1, 150) for y in range(len(pixels))]
            slide.read_region()
            workers = {{"num_workers": 2, "multiprocessing_context": {start!r}}}
            batches = DataLoader(rows, 8, collate_fn=slide.read_regions, **workers)
            print(np.array_equal(np.vstack([row for batch in batches for row in batch]), pixels))
    """
    assert run_script(tmp_path, script).stdout == "True\n"
