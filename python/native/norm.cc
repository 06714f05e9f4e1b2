#include "bindings.h"

namespace mortar::python {
namespace {

struct Norm {
  const char* name;
  void (*run)(const Context&, const NormArgs&, const Launch&);
};

// By whether it adds, and whether it centres.
constexpr Norm kNorms[2][2] = {
    {{"rms_norm", rms_norm}, {"layer_norm", layer_norm}},
    {{"add_rms_norm", add_rms_norm}, {"add_layer_norm", add_layer_norm}}};

// With a quantiser, `out` holds its arrays.
void norm(bool centre, nb::handle x, nb::handle residual, nb::handle weight, nb::handle bias,
          double eps, double weight_offset, nb::handle rounding, int64_t axis, nb::handle stats,
          nb::handle residual_out, nb::handle mean, nb::handle inv_std, nb::handle out,
          nb::handle out_dtype, nb::handle quant) {
  const Norm& chosen = kNorms[residual_out.is_none() ? 0 : 1][centre ? 1 : 0];
  Call call(chosen.name);
  NormArgs args{.x = call.input("x", x),
                .weight = call.input("weight", weight),
                .bias = call.input("bias", bias),
                .eps = static_cast<float>(eps),
                .weight_offset = static_cast<float>(weight_offset),
                .rounding = kRoundings.parse(call.operation, rounding),
                .axis = narrow({call.operation, "axis"}, axis),
                .out = quant.is_none() ? call.output("out", out) : Tensor(),
                .mean = call.output("mean", mean),
                .inv_std = call.output("inv_std", inv_std),
                .stats = call.input("stats", stats),
                .residual = call.input("residual", residual),
                .residual_out = call.output("residual_out", residual_out)};
  if (!quant.is_none()) {
    args.out_dtype = read_dtype(call, out_dtype);
    args.quant = read_quant(call, quant);
    args.quantized = read_quantized(call, out);
  }
  call.run(chosen.run, args);
}

void l2(nb::handle x, double eps, nb::handle eps_mode, nb::handle stats, nb::handle out) {
  Call call("l2_norm");
  const L2NormArgs args{call.input("x", x), static_cast<float>(eps),
                        kEpsModes.parse(call.operation, eps_mode), call.output("out", out),
                        call.input("stats", stats)};
  call.run(l2_norm, args);
}

void add_rows(nb::handle x, nb::handle residual, nb::handle out) {
  Call call("add");
  const AddArgs args{call.input("x", x), call.input("residual", residual), call.output("out", out)};
  call.run(add, args);
}

}  // namespace

void bind_norms(nb::module_& module) {
  define(module, "norm", norm);
  define(module, "l2_norm", l2);
  define(module, "add", add_rows);
}

}  // namespace mortar::python
