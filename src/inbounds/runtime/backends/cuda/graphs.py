"""A chain of kernels and copies as a CUDA graph.

The graph is built node by node. Stream capture would turn other threads' waits, and the garbage collector's
work, into errors for as long as it lasted.
"""

from __future__ import annotations

import collections
import ctypes
import itertools
import struct
from collections.abc import Sequence
from typing import Any

from inbounds.runtime.backends.cuda import native_launch
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.kernel import CudaKernelCommand
from inbounds.runtime.backends.cuda.queue import CudaQueue
from inbounds.runtime.device.interface import CopyCommand, ExecutableGraph

_dropped: collections.deque[tuple[Gpu, str, Any]] = collections.deque()


class CudaGraph(ExecutableGraph):
    """An instantiated graph. Dropping it only lists its handles, as finalisers never call the driver."""

    def __init__(self, queue: CudaQueue, commands: Sequence[CudaKernelCommand | CopyCommand]) -> None:
        self.owned: list[tuple[Gpu, str, Any]] = []
        self.gpu = gpu = queue.device
        self.fault_state = queue.fault_state()
        destroy_dropped()
        # The graph names these kernels' functions for as long as it exists, even after an update.
        self.kernels = [command.kernel for command in commands if isinstance(command, CudaKernelCommand)]
        graph = gpu.call("cuGraphCreate", 0)
        self.owned.append((gpu, "cuGraphDestroy", graph))
        self.nodes: list[Any] = []
        self.clusters = [isinstance(each, CudaKernelCommand) and each.kernel.cluster for each in commands]
        for command in commands:
            after = self.nodes[-1:]
            if isinstance(command, CudaKernelCommand):
                node = self._call_with_parameters(command, "cuGraphAddKernelNode", graph, after, len(after))
            else:
                copy = self._copy_parameters(command)
                node = gpu.call("cuGraphAddMemcpyNode", graph, after, len(after), copy, gpu.context)
            self.nodes.append(node)
        self.handle = gpu.call("cuGraphInstantiate", graph, 0)
        self.owned.append((gpu, "cuGraphExecDestroy", self.handle))
        self.native_launch = native_launch.replay(gpu, self.handle)

    def __del__(self, dropped: collections.deque[tuple[Gpu, str, Any]] = _dropped) -> None:
        dropped.extend(self.owned[::-1])

    def launch(self, queue: CudaQueue) -> None:
        if status := self.native_launch(queue.handle):
            self.gpu.check("cuGraphLaunch", status)

    def can_launch_directly(self, queue: CudaQueue) -> bool:
        return queue.has_stable_handle and not queue.record[0]

    def can_update(self, position: int, command: CudaKernelCommand) -> bool:
        """A node's parameters do not include the size of its clusters."""
        return command.kernel.cluster == self.clusters[position]

    def update(self, position: int, command: CudaKernelCommand) -> None:
        self._call_with_parameters(
            command, "cuGraphExecKernelNodeSetParams", self.handle, self.nodes[position]
        )

    def _call_with_parameters(self, command: CudaKernelCommand, function: str, *args: Any) -> Any:
        """Calls a driver function whose last argument is a kernel node's parameters."""
        kernel, node = command.kernel, self.gpu.api.CUDA_KERNEL_NODE_PARAMS()
        words = ctypes.create_string_buffer(
            kernel.layout.pack(*command.words, self.fault_state, command.number)
        )
        sizes = map(struct.calcsize, kernel.formats[:-1])
        starts = itertools.accumulate(sizes, initial=ctypes.addressof(words))
        pointers = (ctypes.c_void_p * len(kernel.formats))(*starts)
        node.func, node.sharedMemBytes = kernel.function, kernel.shared_bytes
        node.gridDimX, node.gridDimY, node.gridDimZ = command.blocks
        node.blockDimX, node.blockDimY, node.blockDimZ = kernel.threads
        node.kernelParams = ctypes.addressof(pointers)
        return self.gpu.call(function, *args, node)

    def _copy_parameters(self, command: CopyCommand) -> Any:
        copy, kinds = self.gpu.api.CUDA_MEMCPY3D(), self.gpu.api.CUmemorytype
        for side, address, on_host in (
            ("src", command.source, command.kind == "upload"),
            ("dst", command.destination, command.kind == "download"),
        ):
            setattr(
                copy, f"{side}MemoryType", kinds.CU_MEMORYTYPE_HOST if on_host else kinds.CU_MEMORYTYPE_DEVICE
            )
            setattr(copy, f"{side}{'Host' if on_host else 'Device'}", address)
        copy.WidthInBytes, copy.Height, copy.Depth = command.nbytes, 1, 1
        return copy


def destroy_dropped() -> None:
    """Destroys the dropped graphs. The driver defers that for a graph that is still running."""
    while True:
        try:
            gpu, function, handle = _dropped.popleft()
        except IndexError:
            return
        gpu.call(function, handle)
