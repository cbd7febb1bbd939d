"""Decides which failures are transient, repeats those requests, and words the errors without secrets."""

import asyncio
import contextlib
import errno
import os
import random
import socket
import ssl
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from http import HTTPStatus
from typing import TypeVar

from inbounds.batching.errors import printable
from inbounds.image.core.extras import MissingExtraError
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.urls import StorageOptions, is_url, redact, scrub

T = TypeVar("T")

MAX_REQUESTS = 96
"""The requests that one server gets at once. aiohttp opens up to 100 connections."""
ATTEMPTS, FIRST_PAUSE, MAX_PAUSE = 7, 0.1, 30.0
"""Each pause, in seconds, is about twice the one before, unless the server asks for a longer one."""
RETRY_SECONDS = 60.0
"""No attempt starts later than this after the first failure."""
SILENCE_SECONDS = 30.0
"""How long an HTTP server may send nothing."""

_SLOWEST_RATE = 1 << 13  # In bytes a second, for each of the requests that share a slow link.
_MIN_REQUESTS, _THROTTLE_SECONDS = 2, 5.0
_BUSY_STATUSES = 429, 503
_TRANSIENT_STATUSES = 408, 425, 500, 502, 504, *_BUSY_STATUSES, *range(520, 525)
_STATUS_ERRNOS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_STATUS_ERRNOS |= {400: errno.EINVAL, 405: errno.ENOTSUP, 501: errno.ENOTSUP}
_STATUS_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_TRANSIENT_ERRNOS = errno.EAGAIN, errno.EBUSY, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH
_TRANSIENT_CLASSES = {"TimeoutError", "ConnectionError", "ClientConnectionError", "ClientPayloadError"}
"""Classes go by name, since aiohttp need not be installed, and botocore and requests have their own."""
_FINAL_CLASSES = {"ClientSSLError", "ServerFingerprintMismatch", "SSLError"}
_CLASS_ERRNOS = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    TimeoutError: errno.ETIMEDOUT,
}
_throttles = weakref.WeakValueDictionary[Hashable, "Throttle"]()
_jitter = random.SystemRandom()  # It leaves alone the generator that the user has seeded.


class StatusError(Exception):
    """A reply has an HTTP status that gives no data. `pause` is the seconds that the server asks for."""

    def __init__(self, status: int, pause: float = 0) -> None:
        self.status, self.pause = status, pause


class ReplyError(OSError):
    """A reply is wrong. The message is this package's own, so it holds no secret."""

    def __init__(self, message: str, is_transient: bool = False) -> None:
        super().__init__(errno.EIO, message)
        self.is_transient = is_transient


def time_allowed(size: int) -> float:
    """Return the seconds in which a request for so many bytes must end, however steadily they trickle."""
    return 2 * SILENCE_SECONDS + size / _SLOWEST_RATE


def _status_of(error: BaseException) -> int | None:
    """aiohttp's errors have a `status`, gcsfs's a `code` and Azure's a `status_code`."""
    status = next(
        (getattr(error, name) for name in ("status", "status_code", "code") if hasattr(error, name)), 0
    )
    is_made_up = status == 400 and error.__cause__  # aiohttp gives this to a reply that it cannot parse.
    return status if isinstance(status, int) and 200 < status < 600 and not is_made_up else None


def is_transient(error: BaseException) -> bool:
    """Return whether the same request may succeed a moment later."""
    if isinstance(error, ReplyError):
        return error.is_transient
    if is_url(getattr(error, "filename", None)):  # This is the error of an archive, after its own attempts.
        return False
    if status := _status_of(error):
        return status in _TRANSIENT_STATUSES
    cause = getattr(error, "os_error", error)
    if isinstance(cause, socket.gaierror):
        return cause.errno == socket.EAI_AGAIN
    classes = {each.__name__ for each in type(error).__mro__}
    if classes & _FINAL_CLASSES:
        return isinstance(cause, ssl.SSLEOFError)
    return bool(classes & _TRANSIENT_CLASSES) or getattr(error, "errno", None) in _TRANSIENT_ERRNOS


def public_error(error: Exception, url: str, options: StorageOptions = None, attempts: int = 1) -> Exception:
    """Return a new error that says what a library's error says, but holds no secret and no other error.

    Raise it outside the `except` block, or Python would attach the original as its context.
    """
    name = redact(str(url))
    if isinstance(error, FileChangedError):
        return FileChangedError(name)
    if isinstance(error, MemoryError):
        return MemoryError(f"there is no memory to read {name}")
    text = printable(scrub(getattr(error, "strerror", None) or str(error), url, options))[:300]
    if isinstance(error, ImportError):
        return MissingExtraError(f"reading {name} needs another package: {text}")
    code = getattr(error, "errno", None)
    if not isinstance(code, int) or isinstance(getattr(error, "os_error", error), ssl.SSLError):
        code = next((code for kind, code in _CLASS_ERRNOS.items() if isinstance(error, kind)), errno.EIO)
    if status := _status_of(error):
        code = _STATUS_ERRNOS.get(status, errno.EIO)
        text = f"The server replied {status} {_STATUS_PHRASES.get(status, '')}".rstrip()
    elif isinstance(error, ReplyError):
        text = str(error.strerror)
    elif code == errno.ENOENT or not text:
        text = os.strerror(code) if isinstance(error, OSError) else type(error).__name__
    elif not isinstance(error, OSError):
        text = f"{type(error).__name__}: {text}"
    return OSError(code, text + f", in the last of {attempts} attempts" * (attempts > 1), name)


def _underlying(error: Exception) -> Exception:
    """fsspec's HTTP file system reports every failure as a missing file, with the real one as the cause."""
    cause = error.__cause__
    if isinstance(error, FileNotFoundError) and isinstance(cause, Exception):
        return (
            cause
            if isinstance(cause, TimeoutError) or type(cause).__module__.startswith("aiohttp.")
            else error
        )
    return error


async def retry(request: Callable[[], Awaitable[T]], url: str, options: StorageOptions = None) -> T:
    """Await `request()`, and again after a transient failure. An error is that of `public_error`."""
    attempts, deadline = 0, float("inf")
    while True:
        try:
            return await request()
        except Exception as raised:
            error = _underlying(raised)
            attempts, deadline = attempts + 1, min(deadline, time.monotonic() + RETRY_SECONDS)
            pause = FIRST_PAUSE * 2 ** (attempts - 1) * _jitter.uniform(0.5, 1)
            pause = min(max(pause, error.pause if isinstance(error, StatusError) else 0), MAX_PAUSE)
            if attempts >= ATTEMPTS or time.monotonic() + pause > deadline or not is_transient(error):
                failure = public_error(error, url, options, attempts)
                break
        await asyncio.sleep(pause)
    raise failure


class Throttle:
    """Bounds the requests that a server has at once. Each reply that says it is busy lowers the bound."""

    def __init__(self, most: int) -> None:
        self._slots, self._most = asyncio.Semaphore(most), most

    @classmethod
    def of(cls, server: Hashable, most: int = MAX_REQUESTS) -> "Throttle":
        key = asyncio.get_running_loop(), server
        return _throttles.get(key) or _throttles.setdefault(key, cls(most))

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        await self._slots.acquire()
        is_withheld = False
        try:
            yield
        except Exception as error:
            is_withheld = self._most > _MIN_REQUESTS and _status_of(error) in _BUSY_STATUSES
            raise
        finally:
            if is_withheld:
                self._most -= 1
                asyncio.get_running_loop().call_later(_THROTTLE_SECONDS, self._restore)
            else:
                self._slots.release()

    def _restore(self) -> None:
        self._most += 1
        self._slots.release()
