"""An array whose elements are not all in its owner's memory is refused wherever it is passed (trap 51)."""

import mmap
from multiprocessing import shared_memory

import numpy as np
import pytest
from harness import cuda_torch
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import inbounds as ib


@pytest.fixture
def torch(device):
    return cuda_torch() if device == "cuda" else pytest.importorskip("torch")


@ib.kernel(opt_level=0)
def move(out, source):
    i = ib.global_id()
    out[i] = source[i]


@ib.kernel(opt_level=0)
def move_first(out, sources):
    out[0] = sources[0][0]


@ib.kernel(opt_level=0)
def fill(piece):
    piece.store(1)


def assert_refused(bad, good, cause):
    """`good` is a sound array of 8 floats. It goes first, so that each launch has a fast path by then."""
    device = ib.array_info(good).device
    other = ib.zeros(8, np.float32, device)
    uses = {
        "`out`": lambda a: move.forall(8)(a, other),
        "`source`": lambda a: move.forall(8)(other, a),
        "`sources`.*item 1": lambda a: move_first.forall(1)(other, [other, a]),
        "`piece`": lambda a: fill.tiled(32)(ib.partition(a, 32)),
        "`out` of `move`": lambda a: move.forall(8).op(a, other).sync(),
        "item 0": lambda a: ib.pack([a], device),
    }
    copies = [lambda a: ib.copy(a, other), lambda a: ib.copy(other, a), lambda a: ib.to_device(a, "cpu")]
    for subject, use in [*uses.items(), *(("", use) for use in copies)]:
        with ib.settings.override(sync=False):  # which starts the learning afresh
            use(good), use(good)
            with pytest.raises(ib.LaunchError, match=f"{subject}.*{cause}"):
                use(bad)


@pytest.mark.parametrize(
    ("start", "step", "nbytes", "cause"),
    [
        (0, 1, 0, "storage has been freed"),
        (8, 1, 0, "storage has been freed"),
        (0, 1, 31, "bytes 0 to 32 of its storage, which has only 31"),
        (8, 1, 32, "outside its storage"),
        (1, 1, 32, "bytes 4 to 36 of its storage"),
        (0, 2, 56, "bytes 0 to 60 of its storage"),
    ],
)
@pytest.mark.parametrize("reader", ["native", "attributes"])
def test_a_tensor_whose_storage_was_shrunk(torch, device, start, step, nbytes, cause, reader, monkeypatch):
    if reader == "attributes":
        monkeypatch.setattr("inbounds.runtime.memory.dlpack.exchange_reader", lambda _: None)
    bad, good = (torch.zeros(16, device=device)[start::step][:8] for _ in range(2))
    bad.untyped_storage().resize_(nbytes)
    good.untyped_storage().resize_(4 * (start + 7 * step + 1))
    assert_refused(bad, good, cause)


def test_a_freed_tensor_works_once_it_has_memory_again(torch, device):
    weights, ones = torch.nn.Parameter(torch.zeros(8, device=device)), torch.ones(8, device=device)
    for _ in range(4):
        weights.untyped_storage().resize_(0)
        with pytest.raises(ib.LaunchError, match="freed"):
            move.forall(8)(weights, ones)
        move.forall(0)(weights[:0], ones)
        weights.untyped_storage().resize_(32)
        move.forall(8)(weights, ones)
        assert weights.tolist() == [1] * 8


@pytest.mark.filterwarnings("error")
def test_tensors_that_have_no_memory(torch, device):
    from torch._subclasses import FakeTensorMode

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            raise NotImplementedError

    good = torch.zeros(8, device=device)
    for bad in (
        FakeTensorMode().from_tensor(good),
        torch.Tensor._make_wrapper_subclass(Wrapper, (8,), device=device),
        torch._efficientzerotensor(16, device=device)[8:],
        good.to("meta"),
    ):
        assert_refused(bad, good, "(no|any) memory")

    def transformed(bad):
        assert_refused(bad, good, "(no|any) memory")
        return bad.sum()

    torch.vmap(transformed)(torch.zeros(2, 8, device=device))
    torch.func.functionalize(transformed)(good)
    with pytest.raises(ib.LaunchError, match="no memory"):
        torch.func.grad(lambda bad: move.forall(8)(good, bad))(good)


def test_a_negated_view(torch, device):
    numbers = torch.zeros(8, dtype=torch.complex64, device=device)
    assert_refused(numbers.conj().imag, numbers.imag, "resolve_neg")


def test_a_subclass_with_memory_is_used_in_place(torch, device):
    class Tagged(torch.Tensor):
        pass

    out = torch.zeros(8, device=device)
    move.forall(8)(out.as_subclass(Tagged), torch.ones(8, device=device))
    assert out.tolist() == [1] * 8


def test_a_broadcast_whose_size_would_wrap(torch, device):
    @ib.kernel(opt_level=0)
    def measure(out, a):
        out[0] = a.size

    out, one = torch.zeros(1, dtype=torch.int64, device=device), torch.zeros(1, device=device)
    for _ in range(3):
        measure.forall(1)(out, one.expand(1 << 20, 1 << 20, 1 << 19))
    assert out.item() == 1 << 59
    with pytest.raises(ib.LaunchError, match=r"over 2\*\*63"):
        measure.forall(1)(out, one.expand(1 << 21, 1 << 21, 1 << 20))


OWNERS = {
    "array": lambda: np.zeros(16, np.float32),
    "transposed array": lambda: np.zeros((2, 2, 4), np.float32).transpose(1, 0, 2).copy("K")[0, 0],
    "ours": lambda: ib.to_device(np.zeros(16, np.float32), "cpu"),
    "bytearray": lambda: np.frombuffer(bytearray(64), np.float32, 1),
    "mmap": lambda: np.ndarray(1, np.float32, mmap.mmap(-1, 64)),
    "memoryview": lambda: np.asarray(memoryview(np.zeros(16, np.float32)[:1])),
    "DLPack": lambda: np.from_dlpack(np.zeros(16, np.float32)),
    "tensor": lambda: pytest.importorskip("torch").zeros(16)[:1].numpy(),
}


@pytest.mark.parametrize("owner", OWNERS)
def test_a_view_may_reach_all_of_its_bases_memory_and_no_more(owner):
    whole = as_strided(OWNERS[owner](), (16,), (4,))
    if not whole.flags.writeable:
        pytest.skip("this NumPy imports DLPack as read-only")
    assert_refused(as_strided(whole[9:], (8,)), whole[8:], "bytes 36 to 68 of .*, which has only 64")
    assert_refused(as_strided(whole[6:], (8,), (-4,)), whole[7::-1], "bytes -4 to 28 of")
    assert_refused(memoryview(as_strided(whole[9:], (8,))), memoryview(whole[8:]), "bytes 36 to 68")


def test_sliding_windows_are_read():
    out = np.zeros(8, np.float32)
    move.forall(8)(out, sliding_window_view(np.arange(10, dtype=np.float32), 3)[:, 2])
    assert out.tolist() == list(range(2, 10))


def closed_map():
    mapped = mmap.mmap(-1, 32)
    return np.ndarray(8, np.float32, mapped), mapped.close, "`mmap` has been closed"


def closed_shared_memory():
    shared = shared_memory.SharedMemory(create=True, size=32)
    shared.unlink()
    return np.ndarray(8, np.float32, shared.buf), shared.close, "has been closed"


def cleared_bytearray():
    data = bytearray(32)
    return np.ndarray(8, np.float32, data), data.clear, "its buffer has been freed"


def shrunk_base():
    base = np.zeros(8, np.float32)
    return base[:], lambda: base.resize(4, refcheck=False), "its base"


def moved_tensor():
    tensor = pytest.importorskip("torch").zeros(8)
    return tensor.numpy(), tensor.share_memory_, "outside its tensor's storage"


def freed_tensor():
    tensor = pytest.importorskip("torch").zeros(8)
    return ib.to_device(tensor, "cpu"), lambda: tensor.untyped_storage().resize_(0), "storage has been freed"


@pytest.mark.parametrize(
    "make", [closed_map, closed_shared_memory, cleared_bytearray, shrunk_base, moved_tensor, freed_tensor]
)
def test_a_view_that_outlives_its_memory(make):
    (bad, lose, cause), (good, _keep, _) = make(), make()
    later = move.forall(8).op(bad, good)
    graphs = []
    for step in (lambda: move.forall(8)(good, bad), lambda: ib.copy(bad, good)):
        with ib.graph("cpu") as graph:
            step()
        graphs.append(graph.launch())
        graphs[-1].sync()
    lose()
    assert_refused(bad, good, cause)
    for op in later, *graphs:
        with pytest.raises(ib.LaunchError, match=cause):
            op.sync()


def test_a_replay_after_a_storage_was_freed(torch, device):
    out, source = torch.zeros(8, device=device), torch.ones(8, device=device)
    with ib.graph(device) as graph:
        move.forall(8)(out, source)
    for _ in range(3):
        graph.launch().sync()
    source.untyped_storage().resize_(0)
    with pytest.raises(ib.LaunchError, match="resized"):
        graph.launch().sync()
    with pytest.raises(ib.LaunchError, match=r"`source`.*freed"):
        graph.launches[0].update(out=out)


def test_the_library_and_the_codec(torch, device):
    freed = torch.zeros(8, 8, dtype=torch.uint8, device=device)
    file = ib.image.encode(np.zeros((8, 8), np.uint8), "jpeg")
    first, second = freed[:2]
    freed.untyped_storage().resize_(0)
    for use in (
        lambda: ib.kernels.sort(first, second),
        lambda: ib.image.encode(freed, "jpeg"),
        lambda: ib.image.decode(file, device, out=freed),
    ):
        with pytest.raises(ib.LaunchError, match="freed"):
            use()


@pytest.mark.gpu
def test_a_cupy_view_past_its_allocation():
    cupy = pytest.importorskip("cupy")
    good = cupy.asarray(np.zeros(128, np.float32))
    bad = cupy.ndarray((8,), np.float32, good.data + (good.data.mem.size - 16))
    assert_refused(bad, good[-8:], "of its allocation")
    borrowed = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(good.data.ptr, 0, good), 0)
    move.forall(8)(cupy.ndarray((8,), np.float32, borrowed), ib.to_device(np.ones(8, np.float32), "cuda"))
    assert good.get().sum() == 8
