"""Files as people have them give what a clean file gives, or a message that names the cause."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from cli.trees import plant
from image import jpegs, peers
from image.samples import assert_close, picture
from PIL import Image

import inbounds as ib

PIXELS = picture(0, (24, 20, 3))
CLEAN = {
    "jpeg": jpegs.pillow(PIXELS),
    "progressive": jpegs.pillow(PIXELS, progressive=True),
    "jp2": peers.part1(PIXELS, codecformat="jp2"),
    "part 1": peers.part1(PIXELS),
    "htj2k": peers.htj2k(PIXELS),
}
NAMES = [
    "A.JPG",
    "b.Jp2",
    "wrong.png",
    "wrong too.dcm",
    "bare",
    "été n° 1 .jpeg",
    "e\u0301 写真.j2k",
    "-x.jpg",
]
PADDINGS = [b"\0", b"\0" * 7, b"\0" * 4096, b"\xff" * 100, b"\r\n", b"<!-- served in 0.2 s -->"]
MARKUP = "[bold red]a[-] :smile: *b* {0} %s"
CONTROLS = "\x1b]0;title\x07\n"


def saved_as(format):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), format)
    return file.getvalue()


IMPOSTORS = {
    "empty": b"",
    "GIF": saved_as("GIF"),
    "WebP": saved_as("WEBP"),
    "HEIF": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
    "HTML": b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>404 Not Found</title>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
}


@pytest.mark.parametrize("kind", CLEAN)
def test_names_and_padding_change_nothing(cli, kind):
    clean = CLEAN[kind]
    files = dict.fromkeys(NAMES, clean) | {f"{n}.jpg": clean + each for n, each in enumerate(PADDINGS)}
    Path("in").mkdir()
    for name, data in files.items():
        Path("in", name).write_bytes(data)
    paths, expected = [f"in/{name}" for name in files], ib.image.decode(clean)
    for pixels in ib.image.decode_batch(paths):
        assert_close(pixels, expected)

    described = cli("info", *paths).out.splitlines()
    size = len(described) // len(paths)
    assert described[::size] == paths
    assert len({tuple(described[at + 1 : at + size]) for at in range(0, len(described), size)}) == 1

    assert cli("decode", *paths, "-o", "pixels", "-f", "npy", "--device", "cpu").status == 0
    for name in files:
        assert_close(np.load(f"pixels/{Path(name).stem}.npy"), expected)

    assert cli("transcode", *paths, "files", "--device", "cpu").status == 0
    assert cli("transcode", "in", "tree", "--device", "cpu").status == 0
    suffix = ".j2c" if kind in ("part 1", "htj2k") else ".jph"
    for folder in ("files", "tree"):
        outputs = [Path(folder, Path(name).stem + suffix) for name in files]
        assert sorted(Path(folder).iterdir()) == sorted(outputs)
        for pixels in ib.image.decode_batch(outputs):
            assert_close(pixels, expected)
        result, keeps_padding = ib.image.transcode(clean, "htj2k"), kind in ("jp2", "htj2k")
        *padded, (remarked, _) = zip(outputs, files.values(), strict=True)
        for path, data in padded:
            assert path.read_bytes() == result + data[len(clean) :] * keeps_padding
        assert PADDINGS[-1] in remarked.read_bytes()


@pytest.mark.parametrize("syntax", ["ImplicitVRLittleEndian", "ExplicitVRLittleEndian", "JPEG2000Lossless"])
def test_names_and_padding_of_dicom_files(cli, syntax):
    uid = pytest.importorskip("pydicom").uid
    from image.dicoms import dicom

    clean = dicom(PIXELS[None], getattr(uid, syntax))
    files = dict.fromkeys(NAMES, clean) | {f"1.2.{n}": clean + each for n, each in enumerate(PADDINGS)}
    Path("in").mkdir()
    for name, data in files.items():
        Path("in", name).write_bytes(data)
        assert_close(ib.image.read_dicom(f"in/{name}").pixels[0], PIXELS)
    result = cli("transcode", "in", "out", "--device", "cpu")
    assert (result.status, result.out.splitlines()[0]) == (
        0,
        "copied: in/1.2.5: 24 bytes after its last element would be lost",
    )
    del files["1.2.5"]
    assert len({Path("out", name).read_bytes() for name in files}) == 1


def test_whole_pictures_in_odd_wrappers_pass_through_every_command(cli):
    jpeg, bare, boxed = CLEAN["jpeg"], CLEAN["part 1"], CLEAN["jp2"]
    part, box = bare.index(b"\xff\x90\0\x0a") + 6, boxed.index(b"jp2c") - 4
    files = {
        "no eoi": jpeg[:-2],
        "stray bytes": jpeg[:20] + b"abc\xff\xff" + jpeg[20:],
        "empty segment": jpeg[:20] + b"\xff\xe5\0\0" + jpeg[20:],
        "no eoc": bare[:-2],
        "padding for eoc": bare[:-2] + bytes(6),
        "no length": bare[:part] + bytes(4) + bare[part + 4 :],
        "box without eoc": boxed[:box] + (len(boxed) - box - 2).to_bytes(4) + boxed[box + 4 : -2],
        "short box": boxed[:box] + (len(boxed) - box - 8).to_bytes(4) + boxed[box + 4 :],
        "long box": boxed[:box] + (len(boxed) - box + 8).to_bytes(4) + boxed[box + 4 :],
        "box to the end": boxed[:box] + bytes(4) + boxed[box + 4 :],
    }
    plant("in", files)
    paths = [f"in/{name}" for name in files]
    for line in (["transcode", "in", "a"], ["encode", *paths, "-o", "b", "-f", "htj2k"]):
        result = cli(*line, "--device", "cpu")
        assert (result.status, result.out.count("\n")) == (0, 1), result
        for output in Path(line[2] if len(line) == 3 else "b").iterdir():
            assert_close(ib.image.decode(output), ib.image.decode(files[output.stem]), note=output.stem)
    assert cli("transcode", "in", "a", "--device", "cpu").out.endswith(f"; {len(files)} already done\n")


@pytest.mark.parametrize("cause", IMPOSTORS)
def test_what_is_no_jpeg_is_called_what_it_is(cli, cause):
    Path("in").mkdir()
    Path("in/photo.jpg").write_bytes(IMPOSTORS[cause])
    for read in (ib.image.decode, ib.image.info):
        with pytest.raises(ib.image.DecodeError, match=f"in/photo.jpg: .*{cause}"):
            read("in/photo.jpg")
    commands = [["info"], ["decode", "-o", "a.png"], ["transcode", "a.jph"], ["encode", "-o", "a.jph"]]
    for command, *rest in commands:
        result = cli(command, "in/photo.jpg", *rest)
        assert (result.status, os.listdir()) == (1, ["in"])
        assert result.err.startswith("error: in/photo.jpg: ") and cause in result.err

    result = cli("transcode", "in", "out")
    if cause in ("empty", "HTML", "Git LFS"):
        assert (result.status, os.listdir("out")) == (1, [])
        assert cause in result.err.partition("error: in/photo.jpg: ")[2]
    else:
        assert (result.status, Path("out/photo.jpg").read_bytes()) == (0, IMPOSTORS[cause])
        assert result.out.startswith(f"copied: in/photo.jpg: a {cause}")


def test_a_png_file_is_read_whatever_its_name_and_is_never_transcoded(cli):
    Path("in").mkdir()
    Path(name := "in/really a PNG.JPG").write_bytes(data := saved_as("PNG"))
    assert cli("encode", name, "-o", "É.JPH", "--device", "cpu").status == 0
    assert_close(ib.image.decode("É.JPH"), PIXELS)
    assert cli("decode", name, "-o", "a.npy", "--device", "cpu").status == 0
    assert_close(np.load("a.npy"), PIXELS)
    assert "format      PNG\n" in cli("info", name).out

    result = cli("transcode", name, "a.jph")
    assert result.status == 1 and "a PNG file cannot be transcoded" in result.err
    Path("in/cut.png").write_bytes(data[:50])
    result = cli("transcode", "in", "out")
    assert (result.status, Path("out/really a PNG.JPG").read_bytes()) == (0, data)
    assert result.out.count(": a PNG file\n") == 2 and Path("out/cut.png").read_bytes() == data[:50]


def test_a_file_for_the_other_command_is_pointed_to_it(cli):
    plant(".", {"a.png": saved_as("PNG"), "a.tif": saved_as("TIFF"), "a.ppm": saved_as("PPM")})
    for name in "a.png", "a.tif", "a.ppm":
        result = cli("transcode", name, "x.jph")
        assert result.status == 1 and "cannot be transcoded; `inbounds encode`" in result.err
    plant(".", {"a.dcm": bytes(128) + b"DICM", "a.gif": saved_as("GIF"), "a.bin": b"something else"})
    result = cli("encode", "a.dcm", "-o", "x.jph", "--device", "cpu")
    assert result.status == 1 and "`inbounds transcode`" in result.err
    for name in "a.gif", "a.bin":
        result = cli("transcode", name, "x.jph")
        assert result.status == 1 and "JPEG, JPEG 2000 or JPEG-LS" in result.err


def test_a_tiff_file_that_has_lost_its_directory_is_truncated(cli, caplog):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "TIFF", compression="tiff_lzw")
    Path("a.tif").write_bytes(file.getvalue()[:100])
    for command, output in ("encode", "x.jph"), ("decode", "x.png"):
        result = cli(command, "a.tif", "-o", output, "--device", "cpu")
        assert result.status == 1 and "truncated: directory 0 starts beyond the end" in result.err
    assert not caplog.records


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize(
    ("name", "shown"),
    [(MARKUP, MARKUP), (CONTROLS, r"\x1b]0;title\x07\n"), (os.fsdecode(b"caf\xe9"), r"caf\udce9")],
    ids=["markup", "controls", "latin-1"],
)
def test_names_are_printed_as_text(cli, monkeypatch, is_terminal, name, shown):
    if is_terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("TERM", "xterm")
    Path("in").mkdir()
    for suffix, data in {".jpg": b"", ".txt": b"text", ".j2c": CLEAN["htj2k"]}.items():
        Path("in", name + suffix).write_bytes(data)
    for command, suffixes in [
        (["info", f"in/{name}.j2c", f"in/{name}.jpg"], [".j2c", ".jpg"]),
        (["decode", f"in/{name}.jpg", "-o", "a.png"], [".jpg"]),
        (["encode", f"in/{name}.txt", "-o", "a.jph"], [".txt"]),
        (["transcode", f"in/{name}.j2c", f"in/{name}.j2c"], [".j2c"]),
        (["transcode", "in", "out"], [".jpg", ".txt", ".j2c"]),
    ]:
        result = cli(*command)
        for suffix in suffixes:
            assert f"in/{shown}{suffix}" in result.out + result.err, command
    with pytest.raises(ib.image.DecodeError) as caught:
        ib.image.decode(f"in/{name}.jpg")
    assert str(caught.value).startswith(f"in/{shown}.jpg: ")


def test_text_from_inside_a_file_is_printed_as_text(cli):
    Path("a.jpg").write_bytes(jpegs.pillow(PIXELS, comment=MARKUP + CONTROLS))
    Path("b.jp2").write_bytes(CLEAN["jp2"] + b"\0\0\0\x08\x1b[2J" + b"\0\0\0\x08[b]x")
    result = cli("info", "a.jpg", "b.jp2")
    assert result.status == 0 and "\x1b" not in result.out
    assert "'COM'" in result.out and r"'\x1b[2J', '[b]x'" in result.out

    pytest.importorskip("pydicom")
    from image.dicoms import dicom

    Path("c.dcm").write_bytes(
        dicom(PIXELS[None], PhotometricInterpretation="ABCDEFGH").replace(b"ABCDEFGH", b"[B]\x1b[2JX")
    )
    assert r"may not hold [B]\x1b[2JX with" in cli("transcode", "c.dcm", "out").out
