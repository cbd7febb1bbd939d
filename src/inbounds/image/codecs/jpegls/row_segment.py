"""A part of a row in shared memory. A block's threads prepare and store it, and one of them decodes it."""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpegls.descriptors import MAX_SCAN_COMPONENTS
from inbounds.image.codecs.jpegls.golomb import MAX_SHORT_PREFIX, CodeReader, run_order
from inbounds.image.codecs.jpegls.gradients import quantise
from inbounds.image.codecs.jpegls.model import Model, predict

SEGMENT_SAMPLES = 512
BUFFER_SAMPLES = SEGMENT_SAMPLES + 2 * MAX_SCAN_COMPONENTS


@ib.struct
class Run:
    """The state of run mode in a row, which lasts from one segment to the next."""

    index: ib.i32
    pixels_left: int = 0
    is_interrupted: bool = False


@ib.struct
class RowSegment:
    """The samples of `group` components, interleaved. `above` and `current` start a pixel further left.

    So for sample `i`, Ra is `current[i]`, and Rc, Rb and Rd are in `above` at `i` and the next two pixels.
    """

    above: ib.Array[ib.u16]
    current: ib.Array[ib.u16]
    upper_contexts: ib.Array[ib.i16]
    """The part of each sample's context that depends only on the row above: 81 Q1 + 9 Q2."""
    group: Any
    """This is the constant 1 unless samples are interleaved."""
    size: int = 0

    def load(self, rows: ib.Array, component: int, number: int, y: int, x: int) -> None:
        """Fetch the neighbours of a component, which has this number in the group, from (y, x) on (A.2.1)."""
        pixels, group, plane = self.size // self.group, self.group, rows[:, :, component]
        if y:
            _copy(
                self.above[group + number :], group, _from(rows, y - 1, x, component), rows.shape[2], pixels
            )
        else:
            for k in range(ib.thread_id(), pixels, ib.block_size()):
                self.above[(k + 1) * group + number] = 0
        if ib.thread_id() == 0:
            left, last = max(x - 1, 0), min(x + pixels, plane.shape[1] - 1)
            row_of_left = y - (x == 0)
            self.current[number] = plane[row_of_left, left] if row_of_left >= 0 else 0
            self.above[number] = plane[row_of_left - 1, left] if row_of_left > 0 else 0
            self.above[self.size + group + number] = plane[y - 1, last] if y else 0

    def prepare_contexts(self, model: Model) -> None:
        for i in range(ib.thread_id(), min(self.size, SEGMENT_SAMPLES), ib.block_size()):
            rc, rb, rd = tuple(self.above[i + k * self.group] for k in range(3))
            self.upper_contexts[i] = 81 * quantise(rd, rb, model.parameters) + 9 * quantise(
                rb, rc, model.parameters
            )

    def store(self, rows: ib.Array, component: int, number: int, y: int, x: int) -> None:
        source, pixels = self.current[self.group + number :], self.size // self.group
        _copy(_from(rows, y, x, component), rows.shape[2], source, self.group, pixels)

    def decode(self, model: Model, codes: CodeReader, run: Run, room: int) -> None:
        """Decode the segment. The row has `room` pixels from the segment's start."""
        i = ib.i64(0)
        while True:
            if run.pixels_left or run.is_interrupted:
                i = self._continue_run(model, codes, run, i)
            if model.is_modular:
                i = self._decode_short_codes(model, codes, i, True)
            else:
                i = self._decode_short_codes(model, codes, i, False)
            if i >= self.size:
                return
            if self._starts_run(model, i):
                run.pixels_left, run.index = codes.run_length(run.index, room - i // self.group)
                run.is_interrupted = run.pixels_left < room - i // self.group
            else:
                q = self._context(model, i, self.current[i])
                mapped = codes.code(model.context(q).k, model.escape, model.qbpp)
                self._reconstruct(model, i, self.current[i], q, mapped, False)
                i += 1

    def _decode_short_codes(self, model: Model, codes: CodeReader, start: int, is_modular: ib.Const) -> int:
        """Decode regular samples until one may start a run or has a long code, and return its index.

        The loop has one branch. It ends with the next sample's context, which so overlaps the model's update.
        """
        i, end = start, min(self.size, SEGMENT_SAMPLES) if model.regions.serves(model.parameters) else 0
        ra, window, most_zeros = self.current[i], codes.peek(), min(MAX_SHORT_PREFIX, model.escape - 1)
        q, zeros = self._context(model, i, ra), ib.clz(window)
        while (i < end) & (q != 0) & (zeros <= most_zeros):
            mapped = codes.short_code(window, zeros, model.context(q).k)
            window = codes.peek()
            ra = self._reconstruct(model, i, ra, q, mapped, is_modular)
            i += 1
            if self.group != 1:
                ra = self.current[i]
            q, zeros = self.upper_contexts[i] + model.regions.look_up(self.above[i], ra), ib.clz(window)
        return i

    def _context(self, model: Model, i: int, ra: ib.i32) -> ib.i32:
        """Return the number of a sample's context, which is negative if its sign is."""
        return ib.i32(self.upper_contexts[i] + quantise(self.above[i], ra, model.parameters))

    def _reconstruct(
        self, model: Model, i: int, ra: ib.i32, q: ib.i32, mapped: ib.i32, is_modular: ib.Const
    ) -> ib.u16:
        prediction = predict(ra, self.above[i + self.group], self.above[i])
        self.current[i + self.group] = sample = model.regular_sample(q, prediction, mapped, is_modular)
        return ib.u16(sample)

    def _starts_run(self, model: Model, i: int) -> bool:
        """Return whether a pixel starts here whose gradients are flat in all components."""
        if i % self.group:
            return False
        for k in range(i, i + self.group):  # noqa: SIM110
            if self._context(model, k, self.current[k]):
                return False
        return True

    def _continue_run(self, model: Model, codes: CodeReader, run: Run, i: int) -> int:
        """Write as much of a run and its interruption as the segment holds, and return the next index."""
        group: int = self.group
        pixels = min(run.pixels_left, (self.size - i) // group)
        for first in range(i, i + group):
            value, target = self.current[first], self.current[first + group :]
            for k in range(pixels):
                target[k * group] = value
        i += pixels * group
        run.pixels_left -= pixels
        if i >= self.size:
            return i
        for k in range(i, i + group):
            neighbours = self.current[k], self.above[k + group]
            self.current[k + group] = model.interruption_sample(
                codes, *neighbours, run_order(run.index), group == 1
            )
        run.index, run.is_interrupted = max(run.index - 1, 0), False
        return i + group


@ib.function
def _from(rows: ib.Array, y: int, x: int, component: int) -> ib.Array:
    """Return the samples of a row as a flat array, from one of them on."""
    _, width, channels = rows.shape
    return rows[y].reshape(width * channels)[x * channels + component :]


@ib.function
def _copy(target: ib.Array, target_step: int, source: ib.Array, source_step: int, count: int) -> None:
    if target_step == source_step == 1:  # The CPU can do this with vectors.
        for k in range(ib.thread_id(), count, ib.block_size()):
            target[k] = source[k]
    else:
        for k in range(ib.thread_id(), count, ib.block_size()):
            target[k * target_step] = source[k * source_step]
