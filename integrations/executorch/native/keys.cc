#include "keys.h"

#include <algorithm>

namespace mortar::et {
namespace {

using enum executorch::aten::ScalarType;

// These bound the number of keys, since ExecuTorch's registry has a fixed size.
constexpr int kMaxRank = 5;
constexpr int kMaxRowAxes = 3;

constexpr auto kFloats = {Float, Half, BFloat16};

std::vector<Key> per_token_keys(bool to_codes) {
  std::vector<Key> keys;
  for (int rank = 1; rank <= kMaxRank; ++rank) {
    for (const auto floats : kFloats) {
      for (const auto codes : {Char, Byte}) {
        const Operand x{to_codes ? floats : codes, rank};
        const Operand out{to_codes ? codes : floats, rank};
        // A lone result is listed again, as the value that is returned.
        keys.push_back({x, {Double, rank}, {Long, rank}, out, out});
      }
    }
  }
  return keys;
}

}  // namespace

std::vector<Key> layer_norm_keys() {
  std::vector<Key> keys;
  for (int rank = 1; rank <= kMaxRank; ++rank) {
    for (const auto dtype : kFloats) {
      const Operand x{dtype, rank};
      keys.push_back({x, x, x, x});
      for (int axes = 1; axes <= std::min(rank, kMaxRowAxes); ++axes) {
        const Operand weight{dtype, axes};
        keys.push_back({x, weight, x, x, x});
        keys.push_back({x, weight, weight, x, x, x});
      }
    }
  }
  return keys;
}

std::vector<Key> choose_qparams_keys() {
  std::vector<Key> keys;
  for (int rank = 1; rank <= kMaxRank; ++rank) {
    for (const auto dtype : kFloats) keys.push_back({{dtype, rank}, {Double, rank}, {Long, rank}});
  }
  return keys;
}

std::vector<Key> quantize_keys() { return per_token_keys(true); }
std::vector<Key> dequantize_keys() { return per_token_keys(false); }

}  // namespace mortar::et
