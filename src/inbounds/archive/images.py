"""Converts JPEG, JPEG-LS and JPEG 2000 files, and says which of them are better copied."""

from typing import Any

import inbounds as ib
from inbounds.archive.jobs import Options
from inbounds.archive.samples import decoded_sizes
from inbounds.archive.tasks import Task
from inbounds.archive.verification import find_differences
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.sniff import FileType
from inbounds.image.transcoding.trailing_data import may_be_picture, trailing_data

_MEMORY_PER_BYTE = 8  # A file and its result together take up to about this many times the file's size.


class ImageConverter:
    """Converts image files of one type. Making it reads their headers, and sets their reasons and notices."""

    def __init__(self, tasks: list[Task], options: Options) -> None:
        self.tasks, self._options, file_type = tasks, options, tasks[0].type
        self.category, self.is_lossy = file_type.name, file_type is FileType.JPEG and options.step is not None
        for index, task in enumerate(tasks):
            task.index, task.data, task.may_stay_a_copy = index, bytes(task.data), True
        batch = parse_headers(
            [task.data for task in tasks], "cpu", DEFAULT_LIMITS, to_rewrite=True, planar=True
        )
        sizes = zip(tasks, decoded_sizes(batch).tolist(), strict=True)
        self.memory_bytes = [_MEMORY_PER_BYTE * len(task.data) + size for task, size in sizes]
        self._errors = {index: batch.job.error(index) for index in batch.error_codes.nonzero()[0].tolist()}
        for task, channels in zip(tasks, batch.shapes["channels"].tolist(), strict=True):
            if task.index in self._errors:
                continue
            codec = batch.decoder_of(task.index).codec.name
            # JPEG has 0 for full ink, and JPEG 2000 for none. No box that Pillow reads can invert that.
            is_cmyk_jpeg = codec == "jpeg" and channels == 4
            if options.is_tree:
                task.copy_reason = _reason_to_copy(task, is_cmyk_jpeg)
            else:
                task.notice = _notice(task, is_cmyk_jpeg)

    def known_error(self, task: Task) -> Exception | None:
        return self._errors.get(task.index)

    def convert(self, tasks: list[Task]) -> list[Any]:
        files, options = [task.data for task in tasks], self._options
        return ib.image.transcode_batch(files, "htj2k", options.device, "return", step=options.step)

    def differences(self, tasks: list[Task], outputs: list[Any]) -> list[str | None]:
        results = [task.result for task in tasks] if self.is_lossy else None
        return find_differences(
            [task.data for task in tasks], list(map(bytes, outputs)), self._options, results
        )


def _reason_to_copy(task: Task, is_cmyk_jpeg: bool) -> str:
    """Return why an image in a tree is copied: what other programs would miss or misread in its output."""
    if task.job.sidecar and task.output_path != task.job.output_path:
        return f"under another name it would be parted from {task.job.sidecar}"
    if is_cmyk_jpeg:
        return "a CMYK JPEG file, whose inks other programs would misread in HTJ2K"
    if (size := _trailing_image_size(task)) and ib.image.info(task.data).format != "htj2k":
        return f"{size:,} bytes after its end, such as another picture, would be hidden"
    return ""


def _notice(task: Task, is_cmyk_jpeg: bool) -> str:
    """Say what other programs will miss or misread in the output of a named file, which is never copied."""
    notices = []
    if task.job.sidecar:
        notices.append(f"{task.job.sidecar} is not carried over")
    if is_cmyk_jpeg:
        notices.append(
            "its inks keep JPEG's polarity, so other programs may show a negative; `encode` avoids that"
        )
    if size := _trailing_image_size(task):
        notices.append(
            f"{size:,} bytes after its end, such as another picture, are kept where viewers do not look"
        )
    return "; ".join(notices)


def _trailing_image_size(task: Task) -> int:
    """Return the size of the data after the image if that may be another image, or 0. Boxes do not count."""
    tail = trailing_data(task.data) if task.type in (FileType.JPEG, FileType.CODESTREAM) else b""
    return len(tail) if may_be_picture(tail) else 0
