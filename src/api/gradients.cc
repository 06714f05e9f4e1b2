#include <utility>

#include "api/call.h"

namespace mortar::api {
namespace {

constexpr size_t kAlignment = 64;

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

size_t aligned(size_t offset) { return (offset + kAlignment - 1) / kAlignment * kAlignment; }

}  // namespace

bool place_workspace(ops::Checker& check, const core::Backend& backend, const mortar_launch& launch,
                     ops::Backward& backward, size_t& needed) {
  for_each_area(backend, backward, [&](int64_t bytes) -> std::byte* {
    needed += aligned(bytes);
    return nullptr;
  });
  if (needed == 0) return true;
  needed += kAlignment;  // so the caller's memory may start anywhere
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

using namespace mortar;

mortar_status mortar_norm_backward(const mortar_context* context,
                                   const mortar_norm_backward_args* args,
                                   const mortar_launch* launch, mortar_error* error) {
  return api::call<ops::Backward>("norm_backward", "norm_gradient", context, args, launch, error);
}

mortar_status mortar_add_backward(const mortar_context* context,
                                  const mortar_add_backward_args* args, const mortar_launch* launch,
                                  mortar_error* error) {
  return api::call<ops::Backward>("add_backward", "add_gradient", context, args, launch, error);
}

mortar_status mortar_activate_backward(const mortar_context* context,
                                       const mortar_activate_backward_args* args,
                                       const mortar_launch* launch, mortar_error* error) {
  return api::call<core::ActivationGradientTask>("activate_backward", "activation_gradient",
                                                 context, args, launch, error);
}

mortar_status mortar_softmax_backward(const mortar_context* context,
                                      const mortar_softmax_backward_args* args,
                                      const mortar_launch* launch, mortar_error* error) {
  return api::call<core::SoftmaxGradientTask>("softmax_backward", "softmax_gradient", context, args,
                                              launch, error);
}

mortar_status mortar_cross_entropy_backward(const mortar_context* context,
                                            const mortar_cross_entropy_backward_args* args,
                                            const mortar_launch* launch, mortar_error* error) {
  return api::call<core::SoftmaxTask>("cross_entropy_backward", "softmax", context, args, launch,
                                      error);
}

mortar_status mortar_apply_rope_backward(const mortar_context* context,
                                         const mortar_apply_rope_backward_args* args,
                                         const mortar_launch* launch, mortar_error* error) {
  return api::call<ops::Backward>("apply_rope_backward", "head", context, args, launch, error);
}

mortar_status mortar_rope_backward(const mortar_context* context,
                                   const mortar_rope_backward_args* args,
                                   const mortar_launch* launch, mortar_error* error) {
  return api::call<ops::Backward>("rope_backward", "head", context, args, launch, error);
}

mortar_status mortar_qk_norm_rope_backward(const mortar_context* context,
                                           const mortar_qk_norm_rope_backward_args* args,
                                           const mortar_launch* launch, mortar_error* error) {
  return api::call<ops::Backward>("qk_norm_rope_backward", "norm_gradient", context, args, launch,
                                  error);
}
