"""Files that are cut, damaged, too large or something else."""

import numpy as np
import pytest
from image.editing import COD, QCD, SIZ, SOD, SOT, find, patched, resized, with_segment, wrapped
from image.peers import htj2k
from image.samples import assert_close, picture

from inbounds import image

PIXELS = picture(5, (40, 50, 3))
DATA = htj2k(PIXELS, levels=2)

REFUSALS = {
    "empty": (b"", "truncated", "empty"),
    "jpeg": (b"\xff\xd8\xff\xdb" + bytes(20), "damaged", "impossible length"),
    "gif": (b"GIF89a" + bytes(20), "unsupported", "GIF"),
    "tiff": (b"II*\0" + bytes(20), "damaged", "director"),
    "html": (b"\n<html>404</html>", "unsupported", "HTML"),
    "noise": (b"abcdefgh" * 9, "unsupported", "not a JPEG, JPEG 2000, JPEG-LS, PNG, DICOM or TIFF file"),
    "part 2": (patched(DATA, SIZ, 4, [0xC0, 0x10]), "unsupported", "Part 2"),
    "part 2 wavelet": (patched(patched(DATA, SIZ, 4, [0xC0]), COD, 13, [2]), "unsupported", "Part 2"),
    "part 2 marker": (with_segment(DATA, 0x74, bytes(8)), "unsupported", "Part 2"),
    "huge": (resized(DATA, 1 << 20, 1 << 20), "unsupported", "too large"),
    "tiles": (resized(DATA, 4000, 4000, tile=(4, 4)), "unsupported", "too many tiles"),
    "no width": (resized(DATA, 0, 40), "damaged", "SIZ"),
    "no sampling": (patched(DATA, SIZ, 41, [0]), "damaged", "SIZ"),
    "progression": (patched(DATA, COD, 5, [9]), "damaged", "COD"),
    "block size": (patched(DATA, COD, 10, [8, 8]), "damaged", "COD"),
    "levels": (patched(DATA, COD, 9, [9]), "damaged", "QCD"),
    "no quantisation": (patched(DATA, QCD, 1, [0x64]), "damaged", "lacks its COD or QCD"),
    "tile number": (patched(DATA, SOT, 4, [0, 1]), "damaged", "tile-part"),
    "missing tile": (resized(DATA, 100, 40, tile=(50, 40)), "damaged", "tile is missing"),
    "box": (wrapped(DATA, before=b"\0\0\0\3free"), "damaged", "box"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals_name_the_cause(name):
    data, kind, cause = REFUSALS[name]
    with pytest.raises(image.DecodeError, match=cause) as caught:
        image.decode(data)
    assert caught.value.kind == kind
    assert 0 <= caught.value.offset <= len(data)


@pytest.mark.parametrize("data", [DATA, wrapped(DATA)], ids=["bare", "boxed"])
def test_every_cut_is_reported_as_one(device, data):
    results = image.decode_batch([data[:size] for size in range(len(data) - 2)], device, errors="return")
    assert {result.kind for result in results} == {"truncated"}


def test_damage_leaves_the_neighbours_right(any_config):
    rng, body = np.random.default_rng(6), find(DATA, SOD) + 2
    files = []
    for _ in range(150):
        damaged = np.frombuffer(DATA, np.uint8).copy()
        damaged[rng.integers(body, len(DATA) - 2, 30)] = rng.integers(0, 256, 30)
        files += [damaged.tobytes(), DATA]
    results = image.decode_batch(files, any_config, errors="return")
    for decoded in results[1::2]:
        assert_close(decoded, PIXELS)
    causes = [result.cause for result in results[::2] if isinstance(result, image.DecodeError)]
    assert any("code-block" in cause for cause in causes) and any("packet" in cause for cause in causes)


def test_a_damaged_code_block_raises_with_its_offset(any_config):
    with pytest.raises(image.DecodeError, match="code-block") as caught:
        image.decode(DATA[:-4] + b"\xff\xff" + DATA[-2:], any_config)
    assert find(DATA, SOD) < caught.value.offset < len(DATA) - 4
