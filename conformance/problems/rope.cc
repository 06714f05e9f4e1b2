#include "problems/rope.h"

#include <cmath>

namespace mortar::tools {
namespace {

constexpr int64_t kTableRows = 11;

// A cosine and sine with only exact arithmetic, so that every platform draws the same.
std::pair<double, double> point_on_circle(Random& random) {
  const double t = random.uniform(-3, 3);
  return {(1 - t * t) / (1 + t * t), 2 * t / (1 + t * t)};
}

int64_t draw_rotary_dim(Random& random, int64_t width, Pairing pairing) {
  const int64_t multiple = pairing == Pairing::quarter ? 4 : 2;
  return multiple * (random.coin() ? width / multiple : random.integer(1, width / multiple));
}

Rounding draw_rope_rounding(Random& random) {
  return random.pick({Rounding::once, Rounding::once, Rounding::each_step});
}

TableSpec draw_tables(Random& random, const Array& x) {
  const Pairing pairing = draw_pairing(random, x.width());
  return {draw_float(random, x.type()),
          pairing,
          random.pick({Table::column, Table::pair}),
          draw_rotary_dim(random, x.width(), pairing),
          random.coin(),
          draw_rope_rounding(random),
          draw_float(random, x.type())};
}

}  // namespace

Pairing draw_pairing(Random& random, int64_t width) {
  const Pairing pairing =
      random.pick({Pairing::half, Pairing::interleave, Pairing::quarter, Pairing::interleave_half});
  return pairing == Pairing::quarter && width < 4 ? Pairing::half : pairing;
}

PositionSpec draw_positions(Random& random, const Array& x) {
  const Pairing pairing = draw_pairing(random, x.width());
  const int64_t pairs = draw_rotary_dim(random, x.width(), pairing) / 2;
  const int64_t num_axes = random.pick({1, 1, 3});
  std::vector<double> frequencies;
  std::vector<int32_t> axes;
  for (int64_t k = 0; k < pairs; ++k) {
    const double fraction = random.uniform(0.5, 1);
    frequencies.push_back(std::ldexp(fraction, static_cast<int>(-16 * k / pairs)));
    axes.push_back(static_cast<int32_t>(random.integer(0, num_axes - 1)));
  }
  const Rope rope =
      Rope::from_frequencies({x.width(), frequencies, axes, num_axes, random.pick({1.0, 1.2}),
                              pairing, random.pick({Angles::exact, Angles::exact, Angles::f32})});
  return {rope,
          random.pick({DType::int32, DType::int64}),
          random.pick<int64_t>({100, int64_t{1} << 20, int64_t{1} << 31}),
          random.integer(0, 3) == 0,
          draw_rope_rounding(random),
          draw_float(random, x.type())};
}

Array positions_for(const Rope& rope, const Array& positions) {
  const Array axes_first = positions.drop_axis(kHeadAxis).swap_axes(1, 2).swap_axes(0, 1);
  return rope.num_axes() == 1 ? axes_first.drop_axis(0) : axes_first;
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
       {wanted_output(wanted.dx, given[0].sizes()),
        summed_output(wanted.first, wanted.summed, width),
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

namespace {

Problem by_tables(Random& random, const Array& x) {
  return table_problem(random, x, draw_tables(random, x));
}

Problem by_positions(Random& random, const Array& x) {
  return position_problem(random, x, draw_positions(random, x));
}

template <bool kSums>
Problem table_gradient(Random& random, const Array& x) {
  const TableSpec spec = draw_tables(random, x);
  const Problem forward = table_problem(random, x, spec);
  return table_gradient_problem(random, forward, spec, draw_wanted(random, x, kSums));
}

Problem position_gradient(Random& random, const Array& x) {
  const PositionSpec spec = draw_positions(random, x);
  return position_gradient_problem(random, position_problem(random, x, spec), spec);
}

const Families<20> kRopes = {
    {"apply_rope", by_tables, kRoundsOnce | kAccurate | kInPlace, 2},
    {"rope", by_positions, kRoundsOnce | kInPlace, 2},
};

const Families<150> kRopeGradients = {
    {"apply_rope backward", table_gradient<false>, 0, 2},
    {"apply_rope backward+sums", table_gradient<true>, kHasWholeOutputs | kCloseGradient, 2},
    {"rope backward", position_gradient, kCloseGradient, 2},
};

}  // namespace
}  // namespace mortar::tools
