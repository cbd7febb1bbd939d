"""The exceptions for a file that cannot be decoded and an image that cannot be encoded."""

from typing import Any, Literal

import inbounds as ib

Kind = Literal["damaged", "truncated", "unsupported", "request"]


def printable(text: object) -> str:
    """Escape what a terminal would obey or could not show. A file's name need not even be valid Unicode."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


class DecodeError(ib.Error, ValueError):
    """A file cannot be decoded.

    `kind` says whether it is "damaged", "truncated" or "unsupported", or whether the "request" does not fit
    it; `cause` says what was found, and `offset` at which byte, or is None if no byte is to blame. `filename`
    is its path, if it has one, and `index` its place in a batch, whose items the message calls by `noun`.
    """

    __module__ = "inbounds.image"

    def __init__(
        self,
        kind: Kind,
        cause: str,
        offset: int | None,
        filename: str | None = None,
        index: int | None = None,
        *,
        noun: str = "file",
    ) -> None:
        names = ([] if index is None else [f"{noun} {index} of the batch"]) + ([filename] if filename else [])
        place = "" if offset is None else f" (at byte {offset})"
        super().__init__(": ".join([*map(printable, names), kind, cause + place]))
        self.kind, self.cause, self.offset = kind, cause, offset
        self.filename, self.index = filename, index

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**self.__dict__, "args": self.args}  # The message has the noun.
        return type(self), (self.kind, self.cause, self.offset, self.filename, self.index), state


class EncodeError(ib.Error, ValueError):
    """An image cannot be encoded as was asked. `cause` says why, and `index` is its place in a batch."""

    __module__ = "inbounds.image"

    def __init__(self, cause: str, index: int | None = None) -> None:
        super().__init__(cause if index is None else f"image {index} of the batch: {cause}")
        self.cause, self.index = cause, index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.index), self.__dict__
