// Numbers of about 46 bits, as high + low, without f64 and without a fused multiply-add. They come
// in fours, and a single one is four of the same. The high part is always what f32 alone would make of
// infinities and NaNs.
struct Wide {
  vec4 high;
  vec4 low;
};

Wide wide(vec4 x) { return Wide(x, vec4(0)); }
Wide wide(float high, float low) { return Wide(vec4(high), vec4(low)); }
Wide negated(Wide a) { return Wide(-a.high, -a.low); }

Wide exact_sum(vec4 a, vec4 b) {
  vec4 sum = a + b;
  vec4 from_b = sum - a;
  return Wide(sum, (a - (sum - from_b)) + (b - from_b));
}

// Halves of 12 bits multiply exactly.
Wide exact_product(vec4 a, vec4 b) {
  vec4 a_top = uintBitsToFloat(floatBitsToUint(a) & 0xFFFFF000u);
  vec4 b_top = uintBitsToFloat(floatBitsToUint(b) & 0xFFFFF000u);
  vec4 a_rest = a - a_top;
  vec4 b_rest = b - b_top;
  vec4 product = a * b;
  return Wide(product, (((a_top * b_top - product) + a_top * b_rest) + a_rest * b_top) + a_rest * b_rest);
}

// Afterwards the high part is the nearest f32.
Wide tidied(Wide a) {
  bvec4 finite = is_finite(a.high);
  Wide sum = exact_sum(a.high, a.low);
  return Wide(mix(a.high, sum.high, finite), mix(vec4(0), sum.low, finite));
}

// A running sum, to be tidied at its end.
Wide accumulated(Wide a, Wide b) {
  Wide sum = exact_sum(a.high, b.high);
  return Wide(sum.high, (a.low + b.low) + sum.low);
}

Wide plus(Wide a, Wide b) { return tidied(accumulated(a, b)); }

Wide times(Wide a, Wide b) {
  Wide product = exact_product(a.high, b.high);
  return tidied(Wide(product.high, product.low + (a.high * b.low + a.low * b.high)));
}

// A driver's root is good to a few ulp, and one Newton step squares that.
Wide inverse_root(Wide a) {
  vec4 guess = inversesqrt(a.high);
  Wide miss = plus(wide(1, 0), negated(times(a, exact_product(guess, guess))));
  return exact_sum(guess, 0.5 * guess * miss.high);
}

Wide reciprocal(Wide a) {
  Wide root = inverse_root(a);
  return times(root, root);
}

// An f32 that rounds to `dtype` as the wide number does: one that is not exact gets an odd last bit.
vec4 ready_to_round(uint dtype, Wide a) {
  uvec4 bits = floatBitsToUint(a.high);
  uvec4 odd = bits - ((bits ^ floatBitsToUint(a.low)) >> 31) | 1u;
  return dtype == kF32 ? a.high : mix(uintBitsToFloat(odd), a.high, equal(a.low, vec4(0)));
}

// ---- Exponents

ivec4 exponent_of(vec4 x) { return ivec4(magnitude_bits(x) >> 23) - 127; }
int exponent_of(float x) { return exponent_of(vec4(x)).x; }

vec4 power_of_two(ivec4 n) { return intBitsToFloat(clamp(n, -126, 127) + 127 << 23); }

// In two steps, since 2^n may itself be out of range.
vec4 scaled(vec4 x, ivec4 n) { return x * power_of_two(n >> 1) * power_of_two(n - (n >> 1)); }
Wide scaled(Wide a, int n) { return Wide(scaled(a.high, ivec4(n)), scaled(a.low, ivec4(n))); }

// A driver's division may be 2.5 ulp off, and is undefined for a large divisor. The high part of this
// one is correctly rounded but for about one case in a million. b is finite and not 0.
Wide quotient(vec4 a, vec4 b) {
  vec4 top = scaled(a, -exponent_of(a));
  vec4 bottom = scaled(b, -exponent_of(b));
  vec4 guess = top / bottom;
  Wide back = exact_product(guess, bottom);
  Wide result = tidied(Wide(guess, ((top - back.high) - back.low) / bottom));
  ivec4 exponent = exponent_of(a) - exponent_of(b);
  return Wide(scaled(result.high, exponent), scaled(result.low, exponent));
}

float divided(float a, float b) { return quotient(vec4(a), vec4(b)).high.x; }
