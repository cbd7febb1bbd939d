"""`info` and `decode` take URLs, and print none of their secrets."""

import json
import os

import numpy as np
import pytest
from http_server import Server
from image import dicoms

pytest.importorskip("aiohttp")
pytest.importorskip("fsspec")


def test_info_describes_files_and_folders(cli, image, tmp_path):
    image("in/a.jph")
    (tmp_path / "study").mkdir()
    (tmp_path / "study/1.dcm").write_bytes(dicoms.dicom(np.zeros((1, 4, 5), np.uint8)))
    with Server(tmp_path, query="sig=s3cr3t") as server:
        urls = [server.url(name) for name in ("in/a.jph", "study", "missing")]
        text, result = cli("info", *urls), cli("info", "--json", *urls, "in/a.jph")
    assert "s3cr3t" not in repr((text, result)) and text.status == 1 and "404 Not Found" in text.err
    file, folder, missing, local = json.loads(result.out)
    assert file == local | {"file": urls[0].partition("?")[0]} and "404" in missing["error"]
    assert folder["series"][0]["files"] == [urls[1].replace("?sig=s3cr3t", "/1.dcm")]


def test_decode_names_outputs_by_the_path_and_keeps_private_files_private(cli, image, tmp_path):
    small, large = image("in/a b.jph"), image("in/c.jph", (600, 600))
    with Server(tmp_path) as server:
        urls = (
            server.url("in/a b.jph") + "?sig=s3cr3t/../x.y",
            server.url("in/c.jph"),
            server.url("d") + "?s3cr3t",
        )
        result = cli("decode", *urls, "-o", "out", "-f", "npy", "--device", "cpu")
        assert (
            cli("decode", urls[1], "-o", "part.npy", "--region", "5,6,70,80", "--device", "cpu").status == 0
        )
        clash = cli("decode", urls[0], urls[0], "-o", "out", "-f", "npy", "--device", "cpu")
    assert (result.status, clash.status) == (1, 2) and "s3cr3t" not in repr((result, clash))
    assert np.array_equal(np.load("out/a b.npy"), small) and np.array_equal(np.load("out/c.npy"), large)
    assert np.array_equal(np.load("part.npy"), large[5:70, 6:80])
    assert os.stat("out/a b.npy").st_mode & 0o077 == 0
    assert os.stat("out/c.npy").st_mode == os.stat("in/c.jph").st_mode
