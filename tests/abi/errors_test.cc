// Bad input through the C ABI: a typed status, a message that names it, and no output written.
#include <gtest/gtest.h>

#include <cmath>

#include "calls.h"

namespace mortar::tools {
namespace {

struct Refusal : testing::Test, Calls {
  void expect(mortar_status got, mortar_status status, const std::string& start) {
    EXPECT_STREQ(mortar_status_name(got), mortar_status_name(status)) << error.message;
    EXPECT_EQ(std::string(error.message).substr(0, start.size()), start);
    EXPECT_TRUE(outputs_untouched());
  }
  void expect(size_t operation, mortar_status status, const std::string& message) {
    const Operation& chosen = operations[operation];
    expect(chosen.call(), status, chosen.name + ": " + message);
  }
};

enum : size_t {
  kNorm,
  kQuantize,
  kDequantize,
  kApplyRope,
  kRotate,
  kTables,
  kAdd,
  kPartial,
  kCombine,
  kQk,
  kRescale,
  kActivate,
  kSoftmax
};

struct AnyOperation : Refusal, testing::WithParamInterface<size_t> {
  const Operation& operation = operations[GetParam()];
  Array& input = *operation.input_array;

  void expect_of_input(mortar_status status, const std::string& message) {
    expect(GetParam(), status, operation.input_name + " must " + message);
  }
};

INSTANTIATE_TEST_SUITE_P(Each, AnyOperation, testing::Range<size_t>(kNorm, kSoftmax + 1));

TEST_P(AnyOperation, IsValidAsItStands) {
  EXPECT_EQ(operation.call(), MORTAR_OK) << error.message;
  EXPECT_FALSE(outputs_untouched());
}

TEST_P(AnyOperation, NullTensor) {
  *operation.input = nullptr;
  expect_of_input(MORTAR_INVALID_ARGUMENT, "be given, got null");
}

TEST_P(AnyOperation, NullData) {
  input.data = nullptr;
  expect_of_input(MORTAR_INVALID_ARGUMENT, "have data, got null");
}

TEST_P(AnyOperation, NullOutputData) {
  operation.output->data = nullptr;
  expect(GetParam(), MORTAR_INVALID_ARGUMENT, "");
}

TEST_P(AnyOperation, WrongDType) {
  const int32_t known = GetParam() == kTables ? MORTAR_F32 : MORTAR_INT64;
  for (const int32_t dtype : {0, -1, 99, known}) {
    input.dtype = dtype;
    expect_of_input(MORTAR_UNSUPPORTED_DTYPE, "be ");
  }
}

TEST_P(AnyOperation, WrongRank) {
  for (const int32_t rank : {-1, 9, INT32_MAX}) {
    input.rank = rank;
    expect_of_input(MORTAR_INVALID_SHAPE, "have at most 8 axes, got " + std::to_string(rank));
  }
}

TEST_P(AnyOperation, NegativeSize) {
  input.shape[0] = -2;
  expect_of_input(MORTAR_INVALID_SHAPE, "have no negative size, got shape (-2,");
}

TEST_P(AnyOperation, WrongOutputShape) {
  operation.output->shape[0] = 1;
  expect(GetParam(), MORTAR_INVALID_SHAPE, "");
}

TEST_P(AnyOperation, OverflowingCount) {
  input.rank = 3;
  input.shape[0] = input.shape[1] = int64_t{1} << 32;
  input.shape[2] = 8;
  input.strides[0] = input.strides[1] = 0;
  expect_of_input(MORTAR_OVERFLOW, "have at most 2^56 elements, got shape (4294967296,");
}

TEST_P(AnyOperation, OverflowingStride) {
  for (const int64_t stride : {INT64_MAX, INT64_MIN, -(int64_t{1} << 55)}) {
    input.strides[0] = stride;
    expect_of_input(MORTAR_OVERFLOW, "");
  }
}

TEST_P(AnyOperation, PartialOverlap) {
  input.data = operation.output->address(4);
  expect(GetParam(), MORTAR_OVERLAP, "");
}

TEST_P(AnyOperation, UnsetStructSize) {
  *operation.size = 0;
  EXPECT_EQ(operation.call(), MORTAR_INVALID_ARGUMENT);
  EXPECT_TRUE(std::string(error.message).ends_with("args.size must be the struct's sizeof, got 0"));
}

TEST_P(AnyOperation, PartOutsideItsParts) {
  launch.part = launch.parts = 3;
  expect(GetParam(), MORTAR_OUT_OF_RANGE, "launch.part must be from 0 to parts - 1, got 3 of 3");
}

TEST_F(Refusal, EmptyRow) {
  x.shape[2] = codes.shape[2] = 0;
  for (size_t i = kNorm; i < kTables; ++i) {
    expect(
        i, MORTAR_EMPTY_ROW,
        operations[i].input_name + " must have rows of at least one element, got shape (2, 3, 0)");
  }
}

TEST_F(Refusal, NullContextOrArguments) {
  expect(mortar_norm(nullptr, &norm, nullptr, &error), MORTAR_INVALID_ARGUMENT,
         "norm: context must be given, got null");
  expect(mortar_norm(context.get(), nullptr, nullptr, &error), MORTAR_INVALID_ARGUMENT,
         "norm: args must be given, got null");
  EXPECT_EQ(mortar_norm(nullptr, nullptr, nullptr, nullptr), MORTAR_INVALID_ARGUMENT);
  expect(mortar_context_create(nullptr, nullptr, &error), MORTAR_INVALID_ARGUMENT, "context: ");
  mortar_rope* made = nullptr;
  expect(mortar_rope_create(nullptr, &made, &error), MORTAR_INVALID_ARGUMENT, "Rope: options must");
  EXPECT_EQ(made, nullptr);
  norm.out = nullptr;
  expect(kNorm, MORTAR_INVALID_ARGUMENT, "out must be given, got null");
  rotate.rope = nullptr;
  expect(kRotate, MORTAR_INVALID_ARGUMENT, "rope must be given, got null");
  quantize.quant = nullptr;
  expect(kQuantize, MORTAR_INVALID_ARGUMENT, "quant must be given, got null");
}

TEST_F(Refusal, WrongWeightShape) {
  row.shape[0] = 7;
  expect(kNorm, MORTAR_INVALID_SHAPE, "weight must broadcast to shape (2, 3, 8), got (7,)");
}

TEST_F(Refusal, NegativeOrNaNEps) {
  norm.eps = -1;
  expect(kNorm, MORTAR_OUT_OF_RANGE, "eps must be finite and not negative, got -1");
  norm.eps = NAN;
  expect(kNorm, MORTAR_OUT_OF_RANGE, "eps must be finite and not negative, got nan");
}

TEST_F(Refusal, OddRotatedWidth) {
  apply_rope.rotary_dim = 7;
  expect(kApplyRope, MORTAR_INVALID_SHAPE, "rotary_dim, the rotated width, must be even, got 7");
}

TEST_F(Refusal, BoundsOutOfOrder) {
  const int32_t bound = 7;
  quant.quant_min = quant.quant_max = &bound;
  expect(kQuantize, MORTAR_OUT_OF_RANGE, "quant_min must be below quant_max, got 7 and 7");
}

TEST_F(Refusal, UnknownOptions) {
  quant.scheme = apply_rope.pairing = tables.table = 40;
  rotate.layout = norm.rounding = -1;
  expect(kQuantize, MORTAR_INVALID_ARGUMENT, "scheme must be from 0 to 14, got 40");
  expect(kApplyRope, MORTAR_INVALID_ARGUMENT, "pairing must be from 0 to 3, got 40");
  expect(kTables, MORTAR_INVALID_ARGUMENT, "table must be from 0 to 1, got 40");
  expect(kRotate, MORTAR_INVALID_ARGUMENT, "layout must be from 0 to 3, got -1");
  expect(kNorm, MORTAR_INVALID_ARGUMENT, "rounding must be from 0 to 3, got -1");
}

TEST_F(Refusal, OutputsThatOverlapEachOther) {
  tables.sin = tables.cos;
  expect(kTables, MORTAR_OVERLAP, "cos must share no memory with sin");
}

TEST_F(Refusal, TheSameTensorAsInputAndWeightMayNotBeReplaced) {
  norm.x = norm.weight = norm.out;
  expect(kNorm, MORTAR_OVERLAP, "out must share no memory with weight");
}

TEST_F(Refusal, CppThrows) {
  try {
    rms_norm(context, {.x = x, .eps = -1, .out = out});
    ADD_FAILURE();
  } catch (const Error& thrown) {
    EXPECT_EQ(thrown.status(), Status::out_of_range);
    EXPECT_STREQ(thrown.what(), "rms_norm: eps must be finite and not negative, got -1");
  }
}

}  // namespace
}  // namespace mortar::tools
