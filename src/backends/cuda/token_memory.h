#pragma once

#include "backends/cuda/params.h"

namespace mortar::cuda {

// A head kernel's shared memory: each token's cosines and sines, where each column's operands lie,
// and the block's rows.
struct TokenMemory {
  MORTAR_HOST_DEVICE TokenMemory(const TokenParams& params, unsigned threads, size_t element_bytes)
      : pitch((2 * params.rotation.pairs + kChunk - 1) / kChunk * kChunk),
        sources(params.tokens * 2 * pitch * 4),
        rows(sources + pitch * 4),
        bytes(rows + static_cast<int>((params.options & (kHalves | kNeighbours)) != 0
                                          ? 0
                                          : threads * element_bytes * kRowChunks * kChunk)) {}

  int pitch;  // in floats. The others are in bytes.
  int sources;
  int rows;
  int bytes;
};

}  // namespace mortar::cuda
