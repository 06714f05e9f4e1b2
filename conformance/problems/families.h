// Each operation, with all of its options drawn at random.
#pragma once

#include <span>

#include "problems/activations.h"
#include "problems/softmax.h"

namespace mortar::tools {

struct Family {
  const char* name;
  Problem (*draw)(Random& random, const Array& x);
  int64_t min_width = 1;
  bool by_rows = true;     // each output has a row for each row of x
  bool by_columns = true;  // and the first is as wide as x

  bool has_output_like_x() const { return by_rows && by_columns; }
};

std::span<const Family> families();

DType draw_float(Random& random);
// Half the time `usual`, so that the tuned combinations get as many draws as all the others.
DType draw_float(Random& random, DType usual);
Pairing draw_pairing(Random& random, int64_t width);
NormSpec draw_norm(Random& random, const Array& x, NormKind kind);
ActivationSpec draw_activation(Random& random, const Array& x);
SoftmaxSpec draw_softmax(Random& random, const Array& x);
LossSpec draw_loss(Random& random);
PositionSpec draw_positions(Random& random, const Array& x);

// A few rows. Widths fall on both sides of every vector, block and tile boundary.
Shape draw_shape(Random& random, int64_t min_width = 1);
// The same with rows of whole 16-byte vectors, which a GPU has kernels of their own for.
Shape draw_aligned_shape(Random& random);

}  // namespace mortar::tools
