// What the host hands a kernel. All of it travels as the kernel's parameter, so a launch needs no
// memory of its own, and a captured graph holds a copy.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/gpu.h"
#include "core/spread.h"

namespace mortar::cuda {

constexpr int kWarp = 32;
constexpr int kChunk = 8;           // the columns that a thread loads at once: 16 bytes of f16
constexpr int kRowChunks = 4;       // the chunks of a row that a thread holds in registers
constexpr int kGradientChunks = 2;  // the same where it holds dy and the column sums as well
constexpr int kMostThreads = 512;
constexpr int kBlockOfTeams = 128;  // the threads of a block that several rows share
constexpr int kTotalBytes = 16;     // of shared memory for each warp of a team

// Adjacent columns in whole chunks at 16-byte addresses, and at most three row axes.
struct Aligned {
  using Index = int32_t;  // of a row or a column. Offsets are 64-bit.

  struct Grid {
    uint32_t middle;
    uint32_t inner;
  };

  struct View {
    std::byte* data;
    int64_t row_strides[3];
    int64_t step;
    DType dtype;

    MORTAR_ANYWHERE explicit operator bool() const { return dtype != DType::none; }
  };
};

// Anything else.
struct Strided {
  using Index = int64_t;
  using Grid = core::Grid;
  using View = core::View;
};

// A team of threads has a row: part of a warp, or else a whole block.
struct Teams {
  int64_t count;
  int32_t size;
};

// A word for each core::Fault, which the host can read.
using Faults = int32_t*;

// high + low
struct TwoFloat {
  float high;
  float low;
};

// ---- Rows

struct NormRule {
  core::NormRule exact;
  TwoFloat share;  // of the squares that eps is added to: 1 / width, or 1 for L2
  float eps;
  float least;  // below this share of the squares, the row is measured in f64
  float weight_offset;
  float tag;
  bool centres;
  bool round_before_weight;
  bool may_cancel;
};

template <class L>
struct NormViews {
  typename L::View weight, bias, mean, inv_std, partial, combined;
};

template <class L>
struct QuantParams {
  core::Codebook book;
  DType input_dtype;
  typename L::Index group_size;
  int32_t crew;  // the threads that share a group
  typename L::View smooth, static_scale, static_zero_point, scale, zero_point, code_sums, partial,
      combined;
};

template <class L>
struct RowParams {
  Teams teams;
  typename L::Index width;
  bool normalizes;
  typename L::Grid grid;
  typename L::View x, residual, sum, out;
  NormRule rule;
  NormViews<L> norm;
  QuantParams<L> quant;
  Faults faults;
};

constexpr int kCodeChunk = 2 * kChunk;  // 16 bytes of codes

template <class L>
struct DequantizeParams {
  Teams teams;
  typename L::Index width;
  typename L::Index group_size;
  typename L::Grid grid;
  typename L::View values, scale, zero_point, out;
};

struct CombineParams {
  core::CombineTask task;
  Faults faults;
};

// ---- Heads

constexpr int kSpectrumPairs = 256;

// Some of a rope's pairs. One with more than fit takes several launches.
struct Spectrum {
  int64_t first;
  int64_t count;
  float gain;
  bool exact;
  uint64_t rates[kSpectrumPairs];  // turns if exact, and otherwise the bits of f64 frequencies
  uint8_t axes[kSpectrumPairs];
};

template <class L>
struct Rotation {
  Pairing pairing;
  Table layout;
  typename L::Index pairs;
  bool transposed;
  bool round_each_step;
  typename L::View positions;  // these with the spectrum, or else the tables
  typename L::View cos, sin, ids;
  int64_t cos_stride;
  int64_t sin_stride;
  int64_t entries;
};

template <class L>
struct Slots {
  typename L::View view;
  int64_t count;
};

template <class L>
struct CacheParams {
  typename L::Grid grid;
  typename L::View view;
  typename L::View scale;  // on the grid of the heads
};

// Of q, k or v. Those of v have no out.
template <class L>
struct Heads {
  typename L::Index count;  // per token
  typename L::Index width;
  bool normalizes;
  typename L::Grid grid;
  typename L::View x, out, weight;
};

// Where a column finds the one that it is turned with.
enum class Partner : int32_t { neighbour, in_whole_chunk, anywhere };

// The angles and the slots are on the grid of the first part.
struct TokenParams {
  static constexpr int kParts = 3;

  Teams teams;
  uint32_t heads;  // per token, of all parts
  int32_t tokens;  // the most that a block touches
  Partner partner;
  Heads<Aligned> parts[kParts];
  CacheParams<Aligned> caches[kParts];
  Slots<Aligned> slots;
  NormRule rule;
  Rotation<Aligned> rotation;
  Faults faults;
  Spectrum spectrum;
};

struct HeadParams {
  Teams teams;
  Heads<Strided> heads;
  Slots<Strided> slots;
  NormRule rule;
  Rotation<Strided> rotation;
  Faults faults;
  Spectrum spectrum;
};

struct ScatterParams {
  Teams teams;
  Heads<Strided> heads;
  CacheParams<Strided> cache;
  Slots<Strided> slots;
  Faults faults;
};

struct TablesParams {
  Teams teams;
  core::Grid grid;
  Rotation<Strided> rotation;
  Spectrum spectrum;
};

// ---- Gradients

// Share i of a group adds up its rows i, i + per_group, ... in a row of each partial sum.
struct Shares {
  int64_t per_group;
  int64_t group_rows;
  int64_t pitch;
  float* partials[2];  // null for a sum that is not wanted
};

template <class L>
struct GradientParams {
  Teams teams;  // one for each share
  typename L::Index width;
  typename L::Grid grid;
  Shares shares;
  typename L::View x, dy, weight, dx, dsum, dresidual, combined, row_sums, row_sums_out;
  NormRule rule;
  Faults faults;
};

struct TableGradientParams {
  Teams teams;  // likewise
  core::Grid grid;
  Shares shares;
  core::View x, dy;
  Pairing pairing;
  Table layout;
  int64_t pairs;
};

constexpr int kFoldedShares = 512;

// Adds up each run of kFoldedShares shares that lie `stride` apart, into the run's first. Where one
// run holds them all, it writes the outputs.
struct FoldParams {
  Shares shares;
  int64_t stride;
  int64_t count;
  int64_t runs;
  core::Grid grid;
  core::View out[2];
};

}  // namespace mortar::cuda
