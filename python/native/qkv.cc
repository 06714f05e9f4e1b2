#include "bindings.h"

namespace mortar::python {
namespace {

void run(const Rope& rope, nb::handle q, nb::handle k, nb::handle positions, bool norm,
         nb::handle q_weight, nb::handle k_weight, double eps, double weight_offset,
         nb::handle layout, nb::handle norm_rounding, nb::handle rope_rounding, nb::handle v,
         nb::handle k_cache, nb::handle v_cache, nb::handle slots, nb::handle k_scale,
         nb::handle v_scale, nb::handle q_out, nb::handle k_out) {
  Call call("qk_norm_rope");
  const QkNormRopeArgs args{call.input("q", q),
                            call.input("k", k),
                            call.indices("positions", positions),
                            norm,
                            call.input("q_weight", q_weight),
                            call.input("k_weight", k_weight),
                            static_cast<float>(eps),
                            static_cast<float>(weight_offset),
                            kLayouts.parse(call.operation, layout),
                            kRoundings.named("norm_rounding").parse(call.operation, norm_rounding),
                            kRoundings.named("rope_rounding").parse(call.operation, rope_rounding),
                            call.input("v", v),
                            call.output("k_cache", k_cache),
                            call.output("v_cache", v_cache),
                            call.indices("slots", slots),
                            call.input("k_scale", k_scale),
                            call.input("v_scale", v_scale),
                            call.output("q_out", q_out),
                            call.output("k_out", k_out)};
  const auto with_rope = [&](const Context& on, const QkNormRopeArgs& given, const Launch& launch) {
    qk_norm_rope(on, rope, given, launch);
  };
  call.run(with_rope, args);
}

}  // namespace

void bind_qkv(nb::module_& module) { define(module, "qk_norm_rope", run); }

}  // namespace mortar::python
