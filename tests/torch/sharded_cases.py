"""Run by each rank under torchrun. It writes each case's outcome for test_torch_sharded.py."""

import itertools
import json
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import mortar.torch as mt
import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module
from torch.utils._pytree import tree_leaves

from mortar import Quant, Unsupported

CASES = {}
R = Replicate()
# x's shape and the tables', in each layout. Sizes of 3, 5 and 7 give uneven shards, and empty ones.
LAYOUTS = {
    "BNSD": ((3, 5, 7, 8), (3, 1, 7, 8)),
    "BSND": ((3, 7, 5, 8), (1, 7, 1, 8)),
    "SBND": ((7, 3, 5, 8), (7, 3, 1, 8)),
    "TND": ((7, 5, 8), (7, 1, 8)),
}


def case(function):
    CASES[function.__name__] = function


def spread(mesh, tensor, placements=None):
    placed = distribute_tensor(
        tensor.detach(), mesh, placements or [R] * mesh.ndim, src_data_rank=None
    )
    return placed.requires_grad_(tensor.requires_grad)


def leaf(*shape, mean=0.0):
    return (torch.randn(shape) + mean).requires_grad_()


def every_placement(mesh, axes):
    return itertools.product([R, *map(Shard, axes)], repeat=mesh.ndim)


def following(placements, tensor):
    """Sharded as x is, wherever the tensor has that axis."""
    return [each if each.is_shard() and tensor.shape[each.dim] > 1 else R for each in placements]


def counting(call, *arguments):
    with CommDebugMode() as mode:
        result = call(*arguments)
    return result if isinstance(result, tuple) else (result,), mode.get_total_counts()


def compare(call, tensors, placed, collectives=0):
    """Beside one process. Without a collective, outputs and dx have its bits."""
    exact = {"atol": 0, "rtol": 0} if collectives == 0 else {"atol": 2e-6, "rtol": 2e-6}
    want, _ = counting(call, *tensors)
    got, count = counting(call, *placed)
    assert count == collectives
    assert got[0].placements == placed[0].placements
    torch.testing.assert_close([each.full_tensor() for each in got], list(want), **exact)

    dys = [(i, torch.randn_like(y)) for i, y in enumerate(want) if y.requires_grad]
    wanted = [i for i, each in enumerate(tensors) if each.requires_grad]
    if not wanted:
        return None
    expected = torch.autograd.grad(
        [want[i] for i, _ in dys], [tensors[i] for i in wanted], [dy for _, dy in dys]
    )
    placed_dys = [spread(got[i].device_mesh, dy, got[i].placements) for i, dy in dys]
    gradients, count = counting(
        torch.autograd.grad, [got[i] for i, _ in dys], [placed[i] for i in wanted], placed_dys
    )
    assert count == collectives
    assert gradients[0].placements == placed[0].placements
    whole = [each.full_tensor() for each in gradients]
    torch.testing.assert_close(whole[0], expected[0], **({} if collectives else exact))
    torch.testing.assert_close(whole, list(expected), atol=2e-5, rtol=1e-5)
    return gradients


@case
def rope_from_tables_in_every_layout_mode_and_placement(mesh):
    modes = itertools.cycle(range(4))
    for shape, table_shape in LAYOUTS.values():
        tensors = x, cos, sin = leaf(*shape), leaf(*table_shape), leaf(*table_shape)
        for placements in every_placement(mesh, range(len(shape) - 1)):
            sharded = spread(mesh, sin, following(placements, sin))
            placed = spread(mesh, x, placements), spread(mesh, cos), sharded
            mode = next(modes)
            compare(lambda *each, m=mode: mt.rotary_position_embedding(*each, m), tensors, placed)
        next(modes)


@case
def rope_from_gathered_tables(mesh):
    tensors = x, cos, sin, ids = leaf(3, 7, 5, 8), leaf(7, 4), leaf(7, 4), torch.randint(7, (7, 1))
    for placements in every_placement(mesh, range(3)):
        placed = spread(mesh, x, placements), spread(mesh, cos), spread(mesh, sin), ids
        compare(lambda *t: mt.apply_rope(*t[:3], table="pair", position_ids=t[3]), tensors, placed)


@case
def rope_from_positions_and_with_the_qk_norm(mesh):
    ropes = itertools.cycle(
        [mt.Rope(8), mt.Rope.from_frequencies(8, [1, 0.5, 0.2], axes=[0, 1, 2])]
    )
    for (shape, _), layout in zip(LAYOUTS.values(), ("bhsd", "bshd", "sbhd", "thd"), strict=True):
        q, k, weight = leaf(*shape), leaf(*shape), leaf(5, 8)
        for placements, rope in zip(
            every_placement(mesh, range(len(shape) - 1)), ropes, strict=False
        ):
            tokens = (7,) if layout == "thd" else (3, 7)
            positions = torch.randint(1000, (3, *tokens) if rope.num_axes > 1 else tokens)
            placed = spread(mesh, q, placements), spread(mesh, k), spread(mesh, weight)

            def turned(x, r=rope, p=positions, layout=layout):
                return r.shift(r(x, p, layout=layout), 4, layout=layout)

            def fused(q, k, weight, r=rope, p=positions, layout=layout):
                return mt.qk_norm_rope(q, k, r, p, q_weight=weight, layout=layout)

            compare(turned, [q], placed[:1])
            compare(fused, (q, k, weight), placed)


@case
def tables_of_sharded_positions(mesh):
    positions = torch.arange(21).view(3, 7)
    for placements in every_placement(mesh, range(2)):
        compare(mt.Rope(8).tables, [positions], [spread(mesh, positions, placements)])


def norms(width):
    x, residual, weight, bias = (
        leaf(3, 7, width, mean=2),
        leaf(3, 7, width),
        leaf(width),
        leaf(width),
    )
    yield lambda x, w: mt.rms_norm(x, w, 0.1), (x, weight)
    yield lambda x, w, b: mt.layer_norm(x, w, b, 0.1, return_stats=True), (x, weight, bias)
    yield lambda x: mt.l2_norm(x, eps_mode="floor"), (x,)
    yield lambda x, w, r: mt.add_rms_norm(x, r, w), (x, weight, residual)


@case
def norms_on_leading_shards_with_partial_weight_gradients(mesh):
    for (call, tensors), placements in itertools.product(
        norms(40), every_placement(mesh, range(2))
    ):
        placed = [spread(mesh, each, placements if each.dim() == 3 else None) for each in tensors]
        gradients = compare(call, tensors, placed)
        if len(tensors) > 1:
            assert list(gradients[1].placements) == [
                Partial() if p.is_shard() else R for p in placements
            ]


@case
def norms_over_a_sharded_width_take_one_collective(mesh):
    for width in (3, 101):
        for (call, tensors), placements in itertools.product(
            norms(width), every_placement(mesh, (1, 2))
        ):
            with_width = [Shard(0) if each == Shard(2) else R for each in placements]
            rows = itertools.cycle([with_width, None])
            placed = [spread(mesh, t, placements if t.dim() == 3 else next(rows)) for t in tensors]
            compare(call, tensors, placed, placements.count(Shard(2)))


@case
def a_row_of_two_axes_and_a_known_split_row(mesh):
    x, first = leaf(2, 7, 9), [R] * (mesh.ndim - 1)
    compare(lambda x: mt.layer_norm(x, axis=1), [x], [spread(mesh, x, [*first, Shard(1)])], 1)
    y = mt.rms_norm(spread(mesh, torch.tensor([1.0, 1, 7, 7]), [*first, Shard(0)]), eps=0)
    torch.testing.assert_close(y.full_tensor(), torch.tensor([0.2, 0.2, 1.4, 1.4]))


@case
def a_frozen_weight(mesh):
    x, weight = torch.randn(2, 2048, 256).bfloat16().requires_grad_(), torch.randn(256).bfloat16()
    placed = spread(mesh, x, [Shard(0), Shard(1)][-mesh.ndim :]), spread(mesh, weight)
    compare(mt.rms_norm, (x, weight), placed)


@case
def quantisers_give_the_bytes_of_one_process(mesh):
    def outputs(quantized):
        return (
            quantized.values,
            quantized.scale,
            quantized.zero_point,
            quantized.code_sums,
            mt.dequantize(quantized),
        )

    options = {"scheme": "asymmetric", "code_sums": True}
    for placements in every_placement(mesh, range(2)):
        splits = placements.count(Shard(1))
        for width, quant, collectives in (
            (3, Quant(**options), splits),
            (50, Quant(**options), splits),
            (32, Quant(group_size=4, **options), 0),
            (32, Quant(group_size=4, scale=torch.rand(7, 8) + 0.01, **options), 0),
        ):
            x, smooth = torch.randn(7, width), torch.rand(width)
            for call in (
                lambda x, q=quant, s=smooth: outputs(mt.quantize(x, q, smooth=s)),
                lambda x, q=quant: mt.choose_qparams(x, q),
                *([] if splits else [lambda x, q=quant: outputs(mt.rms_norm(x, quant=q))]),
            ):
                got, count = counting(call, spread(mesh, x, placements))
                assert count == collectives
                torch.testing.assert_close(
                    [each.full_tensor() for each in got], list(call(x)), atol=0, rtol=0
                )
        x = spread(mesh, torch.randn(7, 50), placements)
        fused, total = mt.add_layer_norm(x, x, quant="int8")
        assert torch.equal(
            fused.values.full_tensor(), mt.quantize(mt.layer_norm(total).full_tensor()).values
        )


@case
def block_scales_are_cut_as_their_blocks_are(mesh):
    def outputs(x, quant):
        codes = mt.quantize(x, quant)
        return codes.values, codes.scale, mt.dequantize(codes)

    def bytes_of(tensor):
        return tensor.contiguous().view(torch.uint8)

    x, nvfp4 = torch.randn(7, 128), Quant("fp4_e2m1", scheme="nvfp4", outer_scale=0.002)
    for placements in every_placement(mesh, range(2)):
        placed, is_split = spread(mesh, x, placements), Shard(1) in placements
        for quant in ("mxfp8", "mxfp4", nvfp4, *([] if is_split else ["nvfp4"])):
            got, count = counting(outputs, placed, quant)
            assert count == 0
            for each, want in zip(got, outputs(x, quant), strict=True):
                assert each.shape == want.shape
                own = spread(mesh, bytes_of(want), each.placements).to_local()
                assert torch.equal(bytes_of(each.to_local()), own)
        if is_split:
            with pytest.raises(Unsupported, match="outer_scale must be given"):
                mt.quantize(placed, "nvfp4")
        with pytest.raises(Unsupported, match="scale_layout must be rows"):
            mt.quantize(placed, Quant("fp8_e4m3", scheme="mx_rceil", scale_layout="swizzled"))


@case
def a_product_is_rescaled_by_rows_or_columns(mesh):
    x, product = torch.randn(7, 16), torch.randint(-999, 999, (7, 5), dtype=torch.int32)
    scale, sums, bias = torch.rand(5), torch.randint(99, (5,), dtype=torch.int32), torch.randn(5)
    quant = Quant(scheme="asymmetric", code_sums=True)
    options = {"weight_sums": sums, "weight_zero_point": 3, "bias": bias}
    want = mt.rescale(product, mt.quantize(x, quant), scale, **options)
    for placements in every_placement(mesh, range(2)):
        rows = [each if each == Shard(0) else R for each in placements]
        codes = mt.quantize(spread(mesh, x, rows), quant)
        got = mt.rescale(spread(mesh, product, placements), codes, scale, **options)
        assert torch.equal(got.full_tensor(), want)


@case
def in_place_and_as_a_module(mesh):
    for placements in every_placement(mesh, (1, 3)):
        x, residual = torch.randn(2, 1, 7, 5, 8)
        placed, total = (
            spread(mesh, x.clone(), placements),
            spread(mesh, residual.clone(), placements),
        )
        assert mt.add_rms_norm(placed, total, out=placed, residual_out=total)[0] is placed
        torch.testing.assert_close(
            (placed.full_tensor(), total.full_tensor()), mt.add_rms_norm(x, residual)
        )
    placed, rope = spread(mesh, x.clone(), [Shard(1)] * mesh.ndim), mt.Rope(8)
    assert torch.equal(rope(placed, range(7), out=placed).full_tensor(), rope(x, range(7)))

    module = torch.distributed.tensor.distribute_module(mt.LayerNorm(8), mesh)
    module(placed).sum().backward()
    torch.testing.assert_close(module.bias.grad.full_tensor(), torch.full((8,), 35.0))


@case
def calls_compile_whole(mesh):
    weight, rope = leaf(8), mt.Rope(8)

    def layer(x, weight):
        return mt.layer_norm(mt.rms_norm(x, weight), weight), mt.quantize(x).scale

    for axis, call in ((1, lambda x, w: rope(mt.rms_norm(x, w), range(7))), (3, layer)):
        x, placements = leaf(2, 7, 3, 8), [*[R] * (mesh.ndim - 1), Shard(axis)]
        results = []
        for run, tensors in (
            (call, (x, weight)),
            (
                torch.compile(call, fullgraph=True, backend="aot_eager"),
                (spread(mesh, x, placements), spread(mesh, weight)),
            ),
        ):
            ys = tree_leaves(run(*tensors))
            results.append([*ys, *torch.autograd.grad(ys[0], tensors, ys[0].detach().sin())])
        torch.testing.assert_close(
            [each.full_tensor() for each in results[1]], results[0], atol=1e-4, rtol=1e-4
        )


@case
def a_sequence_parallel_norm_compiles_whole(mesh):
    line, x = mesh["rows"], torch.randn(2, 8, 16)
    patched = torch.nn.RMSNorm(16)
    mt.patch(patched)
    for norm in (mt.RMSNorm(16), patched):
        parallelize_module(norm, line, SequenceParallel())
        y = torch.compile(norm, fullgraph=True, backend="aot_eager")(
            x.chunk(line.size(), 1)[line.get_local_rank()]
        )
        torch.testing.assert_close(y.full_tensor(), torch.nn.RMSNorm(16)(x))


class OtherDTensor(torch.Tensor):
    placements = ()


def refusal(message, call, *arguments, **options):
    with CommDebugMode() as mode, pytest.raises(ValueError) as raised:  # noqa: PT011 - see below
        call(*arguments, **options)
    assert message in str(raised.value)
    assert mode.get_total_counts() == 0


@case
def each_refusal_names_the_operation_the_tensor_and_its_placements(mesh):
    def placed(shape, last):
        placements = [*[R] * (mesh.ndim - 1), last]
        if last.is_partial():
            return DTensor.from_local(torch.ones(shape), mesh, placements)
        return spread(mesh, torch.ones(shape), placements)

    shape, table = (4, 4, 4, 8), (4, 1, 4, 8)
    before = "Replicate(), " * (mesh.ndim - 1)
    same_axis = "be replicated, or sharded on the same axis and mesh axis as x"
    for (x, cos, sin), name, expected, got in (
        ((Partial(), R, R), "x", "not be Partial", "Partial()"),
        ((R, Partial(), R), "cos", "not be Partial", "Partial()"),
        ((R, R, Partial()), "sin", "not be Partial", "Partial()"),
        ((Shard(3), Shard(3), Shard(3)), "x", "have its last axis replicated", "Shard(3)"),
        ((R, Shard(3), R), "cos", same_axis, "Shard(3)"),
        ((Shard(0), R, Shard(3)), "sin", same_axis, "Shard(3)"),
        ((R, Shard(2), R), "cos", same_axis, "Shard(2)"),
        ((Shard(0), Shard(2), R), "cos", same_axis, "Shard(2)"),
        ((Shard(1), R, Shard(1)), "sin", same_axis, "Shard(1)"),
    ):
        message = (
            f"rotary_position_embedding: {name} must {expected}, got placements ({before}{got})"
        )
        refusal(
            message,
            mt.rotary_position_embedding,
            placed(shape, x),
            placed(table, cos),
            placed(table, sin),
        )

    x, row = placed(shape, Shard(2)), placed((8,), R)
    refusal("rope: positions must " + same_axis, mt.Rope(8), x, placed((4,), Shard(0)))
    refusal(
        "qk_norm_rope: k must not be Partial",
        mt.qk_norm_rope,
        x,
        placed(shape, Partial()),
        mt.Rope(8),
        range(4),
    )
    refusal("rms_norm: x must not be Partial", mt.rms_norm, placed(shape, Partial()))
    refusal("rms_norm: weight must " + same_axis, mt.rms_norm, x, placed((8,), Shard(0)))
    by_batch, by_token = placed(shape, Shard(0)), placed((4, 8), Shard(0))
    refusal("its axis 0 is axis 2 of x", mt.apply_rope, by_batch, by_token, by_token)
    foreign = torch.ones(shape).as_subclass(OtherDTensor)
    refusal(
        "x must be PyTorch's own DTensor, got a __main__.OtherDTensor",
        mt.rms_norm,
        foreign,
        leaf(8),
    )
    refusal("rms_norm: x must be a DTensor", mt.rms_norm, torch.ones(shape), row)
    refusal("rms_norm: weight must be a DTensor to get a gradient", mt.rms_norm, x, leaf(8))
    refusal("rms_norm: out must be a DTensor placed as x is", mt.rms_norm, x, out=placed(shape, R))
    refusal(
        "quantize: x must have equal shards of whole groups",
        mt.quantize,
        placed(shape, Shard(3)),
        Quant(group_size=8),
    )
    if mesh.ndim == 1:
        return
    other = spread(mesh["rows"], torch.ones(8))
    refusal("apply_rope: sin must be on the mesh of x", mt.apply_rope, x, row, other)
    cos = spread(mesh, torch.ones(table), [Shard(2), R])
    refusal("cos must " + same_axis, mt.apply_rope, x, cos, row)
    twice = spread(mesh, torch.ones(shape), [Shard(2), Shard(2)])
    refusal(
        "cos must be sharded on the earlier mesh axes",
        mt.apply_rope,
        twice,
        placed(table, Shard(2)),
        row,
    )
    x, cos = leaf(3, 1, 7, 8), leaf(1, 1, 7, 8)
    placed = spread(mesh, x, [Shard(2), Shard(2)]), spread(mesh, cos, [Shard(2), R])
    compare(lambda x, cos: mt.apply_rope(x, cos, cos), (x, cos), placed)


def splits(placements, x):
    return sum(each == Shard(x.dim() - 1) for each in placements)


@case
def activations_and_scaled_sums_need_no_collective(mesh):
    tensors = x, up, x_scale = leaf(3, 5), leaf(3, 5), leaf(5)
    for placements in every_placement(mesh, (0, 1)):
        placed = spread(mesh, x, placements), spread(mesh, up, placements), spread(mesh, x_scale)
        compare(
            lambda x, up, s: mt.add(mt.activate(x, up, kind="gelu"), up, x_scale=s), tensors, placed
        )
    codes = mt.activate(*placed[:2], quant="int8", smooth=placed[2])
    assert torch.equal(
        codes.values.full_tensor(), mt.activate(x, up, quant="int8", smooth=x_scale).values
    )


@case
def gated_norms_of_split_rows(mesh):
    tensors = x, gate, weight = leaf(3, 21), leaf(3, 21), leaf(21, mean=1)
    for first, placements in itertools.product((False, True), every_placement(mesh, (1,))):
        placed = spread(mesh, x, placements), spread(mesh, gate, placements), spread(mesh, weight)
        compare(
            lambda x, z, w, f=first: mt.rms_norm(x, w, gate=z, gate_first=f),
            tensors,
            placed,
            splits(placements, x),
        )


@case
def softmax_and_the_loss_of_a_split_vocabulary(mesh):
    x, targets = leaf(3, 5), torch.tensor([4, -100, 0])
    options = {"label_smoothing": 0.1, "softcap": 3.0, "z_loss": 0.01}
    want = mt.cross_entropy(x, targets, **options)
    for placements in every_placement(mesh, (0, 1)):
        placed = spread(mesh, x, placements)
        compare(
            lambda x: mt.softmax(x, scale=2, log=mesh.ndim == 1),
            (x,),
            (placed,),
            splits(placements, x),
        )
        (losses,), count = counting(
            lambda x: mt.cross_entropy(x, targets, reduction="none", **options), placed
        )
        assert count == splits(placements, x)
        assert counting(torch.autograd.grad, losses, placed, torch.ones_like(losses))[1] == 0
        loss = mt.cross_entropy(placed, spread(mesh, targets), **options)
        torch.testing.assert_close(loss.full_tensor(), want)
        (got,), (expected,) = (
            torch.autograd.grad(loss, placed),
            torch.autograd.grad(want, x, retain_graph=True),
        )
        torch.testing.assert_close(got.full_tensor(), expected)


def main(folder, *mesh_shape):
    dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    names = ("rows", "columns")[: len(mesh_shape)]
    mesh = init_device_mesh("cpu", tuple(map(int, mesh_shape)), mesh_dim_names=names)
    results = {}
    for name, function in CASES.items():
        torch.manual_seed(0)
        try:
            function(mesh)
            results[name] = "passed"
        except BaseException:
            results[name] = traceback.format_exc()
        Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
