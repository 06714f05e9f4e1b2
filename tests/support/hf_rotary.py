"""What a model of transformers does to a head, by its own rotary module, attention and function.

The attention runs on the meta device until it calls its RoPE function. That call is then repeated
on unit vectors, which gives the rotation as a matrix.
"""

import contextlib
import copy
import functools
import importlib
import inspect
import itertools
import os
import re
from unittest import mock

import numpy as np
import torch
import transformers

TOKENS = 13  # unlike any count of heads
ROTARY = re.compile(r"(Rotary\w*|Rope\w*)Embedding$")
FUNCTION = re.compile(r"apply_\w*(rotary|rope)")
TOWER = re.compile(r"Vision|ViT|Audio")
# Their attention does not run on the meta device. It hands whole heads to the usual function.
CALLED_DIRECTLY = {
    *("neucodec", "xcodec2", "zamba2", "sam3_vit_model"),
    *("sam2_video", "sam3_tracker_video", "edgetam_video"),
    *("dbrx", "jetmoe", "kyutai_speech_to_text", "moshi", "muse_glimmer_assistant", "idefics"),
    *("moonshine", "moonshine_streaming", "recurrent_gemma", "qwen4_exp_text"),
    *("nemotron", "evolla"),
}
# A method of their attention rotates its input.
CONFORMERS = ("seamless_m4t", "wav2vec2-bert", "wav2vec2-conformer")
# The classes' own defaults make no model that runs, or none with RoPE.
WORKING = {
    **{name: {"position_embeddings_type": "rotary"} for name in CONFORMERS},
    "zamba2": {"use_mem_rope": True},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 5e4}}
    },
    "esm": {"position_embedding_type": "rotary"},
    "granitemoehybrid": {"position_embedding_type": "rope"},
    **{name: {"partial_rotary_factor": 0.5} for name in ("glm4v_text", "glm_image_text")},
    **{name: {"head_dim": 128} for name in ("glm4_moe", "glm4v_moe_text", "qwen3_omni_moe_text")},
    **{name: {"head_dim": 128} for name in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
}


class Unobserved(Exception):
    """The model's code could not be run this way, or it rotated nothing."""


class _Called(Exception):
    pass


def code_of(config_class):
    name = config_class.__module__.replace(".configuration_", ".modeling_")
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _classes(code):
    return [each for each in vars(code).values() if inspect.isclass(each)]


@functools.cache
def rotary_classes(config_class):
    code = code_of(config_class)
    return [each for each in _classes(code) if ROTARY.search(each.__name__)] if code else []


def _likeliest_first(classes, config):
    own = type(config).__name__
    is_tower = bool(TOWER.search(own))

    def rank(each):
        shared = len(os.path.commonprefix([each.__name__, own]))  # noqa: RUF071 - no paths
        return bool(TOWER.search(each.__name__)) != is_tower, -shared, "Indexer" in each.__name__

    return sorted(classes, key=rank)


def _calls_rope(module_class):
    forward = inspect.unwrap(getattr(module_class, "forward", _calls_rope))
    return any(map(FUNCTION.match, forward.__code__.co_names))


def _fill(function, **known):
    """Calls it with what it names, and with None for anything else that it needs."""
    parameters = inspect.signature(function).parameters
    needed = {
        name: None
        for name, each in parameters.items()
        if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
    }
    return function(**needed | {name: known[name] for name in parameters if name in known})


def _attention(attention_class, config, layer):
    """A decorator hides the parameters of many."""
    with torch.device("meta"):
        if "args" not in inspect.signature(attention_class).parameters:
            heads = vars(config).get("num_attention_heads")
            return _fill(attention_class, config=config, layer_idx=layer, num_heads=heads)
        with contextlib.suppress(TypeError):
            return attention_class(config, layer_idx=layer)
        return attention_class(config)


def layer_types_of(config):
    parameters = getattr(config, "rope_parameters", None) or {}
    names = [name for name, entry in parameters.items() if isinstance(entry, dict)]
    used = [name for name in names if name in (getattr(config, "layer_types", None) or ())]
    return used or names or [None]


class Rotary:
    """`matrices[axis]` takes a head to itself at position 1 on that axis, and 0 on the others."""

    def __init__(self, config, layer_type=None, seq_len=2):
        self.config, self.layer_type, self.code = config, layer_type, code_of(type(config))
        if config.model_type in CONFORMERS:
            return self._observe_conformer()
        causes = []
        callers = _likeliest_first(filter(_calls_rope, _classes(self.code)), config)
        attentions = [each for each in callers if re.search("Attention|MLA", each.__name__)]
        rotaries = [each for each in rotary_classes(type(config)) if "SaProt" not in each.__name__]
        for rotary in _likeliest_first(rotaries, config)[:1]:
            for attention in attentions:
                for layer in self._layers():
                    try:
                        return self._observe(rotary, attention, layer, seq_len)
                    except Exception as cause:
                        causes.append(f"{attention.__name__}: {cause!r}")
        raise Unobserved(causes[0] if causes else "no attention calls a RoPE function")

    def _observe_conformer(self):
        (rotary,) = rotary_classes(type(self.config))
        (attention,) = (
            each for each in _classes(self.code) if hasattr(each, "_apply_rotary_embedding")
        )
        with torch.device("meta"):
            attention = attention(self.config)
        self.head_dim = width = attention.head_size
        self.num_axes, self.is_axial = 1, False
        units = torch.eye(width)[:, None].repeat(1, 2, attention.num_heads)
        turned = attention._apply_rotary_embedding(units, rotary(self.config)(units))
        self.matrices = turned[None, :, 1, :width].double().numpy()

    def _layers(self):
        types = list(getattr(self.config, "layer_types", None) or ())
        if self.layer_type == "main":  # DeepSeek-V4's name for that of its sliding layers
            self.config.layer_types = ["sliding_attention", *types[1:]]
            return [0]
        if self.layer_type in types:
            return [types.index(self.layer_type)]
        return dict.fromkeys([*map(types.index, types), 0, 1])

    def _observe(self, rotary, attention, layer, seq_len):
        config, layer_type = self.config, self.layer_type
        self.module = module = _fill(rotary, config=config, layer_type=layer_type)
        kinds = getattr(module, "rope_type", None)
        self.is_axial = (kinds.get(layer_type) if isinstance(kinds, dict) else kinds) == "axial"
        self.num_axes, ids, tables = self._tables(seq_len)
        if config.model_type not in CALLED_DIRECTLY:
            attention = _attention(attention, config, layer)
            for name, child in attention.named_children():
                if isinstance(child, rotary):
                    setattr(attention, name, module)
            function, arguments, named = self._call_of(attention, ids, tables)
        else:
            attention = None
            head = tables[0].shape[-1]
            if not self.is_axial:
                head = (
                    getattr(config, "head_dim", None)
                    or config.hidden_size // config.num_attention_heads
                )
            q = torch.empty(1, 2, TOKENS, head, device="meta")
            function = next(each for name, each in vars(self.code).items() if FUNCTION.match(name))
            arguments = q, q, *tables
            named = (
                {"unsqueeze_dim": 1}
                if "unsqueeze_dim" in inspect.signature(function).parameters
                else {}
            )

        q = next(each for each in (*arguments, *named.values()) if each.is_meta)
        width = q.shape[-1]
        tokens = list(q.shape[:-1]).index(TOKENS)
        heads = max(set(range(q.dim() - 1)) - {tokens}, key=lambda axis: (q.shape[axis], axis))
        units = torch.eye(width).expand(*[1] * (q.dim() - 3), TOKENS, width, width)
        units = units.movedim((-3, -2), (tokens, heads)).contiguous()

        def real(value):
            if not (isinstance(value, torch.Tensor) and value.is_meta):
                return value
            return tables if value.is_complex() else units

        result = function(*map(real, arguments), **{k: real(v) for k, v in named.items()})
        result = result[0] if isinstance(result, tuple) else result
        result = result.movedim((tokens, heads), (-3, -2)).reshape(TOKENS, width, width)
        turned = result[: self.num_axes].detach().double().numpy()

        # A function may be given the first columns alone, or a head whose last columns turn.
        self.head_dim = whole = getattr(attention, "qk_rope_head_dim", None) or next(
            (getattr(attention, n) for n in ("head_dim", "head_size") if hasattr(attention, n)),
            width,
        )
        if width < whole and q.storage_offset() % whole != 0:
            self.head_dim = whole = width
        still = next(i for i in range(width) if (turned[:, i] != np.eye(width)[i]).any())
        if still > 0:
            turned, width = turned[:, still:, still:], width - still
            self.head_dim = whole = width
        self.matrices = np.tile(np.eye(whole), (self.num_axes, 1, 1))
        self.matrices[:, :width, :width] = turned

    def _tables(self, seq_len):
        """Token i is at 1 on axis i. The last says how long the sequence is."""
        module, name = self.module, type(self.module).__name__
        axes = 3 if hasattr(module, "mrope_section") or name.startswith("MiniMaxM3VLVision") else 1
        axes = 2 if axes == 1 and (self.is_axial or name.startswith("NeoMME")) else axes
        ids = torch.eye(axes, TOKENS, dtype=torch.long)
        ids[:, -1] = seq_len - 1
        if self.is_axial:
            ids = ids.T[None] if name.startswith("Gemma4") else ids.T
        elif axes > 1:
            ids = ids[:, None]
        x = torch.zeros(1, TOKENS, 1)
        return axes, ids, _fill(module.forward, x=x, position_ids=ids, layer_type=self.layer_type)

    def _call_of(self, attention, ids, tables):
        def spy(function, *arguments, **named):
            raise _Called(function, arguments, named)

        linear = next(each for each in attention.modules() if hasattr(each, "in_features"))
        width = getattr(self.config, "embed_dim", 0) or getattr(self.config, "hidden_size", 0)
        if "Fused" in type(attention).__name__ or not width:
            width = linear.in_features
        is_packed = "cu_seqlens" in inspect.signature(attention.forward).parameters
        shapes = [(1, TOKENS, width), (1, TOKENS, linear.in_features)]
        if is_packed:
            shapes.insert(0, (TOKENS, width))
        by_layer = {self.layer_type: tables}
        with contextlib.ExitStack() as patches:
            for name, function in vars(self.code).items():
                if FUNCTION.match(name):
                    patches.enter_context(
                        mock.patch.object(self.code, name, functools.partial(spy, function))
                    )
            causes = []
            for given, shape in itertools.product((tables, by_layer), shapes):
                x = torch.empty(shape, device="meta")
                known = dict.fromkeys(("position_embeddings", "freqs_ci"), given)
                try:
                    _fill(attention.forward, hidden_states=x, position_ids=ids, **known)
                    raise Unobserved("it rotated nothing")
                except _Called as call:
                    return call.args
                except Exception as cause:
                    causes.append(cause)
            raise causes[0]

    @property
    def rotary_dim(self):
        moved = (self.matrices != np.eye(self.head_dim)).any((0, 1))
        return int(np.flatnonzero(moved)[-1]) + 1

    @property
    def pairing(self):
        """By where the first two columns go."""
        reach = np.abs(self.matrices).sum(0)
        first, second = (np.flatnonzero(reach[i]) for i in (0, 1))
        if list(first) == list(second):
            return "interleave" if first[-1] == 1 else "interleave_half"
        return "quarter" if self.is_axial and first[-1] == self.rotary_dim // 4 else "half"

    @property
    def axes_take_turns(self):
        """Whether the first three pairs follow the three axes, in order."""
        step = 1 if self.pairing == "half" else 2
        return all(np.count_nonzero(self.matrices[i, i * step]) == 2 for i in range(3))

    def disagreement(self, rope):
        """How a Rope differs, or None."""
        if (rope.head_dim, rope.num_axes) != (self.head_dim, self.num_axes):
            return f"it is {rope!r}, for {self.head_dim} columns and {self.num_axes} axes"
        wrong = ~np.isclose(_matrices_of(rope), self.matrices, rtol=4e-6, atol=1e-13)
        return f"entry {np.argwhere(wrong)[0]} of its matrices differs" if wrong.any() else None


def _matrices_of(rope):
    pairs = len(rope.frequencies)
    k = np.arange(pairs)
    halves, neighbours = (k, k + pairs), (2 * k, 2 * k + 1)
    first = k + k // max(pairs // 2, 1) * (pairs // 2)
    (a, b), (to_a, to_b) = {
        "half": (halves, halves),
        "interleave": (neighbours, neighbours),
        "interleave_half": (neighbours, halves),
        "quarter": ((first, first + pairs // 2),) * 2,
    }[rope.pairing]
    matrices = np.tile(np.eye(rope.head_dim), (rope.num_axes, 1, 1))
    matrices[:, : 2 * pairs] = 0
    for axis, matrix in enumerate(matrices):
        turn = rope.gain * np.exp(
            1j * np.asarray(rope.frequencies) * (np.asarray(rope.axes) == axis)
        )
        matrix[a, to_a], matrix[a, to_b] = turn.real, turn.imag
        matrix[b, to_a], matrix[b, to_b] = -turn.imag, turn.real
    return matrices


def parts_of(config):
    return {k: v for k, v in vars(config).items() if isinstance(v, transformers.PreTrainedConfig)}


def has_own_rope(config):
    """Whether it is the config of a rotary module, and not one that holds such a config."""
    if config.model_type in (*CONFORMERS, "clvp_encoder", "esmfold2"):
        return True
    classes = rotary_classes(type(config))
    annotations = (inspect.signature(each).parameters.get("config") for each in classes)
    is_named = any(each and each.annotation is type(config) for each in annotations)
    if any(getattr(each, "rope_parameters", None) for each in parts_of(config).values()):
        return bool(
            classes and getattr(config, "rope_parameters", None) and hasattr(config, "hidden_size")
        )
    return bool(classes) and bool(getattr(config, "rope_parameters", None) or is_named)


@functools.cache
def default_configs():
    """By model type, those that can be made with no argument."""
    found = {}

    def add(config_class):
        # A few would fetch a backbone's config.
        with (
            contextlib.suppress(Exception),
            mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
        ):
            model_type = config_class.model_type
            if model_type not in found:
                found[model_type] = config_class(**copy.deepcopy(WORKING.get(model_type, {})))
                for part in parts_of(found[model_type]).values():
                    add(type(part))

    for model_type in transformers.CONFIG_MAPPING.keys():  # noqa: SIM118 - it has no __iter__
        add(transformers.CONFIG_MAPPING[model_type])
    found.pop("", None)
    return found
