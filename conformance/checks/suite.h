// The conformance suite. It uses the public API alone, and any back end goes through it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "problems/compare.h"
#include "problems/families.h"

namespace mortar::tools {

// What a check has to work with.
struct Trial {
  const Context& device;  // under test, on one thread
  const Context& reference;
  Random random;  // seeded by the check's name

  // A problem of a random dtype, on ordinary values.
  Problem draw(const Family& family, const Shape& shape) {
    return family.draw(random, bell_array(random, draw_float(random), shape));
  }
  Problem draw(const Family& family) { return draw(family, draw_shape(random, family.min_width)); }
};

enum class Applies {
  always,
  beside_reference,  // it compares with the reference, so says nothing of the reference itself
  to_simd,           // it compares with the CPU's portable kernels
  to_vulkan,
};

struct Check {
  std::string name;
  std::function<void(Trial&)> run;  // throws if it fails
  Applies applies = Applies::always;
};

class Suite {
 public:
  void add(const std::string& name, const std::function<void(Trial&)>& run,
           Applies applies = Applies::always) {
    checks_.push_back({name, run, applies});
  }

  // A check for every family, or for those that are named.
  void add_each(const std::string& name, void (*run)(Trial&, const Family&),
                Applies applies = Applies::always, const std::vector<std::string>& only = {}) {
    for (const std::string& wanted : only) {
      expect(std::ranges::count(families(), wanted, &Family::name) == 1, "no family is " + wanted);
    }
    for (const Family& family : families()) {
      if (!only.empty() && std::ranges::find(only, family.name) == only.end()) continue;
      add(name + ": " + family.name, [run, &family](Trial& trial) { run(trial, family); }, applies);
    }
  }

  // A check for every family that has a property.
  template <class Property>
  void add_where(const std::string& name, void (*run)(Trial&, const Family&), Applies applies,
                 const Property& holds) {
    for (const Family& family : families()) {
      if (std::invoke(holds, family)) add_each(name, run, applies, {family.name});
    }
  }

  const std::vector<Check>& checks() const { return checks_; }

 private:
  std::vector<Check> checks_;
};

// The same values in memory laid out at random: axes in another order, padded, stepped or reversed,
// from an address that is aligned only to the element.
Array scatter(Random& random, const Array& array, bool dense_rows);
void expect_guards(const Problem& problem);

// A Vulkan device that makes no promise may flush subnormals (N5). For one that does, this is a
// magnitude whose products stay normal. For any other device it is 0.
double min_magnitude(const Context& device);

// As a device that flushes would see them.
Array without_subnormals(Trial& trial, const Array& values);

// All 65,536 of a 16-bit dtype.
Array every_value(DType dtype);

// Each row has a magnitude of its own, from subnormal to the largest finite value.
Array extreme_rows(Random& random, DType dtype, int64_t width, double largest, double smallest = 0);

void add_accuracy_checks(Suite& suite);
void add_activation_checks(Suite& suite);
void add_softmax_checks(Suite& suite);
void add_fusion_checks(Suite& suite);
void add_gradient_checks(Suite& suite);
void add_split_checks(Suite& suite);
void add_size_checks(Suite& suite);
void add_invariance_checks(Suite& suite);
void add_awkward_checks(Suite& suite);
void add_float_state_checks(Suite& suite);
void add_quantizer_checks(Suite& suite);
void add_block_scale_checks(Suite& suite);
void add_known_cases(Suite& suite);

}  // namespace mortar::tools
