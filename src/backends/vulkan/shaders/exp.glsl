// The exponential by the steps and constants of core/exp.h, and what is made of it. A driver's own
// may be off by 3 + 2|t| ulp.

// e^-t = (1 + excess) * power * deeper. A product that takes `deeper` last loses nothing to an
// early underflow.
struct Decay {
  vec4 excess;
  vec4 power;
  vec4 deeper;
};

// For t >= 0, to an ulp. It is wide, since the rounding of a t near 100 would cost 50 ulp.
Decay decay_of(WideChunk t) {
  const float kLog2E = 1.44269502, kLn2High = 0.693359375, kLn2Low = -0.000212194442;
  const float kEnd = 150;  // from here on it is 0
  bvec4 counts = lessThan(magnitude_bits(t.high), uvec4(floatBitsToUint(kEnd)));
  vec4 high = mix(vec4(0), t.high, counts);
  vec4 n = roundEven(high * kLog2E);
  vec4 r_high = n * kLn2High - high;  // exact
  vec4 r_low = n * kLn2Low - mix(vec4(0), t.low, counts);
  vec4 r = r_high + r_low;
  vec4 series =
      0.49999994 + r * (0.166665211 + r * (0.0416682698 + r * (0.00836867932 + r * 0.00138204067)));
  ivec4 held = min(ivec4(n), 100);
  return Decay(mix(r_high + (r_low + r * r * series), vec4(NAN), is_nan(t.high)),
               power_of_two(-held), mix(vec4(0), power_of_two(held - ivec4(n)), counts));
}

vec4 lowered(vec4 x, Decay decay) { return x * decay.power * decay.deeper; }

// factor * e^-t
vec4 decayed(WideChunk factor, Decay decay) {
  return lowered(factor.high + (factor.low + factor.high * decay.excess), decay);
}

WideChunk exactly(Decay decay) {
  WideChunk sum = exact_sum(vec4(1), decay.excess);
  return WideChunk(lowered(sum.high, decay), lowered(sum.low, decay));
}

vec4 tanh_of(vec4 x) {
  Decay decay = decay_of(wide(2 * abs(x)));
  vec4 less_one = (lowered(vec4(1), decay) - 1) + lowered(decay.excess, decay);
  vec4 size = ratio(-less_one, WideChunk(vec4(2), less_one)).high;
  return uintBitsToFloat(magnitude_bits(size) | (floatBitsToUint(x) & 0x80000000u));
}

// ln(1 + x) for x >= 0: one Newton step from the driver's logarithm, which is useless near 1.
Wide log1p_of(float x) {
  float guess = x < 1.0 / 512 ? x : log(1 + x);
  WideChunk back = times(chunk_of(exact_sum(1.0, x)), exactly(decay_of(wide(vec4(guess)))));
  return exact_sum(guess, (back.high.x - 1) + back.low.x);
}
