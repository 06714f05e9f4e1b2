// What a call asks of a kernel, a bit for each option. A kernel has some of them fixed when it is
// compiled, so their tests and the code behind them cost it nothing.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "mortar/enums.hpp"

namespace mortar::cuda {

using OptionBits = uint64_t;

enum Option : OptionBits {
  // The rows' one type, unless they have several.
  kF32 = 1,
  kF16 = kF32 << 1,
  kBf16 = kF16 << 1,
  kOtherTypes = kBf16 << 1,  // a weight, a bias or dsum has another

  // The layout
  kStrided = kOtherTypes << 1,
  kWide = kStrided << 1,    // registers can't hold the row, or its groups
  kLong = kWide << 1,       // backward: they hold it in twice as many
  kSubWarp = kLong << 1,    // several rows share a warp
  kUneven = kSubWarp << 1,  // backward: and some of its teams have more rows than others
  kAxes = kUneven << 1,     // the rows lie along several axes
  kSplit = kAxes << 1,      // they are shards, with statistics to write or to read
  kAdds = kSplit << 1,      // a residual, or backward dsum

  // The norm
  kNormalizes = kAdds << 1,
  kCentres = kNormalizes << 1,
  kWeight = kCentres << 1,
  kWeightOffset = kWeight << 1,
  kBias = kWeightOffset << 1,  // backward: dbias
  kRoundsBeforeWeight = kBias << 1,
  kSideOutputs = kRoundsBeforeWeight << 1,  // the mean or inv_std, or backward dresidual

  // The quantiser
  kE4m3 = kSideOutputs << 1,
  kE5m2 = kE4m3 << 1,
  kGroupsOf128 = kE5m2 << 1,
  kOtherGroups = kGroupsOf128 << 1,
  kOtherScheme = kOtherGroups << 1,  // any but `symmetric` with a chosen scale and no clamping
  kOtherCodeRule = kOtherScheme << 1,
  kCodeSums = kOtherCodeRule << 1,
  kZeroPoint = kCodeSums << 1,
  kNoCodes = kZeroPoint << 1,
  kSmooth = kNoCodes << 1,

  // RoPE. A column's partner is in its own thread with the first two, and otherwise in shared
  // memory: in a whole chunk, or with the third anywhere.
  kHalves = kSmooth << 1,
  kNeighbours = kHalves << 1,
  kScattered = kNeighbours << 1,
  kPartialRotation = kScattered << 1,
  kTables = kPartialRotation << 1,
  kRoundsEachStep = kTables << 1,
  kIndices = kRoundsEachStep << 1,  // slots or position ids

  // Around the norm and the quantiser
  kScalesX = kIndices << 1,
  kFloatOut = kScalesX << 1,
  kQuantizes = kFloatOut << 1,  // after an activation or a gate
  kGateFirst = kQuantizes << 1,
  kGateLast = kGateFirst << 1,

  // An activation, or a gate's
  kOtherFunction = kGateLast << 1,  // any but silu
  kAlpha = kOtherFunction << 1,
  kLimits = kAlpha << 1,  // or up_offset
  kRoundsBeforeUp = kLimits << 1,
  kUp = kRoundsBeforeUp << 1,
  kAlternate = kUp << 1,  // x and up, or their gradients, are alternate columns
  kUpFirst = kAlternate << 1,

  // Softmax and the loss
  kScaled = kUpFirst << 1,
  kCapped = kScaled << 1,
  kLog = kCapped << 1,
  kTargets = kLog << 1,
  kDepth = kTargets << 1,  // for label smoothing, or for statistics to write
  kNoOutput = kDepth << 1,

  // The block-scaled formats
  kMx = kNoOutput << 1,
  kNvfp4 = kMx << 1,
  kFp4 = kNvfp4 << 1,
  kGroupsOf16 = kFp4 << 1,
  kOwnOuterScale = kGroupsOf16 << 1,
  kPaddedScales = kOwnOuterScale << 1,
};

constexpr OptionBits kGates = kGateFirst | kGateLast;
constexpr OptionBits kBlockScaled = kMx | kNvfp4;

constexpr OptionBits when(bool condition, OptionBits bits) { return condition ? bits : 0; }

// For rows of these types, some of which may be absent.
constexpr OptionBits type_option(DType dtype, std::initializer_list<DType> others) {
  for (const DType other : others) {
    if (other != DType::none && other != dtype) return 0;
  }
  return dtype == DType::f32 ? kF32 : (dtype == DType::f16 ? kF16 : kBf16);
}

// A call's options as a kernel sees them. Once inlined, all but the open ones are constants.
class Options {
 public:
  constexpr Options(OptionBits fixed, OptionBits open, OptionBits given)
      : bits_(fixed | (given & open)), possible_(fixed | open) {}

  // Whether the call has any of these.
  constexpr bool has(OptionBits bits) const { return (bits_ & bits) != 0; }
  // Whether the kernel serves no call that has one.
  constexpr bool never(OptionBits bits) const { return (possible_ & bits) == 0; }

 private:
  OptionBits bits_;
  OptionBits possible_;
};

}  // namespace mortar::cuda
