// Every kernel, and the calls that it serves. A call gets the first of its family that serves it,
// and all of them give it the same bits. The presets come first: they have the options of a usual
// call fixed. The general kernels after them leave nearly all open.
#pragma once

#include <algorithm>
#include <string_view>

#include "backends/cuda/options.h"

namespace mortar::cuda {

// A family's kernels have the same parameters, and come from one file of kernels/.
enum class Family : uint8_t {
  norm,
  quantize,
  activation,
  gated,
  softmax,
  gradient,
  gated_gradient,
  scale_gradient,
  activation_gradient,
  softmax_gradient,
  rotated_gradient,
  head,
  any_head,
  scatter,
  tables,
  dequantize,
  rescale,
  padding,
  combine,
  table_gradient,
  fold
};

constexpr std::string_view file_of(Family family) {
  switch (family) {
    case Family::norm: return "norm";
    case Family::quantize:
    case Family::padding: return "quantize";
    case Family::activation:
    case Family::activation_gradient: return "activation";
    case Family::gated: return "gated";
    case Family::softmax:
    case Family::softmax_gradient: return "softmax";
    case Family::gated_gradient:
    case Family::scale_gradient: return "gated_gradients";
    case Family::gradient:
    case Family::rotated_gradient: return "gradients";
    case Family::head: return "head";
    case Family::any_head:
    case Family::scatter:
    case Family::tables: return "any_head";
    case Family::dequantize: return "dequantize";
    case Family::rescale: return "rescale";
    case Family::combine: return "stats";
    case Family::table_gradient:
    case Family::fold: return "column_sums";
  }
  return {};
}

struct Kernel {
  Family family;
  const char* name;
  OptionBits fixed;  // a call must have these,
  OptionBits open;   // may have these, and has no other

  constexpr bool serves(OptionBits options) const { return (options & ~open) == fixed; }
};

constexpr OptionBits kAny = ~OptionBits{0};
constexpr OptionBits kAnyHeld = ~(kStrided | kWide | kLong);
constexpr OptionBits kAnyTyped = kAnyHeld & ~(kF32 | kF16 | kBf16 | kSplit | kSmooth |
                                              kOtherCodeRule | kScalesX | kFloatOut | kBlockScaled);
constexpr OptionBits kAnyHead = ~(kCentres | kBias);
constexpr OptionBits kAnyGated = ~(kCentres | kAdds);
constexpr OptionBits kWeighted = kNormalizes | kWeight;
constexpr OptionBits kRmsStyles = kWeightOffset | kRoundsBeforeWeight;  // Gemma's and Llama's
constexpr OptionBits kMxFixed = kMx | kOtherGroups;
constexpr OptionBits kMxOpen = kE4m3 | kFp4 | kPaddedScales;
constexpr OptionBits kNvfp4Fixed = kNvfp4 | kFp4 | kGroupsOf16;
constexpr OptionBits kNvfp4Open = kOwnOuterScale | kPaddedScales;

// clang-format off
#define MORTAR_16_BIT(family, name, fixed, open)         \
  {Family::family, #name "_f16", kF16 | (fixed), open},  \
  {Family::family, #name "_bf16", kBf16 | (fixed), open}
#define MORTAR_TYPED(family, name, fixed, open)          \
  {Family::family, #name "_f32", kF32 | (fixed), open},  \
  MORTAR_16_BIT(family, name, fixed, open)

inline constexpr Kernel kKernels[] = {
    MORTAR_16_BIT(norm, rms_norm, kNormalizes, kWeight | kRmsStyles | kAdds),
    MORTAR_16_BIT(norm, layer_norm, kWeighted | kCentres, kBias | kAdds),
    MORTAR_16_BIT(norm, scaled_layer_norm, kWeighted | kCentres | kAdds | kScalesX, kBias | kRmsStyles | kAxes),
    MORTAR_TYPED(norm, norm, 0, kAnyTyped),
    {Family::norm, "norm_mixed", 0, kAnyHeld},
    {Family::norm, "norm_wide", 0, ~kStrided},
    {Family::norm, "norm_strided", 0, kAny},

    MORTAR_16_BIT(quantize, quantize_rows, 0, kE4m3 | kZeroPoint | kNoCodes),
    MORTAR_16_BIT(quantize, quantize_groups, kGroupsOf128, kE4m3 | kZeroPoint),
    MORTAR_16_BIT(quantize, rms_quantize_rows, kWeighted, kRmsStyles | kAdds | kE4m3 | kZeroPoint),
    MORTAR_16_BIT(quantize, rms_quantize_groups, kWeighted | kGroupsOf128, kRmsStyles | kAdds | kE4m3),
    MORTAR_16_BIT(quantize, quantize_mx, kMxFixed, kMxOpen),
    MORTAR_16_BIT(quantize, quantize_nvfp4, kNvfp4Fixed, kNvfp4Open),
    MORTAR_16_BIT(quantize, rms_quantize_mx, kWeighted | kMxFixed, kRmsStyles | kAdds | kMxOpen),
    MORTAR_16_BIT(quantize, rms_quantize_nvfp4, kWeighted | kNvfp4Fixed, kRmsStyles | kAdds | kNvfp4Open),
    MORTAR_TYPED(quantize, quantize, 0, kAnyTyped),
    {Family::quantize, "quantize_mixed", 0, kAnyHeld},
    {Family::quantize, "quantize_wide", 0, ~kStrided},
    {Family::quantize, "quantize_strided", 0, kAny},

    MORTAR_16_BIT(activation, swiglu, kUp, kRoundsBeforeUp),
    MORTAR_16_BIT(activation, clamped_swiglu, kUp | kLimits, kAlpha | kAlternate | kRoundsBeforeUp | kRoundsEachStep),
    {Family::activation, "activate_mixed", 0, ~kStrided},
    {Family::activation, "activate_strided", 0, kAny},
    MORTAR_16_BIT(activation_gradient, swiglu_gradient, kUp, 0),
    {Family::activation_gradient, "activation_gradient_mixed", 0, ~kStrided},
    {Family::activation_gradient, "activation_gradient_strided", 0, kAny},

    MORTAR_16_BIT(gated, swiglu_quantize_rows, kUp | kQuantizes, kRoundsBeforeUp | kE4m3 | kZeroPoint),
    MORTAR_16_BIT(gated, swiglu_quantize_groups, kUp | kQuantizes | kGroupsOf128, kRoundsBeforeUp | kE4m3 | kZeroPoint),
    MORTAR_16_BIT(gated, swiglu_quantize_mx, kUp | kQuantizes | kMxFixed, kRoundsBeforeUp | kMxOpen),
    MORTAR_16_BIT(gated, swiglu_quantize_nvfp4, kUp | kQuantizes | kNvfp4Fixed, kRoundsBeforeUp | kNvfp4Open),
    MORTAR_16_BIT(gated, gate_then_norm, kWeighted | kGateFirst | kFloatOut, kRoundsBeforeWeight | kSubWarp | kAxes),
    MORTAR_16_BIT(gated, norm_then_gate, kWeighted | kGateLast | kFloatOut, kRoundsBeforeWeight | kSubWarp | kAxes),
    {Family::gated, "gated_wide", 0, kAnyGated & ~kStrided},
    {Family::gated, "gated_strided", 0, kAnyGated},

    MORTAR_16_BIT(softmax, softmax, 0, kScaled),
    MORTAR_16_BIT(softmax, cross_entropy, kTargets | kNoOutput, kDepth | kWide | kAxes),
    MORTAR_16_BIT(softmax, cross_entropy_gradient, kTargets, kDepth | kSplit | kWide | kAxes),
    {Family::softmax, "softmax_mixed", 0, ~kStrided},
    {Family::softmax, "softmax_strided", 0, kAny},
    {Family::softmax_gradient, "softmax_gradient_wide", 0, ~kStrided},
    {Family::softmax_gradient, "softmax_gradient_strided", 0, kAny},

    MORTAR_16_BIT(gradient, rms_gradient, 0, kWeight | kWeightOffset | kAdds),
    MORTAR_16_BIT(gradient, head_gradient, kSubWarp | kWeight, kWeightOffset | kAxes),
    MORTAR_16_BIT(gradient, layer_gradient, kWeight | kCentres, kBias | kAdds),
    MORTAR_16_BIT(gradient, long_rms_gradient, kLong, kWeight | kWeightOffset | kAdds | kOtherTypes),
    MORTAR_TYPED(gradient, gradient, 0, kAnyTyped),
    {Family::gradient, "gradient_mixed", 0, kAnyHeld},
    {Family::gradient, "gradient_wide", 0, ~kStrided},
    {Family::gradient, "gradient_strided", 0, kAny},
    MORTAR_16_BIT(rotated_gradient, rotated_gradient, kSubWarp | kWeight, kWeightOffset | kAxes),

    MORTAR_16_BIT(gated_gradient, norm_then_gate_gradient, kWeight | kGateLast, kSubWarp | kUneven | kAxes),
    {Family::gated_gradient, "gated_gradient_wide", 0, kAnyGated & ~kStrided},
    {Family::gated_gradient, "gated_gradient_strided", 0, kAnyGated},
    {Family::scale_gradient, "scale_gradient_mixed", 0, kAnyHeld},
    {Family::scale_gradient, "scale_gradient_wide", 0, ~kStrided},
    {Family::scale_gradient, "scale_gradient_strided", 0, kAny},

    MORTAR_16_BIT(head, rope, kSubWarp | kHalves, kAxes | kRoundsEachStep | kIndices),
    MORTAR_16_BIT(head, table_rope, kSubWarp | kHalves | kTables, kAxes | kRoundsEachStep | kIndices),
    MORTAR_16_BIT(head, norm_rope, kSubWarp | kHalves | kWeighted, kAxes | kRmsStyles | kIndices),
    MORTAR_TYPED(head, head, 0, kAnyTyped & kAnyHead),
    {Family::head, "head_mixed", 0, kAnyHead},
    {Family::any_head, "head_strided", 0, kAnyHead},

    {Family::dequantize, "dequantize_mixed", 0, ~kStrided},
    {Family::dequantize, "dequantize_strided", 0, kAny},
    {Family::rescale, "rescale_mixed", 0, ~kStrided},
    {Family::rescale, "rescale_strided", 0, kAny},
    {Family::padding, "padding_strided", 0, kAny},
    {Family::combine, "combine_strided", 0, kAny},
    {Family::scatter, "scatter_mixed", 0, ~kStrided},
    {Family::scatter, "scatter_strided", 0, kAny},
    {Family::tables, "tables_strided", 0, kAny},
    {Family::table_gradient, "table_gradient_strided", 0, kAny},
    {Family::fold, "fold_strided", 0, kAny},
};
// clang-format on

#undef MORTAR_16_BIT
#undef MORTAR_TYPED

constexpr size_t kKernelCount = std::size(kKernels);

// Null if the family has none for these options.
constexpr const Kernel* kernel_for(Family family, OptionBits options) {
  for (const Kernel& kernel : kKernels) {
    if (kernel.family == family && kernel.serves(options)) return &kernel;
  }
  return nullptr;
}

// A name that the table lacks does not compile.
consteval Kernel kernel_named(std::string_view name) {
  return *std::ranges::find(kKernels, name, &Kernel::name);
}

}  // namespace mortar::cuda
