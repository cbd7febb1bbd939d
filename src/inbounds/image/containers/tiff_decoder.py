"""Decodes TIFF files for `decode` and its like. The tiles of many files make one batch."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.image.containers.decoder import (
    FILE_ERRORS,
    ContainerChunk,
    ContainerDecoder,
    with_coding,
    with_subsampling,
)
from inbounds.image.containers.joint_regions import JointReader
from inbounds.image.containers.slide import Slide
from inbounds.image.containers.tiff.image import TiffImage
from inbounds.image.containers.tiff.photometric import PALETTE, WHITE_IS_ZERO, YCBCR
from inbounds.image.containers.tiff.pyramids import Series
from inbounds.image.containers.tiled import associated_name
from inbounds.image.core.arguments import Color
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.geometry import unreduced
from inbounds.image.core.options import AUTO_REDUCE, ColorOverride
from inbounds.image.core.photometric import ColorEvidence
from inbounds.image.core.registry import codec_named
from inbounds.image.core.shape import dtype_of, samples_in
from inbounds.image.exif import exif_with
from inbounds.image.metadata import ComponentInfo, ImageInfo

_LOSSLESS = {1, 2, 3, 4, 5, 8, 32771, 32773, 32946, 34925, 34926, 34933, 50000}
"""The values of the Compression tag that allow no loss: none, CCITT, LZW, Deflate, PackBits and so on."""
_COLOR_NAMES: dict[int, Color] = {
    ColorOverride.AS_DECLARED: None,
    ColorOverride.RGB: "rgb",
    ColorOverride.YCBCR: "ycbcr",
}


class _Frame(NamedTuple):
    """The page of a file that is wanted."""

    image: TiffImage
    page: int
    total: int
    """The number of frames in the whole file."""
    color: ColorOverride

    def pyramid(self) -> dict[int, int]:
        """For each number of halvings that gives the size of a level, rounded either way, that level."""
        base, found = self.image.levels[0], {0: 0}
        for number, level in enumerate(self.image.levels[1:], 1):
            times = round(np.log2(max(level.downsample, 1)))
            sides = (level.height, base.height), (level.width, base.width)
            has_size = all(whole >> times <= side <= -(-whole >> times) for side, whole in sides)
            is_alike = (level.channels, level.dtype) == (base.channels, base.dtype)
            if has_size and is_alike and self.image.has_page(number, self.page):
                found.setdefault(times, number)
        return found

    @property
    def applies_palette(self) -> bool:
        return self.image.levels[0].channels > self.image.samples.per_pixel

    @property
    def bits(self) -> int:
        """The depth of the pixels, whose palette may have another than their indices."""
        return (
            8
            if self.applies_palette
            else min(self.image.samples.bits, 8 * self.image.levels[0].dtype.itemsize)
        )


class TiffDecoder(ContainerDecoder[dict[int, _Frame | Exception]]):
    """A file's frames are the pages of all its series. Reduced copies and masks do not count."""

    reader = "image.open_tiff"

    def open(self) -> dict[int, _Frame | Exception]:
        opened: dict[int, _Frame | Exception] = {}
        sparse = filter(None, map(self.job.files.sparse.get, self.indices.tolist()))
        if len(remote := [file.source for file in sparse if file.source.is_remote]) > 1:
            load(".containers.tiff.prefetch").prefetch_together(remote)
        for row, index in enumerate(self.indices.tolist()):
            try:
                opened[row] = self._open_frame(index)
            except FILE_ERRORS as error:
                opened[row] = error.with_traceback(None)
        return opened

    def _open_frame(self, index: int) -> _Frame:
        frame = self._find_frame(index, ColorOverride(self.job.options.color))
        if self.options.stored and frame.image.samples.photometric in (WHITE_IS_ZERO, PALETTE):
            return self._find_frame(index, ColorOverride.RGB)  # This leaves the samples as they are.
        return frame

    def _find_frame(self, index: int, color: ColorOverride) -> _Frame:
        frames: list[tuple[int, int]] = []  # Each series that counts, and its number of pages.
        page = self.options.frame or 0

        def choose(all_series: list[Series]) -> int:
            nonlocal page
            for number, series in enumerate(all_series):
                if not number or not associated_name(series.name):  # A slide's label is no frame.
                    largest = series.levels()[0]
                    if not number or not (largest.keyframe.is_reduced or largest.keyframe.is_mask):
                        frames.append((number, largest.page_count))
            for number, size in frames:
                if page < size:
                    return number
                page -= size
            return 0

        source, partial = self.job.files.source(index), self.job.options.partial
        image = TiffImage(source, choose, self.job.limits, color, partial, reads_companions=False)
        return _Frame(image, page, sum(size for _, size in frames), color)

    def _good_frames(self, headers: ib.Array) -> Iterator[tuple[int, _Frame]]:
        for row, frame in self.opened.items():
            if isinstance(frame, _Frame) and not headers["error_code"][row]:
                yield row, frame

    def read_headers(self, headers: ib.Array) -> None:
        for row, frame in self.opened.items():
            if isinstance(frame, Exception):
                self.fail(row, frame)
            else:
                headers["size"][row], headers["frames"][row] = frame.image.levels[0].shape[:2], frame.total
                headers["described"][row] = True

    def choose_outputs(self, headers: ib.Array) -> None:
        self._reads: dict[int, tuple[ib.Array, int, int]] = {}
        """Each file's region, its level, and the reduction that is left to the codec."""
        for row, frame in self._good_frames(headers):
            region, pyramid = headers["region"][row], frame.pyramid()
            reduce = self._reduction(pyramid, *(region[2:] - region[:2]).tolist())
            by_pyramid = max(times for times in pyramid if times <= reduce)
            level, by_codec = frame.image.levels[pyramid[by_pyramid]], reduce - by_pyramid
            region = np.minimum(-(-region >> by_pyramid), level.shape[:2] * 2)
            self._reads[row] = region, pyramid[by_pyramid], by_codec
            y0, x0, y1, x1 = (-(-region >> by_codec)).tolist()
            kind, itemsize = level.dtype.kind, level.dtype.itemsize
            shape = y1 - y0, x1 - x0, level.channels, itemsize, kind in "if", frame.bits, kind == "f"
            headers["output_shape"][row] = shape
            with self._failing(row):  # This refuses what cannot be decoded, before its type is used.
                self._check_level(frame, pyramid, by_pyramid, by_codec)

    def _check_level(self, frame: _Frame, pyramid: dict[int, int], by_pyramid: int, by_codec: int) -> None:
        partial = self.job.options.partial
        tile_format = frame.image.tile_format(pyramid[by_pyramid], frame.page, frame.color, partial)
        codec = codec_named(str(tile_format.spec.codec))
        if by_codec and codec.decodes_only_whole and not tile_format.has_indices:
            cause = f"the file has no such level, and {codec.title} has no reduced resolutions"
            choices = " or ".join(map(str, sorted(pyramid)))
            raise DecodeError("request", f"{cause}, so `reduce` must be {choices}", None)

    def _reduction(self, pyramid: dict[int, int], height: int, width: int) -> int:
        options = self.job.options
        if options.reduce != AUTO_REDUCE:
            return options.reduce
        most = options.reduction(max(pyramid), height, width)
        return max(times for times in pyramid if times <= most)

    def decode(self, chunk: ContainerChunk, rows: ib.Array) -> tuple[ib.Array, ib.Array]:
        options, joint = self.job.options, JointReader(chunk.device)
        shapes, readers = self.header_infos["output_shape"][chunk.members], {}
        sizes = samples_in(shapes)
        pixels, starts = chunk.allocate(sizes, dtype_of(shapes[0]))
        for row, start, size in zip(rows.tolist(), starts.tolist(), sizes.tolist(), strict=True):
            with self._failing(row):
                frame, (region, level, reduce) = self._frame(row), self._reads[row]
                slide = Slide(frame.image, 0, self.job.limits, _COLOR_NAMES[frame.color], options.partial)
                reader = slide._plan([region], level, chunk.device, reduce, frame.page)
                joint.add(reader, pixels[start : start + size])
                readers[row] = reader
        joint.decode()
        for row, reader in readers.items():
            with self._failing(row):
                joint.raise_error(reader)
        return pixels, starts

    @contextlib.contextmanager
    def _failing(self, row: int) -> Iterator[None]:
        """Give a file the error that a block raises."""
        try:
            yield
        except FILE_ERRORS as error:
            self.fail(row, error)

    def _frame(self, row: int) -> _Frame:
        frame = self.opened[row]
        assert isinstance(frame, _Frame)
        return frame

    def reduced_areas(self) -> ib.Array:
        """Each level is taken to show the whole image, as GDAL and OpenSlide do."""
        areas = super().reduced_areas()
        for row, frame in self._good_frames(self._headers):
            (region, level, reduce), levels = self._reads[row], frame.image.levels
            tile_format = frame.image.tile_format(level, frame.page, frame.color, self.job.options.partial)
            area = unreduced(-(-region >> reduce), reduce, tile_format.is_cosited)
            areas[self.indices[row]] = area * (levels[0].shape[:2] * 2) / (levels[level].shape[:2] * 2)
        return areas

    def may_be_cmyk(self) -> ib.Array:
        found = np.zeros(len(self.job.error_codes), bool)
        for row, frame in self._good_frames(self._headers):
            found[self.indices[row]] = frame.image.samples.is_cmyk
        return found

    def gives_indices(self) -> ib.Array:
        found = super().gives_indices()
        for row, frame in self._good_frames(self._headers):
            found[self.indices[row]] = (
                frame.image.samples.photometric == PALETTE and not frame.applies_palette
            )
        return found

    def describe(self, index: int) -> ImageInfo:
        frame, tifffile = self._frame(self.row_of(index)), load("tifffile")
        image, level, samples = frame.image, frame.image.levels[0], frame.image.samples
        bits, kind = min(samples.bits, 8 * samples.dtype.itemsize), samples.dtype.kind
        component = ComponentInfo(level.width, level.height, bits, kind in "if", (1, 1))
        coded = self._coding(frame)
        is_ycbcr = (
            coded.is_ycbcr(samples.label)
            if coded and not samples.leaves_ycbcr
            else samples.photometric == YCBCR
        )
        info = ImageInfo(
            "tiff",
            None,
            level.width,
            level.height,
            (component,) * samples.per_pixel,
            tiles=-(-level.height // level.tile_height) * -(-level.width // level.tile_width),
            tile_size=(level.tile_width, level.tile_height),
            levels=max(frame.pyramid()),
            reversible=level.compression in _LOSSLESS,
            channels=level.channels,
            has_palette=frame.applies_palette,
            has_alpha=samples.has_alpha,
            colour_space=_name_in(tifffile.PHOTOMETRIC, samples.photometric),
            icc_profile=image.icc_profile,
            exif=exif_with(image.orientation) if image.orientation != 1 else None,
            frames=frame.total,
            compression=_name_in(tifffile.COMPRESSION, level.compression),
            is_float=level.dtype.kind == "f",
            min_is_white=samples.photometric == WHITE_IS_ZERO,
            _evidence=ColorEvidence.DECLARED_YCBCR * is_ycbcr,
            _photometric=level.photometric,
        )
        if factors := not coded and samples.per_pixel == 3 and samples.chroma_subsampling:
            return with_subsampling(info, [(1, 1), factors[::-1], factors[::-1]])
        return with_coding(info, coded)

    def _coding(self, frame: _Frame) -> ImageInfo | None:
        """The headers of a page's first tile, if it has any that can be read."""
        with contextlib.suppress(*FILE_ERRORS):
            if stream := frame.image.first_stream(0, frame.page):
                found = parse_headers([stream], "cpu", self.job.limits, only_describe=True).describe(0)
                return None if isinstance(found, DecodeError) else found
        return None


def _name_in(names: Any, value: int | None) -> str | None:
    """The name of a tag's value in one of tifffile's enumerations, or else its number."""
    return None if value is None else names(value).name if value in tuple(names) else str(value)
