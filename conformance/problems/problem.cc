#include "problems/problem.h"

#include <algorithm>

namespace mortar::tools {

Problem Problem::with_fresh_outputs() const {
  Problem fresh = *this;
  for (Array& output : fresh.outputs) {
    if (output) output = Array(output.type(), output.sizes());
  }
  return fresh;
}

Arrays Problem::solve(const Context& context, const Launch& launch) const {
  const Problem fresh = with_fresh_outputs();
  fresh.run(context, launch);
  return fresh.outputs;
}

Problem Problem::slice(int axis, int64_t first, int64_t count) const {
  Problem part = *this;
  const auto cut = [&](Array& array) {
    if (array && array.shape[axis] > 1) array = array.slice(axis, first, count);
  };
  std::ranges::for_each(part.inputs, cut);
  std::for_each_n(part.outputs.begin(), outputs.size() - whole_outputs, cut);
  return part;
}

int64_t Problem::bytes() const {
  int64_t total = 0;
  for (const Array& input : inputs) total += input.bytes();
  for (const Array& output : outputs) total += output.bytes();
  return total;
}

std::string Problem::describe() const {
  std::string text = name + ";";
  for (const Array& input : inputs) text += " " + input.describe();
  text += " ->";
  for (const Array& output : outputs) text += " " + output.describe();
  return text;
}

Arrays solve_separately(const Problem& fused, const Context& context) {
  const Problem fresh = fused.with_fresh_outputs();
  for (const Problem& step : fused.separate(fresh)) step.run(context);
  return fresh.outputs;
}

Array per_column(Random& random, DType dtype, const Array& x, double deviation, double mean) {
  if (dtype == DType::none) return {};
  return bell_array(random, dtype, {1, 1, 1, x.width()}, deviation, mean);
}

Array integers(Random& random, DType dtype, const Shape& shape, int64_t least, int64_t most) {
  return Array::generate(dtype, shape,
                         [&](int64_t) { return static_cast<double>(random.integer(least, most)); });
}

Array drawn_like(Random& random, const Array& x, DType dtype) {
  if (dtype == DType::none) return {};
  // Drawing is slow, so past a million elements the values repeat.
  std::vector<double> values(std::min<int64_t>(x.count(), 1000003));
  for (double& value : values) value = random.bell();
  return Array::of(dtype, x.sizes(), values);
}

}  // namespace mortar::tools
