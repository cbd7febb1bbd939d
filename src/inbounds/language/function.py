"""Python functions whose source the compiler reads."""

from __future__ import annotations

import builtins
import functools
import inspect
import sys
import types
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from inbounds.language.pickling import Picklable
from inbounds.language.source_lines import source_lines
from inbounds.support.errors import CompileError
from inbounds.support.lazy import lazy
from inbounds.support.torch_inline import GraphConstant

F = TypeVar("F", bound=Callable[..., Any])


def surrounding_names() -> dict[str, Any]:
    """The locals of the function that is applying a decorator, which string annotations may name."""
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(
        ("inbounds.language.", "inbounds.runtime.launch.kernel")
    ):
        frame = frame.f_back
    if frame.f_locals is frame.f_globals:
        return {}
    # Holding on to anything else would keep the caller's arrays alive.
    return {
        name: value
        for name, value in frame.f_locals.items()
        if isinstance(value, type | types.ModuleType | int) or type(value).__module__.startswith(_OUR_TYPES)
    }


_OUR_TYPES = ("inbounds.ir", "inbounds.language")


def evaluate_annotation(annotation: Any, names: Mapping[str, Any], owner: str) -> Any:
    while isinstance(annotation, str):
        try:
            annotation = eval(annotation, {}, names)
        except Exception as error:
            raise CompileError(
                f"cannot evaluate the annotation `{annotation}` of `{owner}`: {error}"
            ) from None
    return annotation


class Function(Picklable, GraphConstant):
    """A function that kernels may call. Called from Python, it runs as Python."""

    def __init__(self, python: Callable[..., Any], surroundings: Mapping[str, Any]) -> None:
        if not isinstance(python, types.FunctionType):
            raise CompileError(f"expected a Python function, not {python!r}")
        functools.update_wrapper(self, python)
        self.python = python
        self.surroundings = surroundings
        # Taken now, so that editing the file of a running program does not change its kernels.
        self.lines = source_lines(python)

    @lazy
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.python, follow_wrapped=False)

    @lazy
    def annotations(self) -> dict[str, Any]:
        return {name: self.evaluate(value) for name, value in self.python.__annotations__.items()}

    @lazy
    def own_lines(self) -> list[str]:
        """The function's source lines from its first decorator on, found without parsing the file."""
        code = self.python.__code__
        first = code.co_firstlineno - 1
        if first >= len(self.lines):
            return []
        end = max(line or 0 for _, line, _, _ in code.co_positions())
        end, indent = max(end, first + 1), _indent(self.lines[first])
        # Code that Python dropped has no position, but is indented.
        for number in range(end, len(self.lines)):
            line = self.lines[number]
            if line.strip() and not line.lstrip().startswith("#"):
                if _indent(line) <= indent and line.lstrip()[0] not in ")]}":
                    break
                end = number + 1
        return self.lines[first:end]

    def definition(self) -> tuple[Any, ...]:
        """Everything that the function's translation depends on, apart from the names that its body reads."""
        defaults = [p.default for p in self.signature.parameters.values() if p.default is not p.empty]
        source = "".join(self.own_lines)
        return self.python.__code__.co_name, source, tuple(self.annotations.items()), tuple(defaults)

    def evaluate(self, annotation: Any) -> Any:
        names = ChainMap(self.closure(), dict(self.surroundings), self.python.__globals__)
        return evaluate_annotation(annotation, names, self.python.__name__)

    def closure(self) -> dict[str, Any]:
        cells = zip(self.python.__code__.co_freevars, self.python.__closure__ or (), strict=True)
        return {name: cell.cell_contents for name, cell in cells if _is_filled(cell)}

    def lookup(self, name: str) -> Any:
        """The value of a name that is not local. Raises KeyError if it has none."""
        if name in self.python.__code__.co_freevars:
            return self.closure()[name]
        return ChainMap(self.python.__globals__, vars(builtins))[name]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.python(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _state(self) -> dict[str, Any]:
        source = {"lines": self.lines, "filename": self.python.__code__.co_filename}
        return {"surroundings": self.surroundings, "annotations": self.annotations, **source}

    def _restore(self, python: Any, **state: Any) -> None:
        python.__code__ = python.__code__.replace(co_filename=state["filename"])  # cloudpickle drops it.
        python.__annotations__ = state["annotations"]
        Function.__init__(self, python, state["surroundings"])
        self.lines = state["lines"]

    def __repr__(self) -> str:
        return f"<ib.function {self.python.__qualname__}>"


def function(python: F) -> F:
    """Makes a helper that kernels can call. It is inlined at each call, and may not recurse."""
    return cast(F, Function(python, surrounding_names()))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_filled(cell: types.CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True
