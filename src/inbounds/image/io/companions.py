"""Finds the files that belong with an image, in its own folder, archive or store."""

import errno
import os
from urllib.parse import quote

from inbounds.image.io.source import ByteSource, PathSource, open_source
from inbounds.image.io.urls import Url, is_http, split_url

_ABSENT = errno.ENOENT, errno.EISDIR, errno.EACCES, errno.EINVAL
"""Servers also answer 403 or 400 for a missing file, and for one that a signature does not cover."""
_COMPARED_BYTES = 1 << 10


def with_suffix(source: ByteSource, suffix: str) -> ByteSource | None:
    """The file whose name is this one's and a suffix, if there is one."""
    if not isinstance(source.path, Url):
        return _open_path(source.path + suffix) if source.path else None
    own, rest = split_url(source.path)
    found = _open_url(Url(own + suffix + rest, source.path.storage))
    # A server that chooses the file by the query gives the image under any name.
    is_echo = found and found.size == source.size and _head(found) == _head(source)
    return None if is_echo else found


def beside(source: ByteSource, name: str) -> ByteSource | None:
    """The file of this name, if there is one. The name comes from a file, so it may not leave the folder."""
    if not source.path or name in ("", ".", "..") or any(each in name for each in "/\\:\0"):
        return None
    if not isinstance(source.path, Url):
        return _open_path(os.path.join(os.path.dirname(source.path), name))
    own, rest = split_url(source.path)
    path = f"{own.rpartition('/')[0]}/{quote(name) if is_http(own) else name}"
    return _open_url(Url(path + rest, source.path.storage))


def world_file_names(name: str) -> list[str]:
    """The names that an image's world file may have. For "a.tif" they end in .tfw, .tifw and .wld."""
    stem, suffix = os.path.splitext(name)
    endings = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld") if suffix else (".wld",)
    return [stem + each for ending in endings for each in (ending.lower(), ending.upper())]


def _head(source: ByteSource) -> bytes:
    return source.read(0, _COMPARED_BYTES)


def _open_path(path: str) -> ByteSource | None:
    """The result holds no descriptor, so it needs no closing."""
    return PathSource(path) if os.path.isfile(path) else None


def _open_url(url: Url) -> ByteSource | None:
    try:
        return open_source(url)
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
        return None
