"""Gives each source to a converter, which does the work of one format for files that are alike."""

from collections.abc import Iterator
from typing import Any, Protocol

import inbounds as ib
from inbounds.archive.images import ImageConverter
from inbounds.archive.jobs import Options
from inbounds.archive.tasks import Memo, Run, Task
from inbounds.archive.verification import find_differences
from inbounds.image.core.sniff import FileType, file_type


class Converter(Protocol):
    tasks: list[Task]
    memory_bytes: list[int]
    """Roughly the most memory that each task takes while it is converted and verified."""
    category: str
    """A name that files share if they are likely to shrink alike."""
    is_lossy: bool
    """Whether the outputs are quantised, and so can only be compared with a fresh conversion."""

    def known_error(self, task: Task) -> Exception | None:
        """Return the error that the headers already show. An "unsupported" DecodeError asks for a copy."""

    def convert(self, tasks: list[Task]) -> list[Any]:
        """Return the bytes of each converted file, or the error that prevented it."""

    def differences(self, tasks: list[Task], outputs: list[Any]) -> list[str | None]:
        """Return how each output differs from its task's source, or None if it does not."""


def converters_for(tasks: list[Task], contents: ib.Slices, run: Run) -> Iterator[Converter]:
    """Yield the converters for tasks whose sources are of one type. `contents` has their bytes."""
    if tasks[0].type is FileType.DICOM:
        from inbounds.archive.dicom.converter import dicom_converters

        yield from dicom_converters(tasks, contents, run)
    else:
        yield ImageConverter(tasks, run.options)


def find_difference(source: bytes, output: bytes, options: Options) -> str | None:
    """Return how one output differs from its source, or None. A lossy one need only be within its step."""
    if (source_type := file_type(source)) is FileType.DICOM:
        from inbounds.archive.dicom import comparison, instances

        outputs = ib.Slices(output, [0], [len(output)])
        return comparison.find_differences(instances.ParsedInstance(source), outputs, options, Memo())[0]
    is_lossy = source_type is FileType.JPEG and options.step is not None
    return find_differences([source], [output], options, [output] if is_lossy else None)[0]
