#include "problems/mirror.h"

#include <string_view>

namespace mortar::tools {

bool is_gpu(const Context& context) {
  const std::string_view device = context.device();
  return device != "cpu" && device != "reference";
}

bool is_vulkan(const Context& context) {
  return std::string_view(context.device()).starts_with("vulkan");
}

Array Mirror::of(const Array& array) {
  const std::span memory = array.memory();
  if (memory.empty()) return array;
  if (!pairs_.contains(memory.data())) {
    pairs_[memory.data()] = {array, allocate(gpu_, memory.size())};
    upload({array});
  }
  return array.in(pairs_[memory.data()].device);
}

Problem Mirror::of(const Problem& problem) {
  Problem moved = problem;
  for (Array& input : moved.inputs) input = of(input);
  for (Array& output : moved.outputs) output = of(output);
  const size_t bytes = workspace_bytes([&](const Launch& query) { moved.run(gpu_, query); });
  moved.operation = [operation = problem.operation, bytes, workspace = allocate(gpu_, bytes)](
                        const Context& context, const Arrays& in, const Arrays& out,
                        Launch launch) {
    launch.workspace = {workspace.get(), bytes};
    operation(context, in, out, launch);
  };
  return moved;
}

void Mirror::transfer(const Arrays& arrays, Direction direction) {
  for (const Array& array : arrays) {
    const std::span host = array.memory();
    if (host.empty()) continue;
    std::byte* from = host.data();
    std::byte* to = pairs_.at(host.data()).device.get();
    if (direction == Direction::to_host) std::swap(from, to);
    copy(gpu_, {direction, from, to, host.size()});
  }
}

}  // namespace mortar::tools
