// What the files of the emulated driver share.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <functional>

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

CUresult enqueue(CUstream stream, const CUgraphNode_st& node);

template <class Result, class Value>
CUresult give(Result* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

}  // namespace mortar::emulator
