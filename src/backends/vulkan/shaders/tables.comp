// A rope's cosines and sines, a row for each token.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"
#include "angles.glsl"

OUTPUT(cos, kCos)
OUTPUT(sin, kSin)

void main() {
  Row row = own_row(0);
  uint chunks = row.width > 0 ? pair_chunks() : 0;
  for (uint chunk = lane_in(call.row_threads); chunk < chunks; chunk += call.row_threads) {
    Span pairs = pairs_of(chunk);
    Angles angles = angles_of(row, pairs);
    Members cos = Members(angles.cos, angles.cos);
    Members sin = Members(angles.sin, angles.sin);
    bool by_column = option(kTableLayout) == MORTAR_TABLE_COLUMN;
    if (by_column && writes_zipped()) {
      cos = zip(cos);
      sin = zip(sin);
    }
    Span first = by_column ? first_span(pairs, writes_zipped()) : pairs;
    cos_store(line_of(kCos, row), first, cos.a);
    sin_store(line_of(kSin, row), first, sin.a);
    if (!by_column) continue;
    cos_store(line_of(kCos, row), second_span(pairs, writes_zipped()), cos.b);
    sin_store(line_of(kSin, row), second_span(pairs, writes_zipped()), sin.b);
  }
}
