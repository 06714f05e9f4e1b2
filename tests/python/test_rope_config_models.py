"""Each model that the manual lists, beside its own code in transformers."""

import copy
import importlib

import numpy as np
import pytest

import mortar
from configs import PUBLISHED, documented_families, sized, yarn
from measures import normal

pytestmark = pytest.mark.slow

MODEL_TYPES = [name for names in documented_families().values() for name in names]
TOWERS = [name for name in MODEL_TYPES if name.endswith("_vision") or name == "pixtral"]
LANGUAGE_MODELS = [name for name in MODEL_TYPES if name not in TOWERS]
WITHOUT_YARN = ("codegen", "gemma4", "gptj", "phi3", "phi4")
WITH_YARN = [name for name in LANGUAGE_MODELS if not name.startswith(WITHOUT_YARN)]
WITH_SHARE = [name for name in LANGUAGE_MODELS if name != "glm4_moe_lite"]  # it fails on one
# transformers' f32 angles drift with the position, so the frequencies are also compared directly.
POSITIONS = 128


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


@pytest.fixture
def compare(transformers, rng, tmp_path):
    """Checks a config as it is given, and as transformers saves it, for each type of layer."""
    rotary = importlib.import_module("hf_rotary").Rotary

    def run(given, *, vision=False, seq_len=None):
        config = transformers.AutoConfig.for_model(**copy.deepcopy(given))
        saved = tmp_path / "config.json"
        config.to_json_file(saved)
        part = getattr(config, "vision_config", config) if vision else config.get_text_config()
        parameters = getattr(part, "rope_parameters", {})
        layer_types = [name for name, entry in parameters.items() if isinstance(entry, dict)]
        for layer_type in layer_types or [None]:
            theirs = rotary(part, layer_type, vision=vision)
            asked = "vision" if vision and part is not config else layer_type
            for source in (given, saved, config):
                ours = mortar.Rope.from_config(source, layer_type=asked, seq_len=seq_len)
                assert_rotates_alike(ours, theirs, rng, seq_len or POSITIONS)

    return run


def assert_rotates_alike(ours, theirs, rng, seq_len):
    assert (ours.head_dim, ours.num_axes) == (theirs.head_dim, theirs.num_axes)
    q, k = (normal(rng, (1, 9, heads, theirs.head_dim)) for heads in (4, 2))
    positions = rng.integers(0, POSITIONS, (theirs.num_axes, 9))
    positions[:, -1] = seq_len - 1  # transformers takes the length from the batch
    for x, want in zip((q, k), theirs(q, k, positions), strict=True):
        got = ours(x, positions if ours.num_axes > 1 else positions[0])
        np.testing.assert_allclose(got[:, :-1], want[:, :-1], rtol=0, atol=1e-4)
    np.testing.assert_allclose(ours.frequencies, theirs.frequencies, rtol=2e-6)


def bare(model_type, **rest):
    """Only sizes, and ones that give a head unlike any default, where M-RoPE's sections allow."""
    head_dim = 128 if model_type.startswith(("qwen2_vl", "qwen2_5_vl", "glm4v_moe")) else 96
    head_dim = 64 if model_type in ("glm4v", "glm4v_text") else head_dim
    config = sized(model_type, 16 * head_dim, 16, 32768, **rest)
    whole = f"{model_type}_text_model" if model_type == "mllama" else f"{model_type}_text"
    if whole not in MODEL_TYPES:
        return config
    del config["model_type"]
    return {"model_type": model_type, "text_config": config}


@pytest.mark.parametrize("model_type", LANGUAGE_MODELS)
def test_a_models_defaults(compare, model_type):
    compare(bare(model_type))


@pytest.mark.parametrize("model_type", WITH_YARN)
def test_a_base_and_scaling_in_the_older_spelling(compare, model_type):
    # For OLMo 3's sliding layers transformers drops the file's base, and takes the default.
    base = 5e5 if model_type == "olmo3" else 77777.0
    key = "rotary_emb_base" if model_type == "gpt_neox" else "rope_theta"
    # transformers' YaRN fails on these two unless head_dim is stated.
    stated = {"head_dim": 32} if model_type in ("ministral", "mixtral") else {}
    compare(bare(model_type, rope_scaling=yarn(4.0, 8192), **{key: base}, **stated))


@pytest.mark.parametrize("model_type", WITH_SHARE)
def test_a_share_counts_only_where_the_model_reads_it(compare, model_type):
    parameters = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.75}
    if model_type.startswith("glm4v"):
        parameters["mrope_section"] = [12, 18, 18] if "moe" in model_type else [6, 9, 9]
    if model_type.startswith(("gemma3", "gemma4", "modernbert", "olmo3")):
        parameters = {"full_attention": parameters, "sliding_attention": dict(parameters)}
    compare(bare(model_type, rope_parameters=parameters))


@pytest.mark.parametrize("model_type", TOWERS)
def test_a_vision_tower(compare, model_type):
    compare({"model_type": model_type, "hidden_size": 1152}, vision=True)
    whole = "llava" if model_type == "pixtral" else model_type.removesuffix("_vision")
    tower = {"model_type": model_type, "hidden_size": 768, "rope_theta": 300.0}
    compare({"model_type": whole, "vision_config": tower}, vision=True)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_spelling(compare, name):
    for seq_len in (None, 4096, 4097, 20000):
        compare(PUBLISHED[name], seq_len=seq_len)
    if "vision_config" in PUBLISHED[name]:
        compare(PUBLISHED[name], vision=True)


def test_the_manual_lists_every_model_type_that_is_known(transformers):
    def is_known(model_type):
        try:
            mortar.Rope.from_config({"model_type": model_type})
        except mortar.Error as refusal:
            return "whose pairing is known" not in str(refusal)
        return True

    known = set(filter(is_known, transformers.CONFIG_MAPPING.keys()))
    assert known == set(MODEL_TYPES)
    assert len(documented_families()) >= 30
