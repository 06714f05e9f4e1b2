// For rows that are split between ranks. The whole rows' operations take the combined `stats`.
#pragma once

#include "mortar/types.hpp"

namespace mortar {

constexpr int64_t kStatsWidth = MORTAR_STATS_WIDTH;

// See mortar_partial_stats_args.
struct PartialStatsArgs {
  Tensor x;
  StatsKind kind = StatsKind::rms;
  int32_t axis = -1;
  Tensor smooth;
  DType out_dtype = DType::none;
  Tensor out;
  float scale = 1;
  std::optional<float> softcap;
  Tensor targets;
  int64_t first_column = 0;
};

inline void partial_stats(const Context& context, const PartialStatsArgs& args,
                          const Launch& launch = {}) {
  auto c = detail::sized<mortar_partial_stats_args>();
  c.kind = detail::code(args.kind);
  c.out_dtype = detail::code(args.out_dtype);
  c.smooth = args.smooth.get();
  c.axis = &args.axis;
  c.x = args.x.get();
  c.out = args.out.get();
  c.scale = args.scale != 1 ? &args.scale : nullptr;
  c.softcap = detail::pointer(args.softcap);
  c.targets = args.targets.get();
  c.first_column = args.first_column;
  detail::run(mortar_partial_stats, context, c, launch);
}

// See mortar_combine_stats_args.
struct CombineStatsArgs {
  Tensor parts;
  Tensor out;
};

inline void combine_stats(const Context& context, const CombineStatsArgs& args,
                          const Launch& launch = {}) {
  const mortar_combine_stats_args c{sizeof(c), args.parts.get(), args.out.get()};
  detail::run(mortar_combine_stats, context, c, launch);
}

}  // namespace mortar
