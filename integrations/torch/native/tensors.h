// torch's tensors and arguments as Mortar's.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <string>

#include "mortar/mortar.hpp"

namespace mortar::plugin {

using Given = torch::stable::Tensor;
using Optional = std::optional<Given>;

struct Device {
  int32_t type = 0;
  int32_t index = 0;
  bool operator==(const Device&) const = default;
};

Device device_of(const Given& tensor);

// A dtype that Mortar lacks is left for the call to refuse.
Tensor view(const Given& tensor);
inline Tensor view(const Optional& tensor) { return tensor ? view(*tensor) : Tensor(); }

// A new tensor as torch.empty_like makes it. A dtype of 0 is `like`'s own.
Given empty_like(const Given& tensor, const Tensor& like, int64_t dtype);
Given empty_bytes(const Given& beside, size_t bytes);

// An enum from its code, which Mortar checks.
template <class Enum>
Enum as(int64_t code) {
  return static_cast<Enum>(static_cast<int32_t>(std::clamp<int64_t>(code, INT32_MIN, INT32_MAX)));
}

// The rope that the Python package's text describes.
const Rope& rope_of(const std::string& text);

}  // namespace mortar::plugin
