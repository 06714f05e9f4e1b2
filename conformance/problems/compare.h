// The contracts' measures. Each throws a Failure that says what differed, and where.
#pragma once

#include <stdexcept>
#include <string>

#include "problems/problem.h"

namespace mortar::tools {

struct Failure : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw Failure(otherwise);
}

// The spacing of a float dtype at `value`.
double ulp(DType dtype, double value);

// All NaNs count as the same.
void expect_same_bits(const Array& got, const Array& want, const std::string& what);
void expect_same_bits(const Arrays& got, const Arrays& want, const std::string& what);

// Within `tolerance` of `want`, which repeats if it is short.
void expect_near(const Array& got, const std::vector<double>& want, double tolerance,
                 const std::string& what);

// Within `share` of the row's largest value or of `least_size`, plus the rounding of the store.
void expect_close(const Array& result, const Array& reference, double share,
                  const std::string& what, double least_size = 0);

// N2, over as many problems as it takes to measure a share of 0.1%.
class Accuracy {
 public:
  // Compares a problem's first output with the reference's.
  void add(const Problem& problem, const Array& got, const Array& want);
  void expect_share() const;

 private:
  struct Tally {
    int64_t outputs = 0;
    int64_t missed = 0;
  };
  Tally f16_;
  Tally bf16_;
};

// N3: within 1e-6 of each pair's length, plus the rounding of the store.
void expect_angles(const Problem& problem, const Array& result, const Array& reference);

}  // namespace mortar::tools
