"""Odd PNG files give their exact pixels, and damaged ones an error with its cause and its byte."""

import zlib

import imagecodecs
import numpy as np
import pytest
from image import pngs
from image.pngs import GREY, PALETTE, RGB, SIGNATURE, assembled, chunk, idats, ihdr
from image.samples import host, picture
from numpy.testing import assert_array_equal

from inbounds import image

PIXELS = picture(1, (40, 30, 3))
ROWS = pngs.filtered(PIXELS, 8)
STREAM, HEAD = zlib.compress(ROWS), ihdr(40, 30, RGB)
FIRST, SECOND = chunk(b"IDAT", STREAM[:500]), chunk(b"IDAT", STREAM[500:])
SOUND = assembled(HEAD, FIRST, SECOND)
FIRST_AT, SECOND_AT, END_AT = SOUND.index(FIRST), SOUND.index(SECOND), len(SOUND) - 12
INDEXED, PLTE = ihdr(40, 90, PALETTE), chunk(b"PLTE", bytes(range(30)))


def flipped(data, at=-1):
    out = bytearray(data)
    out[at] ^= 0x10
    return bytes(out)


def holding(rows):
    return assembled(HEAD, idats(zlib.compress(rows)))


def in_stored_blocks(rows):
    """The second IDAT chunk starts with a block, which follows the 2 + 5 + 500 bytes of the first."""
    stream = b"\x78\x01\0\xf4\x01\x0b\xfe" + rows[:500] + b"\x07"
    return assembled(HEAD, idats(stream, [507]))


ODD = {
    "no IEND": SOUND[:-12],
    "cut in the last CRC": SOUND[:-14],
    "a wrong CRC of IEND": flipped(SOUND),
    "bytes after IEND": SOUND + FIRST,
    "garbage in place of IEND": SOUND[:-12] + bytes(30),
    "a chunk between the IDATs": assembled(HEAD, FIRST, chunk(b"tEXt", b"a\0b"), SECOND),
    "bytes after the zlib stream": assembled(HEAD, idats(STREAM + b"abc")),
    "no Adler-32": assembled(HEAD, idats(STREAM[:-4])),
    "a few bytes too many": holding(ROWS + bytes(9)),
    "many rows too many": holding(ROWS * 3),
    "a damaged ancillary chunk": assembled(HEAD, flipped(chunk(b"gAMA", bytes(4))), FIRST, SECOND),
    "a damaged tRNS": assembled(HEAD, flipped(chunk(b"tRNS", bytes(6))), FIRST, SECOND),
    "a tRNS of the wrong length": assembled(HEAD, chunk(b"tRNS", bytes(2)), FIRST, SECOND),
    "a late tRNS": assembled(HEAD, FIRST, SECOND, chunk(b"tRNS", bytes(6))),
    "a damaged suggested palette": assembled(HEAD, flipped(PLTE), FIRST, SECOND),
}
BAD = [
    (SIGNATURE[:6], "truncated", "signature", 6),
    (SOUND.replace(b"\r\n", b"\n"), "damaged", "text mode", 4),
    (SOUND[:30], "truncated", "before its image data", 30),
    (flipped(SOUND, 20), "damaged", "CRC", 8),
    (SIGNATURE + bytes(20), "damaged", "impossible type", 8),
    (assembled(FIRST, SECOND), "damaged", "IHDR chunk is missing", 8),
    (assembled(HEAD, HEAD, FIRST, SECOND), "damaged", "repeated", 33),
    (assembled(chunk(b"CgBI", bytes(4)), HEAD), "unsupported", "CgBI", 8),
    *(
        (assembled(ihdr(*fields), FIRST, SECOND), "damaged", "impossible size", 8)
        for fields in [
            (0, 1),
            (1, 1 << 31),
            (1, 1, RGB, 4),
            (1, 1, PALETTE, 16),
            (1, 1, 0, 3),
            (1, 1, 7),
            (1, 1, 0, 8, 2),
        ]
    ),
    (assembled(HEAD), "damaged", "no IDAT", 33),
    (assembled(HEAD, chunk(b"ABCD"), FIRST, SECOND), "unsupported", "critical chunk", 33),
    (assembled(INDEXED, FIRST, SECOND), "damaged", "PLTE", 33),
    (assembled(INDEXED, chunk(b"PLTE", bytes(4)), FIRST, SECOND), "damaged", "PLTE", 33),
    (assembled(INDEXED, PLTE, PLTE, FIRST, SECOND), "damaged", "PLTE", 75),
    (assembled(INDEXED, flipped(PLTE), FIRST, SECOND), "damaged", "CRC", 33),
    (flipped(SOUND, FIRST_AT + 99), "damaged", "CRC", FIRST_AT),
    (flipped(SOUND, END_AT - 1), "damaged", "CRC", SECOND_AT),
    (assembled(HEAD, FIRST, flipped(chunk(b"IDAT")), SECOND), "damaged", "CRC", SECOND_AT),
    (assembled(HEAD, idats(flipped(STREAM), [500])), "damaged", "checksum", END_AT - 8),
    (assembled(HEAD, idats(flipped(STREAM, 0))), "damaged", "zlib header", FIRST_AT + 8),
    (in_stored_blocks(ROWS), "damaged", "reserved type", FIRST_AT + 507 + 12 + 8),
    (SOUND[:-99], "truncated", "inside its image data", len(SOUND) - 99),
    (SOUND[:-18], "truncated", "inside its image data", len(SOUND) - 18),
    (assembled(HEAD, FIRST), "damaged", "too little", SECOND_AT),
    (assembled(HEAD, chunk(b"IDAT")), "damaged", "too little", 45),
    (short := holding(ROWS[:-1]), "damaged", "too little", len(short) - 12),
    (unknown := holding(ROWS[:-91] + b"\5" + ROWS[-90:]), "damaged", "filter", len(unknown) - 12),
    (long := holding(ROWS * 3)[:-16], "damaged", "too much", len(long)),
]


def test_a_file_whose_rows_are_all_there_is_decoded(any_config):
    for name, found in zip(ODD, image.decode_batch(ODD.values(), any_config), strict=True):
        assert_array_equal(host(found), PIXELS, name)


def test_a_damaged_file_has_a_cause_and_a_byte_and_spares_its_neighbours(any_config):
    *errors, last = image.decode_batch([each[0] for each in BAD] + [SOUND], any_config, "return")
    for error, (_, kind, cause, offset) in zip(errors, BAD, strict=True):
        assert (error.kind, cause in error.cause, error.offset) == (kind, True, offset), (cause, error)
    assert_array_equal(host(last), PIXELS)


def test_odd_palettes_and_transparency_are_as_in_libpng():
    alpha, data = chunk(b"tRNS", b"\1\2\3"), FIRST + SECOND
    files = [
        assembled(INDEXED, *chunks, data)
        for chunks in [(alpha, PLTE), (PLTE, chunk(b"tRNS", bytes(11))), (PLTE, alpha, chunk(b"tRNS", b"\7"))]
    ]
    files += [assembled(ihdr(40, 720, PALETTE, 1), PLTE, each, data) for each in (b"", alpha)]
    files += [assembled(ihdr(40, 180, GREY, 4), chunk(b"tRNS", b"\1\x18"), data)]
    for file, found in zip(files, image.decode_batch(files), strict=True):
        assert_array_equal(found, imagecodecs.png_decode(file), strict=True)


def test_info_leaves_out_what_is_damaged():
    profile = chunk(b"iCCP", b"name\0\0" + zlib.compress(b"profile"))
    broken = flipped(profile) + flipped(chunk(b"eXIf", b"MM\0*")) + flipped(chunk(b"tEXt", b"a\0b"))
    assert image.info(assembled(HEAD, broken, FIRST)) == image.info(SOUND)
    found = image.info(assembled(HEAD, chunk(b"iCCP", profile[8:-9]), FIRST))
    assert found.icc_profile is None and [box.type for box in found.boxes] == ["iCCP"]


def test_partial_gives_the_rows_that_are_whole(any_config):
    file = assembled(HEAD, idats(zlib.compress(ROWS, 0)))
    first_row = FIRST_AT + 8 + 2 + 5
    files = [file[: first_row + 91 * 33 + 50], file[: FIRST_AT + 8], flipped(file, -13)]
    for found, rows in zip(image.decode_batch(files, any_config, partial=True), (33, 0, 40), strict=True):
        assert_array_equal(host(found), PIXELS * (np.arange(40) < rows)[:, None, None])


def test_partial_fills_in_the_missing_passes_of_adam7(any_config):
    rows = pngs.filtered(PIXELS, 8, interlaced=True)
    quarter = len(pngs.filtered(PIXELS[::2, ::2], 8, interlaced=False)) + 15  # Five passes have 35 rows.
    files = [assembled(ihdr(40, 30, RGB, 8, True), idats(zlib.compress(rows[:n]))) for n in (5 * 13, quarter)]
    for found, step in zip(image.decode_batch(files, any_config, partial=True), (8, 2), strict=True):
        assert_array_equal(host(found), PIXELS[::step, ::step].repeat(step, 0).repeat(step, 1)[:40, :30])


@pytest.mark.parametrize("side", [60_000, (1 << 31) - 1])
def test_a_small_file_that_claims_a_vast_image_is_refused_from_its_headers(side):
    file = assembled(ihdr(side, side, RGB, 16), FIRST, SECOND)
    assert image.info(file).width == side
    with pytest.raises(image.DecodeError, match="too little data"):
        image.decode(file)
    with pytest.raises(image.DecodeError, match="too large"):
        image.decode(file, partial=True)


def test_limits_count_the_expanded_pixels():
    file, _ = pngs.made(0, (10, 10), PALETTE, 1)
    assert image.decode(file, limits=image.Limits(decoded_bytes=300)).size == 300
    with pytest.raises(image.DecodeError, match="the limit is 299 decoded bytes"):
        image.decode(file, limits=image.Limits(decoded_bytes=299))
