"""The code for devices other than the one at hand: with real warps, or with the fewest features."""

import shutil

import numpy as np
import pytest
from gpus import VULKAN
from harness import BACKENDS, assert_same, out_of_bounds
from spirv_tools import verify_spirv

import inbounds as ib
from inbounds.codegen.vulkan.interface import DeviceProperties
from inbounds.codegen.vulkan.spirv import Op
from inbounds.runtime.backends.vulkan.target import SpirvTarget, shader_of
from inbounds.runtime.device.target import Binary

POOREST = DeviceProperties(max_threads=256, preserves_specials=(32,), rounds_to_even=(32,))
RICHEST = DeviceProperties(
    push_constant_bytes=256,
    shared_bytes=48 << 10,
    max_threads=1024,
    subgroup_size=32,
    maximal_reconvergence=True,
    explicit_layout=True,
    buffer_int64_atomics=True,
    shared_int64_atomics=True,
    buffer_f32_atomic_add=True,
    shared_f32_atomic_add=True,
    f16=True,
    f64=True,
    preserves_denormals=(32, 64),
    preserves_specials=(32, 64),
    rounds_to_even=(32, 64),
    fuses=(32, 64),
)
vulkan = BACKENDS[VULKAN]


def compiled(launcher, args, properties):
    code, *_ = launcher._choose(launcher._kernel._arguments(args, {}))
    (_, *details), binary = code.compile(SpirvTarget(properties))
    return shader_of(Binary(binary, details))


def opcodes(shader):
    words, at, found = np.frombuffer(shader.code, np.uint32).tolist(), 5, []
    while at < len(words):
        found.append(words[at] & 0xFFFF)
        at += words[at] >> 16
    return found


def divergent_warps():
    """Warps that take their own paths between barriers, leave loops early, and may fault anywhere."""

    @ib.kernel
    def kernel(out, a, index):
        t, total = ib.thread_id(), 0
        slots = ib.shared(ib.block_size(), ib.i64)
        for round in range(3):
            total += a[index[t, 0]]
            for trip in range(ib.warp_id() + 1):
                if trip == round:
                    continue
                total += ib.warp.shuffle_xor(total + t, 1) % 5
                for k in range(t % 3):
                    total += a[index[t, 1] + k]
                if trip == 2:
                    break
                total += ib.warp.shuffle_xor(total, 4) % 7
            else:
                total += a[index[t, 2]]
            slots[t] = total
            ib.barrier()
            total += slots[len(slots) - 1 - t]
            if ib.block.any(total > 10**6):
                return
        out[t] = total

    return kernel


def assert_warps_diverge_and_fault(kernel):
    a, index = np.arange(1, 5), np.zeros((128, 3), np.int64)
    out, expected = np.zeros((2, 128), np.int64)
    kernel[1, 128](expected, a, index)
    vulkan.grid(kernel, 1, 128)(out, a, index)
    assert_same(out, expected)
    sources = ["a[index[t, 0]]", "a[index[t, 1] + k]", "a[index[t, 2]]"]
    for site, (source, thread) in enumerate(zip(sources, (127, 70, 33), strict=True)):
        out[:], index[:] = 0, 0
        index[thread, site] = 1 << 40
        with out_of_bounds(source, 1 << 40, (4,)):
            vulkan.grid(kernel, 1, 128)(out, a, index)
        assert not out.any()


@pytest.mark.vulkan
def test_emulated_warps(claim):
    claim(subgroup_size=0)
    assert_warps_diverge_and_fault(divergent_warps())


@pytest.mark.vulkan
def test_subgroups_as_warps(lanes):
    assert_warps_diverge_and_fault(divergent_warps())


@pytest.mark.vulkan
def test_each_operation_of_subgroups(lanes):
    @ib.kernel
    def kernel(out, a):
        t = ib.thread_id()
        x, warp = a[t], ib.warp
        moved = (
            warp.shuffle_up(x, 3),
            warp.shuffle_down(ib.i16(x), 2),
            warp.broadcast(x, 1),
            warp.ballot(x % 2 == 1),
        )
        for k, value in enumerate(
            (*moved, warp.sum(x), warp.scan(x), warp.sum(ib.i32(x)), warp.scan(ib.i32(x)))
        ):
            out[k, t] = value

    a, out = np.random.default_rng(0).integers(-99, 99, (64 // lanes, lanes)), np.zeros((8, 64), np.int64)
    vulkan.grid(kernel, 1, 64)(out, a.ravel())
    up, down = np.hstack([a[:, :3], a[:, :-3]]), np.hstack([a[:, 2:], a[:, -2:]])
    ballots, sums = (a % 2 << np.arange(lanes)).sum(1, keepdims=True), [a.sum(1, keepdims=True), a.cumsum(1)]
    assert_same(out, np.reshape(np.broadcast_arrays(up, down, a[:, 1:2], ballots, *sums, *sums), out.shape))


@pytest.mark.vulkan
def test_a_device_with_the_fewest_features(claim):
    lacks = dict.fromkeys(("explicit_layout", "f64", "buffer_f32_atomic_add", "shared_f32_atomic_add"), False)
    claim(push_constant_bytes=128, **lacks)

    @ib.kernel
    def kernel(out, sums, doubles, scale, padding):
        t = ib.thread_id()
        octets, total = ib.shared(64, ib.u8), ib.shared(1, ib.f32)
        octets[t], own = t, ib.local(2, ib.u64)
        if t == 0:
            total[0] = 0
        ib.barrier()
        own.view(ib.u16)[t % 8] = t
        ib.atomic_add(total, 0, ib.f32(doubles[t]) * scale)
        ib.barrier()
        ib.atomic_add(sums, t % 2, total[0])
        out[t] = octets.view(ib.u64)[t // 8] + own.view(ib.u16)[t % 8] + ib.u64(sum(padding))

    out, sums, t = np.zeros(64, np.uint64), np.zeros(2, np.float32), np.arange(64, dtype=np.uint64)
    vulkan.grid(kernel, 1, 64)(out, sums, t.astype(float), 0.5, tuple(range(8)))
    assert_same(out, t.astype(np.uint8).view(np.uint64).repeat(8) + t + np.uint64(28))
    assert sums.tolist() == [32 * 1008] * 2


@pytest.mark.skipif(not shutil.which("spirv-val"), reason="needs spirv-val")
@pytest.mark.parametrize("properties", [POOREST, RICHEST], ids=["poorest", "richest"])
def test_shaders_are_valid_without_a_driver(properties):
    args = np.zeros(128, np.int64), np.arange(4), np.zeros((128, 3), np.int64)
    shader = compiled(divergent_warps()[1, 128], args, properties)
    verify_spirv(shader.code)
    assert (
        (Op.GroupNonUniformShuffle in opcodes(shader))
        == bool(shader.subgroup_size)
        == (properties is RICHEST)
    )


def test_a_kernel_without_checks_pays_nothing_for_faults():
    @ib.kernel
    def kernel(out):
        t = ib.thread_id()
        ib.barrier()
        out[t] = ib.warp.shuffle_xor(ib.i32(t), 1)

    found = opcodes(compiled(kernel[1, 64], (np.zeros(64, np.int32),), RICHEST))
    assert found.count(Op.ControlBarrier) == 1
    assert {Op.BranchConditional, Op.GroupNonUniformBallot, Op.FunctionCall}.isdisjoint(found)


@ib.kernel
def needy(out, need: ib.Const):
    t = ib.thread_id()
    if need == "64-bit atomics":
        ib.atomic_add(out, 0, 1)
    elif need == "20000 bytes of shared memory":
        slots = ib.shared(2500, ib.i64)
        out[t] = slots[t]
    elif need == "atomics on shared memory":
        words = ib.shared(1, ib.u32)
        out[t] = ib.atomic_add(words, 0, 1) + words.view(ib.u8)[0]
    elif need == "IEEE 754's f32":
        out[t] = ib.f32(t) * 1.5


@pytest.mark.parametrize(
    "need",
    [
        "64-bit atomics",
        "20000 bytes of shared memory",
        "atomics on shared memory",
        "IEEE 754's f32",
        "blocks of 129",
    ],
)
def test_what_a_device_lacks_is_refused_by_name(need):
    launcher = needy[1, 129 if need.startswith("blocks") else 32]
    with pytest.raises(ib.CompileError, match=f"`needy` cannot run on this Vulkan device: it needs {need}"):
        compiled(launcher, (np.zeros(129, np.int64), need), DeviceProperties())
