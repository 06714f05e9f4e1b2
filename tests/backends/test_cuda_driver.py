"""Which drivers and cards the back end accepts. The emulator poses as each."""

import pytest
from cuda_build import BUILD, architectures, needs_kernels

from gpus import EMULATOR
from project import run

pytestmark = needs_kernels


@pytest.mark.parametrize(
    ("settings", "answer"),
    [
        ({"MORTAR_EMULATOR_VERSION": "11080"}, "no CUDA device: the driver is for CUDA 11, and"),
        ({"MORTAR_CUDA_DRIVER": "absent.so"}, "no CUDA device: the driver did not load (absent.so"),
        ({"MORTAR_CUDA_DRIVER": "libm.so.6"}, "no CUDA device: the driver did not load ("),
    ],
)
def test_info_says_why_there_is_no_card(settings, answer):
    assert_info_says(answer, settings)


def test_a_card_runs_the_code_of_its_generation_or_the_newest_ptx():
    oldest, newest = architectures()[0], architectures()[-1]
    for card in (oldest, oldest // 10 * 10 + 9, newest + 30):
        assert_info_says("emulated", {"MORTAR_EMULATOR_CARD": str(card)})
    refusal = "no CUDA device: this card is not among the build's"
    assert_info_says(refusal, {"MORTAR_EMULATOR_CARD": str(oldest - 5)})


def assert_info_says(answer, settings):
    emulator = {"MORTAR_CUDA_DRIVER": str(EMULATOR)}
    printed = run(BUILD / "bin" / "mortar", "info", **emulator | settings)
    lines = {line[:17].strip(): line[17:] for line in printed.splitlines()}
    assert lines["cuda"].startswith(answer)
    assert ("cuda" in lines["devices"]) == (answer == "emulated")


def test_code_for_a_card_before_sm_90_is_not_started_early():
    """The emulator refuses such a launch."""
    older = {"MORTAR_CUDA_DRIVER": str(EMULATOR), "MORTAR_EMULATOR_CODE": "80"}
    printed = run(BUILD / "bin" / "mortar", "check", "--device=cuda", "--only=N4", **older)
    assert printed.endswith(" passed, 0 failed, 0 skipped\n")
