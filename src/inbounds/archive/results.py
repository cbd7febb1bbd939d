"""What `transcode` reports: a result for each file, its progress, and a summary."""

import enum
from dataclasses import dataclass, field
from pathlib import Path

import inbounds as ib


class ArchiveError(ib.Error):
    """An output cannot be written. `transcode` raises it only if none can be, as on a full disk."""


class Status(enum.Enum):
    """What became of a file."""

    TRANSCODED = "transcoded"
    """The file was converted to HTJ2K or, with `decompress`, to uncompressed DICOM."""
    COPIED = "copied"
    """The file was copied, because it is not an image or because converting it would lose something."""
    ALREADY_DONE = "already done"
    """The file's output was there already, and is up to date."""
    SKIPPED = "skipped"
    """The entry has nothing to archive, being a pipe, a device or a link that forms a loop."""
    EXCLUDED = "excluded"
    """The file or folder matches a pattern of `exclude`."""
    KEPT = "kept"
    """The file is an earlier run's output under another name, and stays because it matches its source."""
    REMOVED = "removed"
    """The file was a stale output of an earlier run, which `force` has removed."""
    FAILED = "failed"
    """The file has no up-to-date output, or is itself a stale output."""


@dataclass(frozen=True)
class FileResult:
    """The result for one source file, for a folder that could not be entered, or for an earlier output."""

    source: Path
    """The path of the file or folder that this result is about."""
    status: Status
    output: Path | None = None
    """The output's path, or None if there is none."""
    message: str = ""
    """Why the file was copied, skipped or failed, or what to know about its output. It is otherwise empty."""
    source_bytes: int = 0
    """The size of the source."""
    output_bytes: int = 0
    """The size of the output, or 0 if there is none. A dry run estimates it."""


@dataclass(frozen=True)
class Progress:
    """How far a run has come. The counts are of regular source files, and so leave out some results."""

    result: FileResult | None
    """The result that has just come in, or None in the first report."""
    files_done: int
    files_total: int
    bytes_done: int
    """The size of the sources that are done."""
    bytes_total: int
    workers: int | None
    """How many workers the cluster had at the start, or None without a cluster. With 0, the run waits."""


@dataclass(frozen=True)
class Summary:
    """The results of a whole run."""

    results: tuple[FileResult, ...] = field(repr=False)
    """A result for each file. Those of regular source files are in the order of the sources."""
    device: str
    """The device's full name. On a cluster it is the name from which each worker chose its own."""
    workers: int | None
    """How many workers the cluster had at the end, or None without a cluster."""

    def with_status(self, status: Status | str) -> list[FileResult]:
        """Return the results with a status, or with its value such as "failed". Others raise ValueError."""
        status = Status(status)
        return [result for result in self.results if result.status is status]

    @property
    def ok(self) -> bool:
        """Whether no file failed."""
        return not self.with_status(Status.FAILED)
