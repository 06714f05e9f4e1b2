// The row pipeline, ending in floats.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"
#include "row.glsl"

void main() {
  Row row = own_row(0);
  Measure measure = begin_row(row);
  Line y = line_of(kOut, row);
  uint width = has(kOut) ? row.width : 0;
  for (uint column = lane_in(call.team) * kChunk; column < width; column += call.team * kChunk) {
    Span span = span_of(column, width);
    y_store(y, span, value_of(row, measure, span, false));
  }
}
