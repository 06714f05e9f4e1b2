// The 910B's templates, with the two things that the cost model lacks.
#pragma once

#include <cstdint>
#include <cstdio>

namespace cce {
using std::printf;  // NOLINT(misc-unused-using-decls): for the templates' assertions
}

#include <pto/pto-inst.hpp>

namespace backed {

using namespace pto;

// Memory, for scalar code to read and write.
alignas(32) inline float buffer[size_t{192} * 1024 / sizeof(float)];

void TASSIGN(auto& tile, int32_t address) {  // NOLINT(readability-identifier-naming)
  pto::TASSIGN(tile, reinterpret_cast<uintptr_t>(buffer) + address);
}

}  // namespace backed

#define MORTAR_ASCEND_ISA backed
