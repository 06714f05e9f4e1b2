// A family is an operation with all of its options drawn at random.
#pragma once

#include <climits>
#include <span>

#include "problems/problem.h"

namespace mortar::tools {

// What a family declares of itself. The suite's general checks choose their families by these.
enum Property : uint32_t {
  // These two exempt it from checks.
  kHasWholeOutputs = 1 << 0,  // a cache or a summed gradient, which has no row for each row of x
  kReducesRows = 1 << 1,      // its first output is narrower than x

  kRoundsOnce = 1 << 2,     // a 16-bit first output is the f32 one, rounded (N1)
  kAccurate = 1 << 3,       // its first output is within its ulps of the reference's (N2)
  kCloseGradient = 1 << 4,  // every output is within 2e-6 of the reference's
  kInPlace = 1 << 5,        // its first output may be its first input (N6)
  kFused = 1 << 6,          // it has separate calls, and gives their bits (N8)
};

struct Family {
  const char* name;
  Problem (*draw)(Random& random, const Array& x);
  uint32_t properties = 0;
  int64_t min_width = 1;

  bool has(Property property) const { return (properties & property) != 0; }
  bool by_rows() const { return !has(kHasWholeOutputs); }
  bool has_output_like_x() const { return by_rows() && !has(kReducesRows); }
};

void add_families(int rank, std::initializer_list<Family> group) noexcept;

// Defining one as a constant adds a group to families(), where lower ranks come first. Some tests
// draw all families from one stream of numbers, so by default a group comes last, and changes no
// other's inputs.
template <int kRank = INT_MAX>
struct Families {
  Families(std::initializer_list<Family> group) noexcept { add_families(kRank, group); }
};

std::span<const Family> families();

DType draw_float(Random& random);
// Half the time `usual`, so that the tuned combinations get as many draws as all the others.
DType draw_float(Random& random, DType usual);
// The same, or sometimes none.
DType draw_optional(Random& random, DType usual);

// Bell-shaped values of any float dtype, for the tokens of x.
Array draw_like(Random& random, const Array& x, int64_t heads, int64_t width);
Array draw_like(Random& random, const Array& x);

// A few rows. Widths fall on both sides of every vector, block and tile boundary.
Shape draw_shape(Random& random, int64_t min_width = 1);
// The same with rows of whole 16-byte vectors, which a GPU has kernels of their own for.
Shape draw_aligned_shape(Random& random);

}  // namespace mortar::tools
