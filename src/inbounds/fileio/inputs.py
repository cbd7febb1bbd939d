"""Reads the inputs of a command: files, URLs, and pipes without blocking for ever."""

import errno
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

from inbounds.batching.lazy_import import load
from inbounds.fileio.errors import UsageError
from inbounds.image.io.files import read_file
from inbounds.image.io.source import ByteSource
from inbounds.image.io.urls import Url, as_urls, redact, resembles_url

Location: TypeAlias = Path | Url


def as_locations(arguments: list[str]) -> list[Location]:
    return [each if isinstance(each, Url) else Path(each) for each in as_urls(arguments)]


def name_of(location: Path | str) -> str:
    """Return the text by which messages name a file. That of a URL has no secret."""
    return redact(str(location))


def refuse_urls(paths: Iterable[Path | str]) -> None:
    """Raise UsageError for a URL among what must be local paths, before any message can show its secrets."""
    for path in map(str, paths):
        if resembles_url(path) and not os.path.lexists(path.partition(":/")[0] + ":"):
            raise UsageError(f"{name_of(path)} is a URL, but only a local path can be given here")


def open_urls(locations: Iterable[Location], wants_whole: bool) -> Callable[[Url], ByteSource]:
    """Open all the URLs at once. Return a function that gives the source of one, or raises its error."""
    urls = list(dict.fromkeys(each for each in locations if isinstance(each, Url)))
    files: Any = urls and load(".io.remote.batch:RemoteFiles")(urls, wants_whole, is_tolerant=True)
    rows = {url: row for row, url in enumerate(urls)}
    return lambda url: files.source(rows[url])


def read_input(path: Path) -> bytes:
    """Return the bytes of a regular file, or of a pipe that has a writer, such as /dev/stdin."""
    if not path.is_fifo():
        return read_file(path)
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        if data := file.read():
            return data
    raise OSError(errno.EINVAL, "Not a regular file, but a pipe to which nothing is written", str(path))
