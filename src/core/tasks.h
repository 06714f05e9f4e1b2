// What a back end is asked to do. Tasks have been validated, have at least one row, and are
// trusted.
#pragma once

#include <cstdint>
#include <optional>

#include "core/qparams.h"
#include "core/view.h"

namespace mortar::core {

struct NormStage {
  NormKind kind;
  bool round_before_weight;  // to the input's dtype
  float eps;
  float weight_offset;
  View weight;
  View bias;
  View mean;
  View inv_std;
};

struct QuantStage {
  Codebook book;
  DType input_dtype;  // the row is rounded to it first (N8)
  int64_t group_size;
  View smooth;
  View static_scale;
  View static_zero_point;
  View scale;
  View zero_point;
};

// load -> [centre, normalise, weight, bias] -> [choose scale, quantise] -> store
struct RowTask {
  Grid grid;
  View x;
  std::optional<NormStage> norm;
  std::optional<QuantStage> quant;
  View out;  // floats or codes; absent when only the scales are wanted
};

struct DequantizeTask {
  Grid grid;
  int64_t group_size;
  View values;
  View scale;
  View zero_point;
  View out;
};

// Pair k turns by positions[axes[k]] * frequencies[k]. The position axis is the view's column.
struct PositionAngles {
  const double* frequencies;
  const uint64_t* turns;  // the same, as turns_of gives them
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
  Table layout;
  AngleTable cos;
  AngleTable sin;
  View ids;  // optional
};

// per token: angles;  per head: load -> rotate -> store
// The last row axis counts the heads that share a token's angles, and at least one comes before it.
struct HeadTask {
  Grid grid;
  View x;
  View out;
  Pairing pairing;
  int64_t pairs;
  bool round_each_step;                     // to x's dtype
  std::optional<PositionAngles> positions;  // one of these two
  std::optional<TableAngles> tables;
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
