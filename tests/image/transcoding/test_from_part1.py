"""Part 1 files recoded to HTJ2K."""

import numpy as np
import pytest
from image import editing
from image.editing import CAP, COM, PLT, TLM, box, dissect
from image.peers import htj2k, openjpeg, openjph, opj_compress, opj_decompress, part1
from image.samples import assert_close, assert_planes, picture

from inbounds import image


def assert_recoded(recoded, source, note=""):
    assert image.info(recoded).format == "htj2k" and image.info(recoded).layers == 1, note
    assert_planes(image.decode_components(recoded), image.decode_components(source), note=note)


def bare(file):
    return file[file.index(b"\xff\x4f\xff\x51") :]


def test_every_part_1_file_of_the_corpus_keeps_its_pixels_and_its_metadata(manifest, device):
    rows = [row for row in manifest if "HT" not in row["features"].split()]
    sources = [(row, frame) for row in rows for frame in row["frames"]]
    assert len(rows) >= 50
    results = image.transcode_batch([frame for _, frame in sources], "htj2k", device, "return")
    for (row, source), recoded in zip(sources, results, strict=True):
        if "RGN" in row["features"]:
            assert recoded.kind == "unsupported" and "RGN" in recoded.cause
            continue
        assert_recoded(recoded, source, row["file"])
        assert_close(image.decode(recoded), image.decode(source), note=row["file"])
        before, after = image.info(source), image.info(recoded)
        assert after.container == ("jph" if before.container else None)
        assert (after.icc_profile, after.colour_space) == (before.icc_profile, before.colour_space)
        assert [(each.type, each.data) for each in after.boxes] == [
            (each.type, each.data) for each in before.boxes
        ]
        assert_planes(opj_decompress(bare(recoded)), opj_decompress(bare(source)), note=row["file"])


@pytest.mark.parametrize("style", [0, 1, 8, 63])
def test_blocks_that_end_in_any_pass(style, any_config):
    """OpenJPEG truncates them to meet each rate."""
    rng, sources = np.random.default_rng(style), []
    for wavelet, bits, ratio in (("", 8, 2), ("", 16, 9), ("-I", 8, 3), ("-I", 8, 20), ("-I", 12, 6)):
        pixels = picture(rng.integers(99), (*rng.integers(40, 120, 2), 3), bits)
        block = ("4,4", "16,32", "64,64", "512,8")[rng.integers(4)]
        sources.append(
            opj_compress(pixels, f"{wavelet} -r {2 * ratio},{ratio} -M {style} -n 3 -b {block}", bits)
        )
    for source, recoded in zip(sources, image.transcode_batch(sources, "htj2k", any_config), strict=True):
        assert_recoded(recoded, source)
        assert_close(openjpeg(recoded), openjpeg(source))
        assert recoded == image.transcode(source, "htj2k")


def test_openjph_reads_a_recoded_file(device):
    pixels = picture(0, (100, 150, 3), 12)
    assert_close(openjph(image.transcode(part1(pixels), "htj2k", device)), pixels)
    lossy = part1(pixels, reversible=False, level=60)
    inside = openjpeg(lossy) > 2
    assert_close(openjph(image.transcode(lossy, "htj2k", device))[inside], openjpeg(lossy)[inside], 2)


def test_recoding_a_lossless_file_gives_what_encoding_its_pixels_does():
    pixels, options = (
        picture(0, (90, 130, 3)),
        {"tile": 50, "precincts": 32, "progression": "PCRL", "plt": True},
    )
    source = image.encode(pixels, "j2k", layers=3, container="file", **options)
    assert image.transcode(source, "htj2k") == image.encode(pixels, "htj2k", container="file", **options)


def test_comments_and_boxes_are_kept_and_pointers_are_made_anew():
    source = opj_compress(picture(0, (64, 64)), "-t 32,32 -TP R -n 3 -TLM -PLT -SOP -EPH -C café")
    source = editing.wrapped(
        source, brand=b"jp2 ", before=box(b"xml ", b"<a/>"), after=box(b"uuid", bytes(20))
    )
    recoded = image.transcode(source, "htj2k")
    main, parts = dissect(recoded)
    assert main[1][0] == CAP and dict(main)[COM] == b"\0\1" + "café".encode()
    assert dict(main)[TLM][2:] == b"".join(
        tile.to_bytes(2) + length.to_bytes(4) for tile, length, _, _ in parts
    )
    assert [(tile, [marker for marker, _ in header]) for tile, _, header, _ in parts] == [
        (k, [PLT]) for k in range(4)
    ]
    assert [(each.type, each.data) for each in image.info(recoded).boxes] == [
        ("xml ", b"<a/>"),
        ("uuid", bytes(20)),
    ]
    assert recoded[12:32] == box(b"ftyp", b"jph \0\0\0\0jph ")
    assert_recoded(recoded, source)


@pytest.mark.parametrize("excess", [-8, 3, 40, None], ids=str)
def test_a_header_box_of_the_wrong_length_keeps_its_contents(excess):
    """With None it ends with the file, which an HTJ2K file without the 300 layers is shorter than."""
    source = bytearray(image.encode(picture(0, (9, 9, 2)), "j2k", layers=300, container="file"))
    expected = image.transcode(source, "htj2k")
    length = len(source) - 32 if excess is None else int.from_bytes(source[32:36]) + excess
    source[32:36] = length.to_bytes(4)
    recoded = image.transcode(source, "htj2k")
    assert recoded[32:] == (source[32:36] if excess == -8 else expected[32:36]) + expected[36:]
    assert_recoded(recoded, source)


def test_a_bad_file_is_reported_and_leaves_the_others_right(device):
    pixels = picture(0, (64, 64))
    sound, already = part1(pixels), htj2k(pixels)
    checked = bytearray(opj_compress(pixels, "-M 32 -n 1"))
    checked[-300] ^= 0x55
    files = [sound[:-50], sound, bytes(checked), already, b"", opj_compress(pixels, "-ROI c=0,U=3"), sound]
    results = image.transcode_batch(files, "htj2k", device, errors="return")
    kinds = [getattr(result, "kind", None) for result in results]
    assert kinds == ["truncated", None, "damaged", None, "truncated", "unsupported", None]
    assert results[3] == already
    assert_recoded(results[1], sound)
    assert results[6] == results[1]
    with pytest.raises(image.DecodeError, match="file 1 of the batch: damaged"):
        image.transcode_batch(files[1:4], "htj2k", device)
    with pytest.raises(ValueError, match='format must be "htj2k"'):
        image.transcode(sound, "j2k")
    with pytest.raises(image.DecodeError, match="too large"):
        image.transcode(sound, "htj2k", limits=image.Limits(decoded_bytes=1000))
