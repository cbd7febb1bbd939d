"""On a device whose blocks may not wait for each other, the codecs give chained work one block at a time."""

import dataclasses
import zlib

import imagecodecs
import numpy as np
import pytest
from gpus import GPU

from inbounds import compression, image
from inbounds.batching import features
from inbounds.runtime.launch.kernel import Launch

NOISE = np.random.default_rng(0).integers(256, size=(200, 180, 3), dtype=np.uint8)
LONG = NOISE.tobytes()[:20_000] * 150


def png(device):
    return image.decode_batch([imagecodecs.png_encode(NOISE)] * 2, device)[1], NOISE


def jpeg(device):
    file = imagecodecs.jpeg8_encode(NOISE, level=90)
    return image.decode(file, device), imagecodecs.jpeg8_decode(file)


def stream(codec, compress):
    return lambda device: (compression.decompress([compress(LONG)], codec, device, len(LONG))[0], LONG)


# Each case has the kernel that waits, and the axis of its grid along which it does.
CASES = {
    "png": (png, "_unfilter_bands", 1),
    "jpeg": (jpeg, "locate_units", 0),
    "deflate": (stream("zlib", zlib.compress), "copy_marked_matches", 1),
    "zstd": (stream("zstd", imagecodecs.zstd_encode), "resolve", 0),
}


@pytest.mark.parametrize("any_config", [GPU], indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_no_launch_has_a_block_that_waits_for_another(name, any_config, monkeypatch):
    (decode, kernel, axis), extents, launch = CASES[name], [], Launch.__call__
    lacking = dataclasses.replace(features.features_of(any_config), blocks_may_wait=False)

    def noting(self, *args):
        if self._kernel.__name__ == kernel:
            extents.append(self._domain[axis])
        launch(self, *args)

    real = features.features_of
    monkeypatch.setattr(features, "features_of", lambda device: real(device) if device == "cpu" else lacking)
    monkeypatch.setattr(Launch, "__call__", noting)
    found, expected = decode(any_config)
    assert found.numpy().tobytes() == bytes(expected) and set(extents) == {1}
