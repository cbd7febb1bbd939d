"""The steps of `list_series`: read the files' headers, and split them into series and those into volumes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from inbounds.batching.limits import Limits
from inbounds.image.containers.dicom.budget import Budget, check_frames
from inbounds.image.containers.dicom.columns import Indices, groups_of
from inbounds.image.containers.dicom.copies import COPY_PATHS, find_copies
from inbounds.image.containers.dicom.decoding import ReadContext
from inbounds.image.containers.dicom.elements import SHORT_HEADER
from inbounds.image.containers.dicom.folder import lost_slices
from inbounds.image.containers.dicom.geometry import ORDER_PATHS, FrameStack, stack_of
from inbounds.image.containers.dicom.identity import (
    IDENTITY_PATHS,
    describe_series,
    label_series,
    texts_of,
    unidentified,
)
from inbounds.image.containers.dicom.instances import PIXEL_PATHS, Instances
from inbounds.image.containers.dicom.query import Query
from inbounds.image.containers.dicom.splitting import SPLITTING_PATHS, split_volumes
from inbounds.image.containers.dicom.study import Study, as_items
from inbounds.image.io.urls import StorageOptions, with_options
from inbounds.image.volume import Series

LISTING_PATHS = PIXEL_PATHS + IDENTITY_PATHS + ORDER_PATHS + SPLITTING_PATHS + COPY_PATHS
_STUDY_KEYWORDS = "StudyInstanceUID", "StudyDate", "StudyDescription", "PatientID"
_QUERY = Query(LISTING_PATHS)


def list_series(paths: Any, partial: bool, limits: Limits, storage_options: StorageOptions) -> list[Series]:
    """Implement `image.list_series`, which documents the arguments."""
    context = ReadContext(Budget(limits), bool(partial))
    return series_among(*find_images(with_options(as_items(paths), storage_options), context), context)


def find_images(paths: Any, context: ReadContext) -> tuple[Study, Indices]:
    """Read the headers that a listing needs. Gives the study, and those of its files that are images."""
    study = Study(as_items(paths), _QUERY, context, keeps_datasets=False)
    return study, study.images(is_search=True)


def series_among(study: Study, files: Indices, context: ReadContext) -> list[Series]:
    """List the volumes among what `find_images` gave for the same context."""
    instances = study.instances
    context.tolerate_all(errors := unidentified(instances, files))
    if not len(files := np.setdiff1d(files, list(errors)) if errors else files):
        return []
    labels = np.zeros(len(instances.names), np.int64)
    labels[files] = label_series(instances, files)[0]
    if len(copies := find_copies(instances, files, labels[files])[0]):
        files = np.setdiff1d(files, copies)
    counts = _counts(instances, files)
    check_frames(context.budget.limits, int(counts.sum()), None, are_decoded=False)
    stack = stack_of(instances, counts, files)
    series = [at for _, at in groups_of(labels[stack.files])]
    if study.non_dicom and not context.partial:
        _check_lost_slices(study, stack, series)
    volumes, _ = split_volumes(stack, series, by_layout=True)

    firsts = stack.files[[volume.indices[0] for volume in volumes]]
    given = np.where(study.is_path, _as_objects(instances.sources.paths), _as_objects(study.items))
    found = []
    for volume, first, texts in zip(
        volumes, firsts.tolist(), describe_series(instances, firsts, *_STUDY_KEYWORDS), strict=True
    ):
        uid, number, modality, description, study_uid, date, study_description, patient = texts
        height, width, samples = instances.storage(first).header.shape
        shape = len(volume.indices), height, width, *[samples] * (samples > 1)
        members, frames = _members(stack, volume.indices)
        details = shape, volume.name, tuple(given[members])
        owner = study_uid, date, study_description, patient
        found.append(
            Series(uid, int(number) if number else None, description, modality, *details, *owner, frames)
        )
    numbers = np.array([each.number for each in found], np.float64)  # None becomes NaN, and sorts last.
    order = np.lexsort([labels[firsts], numbers, texts_of(instances, firsts, "StudyInstanceUID")[0]])
    return list(map(found.__getitem__, order.tolist()))


def _check_lost_slices(study: Study, stack: FrameStack, series: list[Indices]) -> None:
    """Refuse a file that `read_dicom` would take for a lost slice, since it opens only the listed ones."""
    suspects = [each for each in study.non_dicom if each.is_suspect]
    lost = lost_slices(
        [each for each in study.non_dicom if not each.is_suspect], study.names(stack.files), False
    )
    for indices in series if suspects else ():
        if others := study.beside(suspects, files := stack.files[indices]):
            lost += lost_slices(
                others, study.names(files), stack.select(indices).along_normal().lacks_slice()
            )
    if lost:
        raise lost[0]


def _as_objects(items: Sequence[Any]) -> Any:
    return np.fromiter(items, object, len(items))


def _counts(instances: Instances, files: Indices) -> Indices:
    """The frames that each file declares, but no more than its pixel data has room for, and one at least."""
    counts = np.zeros(len(instances.names), np.int64)
    for kind, at in groups_of(instances.kinds[files]):
        storage = instances.storages[kind]
        # A sample takes a bit at least for each of its bytes, and a compressed frame takes an item.
        least_bits = min(storage.frame_bytes, 1 << 62) if storage.is_native else 8 * SHORT_HEADER
        room = 8 * instances.pixel_sizes[files[at]] // least_bits
        counts[files[at]] = np.minimum(instances.declared_counts[files[at]], np.maximum(room, 1))
    return counts


def _members(stack: FrameStack, indices: Indices) -> tuple[list[int], tuple[tuple[int, int], ...] | None]:
    """A volume's files in order, and which of their frames it has, unless that is all of them."""
    owners = stack.files[indices].tolist()
    members = list(dict.fromkeys(owners))
    if stack.counts[members].sum() == len(owners):
        return members, None
    places = dict(zip(members, range(len(members)), strict=True))
    return members, tuple(zip(map(places.__getitem__, owners), stack.numbers[indices].tolist(), strict=True))
