"""Maps components to the channels that a file declares: palette, channel order and sYCC (annex I)."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.codestream.channels import MAX_DEFINED, YCCK, Channel, ChannelBoxes
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.geometry import Rect
from inbounds.image.pixels.ycbcr import interpolate, interpolated_axes, rounding_bias, to_rgb, weigh


@ib.struct
class ChannelMapping(Record):
    """Describes one image's mapping. The first four fields are element offsets into the kernel's arrays."""

    source: int
    target: int
    first_channel: int
    palette: int
    window: Rect
    wanted: Rect
    """The rectangles of the reference grid that the source and the target cover."""
    components: ib.i32 = 0
    channels: ib.i32 = 0
    entries: ib.i32 = 0
    is_signed: bool = False
    is_ycc: bool = False
    is_ycck: bool = False


@ib.kernel
def plan_channel_mappings(
    mappings: ib.Array,
    channels: ib.Array,
    palettes: ib.Array,
    header_infos: ib.Array,
    members: ib.Array,
    files: ib.Ragged,
) -> None:
    """Complete the mappings, whose offsets are already set, and write their channels and palettes."""
    image = ib.global_id()
    mapping, info, reader = mappings[image], header_infos[members[image]], ByteReader(files[image])
    declared = ChannelBoxes(reader, info.container, info.siz.components)
    mapping.window, mapping.wanted = info.selection.window.copy(), info.wanted.copy()
    mapping.entries, mapping.is_ycck = declared.entries, info.container.color_space == YCCK
    mapping.components, mapping.channels = info.coded.channels, declared.count
    mapping.is_signed, mapping.is_ycc = info.coded.signed, info.is_ycc
    for column in range(declared.columns):
        declared.copy_column(column, palettes[mapping.palette + column * declared.entries :])

    ranks = ib.local(MAX_DEFINED, ib.i32)[: min(declared.count, MAX_DEFINED)]
    for index in range(len(ranks)):
        ranks[index] = declared.rank(index)
    for index in range(declared.count):
        place = index
        if index < len(ranks):
            place = ib.i64(0)
            for other in range(len(ranks)):
                place += ranks[other] < ranks[index] + (other < index)
        channel = declared.channel(reader, info.siz, index)
        if info.container.interpolates(info.is_ycc) and channel.column < 0:
            component = info.siz.component(reader, channel.component)
            width = info.selection.image.sampled(component.dx, component.dy).width
            channel.across, channel.down = interpolated_axes(component.dx, component.dy, width)
        channels[mapping.first_channel + place] = channel


@ib.kernel
def map_channels(
    target: ib.Array, source: ib.Array, mappings: ib.Array, channels: ib.Array, palettes: ib.Array
) -> None:
    """Write the channels of each pixel. Axis 0 of the grid is the image, and axis 1 cuts it into runs."""
    mapping = mappings[ib.block_id()].copy()
    window, wanted = mapping.window, mapping.wanted
    extents, pixels = (window.height, window.width, mapping.components), wanted.width * wanted.height
    inputs = source[mapping.source :][: extents[0] * extents[1] * extents[2]].reshape(extents)
    outputs = target[mapping.target :][: pixels * mapping.channels].reshape((-1, mapping.channels))
    own = channels[mapping.first_channel :][: mapping.channels]
    sampler = ChannelSampler(mapping, inputs, palettes)
    run = -(-pixels // ib.grid_size(1))
    first = ib.block_id(1) * run
    for index in range(first + ib.thread_id(), min(first + run, pixels), ib.block_size()):
        pixel, (y, x) = outputs[index], divmod(index, wanted.width)
        for c in range(3 if mapping.is_ycc else 0, mapping.channels):
            pixel[c] = sampler.value(own[c].copy(), wanted.x0 + x, wanted.y0 + y)
        if mapping.is_ycc:
            ycc = tuple(own[c].copy() for c in range(3))
            values = tuple(sampler.value(each, wanted.x0 + x, wanted.y0 + y) for each in ycc)
            for c, value in enumerate(_sycc_to_rgb(values, ycc, mapping.is_ycck)):
                pixel[c] = value


@ib.struct
class ChannelSampler:
    """Reads a channel's value at a pixel, through its palette or the upsampling filter."""

    mapping: ChannelMapping
    components: ib.Array
    """The components are replicated to full size, so the pixel beyond a pair shows the next sample."""
    palettes: ib.Array

    def value(self, channel: Channel, x: int, y: int) -> int:
        """Return a channel's value at a point of the reference grid."""
        value = self._sample(channel, x, y)
        if channel.across or channel.down:
            far_x, far_y = x + channel.across * (2 * (x & 1) - 1), y + channel.down * (2 * (y & 1) - 1)
            near = weigh(value, self._sample(channel, x, far_y))
            far = weigh(self._sample(channel, far_x, y), self._sample(channel, far_x, far_y))
            return int(interpolate(near, far, rounding_bias(channel.across, channel.down, x, y)))
        if channel.column < 0:
            return value
        palette, entries = self.palettes[self.mapping.palette :], self.mapping.entries
        entry = int(palette[channel.column * entries + min(max(value, 0), entries - 1)])
        return entry if channel.signed else entry & 0xFFFFFFFF

    def _sample(self, channel: Channel, x: int, y: int) -> int:
        window, bits = self.mapping.window, self.components.dtype.bits
        row = min(max(y - window.y0, 0), window.height - 1)
        column = min(max(x - window.x0, 0), window.width - 1)
        value = int(self.components[row, column, channel.component])
        return value - (value >> bits - 1 << bits if self.mapping.is_signed else 0)


@ib.function
def _sycc_to_rgb(values: tuple[int, ...], channels: tuple[Channel, ...], is_ycck: bool) -> tuple[int, ...]:
    """Convert sYCC to RGB, or for YCCK to its complement CMY. The result has the range of the luminance."""
    luma = channels[0]
    centred = tuple(values[c] - (0 if channels[c].signed else 1 << channels[c].depth - 1) for c in (1, 2))
    cb, cr = tuple(_rescaled(centred[c - 1], luma.depth - channels[c].depth) for c in (1, 2))
    low = -(1 << luma.depth - 1) if luma.signed else 0
    high = low + (1 << luma.depth) - 1
    return tuple(low + high - each if is_ycck else each for each in to_rgb(values[0], cb, cr, low, high))


@ib.function
def _rescaled(value: int, shift: int) -> int:
    return value << shift if shift >= 0 else value + (1 << -shift - 1) >> -shift
