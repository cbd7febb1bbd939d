"""Converts JPEG, JPEG-LS, JPEG 2000 and DICOM files, or a whole folder tree of them, to HTJ2K."""

from inbounds.archive.api import transcode
from inbounds.archive.results import ArchiveError, FileResult, Progress, Status, Summary
from inbounds.fileio.errors import UsageError

__all__ = ["ArchiveError", "FileResult", "Progress", "Status", "Summary", "UsageError", "transcode"]
