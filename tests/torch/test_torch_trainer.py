"""With `save_memory`, transformers' Trainer follows the stock loss curve."""

import json

import fine_tuning
import pytest

from project import torchrun

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def assert_follows(stock, patched, fallbacks, logits):
    assert len(stock) == 16
    assert stock[6] + stock[7] < stock[0] + stock[1]
    assert patched == pytest.approx(stock, rel=1e-3)
    assert (fallbacks, logits) == ({}, None)


def with_lora(model):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", lora_alpha=32)
    return peft.get_peft_model(model, config)


WAYS = {
    "accumulation": {"gradient_accumulation_steps": 2},
    "lora": {"adapt": with_lora},
    "checkpointing": {"gradient_checkpointing": True},
    "lora and checkpointing": {"adapt": with_lora, "gradient_checkpointing": True},
}


@pytest.mark.parametrize("way", WAYS)
def test_on_one_process(way, tmp_path):
    assert_follows(*fine_tuning.curves(tmp_path, **WAYS[way]))


def test_with_fsdp2_on_two_processes(tmp_path):
    torchrun(2, fine_tuning.__file__, tmp_path)
    for rank in range(2):
        assert_follows(*json.loads((tmp_path / f"{rank}.json").read_text()))
