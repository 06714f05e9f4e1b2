// Numbers of about 46 bits, as high + low, without f64 and without a fused multiply-add. The high
// part is always what f32 alone would make of infinities and NaNs.
#define WIDE Wide
#define FLOAT float
#define INT int
#define BOOL bool
#include "wide_arithmetic.glsl"

#define WIDE WideChunk
#define FLOAT vec4
#define INT ivec4
#define BOOL bvec4
#include "wide_arithmetic.glsl"

WideChunk chunk_of(Wide a) { return WideChunk(vec4(a.high), vec4(a.low)); }

float divided(float a, float b) { return quotient(a, b).high; }

// a * b + c with one rounding, which a driver's fma() need not give. The plain sum stands where the
// product is exact, or where its parts would be subnormal or not finite.
vec4 fused(vec4 a, vec4 b, vec4 c) {
  WideChunk product = exact_product(a, b);
  vec4 plain = product.high + c;
  vec4 better = plus(product, wide(c)).high;
  ivec4 least = min(min(exponent_of(a), exponent_of(b)), exponent_of(product.high));
  better = mix(better, plain, equal(magnitude_bits(product.low), uvec4(0)));
  return mix(plain, mix(plain, better, is_finite(better)), greaterThan(least, ivec4(-100)));
}

// A cheaper quotient, to 30 bits, for a divisor from 1 to 2^20, whose parts need not be tidy.
WideChunk ratio(vec4 a, WideChunk b) {
  vec4 inverse = 1 / (b.high + b.low);
  vec4 guess = top_half(a * inverse);
  vec4 b_top = top_half(b.high + b.low);
  vec4 b_rest = (b.high - b_top) + b.low;
  vec4 rest = ((a - guess * b_top) - guess * b_rest) * inverse;
  vec4 sum = guess + rest;
  return WideChunk(sum, (guess - sum) + rest);
}

// A driver's root is good to a few ulp, and one Newton step squares that.
Wide inverse_root(Wide a) {
  float guess = inversesqrt(a.high);
  Wide miss = plus(Wide(1, 0), negated(times(a, exact_product(guess, guess))));
  return exact_sum(guess, 0.5 * guess * miss.high);
}

Wide reciprocal(Wide a) {
  Wide root = inverse_root(a);
  return times(root, root);
}

// An f32 that rounds to `dtype` as the wide number does: one that is not exact gets an odd last
// bit. What f64 would lose does not count.
vec4 ready_to_round(uint dtype, WideChunk a) {
  uvec4 bits = floatBitsToUint(a.high);
  uvec4 odd = (bits - ((bits ^ floatBitsToUint(a.low)) >> 31)) | 1u;
  return dtype == MORTAR_F32
             ? a.high
             : mix(uintBitsToFloat(odd), a.high,
                   lessThan(exponent_of(a.low), max(exponent_of(a.high) - 53, -126)));
}
