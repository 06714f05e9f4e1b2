// The backward passes' calling contract. Their values are the conformance suite's business.
#include <gtest/gtest.h>

#include "problems/array.h"

namespace mortar::tools {
namespace {

struct Backward : testing::Test {
  Context context;
  Array x = Array::of(DType::f32, {2, 3, 8}, {1, 2, 3});
  Array row = Array::of(DType::f32, {8}, {0.5});
  Array dx{DType::f32, {2, 3, 8}};
  Array drow{DType::f32, {8}};
  Array memory{DType::uint8, {4096}};
  Launch launch{.workspace = {static_cast<std::byte*>(memory.data), 4096}};
  NormBackwardArgs norm{.dy = x, .x = x, .weight = row, .dx = dx, .dweight = drow};

  template <class Call>
  void expect_refusal(Status status, const std::string& start, const Call& call) {
    try {
      call();
      ADD_FAILURE() << "accepted: " << start;
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), status) << error.what();
      EXPECT_EQ(std::string(error.what()).substr(0, start.size()), start);
    }
    for (const Array& output : {dx, drow}) EXPECT_TRUE(output.slice(0, 0, 0).guards_intact());
  }

  void expect_of_norm(Status status, const std::string& message) {
    expect_refusal(status, "norm_backward: " + message,
                   [&] { norm_backward(context, norm, launch); });
  }

  size_t needed() {
    return workspace_bytes([&](const Launch& query) { norm_backward(context, norm, query); });
  }
};

TEST_F(Backward, OnlyASummedGradientNeedsAWorkspace) {
  const size_t bytes = needed();
  ASSERT_GT(bytes, 0);
  launch.workspace = launch.workspace.subspan(1, bytes - 1);
  expect_of_norm(Status::invalid_argument, "launch.workspace must have the plan's");
  launch.workspace = {launch.workspace.data(), bytes};
  norm_backward(context, norm, launch);
  EXPECT_TRUE(memory.slice(0, 1, static_cast<int64_t>(bytes)).guards_intact());

  norm.dweight = {};
  EXPECT_EQ(needed(), 0);
  EXPECT_NO_THROW(norm_backward(context, norm, {.part = 1, .parts = 2}));
}

TEST_F(Backward, TheWorkspaceIsNoOperand) {
  norm.weight = {memory.address(64), DType::f32, {8}};
  expect_of_norm(Status::overlap, "launch.workspace must share no memory with weight");
}

TEST_F(Backward, ASummedGradientIsNotDoneInParts) {
  launch.parts = 2;
  expect_of_norm(Status::unsupported, "a summed gradient must have the whole call");
}

TEST_F(Backward, NoGradientLiesOnAnInput) {
  norm.dx = Tensor(x);
  expect_of_norm(Status::overlap, "dx must share no memory with x");
  expect_refusal(Status::overlap, "apply_rope_backward: dx must share no memory with dy",
                 [&] { apply_rope_backward(context, {.dy = x, .cos = row, .sin = row, .dx = x}); });
  const Rope rope({.head_dim = 8});
  const Array positions = Array::of(DType::int32, {2}, {1});
  expect_refusal(Status::overlap, "rope_backward: dx must share no memory with dy", [&] {
    rope_backward(context, rope, {.dy = x, .positions = positions, .layout = Layout::thd, .dx = x});
  });
  expect_refusal(Status::overlap, "qk_norm_rope_backward: dq must share no memory with q", [&] {
    qk_norm_rope_backward(
        context, rope,
        {.dq_out = x, .q = x, .k = x, .positions = positions, .layout = Layout::thd, .dq = x});
  });
}

TEST_F(Backward, ShapesThatDoNotFit) {
  norm.dbias = Tensor(dx.slice(0, 0, 1));
  expect_of_norm(Status::invalid_shape, "dbias must have shape (8,)");
  norm.dbias = {};
  norm.dweight = Tensor(drow.slice(0, 0, 1));
  expect_of_norm(Status::invalid_shape, "dweight must have the whole rows");
  norm.dweight.rank = 99;
  expect_of_norm(Status::invalid_shape, "dweight must have at most 8 axes");
  norm.dy = Tensor(row);
  expect_of_norm(Status::invalid_shape, "dy must have shape (2, 3, 8)");
}

TEST_F(Backward, WhatAGradientNeedsMustBeGiven) {
  const Array stats(DType::f32, {2, 3, kStatsWidth});
  partial_stats(context, {.x = x, .out = stats});
  norm.stats = Tensor(stats);
  expect_of_norm(Status::invalid_argument, "row_sums must be given");
  expect_refusal(Status::invalid_argument, "apply_rope_backward: x must be given", [&] {
    apply_rope_backward(context, {.dy = x, .cos = row, .sin = row, .dx = dx, .dcos = drow}, launch);
  });
}

}  // namespace
}  // namespace mortar::tools
