"""Runs SmolLM2-135M with int8 weights and activations, and a paged KV cache.

PyTorch does the embedding, the matrix products and attention. Mortar does all between them.

Usage: python examples/smollm2_int8.py [MODEL]. It needs torch and transformers, and downloads the
model from huggingface.co. MODEL may be any Llama model without biases, by name or folder.
"""

import sys
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

import mortar

MODEL = "HuggingFaceTB/SmolLM2-135M"
CALIBRATION = (
    "The river rose in the spring of 1843, and the town moved its mill to higher ground. "
    "Nobody asked why; they simply carried the stones up the hill, one at a time.\n"
    "def area(radius):\n    return 3.14159 * radius ** 2\n"
)
PROMPT = "Mortar is the paste that holds bricks together. It is usually made of sand, water and"
NEW_TOKENS, BLOCK_SIZE, BLOCKS = 48, 16, 8

ACTIVATIONS = mortar.Quant("int8", scheme="asymmetric")


class Linear:
    """Linear layers with one input, as one int8 product.

    A few of the input's columns are far larger than the rest. As in SmoothQuant, half of that
    moves into the weight.
    """

    def __init__(self, peaks: dict[Any, Tensor], *modules: Any) -> None:
        weight = torch.cat([module.weight for module in modules])
        smooth = (weight.abs().amax(0) / peaks[modules[0]]).sqrt()
        self.quantizer: dict[str, Any] = {"quant": ACTIVATIONS, "smooth": smooth}
        self.weight = mortar.quantize(weight / smooth, mortar.Quant("int8", code_sums=True))

    def __call__(self, x: Any) -> Any:
        weight: Any = self.weight
        product = torch._int_mm(x.values, weight.values.T)
        return mortar.rescale(product, x, weight.scale.T, weight_sums=weight.code_sums.T)


class Layer:
    def __init__(self, stock: Any, config: Any, peaks: dict[Any, Tensor]) -> None:
        attention, mlp = stock.self_attn, stock.mlp
        self.eps, self.heads = config.rms_norm_eps, config.num_attention_heads
        self.norms = stock.input_layernorm.weight, stock.post_attention_layernorm.weight
        self.qkv = Linear(peaks, attention.q_proj, attention.k_proj, attention.v_proj)
        self.o = Linear(peaks, attention.o_proj)
        self.gate_up = Linear(peaks, mlp.gate_proj, mlp.up_proj)
        self.down = Linear(peaks, mlp.down_proj)
        shape = 2, BLOCKS, BLOCK_SIZE, config.num_key_value_heads, config.head_dim
        self.caches = torch.zeros(shape, dtype=torch.float16)

    def attend(self, x: Any, rope: mortar.Rope, positions: Tensor, slots: Tensor) -> Tensor:
        """`slots` are those of the whole sequence so far."""
        kv_heads, width = self.caches.shape[-2:]
        q, k, v = self.qkv(x).unflatten(-1, (-1, width)).split([self.heads, kv_heads, kv_heads], 1)
        mortar.qk_norm_rope(
            q, k, rope, positions, norm=False, layout="thd", out=(q, k),
            v=v, k_cache=self.caches[0], v_cache=self.caches[1], slots=slots[positions],
        )  # fmt: skip
        keys, values = self.caches.flatten(1, 2)[:, slots].transpose(1, 2).float()
        seen = torch.arange(len(slots)) <= positions[:, None]
        heads = functional.scaled_dot_product_attention(
            q.transpose(0, 1), keys, values, seen, enable_gqa=True
        )
        return heads.transpose(0, 1).flatten(1)

    def __call__(self, x: Tensor, residual: Tensor, *places: Any) -> Any:
        """Adds x to the residual, and gives what is to be added next."""

        def normed(x: Tensor, weight: Tensor, reader: Linear) -> Any:
            return mortar.add_rms_norm(
                x, residual, weight, self.eps, residual_out=residual, **reader.quantizer
            )[0]

        heads = self.attend(normed(x, self.norms[0], self.qkv), *places)
        x = self.o(mortar.quantize(heads, **self.o.quantizer))
        gate, up = self.gate_up(normed(x, self.norms[1], self.gate_up)).chunk(2, -1)
        return self.down(mortar.activate(gate, up, **self.down.quantizer))


def input_peaks(stock: Any, tokens: Tensor) -> dict[Any, Tensor]:
    """The largest magnitude in each column of each linear layer's input."""
    peaks: dict[Any, Tensor] = {}
    hooks = [
        module.register_forward_pre_hook(
            lambda module, x: peaks.update({module: x[0][0].abs().amax(0).clamp(min=1e-5)})
        )
        for module in stock.modules()
        if isinstance(module, torch.nn.Linear)
    ]
    stock(tokens[None])
    for hook in hooks:
        hook.remove()
    return peaks


class Model:
    def __init__(self, stock: Any, calibration: Tensor) -> None:
        config, peaks = stock.config, input_peaks(stock, calibration)
        self.embed, self.norm = stock.model.embed_tokens, stock.model.norm
        self.layers = [Layer(layer, config, peaks) for layer in stock.model.layers]
        self.head = Linear(peaks, stock.lm_head)
        self.rope = mortar.Rope.from_config(config)
        # The sequence's blocks may lie anywhere in the cache.
        self.slots = (
            torch.randperm(BLOCKS)[:, None] * BLOCK_SIZE + torch.arange(BLOCK_SIZE)
        ).ravel()

    def __call__(self, tokens: Tensor, first: int) -> Any:
        """The last token's logits. The cache holds the tokens before `first`."""
        end = first + len(tokens)
        x = self.embed(tokens)
        residual = torch.zeros_like(x)
        for layer in self.layers:
            x = layer(x, residual, self.rope, torch.arange(first, end), self.slots[:end])
        weight, eps = self.norm.weight, self.norm.variance_epsilon
        y, _ = mortar.add_rms_norm(x[-1:], residual[-1:], weight, eps, **self.head.quantizer)
        return self.head(y)[0]


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else MODEL
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(name)
    stock = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = Model(stock, torch.tensor(tokenizer.encode(CALIBRATION)))

    tokens, cached = tokenizer.encode(PROMPT), 0
    for _ in range(NEW_TOKENS):
        logits, cached = model(torch.tensor(tokens[cached:]), cached), len(tokens)
        tokens.append(int(logits.argmax()))
    print(tokenizer.decode(tokens))

    # One different token would change all after it, so the f32 model is given the same text.
    choices = stock(torch.tensor([tokens[:-1]])).logits[0, -NEW_TOKENS:].topk(3).indices
    same = choices == torch.tensor(tokens[-NEW_TOKENS:])[:, None]
    print(
        f"\nOf {NEW_TOKENS} new tokens, {int(same[:, 0].sum())} are the f32 model's first choice,"
    )
    print(f"and {int(same.sum())} are among its first three.")


if __name__ == "__main__":
    main()
