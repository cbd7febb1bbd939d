"""Lays out the wanted part of an image: a plane for each component, and the outputs that are made of them."""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import (
    BATCHED_BLOCKS,
    CHROMA_ACROSS,
    CHROMA_DOWN,
    COMMON_SAMPLING,
    MAX_COMPONENTS,
    MAX_REDUCE,
    STRIP_ALIGNMENT,
    Axis,
    Output,
    Plane,
    Section,
    Strip,
)
from inbounds.image.codecs.jpeg.headers.frame import Component, Frame
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.geometry import Rect, ceil_div, round_up
from inbounds.image.core.record import Record
from inbounds.image.core.shape import PLANE_ALIGNMENT, itemsize_for
from inbounds.image.pixels.ycbcr import interpolated_axes


@ib.struct
class Grain(Record):
    """How a form of the device stages divides its work."""

    strip_width: int
    strip_height: int
    run_units: int
    piece_bytes: int
    """0 if intervals are decoded whole."""
    group_pieces: int
    lead_pieces: int


@ib.struct
class Tables:
    """What planning writes. The survey needs only the planes, of which every file has `MAX_COMPONENTS`."""

    planes: ib.Array
    steps: ib.Array
    """The 64 quantisation steps of each plane."""
    scans: ib.Array
    codes: ib.Array
    """Each Huffman table, and then a byte with its `CodeKind`."""
    outputs: ib.Array
    runs: ib.Array
    strips: ib.Array


@ib.struct
class Picture(Record):
    region: Rect
    """At full size."""
    reduce: int
    planar: bool
    is_ycc: bool
    reads_all: bool = False
    """The file has no EOI marker, so only its last code can show whether it was cut short."""


@ib.struct
class Layout:
    """Unless it `writes` the tables it only counts, which is the survey."""

    tables: Tables
    writes: bool
    allocator: Allocator
    grain: Grain
    image: int

    def plane(self, component: int) -> Plane:
        return self.tables.planes[MAX_COMPONENTS * self.image + component]  # type: ignore[no-any-return]

    def add_picture(self, reader: ByteReader, frame: Frame, picture: Picture) -> tuple[int, int]:
        """Gives the bytes of its pixels, and the sizes of its inverse transforms as a set of bits."""
        size, sizes, window = ib.i64(0), ib.i64(0), picture.region.reduced(picture.reduce)
        for index in range(frame.components):
            component = frame.component(reader, index)
            shown = _own_window(frame, component, picture) if picture.planar else window.copy()
            plane = _plane_for(frame, component, picture, shown)
            self._add_plane(frame, component, plane, index, picture.reads_all)
            if picture.planar or index == 0:
                size += self._add_output(frame, picture, shown, index)
            sizes |= plane.size
        return size, 0 if frame.is_lossless else sizes

    def sampling(self, components: int) -> int:
        """The bits of `variants` for the picture that was added."""
        last = self.plane(components - 1)
        across, down = last.x.is_interpolated, last.y.is_interpolated
        for index in range(components):
            plane = self.plane(index)
            if not (plane.x.is_sampled(across and index > 0) and plane.y.is_sampled(down and index > 0)):
                return 0
        return COMMON_SAMPLING | across * CHROMA_ACROSS | down * CHROMA_DOWN

    def _add_plane(
        self, frame: Frame, component: Component, plane: Plane, index: int, reads_all: bool
    ) -> None:
        allocator = self.allocator
        plane.scan = allocator.next(Section.SCANS)
        plane.start = allocator.take(Section.SAMPLES, round_up(plane.units * plane.size**2, PLANE_ALIGNMENT))
        if frame.is_progressive:
            across = ceil_div(frame.width * component.across, 8 * frame.most_across)
            down = ceil_div(frame.height * component.down, 8 * frame.most_down)
            plane.first_mask = allocator.take(
                Section.MASKS, across * (down if reads_all else int(plane.y.end))
            )
        if not frame.is_lossless:
            if frame.is_progressive or not self.grain.piece_bytes:
                plane.first_batch = allocator.take(Section.BATCHES, plane.units // BATCHED_BLOCKS + 1)
            owner, run = MAX_COMPONENTS * self.image + index, self.grain.run_units
            self._add_strips(self.tables.runs, Section.RUNS, owner, Rect(0, 0, plane.units, 1), (run, 1))
        self.tables.planes[MAX_COMPONENTS * self.image + index] = plane

    def _add_output(self, frame: Frame, picture: Picture, shown: Rect, first: int) -> int:
        itemsize = itemsize_for(frame.precision)
        size = shown.width * shown.height * (1 if picture.planar else frame.components) * itemsize
        start = self.allocator.take(Section.PIXEL_BYTES, round_up(size, PLANE_ALIGNMENT)) // itemsize
        owner, strip = (
            self.allocator.take(Section.OUTPUTS, 1),
            (self.grain.strip_width, self.grain.strip_height),
        )
        if size:
            covered = Rect(shown.x0 & -STRIP_ALIGNMENT, shown.y0, shown.x1, shown.y1)
            self._add_strips(self.tables.strips, Section.STRIPS, owner, covered, strip)
        if self.writes:
            place, plane = (
                (shown.x0, shown.y0, shown.width, shown.height),
                MAX_COMPONENTS * self.image + first,
            )
            self.tables.outputs[owner] = Output(start, *place, plane, frame.precision, picture.is_ycc)
        return size

    def _add_strips(
        self, table: ib.Array, section: int, owner: int, whole: Rect, strip: tuple[int, int]
    ) -> None:
        across, down = ceil_div(whole.width, strip[0]), ceil_div(whole.height, strip[1])
        first = self.allocator.take(section, across * down)
        if self.writes:
            for j in range(down):
                for i in range(across):
                    table[first + j * across + i] = Strip(
                        owner, whole.x0 + i * strip[0], whole.y0 + j * strip[1]
                    )


@ib.function
def _own_window(frame: Frame, component: Component, picture: Picture) -> Rect:
    """The samples of a component that lie in the region."""
    region, across, down = picture.region, component.across, component.down
    scaled = Rect(region.x0 * across, region.y0 * down, region.x1 * across, region.y1 * down)
    return scaled.sampled(frame.most_across << picture.reduce, frame.most_down << picture.reduce)


@ib.function
def _plane_for(frame: Frame, component: Component, picture: Picture, shown: Rect) -> Plane:
    """As in libjpeg, a subsampled component is reduced less than the image, where that saves upsampling."""
    least = frame.unit >> picture.reduce
    size, pixels = least, (frame.most_across * least, frame.most_down * least)
    while not (
        picture.planar
        or size == frame.unit
        or pixels[0] % (2 * size * component.across)
        or pixels[1] % (2 * size * component.down)
    ):
        size *= 2
    x = _axis(frame.width, component.across, frame.most_across, size, least, frame.unit, picture.planar)
    y = _axis(frame.height, component.down, frame.most_down, size, least, frame.unit, picture.planar)
    is_whole_ratio = x.outputs % x.inputs == 0 and y.outputs % y.inputs == 0
    if is_whole_ratio and not frame.is_lossless and picture.reduce < MAX_REDUCE:
        dx, dy = x.outputs // x.inputs, y.outputs // y.inputs
        x.is_interpolated, y.is_interpolated = interpolated_axes(dx, dy, x.length)
    _want(x, shown.x0, shown.x1, size)
    _want(y, shown.y0, shown.y1, size)
    if frame.is_lossless:  # Each sample is predicted from those before it.
        x.first, x.units, y.first, y.units = 0, x.length, 0, y.end
    return Plane(x, y, size)


@ib.function
def _axis(extent: int, factor: int, most: int, size: int, least: int, unit: int, planar: bool) -> Axis:
    length = ceil_div(extent * factor * size, most * unit)
    return Axis(factor, length, 0, 0, 1 if planar else factor * size, 1 if planar else most * least)


@ib.function
def _want(axis: Axis, begin: int, end: int, size: int) -> None:
    """Choose the units that these pixels need."""
    if begin < end:
        first = max(axis.sample_at(begin) - axis.is_interpolated, 0)
        last = min(axis.sample_at(end - 1) + axis.is_interpolated, axis.length - 1)
        axis.first, axis.units = first // size, last // size + 1 - first // size
