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
