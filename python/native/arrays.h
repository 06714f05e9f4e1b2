#pragma once

#include <nanobind/ndarray.h>

#include <vector>

#include "errors.h"

namespace mortar::python {

void import_numpy();

// A NumPy array as an object with DLPack, which NumPy itself refuses for bf16 and fp8.
nb::object to_dlpack(nb::handle array);

// The arrays of one call, seen as tensors without a copy. None gives an absent tensor.
class Call {
 public:
  explicit Call(const char* name) : operation(name) {}

  Tensor input(const char* name, nb::handle array) { return view({operation, name}, array, false); }
  Tensor output(const char* name, nb::handle array) { return view({operation, name}, array, true); }

  // Lets other Python threads run during a call that is long enough to be worth the switch.
  template <class Work>
  void run(const Work& work) const {
    constexpr double kLongCall = 1 << 15;
    if (most_elements_ < kLongCall) return work();
    const nb::gil_scoped_release released;
    work();
  }

  const char* const operation;

 private:
  Tensor view(const Argument& argument, nb::handle array, bool written);
  Tensor view_dlpack(const Argument& argument, nb::handle array, bool written);

  double most_elements_ = 0;
  std::vector<nb::ndarray<nb::ro>> borrowed_;
};

}  // namespace mortar::python
