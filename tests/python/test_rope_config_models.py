"""The models of the table, each beside its own code in transformers."""

import copy
import importlib
import json
from collections import Counter

import pytest

import mortar
from configs import PUBLISHED, sized, yarn
from project import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

TABLE = json.loads((ROOT / "src" / "config" / "models.json").read_text())
CHECKED = [
    name
    for name, row in TABLE.items()
    if {"pairing", "text"} & row.keys() and "own_code" not in row
]
# Every row with a field that few have, and a tenth of the others.
USUAL = {"pairing", "defaults", "keys", "note", "text", "vision", "tower"}
SAMPLE = [name for i, name in enumerate(CHECKED) if i % 10 == 0 or TABLE[name].keys() - USUAL]
SHARED = ROOT.parent / "shared" / "configs"


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def host(transformers):
    return importlib.import_module("hf_rotary")


@pytest.fixture(scope="module")
def probes(transformers):
    return importlib.import_module("hf_probes")


@pytest.fixture
def compare(transformers, host, tmp_path):
    """Checks a config as it is given, and as transformers saves it, for each type of layer."""

    def run(given, *, vision=False, seq_len=None):
        config = transformers.AutoConfig.for_model(**copy.deepcopy(given))
        saved = tmp_path / "config.json"
        config.to_json_file(saved)
        part = getattr(config, "vision_config", config) if vision else config.get_text_config()
        for layer_type in host.layer_types_of(part):
            theirs = host.Rotary(part, layer_type, seq_len or 2)
            asked = "vision" if vision and part is not config else layer_type
            for source in (given, saved, config):
                ours = mortar.Rope.from_config(source, layer_type=asked, seq_len=seq_len)
                assert theirs.disagreement(ours) is None

    return run


@pytest.mark.parametrize(
    "model_type",
    [name if name in SAMPLE else pytest.param(name, marks=pytest.mark.release) for name in CHECKED],
)
def test_a_file_is_read_as_its_class_reads_it_or_is_refused(probes, model_type):
    row = TABLE[model_type]
    found = list((probes.findings_within if "text" in row else probes.findings)(model_type))
    assert found or "text" in row
    trusted = set(row.get("trusts", ()))
    assert [each for each in found if each.verdict == "wrong" and each.key not in trusted] == []
    if "refused" not in TABLE.get(row.get("text"), {}):
        assert {each.verdict for each in found if each.key == "defaults"} <= {"read"}


@pytest.mark.release
def test_every_model_with_a_rotary_module_has_a_row(host):
    types = [name for name, config in host.default_configs().items() if host.has_own_rope(config)]
    kinds = Counter(next(iter({"pairing", "refused"} & TABLE[name].keys())) for name in types)
    assert kinds["pairing"] >= 0.95 * len(types) > 200


def test_the_comparison_sees_a_wrong_pairing_base_or_axis(transformers, host):
    config = transformers.AutoConfig.for_model("qwen3_vl_text")
    theirs, right = host.Rotary(config), config.to_dict()
    assert theirs.disagreement(mortar.Rope.from_config(right)) is None
    assert theirs.disagreement(mortar.Rope.from_config(right, pairing="interleave"))
    for change in ({"rope_theta": 500010.0}, {"mrope_section": [26, 19, 19]}):
        wrong = right | {"rope_parameters": right["rope_parameters"] | change}
        assert theirs.disagreement(mortar.Rope.from_config(wrong))


@pytest.mark.parametrize(
    "model_type",
    [
        "llama",
        "qwen2",
        "qwen3",
        "gemma3_text",
        "olmo3",
        "modernbert",
        "gpt_oss",
        "gpt_neox",
        "phi",
        "glm4",
        "cohere",
        "llama4_text",
        "deepseek_v2",
        "deepseek_v3",
        "deepseek_v4",
        "apertus",
        "ministral3",
        "qwen3_next",
        "qwen3_vl_text",
    ],
)
def test_a_base_and_scaling_in_the_older_spelling(compare, model_type):
    # For OLMo 3's sliding layers transformers drops the file's base, and takes the default.
    base = 5e5 if model_type == "olmo3" else 77777.0
    key = "rotary_emb_base" if model_type == "gpt_neox" else "rope_theta"
    compare(sized(model_type, 1536, 16, 32768, rope_scaling=yarn(4.0, 8192), **{key: base}))


@pytest.mark.parametrize("whole", [name for name, row in TABLE.items() if "vision" in row][::4])
def test_a_vision_tower_in_its_model(compare, whole):
    if "refused" in TABLE[TABLE[whole]["vision"]]:
        with pytest.raises(mortar.Unsupported, match="whose RoPE follows"):
            mortar.Rope.from_config({"model_type": whole, "vision_config": {}}, layer_type="vision")
    else:
        compare({"model_type": whole, "vision_config": {"hidden_size": 768}}, vision=True)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_spelling(compare, name):
    for seq_len in (None, 4096, 4097, 20000):
        compare(PUBLISHED[name], seq_len=seq_len)
    if "vision_config" in PUBLISHED[name]:
        compare(PUBLISHED[name], vision=True)


def test_hunyuans_alpha(compare):
    scaling = {"type": "dynamic", "alpha": 1000.0, "factor": 1.0, "beta_fast": 32}
    compare(sized("hunyuan_v1_dense", 4096, 32, 32768, head_dim=128, rope_scaling=scaling))


def test_transformers_passes_over_attn_factor(compare):
    compare(sized("qwen3", 4096, 32, 131072, rope_scaling=yarn(4.0, 32768, attn_factor=0.878)))


def ropes_of(file):
    """One for each type of layer."""
    try:
        return {None: mortar.Rope.from_config(file)}
    except mortar.InvalidArgument as refusal:
        choices = str(refusal).partition("this config's (")[2].partition(")")[0]
        if not choices:
            raise
    return {
        each: mortar.Rope.from_config(file, layer_type=each) for each in json.loads(f"[{choices}]")
    }


@pytest.mark.skipif(not SHARED.exists(), reason="the published files are not beside the checkout")
def test_published_files(transformers, host, probes):
    counts = Counter()
    for file in sorted(SHARED.glob("*.json")):
        try:
            ropes = ropes_of(file)
        except mortar.Error as refusal:
            print(file.name, refusal)
            continue
        counts["read"] += 1
        try:
            config = transformers.AutoConfig.for_model(**json.loads(file.read_text()))
            rotaries = probes.observed(config.get_text_config())
        except Exception:  # it does not know the model, or refuses what was cut from the file
            continue
        if isinstance(vars(config).get("thinker_config"), dict):  # it passed over the whole model
            continue
        counts["compared"] += bool(rotaries)
        for layer_type, rotary in rotaries.items():
            assert rotary.disagreement(ropes.get(layer_type, ropes.get(None))) is None, file.name
    print(counts)
    assert counts["read"] >= 110
    assert counts["compared"] >= 70


def test_the_manual_lists_every_model_type():
    manual = (ROOT / "docs" / "models.md").read_text()
    assert [name for name in TABLE if f"`{name}`" not in manual] == []
