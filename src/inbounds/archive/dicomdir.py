"""Converts a DICOMDIR. It names the transfer syntax of each file that it lists, so it is written last."""

import functools
import os
from pathlib import Path

from inbounds.archive import resume
from inbounds.archive.dicom.directory_records import find_difference, update_syntaxes
from inbounds.archive.jobs import Job, Options, Outcome, SourceFile, failure
from inbounds.archive.outputs import copy_source, write_output
from inbounds.archive.results import ArchiveError, Status
from inbounds.fileio.errors import describe_error
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import transfer_syntax_at
from inbounds.image.core.sniff import FileType
from inbounds.image.errors import DecodeError
from inbounds.image.io.files import read_file


def convert_dicomdir(job: Job, options: Options) -> Outcome:
    try:
        return _convert(SourceFile(job, job.source.stat(), FileType.DICOM, read_file(job.source)), options)
    except Exception as error:  # One file's error, of any class, must not end the run.
        return failure(error)


def _convert(file: SourceFile, options: Options) -> Outcome:
    result = update_syntaxes(Instance.of_bytes(file.data, None), _FileSet(file.job).output_syntax)
    if result is None:
        return copy_source(file.job, "a DICOMDIR that is still right", options)
    compare = functools.partial(_difference, result, syntaxes_may_differ=False)
    if resume.output_state(file.output_path, options, compare) is resume.OutputState.UP_TO_DATE:
        return resume.already_done(file.job.source, file.output_path)
    if options.verify and (found := _difference(file.data, result, syntaxes_may_differ=True)):
        raise ArchiveError(f"verification failed for the result: {found}")
    return write_output(file, result, options, Status.COPIED, "a DICOMDIR, with the new transfer syntaxes")


def _difference(source: bytes, output: bytes, syntaxes_may_differ: bool) -> str | None:
    try:
        return find_difference(source, output, syntaxes_may_differ)
    except DecodeError as error:
        return describe_error(error)


class _FileSet:
    """The files that a DICOMDIR lists, in the source tree and in the destination."""

    def __init__(self, job: Job) -> None:
        self._job, self._names_in = job, functools.cache(_names_by_file_id)

    def output_syntax(self, file_id: list[str]) -> str | None:
        """Return the transfer syntax of a listed file's output, or None if the source tree lacks the file."""
        path = Path()
        for component in file_id:
            names = self._names_in(self._job.source.parent / path)
            if (name := names.get(component) or names.get(component.upper())) is None:
                return None
            path /= name
        if not (self._job.folder / path).is_file():
            raise ArchiveError(f"it lists {path}, which is not in the destination")
        return transfer_syntax_at(self._job.folder / path)


def _names_by_file_id(folder: Path) -> dict[str, str]:
    """Map each name that a DICOMDIR may use for an entry of this folder to the entry's real name.

    A mounted disc may show a name in lower case, or with an ISO 9660 version such as ";1".
    """
    names = os.listdir(folder) if folder.is_dir() else []
    normalised = {name.upper().removesuffix(";1").removesuffix("."): name for name in names}
    return normalised | {name: name for name in names}
