"""The machine instructions that the 910B's templates emit for the kernels."""

import pytest
from ascend import faults_in, lower, trace
from c_abi import FLOATS
from calls import KERNELS, call_of

WIDENING = {"f32": set(), "f16": {"f162f32"}, "bf16": {"bf162f32"}}
NARROWING = {"f32": set(), "f16": {"f322f16r"}, "bf16": {"f322bf16r"}}  # r: ties to even
TO_INT8 = {"f322s16r", "s162f16r", "f162s8r"}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("fmt", FLOATS)
@pytest.mark.parametrize("width", [6, 72, 256, 512, 4100])
def test_every_conversion_is_emitted_and_nothing_is_estimated(kernel, fmt, width):
    """The templates' own assertions run too, and abort."""
    width = min(width, 500) if "rope" in kernel and width > 512 else width
    emitted = trace(lower(kernel, **call_of(kernel, fmt, 2, width, width - 2)))
    assert faults_in(emitted) == set()
    wanted = WIDENING[fmt] | (TO_INT8 if kernel == "quantize" else NARROWING[fmt])
    if kernel == "rope_rotate":
        wanted |= {"f322s32r"}  # the position axes
    assert {name[6:] for name in emitted.split() if name.startswith("vconv_")} == wanted
