"""TIFF files in LZW, Deflate, Zstd and PackBits."""

import io
import zlib

import mock_driver
import numpy as np
import pytest
import tifffile
from image.samples import host, picture
from image.slides import pyramid, random_regions, retagged
from image.tiffs import built, noise, refusal, same, written
from PIL import Image
from streams.peers import lzw

import inbounds as ib
from inbounds import image
from inbounds.batching import features
from inbounds.image.containers.assembly import Assembly
from inbounds.image.io import early_uploads

RGB = picture(0, (41, 150, 3))
GREY = RGB[..., 1].copy()


@pytest.mark.parametrize("compression", ["lzw", "zlib", "deflate", "zstd", "packbits"])
def test_tiles_strips_and_planes(device, compression):
    regions = [(0, 0, 41, 150), *random_regions(0, RGB.shape, 5).tolist()]
    files = [
        written(RGB, compression, tile=(16, 32), predictor=2),
        written(RGB, compression, rowsperstrip=16),
        written(np.moveaxis(RGB, 2, 0), compression, rowsperstrip=41, planarconfig="separate", predictor=2),
    ]
    for data in files:
        for (y0, x0, y1, x1), found in zip(
            regions, image.open_tiff(data).read_regions(regions, 0, device), strict=True
        ):
            same(found, RGB[y0:y1, x0:x1])
    for found in image.decode_batch(files * 2, device):
        same(found, RGB)


@pytest.mark.parametrize(
    ("dtype", "predictor"),
    [("u1", 2), ("i2", 1), ("i2", 2), ("u4", 2), ("f2", 3), ("f4", 1), ("f4", 3), ("f8", 3)],
)
def test_predictors_in_both_byte_orders(any_config, dtype, predictor):
    pictures = [noise(shape, dtype) for shape in ((19, 131, 3), (3, 1), (2, 5, 40))]
    files = [
        written(each, "packbits", predictor=predictor, byteorder=order, rowsperstrip=17)
        for order in "<>"
        for each in pictures
    ]
    for found, expected in zip(image.decode_batch(files, any_config), pictures * 2, strict=True):
        same(found, expected)


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("u2", 1), ("u4", 2), ("f4", 4)])
def test_predictors_on_rows_of_whole_words(any_config, dtype, channels):
    pixels = noise((17, 300, channels), dtype).squeeze()
    layout = {"planarconfig": "contig", "photometric": "minisblack"} if channels > 1 else {}
    data = written(pixels, "packbits", predictor=True, tile=(16, 272), **layout)
    same(image.open_tiff(data).read_region(device=any_config), pixels)


def test_warps_paste_words_samples_planes_and_subsampled_planes(monkeypatch):
    wide, regions = noise((37, 1200), "u1"), [(0, 0, 37, 1200), (1, 3, 36, 1100)]
    planes = written(np.moveaxis(RGB, 2, 0), None, planarconfig="separate", tile=(32, 144))
    chroma = [RGB[..., 0].tobytes(), *(RGB[::2, ::2, plane].tobytes() for plane in (1, 2))]
    tags = {"PhotometricInterpretation": 6, "PlanarConfiguration": 2, "YCbCrSubSampling": (2, 2)}
    subsampled = built(RGB.shape, chroma, **tags)
    upsampled = image.open_tiff(subsampled).read_region()
    monkeypatch.setattr("inbounds.image.containers.assembly.block_threads", lambda device: 128)
    slide = image.open_tiff(written(wide, "packbits", rowsperstrip=35))
    for y0, x0, y1, x1 in regions:
        same(slide.read_region((y0, x0, y1, x1)), wide[y0:y1, x0:x1])
    same(image.open_tiff(planes).read_region(), RGB)
    same(image.open_tiff(subsampled).read_region(), upsampled)


@pytest.mark.parametrize(
    ("pixels", "predictor"), [(RGB, 2), (GREY / np.float32(3), 2), (GREY / np.float32(3), 3)]
)
def test_files_from_libtiff(device, pixels, predictor):
    Image.fromarray(pixels).save(
        file := io.BytesIO(), "TIFF", compression="tiff_lzw", tiffinfo={317: predictor}
    )
    same(image.decode(file.getvalue(), device), pixels)


@pytest.mark.parametrize(("compression", "compress"), [("lzw", lzw.compress), ("zlib", zlib.compress)])
def test_the_foot_of_an_image_may_be_padded_or_not(device, compression, compress):
    strips = [compress(np.resize(GREY[y:], (16, 150)).tobytes()) for y in (0, 16, 32)]
    layout = {"shape": GREY.shape, "dtype": GREY.dtype, "rowsperstrip": 16, "photometric": "minisblack"}
    tifffile.imwrite(file := io.BytesIO(), iter(strips), compression=compression, **layout)
    same(image.decode(file.getvalue(), device), GREY)
    narrow = GREY[:, :96]
    same(
        image.decode(
            pyramid([narrow], compression, lambda tile: compress(tile.tobytes()), pad=False), device
        ),
        narrow,
    )
    short = pyramid([narrow], compression, lambda tile: compress(tile.tobytes()[:-1]))
    assert "fewer bytes than its pixels need" in refusal(short, device).cause


def test_a_nan_reaches_only_the_outputs_that_it_lies_under(any_config, monkeypatch):
    if features.runs_warps(any_config):
        monkeypatch.setattr("inbounds.image.containers.decoder.block_threads", lambda device: 128)
    pixels = np.ones((16, 16), np.float32)
    pixels[5, 9], pixels[12, 1] = np.nan, np.inf
    for size, expected in (16, [[5, 9]]), (8, [[2, 4], [3, 4], [2, 5], [3, 5]]):
        found = host(image.decode_tensor([written(pixels, "packbits")], any_config, size=(size, size)))
        assert sorted(np.argwhere(np.isnan(found.squeeze())).tolist()) == sorted(expected)


def test_what_follows_the_samples_matters_only_for_a_checksum(device):
    for end in b"", b"\xff\xff", bytes(9):
        data = pyramid([GREY], "lzw", lambda tile, end=end: lzw.packed(lzw.codes_of(tile.tobytes())) + end)
        same(image.decode(data, device), GREY)
    for compress, cause in (
        (lambda tile: zlib.compress(tile.tobytes())[:-4] + bytes(4), "checksum"),
        (lambda tile: zlib.compress(tile.tobytes() + b"!"), "more bytes"),
    ):
        assert cause in refusal(pyramid([GREY], "zlib", compress), device).cause


@pytest.mark.parametrize("pixels", [GREY, GREY / np.float32(3)], ids=["predictor 2", "predictor 3"])
def test_a_cut_file_gives_its_whole_rows(device, pixels):
    data = written(pixels, rowsperstrip=16, predictor=True)
    page = tifffile.TiffFile(io.BytesIO(data)).pages[0]
    cut = data[: page.dataoffsets[1] + page.databytecounts[1] // 2]
    assert refusal(cut, device).kind == "truncated"
    found = host(image.open_tiff(cut, partial=True).read_region(device=device, fill=9))
    rows = int((found == pixels).all(axis=1).sum())
    assert 20 < rows < 28 and not found[rows:32].any() and (found[32:] == 9).all()


def test_tiles_that_are_left_out_have_the_fill_value(device):
    data = pyramid([GREY], "lzw", lambda tile: b"")
    assert (host(image.open_tiff(data).read_region(device=device, fill=3)) == 3).all()


def test_a_long_strip_is_decoded_once_for_all_its_regions():
    pixels = np.resize(GREY[0, :7], (1100, 1000))
    slide = image.open_tiff(written(pixels, rowsperstrip=1100))
    regions = [(0, 0, 5, 5), (1090, 990, 1100, 1000)]
    assert len(slide._plan(regions, 0, "cpu", 0, 0).windows.table) == 1
    same(slide.read_regions(regions)[1], pixels[1090:, 990:])


@pytest.mark.parametrize("compression", ["lzw", "jpeg"])
def test_a_tile_that_is_the_region_is_not_copied(device, compression):
    slide = image.open_tiff(written(noise((32, 96), "u1"), compression, tile=(32, 48)))
    whole = host(slide.read_region(device=device))
    with ib.profile() as profile:
        found = slide.read_region((0, 48, 32, 96), device=device)
    same(found, whole[:, 48:])
    assert "paste" not in [row.name for row in profile.rows]
    same(slide.read_region((1, 48, 32, 96), device=device), whole[1:, 48:])


def test_a_bad_tile_that_is_the_region_has_the_fill_value(device):
    data = pyramid([GREY[:32, :48]], "zlib", lambda tile: zlib.compress(tile.tobytes())[:-4] + bytes(4))
    found, errors = image.open_tiff(data).read_regions(
        [(0, 0, 32, 48)], 0, device, "return", stack=True, fill=7
    )
    assert "checksum" in errors[0].cause and (host(found) == 7).all()


@pytest.mark.parametrize("dtype", ["u1", "u2", "f8"])
def test_rows_are_copied_at_every_alignment(device, dtype):
    pixels = noise((20, 48), dtype)
    slide = image.open_tiff(written(pixels, "packbits", tile=(16, 16)))
    regions = [(3, x0, 19, x1) for x0 in (0, 8, 4, 2, 1) for x1 in (48, 40, 44, 46, 47)]
    for (y0, x0, y1, x1), found in zip(regions, slide.read_regions(regions, 0, device), strict=True):
        same(found, pixels[y0:y1, x0:x1])


def test_tiles_count_towards_the_limits_with_their_padding():
    data = written(np.zeros((1, 16 * 400), np.uint8), "zlib", tile=(16384, 16))
    assert "too much coded data" in refusal(data, limits=image.Limits(decoded_bytes=1 << 18)).cause
    assert refusal(retagged(written(GREY, tile=(48, 160)), TileWidth=1 << 24)).kind == "truncated"


@pytest.mark.parametrize(
    ("pixels", "tags", "cause"),
    [
        (RGB, {"PhotometricInterpretation": 6}, "predictor, HORIZONTAL"),
        (RGB, {"BitsPerSample": (5, 6, 5)}, "differ in their bits, which are (5, 6, 5)"),
        (GREY, {"Compression": 50001}, "its compression is WEBP"),
        (GREY.astype("i1"), {"SampleFormat": 5}, "8 bits and SampleFormat 5"),
        (GREY, {"Predictor": 3}, "predictor, FLOATINGPOINT"),
        (GREY, {"Predictor": 34892}, "predictor, HORIZONTALX2"),
    ],
    ids=[
        "subsampled",
        "565",
        "WebP",
        "no type",
        "float predictor",
        "DNG predictor",
    ],
)
def test_what_is_not_read_is_refused_by_name(pixels, tags, cause):
    error = refusal(retagged(written(pixels, predictor=2), **tags), color="rgb")
    assert error.kind == "unsupported" and cause in error.cause


def test_a_wrong_reduce_blames_no_tile():
    data = written(GREY, tile=(16, 16))
    levels = pyramid([GREY[:32, :64], GREY[:16, :32]], "lzw")
    for read, ending in [
        (lambda: image.decode(data, reduce=1), "LZW has no reduced resolutions, so `reduce` must be 0"),
        (lambda: image.decode(levels, reduce=2), "so `reduce` must be 0 or 1"),
        (lambda: image.open_tiff(data).read_region(reduce=1), "so `reduce` must be 0"),
        (lambda: image.decode(written(GREY, "jpeg", tile=(16, 16)), reduce=4), "3 for lossy JPEG"),
    ]:
        with pytest.raises(image.DecodeError, match=f"^request: .*{ending}$") as caught:
            read()
        assert "tile" not in caught.value.cause


def test_a_file_that_is_cut_before_the_end_of_its_directory_is_truncated(caplog):
    Image.fromarray(GREY).save(file := io.BytesIO(), "TIFF", compression="tiff_lzw", strip_size=1500)
    data = file.getvalue()
    start = int.from_bytes(data[4:8], "little")
    assert start > len(data) // 2
    for size in 4, 7, 8, start // 2, *range(start, len(data)):
        assert refusal(data[:size]).kind == "truncated", size
    assert refusal(data[:start], partial=True).kind == "truncated"
    assert "no directory" in refusal(data[:4] + bytes(4) + data[8:]).cause
    assert not caplog.records


def test_an_array_is_read_in_place(device, monkeypatch):
    monkeypatch.setattr(early_uploads, "_MIN_BYTES", 1)
    monkeypatch.setattr(early_uploads, "_MAX_PART_BYTES", 5000)
    monkeypatch.setattr(early_uploads, "_LAST_PART_BYTES", 2000)
    data = written(RGB, tile=(16, 16))
    array = ib.empty(len(data), np.uint8) if device == "cpu" else ib.pinned(len(data), np.uint8)
    array[:] = np.frombuffer(data, np.uint8)
    slide = image.open_tiff(array)
    assert np.shares_memory(
        slide._plan([(0, 0, 41, 150)], 0, device, 0, 0).plan_ranges().read.result().buffer, array
    )
    same(slide.read_region(device=device), RGB)
    same(slide.read_region((1, 2, 3, 4), device=device), RGB[1:3, 2:4])


def test_a_path_is_decoded_while_it_is_read(device, monkeypatch, tmp_path):
    monkeypatch.setattr(early_uploads, "_RUN_BYTES", 3000)
    (path := tmp_path / "file.tif").write_bytes(data := written(RGB, tile=(16, 16)))
    with image.open_tiff(path) as slide:
        same(slide.read_region(device=device), RGB)
        path.write_bytes(data + b"more")
        with pytest.raises(OSError, match="changed"):
            slide.read_region(device=device)


@pytest.mark.parametrize("compression", ["lzw", "jpeg", "jpeg2000"])
def test_the_chunks_of_a_call_share_one_plan_of_copies(device, compression, monkeypatch):
    slide = image.open_tiff(written(GREY, compression, tile=(16, 16)))
    regions = [(0, 0, 41, 150), *random_regions(1, GREY.shape, 5).tolist()]
    expected = slide.read_regions(regions, 0, device)
    plans, upload = [], Assembly._upload_copies
    monkeypatch.setattr(Assembly, "_upload_copies", lambda *given: plans.append(0) or upload(*given))
    monkeypatch.setattr(
        "inbounds.image.core.decoding.split_into_chunks", lambda files, *_: np.array_split(files, 4)
    )
    for found, pixels in zip(slide.read_regions(regions, 0, device), expected, strict=True):
        same(found, host(pixels))
    assert len(plans) == 1
    monkeypatch.setattr("inbounds.image.containers.assembly.PLANE_ALIGNMENT", 4096)  # The plan is then wrong.
    same(slide.read_region(device=device), host(expected[0]))
    assert len(plans) == 6


def test_each_tile_is_uploaded_once_and_ahead_of_its_chunk(tmp_path):
    (tmp_path / "file.tif").write_bytes(written(noise((48, 160), "u1"), "packbits", tile=(16, 16)))
    source = f"""
import time
import numpy as np
import inbounds as ib
from inbounds.batching.scheduler import side_stream
from inbounds.compression.packbits.decompressor import PackBitsDecompressor
from inbounds.image.codecs.tiff import decoder
from inbounds.image.core.decoding import decode_files
from inbounds.image.io import early_uploads, source
from inbounds.runtime.backends.cuda.queue import CudaQueue
from unittest import mock
ib.settings.cache_dir = {str(ib.settings.cache_dir)!r}  # It compiles nothing for the mock.
PackBitsDecompressor.decode, decoder._check_tiles = lambda _, chunk: chunk.arrays, mock.Mock()
early_uploads._MIN_BYTES, early_uploads._MAX_PART_BYTES, early_uploads._LAST_PART_BYTES = 1, 3000, 1200
early_uploads._RUN_BYTES, early_uploads._GROWTH = 3000, 4 / 3
copy, events = CudaQueue.copy, []

def copying(queue, kind, *arguments):
    if kind == "upload":
        assert queue.handle == side_stream("cuda:0").handle
        events.append("upload")
    copy(queue, kind, *arguments)

CudaQueue.copy = copying

def chunks_of(file):
    events.clear()
    reader, chunks = ib.image.open_tiff(file)._plan([(0, 0, 48, 160)], 0, "cuda:0", 0, 0), []
    streams = reader.read_streams(reader.plan_ranges())
    early = events.copy()
    decode_files(reader.parse_headers(streams), lambda chunk, *_: chunks.append((chunk, len(events))), False)
    data = np.fromfile("file.tif", np.uint8)
    for chunk, _ in chunks:
        found = chunk.data.numpy()
        assert len(found) % 4 == 0
        for index, (start, end, *_) in zip(chunk.members, chunk.placements.tolist()):
            assert np.array_equal(found[start:end], data[reader.offsets[index] :][: reader.lengths[index]])
    return early, [(len(chunk), count - len(early)) for chunk, count in chunks]

data = np.fromfile("file.tif", np.uint8)
shift = (1 - len(data)) % 4  # The file then ends within a word.
file = ib.pinned(shift + len(data), np.uint8)[shift:]
file[:] = data
sizes = [12, 6, 6, 4, 2]  # Each chunk uploads its tables and the next part.
assert chunks_of(file) == (["upload"], list(zip(sizes, [2, 4, 6, 8, 9])))

read = source.FileSource.read_ranges_into
source.FileSource.read_ranges_into = lambda *arguments: time.sleep(0.02) or read(*arguments)
early, chunks = chunks_of("file.tif")  # Every chunk has waited for its part, and uploads it once.
assert (early, [size for size, _ in chunks], chunks[-1][1]) == ([], [10, 10, 10], 6)

with mock.patch.object(early_uploads, "ib", wraps=ib) as failing:
    failing.empty.side_effect = [mock.DEFAULT, MemoryError, MemoryError]
    assert chunks_of(file) == (["upload"], list(zip(sizes, [1, 3, 5, 7, 9])))
    assert chunks_of("file.tif") == ([], [(10, 2), (10, 4), (10, 6)])
"""
    mock_driver.run(tmp_path, source, is_lazy=True)
