"""What users store. Run on a release, with a folder, this writes the files for its tests."""

import json
import pickle
import sys
from pathlib import Path

import mortar.torch as mt
import torch
from torch import nn
from torch.nn import functional
from torch_calls import CALLS, DIFFERENTIABLE, GROUPS, PADDED, ROPES, SWIZZLED, flat, operands

QUANTS = [GROUPS, SWIZZLED, *PADDED]


def apply_rotary_pos_emb(q, k, cos, sin, unsqueeze_dim=1):
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    half = q.shape[-1] // 2
    return tuple(x * cos + torch.cat((-x[..., half:], x[..., :half]), -1) * sin for x in (q, k))


class OwnNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(32)), 1e-6

    def forward(self, x):
        wide = x.float()
        normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)
        return self.weight * normed.to(x.dtype)


class Attention(nn.Module):
    def forward(self, x):
        q, k = x.unflatten(-1, (2, 16)).transpose(1, 2).chunk(2, 1)
        angles = (torch.arange(x.shape[1])[None, :, None] / torch.arange(1, 9)).repeat(1, 1, 2)
        q, k = apply_rotary_pos_emb(q, k, angles.cos(), angles.sin())
        return (q @ k.mT).softmax(-1)[:, 0] @ x


def model():
    made = nn.Sequential(OwnNorm(), Attention(), nn.LayerNorm(32), mt.RMSNorm(32), mt.LayerNorm(32))
    for parameter in made.parameters():
        nn.init.normal_(parameter, 0.8, 0.3)
    return made


class GatedNorm(OwnNorm):
    def forward(self, x, gate):
        return super().forward(x) * functional.silu(gate)


class Causal(nn.Module):
    """With all that `patch` serves since release 1.1."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(11, 32), nn.Linear(32, 11)
        self.up, self.act, self.norm = nn.Linear(32, 32), nn.GELU(), GatedNorm()

    def get_output_embeddings(self):
        return self.head

    def forward(self, ids, labels=None):
        x = self.embedding(ids)
        logits = self.head(self.norm(self.act(self.up(x)) * x, x))
        if labels is None:
            return logits
        return functional.cross_entropy(logits, labels), logits


def inputs_of_operators():
    return {name: operator.inputs for name, operator in mt._operators.OPERATORS.items()}


class Calls(nn.Module):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def forward(self, x, y, w):
        return [each for call in self.calls.values() for each in flat(call(mt, x, y, w))]


def write(folder):
    torch.manual_seed(0)
    folder.mkdir(parents=True)
    patched = model()
    assert len(mt.patch(patched).replaced) == 3
    torch.save(patched.state_dict(), folder / "state_dict.pt")
    torch.save(patched, folder / "patched.pt")
    (folder / "ropes.pickle").write_bytes(pickle.dumps(list(ROPES.values())))
    (folder / "quants.pickle").write_bytes(pickle.dumps(QUANTS))
    causal = Causal()
    torch.save(causal.state_dict(), folder / "causal_state_dict.pt")
    assert len(mt.patch(causal, save_memory=True).replaced) == 5
    torch.save(causal, folder / "causal.pt")
    contents = {"calls": list(CALLS), "inputs": inputs_of_operators()}
    (folder / "contents.json").write_text(json.dumps(contents) + "\n")
    programs = {
        "causal": (causal, [torch.arange(9), torch.arange(9)]),
        "inference": (Calls(CALLS), operands()),
        "training": (Calls(DIFFERENTIABLE), operands(requires_grad=True)),
        "patched": (patched, [torch.randn(2, 5, 32)]),
    }
    for name, (module, inputs) in programs.items():
        with torch.set_grad_enabled(name == "training"):
            program = torch.export.export(module, tuple(inputs))
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it has the writer's paths
        torch.export.save(program, folder / f"{name}.pt2")


if __name__ == "__main__":
    import stored_files  # the name by which the pickles find their classes

    stored_files.write(Path(sys.argv[1]))
