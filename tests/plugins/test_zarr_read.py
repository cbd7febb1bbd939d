"""`read` gives what NumPy gives of the samples that zarr has stored."""

import asyncio
import json
import struct
import tracemalloc

import imagecodecs
import mock_driver
import numpy as np
import pytest
from http_server import Server
from image.samples import picture
from numpy.testing import assert_array_equal

from inbounds import image
from inbounds.image.io.files import FileChangedError

zarr = pytest.importorskip("zarr")

import numcodecs  # noqa: E402
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec  # noqa: E402

from inbounds.plugins.zarr import Htj2kCodec, boxes, locations, objects, read  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs are not", "ignore:Combining a `sharding")

SHAPE, CHUNKS, SHARDS = (11, 20, 37), (4, 6, 16), (8, 12, 32)
FORMAT_2, RAW = {"zarr_format": 2}, {"compressors": None}


def numbers(shape, dtype="u2"):
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind in "fc":
        return (rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)).astype(
            dtype
        )
    return np.asarray(
        rng.integers(0, 2, shape) if dtype.kind == "b" else rng.integers(-999, 999, shape)
    ).astype(dtype)


DATA = numbers(SHAPE)


def create(store, data=DATA, **options):
    array = zarr.create_array(store, shape=data.shape, dtype=data.dtype, **{"chunks": CHUNKS, **options})
    array[...] = data
    return array


def selections(shape, count):
    rng = np.random.default_rng(1)
    yield ...
    for _ in range(count):
        spans = [sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in shape]
        steps = rng.choice([1, 1, 1, 2, 5, 17, -1, -3, 0], len(shape)).tolist()
        yield tuple(
            slice(a, b, step) if step > 0 else slice(b, a, step) if step else a
            for (a, b), step in zip(spans, steps, strict=True)
        )


def check(array, data, device="cpu", count=6):
    for selection in selections(data.shape, count):
        expected = np.asarray(data[selection], data.dtype.newbyteorder("="))
        assert_array_equal(
            read(array, selection, device).numpy(), expected, strict=True, err_msg=str(selection)
        )


def numcodec(name, **options):
    return {"name": f"numcodecs.{name}", "configuration": options}


def shards_of(inner, *codecs, **options):
    return ShardingCodec(chunk_shape=inner, codecs=codecs or [BytesCodec(endian="little")], **options)


LAYOUTS = {
    "zstd": {},
    "raw": RAW,
    "blosc": {"compressors": BloscCodec(cname="zstd", shuffle="bitshuffle")},
    "gzip and checksums": {"compressors": [Crc32cCodec(), GzipCodec(), numcodec("crc32c", location="start")]},
    "two compressors": {"compressors": [GzipCodec(), Crc32cCodec(), numcodec("zstd"), Crc32cCodec()]},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "transposed": {"filters": [TransposeCodec(order=(1, 2, 0)), TransposeCodec(order=(1, 0, 2))]},
    "delta": {"filters": [TransposeCodec(order=(1, 2, 0)), numcodec("delta", dtype="<u2")]},
    "shuffled": {"compressors": [numcodec("shuffle", elementsize=2), numcodec("zlib")]},
    "dotted keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "sharded": {"shards": SHARDS},
    "raw shards": {"shards": {"shape": SHARDS, "index_location": "start"}, **RAW},
    "transposed chunks": {"shards": SHARDS, "filters": [TransposeCodec(order=(2, 0, 1))]},
    "unchecked index": {
        "chunks": SHARDS,
        "serializer": shards_of(CHUNKS, index_codecs=[BytesCodec(endian="big")]),
        **RAW,
    },
    "nested": {"chunks": SHARDS, "serializer": shards_of((4, 12, 16), shards_of((2, 6, 16))), **RAW},
    "transposed shards": {
        "chunks": (12, 12, 12),
        "filters": [TransposeCodec(order=(2, 0, 1))],
        "serializer": shards_of((2, 4, 6)),
        **RAW,
    },
    "2 blosc": {**FORMAT_2, "compressors": numcodecs.Blosc()},
    "2 lz4": {
        **FORMAT_2,
        "compressors": numcodecs.LZ4(),
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
    },
    "2 F order": {**FORMAT_2, "order": "F", **RAW},
    "2 filters": {**FORMAT_2, "order": "F", "filters": [numcodecs.Delta("<u2"), numcodecs.Shuffle(4)]},
    "htj2k": {"serializer": Htj2kCodec(), "shards": SHARDS, **RAW},
    "htj2k under zstd": {"serializer": Htj2kCodec(), "filters": [TransposeCodec(order=(2, 1, 0))]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, device, layout):
    data = DATA.copy()
    data[:8, :12, :32] = data[8:, 6:12, 16:32] = 7  # A shard and a chunk are not stored.
    array = create(tmp_path, data, fill_value=7, **LAYOUTS[layout])
    check(tmp_path, data, device)
    check(array, data, device, 1)


@pytest.mark.parametrize("dtype", ["?", "i1", ">i2", "u4", ">u8", "f2", ">f4", "f8", ">c8", "c16"])
def test_types_and_fill_values(device, dtype):
    data, fill = numbers(SHAPE, dtype), {"f": np.nan, "c": 1 - 2j}.get(np.dtype(dtype).kind, 1)
    data[:4] = fill
    check(create({}, data, fill_value=fill, **FORMAT_2), data, device, 2)
    check(create({}, data, fill_value=fill, compressors=Crc32cCodec(), shards=SHARDS), data, device, 2)


@pytest.mark.parametrize(("dtype", "stored"), [(">i4", ">i2"), ("f4", "f4")])
def test_delta_gives_the_sums_that_numpy_does(device, dtype, stored):
    array = create({}, numbers(SHAPE, dtype), filters=numcodecs.Delta(dtype, stored), **FORMAT_2)
    check(array, array[...], device, 0)


def test_delta_of_chunks_that_are_not_aligned(device):
    options = {"filters": numcodec("delta", dtype="<i8"), "compressors": Crc32cCodec()}
    check(create({}, data := numbers(SHAPE, "i8"), **options), data, device, 0)


def test_a_transposition_of_differences(tmp_path, device):
    """zarr 3.1 cannot write this."""
    filters = numcodec("delta", dtype="<u2"), TransposeCodec(order=(1, 2, 0))
    zarr.create_array(tmp_path, shape=SHAPE, chunks=SHAPE, dtype="u2", filters=filters, **RAW)
    (tmp_path / "c/0/0").mkdir(parents=True)
    differences = np.diff(DATA.ravel(), prepend=np.uint16(0)).reshape(SHAPE)
    (tmp_path / "c/0/0/0").write_bytes(differences.transpose(1, 2, 0).tobytes())
    check(tmp_path, DATA, device, 0)


def test_rounding_filters_need_no_decoding():
    filters = [numcodecs.Quantize(2, "f4"), numcodecs.BitRound(5)]
    array = create({}, numbers(SHAPE, "f4"), filters=filters, **FORMAT_2)
    check(array, array[...], count=0)


@pytest.mark.parametrize("options", [{}, FORMAT_2], ids=str)
@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((), ()), ((20_001,), (9_000,)), ((3, 2) * 5, (2,) * 10), ((30, 40, 3), (16, 16, 3))],
)
def test_dimensions(tmp_path, device, shape, chunks, options):
    create(tmp_path, data := numbers(shape, "u1") | 1, chunks=chunks, **options)
    check(tmp_path, np.asarray(data), device)


def test_the_copies_of_a_gpu_on_the_cpu(monkeypatch):
    monkeypatch.setattr(boxes, "block_threads", lambda device: 128)
    check(create({}, **LAYOUTS["2 filters"]), DATA)
    check(create({}, data := numbers((20_001,)), chunks=(9_000,)), data)


def test_selections_are_numpys():
    array = create({})
    for key in (
        -1,
        np.int8(3),
        np.s_[..., 2],
        np.s_[None, 1, ..., None],
        np.s_[5:5],
        np.s_[-99 : 99 : 10**30],
        (),
    ):
        assert_array_equal(read(array, key), DATA[key], strict=True)
    for key in (11, -12, (0, 0, 0, 0), (..., ...)):
        with pytest.raises(IndexError):
            read(array, key)
    for key in ([1, 2], np.array([1]), True, 1.0, "a"):
        with pytest.raises(TypeError, match="a selection is made of"):
            read(array, key)
    assert read(zarr.create_array({}, shape=(0, 5), dtype="u1")).shape == (0, 5)


@pytest.mark.parametrize("layout", ["zstd", "sharded", "nested", "htj2k"])
def test_many_groups(tmp_path, monkeypatch, device, layout):
    monkeypatch.setattr(locations, "_MAX_CHUNKS", 5)
    monkeypatch.setattr(objects.Store, "group_chunks", 2)
    check(create(tmp_path, **LAYOUTS[layout]), DATA, device, 1)


@pytest.mark.parametrize("options", [{"step": 0.05}, {"bits": 12}], ids=str)
def test_fill_masks_and_wider_types(device, options):
    data = numbers(SHAPE, "i4") if "bits" in options else DATA.astype("u1")
    fill = -99_999 if "bits" in options else 200
    array = create({}, data, serializer=Htj2kCodec(**options), fill_value=fill, **RAW)
    array.resize((12, 24, 48))
    assert (read(array, np.s_[:, 20:], device).numpy() == fill).all()
    check(array, array[...], device, 2)


@pytest.mark.parametrize("shape", [(5, 40, 50), (40, 50, 3), (3000,)])
def test_a_large_picture_is_decoded_only_around_the_selection(monkeypatch, device, shape):
    monkeypatch.setattr("inbounds.plugins.zarr.pictures.MIN_WINDOWED_BYTES", 0)
    data = numbers(shape, "u1")
    array = create({}, data, chunks=tuple(min(side, 32) for side in shape), serializer=Htj2kCodec(), **RAW)
    check(array, data, device, 12)
    regions, real = [], image.core.arguments.as_regions
    monkeypatch.setattr(image.core.arguments, "as_regions", lambda *a: regions.append(a[0]) or real(*a))
    assert read(array, (2,) * len(shape), device).numpy() == data[(2,) * len(shape)]
    assert (regions[-1][:, 2:] - regions[-1][:, :2]).tolist() == [[1, 1]]


def with_foreign_codec(folder, data, name, encode, **options):
    """Store one chunk as a codec of imagecodecs does. zarr has no class for it."""
    zarr.create_array(folder, shape=data.shape, chunks=data.shape, dtype=data.dtype, **FORMAT_2, **RAW)
    metadata = json.loads((folder / ".zarray").read_text()) | {"compressor": {"id": name, **options}}
    (folder / ".zarray").write_text(json.dumps(metadata))
    (folder / ".".join("0" * data.ndim)).write_bytes(stream := encode(data))
    return stream


@pytest.mark.parametrize("name", ["jpeg2k", "jpegls", "png", "jpeg", "lz4", "lz4f", "deflate", "zstd", "lzw"])
def test_codecs_of_imagecodecs(tmp_path, device, name):
    pixels, encode = picture(0, (20, 24, 3)), getattr(imagecodecs, f"{name}_encode")
    is_picture = name.startswith(("jpeg", "png"))
    stream = with_foreign_codec(
        tmp_path, pixels, f"imagecodecs_{name}", lambda a: encode(a if is_picture else a.tobytes())
    )
    check(tmp_path, imagecodecs.jpeg_decode(stream) if name == "jpeg" else pixels, device, 1)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({**FORMAT_2, "compressors": numcodecs.BZ2()}, "the codec 'bz2'"),
        ({"compressors": numcodec("lzma"), "chunks": CHUNKS, "shards": SHARDS}, "the codec 'lzma'"),
        ({**FORMAT_2, "filters": numcodecs.FixedScaleOffset(1, 2, "u2")}, "the codec 'fixedscaleoffset'"),
        ({"chunks": SHARDS, "serializer": shards_of(CHUNKS)}, "the codec 'zstd' applied to whole shards"),
        (
            {**FORMAT_2, "dtype": "f8", "filters": numcodecs.Quantize(2, "f8", "f4")},
            "the codec 'quantize' .*astype",
        ),
        ({"dtype": "M8[s]"}, r"the data type datetime64\[s\]"),
        ({"dtype": str}, "the data type [Ss]tring"),
    ],
)
def test_what_we_lack_is_refused_by_name(tmp_path, options, named):
    for given in zarr.create_array(tmp_path, **{"shape": SHAPE, "dtype": "u2", **options}), tmp_path:
        with pytest.raises(image.DecodeError, match=f"unsupported: inbounds does not read {named}") as caught:
            read(given)
        assert caught.value.filename.rstrip("/") == str(tmp_path)


@pytest.mark.parametrize("shards", [None, SHARDS])
def test_missing_chunks_are_errors_if_zarr_is_set_so(tmp_path, shards):
    create(tmp_path, DATA * (np.arange(37) < 16).astype("u2"), shards=shards)
    with zarr.config.set({"array.read_missing_chunks": False}), Server(tmp_path) as server:
        for given in tmp_path, server.url():
            assert_array_equal(read(given, np.s_[..., :16]), DATA[..., :16])
            with pytest.raises(FileNotFoundError, match=r"read_missing_chunks is false.*c/0/0/1"):
                read(given)


def test_nested_chunks_whose_separator_is_not_stated(tmp_path, device):
    data = DATA.copy()
    data[:4] = 0
    create(tmp_path, data, chunk_key_encoding={"name": "v2", "separator": "/"}, **FORMAT_2)
    document = json.loads((tmp_path / ".zarray").read_text())
    del document["dimension_separator"]
    (tmp_path / ".zarray").write_text(json.dumps(document))
    with Server(tmp_path) as server:
        for given in tmp_path, server.url(), zarr.open_array(tmp_path):
            check(given, data, device, 2)
            assert_array_equal(read(given, 0, device).numpy(), data[0])


def test_a_server_that_refuses_missing_keys(tmp_path):
    create(tmp_path, **FORMAT_2)
    with Server(tmp_path) as server:
        server.faults += [403]
        check(server.url(), DATA, count=0)
        server.fault = 403
        with pytest.raises(PermissionError, match=r"zarr\.json"):
            read(server.url())


def test_a_path_into_a_zip_file(tmp_path):
    for name in None, "group/0":
        with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
            create(store, shards=SHARDS, name=name)
        check(tmp_path / "a.zip" / (name or ""), DATA, count=1)
    with pytest.raises(image.DecodeError, match=r"this is a zarr group.*it holds \['group'\]"):
        read(tmp_path / "a.zip")
    with pytest.raises(FileNotFoundError, match="There is no zarr array"):
        read(tmp_path / "a.zip" / "1")
    data = (tmp_path / "a.zip").read_bytes()
    (tmp_path / "a.zip").write_bytes(flipped(data, data.index(b"group/0/c/0/0/0") + 40))
    with pytest.raises(image.DecodeError, match="group/0/c/0/0/0: damaged: the ZIP file cannot be read"):
        read(tmp_path / "a.zip/group/0")
    (tmp_path / "a.zip").write_bytes(flipped(data, data.rindex(b"group/0/c/0/0/0")))
    with pytest.raises(image.DecodeError, match="damaged: the ZIP file cannot be read"):
        read(tmp_path / "a.zip/group/0")


def test_what_is_no_array(tmp_path):
    with pytest.raises(FileNotFoundError, match="There is no zarr array"):
        read(tmp_path)
    for number in 2, 3:
        group = zarr.create_group(tmp_path / str(number), zarr_format=number)
        check(group.create_array("a{b}/0", data=DATA), DATA, count=0)
        with pytest.raises(image.DecodeError, match=r"this is a zarr group.*it holds \['a\{b\}'\]"):
            read(tmp_path / str(number))
    with pytest.raises(TypeError, match="not Group"):
        read(group)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


@pytest.mark.parametrize(
    ("layout", "change", "message"),
    [
        ("zstd", lambda data: data[:-9], "truncated: zstd: "),
        ("zstd", lambda data: b"", "truncated: the chunk has only 0 bytes"),
        ("zstd", lambda data: imagecodecs.zstd_encode(bytes(99)), "damaged: it expands to 99 bytes, not 768"),
        ("zstd", lambda data: imagecodecs.zstd_encode(bytes(999)), "damaged: zstd: .* more bytes than were"),
        ("raw", lambda data: data[:-2], "truncated: the chunk has only 766 bytes"),
        ("raw", lambda data: data + b"..", "damaged: the chunk has more than 768 bytes"),
        ("gzip and checksums", lambda data: flipped(data, 40), "damaged: its CRC-32C is wrong"),
        ("two compressors", lambda data: flipped(data, -1), "damaged: its CRC-32C is wrong"),
        ("sharded", lambda data: flipped(data, -9), "damaged: the CRC-32C of the shard's index is wrong"),
        ("sharded", lambda data: data[:50], "truncated: the shard is shorter than its index of 132 bytes"),
        (
            "raw shards",
            lambda data: data[:-1],
            r"\w+: the chunk at \(4, 18, 16\)|\w+: the chunk at \(4, 6, 16\)",
        ),
        (
            "unchecked index",
            lambda data: data[:-16] + struct.pack(">QQ", 2**63, 768),
            r"damaged: .*\(4, 6, 16\)",
        ),
        ("htj2k", lambda data: flipped(data, 11), r"damaged: the chunk at \(0, 0, 0\)"),
    ],
)
def test_a_bad_chunk_is_named_and_spoils_only_itself(tmp_path, device, layout, change, message):
    create(tmp_path, **LAYOUTS[layout])
    (path := tmp_path / "c/0/0/0").write_bytes(change(path.read_bytes()))
    memory = {
        str(each.relative_to(tmp_path)): each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()
    }
    buffers = {key: zarr.core.buffer.cpu.Buffer.from_bytes(data) for key, data in memory.items()}
    with Server(memory) as server:
        for given in tmp_path, zarr.open_array(buffers), server.url():
            with pytest.raises(image.DecodeError, match=f"c/0/0/0: ({message})"):
                read(given, device=device)
            assert_array_equal(read(given, np.s_[8:], device).numpy(), DATA[8:])


def test_limits_bound_the_result_only_if_they_are_given(monkeypatch):
    array = create({})
    monkeypatch.setattr("inbounds.plugins.zarr.api.DEFAULT_LIMITS", small := image.Limits(decoded_bytes=768))
    check(array, DATA, count=0)
    with pytest.raises(image.DecodeError, match="the selection has 16,280 bytes: the limit is 768"):
        read(array, limits=small)
    with pytest.raises(image.DecodeError, match="a chunk has 768 bytes: the limit is 767"):
        read(array, (0, 0, 0), limits=image.Limits(decoded_bytes=767))
    huge = zarr.create_array({}, shape=(1 << 40, 1 << 40), chunks=(8, 8), dtype="u1", fill_value=3)
    with pytest.raises(image.DecodeError, match=r"cpu has .* bytes of memory"):
        read(huge)
    assert read(huge, np.s_[:: 1 << 39, -2:]).tolist() == [[3, 3], [3, 3]]


def test_tables_are_bounded_however_many_chunks_there_are(tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "_MAX_CHUNKS", 1024)
    zarr.create_array(tmp_path, shape=(256, 256), chunks=(1, 1), dtype="u1", fill_value=3)
    read(tmp_path, np.s_[:8])
    tracemalloc.start()
    try:
        assert (read(tmp_path) == 3).all() and tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()


LARGE = numbers((64, 64, 64))
LARGE_SHARDS = {"chunks": (16, 16, 16), "shards": (64, 64, 32)}


class Watched(zarr.storage.WrapperStore):
    async def get(self, key, prototype, byte_range=None):
        self.requests.append(byte_range)
        return await self._store.get(key, prototype, self.rewrite(key, byte_range))

    def rewrite(self, key, byte_range):
        return byte_range


def watched(store):
    (wrapper := Watched(zarr.storage.MemoryStore(store))).requests = []
    array = zarr.open_array(wrapper, mode="r+")
    array.store.requests.clear()
    return array


def test_any_store_is_asked_only_for_merged_ranges():
    create(store := {}, LARGE, **LARGE_SHARDS, **RAW)
    array = watched(store)
    assert_array_equal(read(array, np.s_[:32, :32, :32]), LARGE[:32, :32, :32])
    index, chunks, index_again = array.store.requests
    assert index == index_again and (index.suffix, chunks.end - chunks.start) == (32 * 16 + 4, 2 * 32**3)
    assert read(array, (5, 5, 5)) == LARGE[5, 5, 5]
    assert array.store.requests[-2].end - array.store.requests[-2].start == 2
    array.store.rewrite = lambda key, byte_range: None
    check(array, LARGE, count=2)


def test_a_shard_that_is_rewritten_during_a_read_is_an_error():
    create(store := {}, LARGE, **LARGE_SHARDS, **RAW)
    create(other := {}, LARGE * (np.arange(64) > 15).astype("u2"), **LARGE_SHARDS, **RAW)
    array = watched(store)
    array.store.rewrite = lambda _, part: (hasattr(part, "start") and store.update(other)) or part
    with pytest.raises(FileChangedError):
        read(array, (0, 0, 0))


def test_a_zip_file_and_a_running_event_loop(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        create(store, shards=SHARDS, name="inner")

    async def inside(given):
        check(given, DATA, count=1)

    with zarr.storage.ZipStore(tmp_path / "a.zip") as store:
        asyncio.run(inside(array := zarr.open_array(store, path="inner", mode="r")))
        with pytest.raises(zarr.core.sync.SyncError):
            zarr.core.sync.sync(inside(array))
    asyncio.run(inside(f"zip://inner::{tmp_path / 'a.zip'}"))


@pytest.mark.parametrize("layout", ["zstd", "2 F order", "sharded", "raw shards", "nested"])
def test_urls(tmp_path, device, layout):
    data = DATA.copy()
    data[:8, :12, :32] = 0
    create(tmp_path / "a", data, **LAYOUTS[layout])
    with Server(tmp_path, query="signature=secret") as server:
        server.faults += [None, 503, "cut"]
        check(server.url("a"), data, device, 2)
        server.query, server.fault = None, "whole"
        check(zarr.open_array(server.url(), path="a", mode="r"), data, device, 1)


def test_a_remote_read_is_concurrent_and_fetches_little(tmp_path):
    create(tmp_path, LARGE, **LARGE_SHARDS)
    with Server(tmp_path, delay=0.02, authorization="Bearer token") as server:
        options = {"headers": {"Authorization": "Bearer token"}}
        found = read(server.url(), np.s_[:16, :16, 16:48], storage_options=options)
        assert_array_equal(found, LARGE[:16, :16, 16:48])
        assert server.bytes_sent < 2 * 2 * 16**3 + 3000 and server.most_at_once > 1


def test_remote_errors_hold_no_secret_and_a_change_is_noticed(tmp_path):
    create(tmp_path, shards=SHARDS)
    with Server(tmp_path, query="signature=secret") as server:
        server.faults += [None, 403]
        with pytest.raises(PermissionError, match="c/0/0/0") as caught:
            read(server.url(), (0, 0, 0))
        assert "secret" not in str(caught.value)
        server.faults += [
            None,
            None,
            None,
            lambda: create(tmp_path, DATA // 9, shards=SHARDS, overwrite=True) and None,
        ]
        with pytest.raises(FileChangedError) as caught:
            read(server.url(), (0, 0, 0))
        assert "secret" not in str(caught.value)


def test_a_gpu_gets_a_complex_array_and_no_picture_codec_is_imported(tmp_path):
    create(tmp_path / "a", numbers(SHAPE, "c8"), **RAW)
    source = f"""
        import sys
        from inbounds.plugins.zarr import read

        found = read({str(tmp_path / "a")!r}, 1, "cuda")
        assert repr(found) == "<ib.DeviceArray of complex64, shape (20, 37), on cuda:0>"
        assert found.numpy().dtype == "c8" and found.view("f4").shape == (20, 74)
        assert not [name for name in sys.modules if "image.codecs." in name or "compression.zstd" in name]
    """
    mock_driver.run(tmp_path, source)
