import numpy as np
import pytest

import inbounds as ib
from inbounds import kernels
from inbounds.codegen.cuda import kernel as cuda_kernel
from inbounds.kernels import onesweep
from inbounds.runtime.backends.cuda import target
from inbounds.runtime.launch.kernel import Launch


@pytest.fixture(autouse=True)
def small_tiles_on_the_cpu(request, monkeypatch):
    """Each key of a thread adds collectives, which the CPU is slow to compile."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(onesweep, "MAX_KEYS", 2)


def keys_of(dtype, length):
    """Any bits at all, with many repeats and every special value."""
    random, dtype = np.random.default_rng(length), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(length) < 0.5
    if dtype.kind == "f":
        special = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]
    else:
        special = [0, np.iinfo(dtype).min, np.iinfo(dtype).max]
    keys = np.frombuffer(random.bytes(length * dtype.itemsize), dtype)
    return np.where(random.random(length) < 0.3, random.choice(np.array(special, dtype), length), keys)


def stable_order(keys, descending):
    if descending:
        return len(keys) - 1 - keys[::-1].argsort(kind="stable")[::-1]
    return keys.argsort(kind="stable")


def edge_lengths(device, itemsize):
    """Round a group, one block, two blocks and a tile, and one of many tiles."""
    group, block = onesweep.GROUP_LANES, onesweep.RADIX
    tile = block * onesweep.keys_per_thread(itemsize, ib.device(device))
    around = [edge + step for edge in (1, 2 * block, tile) for step in (-1, 0, 1)]
    return *around, group - 1, group + 1, block - 1, 140_001


def check_sort(device, dtype, descending=False, lengths=None):
    for length in lengths or edge_lengths(device, np.dtype(dtype).itemsize):
        keys = keys_of(dtype, length)
        array = ib.to_device(keys.copy(), device)
        kernels.sort(array, array, descending=descending)
        assert array.numpy().tobytes() == keys[stable_order(keys, descending)].tobytes()


def check_argsort(device, dtype, descending=False, lengths=None):
    for length in lengths or edge_lengths(device, np.dtype(dtype).itemsize + 4):
        keys, order = keys_of(dtype, length), ib.empty(length, np.int64, device)
        given = ib.to_device(keys.copy(), device)
        kernels.argsort(order, given, descending=descending)
        assert np.array_equal(order.numpy(), stable_order(keys, descending))
        assert given.numpy().tobytes() == keys.tobytes()


def test_sort(library_device):
    check_sort(library_device, np.int64, descending=True)


def test_argsort(library_device):
    check_argsort(library_device, np.float32)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.uint64, np.float16, np.float64])
def test_every_kind_of_key(device, dtype):
    check_sort(device, dtype, lengths=[7000])


def test_descending_argsort_keeps_equal_keys_in_order(device):
    check_argsort(device, np.float16, descending=True, lengths=[7000])


def test_tensors_with_strides(device):
    torch = pytest.importorskip("torch")
    keys = torch.randn(7000, 2, device=device).bfloat16()
    out = torch.zeros_like(keys)
    kernels.sort(out[:, 0], keys[:, 1])
    assert torch.equal(out[:, 0], keys[:, 1].sort().values)
    assert not out[:, 1].any()


@pytest.mark.gpu
def test_inside_a_graph_of_torch():
    torch = pytest.importorskip("torch")
    keys, workspace = torch.zeros(99_999, device="cuda"), kernels.Workspace()
    order, sums = (torch.empty(len(keys), dtype=torch.int64, device="cuda") for _ in range(2))

    def step():
        kernels.argsort(order, keys, workspace=workspace)
        kernels.scan(sums, order, workspace=workspace)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for _ in range(2):
        keys.normal_()
        graph.replay()
        assert torch.equal(sums, keys.argsort(stable=True).cumsum(0))


@pytest.mark.parametrize(
    ("function", "out", "error", "message"),
    [
        (kernels.sort, np.zeros(300, np.float32), TypeError, "dtype of `keys`, float64, not float32"),
        (kernels.sort, np.zeros(3), ValueError, "`out` must have the input's length"),
        (kernels.argsort, np.zeros(300), TypeError, "`order` must hold integers"),
        (kernels.argsort, np.zeros(300, np.uint8), ValueError, "cannot hold the index 299"),
    ],
)
def test_bad_arguments(function, out, error, message):
    with pytest.raises(error, match=message):
        function(out, np.zeros(300))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_tile_fits_the_shared_memory_of_the_oldest_gpus(monkeypatch, dtype):
    monkeypatch.undo()
    sizes, lower = [], cuda_kernel.lower

    def noting(*args):
        sizes.append((source := lower(*args)).dynamic_shared_bytes)
        return source

    monkeypatch.setattr(cuda_kernel, "lower", noting)
    monkeypatch.setattr(target, "compile_ptx", lambda *_: "")
    monkeypatch.setattr(Launch, "_submit", lambda self, values, _: self.ptx(*values, capability=75))
    monkeypatch.setitem(kernels.sort.__wrapped__.__globals__, "sort_by_parts", onesweep.sort_by_tiles)
    kernels.argsort(np.empty(99, np.int32), np.zeros(99, dtype))
    assert 0 < max(sizes) <= 64 << 10
