#include "problems/problem.h"

#include <algorithm>
#include <cmath>

namespace mortar::tools {
namespace {

constexpr int64_t kTableRows = 11;

// A cosine and sine with only exact arithmetic, so that every platform draws the same.
std::pair<double, double> point_on_circle(Random& random) {
  const double t = random.uniform(-3, 3);
  return {(1 - t * t) / (1 + t * t), 2 * t / (1 + t * t)};
}

}  // namespace

Problem Problem::with_fresh_outputs() const {
  Problem fresh = *this;
  for (Array& output : fresh.outputs) {
    if (output) output = Array(output.type(), output.sizes());
  }
  return fresh;
}

Arrays Problem::solve(const Context& context, const Launch& launch) const {
  const Problem fresh = with_fresh_outputs();
  fresh.run(context, launch);
  return fresh.outputs;
}

Problem Problem::slice(int axis, int64_t first, int64_t count) const {
  Problem part = *this;
  const auto cut = [&](Array& array) {
    if (array && array.shape[axis] > 1) array = array.slice(axis, first, count);
  };
  std::ranges::for_each(part.inputs, cut);
  std::for_each_n(part.outputs.begin(), outputs.size() - whole_outputs, cut);
  return part;
}

int64_t Problem::bytes() const {
  int64_t total = 0;
  for (const Array& input : inputs) total += input.bytes();
  for (const Array& output : outputs) total += output.bytes();
  return total;
}

std::string Problem::describe() const {
  std::string text = name + ";";
  for (const Array& input : inputs) text += " " + input.describe();
  text += " ->";
  for (const Array& output : outputs) text += " " + output.describe();
  return text;
}

Array per_column(Random& random, DType dtype, const Array& x, double deviation, double mean) {
  if (dtype == DType::none) return {};
  return bell_array(random, dtype, {1, 1, 1, x.width()}, deviation, mean);
}

Array integers(Random& random, DType dtype, const Shape& shape, int64_t least, int64_t most) {
  return Array::generate(dtype, shape,
                         [&](int64_t) { return static_cast<double>(random.integer(least, most)); });
}

Array drawn_like(Random& random, const Array& x, DType dtype) {
  if (dtype == DType::none) return {};
  // Drawing is slow, so past a million elements the values repeat.
  std::vector<double> values(std::min<int64_t>(x.count(), 1000003));
  for (double& value : values) value = random.bell();
  return Array::of(dtype, x.sizes(), values);
}

Array positions_for(const Rope& rope, const Array& positions) {
  const Array axes_first = positions.drop_axis(kHeadAxis).swap_axes(1, 2).swap_axes(0, 1);
  return rope.num_axes() == 1 ? axes_first.drop_axis(0) : axes_first;
}

void run_norm(const Context& context, NormKind kind, const NormArgs& args, const Launch& launch) {
  if (kind == NormKind::rms) return rms_norm(context, args, launch);
  if (kind == NormKind::layer) return layer_norm(context, args, launch);
  const EpsMode mode = kind == NormKind::l2 ? EpsMode::inside : EpsMode::floor;
  l2_norm(context, {args.x, args.eps.value_or(0), mode, args.out, args.stats}, launch);
}

Problem add_problem(const Array& x, const Array& residual) {
  return {"add",
          {x, residual},
          {output_like(x, residual.type())},
          [](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
            add(context, {in[0], in[1], out[0]}, launch);
          }};
}

Problem norm_problem(Random& random, const Array& x, const NormSpec& spec) {
  const auto statistic = [&](bool wanted) {
    return wanted ? Array(DType::f32, with_width(x.sizes(), 1)) : Array();
  };
  Problem problem{
      named("norm kind, rounding, offset:", spec.kind, spec.rounding, spec.weight_offset),
      {x, per_column(random, spec.weight, x, 0.3, 1 - spec.weight_offset),
       per_column(random, spec.bias, x, 0.3, 0)},
      {output_like(x, spec.out), statistic(spec.statistics && spec.kind == NormKind::layer),
       statistic(spec.statistics)}};
  problem.rounds_stepwise = spec.rounding != Rounding::once;
  problem.operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                             const Launch& launch) {
    run_norm(context, spec.kind,
             {in[0], in[1], in[2], spec.eps, spec.weight_offset, spec.rounding, -1, out[0], out[1],
              out[2]},
             launch);
  };
  return problem;
}

int64_t TableSpec::width(const Array& x) const {
  return (rotary_dim != 0 ? rotary_dim : x.width()) / (table == Table::column ? 1 : 2);
}

Tensor TableSpec::table_for(const Array& x, const Array& kept) const {
  if (!gathered) return kept;
  const int64_t step = kept.strides[kColumnAxis];
  return {kept.data, kept.type(), {kTableRows, width(x)}, {width(x) * step, step}};
}

Problem table_problem(Random& random, const Array& x, const TableSpec& spec) {
  const int64_t width = spec.width(x);
  const Shape shape = {1, spec.gathered ? 1 : x.shape[kTokenAxis], 1,
                       spec.gathered ? kTableRows * width : width};
  const Array cos(spec.tables, shape);
  const Array sin(spec.tables, shape);
  for (int64_t i = 0, count = cos.count(); i < count; ++i) {
    const auto [c, s] = point_on_circle(random);
    cos.set(i, c);
    sin.set(i, s);
  }
  Array ids;
  if (spec.gathered) {
    ids = integers(random, random.pick({DType::int32, DType::int64}),
                   {x.shape[kBatchAxis], x.shape[kTokenAxis], 1, 1}, 0, kTableRows - 1);
  }
  const auto operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                                const Launch& launch) {
    apply_rope(context,
               {in[0], spec.table_for(in[0], in[1]), spec.table_for(in[0], in[2]), spec.pairing,
                spec.table, spec.rotary_dim, without_columns(in[3]), spec.rounding, out[0]},
               launch);
  };
  return {named("apply_rope pairing, table, rotary_dim, rounding:", spec.pairing, spec.table,
                spec.rotary_dim, spec.rounding),
          {x, cos, sin, ids},
          {output_like(x, spec.out)},
          operation,
          spec.rounding != Rounding::once};
}

Problem position_problem(Random& random, const Array& x, const PositionSpec& spec) {
  const Shape shape = {x.shape[kBatchAxis], x.shape[kTokenAxis], 1, spec.rope.num_axes()};
  const auto operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                                const Launch& launch) {
    const Array positions = positions_for(spec.rope, in[1]);
    if (spec.shift)
      return spec.rope.shift(context, {in[0], positions, Layout::bshd, out[0]}, launch);
    spec.rope(context, {in[0], positions, Layout::bshd, spec.rounding, out[0]}, launch);
  };
  return {named("rope pairing, rotary_dim, angles, rounding, shift:", spec.rope.pairing(),
                spec.rope.rotary_dim(), spec.rope.angles(), spec.rounding, spec.shift),
          {x, integers(random, spec.positions, shape, -spec.farthest, spec.farthest - 1)},
          {output_like(x, spec.out)},
          operation,
          spec.rounding != Rounding::once,
          spec.rope};
}

}  // namespace mortar::tools
