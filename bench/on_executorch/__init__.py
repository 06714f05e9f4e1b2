"""Mortar inside ExecuTorch, beside the stock runtime with XNNPACK: `make bench-executorch`."""
