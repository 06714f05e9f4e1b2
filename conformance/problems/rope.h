// RoPE from tables, and from positions.
#pragma once

#include "problems/gradients.h"

namespace mortar::tools {

struct TableSpec {
  DType tables = DType::f32;
  Pairing pairing = Pairing::half;
  Table table = Table::column;
  int64_t rotary_dim = 0;
  bool gathered = false;
  Rounding rounding = Rounding::once;
  DType out = DType::none;

  int64_t width(const Array& x) const;
  // A gathered table is kept as one long row, so that no slice cuts it.
  Tensor table_for(const Array& x, const Array& kept) const;
};

struct PositionSpec {
  Rope rope;
  DType positions = DType::int32;
  int64_t farthest = 4096;  // positions are drawn from [-farthest, farthest)
  bool shift = false;
  Rounding rounding = Rounding::once;
  DType out = DType::none;
};

Pairing draw_pairing(Random& random, int64_t width);
PositionSpec draw_positions(Random& random, const Array& x);

// x, cos, sin, ids; y
Problem table_problem(Random& random, const Array& x, const TableSpec& spec);
// x, positions; y
Problem position_problem(Random& random, const Array& x, const PositionSpec& spec);

// The backward passes. Each takes the forward problem that its spec made, and draws a dy.

// dy, x, cos, sin, ids;  dx, dcos, dsin
Problem table_gradient_problem(Random& random, const Problem& forward, const TableSpec& spec,
                               const GradientSpec& wanted);
// dy, positions;  dx
Problem position_gradient_problem(Random& random, const Problem& forward, const PositionSpec& spec);

// From the four axes that a problem keeps them in.
Array positions_for(const Rope& rope, const Array& positions);

}  // namespace mortar::tools
