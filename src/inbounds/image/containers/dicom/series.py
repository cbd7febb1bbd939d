"""The steps of `read_dicom`: open the files of one series, sort their frames, and decode a volume."""

import operator
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from inbounds.batching.background import create_context
from inbounds.batching.errors import DecodeError, printable
from inbounds.batching.limits import Limits
from inbounds.image.containers.dicom.attributes import RESCALE_PATHS
from inbounds.image.containers.dicom.budget import HEADER_ALLOWANCE, Budget, check_frames
from inbounds.image.containers.dicom.columns import Indices
from inbounds.image.containers.dicom.copies import check_no_copies
from inbounds.image.containers.dicom.decoding import MAX_EXPANSION, ReadContext, decode_volume
from inbounds.image.containers.dicom.display import DISPLAY_PATHS
from inbounds.image.containers.dicom.folder import is_dicomdir, is_folder, lost_slices, walk
from inbounds.image.containers.dicom.geometry import SPACING_PATHS, FrameStack, stack_of
from inbounds.image.containers.dicom.identity import (
    check_one_series,
    has_text,
    list_choices,
    named_by,
    unidentified,
)
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.listing import LISTING_PATHS
from inbounds.image.containers.dicom.query import Query
from inbounds.image.containers.dicom.splitting import check_one_volume
from inbounds.image.containers.dicom.stored_frames import StoredFrames
from inbounds.image.containers.dicom.study import Study, as_items
from inbounds.image.core.arguments import Color, as_color
from inbounds.image.io.urls import StorageOptions, Url, as_urls, folder_of, redact, with_options
from inbounds.image.volume import Series, Volume

SERIES_PATHS = LISTING_PATHS + SPACING_PATHS + RESCALE_PATHS
_QUERY, _DISPLAY_QUERY = Query(SERIES_PATHS), Query(SERIES_PATHS + DISPLAY_PATHS)


def read_series(
    paths: Any,
    device: str,
    frames: Any,
    rescale: bool,
    display: bool,
    series: Any,
    partial: bool,
    color: Color,
    limits: Limits,
    storage_options: StorageOptions,
) -> Volume:
    """Implement `image.read_dicom`, which documents the arguments."""
    context = ReadContext(
        Budget(limits), bool(partial), device, bool(rescale), as_color(color), bool(display)
    )
    create_context(device)
    if isinstance(paths, Series) and series is None:
        paths, series = paths.files, paths
    items = as_urls(as_items(paths), storage_options)
    if isinstance(series, Series):
        items = with_options(_among(items, series), storage_options)
    study = Study(items, _DISPLAY_QUERY if display else _QUERY, context, keeps_datasets=True)
    instances, files = study.instances, _choose_files(study, series, context)
    places = series._frames if isinstance(series, Series) else None
    allows_mix = isinstance(frames, str) and frames == "all"
    if places is None and (frames is None or allows_mix):
        _load_compressed(instances, files, context)

    stored = StoredFrames(instances, files)
    context.tolerate_all(stored.damage)  # Known damage raises, whichever frames are wanted, unless partial.
    if not len(files := files[stored.counts[files] > 0]):
        raise context.errors[0]
    name = instances.names[files[0]] if len(files) == 1 else None
    check_frames(limits, int(stored.counts.sum()), name, are_decoded=False)
    stack = stack_of(instances, stored.counts, files)
    stack = (stack if places is None else _with_places(stack, places, context)).along_normal()
    if others := study.non_dicom if series is None else study.beside(study.non_dicom, files):
        for error in lost_slices(others, study.names(files), stack.lacks_slice()):
            context.tolerate(error)

    indices = _as_indices(None if allows_mix else frames, len(stack))
    if not allows_mix:
        # In a partial call, a slice whose header has a wrong size may yet keep its place.
        check_one_volume(stack, indices, by_layout=not context.partial)
    chosen = stack.select(indices)
    pixels, photometric = decode_volume(stored, chosen, context)
    names = map(instances.names.__getitem__, chosen.files.tolist())
    return Volume(
        pixels=pixels,
        spacing=chosen.spacing,
        photometric_interpretation=photometric,
        positions=chosen.positions,
        orientation=chosen.orientation,
        sources=tuple(zip(names, chosen.numbers.tolist(), strict=True)),
        datasets=instances.reader.datasets(chosen.files),
        errors=tuple(context.errors),
        affine=chosen.affine,
    )


def _among(items: list[Any], series: Series) -> list[Any]:
    """The files of a listed series, which must be among some inputs. No other file needs to be opened."""
    here = os.getcwd()

    def key_of(item: Any) -> str | int:
        if isinstance(item, Url):
            return item
        is_path = isinstance(item, str | os.PathLike)
        return os.path.normpath(os.path.join(here, os.fsdecode(item))) if is_path else id(item)

    missing = {key_of(each): each for each in series.files}
    others = [key for key in map(key_of, items) if missing.pop(key, None) is None and isinstance(key, str)]
    for key in others:
        if missing and is_folder(key):
            _drop_found(missing, key)
    for key in others:
        if missing and is_dicomdir(key):
            _drop_found(missing, folder_of(key))
    for item in missing.values():
        cause = "this file of the chosen series is not among those that were given"
        raise DecodeError("request", cause, None, redact(item) if isinstance(item, str) else None)
    return list(series.files)


def _drop_found(missing: dict[str | int, Any], folder: str) -> None:
    for path in walk(folder)[0]:
        missing.pop(path, None)


def _choose_files(study: Study, series: Any, context: ReadContext) -> Indices:
    """The images of the one series that is wanted."""
    instances = study.instances
    if series is None or isinstance(series, Series):
        files = study.images(is_search=False)
        study.check_folders()
    elif isinstance(series, str) or (hasattr(series, "__index__") and not isinstance(series, bool)):
        choice = series if isinstance(series, str) else operator.index(series)
        if not len(files := study.images(is_search=True, is_wanted=named_by(instances, choice))):
            study.check_folders()
            choices = list_choices(instances, np.flatnonzero(instances.is_image)) or "there is no image"
            raise DecodeError("request", printable(f"no series is {choice!r}; the choices: {choices}"), None)
    else:
        expected = "an item of `list_series`, a UID, a description or a series number"
        raise TypeError(f"series must be {expected}, not {series!r}")
    context.tolerate_all(errors := unidentified(instances, files))
    if not len(files := np.setdiff1d(files, list(errors)) if errors else files):
        raise context.errors[0] if context.errors else ValueError("read_dicom needs at least one file")
    if isinstance(series, Series):
        for file in files[~has_text(instances, "SeriesInstanceUID", series.uid)[files]].tolist():
            raise instances.error(file, "request", "this file is no longer of the series that was listed")
    if len(files) > 1:
        check_one_series(instances, files)
        check_no_copies(instances, files)
    return files


def _load_compressed(instances: Instances, files: Indices, context: ReadContext) -> None:
    """Read the compressed files whole, into one buffer in which their frames are then found and decoded.

    That takes one pass over the files and no copy. It is left out if it might exceed the limits.
    """
    sources = instances.sources
    files = files[~np.array([each.is_native for each in instances.storages])[instances.kinds[files]]]
    if not len(files) or sources.are_packed(files):
        return
    size = int(sources.sizes[files].sum())
    volume = instances.total(files, lambda each: each.frame_bytes * each.declared_count)
    if (
        volume <= context.budget.limits.decoded_bytes
        and size <= MAX_EXPANSION * volume + len(files) * HEADER_ALLOWANCE
    ):
        sources.hold(files, sources.read(files, 0, sources.sizes[files], context.device))


def _with_places(stack: FrameStack, places: tuple[tuple[int, int], ...], context: ReadContext) -> FrameStack:
    """Those frames of a stack that are among some pairs of a file and a frame's index in it."""
    files, numbers = np.array(places).T
    width = int(max(numbers.max(), stack.numbers.max())) + 1
    is_listed = np.isin(stack.files * width + stack.numbers, files * width + numbers)
    if is_listed.sum() < len(places) and not (context.errors and is_listed.any()):
        raise DecodeError("request", "the files no longer have the frames that were listed", None)
    return stack.select(is_listed)


def _as_indices(frames: Any, count: int) -> Indices:
    if frames is None or isinstance(frames, slice):
        indices = np.arange(count)[frames or slice(None)]
    else:
        given = list(frames) if isinstance(frames, Iterable) else [frames]
        if any(isinstance(each, bool) or not hasattr(each, "__index__") for each in given):
            expected = 'an integer, a slice, a list of integers or "all"'
            raise TypeError(f"frames must be {expected}, not {frames!r}")
        for index in (given := list(map(operator.index, given))):
            if not -count <= index < count:
                raise IndexError(f"there is no frame {index} among {count}")
        indices = np.array(given, np.int64)
    if not len(indices):
        raise ValueError(f"frames={frames!r} selects none of the {count}")
    return indices
