#include "bindings.h"

namespace mortar::python {
namespace {

// With a quantiser, `out` holds its arrays.
void norm(const Context& context, bool centre, nb::handle x, nb::handle weight, nb::handle bias,
          double eps, double weight_offset, nb::handle rounding, int64_t axis, nb::handle out,
          nb::handle mean, nb::handle inv_std, nb::handle out_dtype, nb::handle quant) {
  Call call(centre ? "layer_norm" : "rms_norm");
  NormArgs args{.x = call.input("x", x),
                .weight = call.input("weight", weight),
                .bias = call.input("bias", bias),
                .eps = static_cast<float>(eps),
                .weight_offset = static_cast<float>(weight_offset),
                .rounding = kRoundings.parse(call.operation, rounding),
                .axis = narrow({call.operation, "axis"}, axis),
                .out = quant.is_none() ? call.output("out", out) : Tensor(),
                .mean = call.output("mean", mean),
                .inv_std = call.output("inv_std", inv_std)};
  if (!quant.is_none()) {
    args.out_dtype = read_dtype(call, out_dtype);
    args.quant = read_quant(call, quant);
    args.quantized = read_quantized(call, out);
  }
  call.run([&] { centre ? layer_norm(context, args) : rms_norm(context, args); });
}

void l2(const Context& context, nb::handle x, double eps, nb::handle eps_mode, nb::handle out) {
  Call call("l2_norm");
  const L2NormArgs args{call.input("x", x), static_cast<float>(eps),
                        kEpsModes.parse(call.operation, eps_mode), call.output("out", out)};
  call.run([&] { l2_norm(context, args); });
}

}  // namespace

void bind_norms(nb::module_& module) {
  define(module, "norm", norm);
  define(module, "l2_norm", l2);
}

}  // namespace mortar::python
