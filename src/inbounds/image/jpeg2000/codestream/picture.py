"""Where a decoded image's samples go in the chunk's pixel buffer."""

import inbounds as ib
from inbounds.image.jpeg2000.codestream.geometry import Rect
from inbounds.image.jpeg2000.codestream.siz import Component, Siz
from inbounds.image.jpeg2000.codestream.source import Source
from inbounds.image.jpeg2000.tables import PLANE_ALIGNMENT, Region, round_up


@ib.struct
class Picture:
    """Either one array of interleaved pixels at full size, or a plane per component at its own size."""

    planar: bool
    itemsize: int = 1
    signed: bool = False
    """The smallest type that holds the samples of every component."""
    size: int = 0
    """In bytes."""
    height: int = 0
    width: int = 0
    channels: int = 0

    def measure(self, source: Source, siz: Siz) -> None:
        unsigned_bits, signed_bits, planes = 0, 0, 0
        for index in range(siz.components):
            component = siz.component(source, index)
            planes += plane_bytes(siz.area, component)
            if component.signed:
                signed_bits = max(signed_bits, component.depth)
            else:
                unsigned_bits = max(unsigned_bits, component.depth)
        self.signed = signed_bits > 0
        bits = max(signed_bits, unsigned_bits + self.signed)
        self.itemsize = 1 if bits <= 8 else 2 if bits <= 16 else 4
        self.height, self.width, self.channels = siz.area.height, siz.area.width, siz.components
        samples = self.height * self.width * self.channels
        self.size = planes if self.planar else round_up(samples * self.itemsize, PLANE_ALIGNMENT)


@ib.function
def plane_bytes(image: Rect, component: Component) -> int:
    plane = image.sampled(component.dx, component.dy)
    return int(round_up(plane.width * plane.height * component.itemsize, PLANE_ALIGNMENT))


@ib.function
def covered(image: Rect, component: Component, samples: Rect) -> Rect:
    """The pixels that show these samples when the component is replicated to full size.

    A sample covers the pixels from its own position on; the first also covers those before it.
    """
    dx, dy = component.dx, component.dy
    plane = image.sampled(dx, dy)
    x0 = samples.x0 * dx if samples.x0 > plane.x0 else image.x0
    y0 = samples.y0 * dy if samples.y0 > plane.y0 else image.y0
    return image.clip(x0, y0, samples.x1 * dx, samples.y1 * dy)


@ib.function
def pixel_region(start: int, whole: Rect, part: Rect, channels: int) -> Region:
    """Part of an array that starts at element `start` and covers `whole`."""
    array = Region(start, whole.width * channels)
    return array.part((part.x0 - whole.x0) * channels, part.y0 - whole.y0, part.width * channels, part.height)
