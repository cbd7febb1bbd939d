"""Trains a segmentation model on JPEG images and PNG masks. It needs `inbounds[torch,pillow]`."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

from inbounds.plugins.torch import ImageLoader, Letterbox, PaddedCrop, Target

COLOURS = [(40, 40, 40), (220, 30, 30), (30, 30, 220)]
IGNORED = 255


def write_discs(folder):
    """Pictures of many sizes, each with a mask whose palette's indices are the classes."""
    random = np.random.default_rng(0)
    for number in range(48):
        mask = Image.new("P", tuple(random.integers(40, 90, 2).tolist()))
        mask.putpalette(np.ravel(COLOURS).tolist())
        for index in (1, 2):
            ImageDraw.Draw(mask).circle(random.integers(10, 40, 2).tolist(), 14, fill=index)
        mask.save(folder / f"{number}.png")
        mask.convert("RGB").save(folder / f"{number}.jpg", quality=95)


def loader(paths, **options):
    masks = Target([path.with_suffix(".png") for path in paths], fill=IGNORED)
    return ImageLoader(paths, targets=masks, batch_size=16, size=48, device="auto", mean=0.5, **options)


def main(folder):
    torch.manual_seed(0)
    write_discs(folder)
    paths = sorted(folder.glob("*.jpg"))
    training = loader(paths[:32], shuffle=True, crop=PaddedCrop(48, scale=(0.5, 2)), turn=True, flip=True)
    testing = loader(paths[32:], crop=Letterbox())

    model = nn.Conv2d(3, len(COLOURS), 1).to(training.device)
    optimiser = torch.optim.Adam(model.parameters(), 0.3)
    for _ in range(10):
        for images, masks in training:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), masks, ignore_index=IGNORED).backward()
            optimiser.step()

    with torch.no_grad():
        hits = [(model(images).argmax(1) == masks)[masks != IGNORED] for images, masks in testing]
    accuracy = torch.cat(hits).float().mean()
    assert accuracy > 0.97
    print(f"labelled {accuracy:.1%} of the other pictures' pixels rightly on {training.device}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
