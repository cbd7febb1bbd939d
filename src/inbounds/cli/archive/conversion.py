"""Does a group of jobs, here or on a cluster's worker. Doing one twice is harmless."""

import functools
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import inbounds as ib
from inbounds.cli.archive import delivery, verification
from inbounds.cli.archive.delivery import ArchiveError, failure
from inbounds.cli.archive.jobs import SUFFIXES, Job, Options, Outcome, Status
from inbounds.cli.batches import in_batches
from inbounds.cli.inputs import read_input
from inbounds.cli.messages import FILE_ERRORS, reason
from inbounds.image.core.sniff import FAILED_DOWNLOADS, FileType, describe_mistake, file_type, file_type_at
from inbounds.image.transcoding.trailing_data import may_be_picture, trailing_data

_GROWTH = 8  # Of a file, with its result, at about the most.
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|jp[2cfhx]|j2[ck]|jhc|dcm|dicom|ima)", re.IGNORECASE)
_NO_IMAGES = *FAILED_DOWNLOADS, FileType.UNKNOWN
"""Under an image's name, these are what is left of one."""


class _File(NamedTuple):
    job: Job
    status: os.stat_result
    contents: FileType
    data: bytes
    plan: Any = None
    """For a DICOM file."""

    @property
    def target(self) -> Path:
        return self.job.target_for(self.contents)

    def is_lossy(self, options: Options) -> bool:
        return self.contents is FileType.JPEG and options.step is not None

    def tail_size(self) -> int:
        """The size of what follows its end, if that may be another picture. Boxes do not count."""
        tail = trailing_data(self.data) if self.contents in (FileType.JPEG, FileType.CODESTREAM) else b""
        return len(tail) if may_be_picture(tail) else 0


def outcomes_of(jobs: Sequence[Job], options: Options) -> Iterator[Outcome]:
    # It warns of each oddity in each file, without the file's name. What matters here is an error.
    warnings.filterwarnings("ignore", module="pydicom")
    read, convert = functools.partial(_read, options), functools.partial(_convert, options)
    for job, result in zip(jobs, in_batches(jobs, read, convert), strict=True):
        try:
            if isinstance(result, Exception):
                result = _keep_or_fail(job, result, options)
            elif not isinstance(result, Outcome):
                result = _deliver(*result, options)
        except Exception as error:  # Whatever it is, the other files must still be done.
            result = failure(error)
        yield result


def on_worker(options: Options, jobs: list[Job]) -> list[Outcome]:
    from inbounds.plugins.dask import worker_device

    return list(outcomes_of(jobs, options._replace(device=worker_device(options.device))))


def _read(options: Options, job: Job) -> tuple[_File | Outcome, int]:
    """What there is to convert, if anything, and the memory that it takes."""
    status = job.source.stat()
    if options.is_tree and (outcome := _unless_image(job, options)):
        return outcome, 0
    data = read_input(job.source)
    file = _File(job, status, file_type(data), data)
    if file.contents is FileType.DICOM:
        return _read_dicom(file, options)
    if not file.is_lossy(options) and _is_done(file, options):
        return delivery.done(job.source, file.target), 0
    return file, _GROWTH * len(data)


def _read_dicom(file: _File, options: Options) -> tuple[_File | Outcome, int]:
    from inbounds.image.containers.dicom import conversion, directory, instance

    try:
        parsed = instance.Instance.of_bytes(file.data, None)
        if options.is_tree and directory.is_directory(parsed):
            return Outcome(Status.LATER), 0
        plan = conversion.plan(parsed, options.slides)
    except ib.image.DecodeError as error:
        return _keep_dicom_or_fail(file, error, options), 0
    if _is_done(file, options):
        return delivery.done(file.job.source, file.target), 0
    return file._replace(plan=plan), plan.size + len(file.data)


def _unless_image(job: Job, options: Options) -> Outcome | None:
    contents = file_type_at(job.source)
    if contents is FileType.DICOM or contents in SUFFIXES:
        return None
    if contents in _NO_IMAGES and _IMAGE_SUFFIX.fullmatch(job.source.suffix):
        return Outcome(Status.FAILED, describe_mistake(contents))
    return copy(job, contents.value, options)


def _is_done(file: _File, options: Options) -> bool:
    """Whether its output is there already, by its contents. Another version's may have other bytes."""
    try:
        output = delivery.existing(file.target, options)
    except FILE_ERRORS:  # It is reported if the output is wanted, for the file may be copied instead.
        return False
    return output is not None and _difference(file, output, options) is None


def _convert(
    options: Options, items: list[_File | Outcome]
) -> list[tuple[_File, bytes] | Outcome | Exception]:
    files = [item for item in items if isinstance(item, _File)]
    streams, plans = (
        [file.data for file in files if not file.plan],
        [file.plan for file in files if file.plan],
    )
    images = iter(
        ib.image.transcode_batch(streams, "htj2k", options.device, "return", step=options.step)
        if streams
        else ()
    )
    instances = iter(_convert_dicom(plans, options.device) if plans else ())
    return [
        item if isinstance(item, Outcome) else (item, next(instances if item.plan else images))
        for item in items
    ]


def _convert_dicom(plans: list[Any], device: str) -> list[Any]:
    from inbounds.image.containers.dicom import conversion

    return conversion.convert(plans, device)


def _deliver(file: _File, result: bytes | Exception, options: Options) -> Outcome:
    job, target = file.job, file.target
    if isinstance(result, Exception):
        return (
            _keep_dicom_or_fail(file, result, options) if file.plan else _keep_or_fail(job, result, options)
        )
    if options.is_tree and result != file.data and (size := file.tail_size()):
        return copy(job, f"{size:,} bytes after its end, such as another picture, would be hidden", options)
    if (output := delivery.existing(target, options)) is not None:
        if (difference := _difference(file, output, options, result)) is None:
            return delivery.done(job.source, target)
        if difference != verification.INCOMPLETE:
            raise delivery.occupied(target, difference)
        options = options._replace(force=True)  # The result has all that it has.
    if options.verify and (difference := _difference(file, result, options, result)):
        raise ArchiveError(f"verification failed for the result: {difference}")
    try:
        is_new = delivery.write(result, job.source, file.status, target, options)
    except FILE_ERRORS as error:
        return failure(error, target)
    if is_new and options.is_tree and result == file.data:
        return Outcome(Status.COPIED, "already HTJ2K")
    return Outcome(Status.TRANSCODED, _remark(file, options), len(result)) if is_new else Outcome(Status.DONE)


def _remark(file: _File, options: Options) -> str:
    """What the output holds that other programs will not show as they show the source."""
    if not options.is_tree and (size := file.tail_size()):
        return f"{size:,} bytes after its end, such as another picture, are kept where viewers do not look"
    if file.contents is FileType.JPEG and ib.image.info(file.data).channels == 4:
        return "its inks keep JPEG's polarity, so other programs may show a negative"
    return ""


def _difference(file: _File, output: bytes, options: Options, result: bytes | None = None) -> str | None:
    """How an output differs from its source, if it does. A lossy one needs the `result` of converting it."""
    try:
        if file.contents is FileType.DICOM:
            from inbounds.image.containers.dicom import comparison

            return comparison.difference(file.data, output, options.device)
        return verification.difference(
            file.data, output, options.device, result if file.is_lossy(options) else None
        )
    except ib.image.DecodeError as error:
        return reason(error)


def _keep_or_fail(job: Job, error: Exception, options: Options) -> Outcome:
    """A sound file that cannot be converted still belongs in the archive."""
    if options.is_tree and isinstance(error, ib.image.DecodeError) and error.kind == "unsupported":
        return copy(job, error.cause, options)
    return failure(error)


def _keep_dicom_or_fail(file: _File, error: Exception, options: Options) -> Outcome:
    """A DICOM file keeps its name, so a named one can be copied too."""
    from inbounds.image.containers.dicom import conversion

    if not (isinstance(error, ib.image.DecodeError) and error.kind == "unsupported"):
        return failure(error)
    source, target = file.job.source, file.target
    if (output := delivery.existing(target, options)) not in (None, file.data):
        if difference := _difference(file, output, options):
            raise delivery.occupied(target, difference)
        if error.cause in (conversion.SLIDE, conversion.ALREADY_HTJ2K):
            return delivery.done(
                source, target, f"its output is no copy, unless --force makes one: {error.cause}"
            )
        options = options._replace(force=True)  # An earlier version converted it, and the copy has more.
    try:
        is_new = delivery.write(file.data, source, file.status, target, options)
    except FILE_ERRORS as trouble:
        return failure(trouble, target)
    return Outcome(Status.COPIED, error.cause) if is_new else delivery.done(source, target)


def copy(job: Job, why: str, options: Options) -> Outcome:
    try:
        is_new = delivery.copy(job.source, job.target, options)
    except FILE_ERRORS as error:
        return failure(error, None if getattr(error, "filename", None) == str(job.source) else job.target)
    return Outcome(Status.COPIED, why) if is_new else delivery.done(job.source, job.target)
