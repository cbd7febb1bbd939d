"""A batch of files whose headers are parsed."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.background import create_context
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import MAX_CODE_BLOCKS, Limits
from inbounds.batching.streams import Streams
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Color, Regions
from inbounds.image.core.decoder import DecodeJob, Decoder
from inbounds.image.core.error_codes import CommonError, unrecognised_error
from inbounds.image.core.extras import MissingExtraError
from inbounds.image.core.options import ALL_LAYERS, ContainerOptions, DecodeOptions
from inbounds.image.core.registry import CONTAINERS, Codec, classify, sequential_signatures
from inbounds.image.core.shape import OutputShape
from inbounds.image.core.sniff import DICOM_PREFIX, DICOM_PREFIX_AT, HEAD_SIZE, FileType, file_type
from inbounds.image.core.stream_spec import NO_SPEC, StreamSpec
from inbounds.image.io.inputs import InputReader
from inbounds.image.metadata import ImageInfo

_NO_DECODER = -1
_UNKNOWN_FORMAT = int(CommonError.UNKNOWN_FORMAT)


class Batch:
    """A job, with a decoder for each codec among its files. Creating a batch parses the headers."""

    shapes: ib.Array
    """The `OutputShape` of each file. It is valid if the file has no error."""

    def __init__(self, job: DecodeJob, later_groups: Iterator[DecodeJob] | None = None) -> None:
        self.job, self.error_codes, self._later_groups = job, job.error_codes, later_groups
        self.decoders: list[Decoder] = []
        self.owners = np.zeros(job.error_codes.size, np.int8)
        """The index in `decoders` of each file's decoder, or -1 if no codec recognises the file."""
        with ib.span("headers"):
            matches = classify(job.files, job.spec.codec)
            if matches and matches[0][1] is None:  # The usual case, so it is kept short.
                codec, _ = matches.pop(0)
                self.decoders = [load(codec.decoder)(codec, job, None)]
                self.shapes = self.decoders[0].header_infos["output_shape"]
                if matches and np.count_nonzero(job.error_codes):
                    self.shapes = self.shapes.copy()
                    self._offer(matches)
            else:
                self._parse_mixed(matches)
        if job.containers and job.containers.frame:
            for number, decoder in enumerate(self.decoders):
                if decoder.codec not in CONTAINERS.values():
                    self.error_codes[(self.owners == number) & (self.error_codes == 0)] = CommonError.NO_FRAME

    def _parse_mixed(self, matches: list[Any]) -> None:
        job, owners = self.job, self.owners
        owners[:], job.error_codes[:] = _NO_DECODER, _UNKNOWN_FORMAT
        self.shapes = np.zeros(owners.size, OutputShape.dtype)
        self._offer(matches)
        if job.containers and (unclaimed := (owners == _NO_DECODER).nonzero()[0]).size:
            self._parse_containers(unclaimed)
        for index in ((owners == _NO_DECODER) & (job.error_codes == _UNKNOWN_FORMAT)).nonzero()[0].tolist():
            found = unrecognised_error(bytes(job.files.contents[index][:HEAD_SIZE]))
            job.error_codes[index], job.offsets[index] = (
                (CommonError.CHANGED, 0) if index in job.files.changed else found
            )

    def _offer(self, matches: list[Any]) -> None:
        """Give each codec in turn those of its files that no earlier one has recognised."""
        for codec, members in matches:
            members = np.arange(self.owners.size) if members is None else members
            members = members[self.error_codes[members] == _UNKNOWN_FORMAT]
            if members.size:
                self._add_decoder(codec, members)

    def _parse_containers(self, unclaimed: ib.Array) -> None:
        files, types = self.job.files, np.full(len(unclaimed), FileType.DICOM)
        # Nearly every DICOM file has the prefix, which spares a series a look at each file.
        prefixes = files.heads(DICOM_PREFIX_AT + len(DICOM_PREFIX))[unclaimed, DICOM_PREFIX_AT:]
        for at in (prefixes != list(DICOM_PREFIX)).any(axis=1).nonzero()[0].tolist():
            types[at] = file_type(bytes(files.contents[unclaimed[at]][:HEAD_SIZE]))
        for kind, container in CONTAINERS.items():
            if (members := unclaimed[types == kind]).size:
                try:
                    self._add_decoder(container, members)
                except MissingExtraError as error:  # The other files of the batch do not need it.
                    for index in members.tolist():
                        self.job.fail(index, DecodeError("unsupported", str(error), None))

    def _add_decoder(self, codec: Codec, members: ib.Array) -> None:
        decoder = load(codec.decoder)(codec, self.job, members)
        self.owners[members] = len(self.decoders)
        self.decoders.append(decoder)
        self.shapes[members] = decoder.header_infos["output_shape"][members]

    def groups(self) -> Iterator["Batch"]:
        """Yield this batch and those of the call's later groups. Each drops its files before the next."""
        later, self._later_groups = self._later_groups or (), None
        for batch in itertools.chain([self], map(Batch, later)):
            yield batch
            batch.job.files.clear()
            batch.job.opened.clear()
            batch.decoders.clear()

    def decoder_of(self, index: int) -> Decoder:
        """Return the decoder of a file that has no error."""
        return self.decoders[int(self.owners[index])]

    def describe(self, index: int) -> ImageInfo | DecodeError:
        """Return what a file's headers say, or its error if they could not be read."""
        owner = int(self.owners[index])
        if owner != _NO_DECODER and self.decoders[owner].header_infos[index]["described"]:
            return self.decoders[owner].describe(index)
        return self.job.error(index)

    def coding_keys(self) -> ib.Array:
        """Return a row for each file, which is equal for those without errors that are coded alike."""
        shapes = [self.shapes[name] for name in OutputShape.dtype.names or ()]
        keys = [column for decoder in self.decoders for column in decoder.coding_keys()]
        return np.column_stack([self.owners, *shapes, *keys])

    def sizes(self) -> tuple[ib.Array, ib.Array]:
        """Return the height and width of each whole image, and whether its headers gave them (else 0)."""
        sizes, is_known = np.zeros((self.owners.size, 2), np.int64), np.zeros(self.owners.size, bool)
        for number, decoder in enumerate(self.decoders):
            own = (self.owners == number) & decoder.header_infos["described"]
            np.copyto(sizes, decoder.sizes(), where=own[:, None])
            is_known |= own
        return sizes, is_known

    def reduced_areas(self) -> ib.Array:
        """Return what `Decoder.reduced_areas` gives for each file, or zeros if it has an error."""
        areas = np.zeros((self.owners.size, 4))
        for number, decoder in enumerate(self.decoders):
            own = (self.owners == number) & (self.error_codes == 0)
            np.copyto(areas, decoder.reduced_areas(), where=own[:, None])
        return areas


def parse_headers(
    files: Streams,
    device: str,
    limits: Limits,
    reduce: int = 0,
    regions: Regions = None,
    layers: int | None = None,
    color: Color = None,
    partial: bool = False,
    *,
    spec: StreamSpec = NO_SPEC,
    min_size: tuple[int, int] | None = None,
    planar: bool = False,
    only_describe: bool = False,
    numbered: bool = False,
    to_rewrite: bool = False,
    containers: ContainerOptions | None = None,
    in_groups: bool = False,
    select: Callable[[Iterable[Batch]], ib.Array] | None = None,
    selects_whole: bool = False,
) -> Batch:
    """Check the options, read the files, and parse their headers.

    `files` are what `InputReader` takes. With `in_groups`, the result may have only the first group of a
    large batch of paths, and its `groups` gives them all. `select` takes the place of `regions`: it gets
    the groups, parsed only to describe them, and returns a row for each file. If it `selects_whole` images,
    a lone group is parsed only once. `DecodeOptions` and `DecodeJob` explain the other parameters.
    """
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be an image.Limits, not {type(limits).__name__}")
    create_context(device)
    if callable(regions):
        select = functools.partial(_regions_by_size, regions)
    rows = arguments.as_regions(None if select else regions, len(files))
    options = DecodeOptions(
        only_describe,
        planar,
        bool(partial),
        ib.settings.fuse,
        reduce,
        *(min_size or (0, 0)),
        arguments.as_layers(layers),
        arguments.as_color(color),
        limits.decoded_bytes,
        limits.tiles,
        min(limits.code_blocks, MAX_CODE_BLOCKS),
        limits.box_depth,
        to_rewrite,
        spec.label,
    )
    is_sparse = (
        only_describe or reduce != 0 or bool(select) or regions is not None or options.layers < ALL_LAYERS
    )
    is_sparse |= containers is not None and containers.frame is not None
    read_whole = sequential_signatures() if is_sparse and not only_describe else ()
    reader = InputReader(files, is_sparse, read_whole=read_whole)
    if in_groups and len(groups := reader.groups()) > 1:

        def job_of(group: slice) -> DecodeJob:
            inputs, own = reader.read(device, group), spec.of_group(group)
            return DecodeJob(
                inputs, device, options, rows[group], own, limits, numbered, containers, group.start
            )

        if select:  # It takes all the sizes at once, so the files are read twice.
            jobs = map(_to_describe, map(job_of, groups))
            rows = select(Batch(next(jobs), jobs).groups())
        return Batch(job_of(groups[0]), map(job_of, groups[1:]))
    job = DecodeJob(reader.read(device), device, options, rows, spec, limits, numbered, containers)
    if select and selects_whole:
        select([batch := Batch(job)])
        return batch
    if select:
        job.regions = select([Batch(_to_describe(job))])
    return Batch(job)


def _regions_by_size(choose: Callable[[Any], Any], batches: Iterable[Batch]) -> ib.Array:
    """Give a function the height and width of each image. A file whose headers lack them has one pixel."""
    sizes = np.concatenate([batch.sizes()[0].clip(1) for batch in batches])
    return arguments.as_regions(choose(sizes), len(sizes))


def _to_describe(job: DecodeJob) -> DecodeJob:
    options = copy.copy(job.options)
    options.only_describe = True
    return dataclasses.replace(job, options=options)
