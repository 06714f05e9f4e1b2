"""ONNX Runtime, with its inputs and outputs bound. It has no bf16 kernels here, so that is cast."""

from functools import partial

import onnx
import onnxruntime as ort
import torch
from torch import Tensor

from harness.formulas import EPS

from .work import ROTATED, Contestant, Work

TYPES = {
    torch.float32: "float",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.int8: "int8",
    torch.int64: "int64",
}
INT8 = """size = Abs ({0}) last = Constant <value_ints=[-1]> () most = ReduceMax (size, last)
    wide = Cast <to=1> (most) top = Constant <value_float=127.0> () y1 = Div (wide, top)
    flat = Reshape (y1, last) step = CastLike (flat, {0})
    y0 = QuantizeLinear <axis=0, output_dtype=3> ({0}, step)"""
SILU = "f = com.microsoft.QuickGelu <alpha=1.0> ({0})"
GPT_OSS = """zero = Constant <value_ints=[0]> () one = Constant <value_ints=[1]> ()
    two = Constant <value_ints=[2]> () end = Constant <value_ints=[1000000]> ()
    even = Slice (x0, zero, end, one, two) odd = Slice (x0, one, end, one, two)
    seven = Constant <value_float=7.0> () top = CastLike (seven, x0) bottom = Neg (top)
    offset = CastLike (one, x0)
    gate = Min (even, top) f = com.microsoft.QuickGelu <alpha=1.702> (gate)
    up = Clip (odd, bottom, top) factor = Add (up, offset) y0 = Mul (f, factor)"""
LOSS = """losses = SoftmaxCrossEntropyLoss <reduction="none"> (x0, x1)
    last = Constant <value_ints=[-1]> () wide = Cast <to=1> (losses) y0 = Unsqueeze (wide, last)"""


def code(tensor: Tensor) -> int:
    return int(getattr(onnx.TensorProto, TYPES[tensor.dtype].upper()))


def rope(heads: int) -> str:
    return f"RotaryEmbedding <num_heads={heads}, rotary_embedding_dim={ROTATED}>"


def normed_and_rotated(work: Work, index: int) -> str:
    """x4, x5 and x6 are the positions and the tables."""
    heads = work.inputs[index].shape[2]
    return f"""n{index} = RMSNormalization <epsilon={EPS}> (x{index}, x{index + 2})
        shape{index} = Constant <value_ints=[1, {work.tokens}, -1]> ()
        rows{index} = Reshape (n{index}, shape{index})
        y{index} = {rope(heads)} (rows{index}, x5, x6, x4)"""


def nodes(work: Work) -> str:
    heads = work.width // work.head
    skip = f"com.microsoft.SkipSimplifiedLayerNormalization <epsilon={EPS}>"
    if work.operation == "qk_norm_rope":
        return f"{normed_and_rotated(work, 0)} {normed_and_rotated(work, 1)}"
    return {
        "rms_norm": f"y0 = RMSNormalization <epsilon={EPS}> (x0, x1)",
        "layer_norm": f"y0 = LayerNormalization <epsilon={EPS}> (x0, x1, x2)",
        "l2_norm": "y0 = LpNormalization (x0)",
        "apply_rope": f"y0 = {rope(heads)} (x0, x1, x2)",
        "rope": f"y0 = {rope(heads)} (x0, x2, x3, x1)",
        "quantize": INT8.format("x0"),
        "add_rms_norm:int8": f"n, unused, unused_too, y2 = {skip} (x0, x1, x2) {INT8.format('n')}",
        "activate": f"{SILU.format('x0')} y0 = Mul (f, x1)",
        "activate:gelu_tanh": 'f = Gelu <approximate="tanh"> (x0) y0 = Mul (f, x1)',
        "activate:gpt_oss": GPT_OSS,
        "activate:int8": f"{SILU.format('x0')} n = Mul (f, x1) {INT8.format('n')}",
        "rms_norm:gate": f"""n = RMSNormalization <epsilon={EPS}> (x0, x2)
            {SILU.format("x1")} y0 = Mul (f, n)""",
        "add_layer_norm:x_scale": f"""scaled = Mul (x0, x2) y0, unused, unused_too, y1 =
            com.microsoft.SkipLayerNormalization <epsilon={EPS}> (scaled, x1, x3, x4)""",
        "softmax": "y0 = Softmax (x0)",
        "cross_entropy": LOSS,
    }[work.operation]


def operands(work: Work) -> dict[str, Tensor]:
    """RotaryEmbedding wants the heads in one axis, and a batch axis before the tokens."""
    inputs, outputs = list(work.inputs), list(work.outputs)
    if "rope" in work.operation:
        outputs = [output.flatten(2) for output in outputs]
        if work.operation == "apply_rope":
            inputs[-2:] = [table.transpose(0, 1) for table in inputs[-2:]]
        else:
            inputs[-3] = inputs[-3][None]
        if work.operation != "qk_norm_rope":
            inputs[0] = inputs[0].flatten(2)
    named = {f"x{i}": tensor for i, tensor in enumerate(inputs)}
    return named | {f"y{i}": tensor for i, tensor in enumerate(outputs)}


def contestant(work: Work, threads: int) -> Contestant:
    body, bound = nodes(work), {}
    for name, tensor in operands(work).items():
        is_cast = tensor.dtype == torch.bfloat16
        bound[name + "_stored" * is_cast] = tensor
        if is_cast and name.startswith("x"):
            body = f"{name} = Cast <to=1> ({name}_stored) {body}"
        elif is_cast:
            body = f"{body} {name}_stored = Cast <to={code(tensor)}> ({name})"
    inputs, outputs = (
        ", ".join(f"{TYPES[t.dtype]}{list(t.shape)} {n}" for n, t in bound.items() if n[0] == side)
        for side in "xy"
    )
    header = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} graph ({inputs}) => ({outputs}) {{ {body} }}")
    for node in model.graph.node:
        node.output[:] = ["" if name.startswith("unused") else name for name in node.output]

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its workers stay up between its calls, but not through the next contestant's turn.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "500")
    session = ort.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for name, tensor in bound.items():
        bind = binding.bind_input if name.startswith("x") else binding.bind_output
        bind(name, "cpu", 0, code(tensor), tuple(tensor.shape), tensor.data_ptr())
    binding.tensors = bound  # keeps them alive
    return work.writer(partial(session.run_with_iobinding, binding))
