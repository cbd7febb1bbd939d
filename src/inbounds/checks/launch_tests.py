"""Launch tests: replaces checks by a test on the host, made once for each launch.

The prover asks `AtLaunch` which tests the host can compute. If a test fails, the launch runs a variant of the
kernel that keeps those checks.
"""

from __future__ import annotations

from inbounds.checks.conditions import NotNegative, Test
from inbounds.checks.host_values import HostValues
from inbounds.checks.polynomial import LAUNCH, Polynomial
from inbounds.ir import nodes as ir


class AtLaunch:
    """The launch as a test point. Its tests are evaluated with Python's integers, so nothing can wrap."""

    scope_depth, max_loaded_bound = LAUNCH, 1 << 16

    def __init__(self, host: HostValues) -> None:
        self.host = host

    def knows(self, value: ir.Value) -> bool:
        return self.host.of(value) is not None

    def can_compute(self, poly: Polynomial) -> bool:
        return all(
            self.can_compute(atom.quotient[0]) if atom.quotient else atom.value and self.knows(atom.value)
            for atom in poly.atoms()
        )

    def test(self, poly: Polynomial) -> Test:
        return self.can_compute(poly) and NotNegative(poly)
