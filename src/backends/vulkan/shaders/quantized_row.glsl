// All of the row pipeline that comes before a quantiser.
#include "row_values.glsl"
#include "qparams.glsl"

// input_of gives what is quantised. The last pass stores it, before it is smoothed, and may
// overwrite an input.
#if PLAIN
#define stores_floats() false
#define input_of(row, measure, span, is_last) value_of(row, measure, span, true)
#else
INPUT(smoothing, kSmooth)
OUTPUT(floats, kFloatOut)

bool stores_floats() { return has(kFloatOut); }

vec4 input_of(Row row, Measure measure, Span span, bool is_last) {
  vec4 y = value_of(row, measure, span, true);
  if (is_last && stores_floats()) floats_store(line_of(kFloatOut, row), span, y);
  return has(kSmooth) ? y * smoothing_load(line_of(kSmooth, row), span) : y;
}
#endif
