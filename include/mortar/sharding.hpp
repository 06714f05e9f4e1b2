// How an operation runs on tensors that are spread over a device mesh.
#pragma once

#include <optional>

#include "mortar/types.hpp"

namespace mortar {

constexpr int32_t kReplicate = MORTAR_REPLICATE;
constexpr int32_t kPartial = MORTAR_PARTIAL;

// See mortar_sharded.
struct Sharded {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<int32_t> placements;
  std::optional<std::vector<int32_t>> axes;
};

struct LocalUse {
  std::vector<int32_t> cuts;
  std::vector<int32_t> gradient;
};

// The first operand is x. Gives an entry for each.
inline std::vector<LocalUse> infer_sharding(const char* operation, int32_t whole_axes,
                                            const std::vector<Sharded>& operands) {
  const size_t mesh_rank = operands.empty() ? 0 : operands[0].placements.size();
  std::vector<LocalUse> uses(operands.size(),
                             {std::vector<int32_t>(mesh_rank), std::vector<int32_t>(mesh_rank)});
  std::vector<mortar_sharded> lowered(operands.size());
  std::vector<const mortar_sharded*> pointers(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& [name, shape, placements, axes] = operands[i];
    if (placements.size() != mesh_rank || (axes && axes->size() != shape.size())) {
      const std::string message =
          std::string(operation) + ": " + name +
          " must have a placement for each mesh axis, and in any axes an entry for each of its own";
      throw Error(Status::invalid_shape, message.c_str());
    }
    lowered[i] = {sizeof(mortar_sharded),
                  name.c_str(),
                  static_cast<int32_t>(shape.size()),
                  shape.data(),
                  axes ? axes->data() : nullptr,
                  placements.data(),
                  uses[i].cuts.data(),
                  uses[i].gradient.data()};
    pointers[i] = &lowered[i];
  }
  const mortar_sharding_args args{
      sizeof(args), operation,       static_cast<int32_t>(mesh_rank),
      whole_axes,   pointers.data(), static_cast<int32_t>(pointers.size())};
  detail::call(mortar_infer_sharding, &args);
  return uses;
}

}  // namespace mortar
