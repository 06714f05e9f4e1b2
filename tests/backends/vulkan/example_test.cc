// examples/vulkan.cc prints the reference's numbers.
#include <cmath>
#include <cstdio>

#include "gpu.h"

namespace mortar::tools {
namespace {

using Example = NeedsGpu;

TEST_F(Example, PrintsTheReferencesCodesAndScales) {
  constexpr int64_t kWidth = 896;
  const auto sampled = [](const Shape& shape, double (*value)(double)) {
    return Array::generate(DType::f32, shape,
                           [&](int64_t i) { return value(static_cast<double>(i)); });
  };
  const Array x = sampled({5, kWidth}, [](double i) { return std::sin(i); });
  const Array residual = sampled({5, kWidth}, [](double i) { return std::cos(0.3 * i); });
  const Array weight = sampled({kWidth}, [](double i) { return 1 + i / 1024; });

  // NOLINTNEXTLINE(bugprone-command-processor): the build gives the path
  FILE* output = popen("'" EXAMPLE "'", "r");
  ASSERT_NE(output, nullptr);
  for (const int64_t tokens : {5, 1}) {
    const Array sum = residual.slice(0, 0, tokens);
    const Array codes(DType::int8, {tokens, kWidth});
    const Array scales(DType::f32, {tokens, 1});
    add_rms_norm(reference, {.x = x.slice(0, 0, tokens),
                             .weight = weight,
                             .quant = Quant{},
                             .quantized = {codes, scales},
                             .residual = sum,
                             .residual_out = sum});
    for (int64_t token = 0; token < tokens; ++token) {
      char line[4096] = "";
      ASSERT_NE(std::fgets(line, sizeof(line), output), nullptr);
      std::string start = "token " + std::to_string(token) + ": ";
      for (int64_t i = 0; i < 4; ++i) {
        start += std::to_string(static_cast<int>(codes[token * kWidth + i])) + " ";
      }
      start += "... times ";
      ASSERT_EQ(std::string(line).substr(0, start.size()), start) << line;
      EXPECT_NEAR(std::stod(line + start.size()), scales[token], 1e-7);
    }
  }
  EXPECT_EQ(std::fgetc(output), EOF);  // nor did the validation layers add anything
  EXPECT_EQ(pclose(output), 0);
}

}  // namespace
}  // namespace mortar::tools
