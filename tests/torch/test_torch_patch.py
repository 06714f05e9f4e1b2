"""patch() on transformers' models."""

import copy
import pickle

import mortar.torch as mt
import pytest
import torch
from torch import nn

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch_seed")]

SMALL = {
    "vocab_size": 99,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
VISION = {
    "depth": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_heads": 2,
    "out_hidden_size": 64,
    "patch_size": 4,
}
IMAGE = {"image_token_id": 5, "vision_start_token_id": 4, "video_token_id": 6}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}}

# The config, and how many norms and RoPE functions the model has.
FAMILIES = {
    "llama": (GROUPED, 5, 2),
    "mistral": (GROUPED, 5, 2),
    "qwen2": (GROUPED, 5, 2),
    "qwen3": (GROUPED, 9, 2),
    "gemma2": (GROUPED, 9, 2),
    "gemma3_text": (GROUPED | {"layer_types": ["sliding_attention", "full_attention"]}, 13, 2),
    "phi": (SMALL, 3, 2),
    "phi3": (SMALL | {"partial_rotary_factor": 0.5}, 5, 2),
    "olmo2": (SMALL, 9, 2),
    "gpt_neox": (SMALL, 5, 2),
    "gptj": (SMALL | {"rotary_dim": 8}, 3, 2),
    "glm": (GROUPED, 5, 2),
    "glm4": (GROUPED, 9, 2),
    "cohere": (SMALL | {"use_qk_norm": True}, 7, 2),
    "gpt_oss": (GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2}, 5, 2),
    "deepseek_v3": (
        SMALL
        | EXPERTS
        | {
            "num_key_value_heads": 4,
            "q_lora_rank": 32,
            "kv_lora_rank": 32,
            "qk_rope_head_dim": 8,
            "qk_nope_head_dim": 16,
            "v_head_dim": 16,
            "n_routed_experts": 4,
            "n_group": 1,
            "topk_group": 1,
        },
        9,
        4,
    ),
    "qwen2_5_vl": (
        {
            "text_config": GROUPED | MROPE,
            "vision_config": VISION | {"window_size": 16, "fullatt_block_indexes": [1]},
        }
        | IMAGE,
        10,
        4,
    ),
    "qwen3_vl": (
        {
            "text_config": GROUPED | MROPE,
            "vision_config": VISION
            | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
        }
        | IMAGE,
        15,
        4,
    ),
    "bert": (SMALL, 6, 0),
    "modernbert": (SMALL | {"cls_token_id": 1, "sep_token_id": 2}, 6, 2),
}


def small_model(family, dtype=torch.float32):
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(FAMILIES[family][0]))
    maker = transformers.AutoModelForCausalLM
    if "bert" in family or "_vl" in family:
        maker = (
            transformers.AutoModelForMaskedLM
            if "bert" in family
            else transformers.AutoModelForImageTextToText
        )
    model = maker.from_config(config, dtype=dtype).eval()
    # Larger weights than a new model's, so that attention is sharp enough to show a wrong angle.
    for name, parameter in model.named_parameters():
        nn.init.normal_(
            parameter, *((0.8, 0.3) if "norm" in name.lower() or "ln_" in name else (0, 0.15))
        )
    return model


def inputs_for(family):
    ids = torch.randint(10, 99, (2, 12))
    if "_vl" not in family:
        return {"input_ids": ids}
    ids[0, 1:6] = torch.tensor([4, 5, 5, 5, 5])
    image = {"pixel_values": torch.randn(16, 96), "image_grid_thw": torch.tensor([[1, 4, 4]])}
    return {"input_ids": ids, "mm_token_type_ids": (ids == 5).int(), **image}


def logits_and_gradients(model, inputs):
    model.zero_grad()
    output = model(**inputs, labels=inputs["input_ids"])
    output.loss.backward()
    gradients = {
        name: each.grad for name, each in model.named_parameters() if each.grad is not None
    }
    return output.logits.detach(), gradients


def mortar_calls(model, inputs):
    with torch.profiler.profile() as profile, torch.no_grad():
        model(**inputs)
    names = [event.name for event in profile.events() if event.name.startswith("mortar::")]
    return sum("norm" in name for name in names), sum("rope" in name for name in names)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_match(family):
    model, inputs = small_model(family), inputs_for(family)
    want, want_gradients = logits_and_gradients(model, inputs)
    keys = list(model.state_dict())
    report = mt.patch(model)
    _, norms, ropes = FAMILIES[family]
    assert report.skipped == {}
    assert sum(call.startswith("apply_rope") for call in report.replaced.values()) == ropes
    assert len(report.replaced) == norms + ropes
    norm_calls, rope_calls = mortar_calls(model, inputs)
    assert norm_calls == norms
    assert rope_calls >= (ropes // 2 if family == "deepseek_v3" else ropes)  # it takes one of two

    got, gradients = logits_and_gradients(model, inputs)
    assert list(model.state_dict()) == keys
    with torch.no_grad():
        torch.testing.assert_close(model(**inputs).logits, got)
    assert (got - want).abs().max() <= 1e-5 * want.abs().max()
    largest = max(each.abs().max() for each in want_gradients.values())
    torch.testing.assert_close(gradients, want_gradients, rtol=0, atol=2e-5 * largest)


@pytest.mark.parametrize(
    "family", ["llama", "qwen3", "gemma3_text", "olmo2", "glm", "cohere", "deepseek_v3"]
)
def test_bf16_keeps_each_familys_rounding(family):
    model, ids = small_model(family, torch.bfloat16), torch.randint(10, 99, (64, 4))
    with torch.no_grad():
        want = model(ids).logits
        mt.patch(model)
        # One output that rounds the other way changes the rest of its sequence.
        assert (model(ids).logits == want).all(-1).float().mean() >= 0.9


def test_with_gradient_checkpointing():
    model, inputs = small_model("qwen3").train(), inputs_for("qwen3")
    mt.patch(model)
    want = logits_and_gradients(model, inputs)
    model.gradient_checkpointing_enable()
    torch.testing.assert_close(logits_and_gradients(model, inputs), want)


def test_under_autocast():
    model, inputs = small_model("qwen3"), inputs_for("qwen3")
    with torch.autocast("cpu", torch.bfloat16):
        want, _ = logits_and_gradients(model, inputs)
        assert len(mt.patch(model).replaced) == 11
        got, _ = logits_and_gradients(model, inputs)
    torch.testing.assert_close(got, want, rtol=0, atol=0.02 * float(want.abs().max()))


def test_only_that_instance_changes_and_undo_restores_it():
    model, other, inputs = small_model("llama"), small_model("llama"), inputs_for("llama")
    state = torch.get_rng_state()
    with torch.inference_mode():
        report = mt.patch(model)
    assert torch.equal(torch.get_rng_state(), state)
    assert (mortar_calls(model, inputs), mortar_calls(other, inputs)) == ((5, 2), (0, 0))
    assert set(mt.patch(model).skipped.values()) == {"it runs on Mortar already"}
    report.undo()
    assert mortar_calls(model, inputs) == (0, 0)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_runs_on_its_own_weights(duplicate):
    model, inputs = small_model("qwen3"), inputs_for("qwen3")
    mt.patch(model)
    twin, want = duplicate(model), model(**inputs).logits
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    assert torch.equal(twin(**inputs).logits, want)
    assert mortar_calls(twin, inputs) == (9, 2)


def test_a_patched_model_compiles_whole():
    model, inputs = small_model("qwen3"), inputs_for("qwen3") | {"use_cache": False}
    mt.patch(model)
    want = logits_and_gradients(model, inputs)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(logits_and_gradients(compiled, inputs)[0], want[0])
    mortar_calls(compiled, inputs)  # compiles for inference
    assert mortar_calls(compiled, inputs) == (9, 2)


class OddNorm(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.weight, self.eps, self.formula = nn.Parameter(torch.ones(32)), 1e-6, formula

    def forward(self, x):
        return self.formula(self, x.float()).to(x.dtype)


def plain(module, x):
    return x * (x.square().mean(-1, keepdim=True) + module.eps).rsqrt() * module.weight


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x: x / (x.square().mean(-1, keepdim=True).sqrt() + m.eps) * m.weight,
        lambda m, x: x * (x.detach().square().mean(-1, keepdim=True) + m.eps).rsqrt() * m.weight,
        lambda m, x: plain(m, x) / m.weight * m.weight.abs().sqrt(),
        lambda m, x: nn.functional.dropout(plain(m, x), 0.1, m.training),
        lambda m, x: plain(m, x.clamp(-100, 100)),
        lambda m, x: plain(m, x).half().float(),
    ],
    ids=["eps outside", "a detached scale", "another weight", "dropout", "a clamp", "a rounding"],
)
def test_a_norm_that_differs_is_left_and_reported(formula):
    report = mt.patch(nn.Sequential(OddNorm(formula), OddNorm(plain)).eval())
    assert report.skipped == {"0": "no options of rms_norm or layer_norm give its results"}
    assert list(report.replaced) == ["1"]


def apply_rotary_pos_emb(q, k, cos, sin, unsqueeze_dim=1):
    """It turns the other way."""
    return transformers.models.llama.modeling_llama.apply_rotary_pos_emb(
        q, k, cos, -sin, unsqueeze_dim
    )


class OddAttention(nn.Module):
    def forward(self, q, k, cos, sin):
        return apply_rotary_pos_emb(q, k, cos, sin)


def test_what_mortar_lacks_is_left_and_reported():
    model = nn.ModuleDict(
        {"odd": OddAttention(), "group": nn.GroupNorm(2, 8), "wide": nn.LayerNorm(8).double()}
    )
    assert list(mt.patch(model).skipped) == ["odd.apply_rotary_pos_emb", "group", "wide"]
    config = transformers.AutoConfig.for_model(
        "llama4_text", **GROUPED, intermediate_size_mlp=96, num_local_experts=2
    )
    report = mt.patch(transformers.AutoModelForCausalLM.from_config(config))
    assert (
        "it takes (xq, xk, freqs_cis)"
        in report.skipped["model.layers.0.self_attn.apply_rotary_emb"]
    )
    assert "model.norm" in report.replaced


# ---- A published model

TEXT = """A rotary position embedding turns each pair of a head's columns by an angle that grows
with the token's position. The product of a query and a key then depends only on how far apart they
are. Root mean square normalisation divides each row by its size, and multiplies it by a weight."""


@pytest.fixture
def smollm2():
    name = "HuggingFaceTB/SmolLM2-135M"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"the model can't be downloaded: {type(error).__name__}")
    return model, tokenizer(TEXT, return_tensors="pt").input_ids


def test_smollm2_generates_the_same_tokens(smollm2):
    model, ids = smollm2
    options = {"min_new_tokens": 64, "max_new_tokens": 64, "do_sample": False}
    want = model.generate(ids[:, :12], **options)
    report = mt.patch(model)
    assert (len(report.replaced), report.skipped) == (61 + 30, {})
    assert torch.equal(model.generate(ids[:, :12], **options), want)


def test_smollm2_follows_the_stock_loss_curve(smollm2):
    stock, ids = smollm2
    patched = copy.deepcopy(stock)
    mt.patch(patched)
    curves = []
    for model in (stock, patched):
        optimizer, curve = torch.optim.AdamW(model.train().parameters(), lr=5e-5), []
        for _ in range(8):
            loss = model(ids, labels=ids).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            curve.append(loss.item())
        curves.append(curve)
    assert curves[0][-1] < curves[0][0] / 2
    assert curves[1] == pytest.approx(curves[0], rel=1e-3)
