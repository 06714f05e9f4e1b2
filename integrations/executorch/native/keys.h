// Which calls of ExecuTorch's own operators come to Mortar. A key gives the dtype and dim order of
// each tensor of a call. A kernel with that key beats the stock one, which gets all other calls.
#pragma once

#include <executorch/runtime/core/exec_aten/exec_aten.h>

#include <vector>

namespace mortar::et {

struct Operand {
  executorch::aten::ScalarType dtype;
  int rank;  // it is contiguous
};
using Key = std::vector<Operand>;

std::vector<Key> layer_norm_keys();
std::vector<Key> choose_qparams_keys();
std::vector<Key> quantize_keys();
std::vector<Key> dequantize_keys();

}  // namespace mortar::et
