#include "bench/workloads.h"

#include <cmath>
#include <numeric>

#include "core/formats.h"
#include "problems/compare.h"
#include "problems/gradients.h"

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

// The second half of a split LayerNorm, whose statistics are those of x.
Problem from_stats(Random& random, const Array& x) {
  Problem problem = layer(random, x);
  problem.inputs.push_back(partial(random, x).solve(Context())[0]);
  problem.operation = [](const Context& context, const Arrays& in, const Arrays& out,
                         const Launch& launch) {
    layer_norm(context, {.x = in[0], .weight = in[1], .bias = in[2], .out = out[0], .stats = in[3]},
               launch);
  };
  return problem;
}

// A narrow row's dx can cancel entirely, so it is measured by dy * weight over the row's deviation.
void verify_narrow_gradient(const Problem& step, const Array& want) {
  const auto largest = [](const Array& array) {
    return array ? std::abs(
                       std::ranges::max(array.values(), {}, [](double v) { return std::abs(v); }))
                 : 1;
  };
  for (int64_t token = 0; token < want.shape[kTokenAxis]; ++token) {
    const Problem row = step.slice(kTokenAxis, token, 1);
    const auto [low, high] = std::ranges::minmax(row.inputs[0].values());
    const double size =
        largest(row.inputs[1]) * largest(row.inputs[2]) / std::max((high - low) / 6, 1e-3);
    const Array exact = want.slice(kTokenAxis, token, 1);
    expect_near(row.outputs[0], exact.values(), 2e-6 * size + ulp(want.type(), largest(exact)),
                step.describe());
  }
}

void verify_step(const Problem& step, const Context& reference) {
  const Arrays want = step.solve(reference);
  if (step.name == "partial_stats") {
    // Their bits are the back end's own, so the norm that they give is compared.
    Random unused(0);
    Problem normed = from_stats(unused, step.inputs[0]);
    normed.inputs.back() = step.outputs[0];
    const Array got = normed.solve(reference)[0];
    normed.inputs.back() = want[0];
    Accuracy().add(normed, got, normed.solve(reference)[0]);
  } else if (!core::is_float(want[0].type())) {
    expect_same_bits(step.outputs, want, step.describe());
  } else if (step.name.starts_with("backward") && step.name.find(" of norm") != std::string::npos &&
             want[0].width() < 16) {
    verify_narrow_gradient(step, want[0]);
  } else if (step.name.starts_with("backward") || step.name.starts_with("rescale")) {
    expect_close(step.outputs[0], want[0], 2e-6, step.describe(), want[0].width() < 16 ? 1 : 0);
  } else if (step.rope) {
    expect_angles(step, step.outputs[0], want[0]);
  } else {
    Accuracy().add(step, step.outputs[0], want[0]);
  }
}

}  // namespace

std::vector<Workload> operations(int64_t width) {
  std::vector<Workload> all = {
      {"rms_norm", 1, width, rms},
      {"layer_norm", 1, width, layer},
      {"l2_norm", 1, width, l2},
      {"choose_qparams", 1, width, chooser},
      {"quantize", 1, width, quantizer({})},
      {"quantize:asymmetric", 1, width, quantizer({.scheme = Scheme::asymmetric})},
      {"quantize:fp8", 1, width, quantizer({DType::fp8_e4m3})}};
  const int64_t heads = width / kHeadDim;
  const bool has_heads = width % kHeadDim == 0;
  if (has_heads) all.push_back({"quantize:groups", 1, width, quantizer({.group_size = kHeadDim})});
  all.push_back({"dequantize", 1, width, dequantizer({})});
  all.push_back({"dequantize:fp8", 1, width, dequantizer({DType::fp8_e4m3})});
  all.push_back({"rescale", 1, width, rescaler(DType::none)});
  all.push_back({"rescale:zero_point", 1, width, rescaler(DType::int32)});
  all.push_back({"partial_stats", 1, width, partial});
  all.push_back({"layer_norm:stats", 1, width, from_stats});
  all.push_back({"rms_norm:backward", 1, width, norm_backward_of(NormKind::rms)});
  all.push_back({"layer_norm:backward", 1, width, norm_backward_of(NormKind::layer)});
  all.push_back({"l2_norm:backward", 1, width, norm_backward_of(NormKind::l2)});
  all.push_back({"add", 1, width, adder});
  const QuantSpec int8{.zero_point = DType::none};
  const QuantSpec fp8{{DType::fp8_e4m3}, false, DType::none};
  const QuantSpec sums{.quant = {.scheme = Scheme::asymmetric}, .code_sums = true};
  all.push_back({"add_rms_norm", 1, width, add_norm(NormKind::rms, {})});
  all.push_back({"add_rms_norm:f32_sum", 1, width, add_norm(NormKind::rms, {}, DType::f32)});
  all.push_back({"add_rms_norm:int8", 1, width, add_norm(NormKind::rms, int8)});
  all.push_back({"add_rms_norm:code_sums", 1, width, add_norm(NormKind::rms, sums)});
  all.push_back({"add_rms_norm:fp8", 1, width, add_norm(NormKind::rms, fp8)});
  all.push_back({"add_layer_norm", 1, width, add_norm(NormKind::layer, {})});
  all.push_back({"add_layer_norm:int8", 1, width, add_norm(NormKind::layer, int8)});
  all.push_back({"add_layer_norm:x_scale", 1, width, scaled_add_norm});
  all.push_back({"activate", 1, width, activator({})});
  all.push_back({"activate:gelu", 1, width, activator({.kind = Activation::gelu})});
  all.push_back({"activate:gelu_tanh", 1, width, activator({.kind = Activation::gelu_tanh})});
  all.push_back({"activate:gpt_oss", 1, width, activator(gpt_oss(), {}, Packing::alternate)});
  all.push_back({"activate:int8", 1, width, activator({}, int8)});
  all.push_back({"activate:backward", 1, width, activation_backward});
  all.push_back({"rms_norm:gate_first", 1, width, gated_norm(true)});
  all.push_back({"softmax", 1, width, softmaxed});
  all.push_back({"softmax:backward", 1, width, softmax_backward_of});
  all.push_back({"cross_entropy", 1, width, loss});
  all.push_back({"cross_entropy:backward", 1, width, loss_backward});
  if (!has_heads) return all;
  const QuantSpec groups{{.group_size = kHeadDim}, false, DType::none};
  all.push_back({"add_rms_norm:groups", 1, width, add_norm(NormKind::rms, groups)});
  all.push_back({"activate:groups", 1, width, activator({}, groups)});
  for (const auto& [name, quant] : {std::pair{":mxfp8", Quant{DType::fp8_e4m3, Scheme::mx_floor}},
                                    {":mxfp4", {DType::fp4_e2m1, Scheme::mx_floor}},
                                    {":nvfp4", {DType::fp4_e2m1, Scheme::nvfp4}}}) {
    const std::string format = name;
    all.push_back({"quantize" + format, 1, width, quantizer(quant)});
    all.push_back({"dequantize" + format, 1, width, dequantizer(quant)});
    all.push_back({"add_rms_norm" + format, 1, width, add_norm(NormKind::rms, QuantSpec{quant})});
    all.push_back({"activate" + format, 1, width, activator({}, QuantSpec{quant})});
  }
  all.push_back({"write_cache", heads, kHeadDim, cacher(DType::none)});
  all.push_back({"write_cache:int8", heads, kHeadDim, cacher(DType::int8)});
  all.push_back({"rms_norm:gate", heads, kHeadDim, gated_norm(false)});
  all.push_back({"rms_norm:gate:backward", heads, kHeadDim, gated_norm(false, true)});
  all.push_back({"qk_norm_rope", heads, kHeadDim, attention_inputs(Cache::none)});
  all.push_back({"qk_norm_rope:cache", heads, kHeadDim, attention_inputs(Cache::floats)});
  all.push_back({"qk_norm_rope:fp8", heads, kHeadDim, attention_inputs(Cache::fp8)});
  all.push_back({"apply_rope", heads, kHeadDim, from_tables(Pairing::half)});
  all.push_back({"apply_rope:interleave", heads, kHeadDim, from_tables(Pairing::interleave)});
  all.push_back({"apply_rope:bhsd", heads, kHeadDim, from_tables_bhsd});
  all.push_back({"rope", heads, kHeadDim, from_positions(Pairing::half)});
  all.push_back({"rope:interleave", heads, kHeadDim, from_positions(Pairing::interleave)});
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

void verify(const Problem& problem, const Context& device, const Context& reference) {
  const int64_t tokens = problem.inputs[0].shape[kTokenAxis];
  const int64_t count = std::min<int64_t>(tokens, 16);
  for (const int64_t first : {int64_t{0}, tokens - count}) {
    const Problem part = problem.slice(kTokenAxis, first, count);
    if (!problem.separate) {
      verify_step(part, reference);
      continue;
    }
    // The caches also hold the other tokens, so the separate calls write into copies of them.
    Problem again = part.with_fresh_outputs();
    for (size_t i = part.outputs.size() - part.whole_outputs; i < part.outputs.size(); ++i) {
      again.outputs[i] = part.outputs[i].copy();
    }
    for (const Problem& step : problem.separate(again)) {
      step.run(device);
      if (step.name != kScatter) verify_step(step, reference);
    }
    expect_same_bits(part.outputs, again.outputs, part.describe());
  }
}

}  // namespace mortar::tools
