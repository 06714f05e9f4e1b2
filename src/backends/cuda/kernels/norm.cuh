// n = fma(x - pivot, scale, shift);  y = fma(n, weight + offset, bias), rounded once on store.
// With round_before_weight, n and n * weight are each rounded to x's type as well.
//
// A row that f32 would get wrong is measured, and if need be normalised, in f64.
#pragma once

#include "backends/cuda/kernels/rows.cuh"
#include "backends/cuda/kernels/sums.cuh"

namespace mortar::cuda {

// Of x - pivot.
struct Moments {
  float sum;
  float squares;

  MORTAR_DEVICE Moments operator+(const Moments& other) const {
    return {sum + other.sum, squares + other.squares};
  }
};

struct Measure {
  core::RowScale row;
  float mean;
  float share;  // as in the rule, for all of a split row
  bool floored;
  bool needs_f64;  // it is normalised in f64, by these:
  core::RowStatistics exact;
};

// A row's mean is pivot + offset.
struct RowVariance {
  float pivot;
  float offset;
  TwoFloat size;     // the rule's share of the centred squares
  bool is_usable;    // f32 has got it right
  bool is_constant;  // every value is the pivot

  MORTAR_DEVICE bool is_centred() const { return 8 * offset * offset <= size.high; }

  MORTAR_DEVICE core::RowMoments moments(const NormRule& rule) const {
    const double count = rule.exact.max_counted > 1 ? 1 : rule.exact.width;
    return {rule.exact.width, double{pivot} + offset, (double{size.high} + size.low) * count};
  }
};

// centre(span, chunk) takes the pivot off.
template <class Row, class Centre>
MORTAR_DEVICE RowVariance variance_about(float pivot, const Centre& centre, const NormRule& rule,
                                         const Team& team, const Row& x) {
  ThreadSum sum;
  ThreadSum squares;
  x.for_each([&](auto span, const Chunk& chunk) {
    const Chunk centred = centre(span, chunk);
    sum.add(sum_of(centred));
    squares.add(dot(centred, centred));
  });
  const Moments moments = team.total(Moments{sum.value(), squares.value()});
  const TwoFloat mean = rule.share * moments.sum;
  const float offset = mean.high + mean.low;
  return {pivot, offset, rule.share * moments.squares + -offset * offset};
}

template <class Row>
MORTAR_DEVICE Row anew(Row x) {
  x.keep_packed();
  return x;
}

struct AnyBits {
  uint32_t bits;

  MORTAR_DEVICE AnyBits operator+(AnyBits other) const { return {bits | other.bits}; }
};

// The first pivot is 0, which suits most activations. The second is their mean.
template <class Row>
MORTAR_DEVICE RowVariance variance_in_f32(const NormRule& rule, Options o, const Team& team,
                                          const Row& x) {
  constexpr float kMaxSquares = 0x1p100F;
  RowVariance variance{};
  const auto centre = [&](auto span, const Chunk& chunk) {
    return o.has(kCentres) ? first_of(chunk + all(-variance.pivot), span.count) : chunk;
  };
  if (o.has(kCentres)) {
    variance = variance_about(0, [](auto, const Chunk& chunk) { return chunk; }, rule, team, x);
    if (team.any(!variance.is_centred())) [[unlikely]] {
      if (!variance.is_centred()) variance.pivot = variance.offset;
      variance = variance_about(variance.pivot, centre, rule, team, anew(x));
    }
  } else {
    ThreadSum squares;
    x.for_each([&](auto, const Chunk& chunk) { squares.add(dot(chunk, chunk)); });
    variance.size = rule.share * team.total(squares.value());
  }
  variance.is_usable = (!o.has(kCentres) || variance.is_centred()) &&
                       variance.size.high >= rule.least && variance.size.high <= kMaxSquares;
  // Squares of 0 may have underflowed, so only the values tell a row of padding.
  if (team.any(!variance.is_usable)) [[unlikely]] {
    AnyBits own{};
    anew(x).for_each([&](auto span, const Chunk& chunk) {
      for (const float value : centre(span, chunk).values) own.bits |= __float_as_uint(value);
    });
    variance.is_constant = team.total(own).bits << 1 == 0;
  }
  return variance;
}

// False for a row that f32 would get wrong.
template <class Row>
MORTAR_DEVICE bool measure_in_f32(const NormRule& rule, Options o, const Team& team, const Row& x,
                                  Measure& measure) {
  const RowVariance variance = variance_in_f32(rule, o, team, x);
  const float scale =
      variance.is_constant ? rule.constant_scale : inverse_root(variance.size + rule.eps);
  measure = {{variance.pivot, scale, -variance.offset * scale},
             variance.pivot + variance.offset,
             rule.share.high};
  return variance.is_usable || (variance.is_constant && scale > 0);
}

template <class Row>
MORTAR_DEVICE core::RowMoments moments_in_f64(const NormRule& rule, Options o, const Team& team,
                                              const Row& x) {
  core::RowMoments moments{rule.exact.width, 0, 0};
#pragma unroll 1
  for (int pass = o.has(kCentres) ? 0 : 1; pass < 2; ++pass) {
    double own = 0;
    x.for_each([&](auto span, const Chunk& chunk) {
      one_by_one(chunk, [&](int i, float value) {
        const double centred = value - moments.mean;
        if (i < span.count) own += pass == 1 ? centred * centred : centred;
        return value;
      });
    });
    moments.squares = team.total(own);
    if (pass == 0) moments.mean = moments.squares / moments.count;
  }
  return moments;
}

MORTAR_NOINLINE Measure measure_of(const NormRule& rule, core::RowMoments moments) {
  Measure measure;
  measure.needs_f64 =
      !rule.exact.try_scale_in_f32(moments, measure.row, measure.exact) || rule.may_cancel;
  measure.mean = static_cast<float>(measure.exact.mean);
  measure.share = rule.exact.max_counted > 1 ? 1 : 1 / static_cast<float>(moments.count);
  measure.floored = moments.squares <= rule.exact.floor * rule.exact.floor && rule.exact.floor > 0;
  return measure;
}

template <class Row>
MORTAR_DEVICE Measure measure_row(const NormRule& rule, Options o, const Team& team, const Row& x) {
  Measure measure;
  if (measure_in_f32(rule, o, team, x, measure)) return measure;
  return measure_of(rule, moments_in_f64(rule, o, team.apart(), x));
}

// From the statistics of a split row.
MORTAR_DEVICE Measure measure_given(const NormRule& rule, const core::StatsRecord& record,
                                    Faults faults) {
  const bool known = record.tag() == rule.tag;
  if (!known) raise(faults, core::Fault::stats);
  return measure_of(rule, known ? record.moments() : core::RowMoments{1, kNaN, kNaN});
}

template <class L>
MORTAR_DEVICE void store_measure(const Place<L>& at, const NormViews<L>& views,
                                 const Measure& measure) {
  store_entry(at, views.mean, 0, measure.mean);
  store_entry(at, views.inv_std, 0, measure.row.scale);
}

template <class Row>
struct Affine {
  Operand<Row> weight;
  Operand<Row> bias;
  DType x_dtype;
  DType out_dtype;
};

template <class Row>
MORTAR_DEVICE Chunk gain_of(const NormRule& rule, Options o, const Operand<Row>& weight,
                            Span<typename Row::Layout> span) {
  if (!o.has(kWeight)) return all(1);
  return o.has(kWeightOffset) ? weight[span] + all(rule.weight_offset) : weight[span];
}

MORTAR_DEVICE Chunk standardize(Options o, const core::RowScale& row, const Chunk& x) {
  if (!o.has(kCentres)) return x * all(row.scale);
  return fused(x + all(-row.pivot), all(row.scale), all(row.shift));
}

// The result is exact in `out_dtype`.
template <class Row>
MORTAR_DEVICE float normalize_in_f64(const NormRule& rule, Options o,
                                     const core::RowStatistics& statistics,
                                     const Affine<Row>& affine, typename Row::Layout::Index column,
                                     float x) {
  using T = typename Row::Type;
  const auto step = [&](double value) {
    return o.has(kRoundsBeforeWeight) ? rounded<T>(affine.x_dtype, value) : value;
  };
  double y = step((x - statistics.mean) * statistics.inv_std);
  if (o.has(kWeight)) y *= double{affine.weight.line.value(column)} + rule.weight_offset;
  if (o.has(kBias)) y = step(y) + affine.bias.line.value(column);
  return rounded<T>(affine.out_dtype, y);
}

template <class Row, class L>
MORTAR_DEVICE Chunk normalize(const NormRule& rule, Options o, const Measure& measure,
                              const Affine<Row>& affine, Span<L> span, const Chunk& x) {
  using T = typename Row::Type;
  if (measure.needs_f64) [[unlikely]] {
    return one_by_one(x, [&](int i, float value) {
      return i < span.count
                 ? normalize_in_f64(rule, o, measure.exact, affine, span.column + i, value)
                 : 0;
    });
  }
  const Chunk gain = gain_of(rule, o, affine.weight, span);
  Chunk n = standardize(o, measure.row, x);
  if (o.has(kRoundsBeforeWeight)) n = rounded<T>(affine.x_dtype, n);
  if (!o.has(kBias)) return n * gain;
  const Chunk bias = affine.bias[span];
  return o.has(kRoundsBeforeWeight) ? rounded<T>(affine.x_dtype, n * gain) + bias
                                    : fused(n, gain, bias);
}

}  // namespace mortar::cuda
