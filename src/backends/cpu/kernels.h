// What each instruction set provides. All of them give the same bits (N7).
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "core/gradients.h"
#include "core/qparams.h"
#include "core/variance.h"

namespace mortar::cpu {

using core::Moments;
using core::NormRule;
using core::RowScale;
using core::RowVariance;

constexpr int64_t kCacheLine = 64;

// Sums restart at multiples of this many columns, so a row may be fed in blocks cut there.
constexpr int64_t kSumSegment = 1024;

// Kernels step by a power of two of columns, at most this, from the start of a row or a group.
constexpr int64_t kMaxUnit = 32;
// Kernels may run this many entries past the end of the arrays that are said to have slack.
constexpr int64_t kSlack = 2 * kMaxUnit;
// The most groups in one call.
constexpr int64_t kMaxGroups = 64;

// On narrower rows, summing in a loop of its own is faster than beside other work.
constexpr int64_t kMinOverlappedWidth = 256;
// Narrower rows are normalised in f64, with vectors that run across the rows.
constexpr int64_t kMinWideRow = core::kMinWidthWithBias;

// Strides are in bytes.
struct Strided {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;
};

// Rows of adjacent elements.
struct Tile {
  std::byte* data = nullptr;
  int64_t stride = 0;  // bytes between rows
  DType dtype = DType::none;
  bool streams = false;  // a kernel's output: its units are aligned, and should bypass the cache
  // Bytes from a row's start to where its prefetches start, or 0 for none.
  int64_t prefetch_offset = 0;

  Tile from(int64_t row, int64_t column) const {
    if (data == nullptr) return *this;
    return {data + row * stride + column * size_of(dtype), stride, dtype, streams, prefetch_offset};
  }
  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * stride);
  }
  Strided strided() const { return {data, stride, size_of(dtype)}; }
  Strided transposed() const { return {data, size_of(dtype), stride}; }
};

struct Extent {
  int64_t rows;
  int64_t columns;

  bool operator==(const Extent&) const = default;
};

// The first 16-bit dtype among some, or else f32.
constexpr DType narrow_dtype(std::initializer_list<DType> dtypes) {
  for (const DType dtype : dtypes) {
    if (dtype == DType::f16 || dtype == DType::bf16) return dtype;
  }
  return DType::f32;
}

// Weight and bias are optional, and have the same dtype.
struct Affine {
  Tile weight;
  Tile bias;
  float weight_offset = 0;
  DType rounds_to = DType::none;  // before the weight: x's dtype, unless x is f32

  Affine from(int64_t row, int64_t column = 0) const {
    return {weight.from(row, column), bias.from(row, column), weight_offset, rounds_to};
  }
};

// All f32, and at least kMinOverlappedWidth wide. The residual and its sum are optional.
struct RunTiles {
  Tile x;
  Tile residual;
  Tile sum;
  Tile out;
  Affine affine;
};

// How many of the first rows are finished, and how many have their sums stored.
struct Progress {
  int64_t normalized;
  int64_t added;
};

// Of x - pivot, all in f64.
struct PivotedSums {
  double pivot;
  double sum;
  double squares;
};

// Per group, the f32 bits of the greatest value, then the greatest bits as an unsigned integer,
// which are those of the least value if any is negative. Both start at 0. Integer order puts NaN
// past infinity, and is the same on every instruction set, as float min and max are not.
struct Ranges {
  uint32_t bits[2 * kMaxGroups + kSlack];
};

// A bit for each group that the usual kernel does not code.
struct RareGroups {
  uint64_t non_finite;
  uint64_t tiny;  // not all zeros, but all near the subnormals
};

struct GroupParams {
  float scale[kMaxGroups];
  float zero_point[kMaxGroups];
};

// The tables have slack for a last part of a unit, and for bf16 no NaN with a payload. With an
// entry per column, the entries of the pairs' first members come before those of their second
// members, even when pairs are neighbours.
struct Rotation {
  const float* cos;
  const float* sin;
  int64_t stride;  // floats between tokens
  Table layout;
  Pairing pairing;
  bool round_each_step;
  bool transposed;    // the sines have been negated, and each goes with its partner's column
  bool dealt;         // by `deal`, which is for whole units of bf16 paired by halves
  int64_t heads = 1;  // adjacent rows that belong to one token

  Rotation from_token(int64_t token) const {
    Rotation later = *this;
    later.cos += token * stride;
    later.sin += token * stride;
    return later;
  }
};

// An RMSNorm of each head, rounded as the rotation is: once, or before the weight with each step.
struct HeadNorm {
  const RowScale* scales;
  const float* weight;  // for every head, with its offset, converted or dealt as the angles are
};

// dy is f32 or the one 16-bit dtype, and so are the optional weight and dx. x is f32 or dy's dtype,
// and the optional dsum is x's.
struct GradientTiles {
  Tile dy;
  Tile x;
  Tile weight;
  Tile dsum;
  float weight_offset;
  bool centres;  // otherwise the sum of g is not needed
};

struct GradientMeans {
  float level;
  float slope;
  float inv_std;
};

// For the first and the second member of each pair. They have slack.
struct TableSums {
  float cos[2][kSumSegment / 2 + kSlack];
  float sin[2][kSumSegment / 2 + kSlack];
};

// Element by element. The dtypes of y and out are x's or f32.
using BinaryKernel = void(const Tile& x, const Tile& y, const Tile& out, Extent extent);

using NormalizeInF64 = void(const Tile& x, const Tile& out, Extent extent,
                            const core::RowStatistics* statistics, const Affine& affine);

struct ActivationKernels;
struct SoftmaxKernels;
struct BlockKernels;
struct RescaleKernels;

// A kernel can prefetch the next band as it reads this one. Where a row takes two passes, each of
// them prefetches half of it. Groups are numbered in row-major order.
struct Kernels {
  // Between any float dtypes. Every NaN comes out as the canonical one.
  void (*convert)(const Tile& x, const Tile& out, Extent extent);
  // The two do not overlap.
  void (*move)(const Strided& from, const Strided& to, Extent extent, int64_t element_bytes);

  // Copies to whole cache lines, past the cache. Other threads see them after `fence`.
  void (*stream)(const std::byte* from, std::byte* to, int64_t bytes);
  void (*fence)();

  // The sum has the residual's dtype, and also goes to `copy` if that has data.
  void (*add)(const Tile& x, const Tile& residual, const Tile& sum, const Tile& copy,
              Extent extent);
  // The same for terms of one dtype, and in the same loop the sum's moments about 0.
  void (*add_and_sum)(const Tile& x, const Tile& residual, const Tile& sum, const Tile& copy,
                      Extent extent, bool centre, Moments* moments);
  // The same as `add` for residual + scale * x, in any mix of dtypes.
  void (*add_scaled)(const Tile& x, const Tile& scale, const Tile& residual, const Tile& sum,
                     const Tile& copy, Extent extent);
  BinaryKernel* multiply;

  // Adds to moments[row]. Without `centre`, the pivot is 0 and only the squares are summed.
  void (*moments)(const Tile& x, Extent extent, bool centre, float pivot, Moments* moments);
  // For moments about 0. Returns a bit for each row that needs another pivot, or f64.
  uint64_t (*try_scale_in_f32)(NormRule rule, const Moments* moments, int64_t rows,
                               RowScale* scales, core::RowStatistics* statistics);
  // The tiles may mix f32 with one 16-bit dtype.
  void (*normalize)(const Tile& x, const Tile& out, Extent extent, const RowScale* scales,
                    const Affine& affine);
  // All three, for any number of rows. It stops near a row that needs another pivot or f64, and
  // does nothing for rare options.
  Progress (*normalize_run)(NormRule rule, const RunTiles& run, Extent extent, bool centre);

  // The same steps in f64, in any mix of dtypes.
  void (*sum_in_f64)(const Tile& x, Extent extent, bool centre, PivotedSums* sums);
  // Returns a bit for each row that f32 would get wrong.
  uint64_t (*scale_from_f64)(NormRule rule, const core::RowMoments* moments, int64_t rows,
                             RowScale* scales, core::RowStatistics* statistics);
  NormalizeInF64* normalize_in_f64;
  // For rows under kMinWideRow, which are measured whole.
  void (*measure_narrow)(NormRule rule, const Tile& x, Extent extent, bool centre,
                         core::RowStatistics* statistics);
  NormalizeInF64* normalize_narrow;

  // Sets the ranges, or with `widen` adds to them.
  void (*range)(const Tile& x, Extent extent, int64_t group_size, bool widen, Ranges& ranges);
  RareGroups (*choose)(const core::QuantFormat& format, const Ranges& ranges, int64_t groups,
                       GroupParams& params);
  // Writes any code for a group that is not finite.
  void (*encode)(const Tile& x, const Tile& codes, Extent extent, int64_t group_size,
                 const GroupParams& params, const core::QuantFormat& format);
  // Adds each group's int8 or uint8 codes to its entry.
  void (*sum_codes)(const Tile& codes, Extent extent, int64_t group_size, int32_t* sums);
  void (*decode)(const Tile& codes, const Tile& out, Extent extent, int64_t group_size,
                 const GroupParams& params);

  // For each token in turn, the exact phase of each pair.
  void (*phases)(const uint64_t* revolutions, const int64_t* positions, Extent extent,
                 uint32_t* phases);
  // The arrays of these two have slack. `unzip` puts the even entries before the odd ones.
  void (*cos_sin)(const uint32_t* phases, int64_t count, float gain, float* cos, float* sin);
  void (*unzip)(const float* from, int64_t pairs, float* to);
  // `convert` to f32, with each unit's even columns before its odd ones. It may be in place.
  void (*deal)(const Tile& x, const Tile& out, Extent extent);
  // The extent's columns are all rotated. Writes f32 or x's dtype; in place unless interleave-half.
  void (*rotate)(const Tile& x, const Tile& out, Extent extent, const Rotation& rotation);
  // The bits of `normalize` and then `rotate`, for heads paired by halves, in one dtype.
  void (*normalize_and_rotate)(const Tile& x, const Tile& out, Extent extent, HeadNorm norm,
                               const Rotation& rotation);

  // Adds to sums[row], and then a row at a time to those of the two column sums that are not null.
  void (*gradient_sums)(const GradientTiles& in, Extent extent, const RowScale* scales,
                        core::RowSums* sums, float* dweight, float* dbias);
  void (*gradient)(const GradientTiles& in, const Tile& dx, Extent extent, const RowScale* scales,
                   const GradientMeans* row_means);
  // Adds a row at a time. The tiles are f32 with slack. The pairing is not quarter.
  void (*table_sums)(const Tile& dy, const Tile& x, Extent extent, Pairing pairing,
                     TableSums& sums);
  // In any mix of dtypes. Both results are optional, and dscale is added to a row at a time.
  void (*scale_gradient)(const Tile& dy, const Tile& x, const Tile& scale, const Tile& dx,
                         Extent extent, float* dscale);

  const ActivationKernels& activation;
  const SoftmaxKernels& softmax;
  const BlockKernels& blocks;
  const RescaleKernels& rescale;
};

// The build defines those that suit its architecture.
extern const Kernels kernels_avx512;
extern const Kernels kernels_avx2;
extern const Kernels kernels_sve;
extern const Kernels kernels_neon;
extern const Kernels kernels_portable;

}  // namespace mortar::cpu
