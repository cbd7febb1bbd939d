"""How a block that has a producer is divided: its threads, registers and shared memory."""

from __future__ import annotations

from typing import NamedTuple

from inbounds.codegen.cuda.instructions import WARPGROUP, WORKING_REGISTERS, Outbox, Ring
from inbounds.codegen.cuda.nvvm import MOST_REGISTERS, REGISTER_FILE
from inbounds.ir.ops import WARP_SIZE

_PRODUCER_REGISTERS = 24


class Roles(NamedTuple):
    """The numbers of threads and registers, and the buffers."""

    consumers: int
    rings: list[Ring]
    outboxes: list[Outbox]
    is_persistent: bool
    """Whether to launch only as many blocks as run at once, which needs their work to be regular."""
    held: int
    """The most registers in which a consumer holds a loop's sums and factors."""

    @property
    def buffers(self) -> list[Ring | Outbox]:
        """What has shared memory and a tensor map of its own."""
        return [*self.rings, *self.outboxes]

    @property
    def cluster(self) -> int:
        return 1 + any(ring.is_multicast for ring in self.rings)

    @property
    def threads(self) -> int:
        """A large block gets a whole warpgroup, since only that can give its registers to the others."""
        return self.consumers + (WARPGROUP if self.consumers > WARPGROUP else WARP_SIZE)

    @property
    def registers(self) -> int | None:
        """The registers that each thread must start with, if the producer gives some away."""
        return REGISTER_FILE // self.threads // 8 * 8 if self.consumers > WARPGROUP else None

    @property
    def consumer_registers(self) -> int:
        if not self.registers:
            return MOST_REGISTERS
        most = (self.registers * self.threads - _PRODUCER_REGISTERS * WARPGROUP) // self.consumers // 8 * 8
        # With the least, the producer spills a little. That is better than if the consumers did.
        return most - 8 if self.held + WORKING_REGISTERS <= most - 8 else most

    @property
    def producer_registers(self) -> int:
        assert self.registers
        return (
            (self.registers * self.threads - self.consumer_registers * self.consumers) // WARPGROUP // 8 * 8
        )
