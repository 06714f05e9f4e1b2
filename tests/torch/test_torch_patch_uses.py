"""Whatever works on a stock model works on a patched one, with the same results."""

import copy
import inspect
import io
import pickle

import mortar.torch as mt
import pytest
import torch
import torch.distributed as dist
from small_models import GROUPED, mortar_calls, small_model, transformers
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.func import functional_call

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("torch_seed"),
    pytest.mark.filterwarnings("ignore"),
]

X = torch.randn(2, 6, 64, generator=torch.Generator().manual_seed(0))


class Decoder(nn.Module):
    """From embeddings to logits, so that every transform can take it."""

    def __init__(self, family):
        super().__init__()
        self.inner = small_model(family)
        self.inner.set_attn_implementation("eager")

    def forward(self, x):
        mask = torch.full((6, 6), -1e4, dtype=x.dtype).triu(1).expand(len(x), 1, 6, 6)
        return self.inner(inputs_embeds=x, attention_mask=mask, use_cache=False).logits


def loss_of(y):
    return y.sin().mean()


def trained(model, x=X):
    y = model(x)
    loss_of(y).backward()
    gradients = [each.grad for _, each in sorted(model.named_parameters()) if each.grad is not None]
    assert gradients
    return y, [each.full_tensor() if hasattr(each, "full_tensor") else each for each in gradients]


def norms_of(model):
    return [each for each in model.modules() if "Norm" in type(each).__name__]


def per_sample_gradients(model):
    def loss(parameters, x):
        return loss_of(functional_call(model, parameters, (x[None],)))

    return torch.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), X)


def gradient_penalty(model):
    x = X.clone().requires_grad_()
    (first,) = torch.autograd.grad(loss_of(model(x)), x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), [x, norms_of(model)[0].weight])


def exported_frozen_then_trained(model, strict=False):
    with torch.no_grad():
        program = torch.export.export(model.requires_grad_(False), (X,), strict=strict)
    return trained(program.module().requires_grad_())


def through_onnx(model):
    ort = pytest.importorskip("onnxruntime")
    proto = torch.onnx.export(model.eval(), (X,), verbose=False).model_proto
    assert {node.domain for node in proto.graph.node} == {""}
    return ort.InferenceSession(proto.SerializeToString()).run(None, {"x": X.numpy()})


def copied(duplicate):
    def use(model):
        twin = duplicate(model)
        for parameter in model.parameters():
            nn.init.zeros_(parameter)
        return trained(twin)

    return use


def through_a_file(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def with_edited_norms(edit):
    def use(model):
        for norm in norms_of(model):
            edit(norm)
        return trained(model)

    return use


def set_eps(norm):
    setattr(norm, "eps" if hasattr(norm, "eps") else "variance_epsilon", 0.3)


def set_scalar_weight(norm):
    if isinstance(norm, nn.LayerNorm):
        norm.weight = norm.bias = None
    else:
        norm.weight = nn.Parameter(torch.tensor(0.5))


def parametrize(norm):
    nn.utils.parametrize.register_parametrization(norm, "weight", nn.Tanh())


def with_edited_code(model):
    """As other libraries patch a model: through its classes and its module's globals."""
    kind, scope = type(norms_of(model)[0]), __import__(type(model.inner).__module__, fromlist=["_"])
    forward, rotate = kind.forward, scope.apply_rotary_pos_emb
    with pytest.MonkeyPatch.context() as edits:
        edits.setattr(kind, "forward", lambda self, x: 2 * forward(self, x))
        edits.setattr(scope, "apply_rotary_pos_emb", lambda q, k, c, s: rotate(q, k, c, -s))
        return trained(model)


def with_lora(model):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    config = peft.LoraConfig(
        target_modules=["down_proj", "dense"],
        init_lora_weights=False,
        modules_to_save=["input_layernorm"],
    )
    return trained(peft.inject_adapter_in_model(config, model))


def offloaded(model):
    with torch.no_grad():
        return pytest.importorskip("accelerate").cpu_offload(model, "cpu")(X)


def sharded(model):
    for each in [*norms_of(model), model]:
        fully_shard(each)
    return model


def under_autocast(model):
    with torch.autocast("cpu"):
        return (model(X).float() / 1000).detach()


USES = {
    "vmap": lambda model: torch.vmap(model)(X[:, None]),
    "per-sample gradients": per_sample_gradients,
    "jvp": lambda model: torch.func.jvp(model, (X,), (X.flip(0),)),
    "second derivatives": gradient_penalty,
    "export": exported_frozen_then_trained,
    "strict export": lambda model: exported_frozen_then_trained(model, strict=True),
    "onnx": through_onnx,
    "compile": lambda model: trained(
        torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    ),
    "deepcopy": copied(copy.deepcopy),
    "pickle": copied(lambda model: pickle.loads(pickle.dumps(model))),
    "torch.save": copied(through_a_file),
    "float64": lambda model: trained(model.double(), X.double()),
    "meta": lambda model: [each(X.to("meta")).shape for each in norms_of(model.to("meta"))[-1:]],
    "another eps": with_edited_norms(set_eps),
    "another weight": with_edited_norms(set_scalar_weight),
    "a parametrization": with_edited_norms(parametrize),
    "edited code": with_edited_code,
    "autocast": under_autocast,
    "lora": with_lora,
    "offloading": offloaded,
    "fsdp2": lambda model: trained(sharded(model)),
}


@pytest.fixture(scope="module", autouse=True)
def process_group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def stock_and_patched(family):
    stock = Decoder(family)
    patched = copy.deepcopy(stock)
    assert mt.patch(patched).skipped == {}
    return stock, patched


SLOW = ("onnx", "compile", "export", "strict export")


@pytest.mark.parametrize(
    ("family", "use"),
    [
        pytest.param(family, use, marks=[pytest.mark.release] * (family == "phi" and use in SLOW))
        for family in ("qwen3", "phi")
        for use in USES
    ],
)
def test_a_use_gives_the_stock_results(family, use):
    torch.compiler.reset()
    want, got = map(USES[use], stock_and_patched(family))
    torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-3)


def test_fsdp2_before_the_patch():
    stock = Decoder("qwen3")
    patched = sharded(copy.deepcopy(stock))
    report = mt.patch(patched)
    torch.testing.assert_close(trained(patched), trained(stock), atol=1e-4, rtol=1e-3)
    assert (len(report.replaced), report.fallbacks) == (15, {})


def test_layers_that_are_compiled_one_by_one_share_one_compilation():
    config = transformers.LlamaConfig(**GROUPED | {"num_hidden_layers": 12})
    model, ids, graphs = transformers.LlamaModel(config), torch.randint(99, (2, 5)), []
    want = model(ids, use_cache=False).last_hidden_state
    mt.patch(model)
    torch.compiler.reset()

    def record(graph, _):
        graphs.append(graph)
        return graph

    for layer in model.layers:
        layer.compile(backend=record, fullgraph=True)
    torch.testing.assert_close(model(ids, use_cache=False).last_hidden_state, want)
    assert [graph.code.count("torch.ops.mortar") for graph in graphs] == [5]


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.RMSNorm])
def test_nested_tensors(kind, layout):
    if (kind, layout) == (nn.RMSNorm, torch.strided):
        pytest.skip("the stock module can't take it")
    norm, x = (
        kind(8),
        torch.nested.nested_tensor([torch.randn(3, 8), torch.randn(5, 8)], layout=layout),
    )
    want = norm(x).unbind()
    mt.patch(norm)
    torch.testing.assert_close(norm(x).unbind(), want)


def test_torchscript_and_fx():
    model = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 8), nn.RMSNorm(8))
    want = model(X)
    mt.patch(model)
    for convert in (getattr(torch.jit, "script", None), torch.fx.symbolic_trace):
        assert convert is None or torch.allclose(
            convert(model)(X), want
        )  # newer releases lack the first
    assert mortar_calls(model, {"input": X}) == (2, 0)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_neox", "glm", "cohere"])
def test_results_have_the_stock_strides(family):
    model = small_model(family)
    mt.patch(model)
    attention = next(each for each in model.modules() if "Attention" in type(each).__name__)
    scope = vars(inspect.getmodule(attention))
    stock = scope["apply_rotary_pos_emb"]
    (stand_in,) = (
        value for name, value in scope.items() if name.startswith("_mortar_apply_rotary_pos_emb")
    )
    norm, (cos, sin) = norms_of(model)[-1], torch.randn(2, 2, 5, 16)
    for order in ((0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3), (0, 3, 2, 1)):
        for step in (1, 2):
            sizes, back = (
                [(2, 3, 5, 64 * step)[axis] for axis in order],
                [order.index(i) for i in range(4)],
            )
            x = torch.randn(sizes).permute(back)[..., :64]
            torch.testing.assert_close(norm(x), type(norm).forward(norm, x), check_stride=True)
            heads = x[..., :16], x[:, :2, :, 16:32]
            torch.testing.assert_close(
                stand_in(*heads, cos, sin), stock(*heads, cos, sin), check_stride=True
            )
