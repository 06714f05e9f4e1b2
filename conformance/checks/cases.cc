// Inputs that broke other libraries. Each stands for a kind of fault, so it is tried on every
// operation that the kind could touch.
#include <cmath>

#include "checks/suite.h"
#include "problems/norms.h"
#include "problems/quantizers.h"
#include "problems/rope.h"

namespace mortar::tools {
namespace {

constexpr DType kFloats[] = {DType::f32, DType::f16, DType::bf16};
constexpr Pairing kPairings[] = {Pairing::half, Pairing::interleave, Pairing::quarter,
                                 Pairing::interleave_half};

Array row_of(DType dtype, const std::vector<double>& values) {
  return Array::of(dtype, {1, 1, 1, std::ssize(values)}, values);
}

Array solve_norm(Trial& trial, const Array& x, const NormSpec& spec) {
  return norm_problem(trial.random, x, spec).solve(trial.device)[0];
}

// The message of the error that `call` must throw.
template <class Call>
std::string refusal(Status status, const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    expect(error.status() == status, std::string("the wrong status for ") + error.what());
    return error.what();
  }
  throw Failure("bad input was accepted");
}

// ---- Memory

void expect_in_place_on_view(Trial& trial, Problem problem) {
  const Array x = problem.inputs[0];
  problem.outputs[0] = x;
  const Arrays want = problem.solve(trial.device);
  const Array view = Array(x.type(), {x.shape[0], 5, 2, 96}).slice(kColumnAxis, 32, 64);
  view.assign(x);
  problem.inputs[0] = problem.outputs[0] = view;
  problem.run(trial.device);
  expect_same_bits(problem.outputs, want, problem.describe());
  expect(view.guards_intact(), "wrote outside the view: " + problem.describe());
}

void rope_in_place_on_view(Trial& trial) {
  for (const int64_t batch : {1, 3}) {
    for (const int64_t rotated : {64, 32}) {
      for (const Pairing pairing : kPairings) {
        for (const DType dtype : kFloats) {
          const Array x = bell_array(trial.random, dtype, {batch, 5, 2, 64});
          const Rope rope({.head_dim = 64, .pairing = pairing, .rotary_dim = rotated});
          Problem problem = position_problem(trial.random, x, {rope});
          problem.inputs[1] = Array::of(DType::int32, {1, 5, 1, 1}, {-3, -3, 0, 7, 7});
          expect_in_place_on_view(trial, problem);
          expect_in_place_on_view(
              trial, table_problem(trial.random, x, {.pairing = pairing, .rotary_dim = rotated}));
        }
      }
    }
  }
}

void norm_in_place_on_view(Trial& trial, const Family& family) {
  for (const int64_t batch : {1, 3}) {
    expect_in_place_on_view(trial, trial.draw(family, {batch, 5, 2, 64}));
  }
}

void tails(Trial& trial, const Family& family) {
  std::vector<int64_t> widths = {513, 769, 3584};
  for (int64_t width = family.min_width; width <= 130; ++width) widths.push_back(width);
  for (const int64_t width : widths) {
    const DType dtype = width == 769 ? DType::f16 : draw_float(trial.random);
    Problem problem = family.draw(trial.random, bell_array(trial.random, dtype, {1, 7, 1, width}));
    const Arrays together = problem.solve(trial.device);
    Array& out = problem.outputs[0];
    out = Array(out.type(), {1, 7, 1, out.width() + 64}).slice(kColumnAxis, 32, out.width());
    for (int64_t row = 0; row < 7; ++row) problem.slice(kTokenAxis, row, 1).run(trial.device);
    expect_same_bits(problem.outputs, together, problem.describe());
    expect(out.guards_intact(), "wrote past a row: " + problem.describe());
  }
}

void unaligned_base(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 60; ++draw) {
    const DType dtype = draw < 8 ? DType::bf16 : draw_float(trial.random);
    const Shape shape = draw < 8 ? Shape{1, 3, 2, 256} : draw_aligned_shape(trial.random);
    Problem problem = family.draw(trial.random, bell_array(trial.random, dtype, shape));
    const Arrays want = problem.solve(trial.device);
    for (Arrays* arrays : {&problem.inputs, &problem.outputs}) {
      for (Array& array : *arrays) {
        if (!array) continue;
        const Array shifted(array.type(), array.sizes(), 1);
        shifted.assign(array);
        array = shifted;
      }
    }
    problem.run(trial.device);
    expect_same_bits(problem.outputs, want, problem.describe());
  }
}

// ---- Shapes

void long_outer_axis(Trial& trial, const Family& family) {
  for (const int axis : {kBatchAxis, kTokenAxis, kHeadAxis}) {
    Shape shape = {1, 1, 1, 4};
    shape[axis] = axis == kHeadAxis ? 70000 : 65536;
    const Problem problem = trial.draw(family, shape);
    for (int64_t first = 0; first < shape[axis]; first += 30000) {
      problem.slice(axis, first, std::min<int64_t>(30000, shape[axis] - first)).run(trial.device);
    }
    expect_same_bits(problem.solve(trial.device), problem.outputs, problem.describe());
  }
}

void long_outer_axis_of_twos(Trial& trial) {
  for (const Shape& shape : {Shape{1, 65536, 1, 4}, {65536, 1, 1, 4}, {70000, 4}}) {
    const Array y(DType::f32, shape);
    rms_norm(trial.device, {.x = Array::of(DType::f32, shape, {2}), .eps = 0, .out = y});
    expect_near(y, {1}, 0, y.describe());
  }
}

void no_tokens(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 8; ++draw) {
    const Problem problem = trial.draw(family, {1, 0, 1, 7168});
    expect(problem.inputs[0].data == nullptr, "an empty array should have no data");
    problem.run(trial.device);
  }
}

void position_outside_table(Trial& trial) {
  const Array x = Array::of(DType::f32, {2, 8}, {1});
  const Array table = Array::of(DType::f32, {4, 8}, {1});
  const Array y(DType::f32, x.sizes());
  for (const int64_t id : {int64_t{4}, int64_t{-1}, (int64_t{1} << 32) + 1}) {
    const Array ids = Array::of(DType::int64, {2}, {0, static_cast<double>(id)});
    const std::string message = refusal(Status::out_of_range, [&] {
      apply_rope(trial.device, {.x = x, .cos = table, .sin = table, .position_ids = ids, .out = y});
    });
    expect(message.ends_with("got " + std::to_string(id)), "the id is not named in: " + message);
    expect_same_bits(y, Array(DType::f32, x.sizes()), "the output of a refused call");
  }
}

void odd_rotated_width(Trial& trial) {
  const Array x = bell_array(trial.random, DType::f32, {1, 2, 1, 33});
  refusal(Status::invalid_shape, [] { Rope({.head_dim = 33}); });
  refusal(Status::invalid_shape, [] { Rope::from_ggml({.head_dim = 64, .n_dims = 33}); });
  refusal(Status::invalid_shape, [&] { table_problem(trial.random, x, {}).run(trial.device); });
  for (const Problem& problem :
       {table_problem(trial.random, x, {.rotary_dim = 32}),
        position_problem(trial.random, x, {Rope({.head_dim = 33, .rotary_dim = 32})})}) {
    expect_same_bits(problem.solve(trial.device)[0].slice(kColumnAxis, 32, 1),
                     x.slice(kColumnAxis, 32, 1), "the column that is not rotated");
  }
}

// ---- Arithmetic

void variance_by_moments(Trial& trial) {
  const NormSpec spec{.kind = NormKind::layer, .eps = 1e-5F};
  expect_near(solve_norm(trial, row_of(DType::f32, {40000, 40001, 40002, 40003}), spec),
              {-1.341635, -0.447212, 0.447212, 1.341635}, 1e-6, "four neighbours");
  for (const DType dtype : kFloats) {
    expect_near(solve_norm(trial, Array::of(dtype, {1, 1, 1, 256}, {1234}), spec), {0}, 0,
                "a constant row");
  }
}

void sum_kept_in_f16(Trial& trial) {
  const Array x = Array::of(DType::f16, {1, 1, 1, 2048}, {1});
  x.set(0, 30000);
  for (const auto& [kind, first, rest] : {std::tuple{NormKind::rms, 45.2548, 0.00150849},
                                          {NormKind::layer, 45.2438, -0.0221025},
                                          {NormKind::l2, 0.999999, 3.33333e-5}}) {
    const Array want = Array::of(DType::f16, x.sizes(), {rest});
    want.set(0, first);
    expect_same_bits(solve_norm(trial, x, {.kind = kind}), want, "one large value");
  }
}

void coarse_angles(Trial& trial) {
  const Array x = Array::of(DType::f32, {1, 2, 1, 128}, {0});
  x.set(1, 1);
  x.set(129, 1);
  const Array y(DType::f32, x.sizes());
  const Array positions = Array::of(DType::int32, {2}, {131071, 1048575});
  for (const Rope& rope :
       {Rope({.head_dim = 128}), Rope::from_ggml({.head_dim = 128, .n_dims = 128, .mode = 2})}) {
    const std::vector<double> want = {-0.978271, -0.207331, 0.121168, 0.992632};
    rope(trial.device, {.x = x, .positions = positions, .out = y});
    expect_near(y.slice(kColumnAxis, 1, 2, 64), want, 1e-6, "rope");
    rope.shift(trial.device, {.x = x, .delta = positions, .out = y});
    expect_near(y.slice(kColumnAxis, 1, 2, 64), want, 1e-6, "shift");
    const Array tables = y.drop_axis(kHeadAxis).drop_axis(kBatchAxis);
    rope.tables(trial.device,
                {positions, Table::pair, tables.slice(1, 0, 64), tables.slice(1, 64, 64)});
    expect_near(y.slice(kColumnAxis, 1, 2, 64), want, 1e-6, "tables");
  }
}

void weight_of_another_dtype(Trial& trial) {
  const Array y(DType::bf16, {2, 100});
  for (const DType dtype : kFloats) {
    const Array weight = Array::of(dtype, {100}, {0.5});
    const Array twos = Array::of(DType::bf16, y.sizes(), {2});
    const Array alternating = Array::of(DType::bf16, y.sizes(), {2, -2});
    rms_norm(trial.device, {.x = twos, .weight = weight, .weight_offset = 1, .out = y});
    expect_near(y, {1.5}, 0, "rms_norm");
    layer_norm(trial.device, {.x = alternating, .weight = weight, .weight_offset = 1, .out = y});
    expect_near(y, {1.5, -1.5}, 0, "layer_norm");
  }
}

void where_l2_eps_goes(Trial& trial) {
  const Array x = row_of(DType::f32, {3e-4, 4e-4});
  expect_near(solve_norm(trial, x, {.kind = NormKind::l2}), {0.268328, 0.357771}, 1e-6, "inside");
  expect_near(solve_norm(trial, x, {.kind = NormKind::l2_floor}), {0.6, 0.8}, 1e-6, "floor");
}

// Half-precision norms as an execution provider tests them, against a serial f32 reference.
void provider_norms(Trial& trial, int64_t rows, int64_t width, float eps, DType dtype,
                    bool centre) {
  const auto formula = [](DType type, const Shape& shape, int64_t a, int64_t b, int64_t modulus,
                          double divisor, double shift) {
    return Array::generate(type, shape, [=](int64_t i) {
      return static_cast<double>((a * i + b) % modulus) / divisor + shift;
    });
  };
  const Array x = formula(DType::f16, {1, 1, rows, width}, 37, 11, 257, 64, -2);
  const Array weight = formula(dtype, {width}, 1, 0, 29, 64, 0.75);
  const Array bias = centre ? formula(dtype, {width}, 1, 0, 17, 128, -0.0625) : Array();
  Problem problem = norm_problem(
      trial.random, x, {centre ? NormKind::layer : NormKind::rms, {}, {}, eps, 0, {}, true});
  problem.inputs = {x, weight, bias};
  problem.run(trial.device);

  for (int64_t row = 0; row < rows; ++row) {
    const auto at = [&](int64_t j) { return static_cast<float>(x[row * width + j]); };
    float mean = 0;
    float variance = 0;
    for (int64_t j = 0; centre && j < width; ++j) mean += at(j) / static_cast<float>(width);
    for (int64_t j = 0; j < width; ++j) variance += (at(j) - mean) * (at(j) - mean);
    const float inv_std = 1 / std::sqrt(variance / static_cast<float>(width) + eps);
    std::vector<double> y(width);
    for (int64_t j = 0; j < width; ++j) {
      y[j] = (at(j) - mean) * inv_std * weight[j] + (centre ? bias[j] : 0);
    }
    const Arrays got = problem.slice(kHeadAxis, row, 1).outputs;
    expect_near(got[0], y, 2e-3, "y of " + problem.describe());
    expect_near(got[1], {mean}, 2e-3, "mean of " + problem.describe());
    expect_near(got[2], {inv_std}, 2e-3, "inv_std of " + problem.describe());
  }
}

void half_precision_norms(Trial& trial) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    for (const bool centre : {false, true}) {
      for (const int64_t width : {896, 1024}) provider_norms(trial, 3, width, 1e-5F, dtype, centre);
      for (const int64_t heads : {16, 8}) provider_norms(trial, heads, 128, 1e-6F, dtype, centre);
    }
  }
}

// ---- Quantisation

Arrays solve_quantize(Trial& trial, const Array& x, const QuantSpec& spec) {
  Problem problem = quantize_problem(trial.random, x, spec);
  if (spec.is_static) problem.inputs = {x, {}, row_of(DType::f32, {1}), {}};
  return problem.solve(trial.device);
}

void fusion_skips_a_rounding(Trial& trial) {
  const Array x = Array::of(DType::bf16, {64}, {1});
  const Array weight = Array::of(DType::f32, {64}, {1.0635});
  const Array one = Array::of(DType::f32, {1}, {1});
  const Array codes(DType::fp8_e4m3, {64});
  for (const auto& [through, want] : {std::pair{DType::none, 1.0}, {DType::f32, 1.125}}) {
    rms_norm(trial.device, {.x = x,
                            .weight = weight,
                            .eps = 0,
                            .out_dtype = through,
                            .quant = Quant{.dtype = DType::fp8_e4m3, .scale = one},
                            .quantized = {codes}});
    expect_near(codes, {want}, 0, "1.0635 as e4m3");
  }
}

void negative_zero_point(Trial& trial) {
  for (const Scheme scheme :
       {Scheme::asymmetric, Scheme::executorch, Scheme::decomposed_asymmetric, Scheme::onnx}) {
    const Arrays got = solve_quantize(trial, row_of(DType::f32, {0, 1, 2, 3}),
                                      {.quant = {.scheme = scheme}, .zero_point = DType::f32});
    expect_near(got[1], {3.0F / 255}, 0, "the scale");
    expect_near(got[2], {-128}, 0, "the zero point");
    const Array y(DType::f32, got[0].sizes());
    dequantize(trial.device, {.quantized = {got[0], got[1], got[2]}, .out = y});
    expect_near(y, {0, 1, 2, 3}, 1e-6, "the values that come back");
  }
}

void cast_truncates_or_wraps(Trial& trial) {
  expect_near(
      solve_quantize(trial, row_of(DType::f32, {127.6, 0.5, 1.5, 2.5}), {.is_static = true})[0],
      {127, 0, 2, 2}, 0, "int8");
  expect_near(solve_quantize(trial, row_of(DType::f32, {500}), {{DType::fp8_e4m3}, true})[0], {448},
              0, "e4m3");
}

void one_bound_ignored(Trial& trial) {
  const Array x = row_of(DType::f32, {-1000, 1000});
  for (const bool is_static : {false, true}) {
    expect_near(
        solve_quantize(trial, x, {{.scheme = Scheme::asymmetric, .quant_max = 7}, is_static})[0],
        {-128, 7}, 0, "quant_max alone");
    expect_near(
        solve_quantize(trial, x, {{.scheme = Scheme::asymmetric, .quant_min = -7}, is_static})[0],
        {-7, 127}, 0, "quant_min alone");
  }
}

void add_case_checks(Suite& suite) {
  suite.add("in place on a view: RoPE", rope_in_place_on_view);
  suite.add_for("in place on a view", norm_in_place_on_view, Applies::always,
                {"rms_norm", "layer_norm", "l2_norm"});
  suite.add_where("a tail spills into the next row", tails, Applies::always,
                  &Family::has_output_like_x);
  suite.add_each("an unaligned base", unaligned_base);
  suite.add_where("an outer axis above 65,535", long_outer_axis, Applies::always, &Family::by_rows);
  suite.add("an outer axis above 65,535: all twos", long_outer_axis_of_twos);
  suite.add_each("no tokens", no_tokens);
  suite.add("a position outside the table", position_outside_table);
  suite.add("an odd rotated width", odd_rotated_width);
  suite.add("variance by E[x^2] - E[x]^2", variance_by_moments);
  suite.add("a sum kept in f16", sum_kept_in_f16);
  suite.add("coarse angles", coarse_angles);
  suite.add("a weight of another dtype", weight_of_another_dtype);
  suite.add("where L2's eps goes", where_l2_eps_goes);
  suite.add("half-precision norms of an execution provider", half_precision_norms);
  suite.add("a fusion skips a rounding", fusion_skips_a_rounding);
  suite.add("a negative zero point", negative_zero_point);
  suite.add("a cast that truncates or wraps", cast_truncates_or_wraps);
  suite.add("one bound ignored", one_bound_ignored);
}
const Checks kCaseChecks(add_case_checks);

}  // namespace
}  // namespace mortar::tools
