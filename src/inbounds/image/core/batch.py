"""A surveyed batch of files, and its decoded images."""

import copy
import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Color, Regions, Tables
from inbounds.image.core.background import wake
from inbounds.image.core.decoder import DecodeJob, Decoder
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.lazy_import import load
from inbounds.image.core.options import ALL_LAYERS, DecodeOptions
from inbounds.image.core.photometric import ColorLabel
from inbounds.image.core.shape import PLANE_ALIGNMENT, dtype_for, dtype_of, shape_of
from inbounds.image.io.inputs import JPEG_SIGNATURE, Input, read_inputs
from inbounds.image.limits import MAX_CODE_BLOCKS, MAX_FILE_BYTES, Limits


def _decoder_for(is_jpeg: bool) -> Any:
    return (
        load(".codecs.jpeg.decoder").JpegDecoder
        if is_jpeg
        else load(".codecs.jpeg2000.decoder").Jpeg2000Decoder
    )


class Batch:
    """A task, with a decoder for each format among its files."""

    def __init__(self, job: DecodeJob) -> None:
        self.job, self.error_codes = job, job.error_codes
        self.owners = np.zeros(len(job.error_codes), np.int8)
        """Which of the decoders has each file."""
        with ib.span("headers"):
            self.decoders = self._survey()
        self.shapes = self.decoders[0].header_infos["output_shape"]
        for number, decoder in enumerate(self.decoders[1:], 1):
            self.shapes = np.where(self.owners == number, decoder.header_infos["output_shape"], self.shapes)

    def _survey(self) -> list[Decoder]:
        """The first file's format gets all files, and passes on those that it does not recognise.

        So a batch of one format is read once, and compiles nothing of the other.
        """
        contents = self.job.files.contents
        starts_with_jpeg = len(contents) > 0 and bytes(contents[0][:2]) == JPEG_SIGNATURE
        decoders: list[Decoder] = [_decoder_for(starts_with_jpeg)(self.job, None)]
        (others,) = (
            self.error_codes == (CommonError.UNKNOWN_FORMAT if starts_with_jpeg else CommonError.JPEG)
        ).nonzero()
        if len(others):
            self.owners[others] = 1
            decoders.append(_decoder_for(not starts_with_jpeg)(self.job, others))
        return decoders

    def decoder_of(self, index: int) -> Decoder:
        return self.decoders[int(self.owners[index])]


def parse_headers(
    files: list[Input],
    device: str,
    limits: Limits,
    reduce: int = 0,
    regions: Regions = None,
    layers: int | None = None,
    color: Color = None,
    partial: bool = False,
    *,
    tables: Tables = None,
    least: tuple[int, int] | None = None,
    planar: bool = False,
    only_describe: bool = False,
    numbered: bool = False,
    to_rewrite: bool = False,
    label: ColorLabel = ColorLabel.NONE,
) -> Batch:
    """Check the options, read the files, and survey their headers."""
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be an image.Limits, not {type(limits).__name__}")
    wake(device)
    rows = arguments.as_regions(None if callable(regions) else regions, len(files))
    given = arguments.as_tables(tables, len(files))
    options = DecodeOptions(
        only_describe,
        planar,
        bool(partial),
        ib.settings.fuse,
        reduce,
        *(least or (0, 0)),
        arguments.as_layers(layers),
        arguments.as_color(color),
        limits.decoded_bytes,
        limits.tiles,
        min(limits.code_blocks, MAX_CODE_BLOCKS),
        limits.box_depth,
        to_rewrite,
        label,
    )
    is_sparse = only_describe or reduce != 0 or regions is not None or options.layers < ALL_LAYERS
    job = DecodeJob(
        read_inputs(files, is_sparse, MAX_FILE_BYTES), device, options, rows, given, limits, numbered
    )
    if callable(regions):
        job.regions = arguments.as_regions(regions(_sizes(job)), len(files))
    return Batch(job)


def _sizes(job: DecodeJob) -> ib.Array:
    """The height and width of each whole image. A file whose headers do not give them counts as one pixel."""
    options = copy.copy(job.options)
    options.only_describe = True
    batch = Batch(dataclasses.replace(job, options=options))
    sizes = np.ones((len(batch.error_codes), 2), np.int64)
    for number, decoder in enumerate(batch.decoders):
        is_known = (batch.owners == number) & decoder.header_infos["described"]
        sizes[is_known] = decoder.sizes()[is_known]
    return sizes.clip(1)


class Decoded(Sequence[Any]):
    """The images of a batch. Each is made when it is asked for, as a view of its chunk's pixel buffer."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._buffers: list[ib.Array] = []
        self._places = np.zeros((len(batch.error_codes), 2), np.int64)  # A buffer, and a byte in it.

    def add(self, members: ib.Array, buffer: ib.Array, starts: ib.Array) -> None:
        self._places[members, 0], self._places[members, 1] = len(self._buffers), starts
        self._buffers.append(buffer)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<{len(self)} decoded images>"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)  # The gaps in the buffers may hold the pixels of earlier calls.

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[operator.index(index)]
        if self._batch.error_codes[index]:
            return self._batch.job.error(index)
        shape, (buffer, start) = self._batch.shapes[index], self._places[index].tolist()
        return array_at(self._buffers[buffer], start, shape_of(shape), dtype_of(shape))

    def planes(self, index: int) -> list[Any]:
        buffer, start = self._places[index].tolist()
        planes = []
        for component in self._batch.decoder_of(index).planes(index):
            dtype = dtype_for(component.bits, component.signed)
            planes.append(array_at(self._buffers[buffer], start, (component.height, component.width), dtype))
            start += planes[-1].nbytes + -planes[-1].nbytes % PLANE_ALIGNMENT
        return planes


def array_at(buffer: ib.Array, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    return buffer[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
