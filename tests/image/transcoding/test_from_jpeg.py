"""JPEG files transcoded to HTJ2K."""

import io
import itertools
from unittest import mock

import numpy as np
import pytest
from image import editing, fuzz, jpegs
from image.corpus import read_table
from image.peers import htj2k, openjpeg, opj_compress, opj_decompress, part1
from image.samples import assert_close, assert_planes, picture, psnr
from PIL import Image

from inbounds import image
from inbounds.image.codecs.jpeg import launch_config as jpeg_launch_config
from inbounds.image.codecs.jpeg2000 import launch_config
from inbounds.image.codecs.jpeg2000.encoder import job
from inbounds.image.transcoding import jpeg_metadata


def assert_transcoded(result, source, note=""):
    before, after = image.info(source), image.info(result)
    assert (after.format, after.container, after.reversible) == ("htj2k", "jph", True), note
    assert (after.components, after.icc_profile, after.exif) == (
        before.components,
        before.icc_profile,
        before.exif,
    )
    assert_planes(image.decode_components(result), image.decode_components(source), note=note)
    assert_close(image.decode(result), image.decode(source), note=note)


def assert_openjpeg_reads(result, note=""):
    """Its tool converts three components that look like 4:2:0 to RGB, unless it is asked for one."""
    bare = result[result.index(b"\xff\x4f\xff\x51") :]
    for index, plane in enumerate(image.decode_components(result)):
        assert_planes(opj_decompress(bare, f"-c {index}"), [plane], note=note)


def test_every_file_of_the_corpus_keeps_its_planes_pixels_and_metadata(corpus, device):
    rows = [row for row in read_table(corpus / "manifest.csv") if row["kind"] == "jpeg"]
    paths = [corpus / row["file"] for row in rows]
    assert len(paths) >= 20
    for path, result in zip(paths, image.transcode_batch(paths, "htj2k", device), strict=True):
        assert_transcoded(result, path, path.name)
        assert_openjpeg_reads(result, path.name)


def test_any_size_and_sampling_among_other_formats(device, monkeypatch):
    monkeypatch.setattr(launch_config.config_for(device), "encoder_scratch", 1 << 20)
    monkeypatch.setattr(jpeg_launch_config.config_for(device), "chunk_scratch", 2 << 20)
    rng, sources = np.random.default_rng(0), [jpegs.pillow(picture(k, (150, 150, 3))) for k in range(20)]
    for seed in range(40):
        pixels = picture(seed, (*rng.choice([1, 2, 3, 5, *rng.integers(6, 150, 4)], 2), 3))
        pixels = pixels[..., 0] if seed % 4 == 3 else pixels
        sources.append(jpegs.pillow(pixels, subsampling=seed % 3, progressive=seed % 5 == 0))
    sources += [jpegs.Writer((20, 26), [(4, 2), (1, 2), (2, 1)]).file([[1], [0, 2]])]
    others = [part1(picture(0, (30, 30))), htj2k(picture(0, (30, 30)))]
    results = image.transcode_batch(sources[:7] + others + sources[7:], "htj2k", device)
    assert results[7:9] == [image.transcode(others[0], "htj2k"), others[1]]
    for source, result in zip(sources, results[:7] + results[9:], strict=True):
        assert_transcoded(result, source)


def test_files_of_one_shape_are_laid_out_once_over_many_chunks(device, monkeypatch):
    sources = [jpegs.pillow(picture(k, (40, 50, 3))) for k in range(24)]
    expected = [image.transcode(source, "htj2k", device) for source in sources]
    monkeypatch.setattr(launch_config.config_for(device), "encoder_scratch", 200_000)
    monkeypatch.setattr(launch_config.config_for(device), "encoder_chunks", 2)
    monkeypatch.setattr(job, "ChunkPlan", plan := mock.Mock(wraps=job.ChunkPlan))
    assert image.transcode_batch(sources, "htj2k", device) == expected
    assert plan.call_count == 1
    assert len(plan.call_args.args[2]) <= 6


@pytest.mark.parametrize("predictor", [0, 1], ids=["dct", "lossless"])
def test_every_colour_space_keeps_its_way_of_upsampling(predictor, device):
    spaces = (2, 0), (3, 0), (3, 1), (4, 0), (4, 2)
    for (components, transform), first in itertools.product(spaces, [(2, 2), (2, 1), (1, 2)]):
        writer = jpegs.Writer((13, 18), [first] + [(1, 1)] * (components - 1), predictor=predictor)
        source = writer.file(segments=[jpegs.adobe(transform)])
        result, note = image.transcode(source, "htj2k", device), f"{components} {transform} {first}"
        assert_transcoded(result, source, note)
        part = image.decode(result, device, region=(4, 6, 10, 12))
        assert_close(part, image.decode(source)[4:10, 6:12], note=note)


def test_the_options_shape_the_result(device):
    pixels = picture(0, (100, 140, 3))
    source = jpegs.pillow(pixels, quality=95, subsampling=2)
    tiled = image.transcode(source, "htj2k", device, tile=(33, 64), levels=2, block=32, plt=True)
    assert (image.info(tiled).tiles, image.info(tiled).levels) == (12, 2)
    assert_transcoded(tiled, source)
    bare = image.transcode(source, "htj2k", device, container="raw")
    assert_close(image.decode(bare, color="ycbcr"), image.decode(source))
    abbreviated = jpegs.without(source, jpegs.DQT, jpegs.DHT)
    assert image.transcode(abbreviated, "htj2k", container="raw", tables=jpegs.tables_of(source)) == bare

    lossy = image.transcode(source, "htj2k", device, step=0.01)
    assert not image.info(lossy).reversible and len(lossy) < 0.8 * len(bare)
    assert psnr(image.decode(lossy), image.decode(source)) > 42
    assert psnr(openjpeg(lossy), image.decode(lossy)) > 20  # It repeats chroma samples, where we interpolate.
    with pytest.raises(TypeError, match="no option `bpp`; it has step, levels, tile"):
        image.transcode(source, "htj2k", bpp=1)


def test_sampling_that_jpeg_2000_cannot_hold_is_refused(device):
    sound, odd = (
        jpegs.pillow(picture(0, (20, 20, 3))),
        jpegs.Writer((20, 26), [(3, 1), (2, 1), (1, 1)]).file(),
    )
    results = image.transcode_batch([odd, sound, sound[:-200]], "htj2k", device, "return")
    assert "fraction" in results[0].cause and results[2].kind == "truncated"
    assert_transcoded(results[1], sound)
    with pytest.raises(image.DecodeError, match="fraction"):
        image.transcode(odd, "htj2k", device)


@pytest.mark.parametrize("format", ["jpeg", "jpeg2000"])
def test_a_mutated_file_is_refused_or_keeps_its_planes(format, device):
    assert fuzz.transcode_batch(0, device, 1500, format)["the same planes"] > 100


def segment(marker, body):
    return bytes([0xFF, marker]) + (2 + len(body)).to_bytes(2) + body


def test_unusual_segments_and_trailing_data_are_kept():
    plain, progressive = (jpegs.pillow(picture(0, (20, 20, 3)), progressive=each) for each in (False, True))
    second_scan, comment = progressive.index(b"\xff\xc4", progressive.index(b"\xff\xda")), segment(0xFE, b"A")
    aspect, thumbnail = (
        segment(0xE0, plain[6:13] + b"\0\0\2\0\1\0\0"),
        segment(0xE0, plain[6:18] + b"\1\1rgb"),
    )
    from_0, half = segment(0xE2, b"ICC_PROFILE\0\0\1whole"), segment(0xE2, b"ICC_PROFILE\0\1\2half")
    unusual, trailing = jpeg_metadata.UNUSUAL_SEGMENTS_UUID, jpeg_metadata.TRAILING_DATA_UUID
    cases = {
        progressive[:second_scan] + comment + progressive[second_scan:]: [unusual + comment],
        plain[:-2] + comment + plain[-2:]: [unusual + comment],
        **{plain[:2] + each + plain[20:]: [unusual + each] for each in (aspect, thumbnail)},
        **{plain[:20] + each + plain[20:]: [unusual + each] for each in (from_0, half)},
        plain + b"x": [trailing + b"x"],
        plain + progressive: [trailing + progressive],
        plain[:-2] + progressive: [trailing + progressive],
        plain + bytes(100): [],
    }
    for (source, kept), result in zip(cases.items(), image.transcode_batch(cases, "htj2k"), strict=True):
        assert [box.data for box in image.info(result).boxes] == kept
        assert_transcoded(result, source)
    assert image.info(plain[:20] + from_0 + plain[20:]).icc_profile == b"whole"


def test_what_follows_a_part_1_codestream_is_kept():
    pixels = picture(0, (20, 20, 3))
    bare, boxed = part1(pixels), part1(pixels, codecformat="jp2")
    at, after = boxed.index(b"jp2c") - 4, b"\0\0\0\x0cxml <a/>"
    longer = boxed[:at] + (len(boxed) - at + len(bare)).to_bytes(4) + boxed[at + 4 :] + bare + after
    for source, ending in ((bare + bare, bare), (longer, bare + after)):
        result = image.transcode(source, "htj2k")
        assert result.endswith(b"\xff\xd9" + ending) and image.info(result).format == "htj2k"
        assert_close(image.decode(result), pixels)
    assert image.info(result).boxes[-1].data == b"<a/>"


def test_a_jp2_file_with_subsampled_chroma_and_no_comment_keeps_its_colours():
    planes = image.decode_components(jpegs.pillow(picture(0, (20, 20, 3)), subsampling=2))
    signed = opj_compress(planes, "-n 1 -mct 0", size=(20, 20), sampling=[(1, 1), (2, 2), (2, 2)])
    at = signed.index(b"\xff\x64")
    unsigned = signed[:at] + signed[at + 2 + int.from_bytes(signed[at + 2 : at + 4]) :]
    source = editing.wrapped(unsigned, editing.color_box(16)).replace(b"jph ", b"jp2 ")
    assert image.info(source).is_ycbcr()
    assert_close(image.decode(image.transcode(source, "htj2k")), image.decode(source))


def test_captions_comments_and_resolution_are_kept():
    pixels, others = picture(0, (20, 20, 3)), segment(0xFE, b"Box 7, folder 2") + segment(0xE5, b"maker")
    xmp = segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta/>")
    iptc = segment(0xED, b"Photoshop 3.0\08BIM") + segment(0xED, b"Photoshop 3.0\0\4\4")
    plain = jpegs.pillow(pixels)
    for segments, kept in [
        (b"", []),
        (xmp + iptc, [jpeg_metadata.XMP_UUID + b"<x:xmpmeta/>", jpeg_metadata.PHOTOSHOP_UUID + b"8BIM\4\4"]),
        (others[:19], [jpeg_metadata.SEGMENTS_UUID + others[:19]]),
        (others, [jpeg_metadata.SEGMENTS_UUID + others]),
    ]:
        result = image.transcode(source := plain[:2] + segments + plain[2:], "htj2k")
        assert [box.data for box in image.info(result).boxes if box.type == "uuid"] == kept
        assert_transcoded(result, source)

    result = image.transcode(jpegs.pillow(pixels, dpi=(300, 600)), "htj2k")
    with Image.open(io.BytesIO(result)) as opened:
        assert opened.info["dpi"] == pytest.approx((300, 600))
