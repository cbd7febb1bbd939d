"""Sound JPEG files, against libjpeg-turbo."""

import imagecodecs
import numpy as np
import pytest
from image import jpegs
from image.editing import color_box, wrapped
from image.jpegs import APP0, COM, DHT, DQT, Writer, adobe, assert_as_libjpeg, libjpeg, pillow
from image.peers import htj2k, opj_compress, part1
from image.pixels.test_tensor import resized
from image.samples import assert_close, assert_planes, host, picture

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg import launch_config
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.decoding import decode_files

PIXELS = picture(0, (75, 141, 3))
DATA = pillow(PIXELS, quality=90)
SIDES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 127, 130)
ODD_FACTORS = (
    [(1, 2), (1, 1), (1, 1)],
    [(4, 1), (1, 1), (1, 1)],
    [(4, 2), (1, 1), (1, 1)],
    [(2, 2), (2, 1), (1, 2)],
    [(1, 1), (2, 2), (1, 1)],
    [(3, 2), (1, 1), (1, 2)],
    [(1, 4), (1, 2), (1, 1)],
)


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
@pytest.mark.parametrize("progressive", [False, True])
def test_ordinary_files_of_any_size_equal_libjpegs(any_config, subsampling, progressive):
    rng, files = np.random.default_rng(len(subsampling)), []
    for seed, (height, width) in enumerate(
        [*zip(SIDES, rng.permutation(SIDES), strict=True), (40, 1100)] * 2
    ):
        options = {"quality": int(rng.choice([5, 50, 90, 100])), "optimize": seed % 2 == 0}
        options |= {"progressive": progressive, "restart_marker_blocks": int(rng.choice([0, 0, 1, 5]))}
        if subsampling == "grey":
            files.append(pillow(picture(seed, (height, width)), **options))
        else:
            files.append(pillow(picture(seed, (height, width, 3)), subsampling=subsampling, **options))
    assert_as_libjpeg(files, any_config)


def test_scans_of_many_groups_fall_into_step(any_config):
    """Noise has long blocks, and a flat picture repeats codes that may never fall into step."""
    noise = np.random.default_rng(0).integers(0, 256, (256, 300, 3), np.uint8)
    flat = np.full((2000, 3000, 3), 200, np.uint8)
    flat[:16, :40], flat[700:740, 500:800] = noise[:16, :40], noise[:40]
    files = [
        pillow(picture(3, (700, 900, 3)), quality=95),
        pillow(picture(3, (700, 900, 3)), quality=95, restart_marker_rows=7),
        pillow(noise, quality=100, subsampling="4:4:4"),
        pillow(noise, quality=97, keep_rgb=True),
        pillow(flat),
        pillow(flat, optimize=True, subsampling="4:2:2"),
        imagecodecs.jpeg8_encode(flat[:900, :900, 0].astype(np.uint16), lossless=True, bitspersample=16),
    ]
    assert (
        min(map(len, files))
        > 2 * launch_config.GPU_CONFIG.group_size * launch_config.GPU_CONFIG.subsequence_bytes
    )
    assert_as_libjpeg(files, any_config)


def test_a_group_that_starts_out_of_step_is_put_right(any_config, monkeypatch):
    """An overlap of one subsequence is seldom enough."""
    monkeypatch.setattr(launch_config.GPU_CONFIG, "group_overlap", 1)
    assert_as_libjpeg([pillow(picture(seed, (600, 700, 3)), quality=99) for seed in range(3)], any_config)


def test_any_sampling_scans_and_restarts(any_config):
    rng, files = np.random.default_rng(1), []
    for seed, factors in enumerate(ODD_FACTORS * 3):
        size, restart = rng.integers(1, 60, 2).tolist(), int(rng.choice([0, 1, 3]))
        writer = Writer(size, factors, restart=restart, shares_tables=True, seed=seed)
        files.append(writer.file([None, [[0], [1], [2]], [[1, 2], [0]]][seed % 3]))
    assert_as_libjpeg(files, any_config)


def test_factors_that_do_not_divide_take_the_nearest_sample(device):
    """libjpeg refuses them, but it decodes a component of the same blocks that is alone."""
    data = Writer((40, 50), [(3, 3), (2, 2), (1, 2)], shares_tables=True).file([[0], [1, 2]], [adobe(0)])
    planes = [host(plane) for plane in image.decode_components(data, device)]
    alone = Writer((27, 34), [(2, 2)], shares_tables=True)
    alone.padded = Writer((40, 50), [(3, 3), (2, 2)]).padded[1:]
    assert_close(planes[1], libjpeg(alone.file()))
    y, x = np.indices((40, 50))
    expected = planes[0], planes[1][y * 2 // 3, x * 2 // 3], planes[2][y * 2 // 3, x // 3]
    assert_close(image.decode(data, device), np.dstack(expected))
    assert [each.subsampling for each in image.info(data).components] == [(1, 1), (1.5, 1.5), (3, 1.5)]


def test_twelve_bits(any_config):
    files = [
        imagecodecs.jpeg8_encode(picture(seed, (50 + seed, 70 - seed, 3), 12), level, bitspersample=12)
        for seed, level in enumerate((20, 90, 100))
    ]
    assert_as_libjpeg(files, any_config)
    assert image.decode(files[0], any_config).dtype == np.uint16


def test_cmyk_and_ycck_keep_libjpegs_polarity(any_config):
    """Each component has tables of its own, which makes eight."""
    writer = Writer((37, 45), [(2, 2), (1, 1), (1, 1), (2, 2)])
    assert_as_libjpeg(
        [writer.file(), writer.file(segments=[adobe(0)]), writer.file(segments=[adobe(2)])], any_config
    )


def test_what_decides_between_ycbcr_and_rgb(device):
    bare = Writer((20, 20), [(1, 1)] * 3, shares_tables=True).file()
    named = jpegs.patched(bare, jpegs.SOF1, 10, b"R\x11\0G\x11\0B")
    named = jpegs.patched(named, jpegs.SOS, 5, b"R\0G\x11B")
    jfif = APP0, b"JFIF\0\1\1" + bytes(7)
    cases = [(bare, [], "sYCC"), (named, [], "sRGB"), (named, [jfif], "sYCC"), (named, [adobe(1)], "sYCC")]
    cases += [(bare, [adobe(0)], "sRGB"), (bare, [adobe(0), jfif], "sYCC")]
    for data, extra, space in cases:
        segments, rest = jpegs.split(data)
        data = jpegs.joined(extra + segments, rest)
        assert image.info(data).colour_space == space
        assert_close(image.decode(data, device), libjpeg(data))
        for color, told in (("rgb", "RGB"), ("ycbcr", "YCbCr")):
            expected = libjpeg(data, colorspace=told, outcolorspace="RGB")
            assert_close(image.decode(data, device, color=color), expected)


def test_lossless_at_every_depth_with_every_predictor(any_config):
    cases = [(bits, 1 + (bits + turn) % 7) for bits in range(2, 17) for turn in (0, 3)]
    pictures = [picture(predictor, (150, 23 + bits), bits) for bits, predictor in cases]
    pictures[-1][::2, ::3] = 0
    pictures[-1][::2, 1::3] = 1 << 15
    files = [
        imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=predictor, bitspersample=bits)
        for pixels, (bits, predictor) in zip(pictures, cases, strict=True)
    ]
    for decoded, pixels in zip(image.decode_batch(files, any_config), pictures, strict=True):
        assert_close(decoded, pixels)
        assert decoded.dtype == pixels.dtype


@pytest.mark.parametrize("predictor", range(1, 8))
def test_lossless_with_sampling_scans_restarts_and_a_point_transform(any_config, predictor):
    factors = [(1, 1)] * 3 if predictor % 2 else [(2, 2), (1, 1), (2, 1)]
    writer = Writer((21, 12), factors, 16, predictor, shift=predictor % 3, restart=24 * (predictor > 2))
    for scans in (None, [[0], [1, 2]]):
        data = writer.file(scans)
        assert_planes(image.decode_components(data, any_config), writer.planes())
        if predictor % 2:
            assert_close(np.dstack(writer.planes()), libjpeg(data))


@pytest.mark.parametrize("reduce", [1, 2, 3])
def test_a_reduction_equals_libjpegs(any_config, reduce):
    files = [pillow(picture(seed, (64 + 5 * seed, 97 - seed, 3)), quality=85) for seed in range(6)]
    files += [Writer((50, 70), factors, shares_tables=True).file() for factors in ODD_FACTORS]
    assert_as_libjpeg(files, any_config, reduce)


def test_a_region_is_a_crop(any_config):
    lossless = imagecodecs.jpeg8_encode(picture(1, (75, 141), 16), lossless=True, bitspersample=16)
    files = [DATA, pillow(PIXELS, restart_marker_blocks=4), pillow(PIXELS, subsampling="4:2:2"), lossless]
    files += [pillow(PIXELS, progressive=True, restart_marker_rows=1)]
    files += [Writer((75, 141), ODD_FACTORS[5], restart=7, shares_tables=True).file([[0], [1, 2]])]
    rng, wholes = np.random.default_rng(2), [host(each) for each in image.decode_batch(files, any_config)]
    for _ in range(40):
        (y0, y1), (x0, x1) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in PIXELS.shape[:2])
        for part, whole in zip(
            image.decode_batch(files, any_config, regions=(y0, x0, y1, x1)), wholes, strict=True
        ):
            assert_close(part, whole[y0:y1, x0:x1], note=f"{y0, x0, y1, x1}")
    assert_close(image.decode(files[1], any_config, 2, (9, 30, 70, 131)), libjpeg(files[1], 2)[3:18, 8:33])


def test_components_are_as_coded(device):
    luma, cb, cr = map(host, image.decode_components(DATA, device))
    assert_close(luma, libjpeg(DATA, outcolorspace="GRAYSCALE"))
    assert cb.shape == cr.shape == (38, 71)
    parts = luma[11:60, 7:101], cb[6:30, 4:51], cr[6:30, 4:51]
    assert_planes(image.decode_components(DATA, device, region=(11, 7, 60, 101)), parts)
    assert_planes(
        image.decode_components(DATA, device, region=(1, 1, 2, 2)), [luma[1:2, 1:2], cb[:0, :0], cr[:0, :0]]
    )
    assert [each.shape for each in image.decode_components(DATA, device, 1)] == [(38, 71), (19, 36), (19, 36)]


def test_a_chunk_lists_its_planes(device):
    files, found = [DATA, pillow(PIXELS[:9, :, 0]), pillow(PIXELS, subsampling="4:2:2")], {}

    def keep(chunk, pixels, _):
        for file, component, start, stride, width, height, *rest in chunk.planes().tolist():
            found[file, component] = (
                pixels[start : start + height * stride].reshape((height, stride))[:, :width],
                rest,
            )

    decode_files(parse_headers(files, ib.device(device), image.Limits(), planar=True), keep, True)
    assert len(found) == 7
    for (file, component), (plane, rest) in found.items():
        assert_close(plane, image.decode_components(files[file])[component])
        assert rest == [*image.info(files[file]).components[component].subsampling, 8]


@pytest.mark.parametrize(
    ("factors", "space"),
    [([across_down, (1, 1), (1, 1)], 18) for across_down in ((1, 1), (2, 1), (2, 2), (1, 2), (4, 1))]
    + [([(2, 2), (1, 1), (1, 1), (2, 2)], 13)],
)
def test_its_planes_in_a_jp2_file_give_the_same_pixels(device, factors, space):
    for size in ((32, 44), (6, 4)):
        data = Writer(size, factors).file(segments=[adobe(1 if space == 18 else 2)])
        sampling = [each.subsampling for each in image.info(data).components]
        coded = opj_compress(image.decode_components(data), "-n 1 -mct 0", size=size[::-1], sampling=sampling)
        expected, (height, width) = libjpeg(data), size
        assert_close(image.decode(wrapped(coded, color_box(space)), device), expected)
        for y0, x0, y1, x1 in ((1, 1, height - 1, width - 1), (2, 2, 4, 4), (3, 0, height, 1)):
            part = image.decode(wrapped(coded, color_box(space)), device, region=(y0, x0, y1, x1))
            assert_close(part, expected[y0:y1, x0:x1])


def test_tables_in_any_order_with_padding_and_trailing_bytes(any_config):
    data = pillow(PIXELS, optimize=True, restart_marker_blocks=3)
    segments, rest = jpegs.split(data)
    codes = DHT, b"".join(body for marker, body in segments if marker == DHT)
    stale = DQT, bytes([0] + [99] * 64)
    variants = [
        jpegs.joined(segments[::-1], rest),
        jpegs.joined([stale, codes, (COM, DATA), *(each for each in segments if each[0] != DHT)], rest),
        jpegs.joined(segments, b"stray\xff\xff" + rest.replace(b"\xff\xd3", b"\xff\xff\xff\xd3")),
        data[:-2] + bytes(900) + b"\xff\xff\xd9",
        data[:-2] + b"\xff\xd7\xff\xd9",
        data + DATA,
        data[:-2],
    ]
    for decoded in image.decode_batch(variants, any_config):
        assert_close(decoded, libjpeg(data))


def test_tables_that_are_kept_apart(device):
    wholes = [pillow(PIXELS, quality=quality, optimize=True) for quality in (30, 80)]
    bare, tables = [jpegs.without(each, DQT, DHT) for each in wholes], list(map(jpegs.tables_of, wholes))
    expected = list(map(libjpeg, wholes))
    assert_close(image.decode(bare[0], device, tables=tables[0]), expected[0])
    assert_close(
        image.decode_components(bare[0], device, tables=tables[0])[0], image.decode_components(wholes[0])[0]
    )
    shared = image.decode_batch([bare[1], wholes[0]], device, tables=bytearray(tables[1]))
    assert_planes(shared, expected[::-1])
    each = image.decode_batch([htj2k(PIXELS), *bare, DATA], device, tables=[None, *tables, None])
    assert_planes(each, [PIXELS, *expected, libjpeg(DATA)])
    with pytest.raises(ValueError, match="there are 2 tables for 1 files"):
        image.decode_batch([DATA], tables=tables)
    with pytest.raises(TypeError, match="tables must be bytes"):
        image.decode(DATA, tables=5)


def test_motion_jpeg_leaves_out_the_typical_huffman_tables(device):
    assert_close(image.decode(jpegs.without(DATA, DHT), device), libjpeg(DATA))


@pytest.mark.parametrize("first", range(3))
def test_one_batch_may_mix_the_formats(device, first, monkeypatch):
    monkeypatch.setattr(launch_config.config_for(device), "chunk_bytes", 2 * len(DATA))
    cases = [(DATA, libjpeg(DATA)), (b"junk", None), (htj2k(PIXELS), PIXELS), (part1(PIXELS), PIXELS)] * 5
    files, expected = zip(*cases[first:], strict=True)
    regions = [(index, 2, 40 + index, 50) for index in range(len(files))]
    decoded = image.decode_batch(files, device, "return", regions=regions)
    tensor, _ = image.decode_tensor(files, device, regions=regions, errors="return")
    for index, (result, slot, pixels) in enumerate(zip(decoded, host(tensor), expected, strict=True)):
        if pixels is None:
            assert (result.index, result.cause) == (
                index,
                "this is not a JPEG, JPEG 2000, JPEG-LS, PNG, DICOM or TIFF file",
            )
        else:
            assert_close(result, pixels[index : 40 + index, 2:50])
            assert_close(np.rint(slot).transpose(1, 2, 0), host(result))


def test_a_tensor_starts_from_a_reduction_only_if_asked(device):
    tensor = image.decode_tensor([DATA], device, size=(18, 35), reduce="auto")
    spans = [(0, side / 4) for side in libjpeg(DATA).shape[:2]]
    expected = resized(libjpeg(DATA, 2), (18, 35), *spans)
    assert np.abs(host(tensor) - expected).max() < 0.01
    assert np.abs(host(image.decode_tensor([DATA], device, size=(18, 35))) - expected).max() > 1


def test_a_large_file_is_mapped_for_its_info_or_a_region(tmp_path, device):
    data = pillow(picture(4, (900, 1200, 3)), quality=100, restart_marker_rows=1, comment=b"large")
    assert len(data) > 1 << 18
    (tmp_path / "a.jpg").write_bytes(data)
    assert image.info(tmp_path / "a.jpg") == image.info(data)
    part = image.decode(tmp_path / "a.jpg", device, region=(700, 5, 731, 90))
    assert_close(part, libjpeg(data)[700:731, 5:90])


@pytest.mark.parametrize("shape", [(65500, 1, 3), (1, 65500, 3)])
def test_the_longest_sides(any_config, shape):
    assert_as_libjpeg([pillow(picture(1, shape))], any_config)


def test_out_is_filled(device):
    out = ib.empty(PIXELS.shape, np.uint8, device)
    assert image.decode(DATA, device, out=out) is out
    assert_close(out, libjpeg(DATA))


def test_the_stages_are_spans():
    with ib.profile() as profile:
        image.decode(DATA)
    assert {"headers", "scans", "Huffman", "inverse DCT", "pixels"} <= {row.name for row in profile.rows}
