"""Rope types and spellings against the oracle, and settings that must be refused."""

import pickle
from types import MappingProxyType

import numpy as np
import pytest

import mortar
import oracle
from configs import PUBLISHED, llama3, sized, yarn
from mortar import Rope

FACTORS = {"short_factor": [1 + k / 8 for k in range(32)], "long_factor": list(range(1, 33))}
LONGROPE = {"rope_type": "longrope", "original_max_position_embeddings": 2048, **FACTORS}
PARAMETERS = [
    {},
    {"rope_type": "default", "rope_theta": 5e5, "partial_rotary_factor": 0.25},
    {"type": "linear", "factor": 2.5},
    {"type": "dynamic", "rope_type": "linear", "factor": 3},
    {"rope_type": "dynamic", "factor": 4.0, "partial_rotary_factor": 0.5},
    {"rope_type": "yarn", "factor": 4.0},
    yarn(None, 1024),
    yarn(0.5, 4096),
    yarn(32.0, 4096, truncate=False, beta_fast=16, beta_slow=2),
    yarn(8.0, 4096, truncate=False, beta_fast=4, beta_slow=4),
    yarn(40, 4096, mscale=0.707, mscale_all_dim=1.3),
    yarn(40, 4096, mscale=0.707, mscale_all_dim=0, beta_fast=0),
    yarn(4.0, 4096, attention_factor=1.5, mrope_section=[8, 12, 12], mrope_interleaved=False),
    LONGROPE,
    LONGROPE | {"rope_type": "su", "factor": 16},
    LONGROPE | {"rope_type": "yarn", "attention_factor": 1.1},
    llama3(8.0),
    llama3(16.0, high_freq_factor=1.0),
    {"rope_type": "proportional"},
    {"rope_type": "proportional", "partial_rotary_factor": 0.3, "factor": 2},
    {"rope_type": "axial", "rope_theta": 100},
    {"type": "mrope", "mrope_section": [16, 0, 16]},
    {"mrope_section": [14, 10, 8], "mrope_interleaved": True},
]


def unlisted(**keys):
    return sized("new", 512, 8, 8192) | keys


def llama(**keys):
    return sized("llama", 512, 8, 8192) | keys


def assert_spectrum(rope, want):
    frequencies, axes, gain = want
    np.testing.assert_allclose(rope.frequencies, frequencies, rtol=1e-13)
    np.testing.assert_array_equal(rope.axes, axes)
    assert rope.gain == pytest.approx(gain, rel=1e-14)


@pytest.mark.parametrize("parameters", PARAMETERS)
@pytest.mark.parametrize("seq_len", [None, 2048, 2049, 30000])
def test_each_type_in_each_place(parameters, seq_len):
    config = unlisted(rope_parameters=parameters, rope_theta=3e4)
    want = oracle.hf_spectrum(config, seq_len or 0)
    older = unlisted(rope_scaling=parameters, rotary_emb_base=3e4)
    layered = config | {"rope_parameters": {"wide": parameters, "narrow": llama3(2.0)}}
    places = [
        (config, None),
        (config, "full_attention"),
        (older, None),
        ({"text_config": config, "vision_config": llama()}, None),
        (layered, "wide"),
    ]
    if parameters.get("rope_type") == "axial":
        places = []  # an unlisted model's order of axes is unknown, so its config is refused
    for source, layer_type in places:
        rope = Rope.from_config(source, layer_type=layer_type, seq_len=seq_len, pairing="half")
        assert_spectrum(rope, want)
    scaling = parameters | {"max_position_embeddings": 8192}
    base = parameters.get("rope_theta", 3e4)
    assert_spectrum(Rope(64, base=base, scaling=scaling, seq_len=seq_len), want)


@pytest.mark.parametrize(
    ("keys", "layer_type"),
    [
        ({"rotary_pct": 0.25, "head_dim": 80}, None),
        ({"partial_rotary_factor": 0.5, "rope_parameters": {"partial_rotary_factor": 0.25}}, None),
        ({"rope_theta": 100, "rope_parameters": {"rope_theta": 200}}, None),
        ({"rope_scaling": llama3(8.0), "rope_parameters": yarn(2.0, 4096)}, None),
        ({"rope_scaling": {}, "rope_parameters": yarn(2.0, 4096)}, None),
        ({"original_max_position_embeddings": 512, "rope_scaling": yarn(2.0, 4096)}, None),
        ({"rope_local_base_freq": 500, "rope_scaling": llama3(8.0)}, "sliding_attention"),
        ({"rope_local_base_freq": 500, "rope_scaling": llama3(8.0)}, "full_attention"),
    ],
)
def test_which_spelling_wins(keys, layer_type):
    rope = Rope.from_config(unlisted(**keys), layer_type=layer_type, pairing="half")
    assert_spectrum(rope, oracle.hf_spectrum(unlisted(**keys), 0, layer_type))


def test_a_vision_config_may_come_alone():
    config = PUBLISHED["qwen3-vl"]
    want = oracle.hf_spectrum({"head_dim": 64, "rope_parameters": {"rope_type": "axial"}})
    for source, layer_type in [(config, "vision"), (config["vision_config"], None)]:
        assert_spectrum(Rope.from_config(source, layer_type=layer_type), want)


def test_arguments_are_kept():
    rope = Rope.from_config(MappingProxyType(llama()), pairing="interleave", angles="f32")
    assert (rope.pairing, rope.angles) == ("interleave", "f32")
    scaling = LONGROPE | {"short_factor": np.arange(1.0, 33), "factor": np.float32(2)}
    rope = Rope(80, rotary_dim=64, scaling=scaling | {"rope_theta": 5e5}, pairing="quarter")
    assert (rope.head_dim, rope.pairing) == (80, "quarter")
    plain = LONGROPE | {"short_factor": FACTORS["long_factor"], "factor": 2, "rope_theta": 5e5}
    want = oracle.hf_spectrum(unlisted(rope_scaling=plain))
    assert_spectrum(pickle.loads(pickle.dumps(rope)), want)


@pytest.mark.parametrize(
    ("config", "line"),
    [
        (sized("gpt_neox", 512, 8, 64), "share 0.25 gpt_neox's default partial_rotary_factor"),
        (llama(), "base 10000 not given"),
        (llama(partial_rotary_factor=0.5), "ignores partial_rotary_factor"),
        (PUBLISHED["smollm2"], "not used rope_interleaved"),
        ({"text_config": llama(), "rope_scaling": llama3(8.0)}, "not used rope_scaling"),
        (
            PUBLISHED["phi-3-su"],
            "seq_len not given so these frequencies hold up to a length of 4096",
        ),
        (PUBLISHED["qwen3-vl"], "base 5000000 text_config.rope_theta"),
    ],
)
def test_no_choice_is_silent(config, line):
    assert line in " ".join(Rope.from_config(config).explanation.split())


def scaled(**parameters):
    return llama(rope_scaling=parameters)


def widened(*head_dims):
    overrides = {index: {"head_dim": width} for index, width in enumerate(head_dims)}
    return llama(layer_types=["full_attention"] * 2, per_layer_config=overrides)


HALF = {"pairing": "half"}
FULL = {"layer_type": "full_attention"}
PARAMS = {"dim": 512, "n_heads": 8, "rope_theta": 5e5}
CHATGLM = {"model_type": "chatglm", "kv_channels": 128, "original_rope": True}
QWEN = {"model_type": "qwen", "kv_channels": 64, "seq_length": 512, "use_dynamic_ntk": True}
ALPHA = {"type": "dynamic", "alpha": 1000, "factor": 1, "mscale": 1}
HARMLESS = {"use_mrope": False, "use_rotary_pos_emb": True, "kv_channels": 64, "v_head_dim": 32}
LING = {"head_dim": 128, "qk_rope_head_dim": 64, "partial_rotary_factor": 0.5}


@pytest.mark.parametrize(
    ("config", "arguments", "head_dim", "rotary_dim", "base", "pairing"),
    [
        (unlisted(**LING), HALF, 64, 64, 1e4, "half"),
        (
            unlisted(**HARMLESS, indexer_rope_interleave=True, rope_ratio=1),
            HALF,
            64,
            64,
            1e4,
            "half",
        ),
        (CHATGLM | {"rope_ratio": 50}, {}, 128, 64, 5e5, "interleave"),
        (QWEN, {"seq_len": 512}, 64, 64, 1e4, "half"),
        (QWEN, {"seq_len": 1025}, 64, 64, 1e4 * 7 ** (64 / 62), "half"),
        (
            sized("hunyuan", 4096, 32, 9, rope_scaling=ALPHA),
            {},
            128,
            128,
            1e4 * 1000 ** (128 / 126),
            "half",
        ),
        (PARAMS, {}, 64, 64, 5e5, "interleave"),
        (PARAMS | {"use_hf_rope": True, "use_scaled_rope": False}, {}, 64, 64, 5e5, "half"),
        ({"model_type": "new", "llm_config": llama()}, {}, 64, 64, 1e4, "half"),
        ({"thinker_config": {"text_config": llama(rope_theta=9)}}, {}, 64, 64, 9, "half"),
        ({"model_type": "qwen2_audio", "text_config": {}}, {}, 128, 128, 1e4, "half"),
    ],
)
def test_other_files_by_their_formulas(config, arguments, head_dim, rotary_dim, base, pairing):
    rope = Rope.from_config(config, **arguments)
    assert (rope.head_dim, rope.rotary_dim, rope.pairing) == (head_dim, rotary_dim, pairing)
    want = float(base) ** (-np.arange(0, rotary_dim, 2) / rotary_dim)
    np.testing.assert_allclose(rope.frequencies, want, rtol=1e-13)


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        (unlisted(), {}, 'model_type must .* got "new".* give pairing'),
        ({"head_dim": 64}, {}, "model_type must .* got nothing.* give pairing"),
        (llama(model_type="llama mistral"), {}, "give pairing"),
        (scaled(type="xdrope"), {}, 'rope_scaling.type must .*yarn.* got "xdrope".*from_freq'),
        (scaled(type="yarn", factr=2), {}, "rope_scaling.factr must be absent.*factor.*from_freq"),
        (scaled(factor=2), {}, "rope_scaling.factor must be absent, as rope_type default"),
        (scaled(llama_4_scaling_beta=0.1), {}, "llama_4_scaling_beta must be absent"),
        (unlisted(rope_ratio=50), HALF, "rope_ratio must be absent"),
        (llama(vision_config={"head_dim": 64}), {"layer_type": "vision"}, "vision tower whose"),
        (llama(vision_config={}), {"layer_type": "vision", **HALF}, "rope_type must be given"),
        (unlisted(kv_channels=128), HALF, "kv_channels must be absent or 64.*head_dim"),
        (unlisted(attention_head_dim=80), HALF, "attention_head_dim must be absent or 64"),
        (unlisted(yarn={"factor": 36}), HALF, "yarn must be absent.*scaling"),
        (unlisted(use_dynamic_ntk=True), HALF, "use_dynamic_ntk must be absent"),
        (unlisted(position_embedding_type="alibi"), HALF, "position_embedding_type must"),
        (unlisted(use_rope=False), HALF, "use_rope must be absent"),
        (unlisted(rope_scaling={"mrope_section": [8, 12, 12]}), HALF, "mrope_interleaved must be"),
        (unlisted(rope_scaling={"rope_type": "axial"}), HALF, "order their axes differently"),
        (unlisted(qk_rope_head_dim=64, partial_rotary_factor=0.3), HALF, "share of qk_rope_head"),
        (PARAMS | {"use_scaled_rope": True}, {}, "use_scaled_rope must be absent"),
        (PARAMS | {"yarn": {"factor": 36, "beta": 32}}, {}, "yarn must be absent"),
        ({"attention_head_dim": 128, "num_attention_heads": 24}, HALF, "from diffusers"),
        ({"model_type": "nemotron_h"}, HALF, "its attention has no RoPE"),
        (sized("baichuan", 5120, 40, 4096), {}, "hidden_size must be 4096 for baichuan"),
        ({"model_type": "esm"}, {}, 'position_embedding_type must be "rotary"'),
        ({"model_type": "ergo", "rope_theta": 1e6}, {}, "ergo does not read it"),
        ({"model_type": "granite_swa", "layer_rope_theta": [0, 5]}, {}, r"theta\[1\] must be 0 or"),
        (CHATGLM | {"rope_ratio": 16}, {}, "divides the positions"),
        (widened(32), FULL, "must give all full_attention layers the same head_dim"),
    ],
)
def test_what_is_unknown_is_named(config, arguments, message):
    with pytest.raises(mortar.Unsupported, match=f"^Rope.from_config: .*{message}"):
        Rope.from_config(config, **arguments)


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        (PUBLISHED["gemma-3-4b"], {}, 'layer_type must .*"full_attention", "sliding_attention"'),
        (PUBLISHED["gemma-4"], {"layer_type": "global"}, 'layer_type must .* got "global"'),
        (llama(), {"layer_type": "sliding"}, 'layer_type must .* got "sliding"'),
        (llama(), {"layer_type": "vision"}, "vision_config must be given"),
        (widened(32, 32), {}, "layer_type must be given, since per_layer_config.0.head_dim"),
        (llama(rope_theta="1e6"), {}, 'rope_theta must be a finite number, got "1e6"'),
        (llama(rope_theta=np.inf), {}, "rope_theta must be a finite number, got .Infinity"),
        (llama(rope_theta=0), {}, "rope_theta must be positive, got 0"),
        (llama(rope_theta=1e4, rotary_emb_base=1e5), {}, "rotary_emb_base must agree with rope_"),
        (llama(rope_scaling="yarn"), {}, "rope_scaling must be an object"),
        (scaled(**llama3(8)) | {"rope_parameters": {"rope_theta": 5e5}}, {}, "replaces all of"),
        (llama(head_dim=64.5), {}, "head_dim must be a whole number"),
        (llama(head_dim=2**40), {}, "head_dim must be from 1 to 2"),
        (llama(head_dim=2**24), {}, r"head_dim must be from 1 to 2\^16"),
        ({"dim": 512, "n_heads": 8}, {}, "rope_theta must be given in a params.json"),
        ({"model_type": "llava"}, {}, "text_config must be given for llava"),
        (llama(head_dim=63), {}, "must be even, got 63"),
        (llama(num_attention_heads=0), {}, "num_attention_heads must be a whole number from 1"),
        (llama(model_type="seed_oss", head_dim=None), {}, "head_dim must say which of 64 and 128"),
        (llama(model_type="falcon", alibi=True), {}, "alibi must be false"),
        (PUBLISHED["deepseek-v3"] | {"rope_interleave": None}, {}, "got null; or give pairing"),
        ({"model_type": "new"}, HALF, "hidden_size must be given where head_dim is not"),
        (unlisted(rotary_pct=25), HALF, "rotary_pct must be at most 1"),
        (scaled(type="linear"), {}, "rope_scaling.factor must be given"),
        (scaled(**LONGROPE | {"long_factor": [1]}), {}, "long_factor must have .* 32 pairs"),
        (scaled(**LONGROPE | {"long_factor": [1] * 31 + [0]}), {}, r"long_factor\[31\] must be"),
        (scaled(type="mrope"), {}, "mrope_section must be given"),
        (scaled(mrope_section=[16, 16]), {}, "mrope_section must be 3 counts"),
        (scaled(mrope_section=[8, 8, 8]), {}, r"must add up to the 32 pairs, got \[8, 8, 8\]"),
        (scaled(type="axial") | {"head_dim": 6}, {}, "multiple of 4 for axial"),
        (llama(), {"seq_len": -1}, "seq_len must"),
        (llama(), {"pairing": "neox"}, "pairing must be one of"),
        ([llama()], {}, "config must be a dict or a path, got list"),
        ({(1, 2): 3}, {}, "config must be like JSON"),
    ],
)
def test_a_mistake_is_named(config, arguments, message):
    with pytest.raises(mortar.InvalidArgument, match=f"^Rope.from_config: .*{message}"):
        Rope.from_config(config, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scaling": {"rope_theta": 1e6}, "base": 5e5}, "rope_theta must agree with base"),
        ({"scaling": {"partial_rotary_factor": 0.5}, "rotary_dim": 16}, "agree with rotary_dim 16"),
        ({"scaling": {"type": "dynamic", "factor": 2}}, "max_position_embeddings must be given"),
        ({"scaling": {"type": "linear", "factor": 2, "alpha": 1}}, "scaling.alpha must be absent"),
        ({"scaling": "yarn"}, "scaling must be a dict"),
    ],
)
def test_a_mistake_in_scaling_is_named(arguments, message):
    with pytest.raises(mortar.Error, match=f"^Rope: .*{message}"):
        Rope(64, **arguments)
