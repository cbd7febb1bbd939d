"""That the loads and stores of tile code stay within their shared memory, although they have no checks."""

from audit import terms
from audit.auditor import Auditor
from audit.solver import Verdict
from inbounds.ir.ops import Opcode


def audit_with_places(plan):
    """The obligations of `auditor.audit`, and one of the kind "place" for each such access."""
    auditor = _PlaceAuditor(plan)
    auditor.node(plan.program.body)
    return auditor.obligations


class _PlaceAuditor(Auditor):
    def __init__(self, plan):
        super().__init__(plan)
        self.places = {}
        """For a pointer into shared memory: its allocation's size, and the indices and strides from there."""

    def audit_operation(self, op):
        super().audit_operation(op)
        if op.code is Opcode.SHARED:
            self.places[op.results[0]] = op.attribute, ()
        elif op.args and op.args[0] in self.places:
            size, steps = self.places[op.args[0]]
            if op.code is Opcode.ELEMENT:
                self.places[op.results[0]] = size, (*steps, self.all(op.args[1:]))
            elif op.code in (Opcode.LOAD, Opcode.STORE):
                self.require_inside(
                    op, steps, size - sum(each.type.itemsize for each in op.results or op.args[1:])
                )

    def require_inside(self, op, steps, last):
        """The ranges that are already confirmed settle most accesses without the solver."""
        claim = "an access is within its shared memory"
        ends = [
            [a * b for a in self.facts.range_of(index)[:2] for b in self.facts.range_of(stride)[:2]]
            for index, stride in steps
        ]
        if sum(map(min, ends)) >= 0 and sum(map(max, ends)) <= last:
            self.record("place", claim, op, Verdict.CONFIRMED)
        else:
            offset = terms.total([0, *(("*", *step) for step in steps)])
            self.require("place", claim, op, terms.between(0, offset, last), on_bits=True)
