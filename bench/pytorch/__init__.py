"""The PyTorch plug-in beside PyTorch's own kernels."""
