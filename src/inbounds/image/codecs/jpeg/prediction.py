"""Lossless JPEG prediction, which turns a scan's differences into samples (H.1.2)."""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import ComponentPlane, Scan

_RUN = 8
"""The number of samples that a thread makes between two barriers."""


@ib.kernel
def undo_prediction(samples: ib.Array, differences: ib.Array, planes: ib.Array, scans: ib.Array) -> None:
    """Reconstruct one plane per thread block.

    A thread takes a row, and stays one run behind the thread above.
    """
    plane, threads = planes[ib.block_id()].copy(), ib.block_size()
    rows, scan = plane.samples(samples), scans[plane.scan].copy()
    (height, width), thread = rows.shape, ib.thread_id()
    row_above = ib.shared((2, _RUN, threads), ib.i32)
    for top in range(0, height, threads):
        row = _RowPredictor(scan, plane, ib.i32(min(top + thread, height - 1)))
        for step in range(-(-width // _RUN) + min(threads, height - top) - 1):
            x = (step - thread) * _RUN
            if 0 <= x < width and top + thread < height:
                # All loads come first, so that they overlap. Loads past the row's end repeat its last
                # difference.
                own = tuple(differences[row.next_place()] if plane.is_coded else 0 for _ in range(_RUN))
                if thread:
                    above = tuple(row_above[~step & 1, k, thread - 1] for k in range(_RUN))
                else:
                    last = rows[max(top - 1, 0)]
                    above = tuple(last[min(x + k, width - 1)] >> scan.point_transform for k in range(_RUN))
                for k in ib.unroll(range(_RUN)):
                    value = row.sample(own[k], above[k], k == 0 and x == 0)
                    row_above[step & 1, k, thread] = value
                    if x + k < width:
                        rows[top + thread, x + k] = value << scan.point_transform
            if threads > 1:
                ib.barrier()


@ib.struct
class _RowPredictor:
    """Predicts the samples of one row, and steps through the row's differences."""

    is_first: bool
    """Whether the row starts a restart interval.

    Such a row is predicted from the left, and its first sample as half the range.
    """
    predictor: ib.i32
    mask: ib.i32
    left: ib.i32
    corner: ib.i32
    at: int
    """The index of the next difference."""
    remaining: ib.i32
    span: ib.i32
    taken: ib.i32
    skip: ib.i32
    """An MCU has `span` of the row's differences, of which `taken` are used.

    Those of the next MCU start `skip` further on.
    """

    def __init__(self, scan: Scan, plane: ComponentPlane, y: ib.i32) -> None:
        mcu, unit = scan.locate(plane, plane.slot, ib.i32(0), y)
        self.is_first = not plane.is_coded or (mcu % scan.restart_interval == 0 and unit == plane.slot)
        self.predictor = 1 if self.is_first else scan.spectral_start
        self.mask = (1 << scan.precision - scan.point_transform) - 1
        self.left, self.corner = self.mask + 1 >> 1, 0
        self.at, self.remaining = scan.unit_zero + mcu * scan.units + unit, plane.x.units - 1
        self.span, self.taken, self.skip = scan.span(plane.x), 0, scan.units - scan.span(plane.x)

    def next_place(self) -> int:
        at = self.at
        if self.remaining:
            is_last = self.taken + 1 == self.span
            self.at += 1 + (self.skip if is_last else 0)
            self.taken, self.remaining = 0 if is_last else self.taken + 1, self.remaining - 1
        return at

    def sample(self, difference: ib.Number, above: ib.i32, starts_row: bool) -> ib.i32:
        prediction = above if starts_row and not self.is_first else self._predicted(above)
        self.left, self.corner = prediction + difference & self.mask, above
        return self.left

    def _predicted(self, b: ib.i32) -> ib.i32:
        """Return the prediction of table H.1, given the sample above."""
        a, c = self.left, self.corner
        if self.predictor < 4:
            return a if self.predictor == 1 else b if self.predictor == 2 else c
        if self.predictor < 6:
            return a + b - c if self.predictor == 4 else a + (b - c >> 1)
        return b + (a - c >> 1) if self.predictor == 6 else a + b >> 1
