"""The activations and the loss in float64, from their definitions."""

import math

import numpy as np

from .formats import wide

KINDS = ("silu", "gelu", "gelu_tanh", "relu", "relu2", "sigmoid")


def sigmoid(t):
    return np.exp(-np.logaddexp(0, -t))


def function(kind, x, alpha=1.0):
    x = wide(x)
    with np.errstate(all="ignore"):
        return {
            "silu": lambda: x * sigmoid(float(np.float32(alpha)) * x),
            "gelu": lambda: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
            "gelu_tanh": lambda: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
            "relu": lambda: np.maximum(x, 0),
            "relu2": lambda: np.maximum(x, 0) ** 2,
            "sigmoid": lambda: sigmoid(x),
        }[kind]()


def activate(
    x,
    up=1,
    kind="silu",
    alpha=1.0,
    x_limit=np.inf,
    activation_limit=np.inf,
    up_limit=np.inf,
    up_offset=0,
):
    a = np.minimum(function(kind, np.minimum(wide(x), x_limit), alpha), activation_limit)
    return a * (np.clip(wide(up), -up_limit, up_limit) + up_offset)


def log_softmax(z):
    return z - np.logaddexp.reduce(z, axis=-1, keepdims=True)


def cross_entropy(
    logits, targets, ignore_index=-100, label_smoothing=0, scale=1, softcap=None, z_loss=0
):
    z = wide(logits) * scale
    z = z if softcap is None else softcap * np.tanh(z / softcap)
    log_p, counted = log_softmax(z), targets != ignore_index
    own = np.take_along_axis(log_p, np.where(counted, targets, 0)[..., None], -1)[..., 0]
    loss = -(1 - label_smoothing) * own - label_smoothing * log_p.mean(-1)
    return np.where(counted, loss + z_loss * np.logaddexp.reduce(z, axis=-1) ** 2, 0)
