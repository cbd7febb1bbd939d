"""Takes a group of jobs through the stages: read, check what is there, convert, verify and write.

Running a job twice is harmless.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.archive import resume
from inbounds.archive.converters import Converter, converters_for
from inbounds.archive.jobs import INCOMPLETE, ONCE_DROPPED, Job, Outcome, failure
from inbounds.archive.outputs import QUEUED, OutputQueue
from inbounds.archive.results import ArchiveError, Status
from inbounds.archive.sources import read_sources
from inbounds.archive.tasks import Run, Task
from inbounds.batching.chunking import split_into_chunks
from inbounds.batching.errors import DecodeError
from inbounds.image.core.sniff import FileType

_MEMORY_PER_GROUP_BYTE = 4  # With this much memory for a batch, a group of uncompressed DICOM files is one.


def convert_group(jobs: list[Job], run: Run, report: Callable[[list[tuple[Job, Outcome]]], None]) -> None:
    """Give `report` each job with its outcome, some at a time, as soon as their outputs are durable."""
    tasks = unreported = list(map(Task, jobs))

    def report_settled() -> None:
        nonlocal unreported
        settled, waiting = [], []
        for task in unreported:
            if task.outcome and task.outcome is not QUEUED:
                settled.append((task.job, task.outcome))
            else:
                waiting.append(task)
        unreported = waiting
        report(settled)

    outputs = OutputQueue(run, report_settled)

    def convert_some(some: list[Task]) -> None:
        with ib.span("read"):
            sources = read_sources(some, outputs, run.options)
        for members, contents in sources:
            for converter in converters_for(members, contents, run):
                _convert_in_batches(converter, outputs, run)

    _isolating_errors(convert_some, tasks, run)
    outputs.flush()
    report_settled()
    assert not unreported


def _isolating_errors(stage: Callable[[list[Task]], None], tasks: list[Task], run: Run) -> None:
    """Run a stage on the tasks without an outcome. An error, of any class, is only its own file's failure."""
    run.raise_if_stopped()
    if not (tasks := [task for task in tasks if not task.outcome]):
        return
    try:
        stage(tasks)
        return
    except Exception as error:
        run.raise_if_stopped()  # Being stopped is no failure of a file.
        if len(tasks) == 1:
            tasks[0].outcome = tasks[0].outcome or failure(error)
            return
    # The batch failed as a whole, for want of memory perhaps. Its halves may succeed.
    for half in (tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :]):
        _isolating_errors(stage, half, run)


def _convert_in_batches(converter: Converter, outputs: OutputQueue, run: Run) -> None:
    stages = _Stages(converter, outputs, run)
    costs = np.array(converter.memory_bytes) / (_MEMORY_PER_GROUP_BYTE * run.group_bytes)
    for members in split_into_chunks(np.arange(len(costs)), np.zeros(len(costs)), costs):
        tasks = [converter.tasks[member] for member in members.tolist()]
        with run.large_batch if costs[members[0]] > 1 else contextlib.nullcontext():
            for stage in (stages.check_existing, stages.convert, stages.check_lossy, stages.verify):
                with ib.span(stage.__name__):
                    _isolating_errors(stage, tasks, run)
            for task in tasks:
                task.existing = task.result = None
            outputs.flush_if_full()


class _Stages:
    """The stages between reading and writing. Each settles some tasks, and leaves the rest to the next."""

    def __init__(self, converter: Converter, outputs: OutputQueue, run: Run) -> None:
        self._converter, self._outputs, self._options = converter, outputs, run.options

    def check_existing(self, tasks: list[Task]) -> None:
        """Accept the outputs that are up to date, so that their sources need not be converted."""
        resume.read_existing_outputs(tasks, self._options)
        if not self._converter.is_lossy:
            self._compare_existing([task for task in tasks if not self._converter.known_error(task)])

    def convert(self, tasks: list[Task]) -> None:
        """Give each task its result, unless it fails or is copied. A dry run converts as few as it can."""
        wanted, is_counting = [], self._options.dry_run and not self._options.is_sample
        for task in tasks:
            if error := self._converter.known_error(task):
                self._copy_or_fail(task, error)
            elif not is_counting or task.existing is not None or not task.job.size:  # A pipe is read once.
                wanted.append(task)
            elif task.copy_reason:
                self._outputs.copy(task, task.copy_reason)
            else:
                self._outputs.estimate(task, self._converter.category)
        for task, result in zip(wanted, self._converter.convert(wanted) if wanted else (), strict=True):
            if isinstance(result, Exception):
                self._copy_or_fail(task, result)
            elif task.copy_reason:  # It was converted only to show that it is not damaged.
                self._outputs.copy(task, task.copy_reason)
            else:
                task.result = result

    def check_lossy(self, tasks: list[Task]) -> None:
        """Accept the lossy outputs that have the samples of their fresh results."""
        if self._converter.is_lossy:
            self._compare_existing(tasks)

    def verify(self, tasks: list[Task]) -> None:
        """Queue each result that matches its source, unless another file is in its place."""
        for task in tasks:
            if task.may_stay_a_copy and _has_copy(task):
                self._outputs.accept(task, "its output is a copy, unless force=True converts it")
            elif error := _obstacle(task):
                task.outcome = failure(error)
        tasks = [task for task in tasks if not task.outcome]
        differences: list[str | None] = [None] * len(tasks)
        if tasks and self._options.verify and not self._options.dry_run:
            differences = self._converter.differences(tasks, [task.result for task in tasks])
        for task, difference in zip(tasks, differences, strict=True):
            if difference:
                task.outcome = failure(ArchiveError(f"verification failed for the result: {difference}"))
            elif self._options.is_tree and _are_equal(task.result, task.data):
                self._write(task, task.result, Status.COPIED, "already HTJ2K")
            else:
                self._write(task, task.result, Status.TRANSCODED, task.notice)

    def _write(self, task: Task, data: Any, status: Status, message: str) -> None:
        """Queue an output, and say if it replaces an earlier one. `_obstacle` must have allowed that."""
        if overwrite := task.existing is not None:
            lack = f", which lacked {ONCE_DROPPED}" if task.difference == INCOMPLETE else ""
            message = "; ".join(filter(None, (message, f"it replaces an earlier output{lack}")))
        self._outputs.write(task, data, status, message, overwrite)

    def _compare_existing(self, tasks: list[Task]) -> None:
        if tasks := [task for task in tasks if not isinstance(task.existing, Exception | None)]:
            differences = self._converter.differences(tasks, [task.existing for task in tasks])
            for task, difference in zip(tasks, differences, strict=True):
                task.difference = difference
                if difference is None and not task.copy_reason:
                    self._outputs.accept(task)

    def _copy_or_fail(self, task: Task, error: Exception) -> None:
        """Handle an error in converting a file. A valid file that is unsupported still belongs in a tree."""
        reason = error.cause if isinstance(error, DecodeError) and error.kind == "unsupported" else None
        if reason and task.type is FileType.DICOM:
            self._copy_dicom(task, reason)
        elif reason and self._options.is_tree:
            self._outputs.copy(task, reason)
        elif isinstance(error, DecodeError):
            self._outputs.fail_unless_copied(task, failure(error))
        else:
            task.outcome = failure(error)

    def _copy_dicom(self, task: Task, reason: str) -> None:
        """Copy a DICOM file, a named one too. It keeps its name, so an earlier conversion may be there."""
        from inbounds.archive.dicom.planning import HARMLESS_REASONS

        if _has_copy(task):
            self._outputs.accept(task)
            return
        if not isinstance(task.existing, Exception | None):
            (task.difference,) = self._converter.differences([task], [task.existing])
        if error := _obstacle(task):
            task.outcome = failure(error)
        elif task.existing is not None and reason in HARMLESS_REASONS:
            self._outputs.accept(task, f"its output is no copy, unless force=True makes one: {reason}")
        else:  # Any earlier conversion lost something that the copy keeps.
            self._write(task, task.data, Status.COPIED, reason)


def _obstacle(task: Task) -> Exception | None:
    """Return the error for whatever is in the output's place, unless that may be replaced."""
    if isinstance(task.existing, Exception):
        return task.existing
    if task.existing is not None and task.difference not in (None, INCOMPLETE):
        return resume.conflict_error(task.output_path, task.difference)
    return None


def _has_copy(task: Task) -> bool:
    return not isinstance(task.existing, Exception | None) and _are_equal(task.existing, task.data)


def _are_equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and np.array_equal(np.frombuffer(a, np.uint8), np.frombuffer(b, np.uint8))
