"""A job is one source file and the place of its output. Jobs, options and outcomes travel to Dask workers."""

import errno
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from inbounds.archive.results import FileResult, Status
from inbounds.fileio.errors import describe_error
from inbounds.image.core.sniff import FileType

OUTPUT_SUFFIXES = {FileType.JPEG: ".jph", FileType.JP2: ".jph", FileType.CODESTREAM: ".j2c"}
"""The suffix of the HTJ2K file that each type of file becomes. Any other type keeps its name."""

ONCE_DROPPED = "the source's trailing data, comments or unusual segments"
INCOMPLETE = f"it lacks {ONCE_DROPPED}"
"""The difference of an output that matches its source but for things that version 0.1.0 dropped."""

GROUP_BYTES, GROUP_FILES = 128 << 20, 512
"""A group of jobs is large enough to fill a GPU, and small enough to redo after a crash."""

_FATAL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EROFS


class Options(NamedTuple):
    """The arguments of `transcode` that apply to every file."""

    device: str
    step: float | None
    force: bool
    verify: bool
    slides: bool
    decompress: bool
    dry_run: bool
    is_tree: bool
    """In a tree, files that are not converted are copied, and outputs take their sources' dates and modes."""
    is_sample: bool = False
    """A dry run converts the files of its sample, to measure their outputs."""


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


class Outcome(NamedTuple):
    """How a job ended."""

    status: Status
    message: str = ""
    output: Path | None = None
    output_bytes: int = 0
    is_fatal: bool = False
    """The other jobs would fail in the same way."""
    is_deferred: bool = False
    """The source is a DICOMDIR, whose job is run again after all the others."""
    category: str = ""
    """A dry run sets this if the output's size is yet to be estimated from others of the category."""
    syntax: str = ""
    """The transfer syntax of a transcoded DICOM file. A dry run has no output to read it from."""

    def result_for(self, job: Job) -> FileResult:
        return FileResult(job.source, self.status, self.output, self.message, job.size, self.output_bytes)


def failure(error: Exception, output_path: Path | None = None) -> Outcome:
    """Return the outcome of a job that raised an error. `output_path` is given for an error in writing."""
    if output_path and isinstance(error, OSError):
        message = f"cannot write {output_path}: {describe_error(error)}"
        return Outcome(Status.FAILED, message, is_fatal=error.errno in _FATAL_ERRNOS)
    return Outcome(Status.FAILED, describe_error(error))


def group_jobs(jobs: Iterable[Job], max_files: int, max_bytes: int) -> Iterator[list[Job]]:
    """Split jobs into groups. A file of more than `max_bytes` is a group of its own."""
    group: list[Job] = []
    total = 0
    for job in jobs:
        if group and (total + job.size > max_bytes or len(group) >= max_files):
            yield group
            group, total = [], 0
        group.append(job)
        total += job.size
    if group:
        yield group
