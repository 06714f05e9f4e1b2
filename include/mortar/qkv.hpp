#pragma once

#include "mortar/rope.hpp"

namespace mortar {

// See mortar_qk_norm_rope_args.
struct QkNormRopeArgs {
  Tensor q;
  Tensor k;
  Tensor positions;
  bool norm = true;
  Tensor q_weight;
  Tensor k_weight;
  float eps = 1e-6F;
  float weight_offset = 0;
  Layout layout = Layout::bshd;
  Rounding norm_rounding = Rounding::once;
  Rounding rope_rounding = Rounding::once;
  Tensor v;
  Tensor k_cache;
  Tensor v_cache;
  Tensor slots;
  Tensor k_scale;
  Tensor v_scale;
  Tensor q_out;
  Tensor k_out;
};

inline void qk_norm_rope(const Context& context, const Rope& rope, const QkNormRopeArgs& args,
                         const Launch& launch = {}) {
  auto c = detail::sized<mortar_qk_norm_rope_args>();
  c.rope = rope.get();
  c.q = args.q.get();
  c.k = args.k.get();
  c.positions = args.positions.get();
  c.layout = detail::code(args.layout);
  c.rope_rounding = detail::code(args.rope_rounding);
  c.norm = args.norm ? 1 : 0;
  c.norm_rounding = detail::code(args.norm_rounding);
  c.eps = args.eps;
  c.weight_offset = args.weight_offset;
  c.q_weight = args.q_weight.get();
  c.k_weight = args.k_weight.get();
  c.q_out = args.q_out.get();
  c.k_out = args.k_out.get();
  c.v = args.v.get();
  c.k_cache = args.k_cache.get();
  c.v_cache = args.v_cache.get();
  c.slots = args.slots.get();
  c.k_scale = args.k_scale.get();
  c.v_scale = args.v_scale.get();
  detail::run(mortar_qk_norm_rope, context, c, launch);
}

// See mortar_write_cache_args.
struct WriteCacheArgs {
  Tensor k;
  Tensor v;
  Tensor k_cache;
  Tensor v_cache;
  Tensor slots;
  Tensor k_scale;
  Tensor v_scale;
  Layout layout = Layout::bshd;
};

inline void write_cache(const Context& context, const WriteCacheArgs& args,
                        const Launch& launch = {}) {
  auto c = detail::sized<mortar_write_cache_args>();
  c.layout = detail::code(args.layout);
  c.k = args.k.get();
  c.v = args.v.get();
  c.k_cache = args.k_cache.get();
  c.v_cache = args.v_cache.get();
  c.slots = args.slots.get();
  c.k_scale = args.k_scale.get();
  c.v_scale = args.v_scale.get();
  detail::run(mortar_write_cache, context, c, launch);
}

}  // namespace mortar
