"""Makes batches of tissue patches for training: `python slide_patches.py [SLIDE]`.

The slide may be an Aperio, Philips or OME file, a DICOM slide's folder, or a URL. Without one, the example
writes a small slide of its own, for which tifffile needs `inbounds[examples]`.
"""

import io
import sys

import numpy as np
import tifffile

from inbounds import image
from inbounds.plugins.torch import ImageLoader, Patches

PATCH, BATCH, MICRONS = 224, 256, 0.5


def made_up_slide():
    """A pink blot on glass, scanned at 0.25 microns a pixel, with a level at a quarter of that size."""
    y, x = np.indices((2048, 3072), sparse=True)
    pixels = np.where(
        (np.hypot(y - 1000, x - 1400) < 900)[..., None], np.uint8((200, 100, 170)), np.uint8(245)
    )
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for level in (pixels, pixels[::4, ::4]):
            scanner = "Aperio Image Library\n|AppMag = 40|MPP = 0.25"
            writer.write(level, tile=(256, 256), compression="jpeg", description=scanner, metadata=None)
    return file


def tissue_regions(slide, level, side):
    """The squares (y0, x0, y1, x1) of a level that have this side, and are more than half tissue."""
    height, width = slide.levels[level].shape[:2]
    is_tissue = np.atleast_3d(slide.thumbnail(1024))[..., :3].min(axis=2) < 200
    rows, columns = np.mgrid[: height - side + 1 : side, : width - side + 1 : side].reshape(2, -1, 1, 1)
    steps, scale = np.linspace(0, side - 1, 8), len(is_tissue) / height
    y = ((rows + steps[:, None]) * scale).astype(int)
    x = np.minimum(((columns + steps) * scale).astype(int), is_tissue.shape[1] - 1)
    corners = np.column_stack([rows.ravel(), columns.ravel()])[is_tissue[y, x].mean(axis=(1, 2)) > 0.5]
    return np.hstack([corners, corners + side])


def main(path=None):
    with image.open_slide(path or made_up_slide()) as slide:
        mpp = slide.mpp
        if mpp is None or mpp > 20:  # Writers put in a nominal resolution, such as 72 pixels an inch.
            mpp = MICRONS
            print(f"the slide does not give its scale, so its pixels are taken to be {MICRONS} microns")
        # Few slides have a level at just this scale. The loader resizes the squares of a finer one.
        downsample = MICRONS / mpp
        level = slide.level_for(downsample)
        side = round(PATCH * downsample / slide.levels[level].downsample)
        patches = Patches(slide, tissue_regions(slide, level, side), level)
        options = {"shuffle": True, "flip": True, "turn": True, "channels": 3, "device": "auto"}
        loader = ImageLoader(patches, batch_size=BATCH, size=PATCH, **options)
        # Each batch is a tensor (N, 3, 224, 224) on the device, with values from 0 to 1.
        stained = [
            share for images, _ in loader for share in (images[:, 1] < 0.7).float().mean((1, 2)).tolist()
        ]
    if path is None:
        assert (level, side, len(stained)) == (0, 448, 13) and min(stained) > 0.4
    print(f"read {len(stained)} patches of tissue, {side} pixels a side in level {level}, on {loader.device}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
