"""The results of a batch, as views of its chunks' buffers."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.error_codes import kind_and_cause
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.batching.results import LazyResults
from inbounds.compression.chunk import Outcome


class Decompressed(LazyResults):
    noun = "decompressed streams"

    def __init__(self, count: int, limits: Limits) -> None:
        self.outcomes, self._limits = np.zeros(count, Outcome.dtype), limits
        self._buffers: list[ib.Array] = []
        self._locations = np.zeros((count, 2), np.int64)  # A buffer, and an offset in it.

    def add(self, members: ib.Array, buffer: ib.Array, starts: ib.Array) -> None:
        self._locations[members, 0], self._locations[members, 1] = len(self._buffers), starts
        self._buffers.append(buffer)

    def __len__(self) -> int:
        return len(self.outcomes)

    def result(self, index: int) -> Any:
        size, error_code, offset = self.outcomes[index].item()
        if error_code:
            return DecodeError(*kind_and_cause(error_code, self._limits), offset, None, index)
        buffer, start = self._locations[index].tolist()
        return self._buffers[buffer][start : start + size]

    def raise_first_error(self) -> None:
        if (failed := self.outcomes["error_code"].nonzero()[0]).size:
            raise self.result(int(failed[0]))
