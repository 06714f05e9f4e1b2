#pragma once

#include <memory>
#include <new>

#include "core/float_state.h"
#include "ops/checker.h"

namespace mortar::api {

// Makes an object for the caller to hold. `*result` is null unless the status is ok.
template <class Object, class Options>
mortar_status create(const char* operation, const Options* given, Object** result,
                     mortar_error* error, bool (*build)(ops::Checker&, const Options&, Object&)) {
  const core::FloatScope standard;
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
