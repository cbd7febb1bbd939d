"""The selected part of an image, and where its samples go in the chunk's pixel buffer."""

import inbounds as ib
from inbounds.batching.rounding import round_up
from inbounds.image.codecs.jpeg2000.codestream.siz import SizComponent
from inbounds.image.codecs.jpeg2000.descriptors import ArrayRect
from inbounds.image.core.geometry import Rect
from inbounds.image.core.shape import PLANE_ALIGNMENT


@ib.struct
class Jpeg2000Selection:
    """The part of an image that is decoded: as interleaved pixels, or as a plane for each component."""

    planar: bool
    reduce: int
    image: Rect
    window: Rect
    """The whole image and the wanted part, on the reference grid after the reduction."""
    itemsize: int

    def plane_bytes(self, component: SizComponent) -> int:
        plane = self.window.sampled(component.dx, component.dy)
        return int(round_up(plane.width * plane.height * component.itemsize, PLANE_ALIGNMENT))

    def component_part(self, tile: Rect, component: SizComponent) -> tuple[Rect, Rect]:
        """Return the part of the output that a tile-component fills, and the samples that are needed for it.

        When a component is replicated, a sample covers the pixels from its own position on; the first sample
        also covers those before it.
        """
        dx, dy = component.dx, component.dy
        samples = tile.reduced(self.reduce).sampled(dx, dy)
        if self.planar or samples.empty:
            own = samples.within(self.window.sampled(dx, dy))
            return (Rect(0, 0, 0, 0), Rect(0, 0, 0, 0)) if own.empty else (own.copy(), own.copy())
        x0 = samples.x0 * dx if (samples.x0 - 1) * dx >= self.image.x0 else self.image.x0
        y0 = samples.y0 * dy if (samples.y0 - 1) * dy >= self.image.y0 else self.image.y0
        output_rect = self.window.clip(x0, y0, samples.x1 * dx, samples.y1 * dy)
        if output_rect.empty:
            return Rect(0, 0, 0, 0), Rect(0, 0, 0, 0)
        x1 = max((output_rect.x1 - 1) // dx, samples.x0) + 1
        y1 = max((output_rect.y1 - 1) // dy, samples.y0) + 1
        return output_rect.copy(), samples.clip(output_rect.x0 // dx, output_rect.y0 // dy, x1, y1)


@ib.function
def pixel_rect(start: int, whole: Rect, part: Rect, channels: int) -> ArrayRect:
    """Return the rectangle for `part` of a pixel array that starts at element `start` and covers `whole`."""
    array = ArrayRect(start, whole.width * channels)
    return array.part((part.x0 - whole.x0) * channels, part.y0 - whole.y0, part.width * channels, part.height)
