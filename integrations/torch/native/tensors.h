// What the operators share: torch's tensors as Mortar's, and torch's threads.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <string>

#include "mortar/mortar.hpp"

namespace mortar::plugin {

using Given = torch::stable::Tensor;
using Optional = std::optional<Given>;

// A dtype that Mortar lacks is left for the call to refuse.
Tensor view(const Given& tensor);
inline Tensor view(const Optional& tensor) { return tensor ? view(*tensor) : Tensor(); }

// A new tensor as torch.empty_like makes it. A dtype of 0 is `like`'s own.
Given empty_like(const Given& tensor, const Tensor& like, int64_t dtype);
Given empty_bytes(size_t bytes);

// An enum from its code, which Mortar checks.
template <class Enum>
Enum as(int64_t code) {
  return static_cast<Enum>(static_cast<int32_t>(std::clamp<int64_t>(code, INT32_MIN, INT32_MAX)));
}

// The rope that the Python package's text describes.
const Rope& rope_of(const std::string& text);

const Context& context();
void on_torch_threads(void*, int64_t count, void (*task)(void*, int64_t), void* data);

// Runs call(context, launch). Only a message reaches Python, so it carries the status.
template <class Call>
void run(const Call& call) {
  try {
    call(context(), Launch{.parallel_for = on_torch_threads});
  } catch (const Error& error) {
    const char* status = mortar_status_name(static_cast<mortar_status>(error.status()));
    throw std::runtime_error(std::string(error.what()) + " [mortar." + status + "]");
  }
}

// An operator that is to get autograd, and its twin that is not: the wrapper is written in Python,
// and would be entered even where no gradient is wanted.
template <class Library>
void define_twins(Library& library, const std::string& name, const std::string& signature) {
  for (const char* suffix : {"", "_no_grad"})
    library.def((name + suffix).append(signature).c_str());
}

template <class Library, class Kernel>
void implement_twins(Library& library, const std::string& name, Kernel kernel) {
  for (const char* suffix : {"", "_no_grad"}) library.impl((name + suffix).c_str(), kernel);
}

}  // namespace mortar::plugin
