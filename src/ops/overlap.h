// Whether strided tensors share memory. Slices of one packed buffer interleave without doing so.
// Every tensor here has at least one element, and an extent that fits in 2^60 bytes.
#pragma once

#include "mortar/mortar.h"

namespace mortar::ops {

// Exact, except that layouts too tangled to decide quickly count as overlapping.
bool overlaps(const mortar_tensor& a, const mortar_tensor& b);
bool overlaps_itself(const mortar_tensor& tensor);

// Whether each element of one lies exactly on the same element of the other.
bool coincides(const mortar_tensor& a, const mortar_tensor& b);

}  // namespace mortar::ops
