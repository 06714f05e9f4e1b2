"""What the Python benchmarks share: time, memory, the peers' formulas and a binding of ggml."""
