"""Arrays of torch and CuPy as arguments, and ours in their hands."""

import gc

import numpy as np
import pytest
from harness import DELAY, copy_late, cuda_torch, fill_late, out_of_bounds

import inbounds as ib


@pytest.fixture
def torch(device):
    return cuda_torch() if device == "cuda" else pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@ib.kernel
def increment(out, a):
    y, x = ib.global_id(0), ib.global_id(1)
    out[y, x] = a[y, x] + 1


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "bfloat16", "float32", "bool"])
def test_strided_tensors_are_used_in_place(torch, device, dtype):
    a = torch.arange(24, device=device).reshape(4, 6).to(getattr(torch, dtype))
    out = torch.zeros(6, 8, dtype=a.dtype, device=device)
    increment.forall((3, 6))(out.T[2::2], a[1:])
    expected = torch.zeros_like(out)
    expected.T[2::2] = (a[1:] + 1).to(a.dtype)
    assert torch.equal(out, expected)


def test_a_tensor_is_checked(torch, device):
    out, a = torch.zeros(1, 4, device=device), torch.zeros(1, 8, device=device)
    with out_of_bounds("a[y, x]", 3, (1, 3)):
        increment.forall((1, 4))(out, a[:, :3])
        ib.synchronize()
    with pytest.raises(ib.LaunchError, match="overlaps itself"):
        increment.forall((2, 4))(out.expand(2, 4), a.expand(2, 8))


def test_a_parameter_that_needs_gradients_can_be_read(torch, device):
    out, weights = torch.zeros(2, 2, device=device), torch.nn.Parameter(torch.ones(2, 2, device=device))
    increment.forall((2, 2))(out, weights)
    assert out.tolist() == [[2, 2], [2, 2]]


def test_a_tensor_without_plain_memory_is_refused(torch, device):
    out = torch.zeros(2, 2, device=device)
    for a in (out.to_sparse(), torch.zeros(2, 2, device="meta"), out.to(torch.complex64).conj()):
        with pytest.raises(ib.LaunchError, match="`a`"):
            increment.forall((2, 2))(out, a)


def test_a_list_of_tensors(torch, device):
    @ib.kernel
    def kernel(items):
        item = items[ib.global_id()]
        item[-1] = len(item)

    items = [torch.zeros(n, device=device) for n in (1, 3, 2)]
    kernel.forall(3)(items)
    assert [item.tolist() for item in items] == [[1], [0, 0, 3], [0, 2]]


def test_torch_takes_our_arrays_without_a_copy(torch, device):
    ours = ib.to_device(np.arange(12, dtype=np.int32).reshape(3, 4), device)
    theirs = torch.from_dlpack(ours[1:, ::2])
    assert theirs.device.type == device
    theirs.neg_()
    assert ours.numpy().tolist() == [[0, 1, 2, 3], [-4, 5, -6, 7], [-8, 9, -10, 11]]
    del ours
    gc.collect()
    others = [ib.zeros((3, 4), np.int32, device) for _ in range(4)]
    assert theirs.tolist() == [[-4, -6], [-8, -10]]
    assert not any(other.numpy().any() for other in others)


@pytest.mark.gpu
def test_a_launch_follows_torchs_current_stream():
    torch = cuda_torch()
    a, b = torch.zeros(2, 32, dtype=torch.int32, device="cuda")
    copy_late.forall(32)(b, a, 0)
    assert not (b + 1).fill_(0).any()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        a.fill_(4)
        copy_late.forall(32)(b, a, DELAY)
        assert (b + 1).tolist() == [5] * 32


@pytest.mark.gpu
def test_a_fault_on_torchs_side_stream_is_collected():
    torch = cuda_torch()
    with torch.cuda.stream(torch.cuda.Stream()):
        fill_late.forall(5)(torch.zeros(4, device="cuda"), 1, DELAY)
    with out_of_bounds("out[ib.global_id() + delay(trips)]", 4, (4,)):
        ib.synchronize()


@pytest.mark.gpu
def test_an_export_waits_for_the_stream_that_writes():
    torch = cuda_torch()
    ours, stream = ib.zeros(32, np.int32, "cuda"), ib.Stream()
    with stream:
        fill_late.forall(32)(ours, 6, DELAY)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(ours).tolist() == [6] * 32


@pytest.mark.gpu
def test_a_tensor_dropped_in_flight_is_held():
    torch = cuda_torch()
    out, source = ib.zeros(32, np.int32, "cuda"), torch.full((32,), 7, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    stream = ib.Stream()
    with stream:
        copy_late.forall(32)(out, source, DELAY)
    del source
    others = [torch.full((32,), -1, dtype=torch.int32, device="cuda") for _ in range(8)]
    assert (out.numpy() == 7).all()
    assert all(other.tolist() == [-1] * 32 for other in others)


@pytest.mark.gpu
def test_cupy_arrays_are_used_in_place(cupy):
    a = np.arange(24, dtype=np.float32).reshape(4, 6)
    out = cupy.asarray(np.zeros((6, 4), np.float32))
    increment.forall((4, 6))(out.T, cupy.asarray(a)[::-1])
    np.testing.assert_array_equal(out.get().T, a[::-1] + 1)


@pytest.mark.gpu
def test_a_launch_follows_cupys_current_stream(cupy):
    a = cupy.asarray(np.zeros(32, np.int32))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        fill_late.forall(32)(a, 3, DELAY)
        assert (a.get() == 3).all()


@pytest.mark.gpu
@pytest.mark.parametrize("convert", ["asarray", "from_dlpack"])
def test_cupy_takes_our_arrays_without_a_copy(cupy, convert):
    ours, stream = ib.zeros(32, np.int32, "cuda"), ib.Stream()
    with stream:
        fill_late.forall(32)(ours, 6, DELAY)
    theirs = getattr(cupy, convert)(ours)
    assert (theirs.get() == 6).all()
    assert theirs.data.ptr == ours.__cuda_array_interface__["data"][0]
