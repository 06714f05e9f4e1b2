#include "problems/fusions.h"

#include <numeric>

#include "core/formats.h"

namespace mortar::tools {
namespace {

Array draw_slots(Random& random, const Array& q, const CacheSpec& spec, int64_t blocks) {
  std::vector<int64_t> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = blocks - 1; i > 0; --i) std::swap(order[i], order[random.integer(0, i)]);
  return Array::generate(
      spec.slots, {q.shape[kBatchAxis], q.shape[kTokenAxis], 1, 1}, [&](int64_t token) {
        if (spec.pads && random.integer(0, 4) == 0) return -1.0;
        const int64_t block = order[token / spec.block_size];
        return static_cast<double>(block * spec.block_size + token % spec.block_size);
      });
}

Array draw_scale(Random& random, const Array& heads, DType cache, int64_t scales) {
  if (cache == DType::none || core::is_float(cache) || scales == 0) return {};
  return Array::generate(DType::f32, {1, 1, scales > 1 ? heads.shape[kHeadAxis] : 1, 1},
                         [&](int64_t) { return random.uniform(0.002, 0.1); });
}

void move_to_slots(const Context&, const Arrays& in, const Arrays& out, const Launch&) {
  const Array& cache = out[0];
  const int64_t length = in[0].shape[kTokenAxis];
  const int64_t block_size = cache.shape[1];
  for (int64_t token = 0; token < in[1].count(); ++token) {
    const auto slot = static_cast<int64_t>(in[1][token]);
    if (slot < 0) continue;
    const Array heads =
        in[0].slice(kBatchAxis, token / length, 1).slice(kTokenAxis, token % length, 1);
    cache.slice(0, slot / block_size, 1)
        .slice(1, slot % block_size, 1)
        .assign(heads.as(cache.type()));
  }
}

void add_cache_steps(Array heads, const Array& slots, const Array& scale, const Array& cache,
                     std::vector<Problem>& steps) {
  if (!cache) return;
  if (!core::is_float(cache.type())) {
    Random unused(0);
    Problem step = quantize_problem(unused, heads, {{cache.type()}, false, DType::none});
    step.inputs[2] = scale ? scale : Array::of(DType::f32, {1, 1, 1, 1}, {1});
    step.outputs[1] = {};
    heads = step.outputs[0];
    steps.push_back(step);
  }
  steps.push_back({kScatter, {heads, slots}, {cache}, move_to_slots});
}

}  // namespace

Problem add_problem(const Array& x, const Array& residual) {
  return {"add",
          {x, residual},
          {output_like(x, residual.type())},
          [](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
            add(context, {in[0], in[1], out[0]}, launch);
          }};
}

Problem fused_row_problem(Random& random, const Array& x, const Array& residual,
                          const NormSpec& norm, const std::optional<QuantSpec>& quant) {
  const Problem adding = residual ? add_problem(x, residual) : Problem{.outputs = Arrays(1)};
  Problem norming = norm_problem(random, x, norm);
  const DType rounded_to = norming.outputs[0].type();
  Problem ending{.inputs = Arrays(4), .outputs = {norming.outputs[0], {}, {}, {}}};
  if (quant) ending = quantize_problem(random, norming.outputs[0], *quant);

  Problem fused{
      adding.name + " + " + norming.name + " + " + ending.name,
      {x, residual, norming.inputs[1], norming.inputs[2], ending.inputs[2], ending.inputs[3]},
      ending.outputs};
  fused.outputs.insert(fused.outputs.end(),
                       {norming.outputs[1], norming.outputs[2], adding.outputs[0]});
  fused.operation = [=](const Context& context, const Arrays& in, const Arrays& out,
                        const Launch& launch) {
    NormArgs args{in[0],
                  in[2],
                  in[3],
                  norm.eps,
                  norm.weight_offset,
                  norm.rounding,
                  -1,
                  quant ? Tensor() : Tensor(out[0]),
                  out[4],
                  out[5]};
    args.residual = Tensor(in[1]);
    args.residual_out = Tensor(out[kSumOutput]);
    if (quant) {
      args.out_dtype = rounded_to;
      args.quant = quant->with(in[4], in[5]);
      args.quantized = quant->quantized(out[0], out[1], out[2], out[3]);
    }
    run_norm(context, norm.kind, args, launch);
  };
  fused.separate = [rounded_to, adding = unwired(adding), norming = unwired(norming),
                    ending = unwired(ending)](const Problem& whole) {
    const Arrays& in = whole.inputs;
    const Arrays& out = whole.outputs;
    const Array y = ending.operation ? Array(rounded_to, in[0].sizes()) : out[0];
    std::vector<Problem> steps;
    if (in[1]) steps.push_back(rewired(adding, {in[0], in[1]}, {out[kSumOutput]}));
    steps.push_back(
        rewired(norming, {in[1] ? out[kSumOutput] : in[0], in[2], in[3]}, {y, out[4], out[5]}));
    if (ending.operation) {
      steps.push_back(rewired(ending, {y, {}, in[4], in[5]}, {out[0], out[1], out[2], out[3]}));
    }
    return steps;
  };
  return fused;
}

Problem cache_problem(Random& random, const Array& k, const Array& v, const CacheSpec& spec) {
  const int64_t blocks = (k.shape[kBatchAxis] * k.shape[kTokenAxis] - 1) / spec.block_size + 1;
  const auto cache_for = [&](const Array& x, DType dtype) {
    if (dtype == DType::none) return Array();
    return Array(dtype, {blocks, spec.block_size, x.shape[kHeadAxis], x.width()});
  };
  const bool caches = spec.k != DType::none || spec.v != DType::none;
  Problem problem{
      "write_cache",
      {k, v, caches ? draw_slots(random, k, spec, blocks) : Array(),
       draw_scale(random, k, spec.k, spec.scales), draw_scale(random, v, spec.v, spec.scales)},
      {cache_for(k, spec.k), cache_for(v, spec.v)}};
  problem.whole_outputs = 2;
  problem.operation = [](const Context& context, const Arrays& in, const Arrays& out,
                         const Launch& launch) {
    write_cache(context,
                {in[0], in[1], out[0], out[1], without_columns(without_columns(in[2])),
                 without_columns(per_head(in[3])), without_columns(per_head(in[4]))},
                launch);
  };
  problem.separate = [](const Problem& whole) {
    std::vector<Problem> steps;
    for (const size_t i : {0, 1})
      add_cache_steps(whole.inputs[i], whole.inputs[2], whole.inputs[3 + i], whole.outputs[i],
                      steps);
    return steps;
  };
  return problem;
}

Problem qkv_problem(Random& random, const Array& q, const Array& k, const Array& v,
                    const QkvSpec& spec) {
  const NormSpec norm = spec.norm.value_or(NormSpec{});
  const Problem norming = unwired(norm_problem(random, q.slice(kTokenAxis, 0, 1), norm));
  const Problem rotating = position_problem(random, q, spec.rotation);
  const auto weight = [&](const Array& x) {
    if (norm.weight == DType::none) return Array();
    const Shape shape = {1, 1, spec.weight_per_head ? x.shape[kHeadAxis] : 1, x.width()};
    return bell_array(random, norm.weight, shape, 0.3, 1 - norm.weight_offset);
  };
  const Problem caching = cache_problem(random, k, v, spec.cache);
  const Arrays& cached = caching.inputs;

  Problem fused{
      "qk " + (spec.norm ? norming.name + " + " : "") + rotating.name,
      {q, k, rotating.inputs[1], weight(q), weight(k), v, cached[2], cached[3], cached[4]},
      {rotating.outputs[0],
       {spec.rotation.out != DType::none ? spec.rotation.out : k.type(), k.sizes()},
       caching.outputs[0],
       caching.outputs[1]}};
  fused.whole_outputs = 2;
  fused.operation = [spec, norm](const Context& context, const Arrays& in, const Arrays& out,
                                 const Launch& launch) {
    const Rope& rope = spec.rotation.rope;
    qk_norm_rope(context, rope,
                 {.q = in[0],
                  .k = in[1],
                  .positions = positions_for(rope, in[2]),
                  .norm = spec.norm.has_value(),
                  .q_weight = per_head(in[3]),
                  .k_weight = per_head(in[4]),
                  .eps = norm.eps,
                  .weight_offset = norm.weight_offset,
                  .norm_rounding = norm.rounding,
                  .rope_rounding = spec.rotation.rounding,
                  .v = in[5],
                  .k_cache = out[2],
                  .v_cache = out[3],
                  .slots = without_columns(without_columns(in[6])),
                  .k_scale = without_columns(per_head(in[7])),
                  .v_scale = without_columns(per_head(in[8])),
                  .q_out = out[0],
                  .k_out = out[1]},
                 launch);
  };
  fused.separate = [norms = spec.norm.has_value(), norming,
                    rotating = unwired(rotating)](const Problem& whole) {
    const Arrays& in = whole.inputs;
    const Arrays& out = whole.outputs;
    std::vector<Problem> steps;
    for (const size_t i : {0, 1}) {
      const Array normed = norms ? Array(in[i].type(), in[i].sizes()) : in[i];
      if (norms) steps.push_back(rewired(norming, {in[i], in[3 + i], {}}, {normed, {}, {}}));
      steps.push_back(rewired(rotating, {normed, in[2]}, {out[i]}));
    }
    add_cache_steps(out[1], in[6], in[7], out[2], steps);
    add_cache_steps(in[5], in[6], in[8], out[3], steps);
    return steps;
  };
  return fused;
}

Problem qk_gradient_problem(Random& random, const Problem& forward, const QkvSpec& spec,
                            const GradientSpec& wanted) {
  const Arrays& given = forward.inputs;
  const auto dx = [&](const Array& x) {
    return wanted_output(wanted.dx != DType::none ? x.type() : DType::none, x.sizes());
  };
  const auto dweight = [&](const Array& weight) {
    return wanted_output(weight ? wanted.first : DType::none, weight.sizes());
  };
  const NormSpec norm = spec.norm.value_or(NormSpec{});
  const auto operation = [spec, norm](const Context& context, const Arrays& in, const Arrays& out,
                                      const Launch& launch) {
    const Rope& rope = spec.rotation.rope;
    qk_norm_rope_backward(
        context, rope,
        {in[5], in[6], in[0], in[1], positions_for(rope, in[2]), spec.norm.has_value(),
         per_head(in[3]), per_head(in[4]), norm.eps, norm.weight_offset, Layout::bshd, out[0],
         out[1], per_head(out[2]), per_head(out[3])},
        launch);
  };
  Problem problem{"backward of " + forward.name,
                  {given[0], given[1], given[2], given[3], given[4],
                   draw_dy(random, forward.outputs[0]), draw_dy(random, forward.outputs[1])},
                  {dx(given[0]), dx(given[1]), dweight(given[3]), dweight(given[4])},
                  operation};
  problem.separate = [spec, norm](const Problem& whole) {
    const Arrays& in = whole.inputs;
    const Arrays& out = whole.outputs;
    Random unused(0);
    std::vector<Problem> steps;
    for (const size_t i : {0, 1}) {
      const Array rotated = spec.norm || !out[i] ? Array(in[i].type(), in[i].sizes()) : out[i];
      Problem rotating = position_gradient_problem(
          unused, {.inputs = {in[i], in[2]}, .outputs = {in[i]}}, spec.rotation);
      rotating.inputs[0] = in[5 + i];
      rotating.outputs = {rotated};
      steps.push_back(rotating);
      if (!spec.norm) continue;
      GradientSpec sums{.first = out[2 + i].type()};
      if (out[2 + i]) sums.summed[kHeadAxis] = out[2 + i].shape[kHeadAxis];
      Problem normed = norm_gradient_problem(
          unused, {.inputs = {in[i], in[3 + i]}, .outputs = {rotated}}, norm, sums);
      normed.inputs[1] = rotated;
      normed.outputs = {out[i], {}, out[2 + i], {}};
      steps.push_back(normed);
    }
    return steps;
  };
  return with_workspace(problem);
}

namespace {

Problem added(Random& random, const Array& x) { return add_problem(x, draw_like(random, x)); }

template <bool kAdds, bool kQuantizes>
Problem fused_row(Random& random, const Array& x) {
  const Array residual = kAdds ? draw_like(random, x) : Array();
  const NormSpec spec = draw_norm(random, x, random.pick({NormKind::rms, NormKind::layer}));
  std::optional<QuantSpec> quant;
  if (kQuantizes) quant = draw_quant(random, x.width());
  return fused_row_problem(random, x, residual, spec, quant);
}

QkvSpec draw_qk(Random& random, const Array& x) {
  QkvSpec spec{draw_positions(random, x)};
  spec.rotation.shift = false;
  if (random.integer(0, 3) > 0) spec.norm = draw_norm(random, x, NormKind::rms);
  spec.weight_per_head = random.integer(0, 3) == 0;
  return spec;
}

Problem qk(Random& random, const Array& x) {
  const Array k = draw_like(random, x);
  return qkv_problem(random, x, k, {}, draw_qk(random, x));
}

CacheSpec draw_caches(Random& random, const Array& x) {
  const auto draw_cache = [&] {
    return random.pick(
        {DType::none, x.type(), draw_float(random), DType::fp8_e4m3, DType::fp8_e5m2, DType::int8});
  };
  return {draw_cache(),         draw_cache(),
          random.integer(0, 2), random.pick({1, 3, 16}),
          random.coin(),        random.pick({DType::int32, DType::int64})};
}

Problem cached(Random& random, const Array& x) {
  CacheSpec spec = draw_caches(random, x);
  if (spec.k == DType::none) spec.k = DType::int8;
  const int64_t heads = random.integer(1, 3);
  const int64_t width = random.pick({x.width(), random.integer(1, 200)});
  const Array v = spec.v != DType::none ? draw_like(random, x, heads, width) : Array();
  return cache_problem(random, x, v, spec);
}

Problem qkv(Random& random, const Array& x) {
  QkvSpec spec = draw_qk(random, x);
  spec.cache = draw_caches(random, x);
  const int64_t heads = random.pick<int64_t>({1, 2, x.shape[kHeadAxis], x.width() > 130 ? 3 : 70});
  const Array k = draw_like(random, x, heads, x.width());
  const int64_t v_width = random.pick({x.width(), x.width(), random.integer(1, 200)});
  const Array v = spec.cache.v != DType::none ? draw_like(random, x, heads, v_width) : Array();
  return qkv_problem(random, x, k, v, spec);
}

Problem qk_gradient(Random& random, const Array& x) {
  const Array k = draw_like(random, x, random.integer(1, 3), x.width());
  const QkvSpec spec = draw_qk(random, x);
  const Problem forward = qkv_problem(random, x, k, {}, spec);
  return qk_gradient_problem(random, forward, spec, draw_wanted(random, x, true));
}

const Families<40> kFusions = {
    {"add", added, kAccurate},
    {"add+norm", fused_row<true, false>, kFused},
    {"norm+quantize", fused_row<false, true>, kFused},
    {"add+norm+quantize", fused_row<true, true>, kFused},
    {"qk_norm_rope", qk, kFused, 2},
    {"qk_norm_rope+cache", qkv, kHasWholeOutputs | kFused, 2},
    {"write_cache", cached, kHasWholeOutputs | kFused},
};

const Families<160> kFusionGradients = {
    {"qk_norm_rope backward", qk_gradient, kHasWholeOutputs | kFused, 2},
};

}  // namespace
}  // namespace mortar::tools
