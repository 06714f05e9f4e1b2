// The functions that take no tensors.
#include "call.h"

namespace mortar::fuzz {
namespace {

void infer_sharding(Call& call) {
  Choices& choose = call.choose;
  const int32_t mesh_rank = choose.option(4);
  const auto per_axis = [&](int64_t count, int64_t choices) {
    std::vector<int32_t> values(std::clamp<int64_t>(count, 0, 16));
    for (int32_t& value : values)
      value = static_cast<int32_t>(choose.integer(choose.below(choices) - 1));
    return call.with.keep(values);
  };
  std::vector<const mortar_sharded*> operands(choose.among({2, 1, 3, 0}));
  for (const mortar_sharded*& operand : operands) {
    const Shape shape = call.sizes();
    const int64_t rank = std::ssize(shape);
    operand = call.with.sized(mortar_sharded{.name = choose.rarely() ? nullptr : "an operand",
                                             .rank = static_cast<int32_t>(rank),
                                             .shape = call.with.keep(shape),
                                             .axes = choose.often() ? per_axis(rank, 4) : nullptr,
                                             .placements = per_axis(mesh_rank, rank + 1),
                                             .cuts = per_axis(mesh_rank, 1),
                                             .gradient = per_axis(mesh_rank, 1)});
  }
  const mortar_sharding_args args{.operation = "an operation",
                                  .mesh_rank = mesh_rank,
                                  .whole_axes = choose.option(2),
                                  .operands = call.with.keep(operands),
                                  .count = static_cast<int32_t>(operands.size())};
  call.explained(mortar_infer_sharding(call.with.sized(args), call.error()));
}
const Operation kInferSharding("infer_sharding", infer_sharding);

void context(Call& call) {
  Choices& choose = call.choose;
  const mortar_context_options options{
      .device = choose.among<const char*>({nullptr, "reference", "cuda", "vulkan:", "cuda:9", ""}),
      .isa = choose.among<const char*>({nullptr, "portable", "mmx"}),
      .threads = choose.among<int64_t>({1, 1, 1, 2, -1, INT64_MAX}),
      .host_tensors = choose.option(2)};
  mortar_context* made = nullptr;
  call.explained(mortar_context_create(call.with.sized(options), &made, call.error()));
  call.explained(mortar_context_describe(made, call.with.sized(options), call.error()));
  mortar_context_destroy(made);
}
const Operation kContext("context", context);

}  // namespace
}  // namespace mortar::fuzz
