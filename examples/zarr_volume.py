"""Reads a microscopy volume from zarr to the device, and stores it in HTJ2K. It needs `inbounds[zarr]`."""

import tempfile
from pathlib import Path

import numcodecs
import numpy as np
import zarr

import inbounds as ib
from inbounds.plugins.zarr import Htj2kCodec, configure, read


def made_up_volume():
    """Shells round the centre, with a camera's noise, as (time, channel, z, y, x)."""
    z, y, x = np.ogrid[-8:8, -256:256, -256:256]
    light = 600 + 500 * np.cos(np.sqrt((8 * z) ** 2 + y**2 + x**2) / 12)
    return np.random.default_rng(0).poisson([[light, light / 4]]).astype(np.uint16)


def main(folder):
    device, volume = ib.device("auto"), made_up_volume()
    # This is how OME-Zarr 0.4 usually stores an image's finest level.
    level = folder / "image.ome.zarr" / "0"
    zarr.create_array(
        level, data=volume, chunks=(1, 1, 8, 128, 128), compressors=numcodecs.Blosc(), zarr_format=2
    )

    stack = read(level, np.s_[0, 1], device)  # A URL or a zarr.Array serves too.
    np.testing.assert_array_equal(stack.numpy(), volume[0, 1])

    with configure(device):  # Without it, zarr encodes one chunk at a time, on the CPU.
        layout = {"chunks": (1, 256, 256), "shards": (16, 512, 512), "compressors": None}
        copy = zarr.create_array(folder / "copy.zarr", data=stack.numpy(), serializer=Htj2kCodec(), **layout)
    np.testing.assert_array_equal(
        read(copy, np.s_[4:12, 100:400:2], device).numpy(), volume[0, 1, 4:12, 100:400:2]
    )
    print(f"read {stack.nbytes:,} bytes and stored them in {copy.nbytes_stored():,} on {device}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
