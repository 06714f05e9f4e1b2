"""Copies of a function that call something else, and share all the rest."""

from __future__ import annotations

import ast
import copy
import inspect
import linecache
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from torch import nn

from .probing import Unmatched
from .replacement import Function


def held_by(callee: Any) -> Any:
    """transformers may wrap a function in a module, whose `forward` passes anything on."""
    if not isinstance(callee, nn.Module):
        return callee
    cells = getattr(type(callee).forward, "__closure__", None) or ()
    return next(filter(inspect.isfunction, (cell.cell_contents for cell in cells)), callee.forward)


def unwrapped(function: Any) -> FunctionType | None:
    inner = inspect.unwrap(function) if isinstance(function, FunctionType) else None
    return inner if isinstance(inner, FunctionType) else None


def with_code(function: Any, code: CodeType) -> Function:
    """Decorators around it are copied too."""
    inner, cells = getattr(function, "__wrapped__", None), function.__closure__
    if inner is not None:
        if not any(cell.cell_contents is inner for cell in cells or ()):
            raise Unmatched("its code has a decorator that can't be copied")
        original, inner = inner, with_code(inner, code)
        cells = tuple(CellType(inner) if cell.cell_contents is original else cell for cell in cells)
    own = code if inner is None else function.__code__
    made = FunctionType(own, function.__globals__, function.__name__, function.__defaults__, cells)
    made.__kwdefaults__ = function.__kwdefaults__
    if inner is not None:
        made.__wrapped__ = inner  # type: ignore[attr-defined]
    return made


def publish(function: FunctionType, name: str, value: object) -> str:
    """A function can call only what its module has, so a stand-in goes there too."""
    alias = f"_mortar_{name}_{id(value):x}"
    function.__globals__[alias] = value
    return alias


@lru_cache(8)
def _parsed(source: str) -> ast.Module:
    return ast.parse(source)


def _file_of(function: FunctionType) -> ast.Module:
    return _parsed("".join(linecache.getlines(function.__code__.co_filename, function.__globals__)))


def _definitions(node: ast.AST) -> Iterator[tuple[Any, int]]:
    """Each function's definition, as the list that holds it and its place there."""
    for field in ("body", "orelse", "finalbody", "handlers"):
        statements = getattr(node, field, None)
        for place, statement in enumerate(statements if isinstance(statements, list) else ()):
            if isinstance(statement, ast.FunctionDef):
                yield statements, place
            yield from _definitions(statement)


def _place_of(function: FunctionType) -> tuple[list[Any], int]:
    code = function.__code__
    for statements, place in _definitions(_file_of(function)):
        node = statements[place]
        first_line = [*node.decorator_list, node][0].lineno
        if (node.name, first_line) == (code.co_name, code.co_firstlineno):
            return statements, place
    raise Unmatched("its source is not at hand")


def definition_of(function: FunctionType) -> ast.FunctionDef:
    statements, place = _place_of(function)
    return copy.deepcopy(statements[place])  # type: ignore[no-any-return]


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)


def rewritten(function: FunctionType, edit: Callable[[ast.FunctionDef], None]) -> CodeType:
    """Its code, after an edit of its source. The file is compiled whole, as its imports matter."""
    own, (statements, place) = function.__code__, _place_of(function)
    original, file = statements[place], _file_of(function)

    def compiled(definition: ast.FunctionDef) -> CodeType | None:
        statements[place] = definition
        try:
            codes = _codes_in(compile(file, own.co_filename, "exec", dont_inherit=True))
        finally:
            statements[place] = original
        key = own.co_name, own.co_firstlineno
        return next((code for code in codes if (code.co_name, code.co_firstlineno) == key), None)

    edit(edited := definition_of(function))
    code = compiled(ast.fix_missing_locations(edited))
    if code is None or compiled(original) != own:
        raise Unmatched("its source is not that of the code that runs")
    return code
