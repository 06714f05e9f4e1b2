// Any operation with its operands, in one form, so that a check or a benchmark is written once.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "problems/array.h"
#include "problems/random.h"

namespace mortar::tools {

constexpr int kBatchAxis = 0;
constexpr int kTokenAxis = 1;
constexpr int kHeadAxis = 2;
constexpr int kColumnAxis = 3;

using Arrays = std::vector<Array>;

// Every operand is absent or has those four axes, of size 1 where it is broadcast. The first input
// is x, and the first output has its shape, unless it is a loss.
struct Problem {
  std::string name;
  Arrays inputs;
  Arrays outputs;
  std::function<void(const Context&, const Arrays&, const Arrays&, const Launch&)> operation;
  bool rounds_stepwise = false;
  std::optional<Rope> rope;  // where the angles come from positions
  size_t whole_outputs = 0;  // the last ones, which no slice cuts: KV caches or summed gradients
  bool runs_in_parts = true;
  // For a fusion: the separate calls that are to give the same outputs, in their order.
  std::function<std::vector<Problem>(const Problem&)> separate;
  double ulps = 4;  // that the first output may err by: f32's, of its row's largest

  void run(const Context& context, const Launch& launch = {}) const {
    operation(context, inputs, outputs, launch);
  }
  // Runs into fresh outputs.
  Arrays solve(const Context& context, const Launch& launch = {}) const;
  Problem with_fresh_outputs() const;
  // The same operands, cut down along one of the first three axes.
  Problem slice(int axis, int64_t first, int64_t count) const;

  int64_t bytes() const;
  std::string describe() const;
};

// A dtype of none leaves an optional operand out, and gives an output the dtype of x.

struct NormSpec {
  NormKind kind = NormKind::rms;
  DType weight = DType::none;
  DType bias = DType::none;
  float eps = 1e-6F;
  float weight_offset = 0;
  Rounding rounding = Rounding::once;
  bool statistics = false;
  DType out = DType::none;
};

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

// Each draws the values of the other operands. Their order is given as inputs; outputs.

// x, residual; sum
Problem add_problem(const Array& x, const Array& residual);
// x, weight, bias; y, mean, inv_std
Problem norm_problem(Random& random, const Array& x, const NormSpec& spec);
// x, cos, sin, ids; y
Problem table_problem(Random& random, const Array& x, const TableSpec& spec);
// x, positions; y
Problem position_problem(Random& random, const Array& x, const PositionSpec& spec);

inline Shape with_width(Shape shape, int64_t width) {
  shape.back() = width;
  return shape;
}

inline Array output_like(const Array& x, DType dtype) {
  return {dtype != DType::none ? dtype : x.type(), x.sizes()};
}

// Bell-shaped values in x's shape, or with a dtype of none no array.
Array drawn_like(Random& random, const Array& x, DType dtype);

// A value for each column of x, or likewise none.
Array per_column(Random& random, DType dtype, const Array& x, double deviation, double mean);
Array integers(Random& random, DType dtype, const Shape& shape, int64_t least, int64_t most);

template <class... Options>
std::string named(const char* operation, Options... options) {
  return (std::string(operation) + ... + (" " + std::to_string(static_cast<int64_t>(options))));
}

// From the four axes that a problem keeps them in.
Array positions_for(const Rope& rope, const Array& positions);
inline Array per_head(const Array& array) {
  return array ? array.drop_axis(0).drop_axis(0) : array;
}
inline Array without_columns(const Array& array) {
  return array ? array.drop_axis(array.rank - 1) : array;
}

void run_norm(const Context& context, NormKind kind, const NormArgs& args, const Launch& launch);

}  // namespace mortar::tools
