// Only a right result is timed.
#pragma once

#include "problems/problem.h"

namespace mortar::tools {

// Compares the outputs that a problem holds with the reference's, on its first and last tokens.
// A fusion is compared with its separate calls, and each of those with the reference.
void verify(const Problem& problem, const Context& device, const Context& reference);

}  // namespace mortar::tools
