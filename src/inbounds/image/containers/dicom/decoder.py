"""Decodes one frame of each of some unrelated DICOM files, for `decode` and its like."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.image.containers.decoder import (
    FILE_ERRORS,
    TYPE_BITS,
    ContainerChunk,
    ContainerDecoder,
    type_code,
    with_coding,
    with_subsampling,
)
from inbounds.image.containers.dicom.attributes import RESCALE_PATHS, FrameList
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.columns import Indices, groups_of
from inbounds.image.containers.dicom.display import DISPLAY_PATHS, GREY, PALETTE, TransformPlanner, value_bits
from inbounds.image.containers.dicom.display_kernels import frame_places
from inbounds.image.containers.dicom.frame_batch import FrameBatch, FrameFormat
from inbounds.image.containers.dicom.instances import PIXEL_PATHS, Instances
from inbounds.image.containers.dicom.pixel_format import describe_sizes, has_coded_width, output_photometric
from inbounds.image.containers.dicom.query import Query
from inbounds.image.containers.dicom.source import HeldFile, Sources
from inbounds.image.containers.dicom.storage import PixelStorage, uid_name
from inbounds.image.containers.dicom.stored_frames import StoredFrames
from inbounds.image.containers.dicom.transforms import Step, Transforms
from inbounds.image.containers.dicom.volume_assembly import volume_dtype
from inbounds.image.core.error_codes import CommonError, cause_of
from inbounds.image.core.options import ColorOverride, ContainerOptions
from inbounds.image.core.photometric import ColorEvidence, ColorLabel, dicom_label
from inbounds.image.core.shape import OutputShape, dtype_of, samples_in
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.urls import redact
from inbounds.image.metadata import ComponentInfo, ImageInfo

_QUERY = Query(PIXEL_PATHS + RESCALE_PATHS + DISPLAY_PATHS)
_MAX_SIDE = 1 << 48  # A header may claim more than a column holds. No limit admits this much.
_LONG_HEADER = 1 << 20  # Such a header is mostly its frames' functional groups, at which pydicom is slow.
_PHOTOMETRICS = {"RGB": "RGB", PALETTE: "RGB", "CMYK": "CMYK"} | dict.fromkeys(GREY, "grey")
_LOSSLESS_SYNTAXES = {
    f"1.2.840.10008.1.2.{ending}"
    for ending in ("1.98", "5", "8.1", *(f"4.{n}" for n in (57, 58, 70, 80, 90, 92, 110, 201, 202)))
}
"""The encapsulated transfer syntaxes that allow no loss."""


class _Plan(NamedTuple):
    """How a frame of each of some files is decoded. Each column has a row for every one of them."""

    frames: FrameBatch
    transforms: Transforms
    is_palette: ib.Array
    steps: Indices
    stored: ib.Array
    outputs: ib.Array
    """The `OutputShape`s of the whole frames, before and after their steps."""


class DicomDecoder(ContainerDecoder[StoredFrames]):
    """A file's index among the `Instances` is its row."""

    reader = "image.read_dicom"

    def open(self) -> StoredFrames:
        files, indices = self.job.files, self.indices.tolist()
        names, contents = list(map(files.names.get, indices)), self.job.contents_of(self.indices)
        if files.sparse.keys().isdisjoint(indices):
            return self._scan(Sources.of_bytes(contents, names))
        inputs = [
            (path if files.source(index).is_remote else name)
            if index in files.sparse and (path := files.source(index).path)
            else HeldFile(files.read(index, 0, len(data)), name)
            for index, name, data in zip(indices, names, contents, strict=True)
        ]
        while True:
            try:
                return self._scan(Sources.of_inputs(inputs))
            except FileChangedError as error:
                row = [isinstance(each, str) and redact(each) for each in inputs].index(error.filename)
                files.changed.add(indices[row])
                inputs[row] = HeldFile(b"", names[row])

    def _scan(self, sources: Sources) -> StoredFrames:
        self.job.files.changed.update(self.indices[sources.errors != 0].tolist())
        instances = Instances(sources, _QUERY, Budget(self.job.limits), keeps_datasets=True)
        return StoredFrames(instances, np.flatnonzero(instances.is_image))

    def read_headers(self, headers: ib.Array) -> None:
        stored, instances = self.opened, self.opened.instances
        for row in np.flatnonzero(~instances.is_image).tolist():
            self.fail(row, instances.why_no_image(row))
        (images,) = instances.is_image.nonzero()
        for kind, at in groups_of(instances.kinds[images]):
            sides = instances.storages[kind].header.shape[:2]
            headers["size"][images[at]] = [min(side, _MAX_SIDE) for side in sides]
        headers["described"] = instances.is_image
        headers["frames"] = np.maximum(stored.counts, instances.declared_counts)
        for row, error in stored.damage.items():
            if not self.job.options.partial or stored.counts[row] <= self._number:
                self.fail(row, error)

    @property
    def _number(self) -> int:
        return self.options.frame or 0

    def choose_outputs(self, headers: ib.Array) -> None:
        self.refuse(np.full(len(headers), self.job.options.reduce > 0), CommonError.NO_REDUCTION)
        self._whole_bytes = np.zeros(len(self.job.error_codes))
        self._is_palette = np.zeros(len(self.job.error_codes), bool)
        while len(rows := np.flatnonzero(headers["error_code"] == 0)):
            try:
                self._plan = plan = self._plan_frames(rows)
            except FILE_ERRORS as error:
                self._blame(self._plan_frames, rows, error)
                continue
            if plan:
                rows, stored, shapes = plan.frames.files, plan.stored, plan.outputs.copy()
                regions = headers["region"][rows]
                shapes["height"], shapes["width"] = (regions[:, 2:] - regions[:, :2]).T
                headers["output_shape"][rows] = shapes
                kernels = plan.steps * 2 + (plan.transforms.palette_channels == 4)
                headers["variants"][rows] = kernels << TYPE_BITS | type_code(stored)
                self._whole_bytes[self.indices[rows]] = samples_in(stored) * stored["itemsize"]
                self._is_palette[self.indices[rows]] = plan.is_palette
            return

    def _blame(self, stage: Callable[[Indices], object], rows: Indices, error: Exception) -> None:
        """Find the files for which a stage raises, by running it on halves of them, and fail those."""
        errors = np.count_nonzero(self._headers["error_code"][rows])
        for half in np.array_split(rows, 2) if len(rows) > 1 else ():
            try:
                stage(half)
            except FILE_ERRORS as own:
                self._blame(stage, half, own)
        if np.count_nonzero(self._headers["error_code"][rows]) == errors:
            for row in rows.tolist():
                self.fail(row, error)

    def _frames_of(self, rows: Indices) -> FrameBatch | None:
        """Parse the frames of some files, and fail those that cannot be decoded. Give the others."""
        options, limits, instances = self.job.options, self.job.limits, self.opened.instances

        def check_size(storage: PixelStorage) -> None:  # A frame is decoded whole, whatever the region.
            if storage.frame_bytes > limits.decoded_bytes:
                raise DecodeError("unsupported", cause_of(CommonError.WHOLE_IMAGE_SIZE, limits), None)

        errors = instances.errors_of(rows, check_size)
        for row, error in errors.items():
            self.fail(row, error)
        if not len(rows := np.setdiff1d(rows, list(errors)) if errors else rows):
            return None
        numbers, color = np.full(len(rows), self._number), ColorOverride(options.color)
        frames = FrameBatch(self.opened, rows, numbers, self.job.device, limits, color, options.partial)
        for slot, error in (errors := frames.errors | frames.mismatches()).items():
            self.fail(rows[slot], error)
        if not errors:
            return frames
        good = np.setdiff1d(np.arange(len(rows)), list(errors))
        return frames.select(good, options.partial) if len(good) else None

    def _plan_frames(self, rows: Indices) -> _Plan | None:
        """Plan the files that have a frame. An invalid attribute of any raises its error."""
        frames = self._frames_of(rows)
        return self._plan_steps(frames) if frames else None

    def _plan_steps(self, frames: FrameBatch) -> _Plan:
        if any(each.pixel_format.is_ycbcr and each.pixel_format.dtype.kind != "u" for each in frames.formats):
            raise DecodeError("damaged", "YCbCr needs unsigned samples", None)
        listed = FrameList(self.opened.instances, self.opened.counts, frames.files, frames.numbers)
        planner = TransformPlanner(listed, frames.formats, frames.kinds, self.job.limits)
        stored = np.array(list(map(_stored_shape, frames.formats)), OutputShape.dtype).take(frames.kinds)
        steps = np.full(len(listed), Step.COPY)
        plan = _Plan(frames, planner.transforms, planner.is_palette, steps, stored, stored.copy())
        _choose_steps(plan, planner, self.options)
        if not self.options.display:
            cause = "its least value is white, and floats cannot be inverted: use `stored` or `display`"
            for row in frames.files[plan.transforms.rows["inverts"] & plan.outputs["is_float"]].tolist():
                self.fail(row, DecodeError("request", cause, None))
        return plan

    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
        return super().chunk_cost(keeps_pixels) + self._whole_bytes / self.chunk_bytes

    def may_be_cmyk(self) -> ib.Array:
        return np.zeros(len(self.job.error_codes), bool)

    def gives_indices(self) -> ib.Array:
        return self._is_palette & self.options.stored

    def decode(self, chunk: ContainerChunk, rows: ib.Array) -> tuple[ib.Array, ib.Array]:
        plan = self._plan
        assert plan
        slots = plan.frames.files.searchsorted(rows)
        whole, shapes = plan.stored.take(slots), self.header_infos["output_shape"][chunk.members]
        stored, sources = chunk.allocate(samples_in(whole), dtype_of(whole[0]))

        def store(some: Indices) -> None:
            self._store(plan.frames, some, stored, sources[rows.searchsorted(some)])

        try:
            store(rows)
        except FILE_ERRORS as error:
            self._blame(store, rows, error)
        step, is_cropped = Step(plan.steps[slots[0]]), (samples_in(shapes) != samples_in(whole)).any()
        if step is Step.COPY and not is_cropped and not plan.transforms.rows["inverts"][slots].any():
            return stored, sources
        pixels, starts = chunk.allocate(samples_in(shapes), dtype_of(shapes[0]))
        extents = np.stack([whole["height"], whole["width"], whole["channels"]], axis=1)
        places = frame_places(sources, extents, self.header_infos["region"][chunk.members], starts)
        plan.transforms.apply(step, chunk, pixels, stored, places, slots)
        return pixels, starts

    def _store(self, frames: FrameBatch, rows: Indices, out: ib.Array, starts: Indices) -> None:
        """Decode the stored values of some of a batch's files, and fail those that cannot be had."""
        if len(rows) < len(frames.files):
            frames = frames.select(frames.files.searchsorted(rows), self.job.options.partial)
        for slot, error in (errors := frames.errors | frames.store(out, starts)).items():
            self.fail(rows[slot], error)
        for kind, each in enumerate(frames.formats):
            if each.info and each.shape != (header := each.storage.header).shape:
                for slot in set(np.flatnonzero(frames.kinds == kind).tolist()) - errors.keys():
                    values = out[starts[slot] : starts[slot] + math.prod(each.shape)]
                    if has_coded_width(header, [np.asarray(values.numpy())]):
                        cause = f"{describe_sizes(header, each.info)}; `image.read_dicom` reads it"
                        self.fail(rows[slot], DecodeError("unsupported", cause, None))

    def describe(self, index: int) -> ImageInfo:
        """What a damaged or unknown codestream, or an invalid table, leaves open is taken from the header."""
        row, frame, plan = self.row_of(index), None, None
        storage = self.opened.instances.storage(row)
        header, is_float = storage.header, storage.keyword != "PixelData"
        with contextlib.suppress(DecodeError):
            if self.opened.counts[row] > self._number and (frames := self._frames_of(np.array([row]))):
                frame = frames.formats[0]
                plan = self._plan_steps(frames)
        label, size = output_photometric(header.photometric, header.samples), (header.columns, header.rows)
        channels = plan.outputs["channels"].item() if plan else 3 if label == PALETTE else header.samples
        bits, coded = (value_bits(frame), frame.info) if frame else (header.stored, None)
        is_labelled_ycbcr = dicom_label(header.photometric) == ColorLabel.YCBCR
        is_ycbcr = frame.pixel_format.is_ycbcr if frame else is_labelled_ycbcr
        info = ImageInfo(
            "dicom",
            None,
            *size,
            (ComponentInfo(*size, bits, header.signed or is_float, (1, 1)),) * header.samples,
            tiles=coded.tiles if coded else 1,
            tile_size=coded.tile_size if coded else size,
            reversible=storage.is_native or storage.syntax in _LOSSLESS_SYNTAXES,
            channels=channels,
            has_palette=label == PALETTE,
            has_alpha=label == PALETTE and channels == 4,
            colour_space=header.photometric,
            icc_profile=self._profile(row) if channels > 1 else None,
            frames=int(self.header_infos["frames"][index]),
            compression=uid_name(storage.syntax),
            is_float=is_float,
            min_is_white=plan.transforms.rows["inverts"].item() if plan else label == "MONOCHROME1",
            _evidence=ColorEvidence.DECLARED_YCBCR * is_ycbcr,
            _photometric=_PHOTOMETRICS.get(label, "grey" if channels == 1 else "bands"),
        )
        if frame and storage.is_native and storage.layout.is_subsampled:
            return with_subsampling(info, [(1, 1), (2, 1), (2, 1)])
        if coded and coded.reversible and not info.reversible:  # The 5/3 wavelet may be cut to a rate too.
            with self._dataset(row) as dataset:
                coded = dataclasses.replace(coded, reversible=dataset.get("LossyImageCompression") != "01")
        return with_coding(info, coded)

    @contextlib.contextmanager
    def _dataset(self, row: int) -> Iterator[Any]:
        """Lend a file as pydicom reads it. An element that it cannot read is a DecodeError."""
        with load(".containers.dicom.parsing").as_decode_error(self.opened.instances.names[row]):
            instances = self.opened.instances
            if instances.headers.layouts["header_end"][row] > _LONG_HEADER:
                read = load(".containers.dicom.slides.properties:shared_dataset")
                yield read(instances.sources.source(row), self.job.limits)
            else:
                yield instances.reader.datasets(np.array([row]))[0]

    def _profile(self, row: int) -> bytes | None:
        """The data set's ICC profile, or that of a slide's only optical path."""
        with self._dataset(row) as dataset:
            paths = dataset.get("OpticalPathSequence") or []
            profile = (paths[0] if len(paths) == 1 else dataset).get("ICCProfile")
        return profile if isinstance(profile, bytes) else None


def _choose_steps(plan: _Plan, planner: TransformPlanner, options: ContainerOptions) -> None:
    """Set each frame's step, its parameters and the type that it gives."""
    if options.stored:
        return
    (grey,), (indexed,), outputs = planner.is_grey.nonzero(), planner.is_palette.nonzero(), plan.outputs
    planner.plan_palettes(indexed)
    plan.steps[indexed] = Step.PALETTE
    outputs["channels"][indexed] = plan.transforms.palette_channels[indexed]
    _set_type(outputs, indexed, 1 + (plan.transforms.rows["palette"]["white"][indexed] > 255), is_float=False)
    if options.display:
        planner.plan_display(others := np.flatnonzero(~planner.is_palette), share_window=False)
        plan.steps[others] = Step.DISPLAY
        _set_type(outputs, slice(None), 4, is_float=True)
        return
    if not options.rescale:
        planner.plan_inversion(grey)
    elif len(grey):
        planner.plan_modality(grey)
        plan.steps[grey] = Step.RESCALE
        sizes = [volume_dtype([each.pixel_format.dtype], True).itemsize for each in plan.frames.formats]
        _set_type(outputs, grey, np.array(sizes)[plan.frames.kinds[grey]], is_float=True)


def _stored_shape(frame: FrameFormat) -> tuple[Any, ...]:
    """The fields of the `OutputShape` of a frame's stored values."""
    dtype, bits = frame.pixel_format.dtype, value_bits(frame)
    return *frame.storage.header.shape, dtype.itemsize, dtype.kind != "u", bits, dtype.kind == "f"


def _set_type(shapes: ib.Array, at: Any, itemsize: Any, is_float: bool) -> None:
    """Make some `OutputShape`s those of floats, or of unsigned integers that use all their bits."""
    shapes["itemsize"][at], shapes["bits"][at] = itemsize, 8 * itemsize
    shapes["signed"][at] = shapes["is_float"][at] = is_float
