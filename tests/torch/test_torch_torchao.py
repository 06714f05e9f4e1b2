"""choose_qparams_affine beside torchao's own."""

import inspect

import mortar.torch as mt
import pytest
import torch

from measures import quantisation_rows, refused

ao = pytest.importorskip("torchao.quantization.quant_primitives")
pytestmark = pytest.mark.slow


def test_the_signature_is_torchaos():
    own, other = (inspect.signature(each.choose_qparams_affine).parameters for each in (mt, ao))
    assert [(p.name, p.default) for p in own.values()] == [
        (p.name, p.default) for p in other.values()
    ]


@pytest.mark.parametrize("mapping", ["ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"])
@pytest.mark.parametrize("block", [(1, 1, 64), (1, 1, 16), (1, 2, 64), (1, 10, 64), (150, 10, 64)])
def test_the_results_are_torchaos(rng, mapping, block):
    x = torch.from_numpy(quantisation_rows(rng)[-1500:]).view(150, 10, 64)
    cases = [
        (torch.int8, {}),
        (torch.int8, {"quant_max": 7, "keepdim": True}),
        (torch.int8, {"quant_min": -7, "eps": 0.01, "zero_point_dtype": torch.float32}),
        (torch.int4, {"scale_dtype": torch.float16, "zero_point_dtype": None}),
    ]
    if mapping != "SYMMETRIC_NO_CLIPPING_ERR":
        cases += [(torch.uint8, {}), (torch.int32, {"quant_min": 0, "quant_max": 15})]
    for dtype, options in cases:
        got, want = (
            each.choose_qparams_affine(x, ao.MappingType[mapping], block, dtype, **options)
            for each in (mt, ao)
        )
        torch.testing.assert_close(got, want, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_rows_get_torchaos_f32_result_in_their_own_dtype(rng, dtype):
    x = torch.from_numpy(rng.normal(size=(50, 64))).to(dtype)
    x[0] = 0
    arguments = (ao.MappingType.ASYMMETRIC, (1, 64), torch.int8)
    eps = torch.finfo(dtype).smallest_normal
    want = ao.choose_qparams_affine(x.float(), *arguments, eps=eps, scale_dtype=dtype)
    torch.testing.assert_close(mt.choose_qparams_affine(x, *arguments), want, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("status", "message", "arguments"),
    [
        ("unsupported", "block_size must be a run of elements", ("SYMMETRIC", (4, 1), torch.int8)),
        ("invalid_shape", "block_size must divide", ("SYMMETRIC", (1, 3), torch.int8)),
        ("invalid_shape", "block_size must divide", ("SYMMETRIC", (8,), torch.int8)),
        ("invalid_argument", "mapping_type must be one of", ("AFFINE", (1, 8), torch.int8)),
        ("unsupported", "quant_min and quant_max must fit in", ("SYMMETRIC", (1, 8), torch.int16)),
        (
            "out_of_range",
            "quant_min and quant_max must be whole",
            ("SYMMETRIC", (1, 8), torch.int4, -9),
        ),
        ("unsupported_dtype", "target_dtype must be", ("SYMMETRIC", (1, 8), torch.float8_e5m2)),
    ],
)
def test_refusals(status, message, arguments):
    refused(
        status,
        [f"choose_qparams_affine: {message}"],
        mt.choose_qparams_affine,
        torch.ones(4, 8),
        *arguments,
    )
