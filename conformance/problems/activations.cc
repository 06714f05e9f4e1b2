#include "problems/activations.h"

#include "problems/fusions.h"

namespace mortar::tools {
namespace {

template <class Args>
Args ended(Args args, const Ending& ending) {
  args.out = ending.out;
  args.out_dtype = ending.out_dtype;
  args.quant = ending.quant;
  args.quantized = ending.quantized;
  args.smooth = ending.smooth;
  args.float_out = ending.float_out;
  return args;
}

RowWork in_floats(RowWork work) {
  work.operation = [run = work.ending_in](const Context& context, const Arrays& in,
                                          const Arrays& out, const Launch& launch) {
    run(context, in, out, {.out = out[0]}, launch);
  };
  return work;
}

NormArgs args_of(const NormSpec& norm, const Array& x, const Array& weight, const Array& bias) {
  return {x, weight, bias, norm.eps, norm.weight_offset, norm.rounding};
}

}  // namespace

std::pair<Array, Array> packed_like(const Array& x, Packing packing) {
  const int64_t width = x.width();
  const Array both(x.type(), with_width(x.sizes(), 2 * width));
  if (packing == Packing::halves)
    return {both.slice(kColumnAxis, 0, width), both.slice(kColumnAxis, width, width)};
  const int64_t first = packing == Packing::alternate ? 0 : 1;
  return {both.slice(kColumnAxis, first, width, 2), both.slice(kColumnAxis, 1 - first, width, 2)};
}

RowWork activation_problem(Random& random, const Array& x, const ActivationSpec& spec) {
  const ActivateArgs& options = spec.options;
  RowWork work{{named("activate kind, rounding, packing, alpha, limits:", options.kind,
                      options.rounding, spec.packing, options.alpha != 1,
                      options.x_limit || options.activation_limit || options.up_limit),
                {x, drawn_like(random, x, spec.up)},
                {output_like(x, spec.out)}}};
  if (spec.packing != Packing::apart) {
    const auto [first, second] = packed_like(x, spec.packing);
    first.assign(x);
    second.assign(drawn_like(random, x, x.type()));
    work.inputs = {first, second};
  }
  work.rounds_stepwise = options.rounding != Rounding::once;
  work.ending_in = [options](const Context& context, const Arrays& in, const Arrays&,
                             const Ending& ending, const Launch& launch) {
    ActivateArgs args = options;
    args.x = Tensor(in[0]);
    args.up = Tensor(in[1]);
    activate(context, ended(args, ending), launch);
  };
  return in_floats(work);
}

RowWork gated_norm_problem(Random& random, const Array& x, const NormSpec& norm,
                           const GateSpec& gate) {
  const Problem plain = norm_problem(random, x, norm);
  RowWork work{{named("gate kind, first:", gate.kind, gate.first) + " of " + plain.name,
                {x, drawn_like(random, x, gate.dtype), plain.inputs[1], plain.inputs[2]},
                {plain.outputs[0], plain.outputs[2]}}};
  work.rounds_stepwise = plain.rounds_stepwise;
  work.ulps = 8;
  work.ending_in = [=](const Context& context, const Arrays& in, const Arrays& out,
                       const Ending& ending, const Launch& launch) {
    NormArgs args = args_of(norm, in[0], in[2], in[3]);
    args.inv_std = Tensor(out.back());
    args.gate = Tensor(in[1]);
    args.gate_kind = gate.kind;
    args.gate_first = gate.first;
    rms_norm(context, ended(args, ending), launch);
  };
  return in_floats(work);
}

Problem scaled_add_problem(const Array& x, const Array& residual, const Array& x_scale) {
  return {"scaled add",
          {x, residual, x_scale},
          {output_like(x, residual.type())},
          [](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
            add(context, {in[0], in[1], out[0], in[2]}, launch);
          }};
}

RowWork scaled_norm_problem(Random& random, const Array& x, const Array& residual,
                            const Array& x_scale, const NormSpec& norm) {
  const Problem adding =
      residual ? scaled_add_problem(x, residual, x_scale) : Problem{.outputs = Arrays(1)};
  const Problem norming = norm_problem(random, x, norm);
  RowWork work{{adding.name + " + " + norming.name,
                {x, residual, x_scale, norming.inputs[1], norming.inputs[2]},
                {norming.outputs[0], adding.outputs[0]}}};
  work.ending_in = [norm](const Context& context, const Arrays& in, const Arrays& out,
                          const Ending& ending, const Launch& launch) {
    NormArgs args = args_of(norm, in[0], in[3], in[4]);
    args.residual = Tensor(in[1]);
    args.x_scale = Tensor(in[2]);
    args.residual_out = Tensor(out.back());
    run_norm(context, norm.kind, ended(args, ending), launch);
  };
  work.separate = [adding = unwired(adding), norming = unwired(norming)](const Problem& whole) {
    const Arrays& in = whole.inputs;
    const Arrays& out = whole.outputs;
    std::vector<Problem> steps;
    if (in[1]) steps.push_back(rewired(adding, {in[0], in[1], in[2]}, {out[1]}));
    steps.push_back(rewired(norming, {in[1] ? out[1] : in[0], in[3], in[4]}, {out[0], {}, {}}));
    return steps;
  };
  return in_floats(work);
}

Problem quantizing(Random& random, const RowWork& work, const QuantSpec& spec, DType smooth,
                   bool float_out) {
  const DType rounded_to = work.outputs[0].type();
  const Problem ending = quantize_problem(random, work.outputs[0], spec, smooth);
  const size_t own = work.inputs.size();
  Problem fused{work.name + " + " + ending.name, work.inputs, ending.outputs};
  fused.inputs.insert(fused.inputs.end(), ending.inputs.begin() + 1, ending.inputs.end());
  fused.outputs.push_back(float_out ? work.outputs[0] : Array());
  fused.outputs.insert(fused.outputs.end(), work.outputs.begin() + 1, work.outputs.end());
  fused.operation = [=, run = work.ending_in](const Context& context, const Arrays& in,
                                              const Arrays& out, const Launch& launch) {
    run(context, in, out,
        {{},
         rounded_to,
         spec.with(in[own + 1], in[own + 2]),
         spec.quantized(out[0], out[1], out[2], out[3]),
         in[own],
         out[kFloatOutput]},
        launch);
  };
  fused.separate = [=, first = unwired(work), last = unwired(ending)](const Problem& whole) {
    const Arrays& in = whole.inputs;
    const Arrays& out = whole.outputs;
    Arrays floats(out.begin() + kFloatOutput, out.end());
    if (!floats[0]) floats[0] = Array(rounded_to, in[0].sizes());
    const Problem step = rewired(first, Arrays(in.begin(), in.end() - 3), floats);
    std::vector<Problem> steps = step.separate ? step.separate(step) : std::vector{step};
    steps.push_back(rewired(last, {floats[0], in[own], in[own + 1], in[own + 2]},
                            {out[0], out[1], out[2], out[3]}));
    return steps;
  };
  return fused;
}

}  // namespace mortar::tools
