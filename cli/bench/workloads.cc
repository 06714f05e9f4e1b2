#include "bench/workloads.h"

#include <numeric>

#include "problems/activations.h"
#include "problems/fusions.h"
#include "problems/softmax.h"

namespace mortar::tools {
namespace {

constexpr int64_t kHeadDim = 128;

Problem rms(Random& random, const Array& x) {
  return norm_problem(random, x, {.weight = x.type()});
}

Problem layer(Random& random, const Array& x) {
  return norm_problem(random, x, {NormKind::layer, x.type(), x.type(), 1e-5F});
}

Problem l2(Random& random, const Array& x) { return norm_problem(random, x, {NormKind::l2}); }

auto from_tables(Pairing pairing) {
  return [pairing](Random& random, const Array& x) {
    return table_problem(random, x, {x.type(), pairing});
  };
}

auto from_positions(Pairing pairing) {
  return [pairing](Random& random, const Array& x) {
    return position_problem(random, x, {Rope({x.width(), 1e6, pairing})});
  };
}

// The same memory, with each head's tokens together.
Problem from_tables_bhsd(Random& random, const Array& x) {
  Problem problem = table_problem(random, x, {x.type()});
  for (Array* array : {problem.inputs.data(), problem.outputs.data()}) {
    array->strides[kTokenAxis] = x.width();
    array->strides[kHeadAxis] = x.shape[kTokenAxis] * x.width();
  }
  return problem;
}

auto quantizer(const Quant& quant) {
  return [quant](Random& random, const Array& x) { return quantize_problem(random, x, {quant}); };
}

Problem chooser(Random& random, const Array& x) {
  Problem problem = quantize_problem(random, x, {{.scheme = Scheme::asymmetric}});
  problem.outputs[0] = {};
  return problem;
}

auto dequantizer(const Quant& quant) {
  return [quant](Random& random, const Array& x) {
    return dequantize_problem(random, x.sizes(), {quant}, x.type());
  };
}

auto rescaler(DType zero_point) {
  return [zero_point](Random& random, const Array& x) {
    return rescale_problem(random, x.sizes(), {.zero_point = zero_point}, x.type());
  };
}

auto cacher(DType stored) {
  return [stored](Random& random, const Array& x) {
    const DType dtype = stored != DType::none ? stored : x.type();
    return cache_problem(random, x, x.copy(), {dtype, dtype, 1, std::gcd(x.shape[kTokenAxis], 16)});
  };
}

Problem adder(Random&, const Array& x) { return add_problem(x, x.copy()); }

// A dtype of none gives the residual x's.
auto add_norm(NormKind kind, const std::optional<QuantSpec>& quant, DType residual = DType::none) {
  return [=](Random& random, const Array& x) {
    const NormSpec norm{kind, x.type(), kind == NormKind::layer ? x.type() : DType::none};
    return fused_row_problem(random, x, x.as(residual != DType::none ? residual : x.type()), norm,
                             quant);
  };
}

enum class Cache { none, floats, fp8 };

// x gives q. As in Qwen3-8B, k has a quarter as many heads, and so has v where there is a cache.
// All lie in one projection.
auto attention_inputs(Cache cache) {
  return [cache](Random& random, const Array& x) {
    const int64_t heads = x.shape[kHeadAxis];
    const int64_t kv_heads = std::max<int64_t>(heads / 4, 1);
    Shape shape = x.sizes();
    shape[kHeadAxis] += cache == Cache::none ? kv_heads : 2 * kv_heads;
    const Array packed(x.type(), shape);
    const auto part = [&](int64_t first, int64_t count) {
      const Array slice = packed.slice(kHeadAxis, first, count);
      slice.assign(x.slice(kHeadAxis, 0, count));
      return slice;
    };
    QkvSpec spec{{Rope({x.width(), 1e6})}, NormSpec{.weight = x.type()}};
    Array v;
    if (cache != Cache::none) {
      const DType stored = cache == Cache::fp8 ? DType::fp8_e4m3 : x.type();
      spec.cache = {stored, stored, 1, std::gcd(x.shape[kTokenAxis], 16)};
      v = part(heads + kv_heads, kv_heads);
    }
    return qkv_problem(random, part(0, heads), part(heads, kv_heads), v, spec);
  };
}

auto norm_backward_of(NormKind kind) {
  return [kind](Random& random, const Array& x) {
    const DType weight = kind == NormKind::l2 ? DType::none : x.type();
    const NormSpec spec{kind, weight};
    const GradientSpec wanted{
        .dx = x.type(), .first = weight, .second = kind == NormKind::layer ? weight : DType::none};
    return norm_gradient_problem(random, norm_problem(random, x, spec), spec, wanted);
  };
}

ActivateArgs gpt_oss() { return {.alpha = 1.702F, .x_limit = 7, .up_limit = 7, .up_offset = 1}; }

// On the parts of one projection.
auto activator(const ActivateArgs& options, const std::optional<QuantSpec>& quant = {},
               Packing packing = Packing::halves) {
  return [=](Random& random, const Array& x) -> Problem {
    const RowWork work = activation_problem(random, x, {.options = options, .packing = packing});
    return quant ? quantizing(random, work, *quant) : Problem(work);
  };
}

Problem activation_backward(Random& random, const Array& x) {
  const ActivationSpec spec{.packing = Packing::halves};
  return activation_gradient_problem(random, activation_problem(random, x, spec), spec, {});
}

auto gated_norm(bool first, bool backward = false) {
  return [=](Random& random, const Array& x) -> Problem {
    const NormSpec norm{.weight = x.type()};
    const GateSpec gate{Activation::silu, first, x.type()};
    Problem forward = gated_norm_problem(random, x, norm, gate);
    if (!backward) return forward;
    return gated_norm_gradient_problem(random, forward, norm, gate,
                                       {.dx = x.type(), .first = x.type(), .partner = x.type()});
  };
}

// As a diffusion transformer's block has it.
Problem scaled_add_norm(Random& random, const Array& x) {
  const Array x_scale = bell_array(random, x.type(), {1, 1, 1, x.width()});
  return scaled_norm_problem(random, x, x.copy(), x_scale, {NormKind::layer, x.type(), x.type()});
}

Problem softmaxed(Random&, const Array& x) { return softmax_problem(x, {}); }
Problem loss(Random& random, const Array& x) { return loss_problem(random, x, {}); }

Problem softmax_backward_of(Random& random, const Array& x) {
  return softmax_gradient_problem(random, softmaxed(random, x), {}, x.type());
}

Problem loss_backward(Random& random, const Array& x) {
  return loss_gradient_problem(random, loss(random, x), {}, x.type());
}

Problem partial(Random&, const Array& x) {
  return {"partial_stats",
          {x},
          {{DType::f32, {1, x.shape[kTokenAxis], 1, kStatsWidth}}},
          [](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
            partial_stats(context, {.x = in[0], .kind = StatsKind::layer, .out = out[0]}, launch);
          }};
}

}  // namespace

Problem layer_norm_from_stats(Random& random, const Array& x) {
  Problem problem = layer(random, x);
  problem.inputs.push_back(partial(random, x).solve(Context())[0]);
  problem.operation = [](const Context& context, const Arrays& in, const Arrays& out,
                         const Launch& launch) {
    layer_norm(context, {.x = in[0], .weight = in[1], .bias = in[2], .out = out[0], .stats = in[3]},
               launch);
  };
  return problem;
}

std::vector<Workload> operations(int64_t width) {
  std::vector<Workload> all;
  const auto on_rows = [&](const std::string& name, const Workload::Make& make) {
    all.push_back({name, 1, width, make});
  };
  const auto on_heads = [&](const std::string& name, const Workload::Make& make) {
    all.push_back({name, width / kHeadDim, kHeadDim, make});
  };
  const bool has_heads = width % kHeadDim == 0;

  on_rows("rms_norm", rms);
  on_rows("layer_norm", layer);
  on_rows("l2_norm", l2);
  on_rows("choose_qparams", chooser);
  on_rows("quantize", quantizer({}));
  on_rows("quantize:asymmetric", quantizer({.scheme = Scheme::asymmetric}));
  on_rows("quantize:fp8", quantizer({DType::fp8_e4m3}));
  if (has_heads) on_rows("quantize:groups", quantizer({.group_size = kHeadDim}));
  on_rows("dequantize", dequantizer({}));
  on_rows("dequantize:fp8", dequantizer({DType::fp8_e4m3}));
  on_rows("rescale", rescaler(DType::none));
  on_rows("rescale:zero_point", rescaler(DType::int32));
  on_rows("partial_stats", partial);
  on_rows("layer_norm:stats", layer_norm_from_stats);
  on_rows("rms_norm:backward", norm_backward_of(NormKind::rms));
  on_rows("layer_norm:backward", norm_backward_of(NormKind::layer));
  on_rows("l2_norm:backward", norm_backward_of(NormKind::l2));
  on_rows("add", adder);
  const QuantSpec int8{.zero_point = DType::none};
  const QuantSpec fp8{{DType::fp8_e4m3}, false, DType::none};
  const QuantSpec sums{.quant = {.scheme = Scheme::asymmetric}, .code_sums = true};
  on_rows("add_rms_norm", add_norm(NormKind::rms, {}));
  on_rows("add_rms_norm:f32_sum", add_norm(NormKind::rms, {}, DType::f32));
  on_rows("add_rms_norm:int8", add_norm(NormKind::rms, int8));
  on_rows("add_rms_norm:code_sums", add_norm(NormKind::rms, sums));
  on_rows("add_rms_norm:fp8", add_norm(NormKind::rms, fp8));
  on_rows("add_layer_norm", add_norm(NormKind::layer, {}));
  on_rows("add_layer_norm:int8", add_norm(NormKind::layer, int8));
  on_rows("add_layer_norm:x_scale", scaled_add_norm);
  on_rows("activate", activator({}));
  on_rows("activate:gelu", activator({.kind = Activation::gelu}));
  on_rows("activate:gelu_tanh", activator({.kind = Activation::gelu_tanh}));
  on_rows("activate:gpt_oss", activator(gpt_oss(), {}, Packing::alternate));
  on_rows("activate:int8", activator({}, int8));
  on_rows("activate:backward", activation_backward);
  on_rows("rms_norm:gate_first", gated_norm(true));
  on_rows("softmax", softmaxed);
  on_rows("softmax:backward", softmax_backward_of);
  on_rows("cross_entropy", loss);
  on_rows("cross_entropy:backward", loss_backward);
  if (!has_heads) return all;
  const QuantSpec groups{{.group_size = kHeadDim}, false, DType::none};
  on_rows("add_rms_norm:groups", add_norm(NormKind::rms, groups));
  on_rows("activate:groups", activator({}, groups));
  for (const auto& [name, quant] : {std::pair{":mxfp8", Quant{DType::fp8_e4m3, Scheme::mx_floor}},
                                    {":mxfp4", {DType::fp4_e2m1, Scheme::mx_floor}},
                                    {":nvfp4", {DType::fp4_e2m1, Scheme::nvfp4}}}) {
    const std::string format = name;
    on_rows("quantize" + format, quantizer(quant));
    on_rows("dequantize" + format, dequantizer(quant));
    on_rows("add_rms_norm" + format, add_norm(NormKind::rms, QuantSpec{quant}));
    on_rows("activate" + format, activator({}, QuantSpec{quant}));
  }
  on_heads("write_cache", cacher(DType::none));
  on_heads("write_cache:int8", cacher(DType::int8));
  on_heads("rms_norm:gate", gated_norm(false));
  on_heads("rms_norm:gate:backward", gated_norm(false, true));
  on_heads("qk_norm_rope", attention_inputs(Cache::none));
  on_heads("qk_norm_rope:cache", attention_inputs(Cache::floats));
  on_heads("qk_norm_rope:fp8", attention_inputs(Cache::fp8));
  on_heads("apply_rope", from_tables(Pairing::half));
  on_heads("apply_rope:interleave", from_tables(Pairing::interleave));
  on_heads("apply_rope:bhsd", from_tables_bhsd);
  on_heads("rope", from_positions(Pairing::half));
  on_heads("rope:interleave", from_positions(Pairing::interleave));
  return all;
}

std::vector<Workload> qwen3_layer() {
  return {{"rms_norm:hidden", 1, 4096, rms},
          {"quantize:hidden", 1, 4096, quantizer({})},
          {"rms_norm:q", 32, kHeadDim, rms},
          {"rms_norm:k", 8, kHeadDim, rms},
          {"rope:q", 32, kHeadDim, from_positions(Pairing::half)},
          {"rope:k", 8, kHeadDim, from_positions(Pairing::half)},
          {"qk_norm_rope:cache", 32, kHeadDim, attention_inputs(Cache::floats)},
          {"add_rms_norm:int8", 1, 4096, add_norm(NormKind::rms, QuantSpec{})},
          {"quantize:mlp", 1, 12288, quantizer({})},
          {"activate:int8", 1, 12288, activator({}, QuantSpec{})},
          {"rms_norm:gate", 32, kHeadDim, gated_norm(false)},
          {"softmax:vocabulary", 1, 151936, softmaxed, 16},
          {"cross_entropy", 1, 151936, loss, 16}};
}

}  // namespace mortar::tools
