// Zeroes the padding of scales. The grid is that of the padded scales.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"
#include "scale_layouts.glsl"

WORDS(UNQUALIFIED, scale, kScale)
PARTS(UNQUALIFIED, scale, kScale)

void main() {
  Row row = own_row(0);
  uint first = index_of(row) < call.rows ? call.groups : 0;
  for (uint group = first + lane_in(call.row_threads); group < row.width;
       group += call.row_threads) {
    if (option(kScale) == MORTAR_F32) {
      scale_words[scale_at(row, group) >> 2] = 0;
    } else {
      scale_put_part(scale_at(row, group), 1, 0);
    }
  }
}
