"""Puts outputs in their places, atomically and durably, many at a time.

A group's thread writes some files under temporary names, has each flushed to the disk, and only then gives
them their names. Their folders are flushed together with the next files, and only then do they count as done.
So every file is as safe as if it were written alone, but the waits for the disk are shared.

Only the flushing is spread over more threads. If many made the other, short system calls, handing the GIL
from one to the next would take longer than the calls do.
"""

import contextlib
import functools
import operator
import os
import stat
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import inbounds as ib
from inbounds.archive import resume
from inbounds.archive.jobs import Outcome, failure
from inbounds.archive.results import ArchiveError, Status
from inbounds.archive.tasks import Run, Task
from inbounds.fileio import permissions
from inbounds.fileio.atomic_write import PendingFile, sync_folder
from inbounds.fileio.extended_attributes import add_attributes, read_attributes
from inbounds.fileio.output_paths import check_writable
from inbounds.fileio.permissions import Permissions
from inbounds.image.io.files import open_regular

OPEN_FILES = 48  # Each group in flight has this many, and a process may have as few as 256 descriptors.
_MAX_QUEUED_BYTES = 128 << 20
QUEUED = Outcome(Status.FAILED, "its output was never written")
"""The provisional outcome of a task whose output is not yet durable."""


@dataclass(eq=False, slots=True)
class _Output:
    task: Task
    path: Path
    status: Status
    message: str
    size: int
    data: Any = None
    """The bytes to write, or None if the source is copied or the output is done."""
    overwrite: bool = False
    category: str = ""
    file: PendingFile | None = None
    attribute_differences: list[str] = field(default_factory=list)
    error: Exception | None = None

    def outcome(self) -> Outcome:
        if self.error:
            is_in_source = getattr(self.error, "filename", None) in (
                self.task.job.source,
                str(self.task.job.source),
            )
            return failure(self.error, None if is_in_source else self.path)
        names = ", ".join(self.attribute_differences)
        notice = names and f"its output differs in the extended attributes {names}"
        message = "; ".join(filter(None, (self.message, notice)))
        return Outcome(
            self.status, message, self.path, self.size, category=self.category, syntax=self.task.syntax
        )


class OutputQueue:
    """Collects the outputs of some tasks, which `flush` settles. It calls `on_settled` after each batch."""

    def __init__(self, run: Run, on_settled: Callable[[], None] = lambda: None) -> None:
        self._run, self._options, self._on_settled = run, run.options, on_settled
        self._named: list[_Output] = []
        """The outputs that only wait for their folders to be flushed."""
        self._queued: list[_Output] = []
        self._queued_bytes = 0
        self._barriers = functools.cache(permissions.find_barriers)
        self._new_files: dict[str, Permissions] = {}
        """The permissions that a new file starts with, by its folder."""

    def write(self, task: Task, data: Any, status: Status, message: str, overwrite: bool = False) -> None:
        """Queue some bytes as the task's output."""
        self._add(_Output(task, task.output_path, status, message, len(data), data, overwrite))
        self._queued_bytes += len(data)

    def copy(self, task: Task, reason: str) -> None:
        """Queue a copy of the source under its own name. It is never all in memory."""
        self._add(_Output(task, task.job.output_path, Status.COPIED, reason, task.job.size))

    def estimate(self, task: Task, category: str) -> None:
        """Queue an output that a dry run does not make, and whose size is left to be estimated."""
        self._add(_Output(task, task.output_path, Status.TRANSCODED, task.notice, 0, category=category))

    def accept(self, task: Task, message: str = "") -> None:
        """Queue `task.existing` as up to date. It loses any permissions that its source has lost since."""
        self._add(_Output(task, task.output_path, Status.ALREADY_DONE, message, len(task.existing)))

    def fail_unless_copied(self, task: Task, outcome: Outcome) -> None:
        """Fail a bad source, unless a version that could not tell has copied it. It is then only listed."""
        job, task.outcome = task.job, outcome
        with contextlib.suppress(ArchiveError, OSError):  # Anything else in that place changes nothing.
            if self._options.is_tree and resume.is_already_copied(job.source, job.output_path, self._run):
                message = f"its output is a copy of a bad file: {outcome.message}"
                self._add(_Output(task, job.output_path, Status.ALREADY_DONE, message, job.size))

    def _add(self, output: _Output) -> None:
        output.task.outcome = QUEUED
        self._queued.append(output)

    def flush_if_full(self) -> None:
        if self._queued_bytes > _MAX_QUEUED_BYTES:
            self.flush()

    def flush(self) -> None:
        """Write the queued outputs, wait until they are durable, and settle their tasks' outcomes."""
        outputs, self._queued, self._queued_bytes = self._queued, [], 0
        with ib.span("write"):
            try:
                for start in range(0, len(outputs), OPEN_FILES):
                    self._write_some(outputs[start : start + OPEN_FILES])
            finally:  # A run that is stopped still reports the outputs that have their names.
                self._wait_for_disk([])

    def _write_some(self, outputs: list[_Output]) -> None:
        try:
            with ib.span("contents"):
                for output in outputs:
                    self._attempt(self._prepare, output)
            with ib.span("flush"):
                self._wait_for_disk([output for output in outputs if output.file])
            with ib.span("names"):
                for output in outputs:
                    self._attempt(self._publish, output)
                    self._named.append(output)
        finally:
            for output in outputs:
                if output.file:
                    output.file.discard()

    def _wait_for_disk(self, written: list[_Output]) -> None:
        """Flush some new files, and the folders of those that were named before, which settles the latter."""
        by_folder = defaultdict(list)
        for output in self._named:
            if output.file and not output.error:
                by_folder[output.file.folder].append(output)
        flushes = [functools.partial(_sync_names, *each) for each in by_folder.items()]
        flushes += [functools.partial(self._attempt, _flush_contents, output) for output in written]
        self._run.flush_each(operator.call, flushes)
        if self._named:
            for output in self._named:
                output.task.outcome = output.outcome()
            self._named = []
            self._on_settled()

    def _attempt(self, step: Callable[[_Output], None], output: _Output) -> None:
        self._run.raise_if_stopped()
        try:
            if not output.error:
                step(output)
        except Exception as error:  # One file's error, of any class, must not stop the others.
            self._run.raise_if_stopped()
            output.error = error.with_traceback(None)

    def _prepare(self, output: _Output) -> None:
        """Write an output under a temporary name, with its attributes, permissions and date."""
        is_copy = output.status is Status.COPIED and output.data is None
        if is_copy and resume.is_already_copied(output.task.job.source, output.path, self._run):
            output.status, output.message = Status.ALREADY_DONE, ""
        if self._options.dry_run:
            if output.status is not Status.ALREADY_DONE:
                check_writable(output.task.job.folder)
            return
        if output.status is Status.ALREADY_DONE:
            self._accept(output)
            return
        path, folder = output.path, output.task.job.folder
        if not self._options.is_tree:  # In a tree a link is replaced, as nobody has checked where it leads.
            folder = (path := Path(os.path.realpath(path))).parent
        status, attributes, limit = self._examine(output.task.job.source, folder)
        wanted = limit if self._options.is_tree else permissions.named_output_permissions(limit, path)
        output.file = file = PendingFile(path, is_private=wanted is not None)
        if is_copy:
            self._copy_contents(output.task.job.source, file)
            output.size = status.st_size
        else:
            file.write(memoryview(output.data))
        if attributes:  # Later, the file may be read-only.
            output.attribute_differences = add_attributes(file.descriptor, attributes, {})
        if wanted:
            self._set_permissions(file, wanted)
        if self._options.is_tree:
            modified_ns = None if is_copy else output.task.modified_ns
            file.set_times(status.st_atime_ns, status.st_mtime_ns if modified_ns is None else modified_ns)
        file.start_flushing()

    def _examine(self, source: Path, folder: Path) -> tuple[os.stat_result, dict[str, bytes], Permissions]:
        """Return a source's status and attributes, and the widest permissions for its output in `folder`."""
        if stat.S_ISLNK((status := os.lstat(source)).st_mode):
            status, place = os.stat(source), os.path.realpath(source)
        else:
            place = os.fspath(source)
        attributes, barriers = read_attributes(source), self._barriers(os.path.dirname(place), folder)
        return (
            status,
            attributes,
            permissions.within_barriers(Permissions.from_status(status, attributes), barriers),
        )

    def _copy_contents(self, source: Path, file: PendingFile) -> None:
        with open_regular(source) as original:
            while block := original.read(resume.BLOCK_BYTES):
                self._run.raise_if_stopped()
                file.write(block)
        if self._options.verify and not resume.have_same_bytes(source, file.path, self._run):
            raise ArchiveError("verification failed: the copy differs")

    def _set_permissions(self, file: PendingFile, wanted: Permissions) -> None:
        """New files in a folder all get one group and ACL. Where those are right, only the mode is set."""
        if (found := self._new_files.get(file.folder)) is None:
            found = self._new_files[file.folder] = Permissions.of(file.descriptor)
        if found.group == wanted.group and found.acl is wanted.acl is None:
            permissions.set_mode(file.descriptor, wanted.mode)
        else:
            permissions.set_permissions(file.descriptor, wanted)

    def _publish(self, output: _Output) -> None:
        if output.file:
            try:
                output.file.publish(overwrite=output.overwrite or self._options.force)
            except FileExistsError:  # Dask may have run the job twice at once.
                if not resume.is_already_copied(output.file.path, output.path, self._run):
                    raise
                output.status, output.message = Status.ALREADY_DONE, ""
                self._accept(output)

    def _accept(self, output: _Output) -> None:
        _, attributes, limit = self._examine(output.task.job.source, output.task.job.folder)
        permissions.restrict_permissions(output.path, limit)
        output.attribute_differences = add_attributes(output.path, attributes, read_attributes(output.path))


def _flush_contents(output: _Output) -> None:
    """Without this, a power cut could leave a name with half its contents."""
    if output.file:
        os.fsync(output.file.descriptor)


def _sync_names(folder: str, outputs: list[_Output]) -> None:
    try:
        sync_folder(folder)
    except OSError as error:
        for output in outputs:
            output.error = error
