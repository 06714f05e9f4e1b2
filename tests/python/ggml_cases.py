"""The grid of RoPE parameters in llama.cpp's `test-backend-ops`, as of November 2025."""

from itertools import product
from typing import NamedTuple

NORMAL, NEOX, MROPE, VISION, IMROPE = 0, 2, 8, 24, 40
BOTH, TYPES = (False, True), ("f32", "f16")


class Case(NamedTuple):
    width: int
    heads: int
    tokens: int
    n_dims: int
    mode: int
    type: str = "f32"
    freq_scale: float = 1.0
    ext_factor: float = 0.0
    attn_factor: float = 1.0
    has_factors: bool = False
    is_view: bool = False
    in_place: bool = False


# Width, heads, tokens, n_dims and mode. These two get every type and scaling.
SCALED_SHAPES = [(128, 32, 2, 128, NORMAL), (64, 128, 2, 64, NEOX)]
PLAIN_SHAPES = [
    *((128, heads, 2, 128, NORMAL) for heads in (40, 52, 64)),
    *((64, heads, 2, 64, NEOX) for heads in (1, 8, 71)),
    *((80, 32, *rest, mode) for rest in ((2, 20), (2, 32), (4, 32)) for mode in (NORMAL, NEOX)),
    *(
        (128, heads, 2, n_dims, mode)
        for heads, n_dims in ((12, 128), (28, 128), (12, 20), (28, 32))
        for mode in (MROPE, IMROPE)
    ),
    (80, 16, 2, 80, VISION),
    (128, 16, 2, 128, IMROPE),
]
SCALINGS = list(product((1.0, 1.4245), (0.0, 0.7465), (1.0, 1.4245)))

CASES = [
    *(
        Case(*shape, type, *scaling, has_factors, is_view)
        for shape, type, scaling, has_factors, is_view in product(
            SCALED_SHAPES, TYPES, SCALINGS, BOTH, BOTH
        )
    ),
    *(
        Case(*shape, has_factors=has_factors, is_view=is_view)
        for shape, has_factors, is_view in product(PLAIN_SHAPES, BOTH, BOTH)
    ),
    *(
        Case(128, 32, 2, 128, mode, type, *SCALINGS[-1], has_factors, in_place=True)
        for mode, type, has_factors in product((NORMAL, NEOX, MROPE, VISION, IMROPE), TYPES, BOTH)
    ),
]
