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

inline Problem rewired(Problem step, const Arrays& inputs, const Arrays& outputs) {
  step.inputs = inputs;
  step.outputs = outputs;
  return step;
}

// The operands of a step that is only kept to be rewired would hold on to much memory.
inline Problem unwired(const Problem& step) { return rewired(step, {}, {}); }

// Runs a fusion's separate calls into fresh outputs.
Arrays solve_separately(const Problem& fused, const Context& context);

// ---- For the functions that make problems. Each draws the values of all operands but x, and says
// their order as "inputs; outputs". In its spec, a dtype of none leaves an optional operand out,
// and gives an output the dtype of x.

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

// These drop some of the four axes that a problem keeps an operand in.
inline Array per_head(const Array& array) {
  return array ? array.drop_axis(0).drop_axis(0) : array;
}
inline Array without_columns(const Array& array) {
  return array ? array.drop_axis(array.rank - 1) : array;
}

}  // namespace mortar::tools
