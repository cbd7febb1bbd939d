"""Progressive files give the same pixels and errors whether the GPU or the host locates their blocks."""

import shutil
import subprocess

import numpy as np
import pytest
from gpus import GPU
from image import jpegs
from image.jpegs import assert_as_libjpeg, libjpeg, pillow
from image.samples import assert_close, host, picture

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg import launch_config
from inbounds.image.codecs.jpeg.descriptors import SERIAL_ON_HOST
from inbounds.image.codecs.jpeg.waves import choose_for_host
from inbounds.image.core.batch import parse_headers

NOISE = np.random.default_rng(0).integers(0, 256, (256, 300, 3), np.uint8)
SCRIPTS = (
    "0: 0-0,0,0; 1: 0-0,0,0; 2: 0-0,0,0; 0: 1-8,0,0; 0: 9-63,0,0; 1: 1-63,0,0; 2: 1-63,0,0;",
    "0,1: 0-0,0,2; 2: 0-0,0,0; 0: 1-1,0,3; 0: 2-63,0,3; 0: 1-20,3,2; 0: 21-63,3,2; 0: 1-63,2,1; 1: 0-0,2,1;"
    "0: 0-0,2,1; 0,1: 0-0,1,0; 1: 1-62,0,0; 1: 63-63,0,1; 1: 63-63,1,0; 2: 1-63,0,0;"
    "0: 1-5,1,0; 0: 6-63,1,0;",
)


@pytest.fixture(params=["cpu", GPU])
def gpu_config(request, monkeypatch):
    monkeypatch.setattr(launch_config, "CPU_CONFIG", launch_config.GPU_CONFIG)
    return request.param


@pytest.fixture(params=["on the GPU", "on the host"])
def device(request, gpu_config):
    with jpegs.locating(on_host=request.param == "on the host"):
        yield gpu_config


def on_host(files, device):
    (decoder,) = parse_headers(files, device, image.Limits()).decoders
    return (decoder.header_infos["variants"] & SERIAL_ON_HOST != 0).tolist()


def test_any_sampling_quality_and_restarts(device):
    rng, files = np.random.default_rng(0), []
    for seed in range(24):
        options = {"quality": int(rng.choice([5, 50, 90, 100])), "subsampling": seed % 3}
        options["restart_marker_blocks"] = int(rng.choice([0, 0, 1, 5]))
        files.append(pillow(picture(seed, (*rng.integers(8, 100, 2), 3)), progressive=True, **options))
    assert_as_libjpeg(files, device)
    assert_as_libjpeg(files[::3], device, reduce=3)


def test_first_scans_of_many_groups_and_launches(device, monkeypatch):
    """Noise has almost no EOB at which a wrong guess could synchronise, and a flat image has long runs."""
    monkeypatch.setattr(launch_config.GPU_CONFIG, "max_chained_groups", 12)
    flat = np.full((1200, 1600, 3), 200, np.uint8)
    flat[:16, :40], flat[700:740, 500:800] = NOISE[:16, :40], NOISE[:40]
    sources = (picture(3, (700, 900, 3)), 98), (NOISE, 100), (flat, 90)
    assert_as_libjpeg([pillow(each, progressive=True, quality=q) for each, q in sources], device)


@pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs libjpeg-turbo's jpegtran")
def test_other_scan_scripts(device, tmp_path):
    source, files = pillow(picture(1, (150, 170, 3)), quality=95), []
    for script in SCRIPTS:
        (tmp_path / "scans").write_text(script)
        for restart in "0", "7B":
            command = ["jpegtran", "-scans", tmp_path / "scans", "-restart", restart]
            files.append(subprocess.check_output(command, input=source))
    assert_as_libjpeg(files, device)


def test_regions(device):
    data = pillow(picture(2, (90, 120, 3)), progressive=True, restart_marker_blocks=4)
    regions = [(0, 0, 9, 9), (33, 50, 70, 101), (80, 100, 90, 120)]
    for (y0, x0, y1, x1), pixels in zip(
        regions, image.decode_batch([data] * 3, device, regions=regions), strict=True
    ):
        assert_close(pixels, libjpeg(data)[y0:y1, x0:x1])


@pytest.mark.parametrize("partial", [False, True])
def test_damaged_files_give_what_the_cpu_gives(device, partial, monkeypatch):
    rng, files = np.random.default_rng(1), []
    for restart in 0, 3:
        data = pillow(picture(4, (40, 48, 3)), progressive=True, quality=90, restart_marker_blocks=restart)
        for at in rng.integers(data.index(b"\xff\xda"), len(data), 60).tolist():
            files += [data[:at], data[:at] + rng.bytes(1) + data[at + 1 :], data[:at] + data[at + 9 :]]
    results = image.decode_batch(files, device, "return", partial=partial)
    monkeypatch.setattr(launch_config, "CPU_CONFIG", launch_config.JpegSerialConfig())
    expected = image.decode_batch(files, "cpu", "return", partial=partial)
    for result, other in zip(results, expected, strict=True):
        is_error = isinstance(other, image.DecodeError)
        assert str(result) == str(other) if is_error else np.array_equal(host(result), other)
    assert sum(isinstance(each, np.ndarray) for each in expected) > (300 if partial else 10)


def test_a_batch_is_shared_and_the_host_takes_the_longest_scans(gpu_config):
    files = [pillow(picture(0, (side, side, 3)), progressive=side > 8) for side in range(8, 208, 4)]
    with ib.settings.override(cpu_threads=2):
        chosen = on_host(files, gpu_config)
        assert not any(chosen[:10]) and all(chosen[-2:])
        assert on_host(files[5:6], gpu_config) == [True]
        assert_as_libjpeg(files, gpu_config)


def test_no_gpu_thread_gets_a_scan_that_could_meet_the_watchdog(gpu_config):
    """However many files there are, a long refinement scan goes to the host, unless restarts divide it."""
    pixels = np.zeros((3000, 3000), np.uint8)
    whole, divided = (pillow(pixels, progressive=True, restart_marker_rows=rows) for rows in (0, 1))
    with ib.settings.override(cpu_threads=1):
        assert on_host([whole, divided] * 300, gpu_config) == [True, False] * 300


def test_more_threads_take_more_files():
    sizes, counts = np.arange(20_000, 60_000, 100), []
    for threads in 1, 4, 16:
        with ib.settings.override(cpu_threads=threads):
            chosen = choose_for_host(sizes, sizes, np.zeros(len(sizes), bool), 1 << 30)
        assert sorted(chosen) == list(range(len(sizes) - len(chosen), len(sizes)))
        counts.append(len(chosen))
    assert 0 < counts[0] < counts[1] < counts[2] < len(sizes)
