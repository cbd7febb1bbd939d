"""Reads, converts, verifies and writes a group of jobs. Running a job twice is harmless."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import inbounds as ib
from inbounds.archive import resume
from inbounds.archive.jobs import OUTPUT_SUFFIXES, Job, Options, Outcome, SourceFile, failure
from inbounds.archive.outputs import copy_source, write_output
from inbounds.archive.results import ArchiveError, Status
from inbounds.archive.resume import OutputState
from inbounds.archive.sidecars import image_suffixes
from inbounds.archive.verification import find_difference
from inbounds.fileio.batching import map_in_batches
from inbounds.fileio.inputs import read_input
from inbounds.image.core.sniff import FAILED_DOWNLOADS, FileType, describe_mistake, file_type, file_type_at
from inbounds.image.transcoding.trailing_data import may_be_picture, trailing_data

_MEMORY_PER_BYTE = 8  # A file and its result together take up to about this many times the file's size.
_BROKEN_IMAGES = *FAILED_DOWNLOADS, FileType.UNKNOWN
"""Under an image's suffix, these types mean that a download or a copy of the image failed."""


def convert_jobs(jobs: Sequence[Job], options: Options) -> Iterator[Outcome]:
    """Yield the outcome of each job, in order."""
    read, convert = functools.partial(_read, options), functools.partial(_convert_batch, options)
    for job, item in zip(jobs, map_in_batches(jobs, read, convert), strict=True):
        try:
            if isinstance(item, Exception):
                outcome = _copy_or_fail(job, item, options)
            else:
                outcome = item if isinstance(item, Outcome) else _finish(*item, options)
        except Exception as error:  # One file's error, of any class, must not stop the others.
            outcome = failure(error)
        yield outcome


def _read(options: Options, job: Job) -> tuple[SourceFile | Outcome, int]:
    """Return the file to convert and the memory that this takes, or the outcome if it needs no conversion."""
    stat = job.source.stat()
    if options.is_tree and (outcome := _handle_non_image(job, options)):
        return outcome, 0
    data = read_input(job.source)
    file = SourceFile(job, stat, file_type(data), data)
    if file.type is FileType.DICOM:
        return _plan_dicom(file, options)
    if resume.is_already_done(file, options) and not _reason_to_copy(file, options):
        return resume.already_done(job.source, file.output_path), 0
    return file, _MEMORY_PER_BYTE * len(data)


def _handle_non_image(job: Job, options: Options) -> Outcome | None:
    """Copy or fail a file that is not of a type that is converted. Return None for one that is."""
    source_type = file_type_at(job.source)
    if source_type is FileType.DICOM or source_type in OUTPUT_SUFFIXES:
        return None
    if source_type in _BROKEN_IMAGES and job.source.suffix.lower() in image_suffixes():
        return Outcome(Status.FAILED, describe_mistake(source_type))
    return copy_source(job, source_type.value, options)


def _plan_dicom(file: SourceFile, options: Options) -> tuple[SourceFile | Outcome, int]:
    from inbounds.archive.dicom import conversion, directory_records
    from inbounds.image.containers.dicom.instance import Instance

    try:
        instance = Instance.of_bytes(file.data, None)
        if options.is_tree and directory_records.is_dicomdir(instance):
            return Outcome(Status.SKIPPED, is_deferred=True), 0
        plan = conversion.plan_conversion(instance, len(file.data), options.slides)
    except ib.image.DecodeError as error:
        return _copy_dicom_or_fail(file, error, options), 0
    if resume.is_already_done(file, options):
        return resume.already_done(file.job.source, file.output_path), 0
    return file._replace(dicom_plan=plan), plan.memory_bytes + len(file.data)


def _convert_batch(
    options: Options, items: list[SourceFile | Outcome]
) -> list[tuple[SourceFile, bytes | Exception] | Outcome]:
    """Pair each file with its result or its error. Outcomes pass through."""
    files = [item for item in items if isinstance(item, SourceFile)]
    images = iter(_convert_images([file.data for file in files if not file.dicom_plan], options))
    instances = iter(_convert_dicom([file.dicom_plan for file in files if file.dicom_plan], options))
    return [
        item if isinstance(item, Outcome) else (item, next(instances if item.dicom_plan else images))
        for item in items
    ]


def _convert_images(files: list[bytes], options: Options) -> list[Any]:
    if not files:
        return []
    return ib.image.transcode_batch(files, "htj2k", options.device, "return", step=options.step)


def _convert_dicom(plans: list[Any], options: Options) -> list[Any]:
    if not plans:
        return []
    from inbounds.archive.dicom import conversion

    return conversion.convert_instances(plans, options.device)


def _finish(file: SourceFile, result: bytes | Exception, options: Options) -> Outcome:
    """Verify and write the result of converting a file, or copy the file if that keeps more."""
    if isinstance(result, Exception):
        if file.dicom_plan:
            return _copy_dicom_or_fail(file, result, options)
        return _copy_or_fail(file.job, result, options)
    if reason := _reason_to_copy(file, options):
        return copy_source(file.job, reason, options)
    compare = functools.partial(find_difference, file, options=options, result=result)
    state = resume.output_state(file.output_path, options, compare)
    if state is OutputState.UP_TO_DATE:
        return resume.already_done(file.job.source, file.output_path)
    if options.verify and (difference := compare(result)):
        raise ArchiveError(f"verification failed for the result: {difference}")
    options = options._replace(force=options.force or state is OutputState.INCOMPLETE)
    if options.is_tree and result == file.data:
        return write_output(file, result, options, Status.COPIED, "already HTJ2K")
    return write_output(file, result, options, Status.TRANSCODED, _notice(file, options))


def _reason_to_copy(file: SourceFile, options: Options) -> str | None:
    """Return why an image in a tree is copied: what other programs would miss or misread in its output."""
    if not options.is_tree or file.type is FileType.DICOM:
        return None
    if file.job.sidecar and file.output_path != file.job.output_path:
        return f"under another name it would be parted from {file.job.sidecar}"
    if _is_cmyk_jpeg(file):
        return "a CMYK JPEG file, whose inks other programs would misread in HTJ2K"
    if (size := _trailing_image_size(file)) and ib.image.info(file.data).format != "htj2k":
        return f"{size:,} bytes after its end, such as another picture, would be hidden"
    return None


def _notice(file: SourceFile, options: Options) -> str:
    """Say what other programs will miss or misread in the output of a named file, which is never copied."""
    if options.is_tree or file.type is FileType.DICOM:
        return ""
    notices = []
    if file.job.sidecar:
        notices.append(f"{file.job.sidecar} is not carried over")
    if _is_cmyk_jpeg(file):
        notices.append(
            "its inks keep JPEG's polarity, so other programs may show a negative; `encode` avoids that"
        )
    if size := _trailing_image_size(file):
        notices.append(
            f"{size:,} bytes after its end, such as another picture, are kept where viewers do not look"
        )
    return "; ".join(notices)


def _is_cmyk_jpeg(file: SourceFile) -> bool:
    """JPEG has 0 for full ink, and JPEG 2000 for none. No box that Pillow reads can invert the samples."""
    return file.type is FileType.JPEG and ib.image.info(file.data).channels == 4


def _trailing_image_size(file: SourceFile) -> int:
    """Return the size of the data after the image if that may be another image, or 0. Boxes do not count."""
    tail = trailing_data(file.data) if file.type in (FileType.JPEG, FileType.CODESTREAM) else b""
    return len(tail) if may_be_picture(tail) else 0


def _copy_or_fail(job: Job, error: Exception, options: Options) -> Outcome:
    """Handle an error in converting an image. A valid file that is unsupported still belongs in a tree."""
    if options.is_tree and isinstance(error, ib.image.DecodeError) and error.kind == "unsupported":
        return copy_source(job, error.cause, options)
    return failure(error)


def _copy_dicom_or_fail(file: SourceFile, error: Exception, options: Options) -> Outcome:
    """Handle an error in converting a DICOM file. It keeps its name, so a named one is copied too."""
    from inbounds.archive.dicom import conversion

    if not (isinstance(error, ib.image.DecodeError) and error.kind == "unsupported"):
        return failure(error)
    if resume.is_converted_earlier(file, options):
        if error.cause in (conversion.SLIDE, conversion.ALREADY_HTJ2K):
            message = f"its output is no copy, unless force=True makes one: {error.cause}"
            return resume.already_done(file.job.source, file.output_path, message)
        options = options._replace(force=True)  # The earlier conversion lost something that the copy keeps.
    return write_output(file, file.data, options, Status.COPIED, error.cause)
