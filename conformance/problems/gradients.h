// What the problems of the backward passes share.
#pragma once

#include "problems/family.h"

namespace mortar::tools {

// Which gradients are wanted, by their dtype.
struct GradientSpec {
  DType dx = DType::none;
  DType dresidual = DType::none;
  DType dsum = DType::none;
  DType first = DType::none;    // dweight, dx_scale or dcos
  DType second = DType::none;   // dbias or dsin
  Shape summed = {1, 1, 1};     // their batch, token and head axes
  DType partner = DType::none;  // dup or dgate
};

// With `sums`, at least one summed gradient, and perhaps no dx.
GradientSpec draw_wanted(Random& random, const Array& x, bool sums);

Array draw_dy(Random& random, const Array& y);

// With a dtype of none, these give no array.
Array wanted_output(DType dtype, const Shape& shape);
Array summed_output(DType dtype, Shape shape, int64_t width);

// For a problem whose last two outputs are summed. The workspace suits any slice of it.
Problem with_workspace(Problem problem);

}  // namespace mortar::tools
