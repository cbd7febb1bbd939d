"""The `inbounds` command, with a module for each subcommand. It only parses arguments and prints results."""

from typing import Annotated

import typer

import inbounds as ib
from inbounds.batching.errors import printable
from inbounds.cli import cache, decode, doctor, encode, info, transcode
from inbounds.cli.messages import print_error
from inbounds.cli.usage import Command, Group
from inbounds.fileio.errors import UsageError

app = typer.Typer(
    cls=Group,
    help="Image codecs on the GPU or the CPU, with kernels that cannot go out of bounds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=Command)(decode.decode)
app.command(cls=Command)(encode.encode)
app.command(cls=Command)(transcode.transcode)
app.command(cls=Command)(info.info)
app.command(cls=Command)(doctor.doctor)
app.add_typer(cache.app, name="cache")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"inbounds {ib.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Declare the options that come before a subcommand. Their callbacks do the work."""


def main(args: list[str] | None = None) -> None:
    """Run the command. Exit with 0 on success, 1 if a file or a device failed, and 2 for bad arguments."""
    try:
        ib.settings.verify()
        app(args, prog_name="inbounds")
    except UsageError as error:
        typer.echo(f"error: {printable(error)}", err=True)
        raise SystemExit(2) from None
    except ib.Error as error:
        print_error(error)
        raise SystemExit(1) from None
