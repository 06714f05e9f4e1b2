// Plain and gated activations, and their gradients.
#pragma once

#include <optional>

#include "mortar/quantize.hpp"

namespace mortar {

// See mortar_activate_args.
struct ActivateArgs {
  Tensor x;
  Tensor up;
  Activation kind = Activation::silu;
  float alpha = 1;
  std::optional<float> x_limit;
  std::optional<float> activation_limit;
  std::optional<float> up_limit;
  float up_offset = 0;
  Rounding rounding = Rounding::once;
  Tensor out;
  DType out_dtype = DType::none;  // the float type that `quant` sees
  std::optional<Quant> quant;     // writes `quantized` in place of `out`
  Quantized quantized;
  Tensor smooth;
  Tensor float_out;
};

// See mortar_activate_backward_args.
struct ActivateBackwardArgs {
  Tensor dy;
  Tensor x;
  Tensor up;
  Activation kind = Activation::silu;
  float alpha = 1;
  std::optional<float> x_limit;
  std::optional<float> activation_limit;
  std::optional<float> up_limit;
  float up_offset = 0;
  Tensor dx;
  Tensor dup;
};

namespace detail {

// With the fields that both passes have.
template <class Struct, class Args>
Struct of_activation(const Args& args) {
  auto c = sized<Struct>();
  c.kind = code(args.kind);
  c.x = args.x.get();
  c.up = args.up.get();
  c.alpha = &args.alpha;
  c.x_limit = pointer(args.x_limit);
  c.activation_limit = pointer(args.activation_limit);
  c.up_limit = pointer(args.up_limit);
  c.up_offset = args.up_offset;
  return c;
}

}  // namespace detail

inline void activate(const Context& context, const ActivateArgs& args, const Launch& launch = {}) {
  auto c = detail::of_activation<mortar_activate_args>(args);
  c.rounding = detail::code(args.rounding);
  c.out_dtype = detail::code(args.out_dtype);
  c.out = args.out.get();
  c.smooth = args.smooth.get();
  c.float_out = args.float_out.get();
  mortar_quant quant;
  if (args.quant) {
    quant = detail::lower(*args.quant, args.quantized);
    c.quant = &quant;
  }
  detail::run(mortar_activate, context, c, launch);
}

inline void activate_backward(const Context& context, const ActivateBackwardArgs& args,
                              const Launch& launch = {}) {
  auto c = detail::of_activation<mortar_activate_backward_args>(args);
  c.dy = args.dy.get();
  c.dx = args.dx.get();
  c.dup = args.dup.get();
  detail::run(mortar_activate_backward, context, c, launch);
}

}  // namespace mortar
