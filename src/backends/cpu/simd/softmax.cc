// e = exp((u - peak) * gain), where u is as core::LogitRule says. A row's peak and its sums take a
// pass each, the second from the cache. A third writes e, scaled, and rounded once on store.
#include "backends/cpu/softmax.h"

#include "backends/cpu/simd/exp.h"
#include "backends/cpu/simd/lines.h"
#include "backends/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

namespace {

// Adds to two sums along a row, in an order that the column numbers fix (N6, N7): column j goes to
// lane j mod 32 in f32, four times, and the rest is f64. add(i, count, a, b, second a, second b)
// adds a unit's terms to its lanes.
template <Order kOrder, bool kHasSecond, bool kUnrolls, class Add>
HWY_INLINE void sum_along(int64_t columns, double& first, double& second, const Add& add) {
  constexpr int64_t kTerms = 4;
  constexpr int64_t kBlock = kTerms * kMaxUnit;
  for (int64_t i = 0; i < columns;) {
    const int64_t end = std::min(i + kSumSegment, columns);
    WideSum sums[2];
    // add_terms(add_unit) adds all of a block's terms for the unit of lanes that column i is in.
    // This gives the step to the next unit.
    const auto sum_lanes = [&](const auto& add_terms) MORTAR_INLINED {
      V a = splat(-0.0F);
      V b = a;
      V second_a = a;
      V second_b = a;
      add_terms([&](int64_t at, auto count)
                    MORTAR_INLINED { add(at, count, a, b, second_a, second_b); });
      const int64_t lane = i & (kMaxUnit - 1);
      sums[0].add<kOrder>(lane, a, b);
      if (kHasSecond) sums[1].add<kOrder>(lane, second_a, second_b);
      return lane + unit() < kMaxUnit ? unit() : unit() + kBlock - kMaxUnit;
    };
    while (kUnrolls && i < (end & -kBlock)) {
      i += sum_lanes([&](const auto& add_unit) MORTAR_INLINED {
#pragma GCC unroll 4
        for (int64_t term = 0; term < kTerms; ++term) add_unit(i + term * kMaxUnit, Whole{});
      });
    }
    while (i < end) {
      i += sum_lanes([&](const auto& add_unit) MORTAR_INLINED {
        const int64_t last = std::min((i & -kBlock) + kBlock, end);
        const int64_t last_whole = last - unit();
        int64_t at = i;
#pragma GCC unroll 1
        for (; at <= last_whole; at += kMaxUnit) add_unit(at, Whole{});
        if (at < last) add_unit(at, Part{last - at});
      });
    }
    i = end;
    first += sums[0].total();
    if (kHasSecond) second += sums[1].total();
  }
}

template <class T>
HWY_NOINLINE void peaks_of_rows(const Tile x, Extent extent, float factor, float* peaks) {
  // The product keeps the order of sizes, so it can wait for the end.
  const V sign = splat(std::copysign(0.0F, factor));
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> from(x, row);
    V peak_a = splat(-INFINITY);
    V peak_b = peak_a;
    const auto raise = [&](int64_t i, auto count) MORTAR_INLINED {
      V a;
      V b;
      from.load(i, count, a, b);
      a = hn::Xor(a, sign);
      b = hn::Xor(b, sign);
      fill_past<Line<T>::kOrder>(count, -INFINITY, a, b);
      peak_a = hn::Max(peak_a, a);
      peak_b = hn::Max(peak_b, b);
    };
    const int64_t last_whole = extent.columns - unit();
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i <= last_whole; i += unit()) raise(i, Whole{});
    if (i < extent.columns) raise(i, Part{extent.columns - i});
    const float peak = hn::GetLane(hn::MaxOfLanes(df, hn::Max(peak_a, peak_b))) * std::abs(factor);
    // A payload must not reach a store as bf16, and a tie with the peak must lie +0 below it.
    peaks[row] = peak == peak ? std::max(peaks[row], peak + 0.0F) : NAN;
  }
}

void peaks(const Tile& x, Extent extent, float factor, float* peaks) {
  with_common_type(x.dtype, {},
                   [&]<class T>(T) MORTAR_INLINED { peaks_of_rows<T>(x, extent, factor, peaks); });
}

float capped(float value) { return hn::GetLane(tanh(splat(value))); }

// Plain logits have a scale of 1. They give the bits of scaled ones, in fewer steps.
enum class Logits { plain, scaled, capped };

Logits kind_of(const core::LogitRule& rule) {
  if (rule.softcap != 0) return Logits::capped;
  return rule.scale == 1 ? Logits::plain : Logits::scaled;
}

// The kind whose loop serves plain logits. Only the usual types have one of their own.
template <class T>
constexpr Logits kPlainFor = std::is_same_v<T, Mixed> ? Logits::scaled : Logits::plain;

// Sets u, and gives peak - u.
template <Logits kLogits>
HWY_INLINE V below_peak(V x, float factor, float peak, V& u) {
  u = kLogits == Logits::capped ? tanh(hn::Mul(x, splat(factor))) : x;
  return kLogits == Logits::scaled ? fused(x, splat(-factor), splat(peak))
                                   : hn::Sub(splat(peak), u);
}

// With the headroom.
template <Logits kLogits>
HWY_INLINE V exponential(V below, float gain) {
  return DeepDecay::of(kLogits == Logits::plain ? below : hn::Mul(below, splat(gain)));
}

template <class T, Logits kLogits, bool kDepth>
HWY_NOINLINE void sum_rows(const Tile x, Extent extent, const Exponentials how, const float* peaks,
                           ExpSums* sums) {
  constexpr Order kOrder = Line<T>::kOrder;
  constexpr float kShrink = 0.125F;  // so that eight terms can't overflow
  const float factor = how.rule.factor;
  // Storing to nowhere is quicker than a branch.
  alignas(kCacheLine) float nowhere[kMaxUnit];
  const int64_t kept_columns = how.kept.data != nullptr ? -1 : 0;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> from(x, row);
    float* kept = how.kept.data != nullptr ? how.kept.row<float>(row) : nowhere;
    const float peak = peaks[row] == -INFINITY ? 0 : peaks[row];
    VU ties = hn::Zero(du);
    const auto term = [&](V below, float* to) MORTAR_INLINED {
      const V e = exponential<kLogits>(below, how.rule.gain);
      const VU is_peak = hn::VecFromMask(du, hn::Eq(bits_of(below), hn::Zero(du)));
      ties = hn::Sub(ties, is_peak);
      hn::Store(e, df, to);
      return hn::AndNot(from_bits(is_peak), e);
    };
    const auto add = [&](int64_t i, auto count, V& rest_a, V& rest_b, V& depth_a, V& depth_b)
                         MORTAR_INLINED {
                           V a;
                           V b;
                           V u;
                           from.prefetch_anyway(i);
                           from.load(i, count, a, b);
                           a = below_peak<kLogits>(a, factor, peak, u);
                           b = below_peak<kLogits>(b, factor, peak, u);
                           fill_past<kOrder>(count, 0, a, b);
                           depth_a = fused(a, splat(kShrink), depth_a);
                           depth_b = fused(b, splat(kShrink), depth_b);
                           fill_past<kOrder>(count, INFINITY, a, b);
                           float* to = kept + (i & kept_columns);
                           rest_a = hn::Add(rest_a, term(a, to));
                           rest_b = hn::Add(rest_b, term(b, to + lanes()));
                         };
    // Powers of two, which change no bit of a sum that goes on from block to block.
    double rest = sums[row].rest / kUndoHeadroom;
    double depth = sums[row].depth * kShrink;
    constexpr bool kUnrolls = kLogits == Logits::plain || (!std::is_same_v<T, Mixed> && !kDepth);
    sum_along<kOrder, kDepth, kUnrolls>(extent.columns, rest, depth, add);
    sums[row] = {sums[row].ties + hn::GetLane(hn::SumOfLanes(du, ties)), rest * kUndoHeadroom,
                 depth / kShrink};
  }
}

void sum(const Tile& x, Extent extent, const Exponentials& how, bool wants_depth,
         const float* peaks, ExpSums* sums) {
  with_common_type(x.dtype, {how.out}, [&]<class T>(T) MORTAR_INLINED {
    const Logits kind = kind_of(how.rule);
    auto* loop =
        wants_depth ? sum_rows<T, Logits::scaled, true> : sum_rows<T, Logits::scaled, false>;
    if (kind == Logits::plain)
      loop = wants_depth ? sum_rows<T, kPlainFor<T>, true> : sum_rows<T, kPlainFor<T>, false>;
    if (kind == Logits::capped) loop = sum_rows<T, Logits::capped, true>;
    loop(x, extent, how, peaks, sums);
  });
}

// The probabilities whose e `sum` has left.
template <class T>
HWY_NOINLINE void write_kept_rows(const Tile kept, const Tile out, Extent extent,
                                  const ExpTerms* terms) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> to(out, row);
    const float* e = kept.row<float>(row);
    const float weight = terms[row].weight * kUndoHeadroom;
    const auto step = [&](int64_t i, auto count) MORTAR_INLINED {
      to.store(i, count, hn::Mul(hn::Load(df, e + i), splat(weight)),
               hn::Mul(hn::Load(df, e + i + lanes()), splat(weight)));
    };
    along_lines_unrolled(extent.columns, out.streams, step, to);
  }
}

template <class T, ExpResult kResult, Logits kLogits = Logits::scaled>
HWY_NOINLINE void write_rows(const Tile x, const Tile out, Extent extent, const Exponentials how,
                             const ExpTerms* terms) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> from(x, row);
    const Line<T> to(out, row);
    const ExpTerms own = terms[row];
    const float weight = own.weight * kUndoHeadroom;
    const auto value = [&](V logit) MORTAR_INLINED {
      V u;
      const V depth = below_peak<kLogits>(logit, how.rule.factor, own.peak, u);
      if constexpr (kResult == ExpResult::logarithm)
        return fused(depth, splat(-how.rule.gain), splat(-own.level));
      const V e = exponential<kLogits>(depth, how.rule.gain);
      if constexpr (kResult == ExpResult::probability) return hn::Mul(e, splat(weight));
      const V dz = hn::Mul(fused(e, splat(weight), splat(-own.level)), splat(own.outer));
      return kLogits == Logits::capped ? hn::Mul(dz, fused(u, hn::Neg(u), splat(1))) : dz;
    };
    const auto step = [&](int64_t i, auto count) MORTAR_INLINED {
      V a;
      V b;
      from.load(i, count, a, b);
      to.store(i, count, value(a), value(b));
    };
    if constexpr (kLogits == Logits::plain) {
      along_lines_unrolled(extent.columns, out.streams, step, to, from);
    } else {
      along_lines(extent.columns, out.streams, step, to, from);
    }
  }
}

void write(const Tile& x, const Tile& out, Extent extent, const Exponentials& how, ExpResult result,
           const ExpTerms* terms) {
  with_common_type(x.dtype, {out.dtype}, [&]<class T>(T) MORTAR_INLINED {
    if (how.kept.data != nullptr) return write_kept_rows<T>(how.kept, out, extent, terms);
    const Logits kind = kind_of(how.rule);
    auto* loop = write_rows<T, ExpResult::gradient>;
    if (kind == Logits::plain) loop = write_rows<T, ExpResult::gradient, kPlainFor<T>>;
    if (kind == Logits::capped) loop = write_rows<T, ExpResult::gradient, Logits::capped>;
    if (result == ExpResult::probability) loop = write_rows<T, ExpResult::probability>;
    if (result == ExpResult::logarithm) loop = write_rows<T, ExpResult::logarithm>;
    loop(x, out, extent, how, terms);
  });
}

// ---- Softmax's gradient

template <class T, bool kWeighs>
HWY_NOINLINE void dot_rows(const Tile dy, const Tile y, Extent extent, double* sums) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> given(dy, row);
    const Line<T> weights(y, row);
    const auto add = [&](int64_t i, auto count, V& sum_a, V& sum_b, V&, V&) MORTAR_INLINED {
      V a;
      V b;
      V weight_a = splat(1);
      V weight_b = weight_a;
      given.prefetch_anyway(i);
      given.load(i, count, a, b);
      if (kWeighs) weights.load(i, count, weight_a, weight_b);
      sum_a = fused(a, weight_a, sum_a);
      sum_b = fused(b, weight_b, sum_b);
    };
    double unused = 0;
    constexpr bool kUnrolls = !std::is_same_v<T, Mixed>;
    sum_along<Line<T>::kOrder, false, kUnrolls>(extent.columns, sums[row], unused, add);
  }
}

void dot(const Tile& dy, const Tile& y, Extent extent, double* sums) {
  with_common_type(dy.dtype, {y.dtype}, [&]<class T>(T) MORTAR_INLINED {
    (y.data != nullptr ? dot_rows<T, true> : dot_rows<T, false>)(dy, y, extent, sums);
  });
}

template <class T, bool kLog>
HWY_NOINLINE void gradient_rows(const Tile dy, const Tile y, const Tile dx, Extent extent,
                                float scale, const float* sums) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> given(dy, row);
    const Line<T> results(y, row);
    const Line<T> to(dx, row);
    const float sum = sums[row];
    const auto value = [&](V dy_part, V y_part) MORTAR_INLINED {
      if constexpr (!kLog)
        return hn::Mul(hn::Mul(hn::Sub(dy_part, splat(sum)), splat(scale)), y_part);
      // The limit keeps a y that is no probability's logarithm within the exp's range.
      const V p = Decay<0>::of(at_least(hn::Neg(y_part), -Decay<0>::kEnd));
      return hn::Mul(fused(p, splat(-sum), dy_part), splat(scale));
    };
    const auto step = [&](int64_t i, auto count) MORTAR_INLINED {
      V a;
      V b;
      V y_a;
      V y_b;
      given.load(i, count, a, b);
      results.load(i, count, y_a, y_b);
      to.store(i, count, value(a, y_a), value(b, y_b));
    };
    along_lines_unrolled(extent.columns, dx.streams, step, to, given, results);
  }
}

void gradient(const Tile& dy, const Tile& y, const Tile& dx, Extent extent, float scale, bool log,
              const float* sums) {
  with_common_type(dy.dtype, {y.dtype, dx.dtype}, [&]<class T>(T) MORTAR_INLINED {
    (log ? gradient_rows<T, true> : gradient_rows<T, false>)(dy, y, dx, extent, scale, sums);
  });
}

}  // namespace

extern const SoftmaxKernels kSoftmaxKernels = {peaks, capped, sum, write, dot, gradient};

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
