// The tuned CPU back end. The pipelines are plain C++ that cut a task into tiles, and the kernels
// in simd/ are compiled once per instruction set.
#pragma once

#include <memory>
#include <string_view>

#include "core/backend.h"

namespace mortar::cpu {

// The instruction sets that this CPU runs, best first; null past the last.
const char* isa_name(int32_t index);

// Null for any other name.
std::unique_ptr<core::Backend> make_backend(std::string_view isa);

}  // namespace mortar::cpu
