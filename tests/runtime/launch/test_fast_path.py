"""A launch that has a fast path does just what the general path would."""

import dataclasses
import enum
import gc
import itertools
import sys
import weakref

import numpy as np
import pytest
from gpus import GPU_NAME, any_gpu
from harness import DELAY, copy_late, cuda_torch, fill_late, out_of_bounds

import inbounds as ib
from inbounds.runtime.backends.cpu.kernel import CpuKernel
from inbounds.runtime.launch import fast_path
from inbounds.runtime.launch.kernel import Launch
from inbounds.runtime.memory import dlpack


@pytest.fixture
def general(monkeypatch):
    """The arguments of each launch that takes the general path."""
    taken, submit = [], Launch._submit

    def counting(self, values, origin):
        taken.append(len(values))
        submit(self, values, origin)

    monkeypatch.setattr(Launch, "_submit", counting)
    fast_path._invalidate_all()  # Earlier tests' misses would make a shared kernel slower to learn.
    return taken


@pytest.fixture
def compare(monkeypatch, general):
    """Launches each case both ways, running nothing: the code and words, or the refusal, must be equal."""
    seen = []
    monkeypatch.setattr(
        CpuKernel,
        "run",
        lambda code, total, blocks, words: seen.append((code, total, code.layout.pack(*words))),
    )

    def outcome(launch, args):
        try:
            launch(*args)
        except ib.LaunchError as error:
            return str(error)
        return seen.pop()

    def compare(launch, cases):
        with ib.settings.override(sync=True):  # under which there are no fast paths
            expected = [outcome(launch, args) for args in cases]
        hits = 0
        for teacher in cases:
            with ib.settings.override(sync=False):
                outcome(launch, teacher), outcome(launch, teacher)
                if not launch._fast_paths:
                    continue
                for args, wanted in zip(cases, expected, strict=True):
                    before = len(general)
                    assert outcome(launch, args) == wanted, (teacher, args)
                    hits += len(general) == before
        assert hits > 5

    return compare


def views(base):
    """Of 64 elements: some that differ in each thing that a guard tests."""
    square = base.reshape(8, 8)
    return [base[:8], base[4:12], base[8:16], base[8:15], base[::2], base[:0], square[0, :1], square[:, 0]]


@ib.kernel(opt_level=0)
def move(out, source):
    index = tuple(ib.global_id(axis) for axis in range(out.ndim))
    out[index] = source[index]


def test_vectors(compare):
    """Trap 45: the same objects and addresses come round again, with other extents."""
    base = np.zeros(64, np.int32)
    frozen, askew = base[:8].view(), base.view(np.uint8)[1:33].view(np.int32)
    frozen.flags.writeable = False
    spread = np.lib.stride_tricks.as_strided(base, (8,), (0,))
    odd = [frozen, askew, spread, base[::-1], base.view(np.float32)]
    compare(move.forall(8), list(itertools.product(views(base)[:6] + odd, [base[:8], base[8:15], *odd[:3]])))


def test_matrices(compare):
    base = np.zeros(64, np.int32)
    strides = [(16, 4), (12, 4), (4, 16), (4, 12), (32, 8), (0, 4), (18, 4), (1 << 31, 4)]
    shaped = [np.lib.stride_tricks.as_strided(base, (4, 4), each) for each in strides]
    other = np.zeros((4, 4), np.int32)
    compare(
        move.forall((4, 4)),
        [(out, source) for out in shaped for source in (other, base[12:28].reshape(4, 4))],
    )


@pytest.mark.parametrize("reader", ["native", "attributes"])
def test_tensors(compare, reader, monkeypatch):
    torch = pytest.importorskip("torch")
    if reader == "attributes":
        monkeypatch.setattr(dlpack, "exchange_reader", lambda _: None)
    base, complex_ = torch.zeros(64), torch.zeros(8, dtype=torch.complex64)
    askew = torch.frombuffer(bytearray(40), dtype=torch.float32, offset=1, count=8)
    odd = [base[:1].expand(8), base.int(), complex_.conj().imag, base.to_sparse(), base.to("meta"), askew]
    odd.append(torch.nn.Parameter(torch.zeros(8)))
    compare(move.forall(8), list(itertools.product(views(base) + odd, [base[:8], base[16:23], odd[2]])))


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_random_layouts(compare, library):
    """Some leave their memory by a little, overlap themselves or each other, or are empty."""
    random = np.random.default_rng(5)
    base = np.zeros(24, np.int32) if library == "numpy" else pytest.importorskip("torch").zeros(128)

    def view():
        start, shape, steps = (
            random.integers(0, most, size).tolist() for most, size in ((20, ()), (4, 3), (7, 3))
        )
        if library == "torch":
            return base.as_strided(shape, steps, start)
        return np.lib.stride_tricks.as_strided(base[start:], shape, [4 * step for step in steps])

    cases = [(view(), view()) for _ in range(100)]
    if library == "torch":
        base.untyped_storage().resize_(4 * 24)
    compare(move.forall((1, 1, 1)), cases)


def test_the_native_guards_keep_no_reference():
    torch = pytest.importorskip("torch")
    data, tensor = bytearray(32), torch.zeros(8)
    array, storage = np.ndarray(8, np.float32, data), tensor.untyped_storage()

    def references():
        for _ in range(5):
            move.forall(8)(array, tensor)
            with pytest.raises(ib.LaunchError):  # The guard refuses only its second array.
                move.forall(8)(array, torch._neg_view(tensor))
            move.forall(8)(tensor, array)
        gc.collect()
        return [sys.getrefcount(each) for each in (data, array, tensor, storage)]

    assert references() == references()


class Mode(enum.IntEnum):
    ONE = 1


def test_numbers_and_constants(compare):
    """Trap 45: values that Python counts as equal are not."""

    @ib.kernel(opt_level=0)
    def kernel(out, plain, narrow: ib.u8, single: ib.f32, constant: ib.Const):
        out[0] = plain + narrow + single

    out, usual = np.zeros(1), [1, 1, 0.1, 1]
    choices = [
        [
            2**30,
            2**30 + 1,
            -(2**63),
            2**63,
            True,
            1.0,
            np.int32(1),
            np.float32(0.1),
            np.float64(0.1),
            Mode.ONE,
        ],
        [255, 256, -1, True],
        [1e300, 3, np.float32(0.1), np.float64(0.1)],
        [1.0, True, 0.0, -0.0, (1,), (1.0,), None],
    ]
    cases = [
        [out, *usual[:n], value, *usual[n + 1 :]] for n, values in enumerate(choices) for value in values
    ]
    compare(kernel.forall(1), cases)


@ib.struct
class Pair:
    data: ib.Array
    at: ib.i32


def test_structs_tuples_and_requirements(compare):
    @ib.kernel(opt_level=0)
    def kernel(pair, more, trips):
        ib.require(pair.at < 100)
        for _ in range(trips[0]):
            ib.barrier()
        pair.data[pair.at] = more[0]

    data, trips = np.zeros(8, np.uint8), bytes(1)
    pair = Pair(data, 1)
    pairs = [pair, *(dataclasses.replace(pair, at=at) for at in (8, 100, 2**31)), Pair(bytes(8), 1)]
    compare(kernel[1, 32], list(itertools.product(pairs, [(1,), (1, 2)], [trips, data[7:], data.copy()])))


def test_lists_and_records_have_fast_paths(device, general):
    @ib.struct
    class Total:
        value: ib.i64

    @ib.kernel
    def last(out, files, scale=1):
        i = ib.global_id()
        out[i].value = files[i][-1] * scale

    out = ib.zeros(3, Total.dtype, device)
    for turn in range(1, 10):
        files = [bytes([turn] * turn), b"ab", b"c"][: 1 + turn % 3]
        last.forall(len(files))(out, files if device == "cpu" else ib.pack(files, device))
        assert out.numpy()["value"][0] == turn
    assert len(general) == 2
    with out_of_bounds("files[i][-1]", -1, (0,)):
        last.forall(1)(out, [b""] if device == "cpu" else ib.pack([b""], device))
        ib.synchronize()


def test_every_kind_of_word_arrives(device, general):
    @ib.kernel
    def kernel(out, a, b: ib.f32, c: ib.u64, d, e: ib.f16):
        y, x = ib.global_id(0), ib.global_id(1)
        out[y, x] = ib.f64(a) + b + ib.f64(c >> 60) + d + e + 100 * y + x

    for turn in range(6):
        shape = (turn + 2, 300 - turn)
        out = ib.zeros(shape, np.float64, device)
        kernel.forall(shape)(out, -turn, 0.5, 2**64 - 1, turn / 4, 2.0)
        y, x = np.indices(shape)
        np.testing.assert_array_equal(out.numpy(), 17.5 - 0.75 * turn + 100 * y + x)
    assert len(general) == 2


def test_a_change_of_settings_takes_effect(general):
    out = np.zeros(8)
    for _ in range(3):
        move.forall(8)(out, out)
    with ib.profile() as profile, ib.settings.override(checks="in_place"):
        move.forall(8)(out, out)
    assert "analyse move" in [row.name for row in profile.rows]


def test_a_fast_path_keeps_no_argument():
    out = np.zeros(8, np.int16)
    watch = weakref.ref(out)
    for _ in range(3):
        move.forall(8)(out, out)
    del out
    assert watch() is None


@any_gpu
def test_a_fault_names_its_launch_among_thousands(general):
    @ib.kernel
    def poke(a, where):
        a[where[0]] = 1

    a, good, bad = (ib.to_device(np.array([n], np.int32), GPU_NAME) for n in (0, 0, 5))
    with out_of_bounds("a[where[0]]", 5, (1,)) as caught:
        for _ in range(1000):
            poke.forall(1)(a, good)
        poke.forall(1)(a, bad)
        for _ in range(1000):
            poke.forall(1)(a, good)
        ib.synchronize()
    line = int(str(caught.value).rsplit("line ", 1)[1].rstrip("."))
    with open(__file__) as file:
        assert "bad" in file.readlines()[line - 1]
    assert len(general) <= 3


@any_gpu
def test_our_arrays_are_ordered_between_streams(general):
    a, b = (ib.zeros(32, np.int32, GPU_NAME) for _ in range(2))
    first, second = ib.Stream(GPU_NAME), ib.Stream(GPU_NAME)
    for value in range(1, 5):
        general.clear()
        with first:
            fill_late.forall(32)(a, value, DELAY // 4)
        with second:
            copy_late.forall(32)(b, a, 0)
        assert (b.numpy() == value).all()
    assert not general


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_slow_producer_on_a_side_stream_is_followed(general, library):
    if library == "torch":
        torch = cuda_torch()
        a, b = torch.zeros(2, 32, dtype=torch.int32, device="cuda")
        side = torch.cuda.stream(torch.cuda.Stream())
    else:
        cupy = pytest.importorskip("cupy")
        a, b = cupy.asarray(np.zeros((2, 32), np.int32))
        side = cupy.cuda.Stream(non_blocking=True)
    ib.synchronize("cuda")
    with side:
        for value in range(1, 6):
            general.clear()
            fill_late.forall(32)(a, value, DELAY // 4)
            copy_late.forall(32)(b, a, 0)
            assert b.tolist() == [value] * 32
    assert not general


@pytest.mark.gpu
def test_a_dropped_tensor_is_held_until_its_launch_is_done_and_no_longer(general):
    """Trap 43. The tensor is from another stream, where torch would reuse it at once."""
    torch = cuda_torch()
    out, side = torch.zeros(32, dtype=torch.int32, device="cuda"), torch.cuda.Stream()
    for value in range(5):
        general.clear()
        source = torch.full((32,), value, dtype=torch.int32, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            copy_late.forall(32)(out, source, DELAY)
        del source
        others = [torch.full((32,), -1, dtype=torch.int32, device="cuda") for _ in range(8)]
        side.synchronize()
        assert out.tolist() == [value] * 32
    assert others and not general
    before = torch.cuda.memory_allocated()
    for _ in range(200):
        copy_late.forall(32)(out, torch.empty(1 << 22, dtype=torch.int32, device="cuda"), 0)
        torch.cuda.synchronize()
    assert torch.cuda.memory_allocated() - before < 256 << 20


def test_partitions(compare):
    """No other argument may overlap one, even where both are written or neither is."""

    @ib.kernel(opt_level=0)
    def kernel(piece, seen, other):
        piece.store(len(seen))
        other[0] = 1

    base = np.zeros(64, np.int32)
    parts = base[:8], base[7:15], base[16:24], base[32:44], base[33:41], base[32:39]
    cases = [
        (ib.partition(first, size), ib.partition(second, 8), other)
        for first, size in ((parts[0], 8), (parts[0], 16), *((each, 8) for each in parts[3:]))
        for second in parts[1:3]
        for other in (base[48:], base[24:26], base[15:16], base[:1], base[20:21])
    ]
    compare(kernel[1, 32], cases)


def test_a_tiled_launch_has_a_fast_path(general):
    @ib.kernel
    def fill(piece, value):
        piece.store(value)

    for length in (29, 30, 31, 33, 34):
        out = np.zeros(length, np.int32)
        fill.tiled(32)(ib.partition(out, 32), length)
        assert (out == length).all()
    assert len(general) == 2


def test_a_launch_is_remembered_by_its_shape_but_not_for_equal_floats():
    assert move.forall((2, 32)) is move.forall((2, 32)) is not move[2, 32]
    assert move[(2, 3), (32, 2)] is move[(2, 3), (32, 2)]
    for make in (lambda: move.forall((2.0, 32)), lambda: move[(2, 3), (32, 2.0)]):
        with pytest.raises(ib.LaunchError, match="must be an integer or a tuple of integers"):
            make()
