"""Mortar as an execution provider of ONNX Runtime."""

import os
import threading
import weakref
from pathlib import Path
from typing import NamedTuple

import onnxruntime as ort

from mortar._errors import error

__all__ = ["PROVIDER", "Node", "library_path", "session", "taken"]

PROVIDER = "MortarExecutionProvider"

_lock = threading.Lock()
_prepared: weakref.WeakKeyDictionary[ort.SessionOptions, tuple[str, int | None]]
_prepared = weakref.WeakKeyDictionary()


class Node(NamedTuple):
    """A node of the model, as it was after the runtime's basic optimisations."""

    name: str
    op_type: str


def library_path() -> str:
    """The provider's library, for `onnxruntime.register_execution_provider_library`."""
    return str(Path(__file__).with_name("libmortar_onnxruntime.so"))


def session(
    model: str | os.PathLike[str] | bytes,
    options: ort.SessionOptions | None = None,
    *,
    device: str = "cpu",
    stream: int | None = None,
) -> ort.InferenceSession:
    """An `InferenceSession` with Mortar's provider first, and the runtime's CPU provider after it.

    `options` has no providers yet, and keeps Mortar's afterwards. `device` is "cpu", "cuda" or one
    like "cuda:1". `stream` is the address of a CUDA stream to use in place of the session's own.
    """
    options = ort.SessionOptions() if options is None else options
    device = "cuda" if device == "cuda:0" else device
    with _lock:
        if _prepared.get(options) != (device, stream):
            _add_provider(options, device, stream)
            _prepared[options] = (device, stream)
    return ort.InferenceSession(model, options, enable_fallback=False)


def taken(session: ort.InferenceSession) -> list[tuple[Node, ...]]:
    """The nodes that run on Mortar, with a tuple for each call. `session` is from `session()`."""
    return [
        tuple(Node(node.name, node.op_type) for node in group.get_nodes())
        for group in session.get_provider_graph_assignment_info()
        if group.ep_name == PROVIDER
    ]


def _add_provider(options: ort.SessionOptions, device: str, stream: int | None) -> None:
    if options.has_providers():
        problem = "options must have no provider yet, since Mortar's comes first"
        raise error("invalid_argument", f"session: {problem}")
    if stream is not None and device == "cpu":
        raise error("invalid_argument", "session: stream must go with a CUDA device")
    settings = {} if stream is None else {"user_compute_stream": str(stream)}
    options.add_provider_for_devices([_find(device)], settings)
    if not _forbids_fallback(options):  # the runtime would add it too, but with a warning
        options.add_provider("CPUExecutionProvider", {})
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")


def _forbids_fallback(options: ort.SessionOptions) -> bool:
    try:
        return bool(options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1")
    except RuntimeError:  # there is no such entry
        return False


def _find(device: str) -> ort.OrtEpDevice:
    """Registers the library for this device, unless that has been done."""

    def registered() -> list[ort.OrtEpDevice]:
        ours = (found for found in ort.get_ep_devices() if found.ep_name == PROVIDER)
        return [found for found in ours if found.ep_metadata["device"] == device]

    if device != "cpu" and device.partition(":")[0] != "cuda":
        problem = f'device must be "cpu", "cuda" or one like "cuda:1", got {device!r}'
        raise error("invalid_argument", f"session: {problem}")
    if tuple(map(int, ort.__version__.split(".")[:2])) < (1, 24):
        problem = f"ONNX Runtime must be 1.24 or later, got {ort.__version__}"
        raise error("unsupported", f"session: {problem}")
    if not registered():
        ort.register_execution_provider_library(f"mortar.{device}", library_path())
    return registered()[0]
