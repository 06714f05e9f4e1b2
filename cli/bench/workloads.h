#pragma once

#include <functional>
#include <string>
#include <vector>

#include "problems/problem.h"

namespace mortar::tools {

struct Workload {
  using Make = std::function<Problem(Random&, const Array& x)>;

  std::string name;
  int64_t heads;
  int64_t width;  // of a head, or of the whole row where there is one head
  Make make;
  int64_t fewer_tokens = 1;  // it takes this many times fewer, as its rows are very wide
};

// Every operation on rows of one width, which RoPE sees as heads of 128.
std::vector<Workload> operations(int64_t width);

// The row work of one Qwen3-8B layer, with int8 activations for its matrix products. Then come
// Qwen3.5's gated norm, and the work on the vocabulary.
std::vector<Workload> qwen3_layer();

// The second half of a split LayerNorm. Its last input is the statistics, which are those of x.
Problem layer_norm_from_stats(Random& random, const Array& x);

}  // namespace mortar::tools
