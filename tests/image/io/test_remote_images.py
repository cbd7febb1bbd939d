"""Every function that reads a path gives the same for a URL, and fetches no more than it needs."""

import io
import multiprocessing
import os
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor

import mock_driver
import numpy as np
import pytest
import tifffile
from image import dicoms, jpegs, peers
from image.samples import host, picture
from image.slides import random_regions
from pydicom import uid

from inbounds import image
from inbounds.image.containers import overlap, regions
from inbounds.image.core import decoding
from inbounds.image.io import paths
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.inputs import read_inputs

NOISE = np.random.default_rng(0).integers(256, size=(768, 1024), dtype=np.uint8)
OPTIONS = {"headers": {"Authorization": "Bearer s3cr3t"}}


def tiff(pixels=NOISE, compression="zlib", levels=1, tile=(64, 64), **options):
    with tifffile.TiffWriter(out := io.BytesIO(), **options) as writer:
        for level in range(levels):
            own = {"subfiletype": 1} if level else {"subifds": levels - 1}
            writer.write(pixels[:: 1 << level, :: 1 << level], tile=tile, compression=compression, **own)
    return out.getvalue()


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(overlap, "REMOTE_PART_BYTES", (1000, 100_000))
    monkeypatch.setattr(overlap, "MIN_PART_TILES", 4)


def test_every_function_takes_a_url_with_options(server, device):
    pixels = picture(0, (40, 50, 3))
    server.files |= {"a.jph": peers.htj2k(pixels), "a.jpg": jpegs.pillow(pixels), "a.tif": tiff()}
    server.authorization, given = OPTIONS["headers"]["Authorization"], {"storage_options": OPTIONS}
    url, jpeg, slide = map(server.url, server.files)
    assert image.info(url, **given) == image.info(server.files["a.jph"])
    assert np.array_equal(host(image.decode(url, device, **given)), pixels)
    assert np.array_equal(host(image.decode_components(url, device, **given)[1]), pixels[..., 1])
    assert np.array_equal(host(image.decode_batch([slide, url], device, **given)[0]), NOISE)
    assert np.array_equal(host(image.decode_tensor([url], device, "uint8", "NHWC", **given))[0], pixels)
    assert len(server.requests) == 6
    for function in (image.open_tiff, image.open_slide):
        assert np.array_equal(host(function(slide, **given).read_region(device=device)), NOISE)
    expected = image.transcode(server.files["a.jpg"], "htj2k")
    assert (
        [image.transcode(jpeg, "htj2k", **given)]
        == image.transcode_batch([jpeg], "htj2k", **given)
        == [expected]
    )
    with pytest.raises(PermissionError):
        image.decode(url)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_batch_is_fetched_concurrently_and_in_groups(server, tmp_path, is_mixed, monkeypatch):
    monkeypatch.setattr(paths, "MAX_GROUP_BYTES", 5000)
    pictures = [picture(seed, (20, 30)) for seed in range(72)]
    server.files |= {f"{n}": peers.htj2k(each) for n, each in enumerate(pictures)}
    server.files["6"], server.delay, server.query = b"no image", 0.1, "sig=s3cr3t"
    files = list(map(server.url, server.files))
    for n in range(1, 72, 3) if is_mixed else ():
        (tmp_path / f"{n}").write_bytes(server.files[f"{n}"])
        files[n : n + 2] = tmp_path / f"{n}", server.files[f"{n + 1}"]
    found = list(image.decode_batch(files, errors="return"))
    assert found.pop(6).filename == files[6].partition("?")[0]
    assert all(map(np.array_equal, found, pictures[:6] + pictures[7:]))
    assert len(server.requests) == (24 if is_mixed else 72) and server.most_at_once > 12


def test_one_url_of_a_batch_may_fail(server, monkeypatch):
    monkeypatch.setattr("inbounds.image.io.remote.batch._MAX_HEAD_BYTES", 0)
    data = peers.htj2k(NOISE[:200, :200])
    server.files |= {"a": data, "b": data}
    urls = [server.url(name) for name in "abc"]
    with pytest.raises(FileNotFoundError, match=urls[2]):
        image.decode_batch(urls, errors="return")
    files = read_inputs(urls, False, failures=(failures := {}))
    assert list(map(bytes, files.contents)) == [data, data, b""] and list(failures) == [2]
    server.faults += [None, None, lambda: server.files.update(b=data[::-1])]
    first, second = image.decode_batch([server.url("b"), server.url("b")], errors="return")
    assert "changed" in str(first) or "changed" in str(second)


def test_the_members_of_an_archive_share_its_requests_and_its_error(server):
    urls = [f"zip://{n}::{server.url('a.zip')}" for n in range(50)]
    read_inputs(urls, False, failures=(failures := {}))
    assert len(failures) == 50 and len(server.requests) == 1
    with zipfile.ZipFile(out := io.BytesIO(), "w") as made:
        for n in range(50):
            made.writestr(f"{n}", bytes([n]) * 9)
    server.files["a.zip"] = out.getvalue()
    assert list(map(bytes, read_inputs(urls, False).contents)) == [bytes([n]) * 9 for n in range(50)]
    assert len(server.requests) == 2


def test_a_region_or_a_header_takes_a_part_of_the_file(server):
    server.files |= {"tif": tiff(), "jph": peers.htj2k(NOISE, tile=(256, 256))}
    server.files["dcm"] = dicoms.dicom(NOISE.reshape(12, 256, 256))
    for name, options, expected in [
        ("tif", {"region": (100, 200, 150, 300)}, NOISE[100:150, 200:300]),
        ("jph", {"region": (300, 300, 350, 400)}, NOISE[300:350, 300:400]),
        ("dcm", {"frame": 7}, NOISE.reshape(12, 256, 256)[7]),
    ]:
        server.reset()
        assert image.info(server.url(name)) == image.info(server.files[name])
        assert np.array_equal(image.decode(server.url(name), **options), expected)
        assert server.bytes_sent < len(server.files[name]) / 2, name


def test_regions_of_many_files_are_fetched_together(server):
    server.files["a"], server.delay = tiff(), 0.05
    image.decode(server.url("a"), region=(0, 0, 9, 9))
    server.faults += [None] * 19 + [server.reset]
    found = image.decode_batch([server.url("a")] * 20, regions=(500, 500, 510, 510))
    assert all(np.array_equal(each, NOISE[500:510, 500:510]) for each in found) and server.most_at_once > 10


def test_a_cog_opens_in_two_requests_and_gives_a_window_in_few_bytes(server, tmp_path):
    rasterio = pytest.importorskip("rasterio")
    pixels, transform = np.tile(NOISE, (2, 2)), rasterio.Affine(10, 0, 0, 0, -10, 0)
    profile = {"driver": "COG", "count": 1, "dtype": "uint8", "compress": "deflate", "transform": transform}
    for block, requests in ((256, 1), (32, 2)):
        with rasterio.open(tmp_path / "a", "w", height=1536, width=2048, blocksize=block, **profile) as made:
            made.write(pixels, 1)
        server.files["a"] = (tmp_path / "a").read_bytes()
        server.reset()
        slide = image.open_slide(server.url("a"))
        assert len(server.requests) <= requests
        server.reset()
        assert np.array_equal(slide.read_region((256, 256, 512, 768)), pixels[256:512, 256:768])
        assert len(server.requests) == 256 // block and server.bytes_sent < 1.03 * 256 * 512


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_scattered_directories_are_fetched_together(server, options):
    server.files["a"], server.delay = tiff(levels=4, **options), 0.05
    assert len(image.open_tiff(server.url("a")).levels) == 4
    assert len(server.requests) <= 4 and server.most_at_once >= 2


def test_mutated_files_give_what_they_give_from_memory(server):
    data, random = tiff(NOISE[:256, :256], levels=3), np.random.default_rng(0)
    starts = [
        each.offset for each in tifffile.TiffFile(io.BytesIO(data)).series[0].levels for each in each.pages
    ]

    def outcome(source):
        try:
            return image.open_tiff(source).read_region(level=-1).tobytes()
        except image.DecodeError as error:
            return error.kind, error.offset

    for _ in range(60):
        mutant = np.frombuffer(data, np.uint8).copy()
        mutant[random.choice(starts) + random.integers(-4, 200, 2)] = random.choice([0, 1, 16, 255], 2)
        server.files["a"] = mutant.tobytes()
        assert outcome(server.url("a")) == outcome(server.files["a"])


@pytest.mark.parametrize("compression", ["zlib", "jpeg"])
def test_parts_are_decoded_while_later_ones_are_fetched(
    server, device, compression, small_parts, monkeypatch
):
    monkeypatch.setattr("inbounds.image.io.read_ahead.MAX_AHEAD_BYTES", 0)
    server.files["a"] = data = tiff(compression=compression)
    wanted, slide = random_regions(0, NOISE.shape, 40, margin=9), image.open_tiff(server.url("a"))
    expected = image.open_tiff(data).read_regions(wanted, 0, device, fill=7)
    fetched, launch = [], decoding.plan_chunk
    monkeypatch.setattr(
        decoding, "plan_chunk", lambda *own: fetched.append(server.bytes_sent) or launch(*own)
    )
    found = slide.read_regions(wanted, 0, device, fill=7)
    assert all(map(np.array_equal, map(host, found), map(host, expected)))
    assert fetched[0] < server.bytes_sent / 2 and server.bytes_sent < 1.1 * len(data)


def test_parts_report_bad_tiles_changes_and_lack_of_memory(server, small_parts, monkeypatch):
    data = bytearray(tiff())
    data[len(data) // 2] ^= 1
    server.files["a"] = data = bytes(data[:-5000])
    slide, rows = image.open_tiff(server.url("a")), [(y, 0, y + 64, 1024) for y in range(0, 768, 64)]
    calls, deliver_to = iter(range(1000)), regions.RegionReader.deliver_to

    def failing_once(*arguments):
        def deliver(*chunk, original=deliver_to(*arguments)):  # noqa: B008
            if next(calls) == 2:
                raise MemoryError
            original(*chunk)

        return deliver

    expected = image.open_tiff(data).read_regions(rows, errors="return")
    monkeypatch.setattr(regions.RegionReader, "deliver_to", failing_once)
    for found, own in zip(slide.read_regions(rows, errors="return"), expected, strict=True):
        assert (
            (found.cause, found.offset) == (own.cause, own.offset)
            if isinstance(own, Exception)
            else (found == own).all()
        )
    assert sum(isinstance(each, Exception) for each in expected) == 2
    with pytest.raises(image.DecodeError):
        slide.read_region()
    server.faults += [None, None, lambda: server.files.update(a=data[::-1])]
    with pytest.raises(FileChangedError):
        slide.read_region(partial=True)


def test_a_huge_local_file_is_read_in_parts(tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff(compression="lzw"))
    source = f"""
import numpy as np
import inbounds as ib
from inbounds.batching.staging import Uploader
from inbounds.image.containers import overlap
from inbounds.image.io import read_ahead, source

overlap.LOCAL_PART_BYTES, read_ahead.MAX_AHEAD_BYTES, events = 250_000, 0, []
send, read = Uploader.send, source.FileSource.read_ranges
buffers = []

def reading(self, offsets, lengths, pinned):
    events.append("read")
    buffers.append((streams := read(self, offsets, lengths, pinned)).buffer)
    return streams

def sending(self, buffer, **options):
    events.extend("send" for each in buffers if np.shares_memory(buffer, each))
    return send(self, buffer, **options)

source.FileSource.read_ranges, Uploader.send = reading, sending
ib.image.open_tiff({str(tmp_path / "a.tif")!r}).read_region(device="cuda")
assert events.count("read") == events.count("send") == 5 and events.index("send") <= 2, events
"""
    mock_driver.run(tmp_path, source, is_lazy=True)


def read_in_child(slide, results):
    results.put(slide.read_region((300, 300, 400, 400)).tobytes())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_slide_survives_threads_fork_and_pickling(server):
    server.files["a"], server.authorization = tiff(), OPTIONS["headers"]["Authorization"]
    slide = image.open_slide(server.url("a") + "?sig=s3cr3t", storage_options=OPTIONS)
    assert "s3cr3t" not in repr(slide) and server.url("a") in repr(slide)
    wanted = random_regions(1, NOISE.shape, 16)
    expected = [NOISE[y0:y1, x0:x1] for y0, x0, y1, x1 in wanted]
    with ThreadPoolExecutor(8) as threads:
        assert all(map(np.array_equal, threads.map(slide.read_region, wanted), expected))
    context = multiprocessing.get_context("fork")
    (child := context.Process(target=read_in_child, args=(slide, results := context.Queue()))).start()
    assert results.get(timeout=60) == NOISE[300:400, 300:400].tobytes()
    child.join()
    for each in (slide, pickle.loads(pickle.dumps(slide))):
        assert all(map(np.array_equal, each.read_regions(wanted), expected))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.HTJ2KLossless])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_dicom_folder_is_listed_and_read(server, device, syntax, is_zipped):
    volume = NOISE.reshape(12, 256, 256)
    files = {f"study/s/{n}.dcm": dicoms.dicom(volume[n : n + 1], syntax, InstanceNumber=n) for n in range(12)}
    files["study/s/README"] = b"These are slices."
    server.authorization, server.query = OPTIONS["headers"]["Authorization"], "sig=s3cr3t"

    def publish():
        if not is_zipped:
            server.files = files
            return server.url("study")
        with zipfile.ZipFile(out := io.BytesIO(), "w") as made:
            for name, data in files.items():
                made.writestr(name, data)
        server.files["1.zip"] = out.getvalue()
        return "zip://study::" + server.url("1.zip")

    (series,) = image.list_series(folder := publish(), storage_options=OPTIONS)
    assert server.bytes_sent < volume.size / 2 and "s3cr3t" not in repr((series, series.files))
    for found in (
        image.read_dicom(folder, device, storage_options=OPTIONS),
        image.read_dicom(folder, device, series=series, storage_options=OPTIONS),
        image.read_dicom(pickle.loads(pickle.dumps(series)), device),
        image.read_dicom(
            [*map(str, series.files[1:]), files["study/s/0.dcm"]], device, storage_options=OPTIONS
        ),
    ):
        assert np.array_equal(found.numpy(), volume) and "s3cr3t" not in repr((found, found.sources))
    files["study/s/12.dcm"] = b"<html>"
    with pytest.raises(image.DecodeError, match=r"study/s/12\.dcm.*lost slice") as raised:
        image.read_dicom(publish(), storage_options=OPTIONS)
    assert "s3cr3t" not in str(raised.value)


def test_other_planes_are_not_fetched(server):
    planes = NOISE.reshape(12, 256, 256)
    options = {"tile": (64, 64), "compression": "zlib", "planarconfig": "separate"}
    tifffile.imwrite(file := io.BytesIO(), planes, photometric="minisblack", **options)
    server.files["a.tif"] = file.getvalue()
    slide = image.open_slide(server.url("a.tif"))
    server.reset()
    assert np.array_equal(slide.read_region(bands=[7, 3]), np.stack([planes[7], planes[3]], -1))
    assert len(server.requests) == 2 and server.bytes_sent < 2.05 * planes[0].size


@pytest.mark.parametrize("write", [tiff, peers.htj2k])
def test_a_pickled_slide_does_not_open_another_version(server, tmp_path, write):
    server.files, path = tmp_path, tmp_path / "a"
    for place in path, f"file://{path}", server.url("a"):
        path.write_bytes(write(NOISE[:64, :64]))
        os.utime(path, (1e9, 1e9))
        with image.open_slide(place) as slide, pickle.loads(pickled := pickle.dumps(slide)) as copy:
            assert copy.levels == slide.levels
        path.write_bytes(path.read_bytes()[:-1] + b"\0")
        with pytest.raises(FileChangedError):
            pickle.loads(pickled)
