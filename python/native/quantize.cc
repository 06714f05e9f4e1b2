#include "bindings.h"

namespace mortar::python {
namespace {

void quantize_rows(nb::handle x, nb::handle quant, nb::handle smooth, nb::handle out_dtype,
                   nb::handle stats, nb::handle out) {
  Call call("quantize");
  const QuantizeArgs args{call.input("x", x),           read_quant(call, quant),
                          call.input("smooth", smooth), read_dtype(call, out_dtype),
                          read_quantized(call, out),    call.input("stats", stats)};
  call.run(quantize, args);
}

void choose(nb::handle x, nb::handle quant, nb::handle out_dtype, nb::handle stats,
            nb::handle scale, nb::handle zero_point) {
  Call call("choose_qparams");
  const ChooseQParamsArgs args{call.input("x", x),
                               read_quant(call, quant),
                               read_dtype(call, out_dtype),
                               call.output("scale", scale),
                               call.output("zero_point", zero_point),
                               call.input("stats", stats)};
  call.run(choose_qparams, args);
}

void dequantize_rows(nb::handle values, nb::handle scale, nb::handle zero_point,
                     std::optional<int64_t> group_size, nb::handle out) {
  Call call("dequantize");
  const DequantizeArgs args{{call.input("values", values), call.input("scale", scale),
                             call.input("zero_point", zero_point)},
                            size_or_default({call.operation, "group_size"}, group_size),
                            call.output("out", out)};
  call.run(dequantize, args);
}

}  // namespace

DType read_dtype(const Call& call, nb::handle name) {
  return name.is_none() ? DType::none : kDTypes.parse(call.operation, name);
}

Quant read_quant(Call& call, nb::handle quant) {
  const auto fields = nb::cast<nb::tuple>(quant);
  const auto bound = [&](const char* name, nb::handle value) -> std::optional<int32_t> {
    if (value.is_none()) return std::nullopt;
    return narrow({call.operation, name}, nb::cast<int64_t>(value));
  };
  return {
      read_dtype(call, fields[0]),
      kSchemes.parse(call.operation, fields[1]),
      bound("quant_min", fields[2]),
      bound("quant_max", fields[3]),
      size_or_default({call.operation, "group_size"}, nb::cast<std::optional<int64_t>>(fields[4])),
      nb::cast<std::optional<float>>(fields[5]),
      call.input("the static scale", fields[6]),
      call.input("the static zero_point", fields[7])};
}

Quantized read_quantized(Call& call, nb::handle quantized) {
  const auto arrays = nb::cast<nb::tuple>(quantized);
  if (arrays[0].is_none()) {
    Argument{call.operation, "values"}.refuse(Status::invalid_argument, "be an array", "None");
  }
  return {call.output("values", arrays[0]), call.output("scale", arrays[1]),
          call.output("zero_point", arrays[2]), call.output("code_sums", arrays[3])};
}

void bind_quantize(nb::module_& module) {
  define(module, "quantize", quantize_rows);
  define(module, "choose_qparams", choose);
  define(module, "dequantize", dequantize_rows);
}

}  // namespace mortar::python
