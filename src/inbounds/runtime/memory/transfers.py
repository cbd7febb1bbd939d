"""A copy as a step of a graph."""

from __future__ import annotations

import numpy as np

from inbounds.runtime.backends.cuda.graphs import CopyNode
from inbounds.runtime.backends.cuda.queue import Queue
from inbounds.runtime.memory.buffers import Buffer


class Copy:
    """On a GPU both sides are contiguous, and one on the host is pinned."""

    name = "copy"

    def __init__(self, to: Buffer, of: Buffer) -> None:
        self.to, self.of, self.device = to, of, to.device or of.device
        self.uses, self.is_empty = [(of, False), (to, True)], 0 in to.shape
        self.written_tensors = [] if to.tensor is None else [to.tensor]

    def record(self) -> None:
        """It has nothing to prepare."""

    def run(self) -> None:
        np.copyto(self.to.host_array(), self.of.host_array().view(self.to.dtype))

    def node(self, _: int) -> CopyNode:
        return CopyNode(
            self.to.address, self.of.address, self.to.nbytes, not self.to.device, not self.of.device
        )

    def enqueue(self, queue: Queue, _: int) -> None:
        queue.gpu.call("cuMemcpyAsync", self.to.address, self.of.address, self.to.nbytes, queue.handle)
