"""JPEG 2000 files as slides, and how little of them a region reads."""

import functools
import os
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from http_server import Server
from image import editing, fuzz
from image.editing import PLT, SOT, TLM, dissect, segment
from image.peers import htj2k, ojph_compress, opj_compress
from image.samples import host, picture

from inbounds import image

PIXELS = picture(0, (203, 281, 3))
NOISE = np.random.default_rng(0).integers(0, 256, (1536, 1536), np.uint8)
WINDOW = 800, 540, 1000, 740
PLM = 0x57


def subsampled():
    planes = [PIXELS[:200, :280, 0], *(PIXELS[:200:2, :280:2, k] for k in (1, 2))]
    data = ojph_compress(
        planes, (280, 200), sampling=[(1, 1), (2, 2), (2, 2)], tile_size=(67, 75), num_decomps=2
    )
    return editing.wrapped(data, editing.color_box(18))


def with_palette():
    colors = [np.arange(256) * 200, np.arange(256)[::-1], np.arange(256) // 2]
    data = htj2k(PIXELS[..., 0].copy(), levels=2, tile=(64, 64))
    return editing.wrapped(data, editing.color_box(16), editing.palette_boxes(colors, [15, 7, 7]))


KINDS = {
    "one tile": lambda: editing.wrapped(htj2k(PIXELS, levels=3)),
    "TLM": lambda: htj2k(PIXELS, levels=3, tile=(64, 80), tlm=True, tilepart=1),
    "tiny tiles": lambda: htj2k(PIXELS[..., 0].astype(np.int16) - 99, levels=2, tile=(13, 20)),
    "offsets": lambda: opj_compress(
        PIXELS, "-n 4 -d 21,13 -T 5,2 -t 77,65 -r 9,3 -p RPCL -c [32,32] -PLT -TLM"
    ),
    "subsampled": subsampled,
    "palette": with_palette,
}


def random_regions(rng, shape, count):
    starts = rng.integers(0, shape[:2], (count, 2))
    return np.hstack([starts, np.minimum(starts + rng.integers(1, 90, (count, 2)), shape[:2])])


def assert_regions(found, whole, regions):
    for pixels, (y0, x0, y1, x1) in zip(found, regions, strict=True):
        np.testing.assert_array_equal(host(pixels), whole[y0:y1, x0:x1], strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_the_levels_are_the_resolutions(device, kind):
    rng, slide = np.random.default_rng(1), image.open_slide(data := KINDS[kind]())
    assert len(slide.levels) == image.info(data).levels + 1
    for number, level in enumerate(slide.levels):
        whole = host(image.decode(data, device, reduce=number))
        assert (level.shape, level.dtype, level.downsample) == (whole.shape, whole.dtype, 2**number)
        for count in 1, 3, 60:
            regions = random_regions(rng, whole.shape, count)
            assert_regions(slide.read_regions(regions, number, device), whole, regions)
        np.testing.assert_array_equal(host(slide.read_region(None, number, device)), whole)


def test_the_options_of_a_slide(tmp_path):
    (path := tmp_path / "a.j2c").write_bytes(data := KINDS["tiny tiles"]())
    with image.open_slide(path) as opened:
        slide = pickle.loads(pickle.dumps(opened))
    assert (slide.crs, slide.transform, slide.nodata, slide.photometric) == (None, None, None, "grey")
    np.testing.assert_array_equal(slide.read_region(level=1, reduce=1), image.decode(data, reduce=2))
    padded = slide.read_region((-5, -5, 20, 20), fill=-7)
    assert (padded[:5] == -7).all() and (padded[5:, 5:] == image.decode(data, region=(0, 0, 20, 20))).all()
    assert slide.thumbnail(50).shape == (36, 50) and len(slide.read_regions([])) == 0
    with pytest.raises(image.DecodeError, match="has one image"):
        image.open_slide(path, 1)
    with pytest.raises(image.DecodeError, match="reduce"):
        slide.read_region(level=2, reduce=1)
    resolution = editing.box(b"res ", editing.box(b"resc", struct.pack(">4H2b", 1, 1, 4, 1, 0, 6)))
    assert image.open_slide(editing.wrapped(data, editing.color_box(17), resolution)).mpp == 0.25


def test_a_large_region_of_many_tiles_has_few_windows():
    pixels = np.tile(PIXELS[:64, :, 0], (20, 8))
    slide = image.open_slide(htj2k(pixels, levels=1, tile=(64, 64)))
    assert len(slide._plan([(0, 0, *pixels.shape)], 0, "cpu", 0, 0).windows.table) == 10 * 18
    np.testing.assert_array_equal(slide.read_region(), pixels)


def test_an_untiled_image_is_cut_into_tiles():
    pixels = np.tile(PIXELS[:40, :, 0], 20)
    slide = image.open_slide(htj2k(pixels))
    assert (slide.levels[0].tile_height, slide.levels[0].tile_width) == (40, 4096)
    np.testing.assert_array_equal(slide.read_region(), pixels)


def joined(main, parts):
    """The codestream of what `dissect` gives, for tiles of one part each."""

    def header(segments):
        return b"".join(segment(*each) for each in segments)

    tiles = (editing.tile_part(body, 0, 1, header(own), tile) for tile, _, own, body in parts)
    return b"\xff\x4f" + header(main) + b"".join(tiles) + b"\xff\xd9"


@functools.cache
def large(markers):
    if markers == "PLM":
        main, parts = dissect(large("PLT"))
        lists = (b"".join(body[1:] for _, body in own) for _, _, own, _ in parts)
        main += [(PLM, bytes([number, len(each)]) + each) for number, each in enumerate(lists)]
        return joined(main, [(tile, 0, [], body) for tile, _, _, body in parts])
    options = {"tlm": "TLM" in markers, "plt": "PLT" in markers}
    return image.encode(NOISE, "htj2k", tile=512, levels=3, precincts=128, container="raw", **options)


@pytest.mark.parametrize(
    ("markers", "most_bytes", "most_requests"),
    [
        ("", 340_000, 10),
        ("TLM", 330_000, 5),
        ("PLT", 190_000, 16),
        ("PLM", 200_000, 20),
        ("TLM PLT", 180_000, 12),
    ],
)
def test_a_window_of_a_remote_file_fetches_little(markers, most_bytes, most_requests):
    with Server({"a.j2c": large(markers)}) as server:
        for read in (
            lambda url: image.decode(url, region=WINDOW),
            lambda url: image.open_slide(url).read_region(WINDOW),
        ):
            server.reset()
            assert_regions([read(server.url("a.j2c"))], NOISE, [WINDOW])
            assert server.bytes_sent < most_bytes and len(server.requests) <= most_requests
        server.reset()
        np.testing.assert_array_equal(
            image.decode(server.url("a.j2c"), reduce=3), image.decode(large(markers), reduce=3)
        )
        assert server.bytes_sent < len(large(markers)) / 8


def test_threads_share_what_a_remote_slide_has_hopped_over():
    regions = random_regions(np.random.default_rng(2), NOISE.shape, 12)
    with Server({"a.j2c": large("")}) as server, ThreadPoolExecutor(4) as pool:
        slide = image.open_slide(server.url("a.j2c"))
        assert_regions(pool.map(slide.read_region, regions), NOISE, regions)
        slide.read_region((1500, 1500, 1501, 1501))
        server.reset()
        slide.read_region((1100, 600, 1200, 700))
        assert len(server.requests) == 1
        assert_regions(image.decode_batch([server.url("a.j2c")] * 12, regions=regions), NOISE, regions)


def spoil(rng, values):
    """Change a list of lengths as a faulty writer might, mostly so that their sum stays right."""
    values, (one, other) = list(values), rng.choice(len(values), 2, replace=False)
    other = (one + 1) % len(values) if rng.random() < 0.5 else other
    match rng.integers(4):
        case 0:
            values[one], values[other] = values[other], values[one]
        case 1:
            values.insert(other, values.pop(one))
        case kind:
            moved = int(rng.integers(1, min(values[one], 4 if kind == 2 else 999) + 1))
            values[one] -= moved
            values[other] += moved * (rng.random() < 0.9)
    return values


def test_wrong_tile_part_lengths_never_give_wrong_pixels():
    rng, data = np.random.default_rng(3), KINDS["TLM"]()
    at, body = editing.find(data, TLM) + 6, dict(dissect(data)[0])[TLM][2:]
    tiles, lengths = zip(*struct.iter_unpack(">HI", body), strict=True)
    for trial in range(60):
        entries = zip(
            *(
                (spoil(rng, np.add(tiles, 1)), lengths)
                if trial % 2
                else (np.add(tiles, 1), spoil(rng, lengths))
            ),
            strict=True,
        )
        tlm = b"".join(struct.pack(">HI", max(tile - 1, 0), length) for tile, length in entries)
        slide = image.open_slide(data[:at] + tlm + data[at + len(tlm) :])
        for region in random_regions(rng, PIXELS.shape, 3):
            assert_regions([slide.read_region(region)], PIXELS, [region])


def with_wrong_packet_lengths(rng, data):
    main, [(_, _, [(_, plt)], body)] = dissect(data)
    lengths = [0]
    for byte in plt[1:]:
        lengths[-1:] = [lengths[-1] << 7 | byte & 127] + [0] * (byte < 128)
    coded = (bytes([n >> 14 | 128, n >> 7 & 127 | 128, n & 127]) for n in spoil(rng, lengths[:-1]))
    return joined(main, [(0, 0, [(PLT, b"\0" + b"".join(coded))], body)])


@pytest.mark.parametrize("options", ["-p RPCL", "-p LRCP -r 40,9,1", "-p PCRL -r 9,1", "-p CPRL -SOP"])
@pytest.mark.parametrize("partial", [False, True])
def test_wrong_packet_lengths_never_give_wrong_pixels(options, partial):
    pixels, rng = PIXELS[:96, :96].copy(), np.random.default_rng(4)
    pixels[:48] = 128  # Its packets are empty.
    data = opj_compress(pixels, f"-n 3 -c [32,32],[32,32],[32,32] -PLT {options}")
    files = [with_wrong_packet_lengths(rng, data) for _ in range(300)]
    starts = rng.integers(0, 90, (len(files), 2))
    regions = np.hstack([starts, starts + 6])
    assert_regions(image.decode_batch(files, regions=regions, partial=partial), pixels, regions)


def test_a_file_beyond_4_gib(tmp_path):
    """Its first tiles end in padding, which takes no room on the disk."""
    main, parts = dissect(htj2k(PIXELS, levels=3, tile=(64, 80)))
    with open(path := tmp_path / "a.j2c", "wb") as file:
        file.write(joined(main, [])[:-2])
        for tile, length, _, body in parts:
            padding = (3 << 30) * (tile < 2)
            file.write(segment(SOT, struct.pack(">HIBB", tile, length + padding, 0, 1)) + b"\xff\x93" + body)
            file.seek(padding, os.SEEK_CUR)
        file.write(b"\xff\xd9")
    region = 30, 170, 150, 260
    found = image.decode(path, region=region), image.open_slide(path).read_region(region)
    assert_regions(found, PIXELS, [region] * 2)
    os.remove(path)


def test_a_damaged_file(tmp_path):
    data, regions = KINDS["TLM"](), [(0, 0, 9, 9), (190, 270, 200, 280)]
    cut = image.open_slide(data[:-3000])
    assert [error.kind for error in cut.read_regions(regions, errors="return")] == ["truncated"] * 2
    np.testing.assert_array_equal(cut.read_region(partial=True), image.decode(data[:-3000], partial=True))
    last = data.rindex(b"\xff\x93") + 2
    good, bad = image.open_slide(data[:last] + b"\xff" * 9 + data[last + 9 :]).read_regions(
        regions, errors="return"
    )
    assert_regions([good], PIXELS, regions[:1])
    assert bad.kind == "damaged" and last <= bad.offset < len(data)


def test_a_slide_gives_what_its_bytes_give_or_an_error():
    """Damage in a tile that the region does not touch fails only `decode`, which checks them all."""
    rng, seeds, region, agreed = np.random.default_rng(5), fuzz.seeds("jpeg2000"), (3, 5, 11, 14), 0
    files = [*seeds, *fuzz.mutants(rng, seeds, 400)]
    for data, expected in zip(
        files, image.decode_batch(files, errors="return", regions=region, limits=fuzz.LIMITS), strict=True
    ):
        try:
            found = image.open_slide(data, limits=fuzz.LIMITS).read_region(region)
        except image.DecodeError:
            assert isinstance(expected, image.DecodeError)
        else:
            assert isinstance(expected, image.DecodeError) or np.array_equal(found, expected)
            agreed += 1
    assert agreed > len(seeds)
