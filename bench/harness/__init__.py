"""What the Python benchmarks share: the timing, the peers' formulas and a binding of ggml."""
