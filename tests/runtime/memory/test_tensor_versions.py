"""A write to a torch tensor increments its version, so autograd never uses a saved value that has changed."""

import numpy as np
import pytest
from harness import cuda_torch

import inbounds as ib


@pytest.fixture
def torch(device):
    return cuda_torch() if device == "cuda" else pytest.importorskip("torch")


@ib.kernel(opt_level=0)
def move(out, source):
    i = ib.global_id()
    out[i] = source[i]


@ib.kernel(opt_level=0)
def move_first(outs, sources):
    outs[0][0] = sources[0][0]


@ib.kernel(opt_level=0)
def move_tile(out, source):
    out.store(source[0])


@ib.kernel(opt_level=0)
def count(pair):
    ib.atomic_add(pair[0], 0, pair[1][0])


WRITES = {
    "launch": lambda out, x: move.forall(8)(out, x),
    "view": lambda out, x: move.forall(4)(out[::2], x),
    "list": lambda out, x: move_first.forall(1)([out], [x]),
    "partition": lambda out, x: move_tile.tiled(32)(ib.partition(out, 32), x),
    "atomic in a tuple": lambda out, x: count.forall(1)((out, x)),
    "op": lambda out, x: move.forall(8).op(out, x).sync(),
    "copy": ib.copy,
    "strided copy": lambda out, x: ib.copy(out[::2], x[:4]),
    "copy from the host": lambda out, x: ib.copy(out, ib.to_device(x, "cpu")),
    "to_device": lambda out, x: move.forall(8)(ib.to_device(out, out.device), x),
    "library": lambda out, x: ib.kernels.softmax(out[None], x[None]),
}


@pytest.mark.parametrize("write", WRITES)
def test_autograd_notices_what_is_written_and_only_that(torch, device, write):
    weights = torch.ones(8, device=device, requires_grad=True)
    out, source = torch.zeros(8, device=device), torch.ones(8, device=device)
    with ib.settings.override(sync=False):  # so that the first turns have no fast path, and the last do
        for _ in range(4):
            of_out, of_source = (weights * out).sum(), (weights * source).sum()
            WRITES[write](out, source)
            of_source.backward()
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                of_out.backward()


def test_what_does_not_run_changes_no_version(torch, device):
    out, source = torch.zeros(8, device=device), torch.ones(8, device=device)
    for _ in range(3):
        move.forall(8)(out, source)
    before = out._version
    move.forall(0)(out, source)
    move.forall(8).op(out, source)
    move.forall(8).explain(out, source)
    with pytest.raises(ib.LaunchError):
        move.forall(8)(out[:1].expand(8), source)
    with ib.graph(device):
        move.forall(8)(out, source)
    assert out._version == before == 3


def test_a_launch_that_faults_has_written(torch, device):
    out, source = torch.zeros(8, device=device), torch.ones(4, device=device)
    for turn in range(1, 5):
        with pytest.raises(ib.BoundsError):
            move.forall(8)(out, source)
            ib.synchronize()
        assert out._version == turn


def test_each_replay_counts(torch, device):
    launched, copied, updated, source = (torch.zeros(8, device=device) for _ in range(4))
    with ib.graph(device) as graph:
        move.forall(8)(launched, source)
        ib.copy(copied, source)
    for _ in range(3):
        graph.launch().sync()
    graph.launches[0].update(out=updated)
    graph.launch().sync()
    assert [each._version for each in (launched, copied, updated, source)] == [3, 4, 1, 0]


def test_tuning_leaves_versions_alone(torch, device):
    @ib.autotune(threads=(4, 8))
    def tuned(out, source, threads):
        move[8 // threads, threads](out, source)

    out, source = torch.zeros(8, device=device), torch.ones(8, device=device)
    tuned.trials(out, source)
    assert (out._version, source._version) == (0, 0)
    tuned(out, source)
    assert (out._version, source._version) == (1, 0)


def test_inference_tensors_have_no_version(torch, device):
    plain, ones = torch.zeros(8, device=device), torch.ones(8, device=device)
    with torch.inference_mode():
        out = torch.zeros(8, device=device)
        move.forall(8)(plain, out)
    for _ in range(3):
        move.forall(8)(out, ones)
    assert (out.tolist(), plain._version) == ([1] * 8, 1)


def test_a_numpy_view_of_a_tensor():
    out = pytest.importorskip("torch").zeros(8)
    for turn in range(1, 5):
        move.forall(4)(out.numpy()[4:], np.ones(4, np.float32))
        move.forall(4)(np.ones(4, np.float32), out.numpy()[4:])
        assert out._version == turn


@pytest.mark.gpu
def test_host_tensors_that_the_fallback_copies_back():
    torch = cuda_torch()
    alone, listed, source = torch.zeros(8), torch.zeros(8), torch.ones(8, device="cuda")
    with ib.settings.override(host_fallback=True):
        move.forall(8)(alone, source)
        move_first.forall(1)([listed], [source])
    assert (alone._version, listed._version, source._version) == (1, 1, 0)
