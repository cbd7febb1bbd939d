"""Lists the DICOM series of a folder for `inbounds info`, together with all its bad files."""

from inbounds import image
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.fileio.inputs import Location
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.decoding import ReadContext
from inbounds.image.containers.dicom.folder import lost_slices
from inbounds.image.containers.dicom.listing import find_images, series_among


def survey_folder(path: Location) -> tuple[list[image.Series], list[Exception]]:
    """Return the series that can be listed, and an error for each bad file, or for a folder without any."""
    try:
        found = image.list_series(path)
    except (image.DecodeError, OSError) as first:  # Only a folder that has a bad file is read again.
        found, bad = _list_partially(path)
        errors: dict[str, Exception] = {str(first.filename): first}
        errors |= {str(each.filename): each for each in bad}
        return found, [errors[name] for name in sorted(errors)]
    return found, [] if found else [image.DecodeError("request", "the folder holds no DICOM image", None)]


def _list_partially(path: Location) -> tuple[list[image.Series], list[image.DecodeError]]:
    """What `list_series` gives with `partial`, and the errors of the files that it passes over."""
    context = ReadContext(Budget(DEFAULT_LIMITS), partial=True)
    study, files = find_images(path, context)
    found = series_among(study, files, context)
    lost = lost_slices(study.beside(study.non_dicom, files), study.names(files), has_gap=False)
    return found, [*context.errors, *lost]
