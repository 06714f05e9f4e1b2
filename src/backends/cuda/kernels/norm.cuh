// n = fma(x - pivot, scale, shift);  y = fma(n, weight + offset, bias), rounded once on store.
// With round_before_weight, n and n * weight are each rounded to x's type as well.
//
// Sums are f32 within a chunk, and compensated f32 beyond it. A row that f32 would get wrong is
// measured, and if need be normalised, in f64.
#pragma once

#include "backends/cuda/kernels/rows.cuh"

namespace mortar::cuda {

// The rounding error of the high parts' sum is recovered exactly.
MORTAR_DEVICE TwoFloat operator+(TwoFloat a, TwoFloat b) {
  const float sum = a.high + b.high;
  const float from_b = sum - a.high;
  return {sum, (a.low + b.low) + ((a.high - (sum - from_b)) + (b.high - from_b))};
}

MORTAR_DEVICE TwoFloat operator*(TwoFloat a, TwoFloat b) {
  const float product = a.high * b.high;
  return {product, fmaf(a.high, b.high, -product) + fmaf(a.high, b.low, a.low * b.high)};
}

// One Newton step leaves little more than the last rounding.
MORTAR_DEVICE float inverse_root(TwoFloat value) {
  const float guess = rsqrtf(value.high);
  const TwoFloat root = value * TwoFloat{guess, 0};
  return fmaf(0.5F * guess, fmaf(-root.low, guess, fmaf(-root.high, guess, 1)), guess);
}

MORTAR_DEVICE float sum_of(const Chunk& x) {
  return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
}

MORTAR_DEVICE float dot(const Chunk& a, const Chunk& b) {
  const auto half = [&](int i) {
    return fmaf(a[i], b[i], a[i + 1] * b[i + 1]) + fmaf(a[i + 2], b[i + 2], a[i + 3] * b[i + 3]);
  };
  return half(0) + half(4);
}

// Of x - pivot.
struct Moments {
  TwoFloat sum;
  TwoFloat squares;

  MORTAR_DEVICE Moments operator+(const Moments& other) const {
    return {sum + other.sum, squares + other.squares};
  }
};

struct Measure {
  core::RowScale row;
  float mean;
  float share;  // as in the rule, for all of a split row
  bool floored;
  bool rare;  // it is normalised in f64, by these:
  core::RowStatistics exact;
};

// The first pivot is 0, which suits most activations. The second is their mean.
template <bool kMayCentre, class Row>
MORTAR_DEVICE bool measure_in_f32(const NormRule& rule, const Team& team, const Row& x,
                                  Measure& measure) {
  constexpr float kMostSquares = 0x1p100F;
  if (rule.may_cancel) return false;
  float pivot = 0;
  float offset = 0;
  TwoFloat size{};
  const bool centres = kMayCentre && rule.centres;
  if (!centres) {
    x.for_each([&](auto, const Chunk& chunk) { size = size + TwoFloat{dot(chunk, chunk), 0}; });
    size = team.total(size) * rule.share;
  }
#pragma unroll 1
  for (int pass = 0; centres; ++pass) {
    Moments own{};
    x.for_each([&](auto span, const Chunk& chunk) {
      const Chunk centred = first_of(chunk + all(-pivot), span.count);
      own = own + Moments{{sum_of(centred), 0}, {dot(centred, centred), 0}};
    });
    const Moments moments = team.total(own);
    const TwoFloat mean = moments.sum * rule.share;
    offset = mean.high + mean.low;
    size = moments.squares * rule.share + TwoFloat{-offset * offset, 0};
    if (8 * offset * offset <= size.high) break;
    if (pass == 1) return false;
    pivot = offset;
  }
  if (!(size.high >= rule.least && size.high <= kMostSquares)) return false;
  const float scale = inverse_root(size + TwoFloat{rule.eps, 0});
  measure = {{pivot, scale, -offset * scale}, pivot + offset, rule.share.high};
  return true;
}

// Inlined, it would have the whole row converted at once, in twice the registers.
MORTAR_APART double add_in_f64(double total, Chunk chunk, int count, double mean, bool squares) {
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    const double centred = chunk[i] - mean;
    if (i < count) total += squares ? centred * centred : centred;
  }
  return total;
}

template <class Row>
MORTAR_DEVICE core::RowMoments moments_in_f64(const NormRule& rule, const Team& team,
                                              const Row& x) {
  core::RowMoments moments{rule.exact.width, 0, 0};
#pragma unroll 1
  for (int pass = rule.centres ? 0 : 1; pass < 2; ++pass) {
    double own = 0;
    x.for_each([&](auto span, const Chunk& chunk) {
      own = add_in_f64(own, chunk, span.count, moments.mean, pass == 1);
    });
    moments.squares = team.total(own);
    if (pass == 0) moments.mean = moments.squares / moments.count;
  }
  return moments;
}

MORTAR_DEVICE Measure measure_of(const NormRule& rule, const core::RowMoments& moments) {
  Measure measure;
  measure.rare = !rule.exact.settle(moments, measure.row, measure.exact) || rule.may_cancel;
  measure.mean = static_cast<float>(measure.exact.mean);
  measure.share = rule.exact.most_counted > 1 ? 1 : 1 / static_cast<float>(moments.count);
  measure.floored = moments.squares <= rule.exact.floor * rule.exact.floor && rule.exact.floor > 0;
  return measure;
}

template <bool kMayCentre = true, class Row>
MORTAR_DEVICE Measure measure_row(const NormRule& rule, const Team& team, const Row& x) {
  Measure measure;
  if (measure_in_f32<kMayCentre>(rule, team, x, measure)) return measure;
  return measure_of(rule, moments_in_f64(rule, team, x));
}

// From the statistics of a split row.
MORTAR_DEVICE Measure measure_given(const NormRule& rule, const core::StatsRecord& record,
                                    Faults faults) {
  const bool known = record.tag() == rule.tag;
  if (!known) raise(faults, core::Fault::stats);
  return measure_of(rule, known ? record.moments() : core::RowMoments{1, kNaN, kNaN});
}

template <class L>
struct Affine {
  Line<L> weight;
  Line<L> bias;
  DType x_dtype;
  DType out_dtype;
};

// The result is exact in `out_dtype`.
template <class L>
MORTAR_APART float normalize_in_f64(core::RowStatistics statistics, Affine<L> affine, float offset,
                                    bool stepwise, typename L::Index column, float x) {
  const auto load = [&](const Line<L>& line) -> double {
    return load_float(line.dtype, line.element(column));
  };
  const auto step = [&](double value) { return stepwise ? rounded(affine.x_dtype, value) : value; };
  double y = step((x - statistics.mean) * statistics.inv_std);
  if (affine.weight) y *= load(affine.weight) + offset;
  if (affine.bias) y = step(y) + load(affine.bias);
  return rounded(affine.out_dtype, y);
}

MORTAR_DEVICE Chunk standardize(const core::RowScale& row, const Chunk& x) {
  return fused(x + all(-row.pivot), all(row.scale), all(row.shift));
}

template <class T, class L>
MORTAR_DEVICE Chunk normalize(const NormRule& rule, const Measure& measure, const Affine<L>& affine,
                              Span<L> span, const Chunk& x) {
  if (measure.rare) {
    return make_chunk([&](int i) {
      if (i >= span.count) return 0.0F;
      return normalize_in_f64(measure.exact, affine, rule.weight_offset, rule.round_before_weight,
                              span.column + i, x[i]);
    });
  }
  Chunk gain = all(1);
  if (affine.weight) {
    gain = affine.weight.template load<Mixed>(span);
    if (rule.weight_offset != 0) gain = gain + all(rule.weight_offset);
  }
  Chunk n = standardize(measure.row, x);
  if (rule.round_before_weight) n = rounded<T>(affine.x_dtype, n);
  if (!affine.bias) return n * gain;
  const Chunk bias = affine.bias.template load<Mixed>(span);
  return rule.round_before_weight ? rounded<T>(affine.x_dtype, n * gain) + bias
                                  : fused(n, gain, bias);
}

}  // namespace mortar::cuda
