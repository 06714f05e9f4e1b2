#pragma once

#include <functional>
#include <string>
#include <vector>

#include "problems/problem.h"

namespace mortar::tools {

struct Workload {
  std::string name;
  int64_t heads;
  int64_t width;  // of a head, or of the whole row where there is one head
  std::function<Problem(Random&, const Array& x)> make;
  int64_t fewer_tokens = 1;  // it takes this many times fewer, as its rows are very wide
};

// Every operation on rows of one width, which RoPE sees as heads of 128.
std::vector<Workload> operations(int64_t width);

// The row work of one Qwen3-8B layer, with int8 activations for its matrix products. Then come
// Qwen3.5's gated norm, and the work on the vocabulary.
std::vector<Workload> qwen3_layer();

// Compares the outputs that a problem holds with the reference's, on its first and last tokens.
// A fusion is compared with its separate calls, and each of those with the reference.
void verify(const Problem& problem, const Context& device, const Context& reference);

}  // namespace mortar::tools
