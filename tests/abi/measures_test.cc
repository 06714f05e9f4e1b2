// The conformance suite's measures must notice what they are there to notice.
#include <gtest/gtest.h>

#include <cmath>

#include "problems/compare.h"

namespace mortar::tools {
namespace {

Array ones(DType dtype) { return Array::of(dtype, {1, 1, 1, 1000}, {1}); }

// Ones, with the first few moved by some steps of their dtype.
Array moved(DType dtype, int count, double steps) {
  Array array = ones(dtype);
  for (int i = 0; i < count; ++i) array.set(i, 1 + steps * ulp(dtype, 1));
  return array;
}

void expect_accurate(const Array& got) {
  Accuracy accuracy;
  accuracy.add({"ones", {ones(got.type())}}, got, ones(got.type()));
  accuracy.expect_share();
}

TEST(Measures, Accuracy) {
  EXPECT_NO_THROW(expect_accurate(moved(DType::f32, 1000, 3)));
  EXPECT_THROW(expect_accurate(moved(DType::f32, 1, 4)), Failure);
  for (const DType dtype : {DType::f16, DType::bf16}) {
    EXPECT_NO_THROW(expect_accurate(moved(dtype, 1, 1)));
    EXPECT_THROW(expect_accurate(moved(dtype, 2, 1)), Failure);
    EXPECT_THROW(expect_accurate(moved(dtype, 1, 2)), Failure);
    EXPECT_THROW(expect_accurate(moved(dtype, 1, NAN)), Failure);
  }
}

TEST(Measures, Angles) {
  const Problem problem{.rope = Rope({.head_dim = 1000})};
  EXPECT_NO_THROW(expect_angles(problem, moved(DType::f32, 1, 11), ones(DType::f32)));
  EXPECT_THROW(expect_angles(problem, moved(DType::f32, 1, 12), ones(DType::f32)), Failure);
}

TEST(Measures, Bits) {
  const auto one = [](double value) { return Array::of(DType::f16, {1}, {value}); };
  EXPECT_THROW(expect_same_bits(one(0.0), one(-0.0), ""), Failure);
  EXPECT_THROW(expect_same_bits(one(NAN), one(1), ""), Failure);
  EXPECT_NO_THROW(expect_same_bits(one(NAN), one(-NAN), ""));
  EXPECT_THROW(expect_near(one(NAN), {1}, 9, ""), Failure);
}

}  // namespace
}  // namespace mortar::tools
