"""The nodes of the IR.

A region is a list of nodes that ends in a `Jump`, or in a construct that is never left by its end.
A jump names an enclosing construct: it leaves an `If` or a `Scope` and gives its results, or starts
the next iteration of a loop. A value is visible from its definition to the end of its region, so
whatever leaves a construct does so as the argument of a jump.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar, Type
from inbounds.support.location import Location

next_serial = itertools.count().__next__

MAX_REPORTED = 10  # values per check: the bounds of a slice and a shape of the greatest rank
LOG_WORDS = 1 << 20
MAX_GRID = (2**31 - 1, 65535, 65535)
# Kernels are specialised on whether extents, strides, integers and thread counts are at most this. Then an
# index plus an extent is still an i32, and the product of two an i64.
SMALL = 1 << 30
FORALL_BLOCK = 256  # under `forall`, a block counts as this many indices of the last axis


class Value:
    """An SSA value. Later values have greater serial numbers."""

    __slots__ = ("serial", "type")

    def __init__(self, type: Type) -> None:
        self.type: Any = type
        self.serial = next_serial()


class Const(Value):
    """A number that is visible everywhere. A bool is 0 or 1."""

    __slots__ = ("value",)

    def __init__(self, type: Scalar, value: int | float) -> None:
        super().__init__(type)
        self.value: Any = type.convert(value)


class Role(enum.Enum):
    """What a parameter tells the kernel about its argument."""

    SCALAR = enum.auto()
    DATA = enum.auto()  # the address of an array's first element
    DESCRIPTORS = enum.auto()  # the address of a ragged array's rows of i64: address, shape, strides
    EXTENT = enum.auto()
    STRIDE = enum.auto()
    DOMAIN = enum.auto()  # an extent of the shape given to `forall`


class Parameter(Value):
    """A value given at launch. `name` is how the user would write it, such as `a.shape[1]`."""

    __slots__ = ("bounds", "fixed", "name", "role")

    def __init__(self, type: Type, name: str, role: Role, bounds: tuple[int, int] | None = None) -> None:
        super().__init__(type)
        self.name, self.role = name, role
        self.bounds = bounds  # an inclusive range that the signature guarantees
        # The only value that the signature allows, if there is just one. The prover is not told, so that no
        # check's placement depends on it.
        self.fixed: int | None = None

    @property
    def promised(self) -> tuple[int, int] | None:
        """The inclusive range that the code may assume."""
        return self.bounds if self.fixed is None else (self.fixed, self.fixed)


class Failure(enum.Enum):
    """What a failed check means, and the values that it reports."""

    INDEX = enum.auto()  # index, shape...
    SLICE = enum.auto()  # low, high, shape...
    VECTOR = enum.auto()  # first index, shape...; the detail is the length
    LAYOUT = enum.auto()  # shape...; the detail says what is wrong
    DIVISION = enum.auto()  # nothing; the detail is the message
    ASSERTION = enum.auto()  # the values of the template's fields
    REQUIREMENT = enum.auto()  # nothing; the detail is the source. Launches test it, so it never fails


@dataclass(frozen=True, slots=True)
class Template:
    """Text with run-time values in it: a `str.format` pattern and the type of each value.

    A field whose name is a shape, such as `{4x8}`, is a tile. Its values are those of `shown_ranges`.
    """

    pattern: str
    types: tuple[Scalar, ...] = ()


MOST_SHOWN = 1000  # As in NumPy, only the edges of a larger tile are printed.


def shown_ranges(shape: tuple[int, ...]) -> list[list[range]]:
    """The parts of each axis of a tile that are recorded for `print`."""
    is_large = math.prod(shape) > MOST_SHOWN
    return [
        [range(4), range(extent - 4, extent)] if is_large and extent > 8 else [range(extent)]
        for extent in shape
    ]


@dataclass(frozen=True, slots=True)
class Site:
    """A place in a kernel that can fault, with what is needed to turn its values into an exception."""

    failure: Failure
    where: Location
    subject: str = ""
    axis: int = 0
    detail: Template = Template("")


@dataclass(frozen=True, slots=True)
class Remark:
    """What an optimisation did at a place in the source, or why it did nothing. `explain` shows it."""

    where: Location
    message: str  # It starts with the outcome, as in "not vectorised: ...".


Region = list["Node"]


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """The base of all nodes: the values that it uses, those that it defines, and its source position."""

    args: list[Value]
    results: list[Value]
    where: Location

    @property
    def regions(self) -> tuple[Region, ...]:
        return ()


@dataclass(eq=False, repr=False, slots=True)
class Op(Node):
    """An operation without regions. `ops.Opcode` says what each one's `attribute` is."""

    code: Opcode
    attribute: Any = None


@dataclass(eq=False, repr=False, slots=True)
class Check(Node):
    """Stops the thread unless `args[0]` is true. The other arguments are integers to report."""

    site: Site

    @property
    def reported(self) -> list[Value]:
        return self.args[1:]


@dataclass(eq=False, repr=False, slots=True)
class RangeCheck(Node):
    """Stops the thread unless `0 <= args[0] < args[1]`, or `<= args[1]` if `inclusive`.

    The limit `args[1]` is never negative. The other arguments are integers to report.
    A side whose flag is false is known to hold.
    """

    site: Site
    inclusive: bool = False
    lower: bool = True
    upper: bool = True

    @property
    def reported(self) -> list[Value]:
        return self.args[2:]


@dataclass(eq=False, repr=False, slots=True)
class Jump(Node):
    """Leaves an enclosing `If` or `Scope`, or starts a loop's next iteration, and passes `args` to it."""

    target: Construct


@dataclass(eq=False, repr=False, slots=True)
class Scope(Node):
    """Runs its body once. It is the target of a `break`, or of a `return` from an inlined function.

    Its arguments, if it has any, mean what `staging.py` says.
    """

    body: Region = field(default_factory=list)

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.body,)


@dataclass(eq=False, repr=False, slots=True)
class If(Node):
    """Runs one of two regions, as `args[0]` says."""

    then: Region = field(default_factory=list)
    otherwise: Region = field(default_factory=list)

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.then, self.otherwise)


@dataclass(eq=False, repr=False, slots=True)
class Loop(Node):
    """Repeats its body until a jump goes further out. `carried` starts as `args`."""

    carried: list[Value] = field(default_factory=list)
    body: Region = field(default_factory=list)

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.body,)


@dataclass(eq=False, repr=False, slots=True)
class For(Node):
    """Runs its body for each `index` in Python's `range(*args[:3])`, whose step is not zero.

    `carried` starts as `args[3:]`. When the range is used up, the results are the carried values.
    """

    index: Value
    carried: list[Value] = field(default_factory=list)
    body: Region = field(default_factory=list)
    exact: bool = False  # the step is positive, and adding it to the index never wraps
    independent: bool = False  # No proof about the index rests on the checks of an earlier iteration.

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.body,)


Construct = Scope | If | Loop | For
AnyLoop = Loop | For
AnyCheck = Check | RangeCheck
Given = Const | Parameter  # The values that no node defines.


@dataclass(frozen=True, slots=True)
class Grid:
    """A launch of blocks of this shape, axis 0 fastest."""

    block: tuple[int, int, int]
    small: bool = True  # no axis has more than SMALL threads

    @property
    def threads(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]


@dataclass(frozen=True, slots=True)
class Forall:
    """A launch of one thread per index of a shape, which is given by the last `rank` parameters."""

    rank: int
    small: bool = True  # there are at most SMALL indices


Geometry = Grid | Forall


@dataclass(eq=False, repr=False, slots=True)
class Program:
    """One kernel, specialised on the types of its arguments. A thread ends by leaving `body`.

    Its tables name only parameters, which no pass replaces. A fact about any other value is an operation.
    """

    name: str
    geometry: Geometry
    parameters: list[Parameter]
    body: Scope
    fast_math: bool = False
    # What each `print` writes. If there are any, the parameter after the arguments points to LOG_WORDS
    # zeroed words: the count of words asked for, then each line's template, from 1, and its values.
    prints: list[Template] = field(default_factory=list)
    # Each pair of arguments of which a slice of the first is assigned from the second. They may not overlap.
    copies: set[tuple[Parameter, Parameter]] = field(default_factory=set)
    partitioned: set[Value] = field(default_factory=set)  # The arguments made by `ib.partition`.
    remarks: list[Remark] = field(default_factory=list)

    def regions(self) -> list[Region]:
        return [region for node in walk([self.body]) for region in node.regions]

    def checks(self) -> list[AnyCheck]:
        return [node for node in walk(self.body.body) if isinstance(node, AnyCheck)]

    def ops(self, codes: frozenset[Opcode] | set[Opcode]) -> list[Op]:
        return [node for node in walk(self.body.body) if isinstance(node, Op) and node.code in codes]


def walk(region: Region) -> Iterator[Node]:
    """Every node of a region and of those inside it, in source order."""
    stack = [iter(region)]
    while stack:
        for node in stack[-1]:
            yield node
            if type(node) is not Op and (regions := node.regions):
                stack.append(itertools.chain(*regions))
                break
        else:
            stack.pop()


def may_leave(node: Node) -> bool:
    """Whether a thread that starts a node may not reach the next, because of a jump or a check."""
    inside = list(walk([node]))
    targets = {each.target for each in inside if isinstance(each, Jump)}
    return not targets.issubset(inside) or any(isinstance(each, AnyCheck) for each in inside)


def receivers(construct: Construct) -> list[Value]:
    """The values that take the arguments of a jump to `construct`."""
    return construct.carried if isinstance(construct, AnyLoop) else construct.results


def initial(loop: Loop | For) -> list[Value]:
    """What a loop's carried values start as."""
    return loop.args[3:] if isinstance(loop, For) else loop.args


def definitions(node: Node) -> list[Value]:
    """The values that a node defines, for its own regions and for what follows it."""
    if isinstance(node, For):
        return [node.index, *node.carried, *node.results]
    return node.carried if isinstance(node, Loop) else node.results
