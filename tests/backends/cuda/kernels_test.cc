// The choice of kernels, and the sizes that take a path of their own.
#include <set>

#include "backends/cuda/kernel_table.h"
#include "backends/cuda/params.h"
#include "gpu.h"
#include "model_calls.h"

namespace mortar::tools {
namespace {

using Names = std::vector<std::string>;

class Kernels : public OnGpu {
 protected:
  // Leaves the results in the problem's outputs.
  Names run(const Problem& problem) {
    Mirror mirror(gpu);
    const Problem moved = mirror.of(problem);
    const Graph graph(Stream(), [&](const Launch& launch) { moved.run(gpu, launch); });
    graph.replay();
    mirror.download(problem.outputs);
    Names names = graph.kernels();
    std::ranges::sort(names);
    return names;
  }

  Array draw(const Shape& shape, DType dtype = DType::bf16) {
    return bell_array(random, dtype, shape);
  }

  Problem gradient(const Array& x) {
    const NormSpec spec{.weight = x.type()};
    return norm_gradient_problem(random, norm_problem(random, x, spec), spec,
                                 {.dx = x.type(), .first = DType::f32});
  }
};

TEST_F(Kernels, EveryOneIsReached) {
  std::set<std::string> left;
  for (const cuda::Kernel& kernel : cuda::kKernels) left.insert(kernel.name);
  const Array x = draw({1, 3, 1, 64});
  const Rope rope({.head_dim = 64});
  const auto tables = [&](const Context& context, const Arrays& in, const Arrays& out,
                          const Launch& launch) {
    rope.tables(context, {in[0], Table::column, out[0], out[1]}, launch);
  };
  const auto reach = [&](const Problem& problem) {
    for (const std::string& name : run(problem)) left.erase(name);
  };
  reach({"tables", {Array::of(DType::int32, {1, 3, 1}, {5})}, {x.copy(), x.copy()}, tables});
  for (int round = 0; round < 40 && !left.empty(); ++round) {
    for (const Family& family : families()) {
      const int64_t width = std::array{128, 70, 1032, 16400}[round % 4];
      reach(family.draw(random, draw({1, 2, 2, width}, draw_float(random))));
    }
  }
  for (int draw = 0; draw < 2000 && !left.empty(); ++draw) reach(draw_model_call(random));
  EXPECT_EQ(left, std::set<std::string>{});
}

// The conformance suite draws its options at random, so it seldom meets a preset. It checks the
// strided kernels, which an unaligned first input calls for.
TEST_F(Kernels, PresetsGiveTheBitsOfTheStridedKernels) {
  for (int draw = 0; draw < 600; ++draw) {
    const Problem problem = draw_model_call(random);
    Problem strided = problem.with_fresh_outputs();
    strided.inputs[0] = Array(problem.inputs[0].type(), problem.inputs[0].sizes(), 1);
    strided.inputs[0].assign(problem.inputs[0]);
    const Names names = run(problem);
    ASSERT_NE(run(strided), names);
    expect_same_bits(problem.outputs, strided.outputs, names.back() + ": " + problem.describe());
  }
}

TEST_F(Kernels, AModelsCallsAreOneTunedLaunchEach) {
  const Array x = draw({1, 3, 1, 4096});
  const Array q = draw({1, 3, 32, 128});
  const Rope rope({.head_dim = 128});
  const NormSpec norm{.weight = DType::f32};
  const QuantSpec groups{{.dtype = DType::fp8_e4m3, .group_size = 128}};
  const QkvSpec attention{{rope}, norm, false, {.k = DType::fp8_e4m3, .v = DType::bf16}};
  EXPECT_EQ(run(norm_problem(random, x, norm)), Names{"norm_bf16"});
  EXPECT_EQ(run(norm_problem(random, q, {NormKind::layer, DType::f16, DType::f16})),
            Names{"norm_bf16"});
  EXPECT_EQ(run(fused_row_problem(random, x, x.as(DType::f32), norm, {})), Names{"norm_mixed"});
  EXPECT_EQ(run(fused_row_problem(random, x, x.copy(), norm, groups)), Names{"quantize_bf16"});
  EXPECT_EQ(run(quantize_problem(random, x, {})), Names{"quantize_rows_bf16"});
  EXPECT_EQ(run(position_problem(random, q, {rope})), Names{"rope_bf16"});
  EXPECT_EQ(run(table_problem(random, q, {.gathered = true})), Names{"table_rope_bf16"});
  EXPECT_EQ(run(qkv_problem(random, q, draw({1, 3, 8, 128}), draw({1, 3, 8, 128}), attention)),
            Names{"head_bf16"});
  EXPECT_EQ(run(gradient(x)), (Names{"fold_strided", "rms_gradient_bf16"}));
}

TEST_F(Kernels, ThePartsOfOneProjectionTakeAlignedKernels) {
  const Array x = draw({1, 3, 1, 4096});
  const auto kernels_for = [&](const ActivateArgs& options, Packing packing) {
    const ActivationSpec spec{options, x.type(), packing};
    const RowWork work = activation_problem(random, x, spec);
    return Names{run(work).at(0), run(activation_gradient_problem(random, work, spec, {})).at(0),
                 run(quantizing(random, work, {})).at(0)};
  };
  EXPECT_EQ(kernels_for({}, Packing::halves),
            (Names{"swiglu_bf16", "swiglu_gradient_bf16", "swiglu_quantize_rows_bf16"}));
  EXPECT_EQ(kernels_for({.alpha = 1.702F, .x_limit = 7}, Packing::alternate),
            (Names{"clamped_swiglu_bf16", "activation_gradient_mixed", "gated_wide"}));
  EXPECT_EQ(kernels_for({.kind = Activation::gelu}, Packing::alternate_swapped),
            (Names{"activate_mixed", "activation_gradient_mixed", "gated_wide"}));
}

// Each stretch of the row raises the peak of every thread, which must then rescale its sum.
TEST_F(Kernels, TheLossOfLogitsThatRiseAlongAVocabulary) {
  constexpr int64_t kWidth = 262'144;
  for (const double rise : {0.01, 3.0, 300.0}) {
    const Array x = Array::generate(DType::f32, {1, 1, 1, kWidth}, [&](int64_t i) {
      return rise * static_cast<double>(i) / kWidth;
    });
    const Problem problem = loss_problem(random, x, {{.label_smoothing = 0.1F}});
    problem.inputs[1].set(0, kWidth - 1);
    EXPECT_EQ(run(problem), Names{"softmax_mixed"});
    expect_close(problem.outputs[0], problem.solve(reference)[0], 0x1p-23, problem.describe());
  }
}

TEST_F(Kernels, APlanNamesTheFirstAndLaunchesNone) {
  Mirror mirror(gpu);
  const Problem problem = mirror.of(gradient(draw({1, 3, 1, 4096})));
  mortar_plan plan{sizeof(plan)};
  const Graph graph(Stream(), [&](Launch launch) {
    launch.plan = &plan;
    problem.run(gpu, launch);
  });
  EXPECT_EQ(graph.kernels(), Names{});
  EXPECT_TRUE(std::string(plan.kernel).ends_with("/rms_gradient_bf16")) << plan.kernel;
}

TEST_F(Kernels, ARowOf2To32ColumnsHasAPlan) {
  constexpr int64_t kWidth = int64_t{1} << 32;
  mortar_plan plan{sizeof(plan)};
  dequantize(gpu,
             {.quantized = {{nullptr, DType::int8, {1, kWidth}}, {nullptr, DType::f32, {1, 1}}},
              .out = {nullptr, DType::f16, {1, kWidth}}},
             {.plan = &plan});
  EXPECT_TRUE(std::string(plan.kernel).ends_with("/dequantize_strided")) << plan.kernel;
}

TEST(Divisor, GivesTheQuotientOfEveryNumberBelow2To31) {
  Random random(3);
  for (int draw = 0; draw < 100000; ++draw) {
    const int64_t size = random.integer(1, (int64_t{1} << random.integer(1, 31)) - 1);
    const int64_t multiple = random.integer(1, INT32_MAX / size) * size;
    for (const int64_t number : {int64_t{0}, multiple - 1, multiple, int64_t{INT32_MAX}}) {
      ASSERT_EQ(cuda::Divisor::of(size).quotient(number), number / size) << number << " / " << size;
    }
  }
}

// More rows than shares, so that each share loops, in the held and in the streamed kernels.
TEST_F(Kernels, ColumnSumsOfMoreRowsThanShares) {
  for (const Shape& shape :
       {Shape{1, 530, 1, 4096}, {1, 270, 1, 8200}, {1, 270, 1, 8201}, {1, 140000, 1, 8}}) {
    const Problem problem = gradient(draw(shape));
    run(problem);
    const Array want = problem.solve(reference)[2];
    const double tolerance = 4e-6 * std::sqrt(shape[kTokenAxis]);
    for (int64_t i = 0; i < want.count(); ++i) {
      ASSERT_NEAR(problem.outputs[2][i], want[i], tolerance) << problem.describe();
    }
  }
}

TEST_F(Kernels, AHeadWithMorePairsThanALaunchHoldsWorksInPlace) {
  for (const Pairing pairing : {Pairing::half, Pairing::interleave_half}) {
    const QkvSpec spec{{Rope({.head_dim = 1100, .pairing = pairing, .rotary_dim = 1040})},
                       NormSpec{.weight = DType::f32}};
    Problem problem = qkv_problem(random, draw({1, 2, 2, 1100}), draw({1, 2, 1, 1100}), {}, spec);
    const Arrays want = solve_separately(problem, staged);
    std::copy_n(problem.inputs.begin(), 2, problem.outputs.begin());
    run(problem);
    expect_same_bits(problem.outputs, want, problem.describe());
  }
}

TEST_F(Kernels, OffsetsPass32Bits) {
  constexpr int64_t kApart = int64_t{1} << 30;  // elements of two bytes
  const auto memory = allocate(gpu, 4 * kApart + 4096);
  for (const int64_t width : {128, 126}) {
    const Array x = draw({1, 3, 1, width});
    for (Problem problem :
         {norm_problem(random, x, {}), position_problem(random, x, {Rope({.head_dim = width})})}) {
      const Array want = problem.solve(staged)[0];
      const Array got = x.copy();
      const auto bytes = static_cast<size_t>(2 * width);
      const auto far = [&](int64_t token) { return memory.get() + 2 * kApart * token; };
      for (const int64_t token : {0, 1, 2}) {
        copy(gpu, {Direction::to_device, x.address(token * width), far(token), bytes});
      }
      Mirror mirror(gpu);
      problem = mirror.of(problem);
      problem.inputs[0] = x.in(memory);
      problem.inputs[0].strides[kTokenAxis] = kApart;
      problem.outputs[0] = problem.inputs[0];
      problem.run(gpu);
      for (const int64_t token : {0, 1, 2}) {
        copy(gpu, {Direction::to_host, far(token), got.address(token * width), bytes});
      }
      expect_same_bits(got, want, problem.describe());
    }
  }
}

}  // namespace
}  // namespace mortar::tools
