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
template <Order kOrder, bool kHasSecond, class Add>
HWY_INLINE void sum_along(int64_t columns, double& first, double& second, const Add& add) {
  constexpr int64_t kBlock = 4 * kMaxUnit;
  for (int64_t segment = 0; segment < columns; segment += kSumSegment) {
    WideSum sums[2];
    for (int64_t block = segment; block < std::min(segment + kSumSegment, columns);
         block += kBlock) {
      const int64_t end = std::min(block + kBlock, columns);
      for (int64_t lane = 0; lane < std::min(kMaxUnit, end - block); lane += unit()) {
        V a = splat(0);
        V b = a;
        V second_a = a;
        V second_b = a;
        int64_t i = block + lane;
        const int64_t last_whole = end - unit();
#pragma GCC unroll 1
        for (; i <= last_whole; i += kMaxUnit) add(i, Whole{}, a, b, second_a, second_b);
        if (i < end) add(i, Part{end - i}, a, b, second_a, second_b);
        sums[0].add<kOrder>(lane, a, b);
        if (kHasSecond) sums[1].add<kOrder>(lane, second_a, second_b);
      }
    }
    first += sums[0].total();
    if (kHasSecond) second += sums[1].total();
  }
}

template <class T>
HWY_NOINLINE void peaks_of_rows(const Tile x, Extent extent, float factor, float* peaks) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> from(x, row);
    V peak_a = splat(peaks[row]);
    V peak_b = peak_a;
    const auto raise = [&](int64_t i, auto count) MORTAR_INLINED {
      V a;
      V b;
      from.load(i, count, a, b);
      a = hn::Mul(a, splat(factor));
      b = hn::Mul(b, splat(factor));
      fill_past<Line<T>::kOrder>(count, -INFINITY, a, b);
      peak_a = hn::Max(peak_a, a);
      peak_b = hn::Max(peak_b, b);
    };
    int64_t i = 0;
    for (; i + unit() <= extent.columns; i += unit()) raise(i, Whole{});
    if (i < extent.columns) raise(i, Part{extent.columns - i});
    const float peak = hn::GetLane(hn::MaxOfLanes(df, hn::Max(peak_a, peak_b)));
    peaks[row] = peak == peak ? peak : NAN;  // a payload must not reach a store as bf16
  }
}

void peaks(const Tile& x, Extent extent, float factor, float* peaks) {
  with_common_type(x.dtype, {},
                   [&]<class T>(T) MORTAR_INLINED { peaks_of_rows<T>(x, extent, factor, peaks); });
}

float capped(float value) { return hn::GetLane(tanh(splat(value))); }

// Sets u, and gives peak - u.
template <bool kCapped>
HWY_INLINE V below_peak(V x, float factor, float peak, V& u) {
  u = kCapped ? tanh(hn::Mul(x, splat(factor))) : hn::Mul(x, splat(factor));
  return kCapped ? hn::Sub(splat(peak), u) : fused(x, splat(-factor), splat(peak));
}

template <class T, bool kCapped, bool kDepth>
HWY_NOINLINE void sum_rows(const Tile x, Extent extent, const Exponentials how, const float* peaks,
                           ExpSums* sums) {
  constexpr Order kOrder = Line<T>::kOrder;
  constexpr float kShrink = 0.125F;  // so that eight terms can't overflow
  const float factor = how.rule.factor;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> from(x, row);
    float* kept = how.kept.row<float>(row);
    const float peak = peaks[row] == -INFINITY ? 0 : peaks[row];
    int64_t ties = 0;
    const auto term = [&](V below, int64_t at) MORTAR_INLINED {
      const V e = DeepDecay::of(hn::Mul(below, splat(how.rule.gain)));
      const auto is_peak = hn::Eq(below, splat(0));
      ties += static_cast<int64_t>(hn::CountTrue(df, is_peak));
      if (kept != nullptr) hn::Store(e, df, kept + at);
      return hn::IfThenZeroElse(is_peak, e);
    };
    const auto add = [&](int64_t i, auto count, V& rest_a, V& rest_b, V& depth_a, V& depth_b)
                         MORTAR_INLINED {
                           V a;
                           V b;
                           V u;
                           from.template prefetch<false>(i);
                           from.load(i, count, a, b);
                           a = below_peak<kCapped>(a, factor, peak, u);
                           b = below_peak<kCapped>(b, factor, peak, u);
                           fill_past<kOrder>(count, 0, a, b);
                           depth_a = fused(a, splat(kShrink), depth_a);
                           depth_b = fused(b, splat(kShrink), depth_b);
                           fill_past<kOrder>(count, INFINITY, a, b);
                           rest_a = hn::Add(rest_a, term(a, i));
                           rest_b = hn::Add(rest_b, term(b, i + lanes()));
                         };
    // Powers of two, which change no bit of a sum that goes on from block to block.
    double rest = sums[row].rest / kUndoHeadroom;
    double depth = sums[row].depth * kShrink;
    sum_along<kOrder, kDepth>(extent.columns, rest, depth, add);
    sums[row] = {sums[row].ties + ties, rest * kUndoHeadroom, depth / kShrink};
  }
}

void sum(const Tile& x, Extent extent, const Exponentials& how, bool wants_depth,
         const float* peaks, ExpSums* sums) {
  with_common_type(x.dtype, {how.out}, [&]<class T>(T) MORTAR_INLINED {
    auto* uncapped = wants_depth ? sum_rows<T, false, true> : sum_rows<T, false, false>;
    (how.rule.softcap != 0 ? sum_rows<T, true, true> : uncapped)(x, extent, how, peaks, sums);
  });
}

enum class Form { kept, probability, logarithm, gradient, capped_gradient };

template <class T, Form kForm>
HWY_NOINLINE void write_rows(const Tile x, const Tile out, Extent extent, const Exponentials how,
                             const ExpTerms* terms) {
  constexpr bool kCapped = kForm == Form::capped_gradient;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> from(x, row);
    const Line<T> to(out, row);
    const float* kept = how.kept.row<float>(row);
    const ExpTerms own = terms[row];
    const float weight = own.weight * kUndoHeadroom;
    const auto value = [&](V logit, int64_t at) MORTAR_INLINED {
      if constexpr (kForm == Form::kept) return hn::Mul(hn::Load(df, kept + at), splat(weight));
      V u;
      const V depth = below_peak<kCapped>(logit, how.rule.factor, own.peak, u);
      if constexpr (kForm == Form::logarithm)
        return fused(depth, splat(-how.rule.gain), splat(-own.level));
      const V e = DeepDecay::of(hn::Mul(depth, splat(how.rule.gain)));
      if constexpr (kForm == Form::probability) return hn::Mul(e, splat(weight));
      const V dz = hn::Mul(fused(e, splat(weight), splat(-own.level)), splat(own.outer));
      return kCapped ? hn::Mul(dz, fused(u, hn::Neg(u), splat(1))) : dz;
    };
    const auto step = [&](int64_t i, AnyUnit count) MORTAR_INLINED {
      V a = splat(0);
      V b = a;
      if constexpr (kForm != Form::kept) from.load(i, count, a, b);
      to.store(i, count, value(a, i), value(b, i + lanes()));
    };
    along_lines(extent.columns, out.streams, step, to, from);
  }
}

void write(const Tile& x, const Tile& out, Extent extent, const Exponentials& how, ExpResult result,
           const ExpTerms* terms) {
  with_common_type(x.dtype, {out.dtype}, [&]<class T>(T) MORTAR_INLINED {
    auto* loop =
        how.kept.data != nullptr ? write_rows<T, Form::kept> : write_rows<T, Form::probability>;
    if (result == ExpResult::logarithm) loop = write_rows<T, Form::logarithm>;
    if (result == ExpResult::gradient)
      loop = how.rule.softcap != 0 ? write_rows<T, Form::capped_gradient>
                                   : write_rows<T, Form::gradient>;
    loop(x, out, extent, how, terms);
  });
}

// ---- Softmax's gradient

template <class T>
HWY_NOINLINE void dot_rows(const Tile dy, const Tile y, Extent extent, double* sums) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> given(dy, row);
    const Line<T> weights(y, row);
    const auto add = [&](int64_t i, auto count, V& sum_a, V& sum_b, V&, V&) MORTAR_INLINED {
      V a;
      V b;
      V weight_a = splat(1);
      V weight_b = weight_a;
      given.template prefetch<false>(i);
      given.load(i, count, a, b);
      if (weights) weights.load(i, count, weight_a, weight_b);
      sum_a = fused(a, weight_a, sum_a);
      sum_b = fused(b, weight_b, sum_b);
    };
    double unused = 0;
    sum_along<Line<T>::kOrder, false>(extent.columns, sums[row], unused, add);
  }
}

void dot(const Tile& dy, const Tile& y, Extent extent, double* sums) {
  with_common_type(dy.dtype, {y.dtype},
                   [&]<class T>(T) MORTAR_INLINED { dot_rows<T>(dy, y, extent, sums); });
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
      // No logarithm of a probability is positive. The limit keeps any other y within the exp's
      // range.
      const V p = Decay<0>::of(at_least(hn::Neg(y_part), -Decay<0>::kEnd));
      return hn::Mul(fused(p, splat(-sum), dy_part), splat(scale));
    };
    const auto step = [&](int64_t i, AnyUnit count) MORTAR_INLINED {
      V a;
      V b;
      V y_a;
      V y_b;
      given.load(i, count, a, b);
      results.load(i, count, y_a, y_b);
      to.store(i, count, value(a, y_a), value(b, y_b));
    };
    along_lines(extent.columns, dx.streams, step, to, given, results);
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
