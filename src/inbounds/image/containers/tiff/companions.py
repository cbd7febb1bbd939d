"""Finds the files that belong with a TIFF file, in its own folder."""

import os
from urllib.parse import quote

from inbounds.image.io.source import ByteSource, PathSource, open_source
from inbounds.image.io.urls import Url


def with_suffix(source: ByteSource, suffix: str) -> ByteSource | None:
    """The file whose name is this one's and a suffix, if there is one."""
    return _open(source, source.path + suffix) if source.path else None


def beside(source: ByteSource, name: str) -> ByteSource | None:
    """The file of this name, if there is one. The name comes from a file, so it may not leave the folder."""
    if not source.path or name in ("", ".", "..") or any(each in name for each in "/\\:\0"):
        return None
    if not source.is_remote:
        return _open(source, os.path.join(os.path.dirname(source.path), name))
    is_http = source.path.lower().startswith("http")
    return _open(source, f"{source.path.rpartition('/')[0]}/{quote(name) if is_http else name}")


def _open(source: ByteSource, path: str) -> ByteSource | None:
    """The result holds no descriptor, so it needs no closing."""
    if not isinstance(source.path, Url):
        return PathSource(path) if os.path.isfile(path) else None
    if any(each in source.path for each in ("?", "#", "::")):  # A signature holds for one file alone.
        return None
    try:
        return open_source(Url(path, source.path.storage))
    except (FileNotFoundError, IsADirectoryError, PermissionError):  # S3 answers 403 for a missing file.
        return None
