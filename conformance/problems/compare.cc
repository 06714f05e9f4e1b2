#include "problems/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <sstream>

#include "core/pairing.h"

namespace mortar::tools {
namespace {

[[noreturn]] void differ(const std::string& what, int64_t index, double got, double want) {
  std::ostringstream text;
  text.precision(9);
  text << what << ": element " << index << " is " << got << ", not " << want;
  throw Failure(text.str());
}

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

bool alike(const Array& a, const Array& b) {
  return a.dtype == b.dtype &&
         (!a || std::equal(a.shape, a.shape + a.rank, b.shape, b.shape + b.rank));
}

// The array itself where it is laid out so, and otherwise a copy.
Array row_major(const Array& array) {
  int64_t stride = 1;
  for (int axis = array.rank - 1; axis >= 0; --axis) {
    if (array.shape[axis] > 1 && array.strides[axis] != stride) return array.copy();
    stride *= array.shape[axis];
  }
  return array;
}

}  // namespace

double ulp(DType dtype, double value) {
  const int mantissa = dtype == DType::f32 ? 23 : (dtype == DType::f16 ? 10 : 7);
  const int least_exponent = dtype == DType::f16 ? -14 : -126;
  return std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - mantissa);
}

void expect_same_bits(const Array& got, const Array& want, const std::string& what) {
  if (!alike(got, want)) throw Failure(what + ": the shapes or dtypes differ");
  const Array a = row_major(got);
  const Array b = row_major(want);
  if (a.count() == 0 || std::memcmp(a.data, b.data, a.bytes()) == 0) return;
  for (int64_t i = 0, count = a.count(); i < count; ++i) {
    const bool equal = std::memcmp(a.address(i), b.address(i), size_of(a.type())) == 0;
    if (!equal && !(std::isnan(a[i]) && std::isnan(b[i]))) differ(what, i, a[i], b[i]);
  }
}

void expect_same_bits(const Arrays& got, const Arrays& want, const std::string& what) {
  for (size_t i = 0; i < want.size(); ++i) {
    expect_same_bits(got[i], want[i], what + ", output " + std::to_string(i));
  }
}

void expect_near(const Array& got, const std::vector<double>& want, double tolerance,
                 const std::string& what) {
  const std::vector<double> values = got.values();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const double expected = want[i % want.size()];
    if (!same(values[i], expected) && !(std::abs(values[i] - expected) <= tolerance)) {
      differ(what, i, values[i], expected);
    }
  }
}

void expect_close(const Array& result, const Array& reference, double share,
                  const std::string& what, double least_size) {
  const std::vector<double> got = result.values();
  const std::vector<double> want = reference.values();
  for (int64_t first = 0; first < std::ssize(want); first += reference.width()) {
    const int64_t end = first + reference.width();
    double largest = least_size;
    for (int64_t i = first; i < end; ++i) {
      if (std::isfinite(want[i])) largest = std::max(largest, std::abs(want[i]));
    }
    for (int64_t i = first; i < end; ++i) {
      const double error = std::abs(got[i] - want[i]);
      if (same(got[i], want[i]) || error <= share * largest + ulp(result.type(), want[i])) continue;
      throw Failure(what + ": element " + std::to_string(i) + " is off by " +
                    std::to_string(error / largest * 1e6) + " millionths of its row's largest");
    }
  }
}

void Accuracy::add(const Problem& problem, const Array& got, const Array& want) {
  const double ulps = problem.ulps - 0.5;  // which the reference's own store may take
  // A rounding to 16 bits, on store or on the way, may fall the other way.
  const DType x = problem.inputs[0].type();
  DType coarsest = got.type();
  if (problem.rounds_stepwise && ulp(x, 1) > ulp(coarsest, 1)) coarsest = x;
  Tally& tally = coarsest == DType::f16 ? f16_ : bf16_;

  const std::vector<double> values = got.values();
  const std::vector<double> wanted = want.values();
  for (int64_t first = 0; first < std::ssize(wanted); first += want.width()) {
    const std::span row = std::span(wanted).subspan(first, want.width());
    double largest = 0;
    for (const double value : row) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    const double slack = ulps * ulp(DType::f32, largest);
    for (int64_t j = 0; j < want.width(); ++j) {
      const double value = values[first + j];
      const double error = std::abs(value - row[j]);
      if (coarsest != DType::f32) ++tally.outputs;
      if (same(value, row[j]) || (got.type() == DType::f32 && error <= slack)) continue;
      const double flip =
          problem.rounds_stepwise ? 4 * ulp(coarsest, largest) : ulp(coarsest, row[j]);
      if (coarsest == DType::f32 || !(error <= slack + flip)) {
        differ(problem.describe(), first + j, value, row[j]);
      }
      ++tally.missed;
    }
  }
}

void Accuracy::expect_share() const {
  for (const Tally& tally : {f16_, bf16_}) {
    expect(tally.missed * 1000 <= tally.outputs,
           std::to_string(tally.missed) + " of " + std::to_string(tally.outputs) +
               " outputs are not the correctly rounded value");
  }
}

void expect_angles(const Problem& problem, const Array& result, const Array& reference) {
  const std::vector<double> got = result.values();
  const std::vector<double> want = reference.values();
  const Rope& rope = problem.rope.value();
  const int64_t pairs = rope.rotary_dim() / 2;
  for (int64_t first = 0; first < std::ssize(want); first += reference.width()) {
    for (int64_t k = 0; k < pairs; ++k) {
      const auto [a, b] = core::written_columns(rope.pairing(), pairs, k);
      const double length = std::hypot(want[first + a], want[first + b]);
      for (const int64_t i : {first + a, first + b}) {
        const double stored = result.type() == DType::f32 ? 0 : ulp(result.type(), want[i]);
        if (!(std::abs(got[i] - want[i]) <= 1e-6 * length + stored)) {
          differ(problem.describe(), i, got[i], want[i]);
        }
      }
    }
    for (int64_t i = first + 2 * pairs; i < first + reference.width(); ++i) {
      if (got[i] != want[i]) differ(problem.describe(), i, got[i], want[i]);
    }
  }
}

}  // namespace mortar::tools
