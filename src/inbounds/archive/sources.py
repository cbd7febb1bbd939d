"""Reads the sources of a group of tasks, and settles those that are not of a type that is converted."""

import errno
from collections import defaultdict

import numpy as np

import inbounds as ib
from inbounds.archive.jobs import GROUP_BYTES, OUTPUT_SUFFIXES, Options, Outcome, failure
from inbounds.archive.outputs import OutputQueue
from inbounds.archive.results import Status
from inbounds.archive.sidecars import image_suffixes
from inbounds.archive.tasks import Task
from inbounds.batching.features import features_of
from inbounds.fileio.inputs import read_input
from inbounds.image.core.sniff import FAILED_DOWNLOADS, HEAD_SIZE, FileType, describe_mistake, file_type
from inbounds.image.io.files import read_error

_BROKEN_IMAGES = *FAILED_DOWNLOADS, FileType.UNKNOWN
"""Under an image's suffix, these types mean that a download or a copy of the image failed."""
_ENCODED_ONLY = FileType.PNG, FileType.TIFF, FileType.PNM, FileType.NPY
"""The types that `inbounds encode` reads, and that are not transcoded."""


def read_sources(
    tasks: list[Task], outputs: OutputQueue, options: Options
) -> list[tuple[list[Task], ib.Slices]]:
    """Return the tasks to convert, by the type of their sources, with those sources' bytes as `ib.Slices`."""
    files = ib.Files([task.job.source for task in tasks])
    heads, errors = files.read(lengths=HEAD_SIZE)
    found, by_type = [], defaultdict(list)
    for index, (task, head, code) in enumerate(zip(tasks, heads, errors.tolist(), strict=True)):
        if code == errno.ESPIPE and not options.is_tree:
            found += _read_pipe(task, outputs, options)
        elif code:
            task.outcome = failure(read_error(code, files.names[index]))
        elif _is_to_convert(task, head.tobytes(), outputs, options):
            by_type[task.type].append(index)
    for source_type, members in by_type.items():
        indices = np.array(members)
        is_pinned = source_type is FileType.DICOM and _can_pin(
            int(files.sizes[indices].sum()), options.device
        )
        contents, errors = files.read(indices, pinned=is_pinned)
        times = files.versions[indices, 1].tolist()
        for index, data, modified_ns, code in zip(members, contents, times, errors.tolist(), strict=True):
            tasks[index].data, tasks[index].modified_ns = data, modified_ns
            if code:
                tasks[index].outcome = failure(read_error(code, files.names[index]))
        if len(sound := np.flatnonzero(errors == 0)):
            found.append(([tasks[index] for index in indices[sound].tolist()], contents.take(sound)))
    return found


def _can_pin(size: int, device: str) -> bool:
    """Return whether to read into pinned memory, from which DICOM frames go straight to the device."""
    if features_of(device).host_memory or size > GROUP_BYTES:
        return False
    ib.Event(device)  # Unless a GPU is in use, pinning would create a context on the first one.
    return True


def _read_pipe(task: Task, outputs: OutputQueue, options: Options) -> list[tuple[list[Task], ib.Slices]]:
    try:
        task.data = read_input(task.job.source)
    except OSError as error:
        task.outcome = failure(error)
        return []
    if not _is_to_convert(task, task.data, outputs, options):
        return []
    return [([task], ib.Slices(task.data, [0], [len(task.data)]))]


def _is_to_convert(task: Task, head: bytes, outputs: OutputQueue, options: Options) -> bool:
    """Set a task's type from its source's first bytes. If it is not one to convert, copy or fail the file."""
    task.type = file_type(head)
    if task.type is FileType.DICOM:
        return True
    if not options.is_tree:
        if options.decompress:
            task.outcome = Outcome(
                Status.FAILED, f"only DICOM is decompressed, and {describe_mistake(task.type)}"
            )
        elif task.type in _ENCODED_ONLY:
            advice = "`inbounds encode` makes HTJ2K of its pixels"
            task.outcome = Outcome(Status.FAILED, f"{task.type.value} cannot be transcoded; {advice}")
        return not task.outcome  # The codecs say what is wrong with any other file.
    if task.type in OUTPUT_SUFFIXES and not options.decompress:
        return True
    if task.type in _BROKEN_IMAGES and task.job.source.suffix.lower() in image_suffixes():
        outputs.fail_unless_copied(task, Outcome(Status.FAILED, describe_mistake(task.type)))
    else:
        outputs.copy(task, task.type.value)
    return False
