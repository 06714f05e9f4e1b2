// Structs that grow, and queries.
#include <gtest/gtest.h>

#include <cstddef>
#include <typeinfo>

#include "calls.h"

namespace mortar::tools {
namespace {

struct Abi : testing::Test, Calls {};

TEST_F(Abi, AnOlderCallersShorterStructWorks) {
  norm.size = offsetof(mortar_norm_args, mean);
  norm.mean = &x;  // past its end, so never read
  EXPECT_EQ(mortar_norm(context.get(), &norm, nullptr, &error), MORTAR_OK) << error.message;

  mortar_context_options options{offsetof(mortar_context_options, threads), nullptr, nullptr, -7};
  ASSERT_EQ(mortar_context_describe(context.get(), &options, &error), MORTAR_OK);
  EXPECT_STREQ(options.device, "cpu");
  EXPECT_EQ(options.threads, -7);
}

// Calls `function` with a struct that has one more field, which is 1 and then 0.
template <class Struct, class Function>
void expect_only_zero_to_pass(const Struct& known, const Function& function) {
  struct {
    Struct known;
    int64_t unknown;
  } newer{known, 1};
  newer.known.size = sizeof(newer);
  EXPECT_EQ(function(&newer.known), MORTAR_UNSUPPORTED) << typeid(Struct).name();
  newer.unknown = 0;
  EXPECT_EQ(function(&newer.known), MORTAR_OK) << typeid(Struct).name();
}

TEST_F(Abi, ANewerCallersUnknownFieldMustBeZero) {
  const auto expect_of = [&](auto* operation, const auto& args) {
    expect_only_zero_to_pass(
        args, [&](auto* newer) { return operation(context.get(), newer, nullptr, &error); });
  };
  expect_of(mortar_norm, norm);
  expect_of(mortar_add, add);
  expect_of(mortar_quantize, quantize);
  expect_of(mortar_dequantize, dequantize);
  expect_of(mortar_apply_rope, apply_rope);
  expect_of(mortar_rope_rotate, rotate);
  expect_of(mortar_rope_tables, tables);
  expect_of(mortar_partial_stats, partial);
  expect_of(mortar_combine_stats, combine);
  expect_of(mortar_qk_norm_rope, qk);
  expect_of(mortar_norm_backward, mortar_norm_backward_args{.dy = &x, .x = &x, .dx = &out});
  expect_only_zero_to_pass(
      launch, [&](auto* newer) { return mortar_norm(context.get(), &norm, newer, &error); });
  expect_only_zero_to_pass(quant, [&](auto* newer) {
    quantize.quant = newer;
    return mortar_quantize(context.get(), &quantize, nullptr, &error);
  });
  expect_only_zero_to_pass(mortar_rope_options{.head_dim = 8, .base = 100}, [&](auto* newer) {
    mortar_rope* made = nullptr;
    const mortar_status status = mortar_rope_create(newer, &made, &error);
    mortar_rope_destroy(made);
    return status;
  });
}

TEST_F(Abi, AQueryNeedsNoDataAndRunsNothing) {
  mortar_plan plan{sizeof(plan), 99};
  launch.plan = &plan;
  x.data = codes.data = positions.data = parts.data = nullptr;
  for (const Operation& operation : operations) {
    ASSERT_EQ(operation.call(), MORTAR_OK) << error.message;
    EXPECT_EQ(plan.workspace_bytes, 0);
    EXPECT_TRUE(std::string(plan.kernel).starts_with(std::string("cpu/") + context.isa() + "/"));
  }
  EXPECT_TRUE(outputs_untouched());
  norm.eps = -1;
  EXPECT_EQ(operations[0].call(), MORTAR_OUT_OF_RANGE);
}

}  // namespace
}  // namespace mortar::tools
