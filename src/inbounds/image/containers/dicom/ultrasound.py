"""Finds an ultrasound image's pixel spacing in its calibrated regions (PS3.3 C.8.5.5)."""

import numpy as np

from inbounds.image.containers.dicom.columns import Floats, Indices
from inbounds.image.containers.dicom.headers import Headers

_REGIONS = "SequenceOfUltrasoundRegions"
_KEYWORDS = (
    "RegionSpatialFormat",
    "PhysicalUnitsYDirection",
    "PhysicalUnitsXDirection",
    "PhysicalDeltaY",
    "PhysicalDeltaX",
)
REGION_PATHS = tuple((_REGIONS, keyword) for keyword in _KEYWORDS)

_TISSUE_OR_FLOW, _CENTIMETRES, _MILLIMETRES_IN_CENTIMETRE = 1, 3, 10
_TOLERANCE = 1e-3  # The regions of one image agree if their spacings differ by no more than this fraction.


def region_spacings(headers: Headers, files: Indices) -> Floats | None:
    """The millimetres between the rows and the columns of each file, or None if no file has regions.

    Only two-dimensional regions count, and not a spectrum or a trace beside them. A row is NaN unless the
    file has such regions, and they all agree.
    """
    if not headers.has(_REGIONS):
        return None
    counts = np.maximum(headers.counts[headers.find(_REGIONS)], 0)
    regions, firsts = np.full((counts.sum(), len(_KEYWORDS)), np.nan), counts.cumsum() - counts
    for column, path in enumerate(REGION_PATHS):
        matches = headers.find_all(*path)
        matches = matches[headers.counts[matches] == 1]
        regions[firsts[headers.files[matches]] + headers.items[matches], column] = headers.first_numbers(
            matches
        )
    is_spatial = (regions[:, :3] == (_TISSUE_OR_FLOW, _CENTIMETRES, _CENTIMETRES)).all(axis=1)
    owners, deltas = np.arange(len(counts)).repeat(counts)[is_spatial], np.abs(regions[is_spatial, 3:])
    deltas[~(deltas < np.finfo(np.float32).max)] = 0
    least, most = np.full((len(counts), 2), np.inf), np.zeros((len(counts), 2))
    np.minimum.at(least, owners, deltas)
    np.maximum.at(most, owners, deltas)
    agrees = ((most > 0) & (most - least <= _TOLERANCE * most)).all(axis=1, keepdims=True)
    return np.where(agrees, _MILLIMETRES_IN_CENTIMETRE * most, np.nan)[files]
