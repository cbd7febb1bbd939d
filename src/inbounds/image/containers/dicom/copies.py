"""Finds the files that are second copies of others."""

import numpy as np

from inbounds.image.containers.dicom.columns import Indices, Mask, batches_of, ranks_of_rows, starts_of
from inbounds.image.containers.dicom.geometry import instance_numbers
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.query import top_level

COPY_PATHS = top_level("SOPInstanceUID")

_FIRST_COMPARED, _MOST_COMPARED = 1 << 12, 1 << 24  # The unit is a byte.


def find_copies(instances: Instances, files: Indices, series: Indices) -> tuple[Indices, Indices]:
    """Those of some files that are copies of earlier ones, and their originals. `series` labels the files.

    Anonymisers may give all slices one UID, so a copy must also have the same position, number and pixels.
    """
    headers = instances.headers
    positions = np.nan_to_num(headers.numbers(headers.find("ImagePositionPatient")[files], 3), nan=np.inf)
    labels = ranks_of_rows(np.column_stack([series, instance_numbers(instances, files), positions]))
    if not (is_suspect := np.bincount(labels)[labels] > 1).any():
        return files[:0], files[:0]
    files = files[is_suspect]
    uids = headers.text_ranks(headers.find("SOPInstanceUID")[files])
    labels = ranks_of_rows(np.column_stack([labels[is_suspect], uids, instances.pixel_sizes[files]]))
    originals = files[np.unique(labels, return_index=True)[1][labels]]
    copies, originals = files[files != originals], originals[files != originals]
    is_copy = _have_same_pixels(instances, copies, originals)
    return copies[is_copy], originals[is_copy]


def check_no_copies(instances: Instances, files: Indices) -> None:
    """Refuse a slice that is given twice among the files of a series."""
    copies, originals = find_copies(instances, files, np.zeros_like(files))
    if len(copies):
        advice = "give each file once, or an item of `image.list_series`, which leaves out copies"
        cause = f"it is a copy of {instances.names[originals[0]] or 'another'}; {advice}"
        raise instances.error(copies[0], "request", cause)


def _have_same_pixels(instances: Instances, firsts: Indices, seconds: Indices) -> Mask:
    """Compare pairs of files with pixel data of one size, in growing pieces, each until it differs."""
    is_same, sizes = np.ones(len(firsts), bool), instances.pixel_sizes[firsts]
    offset, piece = 0, _FIRST_COMPARED
    while len(pending := np.flatnonzero(is_same & (sizes > offset))):
        lengths = np.minimum(sizes[pending] - offset, piece)
        for part in batches_of(lengths, _MOST_COMPARED):
            pairs, starts = pending[part], starts_of(lengths[part])
            pieces = np.empty((2, lengths[part].sum()), np.uint8)
            for out, files in zip(pieces, (firsts[pairs], seconds[pairs]), strict=True):
                offsets = instances.pixel_starts[files] + offset
                instances.sources.read_into(out, starts, files, offsets, lengths[part])
            is_same[pairs] = np.logical_and.reduceat(pieces[0] == pieces[1], starts)
        offset, piece = offset + piece, min(64 * piece, _MOST_COMPARED)
    return is_same
