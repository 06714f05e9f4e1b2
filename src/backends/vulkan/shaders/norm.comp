// The row pipeline, ending in floats.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "row_values.glsl"

void main() {
  Row row = own_row(0);
  Measure measure = begin_row(row);
  Line y = line_of(kOut, row);
  Walk walk = walk_of(row.width);
  if (!has(kOut)) return;
  do {
    if (!is_idle(walk)) y_store(y, span_of(walk), value_of(row, measure, span_of(walk), false));
  } while (advance(walk));
}
