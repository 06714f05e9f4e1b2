// What the host and the shaders agree on. This file is both C++ and GLSL.
#ifndef MORTAR_BACKENDS_VULKAN_SHADERS_INTERFACE_H_
#define MORTAR_BACKENDS_VULKAN_SHADERS_INTERFACE_H_

#ifdef __cplusplus
#include <cstdint>
namespace mortar::vulkan {
using uint = uint32_t;
#endif

const int kWorkgroup = 128;  // the most that every device allows
const int kChunk = 4;        // the columns that an invocation moves at once

// ---- Bindings. Of the row pipeline:
const int kInput = 0;  // or the sum
const int kOut = 1;
const int kWeight = 2;  // or the smoothing vector
const int kBias = 3;
const int kAddend = 4;
const int kResidual = 5;
const int kMean = 6;
const int kInvStd = 7;
const int kStats = 8;
const int kStaticScale = 9;
const int kStaticZero = 10;
const int kScale = 11;
const int kZero = 12;
const int kCodeSums = 13;
const int kOperands = 14;
// Of the head pipeline, in place of some of those:
const int kIndices = 3;  // positions, or position ids
const int kCos = 4;
const int kSin = 5;
const int kSlots = 6;
const int kSpectrum = 7;
// Of all:
const int kFaults = 14;
const int kPlaces = 15;
const int kInputImage = 16;
const int kScaleImage = 17;
const int kZeroImage = 18;

// ---- Options, of four bits each. The first are the operands' dtypes.
const int kAligned = 14;   // every chunk is one vector
const int kNormKind = 15;  // plus 1, and 0 for none
const int kStepwiseNorm = 16;
const int kCareful = 17;  // a norm in twice the precision
const int kWritesStats = 18;
const int kCodeType = 19;
const int kValueType = 20;  // that a row is rounded to after its norm
const int kScheme = 21;
const int kCodeRule = 22;
const int kPairing = 23;
const int kTableLayout = 24;
const int kStepwiseRope = 25;
const int kExactAngles = 26;
const int kKeepsZipped = 27;
const int kOptionWords = 4;

// Where an operand's rows lie in its binding, in bytes.
struct Place {
  int start;
  int outer_stride;
  int middle_stride;
  int inner_stride;
  int column_stride;
  int block_stride;  // these two are stepped by an index that only the shader knows
  int entry_stride;
  int padding;
};

// The push constants.
struct Call {
  uint options[kOptionWords];  // for a pipeline that is not specialised
  uint outer;                  // the rows' three axes
  uint middle;
  uint inner;
  uint run;  // the rows along the inner axis that one team takes
  uint width;
  uint team;  // the invocations that share a row
  uint crew;  // and those that share a group
  uint group_size;
  float quant_min;
  float quant_max;
  float quant_eps;
  float share_high;  // 1 / width
  float share_low;
  float eps_high;  // eps = (high + low) * 4^exponent, or its square where it is a floor
  float eps_low;
  int eps_exponent;
  float weight_offset;
  uint pairs;
  float gain;
  uint entries;  // that an id or a slot may index
  uint block_size;
  uint first_block;  // the entries that are bound
  uint blocks;
  uint first_entry;
  uint block_entries;
  uint first_row;  // of a single axis that has been cut
};

#ifdef __cplusplus
}  // namespace mortar::vulkan
#endif

#endif
