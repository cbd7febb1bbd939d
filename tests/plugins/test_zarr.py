import itertools
import json
import pickle
import struct

import numpy as np
import pytest
from image import editing
from image.peers import htj2k, openjph
from image.samples import assert_close, picture, psnr

from inbounds import image

zarr = pytest.importorskip("zarr")

from inbounds.plugins.zarr import Htj2kCodec, configure  # noqa: E402

RGB = picture(0, (100, 130, 3))


def stored(pixels, chunks, store=None, codec=None, **options):
    array = empty(pixels, chunks, store, codec, **options)
    array[...] = pixels
    return array


def empty(like, chunks, store=None, codec=None, **options):
    options = {"serializer": codec or Htj2kCodec(), "compressors": None, **options}
    return zarr.create_array(
        {} if store is None else store, shape=like.shape, dtype=like.dtype, chunks=chunks, **options
    )


@pytest.fixture
def calls(monkeypatch):
    """The size of each batch that is coded."""
    sizes = []
    for name in ("encode_batch", "decode_batch"):
        real = getattr(image, name)
        monkeypatch.setattr(
            image, name, lambda items, *a, real=real, **k: sizes.append(len(items)) or real(items, *a, **k)
        )
    return sizes


def test_chunks_are_codestreams_that_others_read_and_write(tmp_path):
    stored(RGB, (64, 64, 3), tmp_path, Htj2kCodec(levels=np.int64(3)))
    codecs = json.loads((tmp_path / "zarr.json").read_text())["codecs"]
    options = {"planar": False, "reversible": True, "resolutions": 4}
    assert codecs == [{"name": "imagecodecs_htj2k", "configuration": options}]
    assert_close(openjph((tmp_path / "c/0/1/0").read_bytes()), RGB[:64, 64:128])
    (tmp_path / "c/0/0/0").write_bytes(htj2k(~RGB[:64, :64]))
    array = pickle.loads(pickle.dumps(zarr.open_array(tmp_path)))
    assert_close(array[:64, :64], ~RGB[:64, :64])
    assert_close(array[60:, 70:], RGB[60:, 70:])


@pytest.mark.parametrize("shards", [None, (128, 160, 3)])
def test_a_batch_is_one_call(device, calls, shards):
    with configure(device, batch_size=16):
        assert_close(stored(RGB, (32, 32, 3), shards=shards)[:], RGB)
    assert sorted(calls) == [4, 4, 16, 16]
    assert zarr.config.get("codec_pipeline.batch_size") == 1


@pytest.mark.parametrize(
    ("shape", "chunks", "dtype", "options"),
    [
        ((5, 30, 40), (2, 16, 32), "i2", {}),
        ((2, 1, 3, 30, 40), (1, 1, 1, 30, 40), ">u2", {}),
        ((30, 40), (16, 32), "u1", {"config": {"order": "F"}}),
        ((30, 40, 2), (30, 1, 2), "i1", {}),
        ((3, 30, 40), (3, 16, 16), "u1", {"filters": [zarr.codecs.TransposeCodec(order=(1, 2, 0))]}),
        ((30, 40), (16, 32), "i8", {"codec": Htj2kCodec(bits=16)}),
        ((30, 40), (16, 32), "?", {}),
        ((100,), (64,), "u1", {}),
        ((), (), "u1", {}),
    ],
)
def test_shapes_and_types(shape, chunks, dtype, options):
    numbers = np.random.default_rng(0).integers(-(1 << 15), 1 << 15, shape)
    pixels = np.asarray(numbers > 0 if dtype == "?" else numbers).astype(dtype)
    np.testing.assert_array_equal(stored(pixels, chunks, **options)[...], pixels)


def test_missing_chunks_and_partial_writes():
    expected = np.full_like(RGB, 7)
    with configure():
        array = stored(expected, (32, 32, 3), fill_value=7)
        for place in (np.s_[40:70, 10:50], np.s_[60:, 30:100, 1]):
            array[place] = expected[place] = RGB[place]
        assert_close(array[:], expected)
    assert 0 < array.nchunks_initialized < array.nchunks


def test_lossy():
    assert 35 <= psnr(stored(RGB, RGB.shape, codec=Htj2kCodec(psnr=35))[:], RGB) <= 35.2


PIPELINES = {
    "alone": {},
    "compressed": {"compressors": "auto", "fill_value": 200},
    "transposed": {"filters": [zarr.codecs.TransposeCodec(order=(0, 2, 1))]},
    "sharded": {"shards": (8, 64, 64)},
}
VOLUME = np.stack([picture(seed, (33, 40)) for seed in range(5)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_edge_chunks_meet_the_psnr(pipeline):
    with configure():
        array = stored(VOLUME, (4, 32, 32), codec=Htj2kCodec(psnr=32), **PIPELINES[pipeline])
    found = array[:]
    for corner in itertools.product((0, 4), (0, 32), (0, 32)):
        chunk = tuple(slice(start, start + side) for start, side in zip(corner, (4, 32, 32), strict=True))
        assert psnr(found[chunk], VOLUME[chunk]) >= 32
    assert psnr(found[:4, :32, :32], VOLUME[:4, :32, :32]) <= 32.2
    assert psnr(found[4, :32, :32], VOLUME[4, :32, :32]) <= 34


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("loss", [{"psnr": 32}, {"step": 0.05}, {"bpp": 1}], ids=str)
def test_a_partial_write_leaves_the_rest_of_a_lossy_chunk_as_it_was(pipeline, loss):
    with configure():
        array = stored(VOLUME, (4, 32, 32), codec=Htj2kCodec(**loss), **PIPELINES[pipeline])
    expected = array[:]
    for place in (1, np.s_[2:, 5:9, ::3], VOLUME > 200):
        expected[place] = ~VOLUME[place]
        with pytest.warns(UserWarning, match="stored losslessly"):
            array[place] = ~VOLUME[place]
        assert_close(array[:], expected)
    array[:4, :32, :32] = VOLUME[:4, :32, :32]
    assert (array[:4, :32, :32] != VOLUME[:4, :32, :32]).mean() > 0.5


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("loss", [{"psnr": 32}, {"step": 0.05}, {"bpp": 2}], ids=str)
def test_cells_that_were_never_written_keep_the_fill_value(monkeypatch, pipeline, loss):
    monkeypatch.setattr("inbounds.plugins.zarr.pictures.MIN_WINDOWED_BYTES", 0)
    z, y, x = np.indices(VOLUME.shape)
    for place in (np.s_[:, :8], np.s_[1:3, 5::3, 2:31], np.hypot(y - 15, x - 15) < 12 + 0 * z):
        with configure():
            array = empty(VOLUME, (4, 32, 32), codec=Htj2kCodec(**loss), **PIPELINES[pipeline])
        expected = np.full_like(VOLUME, array.fill_value)
        array[place] = expected[place] = VOLUME[place]
        assert (array[:][place] != VOLUME[place]).any()
        assert_close(array[2, 3:30, 9:21], array[:][2, 3:30, 9:21])
        expected[place] = array[:][place]
        assert_close(array[:], expected)


def test_a_lossy_array_grows_by_its_fill_value():
    array = stored(RGB[:10, :64], (64, 64, 3), store := {}, Htj2kCodec(bpp=1), fill_value=9)
    array.resize((64, 64, 3))
    assert (array[10:] == 9).all() and len(store["c/0/0/0"]) <= 64 * 64 / 8
    assert openjph(store["c/0/0/0"].to_bytes()).shape == (64, 64, 3)


@pytest.mark.parametrize(("dtype", "fill"), [("u2", 65535), ("i4", -99999), ("u8", 2**64 - 1)])
def test_a_fill_value_need_not_fit_the_bits(monkeypatch, dtype, fill):
    monkeypatch.setattr("inbounds.plugins.zarr.fill_masks._MAX_PART", 20)
    pixels = np.where(RGB[..., 0] % 3, RGB[..., 0].astype(dtype), np.array(fill, dtype))
    array = stored(pixels, (64, 64), store := {}, Htj2kCodec(bits=12), fill_value=fill)
    np.testing.assert_array_equal(array[:], pixels)
    data = store["c/0/0"].to_bytes()
    at = data.index(b"inbounds fill") + 25
    store["c/0/0"] = type(store["c/0/0"]).from_bytes(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])
    with pytest.raises(image.DecodeError, match="invalid fill mask"):
        array[:]


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")
@pytest.mark.parametrize("outer", ["compressed", "transposed"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_partial_write_to_a_shard_under_another_codec_loses_nothing_more(outer, is_nested):
    codec = zarr.codecs.ShardingCodec(chunk_shape=(2, 16, 16), codecs=[Htj2kCodec(step=0.05)])
    codec = zarr.codecs.ShardingCodec(chunk_shape=(2, 32, 32), codecs=[codec]) if is_nested else codec
    with configure():
        array = stored(VOLUME, (4, 32, 32), codec=codec, **PIPELINES[outer])
    expected = array[:]
    expected[:4, :32, 32:35] = ~VOLUME[:4, :32, 32:35]
    with pytest.warns(UserWarning, match="stored losslessly"):
        array[:4, :32, :35] = ~VOLUME[:4, :32, :35]
    assert_close(array[:, :, 32:], expected[:, :, 32:])
    assert (array[:4, :32, :32] != ~VOLUME[:4, :32, :32]).mean() > 0.5  # This shard was written whole.


@pytest.mark.filterwarnings("ignore:a write to part", "ignore:divide by zero")
def test_every_slice_that_is_written_alone_meets_the_psnr():
    array = empty(VOLUME, VOLUME.shape, codec=Htj2kCodec(psnr=32))
    for z, plane in enumerate(VOLUME):
        array[z] = plane
    assert min(map(psnr, array[:], VOLUME)) >= 32


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((9, 50, 60), (6, 40, 32)),
        ((3, 4, 30, 20, 3), (2, 4, 30, 20, 3)),
        ((300,), (256,)),
        ((9, 2, 70), (9, 1, 64)),
    ],
)
@pytest.mark.parametrize("is_sharded", [False, True])
def test_windows(monkeypatch, shape, chunks, is_sharded):
    monkeypatch.setattr("inbounds.plugins.zarr.pictures.MIN_WINDOWED_BYTES", 0)
    rng = np.random.default_rng(0)
    pixels = rng.integers(-999, 999, shape, np.int16)
    with configure():
        array = stored(pixels, chunks, shards=chunks if is_sharded else None)
    for _ in range(12):
        spans = [sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in shape]
        basic = tuple(a if rng.random() < 0.4 else slice(a, b, int(rng.integers(1, 4))) for a, b in spans)
        np.testing.assert_array_equal(array[basic], pixels[basic])
        points = tuple(rng.integers(a, b, 3) for a, b in spans)
        np.testing.assert_array_equal(array.vindex[points], pixels[points])
        if not is_sharded:
            for last in (points[-1], np.isin(np.arange(shape[-1]), points[-1])):
                np.testing.assert_array_equal(array.oindex[*basic[:-1], last], pixels[basic[:-1]][..., last])


def blank(side):
    """A codestream of a few bytes for a square of mid-grey."""
    size = struct.pack(">8I", side, side, 0, 0, side, side, 0, 0)
    return editing.patched(htj2k(np.full((64, 64), 128, np.uint8), levels=5), editing.SIZ, 6, size)


def test_a_window_of_a_huge_chunk_costs_the_window(tmp_path):
    like = np.broadcast_to(np.uint8(0), (1 << 14, 1 << 14))
    array = empty(like, like.shape, tmp_path)
    (tmp_path / "c/0").mkdir(parents=True)
    (tmp_path / "c/0/0").write_bytes(blank(1 << 14))
    with configure(limits=image.Limits(decoded_bytes=100)):
        assert_close(array[9000:9010, 70:80], np.full((10, 10), 128, np.uint8))
        with pytest.raises(image.DecodeError, match=r"110 bytes.*the limit is 100 decoded bytes"):
            array[9000:9010, 70:81]
        (tmp_path / "c/0/0").write_bytes(blank(1 << 15))
        with pytest.raises(image.DecodeError, match=r"holds uint8 of shape \(32768, 32768\)"):
            array[9000:9010, 70:80]


@pytest.mark.parametrize("compressors", [None, "auto"])
def test_limits_bound_a_batch(calls, compressors):
    with configure(limits=image.Limits(decoded_bytes=3 * 64 * 64 * 3)):
        array = stored(RGB, (64, 64, 3), compressors=compressors)
        assert_close(array[:64], RGB[:64])
        calls.clear()
        with pytest.raises(image.DecodeError, match="the limit is 36,864 decoded bytes"):
            array[:]
    assert not calls
    with configure(limits=image.Limits(code_blocks=2)), pytest.raises(image.DecodeError, match="code-blocks"):
        array[:9, :9]


def test_a_chunk_of_another_size_is_refused_from_its_header(tmp_path, monkeypatch):
    array = stored(RGB[:16, :16, 0], (16, 16), tmp_path)
    (tmp_path / "c/0/0").write_bytes(blank(1 << 14))
    monkeypatch.setattr("inbounds.image.api.decode_files", lambda *_: pytest.fail("it was decoded"))
    with pytest.raises(image.DecodeError, match=r"damaged: .*holds uint8 of shape \(16384, 16384\)"):
        array[:]


@pytest.mark.parametrize("configuration", [{"quality": 9}, {"psnr": "high"}, {"step": 10**400}, [], None])
def test_a_bad_configuration_is_a_value_error(configuration):
    with pytest.raises(ValueError, match=r"the configuration of inbounds\.htj2k"):
        Htj2kCodec.from_dict({"name": "inbounds.htj2k", "configuration": configuration})


@pytest.mark.parametrize("option", ["step", "bpp", "psnr", "bits", "levels", "colour_transform"])
def test_any_value_in_the_metadata_works_or_is_a_value_error(tmp_path, option):
    empty(RGB[:8, :8], (8, 8, 3), tmp_path)
    metadata, outcomes = json.loads((tmp_path / "zarr.json").read_text()), set()
    for value in (None, True, -1, 1e-320, 0.5, 1e308, 10**30, float("nan"), "x", [1], {}):
        metadata["codecs"][0] = {"name": "inbounds.htj2k", "configuration": {option: value}}
        (tmp_path / "zarr.json").write_text(json.dumps(metadata))
        try:
            array = zarr.open_array(tmp_path)
            array[:] = RGB[:8, :8]
            outcomes.add(array[:].shape)
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {(8, 8, 3), "refused"}


def test_what_cannot_be_stored_is_refused():
    with pytest.raises(ValueError, match="integers of up to 16 bits, not float32"):
        stored(np.ones((8, 8), np.float32), (4, 4), shards=(8, 8))
    with pytest.raises(ValueError, match="int32 must give `bits`"):
        stored(np.ones((8, 8), np.int32), (4, 4))
    with pytest.raises(image.EncodeError, match=r"^a chunk of the zarr array: .*12"):
        stored(np.full((8, 8), 5000, np.uint16), (4, 4), codec=Htj2kCodec(bits=12))
    with pytest.raises(ValueError, match="at most 8 for uint8, not 12"):
        stored(np.ones((8, 8), np.uint8), (4, 4), codec=Htj2kCodec(bits=12))
    with pytest.raises(ValueError, match="only one of step and psnr"):
        Htj2kCodec(step=0.01, psnr=40)
    with pytest.raises(ValueError, match="bits must be at most 16"):
        Htj2kCodec(bits=17)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (htj2k(RGB[:64, :64])[:-99], "truncated: a chunk of the zarr array"),
        (htj2k(RGB[:32, :128]), r"holds uint8 of shape \(32, 128, 3\), not uint8 of shape \(64, 64, 3\)"),
        (htj2k(RGB[:64, :64] * np.uint16(99)), "holds uint16"),
    ],
    ids=["cut", "shape", "type"],
)
def test_a_bad_chunk_spoils_only_itself(tmp_path, contents, message):
    array = stored(RGB, (64, 64, 3), tmp_path)
    (tmp_path / "c/0/0/0").write_bytes(contents)
    with pytest.raises(image.DecodeError, match=message):
        array[:64, :64]
    assert_close(array[64:], RGB[64:])
