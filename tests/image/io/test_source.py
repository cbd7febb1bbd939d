"""Every kind of byte source gives the same bytes, and notices a file that has changed."""

import contextlib
import io
import os

import numpy as np
import pytest

from inbounds.image.io import source as sources
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.inputs import read_inputs
from inbounds.image.io.source import FileSource, PathSource, open_source
from inbounds.image.io.sparse import PAGE, SparseFile

DATA = np.random.default_rng(0).bytes(3 * PAGE + 5)
ON_DISK = {"file": FileSource, "path": PathSource, "object": None}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(DATA)
    return tmp_path / "file"


@pytest.fixture(params=[*ON_DISK, "bytes", "BytesIO"])
def source(request, path):
    with open(path, "rb") as file:
        given = {"object": file, "bytes": bytearray(DATA), "BytesIO": io.BytesIO(DATA)}.get(request.param)
        made = ON_DISK[request.param](path) if given is None else open_source(given)
        with contextlib.closing(made):
            yield made
        assert not file.closed


@pytest.mark.parametrize("longest_read", [7, 1 << 30])
def test_ranges_are_clipped_to_the_file(source, monkeypatch, longest_read):
    monkeypatch.setattr(sources, "MAX_READ_BYTES", longest_read)
    offsets, lengths = np.array([(9, 30), (0, 0), (len(DATA) - 2, 99), (1 << 40, 1 << 40)]).T
    assert source.size == len(DATA)
    for times in (1, 9):
        found = source.read_ranges(np.tile(offsets, times), np.tile(lengths, times))
        assert list(map(bytes, found)) == [DATA[9:39], b"", DATA[-2:], b""] * times
    assert source.read(len(DATA) - 20, 99) == DATA[-20:]
    with source.as_file() as file:
        file.seek(PAGE)
        assert file.read(9) == DATA[PAGE : PAGE + 9]


def test_a_range_of_a_source_is_loaded_page_by_page(source):
    file = SparseFile(source, 3, len(DATA) - 4)
    assert file.read(2 * PAGE + 1, 9 * PAGE) == DATA[2 * PAGE + 4 : -1]
    assert file.data.tobytes() == DATA[3 : PAGE + 3] + bytes(PAGE) + DATA[2 * PAGE + 3 : -1]


def test_a_source_is_an_input_of_a_batch(source):
    assert read_inputs([source], False).contents == [DATA]
    assert read_inputs([source], False, max_bytes=PAGE).read(0, PAGE, 3 * PAGE) == DATA[PAGE : 3 * PAGE]


@pytest.mark.parametrize("source", ON_DISK, indirect=True)
def test_a_changed_file_is_an_error(source, path):
    file = SparseFile(source, 0, source.size)
    path.write_bytes(DATA[::-1] + b"!")
    for read in (
        source.check_unchanged,
        lambda: source.read_ranges(*np.ones((2, 1), int)),
        lambda: source.read_ranges(*np.ones((2, 99), int)),
        lambda: file.read(0, 9999),
    ):
        with pytest.raises(FileChangedError, match=path.name):
            read()
    with pytest.raises(FileChangedError), source.as_file():
        raise ValueError("the change explains this")


def test_only_an_open_file_outlives_its_name(path):
    with contextlib.closing(FileSource(path)) as kept:
        reopened = PathSource(path)
        assert reopened.size == len(DATA)
        os.remove(path)
        assert kept.read_ranges(*np.array([[1], [2]])) == [DATA[1:3]]
    with pytest.raises(FileChangedError):
        reopened.read(0, 1)
    with pytest.raises(FileNotFoundError):
        PathSource(path).read(0, 1)
