"""The tour that `make demo` gives: a kernel, a caught bug and a decoded image. Needs imagecodecs."""

import textwrap
import time

import imagecodecs
import numpy as np

import inbounds as ib


@ib.kernel
def mandelbrot(depths, limit):
    y, x = ib.global_id(0), ib.global_id(1)
    height, width = depths.shape
    c_real, c_imag = 3.2 * x / width - 2.2, 2.4 * y / height - 1.2
    real, imag, depth = 0.0, 0.0, 0
    while depth < limit and real * real + imag * imag < 4:
        real, imag = real * real - imag * imag + c_real, 2 * real * imag + c_imag
        depth += 1
    depths[y, x] = depth


@ib.kernel
def paint(picture, depths, palette):
    y, x = ib.global_id(0), ib.global_id(1)
    for channel in range(3):
        picture[y, x, channel] = palette[depths[y, x], channel]


def make_palette(count):
    return (255 * np.linspace(0, 1, count)[:, None] ** [1.0, 0.7, 0.4]).astype(np.uint8)


def sketch(picture):
    shades = " .:-=+*#%@"
    return "\n".join(
        "".join(shades[red * len(shades) // 256] for red in row).rstrip()
        for row in picture[48:-32:48, ::16, 0].tolist()
    )


def show(text):
    print(textwrap.indent(text, "   "), flush=True)


try:
    device = ib.device("cuda")
except ib.DeviceUnavailableError as error:
    if ib.settings.require_cuda:
        raise
    print(f"Using the CPU. {error}\n")
    device = "cpu"

shape, limit = (768, 1024), 40

print(f"1. A kernel computes the Mandelbrot set on {device}.")
depths = ib.empty(shape, ib.i32, device)
mandelbrot.forall(shape)(depths, limit)
deepest = depths.numpy().max()
assert deepest == limit
show(f"{depths.size:,} threads ran for up to {deepest} iterations each.")

print("\n2. Another paints it, with a palette that is one colour short.")
picture = ib.empty((*shape, 3), ib.u8, device)
try:
    paint.forall(shape)(picture, depths, ib.to_device(make_palette(limit), device))
    ib.synchronize()
except ib.BoundsError as error:
    show(f"BoundsError: {error}")
else:
    raise AssertionError("the short palette was not caught")
paint.forall(shape)(picture, depths, ib.to_device(make_palette(limit + 1), device))
original = picture.numpy()
np.testing.assert_array_equal(original, make_palette(limit + 1)[depths.numpy()])
show("The device is unharmed: with the whole palette, the same kernel succeeds.")

print("\n3. OpenJPH compresses the picture to HTJ2K, and inbounds decodes it.")
data = imagecodecs.htj2k_encode(original, reversible=True)
show("The decoder is made of such kernels. The first call compiles them, which takes a while...")
ib.image.decode(data, device)
start = time.perf_counter()
decoded = ib.image.decode(data, device)
elapsed = time.perf_counter() - start
np.testing.assert_array_equal(decoded.numpy(), original)
show(sketch(decoded.numpy()))
show(f"{len(data):,} bytes gave back every pixel, in {1000 * elapsed:.1f} ms on {device}.")
