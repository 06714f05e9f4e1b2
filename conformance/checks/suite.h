// The conformance suite. It uses the public API alone, and any back end goes through it.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "problems/compare.h"
#include "problems/family.h"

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

  // The same device. A GPU ignores the threads.
  Context on_three_threads() const { return Context({device.device(), device.isa(), 3, true}); }
};

enum class Applies {
  always,
  beside_reference,  // it compares with the reference, so says nothing of the reference itself
  to_simd,           // on the CPU's instruction sets but the portable one
  to_vulkan,
};

struct Check {
  std::function<void(Trial&)> run;  // throws if it fails
  Applies applies;

  bool applies_to(const Context& context) const;
};

// Adding a check throws if its name is taken, or if it would be for no family.
class Suite {
 public:
  using FamilyCheck = void (*)(Trial&, const Family&);

  // With the checks of every file.
  Suite();

  void add(const std::string& name, const std::function<void(Trial&)>& run,
           Applies applies = Applies::always);

  // These add a check called "name: family" for every family, for those with a property, and for
  // those that are named.
  void add_each(const char* name, FamilyCheck run, Applies applies = Applies::always);
  void add_where(const char* name, FamilyCheck run, Applies applies, Property property);
  void add_where(const char* name, FamilyCheck run, Applies applies,
                 const std::function<bool(const Family&)>& holds);
  void add_for(const char* name, FamilyCheck run, Applies applies,
               std::initializer_list<std::string_view> wanted);

  const std::map<std::string, Check>& checks() const { return checks_; }

 private:
  std::map<std::string, Check> checks_;
};

// Defining one as a constant has every Suite call `add`.
struct Checks {
  explicit Checks(void (*add)(Suite&)) noexcept;
};

}  // namespace mortar::tools
