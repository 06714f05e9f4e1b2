"""The grid of work: each cell's tensors, its formula, and what a contestant must make of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from harness.formulas import EPS, as_int8, gpt_oss, normed, rotated

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
ODD_WIDTH = 1161  # 9 heads of 129, of which 128 are rotated
SHAPES = [
    *((tokens, 4096) for tokens in (1, 32, 512, 8192)),
    *((512, width) for width in (128, 896, ODD_WIDTH, 16384)),
]
ROTATED, BASE = 128, 10000.0
VOCABULARY = 32000

Formula = Callable[..., tuple[Tensor, ...]]


class Head(NamedTuple):
    width: int
    rotated: int


class Contestant(NamedTuple):
    call: Callable[[], Any]
    results: Callable[[], Sequence[Tensor]]  # calls it too


def qk_norm_rope(*tensors: Tensor) -> tuple[Tensor, ...]:
    q, k, q_weight, k_weight, positions, cos, sin = tensors
    angles = cos[positions, None], sin[positions, None]
    return rotated(normed(q, q_weight), *angles), rotated(normed(k, k_weight), *angles)


# A peer looks a position up in tables that were made beforehand, as serving engines do.
NORMS_AND_ROPE: dict[str, Formula] = {
    "rms_norm": lambda x, weight: (normed(x, weight),),
    "layer_norm": lambda x, w, b: (functional.layer_norm(x, w.shape, w, b, EPS),),
    "l2_norm": lambda x: (functional.normalize(x, dim=-1, eps=EPS),),
    "apply_rope": lambda x, cos, sin: (rotated(x, cos, sin),),
    "rope": lambda x, at, cos, sin: (rotated(x, cos[at, None], sin[at, None]),),
    "quantize": as_int8,
    "add_rms_norm:int8": lambda x, r, w: (*as_int8(normed(total := x + r, w)), total),
    "qk_norm_rope": qk_norm_rope,
}
ACTIVATIONS: dict[str, Formula] = {
    "activate": lambda x, up: (functional.silu(x) * up,),
    "activate:gelu_tanh": lambda x, up: (functional.gelu(x, approximate="tanh") * up,),
    "activate:gpt_oss": lambda projection: (gpt_oss(projection),),
    "activate:int8": lambda x, up: as_int8(functional.silu(x) * up),
    "rms_norm:gate": lambda x, gate, weight: (normed(x, weight) * functional.silu(gate),),
    "add_layer_norm:x_scale": lambda x, r, s, w, b: (
        functional.layer_norm(total := r + s * x, w.shape, w, b, EPS),
        total,
    ),
    "softmax": lambda x: (x.softmax(-1),),
    "cross_entropy": lambda x, targets: (
        functional.cross_entropy(x, targets, reduction="none")[:, None],
    ),
}
FORMULAS = NORMS_AND_ROPE | ACTIVATIONS
BACKWARD = [
    f"{name}:backward" for name in ("activate", "rms_norm:gate", "softmax", "cross_entropy")
]


class Grid(NamedTuple):
    operations: list[str]
    dtypes: list[str]
    shapes: list[tuple[int, int]]


GRIDS = {
    "grid": Grid([*NORMS_AND_ROPE], [*DTYPES], SHAPES),
    "activations": Grid([*ACTIVATIONS, *BACKWARD], ["f32", "bf16"], SHAPES[:4]),
}


class Work:
    """`inputs` are the formula's arguments. Whoever takes an output is given `outputs`."""

    def __init__(
        self, operation: str, dtype: str, tokens: int, width: int, head: Head | None = None
    ) -> None:
        self.name, self.operation = operation, operation.removesuffix(":backward")
        self.dtype, self.tokens = dtype, tokens
        self.width = VOCABULARY if self.operation == "cross_entropy" else width
        self.head, self.rotated = head or Head(ROTATED + (width % ROTATED != 0), ROTATED)
        self.group_size: int | None = None
        self.positions = torch.arange(tokens)
        self.inputs = self._draw_inputs()
        self.outputs = self._new_outputs()
        self.dy = self._draw(*self.outputs[0].shape) if operation in BACKWARD else None

    def _new_outputs(self) -> list[Tensor]:
        x, per_row = self.inputs[0], torch.zeros(self.tokens, 1)
        if self.operation == "cross_entropy":
            return [per_row]
        if self.operation == "activate:gpt_oss":  # whose input is twice as wide
            return [x.new_zeros(self.tokens, self.width)]
        y = torch.zeros_like(x)
        if self.operation in ("qk_norm_rope", "add_layer_norm:x_scale"):
            return [y, torch.zeros_like(self.inputs[1])]
        if self.operation == "add_rms_norm:int8":
            return [y.to(torch.int8), per_row, y]
        if self.operation in ("quantize", "activate:int8"):
            return [y.to(torch.int8), per_row]
        return [y]

    def _draw(self, *shape: int) -> Tensor:
        """Drawing every number of the largest tensors would take longer than timing them."""
        drawn = torch.empty(shape, dtype=DTYPES[self.dtype])
        some = torch.randn(min(drawn.numel(), 1_000_003))
        for piece in drawn.view(-1).split(len(some)):
            piece.copy_(some[: len(piece)])
        return drawn

    def _tables(self) -> list[Tensor]:
        frequencies = BASE ** (-torch.arange(0, self.rotated, 2).double() / self.rotated)
        angles = self.positions[:, None] * frequencies
        return [table.to(DTYPES[self.dtype]) for table in (angles.cos(), angles.sin())]

    def _draw_inputs(self) -> list[Tensor]:
        rows, row, heads = (self.tokens, self.width), (self.width,), self.width // self.head
        q, k = ((1, self.tokens, count, self.head) for count in (heads, max(heads // 4, 1)))
        special: dict[str, list[tuple[int, ...]]] = {
            "rms_norm": [rows, row],
            "layer_norm": [rows, row, row],
            "add_rms_norm:int8": [rows, rows, row],
            "apply_rope": [q],
            "rope": [q],
            "qk_norm_rope": [q, k, (self.head,), (self.head,)],
            **{name: [rows, rows] for name in ("activate", "activate:gelu_tanh", "activate:int8")},
            "activate:gpt_oss": [(self.tokens, 2 * self.width)],
            "rms_norm:gate": [q[1:], q[1:], (self.head,)],
            "add_layer_norm:x_scale": [rows, rows, row, row, row],
        }
        drawn = [self._draw(*shape) for shape in special.get(self.operation, [rows])]
        if self.operation == "cross_entropy":
            return [*drawn, self.positions * 37 % self.width]
        if self.operation == "apply_rope":
            return drawn + [table[:, None] for table in self._tables()]
        return [*drawn, self.positions, *self._tables()] if "rope" in self.operation else drawn

    def writer(self, call: Callable[[], Any]) -> Contestant:
        """A contestant that fills `outputs`."""

        def results() -> list[Tensor]:
            call()
            return self.outputs

        return Contestant(call, results)

    def caller(self, function: Formula) -> Contestant:
        """A contestant that makes its own outputs. Backward, only that pass is timed."""
        if self.dy is None:
            call = partial(function, *self.inputs)
            return Contestant(call, call)
        given = [each.detach().requires_grad_(each.is_floating_point()) for each in self.inputs]
        with torch.enable_grad():
            (y,) = function(*given)
        leaves = [each for each in given if each.requires_grad]
        call = partial(torch.autograd.grad, y, leaves, self.dy.to(y.dtype), retain_graph=True)
        return Contestant(call, lambda: call()[:1])

    def bytes_moved(self) -> int:
        """With every operand read or written once. Positions stand for the peers' tables."""
        needed = self.inputs[:-2] if self.operation in ("rope", "qk_norm_rope") else self.inputs
        if self.dy is not None:  # the inputs' gradients, and dy in place of the output
            needed = needed * 2
        return sum(tensor.nbytes for tensor in needed + self.outputs)

    def _sample(self, tensor: Tensor) -> Tensor:
        """The first and the last tokens."""
        if tensor.dim() == 1 and tensor.is_floating_point():
            return tensor.double()
        chosen = self.positions if self.tokens <= 8 else self.positions.roll(4)[:8]
        picked = tensor.index_select(1 if tensor.dim() == 4 else 0, chosen)
        return picked.double() if picked.is_floating_point() else picked

    def check(self, name: str, contestant: Contestant) -> None:
        """Against the formula in float64. Loosely, as peers round at each step."""
        for output in self.outputs:
            output.zero_()
        inputs = [self._sample(tensor) for tensor in self.inputs]
        if self.operation in ("rope", "qk_norm_rope"):
            inputs[-3] = torch.arange(len(inputs[-3]))
        with torch.set_grad_enabled(self.dy is not None):
            wanted = FORMULAS[self.operation](
                inputs[0].requires_grad_(self.dy is not None), *inputs[1:]
            )
        if self.dy is not None:
            wanted = torch.autograd.grad(wanted, inputs[0], self._sample(self.dy))
        for got, want in zip(contestant.results(), wanted, strict=True):
            share = 0.002 if self.dtype == "f32" and want.is_floating_point() else 0.02
            error = (self._sample(got).double() - want).abs().max() / want.abs().max()
            if not error <= share:
                raise AssertionError(f"{name} is off by {error:.3g} in {self.name}")
