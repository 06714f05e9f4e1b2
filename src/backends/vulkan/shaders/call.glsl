// A dispatch's options and rows. The host forbids every contraction and reordering of float
// arithmetic when it loads a shader, so none of it is marked `precise` here.
#if SMALL_STORAGE
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#endif
#if SUBGROUPS
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif

#include "abi.glsl"
#include "interface.h"

layout(local_size_x = kWorkgroup) in;

layout(constant_id = 0) const uint kOptions0 = 0;
layout(constant_id = 1) const uint kOptions1 = 0;
layout(constant_id = 2) const uint kOptions2 = 0;
layout(constant_id = 3) const uint kOptions3 = 0;
layout(constant_id = 4) const uint kOptions4 = 0;
layout(constant_id = 5) const uint kOptions5 = 0;
layout(constant_id = 6) const uint kOptions6 = 0;
layout(constant_id = 7) const uint kOptions7 = 0;
layout(constant_id = kOptionWords) const uint kSpecialised = 0;  // or all ones
const uvec4 kLowOptions = uvec4(kOptions0, kOptions1, kOptions2, kOptions3);
const uvec4 kHighOptions = uvec4(kOptions4, kOptions5, kOptions6, kOptions7);

layout(binding = kParameters) uniform Parameters {
  uvec4 options[kOptionWords / 4];  // for a pipeline that is not specialised
  Place places[kOperands];
  Call calls[1];
};
layout(binding = kFaults) writeonly buffer Faults { uint faults[]; };

// As core/gpu.h numbers them.
const uint kBadId = 0, kBadSlot = 1, kBadScale = 2, kBadZeroPoint = 3, kBadStats = 4,
           kBadTarget = 5, kBadOuterScale = 6, kNoWeightSums = 7;

// gl_WorkGroupID.z is 0. Lavapipe would compile a shader again at each dispatch, for the values of
// the uniforms that it branches on, if they lay at constant offsets.
Call call = calls[gl_WorkGroupID.z];

// A general pipeline's constants are a mask, so an option that it leaves out is a constant 0. They
// are read once and without a branch, for a driver that does not fold constants.
uvec4 low_options = kLowOptions & (options[gl_WorkGroupID.z] | kSpecialised);
uvec4 high_options = kHighOptions & (options[gl_WorkGroupID.z + 1] | kSpecialised);

uint option(int i) {
  return (mix(low_options, high_options, bvec4(i >= 32))[i / 8 % 4] >> (i % 8 * 4)) & 15;
}

bool has(int i) { return option(i) != 0; }

uint workgroup() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

// Among the invocations of a row or of a group, whose number is a power of two.
uint lane_in(uint size) { return gl_LocalInvocationIndex & (size - 1); }

// A team with no row has one of no columns, since it must still reach the barriers.
struct Row {
  ivec3 at;
  uint width;
};

// Number `step` of this team's run.
Row own_row(uint step) {
  uint team = (workgroup() << (findLSB(kWorkgroup) - findLSB(call.row_threads))) +
              (gl_LocalInvocationIndex >> findLSB(call.row_threads));
  uint runs = (call.inner + call.run - 1) / call.run;
  uint rest = team / runs;
  uint outer = rest / call.middle;
  uvec3 at = uvec3(outer, rest - outer * call.middle, (team - rest * runs) * call.run + step);
  return at.x < call.outer && at.z < call.inner ? Row(ivec3(at), call.width) : Row(ivec3(0), 0);
}

uint index_of(Row row) {
  return call.first_row + row.at.x * call.outer_rows + row.at.y * call.middle_rows +
         row.at.z * call.inner_rows;
}

// Up to kChunk columns.
struct Span {
  int column;
  int count;
};

Span span_of(uint column, uint end) { return Span(int(column), min(int(end - column), kChunk)); }

// A walk along the columns of a row or of a group, a chunk for each invocation at each step.
//
// Its loop is a `do`, since a driver that masks its lanes runs the body of a `for` once more than
// it must, and most walks have two steps. Every invocation takes all the steps, if only idly, since
// SwiftShader spoils the sums of one that leaves a `do` before its neighbours.
struct Walk {
  uint column;
  uint end;
  uint stride;
  int left;
};

// `count` is the same for the whole workgroup.
Walk walk_of(uint lanes, uint first, uint count, bool takes_part) {
  uint end = takes_part ? first + count : 0;
  return Walk(first + lane_in(lanes) * kChunk, end, lanes * kChunk, int(count));
}

// Of a row of this width, which is the call's or 0.
Walk walk_of(uint width) { return walk_of(call.row_threads, 0, call.width, width > 0); }

bool is_idle(Walk walk) { return walk.column >= walk.end; }
Span span_of(Walk walk) { return span_of(walk.column, walk.end); }

bool advance(inout Walk walk) {
  walk.column += walk.stride;
  walk.left -= int(walk.stride);
  return walk.left > 0;
}

bvec4 columns_in(Span span) { return lessThan(ivec4(0, 1, 2, 3), ivec4(span.count)); }
