"""The drafts that are written thread by thread, in CUDA C++ with no checks, launched by CuPy.

Each function takes a draft's arguments and launches.
"""

import functools

import cupy
import numpy as np
import torch

THREADS = 256
SOURCES = {
    "bilinear_warp": """(float *out, const float *image, const float *m, int height, int width) {
        int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
        if (x >= width) return;
        float u = m[0] * x + m[1] * y + m[2], v = m[3] * x + m[4] * y + m[5], result = 0;
        int x0 = floorf(u), y0 = floorf(v);
        if (0 <= x0 && x0 < width - 1 && 0 <= y0 && y0 < height - 1) {
            const float *p = image + y0 * width + x0;
            float s = u - x0, t = v - y0;
            result = (p[0] * (1 - s) + p[1] * s) * (1 - t) + (p[width] * (1 - s) + p[width + 1] * s) * t;
        }
        out[y * width + x] = result;
    }""",
    "nbody": """(float *out, const float4 *bodies, int n) {
        __shared__ float4 near[256];
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        float4 own = bodies[i];
        float ax = 0, ay = 0, az = 0;
        for (int start = 0; start < n; start += 256) {
            near[threadIdx.x] = bodies[start + threadIdx.x];
            __syncthreads();
            for (int j = 0; j < 256; j++) {
                float dx = near[j].x - own.x, dy = near[j].y - own.y, dz = near[j].z - own.z;
                float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
                float pull = near[j].w * inverse * inverse * inverse;
                ax += dx * pull, ay += dy * pull, az += dz * pull;
            }
            __syncthreads();
        }
        out[3 * i] = ax, out[3 * i + 1] = ay, out[3 * i + 2] = az;
    }""",
    "scatter_add": """(float *out, const float *rows, const int *index, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) atomicAdd(out + index[i / 16] * 16 + i % 16, rows[i]);
    }""",
    "rms_norm": """(float *out, const float *x, const float *weight, int width) {
        __shared__ float partial[8];
        x += blockIdx.x * width, out += blockIdx.x * width;
        float squares = 0, total = 0;
        for (int c = threadIdx.x; c < width; c += 256) squares += x[c] * x[c];
        for (int d = 16; d; d /= 2) squares += __shfl_xor_sync(~0u, squares, d);
        if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = squares;
        __syncthreads();
        for (int k = 0; k < 8; k++) total += partial[k];
        float scale = 1 / sqrtf(total / width + 1e-6f);
        for (int c = threadIdx.x; c < width; c += 256) out[c] = x[c] * scale * weight[c];
    }""",
    "mandelbrot": """(int *out, float step, int width) {
        int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y, count = 0;
        if (column >= width) return;
        float cx = column * step - 2, cy = row * step - 1, x = 0, y = 0;
        for (; count < 100 && x * x + y * y < 4; count++) {
            float next = x * x - y * y + cx;
            y = 2 * x * y + cy, x = next;
        }
        out[row * width + column] = count;
    }""",
    "grey": """(unsigned char *out, const unsigned char *rgb, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) out[i] = (77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]) >> 8;
    }""",
    "cross_spectrum": """(float2 *out, const float2 *a, const float2 *b, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n) return;
        float2 p = a[i], q = b[i];
        out[i] = make_float2(p.x * q.x + p.y * q.y, p.y * q.x - p.x * q.y);
    }""",
    "fir": """(float *out, const float *signal, const float *taps, int n, int count) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n) return;
        float total = 0;
        for (int k = 0; k < count; k++) total += taps[k] * signal[i + k];
        out[i] = total;
    }""",
    "segment_max": """(int *out, const int *values, const int *segments) {
        int i = blockIdx.x * blockDim.x + threadIdx.x, greatest = __reduce_max_sync(~0u, values[i]);
        if (threadIdx.x % 32 == 0) atomicMax(out + segments[i / 32], greatest);
    }""",
}
# Without fused products the counts of `mandelbrot` are the same on both sides, and can be compared.
OPTIONS = {"nbody": ("--use_fast_math",), "mandelbrot": ("--fmad=false",)}


@functools.cache
def _kernel(name):
    return cupy.RawKernel(f'extern "C" __global__ void {name}{SOURCES[name]}', name, OPTIONS.get(name, ()))


def _word(value):
    if isinstance(value, torch.Tensor):
        return np.uint64(value.data_ptr())
    return np.float32(value) if isinstance(value, float) else np.int32(value)


def _launch(name, columns, *args, rows=1):
    _kernel(name)((-(-columns // THREADS), rows), (THREADS,), tuple(map(_word, args)))


def bilinear_warp(out, image, m):
    _launch("bilinear_warp", out.shape[1], out, image, m, *out.shape, rows=len(out))


def nbody(out, bodies):
    _launch("nbody", len(out), out, bodies, len(out))


def scatter_add(out, rows, index):
    _launch("scatter_add", rows.numel(), out, rows, index, rows.numel())


def rms_norm(out, x, weight):
    _launch("rms_norm", len(x) * THREADS, out, x, weight, x.shape[1])


def mandelbrot(out, step):
    _launch("mandelbrot", out.shape[1], out, step, out.shape[1], rows=len(out))


def grey(out, rgb):
    _launch("grey", out.numel(), out, rgb, out.numel())


def cross_spectrum(out, a, b):
    _launch("cross_spectrum", len(out), out, a, b, len(out))


def fir(out, signal, taps):
    _launch("fir", len(out), out, signal, taps, len(out), len(taps))


def segment_max(out, values, segments):
    _launch("segment_max", len(values), out, values, segments)
