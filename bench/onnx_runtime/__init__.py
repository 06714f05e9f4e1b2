"""The ONNX Runtime provider beside the runtime's own kernels."""
