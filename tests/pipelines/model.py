"""A model of an NVIDIA GPU, which runs a kernel's IR as `tile_passes` leaves it.

Warps, the producer, bulk copies and the two blocks of a cluster take turns in a seeded, unfair order. What is
asynchronous ends as late as it may, and must not be touched before. A broken rule raises a `Violation`.

The model stands in for the lowering to PTX, so it shows nothing about the instructions themselves.
"""

import collections
import functools
import itertools
import math
import random
from dataclasses import dataclass

import numpy as np
from harness import Arena, Backend

import inbounds as ib
from inbounds.checks import host_expressions
from inbounds.checks.host_values import HostValues
from inbounds.codegen.cuda import kernel, nvvm, tensor_cores, tile_passes
from inbounds.codegen.cuda.instructions import Step
from inbounds.codegen.cuda.producer_launch import CLIP_ROWS
from inbounds.codegen.fault_record import FaultRecord
from inbounds.codegen.matmul import TF32_BITS
from inbounds.ir import nodes as ir
from inbounds.ir.ops import BLOCK_COLLECTIVES, WARP_SIZE, Opcode
from inbounds.ir.tiles import TileLayout
from inbounds.ir.types import Pointer, f32
from inbounds.runtime.device import faults
from inbounds.runtime.device.site_table import SiteTable, serialise_sites
from inbounds.runtime.launch import execution
from inbounds.runtime.launch.kernel import TiledLaunch
from pipelines.warps import (
    ALL,
    LANES,
    TAG_SHIFT,
    Memory,
    Violation,
    Warp,
    as_numbers,
    constant,
    holder,
    require,
    spread,
    uniform,
)

_JUNK, _SEVERAL = 0x7B, -1


@dataclass
class ModelGpu(Backend):
    """Runs launches on the model, where `resident` blocks fit at once. `latest` is the code that ran last."""

    name: str = "model"
    device: str = "cpu"
    patience: int = 0
    capability: int = 90
    resident: int = 2
    seed: int = 0
    latest: "Compiled | None" = None

    def _launch(self, launcher, args):
        arena = Arena(args, "cpu")
        try:
            with ib.settings.override(**self.settings):
                self.run(launcher, arena.stage(args))
        finally:
            arena.collect()

    def run(self, launch, args):
        launch = launch._for(args, {}) if isinstance(launch, TiledLaunch) else launch
        arguments = launch._kernel._snapshot(launch._kernel._bind(args, {}))
        self.latest = code = compiled(launch._choose(arguments)[0], self.capability)
        log = np.zeros(ir.LOG_WORDS, np.uint64) if code.program.prints else None
        with np.errstate(all="ignore"):
            record = _Launch(code, arguments, launch._domain, log, self.seed).run(self.resident)
        self.seed += 1
        if log is not None:
            faults.print_log(code.site_table, log)
        if record:
            raise faults.explain(code.site_table, launch._domain, self.name, "", record)


class Compiled:
    """A kernel's program after the passes for one compute capability."""

    def __init__(self, code, capability):
        (_, aliased, _, failed), functions = code.variant, code.analysed.dependencies.functions
        placed, self.capability = code.plan.placed(failed, kernel.TRAITS, aliased), capability
        self.site_table = SiteTable(serialise_sites(placed, functions), functions, code.geometry)
        unshared = code.analysed.passes._unshared(aliased)
        self.program, self.roles = tile_passes.run(placed, unshared, capability, code.options)
        self.producer = self.roles and kernel.producer_launch(self.roles, HostValues(self.program))
        nodes = ir.walk(self.program.body.body)
        self.constants = {
            arg: constant(arg.value, arg.type)
            for node in nodes
            for arg in node.args
            if isinstance(arg, ir.Const)
        }
        buffers = self.roles.buffers if self.roles else ()
        sizes = [op.attribute for op in self.program.ops({Opcode.SHARED})] + [each.nbytes for each in buffers]
        require(sum(sizes) <= nvvm.shared_limit(capability), "the kernel needs too much shared memory")


compiled = functools.lru_cache(maxsize=8)(Compiled)


class _Stop(Exception):
    """Ends a launch without a producer at its first fault."""


class _Launch:
    def __init__(self, code, arguments, domain, log, seed):
        self.code, self.domain, self.random = code, domain, random.Random(seed)
        self.memories, self.values, self.tasks, self.fault = [], dict(code.constants), [], None
        words = [*arguments.words, *([] if log is None else [log.ctypes.data]), *domain]
        spans = execution._spans(code.program, arguments, log)
        for parameter, word in zip(code.program.parameters, words, strict=False):
            if isinstance(parameter.type, Pointer):
                memory = Memory.of_host(f"`{parameter.name}`", *(spans[parameter] or [(word, word)])[0])
                self.values[parameter] = self.pointer_to(memory) + (word - memory.start)
            else:
                self.values[parameter] = constant(word, parameter.type)
        self.maps = self.tensor_maps(arguments.words) if code.roles else {}

    def tensor_maps(self, words):
        found = {}
        for buffer, map in zip(self.code.roles.buffers, self.code.producer.tensor_maps, strict=True):
            numbers = host_expressions.evaluator(map.expressions, len(words), 0)(*words)
            memory = self.memories[self.values[buffer.source.array][0] >> TAG_SHIFT]
            found[buffer] = _TensorMap(memory, map.itemsize, *map.describe(numbers))
        return found

    def pointer_to(self, memory):
        self.memories.append(memory)
        return np.array([len(self.memories) - 1 << TAG_SHIFT | memory.start])

    def run(self, resident):
        """Runs the clusters one after another, and gives the first fault's record."""
        producer, total, cluster = self.code.producer, math.prod(self.domain), 1
        if producer:
            cluster = producer.cluster
            total += -total % cluster
            total = min(total, max(resident // cluster, 1) * cluster) if producer.is_persistent else total
        self.grid = (total, 1, 1) if producer else self.domain
        try:
            for first in range(0, total, cluster):
                self.blocks = [_Block(self, first + rank) for rank in range(cluster)]
                self.schedule()
        except _Stop:
            pass
        return self.fault

    def spawn(self, generator):
        """Adds a task. It yields a test of whether it can go on, or None."""
        self.tasks.append([self.random.random(), None, generator])

    def schedule(self):
        """Runs the ready task of the highest priority, and now and then gives it another."""
        while self.tasks:
            ready = [task for task in self.tasks if task[1] is None or task[1]()]
            require(ready, "deadlock")
            task = max(ready, key=lambda task: task[0])
            try:
                task[1] = next(task[2])
            except StopIteration:
                self.tasks.remove(task)
            if self.random.random() < 0.05:
                task[0] = self.random.random()


class _TensorMap:
    def __init__(self, memory, itemsize, address, extents, strides, box):
        require(not any(each % 16 for each in (address, *strides)), "a tensor map is misaligned")
        require(len(extents) <= 5 and max(box) <= 256, "a tensor map is too large")
        if all(extents):  # The hardware needs the address itself to be valid, even if no copy reads it.
            memory.places(np.array([address]), itemsize)
        self.memory, self.address, self.extents, self.box = memory, address, extents, box
        self.strides = [itemsize, *strides]

    def places(self, buffer, operands, row, column):
        """Which elements of a box of a tile the map has, and the positions of their bytes in the array."""
        (rows, *corner), height = operands, buffer.box[0]
        corner[0] += column
        if buffer.matrix.rows > 1:
            corner[1] += row
        if buffer.source.is_clipped:
            wanted = min(max(rows - row, 0), height)
            corner[1:2] = CLIP_ROWS - wanted, corner[1] + wanted, CLIP_ROWS
        at = [first + own for first, own in zip(corner, np.indices(self.box), strict=True)]
        inside = np.all([(each >= 0) & (each < end) for each, end in zip(at, self.extents, strict=True)], 0)
        addresses = self.address + sum(each * step for each, step in zip(at, self.strides, strict=True))
        inside, addresses = (each.reshape(self.box[0], -1).T for each in (inside, addresses))
        return inside, self.memory.places(addresses[inside], self.strides[0])


class _Shared(Memory):
    """Shared memory, which finds races between warps and accesses to bytes that a copy is still to write."""

    def __init__(self, block, size):
        super().__init__("shared memory", np.full(size, _JUNK, np.uint8))
        self.block, self.is_awaited = block, np.zeros(size, bool)
        # For reads and for writes, the block's count of barriers at each byte's latest, and whose that was.
        self.times, self.warps = np.full((2, 2, size), -1, np.int32)

    def note(self, warp, places, is_write):
        require(not self.is_awaited[places].any(), "a copy to shared memory was not awaited")
        others = (self.times[:, places] == self.block.barriers) & (self.warps[:, places] != warp.number)
        require(not others[1 - is_write :].any(), "warps race on shared memory")
        self.times[is_write, places] = self.block.barriers
        self.warps[is_write, places] = np.where(others[is_write], _SEVERAL, warp.number)

    def read(self, warp, places):
        self.note(warp, places, 0)
        return self.data[places]

    def write(self, warp, places, data):
        self.note(warp, places, 1)
        self.data[places] = data


class _Barrier:
    """An mbarrier. Its phase ends when all have arrived, and the expected bytes too."""

    def __init__(self, count):
        self.count, self.pending, self.bytes, self.phase = count, count, 0, 0

    def update(self, arrivals=0, nbytes=0):
        self.pending, self.bytes = self.pending - arrivals, self.bytes + nbytes
        require(self.pending >= 0, "an mbarrier has too many arrivals")
        if not (self.pending or self.bytes):
            self.pending, self.phase = self.count, self.phase + 1


class _Stages(Memory):
    """One block's ring. A warp may read only the stages that it holds, and those may not be written."""

    def __init__(self, ring, warps):
        super().__init__("a ring", np.full(ring.nbytes, _JUNK, np.uint8))
        self.ring, self.holders = ring, [set() for _ in range(ring.stages)]
        self.full = [_Barrier(1) for _ in self.holders]
        self.empty = [_Barrier(warps * (1 + ring.is_multicast)) for _ in self.holders]

    def read(self, warp, places):
        require(warp in self.holders[places.max() // self.ring.matrix.nbytes], "a released stage is read")
        require(warp.is_in_wgmma or self.ring.is_read_by_threads, "threads read a stage without a fence")
        return self.data[places]


class _Block:
    def __init__(self, launch, number):
        code, self.launch, self.number = launch.code, launch, number
        self.consumers = code.program.geometry.threads // WARP_SIZE
        self.barriers, self.arrived = 0, []
        self.rings = {
            ring: _Stages(ring, self.consumers) for ring in (code.roles.rings if code.roles else ())
        }
        self.storage = {ring: launch.pointer_to(stages) for ring, stages in self.rings.items()}
        self.running = code.roles.threads // WARP_SIZE if code.roles else self.consumers
        for warp in range(self.running):
            launch.spawn(_GpuWarp(self, warp).run())

    def stages(self, ring):
        require(self.running, "a block that has ended is signalled or written to")
        return self.rings[ring]

    def copy(self, ring, stage, row, column, operands):
        """A task that lands one box of a bulk copy."""
        yield
        stages, matrix, map = self.stages(ring), ring.matrix, self.launch.maps[ring]
        require(not stages.holders[stage], "a stage in use is overwritten")
        inside, places = map.places(ring, operands, row, column)
        box = np.zeros((*ring.box, matrix.type.itemsize), np.uint8)
        box[inside] = map.memory.data[places]
        rows, columns = np.indices(ring.box)
        offsets = stage * matrix.nbytes + matrix.place(row + rows, column + columns)
        stages.data[offsets[..., None] + np.arange(matrix.type.itemsize)] = box
        stages.full[stage].update(nbytes=-box.size)


class _Unfinished:
    """A sum of a product that has not been awaited. Only another product may add to it."""

    def __init__(self, product, value):
        self.product, self.value = product, value

    def __array__(self, *args, **keywords):
        raise Violation("a sum is used before its product is awaited")


@functools.lru_cache(maxsize=1024)
def _coordinates(layout, warp):
    """The row and the column of each value of each lane."""
    bits = (warp * WARP_SIZE + LANES)[:, None] >> np.arange(len(layout.owners)) & 1
    offsets = np.array(list(layout.offsets))
    steps = (layout.steps(lambda *at, axis=axis: at[axis]) for axis in (0, 1))
    return [own[:, None] + bits @ each for own, each in zip(offsets.T, steps, strict=True)]


class _GpuWarp(Warp):
    def __init__(self, block, number):
        super().__init__(number, dict(block.launch.values), block.launch.memories)
        self.block, self.launch, self.code, self.kernel_block = (
            block,
            block.launch,
            block.launch.code,
            block.number,
        )
        self.products, self.is_in_wgmma = collections.deque(), False
        self.copies, self.stores = [[]], []  # The last group of copies is open.
        self.turns, self.locals = collections.Counter(), {}

    def run(self):
        yield from self.construct(self.code.program.body, [], ALL)
        require(not self.products, "a warp ends while a product runs")
        for memory, places, data in self.stores:
            memory.data[places] = data
        self.block.running -= 1

    def fail(self, check, lanes, reported):
        site, thread = self.code.program.checks().index(check), self.number * WARP_SIZE + int(lanes.argmax())
        self.launch.fault = self.launch.fault or FaultRecord(site, self.kernel_block, thread, tuple(reported))
        require(not self.products, "a thread faults while a product runs")
        if not self.code.roles:
            raise _Stop
        require(lanes.all(), "only some lanes fault beside a producer")

    def operation(self, op, args, mask):
        if op.code is Opcode.NATIVE:
            return (yield from self.native(*op.attribute, args, mask))
        if op.code in BLOCK_COLLECTIVES:
            require(mask is ALL, "some lanes miss a barrier")
            return (yield from self.barrier(op, args))
        match op.code:
            case Opcode.THREAD_ID:
                found = (self.number * WARP_SIZE + LANES) * (op.attribute == 0)
            case Opcode.BLOCK_ID:
                found = np.unravel_index([self.block.number], self.launch.grid, order="F")[op.attribute]
            case Opcode.GRID_SIZE:
                found = np.array([self.launch.grid[op.attribute]])
            case Opcode.SHARED | Opcode.LOCAL | Opcode.TABLE:
                found = self.storage(op)
            case Opcode.MATMUL:
                require(mask is ALL, "some lanes miss a product")
                return self.multiply(op, *args)
            case Opcode.COPY | Opcode.COMMIT_COPIES | Opcode.AWAIT_COPIES:
                return self.copy(op, args, mask)
            case _:
                return self.immediate(op, args, mask)
        return [found.astype(holder(op.results[0].type))]

    def storage(self, op):
        known = self.locals if op.code is Opcode.LOCAL else self.block.storage
        if op not in known and op.code is Opcode.LOCAL:
            memory = Memory(
                "a local array", np.full(WARP_SIZE * (size := -(-op.attribute // 16) * 16), _JUNK, "u1")
            )
            known[op] = self.launch.pointer_to(memory) + size * LANES
        elif op not in known:
            is_table = op.code is Opcode.TABLE
            table = is_table and Memory("a table", np.frombuffer(op.attribute.tobytes(), np.uint8))
            known[op] = self.launch.pointer_to(table or _Shared(self.block, op.attribute))
        return known[op]

    def barrier(self, op, args):
        block, arrived = self.block, self.block.arrived
        arrived.append((op, self.number, args))
        if len(arrived) == block.consumers:
            require(all(each[0] is op for each in arrived), "warps wait at different barriers")
            block.barriers, block.arrived = block.barriers + 1, []
        yield lambda: len(arrived) == block.consumers
        if not args:
            return None
        given = np.concatenate([spread(each[2][0]) for each in sorted(arrived, key=lambda each: each[1])])
        return [given.any(keepdims=True) if op.code is Opcode.BLOCK_ANY else given[[uniform(args[1])]]]

    def copy(self, op, args, mask):
        if op.code is Opcode.COPY:
            data = self.load(args[1], 16, mask & args[2])
            for memory, lanes, places in self.accesses(args[0], 16, mask):
                memory.write(self, places, data[lanes])
                memory.is_awaited[places] = True
                self.copies[-1].append((memory, places))
        elif op.code is Opcode.COMMIT_COPIES:
            self.copies.append([])
        while op.attribute is not None and len(self.copies) > op.attribute + 1:
            for memory, places in self.copies.pop(0):
                memory.is_awaited[places] = False
                memory.note(self, places, 1)

    def factor(self, operand, pointer, outers, inner):
        type, address = operand.matrix.type, uniform(pointer)
        memory = self.memories[address >> TAG_SHIFT]
        places = memory.places(address + operand.place(outers[:, None], np.arange(inner)), type.itemsize)
        data = memory.read(self, places)
        return as_numbers(
            (data.view(np.int32) & TF32_BITS if type is f32 else data).view(holder(type))[..., 0], type
        )

    def multiply(self, op, a, b, thread, *sums):
        spec, (sums, words) = op.attribute, (sums[: len(op.results)], sums[len(op.results) :])
        (rows, down), (columns, across) = (
            np.unique(each, return_inverse=True) for each in _coordinates(spec.result, self.number)
        )
        is_wgmma = self.code.capability == nvvm.HOPPER and tensor_cores.is_wgmma(op)

        def read():
            self.is_in_wgmma = is_wgmma
            left = None if words else self.factor(spec.a, a, rows, spec.inner)
            right, self.is_in_wgmma = self.factor(spec.b, b, columns, spec.inner), False
            return left, right

        left, right = read()
        if words:
            type, left = spec.a.matrix.type, np.zeros((spec.result.shape[0], spec.inner))
            halves = np.stack([*map(spread, words)], 1).view(holder(type)).T
            left[*_coordinates(TileLayout(left.shape, spec.result.owners), self.number)] = as_numbers(
                halves, type
            )
            left = left[rows]
        found = (left.astype(float) @ right.astype(float).T)[down, across].reshape(len(sums), -1)
        sums = [each.value if is_wgmma and isinstance(each, _Unfinished) else each for each in sums]
        results = [*np.add(found, [*map(spread, sums)]).astype(spec.sum_type.dtype)]
        if not is_wgmma:
            return results
        self.products.append(read)  # It may read its factors until it is awaited.
        return [_Unfinished(read, each) for each in results]

    def next_stage(self, ring, is_producer):
        """Waits as the hardware does, which tells a phase only from the one before it."""
        lap, stage = divmod(self.turns[ring], ring.stages)
        self.turns[ring] += 1
        stages = self.block.rings[ring]
        barrier = (stages.empty if is_producer else stages.full)[stage]
        yield lambda: barrier.phase % 2 != (lap + is_producer) % 2
        require(barrier.phase == lap + 1 - is_producer, "a wait passed on the wrong phase")
        return stage

    def native(self, step, detail, args, mask):
        require(mask is ALL or step in (Step.FILL, Step.DRAIN), f"some lanes miss {step.name}")
        match step:
            case Step.ELECT:
                return [LANES == 0]
            case Step.BEGIN_BLOCK:
                self.kernel_block = uniform(args[0])
            case Step.FILL:
                yield from self.fill(detail, *(uniform(each, mask) for each in args))
            case Step.DRAIN:
                for _ in range(detail.stages):
                    yield from self.next_stage(detail, is_producer=True)
            case Step.ACQUIRE:
                stage = yield from self.next_stage(detail, is_producer=False)
                self.block.rings[detail].holders[stage].add(self)
                return [self.block.storage[detail] + stage * detail.matrix.nbytes, np.int32([stage])]
            case Step.RELEASE if uniform(args[0]) >= 0:
                yield
                self.release(detail, *map(uniform, args))
            case Step.STORE:
                self.store_tile(detail, args)
            case Step.AWAIT_PRODUCTS:
                yield
                while len(self.products) > detail:
                    self.products.popleft()()
                is_ready = (
                    not isinstance(each, _Unfinished) or each.product not in self.products for each in args
                )
                require(all(is_ready), "a wait gives the sums of a product that still runs")
                return [getattr(each, "value", each) for each in args]
        return None

    def fill(self, ring, is_shared, *operands):
        stage, matrix = (yield from self.next_stage(ring, is_producer=True)), ring.matrix
        self.block.rings[ring].full[stage].update(1, matrix.rows * matrix.columns * matrix.type.itemsize)
        boxes = [
            *itertools.product(range(0, matrix.columns, ring.box[1]), range(0, matrix.rows, ring.box[0]))
        ]
        for column, row in boxes[self.block.number % 2 :: 2] if is_shared else boxes:
            for block in self.launch.blocks if is_shared else [self.block]:
                self.launch.spawn(block.copy(ring, stage, row, column, operands))

    def release(self, ring, stage, is_paired):
        holders = self.block.rings[ring].holders[stage]
        require(self in holders, "a stage is released twice")
        holders.remove(self)
        is_remote = is_paired and ring.is_multicast
        for block in self.launch.blocks if is_remote else [self.block] * (1 + ring.is_multicast):
            block.stages(ring).empty[stage].update(1)

    def store_tile(self, outbox, args):
        """The tile reaches its array only when the warp ends."""
        matrix, map, count = outbox.matrix, self.launch.maps[outbox], 1 + len(outbox.source.extents)
        require(not map.extents[0] * matrix.type.itemsize % 16, "a bulk store's rows end inside a vector")
        rows, columns = _coordinates(outbox.deposit.layout, self.number)
        tile = np.zeros((matrix.rows, matrix.columns), f"u{matrix.type.itemsize}")
        tile[rows, columns] = np.stack([*(spread(each) for each in args[count:])], 1).view(tile.dtype).T
        height, width = outbox.box
        for row, column in itertools.product(np.unique(rows)[::height], range(0, matrix.columns, width)):
            inside, places = map.places(outbox, [uniform(each) for each in args[:count]], row, column)
            data = tile[row : row + height, column : column + width][inside]
            self.stores.append((map.memory, places, data[:, None].view(np.uint8)))
