"""Uncompressed and PNG tiles, samples of every depth, and their colours."""

import io
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from image import peers
from image.samples import host, picture
from image.slides import pyramid, random_regions, retagged, subsampled_planes
from image.tiffs import built, data_units, noise, packed, refusal, same, written
from PIL import Image

import inbounds as ib
from inbounds import image
from inbounds.image.codecs import bands

RGB = picture(0, (41, 53, 3))
GREY = RGB[..., 1].copy()
PALETTE = noise((3, 1 << 16), "u2") | 256


class CountingFile(io.BytesIO):
    count = 0

    def read(self, size=-1):
        self.count += len(data := super().read(size))
        return data


def check_regions(data, pixels, device, **options):
    regions = [(0, 0, *pixels.shape[:2]), *random_regions(0, pixels.shape, 4).tolist()]
    slide = image.open_tiff(data, **options)
    for (y0, x0, y1, x1), found in zip(regions, slide.read_regions(regions, 0, device), strict=True):
        same(found, pixels[y0:y1, x0:x1])
    y0, x0, y1, x1 = regions[1]
    same(slide.read_region(regions[1], 0, device), pixels[y0:y1, x0:x1])


@pytest.mark.parametrize("compression", [None, "png"])
def test_tiles_strips_and_planes(device, compression):
    deep = noise((20, 35), "u2")
    files = [
        (written(RGB, compression, tile=(16, 32), photometric="rgb"), RGB),
        (written(RGB, compression, rowsperstrip=16, photometric="rgb"), RGB),
        (written(np.moveaxis(RGB, 2, 0), compression, rowsperstrip=7, planarconfig="separate"), RGB),
        (written(deep, compression, byteorder="<" if compression else ">"), deep),
    ]
    for data, pixels in files:
        check_regions(data, pixels, device)
    for found, (_, pixels) in zip(
        image.decode_batch([each for each, _ in files], device), files, strict=True
    ):
        same(found, pixels)


def test_png_tiles_keep_their_few_bits(device):
    def encode(tile):
        Image.fromarray(tile > 0).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    check_regions(retagged(pyramid([GREY & 1], "png", encode), BitsPerSample=1), GREY & 1, device)


@pytest.mark.parametrize("is_signed", [False, True])
def test_integers_of_every_depth(device, is_signed):
    files, expected = [], []
    for bits in [bits for bits in range(1, 64) if bits not in (8, 16, 32)]:
        words = noise((3, 5, 2), "i8" if is_signed else "u8") >> 64 - bits
        expected += [words.astype(f"{words.dtype.kind}{next(n for n in (1, 2, 4, 8) if bits <= 8 * n)}")] * 2
        tags = {"BitsPerSample": bits, "SampleFormat": 1 + is_signed, "RowsPerStrip": 2}
        differences = np.diff(words, axis=1, prepend=words.dtype.type(0))
        files.append(built(words.shape, [packed(words[:2], bits), packed(words[2:], bits)], **tags))
        strips = [packed(differences[:2], bits), packed(differences[2:], bits)]
        files.append(built(words.shape, strips, ">", Predictor=2, **tags))
    for found, pixels in zip(image.decode_batch(files, device), expected, strict=True):
        same(found, pixels)
    assert image.info(files[-1]).bits == 63


@pytest.mark.parametrize("dtype", ["u8", "i8"])
def test_integers_of_64_bits(device, dtype):
    pixels = noise((9, 20), dtype)
    same(image.decode(written(pixels, "packbits", predictor=False, byteorder=">"), device), pixels)
    differences = np.diff(pixels, axis=1, prepend=pixels.dtype.type(0)).tobytes()
    tags = {"BitsPerSample": 64, "SampleFormat": 1 + (dtype == "i8"), "PhotometricInterpretation": 0}
    same(image.decode(built(pixels.shape, [differences], Predictor=2, **tags), device), ~pixels)


def test_floats_of_24_bits(device):
    raw = noise((40, 50, 3), "u1").copy()
    raw[0, :4] = [(0, 0, 0), (128, 0, 1), (127, 0, 0), (63, 0, 0)]
    expected = imagecodecs.float24_decode(raw.tobytes(), byteorder=">").reshape(40, 50)
    planes = raw.swapaxes(1, 2).reshape(40, -1)
    for order, predictor, stored in [
        (">", 1, raw),
        ("<", 1, raw[..., ::-1]),
        ("<", 3, np.diff(planes, axis=1, prepend=np.uint8(0))),
    ]:
        data = built(
            (40, 50), [stored.tobytes()], order, BitsPerSample=24, SampleFormat=3, Predictor=predictor
        )
        np.testing.assert_array_equal(host(image.decode(data, device)), expected, strict=True)


@pytest.mark.parametrize(("mode", "compression"), [("L", "tiff_lzw"), ("1", "packbits")])
def test_reversed_bits(device, mode, compression):
    pixels = Image.fromarray(GREY).convert(mode)
    pixels.save(file := io.BytesIO(), "TIFF", compression=compression, tiffinfo={266: 2}, strip_size=99)
    assert tifffile.TiffFile(io.BytesIO(file.getvalue())).pages[0].fillorder == 2
    check_regions(file.getvalue(), np.asarray(pixels).astype(np.uint8), device)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 12, 16])
def test_palettes_of_every_depth(device, bits):
    indices, colors = noise((9, 21), "u2") >> 16 - bits, PALETTE[:, : 1 << bits]
    tags = {"BitsPerSample": bits, "PhotometricInterpretation": 3, "ColorMap": colors}
    data = built(indices.shape, [packed(indices, bits)], ">", **tags)
    check_regions(data, (colors.T >> 8).astype(np.uint8)[indices], device)
    same(image.decode(data, device, stored=True), indices.astype("u1" if bits <= 8 else "u2"))


@pytest.mark.parametrize(("compression", "encode"), [(34712, peers.htj2k), (None, None), ("lzw", None)])
def test_reduce_chooses_among_indices(device, compression, encode):
    indices, colors = noise((41, 53), "u1"), (PALETTE[:, :256].T >> 8).astype(np.uint8)
    data = pyramid([indices], compression, encode, (16, 32), photometric="palette", colormap=PALETTE[:, :256])
    thumbnail = image.open_tiff(data, color="rgb").thumbnail((10, 13))
    same(thumbnail, np.asarray(Image.fromarray(indices).resize((13, 10), Image.NEAREST)))
    same(image.decode(data, device, reduce=2), colors[indices[::4, ::4]])
    same(image.decode(data, device, reduce=1, region=(5, 3, 38, 50), stored=True), indices[6:38:2, 4:50:2])
    same(
        image.open_tiff(data).read_region((19, 33, 29, 50), 0, device, reduce=1),
        colors[indices[20:29:2, 34:50:2]],
    )


@pytest.mark.parametrize("factors", [(1, 1), (1, 2), (2, 2), (2, 4), (4, 4)], ids=str)
def test_lossless_ycbcr_equals_libtiff(device, factors):
    ycbcr = np.asarray(Image.fromarray(RGB[:40, :48]).convert("YCbCr"))
    parts = [data_units(ycbcr[y : y + 16], *factors) for y in (0, 16, 32)]
    layout = {"PhotometricInterpretation": 6, "YCbCrSubSampling": factors[::-1], "RowsPerStrip": 16}
    video = {
        "ReferenceBlackWhite": [16.0, 235, 128, 240, 128, 240],
        "YCbCrCoefficients": [0.2126, 0.7152, 0.0722],
    }
    for tags in ({}, video):
        data = built(ycbcr.shape, [zlib.compress(each) for each, _ in parts], Compression=8, **layout, **tags)
        expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
        assert np.abs(host(image.decode(data, device)) - expected.astype(int)).max() <= 1 + 2 * bool(tags)
    check_regions(data, np.concatenate([each for _, each in parts]), device, color="rgb")
    assert image.info(data).components[1].subsampling == factors[::-1]


def test_subsampled_ycbcr_of_odd_sizes_and_16_bits(device):
    stored, pixels = data_units(noise((7, 9, 3), "u2"), 2, 4)
    tags = {"BitsPerSample": 16, "PhotometricInterpretation": 6, "YCbCrSubSampling": (4, 2)}
    check_regions(built(pixels.shape, [stored], **tags), pixels, device, color="rgb")


def test_the_chroma_of_separate_planes_and_of_files_without_the_tag(device):
    data, pixels = subsampled_planes(RGB, (2, 2), (32, 32), lambda tile: zlib.compress(tile.tobytes()), 8)
    check_regions(data, pixels, device, color="rgb")
    planes = [zlib.compress(RGB[..., c].tobytes()) for c in range(3)]
    for strips, tags in ([RGB.tobytes()], {}), (planes, {"PlanarConfiguration": 2, "Compression": 8}):
        check_regions(built(RGB.shape, strips, PhotometricInterpretation=6, **tags), RGB, device, color="rgb")


def test_color_overrules_a_lossless_file(device):
    labelled = written(RGB, None, photometric="ycbcr", subsampling=(1, 1))
    converted = host(image.decode(labelled, device))
    assert not np.array_equal(converted, RGB)
    same(image.decode(written(RGB, photometric="rgb"), device, color="ycbcr"), converted)


def test_cmyk_of_every_type_becomes_one_tensor(device):
    inks = noise((8, 9, 4), "u1")
    expected = np.asarray(Image.fromarray(inks, "CMYK").convert("RGB"))
    for pixels, white in (inks / np.float32(255), 1), (inks * np.uint64(0x0101010101010101), 2.0**64):
        data = written(pixels, None, photometric="separated")
        same(image.decode(data, device), pixels)
        found = host(image.decode_tensor([data], device, channels=3))[0]
        assert np.abs(found.transpose(1, 2, 0) * (255 / white) - expected).max() < 0.51


@pytest.mark.parametrize("rows", [2500, 1500, 1399, 1])
def test_a_window_of_uncompressed_strips_reads_only_its_rows(device, rows):
    pixels = np.resize(noise((10007,), "u2"), (2500, 1500))
    slide = image.open_tiff(file := CountingFile(written(pixels, None, rowsperstrip=rows)))
    for y0, y1 in (3, 5), (1390, 1510), (2499, 2500):
        file.count = 0
        same(slide.read_region((y0, 700, y1, 900), device=device), pixels[y0:y1, 700:900])
        assert file.count == (y1 - y0) * 3000
    same(slide.read_region(device=device), pixels)
    limited = image.open_tiff(file, limits=image.Limits(decoded_bytes=1 << 16))
    same(limited.read_region((9, 9, 19, 19), device=device), pixels[9:19, 9:19])
    assert refusal(file.getvalue()[:-1], device).kind == "truncated"


@pytest.mark.parametrize(
    ("rows", "tags"),
    [
        (41, {"StripByteCounts": None}),
        (16, {"StripByteCounts": None}),
        (41, {"StripByteCounts": 0}),
        (16, {"StripByteCounts": [0, 0, 0]}),
        (16, {"StripByteCounts": [1 << 30] * 3}),
        (41, {"RowsPerStrip": 0xFFFFFFFF}),
        (41, {"RowsPerStrip": None}),
        (41, {"RowsPerStrip": 0}),
        (64, {}),
        (41, {"PlanarConfiguration": 2, "SamplesPerPixel": None, "PhotometricInterpretation": None}),
    ],
    ids=str,
)
def test_the_faults_of_old_writers(device, rows, tags):
    strips = [np.resize(GREY[y:], (rows, 53)).tobytes() for y in range(0, 41, rows)]
    tags = {"RowsPerStrip": rows, **tags}
    check_regions(built(GREY.shape, strips, **tags), GREY, device)
    check_regions(built(GREY.shape, list(map(zlib.compress, strips)), Compression=8, **tags), GREY, device)


def test_wrong_sizes_of_uncompressed_strips(device):
    strips = [GREY[:30].tobytes(), GREY[30:].tobytes()]
    check_regions(built(GREY.shape, strips, RowsPerStrip=30, StripByteCounts=[30, 11]), GREY, device)
    check_regions(built(GREY.shape, [GREY.tobytes()], RowsPerStrip=8), GREY, device)
    short = built(GREY.shape, [strips[0][:-1], strips[1]], RowsPerStrip=30)
    assert "row 0, column 0" in refusal(short, device).cause


@pytest.mark.parametrize("order", "<>")
def test_whole_uncompressed_rows_go_from_a_path_straight_to_the_result(tmp_path, order):
    pixels = noise((3, 20, 33), "u2")
    options = {"planarconfig": None, "byteorder": order, "rowsperstrip": 8, "photometric": "miniswhite"}
    (path := tmp_path / "a.tif").write_bytes(written(pixels, None, **options))
    with image.open_tiff(path) as slide:
        with ib.profile() as profile:
            same(slide.read_stack((3, 0, 19, 33), page=[2, 0]), ~pixels[[2, 0], 3:19])
        assert "paste" not in [row.name for row in profile.rows]
        same(slide.read_stack((3, 1, 19, 33), page=[2, 0, 2]), ~pixels[[2, 0, 2], 3:19, 1:])
        same(slide.read_region((-1, 0, 9, 33), fill=0), np.pad(~pixels[0, :9], [(1, 0), (0, 0)]))
        assert slide.read_regions([]) == []
        path.write_bytes(written(pixels[0], None, byteorder=order)[:-1])
        with pytest.raises(OSError, match="changed"):
            slide.read_region()
    assert refusal(path).kind == "truncated"


def test_a_cut_packed_file_gives_its_whole_rows(device):
    data = built(GREY.shape, [packed(GREY >> 3, 5)], BitsPerSample=5)[:-40]
    assert refusal(data, device).kind == "truncated"
    same(image.decode(data, device, partial=True), np.pad(GREY[:39] >> 3, [(0, 2), (0, 0)]))


def test_a_huge_strip_is_unpacked_in_the_memory_of_its_result(device, monkeypatch):
    monkeypatch.setattr(bands, "MIN_BYTES", 0)
    monkeypatch.setattr(bands, "BAND_BYTES", 400)
    floats = noise((23, 9, 3), "u1") / np.float32(7)
    same(image.decode(written(floats, "lzw", predictor=3, photometric="rgb"), device), floats)
    stored, pixels = data_units(noise((19, 9, 3), "u2"), 2, 4)
    tags = {"BitsPerSample": 16, "PhotometricInterpretation": 6, "YCbCrSubSampling": (4, 2)}
    same(image.decode(built(pixels.shape, [stored], **tags), device, color="rgb"), pixels)
    data = built(GREY.shape, [zlib.compress(packed(GREY >> 3, 5), 0)], BitsPerSample=5, Compression=8)
    same(image.decode(data, device), GREY >> 3)
    same(image.decode(data[:-44], device, partial=True), np.pad(GREY[:39] >> 3, [(0, 2), (0, 0)]))


def test_the_corpus_equals_tifffile(device, corpus):
    paths = [path for name in ("tiff", "geo") for path in sorted((corpus / "more" / name).iterdir())]
    assert len(paths) >= 77
    for path in paths:
        with tifffile.TiffFile(path) as file:
            for number, series in enumerate(file.series):
                # tifffile gives these samples as they are stored.
                color = "rgb" if series.keyframe.photometric in (0, 3) else None
                with image.open_tiff(path, number, color=color) as slide:
                    assert len(slide.levels) == len(series.levels), path
                    for index, level in enumerate(series.levels):
                        expected = level.asarray()
                        expected = np.moveaxis(expected, -3, -1) if "SYX" in level.axes else expected
                        expected = expected.astype(np.uint8) if expected.dtype == bool else expected
                        found = host(slide.read_stack(None, index, device))
                        np.testing.assert_array_equal(found, expected, str(path), strict=True)
        same(image.decode(path, device, frame=0), host(image.open_tiff(path).read_region(device=device)))
