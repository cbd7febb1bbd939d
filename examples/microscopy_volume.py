"""Reads one channel of an OME-TIFF volume as one batch, and finds the plane that is in focus."""

import tempfile
from pathlib import Path

import numpy as np
import tifffile

import inbounds as ib
from inbounds import image


def made_up_cells():
    """Nuclei in two channels at three times, as (T, Z, C, Y, X). They are brightest in focal plane 5."""
    t, z, c, y, x = np.ogrid[:3, :12, :2, :128, :160]
    nuclei = (np.sin(y / 9 + t) * np.sin(x / 9 + c)).clip(0) * np.exp(-((z - 5) ** 2) / 8)
    return np.random.default_rng(0).poisson(100 + 3000 * nuclei).astype(np.uint16)


def main(path):
    device, cells = ib.device("auto"), made_up_cells()
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["DAPI", "GFP"]}, "PhysicalSizeX": 0.325}
    tifffile.imwrite(path, cells, compression="zlib", metadata=metadata)

    with image.open_slide(path) as slide:
        print(f"pages along {slide.page_axes}, channels {slide.channel_names}, {slide.mpp} microns a pixel")
        volume = slide.read_stack(device=device, channel="DAPI", t=-1)  # (Z, Y, X), on the device
        z = int(volume.numpy().std(axis=(1, 2)).argmax())
        series = slide.read_stack((32, 32, 96, 96), device=device, z=z)  # (T, C, Y, X)

    np.testing.assert_array_equal(volume.numpy(), cells[-1, :, 0])
    np.testing.assert_array_equal(series.numpy(), cells[:, 5, :, 32:96, 32:96])
    print(f"read a volume of {volume.shape} and a time series of {series.shape} at plane {z} on {device}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "cells.ome.tif")
