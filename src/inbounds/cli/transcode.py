"""`inbounds transcode`."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

import inbounds as ib
from inbounds.cli.archive import running
from inbounds.cli.archive.jobs import SUFFIXES, Job, Options, Status
from inbounds.cli.archive.report import line_for
from inbounds.cli.devices import DeviceOption, choose_device
from inbounds.cli.messages import counted, refuse
from inbounds.cli.outputs import check_targets, make_folder, names_a_folder
from inbounds.image.core.sniff import FileType, file_type_at

_MEANINGS = {".j2k": ".j2c", ".jhc": ".j2c"} | {
    each: each for each in (".j2c", ".jph", ".jp2", ".jpg", ".jpeg")
}
"""The suffixes that promise some contents, each with the usual one for those."""


def transcode(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SRC...", readable=False, help="A folder, or JPEG 2000, JPEG or DICOM files."),
    ],
    destination: Annotated[str, typer.Argument(metavar="DST", help="A folder, or a file for one file.")],
    device: DeviceOption = "auto",
    step: Annotated[
        float | None,
        typer.Option(metavar="X", help="Make JPEG files lossy, at this fraction of the range. Never DICOM."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace outputs that exist.")] = False,
    verify: Annotated[
        bool | None,
        typer.Option(
            "--verify/--no-verify",
            help="Compare each output's samples and metadata with its source's. It is on by default.",
            show_default=False,
        ),
    ] = None,
    slides: Annotated[
        bool, typer.Option("--slides", help="Convert DICOM slides too, which OpenSlide then cannot read.")
    ] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")
    ] = None,
) -> None:
    """Convert JPEG 2000, JPEG and DICOM files to HTJ2K that decodes to the same pixels, with their metadata.

    A folder is converted with all that is under it. Files of other kinds are copied and listed, and the same
    command resumes a run that was cut short. A bare codestream gets the extension .j2c, a DICOM file keeps
    its name, and any other image gets .jph. A file that fails is reported, the others are still written, and
    the exit status is 1.
    """
    try:
        ib.image.transcode_batch([], "htj2k", step=step)
    except ValueError as error:
        refuse(str(error))
    if step is not None and verify:
        refuse("--verify needs the samples to stay the same, and --step changes them")
    if not destination:
        refuse("the destination's name is empty")
    is_tree = len(sources) == 1 and os.path.isdir(sources[0])
    options = Options(device, step, force, verify is not False, is_tree, slides)
    if is_tree:
        _convert_tree(sources[0], Path(destination), options, scheduler)
    else:
        _convert_files(sources, destination, options, scheduler)


def _with_device(options: Options, scheduler: str | None) -> Options:
    """A cluster's workers choose their own, and this machine need not have one like it."""
    if scheduler is not None and re.fullmatch(r"auto|cuda(:\d+)?", options.device):
        return (
            options._replace(device="cuda")
            if options.device == "auto" and ib.settings.require_cuda
            else options
        )
    return options._replace(device=choose_device(options.device))


def _convert_tree(source: Path, destination: Path, options: Options, scheduler: str | None) -> None:
    if os.path.exists(destination) and source.samefile(destination):
        refuse(f"{destination} is the source, which is never changed; choose another folder")
    options = _with_device(options, scheduler)
    with running.connect(scheduler) as cluster:
        make_folder(destination, [source])
        report = running.convert_tree(source, destination, options, cluster)
        typer.echo(
            report.summary(running.place_of(options, cluster), options.verify and options.step is None)
        )
    if report.counts[Status.FAILED]:
        raise typer.Exit(1)


def _convert_files(sources: list[Path], destination: str, options: Options, scheduler: str | None) -> None:
    targets = _choose_targets(sources, destination)
    check_targets(sources, targets)
    for target in targets:
        if os.path.lexists(target) and not options.force:
            refuse(f"{target} exists; give --force to replace it")
    options = _with_device(options, scheduler)
    jobs = [Job(source, target.parent, target.name) for source, target in zip(sources, targets, strict=True)]
    written = copied = 0
    with running.connect(scheduler) as cluster:
        make_folder(targets[0].parent, sources)
        for job, outcome in running.run(jobs, options, cluster):
            written += outcome.status in (Status.TRANSCODED, Status.DONE)
            copied += outcome.status is Status.COPIED
            if outcome.note:
                typer.echo(line_for(job.source, outcome), err=outcome.status is Status.FAILED)
        share = "" if written == len(jobs) else f"{written:,} of "
        typer.echo(f"transcoded {share}{counted(len(jobs), 'file')} on {running.place_of(options, cluster)}")
    if written + copied < len(jobs):
        raise typer.Exit(1)


def _choose_targets(sources: list[Path], destination: str) -> list[Path]:
    if names_a_folder(destination) or not Path(destination).suffix:
        suffixes = [_suffix_for(source) or ".jph" for source in sources]
        return [
            Path(destination, source.name if suffix == ".dcm" else source.stem + suffix)
            for source, suffix in zip(sources, suffixes, strict=True)
        ]
    if len(sources) > 1:
        refuse(f"{len(sources)} images do not fit in the one file {destination}; give a folder")
    check_targets(sources, [Path(destination)])
    named, suffix = _MEANINGS.get(Path(destination).suffix.lower()), _suffix_for(sources[0])
    if named and suffix and named != suffix:
        refuse(f"{sources[0]} becomes a {suffix} file, which does not match the name {destination}")
    return [Path(destination)]


def _suffix_for(path: Path) -> str | None:
    try:
        contents = file_type_at(path) if path.is_file() else FileType.UNKNOWN
    except OSError:  # It is reported when its turn comes.
        return None
    return ".dcm" if contents is FileType.DICOM else SUFFIXES.get(contents)
