// y = min(f(min(x, x_limit)), activation_limit) * (clamp(up) + up_offset), in f32. The named
// roundings also round the first factor, or both, to x's type.
//
// Each f is accurate to a few ulp of its own value, down to the subnormals.
#pragma once

#include "backends/cuda/kernels/exp.cuh"
#include "backends/cuda/kernels/line.cuh"

namespace mortar::cuda {

// ---- The functions. A slope that is not used costs nothing.

struct Point {
  float value;
  float slope;
};

// sigmoid(t) = share * tail. The tail is 1 until e^-t nears overflow, and then takes over.
class Logistic {
 public:
  using Exp = Decay<0>;
  static constexpr float kLargestPower = 100;
  // The range of t. At its lower end the tail is exactly 0.
  static constexpr auto kLeast = static_cast<float>(-(kLargestPower + 127) * core::kLn2);
  static constexpr float kMost = Exp::kEnd;

  MORTAR_DEVICE explicit Logistic(const Exp& e) {
    const float held = fminf(e.exponent, Exp::kBase + kLargestPower);
    const float power = Exp::power_of(held);
    tail_ = __uint_as_float((__float_as_uint(held) - __float_as_uint(e.exponent) + 127) << 23);
    share_ = reciprocal(fmaf(e.excess, power, power + 1));
    opposite_ = fmaf(e.excess, power, power) * share_;
  }

  MORTAR_DEVICE Point alone() const { return {share_ * tail_, opposite_ * share_ * tail_}; }

  // `rise` is x * t'(x), kept finite.
  MORTAR_DEVICE Point times(float x, float rise) const {
    return {x * share_ * tail_, fmaf(rise * opposite_, share_, share_) * tail_};
  }

 private:
  float tail_;
  float share_;
  float opposite_;  // sigmoid(-t)
};

MORTAR_DEVICE Point sigmoid(float x) {
  return Logistic(Logistic::Exp(clamped(x, Logistic::kLeast, Logistic::kMost))).alone();
}

MORTAR_DEVICE Point silu(float x) {
  const float t = clamped(x, Logistic::kLeast, Logistic::kMost);
  return Logistic(Logistic::Exp(t)).times(x, t);
}

MORTAR_DEVICE Point swish(float x, float alpha) {
  const float unit = reciprocal(alpha);
  const float near = clamped(x, Logistic::kLeast * unit, Logistic::kMost * unit);
  const float t = near * alpha;
  return Logistic(Logistic::Exp({t, fmaf(near, alpha, -t)})).times(x, t);
}

// t = x * (linear + cubic * x^2), with each step's rounding error recovered.
MORTAR_DEVICE Point gelu_tanh(float x) {
  constexpr float kLinear = core::kGeluLinearHigh;
  constexpr float kCubic = core::kGeluCubicHigh;
  const float near = clamped(x, core::kGeluLeast, core::kGeluMost);
  const float square = near * near;
  const float high = fmaf(square, kCubic, kLinear);
  const float low = fmaf(square, kCubic, kLinear - high) +
                    fmaf(fmaf(near, near, -square), kCubic,
                         fmaf(square, core::kGeluCubicLow, core::kGeluLinearLow));
  const float t = near * high;
  return Logistic(Logistic::Exp({t, fmaf(near, low, fmaf(near, high, -t))}))
      .times(x, near * fmaf(square, 3 * kCubic, static_cast<float>(core::kGeluLinear)));
}

// max(x, 0) - a * Phi(-a), where a = |x|.
MORTAR_DEVICE Point gelu(float x) {
  const float a = at_most(fabsf(x), core::kTailEnd);
  const float u = quotient(a, a + 2);
  const float shape = fmaf(polynomial(u - core::kTailCentre, MORTAR_TAIL_POLYNOMIAL), u, 1);
  const float t = 0.5F * a * a;
  const DeepDecay bell({t, fmaf(0.5F * a, a, -t)});
  const float tail = fmaf(u * shape, bell.excess, u * shape) * bell.power();
  const float on_the_left =
      fmaf(a, -core::kNormalPeak, shape * reciprocal(a + 2)) * bell.value() * kUndoHeadroom;
  // The product with 0 makes -infinity a NaN, as x * Phi(x) does.
  return {fmaf(tail, -kUndoHeadroom, x < 0 ? x * 0 : x), x > 0 ? 1 - on_the_left : on_the_left};
}

MORTAR_DEVICE Point relu(float x, bool squared) {
  const float positive = at_least(x, 0);
  return squared ? Point{positive * positive, 2 * positive} : Point{positive, x > 0 ? 1 : positive};
}

// ---- Chunks

struct Points {
  Chunk values;
  Chunk slopes;
};

template <class Function>
MORTAR_DEVICE Points points_of(const Chunk& x, const Function& f) {
  Points points;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    const Point point = f(x[i]);
    points.values[i] = point.value;
    points.slopes[i] = point.slope;
  }
  return points;
}

MORTAR_DEVICE Points silu_at(bool has_alpha, float alpha, const Chunk& x) {
  if (has_alpha) return points_of(x, [&](float value) { return swish(value, alpha); });
  return points_of(x, [](float value) { return silu(value); });
}

MORTAR_DEVICE Points any_function_at(Activation kind, float alpha, const Chunk& x) {
  switch (kind) {
    case Activation::silu: return silu_at(alpha != 1, alpha, x);
    case Activation::gelu: return points_of(x, [](float value) { return gelu(value); });
    case Activation::gelu_tanh: return points_of(x, [](float value) { return gelu_tanh(value); });
    case Activation::sigmoid: return points_of(x, [](float value) { return sigmoid(value); });
    case Activation::relu:
    case Activation::relu2: break;
  }
  return points_of(x, [&](float value) { return relu(value, kind == Activation::relu2); });
}

MORTAR_NOINLINE Points any_points(Activation kind, float alpha, Chunk x) {
  return any_function_at(kind, alpha, x);
}

MORTAR_NOINLINE Chunk any_values(Activation kind, float alpha, Chunk x) {
  return any_function_at(kind, alpha, x).values;
}

// These call out of line in a kernel that serves every function. A gate has no alpha.
template <bool kIsGate = false>
MORTAR_DEVICE Points points_at(const core::ActivationRule& rule, Options o, const Chunk& x) {
  return o.never(kOtherFunction) ? silu_at(!kIsGate && o.has(kAlpha), rule.alpha, x)
                                 : any_points(rule.kind, rule.alpha, x);
}

template <bool kIsGate = false>
MORTAR_DEVICE Chunk values_at(const core::ActivationRule& rule, Options o, const Chunk& x) {
  return o.never(kOtherFunction) ? silu_at(!kIsGate && o.has(kAlpha), rule.alpha, x).values
                                 : any_values(rule.kind, rule.alpha, x);
}

MORTAR_DEVICE Chunk limited(Options o, const Chunk& x, float limit) {
  return o.has(kLimits) ? make_chunk([&](int i) { return at_most(x[i], limit); }) : x;
}

MORTAR_DEVICE Chunk factor_of(const core::ActivationRule& rule, Options o, const Chunk& up) {
  if (!o.has(kLimits)) return up;
  const float offset = rule.up_offset != 0 ? rule.up_offset : -0.0F;  // which changes no value
  return make_chunk([&](int i) { return clamped(up[i], -rule.up_limit, rule.up_limit) + offset; });
}

// x and up, or their gradients.
struct ChunkPair {
  Chunk x;
  Chunk up;
};

template <class T>
MORTAR_DEVICE Chunk activate(const core::ActivationRule& rule, Options o, DType x_dtype,
                             const ChunkPair& in) {
  const Chunk x = limited(o, in.x, rule.x_limit);
  Chunk a;
  if (o.has(kRoundsEachStep) && !o.has(kOtherFunction)) {
    const Chunk t = rounded<T>(x_dtype, x * all(rule.alpha));
    a = x * rounded<T>(x_dtype, o.never(kOtherFunction)
                                    ? make_chunk([&](int i) { return sigmoid(t[i]).value; })
                                    : any_values(Activation::sigmoid, 1, t));
  } else {
    a = values_at(rule, o, x);
  }
  a = limited(o, a, rule.activation_limit);
  if (o.has(kRoundsBeforeUp | kRoundsEachStep)) a = rounded<T>(x_dtype, a);
  if (!o.has(kUp)) return a;
  const Chunk v = factor_of(rule, o, in.up);
  return a * (o.has(kRoundsEachStep) ? rounded<T>(x_dtype, v) : v);
}

// One row of x and up. Alternate columns are all in `first`, and move 16 bytes at a time too.
template <class L>
struct LinePair {
  Line<L> first;
  Line<L> second;
  Packing packing;

  template <class T>
  MORTAR_DEVICE ChunkPair load(Options o, Span<L> span) const {
    if (!alternates(o)) {
      return {first.template load<T>(span), o.has(kUp) ? second.template load<T>(span) : all(1)};
    }
    const Chunk left = first.template load<T>({2 * span.column});
    const Chunk right = first.template load<T>({2 * span.column + kChunk});
    const auto every_other = [&](int from) {
      return make_chunk(
          [&](int i) { return (i < kChunk / 2 ? left : right)[2 * i % kChunk + from]; });
    };
    return in_order(o, {every_other(0), every_other(1)});
  }

  // Passes over an absent line.
  template <class T>
  MORTAR_DEVICE void store(Options o, Span<L> span, const ChunkPair& pair) const {
    if (!alternates(o)) {
      if (first) first.template store<T>(span, pair.x);
      if (second) second.template store<T>(span, pair.up);
      return;
    }
    const ChunkPair ordered = in_order(o, pair);
    const auto zipped = [&](int from) {
      return make_chunk([&](int i) { return (i % 2 == 0 ? ordered.x : ordered.up)[from + i / 2]; });
    };
    first.template store<T>({2 * span.column}, zipped(0));
    first.template store<T>({2 * span.column + kChunk}, zipped(kChunk / 2));
  }

 private:
  MORTAR_DEVICE bool alternates(Options o) const {
    return std::is_same_v<L, Aligned> && o.has(kAlternate) && packing != Packing::apart;
  }
  MORTAR_DEVICE ChunkPair in_order(Options o, const ChunkPair& pair) const {
    const bool swaps = o.has(kUpFirst) && packing == Packing::up_first;
    return {make_chunk([&](int i) { return swaps ? pair.up[i] : pair.x[i]; }),
            make_chunk([&](int i) { return swaps ? pair.x[i] : pair.up[i]; })};
  }
};

}  // namespace mortar::cuda
