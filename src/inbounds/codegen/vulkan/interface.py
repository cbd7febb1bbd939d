"""What the SPIR-V generator and the Vulkan runtime agree on. Importing it loads no code generator.

`kernel.lower(program, unshared, properties, options)` gives a `Shader`, or raises a `CompileError` that names
the kernel and what the device lacks. `kernel.TRAITS` are the target's traits.

A shader is SPIR-V 1.5, has the entry point `main`, and uses no descriptor set. Its push constants are a
`HEADER` and then its *words*. These are 64 bits each and are packed as for CUDA: the program's parameters,
which include the address of the print log and a `forall`'s extents, then `gpu.coarsening.reciprocals`, then
the floats that the host computes. If they do not fit, the header is followed by the address of a buffer that
holds them.

Every allocation must start and end at a multiple of 4 bytes, because an atomic on a narrower element swaps
the word around it.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.codegen.fault_record import FAULT_RECORD_WORDS

REQUIRED_FEATURES = (
    "shaderInt8",
    "shaderInt16",
    "shaderInt64",
    "storageBuffer8BitAccess",
    "storageBuffer16BitAccess",
    "bufferDeviceAddress",
    "vulkanMemoryModel",
)

HEADER = struct.Struct("=IIIIQQQ")
"""The first block, the whole grid's three extents, the fault state's address, the launch's number, and the
address of `Shader.tables`.

The first block is added to the workgroup's number on axis 0, so a long grid can take several dispatches.
"""

# The 64-bit words of a queue's fault state, in device memory. The first thread to find CLAIMED zero sets it
# and writes the record. FAULTED_LAUNCH takes the low half of the launch's number, which must not be zero.
CLAIMED, FAULTED_LAUNCH, RECORD_ADDRESS = range(3)
STATE_WORDS = 3
# The 64-bit words of the record, in memory that the host can read once the launch has ended. Under `forall`,
# the flat index is the record's `block * Shader.indices_per_block + thread`.
LAUNCH, RECORD = range(2)
RECORD_WORDS = RECORD + FAULT_RECORD_WORDS


@dataclass(frozen=True, kw_only=True)
class DeviceProperties:
    """All that the code depends on, so its `repr` can be a cache key. The defaults promise the least.

    The runtime enables each feature and extension that it reports here.
    """

    push_constant_bytes: int = 128
    shared_bytes: int = 16384
    max_threads: int = 128
    """maxComputeWorkGroupInvocations, or maxComputeWorkGroupSize[0] if less. Workgroups have one axis."""

    subgroup_size: int = 0
    """32 if pipelines can require full subgroups of 32, with ballots, shuffles and arithmetic.

    Warps are emulated if this is 0, or if the device lacks maximal reconvergence.
    """
    maximal_reconvergence: bool = False  # VK_KHR_shader_maximal_reconvergence
    explicit_layout: bool = False
    """VK_KHR_workgroup_memory_explicit_layout, with its 8-bit and 16-bit access."""

    buffer_int64_atomics: bool = False
    shared_int64_atomics: bool = False
    buffer_f32_atomic_add: bool = False  # This and the next are from VK_EXT_shader_atomic_float.
    shared_f32_atomic_add: bool = False

    f16: bool = False
    """shaderFloat16, with all three controls below, apart from other widths. It speeds up conversions."""
    f64: bool = False
    """shaderFloat64, with IEEE 754's specials and rounding. Without it, routines compute f64 in integers."""
    # The float widths, of 32 and 64, that have each of these float controls.
    preserves_denormals: tuple[int, ...] = ()  # shaderDenormPreserveFloat*
    keeps_denormals: tuple[int, ...] = ()
    """The widths at which a driver without that control is known to keep them. Others use software."""
    preserves_specials: tuple[int, ...] = ()  # shaderSignedZeroInfNanPreserveFloat*
    rounds_to_even: tuple[int, ...] = ()  # shaderRoundingModeRTEFloat*
    fuses: tuple[int, ...] = ()
    """The widths at which GLSL's `Fma` is known to round once. Others use software."""

    speculates_uniform_loads: bool = False
    """The driver makes a load from a uniform address even if no lane runs it, as lavapipe does."""


class Shader(NamedTuple):
    """A compiled kernel. Every field after `tables` is plain JSON data."""

    code: bytes
    tables: bytes
    """Constants, which the runtime uploads once, to an address that is a multiple of 16. May be empty."""
    words_in_buffer: bool
    """Whether the words are passed in a buffer, whose address is a multiple of 8."""
    push_constant_bytes: int
    subgroup_size: int
    """If not 0, the pipeline must require full subgroups of this size."""
    indices_per_block: int
    """Under `forall`, the grid is one row of enough blocks for this many indices each."""
    host_floats: list[tuple[str, str]]
    """The `struct` format and the host expression of each float that the launcher computes."""
