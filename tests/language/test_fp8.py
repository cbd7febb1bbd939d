"""The 8-bit floats, against torch: every value, and both sides of every rounding boundary."""

import math

import numpy as np
import pytest
from harness import assert_same, cuda_torch, refused

import inbounds as ib
from inbounds.runtime.memory import dlpack

torch = pytest.importorskip("torch")

TORCH = {ib.f8e4m3: torch.float8_e4m3fn, ib.f8e5m2: torch.float8_e5m2}
BYTES = np.arange(256, dtype=np.uint8)

pytestmark = pytest.mark.parametrize("type", TORCH, ids=str)


def widened(patterns, type):
    return torch.from_numpy(patterns.view(np.uint8)).view(TORCH[type]).float().numpy()


def narrowed(values, type):
    """The patterns that torch rounds to. Some of its releases give NaN where an f8e4m3 overflows."""
    values = np.array(values, np.float32)
    if type is ib.f8e4m3:
        values = np.where(abs(values) > 448, np.copysign(np.float32(448), values), values)
    return torch.from_numpy(values).to(TORCH[type]).view(torch.uint8).numpy()


def boundaries(type):
    """Each number that is not negative, and each tie between two. The last tie is where overflow starts."""
    numbers = widened(BYTES[:128], type).astype(float)
    numbers = numbers[np.isfinite(numbers)]
    numbers = np.append(numbers, 2 * numbers[-1] - numbers[-2])
    return np.concatenate([numbers, (numbers[1:] + numbers[:-1]) / 2])


def around(values):
    """The values and their neighbours, with both signs."""
    near = np.concatenate([np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)])
    return np.concatenate([near, -near])


@ib.kernel
def convert(out, source):
    out[ib.global_id()] = source[ib.global_id()]


def converted(backend, source, dtype):
    out = np.zeros(len(source), dtype)
    backend.forall(convert, len(source))(out, source)
    return out


def test_every_pattern_loads_as_in_torch_and_is_copied_unchanged(backend, type):
    assert_same(converted(backend, BYTES.view(type), np.float32), widened(BYTES, type))
    assert_same(converted(backend, BYTES.view(type), type).view(np.uint8), BYTES)


def test_floats_round_as_in_torch(backend, type):
    # These have every exponent and every tie, as well as NaNs of both signs.
    sweep = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.uint32([0, 1, 0xFFFF])).view(np.float32)
    edges = around(np.float32([*boundaries(type), math.inf, math.nan]))
    values = np.concatenate([edges, backend.thin(backend.thin(sweep.ravel()))])
    assert_same(converted(backend, values, type).view(np.uint8), narrowed(values, type), values)


def test_doubles_round_once_in_kernels_and_on_the_host(backend, type):
    values = np.append(around(boundaries(type)), [1e300, -math.inf, math.nan])
    expected = narrowed([*around(np.float32(boundaries(type))), 1e30, -math.inf, math.nan], type)
    assert_same(converted(backend, values, type).view(np.uint8), expected, values)
    assert_same(np.array([type(value) for value in values.tolist()]).view(np.uint8), expected, values)
    assert_same(np.float32([type.item(each) for each in BYTES.view(type)]), widened(BYTES, type))


def test_casts_arguments_and_arithmetic(backend, type):
    @ib.kernel
    def kernel(out, a, scalar):
        i = ib.global_id()
        x = a[i]
        results = (
            x * x + x,  # in f32, with no rounding to 8 bits
            -x / scalar,
            a.dtype(x * 3),
            a.dtype((i - 128) ** 3),
            a.dtype(0.3) + a.dtype(1e9),
            ib.f8e5m2(ib.f8e4m3(ib.bf16(x))),
            ib.bit_cast(ib.u8(i), a.dtype),
            ib.bit_cast(x, ib.u8),
            ib.i16(x),
            max(x, scalar) if x else a.dtype.max,
        )
        for k, result in enumerate(results):
            out[k, i] = result

    def rounded(values, to=type):
        return widened(narrowed(values, to), to)

    out, x = np.zeros((10, 256), np.float32), widened(BYTES, type)
    backend.forall(kernel, 256)(out, BYTES.view(type), type(1.5))
    with np.errstate(all="ignore"):
        expected = [
            x * x + x,
            -x / 1.5,
            rounded(x * 3),
            rounded(np.arange(-128, 128) ** 3),
            np.full(256, rounded([0.3, 1e9]).sum()),
            rounded(rounded(x, ib.f8e4m3), ib.f8e5m2),
            x,
            BYTES,
            np.nan_to_num(x).clip(-32768, 32767).astype(np.int16),
            np.where(x != 0, np.maximum(x, 1.5), torch.finfo(TORCH[type]).max),
        ]
    assert_same(out, np.array(expected, np.float32))


def test_tiles_load_pad_reduce_multiply_and_store(backend, type):
    @ib.kernel
    def kernel(out, products, a):
        tile = ib.tiles(a, out.tile_shape, padding=2)[out.index]
        out.store(tile.T * 0.3 + tile.max() + tile.sum())
        ib.tiles(products, (16, 16))[0, 0] = tile.astype(ib.f16) @ ib.f16(a.dtype(tile * 0.7))

    values = np.random.default_rng(3).integers(-4, 5, (13, 16)).astype(np.float32)
    out, products = np.zeros((16, 16), type), np.zeros((16, 16), np.float32)
    backend.tiled(kernel, 32)(ib.partition(out, (16, 16)), products, narrowed(values, type).view(type))
    tile = np.pad(values, ((0, 3), (0, 0)), constant_values=2)
    assert_same(out.view(np.uint8), narrowed(tile.T * 0.3 + tile.max() + tile.sum(), type))
    assert_same(products, tile @ widened(narrowed(tile * 0.7, type), type))


def exported(array):
    """The capsule that a `DeviceArray` would give, for host memory."""
    contents = dlpack.TensorDescription(array.ctypes.data, array.shape, array.strides, array.dtype, False)
    return dlpack.export(contents, (1, 0), array, None)


def test_arrays_pass_to_and_from_torch_and_dlpack(device, type):
    class Exporter:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    if device == "cuda":
        cuda_torch()
    tensor = torch.from_numpy(BYTES).to(device).view(TORCH[type])
    for source in tensor, tensor, Exporter(tensor):  # A second launch takes the fast path.
        out = ib.empty(256, type, device)
        convert.forall(256)(out, source)
        result = torch.from_dlpack(out if device == "cuda" else exported(out))
        assert result.dtype == TORCH[type]
        assert_same(result.view(torch.uint8).cpu().numpy(), BYTES)


def test_arrays_of_ml_dtypes_are_taken(type):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    out = np.zeros(256, np.float32)
    convert.forall(256)(out, BYTES.view(getattr(ml_dtypes, type.dtype.names[0])))
    assert_same(out, widened(BYTES, type))


@pytest.mark.parametrize("capability", [89, 90])
def test_hopper_converts_in_hardware(assembler, type, capability):
    narrow, wide = BYTES.copy().view(type), np.zeros(256, np.float32)
    store, load = (
        convert.forall(256).ptx(*args, capability=capability) for args in ((narrow, wide), (wide, narrow))
    )
    assert ("cvt.rn.satfinite" in store) == (capability == 90)
    assert ("e4m3x2" in load) == (capability == 90 and type is ib.f8e4m3)
    assembler.assemble(store, capability)


def test_atomics_are_refused(type):
    @ib.kernel
    def kernel(a):
        ib.atomic_add(a, 0, 1)

    with refused("ib.atomic_add(a, 0, 1)", f"floats of 16 bits or more, not on {type}"):
        kernel.forall(1)(np.zeros(1, type))
