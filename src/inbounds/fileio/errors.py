"""The error for bad arguments, and the text that reports one file's error."""

import inbounds as ib

FILE_ERRORS = (OSError, MemoryError, ib.Error)
"""The errors that one bad or unreadable file is expected to raise."""


class UsageError(ib.Error, ValueError):
    """The arguments make no sense, or would lose a file. It is raised before any file is written."""


def describe_error(error: BaseException) -> str:
    """Return the cause alone, without the file's name or its index in a batch."""
    if isinstance(error, ib.image.DecodeError):
        return f"{error.kind}: {error.cause}" + ("" if error.offset is None else f" (at byte {error.offset})")
    if isinstance(error, ib.image.EncodeError):
        return error.cause
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory: {error}".removesuffix(": ")
    return str(error) if isinstance(error, FILE_ERRORS) else f"unexpected {type(error).__name__}: {error}"
