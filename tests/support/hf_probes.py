"""Files that show how a model's class reads its config, each beside what Mortar makes of it."""

import copy
from typing import NamedTuple

import mortar
from hf_rotary import WORKING, Rotary, Unobserved, default_configs, layer_types_of

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
SHARE = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
# By the key that each tries.
PROBES = {
    "defaults": {},
    "hidden_size": {"hidden_size": 3072, "num_attention_heads": 32},
    "head_dim": {"head_dim": 96},
    "rope_theta": {"rope_theta": 77777.0},
    "rope_scaling": {"rope_scaling": YARN},
    "partial_rotary_factor": {"partial_rotary_factor": 0.75},
    "rope_parameters": {"rope_parameters": SHARE},
    "no base": {"rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    "qk_rope_head_dim": {"qk_rope_head_dim": 32},
    "rope_interleave": {"rope_interleave": False},
}


class Finding(NamedTuple):
    probe: str
    form: str  # the file as it was "given", or as transformers "saved" it
    verdict: str  # "read", "refused" or "wrong"
    remark: str

    @property
    def key(self):
        return "rope_parameters" if self.probe == "no base" else self.probe


def made(model_type, keys):
    """The config, or None where its class refuses the keys."""
    try:
        return type(default_configs()[model_type])(
            **copy.deepcopy(WORKING.get(model_type, {}) | keys)
        )
    except Exception:
        return None


def observed(config):
    """The rotation of each type of layer whose code runs."""
    found = {}
    for layer_type in layer_types_of(config) if config is not None else ():
        try:
            found[layer_type] = Rotary(config, layer_type)
        except Unobserved:
            continue
    return found


def judged(source, layer_type, rotary):
    try:
        cause = rotary.disagreement(mortar.Rope.from_config(source, layer_type=layer_type))
    except mortar.Error as refusal:
        return "refused", str(refusal)
    return ("wrong", cause) if cause else ("read", "")


def findings_of(probe, given, config, rotating):
    """`rotating` is the part of the config that has the RoPE."""
    for layer_type, rotary in observed(rotating).items():
        for form, source in (("given", given), ("saved", config)):
            yield Finding(probe, form, *judged(source, layer_type, rotary))


def findings(model_type):
    for probe, keys in PROBES.items():
        config = made(model_type, keys)
        given = {"model_type": model_type} | WORKING.get(model_type, {}) | keys
        yield from findings_of(probe, given, config, config)


def findings_within(model_type):
    """The same for a wrapper's language model, which leaves all that it can to the defaults."""
    inner = getattr(default_configs().get(model_type), "text_config", None)
    if inner is None:
        return
    part = WORKING.get(inner.model_type, {})
    for probe, stated in (("defaults", {"model_type": inner.model_type}), ("no type", {})):
        keys = {"text_config": part | stated}
        config = made(model_type, keys)
        given = {"model_type": model_type} | keys
        yield from findings_of(probe, given, config, config and config.text_config)
