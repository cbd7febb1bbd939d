"""Makes JPEG-LS files: with the CharLS library that imagecodecs ships, and by the standard's own steps."""

import ctypes
import functools
import struct
from unittest import mock

import imagecodecs
import numpy as np

from inbounds.image.codecs.jpegls.decoder import JpegLsDecoder

SOI, EOI, SOF55, LSE, SOS = b"\xff\xd8", b"\xff\xd9", b"\xff\xf7", b"\xff\xf8", b"\xff\xda"
NONE, LINE, SAMPLE = range(3)
SPIFF_YCBCR, SPIFF_GREY, SPIFF_RGB, SPIFF_CMYK = 3, 8, 10, 12
_DOTS_PER_INCH = 1
_J = [0] * 4 + [1] * 4 + [2] * 4 + [3] * 4 + [4, 4, 5, 5, 6, 6, 7, 7, *range(8, 16)]


@functools.cache
def _library():
    library = ctypes.CDLL(imagecodecs.jpegls_encode.__globals__["__file__"])
    library.charls_jpegls_encoder_create.restype = ctypes.c_void_p
    return library


def charls(pixels, bits=None, near=0, mode=SAMPLE, presets=None, transform=0, spiff=None):
    """`presets` are MAXVAL, T1, T2, T3 and RESET, of which any may be 0.

    `spiff` is the colour space of a SPIFF header. Whether imagecodecs writes one depends on its release.
    """
    height, width, count = np.atleast_3d(pixels).shape
    bits, mode = bits or 8 * pixels.itemsize, mode if count > 1 else NONE
    samples = np.atleast_3d(pixels).astype(np.uint8 if bits <= 8 else np.uint16)
    samples = (samples if mode else samples.transpose(2, 0, 1)).tobytes()
    out, size = ctypes.create_string_buffer(9 * len(samples) + 999 * count), ctypes.c_size_t()
    encoder = ctypes.c_void_p(_library().charls_jpegls_encoder_create())

    def call(name, *arguments):
        assert getattr(_library(), f"charls_jpegls_encoder_{name}")(encoder, *arguments) == 0, name

    call("set_frame_info", struct.pack("4I", width, height, bits, count))
    call("set_near_lossless", near)
    call("set_interleave_mode", mode)
    call("set_color_transformation", transform)
    call("set_preset_coding_parameters", struct.pack("5i", *(presets or [0] * 5)))
    call("set_destination_buffer", out, ctypes.c_size_t(len(out)))
    if spiff:
        call("write_standard_spiff_header", spiff, _DOTS_PER_INCH, 300, 300)
    call("encode_from_buffer", samples, ctypes.c_size_t(len(samples)), 0)
    call("get_bytes_written", ctypes.byref(size))
    _library().charls_jpegls_encoder_destroy(encoder)
    return out.raw[: size.value]


def reference(data):
    """What CharLS decodes."""
    return imagecodecs.jpegls_decode(data)


def on_host(files):
    """Has host threads decode the files that this slice selects for a GPU, and the GPU all the others."""
    return mock.patch.object(JpegLsDecoder, "files_for_host", lambda self: files)


def segment(marker, body):
    return struct.pack(">2BH", 0xFF, marker, 2 + len(body)) + body


def before(data, marker, inserted):
    return data.replace(marker, inserted + marker, 1)


def with_height(data, height):
    at = data.index(SOF55) + 5
    return data[:at] + height.to_bytes(2) + data[at + 2 :]


def scans_of(data):
    """Gives the headers before the first scan, and each scan's header and coded data."""
    head, *scans = data.removesuffix(EOI).split(SOS)
    return head, [(SOS + each[: each[1]], each[each[1] :]) for each in scans]


def with_restarts(pixels, rows, length_bytes=2, **options):
    """A restart interval is coded like an image of its own. CharLS reads them, but does not write them."""
    strips = [scans_of(charls(pixels[y : y + rows], **options)) for y in range(0, len(pixels), rows)]
    data = with_height(strips[0][0], len(pixels)) + segment(0xDD, rows.to_bytes(length_bytes))
    for number, (header, _) in enumerate(strips[0][1]):
        marked = (scans[number][1] + bytes([0xFF, 0xD0 + k % 8]) for k, (_, scans) in enumerate(strips))
        data += header + b"".join(marked)[:-2]
    return data + EOI


def by_the_standard(pixels, bits, presets, near=0):
    """Codes one plane as annex A says, which CharLS does not for every MAXVAL and RESET.

    Gives the file, and the samples that it decodes to.
    """
    (maxval, *thresholds, reset), (height, width), step = presets, pixels.shape, 2 * near + 1
    size, bpp, out = (maxval + 2 * near) // step + 1, max(2, maxval.bit_length()), []
    qbpp, limit, run_index = (size - 1).bit_length(), 2 * (bpp + max(8, bpp)), 0
    contexts = [[max(2, (size + 32) // 64), 0, 0, 1] for _ in range(367)]

    def put(value, count):
        out.append(format(value % (1 << count) | 1 << count, "b")[1:])

    def put_code(value, k, limit):
        zeros = min(value >> k, limit - qbpp - 1)
        put(1, zeros + 1)
        put(*((value, k) if zeros < limit - qbpp - 1 else (value - 1, qbpp)))

    def quantised(sample, prediction, sign):
        error = sign * (sample - prediction)
        error = (abs(error) + near) // step * (1 if error > 0 else -1)
        return (error + size // 2) % size - size // 2, min(max(prediction + sign * error * step, 0), maxval)

    def region(gradient):
        return sum(abs(gradient) >= each for each in (near + 1, *thresholds)) * (1 if gradient > 0 else -1)

    rows = [[0] * (width + 2)]
    for source in pixels.tolist():
        above, row, x = rows[-1], [rows[-1][1]], 0
        while x < width:
            a, (c, b, d) = row[-1], above[x : x + 3]
            if q := 81 * region(d - b) + 9 * region(b - c) + region(c - a):
                sign, (A, B, C, N) = 1 if q > 0 else -1, contexts[abs(q)]
                prediction = min(max(sorted([a, b, a + b - c])[1] + sign * C, 0), maxval)
                (error, value), k = (
                    quantised(source[x], prediction, sign),
                    (-(-A // N) - 1).bit_length() * (A > 0),
                )
                coded = ~error if not near and not k and 2 * B <= -N else error
                put_code(2 * coded if coded >= 0 else -2 * coded - 1, k, limit)
                A, B = A + abs(error), B + error * step
                A, B, N = (A >> 1, B >> 1, (N >> 1) + 1) if reset == N else (A, B, N + 1)
                if B <= -N:
                    B, C = max(B + N, 1 - N), max(C - 1, -128)
                elif B > 0:
                    B, C = min(B - N, 0), min(C + 1, 127)
                contexts[abs(q)] = A, B, C, N
            else:
                left = next((k for k in range(x, width) if abs(source[k] - a) > near), width) - x
                row, x = row + [a] * left, x + left
                while left >= 1 << _J[run_index]:
                    left, run_index, _ = left - (1 << _J[run_index]), min(run_index + 1, 31), put(1, 1)
                if x == width:
                    put(1, left > 0)
                    break
                put(left, _J[run_index] + 1)
                kind = abs(a - (b := above[x + 1])) <= near
                error, value = quantised(source[x], a if kind else b, -1 if a > b and not kind else 1)
                A, negatives, _, N = contexts[365 + kind]
                k = max(-(-(A + N // 2 * kind) // N) - 1, 0).bit_length()
                is_mapped = error > 0 if not k and 2 * negatives < N else error < 0
                put_code(coded := 2 * abs(error) - kind - is_mapped, k, limit - _J[run_index] - 1)
                state = A + (coded + 1 - kind >> 1), negatives + (error < 0), 0, N
                A, negatives, _, N = (each >> (reset == N) for each in state)
                contexts[365 + kind], run_index = (A, negatives, 0, N + 1), max(run_index - 1, 0)
            row, x = [*row, value], x + 1
        rows.append([*row, row[-1]])
    text, coded, at = "".join(out), b"\0", 0
    while at < len(text) or coded[-1] == 0xFF:
        count = 8 - (coded[-1] == 0xFF)
        coded, at = coded + bytes([int(text[at : at + count].ljust(count, "0"), 2)]), at + count
    frame = segment(0xF7, struct.pack(">B2H4B", bits, height, width, 1, 1, 0x11, 0))
    headers = (
        frame + segment(0xF8, struct.pack(">B5H", 1, *presets)) + segment(0xDA, bytes([1, 1, 0, near, 0, 0]))
    )
    return SOI + headers + coded[1:] + EOI, np.array(rows)[1:, 1:-1].astype(pixels.dtype)
