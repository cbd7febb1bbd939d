"""The three ways in which an image is coded, and the corpus's files."""

import dataclasses

import numpy as np
import pytest
from gpus import (
    GPU,
    cpu_work_leaves_cuda_alone,  # noqa: F401
)
from image.corpus import dicom_frames, read_table

import inbounds as ib
from inbounds.batching import features
from inbounds.image.codecs.jpeg import launch_config as jpeg_launch_config
from inbounds.image.codecs.jpeg.encoder import launch_config as jpeg_encoder_launch_config
from inbounds.image.codecs.jpeg2000 import launch_config
from inbounds.image.codecs.png.decoder import PngDecoder


@pytest.fixture(params=["cpu", "gpu-config-on-cpu", GPU])
def any_config(request, monkeypatch):
    """Like `device`, but also runs the GPU's kernels on the CPU. That is slow: keep the images small."""
    if request.param == "gpu-config-on-cpu":
        for module in (launch_config, jpeg_launch_config, jpeg_encoder_launch_config):
            monkeypatch.setattr(module, "CPU_CONFIG", module.GPU_CONFIG)
        monkeypatch.setattr(features, "runs_warps", lambda device: True)
        return "cpu"
    monkeypatch.setattr(PngDecoder, "is_quicker_on_host", lambda self, header: False)
    return request.param


@pytest.fixture
def one_multiprocessor(monkeypatch):
    """Every device seems to have one, so that a launch configuration's warps for each are all there are."""
    real = ib.device_info
    monkeypatch.setattr(ib, "device_info", lambda name: dataclasses.replace(real(name), multiprocessors=1))


@pytest.fixture(scope="session")
def photographs(corpus):
    """Kodak's parrots and a CT slice, each with its bits. Both files end in their samples."""
    parrots = np.frombuffer((corpus / "photos/kodim23.ppm").read_bytes()[-512 * 768 * 3 :], np.uint8)
    scan = np.frombuffer((corpus / "photos/693_UNCR.dcm").read_bytes()[-512 * 512 * 2 :], np.int16)
    return (parrots.reshape(512, 768, 3), 8), (scan.reshape(512, 512), 16)


@pytest.fixture(scope="session")
def manifest(corpus):
    """The rows of the corpus's JPEG 2000 images, each with its `frames`."""
    rows = [row for row in read_table(corpus / "manifest.csv") if " levels=" in row["features"]]
    for row in rows:
        data = (corpus / row["file"]).read_bytes()
        row["frames"] = (
            [data] if row["file"].endswith((".j2k", ".j2c", ".jp2", ".jph")) else dicom_frames(data)
        )
    return rows
