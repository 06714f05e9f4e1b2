// What each instruction set provides. All of them give the same bits (N7).
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/qparams.h"

namespace mortar::cpu {

constexpr int64_t kCacheLine = 64;

// Sums restart at multiples of this many columns, so a row may be fed in pieces cut there.
constexpr int64_t kSumSegment = 1024;

// Rows of adjacent elements.
struct Tile {
  std::byte* data = nullptr;
  int64_t stride = 0;  // bytes between rows
  DType dtype = DType::none;
  int64_t ahead = 0;  // bytes from what is read now to what should be prefetched

  Tile from(int64_t row, int64_t column) const {
    if (data == nullptr) return *this;
    return {data + row * stride + column * size_of(dtype), stride, dtype, ahead};
  }
  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * stride);
  }
};

struct Extent {
  int64_t rows;
  int64_t columns;
};

// Of x - pivot.
struct Moments {
  double sum;
  double squares;
};

// n = (x - pivot) * scale + shift
struct RowScale {
  float pivot;
  float scale;
  float shift;
};

// Weight and bias are optional, and are both f32 or both of x's dtype.
struct Affine {
  Tile weight;
  Tile bias;
  float weight_offset = 0;
  bool round_before_weight = false;
};

// The stored bits of a group's extremes, which start at 0. Integer order puts NaN past infinity,
// and is the same on every instruction set, as float min and max are not.
struct RangeBits {
  int32_t highest;  // the greatest as signed integers
  uint32_t lowest;  // the greatest as unsigned integers; negative only if its sign bit is set
};

// The tables hold no NaN with a payload, and may be read up to kAngleSlack floats past their end.
constexpr int64_t kAngleSlack = 64;
struct Rotation {
  const float* cos;
  const float* sin;
  int64_t stride;  // floats between rows
  Table layout;
  Pairing pairing;
  bool round_each_step;
};

// Where noted, a kernel writes only f32 or its input's dtype. Per-group arrays are row-major.
struct Kernels {
  // Between any float dtypes. Every NaN comes out as the plain one.
  void (*convert)(const Tile& x, const Tile& out, Extent extent);

  // Copies whole, aligned cache lines past the cache. Other threads see them after `fence`.
  void (*stream)(const std::byte* from, std::byte* to, int64_t bytes);
  void (*fence)();

  // Adds to moments[row]. Without `centre`, the pivot is 0 and only the squares are summed.
  void (*moments)(const Tile& x, Extent extent, bool centre, float pivot, Moments* moments);
  // Writes f32 or x's dtype.
  void (*normalize)(const Tile& x, const Tile& out, Extent extent, const RowScale* scales,
                    const Affine& affine);

  // Widens ranges[group].
  void (*range)(const Tile& x, Extent extent, int64_t group_size, RangeBits* ranges);
  // Writes any code for a group that is not finite.
  void (*encode)(const Tile& x, const Tile& codes, Extent extent, int64_t group_size,
                 const core::QParams* params, const core::Codebook& book);
  void (*decode)(const Tile& codes, const Tile& out, Extent extent, int64_t group_size,
                 const core::QParams* params);

  // May read and write up to kAngleSlack entries past `count`.
  void (*cos_sin)(const uint32_t* phases, int64_t count, float gain, float* cos, float* sin);
  // The extent's columns are all rotated. Writes f32 or x's dtype; in place unless interleave-half.
  void (*rotate)(const Tile& x, const Tile& out, Extent extent, const Rotation& rotation);
};

// The build defines those that suit its architecture.
extern const Kernels kernels_avx512;
extern const Kernels kernels_avx2;
extern const Kernels kernels_sve;
extern const Kernels kernels_neon;
extern const Kernels kernels_portable;

}  // namespace mortar::cpu
