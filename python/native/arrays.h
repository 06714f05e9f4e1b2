#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <vector>

#include "errors.h"
#include "gil.h"

namespace mortar::python {

void import_numpy();

// Host arrays run on contexts[chosen.get()], which is several times quicker to look up from here.
void use_contexts(nb::object chosen, nb::object contexts);

// A NumPy array as an object with DLPack, which NumPy itself refuses for bf16 and fp8.
nb::object to_dlpack(nb::handle array);

// The number of the CUDA device that holds an array, if one does.
using Gpu = std::optional<int32_t>;
Gpu gpu_of(nb::handle array);

// The arrays of one call, seen as tensors without a copy. None gives an absent tensor. The first
// array decides the device and the stream.
class Call {
 public:
  explicit Call(const char* name) : operation(name) {}

  Tensor view(const Argument& argument, nb::handle array, bool written);
  // An input that may also be a list, a tuple or a range.
  Tensor indices(const char* name, nb::handle given);

  // Lets other Python threads run during a call that is long enough to be worth the switch.
  template <class Function, class Args>
  void run(const Function& function, const Args& args) const {
    constexpr double kLongCall = 1 << 15;
    const Place place = gpu_ ? place_on_gpu() : place_on_host();
    std::optional<WithoutGil> released;
    if (place.waits || max_elements_ >= kLongCall) released.emplace();
    function(*place.context, args, place.launch);
    if (place.waits) synchronize(*place.context, place.launch);
    released.reset();
    count_writes();
  }

  const char* const operation;

 private:
  struct Place {
    const Context* context;
    Launch launch;
    bool waits = false;
    nb::object owner;  // another thread may replace the context meanwhile
  };

  Tensor view_dlpack(const Argument& argument, nb::handle array, bool written);
  nb::object exported(const Argument& argument, nb::handle array);
  void require_same_device(const Argument& argument, Gpu gpu);
  void count_writes() const;  // so that autograd knows when a tensor that it saved has changed
  static Place place_on_host();
  Place place_on_gpu() const;

  const char* first_ = nullptr;
  Gpu gpu_;
  nb::object loan_;  // a mortar._gpus.Loan
  double max_elements_ = 0;
  std::vector<nb::ndarray<nb::ro>> borrowed_;
  std::vector<nb::object> made_;
  std::vector<nb::object> written_;  // PyTorch's tensors
};

}  // namespace mortar::python
