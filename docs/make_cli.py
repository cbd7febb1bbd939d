"""Writes cli.md, the command-line reference, from the commands themselves. Run it after changing one."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from inbounds.cli import app

PAGE = Path(__file__).with_name("cli.md")
INTRODUCTION = """\
# Command line

<!-- docs/make_cli.py writes this page from the commands' own help. Edit that, and run `make format`. -->

`python -m inbounds` is the same as `inbounds`. Every command takes `-h` or `--help`, and `inbounds --version`
shows the version. The exit status is 0 on success, 1 if a file or a device failed, and 2 for a bad command
line.

[The tutorial](tutorial.md#the-command-line) has examples. Other pages say
[what `encode` and `decode` keep](encoding.md#metadata-in-encode-and-decode), and
[what `transcode` does with each file](archives.md).
"""
_CODE = re.compile(r"(?<![\w.])(--[a-z-]+|INBOUNDS_\w+|inbounds\.[\w.]*\w|\.[a-z]\w+)")


def reference() -> str:
    return "\n".join([INTRODUCTION, *_sections("inbounds", typer.main.get_command(app))])


def _sections(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for subcommand in command.commands.values():
            yield from _sections(f"{name} {subcommand.name}", subcommand)
        return
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = [name, *["[OPTIONS]"] * (len(arguments) < len(command.params)), *map(_syntax, arguments)]
    yield f"## {name}\n\n```console\n$ {' '.join(usage)}\n```\n"
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        yield textwrap.fill(_markdown(paragraph), 120, break_on_hyphens=False) + "\n"
    tables: dict[str, str] = {}
    for parameter in command.params:
        heading = f"{parameter.rich_help_panel} option" if parameter.rich_help_panel else "argument or option"
        syntax = _syntax(parameter).replace("|", "\\|")
        tables.setdefault(heading, f"| {heading} | |\n|---|---|\n")
        tables[heading] += f"| `{syntax}` | {_description(parameter)} |\n"
    yield from tables.values()


def _syntax(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar + "..." * (parameter.nargs == -1))
    names = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar}"


def _description(parameter: Any) -> str:
    is_required = parameter.required and parameter.param_type_name == "option"
    default = (
        f" The default is `{parameter.default}`."
        if parameter.default and parameter.default is not True
        else ""
    )
    return _markdown(parameter.help) + (" It is required." if is_required else default)


def _markdown(text: str) -> str:
    return _CODE.sub(r"`\1`", " ".join(text.split()))


if __name__ == "__main__":
    PAGE.write_text(reference())
