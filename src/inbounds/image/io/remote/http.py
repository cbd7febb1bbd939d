"""Files on HTTP servers.

fsspec's HTTP file system supplies the session and the options. Its own reads show neither the status nor the
headers of a reply, so they would take the start of the file for a range, and miss a change.
"""

import asyncio
import contextlib
import email.utils
import errno
import html
import os
import re
import time
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any

import aiohttp
from fsspec import filesystem
from fsspec.utils import tokenize
from yarl import URL

from inbounds.image.io.files import FileChangedError
from inbounds.image.io.remote import retries
from inbounds.image.io.remote.event_loop import gather, network
from inbounds.image.io.remote.file import MAX_COPY_BYTES, LocalCopy, RemoteFile
from inbounds.image.io.remote.redirects import is_escaped, request_options, session_options
from inbounds.image.io.remote.retries import ReplyError, StatusError, Throttle
from inbounds.image.io.urls import Url

_CONTENT_RANGE = re.compile(r"(?:bytes[ =]*)?(\d{1,18})-(\d{1,18})/(\d{1,18})")
_ENCODINGS = "gzip", "deflate", "br", "zstd"  # Stores also send back whatever an uploader put in that header.
_LINK = re.compile(r"""<a\s[^<>]*?\bhref\s*=\s*(?:"([^"<]*)"|'([^'<]*)')""", re.IGNORECASE)
_READ_BUFFER_BYTES = 1 << 20
_MAX_INDEX_BYTES, _MAX_INDEX_PAGES, _MAX_INDEX_DEPTH = 64 << 20, 1 << 16, 32


class HttpFile(RemoteFile):
    """Every request is a GET, since a signed URL allows one method, and every reply shows the version."""

    def __init__(self, url: Url) -> None:
        super().__init__(url)
        self._validators: tuple[str | None, str | None] = None, None
        self._options = dict(url.storage.options)
        for scheme in ("http", "https"):  # A chained URL has options for each scheme.
            self._options |= self._options.pop(scheme, {})

    async def open(self, head_bytes: int) -> None:
        await self._retry(partial(self._open, head_bytes))

    async def _open(self, head_bytes: int) -> None:
        async with self._get(range(head_bytes)) as reply:
            # A server may redirect to a page with another name, such as that for logging in.
            is_renamed = reply.url.path.rstrip("/") != self._address().path.rstrip("/")
            if reply.url.path.endswith("/") and reply.content_type == "text/html" and not is_renamed:
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            if _is_whole(reply):
                return await self._download(reply)
            if found := _range_of(reply, 0):
                head = bytearray(min(found[0], head_bytes))
                await _receive(reply, memoryview(head))
                self.head = bytes(head)
                return self._set_version(reply, found[1])
        async with self._get() as reply:  # The file is empty, encoded or of unknown size.
            await self._download(reply)

    async def read_into(self, buffer: memoryview, offset: int) -> None:
        while len(buffer):  # A server may give less than was asked for, and say so.
            count = await self._retry(partial(self._read_some, buffer, offset))
            buffer, offset = buffer[count:], offset + count

    async def _read_some(self, buffer: memoryview, offset: int) -> int:
        if len(self.head) < self.size:
            async with self._get(range(offset, offset + len(buffer))) as reply:
                if found := _range_of(reply, offset):
                    self._check_version(reply, found[1])
                    await _receive(reply, buffer := buffer[: found[0]])
                    return len(buffer)
                if reply.status == 416:
                    raise FileChangedError(self.name)
            await self._download_once()
        buffer[:] = self.head[offset : offset + len(buffer)]
        return len(buffer)

    async def _download_once(self) -> None:
        """Fetch the whole file from a server that has stopped giving ranges, for all the waiting reads."""
        async with Throttle.of(self, 1).slot():
            if len(self.head) < self.size:
                async with self._get() as reply:
                    await self._download(reply)

    async def _download(self, reply: aiohttp.ClientResponse) -> None:
        size = None if _is_encoded(reply) else reply.content_length
        with contextlib.closing(LocalCopy("The server does not give ranges of this file", size)) as copy:
            async with asyncio.timeout(retries.time_allowed(size or MAX_COPY_BYTES)):
                async for chunk in reply.content.iter_any():
                    copy.add(chunk)
            contents = copy.contents()
        if self.size < 0:
            self._set_version(reply, len(contents))
        self._check_version(reply, len(contents))
        self.head = contents

    def _set_version(self, reply: aiohttp.ClientResponse, size: int) -> None:
        self.size, self._validators = size, _validators_of(reply)
        self.version = size, next(filter(None, self._validators), None)

    def _check_version(self, reply: aiohttp.ClientResponse, size: int) -> None:
        """Compare the size, and the entity tag or else the time of the last change."""
        pairs = zip(self._validators, _validators_of(reply), strict=True)
        if size != self.size or next((old != new for old, new in pairs if old and new), False):
            raise FileChangedError(self.name)

    def _address(self) -> URL:
        return URL(str(self.url), encoded=is_escaped(self.url, self._options))

    @contextlib.asynccontextmanager
    async def _get(
        self, part: range | None = None, address: URL | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Lend the reply for a range as it is stored, or for the whole file without its content encoding."""
        (session, given), address = await _session(self._options), address or self._address()
        headers = {**given.get("headers", {}), "Accept-Encoding": "identity"}
        if part:
            headers["Range"] = f"bytes={part.start}-{part.stop - 1}"
        own = {"headers": headers, "auto_decompress": not part, "raise_for_status": False}
        own |= request_options(address, self._options)
        if "timeout" not in self._options.get("client_kwargs", {}):
            silence = retries.SILENCE_SECONDS
            given = {"timeout": aiohttp.ClientTimeout(sock_connect=silence, sock_read=silence), **given}
        async with (
            Throttle.of((address.host, address.port)).slot(),
            session.get(address, **{"read_bufsize": _READ_BUFFER_BYTES, **given, **own}) as reply,
        ):
            if reply.status not in ((200, 206, 416) if part else (200,)):
                raise StatusError(reply.status, _retry_after(reply.headers))
            yield reply

    async def list_files(self, is_recursive: bool) -> list[str]:
        """Follow the links of index pages that lead further down. Each file gets the folder's query."""
        root = self._address()
        folders, files, pages = [root.with_path(root.raw_path.rstrip("/") + "/", encoded=True)], [], 0
        query = f"?{root.raw_query_string}" * bool(root.raw_query_string)
        for _ in range(_MAX_INDEX_DEPTH):
            if (pages := pages + len(folders)) > _MAX_INDEX_PAGES:
                break
            found = await gather(self._retry(partial(self._links, each, query)) for each in folders)
            links = [link for each in found for link in each]
            files += [f"{link}{query}" for link in links if not link.raw_path.endswith("/")]
            if not (folders := [link for link in links if link.raw_path.endswith("/") and is_recursive]):
                return files
        raise OSError(errno.ELOOP, "The folder has too many subfolders; its links may loop", self.name)

    async def _links(self, folder: URL, query: str) -> list[URL]:
        page = bytearray()
        async with self._get(address=URL(f"{folder}{query}", encoded=True)) as reply:
            async with asyncio.timeout(retries.time_allowed(_MAX_INDEX_BYTES)):
                async for chunk in reply.content.iter_any():
                    page += chunk
                    if len(page) > _MAX_INDEX_BYTES:
                        raise ReplyError(f"The folder's index has more than {_MAX_INDEX_BYTES:,} bytes")
            base, names = reply.url, set()
        for link in _LINK.findall(page.decode(errors="replace")):
            with contextlib.suppress(ValueError):  # A link that is no URL leads to no file.
                target = base.join(URL(html.unescape("".join(link))))
                if target.host == base.host and target.raw_path.startswith(base.raw_path):
                    names.add(target.raw_path.removeprefix(base.raw_path))
        visible = (name for name in sorted(names) if re.fullmatch(r"[^./][^/]*/?", name))
        return [URL(f"{folder}{name}", encoded=True) for name in visible]


def chained_options(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with which fsspec, when it reads a URL for a cache, sends what `HttpFile` would."""
    return (
        session_options(options) | request_options(URL(url), options) | {"encoded": is_escaped(url, options)}
    )


async def _session(options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return this process's session for some options, and the arguments that they give each request."""
    sessions, key = network().sessions, tokenize(options)
    if key not in sessions:
        async with Throttle.of(key, 1).slot():
            if key not in sessions:
                own = session_options(options) | {"asynchronous": True, "skip_instance_cache": True}
                system = filesystem("http", **own)
                sessions[key] = await system.set_session(), system.kwargs
    return sessions[key]


def _is_encoded(reply: aiohttp.ClientResponse) -> bool:
    return reply.headers.get("Content-Encoding", "").lower() in _ENCODINGS


def _is_whole(reply: aiohttp.ClientResponse) -> bool:
    return reply.status == 200 and "Content-Range" not in reply.headers and not _is_encoded(reply)


def _range_of(reply: aiohttp.ClientResponse, offset: int) -> tuple[int, int] | None:
    """Return the length of a reply's range and the size of the file, if it has a usable range."""
    found = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    if not found or reply.status == 416 or _is_encoded(reply):
        return None
    first, last, size = map(int, found.groups())
    if first != offset or last < first:
        raise ReplyError(f"The server sent bytes {first:,} to {last:,} for a range from byte {offset:,}")
    count = min(last + 1, size) - first
    if count <= 0 or (reply.content_length or 0) > last + 1 - first:
        return None  # The body is not the range that the header names.
    return count, size


async def _receive(reply: aiohttp.ClientResponse, buffer: memoryview) -> None:
    done = 0
    async with asyncio.timeout(retries.time_allowed(len(buffer))):
        while done < len(buffer):
            if not (chunk := await reply.content.read(len(buffer) - done)):
                raise ReplyError(f"The reply ended after {done:,} of {len(buffer):,} bytes", True)
            buffer[done : done + len(chunk)] = chunk
            done += len(chunk)


def _validators_of(reply: aiohttp.ClientResponse) -> tuple[str | None, str | None]:
    return reply.headers.get("ETag", "").removeprefix("W/").strip('"'), reply.headers.get("Last-Modified")


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header is a number of seconds or a date."""
    if (value := headers.get("Retry-After", "0")).isdecimal():
        return float(value)
    date = email.utils.parsedate_tz(value)
    return email.utils.mktime_tz(date) - time.time() if date else 0
