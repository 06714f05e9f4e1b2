// The tables of quantised formats. A format is a dtype for the codes, and a scheme for the scales.
#pragma once

#include <algorithm>

#include "core/features.h"
#include "core/qparams.h"

namespace mortar::core {

struct CodeRange {
  DType dtype;
  float min;
  float max;
  int mantissa_bits = 0;  // of a float
};

inline constexpr CodeRange kCodeRanges[] = {
    {DType::int8, -128, 127},        {DType::uint8, 0, 255},
    {DType::fp8_e4m3, -448, 448, 3}, {DType::fp8_e5m2, -57344, 57344, 2},
    {DType::fp4_e2m1, -6, 6, 1},
};

inline constexpr DTypes kIntegerCodes{DType::int8, DType::uint8};
inline constexpr DTypes kByteCodes{DType::int8, DType::uint8, DType::fp8_e4m3, DType::fp8_e5m2};
inline constexpr DTypes kFloatCodes{DType::fp8_e4m3, DType::fp8_e5m2, DType::fp4_e2m1};

struct SchemeTraits {
  Scheme scheme;
  CodeRule rule;
  float eps;     // the least scale, by default
  bool centred;  // its zero point is always 0
  DTypes codes = kIntegerCodes;
  DType scale = DType::f32;  // any other makes it block-scaled
};

inline constexpr SchemeTraits kSchemes[] = {
    {Scheme::symmetric, CodeRule::reciprocal, 0, true, kByteCodes},
    {Scheme::asymmetric, CodeRule::reciprocal, 0, false},
    {Scheme::torchao_symmetric, CodeRule::reciprocal, 0, false},
    {Scheme::torchao_no_clipping, CodeRule::reciprocal, 0, false},
    {Scheme::executorch, CodeRule::reciprocal, 6.25e-5F, false},
    {Scheme::decomposed_symmetric, CodeRule::shifted, 1e-5F, true},
    {Scheme::decomposed_asymmetric, CodeRule::shifted_wide, 0x1p-23F, false},
    {Scheme::onnx, CodeRule::divide, 0, false},
    {Scheme::executorch_cpu, CodeRule::reciprocal, 6.1e-5F, false},
    {Scheme::mx_floor, CodeRule::reciprocal, 0, true, kFloatCodes, DType::fp8_e8m0},
    {Scheme::mx_rceil, CodeRule::reciprocal, 0, true, kFloatCodes, DType::fp8_e8m0},
    {Scheme::mx_even, CodeRule::reciprocal, 0, true, kFloatCodes, DType::fp8_e8m0},
    {Scheme::mx_ceil, CodeRule::reciprocal, 0, true, kFloatCodes, DType::fp8_e8m0},
    {Scheme::nvfp4, CodeRule::reciprocal, 0, true, {DType::fp4_e2m1}, DType::fp8_e4m3},
    {Scheme::nvfp4_vllm, CodeRule::reciprocal, 0, true, {DType::fp4_e2m1}, DType::fp8_e4m3},
};
static_assert(std::size(kSchemes) == detail::kWords<Scheme>.size() &&
              std::ranges::is_sorted(kSchemes, {}, &SchemeTraits::scheme));

constexpr const SchemeTraits& traits_of(Scheme scheme) {
  return kSchemes[static_cast<int>(scheme)];
}

constexpr bool is_block_scaled(Scheme scheme) { return traits_of(scheme).scale != DType::f32; }

// The usual one for scales of this dtype, or 0 for the whole row.
constexpr int64_t group_size_for(DType scale) {
  return scale == DType::f32 ? 0 : (scale == DType::fp8_e8m0 ? 32 : 16);
}

constexpr const CodeRange& range_of(DType dtype) {
  return *std::ranges::find(kCodeRanges, dtype, &CodeRange::dtype);
}

// With the dtype's whole range.
constexpr QuantFormat format_of(DType dtype, Scheme scheme) {
  const CodeRange& range = range_of(dtype);
  return {dtype, scheme, traits_of(scheme).rule, range.min, range.max, traits_of(scheme).eps,
          false};
}

}  // namespace mortar::core
