// What the files of the emulated driver share.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <cstddef>
#include <functional>
#include <vector>

#include "emulator/backlog.h"

// NOLINTNEXTLINE(readability-identifier-naming): the name is CUDA's
struct CUgraphNode_st {
  CUgraphNodeType type;
  std::function<void()> run;
  CUfunction function = nullptr;
};

namespace mortar::emulator {

// The number in an environment variable.
int setting(const char* name, int otherwise);

// For a call that a capture on this thread does not survive.
CUresult outside_capture();

bool is_capturing(CUstream stream);
Track track_of(CUstream stream);
CUresult enqueue(CUstream stream, CUgraphNode_st node);

// The parameters for the kernel that runs next, with device addresses that it can follow.
std::vector<std::byte> grant(std::vector<std::byte> params);

template <class Result, class Value>
CUresult give(Result* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

}  // namespace mortar::emulator
