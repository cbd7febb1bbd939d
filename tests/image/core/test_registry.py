"""A new format is one module and one row of the registry."""

import json
import struct
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from image import toy_codec
from image.samples import assert_close, host, picture
from image.toy_codec import ToyDecoder

import inbounds as ib
from inbounds import image
from inbounds.batching.lazy_import import load
from inbounds.cli import main
from inbounds.image.codecs.raster import RasterChunk, RasterDecoder
from inbounds.image.core import registry
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.decoding import decode_images
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.registry import Codec
from inbounds.image.core.stream_spec import StreamSpec

TOY = Codec("toy", "Toy", "image.toy_codec:ToyDecoder", signatures=(b"TOY1",))
DOCS = Path(__file__).parents[3] / "docs"
PIXELS = picture(0, (21, 34, 3))
SAMPLES = resources.files("inbounds.image").joinpath("samples")
JPEG, HTJ2K = (
    SAMPLES.joinpath(name).read_bytes() for name in ("jpeg-baseline-420.jpg", "htj2k-rgb8-lossless.j2c")
)


def toy(pixels):
    pixels = np.atleast_3d(pixels)
    return (
        b"TOY1" + struct.pack(">2HB", *pixels.shape) + np.diff(pixels, axis=1, prepend=np.uint8(0)).tobytes()
    )


@pytest.fixture
def register(monkeypatch):
    return lambda *rows: monkeypatch.setattr(registry, "CODECS", (*registry.CODECS, *rows))


@pytest.fixture(autouse=True)
def with_toy(register):
    register(TOY)


def test_the_toy_decodes_whole_in_part_and_by_planes(device, tmp_path):
    assert_close(image.decode(toy(PIXELS), device), PIXELS)
    assert_close(image.decode(toy(PIXELS[..., 0]), device), PIXELS[..., 0])
    assert_close(image.decode(toy(PIXELS), device, region=(3, 5, 20, 9)), PIXELS[3:20, 5:9])
    planes = image.decode_components(toy(PIXELS), device, region=(1, 0, 21, 33))
    assert_close(np.dstack(list(map(host, planes))), PIXELS[1:, :33])
    large = picture(1, (600, 600))  # Its path is read as a sparse file.
    (tmp_path / "large").write_bytes(toy(large))
    assert_close(image.decode(tmp_path / "large", device, region=(590, 0, 600, 9)), large[590:, :9])


def test_the_toy_shares_a_batch_with_other_formats(device, monkeypatch):
    monkeypatch.setattr(ToyDecoder, "cpu_chunk_bytes", 6000)
    monkeypatch.setattr(ToyDecoder, "upload_bytes", 3000)
    files = [
        toy(PIXELS),
        JPEG,
        toy(PIXELS)[:-1],
        bytearray(toy(PIXELS[:5])),
        HTJ2K,
        b"TOY1",
        b"TO",
        b"?",
        toy(PIXELS),
    ]
    whole, jpeg, cut, short, htj2k, *bad, last = image.decode_batch(files, device, "return")
    for decoded, pixels in (whole, PIXELS), (short, PIXELS[:5]), (last, PIXELS):
        assert_close(decoded, pixels)
    assert_close(jpeg, image.decode(JPEG))
    assert_close(htj2k, image.decode(HTJ2K))
    assert [(each.index, each.kind, each.offset, each.cause) for each in (cut, *bad)] == [
        (2, "truncated", len(files[2]), "the toy file ends inside a row"),
        (5, "truncated", 4, "the toy file ends inside its header"),
        (6, "truncated", 2, "the file ends inside its signature"),
        (7, "unsupported", 0, "this is not a JPEG, JPEG 2000, JPEG-LS, PNG, Toy, DICOM or TIFF file"),
    ]


def test_the_toy_fills_a_tensor(device):
    files, regions = [toy(PIXELS), HTJ2K, toy(PIXELS)], [(0, 0, 4, 4), (0, 0, 4, 4), (9, 9, 13, 13)]
    tensor = host(image.decode_tensor(files, device, "uint8", "NHWC", regions=regions))
    assert_close(tensor, np.stack([PIXELS[:4, :4], image.decode(HTJ2K)[:4, :4], PIXELS[9:13, 9:13]]))


def test_the_toy_is_described():
    found = image.info(toy(PIXELS), limits=image.Limits(decoded_bytes=1))
    assert (found.format, found.width, found.height, found.channels, found.bits) == ("toy", 34, 21, 3, 8)
    assert (found.levels, found.tile_size, found.photometric) == (0, (34, 21), "RGB")


def test_the_toy_gives_its_whole_rows_with_partial(device):
    expected = PIXELS.copy()
    expected[-1] = 0
    assert_close(image.decode(toy(PIXELS)[:-1], device, partial=True), expected)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (toy(PIXELS), {"reduce": 1}, "no reduced resolutions"),
        (toy(PIXELS), {"region": (0, 0, 22, 1)}, "not inside the image"),
        (toy(PIXELS), {"color": "ycbcr"}, "not converted"),
        (toy(PIXELS), {"limits": image.Limits(PIXELS.size - 1)}, "too large"),
        (b"TOY1" + b"\xff" * 5, {}, "too large"),
        (toy(PIXELS[:0]), {}, "has no height"),
    ],
    ids=range(6),
)
def test_what_the_toy_cannot_do_is_refused_by_name(data, options, cause):
    with pytest.raises(image.DecodeError, match=cause):
        image.decode(data, **options)


def test_the_toy_has_no_encoder_and_no_transcoder():
    with pytest.raises(ValueError, match='must be "htj2k" or "j2k" or "jpeg", not'):
        image.encode(PIXELS, "toy")
    with pytest.raises(image.DecodeError, match="cannot be transcoded"):
        image.transcode(toy(PIXELS), "htj2k")


def test_the_command_line_reads_the_toy(tmp_path, capsys):
    (source := tmp_path / "a.toy").write_bytes(toy(PIXELS))

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, args)))
        out, err = capsys.readouterr()
        assert not stop.value.code, err
        return out

    assert "Toy" in run("info", source) and "code-blocks" not in run("info", source)
    assert json.loads(run("info", "--json", source))[0]["format"] == "toy"
    run("decode", source, "-o", tmp_path / "a.npy", "--device", "cpu")
    assert_close(np.load(tmp_path / "a.npy"), PIXELS)
    run("decode", source, "-o", tmp_path / "b.npy", "--device", "cpu", "--region", "1,2,9,8")
    assert_close(np.load(tmp_path / "b.npy"), PIXELS[1:9, 2:8])


@ib.kernel
def scale_bytes(chunk: RasterChunk, step: float) -> None:
    stream, samples = chunk.stream(ib.global_id()), chunk.image(ib.global_id()).reshape(-1)
    for at in range(len(samples)):
        samples[at] = stream[at] * step


class ScaledDecoder(RasterDecoder):
    """A codec with no header: a sample is a byte times the option "step"."""

    def decode(self, chunk):
        scale_bytes.forall(len(chunk))(chunk.arrays, self.job.spec.options["step"])


class PickyDecoder(ToyDecoder):
    """It shares the toy's signature, and passes on the files that are not grey."""

    def read_headers(self, headers, files):
        super().read_headers(headers, files)
        headers["error_code"][headers["shape"]["channels"] != 1] = CommonError.UNKNOWN_FORMAT


def test_a_container_names_a_headerless_codec_with_float_samples(device, register):
    register(Codec("scaled", "Scaled", f"{__name__}:ScaledDecoder"))
    streams = [JPEG[:24], bytes(range(6))]  # The first has a signature, which must not count.
    spec = StreamSpec("scaled", [(2, 4, 3), (3, 2, 1)], np.dtype("f4"), options={"step": 0.25})
    batch = parse_headers(streams, ib.device(device), image.Limits(), regions=[None, (1, 0, 3, 2)], spec=spec)
    first, second = map(host, decode_images(batch, "raise"))
    assert first.dtype == second.dtype == np.float32
    assert np.array_equal(first, np.frombuffer(JPEG[:24], np.uint8).reshape(2, 4, 3) / 4)
    assert second.tolist() == [[0.5, 0.75], [1, 1.25]]
    with pytest.raises(ValueError, match="its shape and type must be given"):
        parse_headers(streams, "cpu", image.Limits(), spec=StreamSpec("scaled"))


def test_a_codec_passes_files_on_to_a_later_one_with_its_signature(monkeypatch):
    picky = Codec("picky", "Picky", f"{__name__}:PickyDecoder", (b"TOY",))
    monkeypatch.setattr(registry, "CODECS", (picky, TOY))
    files = [toy(PIXELS), toy(PIXELS[..., 0])]
    assert [image.info(each).format for each in files] == ["toy", "picky"]
    for decoded, pixels in zip(image.decode_batch(files), (PIXELS, PIXELS[..., 0]), strict=True):
        assert_close(decoded, pixels)


def test_every_name_in_the_registry_exists():
    for codec in registry.CODECS:
        names = [codec.decoder, codec.transcoder, *(each.encoder for each in codec.formats)]
        assert all(callable(load(name)) for name in names if name)


def test_containers_find_codecs_by_their_own_numbers():
    uid, tifffile = pytest.importorskip("pydicom.uid"), pytest.importorskip("tifffile")
    jpeg = uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1
    jpeg_2000 = uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K
    for name, syntaxes, compression in ("jpeg", jpeg, "JPEG"), ("jpeg2000", jpeg_2000, "JPEG2000"):
        assert {registry.codec_for_transfer_syntax(each).name for each in syntaxes} == {name}
        assert registry.codec_for_compression(tifffile.COMPRESSION[compression]).name == name
    assert registry.codec_for_transfer_syntax(uid.RLELossless).name == "rle"
    assert registry.codec_for_transfer_syntax(uid.MPEG2MPML) is None


def test_the_docs_show_the_toy_and_list_every_row():
    _, code = Path(toy_codec.__file__).read_text().split('"""\n\n', 1)
    assert code in (DOCS / "adding-a-codec.md").read_text()
    table = (DOCS / "formats.md").read_text()
    for codec in set(registry.CODECS) - {TOY}:
        syntaxes = (each.removeprefix("1.2.840.10008.1.2") for each in codec.transfer_syntaxes)
        names = (f'`"{each.name}"`' for each in codec.formats)
        listed = *names, *codec.suffixes, *map(str, codec.tiff_compressions), *syntaxes
        assert [each for each in listed if each not in table] == []
