"""Our launches in torch's CUDA graphs, and torch's tensors in ours."""

import gc
import weakref

import numpy as np
import pytest
from harness import copy_late, cuda_torch, out_of_bounds

import inbounds as ib

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return cuda_torch()


@pytest.mark.parametrize("earlier_launches", [0, 5])
def test_torch_captures_a_launch(torch, earlier_launches):
    @ib.kernel
    def add(out, a, items):
        i = ib.global_id()
        out[i] += a[i] + (0 if items is None else items[0][i])

    out, a, side = torch.zeros(8, device="cuda"), torch.zeros(8, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(earlier_launches):
            add.forall(8)(out, a, None)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        add.forall(8)(out, a * 2, None)
        add.forall(8)(out, a, [a])
        ib.copy(a, out)
    a.fill_(1)
    assert not out.any()
    graph.replay()
    graph.replay()
    assert out.tolist() == [20] * 8


def test_torchs_graph_keeps_our_array_and_reports_its_fault(torch):
    @ib.kernel
    def pick(out, source, where):
        out[0] = source[where[0]]

    out, where = torch.zeros(2, 1, dtype=torch.int32, device="cuda")
    source = ib.to_device(np.arange(10, 14, dtype=np.int32), "cuda")
    watch = weakref.ref(source)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        pick.forall(1)(out, source, where)
    del source
    ib.release_memory()
    for index in (4, 9):
        where.fill_(index)
        graph.replay()
        with out_of_bounds("source[where[0]]", index, (4,), match="replayed by a graph"):
            ib.synchronize()
        where.fill_(3)
        graph.replay()
        ib.synchronize()
        assert out.item() == 13
    del graph
    for _ in range(200):  # the driver lets go of a graph on a thread of its own
        gc.collect()
        ib.synchronize()
        if watch() is None:
            break
    assert watch() is None


def test_what_torchs_graph_cannot_hold_is_refused(torch):
    a, b = torch.zeros(2, 4, device="cuda")
    stream = ib.Stream()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(ib.CaptureError, match="copy to the host"):
            ib.copy(np.zeros(4, np.float32), a)
        with pytest.raises(ib.CaptureError, match="wait for an op"):
            copy_late.forall(4).op(b, a, 0).sync()
        with pytest.raises(ib.CaptureError, match="cannot go to another"), stream:
            copy_late.forall(4)(b, a, 0)
        b += 1
    graph.replay()
    assert b.tolist() == [1] * 4


def test_our_replay_follows_torchs_current_stream(torch):
    a, b = torch.zeros(2, 32, dtype=torch.int32, device="cuda")
    with ib.graph("cuda") as g:
        copy_late.forall(32)(b, a, 0)
    a.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        g.launch().sync()
        torch.cuda._sleep(50_000_000)
        a.fill_(4)
        g.launch().sync()
        assert b.tolist() == [4] * 32


def test_a_repeated_replay_is_refused_in_torchs_capture(torch):
    a, b = torch.zeros(2, 4, device="cuda")
    with ib.graph("cuda") as g:
        copy_late.forall(4)(b, a, 0)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        g.launch().sync()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        b += 1
        with pytest.raises(ib.CaptureError, match="wait for an op"):
            g.launch().sync()
    graph.replay()
    assert b.tolist() == [1] * 4
