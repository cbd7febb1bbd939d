"""Batches of many paths, which are read together, and batches that are packed in one buffer."""

import os
import weakref

import mock_driver
import numpy as np
import pytest
from image import jpegs
from image.peers import htj2k, opj_compress
from image.samples import host, picture

import inbounds as ib
from inbounds import image
from inbounds.image.core.batch import parse_headers
from inbounds.image.io import inputs

PICTURES = [picture(seed, (30 + seed, 50 - seed, 3)) for seed in range(12)]
HT = list(map(htj2k, PICTURES))
DAMAGED = HT[3][:-4] + b"\xff\xff" + HT[3][-2:]
MIXED = [*HT[:5], *map(jpegs.pillow, PICTURES[5:]), HT[0][:-40], HT[1][:9], b"\xff", b"<html>", b""]


@pytest.fixture(autouse=True)
def few_paths_are_read_together(monkeypatch):
    monkeypatch.setattr("inbounds.image.io.paths._MIN_PATHS", 8)


def written(folder, files):
    for number, data in enumerate(files):
        (folder / str(number)).write_bytes(data)
    return [folder / str(number) for number in range(len(files))]


def packed(files, lead=0, gap=0, buffer=None):
    data = bytes(lead) + b"".join(each + b"\xff" * gap for each in files)
    if buffer is not None:
        buffer[: len(data)] = np.frombuffer(data, np.uint8)
    lengths = np.array(list(map(len, files)))
    return ib.Slices(
        data if buffer is None else buffer, lead + (lengths + gap).cumsum() - lengths - gap, lengths
    )


def outcomes(files, device="cpu", **options):
    return [
        (each.cause, each.offset) if isinstance(each, image.DecodeError) else host(each).tolist()
        for each in image.decode_batch(files, device, "return", **options)
    ]


@pytest.mark.parametrize("options", [{}, {"regions": (3, 5, 11, 14)}], ids=str)
def test_paths_and_slices_give_what_bytes_give(tmp_path, device, options):
    paths, expected = written(tmp_path, MIXED), outcomes(MIXED, device, **options)
    among_bytes = [path if number % 3 else MIXED[number] for number, path in enumerate(map(str, paths))]
    for files in paths, among_bytes, packed(MIXED, 1, 3):
        assert outcomes(files, device, **options) == expected
    with pytest.raises(image.DecodeError) as caught:
        image.decode_batch(among_bytes[:12] + among_bytes[13:], device)
    assert (caught.value.filename, caught.value.index) == (str(paths[13]), 12)


@pytest.fixture
def in_groups(monkeypatch):
    """Makes groups of about two files, and gives the most bytes of files that were in memory at once."""
    monkeypatch.setattr("inbounds.image.io.paths.MAX_GROUP_BYTES", 3000)
    real, buffers, held = ib.Files.read, [], []

    def read(*args, **options):
        ranges, errors = real(*args, **options)
        buffers.append(weakref.ref(ranges.buffer.base))
        held.append(sum(len(buffer) for each in buffers if (buffer := each()) is not None))
        return ranges, errors

    monkeypatch.setattr(ib.Files, "read", read)
    return lambda: max(held)


def test_a_large_batch_of_paths_is_held_a_group_at_a_time(tmp_path, device, in_groups):
    tables, bare = jpegs.tables_of(MIXED[6]), jpegs.without(MIXED[6], 0xC4, 0xDB)
    files, calls = [*MIXED, bare] * 3, []
    options = {"tables": ([None] * len(MIXED) + [tables]) * 3}
    options["regions"] = lambda sizes: calls.append(sizes.tolist()) or np.hstack([sizes // 3, sizes])
    paths = written(tmp_path, files)
    assert outcomes(paths, device, **options) == outcomes(files, device, **options)
    assert len(calls) == 2 and calls[0] == calls[1]
    assert 0 < in_groups() < 3000 + max(map(len, files)) + 16 < sum(map(len, files)) / 5
    with pytest.raises(image.DecodeError) as caught:
        image.decode_batch(paths, device)
    assert (caught.value.filename, caught.value.index) == (str(paths[12]), 12)


@pytest.mark.parametrize("options", [{}, {"size": 8, "channels": 3}], ids=str)
def test_groups_fill_one_tensor(tmp_path, device, in_groups, options):
    """Without a size, it is that of the first image that decodes, however many groups come before it."""
    files = [b"?" * 4000, DAMAGED, b"?" * 4000, *[HT[0], HT[1], htj2k(PICTURES[0][::-1]), MIXED[12]] * 3]
    options = {"errors": "return", "flips": np.arange(len(files)) % 3 == 0, **options}
    expected, expected_errors = image.decode_tensor(files, device, **options)
    out = ib.to_device(np.full(expected.shape, 7, np.float32), device)
    _, errors = image.decode_tensor(written(tmp_path, files), device, out=out, **options)
    assert np.array_equal(host(out), host(expected)) and host(out)[3].any() and in_groups() < 9000
    assert [each and (each.cause, each.index) for each in errors] == [
        each and (each.cause, each.index) for each in expected_errors
    ]


def test_slices_are_transcoded(device):
    files = [opj_compress(PICTURES[0], "-n 3"), HT[1], MIXED[6]]
    expected = image.transcode_batch(files, "htj2k", device=device)
    assert image.transcode_batch(packed(files), "htj2k", device=device) == expected


@pytest.mark.parametrize(("lead", "gap"), [(0, 0), (1, 0), (7, 2), (2, 9000)])
def test_htj2k_is_decoded_where_it_lies_if_the_gaps_are_small(device, lead, gap):
    files = [*HT, DAMAGED, HT[0]]
    buffer = (ib.empty if device == "cpu" else ib.pinned)(1 << 18, np.uint8)
    slices, expected = packed(files, lead, gap, buffer)[::-1], outcomes(files, device)[::-1]
    assert "code-block" in expected[1][0] and outcomes(slices, device) == expected
    chunk = parse_headers(slices, ib.device(device), image.Limits()).decoders[0].plan(np.arange(2, 14))
    assert chunk.plan.in_place is None if gap > 9 else np.shares_memory(chunk.plan.in_place, buffer)


def test_files_for_a_gpu_are_uploaded_from_where_they_were_read(tmp_path):
    source = f"""
import numpy as np
import inbounds as ib
from inbounds import image
from inbounds.image.core.batch import parse_headers
ib.settings.cache_dir = {str(ib.settings.cache_dir)!r}  # It compiles nothing for the mock.
batch = parse_headers({list(map(str, written(tmp_path, HT)))} * 3, "cuda:0", image.Limits())
files, chunk = batch.job.files.contents, batch.decoders[0].plan(np.arange(5, 36))
assert files.is_pinned and np.shares_memory(chunk.plan.in_place, files.buffer)
assert chunk.start().data.shape == chunk.plan.in_place.shape
"""
    mock_driver.run(tmp_path, source)


def test_no_python_runs_for_each_path(tmp_path, monkeypatch):
    """Of the large files, only those that may be decoded in parts are opened alone."""
    alone, real = [], inputs.open_descriptor
    monkeypatch.setattr(inputs, "open_descriptor", lambda path: alone.append(path) or real(path))
    paths = written(tmp_path, MIXED[:12])
    image.decode_batch(paths)
    assert alone == []
    monkeypatch.setattr(inputs, "_MIN_SPARSE_BYTES", 100)
    assert outcomes(paths, reduce=1) == outcomes(MIXED[:12], reduce=1)
    assert alone == list(map(str, paths[:5]))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_bad_path_raises_as_it_does_alone(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for bad in tmp_path / "absent", tmp_path, tmp_path / "pipe":
        with pytest.raises(OSError) as alone:
            image.decode(bad)
        with pytest.raises(type(alone.value)) as together:
            image.decode_batch([*written(tmp_path, HT), bad], errors="return")
        assert str(together.value) == str(alone.value)


def test_a_file_that_is_replaced_before_it_is_read_gives_its_new_image(tmp_path, monkeypatch):
    paths, real = written(tmp_path, HT), ib.Files.read

    def read(*args, **options):
        paths[2].write_bytes(HT[7])
        return real(*args, **options)

    monkeypatch.setattr(ib.Files, "read", read)
    assert outcomes(paths) == outcomes([*HT[:2], HT[7], *HT[3:]])


@pytest.mark.skipif(not os.path.exists("/proc/version"), reason="reads /proc")
def test_a_file_that_states_no_size_is_read_to_its_end():
    with open("/proc/version", "rb") as file:
        assert list(inputs.read_inputs([file.name] * 9, False).contents) == [file.read()] * 9
