"""Products of matrices of different sizes in one launch, by a few blocks that take tiles in turn."""

import numpy as np

import inbounds as ib

SIDE, DEPTH = 32, 16


@ib.kernel
def multiply_all(results, lefts, rights):
    """Lists of arrays know their addresses, shapes and strides, so there are no tables of those to pass."""
    turn, first = ib.block_id(), 0
    for group in range(len(results)):
        a, b = ib.tiles(lefts[group], (SIDE, DEPTH)), ib.tiles(rights[group], (DEPTH, SIDE))
        c = ib.tiles(results[group], (SIDE, SIDE))
        rows, columns = c.shape
        while turn < first + rows * columns:
            i, j = divmod(turn - first, columns)
            total = ib.tile.zeros((SIDE, SIDE))
            for x, y in ib.tile.pipeline(a[i, :], b[:, j], stages=2):
                total = ib.matmul(x, y, total)
            c[i, j] = total
            turn += ib.grid_size()
        first += rows * columns


device, rng = ib.device("auto"), np.random.default_rng(0)
sizes = [(37, 45, 19), (5, 70, 33), (65, 3, 50)]
lefts = [rng.normal(size=(m, k)).astype(np.float16) for m, _, k in sizes]
rights = [rng.normal(size=(k, n)).astype(np.float16) for _, n, k in sizes]
results = [ib.empty((m, n), ib.f32, device) for m, n, _ in sizes]
multiply_all[3, 64](results, *([ib.to_device(each, device) for each in side] for side in (lefts, rights)))

for a, b, c in zip(lefts, rights, results, strict=True):
    np.testing.assert_allclose(c.numpy(), a.astype(float) @ b.astype(float), atol=1e-3)
print(f"multiplied {len(sizes)} pairs of matrices on {device}")
