"""Mortar as a kernel library of ExecuTorch."""

from ._export import export
from ._library import calls, library_path, load

__all__ = ["calls", "export", "library_path", "load"]
