"""`inbounds cache`."""

import itertools
import os
import pickle
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from harness import run_script
from image.dicoms import dicom
from image.jpegs import pillow
from image.peers import htj2k, part1
from image.samples import picture
from pydicom import uid

import inbounds as ib
from inbounds.compression import precompile
from inbounds.compression.decompressor import CODECS
from inbounds.runtime.cache import store


@pytest.fixture
def folder(tmp_path):
    with ib.settings.override(cache_dir=tmp_path / "cache"):
        yield tmp_path / "cache"


def test_info_and_clear(cli, folder):
    assert "entries  0," in cli("cache", "info").out
    store.save(store.key("test"), store.CacheEntry(None, bytes(1 << 20)))
    (folder / "mine.txt").touch()
    assert cli("cache", "info").out.splitlines() == [
        f"folder   {folder}",
        "entries  1, 1.0 MiB of at most 1,024.0",
        "state    in use",
    ]
    result = cli("cache", "clear")
    assert (result.status, result.out.split()[-1]) == (0, "1")
    assert [path.name for path in folder.iterdir()] == ["mine.txt"]


def test_an_entry_that_cannot_be_removed_is_an_error(cli, folder):
    store.save(store.key("test"), store.CacheEntry(None))
    (folder / store.key("stuck")).mkdir()
    result = cli("cache", "clear")
    assert (result.status, ib.cache_info().entries) == (1, 1)
    assert "1 of 2 entries could not be removed" in result.err


def test_a_cache_that_cannot_work_is_explained(cli, folder):
    with ib.settings.override(cache=False):
        assert "INBOUNDS_CACHE is off" in cli("cache", "info").out
    folder.mkdir()
    folder.chmod(0o777)
    result = cli("cache", "warm", "--device", "cpu")
    assert result.status == 1
    assert "nothing would be kept" in result.err and "chmod go-w" in result.err


def test_after_warm_a_new_process_decodes_without_compiling(cli, tmp_path, device):
    """It uses the session's cache, which has whatever this process compiled earlier."""
    assert cli("cache", "warm", "--device", device).status == 0
    pixels = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
    (tmp_path / "a.jph").write_bytes(imagecodecs.htj2k_encode(pixels, reversible=True))
    script = f"""
        import inbounds as ib

        with ib.profile() as profile:
            print(ib.image.decode("a.jph", "{device}").numpy().sum())
        print([row.path for row in profile.rows if row.name in ("front end", "LLVM", "assemble")])
    """
    assert run_script(tmp_path, script).stdout.splitlines() == [str(pixels.sum()), "[]"]


def test_warm_leaves_nothing_to_load_for_ordinary_files(tmp_path, device):
    for shape, bits in (((200, 300), 8), ((200, 300, 3), 8), ((200, 300), 16)):
        for encode, reversible in itertools.product((htj2k, part1), (True, False)):
            name = f"{encode.__name__}_{reversible}_{len(shape)}_{bits}.j2c"
            (tmp_path / name).write_bytes(encode(picture(0, shape, bits), reversible))
        pixels = picture(0, shape, bits)
        if bits > 8:
            (tmp_path / "a.jpg").write_bytes(
                imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=bits)
            )
            continue
        for subsampling, progressive in itertools.product((0, 1, 2), (False, True)):
            name = f"{subsampling}_{progressive}_{len(shape)}.jpg"
            (tmp_path / name).write_bytes(pillow(pixels, subsampling=subsampling, progressive=progressive))
    script = f"""
        from pathlib import Path

        import inbounds as ib

        with ib.profile() as first:
            ib.image.warm("{device}")
        with ib.profile() as second:
            print(len([ib.image.decode(path, "{device}") for path in Path("{tmp_path}").glob("*.j[2p][cg]")]))
            for format in ("htj2k", "j2k", "jpeg"):
                file = ib.image.encode(ib.image.decode("{tmp_path}/0_False_3.jpg", "{device}"), format)
                ib.image.transcode(file, "htj2k", "{device}")
        print(any(row.kind == "compile" for row in first.rows))
        print([row.path for row in second.rows if row.kind == "compile"])
    """
    assert run_script(tmp_path, script, timeout=600).stdout.splitlines() == ["25", "True", "[]"]


def compiled_after(tmp_path, setup, use):
    """What a new process compiles or loads in `use`, once it has run `setup`."""
    lines = ["import inbounds as ib", *setup, "with ib.profile() as profile:", f"    {use}"]
    lines += ["print([row.path for row in profile.rows if row.kind == 'compile'])"]
    return run_script(tmp_path, "\n".join(lines), timeout=600).stdout.strip()


def test_warm_takes_the_formats_of_containers(tmp_path, device):
    pixels = picture(0, (90, 70, 3)), picture(1, (90, 70), 16), picture(2, (90, 70)) / np.float32(7)
    for compression, (number, each) in itertools.product(("zlib", "lzw", "zstd"), enumerate(pixels)):
        tifffile.imwrite(
            tmp_path / f"{compression}{number}.image", each, compression=compression, predictor=True
        )
    tifffile.imwrite(tmp_path / "packbits.image", pixels[0], compression="packbits", tile=(32, 32))
    (tmp_path / "rle.image").write_bytes(dicom([pixels[1]], uid.RLELossless))
    formats = ["tiff-deflate", "tiff-lzw", "tiff-packbits", "tiff-zstd", "dicom-rle"]
    use = f"[ib.image.decode(path, '{device}') for path in {list(map(str, tmp_path.glob('*.image')))}]"
    assert compiled_after(tmp_path, [f"ib.image.warm('{device}', {formats})"], use) == "[]"


def test_warm_reaches_the_gpus_kernels_for_few_many_and_long_streams(tmp_path, device):
    data = np.random.default_rng(0).integers(0, 16, 600_000, np.uint8).tobytes()
    encoders = {
        "zlib": zlib.compress,
        "zstd": imagecodecs.zstd_encode,
        "packbits": lambda data: b"\2abc" * (len(data) // 16),
    }
    batches = [
        (codec, [bytes(encode(each))] * count)
        for codec, encode in encoders.items()
        for each, count in ((data[:999], 1), (data[:999], 99), (data + bytes(2 << 20), 1))
    ]
    (tmp_path / "batches").write_bytes(pickle.dumps(batches))
    setup = [
        "import pickle, inbounds.batching.features",
        "inbounds.batching.features.runs_warps = lambda device: True",
        f"ib.compression.warm('{device}', {list(encoders)})",
        f"batches = pickle.load(open({str(tmp_path / 'batches')!r}, 'rb'))",
    ]
    use = f"[ib.compression.decompress(streams, codec, '{device}') for codec, streams in batches]"
    assert compiled_after(tmp_path, setup, use) == "[]"


def test_warm_compiles_only_what_is_named(cli, monkeypatch):
    used = set()
    monkeypatch.setattr(precompile, "decompress", lambda _, codec, *rest, **options: used.add(codec))
    with ib.profile() as profile:
        assert cli("cache", "warm", "--device", "cpu", "--format", "png", "--format", "lz4").status == 0
    assert used == {"zlib", "lz4"}
    assert {row.name for row in profile.rows} & {"read_png_headers", "parse_files"} == {"read_png_headers"}
    ib.compression.warm()
    assert used == set(CODECS)
    result = cli("cache", "warm", "--format", "tiff")
    assert result.status == 2 and "tiff-lzw" in result.err
    with pytest.raises(ValueError, match='each of formats must be "jpeg" or'):
        ib.image.warm("cpu", "tiff")


def test_a_bad_variable_is_one_line():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "INBOUNDS_CACHE_MAX_BYTES": "lots"}
    command = [sys.executable, "-m", "inbounds", "cache", "info"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "error: INBOUNDS_CACHE_MAX_BYTES is 'lots', but must be a positive integer\n"
