"""Finds the text that a function was compiled from: a file, a notebook cell, a REPL's input or `-c`."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import sys
from types import CodeType, FunctionType


def source_lines(function: FunctionType) -> list[str]:
    """Returns all the lines of the text that defines a function, or none if Python has not kept it."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    if code.co_filename == "<string>":
        # Both `-c` and `exec` use this name, so the command counts only if it gives this very code.
        commands = (text for word in sys.orig_argv for text in (word, word.removeprefix("-c")))
        found = (text for text in commands if ("def" in text or "lambda" in text) and _defines(text, code))
        if command := next(found, None):
            return [f"{line}\n" for line in command.split("\n")]
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines and code.co_filename.startswith("<"):
        with contextlib.suppress(OSError):
            lines = inspect.findsource(function)[0]  # From 3.13, Python keeps the REPL's input.
    is_another_text = code.co_filename == "<string>" and not _defines("".join(lines), code)
    return [] if is_another_text else lines


def _defines(text: str, code: CodeType) -> bool:
    try:
        return _contains(compile(text, code.co_filename, "exec", dont_inherit=True), code)
    except (SyntaxError, ValueError):
        return False


def _contains(outer: CodeType, code: CodeType) -> bool:
    return outer == code or any(_contains(each, code) for each in outer.co_consts if type(each) is CodeType)
