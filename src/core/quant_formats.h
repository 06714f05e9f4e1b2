// The tables of quantised formats. A format is a dtype for the codes, and a scheme for the scales.
#pragma once

#include <algorithm>

#include "core/qparams.h"

namespace mortar::core {

struct CodeRange {
  DType dtype;
  float min;
  float max;
};

inline constexpr CodeRange kCodeRanges[] = {
    {DType::int8, -128, 127},
    {DType::uint8, 0, 255},
    {DType::fp8_e4m3, -448, 448},
    {DType::fp8_e5m2, -57344, 57344},
};

struct SchemeTraits {
  Scheme scheme;
  CodeRule rule;
  float eps;     // the least scale, by default
  bool centred;  // its zero point is always 0
};

inline constexpr SchemeTraits kSchemes[] = {
    {Scheme::symmetric, CodeRule::reciprocal, 0, true},
    {Scheme::asymmetric, CodeRule::reciprocal, 0, false},
    {Scheme::torchao_symmetric, CodeRule::reciprocal, 0, false},
    {Scheme::torchao_no_clipping, CodeRule::reciprocal, 0, false},
    {Scheme::executorch, CodeRule::reciprocal, 6.25e-5F, false},
    {Scheme::decomposed_symmetric, CodeRule::shifted, 1e-5F, true},
    {Scheme::decomposed_asymmetric, CodeRule::shifted_wide, 0x1p-23F, false},
    {Scheme::onnx, CodeRule::divide, 0, false},
    {Scheme::executorch_cpu, CodeRule::reciprocal, 6.1e-5F, false},
};
static_assert(std::size(kSchemes) == detail::kWords<Scheme>.size() &&
              std::ranges::is_sorted(kSchemes, {}, &SchemeTraits::scheme));

constexpr const SchemeTraits& traits_of(Scheme scheme) {
  return kSchemes[static_cast<int>(scheme)];
}

// With the dtype's whole range.
constexpr QuantFormat format_of(DType dtype, Scheme scheme) {
  const CodeRange& range = *std::ranges::find(kCodeRanges, dtype, &CodeRange::dtype);
  return {dtype, scheme, traits_of(scheme).rule, range.min, range.max, traits_of(scheme).eps,
          false};
}

}  // namespace mortar::core
