"""The suite's kernels without collectives, in Numba without checks."""

from numba import float32, njit, prange


@njit(parallel=True)
def add(out, a, b):
    for i in prange(len(out)):
        out[i] = a[i] + b[i]


@njit(parallel=True)
def gather(out, source, index):
    for i in prange(len(out)):
        out[i] = source[index[i]]


@njit(parallel=True)
def stencil(out, a):
    height, width = a.shape
    for y in prange(height):
        for x in range(width):
            across = a[y, max(x - 1, 0)] + a[y, min(x + 1, width - 1)]
            down = a[max(y - 1, 0), x] + a[min(y + 1, height - 1), x]
            out[y, x] = float32(0.2) * (a[y, x] + across + down)


@njit(parallel=True)
def csr(out, start, columns, values, x):
    for row in prange(len(out)):
        total = float32(0)
        for j in range(start[row], start[row + 1]):
            total += values[j] * x[columns[j]]
        out[row] = total
