#pragma once

#include <optional>

#include "mortar/quantize.hpp"

namespace mortar {

// See mortar_norm_args.
struct NormArgs {
  Tensor x;
  Tensor weight;
  Tensor bias;
  std::optional<float> eps;  // by default 1e-6 for RMSNorm, and 1e-5 for LayerNorm
  float weight_offset = 0;
  Rounding rounding = Rounding::once;
  int32_t axis = -1;
  Tensor out;
  Tensor mean;
  Tensor inv_std;
  DType out_dtype = DType::none;  // the float type that `quant` sees
  std::optional<Quant> quant;     // writes `quantized` in place of `out`
  Quantized quantized;
  Tensor stats;     // those of a split row
  Tensor residual;  // these three are for add_rms_norm and add_layer_norm
  Tensor residual_out;
  Tensor x_scale;
  Tensor gate;  // these three are for rms_norm
  Activation gate_kind = Activation::silu;
  bool gate_first = false;
  Tensor smooth;  // these two go with `quant`
  Tensor float_out;
};

namespace detail {

inline void norm(const Context& context, NormKind kind, float eps, const NormArgs& args,
                 const Launch& launch) {
  auto c = sized<mortar_norm_args>();
  c.kind = code(kind);
  c.rounding = code(args.rounding);
  c.x = args.x.get();
  c.weight = args.weight.get();
  c.bias = args.bias.get();
  c.eps = args.eps.value_or(eps);
  c.weight_offset = args.weight_offset;
  c.axis = &args.axis;
  c.out = args.out.get();
  c.mean = args.mean.get();
  c.inv_std = args.inv_std.get();
  c.out_dtype = code(args.out_dtype);
  c.stats = args.stats.get();
  c.residual = args.residual.get();
  c.residual_out = args.residual_out.get();
  c.x_scale = args.x_scale.get();
  c.gate = args.gate.get();
  c.gate_kind = code(args.gate_kind);
  c.gate_first = code(args.gate_first);
  c.smooth = args.smooth.get();
  c.float_out = args.float_out.get();
  mortar_quant quant;
  if (args.quant) {
    quant = lower(*args.quant, args.quantized);
    c.quant = &quant;
  }
  run(mortar_norm, context, c, launch);
}

inline void require_residual(const NormArgs& args, const char* otherwise) {
  if (args.residual.get() == nullptr) throw Error(Status::invalid_argument, otherwise);
}

}  // namespace detail

inline void rms_norm(const Context& context, const NormArgs& args, const Launch& launch = {}) {
  detail::norm(context, NormKind::rms, 1e-6F, args, launch);
}

inline void layer_norm(const Context& context, const NormArgs& args, const Launch& launch = {}) {
  detail::norm(context, NormKind::layer, 1e-5F, args, launch);
}

inline void add_rms_norm(const Context& context, const NormArgs& args, const Launch& launch = {}) {
  detail::require_residual(args, "add_rms_norm: residual must be given, got null");
  rms_norm(context, args, launch);
}

inline void add_layer_norm(const Context& context, const NormArgs& args,
                           const Launch& launch = {}) {
  detail::require_residual(args, "add_layer_norm: residual must be given, got null");
  layer_norm(context, args, launch);
}

// See mortar_add_args.
struct AddArgs {
  Tensor x;
  Tensor residual;
  Tensor out;
  Tensor x_scale;
};

inline void add(const Context& context, const AddArgs& args, const Launch& launch = {}) {
  const mortar_add_args c{sizeof(c), args.x.get(), args.residual.get(), args.out.get(),
                          args.x_scale.get()};
  detail::run(mortar_add, context, c, launch);
}

struct L2NormArgs {
  Tensor x;
  float eps = 1e-6F;
  EpsMode eps_mode = EpsMode::inside;
  Tensor out;
  Tensor stats;
};

inline void l2_norm(const Context& context, const L2NormArgs& args, const Launch& launch = {}) {
  auto c = detail::sized<mortar_norm_args>();
  c.kind = args.eps_mode == EpsMode::inside ? MORTAR_NORM_L2 : MORTAR_NORM_L2_FLOOR;
  c.x = args.x.get();
  c.eps = args.eps;
  c.out = args.out.get();
  c.stats = args.stats.get();
  detail::run(mortar_norm, context, c, launch);
}

}  // namespace mortar
