"""The RoPE and norm functions that a `forward` calls.

It may call them itself, through a function of its own file, or through diffusers' processors.
"""

from __future__ import annotations

import ast
import dis
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType
from typing import Any

from torch import nn
from torch.compiler import is_compiling

from . import norm_functions, rope_functions
from .code import held_by, publish, rewritten, unwrapped, with_code
from .probing import Unmatched, match_once
from .replacement import MARK, Findings, Function, disguised, note_fallback

_KINDS = (rope_functions, norm_functions)
"""Each has `is_named_so(name)`, and `match(function)`, whose result serves the function's calls."""


def _kind_of(name: str) -> Any:
    return next((kind for kind in _KINDS if kind.is_named_so(name)), None)


@lru_cache(4096)
def _globals_read(code: CodeType) -> list[str]:
    """But for those that it also has attributes of the same name for."""
    steps = [step for step in dis.get_instructions(code) if step.opcode in dis.hasname]
    others = {step.argval for step in steps if step.opname != "LOAD_GLOBAL"}
    return [name for name in code.co_names if name not in others]


@lru_cache(1024)
def _nested_in(function: FunctionType) -> dict[str, FunctionType]:
    """Those that it defines itself, and that need nothing but their arguments."""
    codes = (each for each in function.__code__.co_consts if isinstance(each, CodeType))
    return {
        code.co_name: FunctionType(code, function.__globals__)
        for code in codes
        if _kind_of(code.co_name) and not code.co_freevars
    }


def _callees(function: Any, depth: int = 1) -> Iterator[tuple[str, Any, bool]]:
    """Each one's name, itself, and whether it is only a way to others."""
    if (inner := unwrapped(held_by(function))) is None:
        return
    code, scope = inner.__code__, inner.__globals__
    for name in code.co_names:
        callee = scope.get(name)
        helper = unwrapped(held_by(callee)) if depth > 0 else None
        is_in_file = helper is not None and helper.__globals__ is scope
        is_way = is_in_file and any(_callees(callee, depth - 1))
        if (is_way or (callable(callee) and _kind_of(name))) and name in _globals_read(code):
            yield name, callee, is_way
    yield from ((name, nested, False) for name, nested in _nested_in(inner).items())


def _calling_module() -> Any:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if isinstance(first, nn.Module) and MARK in vars(first):
            return first
        frame = frame.f_back
    return None


def _stand_in(scope: dict[str, Any], name: str, serve: Callable[..., Any]) -> Function:
    stock = scope[name]

    def run(current: Function, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        result = serve(arguments, named) if current is stock else "it has been replaced"
        if not isinstance(result, str):
            return result
        if not is_compiling():
            note_fallback(_calling_module(), name, result)
        return current(*arguments, **named)

    def stand_in(*arguments: Any, **named: Any) -> Any:
        return run(scope[name], arguments, named)

    return disguised(stand_in, stock)


def _passing_on(*arguments: Any, **named: Any) -> Any:
    """Its code, with another name for that global, takes a nested function's place."""
    return _passing_on(*arguments, **named)


def _through(helper: Function, stock: Any) -> Callable[..., Any]:
    def may_be_a_hub_kernel() -> bool:
        if is_compiling():
            return True
        wrappers = getattr(_calling_module(), "_kernel_funcs", {})
        return any("forward" in vars(each) for each in wrappers.values())

    def serve(arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        gives_way = isinstance(stock, nn.Module) and may_be_a_hub_kernel()
        return (stock if gives_way else helper)(*arguments, **named)

    return serve


@lru_cache(256)
def _redirected(function: Function, callees: tuple[tuple[str, Any, bool], ...]) -> Findings:
    inner: Any = unwrapped(function)
    code, nested, found, aliases = inner.__code__, _nested_in(inner), Findings({}, {}), {}
    for name, callee, is_way in callees:
        try:
            if (kind := _kind_of(name)) is None:
                raise Unmatched("")
            matched = match_once(callee, partial(kind.match, callee), lambda _: True)
            found.replaced[name], serve = matched.described(), matched.serve
        except Unmatched as reason:
            if not is_way:
                found.skipped[name] = str(reason)
                continue
            further = _redirected(held_by(callee), tuple(_callees(callee, 0)))
            found.replaced.update(further.replaced)
            found.skipped.update(further.skipped)
            if further.run is None:
                continue
            serve = _through(further.run, callee)
        scope = nested if name in nested else inner.__globals__
        aliases[name] = publish(inner, name, _stand_in(scope, name, serve))

    def constant(each: Any) -> Any:
        if not (isinstance(each, CodeType) and each.co_name in nested.keys() & aliases.keys()):
            return each
        return _passing_on.__code__.replace(co_names=(aliases[each.co_name],))

    names = tuple(name if name in nested else aliases.get(name, name) for name in code.co_names)
    changed = code.replace(co_names=names, co_consts=tuple(map(constant, code.co_consts)))
    return found._replace(run=with_code(function, changed) if aliases else None)


# ---- Processors


def _processor_of(module: nn.Module) -> Function | None:
    """The code of the object that `forward` hands its work to."""
    forward = unwrapped(getattr(type(module), "forward", None))
    if forward is None or "processor" not in forward.__code__.co_names:
        return None
    return vars(type(getattr(module, "processor", None))).get("__call__")


@lru_cache(256)
def _calling_processor(forward: Function, stock: Function, run: Function) -> Function:
    def call(processor: Any, *arguments: Any, **named: Any) -> Any:
        if type(processor).__call__ is stock:
            return run(processor, *arguments, **named)
        return processor(*arguments, **named)

    def edit(definition: ast.FunctionDef) -> None:
        for node in ast.walk(definition):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "processor":
                node.args.insert(0, node.func)
                node.func = ast.Name(publish(inner, "processor", call), ast.Load())

    inner: Any = unwrapped(forward)
    return with_code(forward, rewritten(inner, edit))


def _names_in(function: Any, depth: int = 1) -> Iterator[str]:
    for name, callee, is_way in _callees(function, depth):
        yield from _names_in(callee, 0) if is_way and not _kind_of(name) else [name]


def parts(module: nn.Module) -> list[str]:
    return list(_names_in(_processor_of(module) or getattr(type(module), "forward", None)))


def examine(module: nn.Module, forward: Function) -> Findings:
    processor = _processor_of(module)
    found = _redirected(processor or forward, tuple(_callees(processor or forward)))
    if processor is None or found.run is None:
        return found
    return found._replace(run=_calling_processor(forward, processor, found.run))
