// The activation functions, each to a few ulp of its own value:
//
//   sigmoid    s(x), where s(t) = 1 / (1 + e^-t), or e^t / (1 + e^t) for a negative t
//   silu       x * s(alpha * x)
//   gelu_tanh  x * s(x * (linear + cubic * x^2))
//   gelu       x * Phi(x), from the tail Phi(-|x|), in which nothing cancels
//
// They share one exponential and one division, which keeps a general pipeline small.
#include "exp.glsl"

// |t|, or for gelu x^2 / 2, from a = |x|.
WideChunk decay_rate(uint kind, float alpha, vec4 a) {
  const Wide kLinear = Wide(1.59576917, -4.53406803e-8), kCubic = Wide(0.0713548139, 2.3988324e-9);
  bool is_gelu = kind == MORTAR_ACTIVATION_GELU;
  if (kind == MORTAR_ACTIVATION_GELU_TANH) {
    WideChunk slope = accumulated(times(exact_product(a, a), chunk_of(kCubic)), chunk_of(kLinear));
    return times(slope, wide(a));
  }
  return is_gelu || alpha != 1 ? exact_product(a, is_gelu ? 0.5 * a : vec4(alpha)) : wide(a);
}

// Phi(-a) * e^(a^2 / 2) by the fit of core/exp.h, from w = 1 / (a + 2).
WideChunk normal_tail(WideChunk w) {
  WideChunk u = accumulated(wide(vec4(1)), WideChunk(-2 * w.high, -2 * w.low));
  vec4 v = (u.high - 0.625) + u.low;
  vec4 q = 0.183536857 + v * (0.169311881 + v * (-0.031344682 + v * -0.076415658));
  q = 0.269304663 + v * (-0.0265528355 + v * (-0.213878885 + v * (-0.0570843294 + v * q)));
  WideChunk fit = exact_sum(vec4(-0.652925372), v * (0.0517482571 + v * q));
  return times(w, accumulated(wide(vec4(1)), times(u, fit)));
}

vec4 curve_at(uint kind, float alpha, vec4 x) {
  bvec4 is_negative = lessThan(x, vec4(0));
  if (kind == MORTAR_ACTIVATION_RELU || kind == MORTAR_ACTIVATION_RELU2) {
    vec4 y = mix(mix(x, vec4(0), is_negative), x, is_nan(x));
    return kind == MORTAR_ACTIVATION_RELU ? y : y * y;
  }
  bool is_gelu = kind == MORTAR_ACTIVATION_GELU;
  vec4 factor = kind == MORTAR_ACTIVATION_SIGMOID ? vec4(1) : x;
  Decay decay = decay_of(decay_rate(kind, alpha, abs(x)));
  WideChunk divisor = is_gelu ? WideChunk(vec4(2), min(abs(x), 32.0))
                              : WideChunk(vec4(1), lowered(1 + decay.excess, decay));
  WideChunk share = ratio(vec4(1), divisor);
  if (is_gelu) share = normal_tail(share);
  vec4 left = share.high + (share.low + share.high * decay.excess);
  vec4 right = is_gelu ? 1 - lowered(left, decay) : share.high;
  return mix(factor * right, lowered(factor * left, decay), is_negative);
}
