"""JPEG files: from libjpeg-turbo, and from a plain writer for the layouts that its wrappers do not offer."""

import io
import itertools
import re
import struct
from unittest import mock

import imagecodecs
import numpy as np
from image.editing import segment
from image.samples import assert_close, picture
from PIL import Image
from scipy.fft import dctn

from inbounds import image
from inbounds.image.codecs.jpeg import waves

SOI, EOI = b"\xff\xd8", b"\xff\xd9"
SOF0, SOF1, SOF2, SOF3, DHT, SOS, DQT, DRI = 0xC0, 0xC1, 0xC2, 0xC3, 0xC4, 0xDA, 0xDB, 0xDD
SOF9, SOF10, SOF11, DAC, DNL = 0xC9, 0xCA, 0xCB, 0xCC, 0xDC
APP0, APP1, APP2, APP14, COM = 0xE0, 0xE1, 0xE2, 0xEE, 0xFE

_ZIGZAG = [(y, s - y) for s in range(15) for y in range(max(s - 7, 0), min(s, 7) + 1)[:: 1 if s % 2 else -1]]


def pillow(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", **options)
    return file.getvalue()


def libjpeg(data, reduce=0, **options):
    if not reduce:
        return imagecodecs.jpeg8_decode(data, **options)
    with Image.open(io.BytesIO(data)) as opened:
        opened.draft(None, (opened.width >> reduce, opened.height >> reduce))
        assert opened.decoderconfig[0] == 1 << reduce
        return np.asarray(opened)


def assert_as_libjpeg(files, device, reduce=0):
    decoded = image.decode_batch(files, device, reduce=reduce)
    for index, (pixels, data) in enumerate(zip(decoded, files, strict=True)):
        assert_close(pixels, libjpeg(data, reduce), note=f"file {index}")


def locating(on_host):
    """A context in which the host takes all progressive and arithmetic files, or as few as it can."""
    return mock.patch.object(waves, "_GPU_NANOSECONDS", 1e9 if on_host else 1e-5)


def split(data):
    """The segments before the first scan as (marker, body), and the rest of the file."""
    at, segments = 2, []
    while data[at + 1] != SOS:
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        segments.append((data[at + 1], data[at + 4 : end]))
        at = end
    return segments, data[at:]


def joined(segments, rest):
    return SOI + b"".join(segment(*each) for each in segments) + rest


def without(data, *markers):
    segments, rest = split(data)
    return joined([each for each in segments if each[0] not in markers], rest)


def tables_of(data):
    return joined([each for each in split(data)[0] if each[0] in (DQT, DHT)], EOI)


def patched(data, marker, offset, replacement):
    """`offset` counts from the first such marker."""
    at = data.index(bytes([0xFF, marker])) + offset
    return data[:at] + bytes(replacement) + data[at + len(replacement) :]


def with_dnl(data, estimate=0):
    """Move the height from the frame header to a DNL segment after the first scan."""
    segments, rest = split(data)
    (frame,) = (body for marker, body in segments if marker in (SOF0, SOF1, SOF2, SOF3, SOF9, SOF10, SOF11))
    head = joined(segments, b"").replace(frame, frame[:1] + estimate.to_bytes(2) + frame[3:])
    end = re.compile(rb"\xff[^\0\xd0-\xd7]").search(rest, 2).start()
    return head + rest[:end] + segment(DNL, frame[1:3]) + rest[end:]


def adobe(transform):
    return APP14, b"Adobe\0\x64\0\0\0\0" + bytes([transform])


class _Code:
    """A Huffman table for any symbol of its class, with lengths from 2 to 16 in a seeded order."""

    def __init__(self, seed, symbols):
        rng = np.random.default_rng(seed)
        self.symbols = rng.permutation(symbols).tolist()
        short = [2, 3, 3, 4, 5, 6, 7]
        self.lengths = short + sorted(rng.integers(11, 17, len(symbols) - len(short)).tolist())
        self.words, code = {}, 0
        for symbol, length in zip(self.symbols, self.lengths, strict=True):
            self.words[symbol] = f"{code >> 16 - length:0{length}b}"
            code += 1 << 16 - length

    def definition(self, slot):
        return bytes([slot, *(self.lengths.count(length) for length in range(1, 17)), *self.symbols])

    def value(self, value, run=0):
        size = abs(value).bit_length()
        extra = f"{value - (value < 0) & (1 << size) - 1:0{size}b}" if 0 < size < 16 else ""
        return self.words[run << 4 | size] + extra


def _stuffed(bits):
    bits += "1" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")


class Writer:
    """A sequential file, or with a `predictor` a lossless one, of a picture with these sampling factors."""

    def __init__(self, size, factors, bits=8, predictor=0, shift=0, restart=0, shares_tables=False, seed=0):
        self.height, self.width = size
        self.factors, self.bits, self.predictor, self.shift, self.restart = (
            factors,
            bits,
            predictor,
            shift,
            restart,
        )
        self.most, self.unit = np.max(factors, axis=0).tolist(), 1 if predictor else 8
        self.mcus = (
            -(-self.width // (self.most[0] * self.unit)),
            -(-self.height // (self.most[1] * self.unit)),
        )
        self.padded = [
            picture(seed + c, (self.mcus[1] * down * self.unit, self.mcus[0] * across * self.unit), bits)
            for c, (across, down) in enumerate(factors)
        ]
        self.steps = np.random.default_rng(seed).integers(1, 9, (8, 8)) << max(bits - 8, 0) // 2
        ac_symbols = [0, 0xF0, *(run << 4 | size for run in range(16) for size in range(1, 15))]
        seeds = [seed + (0 if shares_tables else c) for c in range(len(factors))]
        self.dc = [_Code(each, range(17 if predictor else 16)) for each in seeds]
        self.ac = [_Code(each, ac_symbols) for each in seeds]

    def extents(self, c):
        across, down = self.factors[c]
        return -(-self.height * down // self.most[1]), -(-self.width * across // self.most[0])

    def planes(self):
        """What a lossless file holds."""
        crops = (tuple(map(slice, self.extents(c))) for c in range(len(self.factors)))
        return [
            plane[crop] >> self.shift << self.shift for plane, crop in zip(self.padded, crops, strict=True)
        ]

    def file(self, scans=None, segments=()):
        components = range(len(self.factors))
        fields = b"".join(
            bytes([c + 1, across << 4 | down, 0]) for c, (across, down) in enumerate(self.factors)
        )
        frame = struct.pack(">BHHB", self.bits, self.height, self.width, len(components)) + fields
        steps = b"\x10" + b"".join(int(self.steps[at]).to_bytes(2) for at in _ZIGZAG)
        header = [
            *segments,
            (DQT, steps),
            (self._frame_marker(), frame),
            (DRI, self.restart.to_bytes(2)),
        ]
        return joined(header, b"".join(map(self._scan, scans or [components])) + EOI)

    def _frame_marker(self):
        return SOF3 if self.predictor else SOF1

    def _scan(self, components):
        tables = b"".join(self.dc[c].definition(c) + self.ac[c].definition(16 + c) for c in components)
        fields = [len(components), *(each for c in components for each in (c + 1, 17 * c))]
        fields += [self.predictor, 0, self.shift] if self.predictor else [0, 63, 0]
        return segment(DHT, tables) + segment(SOS, bytes(fields)) + self._intervals(components, self._huffman)

    def _intervals(self, components, code):
        """`code` gives the bytes of an interval's units."""
        mcus, coded = self._mcus(components), b""
        step = self.restart or len(mcus)
        for number, first in enumerate(range(0, len(mcus), step)):
            coded += bytes([0xFF, 0xD0 + (number - 1) % 8]) if number else b""
            coded += code([unit for mcu in mcus[first : first + step] for unit in mcu])
        return coded

    def _huffman(self, units):
        state, code = {}, self._sample if self.predictor else self._block
        return _stuffed("".join(code(*unit, state) for unit in units))

    def _mcus(self, components):
        """Each is a list of units (component, row, column)."""
        if len(components) == 1:
            rows, columns = (-(-extent // self.unit) for extent in self.extents(components[0]))
            return [[(components[0], y, x)] for y in range(rows) for x in range(columns)]
        return [
            [
                (c, y * self.factors[c][1] + j, x * self.factors[c][0] + i)
                for c in components
                for j, i in itertools.product(*map(range, self.factors[c][::-1]))
            ]
            for y, x in itertools.product(*map(range, self.mcus[::-1]))
        ]

    def _coefficients(self, c, y, x):
        samples = self.padded[c][8 * y :][:8, 8 * x :][:, :8] - 2.0 ** (self.bits - 1)
        block = np.rint(dctn(samples, norm="ortho") / self.steps).astype(int)
        return [int(block[at]) for at in _ZIGZAG]

    def _block(self, c, y, x, last_dc):
        dc, *ac = self._coefficients(c, y, x)
        bits, run = self.dc[c].value(dc - last_dc.get(c, 0)), 0
        last_dc[c] = dc
        for value in ac:
            if value:
                bits += self.ac[c].words[0xF0] * (run // 16) + self.ac[c].value(value, run % 16)
            run = 0 if value else run + 1
        return bits + (self.ac[c].words[0] if run else "")

    def _sample(self, component, y, x, first_rows):
        return self.dc[component].value(self._difference(component, y, x, first_rows))

    def _difference(self, component, y, x, first_rows):
        places = (y, x), (y, x - 1), (y - 1, x), (y - 1, x - 1)
        own, a, b, c = (int(self.padded[component][at]) >> self.shift for at in places)
        if y == first_rows.setdefault(component, y):
            prediction = a if x else 1 << self.bits - self.shift - 1
        else:
            choices = a, b, c, a + b - c, a + (b - c >> 1), b + (a - c >> 1), a + b >> 1
            prediction = choices[self.predictor - 1] if x else b
        return (own - prediction + 32767) % 65536 - 32767
