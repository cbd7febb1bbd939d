"""What a process's first decode loads, and what it does early on other threads."""

import threading

import pytest
from harness import run_script
from image.peers import htj2k
from image.samples import picture

import inbounds as ib
from inbounds import image
from inbounds.batching import background
from inbounds.image.codecs.jpeg2000 import launch_config, precompile
from inbounds.runtime.launch.kernel import Launch

HOST_KERNELS = "parse_codestream_headers", "plan"


@pytest.mark.parametrize(
    ("sample", "codec"),
    [
        ("jpeg-baseline-420.jpg", "jpeg"),
        ("htj2k-rgb8-lossless.j2c", "jpeg2000"),
        ("png-rgb8.png", "png"),
        ("jpegls-rgb8.jls", "jpegls"),
    ],
)
def test_decoding_loads_only_the_codec_of_its_files(tmp_path, sample, codec):
    script = f"""
        import sys
        from importlib import resources
        from inbounds import image
        data = resources.files("inbounds.image").joinpath("samples", {sample!r}).read_bytes()
        image.decode_batch([b"<html>", data, b""], errors="return")
        image.info(data)
        print(*sys.modules)
    """
    loaded = {
        tuple(name.split(".")[2:4])
        for name in run_script(tmp_path, script).stdout.split()
        if name.startswith("inbounds.image.")
    }
    shared = {("codecs", "raster"), ("codecs", "bands")}
    assert {name for name in loaded if name[0] == "codecs"} - shared == {("codecs",), ("codecs", codec)}
    assert not loaded & {("containers",), ("encoding",), ("transcoding",)}


def test_public_names_are_listed_before_they_are_loaded(tmp_path):
    script = """
        import inbounds as ib
        print(*set(ib.__all__) - set(dir(ib)), *set(ib.image.__all__) - set(dir(ib.image)))
    """
    assert run_script(tmp_path, script).stdout.split() == []


def test_a_batch_imports_nothing_that_one_file_does_not(tmp_path):
    """No lock would keep a fork out of such an import."""
    (path := tmp_path / "file").write_bytes(htj2k(picture(0, (70, 70, 3))))
    script = f"""
        import sys
        from inbounds import image
        image.decode({str(path)!r})
        before = set(sys.modules)
        image.decode_batch([{str(path)!r}] * 2)
        print(*set(sys.modules) - before)
    """
    assert run_script(tmp_path, script).stdout.split() == []


def test_a_fork_waits_for_another_threads_first_use_of_a_name(tmp_path):
    script = """
        import os, sys, threading, time
        from inbounds import image

        class Slow:
            def find_spec(self, name, *_):
                if name == "inbounds.image.encoding":
                    has_begun.set()
                    time.sleep(0.2)

        has_begun = threading.Event()
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=lambda: image.encode).start()
        has_begun.wait()
        if os.fork() == 0:
            os._exit(hasattr(sys.modules.get("inbounds.image.encoding"), "encode_batch"))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(tmp_path, script).stdout.split() == ["1"]


def test_a_fork_does_not_hold_a_lock_that_the_awaited_import_needs(tmp_path):
    script = """
        import contextlib, faulthandler, os, sys, threading, time
        from inbounds import image
        import logging

        class Slow:
            def find_spec(self, name, *_):
                if name == "tifffile":
                    has_begun.set()
                    time.sleep(0.2)
                    logging.getLogger(name)

        def work():
            with contextlib.suppress(image.DecodeError):
                image.open_tiff(b"")

        faulthandler.dump_traceback_later(30, exit=True)
        has_begun = threading.Event()
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=work).start()
        has_begun.wait()
        if os.fork() == 0:
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    result = run_script(tmp_path, script)
    assert result.stdout.split() == ["7"] and "Exception ignored" not in result.stderr


@pytest.mark.parametrize(
    "config", [launch_config.CPU_CONFIG, launch_config.GPU_CONFIG], ids=["serial", "warp"]
)
@pytest.mark.parametrize(
    ("shape", "bits", "reversible"), [((70, 70, 3), 8, True), ((70, 70, 3), 8, False), ((70, 70), 16, True)]
)
def test_precompiling_has_the_signatures_of_the_launches(monkeypatch, config, shape, bits, reversible):
    signatures, submit = {True: set(), False: set()}, Launch._submit

    def note(launch, values, origin):
        kernel = launch._kernel
        if kernel._name in HOST_KERNELS:
            submit(launch, values, origin)
        if ".jpeg2000." in kernel.__module__:
            signatures[0 in launch._domain].add((kernel, kernel._snapshot(values).specs, launch._geometry))

    monkeypatch.setattr(Launch, "_submit", note)
    monkeypatch.setattr(launch_config, "CPU_CONFIG", config)
    monkeypatch.setattr(precompile, "_pending", set(HOST_KERNELS))
    with ib.settings.override(sync=True):  # which leaves no fast path round `_submit`
        image.decode(htj2k(picture(0, shape, bits), reversible))
    assert len(signatures[True]) >= 5
    assert signatures[True] == signatures[False]


@pytest.mark.asks_for_cuda
def test_an_error_in_the_background_is_left_for_the_caller_to_meet(monkeypatch):
    threads, unhandled = [], []

    def work():
        threads.append(threading.current_thread())
        ib.Event("cuda:99")

    monkeypatch.setattr(threading, "excepthook", unhandled.append)
    background.start(work)()
    assert threads != [threading.current_thread()] and not threads[0].is_alive()
    assert not unhandled
