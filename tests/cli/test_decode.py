"""`inbounds decode`: what it writes, what it refuses, and what survives a failure."""

import errno
import os
import stat
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from image import editing
from image.peers import opj_compress
from numpy.testing import assert_array_equal
from PIL import Image

import inbounds as ib
from inbounds.fileio import batching


def read(name):
    """Through libpng and libtiff, which had no part in writing the file."""
    if name.endswith(".npy"):
        return np.load(name)
    if not (imagecodecs.PNG.available and imagecodecs.TIFF.available):
        pytest.skip("needs imagecodecs with libpng and libtiff")
    decode = imagecodecs.png_decode if name.lower().endswith(".png") else imagecodecs.tiff_decode
    return decode(Path(name).read_bytes())


def listing(folder="."):
    return sorted(os.listdir(folder))


@pytest.mark.parametrize("name", ["out.png", "out.tif", "out.npy"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(9, 14), (9, 14, 2), (9, 14, 3), (9, 14, 4), (5, 3), (3, 4, 3)], ids=str)
def test_samples_keep_their_values(cli, image, name, dtype, shape):
    pixels = image("a.jph", shape, dtype)
    assert cli("decode", "a.jph", "-o", name).status == 0
    assert_array_equal(read(name), pixels, strict=True)
    assert listing() == ["a.jph", name]


@pytest.mark.parametrize("name", ["OUT.PNG", "out.tiff"])
@pytest.mark.parametrize("shape", [(7, 1), (1, 7), (1, 1), (7, 1, 3)], ids=str)
def test_a_thin_image_keeps_its_orientation(cli, image, name, shape):
    pixels = image("a.jph", shape)
    assert cli("decode", "a.jph", "-o", name).status == 0
    assert_array_equal(read(name), pixels, strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "what"),
    [
        ((9, 14), np.int16, "signed samples"),
        ((9, 14, 3), np.int8, "signed"),
        ((9, 14, 5), np.uint8, "5 channels"),
    ],
)
def test_what_png_cannot_hold_goes_in_the_formats_that_the_error_names(cli, image, shape, dtype, what):
    pixels = image("a.jph", shape, dtype)
    result = cli("decode", "a.jph", "-o", "out.png")
    assert result.status == 1
    assert f"a.jph: PNG cannot hold {what}" in result.err
    assert "TIFF or .npy" in result.err
    assert listing() == ["a.jph"]
    for name in ("out.tif", "out.npy"):
        assert cli("decode", "a.jph", "-o", name).status == 0
        assert_array_equal(read(name), pixels, strict=True)


def test_it_says_which_device_it_used(cli, image, device):
    pixels = image("a.jph", (40, 50, 3))
    result = cli("decode", "a.jph", "-o", "a.png", "--device", device)
    assert (result.status, result.out, result.err) == (0, f"decoded 1 file on {ib.device(device)}\n", "")
    assert_array_equal(read("a.png"), pixels)


@pytest.mark.gpu
def test_auto_takes_the_gpu(cli, image):
    image("a.jph")
    assert cli("decode", "a.jph", "-o", "a.png").out == "decoded 1 file on cuda:0\n"


def test_auto_falls_back_to_the_cpu(cli, image, no_gpu):
    image("a.jph")
    assert cli("decode", "a.jph", "-o", "a.png").out == "decoded 1 file on cpu\n"


@pytest.mark.parametrize(("name", "required"), [("cuda", False), ("auto", True)])
def test_a_request_for_cuda_never_falls_back(cli, image, no_gpu, name, required):
    image("a.jph")
    with ib.settings.override(require_cuda=required):
        result = cli("decode", "a.jph", "-o", "out", "-f", "png", "--device", name)
    assert (result.status, result.err) == (1, "error: CUDA is not available: install a driver\n")
    assert listing() == ["a.jph"]


def test_several_files_fill_a_folder(cli, image):
    first, second = image("a.jph"), image("in/scan.2.j2c", (8, 8, 3), np.uint16)
    result = cli("decode", "a.jph", "in/scan.2.j2c", "-o", "new/out", "--format", "TIFF")
    assert result.status == 0
    assert "decoded 2 files" in result.out
    assert listing("new/out") == ["a.tiff", "scan.2.tiff"]
    assert_array_equal(read("new/out/a.tiff"), first)
    assert_array_equal(read("new/out/scan.2.tiff"), second)


@pytest.mark.parametrize("folder", ["out", ".", "out.png/"])
def test_one_file_can_go_in_a_folder_too(cli, image, folder):
    pixels = image("a.jph")
    assert cli("decode", "a.jph", "-o", folder, "-f", "npy").status == 0
    assert_array_equal(read(f"{folder}/a.npy"), pixels)


def test_bad_files_do_not_lose_the_good_ones(cli, image):
    first, last = image("first.jph"), image("last.jph")
    image("signed.jph", dtype=np.int16)
    Path("cut.jph").write_bytes(Path("first.jph").read_bytes()[:-100])
    Path("empty.jph").touch()
    Path("text.jph").write_text("not an image at all")
    Path("folder.jph").mkdir()
    causes = {
        "cut.jph": "truncated",
        "empty.jph": "empty",
        "text.jph": "not a JPEG, JPEG 2000, JPEG-LS, PNG, DICOM or TIFF file",
        "missing.jph": os.strerror(errno.ENOENT),
        "folder.jph": os.strerror(errno.EISDIR),
        "signed.jph": "signed samples",
    }
    result = cli("decode", "first.jph", *causes, "last.jph", "-o", "out", "-f", "png")
    assert result.status == 1
    assert "decoded 2 of 8 files" in result.out
    for line, (name, cause) in zip(result.err.splitlines(), causes.items(), strict=True):
        assert cause in line.removeprefix(f"error: {name}: ")
        assert line.count(name) == 1
    assert listing("out") == ["first.png", "last.png"]
    assert_array_equal(read("out/first.png"), first)
    assert_array_equal(read("out/last.png"), last)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.jph -o out.jpg", "cannot tell which format"),
        ("a.jph b.jph -o out", "--format png, tiff or npy"),
        ("a.jph b.jph -o out.png", "give a folder and --format png"),
        ("a.jph -o out.png -f npy", "does not match"),
        ("a.jph --output= -f npy", "empty"),
        ("a.jph -o out.png --device tpu", "auto, cpu, cuda[:N] or vulkan[:N]"),
        ("a.jph -o b.jph -f png", "cannot make the folder b.jph"),
        ("b.jph a.jph in/a.j2c -o out -f png", "a.jph and in/a.j2c would both be written to out/a.png"),
        ("a.jph a.jph -o out -f png", "would both be written"),
        ("a.jph -o out -f gif", "gif"),
        ("a.jph", "Missing option"),
    ],
)
def test_a_bad_command_line_writes_nothing(cli, image, line, message):
    for name in ("a.jph", "b.jph", "in/a.j2c"):
        image(name)
    result = cli("decode", *line.split())
    assert result.status == 2
    assert message in result.err
    assert listing() == ["a.jph", "b.jph", "in"]


@pytest.mark.parametrize(
    "line", ["a.png -o a.png", "a.png -o symbolic.png", "a.png -o hard.png", "a.jph symbolic.png -o . -f png"]
)
def test_an_input_is_never_overwritten(cli, image, line):
    image("a.png")
    image("a.jph")
    os.symlink("a.png", "symbolic.png")
    os.link("a.png", "hard.png")
    before = Path("a.png").read_bytes()
    result = cli("decode", *line.split())
    assert result.status == 2
    assert "would overwrite the input" in result.err
    assert Path("a.png").read_bytes() == before


def test_only_a_regular_file_is_replaced(cli, image):
    image("a.jph")
    os.mkfifo("out.png")
    assert "not a regular file" in cli("decode", "a.jph", "-o", "out.png").err
    assert Path("out.png").is_fifo()


def test_an_old_output_keeps_its_permissions_and_the_link_to_it(cli, image):
    pixels = image("a.jph")
    Path("old.npy").touch(0o600)
    os.symlink("old.npy", "link.npy")
    assert cli("decode", "a.jph", "-o", "link.npy").status == 0
    assert_array_equal(read("old.npy"), pixels)
    assert stat.S_IMODE(os.stat("old.npy").st_mode) == 0o600


@pytest.mark.parametrize("trouble", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=repr)
def test_a_write_that_stops_halfway_leaves_the_old_output(cli, image, monkeypatch, trouble):
    def save(file, *args, **options):
        file.write(b"half")
        raise trouble

    image("a.jph")
    Path("out.npy").write_bytes(b"old")
    monkeypatch.setattr(np, "save", save)
    assert cli("decode", "a.jph", "-o", "out.npy").status != 0
    assert Path("out.npy").read_bytes() == b"old"
    assert listing() == ["a.jph", "out.npy"]


def test_batches_are_bounded_by_decoded_size_and_written_as_they_finish(cli, monkeypatch):
    sides = [100, 100, 100, 300, 100]
    names = [f"{number}.jph" for number in range(len(sides))]
    for name, side in zip(names, sides, strict=True):
        Path(name).write_bytes(imagecodecs.htj2k_encode(np.zeros((side, side), np.uint8), reversible=True))
    calls, decode_batch = [], ib.image.decode_batch

    def spy(files, *args, **options):
        calls.append((len(files), len(listing("out"))))
        return decode_batch(files, *args, **options)

    monkeypatch.setattr(ib.image, "decode_batch", spy)
    monkeypatch.setattr(batching, "BATCH_BYTES", 25_000)
    assert cli("decode", *names, "-o", "out", "-f", "npy").status == 0
    assert calls == [(2, 0), (1, 2), (1, 3), (1, 4)]


def test_a_file_that_exhausts_memory_fails_alone(cli, image, monkeypatch):
    pixels = image("a.jph")
    image("vast.jph")
    decode_batch = ib.image.decode_batch

    def short_of_memory(files, *args, **options):
        if Path("vast.jph").read_bytes() in files:
            raise MemoryError
        return decode_batch(files, *args, **options)

    monkeypatch.setattr(ib.image, "decode_batch", short_of_memory)
    result = cli("decode", "vast.jph", "a.jph", "-o", "out", "-f", "npy")
    assert (result.status, result.err) == (1, "error: vast.jph: out of memory\n")
    assert_array_equal(read("out/a.npy"), pixels)


def test_a_reduced_region_of_the_first_layers(cli, image):
    image("a.jph", (40, 60), np.uint8)
    result = cli("decode", "a.jph", "-o", "a.npy", "--reduce", "1", "--region", "4,6,30,50", "--layers", "1")
    assert result.status == 0
    assert_array_equal(read("a.npy"), ib.image.decode("a.jph", reduce=1)[2:15, 3:25])
    assert "a.jph: request: the region" in cli("decode", "a.jph", "-o", "b.npy", "--region", "0,0,41,9").err
    assert "--region must be four numbers" in cli("decode", "a.jph", "-o", "b.npy", "--region", "9,0,3,x").err


def test_later_layers_are_left_out(cli, image):
    pixels = image("a.jph", (40, 60))
    Path("a.j2k").write_bytes(opj_compress(pixels, "-n 3 -r 8,1"))
    assert cli("decode", "a.j2k", "-o", "a.npy", "--layers", "1").status == 0
    assert_array_equal(read("a.npy"), ib.image.decode("a.j2k", layers=1))
    assert (read("a.npy") != pixels).any()


@pytest.mark.parametrize("channels", [4, 5])
@pytest.mark.parametrize(
    "colour",
    [editing.color_box(12), editing.box(b"colr", b"\3\0\0" + bytes(16) + b"CMYK")],
    ids=["enumerated", "profile"],
)
def test_cmyk_is_not_passed_off_as_rgb_and_alpha(cli, image, colour, channels):
    pixels = image("a.jph", (9, 14, channels))
    Path("a.jph").write_bytes(editing.wrapped(Path("a.jph").read_bytes(), colour))
    assert "PNG cannot hold CMYK" in cli("decode", "a.jph", "-o", "a.png").err
    assert cli("decode", "a.jph", "-o", "a.tif").status == 0
    with tifffile.TiffFile("a.tif") as file:
        assert file.pages.first.photometric == tifffile.PHOTOMETRIC.SEPARATED
        assert_array_equal(file.asarray(), pixels)


def test_jpeg_files(cli):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 4), np.uint8)
    Image.fromarray(pixels[..., :3]).save("a.jpg")
    Image.frombytes("CMYK", (30, 20), pixels.tobytes()).save("b.jpg")
    assert cli("decode", "a.jpg", "b.jpg", "-o", "out", "-f", "tiff").status == 0
    for name in "ab":
        with Image.open(f"{name}.jpg") as source, Image.open(f"out/{name}.tiff") as written:
            assert written.mode == source.mode
            assert_array_equal(written, source)
