"""Writes or copies an output to its place, atomically and durably."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from inbounds.archive import resume
from inbounds.archive.jobs import Job, Options, Outcome, SourceFile, failure, success
from inbounds.archive.results import ArchiveError, Status
from inbounds.fileio.atomic_write import atomic_write
from inbounds.fileio.errors import FILE_ERRORS
from inbounds.fileio.extended_attributes import copy_attributes
from inbounds.image.io.files import open_regular


def write_output(file: SourceFile, data: bytes, options: Options, status: Status, message: str) -> Outcome:
    """Write `data` as the file's output. The outcome has this status and message if the output is new."""
    source, output_path = file.job.source, file.output_path
    try:
        if resume.is_already_written(data, output_path, options):  # Dask may have run the job twice at once.
            return resume.already_done(source, output_path)
        with _durable_write(source, file.stat, output_path, options) as output:
            output.write(data)
    except FILE_ERRORS as error:
        return failure(error, output_path)
    size = len(data) if status is Status.TRANSCODED else 0
    return success(status, source, output_path, message)._replace(output_bytes=size)


def copy_source(job: Job, reason: str, options: Options) -> Outcome:
    """Copy a source under its own name, without reading it all into memory."""
    source, output_path = job.source, job.output_path
    try:
        if resume.is_already_copied(source, output_path, options):
            return resume.already_done(source, output_path)
        with (
            open_regular(source) as original,
            _durable_write(source, source.stat(), output_path, options) as copy,
        ):
            shutil.copyfileobj(original, copy)
            copy.flush()
            if options.verify and not resume.have_same_bytes(source, Path(copy.name)):
                raise ArchiveError("verification failed: the copy differs")
    except FILE_ERRORS as error:
        return failure(error, None if getattr(error, "filename", None) == str(source) else output_path)
    return success(Status.COPIED, source, output_path, reason)


@contextlib.contextmanager
def _durable_write(
    source: Path, stat: os.stat_result, output_path: Path, options: Options
) -> Iterator[BinaryIO]:
    source_stat = stat if options.is_tree else None
    with atomic_write(output_path, source, overwrite=options.force, source_stat=source_stat) as file:
        yield file
        copy_attributes(source, Path(file.name))  # Later, the file may be read-only.
        file.flush()
        os.fsync(file.fileno())  # Without this, a power cut could leave the name with half its contents.
