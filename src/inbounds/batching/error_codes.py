"""Error codes: kernels report a number for a bad input, and the host turns it into a `DecodeError`."""

import enum
import zlib
from typing import Self

from inbounds.batching.errors import Kind
from inbounds.batching.limits import Limits

_MESSAGES: dict[int, tuple[Kind, str]] = {}


class ErrorCode(enum.IntEnum):
    """The base of each codec's table of errors, whose members are written as `NAME = kind, cause`.

    In braces, a cause may name a field of `Limits`, or `formats`, which lists the registered codecs.

    A member's number is a checksum of its message. So codecs need not agree on numbers, and compiled kernels
    stay valid in whatever order codecs are imported. The number is positive and fits an `i32`, and 0 means
    that there is no error.
    """

    kind: Kind
    cause: str

    def __new__(cls, kind: Kind, cause: str) -> Self:
        number = zlib.crc32(f"{kind}: {cause}".encode()) >> 2 | 1 << 30
        if _MESSAGES.setdefault(number, (kind, cause)) != (kind, cause):
            raise ValueError(f"{cause!r} has the checksum of {_MESSAGES[number][1]!r}; reword one of them")
        member = int.__new__(cls, number)
        member._value_, member.kind, member.cause = number, kind, cause
        return member


def kind_and_cause(code: int, limits: Limits, **fields: str) -> tuple[Kind, str]:
    """Return what a code stands for, with the braces of its cause filled in."""
    kind, cause = _MESSAGES[code]
    return kind, cause.format(**vars(limits), **fields)
