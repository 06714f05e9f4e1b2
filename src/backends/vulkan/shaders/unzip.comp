// Turns a0 b0 a1 b1 ... into a0 a1 ... b0 b1 ... in place, which interleave-half needs after it has
// rotated each pair where it lay. Each level joins neighbouring runs, A1 B1 A2 B2, by reversing B1
// A2 and then each of its two parts.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"

SHARED(x, kInput)

void main() {
  Row row = own_row(0);
  Line line = line_of(kInput, row);
  for (uint step = 0; (1u << (step / 2)) < call.pairs; ++step) {
    uint run = 1u << (step / 2);
    for (uint column = lane_in(call.row_threads); column < row.width; column += call.row_threads) {
      uint first = column & ~(4 * run - 1);
      uint second_run = min(run, max(call.pairs - first / 2, run) - run);
      uint begin = first + run;
      uint end = begin + run + second_run;
      if (step % 2 == 1 && column < begin + second_run)
        end = begin + second_run;
      else if (step % 2 == 1)
        begin += second_run;
      uint other = begin + end - 1 - column;
      if (second_run == 0 || column < begin || column >= end || column >= other) continue;
      uint own = x_bits(line, Span(int(column), 1)).x;
      x_put_one(line, int(column), x_bits(line, Span(int(other), 1)).x);
      x_put_one(line, int(other), own);
    }
    memoryBarrierBuffer();
    barrier();
  }
}
