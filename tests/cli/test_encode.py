"""`inbounds encode` and `inbounds transcode`."""

import os
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from image.samples import assert_close, picture
from PIL import Image

import inbounds as ib

RGB, DEEP = picture(0, (40, 50, 3)), picture(1, (40, 50), 12)


def test_every_kind_of_source_keeps_its_samples(cli, device):
    Image.fromarray(RGB).save("a.png")
    Image.fromarray(DEEP).save("b.PNG", "png")
    tifffile.imwrite("c.tif", RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    Path("d.pgm").write_bytes(b"P5\n# a comment\n50 40\n4095\n" + DEEP.astype(">u2").tobytes())
    Image.fromarray(RGB).save("e.ppm")
    np.save("f.npy", -DEEP.astype(">i2"))
    Path("g g.png").write_bytes(ib.image.encode(DEEP, "j2k", bits=12))
    Image.fromarray(RGB).quantize(7).save("h.png")
    names = sorted(os.listdir())
    result = cli("encode", *names, "-o", "out", "-f", "htj2k", "--device", device)
    assert (result.status, result.err) == (0, "")
    assert result.out == f"encoded 8 files on {ib.device(device)}\n"
    expected = (
        RGB,
        DEEP,
        RGB,
        DEEP,
        RGB,
        -DEEP.astype(int),
        DEEP,
        np.array(Image.open("h.png").convert("RGB")),
    )
    for name, pixels, bits in zip(names, expected, (8, 16, 8, 12, 8, 16, 12, 8), strict=True):
        file = Path("out", name).with_suffix(".jph").read_bytes()
        assert_close(imagecodecs.jpeg2k_decode(file[file.index(b"\xff\x4f\xff\x51") :]), pixels, note=name)
        assert ib.image.info(file).bits == bits


@pytest.mark.parametrize(
    ("arguments", "written", "format", "options"),
    [
        ("-o a.jph", "a.jph", "htj2k", {"container": "file"}),
        ("-o a.JP2 --layers 3 --bpp 4", "a.JP2", "j2k", {"container": "file", "layers": 3, "bpp": 4}),
        ("-o a.j2c --tile 16,32 --tlm --plt", "a.j2c", "htj2k", {"tile": (16, 32), "tlm": True, "plt": True}),
        ("-o a.j2k --block 16 --levels 2 --bits 9", "a.j2k", "j2k", {"block": 16, "levels": 2, "bits": 9}),
        ("-o a.j2k -f htj2k --psnr 40", "a.j2k", "htj2k", {"psnr": 40}),
        ("-o d -f j2k --raw --progression cprl", "d/a.j2k", "j2k", {"progression": "CPRL"}),
        ("-o a.jpg --quality 90 --optimize", "a.jpg", "jpeg", {"quality": 90, "optimize": True}),
    ],
)
def test_the_name_and_the_flags_choose_what_is_written(cli, arguments, written, format, options):
    np.save("a.npy", RGB)
    assert cli("encode", "a.npy", *arguments.split(), "--device", "cpu").status == 0
    assert Path(written).read_bytes() == ib.image.encode(RGB, format, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o a.png", "cannot tell which format"),
        ("-o a.jph -f jpeg", "--format jpeg does not match"),
        ("-o a.jph --raw", "--raw does not match"),
        ("-o a.jph --quality 5", "no option `quality`"),
        ("-o a.jph --bpp 1 --psnr 30", "only one of"),
        ("-o a.jph --tile 3x4", "--tile must be a number"),
        ("a.npy -o a.jph", "do not fit in the one file"),
    ],
)
def test_a_bad_command_line_writes_nothing(cli, arguments, message):
    np.save("a.npy", RGB)
    result = cli("encode", "a.npy", *arguments.split())
    assert (result.status, os.listdir()) == (2, ["a.npy"])
    assert message in result.err


def test_a_file_that_cannot_be_encoded_leaves_the_others(cli):
    np.save("float.npy", RGB / 255)
    np.save("deep.npy", DEEP)
    np.save("good.npy", DEEP >> 4)
    Path("text.png").write_text("<html>")
    Path("cut.png").write_bytes(imagecodecs.png_encode(RGB)[:-200])
    tifffile.imwrite("stack.tif", np.zeros((5, 8, 8), np.uint8))
    names = "float.npy", "deep.npy", "good.npy", "text.png", "cut.png", "stack.tif", "absent.png"
    result = cli("encode", *names, "-o", "out/", "-f", "j2k", "--bits", "8", "--device", "cpu")
    assert (result.status, result.out, os.listdir("out")) == (
        1,
        "encoded 1 of 7 files on cpu\n",
        ["good.jp2"],
    )
    causes = (
        "samples must be integers",
        "the sample at",
        "this is HTML or XML",
        "truncated: the PNG file ends inside its image data",
        "this TIFF",
        "No such",
    )
    for line, name, cause in zip(result.err.splitlines(), names[:2] + names[3:], causes, strict=True):
        assert line.startswith(f"error: {name}: {cause}")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"P5 2 1 0\n\0\0", "from 1 to 65,535, not 0"),
        (b"P5 1 1 200000\n\0\0", "from 1 to 65,535, not 200000"),
        (np.array([["a"]]), "samples must be integers, not <U1"),
        (np.array([[0]], "datetime64[s]"), "samples must be integers, not datetime64[s]"),
    ],
)
def test_a_source_with_impossible_samples_is_one_failure(cli, contents, cause):
    np.save("good.npy", RGB)
    Path("bad.npy").write_bytes(contents) if isinstance(contents, bytes) else np.save("bad.npy", contents)
    result = cli("encode", "bad.npy", "good.npy", "-o", "out/", "-f", "htj2k", "--device", "cpu")
    assert (result.status, os.listdir("out")) == (1, ["good.jph"])
    assert result.err.startswith("error: bad.npy: ") and cause in result.err


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [("a.jpg", ".jph", ".j2c .jp2 .JPG .png .jpx .dcm"), ("b.j2k", ".j2c", ".jph .jp2 .tif")],
)
def test_a_transcoded_file_gets_no_name_that_promises_other_contents(cli, source, right, wrong):
    Path(source).write_bytes(ib.image.encode(RGB, "jpeg" if right == ".jph" else "j2k"))
    for suffix in wrong.split():
        result = cli("transcode", source, "out" + suffix)
        assert (result.status, os.listdir()) == (2, [source])
        assert f"becomes a {right} file" in result.err
    for suffix in (right, ".bin"):
        assert cli("transcode", source, "out" + suffix, "--device", "cpu").status == 0


def test_transcoding_keeps_the_pixels_and_replaces_nothing_unless_forced(cli, device):
    Image.fromarray(RGB).save("a.jpg")
    Image.fromarray(RGB).save("b.jp2")
    Path("c.j2k").write_bytes(ib.image.encode(DEEP, "j2k"))
    Path("d.jpg").write_bytes(b"")
    names = sorted(os.listdir())
    result = cli("transcode", *names, "out", "--device", device)
    assert (result.status, result.err) == (1, "error: d.jpg: truncated: the input is empty (at byte 0)\n")
    assert sorted(os.listdir("out")) == ["a.jph", "b.jph", "c.j2c"]
    for source, target in zip(names, sorted(Path("out").iterdir()), strict=False):
        assert ib.image.info(target).format == "htj2k"
        assert_close(ib.image.decode(target), ib.image.decode(source))

    assert "give --force" in cli("transcode", "b.jp2", "out/a.jph").err
    assert "would overwrite the input" in cli("transcode", "b.jp2", "b.jp2", "--force").err
    assert cli("transcode", "b.jp2", "out/a.jph", "--force", "--device", device).status == 0
    assert Path("out/a.jph").read_bytes() == Path("out/b.jph").read_bytes()


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd"])
def test_tiff_files_in_our_compressions_need_no_imagecodecs(cli, monkeypatch, compression):
    grey, colours = RGB[..., 0], np.random.default_rng(0).integers(0, 1 << 16, (3, 256), np.uint16)
    files = {
        "a": (RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, RGB),
        "b": (DEEP, {"predictor": bool(compression), "tile": (16, 16)}, DEEP),
        "c": (grey, {"photometric": "miniswhite"}, ~grey),
        "d": (grey, {"photometric": "palette", "colormap": colours}, colours.T[grey]),
    }
    for name, (stored, options, _) in files.items():
        tifffile.imwrite(f"{name}.tif", stored, compression=compression, **options)
    monkeypatch.delattr(tifffile.TiffPage, "asarray")
    result = cli("encode", *(f"{name}.tif" for name in files), "-o", "out", "-f", "htj2k", "--device", "cpu")
    assert (result.status, result.err) == (0, "")
    for name, (*_, expected) in files.items():
        np.testing.assert_array_equal(ib.image.decode(f"out/{name}.jph"), expected, strict=True)
