"""The results of a batch, as views of its chunks' buffers."""

from typing import Any

import inbounds as ib
from inbounds.batching.error_codes import kind_and_cause
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.batching.results import LazyResults
from inbounds.compression.error_codes import StreamError


class Decompressed(LazyResults):
    """An array of `uint8` or a DecodeError for each stream."""

    _noun = "decompressed streams"

    def __init__(
        self,
        outcomes: ib.Array,
        buffers: list[ib.Array],
        locations: ib.Array,
        sizes: ib.Array | None,
        limits: Limits,
    ) -> None:
        """A row of `locations` has the number of a stream's buffer, and an offset in it."""
        self._outcomes, self._buffers, self._locations = outcomes, buffers, locations
        self._sizes, self._limits = sizes, limits

    def __len__(self) -> int:
        return len(self._outcomes)

    def _result(self, index: int) -> Any:
        size, error_code, offset = self._outcomes[index].item()
        if not error_code:
            buffer, start = self._locations[index].tolist()
            return self._buffers[buffer][start : start + size]
        kind, cause = kind_and_cause(error_code, self._limits)
        if error_code == StreamError.TOO_LONG and self._sizes is not None:
            cause = (
                f"the stream decompresses to more bytes than `sizes` allows, which is {self._sizes[index]:,}"
            )
        return DecodeError(kind, cause, offset, None, index, noun="stream")
