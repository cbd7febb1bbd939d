"""Makes the transparent pixels of a slide white, for `fill="background"`."""

import inbounds as ib
from inbounds.batching.scheduler import own_stream
from inbounds.image.containers.tiled import WHITE

_ALPHA = 3


def whiten_transparent(pixels: ib.Array, channels: int, device: str) -> None:
    """Change the colours in a flat array of 8-bit RGBA pixels, and wait for that. Alpha stays as it is."""
    if count := len(pixels) // channels:
        with own_stream(device):
            _whiten.forall(count)(pixels.reshape((count, channels)))


@ib.kernel
def _whiten(pixels: ib.Array) -> None:
    pixel = pixels[ib.global_id()]
    if pixel[_ALPHA] == 0:
        for c in range(_ALPHA):
            pixel[c] = WHITE
