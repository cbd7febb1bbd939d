"""Files that are given by their paths: read in parts, changed meanwhile, or not files at all."""

import functools
import os
import pickle

import numpy as np
import pytest
from image import editing, fuzz, jpegs
from image.peers import htj2k, opj_compress
from image.samples import assert_close, host

from inbounds import image
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.decoding import decode_images
from inbounds.image.io import files, inputs, sparse

NOISE = np.random.default_rng(3).integers(0, 256, (2000, 2000), np.uint8)
WINDOW = (1100, 1100, 1200, 1200)
LARGE = {
    "tiles": lambda: htj2k(NOISE, tile=(250, 250)),
    "one tile": lambda: editing.wrapped(htj2k(NOISE), after=editing.box(b"xml ", bytes(1 << 20))),
    "packet lengths": lambda: opj_compress(NOISE[:1500, :1500], "-M 1 -p RPCL -c [128,128] -PLT"),
}


@functools.cache
def large(kind):
    return LARGE[kind]()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "picture"


def bytes_read(work):
    """The work's result, and what the process read meanwhile. A first run has loaded the kernels."""

    def so_far():
        with open("/proc/self/io") as file:
            return int(file.readline().split()[1])

    if not os.path.exists("/proc/self/io"):
        pytest.skip("reads /proc")
    work()
    before = so_far()
    return work(), so_far() - before


@pytest.mark.parametrize("kind", LARGE)
def test_a_part_of_an_image_reads_a_part_of_its_file(path, kind):
    size = path.write_bytes(large(kind))
    window, count = bytes_read(lambda: image.decode(path, region=WINDOW))
    assert_close(window, NOISE[1100:1200, 1100:1200])
    assert 0 < count < size / 5
    overview, count = bytes_read(lambda: image.decode(path, reduce=4))
    assert_close(overview, image.decode(large(kind), reduce=4))
    assert count < size / 5


def test_info_reads_the_headers_and_the_boxes(path):
    boxed = editing.wrapped(large("tiles"), after=editing.box(b"xml ", b"<a/>" * 5000))
    for data in jpegs.pillow(NOISE, icc_profile=bytes(range(256)) * 300), boxed:
        path.write_bytes(data)
        found, count = bytes_read(lambda: image.info(path))
        assert found == image.info(data) and count < 100_000


def test_a_file_beyond_the_limit_is_refused_unread(path):
    for data in htj2k(NOISE[:9, :9]), jpegs.pillow(NOISE[:9, :9]):
        path.write_bytes(data)
        os.truncate(path, 1 << 32)
        (error,), count = bytes_read(lambda: image.decode_batch([path], errors="return"))
        assert "the limit is 4 GiB" in error.cause and count < 100_000


@pytest.mark.parametrize("format", ["jpeg2000", "jpeg"])
@pytest.mark.parametrize("options", [{"regions": (3, 5, 11, 14)}, {"reduce": 1, "partial": True}], ids=str)
def test_a_path_that_is_read_in_parts_gives_what_its_bytes_give(tmp_path, monkeypatch, format, options):
    """A long comment moves the ends of the pages to every place in small files, sound and damaged."""
    monkeypatch.setattr(inputs, "_MIN_SPARSE_BYTES", 1)
    rng, seeds, files = np.random.default_rng(1), fuzz.seeds(format), []
    for data in [*seeds * 10, *fuzz.mutants(rng, seeds, 400)]:
        at = 2 if format == "jpeg" else data.find(b"\xff\x52")
        comment = bytes(max(sparse.PAGE - int(rng.integers(len(data) + 1)), 0))
        files.append(data[:at] + editing.segment(0xFE if format == "jpeg" else 0x64, comment) + data[at:])
        (tmp_path / str(len(files))).write_bytes(files[-1])
    paths = [tmp_path / str(number + 1) for number in range(len(files))]
    decode = functools.partial(image.decode_batch, errors="return", limits=fuzz.LIMITS, **options)
    for number, (one, other) in enumerate(zip(decode(files), decode(paths), strict=True)):
        if isinstance(one, image.DecodeError):
            assert (one.cause, one.offset) == (other.cause, other.offset), number
        else:
            assert np.array_equal(one, other), number


def rewrite(path):
    """With as many bytes, and later by any file system's clock."""
    later = path.stat().st_mtime + 5
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, (later, later))


CHANGES = {"emptied": lambda path: path.write_bytes(b""), "rewritten": rewrite, "removed": os.remove}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["tiles", "one tile", "jpeg"])
def test_a_file_that_changes_after_its_headers_is_an_error_of_its_own(tmp_path, device, kind, change):
    data = jpegs.pillow(NOISE) if kind == "jpeg" else large(kind)
    paths = [tmp_path / "changed", tmp_path / "kept"]
    for path in paths:
        path.write_bytes(data)

    def regions(sizes):
        CHANGES[change](paths[0])
        return WINDOW

    error, kept = image.decode_batch(paths, device, "return", regions=regions)
    assert "changed while it was being read" in error.cause and error.filename == str(paths[0])
    assert_close(kept, host(image.decode(data, region=WINDOW)))


def test_a_file_that_changes_before_its_code_blocks_are_read(path):
    path.write_bytes(large("one tile"))
    batch = parse_headers([path], "cpu", image.Limits(), regions=WINDOW)
    rewrite(path)
    with pytest.raises(image.DecodeError, match="changed while"):
        decode_images(batch, "raise")


def test_a_file_that_changes_while_it_is_read_whole(path):
    path.write_bytes(b"before")
    descriptor, version = files.open_descriptor(path)
    rewrite(path)
    with os.fdopen(descriptor), pytest.raises(OSError, match="changed while") as caught:
        files.read_descriptor(descriptor, version, path)
    assert pickle.loads(pickle.dumps(caught.value)).filename == str(path)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="reads /proc")
def test_a_batch_keeps_no_files_open(path):
    path.write_bytes(large("tiles"))
    batch = parse_headers([path] * 200, "cpu", image.Limits(), regions=(0, 0, 9, 9))
    assert str(path) not in {os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")}
    assert_close(decode_images(batch, "raise")[-1], NOISE[:9, :9])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_what_is_not_a_regular_file_is_refused_at_once(path):
    os.mkfifo(path)
    for function in image.info, image.decode:
        for given in path, os.devnull:
            with pytest.raises(OSError, match="Not a regular file"):
                function(given)
        with pytest.raises(IsADirectoryError):
            function(path.parent)
