// All of the row pipeline that comes before a quantiser.
#include "call.glsl"
#include "operands.glsl"
#if ACTIVATED
#include "activation.glsl"
#else
#include "row.glsl"
#endif
#include "qparams.glsl"

// What is quantised. The last pass stores it, before it is smoothed, and may overwrite an input.
#if ACTIVATED || GATED || SCALED
INPUT(smoothing, kSmooth)
OUTPUT(floats, kFloatOut)

bool stores_floats() { return has(kFloatOut); }

vec4 input_of(Row row, Measure measure, Span span, bool is_last) {
  vec4 y = value_of(row, measure, span, true);
  if (is_last && stores_floats()) floats_store(line_of(kFloatOut, row), span, y);
  return has(kSmooth) ? y * smoothing_load(line_of(kSmooth, row), span) : y;
}
#else
#define stores_floats() false
#define input_of(row, measure, span, is_last) value_of(row, measure, span, true)
#endif
