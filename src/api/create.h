#pragma once

#include <cfenv>
#include <memory>
#include <new>

#include "ops/checker.h"

namespace mortar::api {

// Like core::FloatScope, but for x87's state too, by which the C library rounds what it parses.
class StandardEnvironment {
 public:
  StandardEnvironment() {
    std::fegetenv(&outer_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~StandardEnvironment() { std::fesetenv(&outer_); }
  StandardEnvironment(const StandardEnvironment&) = delete;
  StandardEnvironment& operator=(const StandardEnvironment&) = delete;

 private:
  std::fenv_t outer_{};
};

// Makes an object for the caller to hold. `*result` is null unless the status is ok.
template <class Object, class Options>
mortar_status create(const char* operation, const Options* given, Object** result,
                     mortar_error* error, bool (*build)(ops::Checker&, const Options&, Object&)) {
  const StandardEnvironment standard;
  ops::Checker check(operation, error);
  if (!check.given("the result's address", static_cast<void*>(result))) return check.status();
  *result = nullptr;
  try {
    Options options;
    auto object = std::make_unique<Object>();
    if (check.read("options", given, options) && build(check, options, *object)) {
      *result = object.release();
    }
  } catch (const std::bad_alloc&) {
    check.fail(Status::out_of_memory, "out of memory");
  }
  return check.status();
}

}  // namespace mortar::api
