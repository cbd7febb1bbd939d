"""Lists the DICOM series of a folder for `inbounds info`, together with all its bad files."""

from pathlib import Path

from inbounds import image
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.decoding import ReadContext
from inbounds.image.containers.dicom.folder import lost_slices
from inbounds.image.containers.dicom.identity import unidentified
from inbounds.image.containers.dicom.listing import LISTING_PATHS
from inbounds.image.containers.dicom.query import Query
from inbounds.image.containers.dicom.study import Study
from inbounds.image.limits import DEFAULT_LIMITS


def survey_folder(path: Path) -> tuple[list[image.Series], list[Exception]]:
    """Return the series that can be listed, and an error for each bad file, or for a folder without any."""
    try:
        found = image.list_series(path)
    except (image.DecodeError, OSError) as first:  # Only a folder that has a bad file is read again.
        errors: dict[str, Exception] = {str(first.filename): first}
        errors |= {str(each.filename): each for each in _bad_files(path)}
        return image.list_series(path, partial=True), [errors[name] for name in sorted(errors)]
    return found, [] if found else [image.DecodeError("request", "the folder holds no DICOM image", None)]


def _bad_files(path: Path) -> list[image.DecodeError]:
    context = ReadContext(Budget(DEFAULT_LIMITS), partial=True)
    study = Study([path], Query(LISTING_PATHS), context, keeps_datasets=False)
    files = study.images(is_search=True)
    lost = lost_slices(study.beside(study.non_dicom, files), study.names(files), has_gap=False)
    return [*context.errors, *unidentified(study.instances, files).values(), *lost]
