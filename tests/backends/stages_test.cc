// What one who adds a stage relies on. It is built from the library's objects, to reach inside.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "api/call.h"
#include "backends/cpu/elementwise.h"
#include "backends/cpu/norm.h"
#include "mortar/mortar.hpp"

namespace mortar::core {

// A new optional stage of the row pipeline, which no back end knows.
struct NewStage {
  static constexpr Stage stage() { return Stage{40}; }
  View operand;
};

struct ExtendedTask : RowTask {
  std::optional<NewStage> extra;
};

MORTAR_MEMBERS(NewStage, operand)
void walk_members(ExtendedTask& task, const auto& visit) {
  walk(static_cast<RowTask&>(task), visit);
  walk(task.extra, visit);
}

template <bool kHasStage>
struct Lowered : ExtendedTask {
  Lowered() {
    if (kHasStage) extra.emplace();
  }
};

}  // namespace mortar::core

namespace mortar {
namespace {

class EachDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    try {
      context_.emplace(ContextOptions{.device = GetParam(), .host_tensors = true});
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  template <class Task>
  Status add(const mortar_launch* launch = nullptr) {
    float x[] = {1, 2};
    const Tensor in(x, DType::f32, {2});
    const Tensor out(sum_.data(), DType::f32, {2});
    const mortar_add_args args{sizeof(args), &in, &in, &out};
    return Status{api::call<Task>("add", "row", context_->get(), &args, launch, &error_)};
  }

  std::optional<Context> context_;
  std::vector<float> sum_ = {-1, -1};
  mortar_error error_{};
};

TEST_P(EachDevice, RefusesAStageThatItHasNotDeclared) {
  EXPECT_EQ(add<core::Lowered<true>>(), Status::unsupported);
  EXPECT_NE(std::string(error_.message).find("this device has no"), std::string::npos);
  EXPECT_EQ(sum_, (std::vector<float>{-1, -1}));

  mortar_plan plan{sizeof(plan)};
  const mortar_launch query{.size = sizeof(query), .plan = &plan};
  EXPECT_EQ(add<core::Lowered<true>>(&query), Status::unsupported);
}

TEST_P(EachDevice, RunsTheSameTaskWithoutThatStage) {
  EXPECT_EQ(add<core::Lowered<false>>(), Status::ok) << error_.message;
  EXPECT_EQ(sum_, (std::vector<float>{2, 4}));
}

INSTANTIATE_TEST_SUITE_P(Stages, EachDevice, testing::Values("cpu", "reference", "cuda", "vulkan"),
                         [](const auto& each) { return each.param; });

TEST(Stages, AnUndeclaredDTypeOrSchemeIsRefused) {
  const core::Features served{{}, {DType::f32}, {Scheme::symmetric}};
  const auto refusal = [&](const core::Features& used) {
    mortar_error error{};
    ops::Checker check("quantize", &error);
    return check.serves(served, used) ? "" : std::string(error.message);
  };
  EXPECT_EQ(refusal(served), "");
  EXPECT_NE(refusal({.dtypes = {DType::f32, DType::bf16}}).find("bf16"), std::string::npos);
  EXPECT_NE(refusal({.schemes = {Scheme::onnx}}).find("onnx"), std::string::npos);
}

// rms_norm(rms_norm(x * g)), which no operation asks for. The widest rows outgrow the buffers.
TEST(Stages, ComposeOnTheCpuInANewOrder) {
  for (const int64_t width : {3, 1000, 5000}) {
    constexpr int64_t kRows = 3;
    std::vector<float> x(kRows * width);
    std::vector<float> g(x.size());
    std::vector<float> y(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = static_cast<float>(i % 7) - 2.5F;
      g[i] = static_cast<float>(i % 5) + 1;
    }
    const Tensor tensors[] = {{x.data(), DType::f32, {kRows, width}},
                              {g.data(), DType::f32, {kRows, width}},
                              {y.data(), DType::f32, {kRows, width}}};
    ops::Checker check("add", nullptr);
    core::RowTask task;  // for its grid and views
    ASSERT_TRUE(ops::lower(
        check, mortar_add_args{sizeof(mortar_add_args), tensors, tensors + 1, tensors + 2}, task));
    const core::Grid& grid = task.grid;
    const core::NormStage norm{.kind = NormKind::rms, .eps = 0.5F};

    const cpu::Kernels& kernels = cpu::kernels_portable;
    cpu::Reader x_rows(kernels, grid, task.x, DType::f32);
    cpu::Reader g_rows(kernels, grid, task.add->residual, DType::f32);
    cpu::Elementwise product(kernels.multiply, x_rows, g_rows);
    cpu::Scratch<> scratch[2];
    cpu::Buffer products(grid, product, DType::f32, scratch[0].all());
    cpu::Normalizer first(kernels, grid, norm, products, DType::f32);
    cpu::Buffer normed(grid, first, DType::f32, scratch[1].all());
    cpu::Normalizer second(kernels, grid, norm, normed, DType::f32);
    cpu::Writer out(kernels, grid, task.add->sum, width, false);
    cpu::for_each_band(
        grid, 0, kRows, cpu::rows_per_band(width, second.max_elements()),
        [&](const cpu::Block& band) {
          second.begin(band);
          cpu::for_each_block(band, second.max_elements(), [&](const cpu::Block& block) {
            out.write(block, [&](const cpu::Tile& tile) { second.write(block, tile); });
          });
        });

    for (int64_t first_index = 0; first_index < std::ssize(x); first_index += width) {
      double mean_square = 0;
      for (int64_t i = first_index; i < first_index + width; ++i)
        mean_square += std::pow(x[i] * g[i], 2) / static_cast<double>(width);
      const double scale = 1 / std::sqrt(mean_square + 0.5 * (mean_square + 0.5));
      for (int64_t i = first_index; i < first_index + width; ++i)
        ASSERT_NEAR(y[i], x[i] * g[i] * scale, 2e-6) << "width " << width << ", element " << i;
    }
  }
}

}  // namespace
}  // namespace mortar
