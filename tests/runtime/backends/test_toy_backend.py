"""A new back end needs one registry row, and no change to the rest of the runtime or to the library."""

import numpy as np
import pytest
from toy_backend import ToyBackend

import inbounds as ib
from inbounds import kernels
from inbounds.runtime.device import registry


@pytest.fixture(autouse=True)
def toy():
    registry.register(backend := ToyBackend())
    yield backend.only
    del registry.BACKENDS["toy"]
    registry.ACCELERATORS.remove(backend)


@ib.kernel
def gather(out, values, indices):
    i = ib.global_id()
    out[i] = values[indices[i]]


def arrays(*indices):
    values = ib.to_device(np.arange(10, 15, dtype=np.int32), "toy")
    return ib.zeros(len(indices), np.int32, "toy"), values, ib.to_device(np.array(indices), "toy")


def test_the_registry_finds_the_device_by_its_prefix():
    assert ib.device("toy") == ib.device("toy:0") == "toy:0"
    assert not ib.device_info("toy").features.host_memory
    assert ib.devices()[-1].name == "toy:0" != ib.device("auto")
    with pytest.raises(ib.DeviceUnavailableError):
        ib.device("toy:1")
    with pytest.raises(ValueError, match=r'"vulkan:N", "toy" or "toy:N"'):
        ib.device("toys")


def test_a_kernel_runs_and_takes_the_general_path_every_time(toy):
    for first in range(4):
        out, values, indices = arrays(first, 4, 2)
        gather.forall(3)(out, values, indices)
        assert isinstance(out, ib.DeviceArray) and toy.default_queue.work
        assert out.numpy().tolist() == [10 + first, 14, 12]
    with pytest.raises(ib.LaunchError, match=r"`out` is on cpu and `values` is on toy:0"):
        gather.forall(3)(np.zeros(3, np.int32), values, indices)


def test_a_fault_is_raised_once_by_the_next_wait():
    gather.forall(2)(*arrays(1, 7))
    with pytest.raises(ib.BoundsError, match=r"(?s)index 7 is out of bounds.*thread 1, toy:0"):
        ib.synchronize()
    ib.synchronize()


def test_copies_of_any_layout():
    values = np.arange(24, dtype=np.int16).reshape(4, 6)
    there, turned = ib.to_device(values, "toy"), ib.empty((6, 4), np.int16, "toy")
    ib.copy(turned, there.T)
    ib.copy(there[1:], there[:-1])
    ib.copy(there[:, ::5], np.full((4, 2), -1, np.int16))
    assert np.array_equal(turned.numpy(), values.T)
    assert np.array_equal(there[:, 1:5].numpy(), values[[0, 0, 1, 2], 1:5])
    assert (there[:, ::5].numpy() == -1).all()
    assert ib.memory_usage("toy").used == 2 * values.nbytes


def test_work_on_other_streams_is_ordered_by_its_memory_and_by_events():
    out, values, indices = arrays(3, 0)
    first, second = ib.Stream("toy"), ib.Stream("toy")
    with first:
        gather.forall(2)(out, values, indices)
        launched = ib.Event("toy").record()
    assert not launched.done()
    with second:
        assert out.numpy().tolist() == [13, 10]
    second.wait(launched)
    second.synchronize()
    assert launched.done()


def test_ragged_arguments_and_printing(capsys):
    @ib.kernel
    def show(items):
        for item in items:
            print(item[len(item) - 1])

    show.forall(1)(ib.pack([b"ab", b"c"], "toy"))
    show.forall(1)([ib.to_device(np.array([1, 2], np.uint8), "toy")])
    assert capsys.readouterr().out.split() == ["98", "99", "2"]


def test_a_graph_is_replayed_step_by_step():
    (out, values, indices), copy = arrays(3, 0), ib.zeros(2, np.int32, "toy")
    with ib.graph("toy") as graph:
        gather.forall(2)(out, values, indices)
        ib.copy(copy, out)
    assert not copy.numpy().any()
    graph.launch().sync()
    assert copy.numpy().tolist() == [13, 10]
    graph.launches[0].update(indices=ib.to_device(np.array([0, 9]), "toy"))
    with pytest.raises(ib.BoundsError, match="replayed by a graph"):
        graph.launch().sync()


def test_arrays_are_exchanged_with_the_devices_own_dlpack_code():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    out, values, indices = arrays(4)
    assert out.__dlpack_device__() == (12, 0) and not hasattr(out, "__cuda_array_interface__")
    gather.forall(1)(out, Foreign(values), indices)
    assert out.numpy().tolist() == [14]


def test_the_library_chooses_kernels_that_need_no_missing_feature(monkeypatch):
    monkeypatch.delitem(
        kernels.scan.__wrapped__.__globals__, "scan_by_tiles"
    )  # Its blocks wait for earlier ones.
    values = np.random.default_rng(0).integers(0, 99, 1000, np.int32)
    sums = ib.empty(len(values), np.int32, "toy")
    kernels.scan(sums, ib.to_device(values, "toy"))
    assert np.array_equal(sums.numpy(), values.cumsum())
