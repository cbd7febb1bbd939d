"""`inbounds info`, for people and as JSON."""

import json
from pathlib import Path

import imagecodecs
import numpy as np
from image.jpegs import pillow
from PIL import Image


def test_a_description(cli, image):
    image("[bold]a.jph", (100, 150, 3), np.uint16, tile=(64, 64))
    result = cli("info", "[bold]a.jph")
    assert (result.status, result.err) == (0, "")
    assert result.out.splitlines() == [
        "[bold]a.jph",
        "  format      HTJ2K, raw codestream",
        "  size        150 x 100",
        "  components  3 of 16-bit unsigned",
        "  transform   reversible 5/3, with the colour transform",
        "  levels      5",
        "  tiles       6 of 64 x 64",
        "  code-blocks 64 x 64",
        "  progression RPCL",
        "  layers      1",
    ]


def test_a_part_1_file_is_described_too(cli):
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(np.zeros((40, 40), np.uint8), codecformat="jp2"))
    assert "JPEG 2000 Part 1, JP2 file" in cli("info", "a.jp2").out


def test_a_jpeg_file_has_rows_of_its_own(cli):
    tags, pixels = Image.Exif(), np.zeros((20, 30, 3), np.uint8)
    tags[0x0112] = 6
    Path("a.jpg").write_bytes(pillow(pixels, exif=tags, icc_profile=b"abc", restart_marker_blocks=2))
    assert cli("info", "a.jpg").out.splitlines()[1:] == [
        "  format      JPEG, baseline",
        "  size        30 x 20",
        "  components  1 of 8-bit unsigned; 2 of 8-bit unsigned, subsampled 2 x 2",
        "  restarts    every 2 MCUs",
        "  colour      sYCC, with an ICC profile",
        "  Exif        orientation 6",
        "  segments    'APP0'",
    ]
    (found,) = json.loads(cli("info", "--json", "a.jpg").out)
    assert not any(key.startswith("_") for key in found)
    assert (found["format"], found["orientation"], found["icc_profile"]) == ("jpeg", 6, {"size": 3})


def test_json_has_an_object_for_every_file(cli, image):
    image("a.jph", (20, 30), np.int16)
    Path("empty.jph").touch()
    result = cli("info", "--json", "empty.jph", "a.jph")
    assert result.status == 1
    bad, good = json.loads(result.out)
    assert bad == {"file": "empty.jph", "error": "truncated: the input is empty (at byte 0)"}
    expected = {"file": "a.jph", "format": "htj2k", "width": 30, "height": 20, "bits": 16, "signed": True}
    assert {name: good[name] for name in expected} == expected
    assert [component["subsampling"] for component in good["components"]] == [[1, 1]]


def test_a_bad_file_does_not_hide_the_next(cli, image):
    image("a.jph")
    result = cli("info", "missing.jph", "a.jph")
    assert (result.status, result.err) == (1, "error: missing.jph: No such file or directory\n")
    assert "30 x 20" in result.out


def test_a_name_that_is_not_text_is_escaped(cli):
    assert cli("info", "a\udcff\x1b.jph").err.startswith(r"error: a\udcff\x1b.jph: ")


def test_the_colour_space_and_other_boxes_are_listed(cli):
    data = imagecodecs.jpeg2k_encode(np.zeros((40, 40), np.uint8), codecformat="jp2")
    Path("a.jp2").write_bytes(data + b"\0\0\0\x0cxml <a/>")
    assert cli("info", "a.jp2").out.splitlines()[-2:] == ["  colour      grey", "  other boxes 'xml '"]
    (record,) = json.loads(cli("info", "--json", "a.jp2").out)
    assert record["boxes"] == [{"type": "xml ", "offset": len(data), "size": 4}]
