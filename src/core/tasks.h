// What a back end is asked to do. Tasks have been validated, have at least one row, and are
// trusted.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "core/block_scales.h"
#include "core/features.h"
#include "core/grid.h"
#include "core/padded_scales.h"
#include "core/qparams.h"

namespace mortar::core {

// One more operand, which makes one more step.
template <Stage kStage>
struct OperandStage {
  static Stage stage() { return kStage; }
  View view;
};

// The later stages see the sum as it is stored, as separate calls would (N8).
struct AddStage {
  static Stage stage() { return Stage::add; }
  View residual;
  View sum;  // in the residual's dtype
  std::optional<OperandStage<Stage::x_scale>> x_scale;
};

// min(f(min(x, x_limit)), activation_limit) * (clamp(up, -up_limit, up_limit) + up_offset)
struct ActivationRule {
  Activation kind;
  Rounding rounding = Rounding::once;  // to x's dtype. It is `once` for f32
  float alpha = 1;
  float x_limit = INFINITY;
  float activation_limit = INFINITY;
  float up_limit = INFINITY;
  float up_offset = 0;

  MORTAR_HOST_DEVICE bool has_limits_or_offset() const {
    return x_limit < INFINITY || activation_limit < INFINITY || up_limit < INFINITY ||
           up_offset != 0;
  }
};

struct ActivationStage {
  static Stage stage() { return Stage::activation; }
  ActivationRule rule;
  View up;  // optional
};

// f(view) multiplies an RMSNorm's input, which is then f32 but counts as x's dtype, or its result.
// A norm that rounds before its weight also rounds that result to x's dtype.
struct GateStage {
  static Stage stage() { return Stage::gate; }
  Activation kind;
  bool first;
  View view;
};

// For a split row, as core/stats.h lays them out. A RowTask that writes `partial` ends there.
struct SplitStats {
  View partial;
  View combined;
};

struct NormStage {
  static Stage stage() { return Stage::norm; }
  NormKind kind;
  bool round_before_weight;  // to the input's dtype
  float eps;
  float weight_offset;
  View weight;
  View bias;
  View mean;
  View inv_std;
  SplitStats split;
};

// The scales are of one byte, and there is no static one, zero point, sum of codes or split.
struct BlockStage {
  static Stage stage() { return Stage::block_scales; }
  MxRule mx;
  View static_outer_scale;  // NVFP4 has one of these two at least, and MX neither
  View outer_scale;

  bool is_nvfp4() const { return static_outer_scale || outer_scale; }
};

// A row's last group may be short. For fp4, the view of the codes has half the grid's columns.
struct QuantStage {
  static Stage stage() { return Stage::quantize; }
  QuantFormat format;
  DType input_dtype;  // the row is rounded to it first, as a separate call would (N8)
  int64_t group_size;
  View smooth;
  View static_scale;
  View static_zero_point;
  View scale;
  View zero_point;
  View code_sums;
  SplitStats split;
  std::optional<OperandStage<Stage::float_out>> float_out;  // in input_dtype, before `smooth`
  std::optional<BlockStage> blocks;
  std::optional<PaddedScales> padded;
};

// load -> [add, store the sum] -> [gate] -> [centre, normalise, weight, bias] -> [gate] -> ...
// load -> activate -> ...
// ... -> [choose scale, quantise] -> store
struct RowTask {
  Grid grid;
  View x;
  std::optional<AddStage> add;
  std::optional<ActivationStage> activation;
  std::optional<GateStage> gate;  // never beside the add
  std::optional<NormStage> norm;
  std::optional<QuantStage> quant;
  View out;  // floats or codes; absent when only the sum, statistics or scales are wanted

  // What the stages after the add read.
  const View& input() const { return add ? add->sum : x; }
};

// z = scale * x, or softcap * tanh(scale * x / softcap). That may overflow, and its rounding would
// show in every probability. So kernels and statistics hold u = z / gain, and multiply only the
// differences of two: u = factor * x, which is exact, or with a cap tanh(factor * x).
struct LogitRule {
  float scale;
  float softcap;  // 0: none
  float factor;
  float gain;
};

// Without an output it only picks the target's logit, for a shard's statistics.
struct LossStage {
  MORTAR_HOST_DEVICE Stage stage() const { return dloss ? Stage::loss_gradient : Stage::loss; }
  View targets;
  int64_t first_column;  // of this shard, as the targets count
  int64_t ignore_index;
  float label_smoothing;
  float z_loss;
  View out;    // optional beside dloss
  View dloss;  // with it, the task's output is the logits' gradient
};

// measure the row, or read its statistics -> [store them] -> [loss] -> [store a value per column]
struct SoftmaxTask {
  static Stage stage() { return Stage::softmax; }
  Grid grid;
  View x;
  LogitRule logits;
  bool log = false;
  SplitStats split;
  std::optional<LossStage> loss;
  View out;
};

struct CombineTask {
  static Stage stage() { return Stage::combine_stats; }
  Grid grid;
  View parts;  // the first of them
  int64_t count;
  int64_t part_stride;
  View out;
};

struct DequantizeTask {
  static Stage stage() { return Stage::dequantize; }
  Grid grid;
  int64_t group_size;
  View values;
  View scale;
  View zero_point;
  View out;
  DType codes;  // the values' dtype, or fp4
  View outer_scale;
  std::optional<PaddedScales> padded;

  bool is_block_scaled() const { return scale.dtype != DType::f32; }
};

// out = (product - zero_point * weight_sums - weight_zero_point * (code_sums - depth * zero_point))
//       * weight_scale * scale + bias
struct RescaleTask {
  static Stage stage() { return Stage::rescale; }
  Grid grid;
  View product;
  View scale;  // these three have one for each row
  View zero_point;
  View code_sums;
  int64_t depth;
  View weight_scale;
  View weight_sums;  // int32. Without them, a zero point must be 0
  View weight_zero_point;
  View bias;
  View out;
};

// Pair k rotates by positions[axes[k]] * frequencies[k]. The position axis is the view's column.
struct PositionAngles {
  static Stage stage() { return Stage::position_angles; }
  const double* frequencies;
  const uint64_t* revolutions;  // the same, as revolutions_of gives them
  const int32_t* axes;
  bool one_axis;
  Angles precision;
  double gain;
  View positions;
};

struct AngleTable {
  View view;
  int64_t entry_stride;  // bytes from one position id to the next
};

struct TableAngles {
  static Stage stage() { return Stage::table_angles; }
  Table layout;
  AngleTable cos;
  AngleTable sin;
  View ids;         // optional
  int64_t entries;  // that the ids may index
};

// per token: angles;  per head: load -> [normalise, round to x's dtype] -> rotate -> store
// The last row axis counts the heads that share a token's angles, and at least one comes before it.
struct HeadTask {
  Stage stage() const { return transposed ? Stage::rope_gradient : Stage::rope; }
  Grid grid;
  View x;
  View out;
  Pairing pairing;
  int64_t pairs;
  bool round_each_step;                     // to x's dtype
  std::optional<PositionAngles> positions;  // one of these two
  std::optional<TableAngles> tables;
  std::optional<NormStage> norm;
  bool transposed = false;  // x is dy, and out is dx
  bool read_back = false;   // a later stage reads out at once

  int64_t heads() const { return grid.rows.shape[grid.rows.rank - 1]; }
};

// Copies each token's heads to its slot, as floats or as codes with a static scale.
struct CacheStage {
  static Stage stage() { return Stage::kv_cache; }
  Grid grid;  // batch, token, head
  View source;
  View scale;       // optional
  Grid cache_grid;  // block, offset, head: so a head's row is slot * heads + head
  View cache;
  QuantFormat format;

  int64_t heads() const { return grid.rows.shape[2]; }
};

// A row is a token.
struct CacheTask {
  Grid grid;
  View slots;
  int64_t slot_count;
  std::optional<CacheStage> k;
  std::optional<CacheStage> v;

  // -1: the token goes to no cache.
  int64_t slot(int64_t token) const {
    return slots ? load_index(slots.dtype, grid.address(slots, token)) : -1;
  }
};

// A row is a token. The grids of q and k count the same tokens, and may have no heads.
struct QkvTask {
  Grid grid;
  HeadTask q;
  HeadTask k;
  CacheTask caches;  // k's source is k.out
};

// A row is a token.
struct TablesTask {
  Grid grid;
  PositionAngles angles;
  Pairing pairing;
  int64_t pairs;
  Table layout;
  View cos;
  View sin;
};

}  // namespace mortar::core
