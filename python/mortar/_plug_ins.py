"""Each host's plug-in is a distribution of its own, which adds a folder to this package."""

import importlib
from types import ModuleType

from mortar._core import version

HOSTS = ("torch", "onnxruntime", "executorch")


def _advice(host: str) -> str:
    return f"install the plug-in from Mortar's sources: pip install ./integrations/{host}"


def imported(name: str) -> ModuleType:
    missing = f"module 'mortar' has no attribute {name!r}"
    if name not in HOSTS:
        raise AttributeError(missing)
    try:
        return importlib.import_module(f"mortar.{name}")
    except ModuleNotFoundError as cause:
        if cause.name != f"mortar.{name}":
            raise AttributeError(f"{missing}: the plug-in needs {cause.name}") from cause
        raise AttributeError(f"{missing}: {_advice(name)}") from cause


def require_release(host: str, release: str) -> None:
    """For a plug-in that uses this package's private names. Old ones call it, so it must stay."""
    if not version().startswith(f"{release}."):
        found = f"mortar.{host} is from Mortar {release}, and can't run on {version()}"
        raise ImportError(f"{found}: {_advice(host)}")
