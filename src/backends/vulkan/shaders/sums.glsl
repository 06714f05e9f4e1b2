// Two wide sums over a row, as the high and the low part of each. Needs needs_first_sum().
shared vec4 partial_sums[kWorkgroup];

vec4 added(vec4 a, vec4 b) {
  Wide first = needs_first_sum() ? accumulated(Wide(a.x, a.y), Wide(b.x, b.y)) : Wide(0, 0);
  Wide second = accumulated(Wide(a.z, a.w), Wide(b.z, b.w));
  return vec4(first.high, first.low, second.high, second.low);
}

vec4 lane_sum(WideChunk first, WideChunk second) {
  mat4 lanes = transpose(mat4(first.high, first.low, second.high, second.low));
  return added(added(lanes[0], lanes[1]), added(lanes[2], lanes[3]));
}

// A subgroup's own sum would be neither compensated nor in an order that the width alone decides
// (batch invariance, N6).
vec4 team_sum(vec4 own) {
  uint self = gl_LocalInvocationIndex;
  uint lane = lane_in(call.row_threads);
  for (uint distance = call.row_threads; distance > 1; distance /= 2) {
    if (lane >= distance / 2 && lane < distance) partial_sums[self] = own;
    barrier();
    if (lane < distance / 2) own = added(own, partial_sums[self + distance / 2]);
  }
  if (lane == 0) partial_sums[self] = own;
  barrier();
  return partial_sums[self - lane];
}
