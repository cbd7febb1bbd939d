"""Inputs, results and batches."""

import io
import mmap
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from image.editing import wrapped
from image.peers import htj2k
from image.samples import assert_close, picture

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg2000 import launch_config

PIXELS = picture(0, (45, 67, 3))
DATA = htj2k(PIXELS, levels=3)


def test_every_kind_of_input(tmp_path, device):
    path = tmp_path / "picture.j2c"
    path.write_bytes(DATA)
    strided = np.repeat(np.frombuffer(DATA, np.uint8), 2)[::2]
    with open(path, "rb") as file:
        inputs = [DATA, bytearray(DATA), memoryview(DATA), strided, path, str(path), file, io.BytesIO(DATA)]
        for decoded in image.decode_batch(inputs, device):
            assert_close(decoded, PIXELS)


def test_a_memory_map_is_bytes_and_not_a_file_that_is_used_up():
    with mmap.mmap(-1, len(DATA)) as mapped:
        mapped[:] = DATA
        assert image.info(mapped).width == 67
        assert_close(image.decode(mapped), PIXELS)
    with pytest.raises(image.DecodeError), mmap.mmap(-1, 100) as mapped:
        image.decode(mapped)


def test_results_are_on_the_device_that_was_asked_for(device):
    assert isinstance(image.decode(DATA, device), np.ndarray if device == "cpu" else ib.DeviceArray)


def test_info():
    found = image.info(wrapped(htj2k(PIXELS, levels=3, tile=(32, 32))))
    assert (found.format, found.container, found.width, found.height) == ("htj2k", "jph", 67, 45)
    assert (found.tiles, found.tile_size, found.block_size, found.layers) == (6, (32, 32), (64, 64), 1)
    assert found.components == (image.ComponentInfo(67, 45, 8, False, (1, 1)),) * 3
    assert found.reversible and found.colour_transform


def test_wrong_arguments_say_what_is_expected(tmp_path):
    with pytest.raises(TypeError, match="bytes, a path or a file opened in binary mode, not int"):
        image.decode(5)
    with pytest.raises(TypeError, match="takes a list of files"):
        image.decode_batch(DATA)
    with pytest.raises(TypeError, match="takes a list of files"):
        image.decode_batch(np.frombuffer(DATA, np.uint8))
    (tmp_path / "a.j2c").write_bytes(DATA)
    with open(tmp_path / "a.j2c") as text, pytest.raises(TypeError, match="binary mode, not TextIOWrapper"):
        image.decode(text)
    with pytest.raises(ValueError, match='"raise" or "return"'):
        image.decode_batch([DATA], errors="ignore")
    with pytest.raises(FileNotFoundError):
        image.decode(tmp_path / "absent.jph")


@pytest.mark.asks_for_cuda
@pytest.mark.skipif(ib.cuda_available(), reason="needs a machine without a GPU")
def test_cuda_never_falls_back():
    with pytest.raises(ib.DeviceUnavailableError):
        image.decode(DATA, "cuda")


def test_a_batch_is_a_sequence(device):
    assert len(image.decode_batch([], device)) == 0
    decoded = image.decode_batch(iter([DATA, htj2k(PIXELS[:9]), DATA]), device)
    assert [each.shape[0] for each in decoded[::-1]] == [45, 9, 45]
    assert decoded[-2].shape == (9, 67, 3)
    with pytest.raises(IndexError):
        decoded[3]


def test_a_batch_of_many_chunks(device, monkeypatch):
    monkeypatch.setattr(launch_config.config_for(device), "chunk_bytes", 20_000)
    pictures = [picture(seed, (30 + seed, 90 - seed, 3)) for seed in range(60)]
    for decoded, pixels in zip(image.decode_batch(map(htj2k, pictures), device), pictures, strict=True):
        assert_close(decoded, pixels)


def test_threads_decode_side_by_side(device):
    pictures = [picture(seed, (64, 64, 3)) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pixels: image.decode(htj2k(pixels), device), pictures))
    for decoded, pixels in zip(results, pictures, strict=True):
        assert_close(decoded, pixels)


def test_an_error_names_its_file_and_survives_pickling(tmp_path):
    path = tmp_path / "cut.j2c"
    path.write_bytes(DATA[:-40])
    with pytest.raises(image.DecodeError, match=r"file 1 of the batch: .*cut\.j2c: truncated") as caught:
        image.decode_batch([DATA, path])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, ValueError) and isinstance(copy, ib.Error)
    assert (copy.kind, copy.index, copy.filename, copy.offset) == ("truncated", 1, str(path), len(DATA) - 40)


def test_a_pickled_batch_holds_only_its_images(monkeypatch):
    def used_before(*args, empty=ib.empty):
        array = empty(*args)
        array.view(np.uint8)[...] = ord("!")
        return array

    monkeypatch.setattr(ib, "empty", used_before)
    pixels = np.ones((31, 31), np.uint8)
    pickled = pickle.dumps(image.decode_batch([htj2k(pixels, levels=1)] * 3))
    assert b"!" * 8 not in pickled and np.array_equal(pickle.loads(pickled), [pixels] * 3)
