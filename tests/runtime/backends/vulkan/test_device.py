"""What only the Vulkan runtime has. These run on any driver; INBOUNDS_TEST_GPU turns on all the rest."""

import dataclasses
import itertools
import os
import shutil
import struct
import threading
import time

import numpy as np
import pytest
from gpus import VULKAN
from harness import DELAY, fill_late, out_of_bounds, run_script
from spirv_tools import verify_spirv

import inbounds as ib
from inbounds.codegen.fast_path import vulkan_submitter as native
from inbounds.codegen.vulkan import probe as probe_shader
from inbounds.runtime.backends.vulkan import device, lanes, probe
from inbounds.runtime.backends.vulkan.queue import ENGINE_COPY_BYTES, encode_copy
from inbounds.runtime.device import registry

pytestmark = pytest.mark.vulkan


@pytest.fixture
def gpu():
    return registry.resolve(VULKAN)


@ib.kernel
def bump(out):
    out[ib.global_id()] += 1


def test_work_starts_without_a_wait():
    out, seen = ib.zeros(4, np.int32, VULKAN), ib.pinned(4, np.int32, VULKAN)
    seen[:] = 0
    for _ in range(100):
        bump.forall(4)(out)
    ib.copy(seen, out, wait=False)
    deadline = time.monotonic() + 60
    while seen[3] != 100 and time.monotonic() < deadline:
        time.sleep(0.001)
    assert seen[3] == 100


def test_launches_that_come_together_share_submissions(gpu):
    out, words = ib.zeros(4, np.int32, VULKAN), gpu.default_queue.lane.words
    for _ in range(3):
        bump.forall(4)(out), fill_late.forall(1)(out, 0, 0)
    ib.synchronize(VULKAN)
    before = words[native.SUBMISSIONS]
    fill_late.forall(4)(out, 0, 16 * DELAY)
    for _ in range(1000):
        bump.forall(4)(out)
    assert (out.numpy() == 1000).all() and words[native.SUBMISSIONS] - before < 100


def test_a_grid_beyond_the_devices_limit_takes_several_dispatches(gpu, monkeypatch):
    @ib.kernel
    def number(out):
        out[ib.block_id(1), ib.block_id(0)] = ib.grid_size(0) * ib.block_id(1) + ib.block_id(0)

    monkeypatch.setitem(gpu.physical.properties, "maxComputeWorkGroupCount", [3, 9, 9])
    out = ib.zeros((2, 8), np.int32, VULKAN)
    number[(8, 2), 1](out)
    assert out.numpy().ravel().tolist() == list(range(16))
    with out_of_bounds("out[ib.block_id(1), ib.block_id(0)]", 7, (2, 7)):
        number[(8, 2), 1](out[:, :7])
        ib.synchronize(VULKAN)


def test_more_arguments_than_push_constants_hold():
    @ib.kernel
    def add_up(out, numbers):
        out[0] += sum(numbers)

    out = ib.zeros(1, np.int64, VULKAN)
    for first in range(5):  # The later ones take the fast path.
        add_up.forall(1)(out, tuple(range(first, first + 40)))
    with ib.graph(VULKAN) as graph:
        add_up.forall(1)(out, (1,) * 40)
        add_up.forall(1)(out, (2,) * 40)
    graph.launch().sync()
    assert out.numpy()[0] == sum(sum(range(first, first + 40)) for first in range(5)) + 120


def test_large_copies_on_other_lanes_keep_their_streams_order(gpu, monkeypatch):
    """Where there is no copy engine, two more lanes stand in for the engines."""
    monkeypatch.setattr(gpu.lanes, "upload", gpu.lanes.upload or gpu.lanes.streams[0])
    monkeypatch.setattr(gpu.lanes, "download", gpu.lanes.download or gpu.lanes.streams[1])
    size, before = ENGINE_COPY_BYTES // 4, gpu.lanes.upload.queued
    array, *hosts = ib.empty(size, np.int32, VULKAN), *(ib.pinned(size, np.int32, VULKAN) for _ in range(4))
    hosts[0][:] = np.arange(size)
    for source, target in itertools.pairwise(hosts):
        ib.copy(array, hosts[-1], wait=False)  # The next upload must come after this one.
        ib.copy(array, source, wait=False)
        bump.forall(size)(array)
        ib.copy(target, array, wait=False)
    ib.synchronize(VULKAN)
    assert (hosts[3] == np.arange(size) + 3).all() and gpu.lanes.upload.queued >= before + 3


def test_a_stream_waits_for_more_lanes_than_one_submission_can():
    out, waiter = ib.zeros(1, np.int32, VULKAN), ib.Stream(VULKAN)
    fill_late.forall(1)(out, 0, DELAY)
    events = []
    for stream in [ib.Stream(VULKAN) for _ in range(40)]:
        with stream:
            bump.forall(1)(out)
            events.append(ib.Event(VULKAN).record())
    for event in events:
        waiter.wait(event)
    waiter.synchronize()
    assert all(event.done() for event in events) and out.numpy()[0] == 40


def test_threads_share_a_device():
    def work(number):
        with ib.Stream(VULKAN) if number % 2 else threading.Lock():
            for size in range(1, 60):
                array = ib.to_device(np.full(97 * size, number, np.int32), VULKAN)
                bump.forall(len(array))(array)
                wrong.extend([size] * bool((array.numpy() != number + 1).any()))
        finished.append(number)

    wrong, finished, threads = [], [], [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert not wrong and len(finished) == 4


def test_the_pool_keeps_to_its_limit_and_gives_memory_back():
    ib.release_memory()
    before = ib.memory_usage(VULKAN).reserved
    with ib.settings.override(pool_max_bytes=before + (100 << 20)):
        for size in range(60, 100, 10):
            assert ib.empty(size << 20, np.uint8, VULKAN).nbytes == size << 20
        with pytest.raises(ib.OutOfMemoryError, match="INBOUNDS_POOL_MAX_BYTES"):
            ib.empty(before + (101 << 20), np.uint8, VULKAN)
    ib.release_memory()
    assert ib.memory_usage(VULKAN).reserved <= before


def test_no_other_library_is_given_a_device_address():
    array = ib.to_device(np.arange(4), VULKAN)
    with pytest.raises(BufferError, match="no other library"):
        array.__dlpack__()
    assert not hasattr(array, "__cuda_array_interface__")


def test_the_torch_loader_refuses_the_device_by_name():
    loader = pytest.importorskip("inbounds.plugins.torch", exc_type=ImportError).ImageLoader
    with pytest.raises(ValueError, match="the loader runs on the CPU or on CUDA, not on vulkan"):
        loader([b"unread"], batch_size=1, size=8, device=VULKAN)


def test_a_driver_is_judged_by_its_results(gpu, monkeypatch):
    claimed = dataclasses.replace(gpu.target.properties, subgroup_size=32)
    monkeypatch.setattr(gpu.physical, "code_properties", lambda: claimed)
    monkeypatch.setattr(probe, "run", lambda *_: probe.Findings(finishes_loops=True, has_subgroups=False))
    assert gpu._try_driver().subgroup_size == 0
    monkeypatch.setattr(probe, "run", lambda *_: probe.Findings(finishes_loops=False, has_subgroups=True))
    monkeypatch.setattr(device, "VulkanDevice", lambda *_: gpu._try_driver())
    assert "ends long loops early" in device._open(0)


def test_a_trial_alone_never_vouches_for_subnormals_of_f32(gpu, monkeypatch):
    def keeps_them(queue, code, subgroup_size, cells):
        cells[:2] = cells[4:6] = 2, 3

    monkeypatch.setattr(probe, "_dispatch", keeps_them)
    claimed = dataclasses.replace(gpu.target.properties, preserves_denormals=())
    tried = probe.try_floats(gpu._service_queue, claimed)
    assert (tried.preserves_denormals, tried.keeps_denormals) == ((), (64,))


def test_a_lost_device_is_an_error_and_not_a_hang(gpu):
    ib.synchronize(VULKAN)
    gpu.lanes.state[native.STATUS] = -4
    try:
        with pytest.raises(ib.DeviceError, match="VK_ERROR_DEVICE_LOST"):
            ib.zeros(4, np.uint8, VULKAN).numpy()
    finally:
        gpu.lanes.state[native.STATUS] = 0
    assert not ib.zeros(4, np.uint8, VULKAN).numpy().any()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_is_refused_and_an_uncollected_fault_fails_the_process(tmp_path):
    source = f"""
        import os
        import inbounds as ib

        @ib.kernel
        def poke(out):
            out[out[0] + 4] = 1

        out = ib.zeros(4, ib.i32, "{VULKAN}")
        if not os.fork():
            for use in out.numpy, lambda: ib.zeros(4, ib.i32, "{VULKAN}"):
                try:
                    use()
                except ib.DeviceUnavailableError as error:
                    print(error, flush=True)
            os._exit(0)
        os.wait()
        poke.forall(1)(out)
    """
    with pytest.raises(AssertionError, match=r'(?s)(use "spawn".*){2}not been collected.*index 4 is out'):
        run_script(tmp_path, source)


needs_layer = pytest.mark.skipif(not ib.settings.vulkan_validation, reason="needs INBOUNDS_VULKAN_VALIDATION")


@needs_layer
def test_the_validation_layer_notices_a_missing_barrier(gpu):
    array, queue = ib.zeros(512, np.uint8, VULKAN), gpu.default_queue
    first = array._address
    there, back = (
        encode_copy(gpu, "copy", *ends, 256) for ends in [(first + 256, first), (first, first + 256)]
    )
    queue.enqueue(lanes.CALLS + queue.lane.barrier + there + back)
    with pytest.raises(ib.DeviceError, match=r"(?i)hazard"):
        queue.wait()


@pytest.mark.skipif(not shutil.which("spirv-val"), reason="needs spirv-val")
def test_spirv_val_takes_the_probe_and_refuses_a_broken_shader():
    verify_spirv(code := probe_shader.shader(64, has_subgroups=True))
    with pytest.raises(AssertionError, match="spirv-val"):
        verify_spirv(code[:12] + struct.pack("I", 2) + code[16:])  # The bound on the ids is too small.
