#include "checks/inputs.h"

#include <cfloat>
#include <cmath>

#include "core/formats.h"
#include "problems/mirror.h"

namespace mortar::tools {

Array scatter(Random& random, const Array& array, bool dense_rows) {
  if (!array) return {};
  const int other = static_cast<int>(random.integer(0, dense_rows ? kHeadAxis : kColumnAxis));
  const Shape inner = array.swap_axes(kTokenAxis, other).sizes();
  const int stepped = static_cast<int>(random.integer(0, dense_rows ? kHeadAxis : kColumnAxis));
  const int64_t step = random.pick({1, 2, -1});
  const int64_t margin = random.pick({0, 1, 3});

  Shape outer = inner;
  outer[stepped] *= std::abs(step);
  outer.back() += 2 * margin;
  Array view = Array(array.type(), outer, random.integer(0, 3))
                   .slice(kColumnAxis, margin, outer.back() - 2 * margin);
  view = view.slice(stepped, step < 0 ? inner[stepped] - 1 : 0, inner[stepped], step);
  view = view.swap_axes(kTokenAxis, other);
  view.assign(array);
  return view;
}

double min_magnitude(const Context& device) {
  if (!is_vulkan(device) || vulkan::float_controls(device).keeps_subnormals) return 0;
  const Array tiny = Array::of(DType::f32, {1}, {1e-40});
  const Array sum(DType::f32, {1});
  add(device, {tiny, tiny, sum});
  return sum[0] == 0 ? 1e-30 : 0;
}

Array without_subnormals(Trial& trial, const Array& values) {
  if (min_magnitude(trial.device) == 0) return values;
  for (int64_t i = 0, count = values.count(); i < count; ++i) {
    if (std::abs(values[i]) < FLT_MIN) values.set(i, 0);
  }
  return values;
}

double draw_non_finite(Random& random) {
  return random.pick({std::nan(""), -std::nan(""), HUGE_VAL, -HUGE_VAL});
}

double largest_finite(DType dtype) {
  return dtype == DType::f16 ? 65504 : (dtype == DType::bf16 ? 3.38e38 : FLT_MAX);
}

Array every_value(DType dtype) {
  Array values(dtype, {512, 128});
  for (int64_t i = 0; i < values.count(); ++i)
    core::write(values.address(i), static_cast<uint16_t>(i));
  return values;
}

Array extreme_rows(Random& random, DType dtype, int64_t width, double largest, double smallest) {
  const std::vector<double> magnitudes = {3e-45, 1e-42, 1e-39, 1e-30, 1e-22,  1e-19,
                                          1e-12, 1e-7,  0,     1,     6e4,    1e17,
                                          1e18,  1e19,  1e20,  1e30,  FLT_MAX};
  const double limit = std::min(largest, largest_finite(dtype));
  const double least = random.pick({-1.0, 0.5});
  return Array::generate(dtype, {1, std::ssize(magnitudes), 1, width}, [&](int64_t i) {
    const double magnitude = magnitudes[i / width];
    return std::min(magnitude > 0 ? std::max(magnitude, smallest) : 0, limit) *
           random.uniform(least, 1);
  });
}

}  // namespace mortar::tools
