#include "problems/activations.h"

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

RowWork ending_in_floats(RowWork work) {
  work.operation = [run = work.ending_in](const Context& context, const Arrays& in,
                                          const Arrays& out, const Launch& launch) {
    run(context, in, out, {.out = out[0]}, launch);
  };
  return work;
}

NormArgs args_of(const NormSpec& norm, const Array& x, const Array& weight, const Array& bias) {
  return {x, weight, bias, norm.eps, norm.weight_offset, norm.rounding};
}

// Two arrays of x's shape and dtype that are parts of one.
std::pair<Array, Array> packed_like(const Array& x, Packing packing) {
  const int64_t width = x.width();
  const Array both(x.type(), with_width(x.sizes(), 2 * width));
  if (packing == Packing::halves)
    return {both.slice(kColumnAxis, 0, width), both.slice(kColumnAxis, width, width)};
  const int64_t first = packing == Packing::alternate ? 0 : 1;
  return {both.slice(kColumnAxis, first, width, 2), both.slice(kColumnAxis, 1 - first, width, 2)};
}

}  // namespace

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
  return ending_in_floats(work);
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
  return ending_in_floats(work);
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
  return ending_in_floats(work);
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

Problem activation_gradient_problem(Random& random, const Problem& forward,
                                    const ActivationSpec& spec, const GradientSpec& wanted) {
  const Array& x = forward.inputs[0];
  const Array& up = forward.inputs[1];
  Problem problem{"backward of " + forward.name,
                  {x, draw_dy(random, forward.outputs[0]), up},
                  {wanted_output(wanted.dx, x.sizes()),
                   wanted_output(up ? wanted.partner : DType::none, x.sizes())}};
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
  return with_workspace(
      {"backward of " + forward.name,
       {x, draw_dy(random, forward.outputs[0]), given[1], given[2], given[3]},
       {wanted_output(wanted.dx, x.sizes()), wanted_output(wanted.partner, x.sizes()),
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
  return with_workspace({"backward of " + forward.name,
                         {draw_dy(random, forward.outputs[0]), x, forward.inputs[2]},
                         {wanted_output(wanted.dx, x.sizes()),
                          summed_output(wanted.first, wanted.summed, x.width()),
                          {}},
                         operation});
}

namespace {

Activation draw_kind(Random& random) {
  return random.coin() ? Activation::silu : Activation{static_cast<int32_t>(random.integer(0, 5))};
}

ActivationSpec draw_activation(Random& random, const Array& x) {
  ActivationSpec spec{{.kind = draw_kind(random)}, draw_optional(random, x.type())};
  ActivateArgs& options = spec.options;
  spec.out = draw_float(random, x.type());
  if (options.kind == Activation::silu) options.alpha = random.pick({1.0F, 1.0F, 1.702F});
  options.rounding =
      random.pick({Rounding::once, Rounding::once, Rounding::before_up, Rounding::each_step});
  const bool limited = random.integer(0, 2) == 0;
  if (limited && random.coin()) options.x_limit = 1.5F;
  if (limited && random.coin()) options.activation_limit = 0.75F;
  if (spec.up == DType::none) return spec;
  if (limited && random.coin()) options.up_limit = 1.25F;
  if (limited && random.coin()) options.up_offset = 1;
  if (spec.up == x.type()) spec.packing = Packing{static_cast<int>(random.integer(0, 3))};
  return spec;
}

GateSpec draw_gate(Random& random, const Array& x) {
  return {draw_kind(random), random.coin(), draw_float(random, x.type())};
}

Array draw_x_scale(Random& random, const Array& x) {
  Shape shape = x.sizes();
  for (int64_t& size : shape)
    size = random.integer(0, &size == &shape.back() ? 5 : 1) == 0 ? 1 : size;
  shape[kBatchAxis] = shape[kTokenAxis] > 1 ? x.shape[kBatchAxis] : 1;
  return bell_array(random, draw_float(random, x.type()), shape);
}

RowWork draw_activated(Random& random, const Array& x) {
  return activation_problem(random, x, draw_activation(random, x));
}

RowWork draw_gated(Random& random, const Array& x) {
  const NormSpec norm = draw_norm(random, x, NormKind::rms);
  return gated_norm_problem(random, x, norm, draw_gate(random, x));
}

// As often as not it has no x_scale, or not even a residual, for the quantiser's other options.
template <bool kAlwaysScaled>
RowWork draw_scaled(Random& random, const Array& x) {
  const int64_t operands = kAlwaysScaled ? 2 : random.pick({0, 1, 2, 2});
  const Array residual = operands > 0 ? draw_like(random, x) : Array();
  const Array x_scale = operands > 1 ? draw_x_scale(random, x) : Array();
  const NormKind kind = random.pick({NormKind::rms, NormKind::layer});
  return scaled_norm_problem(random, x, residual, x_scale, draw_norm(random, x, kind));
}

template <RowWork (*kDraw)(Random&, const Array&)>
Problem in_floats(Random& random, const Array& x) {
  return kDraw(random, x);
}

template <RowWork (*kDraw)(Random&, const Array&)>
Problem in_codes(Random& random, const Array& x) {
  const RowWork work = kDraw(random, x);
  const QuantSpec spec = draw_quant(random, x.width());
  const DType smooth = draw_smooth(random, x);
  return quantizing(random, work, spec, smooth, random.integer(0, 2) == 0);
}

Problem scaled_sum(Random& random, const Array& x) {
  const Array residual = draw_like(random, x);
  return scaled_add_problem(x, residual, draw_x_scale(random, x));
}

template <bool kSums>
Problem gated_gradient(Random& random, const Array& x) {
  const NormSpec norm = draw_norm(random, x, NormKind::rms);
  const GateSpec gate = draw_gate(random, x);
  const Problem forward = gated_norm_problem(random, x, norm, gate);
  GradientSpec wanted = draw_wanted(random, x, kSums);
  wanted.partner = draw_optional(random, x.type());
  return gated_norm_gradient_problem(random, forward, norm, gate, wanted);
}

Problem scaled_sum_gradient(Random& random, const Array& x) {
  const Problem forward = scaled_sum(random, x);
  return scaled_add_gradient_problem(random, forward, draw_wanted(random, x, true));
}

Problem activation_gradient(Random& random, const Array& x) {
  const ActivationSpec spec = draw_activation(random, x);
  const Problem forward = activation_problem(random, x, spec);
  return activation_gradient_problem(
      random, forward, spec,
      {.dx = draw_float(random, x.type()), .partner = draw_optional(random, x.type())});
}

const Families<50> kActivations = {
    {"activate", in_floats<draw_activated>, kRoundsOnce | kAccurate},
    {"activate+quantize", in_codes<draw_activated>, kFused},
    {"gated norm", in_floats<draw_gated>, kInPlace},
    {"gated norm+quantize", in_codes<draw_gated>, kFused},
    {"scaled add", scaled_sum, kAccurate},
    {"scaled add+norm", in_floats<draw_scaled<true>>, kFused},
    {"scaled add+norm+quantize", in_codes<draw_scaled<false>>, kFused},
};

const Families<120> kActivationGradients = {
    {"gated norm backward", gated_gradient<false>},
    {"gated norm backward+sums", gated_gradient<true>, kHasWholeOutputs | kCloseGradient},
    {"scaled add backward", scaled_sum_gradient, kHasWholeOutputs | kCloseGradient},
    {"activate backward", activation_gradient, kCloseGradient},
};

}  // namespace
}  // namespace mortar::tools
