#include <array>

#include "parts.h"

namespace mortar::fuzz {

Tensor stats(Call& call, const Shape& rows, StatsKind kind) {
  std::array<double, MORTAR_STATS_WIDTH> record{core::tag_of(kind), 64, 0, 0, 0, 2, 0, 0};
  if (kind == StatsKind::range) record = {core::tag_of(kind), -6, 6};
  if (kind == StatsKind::softmax) record = {core::tag_of(kind), 16384, 0, 1, 3, 9, 3, 1};
  while (call.choose.sometimes()) record[1 + call.choose.below(7)] = call.choose.wild_number();
  return call.with.checked(rows + MORTAR_STATS_WIDTH, MORTAR_F32,
                           [&](int64_t i) { return record[i % MORTAR_STATS_WIDTH]; });
}

namespace {

void partial_stats(Call& call) {
  const Rows rows(call);
  mortar_partial_stats_args args{
      .kind = call.choose.option(MORTAR_STATS_SOFTMAX + 1),
      .axis = rows.given_axis,
      .x = call.input(rows.shape),
      .out = call.with.output(rows.counted() + MORTAR_STATS_WIDTH, MORTAR_F32)};
  if (args.kind == MORTAR_STATS_RANGE || call.choose.rarely()) {
    args.out_dtype = out_dtype(call);
    args.smooth = call.maybe_operand(rows.shape);
  }
  if (args.kind == MORTAR_STATS_SOFTMAX || call.choose.rarely()) {
    args.scale = call.with.optional(call.choose.number(0.5));
    args.softcap = call.with.optional(call.choose.number(1));
    if (call.choose.often()) args.targets = targets(call, rows.shape);
    args.first_column = call.choose.integer(args.targets != nullptr ? call.choose.below(9) : 0);
  }
  call.run(mortar_partial_stats, args);
}
const Operation kPartialStats("partial_stats", partial_stats);

void combine_stats(Call& call) {
  const Shape rows = call.sizes();
  Shape parts = rows;
  parts.insert(parts.begin(), call.size());
  call.run(mortar_combine_stats,
           {.parts = stats(call, parts, StatsKind{call.choose.below(MORTAR_STATS_SOFTMAX + 1)}),
            .out = call.with.output(rows + MORTAR_STATS_WIDTH, MORTAR_F32)});
}
const Operation kCombineStats("combine_stats", combine_stats);

}  // namespace
}  // namespace mortar::fuzz
