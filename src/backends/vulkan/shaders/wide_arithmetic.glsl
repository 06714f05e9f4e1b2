// wide.glsl includes this once for single numbers, and once for chunks.
struct WIDE {
  FLOAT high;
  FLOAT low;
};

WIDE wide(FLOAT x) { return WIDE(x, FLOAT(0)); }
WIDE negated(WIDE a) { return WIDE(-a.high, -a.low); }

WIDE exact_sum(FLOAT a, FLOAT b) {
  FLOAT sum = a + b;
  FLOAT from_b = sum - a;
  return WIDE(sum, (a - (sum - from_b)) + (b - from_b));
}

// Halves of 12 bits multiply exactly.
FLOAT top_half(FLOAT x) { return uintBitsToFloat(floatBitsToUint(x) & 0xFFFFF000u); }

WIDE exact_product(FLOAT a, FLOAT b) {
  FLOAT a_top = top_half(a);
  FLOAT b_top = top_half(b);
  FLOAT a_rest = a - a_top;
  FLOAT b_rest = b - b_top;
  FLOAT product = a * b;
  return WIDE(product,
              (((a_top * b_top - product) + a_top * b_rest) + a_rest * b_top) + a_rest * b_rest);
}

// Afterwards the high part is the nearest f32.
WIDE tidied(WIDE a) {
  BOOL finite = is_finite(a.high);
  WIDE sum = exact_sum(a.high, a.low);
  return WIDE(mix(a.high, sum.high, finite), mix(FLOAT(0), sum.low, finite));
}

// A running sum, to be tidied at its end.
WIDE accumulated(WIDE a, WIDE b) {
  WIDE sum = exact_sum(a.high, b.high);
  return WIDE(sum.high, (a.low + b.low) + sum.low);
}

WIDE plus(WIDE a, WIDE b) { return tidied(accumulated(a, b)); }

WIDE times(WIDE a, WIDE b) {
  WIDE product = exact_product(a.high, b.high);
  return tidied(WIDE(product.high, product.low + (a.high * b.low + a.low * b.high)));
}

// ---- Exponents

INT exponent_of(FLOAT x) { return INT(magnitude_bits(x) >> 23) - 127; }

FLOAT power_of_two(INT n) { return intBitsToFloat((clamp(n, -126, 127) + 127) << 23); }

// In two steps, since 2^n may itself be out of range.
FLOAT scaled(FLOAT x, INT n) { return x * power_of_two(n >> 1) * power_of_two(n - (n >> 1)); }
WIDE scaled(WIDE a, int n) { return WIDE(scaled(a.high, INT(n)), scaled(a.low, INT(n))); }

// A driver's division may be 2.5 ulp off, and is undefined for a large divisor. The high part of
// this one is correctly rounded but for about one case in a million. b is finite and not 0.
WIDE quotient(FLOAT a, FLOAT b) {
  FLOAT top = scaled(a, -exponent_of(a));
  FLOAT bottom = scaled(b, -exponent_of(b));
  FLOAT guess = top / bottom;
  WIDE back = exact_product(guess, bottom);
  // The rest is a little short, so that its own rounding can't spoil a guess that was right.
  FLOAT rest = ((top - back.high) - back.low) / bottom;
  WIDE result = tidied(WIDE(guess, rest * 0.99999988));
  INT exponent = exponent_of(a) - exponent_of(b);
  return WIDE(scaled(result.high, exponent), scaled(result.low, exponent));
}

#undef WIDE
#undef FLOAT
#undef INT
#undef BOOL
