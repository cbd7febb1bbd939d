"""Finds the outputs that earlier runs wrote under other names, and that no longer match their sources.

An output's name changes when another file takes its source's stem, or when the source changes its type or is
now to be copied. The earlier output then stays behind, and may hold something that has since been removed
from the source.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from inbounds.archive.converters import find_difference
from inbounds.archive.jobs import INCOMPLETE, OUTPUT_SUFFIXES, Job, Options, Outcome
from inbounds.archive.output_names import possible_stems
from inbounds.archive.results import FileResult, Status
from inbounds.archive.sidecars import image_suffixes
from inbounds.fileio.errors import describe_error
from inbounds.fileio.output_paths import normalise_name
from inbounds.fileio.permissions import permission_limit, restrict_permissions
from inbounds.image.core.sniff import FileType, file_type, file_type_at
from inbounds.image.io.files import read_file


def check_stale_outputs(
    finished: list[tuple[Job, Outcome]], excluded: list[Job], options: Options
) -> Iterator[FileResult]:
    """Yield a result for each earlier output. A stale one is a failure, or is removed if `force` is given."""
    by_folder, reserved = defaultdict(list), defaultdict[Path, list[str]](list)
    for job, outcome in finished:
        by_folder[job.folder].append((job, outcome))
    for job in excluded:
        reserved[job.folder] += _possible_names(job)
    for folder, members in by_folder.items():
        if options.dry_run and not folder.exists():
            continue
        try:
            for path, jobs in _earlier_outputs(folder, members, reserved[folder]).items():
                yield _check(path, jobs, options)
        except OSError as error:
            yield FileResult(folder, Status.FAILED, message=describe_error(error))


def _earlier_outputs(
    folder: Path, finished: list[tuple[Job, Outcome]], reserved: list[str]
) -> dict[Path, list[Job]]:
    """Return the files that are no job's output now, each with the jobs whose output it may have been."""
    unclaimed = {normalise_name(name): name for name in os.listdir(folder)}
    for name in reserved:
        unclaimed.pop(name, None)
    for job, outcome in finished:
        # A failure has been reported already, and whatever output that job has is left alone.
        for name in [outcome.output.name] if outcome.output else _possible_names(job):
            unclaimed.pop(normalise_name(name), None)
    owners = defaultdict(list)
    for job, _ in finished if unclaimed else ():
        for name in filter(None, map(unclaimed.get, _possible_names(job))):
            if (path := folder / name).is_file() and not path.is_symlink() and _may_be_image(job):
                owners[path].append(job)
    return owners


def _possible_names(job: Job) -> list[str]:
    stems, suffixes = possible_stems(job.name), set(OUTPUT_SUFFIXES.values())
    return sorted({normalise_name(name) for name in (job.name, *(a + b for a in stems for b in suffixes))})


def _may_be_image(job: Job) -> bool:
    return job.source.suffix.lower() in image_suffixes() or file_type_at(job.source) in OUTPUT_SUFFIXES


def _check(path: Path, jobs: list[Job], options: Options) -> FileResult:
    """Return what became of an earlier output. One that still matches a source is kept."""
    try:
        output = read_file(path)
        if owner := next((job for job in jobs if _matches(job, output, options)), None):
            if not options.dry_run:
                restrict_permissions(path, permission_limit(owner.source, path.parent))
            message = f"an earlier output of {owner.name}, which has a new one; it can be deleted"
            return FileResult(path, Status.KEPT, path, message, output_bytes=len(output))
        message = f"an earlier output that no longer matches {' or '.join(sorted(job.name for job in jobs))}"
        if not options.force:
            return FileResult(path, Status.FAILED, message=f"{message}; give force=True to remove it")
        if not options.dry_run:
            path.unlink()
        return FileResult(path, Status.REMOVED, message=message)
    except Exception as error:  # One file's error, of any class, must not stop the others.
        return FileResult(path, Status.FAILED, message=describe_error(error))


def _matches(job: Job, output: bytes, options: Options) -> bool:
    data = read_file(job.source)
    if output == data or file_type(data) not in (*OUTPUT_SUFFIXES, FileType.DICOM):
        return output == data
    return find_difference(data, output, options) in (None, INCOMPLETE)
