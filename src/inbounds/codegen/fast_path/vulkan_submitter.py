"""The native code that records Vulkan's command buffers and submits them, off the launching thread.

Python hands *messages* to the builtin `enqueue`, which links them into the device's list and returns at once.
The thread that runs `serve` takes them in order. Whatever has gathered for one *lane* becomes one submission,
so a lone launch starts at once, and a run of small ones shares the cost of a submission.

A lane is a `VkQueue` with a timeline semaphore. Its messages are numbered from 1, and a submission signals
the number of its last one. A message starts with a word for its kind:

- CALLS is followed by calls of `vkCmd` functions. Each has the function, the number of its arguments, the
  bytes of its payload, the arguments and the payload. The function gets the command buffer, the arguments,
  the payload's address, and then zeros.
- WAIT is followed by the address of another lane, and the number that it must reach before this one goes on.
- FLUSH submits what the lane has, so that later work cannot delay its signal. It takes no number.
"""

from __future__ import annotations

from inbounds.codegen.fast_path.cpython import NULL, field_at, is_null
from inbounds.codegen.writer import FunctionBuilder, Module, Operand, word

CALLS, WAIT, FLUSH = range(3)

# The 64-bit words of a device's state. Its lanes follow them.
DEVICE, STATUS, MUTEX, ALARM, IDLE_SPINS, WAIT_SPINS, LANE_COUNT, HEAD, TAIL = range(9)
_ASLEEP, _PUBLISHED, _TAKEN, FIRST_FUNCTION = range(9, 13)
FUNCTIONS = (
    "vkBeginCommandBuffer",
    "vkEndCommandBuffer",
    "vkQueueSubmit",
    "vkGetSemaphoreCounterValue",
    "vkWaitSemaphores",
)
FIRST_LANE = FIRST_FUNCTION + len(FUNCTIONS)

# The words of a lane. EPILOGUE points to calls that end each of its command buffers.
BUFFER_COUNT, _MAX_WAITS = 32, 8
STATE, QUEUE, SEMAPHORE, EPILOGUE, EPILOGUE_BYTES, QUEUED, _RECORDED, SUBMITTED, SUBMISSIONS = range(9)
_IS_OPEN, _WAITS, _WAIT_SEMAPHORES = range(9, 12)
_WAIT_VALUES = _WAIT_SEMAPHORES + _MAX_WAITS
BUFFERS = _WAIT_VALUES + _MAX_WAITS
_BUFFER_VALUES = BUFFERS + BUFFER_COUNT  # The number whose signal frees each command buffer.
LANE_WORDS = _BUFFER_VALUES + BUFFER_COUNT

# The words of a node of the list. The message follows them. HEAD is the last node that has been taken.
_NEXT, _LANE, _NUMBER, _BYTES, NODE_WORDS = range(5)

_MAX_ARGUMENTS = 9  # `vkCmdPipelineBarrier` has this many after the command buffer.
_AHEAD = 3  # While this many submissions of a lane are unfinished, its new work gathers.
# A driver's watchdog may time a whole submission, so a long run of slow kernels must not become one.
_MAX_GATHERED = 32
_POLL_MICROSECONDS, _WAIT_MICROSECONDS = 100, 100_000

TIMEOUT = 2
STRUCTURE_TYPE_SUBMIT_INFO = 4
STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO = 42
STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO = 1000207003
STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO = 1000207004
COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT = 1
PIPELINE_STAGE_ALL_COMMANDS_BIT = 0x10000


def source() -> str:
    """The LLVM text of the submitter.

    `enqueue(message)` is a builtin that is bound to a lane's address, and gives the lane's latest number.
    `serve(state)` never returns. `finished(lane)` gives the number that a lane has reached.
    `wait_until(lane, number)` gives a `VkResult`, which is TIMEOUT after a tenth of a second.

    The first error stays in STATUS, and nothing is submitted after it.
    """
    module = Module()
    for write in (_finished, _block, _record, _open, _submit, _take, _drain, _enqueue, _serve, _wait_until):
        write(FunctionBuilder(module, write.__name__.lstrip("_")))
    return str(module)


def _get(f: FunctionBuilder, base: Operand, field: Operand | int, type: str = "i64") -> Operand:
    return f.let(type, f"load atomic {type}, {f.offset(base, field, 'i64')} seq_cst, align 8")


def _set(f: FunctionBuilder, base: Operand, field: Operand | int, value: Operand | int) -> Operand:
    """Stores a word, and gives its old value."""
    value = word(value) if isinstance(value, int) else value
    return f.let(value.type, f"atomicrmw xchg {f.offset(base, field, 'i64')}, {value} seq_cst")


def _structure(f: FunctionBuilder, *members: Operand | int) -> Operand:
    """Builds a Vulkan structure in which each member fills, or is padded to, a little-endian word."""
    made = f.allocate(f"[{len(members)} x i64]")
    for position, member in enumerate(members):
        f.store(word(member) if isinstance(member, int) else member, f.offset(made, position, "i64"))
    return made


def _vulkan(f: FunctionBuilder, lane: Operand, name: str, *args: Operand) -> Operand:
    """Calls one of FUNCTIONS, and keeps its result if that is an error."""
    state = field_at(f, "ptr", lane, STATE)
    function = field_at(f, "ptr", state, FIRST_FUNCTION + FUNCTIONS.index(name))
    result = f.resize(f.let("i32", f"call i32 {function.name}({', '.join(map(str, args))})"), "i64", True)
    with f.when(f.compare("slt", result, 0)):
        f.do(f"cmpxchg {f.offset(state, STATUS, 'i64')}, i64 0, {result} seq_cst seq_cst")
    return result


def _of_device(f: FunctionBuilder, lane: Operand, field: int) -> Operand:
    return _get(f, field_at(f, "ptr", lane, STATE), field)


def _return_unless(f: FunctionBuilder, condition: Operand, result: Operand | None = None) -> None:
    with f.unless(condition):
        f.do(f"ret {result or 'void'}")


def _return_on_error(f: FunctionBuilder, lane: Operand) -> None:
    _return_unless(f, f.compare("eq", _of_device(f, lane, STATUS), 0))


def _slot(f: FunctionBuilder, lane: Operand, first: int, back: int = 0) -> Operand:
    """The address of the item of an array that belongs to the open command buffer, or to an earlier one."""
    number = f.binary("and", f.binary("sub", _get(f, lane, SUBMISSIONS), back), BUFFER_COUNT - 1)
    return f.offset(lane, f.binary("add", number, first), "i64")


def _lane(f: FunctionBuilder, state: Operand, number: Operand) -> Operand:
    return f.offset(state, f.binary("add", f.binary("mul", number, LANE_WORDS), FIRST_LANE), "i64")


def _acquire(f: FunctionBuilder, state: Operand, field: int, microseconds: Operand) -> Operand:
    """Takes a lock, and gives whether it did. A negative time waits for ever."""
    lock = field_at(f, "ptr", state, field)
    return f.compare(
        "ne", f.call("i32", "PyThread_acquire_lock_timed", lock, microseconds, word(0, "i32")), 0
    )


def _release(f: FunctionBuilder, state: Operand, field: int) -> None:
    f.call("void", "PyThread_release_lock", field_at(f, "ptr", state, field))


def _finished(f: FunctionBuilder) -> None:
    lane, value = f.parameter("ptr"), _structure(f, 0)
    device, semaphore = _of_device(f, lane, DEVICE), _get(f, lane, SEMAPHORE)
    _vulkan(f, lane, "vkGetSemaphoreCounterValue", device, semaphore, value)
    f.do(f"ret {f.load('i64', value)}")
    f.finish("i64", prefix="")


def _block(f: FunctionBuilder) -> None:
    """Sleeps until a lane has reached a number, or for some nanoseconds, and gives a `VkResult`."""
    lane, number, nanoseconds = f.parameter("ptr"), f.parameter("i64"), f.parameter("i64")
    semaphore, count = f.offset(lane, SEMAPHORE, "i64"), 1 << 32  # The flags share the count's word.
    info = _structure(f, STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, 0, count, semaphore, _structure(f, number))
    f.do(f"ret {_vulkan(f, lane, 'vkWaitSemaphores', _of_device(f, lane, DEVICE), info, nanoseconds)}")
    f.finish("i64")


def _record(f: FunctionBuilder) -> None:
    """Makes the calls in some bytes, on a lane's open command buffer."""
    lane, first, size = f.parameter("ptr"), f.parameter("ptr"), f.parameter("i64")
    buffer, end, loop = f.load("i64", _slot(f, lane, BUFFERS)), f.offset(first, size), f.label("ptr")
    f.goto(loop, first)
    (call,) = f.begin(loop)
    _return_unless(f, f.let("i1", f"icmp ult {call}, {end.name}"))
    count, given = field_at(f, "i64", call, 1), f.offset(call, 3, "i64")
    payload, args = f.offset(given, count, "i64"), _structure(f, *[0] * _MAX_ARGUMENTS)
    with f.counting(word(0), count) as n:
        f.store(field_at(f, "i64", given, n), f.offset(args, n, "i64"))
    f.store(payload, f.offset(args, count, "i64"))
    values = [buffer, *(field_at(f, "i64", args, n) for n in range(_MAX_ARGUMENTS))]
    f.do(f"call void {field_at(f, 'ptr', call, 0).name}({', '.join(map(str, values))})")
    f.goto(loop, f.offset(payload, field_at(f, "i64", call, 2)))
    f.finish()


def _open(f: FunctionBuilder) -> None:
    """Begins a lane's next command buffer, unless one is open."""
    lane = f.parameter("ptr")
    _return_unless(f, f.compare("eq", _get(f, lane, _IS_OPEN), 0))
    last_use = f.load("i64", _slot(f, lane, _BUFFER_VALUES))
    with f.when(f.compare("ult", f.call("i64", "finished", lane), last_use)):
        f.call("i64", "block", lane, last_use, word(-1))
    _return_on_error(f, lane)
    info = _structure(
        f, STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, 0, COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, 0
    )
    _vulkan(f, lane, "vkBeginCommandBuffer", f.load("i64", _slot(f, lane, BUFFERS)), info)
    _set(f, lane, _IS_OPEN, 1)
    f.do("ret void")
    f.finish()


def _submit(f: FunctionBuilder) -> None:
    """Submits what has been recorded on a lane, if there is anything."""
    lane = f.parameter("ptr")
    number = _get(f, lane, _RECORDED)
    _return_unless(f, f.compare("ne", number, _get(f, lane, SUBMITTED)))
    f.call("void", "open", lane)
    _return_on_error(f, lane)
    f.call("void", "record", lane, _get(f, lane, EPILOGUE, "ptr"), _get(f, lane, EPILOGUE_BYTES))
    buffer, signal = _slot(f, lane, BUFFERS), _slot(f, lane, _BUFFER_VALUES)
    _vulkan(f, lane, "vkEndCommandBuffer", f.load("i64", buffer))
    _return_on_error(f, lane)
    f.store(number, signal)
    waits, (semaphores, values, own) = (
        _set(f, lane, _WAITS, 0),
        (f.offset(lane, field, "i64") for field in (_WAIT_SEMAPHORES, _WAIT_VALUES, SEMAPHORE)),
    )
    stages = _structure(f, *[PIPELINE_STAGE_ALL_COMMANDS_BIT * (1 << 32 | 1)] * (_MAX_WAITS // 2))
    timeline = _structure(f, STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, 0, waits, values, 1, signal)
    info = _structure(f, STRUCTURE_TYPE_SUBMIT_INFO, timeline, waits, semaphores, stages, 1, buffer, 1, own)
    _vulkan(f, lane, "vkQueueSubmit", _get(f, lane, QUEUE), word(1), info, word(0))
    _set(f, lane, SUBMISSIONS, f.binary("add", _get(f, lane, SUBMISSIONS), 1))
    _set(f, lane, _IS_OPEN, 0)
    _set(f, lane, SUBMITTED, number)
    f.do("ret void")
    f.finish()


def _take(f: FunctionBuilder) -> None:
    """Carries out the message of one node."""
    node = f.parameter("ptr")
    lane, message = field_at(f, "ptr", node, _LANE), f.offset(node, NODE_WORDS, "i64")
    calls, wait, flush = f.label(), f.label(), f.label()
    f.switch(field_at(f, "i64", message, 0), flush, {CALLS: calls, WAIT: wait})

    f.begin(calls)
    f.call("void", "open", lane)
    _return_on_error(f, lane)
    f.call("void", "record", lane, f.offset(message, 8), f.binary("sub", field_at(f, "i64", node, _BYTES), 8))
    _set(f, lane, _RECORDED, number := field_at(f, "i64", node, _NUMBER))
    _return_unless(f, f.compare("uge", f.binary("sub", number, _get(f, lane, SUBMITTED)), _MAX_GATHERED))
    f.goto(flush)

    # The signal is submitted first, because the two lanes may share a queue. A wait starts a submission.
    f.begin(wait)
    other, value = field_at(f, "ptr", message, 1), field_at(f, "i64", message, 2)
    with f.when(f.compare("ult", _get(f, other, SUBMITTED), value)):
        f.call("void", "submit", other)
    is_full = f.compare("eq", _get(f, lane, _WAITS), _MAX_WAITS)
    with f.when(f.binary("or", is_full, f.compare("ne", _get(f, lane, _IS_OPEN), 0))):
        f.call("void", "submit", lane)
    _return_on_error(f, lane)
    count = _get(f, lane, _WAITS)
    _set(f, lane, f.binary("add", count, _WAIT_SEMAPHORES), _get(f, other, SEMAPHORE))
    _set(f, lane, f.binary("add", count, _WAIT_VALUES), value)
    _set(f, lane, _WAITS, f.binary("add", count, 1))
    _set(f, lane, _RECORDED, field_at(f, "i64", node, _NUMBER))
    f.do("ret void")

    f.begin(flush)
    f.call("void", "submit", lane)
    f.do("ret void")
    f.finish()


def _drain(f: FunctionBuilder) -> None:
    """Takes the messages, then submits on each lane that is not far ahead. The caller holds MUTEX."""
    state, loop, drained = f.parameter("ptr"), f.label(), f.label()
    published = _get(f, state, _PUBLISHED)  # Later messages wait, or a busy producer would starve the GPU.
    f.goto(loop)
    f.begin(loop)
    taken = _get(f, state, _TAKEN)
    with f.unless(f.compare("ult", taken, published)):
        f.goto(drained)
    node = _get(f, _get(f, state, HEAD, "ptr"), _NEXT, "ptr")
    f.call("void", "PyMem_RawFree", _set(f, state, HEAD, node))
    f.call("void", "take", node)
    _set(f, state, _TAKEN, f.binary("add", taken, 1))
    f.goto(loop)
    f.begin(drained)
    with f.counting(word(0), _get(f, state, LANE_COUNT)) as number:
        lane = _lane(f, state, number)
        with f.when(f.compare("ne", _get(f, lane, _RECORDED), _get(f, lane, SUBMITTED))):
            earlier = f.load("i64", _slot(f, lane, _BUFFER_VALUES, back=_AHEAD))
            with f.when(f.compare("uge", f.call("i64", "finished", lane), earlier)):
                f.call("void", "submit", lane)
    f.do("ret void")
    f.finish()


def _enqueue(f: FunctionBuilder) -> None:
    """The GIL makes this the list's only producer."""
    lane, message = f.call("ptr", "PyLong_AsVoidPtr", f.parameter("ptr")), f.parameter("ptr")
    state, size = field_at(f, "ptr", lane, STATE), f.call("i64", "PyBytes_Size", message)
    _return_unless(f, f.compare("sge", size, 0), NULL)
    node = f.call("ptr", "PyMem_RawMalloc", f.binary("add", size, 8 * NODE_WORDS))
    with f.unless(f.binary("xor", is_null(f, node), 1)):
        f.do(f"ret {f.call('ptr', 'PyErr_NoMemory')}")
    copy = f.offset(node, NODE_WORDS, "i64")
    f.call("ptr", "memcpy", copy, f.call("ptr", "PyBytes_AsString", message), size)
    step = f.resize(f.compare("ne", f.load("i64", copy), FLUSH), "i64")
    _set(f, lane, QUEUED, number := f.binary("add", _get(f, lane, QUEUED), step))
    for field, value in {_NEXT: NULL, _LANE: lane, _NUMBER: number, _BYTES: size}.items():
        f.store(value, f.offset(node, field, "i64"))
    _set(f, _set(f, state, TAIL, node), _NEXT, node)
    _set(f, state, _PUBLISHED, f.binary("add", _get(f, state, _PUBLISHED), 1))
    with f.when(f.compare("ne", _set(f, state, _ASLEEP, 0), 0)):
        _release(f, state, ALARM)
    f.do(f"ret {f.call('ptr', 'PyLong_FromLongLong', number)}")
    f.finish("ptr", prefix="")


def _has_messages(f: FunctionBuilder, state: Operand) -> Operand:
    return f.compare("ne", _get(f, state, _PUBLISHED), _get(f, state, _TAKEN))


def _serve(f: FunctionBuilder) -> None:
    state, awake, timeout = f.parameter("ptr"), f.label(), f.allocate("i64")
    f.goto(awake)
    f.begin(awake)
    had_messages = _has_messages(f, state)
    _acquire(f, state, MUTEX, word(-1))
    f.call("void", "drain", state)
    _release(f, state, MUTEX)
    with f.counting(word(0), f.select(had_messages, _get(f, state, IDLE_SPINS), 1)):
        is_quiet = f.binary("xor", _has_messages(f, state), 1)
        with f.unless(is_quiet):
            f.goto(awake)

    _set(f, state, _ASLEEP, 1)
    f.store(word(-1), timeout)
    with f.counting(word(0), _get(f, state, LANE_COUNT)) as number:
        lane = _lane(f, state, number)
        has_gathered = f.compare("ne", _get(f, lane, QUEUED), _get(f, lane, SUBMITTED))
        with f.when(f.binary("and", has_gathered, f.compare("eq", _get(f, state, STATUS), 0))):
            f.store(word(_POLL_MICROSECONDS), timeout)
    microseconds = f.select(_has_messages(f, state), word(0), f.load("i64", timeout))
    # Whoever clears the flag releases the alarm, and each release must be taken.
    with f.when(f.binary("xor", _acquire(f, state, ALARM, microseconds), 1)):
        was_cleared = f.compare("eq", _set(f, state, _ASLEEP, 0), 0)
        with f.when(was_cleared):
            _acquire(f, state, ALARM, word(-1))
    f.goto(awake)
    f.finish(prefix="")


def _wait_until(f: FunctionBuilder) -> None:
    """The waiter submits its work itself, since waking a thread can take longer than a kernel runs."""
    lane, number = f.parameter("ptr"), f.parameter("i64")
    state, spins = field_at(f, "ptr", lane, STATE), _of_device(f, lane, WAIT_SPINS)
    with f.counting(word(0), spins) as spin:
        with f.when(f.compare("ult", _get(f, lane, SUBMITTED), number)):
            is_last = f.compare("eq", f.binary("add", spin, 1), spins)
            with f.when(_acquire(f, state, MUTEX, f.select(is_last, word(_WAIT_MICROSECONDS), 0))):
                f.call("void", "drain", state)
                f.call("void", "submit", lane)
                _release(f, state, MUTEX)
        is_done = f.compare("uge", f.call("i64", "finished", lane), number)
        status = _get(f, state, STATUS)
        _return_unless(f, f.binary("and", f.binary("xor", is_done, 1), f.compare("eq", status, 0)), status)
    _return_unless(f, f.compare("uge", _get(f, lane, SUBMITTED), number), word(TIMEOUT))
    f.do(f"ret {f.call('i64', 'block', lane, number, word(1000 * _WAIT_MICROSECONDS))}")
    f.finish("i64", prefix="")
