"""A stand-in for the CUDA driver, so that the GPU's runtime is tested where there is no GPU.

It is loaded as libcuda.so.1, under the real bindings and the real native launcher, so it needs a process of
its own: give `run` a script, which finds the mock as `cuda`. Device memory is host memory. Copies, streams,
events, graphs and captures follow the driver's documentation. Kernels do nothing, unless told to `fail`.

Each method that is named after a driver function has that function's signature in CUDA 12.0. Its parameters
are 64-bit words unless they are annotated.
"""

import collections
import contextlib
import ctypes
import functools
import importlib.util
import inspect
import itertools
import mmap
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import textwrap
import threading
import traceback
from ctypes import c_char_p, c_int, c_uint8, c_uint64
from dataclasses import dataclass, field
from pathlib import Path

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_CONTEXT, NOT_FOUND, NOT_READY = 1, 2, 3, 201, 500, 600
NOT_SUPPORTED, CAPTURE_UNSUPPORTED, UNKNOWN = 801, 900, 999
LEGACY, PER_THREAD, CONTEXT = 1, 2, 0x100

# By name, the number of a CUdevice_attribute and its value on an A100.
ATTRIBUTES = {
    "multiprocessor_count": (16, 108),
    "max_threads_per_multiprocessor": (39, 2048),
    "compute_capability_major": (75, 8),
    "compute_capability_minor": (76, 0),
    "max_shared_memory_per_multiprocessor": (81, 164 << 10),
    "max_shared_memory_per_block_optin": (97, 163 << 10),
    "memory_pools_supported": (115, 1),
}
WITHOUT_CONTEXT = re.compile(r"cu(Init|Driver|GetProc|Device|Ctx(?!Synchronize))")
# In the global capture mode, these fail and spoil the capture, whichever thread calls them.
UNSAFE_IN_CAPTURE = re.compile(
    r"cu(\w+Synchronize|EventQuery|Mem(Host)?(Alloc|Free)\w*|Module(Load|Unload)\w*)"
)

SHIM = """
int (*look_up)(const char *, void **, int, unsigned long long, int *);
int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long long flags, int *status) {
    return look_up(name, found, version, flags, status);
}
#define EXPORT(f) int f(int *out) { int (*g)(int *); look_up(#f, (void **)&g, 12000, 0, 0); return g(out); }
EXPORT(cuDriverGetVersion)
EXPORT(cuDeviceGetCount)
"""


class Status(Exception):
    """Ends a driver function with a CUresult."""


def put(address, value, format="Q"):
    if address:
        ctypes.memmove(address, data := struct.pack(format, value), len(data))


def get(address, format="Q"):
    values = struct.unpack(format, ctypes.string_at(address, struct.calcsize(format)))
    return values if len(values) > 1 else values[0]


@dataclass(eq=False)
class Work:
    after: list
    action: object
    is_done: bool = False


@dataclass(eq=False)
class Graph:
    actions: list = field(default_factory=list)
    destructors: list = field(default_factory=list)


@dataclass(eq=False)
class Stream:
    is_blocking: bool
    last: Work | None = None
    capture: Graph | None = None


@dataclass(eq=False)
class Pool:
    limit: int
    used: int = 0
    reserved: int = 0


@dataclass
class Kernel:
    words: list

    def run(self, stop):
        """Writes a fault record as the compiled code does, if there is a `stop`."""
        from inbounds.codegen.cuda import faults

        state, launch = self.words[-2:]
        if stop and not get(state + 8 * faults.CLAIMED):
            put(state + 8 * faults.CLAIMED, 1)
            record = get(state + 8 * faults.RECORD_ADDRESS)
            for position, word in enumerate(stop, faults.RECORD):
                put(record + 8 * position, word, "q")
            put(record + 8 * faults.LAUNCH, launch)


@dataclass
class Launch:
    stream: Stream
    grid: tuple
    block: tuple
    shared_bytes: int
    words: list


class MockDriver:
    """One GPU. If it `is_lazy`, work runs only once it is waited for, and the newest first where that is
    allowed, so that a missing wait gives wrong data."""

    def __init__(self, version=13000, memory=1 << 30, is_lazy=False, **attributes):
        self.version, self.memory, self.is_lazy = version, memory, is_lazy
        self.attributes = dict(ATTRIBUTES.values()) | {ATTRIBUTES[k][0]: v for k, v in attributes.items()}
        self.calls = []  # the name of each function that was called, and its thread
        self.launches, self.tensor_maps = [], []
        self.is_initialised = False
        self.lock, self.callbacks = threading.RLock(), {}
        self.objects, self.numbers = {}, itertools.count(0x1000, 0x10)  # by handle
        self.mappings, self.device_bytes = {}, {}  # by address
        self.legacy, self.pending, self.planted = Stream(is_blocking=False), [], None
        self.streams = {LEGACY: self.legacy}  # by handle, or by (PER_THREAD, thread)
        self.contexts, self.capture_modes = collections.defaultdict(list), {}  # by thread

    # What tests use.

    def fail(self, *values, site=0):
        """The next kernel that is launched or replayed fails a check, and reports an index and a shape."""
        self.planted = site, 0, 0, *values

    def new_stream(self, is_blocking=False):
        """The handle of a stream, as another library would make one."""
        self.streams[handle := next(self.numbers)] = Stream(is_blocking)
        return handle

    def stream(self, handle):
        if handle == PER_THREAD:
            return self.streams.setdefault((handle, threading.get_native_id()), Stream(is_blocking=True))
        return self.streams[handle or LEGACY]

    @contextlib.contextmanager
    def capture(self, handle):
        """Captures a stream in the global mode, as torch does, and asserts that nothing spoilt that."""
        stream, self.spoilers = self.stream(handle), []
        stream.capture = Graph()
        try:
            yield stream.capture
        finally:
            stream.capture = None
        assert not self.spoilers, self.spoilers

    def replay(self, graph, handle=LEGACY):
        for action in graph.actions:
            self.submit(handle, action)

    def destroy(self, graph):
        for destructor, argument in graph.destructors:
            ctypes.CFUNCTYPE(None, c_uint64)(destructor)(argument)

    def called(self):
        return collections.Counter(name for name, _ in self.calls)

    # The machinery.

    def entry_point(self, name):
        method = getattr(self, name, None)
        parameters = inspect.signature(method).parameters.values() if method else ()
        types = [c_uint64 if each.annotation is each.empty else each.annotation for each in parameters]

        def callback(*args):
            try:
                with self.lock:
                    self.admit(name)
                    return (method(*args) or 0) if method else NOT_SUPPORTED
            except Status as status:
                return status.args[0]
            except Exception:
                traceback.print_exc()
                return UNKNOWN

        if name not in self.callbacks:
            self.callbacks[name] = ctypes.CFUNCTYPE(c_int, *types)(callback)
        return ctypes.cast(self.callbacks[name], ctypes.c_void_p).value

    def admit(self, name):
        thread = threading.get_native_id()
        self.calls.append((name, thread))
        if not self.is_initialised and name not in ("cuInit", "cuDriverGetVersion", "cuGetProcAddress"):
            raise Status(NOT_INITIALIZED)
        if not WITHOUT_CONTEXT.match(name) and not self.contexts[thread]:
            raise Status(INVALID_CONTEXT)
        is_relaxed = self.capture_modes.get(thread) and name != "cuCtxSynchronize"
        if UNSAFE_IN_CAPTURE.match(name) and not is_relaxed and any(s.capture for s in self.streams.values()):
            self.spoilers.append(name)
            raise Status(CAPTURE_UNSUPPORTED)

    def new(self, out, made):
        self.objects[handle := next(self.numbers)] = made
        put(out, handle)

    def submit(self, handle, action=None, after=()):
        stream = self.stream(handle)
        if stream.capture:
            return stream.capture.actions.append(action)
        if isinstance(action, Kernel):
            action, self.planted = functools.partial(action.run, self.planted), None
        if stream is self.legacy:
            after = [*after, *(other.last for other in self.streams.values() if other.is_blocking)]
        stream.last = Work([*after, stream.last, stream.is_blocking and self.legacy.last], action)
        self.pending.append(stream.last)
        if not self.is_lazy:
            self.cuCtxSynchronize()
        return stream.last

    def finish(self, work):
        stack = [work] if work else []
        while stack:
            work = stack[-1]
            if earlier := next((each for each in work.after if each and not each.is_done), None):
                stack.append(earlier)
                continue
            stack.pop()
            if not work.is_done and work.action:
                work.action()
            work.is_done, work.after = True, []

    def map(self, out, size):
        mapping = mmap.mmap(-1, size)
        self.mappings[address := ctypes.addressof(ctypes.c_char.from_buffer(mapping))] = mapping
        ctypes.pythonapi.Py_IncRef(
            ctypes.py_object(mapping)
        )  # it outlives Python, as the driver's memory does
        put(out, address)
        return address

    def unmap(self, address):
        self.mappings.pop(address).close()

    def free_bytes(self):
        pools = [each for each in self.objects.values() if isinstance(each, Pool)]
        return self.memory - sum(self.device_bytes.values()) - sum(pool.reserved for pool in pools)

    def kernel(self, function, parameters):
        return Kernel([get(get(parameters + 8 * n)) for n in range(self.objects[function])])

    # Devices and contexts.

    def cuGetProcAddress(self, name: c_char_p, out, version: c_int, flags, status):
        put(out, 0)
        if version > self.version:
            return INVALID_VALUE
        name = name.decode()
        if version > 12000:  # an entry point with a later signature
            name += "_later"
        elif flags == 2 and hasattr(self, name + "_ptsz"):
            name += "_ptsz"
        put(out, self.entry_point(name))
        put(status, 0, "i")

    def cuInit(self, flags):
        self.is_initialised = True

    def cuDriverGetVersion(self, out):
        put(out, self.version, "i")

    def cuDeviceGetCount(self, out):
        put(out, 1, "i")

    def cuDeviceGet(self, out, ordinal):
        put(out, 0, "i")

    def cuDeviceGetName(self, out, length, device):
        put(out, b"Mock GPU", "9s")

    def cuDeviceGetAttribute(self, out, attribute: c_int, device):
        put(out, self.attributes[attribute], "i")

    def cuDeviceTotalMem(self, out, device):
        put(out, self.memory)

    def cuDevicePrimaryCtxRetain(self, out, device):
        put(out, CONTEXT)

    def cuCtxGetCurrent(self, out):
        put(out, [0, *self.contexts[threading.get_native_id()]][-1])

    def cuCtxPushCurrent(self, context):
        self.contexts[threading.get_native_id()].append(context)

    def cuCtxPopCurrent(self, out):
        put(out, self.contexts[threading.get_native_id()].pop())

    def cuCtxGetDevice(self, out):
        put(out, 0, "i")

    def cuCtxSynchronize(self):
        while self.pending:
            self.finish(self.pending.pop())

    # Streams and events. An event is a list of the work that it follows.

    def cuStreamCreate(self, out, flags: c_int):
        put(out, self.new_stream(is_blocking=not flags))

    def cuStreamSynchronize(self, stream):
        self.finish(self.stream(stream).last)

    def cuStreamSynchronize_ptsz(self, stream):
        self.cuStreamSynchronize(stream or PER_THREAD)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.submit(stream, after=self.objects[event])

    def cuEventCreate(self, out, flags):
        self.new(out, [])

    def cuEventRecord(self, event, stream):
        self.objects[event] = [self.submit(stream)]

    def cuEventQuery(self, event):
        return 0 if all(work.is_done for work in self.objects[event]) else NOT_READY

    def cuEventSynchronize(self, event):
        for work in self.objects[event]:
            self.finish(work)

    def cuEventElapsedTime(self, out, start, end):
        put(out, 1.5, "f")
        return self.cuEventQuery(start) or self.cuEventQuery(end)

    # Memory.

    def cuMemAlloc(self, out, size):
        if size > self.free_bytes():
            return OUT_OF_MEMORY
        self.device_bytes[self.map(out, size)] = size

    def cuMemFree(self, address):
        self.cuCtxSynchronize()
        self.unmap(address)
        del self.device_bytes[address]

    def cuMemGetInfo(self, free, total):
        put(free, self.free_bytes())
        put(total, self.memory)

    def cuMemGetAddressRange(self, base, size, address):
        return 0 if any(0 <= address - start < len(m) for start, m in self.mappings.items()) else NOT_FOUND

    def cuPointerGetAttribute(self, out, attribute, address):
        if not any(start <= address < start + len(mapping) for start, mapping in self.mappings.items()):
            return INVALID_VALUE
        put(out, 0, "i")

    def cuMemHostAlloc(self, out, size, flags):
        self.map(out, size)

    def cuMemFreeHost(self, address):
        self.unmap(address)

    def cuMemHostGetDevicePointer(self, out, address, flags):
        put(out, address)

    def cuMemPoolCreate(self, out, properties):
        limit = get(properties + 24)
        if not self.attributes[ATTRIBUTES["memory_pools_supported"][0]]:
            return NOT_SUPPORTED
        if limit and self.version < 12020:  # where the field is reserved, and must be 0
            return INVALID_VALUE
        self.new(out, Pool(limit or self.memory))

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        pass

    def cuMemPoolGetAttribute(self, pool, attribute: c_int, out):
        put(out, {5: self.objects[pool].reserved, 7: self.objects[pool].used}[attribute])

    def cuMemPoolTrimTo(self, pool, size):
        self.objects[pool].reserved = self.objects[pool].used

    def cuMemAllocFromPoolAsync(self, out, size, pool, stream):
        pool = self.objects[pool]
        if pool.used + size > min(pool.limit, pool.reserved + self.free_bytes()):
            return OUT_OF_MEMORY
        pool.used += size
        pool.reserved = max(pool.reserved, pool.used)
        self.objects[self.map(out, size)] = pool, size

    def cuMemFreeAsync(self, address, stream):
        pool, size = self.objects.pop(address)
        pool.used -= size
        self.submit(stream, lambda: self.unmap(address))

    def cuMemsetD8Async(self, address, value: c_uint8, size, stream):
        self.submit(stream, lambda: ctypes.memset(address, value, size))

    def cuMemcpyAsync(self, to, of, size, stream):
        self.submit(stream, lambda: ctypes.memmove(to, of, size))

    cuMemcpyDtoDAsync = cuMemcpyDtoHAsync = cuMemcpyHtoDAsync = cuMemcpyAsync

    # Kernels. A cubin is its PTX, and a function is the number of its parameters.

    def cuLinkCreate(self, count, options, values, out):
        self.new(out, None)

    def cuLinkAddData(self, linker, kind, data, size):
        self.objects[linker] = ctypes.create_string_buffer(ctypes.string_at(data, size))

    def cuLinkComplete(self, linker, out, size):
        put(out, ctypes.addressof(self.objects[linker]))
        put(size, len(self.objects[linker]))

    def cuLinkDestroy(self, linker):
        del self.objects[linker]

    def cuModuleLoadData(self, out, image: c_char_p):
        self.new(out, image)

    def cuModuleLoadDataEx(self, out, image: c_char_p):
        self.new(out, image)

    def cuModuleUnload(self, module):
        del self.objects[module]

    def cuModuleGetFunction(self, out, module, name: c_char_p):
        parameters = re.search(rb"\.entry %s\((.*?)\)" % re.escape(name), self.objects[module], re.DOTALL)
        self.new(out, parameters[1].count(b".param"))

    def cuFuncSetAttribute(self, function, attribute, value):
        pass

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, out, function, threads: c_int, shared_bytes):
        put(out, self.attributes[81] // shared_bytes, "i")

    def cuTensorMapEncodeTiled(
        self,
        out,
        type: c_int,
        rank: c_int,
        address,
        extents,
        strides,
        box,
        steps,
        interleave: c_int,
        swizzle: c_int,
        promotion: c_int,
        fill: c_int,
    ):
        """The map that it makes starts with its place in `tensor_maps`."""
        shape, between = (
            [get(at + 8 * n) for n in range(count)] for at, count in ((extents, rank), (strides, rank - 1))
        )
        sizes = [get(box + 4 * n, "I") for n in range(rank)]
        if not (1 <= rank <= 5 and all(shape) and max(sizes) <= 256) or any(
            each % 16 for each in (address, *between)
        ):
            raise Status(INVALID_VALUE)
        put(out, len(self.tensor_maps))
        self.tensor_maps.append((address, shape, between, sizes))

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        *sizes, shared_bytes, stream = get(config, "7IQ")
        kernel, grid, block = self.kernel(function, parameters), (*sizes[:3],), (*sizes[3:],)
        self.launches.append(Launch(self.stream(stream), grid, block, shared_bytes, kernel.words))
        self.submit(stream, kernel)

    # Graphs, which are chains. A node is its position.

    def cuGraphCreate(self, out, flags):
        self.new(out, Graph())

    def cuGraphAddKernelNode(self, out, graph, after, count, node):
        put(out, len(self.objects[graph].actions) + 1)
        self.objects[graph].actions.append(self.kernel(get(node), get(node + 40)))

    def cuGraphAddMemcpyNode(self, out, graph, after, count, copy, context):
        put(out, len(self.objects[graph].actions) + 1)
        of, to = (get(copy + side + 40) or get(copy + side + 48) for side in (0, 88))
        size = get(copy + 176)
        self.objects[graph].actions.append(lambda: ctypes.memmove(to, of, size))

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self.new(out, Graph([*self.objects[graph].actions]))

    def cuGraphExecKernelNodeSetParams(self, graph, position, node):
        self.objects[graph].actions[position - 1] = self.kernel(get(node), get(node + 40))

    def cuGraphLaunch(self, graph, stream):
        self.replay(self.objects[graph], stream)

    def cuGraphDestroy(self, graph):
        del self.objects[graph]

    cuGraphExecDestroy = cuGraphDestroy

    # Captures.

    def cuThreadExchangeStreamCaptureMode(self, mode):
        before = self.capture_modes.get(thread := threading.get_native_id(), 0)
        self.capture_modes[thread] = get(mode, "i")
        put(mode, before, "i")

    def cuStreamIsCapturing(self, stream, out):
        put(out, bool(self.stream(stream).capture), "i")

    def cuStreamGetCaptureInfo(self, stream, status, number, graph, dependencies, count):
        self.cuStreamIsCapturing(stream, status)
        self.new(graph, self.stream(stream).capture)

    def cuUserObjectCreate(self, out, argument, destructor, references, flags):
        self.new(out, (destructor, argument))

    def cuGraphRetainUserObject(self, graph, token, count, flags):
        self.objects[graph].destructors.append(self.objects[token])


def install(**properties):
    """Makes a new `MockDriver` this process's libcuda.so.1. Call it before anything has used CUDA."""
    driver = MockDriver(**properties)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/libcuda.so.1"
        command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-xc", "-"]
        subprocess.run(command, input=SHIM, text=True, check=True)
        c_uint64.in_dll(ctypes.CDLL(path), "look_up").value = driver.entry_point("cuGetProcAddress")
    return driver


class Foreign:
    """One of our arrays as another library would pass it, in use on a stream of that library's."""

    def __init__(self, array, stream):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": stream}


def run(folder, source, status=0, is_real=False, environment=None, **properties):
    """Runs a script on a mock with these properties, or else on the real driver, where `cuda` is None."""
    import pytest

    if not is_real and not shutil.which("gcc"):
        pytest.skip("needs gcc to build the mock driver")
    if not importlib.util.find_spec("cuda") or not importlib.util.find_spec("cuda.bindings"):
        pytest.skip("needs cuda-bindings")
    script = Path(tempfile.mkdtemp(dir=folder)) / "script.py"
    driver = None if is_real else f"mock_driver.install(**{properties})"
    script.write_text(f"import mock_driver; cuda = {driver}\n{textwrap.dedent(source)}")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})}
    if not is_real:  # whose cubins are not real ones
        environment["INBOUNDS_CACHE_DIR"] += "-mock"
    result = subprocess.run(
        [sys.executable, script], env=environment, cwd=folder, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == status, f"status {result.returncode}\n{result.stdout}{result.stderr}"
    assert "Exception ignored" not in result.stderr, result.stderr
    return result
