"""A job is one source file and the place of its output. Jobs, options and outcomes travel to Dask workers."""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from inbounds.archive.results import FileResult, Status
from inbounds.fileio.errors import describe_error
from inbounds.fileio.extended_attributes import copy_attributes
from inbounds.image.core.sniff import FileType

OUTPUT_SUFFIXES = {FileType.JPEG: ".jph", FileType.JP2: ".jph", FileType.CODESTREAM: ".j2c"}
"""The suffix of the HTJ2K file that each type of file becomes. Any other type keeps its name."""

INCOMPLETE = "it lacks the source's trailing data, comments or unusual segments"
"""The difference of an output that matches its source but for things that version 0.1.0 dropped."""

_GROUP_BYTES, _GROUP_FILES = 64 << 20, 256
_FATAL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EROFS


class Options(NamedTuple):
    """The arguments of `transcode` that apply to every file."""

    device: str
    step: float | None
    force: bool
    verify: bool
    slides: bool
    is_tree: bool
    """In a tree, files that are not converted are copied, and outputs take their sources' dates and modes."""


class Job(NamedTuple):
    source: Path
    folder: Path
    """The folder of the output."""
    name: str
    """The name of the output, unless `stem` applies."""
    size: int
    """The size of the source."""
    stem: str | None = None
    """The stem of the output's name, if the output is to get the suffix of an HTJ2K file."""
    sidecar: str | None = None
    """The name of a file that other programs find by the source's name, such as a world file."""

    @property
    def output_path(self) -> Path:
        """The path of an output that keeps its name, such as a copy."""
        return self.folder / self.name

    def output_path_for(self, source_type: FileType) -> Path:
        """Return the path of the output that a source of this type is converted to."""
        is_renamed = self.stem is not None and source_type in OUTPUT_SUFFIXES
        return self.folder / f"{self.stem}{OUTPUT_SUFFIXES[source_type]}" if is_renamed else self.output_path


class SourceFile(NamedTuple):
    """A job whose source has been read."""

    job: Job
    stat: os.stat_result
    """The source's status from before it was read."""
    type: FileType
    data: bytes
    dicom_plan: Any = None
    """A DICOM file's `ConversionPlan`."""

    @property
    def output_path(self) -> Path:
        return self.job.output_path_for(self.type)

    def is_lossy(self, options: Options) -> bool:
        """Return whether its output is quantised, and so does not have the source's samples."""
        return self.type is FileType.JPEG and options.step is not None


class Outcome(NamedTuple):
    """How a job ended. It becomes a `FileResult` with the caller's paths, which a worker does not have."""

    status: Status
    message: str = ""
    output: Path | None = None
    output_bytes: int = 0
    is_fatal: bool = False
    """The other jobs would fail in the same way."""
    is_deferred: bool = False
    """The source is a DICOMDIR, whose job is run again after all the others."""

    def result_for(self, job: Job) -> FileResult:
        output = job.folder / self.output.name if self.output else None
        return FileResult(job.source, self.status, output, self.message, job.size, self.output_bytes)


def success(status: Status, source: Path, output_path: Path, message: str) -> Outcome:
    """Return the outcome of a job whose output is in place. It gets any extended attributes that it lacks."""
    names = copy_attributes(source, output_path)
    notice = f"its output differs in the extended attributes {', '.join(names)}" if names else ""
    return Outcome(status, "; ".join(filter(None, (message, notice))), output_path)


def failure(error: Exception, output_path: Path | None = None) -> Outcome:
    """Return the outcome of a job that raised an error. `output_path` is given for an error in writing."""
    if output_path and isinstance(error, OSError):
        message = f"cannot write {output_path}: {describe_error(error)}"
        return Outcome(Status.FAILED, message, is_fatal=error.errno in _FATAL_ERRNOS)
    return Outcome(Status.FAILED, describe_error(error))


def group_jobs(jobs: Iterable[Job], max_files: int = _GROUP_FILES) -> Iterator[list[Job]]:
    """Split jobs into groups that are large enough to fill a GPU, and small enough to redo after a crash."""
    group: list[Job] = []
    total = 0
    for job in jobs:
        if group and (total + job.size > _GROUP_BYTES or len(group) >= min(max_files, _GROUP_FILES)):
            yield group
            group, total = [], 0
        group.append(job)
        total += job.size
    if group:
        yield group
