// What only C and C++ callers can get wrong in reading a config, and damaged text for the
// sanitizers.
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "mortar/mortar.hpp"

namespace mortar {
namespace {

constexpr std::string_view kConfig = R"({"model_type": "glm", "head_dim": 8, "x": [NaN, "\"é"],
  "layer_types": ["a"], "per_layer_config": {"0": {"rope_theta": 100}},
  "rope_scaling": {"type": "linear", "factor": 2, "mrope_section": [1, 1, 0]}})";

TEST(Config, IsReadFromTextThatHasNoTerminator) {
  const std::string longer = std::string(kConfig) + "}}";
  const Rope rope = Rope::from_config({.json = {longer.data(), kConfig.size()}, .layer_type = "a"});
  EXPECT_EQ(rope.pairing(), Pairing::interleave);
  ASSERT_EQ(rope.rotary_dim(), 4);
  EXPECT_DOUBLE_EQ(rope.frequencies()[1], 0.05);
  EXPECT_TRUE(std::string_view(rope.explanation()).starts_with("model_type"));
}

TEST(Config, ScalingAppliesToTheBase) {
  const Rope rope({.head_dim = 4, .base = 100, .scaling = R"({"type": "linear", "factor": 2})"});
  EXPECT_DOUBLE_EQ(rope.frequencies()[1], 0.05);
  EXPECT_STREQ(Rope({.head_dim = 4}).explanation(), "");
}

TEST(Config, BadOptionsGiveAStatusAndNoRope) {
  constexpr size_t kSize = sizeof(mortar_config_rope_options);
  const int32_t no_pairing = 4;
  const mortar_config_rope_options bad[] = {
      {.size = kSize},
      {.size = kSize, .path = "config.json", .json = "{}", .json_bytes = 2},
      {.size = kSize, .json = "{", .json_bytes = 1},
      {.size = kSize, .json = "{}", .json_bytes = 2, .pairing = &no_pairing}};
  mortar_rope* rope = nullptr;
  for (const mortar_config_rope_options& options : bad) {
    EXPECT_EQ(mortar_rope_from_config(&options, &rope, nullptr), MORTAR_INVALID_ARGUMENT);
    EXPECT_EQ(rope, nullptr);
  }
  const double gain = 2;
  const mortar_rope_options both{
      .size = sizeof(both), .head_dim = 4, .base = 100, .gain = &gain, .scaling = "{}"};
  EXPECT_EQ(mortar_rope_create(&both, &rope, nullptr), MORTAR_INVALID_ARGUMENT);
}

TEST(Config, DamagedTextIsReadOrRefused) {
  constexpr std::string_view kBytes{"{}[]\",:\\-.0129eN \0\xD8\xFE\xFF", 21};
  constexpr int kTrials = 20000;
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string text(trial % 8 == 0 ? kConfig.substr(0, 1 + random() % kConfig.size()) : kConfig);
    for (int i = 0; i <= trial % 2; ++i)
      text[random() % text.size()] = kBytes[random() % kBytes.size()];
    try {
      Rope::from_config({.json = text, .layer_type = "a"});
    } catch (const Error& error) {
      ASSERT_TRUE(std::string_view(error.what()).starts_with("Rope.from_config: ")) << text;
      ++refused;
    }
  }
  EXPECT_GT(refused, kTrials / 2);
  EXPECT_LT(refused, kTrials);
}

}  // namespace
}  // namespace mortar
