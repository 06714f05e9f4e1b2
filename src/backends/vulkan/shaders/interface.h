// What the host and the shaders agree on. This file is both C++ and GLSL.
//
// A team is the invocations that share a row, and a chunk the columns that one moves at once.
#ifndef MORTAR_BACKENDS_VULKAN_SHADERS_INTERFACE_H_
#define MORTAR_BACKENDS_VULKAN_SHADERS_INTERFACE_H_

#ifdef __cplusplus
#include <cstdint>
namespace mortar::vulkan {
using uint = uint32_t;
#endif

const int kWorkgroup = 128;  // the most that every device allows
const int kChunk = 4;

// ---- Bindings. A shader declares those that it uses.
const int kParameters = 0;
const int kInputImage = 1;
const int kScaleImage = 2;
const int kZeroImage = 3;
const int kFaults = 4;
const int kFirstOperand = 5;
const int kOperands = 24;  // or as many as the device allows

// ---- Operands. Those that no shader has together share a number.
// Of the row pipeline:
const int kInput = 0;  // or the sum
const int kOut = 1;
const int kWeight = 2;  // or the smoothing vector of a quantiser alone
const int kBias = 3;
const int kAddend = 4;
const int kResidual = 5;
const int kUp = 5;
const int kGate = 5;
const int kMean = 6;
const int kInvStd = 7;
const int kStats = 8;
const int kStaticScale = 9;
const int kStaticZero = 10;
const int kScale = 11;
const int kZero = 12;
const int kCodeSums = 13;
const int kStaticOuterScale = 9;  // these two are NVFP4's
const int kOuterScale = 12;
const int kWeightSums = 4;  // of a product that is rescaled
const int kWeightZero = 5;
// A device may lack these, so the plain norm and quantiser do not declare them.
const int kSmooth = 14;
const int kFloatOut = 15;
const int kXScale = 16;
// Of the head pipeline, in place of some of those:
const int kIndices = 3;  // positions, position ids, or a loss's targets
const int kCos = 4;
const int kSin = 5;
const int kSlots = 6;
const int kSpectrum = 7;

// ---- Options, of four bits each. The first are the operands' dtypes.
const int kAligned = kOperands;       // every chunk is one vector
const int kNormKind = kOperands + 1;  // plus 1, and 0 for none
const int kStepwiseNorm = kOperands + 2;
const int kExtendedPrecision = kOperands + 3;  // a norm in twice the precision
const int kWritesStats = kOperands + 4;
const int kCodeType = kOperands + 5;
const int kValueType = kOperands + 6;  // that a row is rounded to after its norm
const int kScheme = kOperands + 7;
const int kCodeRule = kOperands + 8;
const int kPairing = kOperands + 9;
const int kTableLayout = kOperands + 10;
const int kStepwiseRope = kOperands + 11;
const int kExactAngles = kOperands + 12;
const int kKeepsZipped = kOperands + 13;
const int kCurve = kOperands + 14;  // of an activation or a gate
const int kRounding = kOperands + 15;
const int kLimited = kOperands + 16;  // it has limits or an offset
const int kGateFirst = kOperands + 17;
const int kCapped = kOperands + 18;
const int kLogarithm = kOperands + 19;
const int kWantsDepth = kOperands + 20;
const int kScaleLayout = kOperands + 21;
const int kOptionWords = 8;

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

// The values that may differ between dispatches of one pipeline.
struct Call {
  uint outer;  // the rows' three axes
  uint middle;
  uint inner;
  uint run;  // the rows along the inner axis that one team takes
  uint width;
  uint row_threads;    // the invocations that share a row
  uint group_threads;  // and those that share a group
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
  float gain;    // of RoPE, or of logits
  uint entries;  // that an id or a slot may index
  uint block_size;
  uint first_block;  // the entries that are bound
  uint blocks;
  uint first_entry;
  uint block_entries;
  uint first_row;  // these count rows in the order of the whole task's
  uint outer_rows;
  uint middle_rows;
  uint inner_rows;
  uint rows;  // these four are of padded scales
  uint groups;
  uint padded_rows;
  uint padded_groups;
  uint mx_nudge;
  int mx_emax;
  int mx_least;
  int depth;
  float alpha;
  float x_limit;
  float activation_limit;
  float up_limit;
  float up_offset;
  float factor;
  float label_smoothing;
  float z_loss;
  uint first_column_high;
  uint first_column_low;
  uint ignored_high;
  uint ignored_low;
};

#ifdef __cplusplus
}  // namespace mortar::vulkan
#endif

#endif
