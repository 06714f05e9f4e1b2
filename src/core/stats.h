// What a shard of a row tells the other ranks, in eight f32 numbers:
//
//   a norm:     tag, count (2), mean (2), squares (2), exponent
//   a range:    tag, lo, hi, zeros
//   a softmax:  tag, count (2), gain, peak, rest, depth, target
//
// A pair adds up to 48 bits, as one f32 is too coarse to centre by (N4). The mean is divided by
// 2^exponent, and the squares twice, which keeps both within f32's range (N5).
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/exp.h"
#include "core/tasks.h"

namespace mortar::core {

// The squares are about the mean, which is 0 for a norm that does not centre.
struct RowMoments {
  double count;
  double mean;
  double squares;
};

// lo <= 0 <= hi, unless the row holds a NaN or an infinity.
struct RowRange {
  float lo;
  float hi;

  MORTAR_HOST_DEVICE bool finite() const { return std::isfinite(lo) && std::isfinite(hi); }
};

// Of a row's u = z / gain, as LogitRule has them.
struct RowLogits {
  double count;
  float gain;
  float peak;
  // The sum of e^((u - peak) * gain), less the peak's own 1, which would swallow a small loss. It
  // is -1 where every u is -infinity.
  double rest;
  double depth;  // the mean of peak - u
  float target;  // NaN where the target is not among these columns, and infinity if two claimed it
};

// Exp gives e^t for t <= 0.
template <class Exp>
MORTAR_HOST_DEVICE RowLogits combined(const RowLogits& a, const RowLogits& b, const Exp& exp) {
  if (a.count == 0) return b;
  // Copies, since a choice of references would take a GPU's local memory.
  const RowLogits high = b.peak > a.peak ? b : a;
  const RowLogits low = b.peak > a.peak ? a : b;
  const double gap = a.peak == b.peak ? 0 : double{high.peak} - low.peak;
  const double count = a.count + b.count;
  return {count,
          a.gain == b.gain ? a.gain : NAN,
          high.peak,
          high.rest + (1 + low.rest) * exp(-gap * a.gain),
          (high.depth * high.count + (low.depth + gap) * low.count) / count,
          std::isnan(a.target) ? b.target : (std::isnan(b.target) ? a.target : INFINITY)};
}

MORTAR_HOST_DEVICE inline RowMoments combined(const RowMoments& a, const RowMoments& b) {
  const double count = a.count + b.count;
  const double step = b.mean - a.mean;
  const double share = b.count / count;
  return {count, a.mean + step * share, a.squares + b.squares + step * step * a.count * share};
}

MORTAR_HOST_DEVICE inline RowRange combined(RowRange a, RowRange b) {
  if (!a.finite()) return a;
  return b.finite() ? RowRange{std::min(a.lo, b.lo), std::max(a.hi, b.hi)} : b;
}

constexpr StatsKind stats_kind(NormKind kind) {
  return kind == NormKind::l2_floor ? StatsKind::l2 : StatsKind{static_cast<int32_t>(kind)};
}

// No tag is a sum of others, so statistics that were added up instead of combined are noticed.
constexpr float tag_of(StatsKind kind) { return 101 + static_cast<float>(kind); }

// One row's numbers, where they lie. The view's first column stride steps through them.
class StatsRecord {
 public:
  MORTAR_HOST_DEVICE StatsRecord(const Grid& grid, const View& view, int64_t row,
                                 int64_t byte_offset = 0)
      : StatsRecord(grid.address(view, row) + byte_offset, view.column_strides[0]) {}
  MORTAR_HOST_DEVICE StatsRecord(std::byte* first, int64_t step) : first_(first), step_(step) {}

  // 0 for an empty shard.
  MORTAR_HOST_DEVICE float tag() const { return at(0); }

  MORTAR_HOST_DEVICE RowMoments moments() const {
    // The bounds only matter for numbers that Mortar did not write.
    const auto exponent = static_cast<int>(std::fmin(std::fmax(at(7), -500), 500));
    const double unit = power_of_two(exponent);
    return {pair_at(1), pair_at(3) * unit, pair_at(5) * unit * unit};
  }

  MORTAR_HOST_DEVICE RowRange range() const { return {at(1), at(2)}; }

  MORTAR_HOST_DEVICE RowLogits logits() const {
    return {pair_at(1), at(3), at(4), at(5), at(6), at(7)};
  }

  MORTAR_HOST_DEVICE void store(const RowLogits& logits) const {
    const auto [count, count_low] = pair_of(logits.count);
    // Beside a NaN, the peak depends on the instruction set. So does the sign of a zero.
    const bool lost = std::isnan(logits.rest);
    store_numbers({tag_of(StatsKind::softmax), count, count_low, logits.gain,
                   lost ? NAN : logits.peak + 0.0F, static_cast<float>(logits.rest),
                   lost ? NAN : static_cast<float>(logits.depth), logits.target});
  }

  MORTAR_HOST_DEVICE void store(float tag, const RowMoments& moments) const {
    const double size = std::max(std::abs(moments.mean), std::sqrt(moments.squares));
    const int exponent = size > 0 && std::isfinite(size) ? std::ilogb(size) : 0;
    const auto [count, count_low] = pair_of(moments.count);
    const auto [mean, mean_low] = pair_of(std::ldexp(moments.mean, -exponent));
    const auto [squares, squares_low] = pair_of(std::ldexp(moments.squares, -2 * exponent));
    store_numbers({tag, count, count_low, mean, mean_low, squares, squares_low,
                   static_cast<float>(exponent)});
  }

  MORTAR_HOST_DEVICE void store(RowRange range) const {
    constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
    if (!range.finite()) range = {kNaN, kNaN};
    // Adding 0 turns -0 into 0.
    store_numbers({tag_of(StatsKind::range), range.lo + 0.0F, range.hi + 0.0F});
  }

 private:
  MORTAR_HOST_DEVICE void store_numbers(
      const std::array<float, MORTAR_STATS_WIDTH>& numbers) const {
    for (int64_t i = 0; i < std::ssize(numbers); ++i) write(first_ + i * step_, numbers[i]);
  }

  MORTAR_HOST_DEVICE static std::array<float, 2> pair_of(double value) {
    const auto high = static_cast<float>(value);
    return {high, std::isfinite(high) ? static_cast<float>(value - high) : 0};
  }

  MORTAR_HOST_DEVICE float at(int64_t i) const { return read<float>(first_ + i * step_); }
  MORTAR_HOST_DEVICE double pair_at(int64_t i) const {
    return static_cast<double>(at(i)) + at(i + 1);
  }

  std::byte* first_;
  int64_t step_;
};

struct OwnExp {
  MORTAR_HOST_DEVICE double operator()(double t) const { return exp_of(t); }
};

// The parts are taken in order, so every rank gets the same bits.
template <class Exp = OwnExp>
MORTAR_HOST_DEVICE void combine(const CombineTask& task, int64_t row, const Exp& exp = {}) {
  float tag = 0;
  RowMoments moments{};
  RowRange range{};
  RowLogits logits{};
  for (int64_t i = 0; i < task.count; ++i) {
    const StatsRecord part(task.grid, task.parts, row, i * task.part_stride);
    if (part.tag() == 0) continue;
    tag = part.tag();
    if (tag == tag_of(StatsKind::range)) {
      range = combined(range, part.range());
    } else if (tag == tag_of(StatsKind::softmax)) {
      logits = combined(logits, part.logits(), exp);
    } else {
      moments = combined(moments, part.moments());
    }
  }
  const StatsRecord out(task.grid, task.out, row);
  if (tag == tag_of(StatsKind::softmax)) return out.store(logits);
  tag == tag_of(StatsKind::range) ? out.store(range) : out.store(tag, moments);
}

}  // namespace mortar::core
