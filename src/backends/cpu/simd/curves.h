// The activation functions. Each has value(range, x), and value(range, x, slope), which may round
// differently. They are accurate to a few ulp of their own value, down to the subnormals.
#pragma once

#include "backends/cpu/simd/exp.h"
#include "backends/cpu/simd/lines.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// Nearly all inputs are moderate. Those need no guard against overflow, and keep their bits
// without.
using Moderate = std::true_type;
using AnySize = std::false_type;

// Calls body(Moderate{}) or body(AnySize{}), for a unit of inputs.
template <class Curve, class Body>
HWY_INLINE void with_range(const Curve& f, V a, V b, const Body& body) {
  if constexpr (kTunes && requires { f.moderate(); }) {
    // As integers, which leaves the multipliers free and puts a NaN above every bound.
    const hn::RebindToSigned<DF> di;
    const auto size = hn::Max(hn::BitCast(di, hn::Abs(a)), hn::BitCast(di, hn::Abs(b)));
    if (hn::AllTrue(di, hn::Lt(size, hn::BitCast(di, splat(f.moderate()))))) [[likely]]
      return body(Moderate{});
  }
  body(AnySize{});
}

template <class Range>
HWY_INLINE V clamped(Range, V x, float least, float most) {
  return Range::value ? x : at_least(at_most(x, most), least);
}

// sigmoid(t), as tail / denominator. The tail is 1 until e^-t nears overflow, and then takes over.
struct Logistic {
  using Exp = Decay<0>;
  static constexpr float kLargestPower = 100;
  static constexpr float kModerate = 69;
  // The range of t. At its lower end the tail is exactly 0.
  static constexpr auto kLeast = static_cast<float>(-(kLargestPower + 127) * core::kLn2);
  static constexpr float kMost = Exp::kEnd;

  // `odds` is e^-t * tail. t may come as high + low.
  template <class Range, class... Low>
  static HWY_INLINE V denominator(Range, V& tail, V& odds, V t, Low... low) {
    const V exponent = Exp::exponent(t);
    const V excess = Exp::excess(exponent, t, low...);
    const V held = Range::value ? exponent : at_most(exponent, Exp::kBase + kLargestPower);
    const V power = Exp::power(held);
    tail =
        Range::value ? splat(1) : Exp::power(hn::Add(hn::Sub(held, exponent), splat(Exp::kBase)));
    odds = fused(excess, power, power);
    return fused(excess, power, hn::Add(power, splat(1)));
  }
};

struct Sigmoid {
  HWY_INLINE Sigmoid(const core::ActivationRule&, DType) {}

  static float moderate() { return Logistic::kModerate; }

  // Also sets x * t'(x), which stays finite.
  static HWY_INLINE V denominator(auto range, V x, V& tail, V& odds, V& rise) {
    rise = clamped(range, x, Logistic::kLeast, Logistic::kMost);
    return Logistic::denominator(range, tail, odds, rise);
  }

  static HWY_INLINE V value(auto range, V x) {
    V unused;
    return value(range, x, unused);
  }

  static HWY_INLINE V value(auto range, V x, V& slope) {
    V tail;
    V odds;
    V rise;
    const V share = hn::Div(splat(1), denominator(range, x, tail, odds, rise));
    slope = hn::Mul(hn::Mul(hn::Mul(odds, share), share), tail);
    return hn::Mul(share, tail);
  }
};

// sigmoid(alpha * x), for SelfGated.
struct ScaledSigmoid {
  HWY_INLINE ScaledSigmoid(const core::ActivationRule& rule, DType)
      : alpha(rule.alpha), least(Logistic::kLeast / alpha), most(Logistic::kMost / alpha) {}

  float moderate() const { return Logistic::kModerate / alpha; }

  HWY_INLINE V denominator(auto range, V x, V& tail, V& odds, V& rise) const {
    x = clamped(range, x, least, most);
    rise = hn::Mul(x, splat(alpha));
    return Logistic::denominator(range, tail, odds, rise, fused_minus(x, splat(alpha), rise));
  }

  float alpha;
  float least;
  float most;
};

// sigmoid(x * (linear + cubic * x^2)), for SelfGated.
struct CubicSigmoid {
  HWY_INLINE CubicSigmoid(const core::ActivationRule&, DType) {}

  static float moderate() { return 9; }  // where t is 66

  static HWY_INLINE V denominator(auto range, V x, V& tail, V& odds, V& rise) {
    const V linear = splat(core::kGeluLinearHigh);
    const V cubic = splat(core::kGeluCubicHigh);
    x = clamped(range, x, core::kGeluLeast, core::kGeluMost);
    const V square = hn::Mul(x, x);
    const V high = fused(square, cubic, linear);
    const V left_out = fused(square, splat(core::kGeluCubicLow), splat(core::kGeluLinearLow));
    const V low = hn::Add(fused(square, cubic, hn::Sub(linear, high)),
                          fused(fused_minus(x, x, square), cubic, left_out));
    const V t = hn::Mul(x, high);
    rise = hn::Mul(x, fused(square, splat(3 * core::kGeluCubicHigh),
                            splat(static_cast<float>(core::kGeluLinear))));
    return Logistic::denominator(range, tail, odds, t, fused(x, low, fused_minus(x, high, t)));
  }
};

// x * sigmoid(t(x))
template <class Share>
struct SelfGated {
  HWY_INLINE SelfGated(const core::ActivationRule& rule, DType dtype) : of(rule, dtype) {}

  float moderate() const { return of.moderate(); }

  HWY_INLINE V value(auto range, V x) const {
    V tail;
    V odds;
    V rise;
    const V denominator = of.denominator(range, x, tail, odds, rise);
    return hn::Mul(hn::Div(x, denominator), tail);
  }

  HWY_INLINE V value(auto range, V x, V& slope) const {
    V tail;
    V odds;
    V rise;
    const V share = hn::Div(splat(1), of.denominator(range, x, tail, odds, rise));
    slope = hn::Mul(fused(hn::Mul(rise, hn::Mul(odds, share)), share, share), tail);
    return hn::Mul(hn::Mul(x, share), tail);
  }

  Share of;
};

using Silu = SelfGated<Sigmoid>;
using Swish = SelfGated<ScaledSigmoid>;
using GeluTanh = SelfGated<CubicSigmoid>;

// As a host computes it in T, whose dtype this is. It has no gradient of its own.
template <class T>
struct StepwiseSwish {
  HWY_INLINE StepwiseSwish(const core::ActivationRule& rule, DType of_x)
      : alpha(rule.alpha), dtype(of_x) {}

  float moderate() const { return (Logistic::kModerate - 1) / alpha; }  // rounding may raise t

  HWY_INLINE V value(auto range, V x) const {
    return hn::Mul(
        x, rounded<T>(dtype, Sigmoid::value(range, rounded<T>(dtype, hn::Mul(x, splat(alpha))))));
  }

  float alpha;
  DType dtype;
};

// max(x, 0) - a * Phi(-a), where a = |x|.
struct Gelu {
  HWY_INLINE Gelu(const core::ActivationRule&, DType) {}

  static HWY_INLINE V value(AnySize, V x) {
    const V a = size_of(x);
    const V u = hn::Div(a, hn::Add(a, splat(2)));
    return from_tail(x, times_bell(a, hn::Mul(u, shape_at(u))));
  }

  static HWY_INLINE V value(AnySize, V x, V& slope) {
    const V a = size_of(x);
    const V inverse = hn::Div(splat(1), hn::Add(a, splat(2)));
    const V ratio = hn::Mul(inverse, shape_at(hn::Mul(a, inverse)));
    const V bell = times_bell(a, splat(1));
    const V on_the_left =
        hn::Mul(hn::Mul(fused(a, splat(-core::kNormalPeak), ratio), bell), splat(kUndoHeadroom));
    slope = hn::IfThenElse(hn::Gt(x, splat(0)), hn::Sub(splat(1), on_the_left), on_the_left);
    return from_tail(x, hn::Mul(hn::Mul(a, ratio), bell));
  }

 private:
  static HWY_INLINE V size_of(V x) { return at_most(hn::Abs(x), core::kTailEnd); }

  static HWY_INLINE V shape_at(V u) {
    return fused(polynomial(hn::Sub(u, splat(core::kTailCentre)), MORTAR_TAIL_POLYNOMIAL), u,
                 splat(1));
  }

  // factor * e^(-a^2 / 2), with the headroom.
  static HWY_INLINE V times_bell(V a, V factor) {
    const V half = hn::Mul(a, splat(0.5F));
    const V t = hn::Mul(half, a);
    const V exponent = DeepDecay::exponent(t);
    const V excess = DeepDecay::excess(exponent, t, fused_minus(half, a, t));
    return hn::Mul(fused(factor, excess, factor), DeepDecay::power(exponent));
  }

  // The product with 0 makes -infinity a NaN, as x * Phi(x) does.
  static HWY_INLINE V from_tail(V x, V tail) {
    return fused(tail, splat(-kUndoHeadroom),
                 hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, splat(0)), x));
  }
};

struct Relu {
  HWY_INLINE Relu(const core::ActivationRule& rule, DType)
      : squares(rule.kind == Activation::relu2) {}

  HWY_INLINE V value(AnySize, V x) const {
    x = at_least(x, 0);
    return squares ? hn::Mul(x, x) : x;
  }

  HWY_INLINE V value(AnySize, V x, V& slope) const {
    const V positive = at_least(x, 0);
    slope = squares ? hn::Add(positive, positive)
                    : hn::IfThenElse(hn::Gt(x, splat(0)), splat(1), positive);
    return value({}, x);
  }

  bool squares;
};

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
