"""JPEG files that libjpeg gets through: whole ones open, and damaged ones do with `partial`."""

import io
import re

import numpy as np
import pytest
from image import jpegs
from image.jpegs import DHT, DQT, EOI, SOI, Writer, libjpeg, pillow
from image.samples import assert_close, host, picture
from PIL import Image

from inbounds import image

PIXELS = picture(5, (64, 48, 3))
PLAIN = pillow(PIXELS)
RESTARTED = pillow(PIXELS, subsampling=0, restart_marker_blocks=3)
PROGRESSIVE = pillow(PIXELS, progressive=True)
SEPARATE = Writer((64, 24), [(2, 2), (1, 1), (1, 1)]).file([[0], [1], [2]])
LOSSLESS = Writer((64, 12), [(1, 1)], 16, predictor=4).file()
CORNER = (0, 0, 8, 8)


def intervals(edit):
    """`edit` makes a new list of the 16 intervals, each but the first with the marker before it."""
    return b"".join(edit(re.split(rb"(?=\xff[\xd0-\xd7])", RESTARTED[:-2]))) + EOI


def renumbered(number):
    def edit(runs):
        return [runs[0], *(bytes([0xFF, 0xD0 + number(k) % 8]) + run[2:] for k, run in enumerate(runs[1:]))]

    return intervals(edit)


def scans(data, order):
    """With its scans in this order, each with the Huffman tables that come before it."""
    head, *rest = re.split(rb"(?=\xff[\xc4\xda])", data[:-2])
    whole = [b""]
    for piece in rest:
        whole[-1] += piece
        whole += [b""] * piece.startswith(b"\xff\xda")
    return head + b"".join(whole[k] for k in order) + EOI


def through_pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)))


WHOLE = {
    "APP5 of length 0": (PLAIN, PLAIN[:20] + b"\xff\xe5\0\0" + PLAIN[20:]),
    "COM of length 1": (PLAIN, PLAIN[:20] + b"\xff\xfe\0\1" + PLAIN[20:]),
    "EOI and SOI": (PLAIN, PLAIN[:20] + EOI + SOI + PLAIN[20:]),
    "a stream of tables first": (PLAIN, jpegs.tables_of(PLAIN) + jpegs.without(PLAIN, DQT, DHT)),
    "no EOI": (PLAIN, PLAIN[:-2]),
    "no EOI after restarts": (RESTARTED, RESTARTED[:-2]),
    "no EOI after ten scans": (PROGRESSIVE, PROGRESSIVE[:-2]),
    "no EOI after lossless samples": (LOSSLESS, LOSSLESS[:-2]),
    "a trailer": (PROGRESSIVE, PROGRESSIVE + b"trailer"),
    "one wrong restart number": (RESTARTED, renumbered(lambda k: k + (k == 2))),
    "restart numbers from 1": (RESTARTED, renumbered(lambda k: k + 1)),
    "one restart number throughout": (RESTARTED, renumbered(lambda k: 0)),
    "a repeated first scan": (PROGRESSIVE, scans(PROGRESSIVE, [0, 0, 1, 2, 1, *range(3, 10)])),
    "a repeated refinement": (PROGRESSIVE, scans(PROGRESSIVE, [*range(6), *range(5, 10)])),
    "a repeated component": (SEPARATE, scans(SEPARATE, [0, 1, 1, 2])),
}
LACKING = {
    "cut": PLAIN[:-9],
    "cut in the last interval": RESTARTED[:-5],
    "cut in an earlier interval": RESTARTED[:-200],
    "cut in the last of ten scans": PROGRESSIVE[:-9],
    "cut in the last component": SEPARATE[:-9],
    "cut lossless samples": LOSSLESS[:-9],
    "cut between intervals and closed": intervals(lambda runs: runs[:-2]),
    "a lost interval": intervals(lambda runs: runs[:9] + runs[10:]),
    "an empty interval": intervals(lambda runs: [*runs[:9], runs[9][:2], *runs[10:]]),
    "intervals out of order": intervals(lambda runs: [*runs[:9], runs[10], runs[9], *runs[11:]]),
    "a lost scan": scans(PROGRESSIVE, [0, 1, 2, 3, 4, *range(6, 10)]),
    "a lost component": scans(SEPARATE, [0, 1]),
}
RECOVERED = {
    "a lost interval": (LACKING["a lost interval"], [9]),
    "two lost intervals": (intervals(lambda runs: runs[:4] + runs[6:]), [4, 5]),
    "an empty interval": (LACKING["an empty interval"], [9]),
    "a repeated interval": (intervals(lambda runs: runs[:5] + runs[4:]), []),
    "a stray marker": (intervals(lambda runs: [*runs[:5], runs[5] + b"\xff\x33ab", *runs[6:]]), []),
    "bits that are no code": (
        intervals(lambda runs: [*runs[:5], runs[5][:2] + b"\xff\0" * 3 + runs[5][2:], *runs[6:]]),
        [],
    ),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_picture_in_an_odd_wrapper(any_config, name):
    sound, data = WHOLE[name]
    expected = libjpeg(sound)
    assert_close(image.decode(data, any_config), expected)
    assert_close(image.decode(data, any_config, partial=True), expected)
    assert_close(image.decode(data, any_config, region=CORNER), expected[:8, :8])
    assert_close(image.decode(data, any_config, region=(30, 3, 41, 9)), expected[30:41, 3:9])


def test_info_lists_the_segments_round_harmless_ones():
    data = PLAIN[:20] + b"\xff\xe5\0\0" + EOI + SOI + b"\xff\xfe\0\4hi" + PLAIN[20:]
    assert [(each.type, each.data) for each in image.info(data).boxes[1:]] == [("APP5", b""), ("COM", b"hi")]


@pytest.mark.parametrize("name", LACKING)
def test_missing_samples_are_an_error_whatever_region_is_asked_for(any_config, name):
    data = LACKING[name]
    errors = image.decode_batch([data] * 3, any_config, "return", regions=[None, CORNER, (30, 3, 41, 9)])
    assert len({error.cause for error in errors}) == 1
    whole = host(image.decode(data, any_config, partial=True))
    assert_close(image.decode(data, any_config, region=CORNER, partial=True), whole[:8, :8])
    assert whole[:8].std() > 0


@pytest.mark.parametrize("name", RECOVERED)
def test_a_partial_picture_recovers_as_libjpeg_does(any_config, name):
    """A lost interval is all mid-grey, where libjpeg makes its first MCU of zero bits."""
    data, lost = RECOVERED[name]
    with pytest.raises(image.DecodeError):
        image.decode(data, any_config)
    expected = through_pillow(data).copy()
    for row, half in (divmod(each, 2) for each in lost):
        expected[8 * row :, 24 * half :][:8, :24] = 128
    assert_close(image.decode(data, any_config, partial=True), expected)


def test_a_partial_picture_goes_on_after_garbled_codes(any_config):
    """It is libjpeg's until the codes run out, unless a wild coefficient overflows its 16-bit arithmetic."""
    data, rng = pillow(PIXELS[..., 0]), np.random.default_rng(0)
    places = rng.integers(data.index(b"\xff\xda") + 10, len(data) - 150, 60).tolist()
    files = [data[:at] + b"\xfe\xfe" + data[at:] for at in places if data[at - 1] != 0xFF]
    results = image.decode_batch(files, any_config, "return")
    files = [data for data, result in zip(files, results, strict=True) if isinstance(result, Exception)]
    pictures = zip(files, image.decode_batch(files, any_config, partial=True), strict=True)
    agrees = [np.array_equal(host(decoded)[:48], through_pillow(data)[:48]) for data, decoded in pictures]
    assert len(agrees) > 5 and sum(agrees) >= len(agrees) - 2


def test_a_partial_picture_keeps_the_scans_before_a_damaged_header(device):
    before = scans(PROGRESSIVE, range(5))
    for damage in b"\xff\xc4\0\3\7", b"\xff\xda\0\x08\1\x09\0\1\5\0", SOI:
        data = before[:-2] + damage + EOI
        with pytest.raises(image.DecodeError):
            image.decode(data, device)
        assert_close(image.decode(data, device, partial=True), image.decode(before))
