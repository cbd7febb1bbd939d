"""Finding a function's syntax tree, and positions in it."""

from __future__ import annotations

import ast
import functools
import weakref
from collections.abc import Iterable

from inbounds.language.function import Function
from inbounds.support.errors import CompileError
from inbounds.support.location import Location

Definition = ast.FunctionDef | ast.Lambda
_OWN_SCOPE = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp)


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """A file's functions, by the name and first line that their code objects have."""
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found.setdefault((node.name, first.lineno), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


_found = weakref.WeakKeyDictionary[Function, Definition]()  # Weak, as a closure may be large.


def definition_of(function: Function) -> Definition:
    if function in _found:
        return _found[function]
    code = function.python.__code__
    try:
        candidates = _definitions("".join(function.lines)).get((code.co_name, code.co_firstlineno), [])
    except SyntaxError:
        candidates = []
    if len(candidates) > 1:
        raise CompileError(f"{code.co_filename} has several lambdas on line {code.co_firstlineno}; use `def`")
    if not candidates:
        raise CompileError(
            f"cannot read the source of `{code.co_name}` from {code.co_filename}; "
            "define kernels with `def` in a file, a notebook cell or `python -c`, or at the REPL of Python "
            "3.13 or later. Python keeps no source for older REPLs, for `exec` or for a script piped to it"
        )
    return _found.setdefault(function, candidates[0])


def locate(
    function: Function, name: str, node: ast.expr | ast.stmt | ast.pattern, caller: Location | None
) -> Location:
    """The first line of a node."""
    line = function.lines[node.lineno - 1].rstrip()
    start = node.col_offset
    end = node.end_col_offset if node.end_lineno == node.lineno else None
    if not line.isascii():  # the parser counts bytes
        start = len(line.encode()[:start].decode())
        end = len(line.encode()[:end].decode())
    filename = function.python.__code__.co_filename
    return Location(filename, name, node.lineno, line, start, len(line) if end is None else end, caller)


text_of = functools.lru_cache(maxsize=4096)(ast.unparse)


@functools.lru_cache(maxsize=4096)
def assigned_in(root: ast.AST) -> tuple[str, ...]:
    """The names that a statement or a function's body binds or deletes, in source order."""
    return tuple(dict.fromkeys(_bindings(ast.iter_child_nodes(root))))


@functools.lru_cache(maxsize=4096)
def yields(root: ast.AST) -> bool:
    """Whether a statement or a function's body has a `yield` of its own."""
    children = (node for node in ast.iter_child_nodes(root) if not isinstance(node, _OWN_SCOPE))
    statements = (node for node in children if not isinstance(node, ast.expr))
    is_yield = isinstance(root, ast.Expr) and isinstance(root.value, ast.Yield | ast.YieldFrom)
    return is_yield or any(map(yields, statements))


@functools.lru_cache(maxsize=1024)
def has_inner_scope(definition: Definition) -> bool:
    return any(isinstance(node, _OWN_SCOPE) and node is not definition for node in ast.walk(definition))


@functools.lru_cache(maxsize=1024)
def local_names(definition: Definition) -> frozenset[str]:
    parameters = [node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
    return frozenset([*parameters, *assigned_in(definition)])


@functools.lru_cache(maxsize=4096)
def named_in(root: ast.AST) -> tuple[str, ...]:
    names = (node.id for node in ast.walk(root) if isinstance(node, ast.Name))
    return tuple(dict.fromkeys([*names, *assigned_in(root)]))


@functools.lru_cache(maxsize=1024)
def read_outside_their_loops(definition: Definition) -> frozenset[str]:
    """The names that are read anywhere but in the body of a `for` or a comprehension that binds them."""
    return frozenset(_free_reads(definition))


def _free_reads(root: ast.AST) -> set[str]:
    if isinstance(root, ast.Name):
        return set() if isinstance(root.ctx, ast.Store) else {root.id}
    names = set[str]().union(*map(_free_reads, ast.iter_child_nodes(root)))
    for clause in [root] if isinstance(root, ast.For) else getattr(root, "generators", ()):
        names -= set(named_in(clause.target))
    return names


def _bindings(nodes: Iterable[ast.AST]) -> Iterable[str]:
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.FunctionDef):
            yield node.name
        elif not isinstance(node, _OWN_SCOPE):
            if isinstance(node, ast.MatchAs | ast.MatchStar) and node.name:
                yield node.name
            yield from _bindings(ast.iter_child_nodes(node))


@functools.lru_cache(maxsize=4096)
def read_after(definition: Definition, loop: ast.For) -> frozenset[str]:
    """The names that a loop's body assigns, and that the first later line to mention them reads."""
    assigned = [name for name in assigned_in(loop) if name not in named_in(loop.target)]
    end, later = loop.body[-1].end_lineno or loop.lineno, _mentions(definition)
    firsts = (next((each for each in later.get(name, ()) if each[0] > end), None) for name in assigned)
    return frozenset(name for name, first in zip(assigned, firsts, strict=True) if first and not first[1])


@functools.lru_cache(maxsize=1024)
def _mentions(definition: Definition) -> dict[str, list[tuple[int, bool]]]:
    """For each name, the line of each mention and whether that only assigns it. A line's reads come first."""
    nodes, found = list(ast.walk(definition)), dict[str, list[tuple[int, bool]]]()
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    inner = {name for node in nodes if node is not definition for name in _shadowing(node)}
    for node in nodes:
        if isinstance(node, ast.Name) and node not in inner:
            is_assigned = isinstance(node.ctx, ast.Store) and node not in updated
            found.setdefault(node.id, []).append((node.lineno, is_assigned))
    return {name: sorted(mentions) for name, mentions in found.items()}


def _shadowing(node: ast.AST) -> list[ast.Name]:
    """The mentions of the variables that are a comprehension's or a nested function's own."""
    if isinstance(node, ast.GeneratorExp | ast.ListComp):
        targets = (each for part in node.generators for each in ast.walk(part.target))
        own = frozenset(each.id for each in targets if isinstance(each, ast.Name))
    elif isinstance(node, ast.FunctionDef | ast.Lambda):
        own = local_names(node)
    else:
        return []
    return [each for each in ast.walk(node) if isinstance(each, ast.Name) and each.id in own]
