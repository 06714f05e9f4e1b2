// Values and layouts that several checks draw.
#pragma once

#include "checks/suite.h"

namespace mortar::tools {

// The same values in memory laid out at random: axes in another order, padded, stepped or reversed,
// from an address that is aligned only to the element.
Array scatter(Random& random, const Array& array, bool dense_rows);

// A Vulkan device that makes no promise may flush subnormals (N5). For one that does, this is a
// magnitude whose products stay normal. For any other device it is 0.
double min_magnitude(const Context& device);

// As a device that flushes would see them.
Array without_subnormals(Trial& trial, const Array& values);

// A NaN or an infinity, of either sign.
double draw_non_finite(Random& random);

// Of a float dtype.
double largest_finite(DType dtype);

// All 65,536 of a 16-bit dtype.
Array every_value(DType dtype);

// Each row has a magnitude of its own, from subnormal to the largest finite value.
Array extreme_rows(Random& random, DType dtype, int64_t width, double largest, double smallest = 0);

}  // namespace mortar::tools
