// Turns chunks into codes, given their group's scale and zero point.
#pragma once

#include "backends/cuda/kernels/chunk.cuh"
#include "backends/cuda/kernels/team.cuh"

namespace mortar::cuda {

// NaN for one that the host would have refused.
MORTAR_DEVICE float usable_scale(float scale, Faults faults) {
  if (scale >= FLT_MIN && scale <= FLT_MAX) return scale;
  raise(faults, core::Fault::scale);
  return kNaN;
}

MORTAR_NOINLINE float encode_by_rule(const core::QuantFormat& format, core::QParams params,
                                     float x) {
  return static_cast<float>(core::encode(format, params, x));
}

class Coder {
 public:
  MORTAR_DEVICE Coder(const core::QuantFormat& format, Options options, core::QParams params)
      : format_(format), o_(options), params_(params), inverse_(1 / params.scale) {}

  // That of the member which has group i, after Team::one_total_of.
  MORTAR_DEVICE Coder from_owner(const Team& group_team, int i) const {
    Coder coder = *this;
    coder.inverse_ = group_team.from_owner(inverse_, i);
    if (o_.has(kOtherScheme))
      coder.params_.zero_point = group_team.from_owner(params_.zero_point, i);
    if (o_.has(kOtherCodeRule)) coder.params_.scale = group_team.from_owner(params_.scale, i);
    return coder;
  }

  MORTAR_DEVICE Codes encode(const Chunk& x) const {
    if (o_.has(kOtherCodeRule)) {
      const Chunk codes =
          one_by_one(x, [&](int, float value) { return encode_by_rule(format_, params_, value); });
      return low_bytes([&](int i) { return __float2int_rn(codes[i]); });
    }
    const Chunk level = x * all(inverse_);
    if (o_.has(kE5m2)) return or_zeros(to_fp8(DType::fp8_e5m2, level));
    if (o_.has(kE4m3)) return or_zeros(to_fp8(DType::fp8_e4m3, level));
    // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
    if (!o_.has(kOtherScheme)) {
      return or_zeros(low_bytes([&](int i) { return __float_as_uint(level[i] + 0x1.8p23F); }));
    }
    const auto zero = static_cast<int>(params_.zero_point);
    const int least = static_cast<int>(format_.min) - zero;
    const int most = static_cast<int>(format_.max) - zero;
    // The conversion saturates, and NaN gives 0.
    return low_bytes([&](int i) { return min(max(__float2int_rn(level[i]), least), most) + zero; });
  }

  // Of the first `count` integer codes.
  MORTAR_DEVICE int sum(Codes codes, int count) const {
    const uint64_t ones = count > 0 ? 0x0101010101010101U >> 8 * (kChunk - count) : 0;
    const auto add = [&](auto zero) {
      using Word = decltype(zero);
      return static_cast<int>(
          __dp4a(Word(codes.x), Word(ones), __dp4a(Word(codes.y), Word(ones >> 32), zero)));
    };
    return format_.dtype == DType::int8 ? add(0) : add(0U);
  }

 private:
  MORTAR_DEVICE Codes or_zeros(Codes codes) const { return inverse_ == inverse_ ? codes : Codes{}; }

  const core::QuantFormat& format_;
  Options o_;
  core::QParams params_;
  float inverse_;
};

}  // namespace mortar::cuda
