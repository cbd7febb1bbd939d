"""The kernel suite, written as a user would write it. Each function takes its output first."""

import math

import inbounds as ib

TILE = 64
GRID_STRIDE_BLOCKS = 132 * 32


@ib.kernel
def add_kernel(out, a, b):
    i = ib.global_id()
    out[i] = a[i] + b[i]


def add(out, a, b):
    return add_kernel.forall(len(out)), (out, a, b)


@ib.kernel
def gather_kernel(out, source, index):
    i = ib.global_id()
    out[i] = source[index[i]]


def gather(out, source, index):
    return gather_kernel.forall(len(out)), (out, source, index)


@ib.kernel
def transpose_kernel(out, a):
    tile = ib.shared((TILE, TILE + 1), a.dtype)
    height, width = a.shape
    x, x0, y0 = ib.thread_id(0), TILE * ib.block_id(1), TILE * ib.block_id(0)
    for y in range(ib.thread_id(1), TILE, ib.block_size(1)):
        if y0 + y < height and x0 + x < width:
            tile[y, x] = a[y0 + y, x0 + x]
    ib.barrier()
    for y in range(ib.thread_id(1), TILE, ib.block_size(1)):
        if x0 + y < width and y0 + x < height:
            out[x0 + y, y0 + x] = tile[x, y]


def transpose(out, a):
    return transpose_kernel[tuple(-(-extent // TILE) for extent in a.shape), (TILE, 8)], (out, a)


@ib.kernel
def reduction_kernel(out, a):
    partial = ib.shared(ib.block_size(), a.dtype)
    t, total = ib.thread_id(), a.dtype(0)
    for i in range(4 * ib.global_id(), len(a) - 3, 4 * ib.grid_size() * ib.block_size()):
        total += sum(ib.load_vector(a, i, 4))
    if ib.global_id() < len(a) % 4:
        total += a[len(a) - 1 - ib.global_id()]
    partial[t] = total
    stride = ib.block_size() // 2
    while stride > 0:
        ib.barrier()
        if t < stride:
            partial[t] += partial[t + stride]
        stride //= 2
    if t == 0:
        ib.atomic_add(out, 0, partial[0])


def reduction(out, a):
    return reduction_kernel[-(-len(a) // 8192), 256], (out, a)


@ib.kernel
def histogram_kernel(counts, data):
    own, t = ib.shared(256, ib.i32), ib.thread_id()
    own[t] = 0
    ib.barrier()
    for i in range(ib.global_id(), len(data), ib.grid_size() * ib.block_size()):
        ib.atomic_add(own, data[i], 1)
    ib.barrier()
    ib.atomic_add(counts, t, own[t])


def histogram(counts, data):
    return histogram_kernel[GRID_STRIDE_BLOCKS, 256], (counts, data)


@ib.kernel
def stencil_kernel(out, a):
    y, x = ib.global_id(0), ib.global_id(1)
    height, width = a.shape
    across = a[y, max(x - 1, 0)] + a[y, min(x + 1, width - 1)]
    down = a[max(y - 1, 0), x] + a[min(y + 1, height - 1), x]
    out[y, x] = 0.2 * (a[y, x] + across + down)


def stencil(out, a):
    return stencil_kernel.forall(a.shape), (out, a)


@ib.kernel
def vector_stencil_kernel(out, a):
    y, x = ib.global_id(0), 4 * ib.global_id(1)
    height, width = a.shape
    row = (a[y, max(x - 1, 0)], *ib.load_vector(a, (y, x), 4), a[y, min(x + 4, width - 1)])
    above = ib.load_vector(a, (max(y - 1, 0), x), 4)
    below = ib.load_vector(a, (min(y + 1, height - 1), x), 4)
    sums = tuple(row[k + 1] + (row[k] + row[k + 2]) + (above[k] + below[k]) for k in range(4))
    ib.store_vector(out, (y, x), tuple(0.2 * total for total in sums))


def vector_stencil(out, a):
    """The same, four columns at a time, as Triton does it unasked. The width must be a multiple of 4."""
    return vector_stencil_kernel.forall((a.shape[0], a.shape[1] // 4)), (out, a)


@ib.kernel
def csr_kernel(out, start, columns, values, x):
    row, total = ib.global_id(), 0.0
    for j in range(start[row], start[row + 1]):
        total += values[j] * x[columns[j]]
    out[row] = total


def csr(out, start, columns, values, x):
    return csr_kernel.forall(len(out)), (out, start, columns, values, x)


@ib.function
def across_block(combine: ib.Const, value):
    """One value combined over a block of 8 warps."""
    partial = ib.shared(8, value.dtype)
    for distance in (16, 8, 4, 2, 1):
        value = combine(value, ib.warp.shuffle_xor(value, distance))
    if ib.lane_id() == 0:
        partial[ib.warp_id()] = value
    ib.barrier()
    value = partial[ib.lane_id() % 8]
    for distance in (4, 2, 1):
        value = combine(value, ib.warp.shuffle_xor(value, distance))
    return value


@ib.function
def plus(a, b):
    return a + b


@ib.kernel
def softmax_kernel(out, a, per_thread: ib.Const):
    ib.require(a.shape[1] % 4 == 0)
    row, result = a[ib.block_id()], out[ib.block_id()]
    columns = tuple(4 * (ib.thread_id() + k * ib.block_size()) for k in range(per_thread))
    quads = tuple(ib.load_vector(row, x, 4) if x + 4 <= len(row) else (-math.inf,) * 4 for x in columns)
    greatest = across_block(max, max(max(quad) for quad in quads))
    quads = tuple(tuple(math.exp(value - greatest) for value in quad) for quad in quads)
    scale = 1 / across_block(plus, sum(sum(quad) for quad in quads))
    for x, quad in zip(columns, quads, strict=True):
        if x + 4 <= len(row):
            ib.store_vector(result, x, tuple(value * scale for value in quad))


def softmax(out, a):
    return softmax_kernel[len(a), 256], (out, a, -(-a.shape[1] // 1024))
