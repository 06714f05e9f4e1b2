// Mortar's calls on ExecuTorch's thread pool.
#pragma once

#include <executorch/runtime/core/function_ref.h>

#include "tensors.h"

namespace mortar::et {

// It has no threads of its own.
const Context& context();

// For one call that Mortar cuts up.
Launch on_host_threads();

// ExecuTorch keeps some numbers per row in dtypes that Mortar lacks. They pass through the stack,
// for this many rows at a time.
constexpr int64_t kMaxBatch = 256;

// Covers the rows, on several threads if they are long enough. Throws what a batch has thrown.
void for_each_batch(int64_t rows, int64_t width,
                    executorch::runtime::FunctionRef<void(Batch)> body);

}  // namespace mortar::et
