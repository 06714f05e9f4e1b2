// What a task needs, and what a back end declares that it serves.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

#include "mortar/enums.hpp"

namespace mortar::core {

enum class Stage : int32_t {
  add,
  norm,
  quantize,
  dequantize,
  combine_stats,
  rope,
  position_angles,
  table_angles,
  kv_cache,
  norm_gradient,
  rope_gradient,
  table_gradient,
  x_scale,
  float_out,
  activation,
  gate,
  softmax,
  loss,
  x_scale_gradient,
  activation_gradient,
  softmax_gradient,
  loss_gradient,
  block_scales,
  padded_scales,
  rescale,
};

template <class Enum>
class EnumSet {
 public:
  constexpr EnumSet(std::initializer_list<Enum> values = {}) {
    for (const Enum value : values) add(value);
  }
  // These enums grow only at their end, so this never takes in a later value.
  static constexpr EnumSet up_to(Enum last) { return EnumSet(2 * bit(last) - 1); }

  constexpr void add(Enum value) { bits_ |= bit(value); }
  constexpr bool has(Enum value) const {
    return static_cast<uint32_t>(value) < 64 && (bits_ & bit(value)) != 0;
  }
  constexpr EnumSet without(EnumSet other) const { return EnumSet(bits_ & ~other.bits_); }
  constexpr Enum first() const { return Enum{std::countr_zero(bits_)}; }
  constexpr explicit operator bool() const { return bits_ != 0; }

 private:
  constexpr explicit EnumSet(uint64_t bits) : bits_(bits) {}
  static constexpr uint64_t bit(Enum value) { return uint64_t{1} << static_cast<int>(value); }

  uint64_t bits_ = 0;
};

using Stages = EnumSet<Stage>;
using DTypes = EnumSet<DType>;
using Schemes = EnumSet<Scheme>;

struct Features {
  Stages stages;
  DTypes dtypes;
  Schemes schemes;
};

}  // namespace mortar::core

// Each follows "this device has no".
template <>
inline constexpr std::array mortar::detail::kWords<mortar::core::Stage>{
    "residual add",
    "norms",
    "quantiser",
    "dequantiser",
    "split statistics",
    "RoPE",
    "RoPE from positions",
    "RoPE from tables",
    "KV cache",
    "gradients of norms",
    "gradients of RoPE",
    "gradients of RoPE's tables",
    "scaled residual add",
    "floats beside codes",
    "activations",
    "gated norms",
    "softmax",
    "cross-entropy",
    "gradients of the scaled residual add",
    "gradients of activations",
    "gradients of softmax",
    "gradients of cross-entropy",
    "block-scaled formats",
    "layouts of scales",
    "rescaling of integer products"};
