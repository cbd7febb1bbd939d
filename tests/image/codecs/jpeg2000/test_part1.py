"""JPEG 2000 Part 1 from OpenJPEG, over all its parameters, and the codestream syntax round it."""

import contextlib

import numpy as np
import pytest
from image import editing
from image.peers import htj2k, openjpeg, opj_compress, opj_decompress, part1
from image.samples import assert_close, assert_planes, dtype_for, lossy_tolerance, picture

from inbounds import image
from inbounds.image.codecs.jpeg2000 import launch_config

PIXELS = picture(1, (75, 90, 3))


def random_options(rng):
    levels, across = rng.integers(0, 5), rng.integers(2, 8)
    options = [f"-n {levels + 1} -b {1 << across},{1 << rng.integers(2, min(13 - across, 8))}"]
    options += [f"-p {rng.choice(['LRCP', 'RLCP', 'RPCL', 'PCRL', 'CPRL'])} -M {rng.integers(64)}"]
    precincts = ",".join(f"[{1 << rng.integers(4, 7)},{1 << rng.integers(4, 7)}]" for _ in range(levels + 1))
    choices = (
        f"-t {rng.integers(33, 90)},{rng.integers(33, 90)}",
        f"-d {rng.integers(16)},{rng.integers(16)}",
        rng.choice([f"-c {precincts}", f"-TP {rng.choice(['R', 'L', 'C'])}"]),  # The tool fails at both.
        f"-r {rng.integers(20, 60)},{rng.integers(6, 15)},{rng.choice([1, 3])}",
        "-SOP",
        "-EPH",
        "-PLT",
        "-TLM",
        "-I",
    )
    return " ".join(options + [choice for choice in choices if rng.random() < 0.4])


def test_random_images_and_parameters_agree_with_openjpeg(device):
    rng, cases = np.random.default_rng(0), []
    for seed in range(150):
        bits, signed = int(rng.choice([1, 5, 8, 8, 8, 12, 16])), bool(rng.random() < 0.2)
        height, width = rng.integers(40, 150, 2)
        width &= -1 if bits % 8 == 0 else -8  # The tool refuses sizes and depths that share a set bit.
        pixels = picture(seed, (height, width, rng.choice([1, 3, 3, 4])), bits, signed)
        options = random_options(rng)
        with contextlib.suppress(AssertionError):  # The tool aborts on a 9/7 tile with a band of one sample.
            cases.append((opj_compress(pixels, options, bits, signed), options, bits))
    assert len(cases) > 125
    for (data, options, bits), decoded in zip(
        cases, image.decode_batch([case[0] for case in cases], device), strict=True
    ):
        assert_close(decoded, openjpeg(data), lossy_tolerance(bits) if "-I" in options else 0, options)


def test_every_combination_of_style_flags(any_config):
    files = [opj_compress(PIXELS, f"-M {style} -n 3 -r 20,6,1") for style in range(64)]
    for style, decoded in enumerate(image.decode_batch(files, any_config)):
        assert_close(decoded, PIXELS, note=f"style {style}")


@pytest.mark.parametrize("block", ["4,4", "1024,4", "4,1024", "128,32"])
def test_extreme_block_shapes(any_config, block):
    pictures = [picture(2, shape) for shape in ((9, 2101, 3), (2101, 9, 3), (3, 2, 3))]
    for pixels in pictures:
        assert_close(image.decode(opj_compress(pixels, f"-n 2 -b {block}"), any_config), pixels)


@pytest.mark.parametrize("warps", [1, 5, 1000])
def test_any_number_of_blocks_to_a_warp(any_config, one_multiprocessor, monkeypatch, warps):
    monkeypatch.setattr(launch_config.config_for(any_config), "part_1_warps", warps)
    assert_close(image.decode(opj_compress(PIXELS, "-b 16,16"), any_config), PIXELS)


@pytest.mark.parametrize("order", ["LRCP", "RLCP", "RPCL", "PCRL", "CPRL"])
def test_components_of_unequal_sampling_and_depth(device, order):
    sampling = [(1, 1), (3, 1), (2, 4), (1, 2)]
    planes = [picture(k, (96 // dy, 120 // dx)) for k, (dx, dy) in enumerate(sampling)]
    options = f"-p {order} -n 3 -mct 0 -t 50,41 -c [16,16],[16,8],[8,8] -r 10,1"
    data = opj_compress(planes, options, size=(120, 96), sampling=sampling)
    data = editing.patched(editing.patched(data, editing.SIZ, 43, [11]), editing.SIZ, 46, [0x87])
    decoded = image.decode_components(data, device)
    assert [plane.dtype for plane in decoded] == [np.uint8, np.uint16, np.int8, np.uint8]
    assert_planes(
        decoded, [plane + np.int64(shift) for plane, shift in zip(planes, (0, 1920, -128, 0), strict=True)]
    )


def test_hundreds_of_components_with_markers_of_their_own(device):
    pixels = picture(3, (9, 16, 700))
    data = opj_compress(pixels, "-n 2 -mct 0")
    qcd = data[editing.find(data, editing.QCD) + 4 :][:5]
    for component in range(700):
        data = editing.with_segment(data, editing.QCC, component.to_bytes(2) + qcd)
    assert_close(image.decode(editing.patched(data, editing.QCD, 5, bytes(4)), device), pixels)


def test_a_tile_s_markers_override_the_main_header_s(device):
    data = opj_compress(PIXELS, "-n 3 -b 16,16 -SOP")
    cod, qcd = editing.find(data, editing.COD), editing.find(data, editing.QCD)
    part = editing.tile_part(
        b"".join(editing.packets_of(data)), header=data[cod : cod + 14] + data[qcd : qcd + 12]
    )
    other = editing.with_segment(opj_compress(PIXELS, "-n 5 -I"), editing.COC, bytes([1, 0, 1, 0, 0, 0, 0]))
    assert_close(image.decode(editing.with_tile_parts(other, part), device), PIXELS)


@pytest.mark.parametrize("in_tile_parts", [False, True])
def test_progression_changes(device, in_tile_parts):
    data = opj_compress(PIXELS, "-n 3 -r 20,5,1 -SOP")
    packets = editing.packets_of(data)
    changes = [bytes([0, 1, 0, 2, 2, 3, 4]), bytes([1, 0, 0, 1, 33, 0, 0]), bytes([0, 0, 0, 9, 3, 3, 1])]
    order = [(layer, r, c) for c in (1, 2) for r in (0, 1) for layer in (0, 1)]
    order += [(0, r, c) for r in (1, 2) for c in range(3)]
    order += [(layer, r, c) for r in range(3) for layer in range(3) for c in range(3)]
    ordered = [packets[9 * layer + 3 * r + c] for layer, r, c in dict.fromkeys(order)]
    if in_tile_parts:
        headers = (
            editing.segment(editing.POC, changes[0]),
            editing.segment(editing.POC, b"".join(changes[1:])),
        )
        parts = [
            editing.tile_part(b"".join(some), k, 2, headers[k])
            for k, some in enumerate((ordered[:8], ordered[8:]))
        ]
        changes = changes[2:]
    else:
        parts = [editing.tile_part(b"".join(ordered))]
    data = editing.with_segment(editing.with_tile_parts(data, *parts), editing.POC, b"".join(changes))
    assert_close(image.decode(data, device), PIXELS)


def test_packets_that_no_progression_change_covers_count_as_empty(device):
    data = opj_compress(PIXELS, "-n 3 -SOP")
    kept = {k: packet for k, packet in enumerate(editing.packets_of(data)) if k in (1, 2, 4, 5)}
    padded = editing.with_tile_parts(data, editing.tile_part(b"".join(kept.get(k, b"\0") for k in range(9))))
    short = editing.with_tile_parts(data, editing.tile_part(b"".join(kept.values())))
    short = editing.with_segment(short, editing.POC, bytes([0, 1, 0, 1, 2, 3, 0]))
    assert_close(image.decode(short, device), np.stack(opj_decompress(padded), axis=2))


def test_packets_that_a_progression_change_repeats_are_refused():
    """OpenJPEG 2.5 writes such files where two changes overlap, though each packet may come only once."""
    data = opj_compress(PIXELS, "-n 3 -SOP")
    twice = editing.with_tile_parts(data, editing.tile_part(b"".join(editing.packets_of(data) * 2)))
    with pytest.raises(image.DecodeError, match="data after its last packet"):
        image.decode(editing.with_segment(twice, editing.POC, bytes([0, 0, 0, 1, 3, 3, 0]) * 2))


@pytest.mark.parametrize("marker", [editing.PPM, editing.PPT])
def test_packed_packet_headers(device, marker):
    data = opj_compress(PIXELS, "-n 3 -b 16,16 -r 20,5,1 -SOP -EPH")
    packed = editing.with_packed_headers(data, marker)
    assert_close(image.decode(packed, device), PIXELS)
    assert_close(image.decode(packed, device, reduce=1, layers=2), image.decode(data, reduce=1, layers=2))


def test_empty_tile_parts_and_a_last_one_of_unstated_length(device):
    data = opj_compress(PIXELS, "-n 3 -SOP")
    packets = editing.packets_of(data)
    bodies = b"", b"".join(packets[:4]), b"", b"".join(packets[4:])
    parts = [editing.tile_part(body, k, is_stated=k < 3) for k, body in enumerate(bodies)]
    for padding in (b"", b"\0", b"\xffjunk"):
        assert_close(image.decode(editing.with_tile_parts(data, *parts) + padding, device), PIXELS)


def test_a_tile_may_leave_out_its_last_packets_but_not_a_part_that_it_counts(device):
    data = opj_compress(PIXELS, "-n 3 -r 20,1 -SOP")
    first_layer = b"".join(editing.packets_of(data)[:9])
    shortened = editing.with_tile_parts(data, editing.tile_part(first_layer, count=1))
    assert_close(image.decode(shortened, device), np.dstack(opj_decompress(data, "-l 1")))
    with pytest.raises(image.DecodeError, match="lacks some of its tile-parts"):
        image.decode(editing.with_tile_parts(data, editing.tile_part(first_layer, count=2)), device)


def test_the_colour_transform_of_a_grey_image_is_ignored(device):
    grey = PIXELS[..., 0]
    assert_close(image.decode(editing.patched(opj_compress(grey), editing.COD, 8, [1]), device), grey)


def test_the_most_components_that_the_standard_allows(device):
    data = opj_compress(PIXELS[:2, :2, 0], "-n 1")
    siz, packet = editing.find(data, editing.SIZ), data[editing.find(data, editing.SOD) + 2 : -2]
    fields = data[siz + 4 : siz + 38] + (16384).to_bytes(2) + data[siz + 40 : siz + 43] * 16384
    data = data[:siz] + editing.segment(editing.SIZ, fields) + data[siz + 43 :]
    decoded = image.decode(editing.with_tile_parts(data, editing.tile_part(packet * 16384)), device)
    assert_close(decoded, PIXELS[:2, :2, :1].repeat(16384, axis=2))


def test_a_wrong_segmentation_symbol_is_damage(any_config):
    data = opj_compress(PIXELS, "-M 32")
    with pytest.raises(image.DecodeError, match="code-block") as caught:
        image.decode(data[:-90] + bytes(20) + data[-70:], any_config)
    assert len(data) // 2 < caught.value.offset < len(data) - 70


def test_a_codeword_that_openjpeg_cut_inside_its_last_segmentation_symbol_is_read(device):
    files = [opj_compress(picture(seed, (80, 80, 3)), "-M 32 -r 4 -n 3 -b 4,4") for seed in (3, 10, 24, 33)]
    for each in (files, image.transcode_batch(files, "htj2k", device)):
        for source, decoded in zip(files, image.decode_batch(each, device), strict=True):
            assert_close(decoded, openjpeg(source))


def test_samples_of_up_to_32_bits(device):
    cases = [(picture(bits, (40, 50), bits, signed), bits) for bits, signed in ((17, False), (24, True))]
    files = [part1(pixels, bitspersample=bits) for pixels, bits in cases]
    cases.append((picture(4, (40, 50), 23, signed=True), 32))
    for (pixels, bits), decoded in zip(
        cases, image.decode_batch([*files, htj2k(cases[-1][0])], device), strict=True
    ):
        assert decoded.dtype == dtype_for(bits, pixels.dtype.kind == "i")
        assert_close(decoded, pixels)
    lossy = part1(cases[0][0], reversible=False, bitspersample=17)
    assert_close(image.decode(lossy, device), openjpeg(lossy), 4)
    with pytest.raises(image.DecodeError, match="do not fit 32-bit") as caught:
        image.decode(htj2k(picture(5, (40, 50), 32)), device)
    assert caught.value.kind == "unsupported"
