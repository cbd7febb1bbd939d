"""JPEG 2000 files whose samples are all there although their wrapping is wrong, and files that lack some."""

import functools
import struct

import numpy as np
import pytest
from image import editing
from image.editing import COD, QCD, SIZ, SOD, SOT, box, color_box, find, palette_boxes, patched, wrapped
from image.peers import htj2k, openjpeg, opj_compress
from image.samples import assert_close, assert_planes, host, picture, to_rgb

from inbounds import image

PIXELS = picture(7, (48, 64, 3))
GREY = PIXELS[..., 0]
EOC = b"\xff\xd9"
CORNER = (0, 0, 8, 8)
XML = box(b"xml ", b"<a/>")


@functools.cache
def coded(options=""):
    return opj_compress(PIXELS, f"-n 3 {options}")


def split(data):
    """The main header and the tile-parts."""
    head, at, parts = data[: find(data, SOT)], find(data, SOT), []
    while data[at : at + 2] != EOC:
        parts.append(data[at:][: int.from_bytes(data[at + 6 : at + 10])])
        at += len(parts[-1])
    return head, parts


def edited(edit, ending=EOC):
    """Four tiles of three parts each, after `edit` has made a new list of the parts."""
    head, parts = split(coded("-t 32,24 -TP R"))
    return head + b"".join(edit(parts)) + ending


def put(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def one(index, edit):
    return edited(lambda parts: [edit(part) if k == index else part for k, part in enumerate(parts)])


def longer(part, more):
    return put(part, 6, (len(part) + more).to_bytes(4))


def unstated(data):
    return patched(data, SOT, 6, bytes(4))


def short_box(less, after=b""):
    data = wrapped(coded(), brand=b"jp2 ", after=after)
    return put(data, data.index(b"jp2c") - 4, (len(coded()) + 8 - less).to_bytes(4))


def uncounted(parts):
    return [put(part, 11, b"\0") for part in parts]


WHOLE = {
    "no EOC": lambda: coded()[:-2],
    "half an EOC": lambda: coded()[:-1],
    "zeros for EOC": lambda: coded()[:-2] + bytes(2),
    "junk for EOC": lambda: coded()[:-2] + b"junk",
    "no EOC and no length": lambda: unstated(coded())[:-2],
    "no EOC in a box": lambda: wrapped(unstated(coded())[:-2], after=XML),
    "no EOC and no counts": lambda: edited(uncounted, b""),
    "no EOC in HTJ2K": lambda: htj2k(PIXELS, levels=2)[:-2],
    "no length and a second EOC": lambda: unstated(coded()) + b"junk" + EOC + b"junk",
    "short box": lambda: short_box(8),
    "short box before another": lambda: short_box(500, XML),
    "box of no room": lambda: short_box(len(coded()) + 3),
    "long box": lambda: short_box(-99),
    "long last part": lambda: one(11, lambda part: longer(part, 500)),
    "EOC in the last part": lambda: one(11, lambda part: longer(part, 2)),
    "long part": lambda: one(4, lambda part: longer(part, 5)),
    "short part": lambda: one(4, lambda part: longer(part, -5)),
    "padded tile": lambda: one(2, lambda part: longer(part, 5) + b"\xff" * 5),
    "wrong last number": lambda: one(11, lambda part: put(part, 10, b"\xa0")),
    "wrong middle number": lambda: one(1, lambda part: put(part, 10, b"\x07")),
    "numbers from 1": lambda: edited(lambda parts: [put(p, 10, bytes([p[10] + 1])) for p in parts]),
    "too few announced": lambda: edited(lambda parts: [put(part, 11, b"\2") for part in parts]),
    "too many announced": lambda: edited(lambda parts: [put(part, 11, b"\5") for part in parts]),
    "EPH only announced": lambda: patched(coded(), COD, 4, [4]),
    "Part 2 flag": lambda: patched(coded(), SIZ, 4, [0x80, 0]),
    "Part 2 transform only announced": lambda: patched(coded(), SIZ, 4, [0x81, 0]),
}
LACKING = {
    "cut between parts": (lambda: edited(lambda parts: parts[:-1], b""), "truncated"),
    "cut between uncounted parts": (lambda: edited(lambda parts: uncounted(parts[:-1]), b""), "truncated"),
    "cut between tiles": (lambda: edited(lambda parts: parts[:-3], b""), "truncated"),
    "cut with no length": (lambda: unstated(coded())[:-9], "truncated"),
    "cut in a box": (lambda: wrapped(coded()[:-9], after=XML), "truncated"),
    "zeros for the last packet's end": (lambda: coded()[:-40] + bytes(40), "truncated"),
    "zeros for the last packets": (lambda: coded()[:900].ljust(len(coded()), b"\0"), "truncated"),
    "cut and closed": (lambda: coded()[:-40] + EOC, "damaged"),
    "no last part": (lambda: one(11, lambda part: b""), "damaged"),
    "no middle part": (lambda: one(10, lambda part: b""), "damaged"),
    "no first part": (lambda: one(9, lambda part: b""), "damaged"),
    "no last tile": (lambda: edited(lambda parts: parts[:-3]), "damaged"),
    "parts out of order": (lambda: edited(lambda parts: [*parts[:10], parts[11], parts[10]]), "damaged"),
    "no such tile": (lambda: one(11, lambda part: put(part, 4, b"\0\x09")), "damaged"),
    "no SOD": (lambda: one(8, lambda part: put(part, 12, b"\1\2")), "damaged"),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_picture_in_an_odd_wrapper(device, name):
    data = WHOLE[name]()
    assert_close(image.decode(data, device), PIXELS)
    assert_close(image.decode(data, device, partial=True), PIXELS)
    assert_close(image.decode(data, device, region=CORNER), PIXELS[:8, :8])


def test_such_files_are_transcoded_with_their_boxes():
    files = [make() for make in WHOLE.values()]
    for data, result in zip(files, image.transcode_batch(files, "htj2k"), strict=True):
        assert_close(image.decode(result), PIXELS)
        assert [each.data for each in image.info(result).boxes] == [b"<a/>"] * data.endswith(XML)


@pytest.mark.parametrize("name", LACKING)
def test_missing_samples_are_an_error_whatever_is_asked_for(device, name):
    make, kind = LACKING[name]
    for options in {}, {"region": CORNER}, {"reduce": 2}:
        with pytest.raises(image.DecodeError) as caught:
            image.decode(make(), device, **options)
        assert caught.value.kind == kind
    top, right = host(image.decode(make(), device, partial=True))[:16], PIXELS[:16].astype(int)
    assert np.abs(top - right).mean() < np.abs(128 - right).mean() / 2


def test_a_partial_picture_keeps_the_tiles_round_a_damaged_one(any_config):
    head, parts = split(htj2k(PIXELS, levels=2, tile=(32, 24)))
    spoilt = [
        put(parts[1], 14, b"\xff" * 9),
        put(parts[1], len(parts[1]) - 2, b"\xff\xff"),
        put(parts[1], 12, bytes(2)),
        b"",
    ]
    files = [head + parts[0] + each + parts[2] + parts[3] + EOC for each in spoilt]
    assert all(
        isinstance(each, image.DecodeError) for each in image.decode_batch(files, any_config, "return")
    )
    pictures = list(map(host, image.decode_batch(files, any_config, partial=True)))
    for decoded in pictures:
        assert_close(decoded[24:], PIXELS[24:])
        assert_close(decoded[:, :32], PIXELS[:, :32])
    assert (pictures[3][:24, 32:] == 128).all()
    assert np.abs(pictures[1] - PIXELS.astype(int)).mean() < 1  # The invalid code-block is all zeros.


def test_a_partial_picture_gets_past_a_wrong_segmentation_symbol(device):
    data = coded("-M 32")
    data = put(data, find(data, SOD) + 60, b"\x55" * 4)
    with pytest.raises(image.DecodeError, match="code-block"):
        image.decode(data, device)
    assert_close(image.decode(data, device, partial=True), openjpeg(data))


def test_a_partial_picture_gets_past_what_openjpeg_does_in_a_main_header(device):
    stray, few_steps = (
        patched(coded(), editing.COM, 1, b"\x6f\1"),
        editing.with_segment(coded(), QCD, b"\x40\x40"),
    )
    for data in stray, few_steps:
        with pytest.raises(image.DecodeError):
            image.decode(data, device)
    assert_close(image.decode(stray, device, partial=True), PIXELS)
    assert_close(image.decode(few_steps, device, reduce=2, partial=True), image.decode(coded(), reduce=2))


def test_other_bytes_after_the_last_packet_need_markers_to_be_trusted():
    def with_junk(data):
        head, (part,) = split(data)
        return head + longer(part, 4) + b"junk" + EOC

    assert_close(image.decode(with_junk(coded("-EPH"))), PIXELS)
    assert_close(image.decode(with_junk(coded()), partial=True), PIXELS)
    with pytest.raises(image.DecodeError, match="after its last packet"):
        image.decode(with_junk(coded()))


def test_a_tile_without_samples_may_be_left_out(device):
    plane = GREY[:16, :16]
    data = patched(editing.resized(opj_compress(plane, "-n 3"), 32, 16, tile=(31, 16)), SIZ, 41, [2])
    assert_planes(image.decode_components(data, device), [plane])
    assert_close(image.decode(data, device), plane.repeat(2, axis=1))
    assert_planes(image.decode_components(image.transcode(data, "htj2k")), [plane])


@pytest.mark.parametrize("options", ["", "-I", "-M 5", "-r 9,3,1"])
@pytest.mark.parametrize("fewer", [1, 4])
def test_passes_below_the_last_bit_plane_are_dropped(device, options, fewer):
    data = opj_compress(GREY, f"-n 3 {options}")
    dtype, step = (">u2", 2048) if options == "-I" else ("u1", 8)
    exponents = np.frombuffer(data, dtype, 7, find(data, QCD) + 5)
    data = patched(data, QCD, 5, (exponents - fewer * step).astype(dtype).tobytes())
    decoded = host(image.decode(data, device))
    assert_close(decoded, openjpeg(data), options == "-I")
    assert_close(image.decode(image.transcode(data, "htj2k")), decoded)


@pytest.mark.parametrize("mapping", [[(0, 1, 0), (0, 0, 0), (0, 0, 0)], [(0, 0, 0)] * 3, None], ids=str)
def test_a_palette_whose_mapping_is_unfinished(device, mapping):
    colours = np.random.default_rng(1).integers(0, 256, (3, 256))
    boxes = palette_boxes(colours, [7, 7, 7], mapping)
    boxes = boxes if mapping else boxes[: boxes.rindex(b"cmap") - 4]
    data = wrapped(opj_compress(GREY, "-n 3"), color_box(16), boxes, brand=b"jp2 ")
    assert_close(image.decode(data, device), colours.T[GREY])
    assert image.info(data).channels == 3
    assert mapping is None or np.array_equal(openjpeg(data), colours.T[GREY])


def specification(method, precedence, space):
    return box(b"colr", struct.pack(">BbBI", method, precedence, 0, space))


@pytest.mark.parametrize(
    ("brand", "boxes", "space"),
    [
        (b"jp2 ", [(1, 0, 18), (1, 0, 16)], "sYCC"),
        (b"jp2 ", [(1, 0, 16), (1, 5, 18)], "sRGB"),
        (b"jp2 ", [(4, 9, 16), (3, 9, 16), (1, 0, 18)], "sYCC"),
        (b"jpx ", [(1, 0, 16), (1, 5, 18), (1, 5, 16)], "sYCC"),
        (b"jpx ", [(1, -1, 16), (1, 0, 18), (9, 1, 16)], "sYCC"),
        (b"jpx ", [(1, 0, 18), (3, 1, 0)], "ICC"),
    ],
)
def test_which_of_several_colour_boxes_counts(brand, boxes, space):
    data = wrapped(coded("-mct 0"), *(specification(*each) for each in boxes), brand=brand)
    assert image.info(data).colour_space == space
    assert_close(image.decode(data), to_rgb(PIXELS) if space == "sYCC" else PIXELS, space == "sYCC")
    assert_close(image.decode(image.transcode(data, "htj2k")), image.decode(data))
