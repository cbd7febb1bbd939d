"""A chain of kernels and copies as a CUDA graph.

It is built node by node. Stream capture would make other threads' waits, and the garbage collector's work,
into errors for as long as it lasted.
"""

from __future__ import annotations

import collections
import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from inbounds.runtime.backends.cuda import native_launch
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.kernel import LoadedKernel


class KernelNode(NamedTuple):
    kernel: LoadedKernel
    blocks: Sequence[int]
    words: Sequence[Any]


class CopyNode(NamedTuple):
    destination: int
    source: int
    nbytes: int
    to_host: bool
    from_host: bool


Node = KernelNode | CopyNode

_dropped: collections.deque[tuple[Gpu, str, Any]] = collections.deque()


class Executable:
    """Dropping it only puts its handles on a list: finalisers never call the driver."""

    def __init__(self, gpu: Gpu, nodes: Sequence[Node]) -> None:
        self.owned: list[tuple[Gpu, str, Any]] = []
        destroy_dropped()
        self.gpu, self.nodes = gpu, list(nodes)
        graph = gpu.call("cuGraphCreate", 0)
        self.owned.append((gpu, "cuGraphDestroy", graph))
        self.handles: list[Any] = []
        for node in nodes:
            after = self.handles[-1:]
            if isinstance(node, KernelNode):
                handle = self._with_parameters(node, "cuGraphAddKernelNode", graph, after, len(after))
            else:
                handle = gpu.call(
                    "cuGraphAddMemcpyNode", graph, after, len(after), self._copy(node), gpu.context
                )
            self.handles.append(handle)
        self.handle = gpu.call("cuGraphInstantiate", graph, 0)
        self.owned.append((gpu, "cuGraphExecDestroy", self.handle))
        self.launch = native_launch.replay(gpu, self.handle)

    def __del__(self, dropped: collections.deque[tuple[Gpu, str, Any]] = _dropped) -> None:
        dropped.extend(self.owned[::-1])

    def update(self, position: int, node: KernelNode) -> None:
        """Replays that are already queued keep the old node."""
        self._with_parameters(node, "cuGraphExecKernelNodeSetParams", self.handle, self.handles[position])

    def _with_parameters(self, node: KernelNode, function: str, *args: Any) -> Any:
        kernel, made = node.kernel, self.gpu.api.CUDA_KERNEL_NODE_PARAMS()
        words = ctypes.create_string_buffer(kernel.layout.pack(*node.words))
        first = ctypes.addressof(words)
        pointers = (ctypes.c_void_p * len(node.words))(*range(first, first + kernel.layout.size, 8))
        made.func, made.sharedMemBytes = kernel.function, kernel.shared_bytes
        made.gridDimX, made.gridDimY, made.gridDimZ = node.blocks
        made.blockDimX, made.blockDimY, made.blockDimZ = kernel.threads
        made.kernelParams = ctypes.addressof(pointers)
        return self.gpu.call(function, *args, made)

    def _copy(self, node: CopyNode) -> Any:
        made, kinds = self.gpu.api.CUDA_MEMCPY3D(), self.gpu.api.CUmemorytype
        for side, address, on_host in (
            ("src", node.source, node.from_host),
            ("dst", node.destination, node.to_host),
        ):
            setattr(
                made, f"{side}MemoryType", kinds.CU_MEMORYTYPE_HOST if on_host else kinds.CU_MEMORYTYPE_DEVICE
            )
            setattr(made, f"{side}{'Host' if on_host else 'Device'}", address)
        made.WidthInBytes, made.Height, made.Depth = node.nbytes, 1, 1
        return made


def destroy_dropped() -> None:
    """The driver itself waits with a graph that is still running."""
    while True:
        try:
            gpu, function, handle = _dropped.popleft()
        except IndexError:
            return
        gpu.call(function, handle)
