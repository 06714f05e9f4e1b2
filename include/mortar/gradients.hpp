// The backward passes of the norms, the add and RoPE. An absent gradient is not computed.
#pragma once

#include <optional>

#include "mortar/rope.hpp"

namespace mortar {

// What call(launch) needs as the launch's workspace. It touches no data.
template <class Call>
size_t workspace_bytes(const Call& call) {
  auto plan = detail::sized<mortar_plan>();
  call(Launch{.plan = &plan});
  return plan.workspace_bytes;
}

// See mortar_norm_backward_args.
struct NormBackwardArgs {
  NormKind kind = NormKind::rms;
  Tensor dy;
  Tensor x;
  Tensor weight;
  std::optional<float> eps;  // by default the forward call's default
  float weight_offset = 0;
  int32_t axis = -1;
  Tensor dsum;
  Tensor dx;
  Tensor dresidual;
  Tensor dweight;
  Tensor dbias;
  Tensor stats;
  Tensor row_sums;
  Tensor row_sums_out;
  Tensor gate;
  Activation gate_kind = Activation::silu;
  bool gate_first = false;
  Tensor bias;
  Tensor dgate;
};

inline void norm_backward(const Context& context, const NormBackwardArgs& args,
                          const Launch& launch = {}) {
  auto c = detail::sized<mortar_norm_backward_args>();
  c.kind = detail::code(args.kind);
  c.dy = args.dy.get();
  c.x = args.x.get();
  c.weight = args.weight.get();
  c.eps = args.eps.value_or(args.kind == NormKind::layer ? 1e-5F : 1e-6F);
  c.axis = &args.axis;
  c.weight_offset = args.weight_offset;
  c.dsum = args.dsum.get();
  c.dx = args.dx.get();
  c.dresidual = args.dresidual.get();
  c.dweight = args.dweight.get();
  c.dbias = args.dbias.get();
  c.stats = args.stats.get();
  c.row_sums = args.row_sums.get();
  c.row_sums_out = args.row_sums_out.get();
  c.gate = args.gate.get();
  c.gate_kind = detail::code(args.gate_kind);
  c.gate_first = detail::code(args.gate_first);
  c.bias = args.bias.get();
  c.dgate = args.dgate.get();
  detail::run(mortar_norm_backward, context, c, launch);
}

// See mortar_add_backward_args.
struct AddBackwardArgs {
  Tensor dy;
  Tensor x;
  Tensor x_scale;
  Tensor dx;
  Tensor dx_scale;
};

inline void add_backward(const Context& context, const AddBackwardArgs& args,
                         const Launch& launch = {}) {
  const mortar_add_backward_args c{sizeof(c),          args.dy.get(), args.x.get(),
                                   args.x_scale.get(), args.dx.get(), args.dx_scale.get()};
  detail::run(mortar_add_backward, context, c, launch);
}

// See mortar_apply_rope_backward_args.
struct ApplyRopeBackwardArgs {
  Tensor dy;
  Tensor x;
  Tensor cos;
  Tensor sin;
  Pairing pairing = Pairing::half;
  Table table = Table::column;
  int64_t rotary_dim = 0;
  Tensor position_ids;
  Tensor dx;
  Tensor dcos;
  Tensor dsin;
};

inline void apply_rope_backward(const Context& context, const ApplyRopeBackwardArgs& args,
                                const Launch& launch = {}) {
  auto c = detail::sized<mortar_apply_rope_backward_args>();
  c.dy = args.dy.get();
  c.x = args.x.get();
  c.cos = args.cos.get();
  c.sin = args.sin.get();
  c.position_ids = args.position_ids.get();
  c.rotary_dim = args.rotary_dim;
  c.pairing = detail::code(args.pairing);
  c.table = detail::code(args.table);
  c.dx = args.dx.get();
  c.dcos = args.dcos.get();
  c.dsin = args.dsin.get();
  detail::run(mortar_apply_rope_backward, context, c, launch);
}

// See mortar_rope_backward_args.
struct RopeBackwardArgs {
  Tensor dy;
  Tensor positions;
  Layout layout = Layout::bshd;
  bool shift = false;
  Tensor dx;
};

inline void rope_backward(const Context& context, const Rope& rope, const RopeBackwardArgs& args,
                          const Launch& launch = {}) {
  auto c = detail::sized<mortar_rope_backward_args>();
  c.rope = rope.get();
  c.dy = args.dy.get();
  c.positions = args.positions.get();
  c.layout = detail::code(args.layout);
  c.shift = detail::code(args.shift);
  c.dx = args.dx.get();
  detail::run(mortar_rope_backward, context, c, launch);
}

// See mortar_qk_norm_rope_backward_args.
struct QkNormRopeBackwardArgs {
  Tensor dq_out;
  Tensor dk_out;
  Tensor q;
  Tensor k;
  Tensor positions;
  bool norm = true;
  Tensor q_weight;
  Tensor k_weight;
  float eps = 1e-6F;
  float weight_offset = 0;
  Layout layout = Layout::bshd;
  Tensor dq;
  Tensor dk;
  Tensor dq_weight;
  Tensor dk_weight;
};

inline void qk_norm_rope_backward(const Context& context, const Rope& rope,
                                  const QkNormRopeBackwardArgs& args, const Launch& launch = {}) {
  auto c = detail::sized<mortar_qk_norm_rope_backward_args>();
  c.rope = rope.get();
  c.dq_out = args.dq_out.get();
  c.dk_out = args.dk_out.get();
  c.q = args.q.get();
  c.k = args.k.get();
  c.positions = args.positions.get();
  c.q_weight = args.q_weight.get();
  c.k_weight = args.k_weight.get();
  c.layout = detail::code(args.layout);
  c.norm = detail::code(args.norm);
  c.eps = args.eps;
  c.weight_offset = args.weight_offset;
  c.dq = args.dq.get();
  c.dk = args.dk.get();
  c.dq_weight = args.dq_weight.get();
  c.dk_weight = args.dk_weight.get();
  detail::run(mortar_qk_norm_rope_backward, context, c, launch);
}

}  // namespace mortar
