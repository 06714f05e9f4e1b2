"""The activations that a `forward` calls: functions, and any whose result is only multiplied.

No stand-in can tell what will become of its result, so these are found in the source.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import FunctionType
from typing import Any, NamedTuple

from torch import Tensor, nn

from .activations import FUNCTIONS, Activation, is_named_so, match
from .code import definition_of, publish, rewritten, unwrapped, with_code
from .probing import Unmatched
from .replacement import Findings, Function, note_fallback, obstacle


class _Call(NamedTuple):
    node: ast.Call
    path: tuple[str, ...]  # of the callee, from a global or with "" from the module
    product: ast.BinOp | None  # the only use of its result
    operand: ast.expr  # that stands for it there

    @property
    def part(self) -> str:
        return ".".join(filter(None, self.path)) + ("(x) * up" if self.product else "(x)")


def _is_local(name: str, function: FunctionType) -> bool:
    code = function.__code__
    return name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)


def _self_of(function: FunctionType) -> str:
    return function.__code__.co_varnames[0]


def _path_of(node: ast.expr, function: FunctionType) -> tuple[str, ...]:
    """Empty for what only a call can tell."""
    if isinstance(node, ast.Attribute):
        return (path := _path_of(node.value, function)) and (*path, node.attr)
    if not isinstance(node, ast.Name):
        return ()
    if node.id == _self_of(function):
        return ("",)
    return () if _is_local(node.id, function) else (node.id,)


def _mentions(node: ast.AST, name: str, context: type = ast.expr_context) -> list[ast.Name]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return [each for each in names if each.id == name and isinstance(each.ctx, context)]


def _only_use(
    definition: ast.FunctionDef, assignment: ast.Assign, block: list[ast.stmt]
) -> tuple[ast.Name, list[ast.stmt]] | None:
    """Of the variable that it sets, and the statements up to there, if those only bind names."""
    if len(assignment.targets) != 1 or not isinstance(assignment.targets[0], ast.Name):
        return None
    name, later = assignment.targets[0].id, block[block.index(assignment) + 1 :]
    for count, statement in enumerate(later, 1):
        uses = _mentions(statement, name, ast.Load)
        if len(uses) == 1 and isinstance(statement, ast.Assign | ast.Return):
            is_last = isinstance(statement, ast.Return) or _mentions(statement, name, ast.Store)
            is_alone = len(_mentions(definition, name, ast.Load)) == 1
            has_scope = any(
                isinstance(n, ast.Lambda | ast.comprehension) for n in ast.walk(statement)
            )
            return (uses[0], later[:count]) if (is_last or is_alone) and not has_scope else None
        if _mentions(statement, name) or not isinstance(statement, ast.Assign):
            return None
        if not all(isinstance(target, ast.Name) for target in statement.targets):
            return None
    return None


def _variable_behind(node: ast.expr, function: FunctionType) -> str | None:
    """That it may be a view of, as `x[0].float()` may be of x."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Name) and node.id != _self_of(function):
        return node.id if _is_local(node.id, function) else None
    return None


def _may_overwrite(code: ast.AST, variable: str | None, operand: ast.expr) -> bool:
    """As far as its words tell: it works in place at all, or passes that variable to a call."""
    for node in ast.walk(code):
        if isinstance(node, ast.Attribute) and node.attr.endswith("_"):
            return True
        if isinstance(node, ast.keyword) and node.arg in ("inplace", "out"):
            return True
        if variable and isinstance(node, ast.Call) and {*_mentions(node, variable)} - {operand}:
            return True
    return False


def _calls_in(definition: ast.FunctionDef, function: FunctionType) -> Iterator[_Call]:
    """Every call of one argument whose callee is known beforehand."""
    parents = {child: node for node in ast.walk(definition) for child in ast.iter_child_nodes(node)}

    def product_of(call: ast.Call) -> tuple[ast.BinOp | None, ast.expr]:
        """The activation is put off until then, so nothing may change its argument meanwhile."""
        operand: ast.expr = call
        meanwhile: Sequence[ast.AST] = ()
        if isinstance(assignment := parents[call], ast.Assign):
            fields = (value for _, value in ast.iter_fields(parents[assignment]))
            block = next(each for each in fields if isinstance(each, list) and assignment in each)
            operand, meanwhile = _only_use(definition, assignment, block) or (call, ())
        product = parents[operand]
        if not (isinstance(product, ast.BinOp) and isinstance(product.op, ast.Mult)):
            return None, call
        if product.left is call:
            meanwhile = [product.right]
        variable = _variable_behind(call.args[0], function)
        if any(_may_overwrite(code, variable, operand) for code in meanwhile):
            return None, call
        return product, operand

    for node in parents:
        if not isinstance(node, ast.Call) or len(node.args) != 1 or node.keywords:
            continue
        path = _path_of(node.func, function)
        if not path or isinstance(node.args[0], ast.Starred):
            continue
        product, operand = product_of(node)
        # PyTorch's sigmoid keeps no input, so code may overwrite one that it has a name for.
        if path[-1] != "sigmoid" or product is not None or isinstance(node.args[0], ast.Call):
            yield _Call(node, path, product, operand)


@dataclass(frozen=True, eq=False)
class _StandIn:
    """What the rewritten code calls. `call` is the callee and its argument."""

    activation: Activation
    part: str

    def plain(self, module: nn.Module, call: tuple[Any, Any]) -> Any:
        callee, x = call
        result = self.activation.objection_to(callee) or self.activation.serve(x)
        if not isinstance(result, str):
            return result
        note_fallback(module, self.part, result)
        return callee(x)

    def gated(self, module: nn.Module, call: tuple[Any, Any], up: Any, up_first: bool) -> Any:
        callee, x = call
        if not (obstacle(x, up) or self.activation.objection_to(callee)) and _are_alike(x, up):
            result = self.activation.serve(x, up)
            if not isinstance(result, str):
                return result
        return up * self.plain(module, call) if up_first else self.plain(module, call) * up


def _are_alike(x: Tensor, up: Tensor) -> bool:
    same_order = (x.is_contiguous() and up.is_contiguous()) or x.stride() == up.stride()
    return x.shape == up.shape and x.dtype == up.dtype and x.device == up.device and same_order


def _become_call(node: Any, alias: str, method: str, module: str, **arguments: ast.expr) -> None:
    """Keywords keep the order in which the arguments are worked out."""
    node.__class__ = ast.Call
    node.func = ast.Attribute(ast.Name(alias, ast.Load()), method, ast.Load())
    node.args = [ast.Name(module, ast.Load())]
    node.keywords = [ast.keyword(name, value) for name, value in arguments.items()]


def _edit(
    function: FunctionType, activations: dict[str, Activation], definition: ast.FunctionDef
) -> None:
    module, taken = _self_of(function), set()
    for call in list(_calls_in(definition, function)):
        if call.part not in activations:
            continue
        node, product = call.node, call.product
        alias = publish(function, "activation", _StandIn(activations[call.part], call.part))
        pair = ast.Tuple([node.func, node.args[0]], ast.Load())
        if product is None or product in taken:
            _become_call(node, alias, "plain", module, call=pair)
            continue
        taken.add(product)
        node.__class__ = ast.Tuple  # type: ignore[assignment]
        vars(node).update(vars(pair))
        up_first = product.right is call.operand
        left, right = ("up", "call") if up_first else ("call", "up")
        sides = {left: product.left, right: product.right}
        _become_call(product, alias, "gated", module, **sides, up_first=ast.Constant(up_first))


@lru_cache(1024)
def _paths_in(function: FunctionType) -> dict[str, tuple[str, ...]]:
    try:
        return {call.part: call.path for call in _calls_in(definition_of(function), function)}
    except Unmatched:  # then only the activations that are modules are replaced, each alone
        return {}


def _callees(module: nn.Module) -> dict[str, Any]:
    function = unwrapped(getattr(type(module), "forward", None))
    if function is None or function.__code__.co_argcount == 0:
        return {}
    scope, names = function.__globals__, function.__code__.co_names
    known = vars(module) | module._modules
    if not any(name in FUNCTIONS or is_named_so(known.get(name)) for name in names):
        return {}
    found = {}
    for part, (first, *rest) in _paths_in(function).items():
        callee = scope.get(first) if first else module
        for name in rest:
            callee = getattr(callee, name, None)
        is_patched_itself = not first and isinstance(callee, nn.Module) and not part.endswith("up")
        if is_named_so(callee) and not is_patched_itself:
            found[part] = callee
    return found


def parts(module: nn.Module) -> list[str]:
    return list(_callees(module))


@lru_cache(256)
def _run_of(forward: Function, activations: tuple[tuple[str, Activation], ...]) -> Function:
    function: Any = unwrapped(forward)
    return with_code(forward, rewritten(function, partial(_edit, function, dict(activations))))


def examine(module: nn.Module, forward: Function) -> Findings:
    activations, skipped = {}, {}
    for part, callee in _callees(module).items():
        try:
            activations[part] = match(callee)
        except Unmatched as reason:
            skipped[part] = str(reason)
    replaced = {part: each.described(part.endswith("up")) for part, each in activations.items()}
    run = _run_of(forward, tuple(activations.items())) if activations else None
    return Findings(replaced, skipped, run)
