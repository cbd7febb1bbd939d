"""Vector stores for GPU threads that each hold a few neighbouring samples."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import ArrayRect


@ib.struct
class RectWriter:
    """Writes to a rectangle of an array whose start is aligned to 16 bytes."""

    samples: ib.Array
    origin: ib.i32
    """The low bits of the first sample's index. With `stride`, they tell which stores are aligned."""
    stride: ib.i32

    def __init__(self, array: ib.Array, rect: ArrayRect) -> None:
        self.samples = rect.of(array)
        self.origin, self.stride = rect.start + rect.x, rect.stride

    def put(self, y: ib.i32, x: ib.i32, values: tuple[ib.Number, ...]) -> None:
        """Store two values, or a multiple of four, from column `x` on.

        Values outside the rectangle are dropped.
        """
        height, width = self.samples.shape
        if not 0 <= y < height:
            return
        row, lanes = self.samples[y], min(len(values), 4)
        if 0 <= x <= width - len(values):
            run = row[x:][: len(values)]
            if (self.origin + y * self.stride + x) % lanes == 0:
                for k in ib.unroll(range(0, len(values), lanes)):
                    ib.store_vector(run, k, tuple(run.dtype(value) for value in values[k : k + lanes]))
            else:
                for k, value in enumerate(values):
                    run[k] = value
        else:
            # If this loop were unrolled, each value's address would stay live throughout the caller's loop.
            for column in range(x, min(int(x) + len(values), width)):
                if column >= 0:
                    row[column] = values[0]
                values = (*values[1:], values[0])
