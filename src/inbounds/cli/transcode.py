"""The `inbounds transcode` command."""

import functools
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from inbounds import archive
from inbounds.archive import Progress, Status, Summary, UsageError
from inbounds.archive.flags import with_flags
from inbounds.cli.devices import DeviceOption
from inbounds.cli.messages import files_out_of, plural
from inbounds.cli.progress import ProgressDisplay, format_result


def transcode(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="SRC", readable=False, help="A folder, or JPEG 2000, JPEG, JPEG-LS or DICOM files."
        ),
    ],
    destination: Annotated[str, typer.Argument(metavar="DST", help="A folder, or the name of one output.")],
    device: DeviceOption = "auto",
    step: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="Make JPEG and JPEG-LS files lossy, quantising by this fraction of the range."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace outputs that exist, and remove stale ones.")
    ] = False,
    verify: Annotated[
        bool,
        typer.Option(
            "--verify/--no-verify",
            help="Compare each output's samples and metadata with its source's. It is on by default.",
            show_default=False,
        ),
    ] = True,
    slides: Annotated[
        bool, typer.Option("--slides", help="Convert DICOM slides too, which OpenSlide then cannot read.")
    ] = False,
    decompress: Annotated[
        bool, typer.Option("--decompress", help="Convert DICOM files to uncompressed DICOM instead.")
    ] = False,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="Leave out the files and folders that match. It may be repeated."
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Write nothing: count the files, and estimate the outputs' size."),
    ] = False,
    log: Annotated[
        str | None, typer.Option(metavar="FILE", help="Keep a line of JSON for each file in this log.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")
    ] = None,
) -> None:
    """Convert JPEG 2000, JPEG, JPEG-LS and DICOM files to HTJ2K with the same pixels and metadata.

    A folder is converted with everything under it. Files of other kinds, and those that would lose something,
    are copied and listed. The same command resumes a run that was cut short. Files that are named one by one
    do not resume. PNG and TIFF files are not transcoded: inbounds encode converts them.

    A bare codestream gets the extension .j2c, a DICOM file keeps its name, and any other image gets .jph. The
    option --step never applies to JPEG 2000 or DICOM files. A file that fails is reported, the others are
    still written, and the exit status is 1.
    """
    run = functools.partial(
        _run,
        sources,
        destination,
        device=device,
        step=step,
        force=force,
        verify=verify,
        slides=slides,
        decompress=decompress,
        exclude=exclude or (),
        dry_run=dry_run,
        log=log,
        scheduler=scheduler,
    )
    is_tree = len(sources) == 1 and os.path.isdir(sources[0])
    if is_tree:
        with ProgressDisplay() as display:
            summary = run(progress=display.update)
    else:
        summary = run(progress=_print_message)
    is_verified = verify and step is None and summary.with_status(Status.TRANSCODED)
    verb = "transcoded and verified" if is_verified else "transcoded"
    if dry_run:
        typer.echo(_tree_summary(summary, "would transcode", "to about"))
        typer.echo(
            f"dry run: nothing was written; the new files need about {decimal(_space_needed(summary))}"
        )
    elif is_tree:
        typer.echo(_tree_summary(summary, verb, "to"))
    else:
        done = len(summary.with_status(Status.TRANSCODED) + summary.with_status(Status.ALREADY_DONE))
        wanted = len(summary.results) - len(summary.with_status(Status.EXCLUDED))
        typer.echo(f"{verb} {files_out_of(done, wanted)} on {_where(summary)}")
    if exclude and not summary.with_status(Status.EXCLUDED):
        typer.echo("note: nothing was excluded; a pattern with a slash starts inside SRC", err=True)
    if not summary.ok:
        raise typer.Exit(1)


def _run(sources: list[Path], destination: str, **options: Any) -> Summary:
    try:
        return archive.transcode(sources, destination, **options)
    except UsageError as error:
        raise UsageError(with_flags(str(error))) from None


def _print_message(progress: Progress) -> None:
    if progress.result and progress.result.message:
        typer.echo(format_result(progress.result), err=progress.result.status is Status.FAILED)


def _tree_summary(summary: Summary, verb: str, preposition: str) -> str:
    transcoded = summary.with_status(Status.TRANSCODED)
    text = f"{verb} {plural(len(transcoded), 'file')} on {_where(summary)}"
    if transcoded:
        text += f", from {decimal(sum(result.source_bytes for result in transcoded))}"
        text += f" {preposition} {decimal(sum(result.output_bytes for result in transcoded))}"
    others = {each: len(summary.with_status(each)) for each in Status if each is not Status.TRANSCODED}
    return "; ".join([text, *(f"{count:,} {status.value}" for status, count in others.items() if count)])


def _space_needed(summary: Summary) -> int:
    new = summary.with_status(Status.TRANSCODED) + summary.with_status(Status.COPIED)
    return sum(result.output_bytes for result in new)


def _where(summary: Summary) -> str:
    return summary.device if summary.workers is None else plural(summary.workers, "worker")
