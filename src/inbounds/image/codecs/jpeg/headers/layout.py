"""Lays out the selected part of an image: a plane for each component, and the outputs made from them."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.rounding import ceil_div, round_up
from inbounds.image.codecs.jpeg.descriptors import (
    CHROMA_ACROSS,
    CHROMA_DOWN,
    COMMON_SAMPLING,
    MAX_COMPONENTS,
    MAX_REDUCE,
    STRIP_ALIGNMENT,
    VECTOR_BLOCKS,
    ComponentAxis,
    ComponentPlane,
    JpegOutput,
    Section,
    WorkItem,
)
from inbounds.image.codecs.jpeg.headers.frame import FrameComponent, FrameHeader
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.geometry import Rect
from inbounds.image.core.shape import PLANE_ALIGNMENT, itemsize_for
from inbounds.image.pixels.ycbcr import interpolated_axes


@ib.struct
class WorkSizes(Record):
    """The sizes into which a launch configuration divides its work."""

    strip_width: int
    strip_height: int
    run_units: int
    subsequence_bytes: int
    """The size of a subsequence, or 0 if restart intervals are decoded whole."""
    group_size: int
    group_overlap: int


@ib.struct
class JpegChunkTables:
    """The descriptor tables that planning writes.

    The first parse of the headers uses only `planes`, in which every file has `MAX_COMPONENTS` entries.
    """

    planes: ib.Array
    steps: ib.Array
    """The 64 quantisation steps of each plane."""
    scans: ib.Array
    huffman_tables: ib.Array
    """Each Huffman table as DHT lists it, followed by a byte with its `HuffmanClass`."""
    outputs: ib.Array
    runs: ib.Array
    strips: ib.Array


@ib.struct
class JpegSelection(Record):
    """The part of an image that is decoded, and the form of its output."""

    region: Rect
    """The wanted region, in pixels of the full-size image."""
    reduce: int
    planar: bool
    is_ycc: bool
    reads_all: bool = False
    """Whether to decode whole scans. With no EOI marker, only the last code can show a truncation."""


@ib.struct
class FrameLayout:
    """Allocates one file's planes, outputs and work items. Unless `writes` is set, it only counts them."""

    tables: JpegChunkTables
    writes: bool
    allocator: Allocator
    work_sizes: WorkSizes
    image: int

    def plane(self, component: int) -> ComponentPlane:
        return self.tables.planes[MAX_COMPONENTS * self.image + component]  # type: ignore[no-any-return]

    def add_selection(
        self, reader: ByteReader, frame: FrameHeader, selection: JpegSelection
    ) -> tuple[int, int]:
        """Lay out the selection.

        Return the bytes of its pixels, and its inverse DCT sizes as a set of bits.
        """
        size, sizes, window = ib.i64(0), ib.i64(0), selection.region.reduced(selection.reduce)
        for index in range(frame.components):
            component = frame.component(reader, index)
            output_rect = (
                _component_window(frame, component, selection) if selection.planar else window.copy()
            )
            plane = _plane_for(frame, component, selection, output_rect)
            self._add_plane(frame, component, plane, index, selection.reads_all)
            if selection.planar or index == 0:
                size += self._add_output(frame, selection, output_rect, index)
            sizes |= plane.size
        return size, 0 if frame.is_lossless else sizes

    def sampling(self, components: int) -> int:
        """Return the bits of `variants` that describe the chroma sampling of the planes just added."""
        last = self.plane(components - 1)
        across, down = last.x.is_interpolated, last.y.is_interpolated
        for index in range(components):
            plane = self.plane(index)
            if not (plane.x.is_sampled(across and index > 0) and plane.y.is_sampled(down and index > 0)):
                return 0
        return COMMON_SAMPLING | across * CHROMA_ACROSS | down * CHROMA_DOWN

    def _add_plane(
        self,
        frame: FrameHeader,
        component: FrameComponent,
        plane: ComponentPlane,
        index: int,
        reads_all: bool,
    ) -> None:
        allocator = self.allocator
        plane.first_scan = plane.scan = allocator.next(Section.SCANS)
        plane.start = allocator.take(Section.SAMPLES, round_up(plane.units * plane.size**2, PLANE_ALIGNMENT))
        if frame.is_progressive:
            across = ceil_div(frame.width * component.h_factor, 8 * frame.max_h_factor)
            down = ceil_div(frame.height * component.v_factor, 8 * frame.max_v_factor)
            plane.first_mask = allocator.take(
                Section.MASKS, across * (down if reads_all else int(plane.y.end))
            )
        if not frame.is_lossless:
            if not self.work_sizes.subsequence_bytes:
                plane.first_vector = allocator.take(Section.BLOCK_VECTORS, plane.units // VECTOR_BLOCKS + 1)
            owner, run = MAX_COMPONENTS * self.image + index, self.work_sizes.run_units
            self._add_strips(self.tables.runs, Section.RUNS, owner, Rect(0, 0, plane.units, 1), (run, 1))
        self.tables.planes[MAX_COMPONENTS * self.image + index] = plane

    def _add_output(self, frame: FrameHeader, selection: JpegSelection, output_rect: Rect, first: int) -> int:
        itemsize = itemsize_for(frame.precision)
        size = (
            output_rect.width * output_rect.height * (1 if selection.planar else frame.components) * itemsize
        )
        start = self.allocator.take(Section.PIXEL_BYTES, round_up(size, PLANE_ALIGNMENT)) // itemsize
        owner = self.allocator.take(Section.OUTPUTS, 1)
        strip = (self.work_sizes.strip_width, self.work_sizes.strip_height)
        if size:
            covered = Rect(output_rect.x0 & -STRIP_ALIGNMENT, output_rect.y0, output_rect.x1, output_rect.y1)
            self._add_strips(self.tables.strips, Section.STRIPS, owner, covered, strip)
        if self.writes:
            place = (output_rect.x0, output_rect.y0, output_rect.width, output_rect.height)
            plane = MAX_COMPONENTS * self.image + first
            self.tables.outputs[owner] = JpegOutput(start, *place, plane, frame.precision, selection.is_ycc)
        return size

    def _add_strips(
        self, table: ib.Array, section: int, owner: int, whole: Rect, strip: tuple[int, int]
    ) -> None:
        across, down = ceil_div(whole.width, strip[0]), ceil_div(whole.height, strip[1])
        first = self.allocator.take(section, across * down)
        if self.writes:
            for j in range(down):
                for i in range(across):
                    table[first + j * across + i] = WorkItem(
                        owner, whole.x0 + i * strip[0], whole.y0 + j * strip[1]
                    )


@ib.function
def _component_window(frame: FrameHeader, component: FrameComponent, selection: JpegSelection) -> Rect:
    """Return the rectangle of a component's samples that lie in the region."""
    region, across, down = selection.region, component.h_factor, component.v_factor
    scaled = Rect(region.x0 * across, region.y0 * down, region.x1 * across, region.y1 * down)
    return scaled.sampled(frame.max_h_factor << selection.reduce, frame.max_v_factor << selection.reduce)


@ib.function
def _plane_for(
    frame: FrameHeader, component: FrameComponent, selection: JpegSelection, output_rect: Rect
) -> ComponentPlane:
    """Describe the wanted units of a component.

    As in libjpeg, a subsampled component is reduced less than the image where that saves upsampling.
    """
    least = frame.unit_size >> selection.reduce
    size, pixels = least, (frame.max_h_factor * least, frame.max_v_factor * least)
    while not (
        selection.planar
        or size == frame.unit_size
        or pixels[0] % (2 * size * component.h_factor)
        or pixels[1] % (2 * size * component.v_factor)
    ):
        size *= 2
    x = _axis(
        frame.width, component.h_factor, frame.max_h_factor, size, least, frame.unit_size, selection.planar
    )
    y = _axis(
        frame.height, component.v_factor, frame.max_v_factor, size, least, frame.unit_size, selection.planar
    )
    is_whole_ratio = x.outputs % x.inputs == 0 and y.outputs % y.inputs == 0
    if is_whole_ratio and not frame.is_lossless and selection.reduce < MAX_REDUCE:
        dx, dy = x.outputs // x.inputs, y.outputs // y.inputs
        x.is_interpolated, y.is_interpolated = interpolated_axes(dx, dy, x.length)
    _select_units(x, output_rect.x0, output_rect.x1, size)
    _select_units(y, output_rect.y0, output_rect.y1, size)
    if frame.is_lossless:  # Each sample is predicted from those before it.
        x.first, x.units, y.first, y.units = 0, x.length, 0, y.end
    return ComponentPlane(x, y, size)


@ib.function
def _axis(
    extent: int, factor: int, most: int, size: int, least: int, unit: int, planar: bool
) -> ComponentAxis:
    length = ceil_div(extent * factor * size, most * unit)
    return ComponentAxis(factor, length, 0, 0, 1 if planar else factor * size, 1 if planar else most * least)


@ib.function
def _select_units(axis: ComponentAxis, begin: int, end: int, size: int) -> None:
    """Select the units along an axis that the pixels from `begin` to `end` need."""
    if begin < end:
        first = max(axis.sample_at(begin) - axis.is_interpolated, 0)
        last = min(axis.sample_at(end - 1) + axis.is_interpolated, axis.length - 1)
        axis.first, axis.units = first // size, last // size + 1 - first // size
