#include "bindings.h"

namespace mortar::python {
namespace {

void partial(nb::handle x, nb::handle kind, int64_t axis, nb::handle smooth, nb::handle out_dtype,
             nb::handle out) {
  Call call("partial_stats");
  const PartialStatsArgs args{call.input("x", x),
                              kStatsKinds.parse(call.operation, kind),
                              narrow({call.operation, "axis"}, axis),
                              call.input("smooth", smooth),
                              read_dtype(call, out_dtype),
                              call.output("out", out)};
  call.run(partial_stats, args);
}

void combine(nb::handle parts, nb::handle out) {
  Call call("combine_stats");
  const CombineStatsArgs args{call.input("parts", parts), call.output("out", out)};
  call.run(combine_stats, args);
}

}  // namespace

void bind_stats(nb::module_& module) {
  module.attr("STATS_WIDTH") = kStatsWidth;
  define(module, "partial_stats", partial);
  define(module, "combine_stats", combine);
}

}  // namespace mortar::python
