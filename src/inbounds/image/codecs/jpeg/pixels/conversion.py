"""The colour conversion of one pixel."""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import JpegOutput
from inbounds.image.pixels.ycbcr import to_rgb


@ib.function
def convert_color(
    components: tuple[ib.Number, ...], output: JpegOutput, dtype: ib.Const
) -> tuple[ib.i32, ...]:
    """Convert YCbCr to RGB, or YCCK to CMYK, whose first three channels are the complements of RGB."""
    number, half = ib.i32 if dtype.bits == 8 else ib.i64, ib.i32(1) << output.precision - 1
    luma, cb, cr = tuple(number(each) for each in components[:3])
    rgb = tuple(ib.i32(each) for each in to_rgb(luma, cb - half, cr - half, 0, 2 * half - 1))
    if len(components) == 3:
        return rgb
    return *(2 * half - 1 - each for each in rgb), ib.i32(components[3])
