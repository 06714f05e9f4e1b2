// What the host hands a kernel: plain structs, passed by value. Both compilers read this file.
#pragma once

#include <cstdint>

#include "mortar/mortar.h"

namespace mortar::ascend {

// What fits in a core's 192 KiB of unified buffer, with every operand held twice.
constexpr int32_t kMaxHead = 512;
constexpr int32_t kMaxNormBytes = 32 * 1024;
constexpr int32_t kMaxQuantizeBytes = 64 * 1024;

// The most elements that one vector instruction is given.
constexpr int32_t kChunk = 2048;

// The axes that count rows. The last runs fastest.
struct Grid {
  int64_t rows;
  int32_t rank;
  int64_t sizes[MORTAR_MAX_RANK];
};

// A tensor in global memory, whose rows are adjacent elements. A dtype of 0 marks an absent one.
struct Operand {
  uint64_t address;
  mortar_dtype dtype;
  int64_t strides[MORTAR_MAX_RANK];  // in elements, along the grid
};

struct NormTask {
  Grid grid;
  int32_t width;
  float eps;
  float weight_offset;
  bool round_before_weight;
  Operand x, residual, weight, residual_out, out;
};

struct QuantizeTask {
  Grid grid;
  int32_t width;
  Operand x, values, scale;
};

// A band is the heads that are rotated together: neighbours along the grid's last axis.
struct Heads {
  Grid grid;
  int32_t band;     // how many, at most
  int32_t pitch;    // the elements between them in the buffer: 64, 128, 256 or 512
  int32_t rotated;  // columns
  int32_t copied;   // the columns after those; none in place
  int32_t pairing;
  Operand x, out;
};

struct TableRopeTask {
  Heads heads;
  Operand cos, sin;
};

// A position is written in three digits, each from -1024 to 1023.
constexpr int32_t kDigits = 3;
constexpr int32_t kDigitBits = 11;
constexpr int32_t kMaxPositionAxes = 8;

// The frequency table is f32, with a column for each rotated column. Row 0 is its position axis.
// Rows 1 + 2j and 2 + 2j add up to the revolutions that one unit of digit j turns it by.
constexpr int32_t kFrequencyRows = 1 + 2 * kDigits;

struct RopeTask {
  Heads heads;
  Operand positions;
  int32_t axes;
  int64_t axis_stride;
  uint64_t frequencies;
  float gain;
};

// Which of a launch's vector cores is running.
struct Core {
  int64_t index;
  int64_t count;
};

}  // namespace mortar::ascend
