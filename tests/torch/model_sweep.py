"""What the tests share that go through every model of transformers."""

import sys
import warnings
from collections import Counter

import torch
from small_models import transformers

# Batch, tokens, heads and widths all differ, so that a mistaken axis shows.
BATCH, TOKENS = 2, 7
SIZES = {
    48: "hidden_size d_model n_embd embed_dim dim embedding_size hidden_dim emb_dim out_hidden_size"
    " projection_dim word_embed_proj_dim",
    80: "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim n_inner ffn_hidden_size"
    " moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp mlp_dim",
    3: "num_attention_heads num_key_value_heads n_head num_heads n_heads encoder_attention_heads"
    " decoder_attention_heads attention_heads",
    16: "head_dim d_kv qk_rope_head_dim qk_nope_head_dim v_head_dim global_head_dim",
    8: "rotary_dim num_experts num_local_experts n_routed_experts",
    24: "q_lora_rank kv_lora_rank",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth"
    " num_decoder_layers num_experts_per_tok",
    1: "n_group topk_group",
    300: "vocab_size vocab_size_per_layer_input",
}
SMALL = {key: size for size, keys in SIZES.items() for key in keys.split()}
# For models whose other settings, such as M-RoPE's sections, fix the width of a head.
WITH_WHOLE_HEADS = {key: 384 if size == 48 else size for key, size in SMALL.items() if size != 16}
MOST_PARAMETERS = 40_000_000


def shrunk(config, sizes):
    """The arguments of a small config of the same class."""
    changes = {}
    for key, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[key] = type(value)(**shrunk(value, sizes))
        elif key in sizes and (type(value) is int or key.endswith(("heads", "head_dim"))):
            changes[key] = sizes[key] if "head" in key else min(value, sizes[key])
        elif key.endswith("_token_id") and type(value) is int:
            changes[key] = min(value, 9)
        elif key == "layer_types" and value:
            changes[key] = [value[0], value[-1]]
    return changes


def shrunk_model(auto_class, model_type, sizes, **own_sizes):
    """None if it is still too large."""
    config = transformers.AutoConfig.for_model(model_type)
    config = type(config)(**shrunk(config, sizes) | own_sizes)
    with torch.device("meta"):
        if auto_class.from_config(config).num_parameters() > MOST_PARAMETERS:
            return None
    return auto_class.from_config(config).float().eval()


def gradients_of(model, loss):
    """All of them, as one vector."""
    parameters = [each for each in model.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    return torch.cat([each.flatten() for each in gradients if each is not None])


def distance(results, stock):
    """The largest relative error of a tensor, in the L2 norm."""
    errors = []
    for got, want in zip(results, stock, strict=True):
        assert torch.equal(got.isfinite(), want.isfinite())
        error, size = (each.nan_to_num(0, 0, 0).double().norm() for each in (got - want, want))
        errors.append((error / (size + 1e-30)).item())
    return max(errors)


def sweep(outcome, model_types):
    counts = Counter()
    for model_type in model_types:
        try:
            word, cause = outcome(model_type)
        except Exception as error:
            word, cause = "FAILED", repr(error)
        print(model_type, word, cause, flush=True)
        counts[word] += 1
    print(dict(counts))
    return counts


def main(outcome, model_types):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    sweep(outcome, sys.argv[1:] or model_types)
