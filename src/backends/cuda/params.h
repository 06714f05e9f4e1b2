// What the host hands a kernel. All of it travels as the kernel's parameter, so a launch needs no
// memory of its own, and a captured graph holds a copy.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "backends/cuda/options.h"
#include "core/gpu.h"
#include "core/variance.h"

namespace mortar::cuda {

constexpr int kWarp = 32;
constexpr int kChunk = 8;           // the columns that a thread loads at once: 16 bytes of f16
constexpr int kRowChunks = 4;       // the chunks of a row that a thread holds in registers
constexpr int kGradientChunks = 2;  // the same where it holds dy and the column sums as well
constexpr int kMaxThreads = 512;
constexpr int kBlockOfTeams = 128;  // the threads of a block that several rows share
constexpr int kTotalBytes = 8;      // of shared memory for each warp of a team

// Divides numbers below 2^31 by a multiplication, where a GPU's own way takes 20 instructions.
struct Divisor {
  uint32_t size = 1;
  uint32_t multiplier = 0;
  int32_t shift = 0;

  static constexpr Divisor of(int64_t size) {
    if (size <= 1 || size > INT32_MAX) return {};  // no aligned kernel is given the second
    const auto divisor = static_cast<uint32_t>(size);
    const auto shift = static_cast<int32_t>(std::bit_width(uint64_t{divisor} - 1));
    const uint64_t excess = (uint64_t{1} << shift) - divisor;
    return {divisor, static_cast<uint32_t>((excess << 32) / divisor + 1), shift};
  }

  constexpr uint32_t quotient(uint32_t number) const {
    return (static_cast<uint32_t>(uint64_t{number} * multiplier >> 32) + number) >> shift;
  }
};

// Adjacent columns in whole chunks at 16-byte addresses, and at most three row axes.
struct Aligned {
  using Index = int32_t;  // of a row or a column. Offsets are 64-bit.

  struct Grid {
    Divisor middle;
    Divisor inner;
  };

  struct View {
    std::byte* data;
    int64_t row_strides[3];
    int64_t step;
    DType dtype;

    MORTAR_HOST_DEVICE explicit operator bool() const { return dtype != DType::none; }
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
  float least;           // below this share of the squares, the row is measured in f64
  float constant_scale;  // of a row with no variance at all, or 0 if that takes f64 too
  float weight_offset;
  float tag;
  bool may_cancel;
};

template <class L>
struct NormViews {
  typename L::View weight, bias, mean, inv_std, partial, combined;
};

template <class L>
struct QuantParams {
  core::QuantFormat format;
  DType input_dtype;
  typename L::Index group_size;
  int32_t group_threads;  // the threads that share a group
  typename L::View smooth, static_scale, static_zero_point, scale, zero_point, code_sums, partial,
      combined, float_out, static_outer_scale, outer_scale;
  core::MxRule mx;
  core::PaddedScales padded;
};

template <class L>
struct RowParams {
  OptionBits options;
  Teams teams;
  typename L::Index width;
  typename L::Grid grid;
  typename L::View x, x_scale, residual, sum, out;
  NormRule rule;
  NormViews<L> norm;
  QuantParams<L> quant;
  Faults faults;
};

// Alternate columns are one view, of twice the width.
enum class Packing : int32_t { apart, x_first, up_first };

template <class L>
struct ViewPair {
  typename L::View first, second;
  Packing packing;
};

// A team is one thread, and has one chunk.
template <class L>
struct ActivationParams {
  OptionBits options;
  Teams teams;
  Divisor chunks;  // of an aligned row
  typename L::Grid grid;
  ViewPair<L> in;
  typename L::View y;  // backward, dy
  ViewPair<L> gradients;
  core::ActivationRule rule;
};

// Floats go to the quantiser's float_out, even where there are no codes.
template <class L>
struct GatedParams : RowParams<L> {
  typename L::View partner;  // up, or the gate
  Packing packing;
  core::ActivationRule activation;
};

template <class L>
struct SoftmaxParams {
  OptionBits options;
  Teams teams;
  typename L::Index width;
  typename L::Grid grid;
  typename L::View x, out, partial, combined, targets, loss, dloss;
  core::LogitRule logits;
  int64_t first_column;
  int64_t ignore_index;
  float label_smoothing;
  float z_loss;
  Faults faults;
};

template <class L>
struct DequantizeParams {
  OptionBits options;
  Teams teams;
  typename L::Index width;
  typename L::Index group_size;
  Divisor by_group;  // for aligned rows
  typename L::Grid grid;
  typename L::View values, scale, zero_point, outer_scale, out;
  core::PaddedScales padded;
};

// A team has a row that has padding.
struct PaddingParams {
  Teams teams;
  int64_t first_row;
  core::PaddedScales padded;
  std::byte* scales;
  int64_t bytes;  // of each
};

template <class L>
struct RescaleParams {
  OptionBits options;
  Teams teams;
  typename L::Index width;
  typename L::Grid grid;
  typename L::View product, scale, zero_point, code_sums, weight_scale, weight_sums,
      weight_zero_point, bias, out;
  int32_t depth;
  Faults faults;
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
  bool one_axis;
  // Revolutions if exact, and otherwise the bits of f64 frequencies.
  uint64_t rates[kSpectrumPairs];
  uint8_t axes[kSpectrumPairs];
};

template <class L>
struct Rotation {
  Pairing pairing;
  Table layout;
  typename L::Index pairs;
  bool transposed;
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
  typename L::Grid grid;
  typename L::View x, out, weight;
};

// The angles and the slots are on the grid of the first part.
struct TokenParams {
  static constexpr int kParts = 3;

  OptionBits options;
  Teams teams;
  Divisor heads;  // per token, of all parts
  Divisor pairs;
  int32_t tokens;  // the most that a block touches
  Heads<Aligned> parts[kParts];
  CacheParams<Aligned> caches[kParts];
  Slots<Aligned> slots;
  NormRule rule;
  Rotation<Aligned> rotation;
  Faults faults;
  Spectrum spectrum;
};

struct HeadParams {
  OptionBits options;
  Teams teams;
  Heads<Strided> heads;
  Slots<Strided> slots;
  NormRule rule;
  Rotation<Strided> rotation;
  Faults faults;
  Spectrum spectrum;
};

template <class L>
struct ScatterParams {
  OptionBits options;
  Teams teams;
  Heads<L> heads;
  CacheParams<L> cache;
  Slots<L> slots;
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
  OptionBits options;
  Teams teams;  // one for each share
  typename L::Index width;
  typename L::Grid grid;
  Shares shares;
  typename L::View x, dy, weight, dx, dsum, dresidual, combined, row_sums, row_sums_out;
  NormRule rule;
  Faults faults;
};

template <class L>
struct GatedGradientParams : GradientParams<L> {
  typename L::View gate, bias, dgate;
  core::ActivationRule activation;
};

template <class L>
struct ScaleGradientParams {
  OptionBits options;
  Teams teams;  // one for each share
  typename L::Index width;
  typename L::Grid grid;
  Shares shares;
  typename L::View dy, x, x_scale, dx;
};

template <class L>
struct SoftmaxGradientParams {
  OptionBits options;
  Teams teams;
  typename L::Index width;
  typename L::Grid grid;
  typename L::View dy, y, dx, row_sums, row_sums_out;
  float scale;
};

// For the heads of `qk_norm_rope`. The rows' dy is on this grid, and has yet to be rotated back.
struct RotatedGradientParams : GradientParams<Aligned> {
  static constexpr int kWidth = 2 * kGradientChunks * kWarp;

  Aligned::Grid rotation_grid;
  Aligned::View positions;
  Spectrum spectrum;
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
