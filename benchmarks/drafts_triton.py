"""The drafts that are elementwise or tiled, in Triton. Each function takes a draft's arguments."""

import torch
import triton
import triton.language as tl
from drafts import MATMUL_TILE

BLOCK = tl.constexpr(1024)


def _blocks(count):
    return (triton.cdiv(count, BLOCK.value),)


@triton.jit
def _indices():
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _swiglu(out, gate, up, n):
    i = _indices()
    g = tl.load(gate + i, i < n).to(tl.float32)
    tl.store(out + i, g / (1 + tl.exp(-g)) * tl.load(up + i, i < n), i < n)


def swiglu(out, gate, up):
    _swiglu[_blocks(len(out))](out, gate, up, len(out))


@triton.jit
def _rope(out, x, cos, sin, HEADS: tl.constexpr, HALF: tl.constexpr):
    token, c = tl.program_id(0), tl.arange(0, HALF)[None, :]
    at = (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + c
    a, b = tl.load(x + at), tl.load(x + at + HALF)
    cosine, sine = tl.load(cos + token * HALF + c), tl.load(sin + token * HALF + c)
    tl.store(out + at, a * cosine - b * sine)
    tl.store(out + at + HALF, b * cosine + a * sine)


def rope(out, x, cos, sin):
    _rope[(len(x),)](out, x, cos, sin, x.shape[1], x.shape[2] // 2)


@triton.jit
def _int4(out, packed, scales, n):
    i = _indices()
    nibble = (tl.load(packed + i // 2, i < n).to(tl.int32) >> 4 * (i % 2)) & 15
    tl.store(out + i, (nibble - 8) * tl.load(scales + i // 64, i < n).to(tl.float32), i < n)


def int4(out, packed, scales):
    _int4[_blocks(len(out))](out, packed, scales, len(out))


@triton.jit
def _scatter_add(out, rows, index, n, WIDTH: tl.constexpr):
    i = tl.program_id(0) * (BLOCK // WIDTH) + tl.arange(0, BLOCK // WIDTH)[:, None]
    c = tl.arange(0, WIDTH)[None, :]
    target = out + tl.load(index + i, i < n) * WIDTH + c
    tl.atomic_add(target, tl.load(rows + i * WIDTH + c, i < n), i < n, sem="relaxed")


def scatter_add(out, rows, index):
    _scatter_add[_blocks(rows.numel())](out, rows, index, *rows.shape)


@triton.jit
def _matmul(out, a, b, bias, m, n, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    i = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    j = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, depth, K):
        k = start + tl.arange(0, K)
        left = tl.load(a + i * depth + k[None, :], (i < m) & (k[None, :] < depth), 0.0)
        right = tl.load(b + k[:, None] * n + j, (k[:, None] < depth) & (j < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(out + i * n + j, tl.maximum(total + tl.load(bias + j, j < n), 0.0), (i < m) & (j < n))


def matmul(out, a, b, bias):
    grid = tuple(map(triton.cdiv, out.shape, MATMUL_TILE[:2]))
    _matmul[grid](out, a, b, bias, *out.shape, len(b), *MATMUL_TILE, num_warps=8)


@triton.jit
def _gelu(out, x, bias, width):
    c = _indices()
    at = tl.program_id(1) * width + c
    v = tl.load(x + at, c < width).to(tl.float32) + tl.load(bias + c, c < width)
    tl.store(out + at, 0.5 * v * (1 + tl.erf(v * 0.70710678)), c < width)


def _rows_in_blocks(x):
    """A grid over a matrix. Its second axis holds at most 65,535 rows."""
    return *_blocks(x.shape[1]), len(x)


def gelu(out, x, bias):
    _gelu[_rows_in_blocks(x)](out, x, bias, x.shape[1])


@triton.jit
def _momentum(weights, velocity, gradient, rate, beta, n):
    i = _indices()
    v = beta * tl.load(velocity + i, i < n) + tl.load(gradient + i, i < n)
    tl.store(velocity + i, v, i < n)
    tl.store(weights + i, tl.load(weights + i, i < n) - rate * v, i < n)


def momentum(weights, *rest):
    _momentum[_blocks(len(weights))](weights, *rest, len(weights))


@triton.jit
def _grey(out, rgb, n):
    i = _indices()
    total = 77 * tl.load(rgb + 3 * i, i < n).to(tl.int32) + 150 * tl.load(rgb + 3 * i + 1, i < n).to(tl.int32)
    tl.store(out + i, (total + 29 * tl.load(rgb + 3 * i + 2, i < n).to(tl.int32)) >> 8, i < n)


def grey(out, rgb):
    _grey[_blocks(out.numel())](out, rgb, out.numel())


@triton.jit
def _blend(out, a, b, alpha, n):
    i = _indices()
    weight = tl.load(alpha + i, i < n).to(tl.int32)
    total = tl.load(a + i, i < n) * weight + tl.load(b + i, i < n) * (255 - weight)
    tl.store(out + i, (total + 127) // 255, i < n)


def blend(out, a, b, alpha):
    _blend[_blocks(len(out))](out, a, b, alpha, len(out))


@triton.jit
def _quantise(out, x, scales, width):
    r, c = tl.program_id(1), _indices()
    scaled = tl.load(x + r * width + c, c < width) * tl.load(scales + r)
    tl.store(out + r * width + c, scaled.to(tl.float8e4nv), c < width)


def quantise(out, x, scales):
    _quantise[_rows_in_blocks(x)](out, x, scales, x.shape[1])


@triton.jit
def _dropout(out, x, seed, n):
    i = _indices()
    tl.store(out + i, tl.where((tl.randint(seed, i) & 1) != 0, 2 * tl.load(x + i, i < n), 0.0), i < n)


def dropout(out, x, seed):
    _dropout[_blocks(len(out))](out, x, seed, len(out))


@triton.jit
def _max_pool(out, x, n, WIDTH: tl.constexpr):
    i = _indices()
    corner = x + i // WIDTH * 4 * WIDTH + i % WIDTH * 2
    top = tl.maximum(tl.load(corner, i < n), tl.load(corner + 1, i < n))
    bottom = tl.maximum(tl.load(corner + 2 * WIDTH, i < n), tl.load(corner + 2 * WIDTH + 1, i < n))
    tl.store(out + i, tl.maximum(top, bottom), i < n)


def max_pool(out, x):
    _max_pool[_blocks(out.numel())](out, x, out.numel(), out.shape[2])


@triton.jit
def _embedding(out, table, tokens, width):
    i, c = tl.program_id(0), tl.arange(0, BLOCK)
    tl.store(out + i * width + c, tl.load(table + tl.load(tokens + i) * width + c, c < width), c < width)


def embedding(out, table, tokens):
    _embedding[(len(tokens),)](out, table, tokens, table.shape[1])


@triton.jit
def _cross_spectrum(out, a, b, n):
    i = _indices()[:, None]
    at = 2 * i + tl.arange(0, 2)[None, :]
    p, q = tl.split(tl.load(a + at, i < n))
    r, s = tl.split(tl.load(b + at, i < n))
    tl.store(out + at, tl.join(p * r + q * s, q * r - p * s), i < n)


def cross_spectrum(*arrays):
    _cross_spectrum[_blocks(len(arrays[0]))](*map(torch.view_as_real, arrays), len(arrays[0]))


@triton.jit
def _log_softmax(out, x, width, SIZE: tl.constexpr):
    c = tl.arange(0, SIZE)
    at = tl.program_id(0) * width + c
    row = tl.load(x + at, c < width, -float("inf")).to(tl.float32)
    shifted = row - tl.max(row)
    tl.store(out + at, shifted - tl.log(tl.sum(tl.exp(shifted))), c < width)


def log_softmax(out, x):
    _log_softmax[(len(x),)](out, x, x.shape[1], triton.next_power_of_2(x.shape[1]), num_warps=8)
