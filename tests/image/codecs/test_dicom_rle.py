import random
import struct
import warnings

import numpy as np
import pytest
from image.samples import host
from pydicom.pixels.decoders.rle import _rle_decode_frame
from streams.fuzz import mutate
from streams.peers.packbits import compress

from inbounds import image
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.decoding import decode_images
from inbounds.image.core.stream_spec import StreamSpec


def samples(shape, dtype, seed=0):
    """Noise, with runs of equal pixels."""
    pixels = np.frombuffer(random.Random(seed).randbytes(8 * np.prod(shape)), dtype)[: np.prod(shape)]
    return np.where(np.arange(shape[1])[:, None] % 11 < 6, pixels.reshape(shape), 7).astype(dtype)


def segments_of(pixels):
    planes = pixels.astype(pixels.dtype.newbyteorder(">")).view(np.uint8).transpose(2, 0, 1)
    return [b"".join(compress(row.tobytes()) for row in plane) for plane in planes]


def frame_of(segments):
    segments = [each + bytes(len(each) % 2) for each in segments]
    starts = np.cumsum([64, *map(len, segments)])[:-1]
    return struct.pack(f"<{len(starts) + 1}I", len(starts), *starts).ljust(64, b"\0") + b"".join(segments)


def decode(frames, shapes, dtype, device, **options):
    spec = StreamSpec("rle", shapes, np.dtype(dtype))
    found = decode_images(parse_headers(frames, device, image.Limits(), spec=spec, **options), "return")
    return [each if isinstance(each, Exception) else np.atleast_3d(host(each)) for each in found]


@pytest.mark.parametrize(("dtype", "most"), [("u1", 15), ("u2", 7), ("u4", 3), ("u8", 1)])
def test_every_number_of_segments(any_config, dtype, most):
    pictures = [samples((1 + 17 * (k % 7), 91 - k, k + 1), dtype) for k in range(most)]
    pictures.append(samples((130, 131, 1), dtype))
    frames = [frame_of(segments_of(each)) for each in pictures]
    found = decode(frames, [each.shape for each in pictures], dtype, any_config)
    for ours, expected in zip(found, pictures, strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)


def test_what_follows_a_full_segment_is_ignored(any_config):
    pixels = samples((9, 13, 3), "u2")
    tails = b"\0\0", b"\x80", b"\xf0a", b"\x7fab", b"\xff"
    frames = [frame_of([each + tail for each in segments_of(pixels)]) for tail in tails]
    for ours in decode(frames, pixels.shape, "u2", any_config):
        np.testing.assert_array_equal(ours, pixels)


def test_bad_frames_are_named(any_config):
    pixels = samples((9, 13, 1), "u2")
    (high, low), good = segments_of(pixels), frame_of(segments_of(pixels))
    short = segments_of(pixels[:8])[0]
    cases = {
        good[:63]: ("ends inside its header", 63),
        frame_of([high]): ("one segment for each byte", 0),
        good[:4] + bytes(4) + good[8:]: ("starts before", 4),
        frame_of([short, low]): ("fewer bytes", len(frame_of([short]))),
        good[:-9]: ("ends before all its pixels", len(good) - 9),
        good[:70]: ("ends before all its pixels", 70),
    }
    for error, (cause, offset) in zip(
        decode([*cases], (9, 13, 1), "u2", any_config), cases.values(), strict=True
    ):
        assert cause in error.cause and error.offset == offset
    (cut,) = decode([frame_of([short, low])], (9, 13, 1), "u2", any_config, partial=True)
    assert np.array_equal(cut[:8], pixels[:8]) and not cut[8].any()


def fuzz(cases, device="cpu", seed=0):
    """Return how many damaged frames were decoded. pydicom must give the same pixels for each."""
    draw, shape = random.Random(seed), (5, 23, 1)
    seeds = [frame_of(segments_of(samples(shape, "u2", k))) for k in range(9)]
    frames, decoded = [mutate(draw, seeds) for _ in range(cases)], 0
    for frame, ours in zip(frames, decode(frames, shape, "u2", device), strict=True):
        if isinstance(ours, Exception):
            assert 0 <= ours.offset <= len(frame)
        else:
            with warnings.catch_warnings(action="ignore"):
                assert ours.tobytes() == _rle_decode_frame(frame, *shape, 16)
            decoded += 1
    return decoded


def test_damaged_frames_agree_with_pydicom(any_config):
    assert 0 < fuzz(500, any_config) < 500
