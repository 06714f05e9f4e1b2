// Layout inference on its own. tests/torch/sharded_cases.py runs it under DTensor.
#include <gtest/gtest.h>

#include "mortar/mortar.hpp"

namespace mortar {
namespace {

using Codes = std::vector<int32_t>;

Sharded heads(const Codes& placements) { return {"x", {2, 4, 6, 8}, placements}; }

std::string refusal(const std::vector<Sharded>& operands) {
  try {
    infer_sharding("rope", 1, operands);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Sharding, AReplicatedOperandIsCutWhereItHasTheAxis) {
  const auto uses = infer_sharding("rope", 1,
                                   {heads({1, 2}),
                                    {"cos", {6, 8}, {kReplicate, kReplicate}},
                                    {"sin", {1, 6, 8}, {kReplicate, 1}},
                                    {"positions", {6, 6}, {kReplicate, kReplicate}, Codes{-1, 2}}});
  EXPECT_EQ(uses[0].cuts, (Codes{-1, -1}));
  EXPECT_EQ(uses[0].gradient, (Codes{1, 2}));
  EXPECT_EQ(uses[1].cuts, (Codes{-1, 0}));
  EXPECT_EQ(uses[1].gradient, (Codes{kPartial, kPartial}));
  EXPECT_EQ(uses[2].cuts, (Codes{-1, -1}));
  EXPECT_EQ(uses[2].gradient, (Codes{kPartial, 1}));
  EXPECT_EQ(uses[3].cuts, (Codes{-1, 1}));
}

TEST(Sharding, WhereXIsReplicatedSoIsAGradient) {
  const auto uses =
      infer_sharding("rms_norm", 0, {heads({kReplicate, 3}), {"weight", {8}, {kReplicate, 0}}});
  EXPECT_EQ(uses[1].gradient, (Codes{kReplicate, 0}));
}

TEST(Sharding, Refusals) {
  EXPECT_EQ(refusal({heads({0, 3})}),
            "rope: x must have its last axis replicated, got placements (Shard(0), Shard(3))");
  EXPECT_EQ(refusal({heads({0}), {"cos", {8}, {kPartial}}}),
            "rope: cos must not be Partial, got placements (Partial())");
  EXPECT_EQ(refusal({heads({0}), {"cos", {6, 8}, {0}}}),
            "rope: cos must be replicated, or sharded on the same axis and mesh axis as x, got "
            "placements (Shard(0)) beside (Shard(0)); its axis 0 is axis 2 of x");
  EXPECT_TRUE(
      refusal({heads({4})}).starts_with("rope: x must be replicated, or sharded on an axis"));
  EXPECT_TRUE(refusal({heads(Codes(8, INT32_MIN))}).ends_with("Shard(-2147483648))"));
  EXPECT_TRUE(refusal({heads(Codes(9, 0))}).starts_with("rope: mesh_rank must be from 0 to 8"));
  EXPECT_TRUE(
      refusal({heads({0}), {"cos", {8}, {}}}).starts_with("rope: cos must have a placement"));
  EXPECT_TRUE(refusal({}).starts_with("rope: count must"));
  EXPECT_EQ(mortar_infer_sharding(nullptr, nullptr), MORTAR_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace mortar
