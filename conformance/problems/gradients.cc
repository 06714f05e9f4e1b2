#include "problems/gradients.h"

#include "problems/mirror.h"

namespace mortar::tools {
namespace {

Array draw_dy(Random& random, const Array& y) { return drawn_like(random, y, y.type()); }

Array output(DType dtype, const Shape& shape) {
  return dtype != DType::none ? Array(dtype, shape) : Array();
}

Array summed_output(DType dtype, Shape shape, int64_t width) {
  shape.push_back(width);
  return output(dtype, shape);
}

Array unaligned_bytes(size_t count) { return {DType::uint8, {static_cast<int64_t>(count)}, 1}; }

// Its last two outputs are summed. The workspace suits any slice of the problem.
// A CPU's is made beforehand, so that a call allocates nothing. A GPU's is made when it
// is needed, so that no GPU is opened in vain.
Problem with_workspace(Problem problem) {
  problem.whole_outputs = 2;
  size_t most = 0;
  for (const char* device : {"cpu", "reference"}) {
    const Context context({.device = device, .threads = 1});
    most =
        std::max(most, workspace_bytes([&](const Launch& query) { problem.run(context, query); }));
  }
  problem.runs_in_parts = most == 0;
  problem.operation = [operation = problem.operation, kept = unaligned_bytes(most)](
                          const Context& context, const Arrays& in, const Arrays& out,
                          Launch launch) {
    Array workspace = kept;
    if (launch.workspace.empty() && launch.plan == nullptr && is_gpu(context)) {
      workspace = unaligned_bytes(
          workspace_bytes([&](const Launch& query) { operation(context, in, out, query); }));
    }
    if (launch.workspace.empty()) {
      launch.workspace = {static_cast<std::byte*>(workspace.data),
                          static_cast<size_t>(workspace.bytes())};
    }
    operation(context, in, out, launch);
  };
  return problem;
}

}  // namespace

Problem norm_gradient_problem(Random& random, const Problem& forward, const NormSpec& spec,
                              const GradientSpec& wanted) {
  const Array& x = forward.inputs[0];
  const Array dy = draw_dy(random, forward.outputs[0]);
  const auto operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                                const Launch& launch) {
    norm_backward(context,
                  {spec.kind, in[1], in[0], in[2], spec.eps, spec.weight_offset, -1, in[3], out[0],
                   out[1], out[2], out[3]},
                  launch);
  };
  return with_workspace({"backward of " + forward.name,
                         {x, dy, forward.inputs[1], drawn_like(random, x, wanted.dsum)},
                         {output(wanted.dx, x.sizes()), output(wanted.dresidual, x.sizes()),
                          summed_output(wanted.first, wanted.summed, x.width()),
                          summed_output(wanted.second, wanted.summed, x.width())},
                         operation});
}

Problem gated_norm_gradient_problem(Random& random, const Problem& forward, const NormSpec& norm,
                                    const GateSpec& gate, const GradientSpec& wanted) {
  const Arrays& given = forward.inputs;
  const Array& x = given[0];
  const auto operation = [=](const Context& context, const Arrays& in, const Arrays& out,
                             const Launch& launch) {
    norm_backward(context,
                  {.dy = in[1],
                   .x = in[0],
                   .weight = in[3],
                   .eps = norm.eps,
                   .weight_offset = norm.weight_offset,
                   .dx = out[0],
                   .dweight = out[2],
                   .dbias = out[3],
                   .gate = in[2],
                   .gate_kind = gate.kind,
                   .gate_first = gate.first,
                   .bias = in[4],
                   .dgate = out[1]},
                  launch);
  };
  return with_workspace({"backward of " + forward.name,
                         {x, draw_dy(random, forward.outputs[0]), given[1], given[2], given[3]},
                         {output(wanted.dx, x.sizes()), output(wanted.partner, x.sizes()),
                          summed_output(wanted.first, wanted.summed, x.width()),
                          summed_output(wanted.second, wanted.summed, x.width())},
                         operation});
}

Problem scaled_add_gradient_problem(Random& random, const Problem& forward,
                                    const GradientSpec& wanted) {
  const Array& x = forward.inputs[0];
  const auto operation = [](const Context& context, const Arrays& in, const Arrays& out,
                            const Launch& launch) {
    add_backward(context, {in[0], in[1], in[2], out[0], out[1]}, launch);
  };
  return with_workspace(
      {"backward of " + forward.name,
       {draw_dy(random, forward.outputs[0]), x, forward.inputs[2]},
       {output(wanted.dx, x.sizes()), summed_output(wanted.first, wanted.summed, x.width()), {}},
       operation});
}

Problem activation_gradient_problem(Random& random, const Problem& forward,
                                    const ActivationSpec& spec, const GradientSpec& wanted) {
  const Array& x = forward.inputs[0];
  const Array& up = forward.inputs[1];
  Problem problem{
      "backward of " + forward.name,
      {x, draw_dy(random, forward.outputs[0]), up},
      {output(wanted.dx, x.sizes()), output(up ? wanted.partner : DType::none, x.sizes())}};
  if (spec.packing != Packing::apart)
    std::tie(problem.outputs[0], problem.outputs[1]) = packed_like(x, spec.packing);
  problem.operation = [o = spec.options](const Context& context, const Arrays& in,
                                         const Arrays& out, const Launch& launch) {
    activate_backward(context,
                      {in[1], in[0], in[2], o.kind, o.alpha, o.x_limit, o.activation_limit,
                       o.up_limit, o.up_offset, out[0], out[1]},
                      launch);
  };
  return problem;
}

Problem softmax_gradient_problem(Random& random, const Problem& forward, const SoftmaxSpec& spec,
                                 DType dx) {
  const Array y = forward.solve(Context({.threads = 1}))[0];
  return {
      "backward of " + forward.name,
      {draw_dy(random, y), y},
      {output_like(y, dx)},
      [spec](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
        softmax_backward(context, {in[0], in[1], spec.scale, spec.log, out[0]}, launch);
      }};
}

Problem loss_gradient_problem(Random& random, const Problem& forward, const LossSpec& spec,
                              DType dlogits) {
  const Array& logits = forward.inputs[0];
  Problem problem{"backward of " + forward.name,
                  {logits, forward.inputs[1], draw_dy(random, forward.outputs[0])},
                  {output_like(logits, dlogits), forward.outputs[0], forward.outputs[1]}};
  problem.runs_in_parts = !spec.keeps_stats;  // each part checks all of them
  problem.operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                             const Launch& launch) {
    CrossEntropyBackwardArgs args = backward_args(spec.options);
    args.logits = Tensor(in[0]);
    args.targets = Tensor(without_columns(in[1]));
    args.dloss = Tensor(without_columns(in[2]));
    args.dlogits = Tensor(out[0]);
    args.stats = Tensor(out[2]);
    if (out[2]) {
      run_loss(context, spec.options, in[0], in[1], out[1], out[2], launch);
    } else {
      args.loss = Tensor(without_columns(out[1]));
    }
    cross_entropy_backward(context, args, launch);
  };
  return problem;
}

Problem table_gradient_problem(Random& random, const Problem& forward, const TableSpec& spec,
                               const GradientSpec& wanted) {
  const Arrays& given = forward.inputs;
  const int64_t width = spec.width(given[0]);
  const auto operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                                const Launch& launch) {
    apply_rope_backward(
        context,
        {in[0], in[1], spec.table_for(in[0], in[2]), spec.table_for(in[0], in[3]), spec.pairing,
         spec.table, spec.rotary_dim, without_columns(in[4]), out[0], out[1], out[2]},
        launch);
  };
  return with_workspace(
      {"backward of " + forward.name,
       {draw_dy(random, forward.outputs[0]), given[0], given[1], given[2], given[3]},
       {output(wanted.dx, given[0].sizes()), summed_output(wanted.first, wanted.summed, width),
        summed_output(wanted.second, wanted.summed, width)},
       operation});
}

Problem position_gradient_problem(Random& random, const Problem& forward,
                                  const PositionSpec& spec) {
  const Array& x = forward.inputs[0];
  const auto operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                                const Launch& launch) {
    rope_backward(context, spec.rope,
                  {in[0], positions_for(spec.rope, in[1]), Layout::bshd, spec.shift, out[0]},
                  launch);
  };
  return {"backward of " + forward.name,
          {draw_dy(random, forward.outputs[0]), forward.inputs[1]},
          {{x.type(), x.sizes()}},
          operation};
}

Problem qk_gradient_problem(Random& random, const Problem& forward, const QkvSpec& spec,
                            const GradientSpec& wanted) {
  const Arrays& given = forward.inputs;
  const auto dx = [&](const Array& x) {
    return output(wanted.dx != DType::none ? x.type() : DType::none, x.sizes());
  };
  const auto dweight = [&](const Array& weight) {
    return output(weight ? wanted.first : DType::none, weight.sizes());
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

}  // namespace mortar::tools
