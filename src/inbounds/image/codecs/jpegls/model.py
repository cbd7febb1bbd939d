"""The adaptive model of LOCO-I: contexts, prediction and reconstruction (A.2 to A.7).

A sample's path has no branches, since its conditions are as good as random.
"""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpegls.descriptors import CodingParameters
from inbounds.image.codecs.jpegls.golomb import CodeReader
from inbounds.image.codecs.jpegls.gradients import RegionTable

_REGULAR_CONTEXTS = 365
CONTEXTS = 512
"""Two more interrupt runs. The rest are unused, and let a mask keep an index in bounds."""
_MIN_C, _MAX_C = -128, 127


@ib.struct
class Context(Record):
    a: ib.i32
    b: ib.i32
    """For a context that interrupts runs, this is Nn."""
    n: ib.i32
    c: ib.i16 = 0
    k: ib.i16 = 0
    """The Golomb parameter, which is worked out with each update, so that the next sample need not wait."""


@ib.function
def _clamp(value: ib.i32, low: ib.i32, high: ib.i32) -> ib.i32:
    return min(max(value, low), high)


@ib.function
def _with_sign(value: ib.i32, sign: ib.i32) -> ib.i32:
    """Negate a value if `sign` is -1, and not if it is 0."""
    return (value ^ sign) - sign


@ib.function
def _golomb_parameter(a: ib.i32, n: ib.i32) -> ib.i32:
    """Return the least k for which `n << k` is at least `a`."""
    k = ib.clz(n) - ib.clz(a | n)
    return k - ((n << (k & 31)) - a >> 31)


@ib.function
def predict(ra: ib.i32, rb: ib.i32, rc: ib.i32) -> ib.i32:
    """The edge-detecting predictor, which is the median of the left, the upper and the planar guess."""
    return _clamp(ra + rb - rc, min(ra, rb), max(ra, rb))


@ib.struct
class Model:
    contexts: ib.Array
    regions: RegionTable
    parameters: CodingParameters
    coded_maxval: ib.i32
    """The MAXVAL from which RANGE and LIMIT follow."""
    run_reset: ib.i32
    """The RESET of the two contexts that interrupt runs."""
    range: ib.i32 = 0
    qbpp: ib.i32 = 0
    escape: ib.i32 = 0
    """The zeros with which an escape code starts, which are LIMIT - qbpp - 1."""

    def __post_init__(self) -> None:
        """The threads of a block share the work of filling the tables."""
        maxval, near = self.coded_maxval, self.parameters.near
        self.range, bpp = (maxval + 2 * near) // (2 * near + 1) + 1, max(2, maxval.bit_length())
        self.qbpp = (self.range - 1).bit_length()
        self.escape = 2 * (bpp + max(8, bpp)) - self.qbpp - 1
        a = max(2, self.range + 32 >> 6)
        for index in range(ib.thread_id(), _REGULAR_CONTEXTS + 2, ib.block_size()):
            self.contexts[index] = Context(a, 0, 1, 0, _golomb_parameter(a, ib.i32(1)))
        self.regions.fill(self.parameters)

    @property
    def is_modular(self) -> bool:
        """Whether the scan is lossless with a range that is a power of 2, so that a mask reconstructs."""
        maxval = self.parameters.maxval
        return self.range == maxval + 1 and not self.parameters.near | self.range & maxval

    def context(self, q: ib.i32) -> Context:
        """Return a reference to the regular context with this signed number."""
        context: Context = self.contexts[abs(q) & CONTEXTS - 1]
        return context

    def regular_sample(self, q: ib.i32, prediction: ib.i32, mapped: ib.i32, is_modular: ib.Const) -> ib.i32:
        """Return the sample whose mapped error was read for the context `q`, and update that context."""
        context, sign, near = self.context(q), q >> 31, 0 if is_modular else self.parameters.near
        a, b, n, c = context.a, context.b, context.n, ib.i32(context.c)
        inversion = 2 * b + n - 1 & (context.k | near) - 1  # It is negative if A.5.2 swaps the signs' codes.
        error = mapped >> 1 ^ (mapped << 31 ^ inversion) >> 31
        scaled, halves = error * (2 * near + 1), ib.i32(n == self.parameters.reset)
        corrected = _clamp(prediction + _with_sign(c, sign), 0, self.parameters.maxval)

        a, b, n = a + abs(error) >> halves, b + scaled >> halves, (n >> halves) + 1
        change = (b + n - 1 >> 31) - (-b >> 31)
        context.a, context.b, context.n = a, _clamp(b - change * n, 1 - n, 0), n
        context.c = c + change if _MIN_C <= c + change <= _MAX_C else c
        context.k = _golomb_parameter(a, n)
        return self._reduce(corrected + _with_sign(scaled, sign), is_modular)

    def interruption_sample(
        self, codes: CodeReader, ra: ib.i32, rb: ib.i32, order: ib.i32, is_alone: bool
    ) -> ib.i32:
        """Read and return the sample that ends a run. `is_alone` is false if components are interleaved."""
        ritype = ib.i32(is_alone and abs(ra - rb) <= self.parameters.near)
        context = self.contexts[_REGULAR_CONTEXTS + ritype]
        a, nn, n = context.a, context.b, context.n
        k = _golomb_parameter(a + (n >> 1) * ritype, n)
        mapped = codes.code(k, self.escape - order - 1, self.qbpp)
        is_odd = mapped + ritype & 1 != 0
        error = _with_sign(mapped + ritype + 1 >> 1, -ib.i32(is_odd == ((k != 0) | (2 * nn >= n))))
        a, nn, halves = a + (mapped + 1 - ritype >> 1), nn + (error < 0), ib.i32(n == self.run_reset)
        context.a, context.b, context.n = a >> halves, nn >> halves, (n >> halves) + 1
        scaled = error * (2 * self.parameters.near + 1)
        return self._reduce(ra + scaled if ritype else rb + _with_sign(scaled, rb - ra >> 31), False)

    def _reduce(self, value: ib.i32, is_modular: ib.Const) -> ib.i32:
        """Bring a prediction plus an error into the range of the samples."""
        maxval, near = self.parameters.maxval, self.parameters.near
        if is_modular:
            return value & maxval
        period = self.range * (2 * near + 1)
        return _clamp(
            value + (period & value + near >> 31) - (period & maxval + near - value >> 31), 0, maxval
        )
