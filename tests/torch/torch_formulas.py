"""The plain formulas in PyTorch, to run in float64 with autograd."""

import torch

PAIRINGS = ("half", "interleave", "quarter", "interleave_half")


def rms_norm(x, weight=None, eps=1e-6, *, bias=None, weight_offset=0.0, axis=-1):
    y = x * (x.square().mean(tuple(range(axis % x.dim(), x.dim())), keepdim=True) + eps) ** -0.5
    y = y if weight is None else y * (weight + weight_offset)
    return y if bias is None else y + bias


def layer_norm(x, weight=None, bias=None, eps=1e-5, *, axis=-1):
    mean = x.mean(tuple(range(axis % x.dim(), x.dim())), keepdim=True)
    return rms_norm(x - mean, weight, eps, bias=bias, axis=axis)


def l2_norm(x, eps=1e-6, *, eps_mode="inside"):
    if eps_mode == "floor":
        return torch.nn.functional.normalize(x, dim=-1, eps=eps)
    return x * (x.square().sum(-1, keepdim=True) + eps) ** -0.5


def add_rms_norm(x, residual, *rest, **options):
    return rms_norm(x + residual, *rest, **options), x + residual


def add_layer_norm(x, residual, *rest, **options):
    return layer_norm(x + residual, *rest, **options), x + residual


def _split(x, pairing):
    """The pairs' first members, and their second."""
    if pairing == "quarter":
        a, b, c, d = x.chunk(4, -1)
        return torch.cat([a, c], -1), torch.cat([b, d], -1)
    return x.chunk(2, -1) if pairing == "half" else (x[..., ::2], x[..., 1::2])


def _joined(a, b, pairing):
    if pairing == "quarter":
        return torch.cat([each.chunk(2, -1)[i] for i in (0, 1) for each in (a, b)], -1)
    return torch.stack([a, b], -1).flatten(-2) if pairing == "interleave" else torch.cat([a, b], -1)


def apply_rope(x, cos, sin, *, pairing="half", table="column", rotary_dim=None, position_ids=None):
    if position_ids is not None:
        cos, sin = cos[position_ids], sin[position_ids]
    if table == "pair":
        cos, sin = _joined(cos, cos, pairing), _joined(sin, sin, pairing)
    turned = rotary_dim or x.shape[-1]
    a, b = _split(x[..., :turned], pairing)
    y = _joined(a, b, pairing) * cos + _joined(-b, a, pairing) * sin
    return torch.cat([y, x[..., turned:]], -1)


def rope(rope, x, positions):
    """For x in bshd, and positions that are [S] after the position axis if any."""
    along = positions.reshape(-1, positions.shape[-1])[torch.from_numpy(rope.axes)]
    angles = (along.T * torch.from_numpy(rope.frequencies))[:, None]
    options = {"pairing": rope.pairing, "table": "pair", "rotary_dim": rope.rotary_dim}
    return apply_rope(x, rope.gain * angles.cos(), rope.gain * angles.sin(), **options)


def qk_norm_rope(q, k, turner, positions, *, norm=True, q_weight=None, k_weight=None, **options):
    if norm:
        q, k = rms_norm(q, q_weight, **options), rms_norm(k, k_weight, **options)
    return rope(turner, q, positions), rope(turner, k, positions)
