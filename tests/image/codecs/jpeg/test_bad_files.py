"""JPEG files that are cut, damaged, too large or of a kind that is refused."""

import tracemalloc

import numpy as np
import pytest
from image import jpegs
from image.editing import segment
from image.jpegs import DHT, DQT, DRI, EOI, SOF0, SOF2, SOS, Writer, libjpeg, patched, pillow
from image.samples import assert_close, host, picture

from inbounds import image

PIXELS = picture(5, (40, 50, 3))
DATA = pillow(PIXELS, quality=80)
RESTARTED = pillow(PIXELS, quality=80, restart_marker_blocks=2)
PROGRESSIVE = pillow(PIXELS, quality=80, progressive=True)
SEPARATE = Writer((20, 24), [(2, 2), (1, 1), (1, 1)]).file([[0], [1], [2]])
LOSSLESS = Writer((9, 12), [(1, 1)], 16, predictor=4, restart=24).file()
HUGE = patched(DATA, SOF0, 5, b"\xff\xff\xff\xff")


def scans_of(data):
    """The file up to its first scan, and each scan with the tables after it."""
    head, *scans = data[:-2].split(b"\xff\xda")
    return head, [b"\xff\xda" + scan for scan in scans]


HEAD, SCANS = scans_of(PROGRESSIVE)
REFUSALS = {
    "differential": (patched(DATA, SOF0, 1, [0xC5]), "unsupported", "hierarchical"),
    "hierarchical": (
        DATA[:2] + segment(0xDE, b"\x08\0\x09\0\x09\1\1\x11\0") + DATA[2:],
        "unsupported",
        "hierarchical",
    ),
    "no height": (patched(DATA, SOF0, 5, [0, 0]), "damaged", "no DNL marker"),
    "five components": (Writer((8, 8), [(1, 1)] * 5).file([[0]]), "unsupported", "more than four"),
    "huge": (HUGE, "unsupported", "too large"),
    "no width": (patched(DATA, SOF0, 7, [0, 0]), "damaged", "frame header"),
    "precision": (patched(DATA, SOF0, 4, [9]), "damaged", "frame header"),
    "sampling": (patched(DATA, SOF0, 11, [0x50]), "damaged", "frame header"),
    "large mcu": (patched(DATA, SOF0, 11, [0x33]), "damaged", "scan header"),
    "no frame": (jpegs.without(DATA, SOF0), "damaged", "marker is missing"),
    "two frames": (DATA[: DATA.index(b"\xff\xda")] + DATA[2:], "damaged", "out of place"),
    "only tables": (jpegs.tables_of(DATA), "damaged", "pass it as `tables`"),
    "no steps": (jpegs.without(DATA, DQT), "damaged", "go in `tables`"),
    "steps": (patched(DATA, DQT, 4, [4]), "damaged", "DQT"),
    "codes": (patched(DATA, DHT, 5, [200]), "damaged", "DHT"),
    "no prefix code": (patched(DATA, DHT, 5, [3, 0, 3]), "damaged", "missing or invalid"),
    "no codes": (patched(DATA, SOS, 6, [0x22]), "damaged", "missing or invalid"),
    "component": (patched(DATA, SOS, 5, [9]), "damaged", "scan header"),
    "band": (patched(PROGRESSIVE, SOS, 12, [5]), "damaged", "scan header"),
    "skipped scan": (HEAD + b"".join(SCANS[1:]) + EOI, "damaged", "repeats or skips"),
    "missing scan": (SEPARATE[: SEPARATE.rindex(b"\xff\xda")] + EOI, "damaged", "has no scan"),
    "predictor": (patched(LOSSLESS, SOS, 7, [0]), "damaged", "scan header"),
    "restart in a row": (patched(LOSSLESS, DRI, 5, [25]), "damaged", "inside a row"),
    "too few bytes": (patched(DATA, SOF0, 5, b"\x10\0\x10\0"), "damaged", "before its last block"),
}
SCAN_DAMAGE = {
    "short": (DATA[:-40] + EOI, "before its last block", len(DATA) - 40),
    "short interval": (RESTARTED.replace(b"\xff\xd1", b"\xff\xd1\xff\xd2"), "before its last block", None),
    "restart": (
        RESTARTED[: RESTARTED.index(b"\xff\xd1")] + RESTARTED[RESTARTED.index(b"\xff\xd2") :],
        "out of sequence",
        RESTARTED.index(b"\xff\xd1"),
    ),
    "ones": (DATA[:-90] + b"\xff\0" * 9 + DATA[-90:], "Huffman", len(DATA) - 90),
    "progressive": (PROGRESSIVE[:-30] + b"\xff\0" * 40 + EOI, "Huffman", len(PROGRESSIVE) - 30),
    "lossless": (LOSSLESS[:-9] + b"\xff\0" * 9 + EOI, "Huffman", len(LOSSLESS) - 9),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals_name_the_cause(name):
    data, kind, cause = REFUSALS[name]
    with pytest.raises(image.DecodeError, match=cause) as caught:
        image.decode(data)
    assert caught.value.kind == kind
    assert 0 <= caught.value.offset <= len(data)


@pytest.mark.parametrize("name", SCAN_DAMAGE)
def test_damage_in_a_scan_is_found_near_its_place(any_config, name):
    data, cause, offset = SCAN_DAMAGE[name]
    before, error, after = image.decode_batch([DATA, data, DATA], any_config, "return")
    assert error.kind == "damaged" and cause in error.cause
    assert offset is None or offset - 40 <= error.offset <= offset + 4
    assert_close(before, libjpeg(DATA))
    assert_close(after, libjpeg(DATA))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reduce": 4}, "3 for lossy JPEG"),
        ({"region": (0, 0, 41, 9)}, "not inside"),
        ({"region": (1, 1, 2, 2), "reduce": 2}, "no pixel"),
        ({"tables": b"nonsense"}, "`tables` is not"),
        ({"tables": jpegs.tables_of(DATA)[:-9]}, "`tables` is not"),
    ],
)
def test_requests_that_cannot_be_met(options, cause):
    with pytest.raises(image.DecodeError, match=cause) as caught:
        image.decode(DATA, **options)
    assert caught.value.kind == "request"


def test_a_lossless_file_has_no_reduction_and_grey_has_no_chroma():
    with pytest.raises(image.DecodeError, match="`reduce` is more"):
        image.decode(LOSSLESS, reduce=1)
    with pytest.raises(image.DecodeError, match="three components"):
        image.decode(LOSSLESS, color="ycbcr")


@pytest.mark.parametrize("data", [DATA, RESTARTED, PROGRESSIVE, SEPARATE, LOSSLESS], ids=range(5))
def test_every_cut_is_reported_as_one(any_config, data):
    sizes = range(1, len(data) - 2)
    results = image.decode_batch([data[:size] for size in sizes], any_config, "return")
    assert [(result.kind, result.offset) for result in results] == [("truncated", size) for size in sizes]


@pytest.mark.parametrize("restart", [0, 3])
def test_a_partial_picture_has_the_blocks_that_arrived_whole(any_config, restart):
    data = pillow(PIXELS[:, :48, 0], restart_marker_blocks=restart)
    whole, start = libjpeg(data), data.index(b"\xff\xda") + 10
    files, counts = [data[:size] for size in range(start, len(data) - 1)], []
    for decoded in image.decode_batch(files, any_config, partial=True):
        blocks, right = (
            each.reshape(5, 8, 6, 8).swapaxes(1, 2).reshape(30, 64) for each in (host(decoded), whole)
        )
        counts.append(int(np.cumprod((blocks == right).all(axis=1)).sum()))
        assert (blocks[counts[-1] :] == 128).all()
    assert counts == sorted(counts) and (counts[0], counts[-1]) == (0, 30) and len(set(counts)) > 20


def test_a_partial_progressive_picture_sharpens(any_config):
    sizes = [len(HEAD) + sum(map(len, SCANS[:count])) for count in (1, 2, 5, 6, 9, 10)]
    files = [PROGRESSIVE[: size - less] for size in sizes for less in (3, 0)]
    decoded = image.decode_batch(files, any_config, partial=True)
    errors = [np.square(host(each) - libjpeg(PROGRESSIVE).astype(int)).mean() for each in decoded]
    assert errors[1::2] == sorted(errors[1::2], reverse=True) and errors[-1] == 0 < errors[-2] < errors[-3]


def test_a_component_that_a_partial_file_lacks_is_mid_grey(any_config):
    cut = SEPARATE[: SEPARATE.rindex(b"\xff\xda")]
    luma, _, cr = image.decode_components(cut, any_config, partial=True)
    assert_close(luma, image.decode_components(SEPARATE)[0])
    assert (host(cr) == 128).all()


def test_limits():
    assert image.decode(DATA, limits=image.Limits(decoded_bytes=6000)).shape == (40, 50, 3)
    assert image.decode(DATA, reduce=1, limits=image.Limits(decoded_bytes=1500)).shape == (20, 25, 3)
    with pytest.raises(image.DecodeError, match="the limit is 5,999 decoded bytes"):
        image.decode(DATA, limits=image.Limits(decoded_bytes=5999))
    assert image.decode(RESTARTED, limits=image.Limits(code_blocks=6)).shape == (40, 50, 3)
    with pytest.raises(image.DecodeError, match="too many restart intervals"):
        image.decode(RESTARTED, limits=image.Limits(code_blocks=5))


def test_a_few_bytes_cannot_ask_for_endless_work():
    large = patched(PROGRESSIVE, SOF2, 5, b"\x20\0\x20\0")
    head, scans = scans_of(large)
    with pytest.raises(image.DecodeError, match="too many scans"):
        image.decode(head + b"".join(scans[1:]) + EOI, limits=image.Limits(code_blocks=1000))


@pytest.mark.parametrize("data", [HUGE, patched(DATA, SOF0, 5, b"\x70\0\x70\0")], ids=range(2))
def test_a_small_file_that_claims_a_huge_image_allocates_nothing(device, data):
    image.decode(DATA, device)
    tracemalloc.start()
    try:
        with pytest.raises(image.DecodeError):
            image.decode(data, device)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
