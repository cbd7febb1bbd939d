"""Kernels as a new user first writes them, with no vector load, pipeline or tuning.

Each function in `DRAFTS` takes `make`, which gives random tensors, and a size `n`. It returns a launch and
its arguments, the first of which is the result.
"""

import math

import numpy as np
import torch

import inbounds as ib

NBODY_BLOCK = 256
MATMUL_TILE = (128, 128, 64)
TAPS = 31


@ib.kernel
def swiglu_kernel(out, gate, up):
    i = ib.global_id()
    g = gate[i]
    out[i] = g / (1 + math.exp(-g)) * up[i]


def swiglu(make, n):
    gate, up = (make.normal(2 * n, dtype=torch.bfloat16) for _ in range(2))
    return swiglu_kernel.forall(2 * n), (torch.empty_like(up), gate, up)


@ib.kernel
def rope_kernel(out, x, cos, sin):
    token, head, c = ib.global_id(0), ib.global_id(1), ib.global_id(2)
    half = x.shape[2] // 2
    a, b = x[token, head, c], x[token, head, c + half]
    out[token, head, c] = a * cos[token, c] - b * sin[token, c]
    out[token, head, c + half] = b * cos[token, c] + a * sin[token, c]


def rope(make, n):
    x = make.normal(n // 2048, 32, 128, dtype=torch.bfloat16)
    angles = make.normal(len(x), 64)
    return rope_kernel.forall((len(x), 32, 64)), (torch.empty_like(x), x, angles.cos(), angles.sin())


@ib.kernel
def bilinear_warp_kernel(out, image, m):
    y, x = ib.global_id(0), ib.global_id(1)
    height, width = image.shape
    u, v = m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]
    x0, y0 = math.floor(u), math.floor(v)
    if 0 <= x0 < width - 1 and 0 <= y0 < height - 1:
        s, t = u - x0, v - y0
        top = image[y0, x0] * (1 - s) + image[y0, x0 + 1] * s
        bottom = image[y0 + 1, x0] * (1 - s) + image[y0 + 1, x0 + 1] * s
        out[y, x] = top * (1 - t) + bottom * t
    else:
        out[y, x] = 0


def bilinear_warp(make, n):
    image = make.normal(math.isqrt(n), math.isqrt(n))
    # The coordinates are exact in f32, so they do not depend on which products a compiler fuses.
    matrix = image.new_tensor([31 / 32, 1 / 8, -3.5, -1 / 8, 31 / 32, 9.25])
    return bilinear_warp_kernel.forall(image.shape), (torch.empty_like(image), image, matrix)


@ib.kernel
def int4_kernel(out, packed, scales):
    i = ib.global_id()
    nibble = packed[i // 2] >> 4 * (i % 2) & 15
    out[i] = (nibble - 8) * ib.f32(scales[i // 64])


def int4(make, n):
    packed, scales = make.integers(256, 2 * n, dtype=torch.uint8), make.normal(n // 16, dtype=torch.float16)
    return int4_kernel.forall(4 * n), (scales.new_empty(4 * n), packed, scales)


@ib.kernel(fast_math=True)
def nbody_kernel(out, bodies):
    near = ib.shared((NBODY_BLOCK, 4), ib.f32)
    i, t = ib.global_id(), ib.thread_id()
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax = ay = az = 0.0
    for start in range(0, len(bodies), NBODY_BLOCK):
        for c in range(4):
            near[t, c] = bodies[start + t, c]
        ib.barrier()
        for j in range(NBODY_BLOCK):
            dx, dy, dz = near[j, 0] - x, near[j, 1] - y, near[j, 2] - z
            inverse = 1 / math.sqrt(dx * dx + dy * dy + dz * dz + 0.01)
            pull = near[j, 3] * inverse * inverse * inverse
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        ib.barrier()
    out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def nbody(make, n):
    blocks = max(n >> 18, 1)
    bodies = make.normal(blocks * NBODY_BLOCK, 4)
    bodies[:, 3] = 1 / len(bodies)
    return nbody_kernel[blocks, NBODY_BLOCK], (bodies.new_empty(len(bodies), 3), bodies)


@ib.kernel
def scatter_add_kernel(out, rows, index):
    i, c = ib.global_id(0), ib.global_id(1)
    ib.atomic_add(out, (index[i], c), rows[i, c])


def scatter_add(make, n):
    rows = make.normal(n // 16, 16)
    index = make.integers(n // 512, len(rows), dtype=torch.int32)
    return scatter_add_kernel.forall(rows.shape), (rows.new_zeros(n // 512, 16), rows, index)


@ib.kernel
def matmul_kernel(out, a, b, bias):
    rows, columns, depth = MATMUL_TILE
    i, j = out.index
    left, right = ib.tiles(a, (rows, depth)), ib.tiles(b, (depth, columns))
    total = ib.tile.zeros((rows, columns), ib.f32)
    for k in range(left.shape[1]):
        total = ib.matmul(left[i, k], right[k, j], total)
    out.store(np.maximum(total + ib.tiles(bias, (columns,))[j], 0))


def matmul(make, n):
    side = math.isqrt(n) // 2
    a, b = (make.normal(side, side, dtype=torch.float16) / side**0.25 for _ in range(2))
    return matmul_kernel.tiled(256), (torch.empty_like(a), a, b, make.normal(side))


@ib.kernel
def gelu_kernel(out, x, bias):
    r, c = ib.global_id(0), ib.global_id(1)
    v = x[r, c] + ib.f32(bias[c])
    out[r, c] = 0.5 * v * (1 + math.erf(v * 0.70710678))


def gelu(make, n):
    x = make.normal(n // 2048, 4096, dtype=torch.float16)
    return gelu_kernel.forall(x.shape), (torch.empty_like(x), x, make.normal(4096, dtype=x.dtype))


@ib.kernel
def momentum_kernel(weights, velocity, gradient, rate, beta):
    i = ib.global_id()
    velocity[i] = beta * velocity[i] + gradient[i]
    weights[i] -= rate * velocity[i]


def momentum(make, n):
    return momentum_kernel.forall(n), (make.normal(n), make.normal(n), make.normal(n), 0.01, 0.9)


@ib.kernel
def rms_norm_kernel(out, x, weight):
    r, width, squares = ib.block_id(), x.shape[1], 0.0
    for c in range(ib.thread_id(), width, ib.block_size()):
        squares += x[r, c] * x[r, c]
    scale = 1 / math.sqrt(ib.block.sum(squares) / width + 1e-6)
    for c in range(ib.thread_id(), width, ib.block_size()):
        out[r, c] = x[r, c] * scale * weight[c]


def rms_norm(make, n):
    x = make.normal(n // 4096, 4096)
    return rms_norm_kernel[len(x), 256], (torch.empty_like(x), x, make.normal(4096))


@ib.kernel
def mandelbrot_kernel(out, step: ib.f32):
    row, column = ib.global_id(0), ib.global_id(1)
    cx, cy = column * step - 2, row * step - 1
    x = y = 0.0
    count = 0
    while count < 100 and x * x + y * y < 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        count += 1
    out[row, column] = count


def mandelbrot(make, n):
    side = math.isqrt(n) // 2
    out = make.integers(1, side, side, dtype=torch.int32)
    return mandelbrot_kernel.forall(out.shape), (out, 2 / side)


# The compiler was not tuned for the ten kernels below. They were chosen before it learned to vectorise.


@ib.kernel
def grey_kernel(out, rgb):
    y, x = ib.global_id(0), ib.global_id(1)
    out[y, x] = (77 * rgb[y, x, 0] + 150 * rgb[y, x, 1] + 29 * rgb[y, x, 2]) >> 8


def grey(make, n):
    rgb = make.integers(256, 2 * math.isqrt(n), math.isqrt(n), 3, dtype=torch.uint8)
    return grey_kernel.forall(rgb.shape[:2]), (rgb.new_empty(rgb.shape[:2]), rgb)


@ib.kernel
def blend_kernel(out, a, b, alpha):
    i = ib.global_id()
    out[i] = (a[i] * alpha[i] + b[i] * (255 - alpha[i]) + 127) // 255


def blend(make, n):
    return blend_kernel.forall(2 * n), tuple(make.integers(256, 2 * n, dtype=torch.uint8) for _ in range(4))


@ib.kernel
def quantise_kernel(out, x, scales):
    r, c = ib.global_id(0), ib.global_id(1)
    out[r, c] = x[r, c] * scales[r]


def quantise(make, n):
    x = make.normal(n // 2048, 4096, dtype=torch.bfloat16)
    out = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    return quantise_kernel.forall(x.shape), (out, x, make.normal(len(x)))


@ib.kernel
def dropout_kernel(out, x, seed):
    i = ib.global_id()
    out[i] = 2 * x[i] if ib.random.bits(seed, i) & 1 else 0.0


def dropout(make, n):
    x = make.normal(n)
    return dropout_kernel.forall(n), (torch.empty_like(x), x, 42)


@ib.kernel
def cross_spectrum_kernel(out, a, b):
    i = ib.global_id()
    out[i] = a[i] * b[i].conjugate()


def cross_spectrum(make, n):
    arrays = tuple(make.normal(n // 2, dtype=torch.complex64) for _ in range(3))
    return cross_spectrum_kernel.forall(n // 2), arrays


@ib.kernel
def max_pool_kernel(out, x):
    p, r, c = ib.global_id(0), ib.global_id(1), ib.global_id(2)
    top = max(x[p, 2 * r, 2 * c], x[p, 2 * r, 2 * c + 1])
    out[p, r, c] = max(top, x[p, 2 * r + 1, 2 * c], x[p, 2 * r + 1, 2 * c + 1])


def max_pool(make, n):
    x = make.normal(n // 4096, 128, 128, dtype=torch.float16)
    return max_pool_kernel.forall((len(x), 64, 64)), (x.new_empty(len(x), 64, 64), x)


@ib.kernel
def embedding_kernel(out, table, tokens):
    i, c = ib.global_id(0), ib.global_id(1)
    out[i, c] = table[tokens[i], c]


def embedding(make, n):
    table = make.normal(n // 1024, 1024, dtype=torch.bfloat16)
    tokens = make.integers(len(table), n // 512, dtype=torch.int64)
    return embedding_kernel.forall((len(tokens), 1024)), (table.new_empty(len(tokens), 1024), table, tokens)


@ib.kernel
def fir_kernel(out, signal, taps):
    i, total = ib.global_id(), 0.0
    for k in range(len(taps)):
        total += taps[k] * signal[i + k]
    out[i] = total


def fir(make, n):
    signal = make.normal(n // 2 + TAPS - 1)
    return fir_kernel.forall(n // 2), (signal.new_empty(n // 2), signal, make.normal(TAPS))


@ib.kernel
def segment_max_kernel(out, values, segments):
    i = ib.global_id()
    greatest = ib.warp.max(values[i])
    if ib.lane_id() == 0:
        ib.atomic_max(out, segments[i // 32], greatest)


def segment_max(make, n):
    values, segments = (
        make.integers(*sizes, dtype=torch.int32) for sizes in ((1 << 30, n), (n // 256, n // 32))
    )
    return segment_max_kernel[n // 256, 256], (values.new_zeros(n // 256), values, segments)


@ib.kernel
def log_softmax_kernel(out, x):
    row = ib.tiles(x, out.tile_shape, padding=-math.inf)[out.index].astype(ib.f32)
    shifted = row - row.max()
    out.store(shifted - math.log(np.exp(shifted).sum()))


def log_softmax(make, n):
    x = make.normal(n // 2048, 4096, dtype=torch.bfloat16)
    return log_softmax_kernel.tiled(256), (torch.empty_like(x), x)


TUNED_FOR = (
    swiglu,
    rope,
    bilinear_warp,
    int4,
    nbody,
    scatter_add,
    matmul,
    gelu,
    momentum,
    rms_norm,
    mandelbrot,
)
HELD_OUT = (
    grey,
    blend,
    quantise,
    dropout,
    cross_spectrum,
    max_pool,
    embedding,
    fir,
    segment_max,
    log_softmax,
)
DRAFTS = {draft.__name__: draft for draft in (*TUNED_FOR, *HELD_OUT)}
_PARTITIONS = {"matmul": MATMUL_TILE[:2], "log_softmax": (4096,)}


def arguments(name, args):
    """A draft's arguments as its launch takes them. A tile kernel's result is partitioned."""
    return (ib.partition(args[0], _PARTITIONS[name]), *args[1:]) if name in _PARTITIONS else args


class RandomTensors:
    """Makes seeded random tensors on one device."""

    def __init__(self, device):
        self.options = {"device": device, "generator": torch.Generator(device).manual_seed(0)}

    def normal(self, *shape, dtype=torch.float32):
        return torch.randn(shape, dtype=dtype, **self.options)

    def integers(self, stop, *shape, dtype):
        return torch.randint(stop, shape, dtype=dtype, **self.options)
