#pragma once

#include <cstdint>
#include <filesystem>

namespace mortar::core {

// The cores that this process may run on, or as many as its control groups' CPU quota pays for.
// With more threads a quota runs out early, and the kernel stops them all for the rest of a period.
int64_t usable_cores(const std::filesystem::path& root = "/");

}  // namespace mortar::core
