"""Running out of memory gives smaller chunks or a clear error, and the next call works."""

import gc
import itertools
import math
import weakref

import imagecodecs
import numpy as np
import pytest
from image.peers import htj2k, part1
from image.samples import assert_close, host, picture
from image.slides import pyramid

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg import launch_config as jpeg_launch_config
from inbounds.image.codecs.jpeg2000 import launch_config
from inbounds.image.codecs.jpeg2000.chunk import Jpeg2000Chunk
from inbounds.runtime.backends.cuda import memory

PICTURES = [picture(seed, (128, 160, 3)) for seed in range(24)]
ENCODERS = htj2k, part1, imagecodecs.jpeg8_encode
FILES = [encode(pixels) for encode, pixels in zip(itertools.cycle(ENCODERS), PICTURES)]
DAMAGED = FILES[0][:-40] + b"\xff" * 38 + FILES[0][-2:]
MIXED = [*FILES[:7], DAMAGED, FILES[2][:2000], *FILES[7:]]


class Budget:
    """Stands in for `ib.empty` on one device, and counts the bytes that are alive."""

    def __init__(self, device):
        self.device, self.empty = ib.device(device), ib.empty
        self.limit, self.refused_call = math.inf, None
        self.held = self.peak = self.calls = self.refusals = 0

    def __call__(self, shape, dtype, device="cpu"):
        array = self.empty(shape, dtype, device)
        if ib.device(device) != self.device:
            return array
        self.calls, size = self.calls + 1, array.nbytes
        if self.held + size > self.limit or self.calls == self.refused_call:
            self.refusals += 1
            raise ib.OutOfMemoryError("the budget is spent")
        self.held += size
        self.peak = max(self.peak, self.held)
        weakref.finalize(array.base if self.device == "cpu" else array._allocation, self.give_back, size)
        return array

    def give_back(self, size):
        self.held -= size


@pytest.fixture
def budget(device, monkeypatch):
    """The collector is off: memory must come back without it."""
    monkeypatch.setattr(ib, "empty", Budget(device))
    gc.disable()
    yield ib.empty
    gc.enable()


def plain(result):
    """Something that can be compared, and holds no memory of the device's."""
    if isinstance(result, Exception):
        return str(result)
    if hasattr(result, "shape"):
        return host(result).tobytes()
    return result if result is None or isinstance(result, bytes) else [plain(each) for each in result]


def on(device):
    return [ib.to_device(pixels, device) for pixels in PICTURES]


SLIDE = pyramid([np.vstack(PICTURES)], 34712, htj2k, (128, 160))
JOBS = {
    "decode_batch": lambda device: image.decode_batch(MIXED[:9] + FILES[::3] * 2, device, "return"),
    "decode_tensor": lambda device: image.decode_tensor(MIXED, device, size=8, errors="return"),
    "read_regions": lambda device: image.open_tiff(SLIDE).read_region((0, 3, 3072, 9), 0, device),
    "encode htj2k": lambda device: image.encode_batch(on(device), "htj2k"),
    "encode jpeg": lambda device: image.encode_batch(ib.to_device(np.stack(PICTURES), device), "jpeg"),
    "transcode": lambda device: image.transcode_batch(MIXED, "htj2k", device, "return"),
}


@pytest.mark.parametrize("job", JOBS)
def test_smaller_chunks_give_the_same_results(device, budget, job):
    expected = plain(JOBS[job](device))
    ib.synchronize()
    budget.limit = budget.peak * 0.7
    assert plain(JOBS[job](device)) == expected
    assert budget.refusals


def test_any_allocation_may_fail_with_chunks_in_flight(device, budget, monkeypatch):
    for module in (launch_config, jpeg_launch_config):
        monkeypatch.setattr(module.config_for(device), "chunk_scratch", 800_000)
        monkeypatch.setattr(module.config_for(device), "chunks_in_flight", 3)
    image.decode_batch(MIXED, device, "return")  # A first call also allocates what later ones reuse.
    before = budget.calls
    expected, calls = plain(image.decode_batch(MIXED, device, "return")), budget.calls - before
    for call in range(calls):
        budget.refused_call = budget.calls + 1 + call
        assert plain(image.decode_batch(MIXED, device, "return")) == expected
    assert budget.refusals == calls > 12


def test_a_files_error_is_kept_if_memory_runs_out_while_it_is_collected(device, monkeypatch):
    monkeypatch.setattr(launch_config.config_for(device), "chunk_scratch", 1000)
    monkeypatch.setattr(launch_config.config_for(device), "chunks_in_flight", 3)
    files, collect, failures = [DAMAGED, *FILES[::3]], Jpeg2000Chunk.collect, [MemoryError()]
    expected = plain(image.decode_batch(files, device, "return"))

    def fail_once(chunk):
        if failures:
            raise failures.pop()
        collect(chunk)

    monkeypatch.setattr(Jpeg2000Chunk, "collect", fail_once)
    assert plain(image.decode_batch(files, device, "return")) == expected
    assert "code-block" in expected[0] and not failures


@pytest.mark.parametrize("job", ["decode_batch", "encode htj2k"])
def test_running_out_of_memory_empties_the_hosts_pool(device, budget, job):
    budget.empty(64 << 20, np.uint8)
    before = ib.memory_usage("cpu")
    budget.refused_call = 3
    JOBS[job](device)
    assert budget.refusals and ib.memory_usage("cpu").reserved - before.used < 64 << 20 < before.reserved


def test_an_allocation_may_fail_while_files_are_being_filled(device, budget, monkeypatch):
    monkeypatch.setattr(launch_config.config_for(device), "encoder_scratch", 2_000_000)
    monkeypatch.setattr(launch_config.config_for(device), "encoder_chunks", 2)
    pictures = on(device)
    before = budget.calls
    expected = image.encode_batch(pictures, "htj2k")
    calls = range(0, budget.calls - before, 5)
    for call in calls:
        budget.refused_call = budget.calls + 1 + call
        assert image.encode_batch(pictures, "htj2k") == expected
    assert budget.refusals == len(calls) > 3


@pytest.mark.parametrize("job", JOBS)
def test_the_error_holds_no_memory(device, budget, job):
    expected = plain(JOBS[job](device))
    ib.synchronize()
    before = budget.held
    budget.limit = before + 100_000
    with pytest.raises(ib.OutOfMemoryError, match="the budget is spent") as caught:
        JOBS[job](device)
    ib.synchronize()
    assert caught.value and budget.held == before
    budget.limit = math.inf
    assert plain(JOBS[job](device)) == expected


def test_the_error_says_what_did_not_fit(device, budget, tmp_path):
    (path := tmp_path / "large.jph").write_bytes(FILES[0])
    budget.limit = 100_000
    with pytest.raises(ib.OutOfMemoryError, match=r"large.jph, of shape \(128, 160, 3\), on its own"):
        image.decode(path, device)
    budget.limit = 1_000_000
    with pytest.raises(ib.OutOfMemoryError, match=r"file \d+ of the batch.* beside [\d,]+ bytes") as caught:
        image.decode_batch(FILES[:1] * 24, device, "return")
    assert_close(image.decode_batch(FILES[:1] * 8, device)[7], PICTURES[0], note=caught.value)


@pytest.mark.gpu
def test_the_driver_itself_refuses(monkeypatch):
    """Only this process's pool is limited, to 128 MiB. The images take 300."""
    pictures = [picture(seed, (512, 512, 3)) for seed in range(4)]
    files = [encode(pixels) for encode in ENCODERS for pixels in pictures[:2]] * 64
    expected = image.decode_tensor(files[:6], "cuda", size=8).numpy()
    refusals, release = [], memory.release
    monkeypatch.setattr(memory, "release", lambda gpu: (refusals.append(gpu), release(gpu)))
    with ib.settings.override(pool_max_bytes=128 << 20):
        tensor = image.decode_tensor(files, "cuda", size=8).numpy()
        assert refusals and abs(tensor.reshape(64, *expected.shape) - expected).max() < 0.01
        with pytest.raises(ib.OutOfMemoryError, match=r"beside .*POOL_MAX_BYTES is 134,217,728") as caught:
            image.decode_batch(files, "cuda")
        assert_close(image.decode_batch(files[:60], "cuda")[55], pictures[1], note=caught.value)
    ib.release_memory()
