"""Mortar as a kernel library of ExecuTorch."""

from mortar._plug_ins import require_release

require_release("executorch", "1.1")

from ._export import export
from ._library import calls, library_path, load

__all__ = ["calls", "export", "library_path", "load"]
