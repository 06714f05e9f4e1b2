"""Models of one node, with shapes that Mortar's usual path was not made for."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

NODES: list[tuple[str, tuple[int, ...], str]] = [
    ("LpNormalization <axis=1>", (1, 3, 224, 224), "x"),
    ("LpNormalization <axis=1>", (1, 256, 40, 40), "x"),
    ("LpNormalization", (50_000, 3), "x"),
    ("LpNormalization", (512, 384), "x"),
    ("LayerNormalization", (8192, 24), "x, weight, bias"),
    ("LayerNormalization", (4096, 64), "x, weight, bias"),
    ("RMSNormalization", (128, 576), "x, weight"),
    ("RMSNormalization", (1, 576), "x, weight"),
]


def models() -> Iterator[tuple[str, bytes, dict[str, Any]]]:
    """Each one's name, its model and its inputs."""
    random = np.random.default_rng(0)
    for node, shape, inputs in NODES:
        shapes = {name: shape if name == "x" else shape[-1:] for name in inputs.split(", ")}
        declared = ", ".join(f"float{list(sizes)} {name}" for name, sizes in shapes.items())
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 23]>
            one ({declared}) => (float{list(shape)} y) {{ y = {node} ({inputs}) }}""")
        feeds = {name: random.standard_normal(sizes, np.float32) for name, sizes in shapes.items()}
        yield f"{node} {list(shape)}", model.SerializeToString(), feeds
