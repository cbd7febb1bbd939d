"""A plain writer of JPEG files with arithmetic coding: sequential, progressive and lossless."""

import collections
import functools

from image.editing import segment
from image.jpegs import DAC, SOF9, SOF10, SOF11, SOS, Writer

from inbounds.image.codecs.jpeg.entropy.qm import ENTRIES

Band = collections.namedtuple("Band", "components first last high low")
"""A progressive scan: its components, Ss, Se, Ah and Al."""


def progression(components):
    """Scans that split the bands in two, and refine every coefficient twice."""
    every = range(components)
    scans = [Band(every, 0, 0, 0, 2), *(Band([c], *band, 0, 2) for c in every for band in ((1, 5), (6, 63)))]
    scans += [Band(every, 0, 0, 2, 1), *(Band([c], 1, 63, 2, 1) for c in every), Band(every, 0, 0, 1, 0)]
    return scans + [Band([c], *band, 1, 0) for c in every for band in ((21, 63), (1, 20))]


class _QmEncoder:
    """Annex D's encoder, with a code register of any length. A context is any key, or None if it is fixed."""

    def __init__(self):
        self.contexts, self.a, self.c, self.bits = {}, 1 << 16, 0, 16

    def put(self, context, decision):
        entry = ENTRIES[self.contexts.get(context, 0)]
        qe, is_lps = entry >> 16, decision != entry & 1
        self.a -= qe
        if is_lps != (self.a < qe):
            self.c, self.a = self.c + self.a, qe
        shift = max(16 - self.a.bit_length(), 0)
        self.a, self.c, self.bits = self.a << shift, self.c << shift, self.bits + shift
        if shift and context:
            self.contexts[context] = entry >> 8 * is_lps & 255
        return decision

    def size(self, size, first, second, x):
        """Code Sz. `first` and `second` are the contexts of its first decisions, and `x` names the rest."""
        if self.put(first, size > 0) and self.put(second, size > 1):
            for category in range(2, size.bit_length() + 1):
                self.put((x, "X", category), category < size.bit_length())
            for bit in reversed(range(size.bit_length() - 1)):
                self.put((x, "M", size.bit_length()), size >> bit & 1)

    def difference(self, value, s, x):
        if self.put((s, "S0"), value != 0):
            self.put((s, "SS"), value < 0)
            self.size(abs(value) - 1, (s, "SN" if value < 0 else "SP"), (x, "X", 1), x)

    def finish(self):
        code = self.c + self.a - 1 >> 16 << 16
        code = code + 0x8000 * (code < self.c) << -self.bits % 8
        return code.to_bytes(-(-self.bits // 8)).rstrip(b"\0").replace(b"\xff", b"\xff\0")


class ArithmeticWriter(Writer):
    """`conditioning` is (L, U, Kx) for table 0; each later table has more. A scan may be a `Band`."""

    def __init__(self, *args, conditioning=None, shares_tables=False, **options):
        super().__init__(*args, **options)
        self.conditioning, self.shares_tables = conditioning, shares_tables
        self.half_range = -32768
        """The lossless difference that stands for 32768."""
        self._coefficients = functools.cache(self._coefficients)

    def file(self, scans=None, segments=()):
        self.is_progressive = bool(scans) and isinstance(scans[0], Band)
        return super().file(scans, segments)

    def _frame_marker(self):
        return SOF11 if self.predictor else SOF10 if self.is_progressive else SOF9

    def _table(self, c):
        return 0 if self.shares_tables else c

    def _bounds(self, table):
        return tuple(each + table for each in self.conditioning) if self.conditioning else (0, 1, 5)

    def _scan(self, scan):
        if not self.is_progressive:
            scan = Band(scan, self.predictor, 0, 0, self.shift) if self.predictor else Band(scan, 0, 63, 0, 0)
        fields = [each for c in scan.components for each in (c + 1, 17 * self._table(c))]
        header = [len(scan.components), *fields, scan.first, scan.last, scan.high << 4 | scan.low]
        tables = b""
        for table in map(self._table, scan.components if self.conditioning else ()):
            low, high, kx = self._bounds(table)
            tables += segment(DAC, bytes([table, high << 4 | low, 16 + table, kx]))
        code = self._samples if self.predictor else functools.partial(self._blocks, scan)
        return tables + segment(SOS, bytes(header)) + self._intervals(scan.components, code)

    def _category(self, table, difference):
        low, high, _ = self._bounds(table)
        if abs(difference) <= 2**low // 2:
            return "zero", False
        return "large" if abs(difference) > 2**high else "small", difference < 0

    def _samples(self, units):
        coder, first_rows, coded = _QmEncoder(), {}, {}
        for c, y, x in units:
            table, value = self._table(c), self._difference(c, y, x, first_rows)
            left, above = (self._category(table, coded.get(at, 0)) for at in ((c, y, x - 1), (c, y - 1, x)))
            coded[c, y, x] = self.half_range if value == 32768 else value
            coder.difference(coded[c, y, x], (table, left, above), (table, above[0] == "large"))
        return coder.finish()

    def _blocks(self, scan, units):
        coder, last_dc, last_difference = _QmEncoder(), collections.Counter(), collections.Counter()
        for c, y, x in units:
            table, block = self._table(c), self._coefficients(c, y, x)
            dc = block[0] >> scan.low
            if scan.first == 0 and scan.high:
                coder.put(None, dc & 1)
            elif scan.first == 0:
                category = self._category(table, last_difference[c])
                last_difference[c], last_dc[c] = dc - last_dc[c], dc
                coder.difference(last_difference[c], (table, category), (table, "DC"))
            self._band(coder, scan, table, block)
        return coder.finish()

    def _band(self, coder, scan, table, block):
        band, sizes = range(max(scan.first, 1), scan.last + 1), [abs(each) >> scan.low for each in block]
        end = max((k for k in band if sizes[k]), default=0)
        known = [k for k in band if scan.high and sizes[k] > 1]
        may_end = True
        for k in band:
            if may_end and k > max(known, default=0) and coder.put((table, "SE", k), k > end):
                return
            may_end = sizes[k] > 0
            if k in known:
                coder.put((table, "SC", k), sizes[k] & 1)
            elif coder.put((table, "S0", k), sizes[k] > 0):
                coder.put(None, block[k] < 0)
                if not scan.high:
                    context = table, "S1", k
                    coder.size(sizes[k] - 1, context, context, (table, k <= self._bounds(table)[2]))
