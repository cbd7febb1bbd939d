"""Our own arrays, copies between devices, and the memory pools."""

import gc

import numpy as np
import pytest
from gpus import GPU_NAME, any_gpu
from harness import DELAY, copy_late, fill_late

import inbounds as ib

SAMPLE = np.arange(120, dtype=np.int32).reshape(4, 5, 6)
VIEWS = {
    "row": lambda a: a[2],
    "last": lambda a: a[-1, -2],
    "window": lambda a: a[1:3, :, 2:5],
    "column": lambda a: a[:, 1, 3],
    "stepped": lambda a: a[::2, ::-1, 5:0:-2],
    "clamped": lambda a: a[2:99],
    "empty": lambda a: a[2:2],
    "reshaped": lambda a: a[1:].reshape((-1, 9)),
    "bytes": lambda a: a[1].view(np.uint8),
    "transposed": lambda a: a.transpose(2, 0, 1),
}


def address(a):
    return a.ctypes.data if isinstance(a, np.ndarray) else a._address


@pytest.mark.parametrize("shape", [(), 0, 7, (3, 0), (2, 3, 5)], ids=str)
def test_new_arrays_are_contiguous_and_aligned(device, shape):
    like = np.zeros(shape, np.int16)
    for a in (ib.empty(shape, np.int16, device), ib.zeros(shape, ib.i16, device)):
        assert (a.shape, a.dtype, a.ndim, a.size, a.nbytes) == (
            like.shape,
            like.dtype,
            like.ndim,
            like.size,
            like.nbytes,
        )
        if like.size:
            assert a.strides == like.strides
            assert address(a) % 64 == 0
    np.testing.assert_array_equal(a.numpy(), like, strict=True)


def test_zeros_clears_recycled_memory(device):
    dirty = ib.empty(1000, np.int32, device)
    fill_late.forall(1000)(dirty, 7, 0)
    del dirty
    assert not ib.zeros(1000, np.int32, device).numpy().any()


def test_an_array_of_structs(device):
    @ib.struct
    class Cell:
        tag: ib.u8
        value: ib.f64

        def bump(self):
            self.value += 1

    @ib.kernel
    def kernel(cells):
        cells[ib.global_id()].bump()

    cells = ib.zeros(3, Cell, device)
    kernel.forall(2)(cells)
    assert cells.numpy()["value"].tolist() == [1, 1, 0]


def test_a_negative_extent_is_refused(device):
    with pytest.raises(ValueError, match="negative"):
        ib.empty((-2, -3), np.uint8, device)


@pytest.mark.parametrize("view", VIEWS)
def test_to_device_takes_any_layout(device, view):
    source = VIEWS[view](SAMPLE)
    np.testing.assert_array_equal(ib.to_device(source, device).numpy(), source, strict=True)


def test_to_device_keeps_memory_that_is_there_already(device):
    a = ib.zeros(5, np.int32, device)
    assert address(ib.to_device(a, device)) == address(a)


def test_to_device_takes_bytes_and_brings_arrays_back(device):
    assert ib.to_device(ib.to_device(b"abc", device), "cpu").tobytes() == b"abc"


@pytest.mark.parametrize("view", VIEWS)
def test_views_agree_with_numpy_and_share_memory(device, view):
    whole, expected = ib.to_device(SAMPLE.copy(), device), SAMPLE.copy()
    part, expected_part = VIEWS[view](whole), VIEWS[view](expected)
    np.testing.assert_array_equal(part.numpy(), expected_part, strict=True)
    expected_part[...] = ~expected_part
    ib.copy(part, expected_part)
    np.testing.assert_array_equal(whole.numpy(), expected)


def test_a_view_cannot_leave_its_array(device):
    a = ib.zeros((4, 6), np.uint8, device)
    for subscript in (4, -5, (0, 6), (0, 0, 0)):
        with pytest.raises(IndexError):
            a[subscript]
    for make in (lambda: a.reshape((5, 5)), lambda: a.view(np.uint32), lambda: a.transpose(0, 0)):
        with pytest.raises(ValueError):
            make()


def test_a_view_keeps_its_allocation_alive(device):
    tail = ib.to_device(np.arange(1000), device)[990:]
    gc.collect()
    others = [ib.zeros(1000, np.int64, device) for _ in range(4)]
    assert tail.numpy().tolist() == list(range(990, 1000))
    assert not any(other.numpy().any() for other in others)


def test_copy_between_strided_arrays_on_one_device(device):
    source, target = ib.to_device(SAMPLE, device), ib.zeros((6, 5, 8), np.int32, device)
    ib.copy(target[:, :, ::2], source.transpose(2, 1, 0))
    back = np.zeros((8, 5, 6), np.int32)
    ib.copy(back.T, target)
    assert (back[::2] == SAMPLE).all()
    assert not back[1::2].any()


def test_copy_refuses_what_does_not_match(device):
    a, frozen = ib.zeros(4, np.int32, device), np.frombuffer(bytes(16), np.int32)
    for destination, source, cause in [
        (a, np.ones(5, np.int32), "shape"),
        (a, np.ones(1, np.int32), "shape"),
        (a, np.ones(4, np.float32), "dtype|float32"),
        (frozen, a, "read-only"),
    ]:
        with pytest.raises((ib.Error, ValueError), match=cause):
            ib.copy(destination, source)
    assert not a.numpy().any()


def test_pack_copies_its_items(device):
    items = [SAMPLE[0].copy(), SAMPLE[1, ::2, ::-1].copy().T, SAMPLE[2, :0].copy()]
    expected = [item.tolist() for item in items]
    packed = ib.pack(items, device)
    items[0][:] = -1
    assert len(packed) == 3
    assert [packed[k].numpy().tolist() for k in range(3)] == expected
    with pytest.raises(IndexError):
        packed[3]


def test_pack_refuses_mixed_items(device):
    with pytest.raises((ib.Error, ValueError), match="dtype"):
        ib.pack([np.zeros(2, np.int32), b"ab"], device)


def test_an_unknown_device_is_refused():
    with pytest.raises((ib.Error, ValueError), match=r'(?s)"?cpu"?.*cuda'):
        ib.empty(1, np.uint8, "gpu")


def test_devices_lists_the_cpu_and_each_gpu():
    cpu, *gpus = ib.devices()
    assert (cpu.name, ib.device("cpu")) == ("cpu", "cpu")
    assert cpu.memory > 2**20
    cuda, vulkan = ib.devices("cuda"), ib.devices("vulkan")
    assert gpus == cuda + vulkan and bool(cuda) == ib.cuda_available()
    assert [gpu.name for gpu in cuda] == [f"cuda:{k}" for k in range(len(cuda))]
    with pytest.raises(ValueError, match="no back end 'metal'"):
        ib.devices("metal")
    assert [ib.device_info(each.name) for each in (cpu, *gpus)] == [cpu, *gpus]


def test_a_block_can_have_all_the_shared_memory_that_the_device_reports(device):
    @ib.kernel
    def through_the_last_byte(out, size: ib.Const):
        scratch = ib.shared(size, ib.u8)
        scratch[size - 1 - ib.thread_id()] = ib.thread_id()
        ib.barrier()
        out[ib.thread_id()] = scratch[size - 32 + ib.thread_id()]

    info, out = ib.device_info(device), ib.zeros(32, np.uint8, device)
    through_the_last_byte[1, 32](out, info.shared_memory_per_block)
    assert out.numpy().tolist() == list(range(32))[::-1]
    least = 24 << 10 if device.startswith("vulkan") else 64 << 10
    assert least <= info.shared_memory_per_block <= info.shared_memory_per_multiprocessor
    assert info.multiprocessors >= 1 and info.threads_per_multiprocessor in (1024, 1536, 2048)


@pytest.mark.gpu
def test_a_gpus_name():
    assert ib.device("cuda") == ib.zeros(1, np.uint8, "cuda").device == "cuda:0"
    with pytest.raises(ib.DeviceUnavailableError, match="cuda:99"):
        ib.device("cuda:99")


@any_gpu
def test_an_upload_is_done_with_its_source_when_it_returns():
    busy, source = ib.empty(1, np.int32, GPU_NAME), np.arange(1 << 18)
    fill_late.forall(1)(busy, 1, DELAY)
    uploaded = ib.to_device(source, GPU_NAME)
    source[:] = 0
    assert (uploaded.numpy() == np.arange(1 << 18)).all()


@any_gpu
def test_pinned_copies_are_only_queued():
    up, down = ib.pinned(64, np.int32), ib.pinned(64, np.int32)
    a, b = ib.empty(64, np.int32, GPU_NAME), ib.empty(64, np.int32, GPU_NAME)
    assert isinstance(up, np.ndarray)
    up[:], down[:] = np.arange(64), -1
    ib.copy(a, up, wait=False)
    copy_late.forall(64)(b, a, 4 * DELAY)
    ib.copy(down, b, wait=False)
    assert (down == -1).all()
    ib.synchronize()
    assert (down == np.arange(64)).all()


@any_gpu
def test_pinned_memory_is_not_recycled_under_a_queued_copy():
    a, staging = ib.empty(64, np.int32, GPU_NAME), ib.pinned(64, np.int32)
    staging[:] = 5
    fill_late.forall(64)(a, 1, DELAY)
    ib.copy(a, staging, wait=False)
    del staging
    ib.pinned(64, np.int32)[:] = 6
    assert (a.numpy() == 5).all()


@any_gpu
def test_dropped_arrays_are_recycled():
    memory = ib.device_info(GPU_NAME).memory
    size = 1 << 28
    for _ in range(2 * memory // size):
        a = ib.empty(size, np.uint8, GPU_NAME)
        fill_late.forall(1)(a[-1:], 9, 0)
    assert a[-1:].numpy()[0] == 9
    ib.release_memory()
    assert a[-1:].numpy()[0] == 9


@any_gpu
def test_running_out_of_memory_is_survived():
    with pytest.raises(MemoryError) as caught:
        ib.empty(1 << 44, np.uint8, GPU_NAME)
    assert isinstance(caught.value, ib.Error)
    assert not ib.zeros(16, np.uint8, GPU_NAME).numpy().any()


def test_array_info_describes_a_view_on_any_device(device):
    assert ib.array_info(ib.to_device(SAMPLE, device)[1:, 2]) == (
        (3, 6),
        np.int32,
        ib.device(device),
        (120, 4),
    )
    assert ib.array_info(b"abc") == ((3,), np.uint8, "cpu", (1,))
    with pytest.raises(TypeError, match="`str` is not an array"):
        ib.array_info("abc")


@any_gpu
def test_memory_usage_follows_the_arrays():
    gc.collect()
    before, size = ib.memory_usage(GPU_NAME), 64 << 20
    arrays = ib.empty(size, np.uint8, GPU_NAME), ib.pinned(1 << 20, np.uint8)
    during = ib.memory_usage(GPU_NAME)
    assert before.used + size <= during.used <= during.reserved and during.pinned >= 1 << 20
    del arrays
    assert ib.memory_usage(GPU_NAME).used <= during.used - size
