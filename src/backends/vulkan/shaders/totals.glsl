// Totals over a group. They are integers, so their order does not show.

shared uint totals[2 * kWorkgroup];

// The largest of each of a pair, or else the sum of the first.
uvec2 group_total(uvec2 own, bool sums) {
  uint first = 2 * (gl_LocalInvocationIndex - lane_in(call.group_threads));
  if (lane_in(call.group_threads) == 0) totals[first] = totals[first + 1] = 0;
  barrier();
  bool brings = true;
#if SUBGROUPS
  // Nothing says which invocations share a subgroup, unless all have the same group.
  if (call.group_threads == kWorkgroup) {
    own = sums ? subgroupAdd(own) : subgroupMax(own);
    brings = subgroupElect();
  }
#endif
  if (brings && sums) atomicAdd(totals[first], own.x);
  if (brings && !sums) atomicMax(totals[first], own.x);
  if (brings && !sums) atomicMax(totals[first + 1], own.y);
  barrier();
  uvec2 total = uvec2(totals[first], totals[first + 1]);
  barrier();
  return total;
}
