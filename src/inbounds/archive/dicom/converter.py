"""The side of the `Converter` interface for DICOM files."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.archive.dicom.comparison import find_differences
from inbounds.archive.dicom.conversion import convert_instances, copy_error
from inbounds.archive.dicom.instances import InstanceGroup, sort_by_kind
from inbounds.archive.dicom.planning import DICOMDIR, ConversionPlan, plan_conversion
from inbounds.archive.dicom.syntaxes import UNCOMPRESSED
from inbounds.archive.jobs import Options, Outcome
from inbounds.archive.joining import join_files
from inbounds.archive.results import Status
from inbounds.archive.tasks import Run, Task
from inbounds.batching.errors import DecodeError
from inbounds.image.transcoding.from_part1 import RECODED_COMMENT

_MEMORY_PER_BYTE = 4  # Converting and verifying take up to about this many times the size of the samples.
_ENCODER_SIGNATURES = (
    rb"Created by:? (GDCM/OpenJPEG|OpenJPEG|Grok|JJ2000) +version",
    rb"OpenJPH|Kakadu-|Kdu-Layer-Info|Creator: JasPer",
    rb"Lavc\d|LEAD Technologies Inc\. V|Intel\(R\) (IPP )?JPEG|CREATOR: gd-jpeg",
    re.escape(RECODED_COMMENT[2:]),
)
_ENCODER_COMMENT = re.compile(rb"\x00\x01(%b)" % b"|".join(_ENCODER_SIGNATURES))


def dicom_converters(tasks: list[Task], contents: ib.Slices, run: Run) -> Iterator["DicomConverter"]:
    for indices, group in sort_by_kind(contents, run.representatives):
        yield DicomConverter([tasks[index] for index in indices.tolist()], group, run)


def _plan_or_error(group: InstanceGroup, options: Options) -> ConversionPlan | DecodeError:
    try:
        plan = group.conclude(plan_conversion, options.slides, options.decompress)
    except DecodeError as error:
        return error
    return copy_error(plan) if isinstance(plan, str) else plan


class DicomConverter:
    """Converts DICOM files of one kind. Making it plans that, and defers the job of a tree's DICOMDIR."""

    is_lossy = False

    def __init__(self, tasks: list[Task], group: InstanceGroup, run: Run) -> None:
        self.tasks, self._group, self._run, options = tasks, group, run, run.options
        self._plan = plan = _plan_or_error(group, options)
        self.category, self.memory_bytes = "", [len(task.data) for task in tasks]
        syntax = str(plan.syntax) if isinstance(plan, ConversionPlan) else ""
        for index, task in enumerate(tasks):
            task.index, task.syntax = index, syntax
            if options.is_tree and isinstance(plan, DecodeError) and plan.cause == DICOMDIR:
                task.outcome = Outcome(Status.SKIPPED, is_deferred=True)
        if isinstance(plan, ConversionPlan):
            image, header = group.image, group.image.header
            self.category = f"{image.syntax} {header.photometric} {header.stored} {header.allocated}"
            self.memory_bytes = [_MEMORY_PER_BYTE * len(image.frames) * image.frame_bytes] * len(tasks)
            for task in tasks:
                task.may_stay_a_copy = image.syntax not in UNCOMPRESSED and not options.decompress
            if options.decompress:
                self._note_comments()

    def _note_comments(self) -> None:
        """Note each file whose frames have comments besides those with which encoders sign their work."""
        count = len(self._group.image.frames)
        for index, comments in enumerate(self._group.comments()):
            if not all(map(_ENCODER_COMMENT.match, comments)):
                self.tasks[index // count].notice = "the comments in its frames are not carried over"

    def known_error(self, task: Task) -> Exception | None:
        return self._plan if isinstance(self._plan, DecodeError) else None

    def convert(self, tasks: list[Task]) -> list[Any]:
        assert isinstance(self._plan, ConversionPlan)
        return convert_instances(self._sources(tasks), self._plan, self._run.options.device)

    def differences(self, tasks: list[Task], outputs: list[Any]) -> list[str | None]:
        packed = join_files([[each] for each in outputs])
        return find_differences(self._sources(tasks), packed, self._run.options, self._run.representatives)

    def _sources(self, tasks: list[Task]) -> InstanceGroup:
        return self._group.take(np.array([task.index for task in tasks]))
