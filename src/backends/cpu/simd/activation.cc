// y = min(f(min(x, x_limit)), activation_limit) * (clamp(up) + up_offset), and its gradients, in
// f32 and rounded once on store. The named roundings also round the first factor, or both.
// Each reads its inputs once, and writes once.
#include "backends/cpu/activation.h"

#include "backends/cpu/simd/curves.h"
#include "backends/cpu/simd/lines.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

namespace {

// The storage types of x, of up and of the result, each shared by its gradient. A plain call has
// all its operands, each in a tile of its own, and no limits.
template <class OfX, class OfUp = OfX, class OfY = OfX, bool kIsPlain = false>
struct Types {
  static constexpr bool kPlain = kIsPlain;
  using X = OfX;
  using Up = OfUp;
  using Y = OfY;
  static constexpr bool kAlike = std::is_same_v<X, Up> && std::is_same_v<X, Y>;
  static constexpr Order kOrder = kAlike ? kCheapOrder<X> : Order::natural;
};

// One row of a TilePair.
template <class T>
class LinePair {
 public:
  HWY_INLINE LinePair(const TilePair& pair, int64_t row)
      : zipped_(!T::kPlain && pair.zipped),
        swapped_(zipped_ && pair.second.data < pair.first.data),
        first_(swapped_ ? pair.second : pair.first, row),
        second_(pair.second, row) {}

  // Leaves the second's vectors as they are if it is absent.
  HWY_INLINE void load(int64_t i, AnyUnit count, V& a, V& b, V& second_a, V& second_b) const {
    if (!zipped_) {
      first_.load(i, count, a, b);
      if (T::kPlain || second_) second_.load(i, count, second_a, second_b);
      return;
    }
    first_.template load<Order::even_odd>(2 * i, half(count, 0), a, second_a);
    first_.template load<Order::even_odd>(2 * i + unit(), half(count, 1), b, second_b);
    if constexpr (T::kOrder == Order::even_odd) {
      deal_even_odd(df, a, b);
      deal_even_odd(df, second_a, second_b);
    }
    unswap(a, b, second_a, second_b);
  }

  HWY_INLINE void store(int64_t i, AnyUnit count, V a, V b, V second_a, V second_b) const {
    if (!zipped_) {
      if (T::kPlain || first_) first_.store(i, count, a, b);
      if (T::kPlain || second_) second_.store(i, cached(count), second_a, second_b);
      return;
    }
    unswap(a, b, second_a, second_b);
    if constexpr (T::kOrder == Order::even_odd) {
      gather_even_odd(a, b);
      gather_even_odd(second_a, second_b);
    }
    first_.template store<Order::even_odd>(2 * i, half(count, 0), a, second_a);
    first_.template store<Order::even_odd>(2 * i + unit(), half(count, 1), b, second_b);
  }

  HWY_INLINE bool prefetches() const { return first_.prefetches() || second_.prefetches(); }

  template <bool kToWrite>
  HWY_INLINE void prefetch(int64_t i) const {
    first_.template prefetch<kToWrite>(zipped_ ? 2 * i : i);
    zipped_ ? first_.template prefetch<kToWrite>(2 * i + unit())
            : second_.template prefetch<kToWrite>(i);
  }

 private:
  // A unit of each takes two units of a zipped row.
  static HWY_INLINE AnyUnit half(AnyUnit count, int64_t which) {
    return {std::max<int64_t>(2 * count.left - which * unit(), 0), false};
  }

  HWY_INLINE void unswap(V& a, V& b, V& second_a, V& second_b) const {
    if (!swapped_) return;
    trade(a, second_a);
    trade(b, second_b);
  }

  bool zipped_;
  bool swapped_;
  Line<typename T::X, T::kOrder> first_;
  Line<typename T::Up, T::kOrder> second_;
};

class Limits {
 public:
  // Nothing reaches a limit of NaN, not even an infinity. Adding -0 changes nothing.
  HWY_INLINE explicit Limits(const core::ActivationRule& rule)
      : apply(rule.has_limits_or_offset()),
        x(or_nan(rule.x_limit)),
        activation(or_nan(rule.activation_limit)),
        up(or_nan(rule.up_limit)),
        offset_(rule.up_offset != 0 ? rule.up_offset : -0.0F) {}

  HWY_INLINE V factor(V value) const {
    return hn::Add(at_least(at_most(value, up), -up), splat(offset_));
  }

  const bool apply;
  const float x;
  const float activation;
  const float up;

 private:
  static float or_nan(float limit) { return limit < INFINITY ? limit : NAN; }

  float offset_;
};

template <class Curve, class T>
HWY_NOINLINE void activate_rows(const TilePair in, const Tile out, Extent extent,
                                const core::ActivationRule rule) {
  const Curve f(rule, in.first.dtype);
  const Limits limits(T::kPlain ? core::ActivationRule{} : rule);
  const bool has_up = T::kPlain || in.second.data != nullptr;
  const auto round = [&](V v) MORTAR_INLINED { return rounded<typename T::X>(in.first.dtype, v); };
  for (int64_t row = 0; row < extent.rows; ++row) {
    const LinePair<T> from(in, row);
    const Line<typename T::Y, T::kOrder> to(out, row);
    const auto step = [&](int64_t i, AnyUnit count) MORTAR_INLINED {
      V a;
      V b;
      V up_a = splat(1);
      V up_b = up_a;
      const auto both = [](V& first, V& second, const auto& step) MORTAR_INLINED {
        first = step(first);
        second = step(second);
      };
      from.load(i, count, a, b, up_a, up_b);
      if (limits.apply) both(a, b, [&](V x) MORTAR_INLINED { return at_most(x, limits.x); });
      with_range(f, a, b, [&](auto range) MORTAR_INLINED {
        both(a, b, [&](V x) MORTAR_INLINED { return f.value(range, x); });
      });
      if (limits.apply) {
        both(a, b, [&](V x) MORTAR_INLINED { return at_most(x, limits.activation); });
        both(up_a, up_b, [&](V up) MORTAR_INLINED { return limits.factor(up); });
      }
      if (rule.rounding != Rounding::once) {
        both(a, b, round);
        if (rule.rounding == Rounding::each_step) both(up_a, up_b, round);
      }
      to.store(i, count, has_up ? hn::Mul(a, up_a) : a, has_up ? hn::Mul(b, up_b) : b);
    };
    along_lines(extent.columns, out.streams, step, to, from);
  }
}

template <class Curve, class T>
HWY_NOINLINE void gradient_rows(const Tile dy, const TilePair in, const TilePair out, Extent extent,
                                const core::ActivationRule rule) {
  const Curve f(rule, in.first.dtype);
  const Limits limits(T::kPlain ? core::ActivationRule{} : rule);
  // x and up become their gradients.
  const auto differentiate = [&](V given, V value, V slope, V& x, V& up) MORTAR_INLINED {
    if (!limits.apply) {
      x = hn::Mul(hn::Mul(given, up), slope);
      up = hn::Mul(given, value);
      return;
    }
    const auto is_flat =
        hn::Or(hn::Ge(x, splat(limits.x)), hn::Ge(value, splat(limits.activation)));
    x = hn::IfThenZeroElse(is_flat, hn::Mul(hn::Mul(given, limits.factor(up)), slope));
    up = hn::IfThenZeroElse(hn::Ge(hn::Abs(up), splat(limits.up)),
                            hn::Mul(given, at_most(value, limits.activation)));
  };
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<typename T::Y, T::kOrder> given(dy, row);
    const LinePair<T> from(in, row);
    const LinePair<T> to(out, row);
    const auto step = [&](int64_t i, AnyUnit count) MORTAR_INLINED {
      V a;
      V b;
      V up_a = splat(1);
      V up_b = up_a;
      V dy_a;
      V dy_b;
      from.load(i, count, a, b, up_a, up_b);
      given.load(i, count, dy_a, dy_b);
      V value_a = limits.apply ? at_most(a, limits.x) : a;
      V value_b = limits.apply ? at_most(b, limits.x) : b;
      V slope_a;
      V slope_b;
      with_range(f, value_a, value_b, [&](auto range) MORTAR_INLINED {
        value_a = f.value(range, value_a, slope_a);
        value_b = f.value(range, value_b, slope_b);
      });
      differentiate(dy_a, value_a, slope_a, a, up_a);
      differentiate(dy_b, value_b, slope_b, b, up_b);
      to.store(i, count, a, b, up_a, up_b);
    };
    along_lines(extent.columns, out.first.streams, step, to, given, from);
  }
}

// Calls body(std::type_identity<Curve>{}).
template <class Body>
HWY_INLINE void with_curve(const core::ActivationRule& rule, const Body& body) {
  using std::type_identity;
  switch (rule.kind) {
    case Activation::silu:
      return rule.alpha == 1 ? body(type_identity<Silu>{}) : body(type_identity<Swish>{});
    case Activation::gelu: return body(type_identity<Gelu>{});
    case Activation::gelu_tanh: return body(type_identity<GeluTanh>{});
    case Activation::relu:
    case Activation::relu2: return body(type_identity<Relu>{});
    case Activation::sigmoid: return body(type_identity<Sigmoid>{});
  }
}

// Calls body(Types{}) and returns true for a plain silu(x) * up in one dtype, or with the f32 rows
// that a gated norm keeps between its two steps.
template <class Body>
HWY_INLINE bool with_plain_silu(const TilePair& in, DType y, const core::ActivationRule& rule,
                                const Body& body) {
  const DType x = in.first.dtype;
  const DType up = in.second.dtype;
  const bool has_types = up == x ? y == x || y == DType::f32 : up == DType::f32 && y == x;
  if (!kTunes || !has_types || in.zipped || rule.kind != Activation::silu || rule.alpha != 1 ||
      rule.has_limits_or_offset() || rule.rounding == Rounding::each_step) {
    return false;
  }
  with_float_type(x, [&]<class T>(T) MORTAR_INLINED {
    if constexpr (kTunes) {
      if (up != x) return body(Types<T, float, T, true>{});
      y != x ? body(Types<T, T, float, true>{}) : body(Types<T, T, T, true>{});
    }
  });
  return true;
}

void activate(const TilePair& in, const Tile& out, Extent extent,
              const core::ActivationRule& rule) {
  const auto plain = [&]<class T>(T) { activate_rows<Silu, T>(in, out, extent, rule); };
  if (with_plain_silu(in, out.dtype, rule, plain)) return;
  with_common_type(in.first.dtype, {in.second.dtype, out.dtype}, [&]<class T>(T) MORTAR_INLINED {
    if constexpr (!std::is_same_v<T, float>) {
      if (rule.kind == Activation::silu && rule.rounding == Rounding::each_step)
        return activate_rows<StepwiseSwish<T>, Types<T>>(in, out, extent, rule);
    }
    with_curve(rule, [&]<class Curve>(std::type_identity<Curve>)
                         MORTAR_INLINED { activate_rows<Curve, Types<T>>(in, out, extent, rule); });
  });
}

void gradient(const Tile& dy, const TilePair& in, const TilePair& out, Extent extent,
              const core::ActivationRule& rule) {
  const auto plain = [&]<class T>(T) { gradient_rows<Silu, T>(dy, in, out, extent, rule); };
  const bool keeps_types = out.first.dtype == in.first.dtype && out.second.dtype == in.second.dtype;
  if (keeps_types && !out.zipped && with_plain_silu(in, dy.dtype, rule, plain)) return;
  with_common_type(dy.dtype, {in.first.dtype, in.second.dtype, out.first.dtype, out.second.dtype},
                   [&]<class T>(T) MORTAR_INLINED {
                     with_curve(rule, [&]<class Curve>(std::type_identity<Curve>) MORTAR_INLINED {
                       gradient_rows<Curve, Types<T>>(dy, in, out, extent, rule);
                     });
                   });
}

}  // namespace

extern const ActivationKernels kActivationKernels = {activate, gradient};

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
