"""`ib.Files` gives what Python's own calls give, through native threads and without them."""

import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest

import inbounds as ib
from inbounds.runtime.files import batch, parallel

CONTENTS = [np.random.default_rng(n).bytes(n * n * 7) for n in range(40)]
needs_native = pytest.mark.skipif(not parallel.IS_AVAILABLE, reason="needs Linux")


@pytest.fixture(params=["serial", pytest.param("native", marks=needs_native)])
def reader(request, monkeypatch):
    monkeypatch.setattr(parallel, "IS_AVAILABLE", request.param == "native")
    monkeypatch.setattr(batch, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(parallel, "_ITEMS_PER_WORKER", 1)
    with ib.settings.override(cpu_threads=4):
        yield


@pytest.fixture
def paths(tmp_path):
    names = [os.fsdecode(b"\xff \n%d" % n) if n % 2 else f"é{n}" for n in range(len(CONTENTS))]
    for name, data in zip(names, CONTENTS, strict=True):
        (tmp_path / name).write_bytes(data)
    return [tmp_path / name for name in names]


def contents(result):
    ranges, errors = result
    assert not errors.any()
    return list(map(bytes, ranges))


def run(script, paths):
    preamble = (
        "import os, sys, numpy as np, inbounds as ib\nib.settings.cpu_threads = 4\npaths = sys.argv[1:]\n"
    )
    subprocess.run([sys.executable, "-c", preamble + script, *paths], check=True, timeout=120)


def test_whole_files_heads_and_versions(reader, paths):
    files = ib.Files([str(paths[0]), os.fsencode(paths[1]), *paths[2:]])
    assert files.names == tuple(map(str, paths)) and not files.errors.any()
    assert files.versions.tolist() == [[s.st_size, s.st_mtime_ns, s.st_ino] for s in map(os.stat, paths)]
    assert contents(files.read()) == contents(ib.Files(paths, files.versions).read()) == CONTENTS
    assert contents(files.read(lengths=100)) == [each[:100] for each in CONTENTS]
    assert contents(files.read([])) == contents(ib.Files([]).read()) == []


@pytest.mark.parametrize("by_descriptor", [False, True])
def test_ranges_in_any_order_are_clipped_to_their_files(reader, paths, by_descriptor):
    random = np.random.default_rng(0)
    indices = random.integers(0, 40, 300).repeat(3)
    lengths = random.integers(0, 3000, (300, 3))
    offsets = (random.integers(0, 4000, (300, 1)) + lengths.cumsum(1) - lengths).ravel()  # Each three touch.
    offsets[5], lengths[7] = 2**63 - 1, 2**63 - 1
    ranges = zip(indices.tolist(), offsets.tolist(), lengths.ravel().tolist(), strict=True)
    opened = [open(path, "rb") for path in paths] * by_descriptor  # noqa: SIM115
    files = ib.Files([each.fileno() for each in opened] or paths)
    assert contents(files.read(indices, offsets, lengths.ravel())) == [
        CONTENTS[i][o:][:n] for i, o, n in ranges
    ]
    for file, data in zip(opened, CONTENTS, strict=False):
        with file:
            assert file.read() == data


def test_it_writes_only_the_ranges_of_the_caller_s_array(reader, paths):
    out = np.full((20, 1501), 0x5555, np.uint16)
    assert not ib.Files(paths[:19:-1]).read_into(out, np.arange(20) * 3002, None, 1, 2000).any()
    assert [row.tobytes() for row in out] == [each[1:2001] + b"U" * 1002 for each in CONTENTS[:19:-1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"starts": 91}, "range 0, 10 bytes at 91, is outside 100 bytes"),
        ({"starts": 2**63 - 1}, "is outside"),
        ({"starts": -1}, "starts must be from 0"),
        ({"starts": np.uint64(2**64 - 1)}, "starts must be from 0"),
        ({"starts": [0, 1]}, "each of 10 items"),
        ({"offsets": -1}, "offsets must be from 0"),
        ({"lengths": 1.5}, "lengths must be integers"),
        ({"indices": [10]}, "no file 10 among 10"),
        ({"indices": [-1]}, "indices must be from 0"),
        ({"out": bytes(100)}, "read-only"),
        ({"out": np.zeros(200, np.uint8)[::2]}, "contiguous"),
    ],
)
def test_a_wrong_request_reads_nothing(paths, changes, message):
    arguments = {"out": np.zeros(100, np.uint8), "starts": 0, "lengths": 10, **changes}
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        ib.Files(paths[30:]).read_into(**arguments)
    assert not any(arguments["out"])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_each_bad_file_has_its_errno(reader, paths, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    bad = {
        tmp_path / "absent": errno.ENOENT,
        "": errno.ENOENT,
        paths[0] / "below": errno.ENOTDIR,
        "x" * 5000: errno.ENAMETOOLONG,
        tmp_path: errno.EISDIR,
        tmp_path / "pipe": errno.ESPIPE,
        os.devnull: errno.ESPIPE,
    }
    files = ib.Files([*bad, *paths])
    ranges, errors = files.read()
    assert files.errors.tolist() == errors.tolist() == [*bad.values()] + [0] * len(paths)
    assert list(map(bytes, ranges)) == [b""] * len(bad) + CONTENTS
    with pytest.raises(ValueError, match="null byte"):
        ib.Files([*paths, "a\0b"])
    with pytest.raises(TypeError, match="a list of paths"):
        ib.Files("folder")
    with pytest.raises(TypeError, match="only paths, or only descriptors of type int, not int and str"):
        ib.Files(["a", 0])
    with pytest.raises(TypeError, match=r"pass the paths, or `files.read\(\)\[0\]`"):
        ib.image.decode_batch(ib.Files(paths))
    with pytest.raises(TypeError, match="a path or a file opened in binary mode, not Files"):
        ib.image.decode(ib.Files(paths))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_file_that_has_changed_gives_no_bytes(reader, paths):
    files, times = ib.Files(paths), paths[23].stat()
    os.truncate(paths[20], 5)
    paths[21].write_bytes(CONTENTS[21] + b"!")
    os.utime(paths[22], ns=(0, paths[22].stat().st_mtime_ns + 10**10))
    paths[23].with_name("copy").write_bytes(CONTENTS[23])
    os.utime(paths[23].with_name("copy").replace(paths[23]), ns=(0, times.st_mtime_ns))
    for path, make in zip(paths[24:], (lambda path: None, os.mkdir, os.mkfifo), strict=False):
        path.unlink()
        make(path)
    ranges, errors = files.read()
    assert errors.tolist() == [errno.ESTALE * (20 <= n < 27) for n in range(40)]
    assert list(map(bytes, ranges)) == [*CONTENTS[:20], *[b""] * 7, *CONTENTS[27:]]


def test_a_long_read_goes_on_in_rounds_until_it_is_cancelled(reader, paths, monkeypatch):
    monkeypatch.setattr(parallel, "_FIRST_ROUND_NANOSECONDS", 0)
    monkeypatch.setattr(parallel, "_ROUND_NANOSECONDS", 0)
    files, stop = ib.Files(paths), threading.Event()
    with ib.cancel_on(stop):
        assert contents(files.read()) == CONTENTS
        answers = iter([False, True])
        stop.is_set = lambda: next(answers)
        out = np.zeros(files.sizes.sum(), np.uint8)
        with pytest.raises(CancelledError):
            files.read_into(out, files.sizes.cumsum() - files.sizes)
    assert not out[-1000:].any()


@needs_native
def test_slow_reads_leave_the_kernels_workers_until_one_is_quick(paths, monkeypatch):
    files, pools, real = ib.Files(paths), [], parallel._run_round
    monkeypatch.setattr(parallel, "_was_slow", {})
    monkeypatch.setattr(parallel, "_run_round", lambda *args: (pools.append(args[1].name), real(*args)))
    for allowed in (0, 10**12, 10**12):
        monkeypatch.setattr(parallel, "_FIRST_ROUND_NANOSECONDS", allowed)
        monkeypatch.setattr(parallel, "_ROUND_NANOSECONDS", 10**12)
        assert contents(files.read()) == CONTENTS
    assert pools == ["inbounds", "inbounds-io", "inbounds-io", "inbounds"]


def test_threads_read_at_once(reader, paths):
    files, found = ib.Files(paths), []
    threads = [threading.Thread(target=lambda: found.append(contents(files.read()))) for _ in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [CONTENTS] * 12


@needs_native
def test_after_ctrl_c_a_fork_and_with_one_descriptor_left(paths):
    script = """
import errno, resource, signal, threading, time
files = ib.Files(paths * 50)
expected, descriptors = b"".join(files.read()[0]), os.listdir("/proc/self/fd")

os.truncate(paths[0], 1 << 30)
large, out = ib.Files(paths[:1]), np.zeros(1 << 21, np.uint8)
indices = np.zeros(1_000_000, int)  # These would take minutes.
main = threading.main_thread().ident
def interrupt():
    while out[0]:
        time.sleep(0.01)
    signal.pthread_kill(main, signal.SIGINT)
out[0] = 1
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    large.read_into(out, 0, indices, 0, len(out))
    sys.exit("it was not interrupted")
except KeyboardInterrupt:
    assert os.listdir("/proc/self/fd") == descriptors
os.truncate(paths[0], 0)
files = ib.Files(paths * 50)

if not os.fork():
    os._exit(b"".join(files.read()[0]) != expected)
assert os.wait()[1] == 0

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
held = [os.dup(0) for _ in range(64 - len(descriptors) + 1)]
assert set(files.read()[1].tolist()) == {errno.EMFILE}
os.close(held.pop())
assert b"".join(files.read()[0]) == expected
"""
    run(script, paths)
