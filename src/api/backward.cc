// Gives a backward pass its workspace, and runs its tasks.
#include <utility>

#include "api/call.h"

namespace mortar::api {
namespace {

constexpr size_t kWorkspaceAlignment = 64;

// take(bytes) gives the address of each area of the workspace.
template <class Take>
void for_each_area(const core::Backend& backend, ops::Backward& backward, const Take& take) {
  const auto take_sums = [&](core::ColumnSums& sums) {
    if (sums) sums.workspace = take(backend.workspace_bytes(sums));
  };
  if (backward.tables) take_sums(backward.tables->sums);
  if (backward.add) take_sums(backward.add->sums);
  for (auto& task : backward.norms) {
    if (!task) continue;
    take_sums(task->sums);
    if (!task->rotation || task->dx) continue;
    const int64_t elements = task->grid.rows.count * task->grid.columns.count;
    task->dy.data = task->rotation->out.data = take(elements * size_of(task->dy.dtype));
  }
}

size_t aligned(size_t offset) {
  return (offset + kWorkspaceAlignment - 1) / kWorkspaceAlignment * kWorkspaceAlignment;
}

}  // namespace

bool place_workspace(ops::Checker& check, const core::Backend& backend, const mortar_launch& launch,
                     ops::Backward& backward, size_t& needed) {
  for_each_area(backend, backward, [&](int64_t bytes) -> std::byte* {
    needed += aligned(bytes);
    return nullptr;
  });
  if (needed == 0) return true;
  needed += kWorkspaceAlignment;  // so the caller's memory may start anywhere
  if (launch.parts > 1) {
    return check.fail(Status::unsupported,
                      "a summed gradient must have the whole call, got part %" PRId64
                      " of %" PRId64,
                      launch.part, launch.parts);
  }
  if (!check.has_data()) return true;
  if (launch.workspace == nullptr || launch.workspace_bytes < needed) {
    return check.fail(Status::invalid_argument,
                      "launch.workspace must have the plan's %zu bytes, got %zu", needed,
                      launch.workspace != nullptr ? launch.workspace_bytes : 0);
  }
  const mortar_tensor workspace{
      launch.workspace, MORTAR_UINT8, 1, {static_cast<int64_t>(needed)}, {1}};
  if (!check.output("launch.workspace", &workspace, {DType::uint8}, ops::Shape::of(workspace)) ||
      !check.disjoint()) {
    return false;
  }
  auto* next = static_cast<std::byte*>(launch.workspace);
  const auto address = reinterpret_cast<uintptr_t>(next);
  next += aligned(address) - address;
  for_each_area(backend, backward,
                [&](int64_t bytes) { return std::exchange(next, next + aligned(bytes)); });
  return true;
}

void run(const core::Backend& backend, const ops::Backward& backward,
         const core::Schedule& schedule) {
  for (const auto& rotation : backward.rotations) {
    if (rotation && rotation->out && rotation->grid.rows.count > 0)
      backend.run(&*rotation, schedule);
  }
  const auto run_summed = [&](const auto& task) {
    if (task && (task->sums || task->grid.rows.count > 0)) backend.run(&*task, schedule);
  };
  std::ranges::for_each(backward.norms, run_summed);
  run_summed(backward.add);
  if (backward.tables && backward.tables->sums) backend.run(&*backward.tables, schedule);
}

}  // namespace mortar::api
