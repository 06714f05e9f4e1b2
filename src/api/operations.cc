// Every operation takes the same road: read the structs, lower to a task, then answer or run.
#include <cinttypes>
#include <cstdio>

#include "api/context.h"
#include "ops/ops.h"

namespace mortar::api {
namespace {

// Enough chunks for a slow thread's share to pass to the others.
constexpr int64_t kChunksPerThread = 8;
// The size of the caller's own pool is unknown, so the work alone decides, up to this.
constexpr int64_t kChunksForCaller = 256;

bool choose_schedule(ops::Checker& check, const mortar_context& context,
                     const mortar_launch& launch, core::Schedule& schedule) {
  if (launch.part != 0 || launch.parts != 0) {
    schedule.part = launch.part;
    schedule.parts = launch.parts;
    return (launch.part >= 0 && launch.part < launch.parts) ||
           check.fail(Status::out_of_range,
                      "launch.part must be from 0 to parts - 1, got %" PRId64 " of %" PRId64,
                      launch.part, launch.parts);
  }
  if (launch.parallel_for != nullptr) {
    schedule = {launch.parallel_for, launch.user, kChunksForCaller};
  } else if (const int64_t threads = context.pool->threads(); threads > 1) {
    schedule = {core::Pool::parallel_for, context.pool.get(), threads * kChunksPerThread};
  }
  return true;
}

template <class Task, class Args>
mortar_status call(const char* operation, const char* family, const mortar_context* context,
                   const Args* given_args, const mortar_launch* given_launch, mortar_error* error) {
  ops::Checker check(operation, error);
  mortar_launch launch{};
  if (given_launch != nullptr && !check.read("launch", given_launch, launch)) return check.status();
  if (launch.plan != nullptr) check.ignore_data();

  Args args;
  Task task;
  core::Schedule schedule;
  if (!check.given("context", context) || !check.read("args", given_args, args) ||
      !ops::lower(check, args, task) || !choose_schedule(check, *context, launch, schedule)) {
    return check.status();
  }
  if (launch.plan != nullptr) {
    mortar_plan plan{};
    std::snprintf(plan.kernel, sizeof(plan.kernel), "%s/%s/%s", context->device,
                  context->backend->isa(), family);
    check.write("launch.plan", launch.plan, plan);
  } else if (task.grid.rows.count > 0) {
    context->backend->run(task, schedule);
  }
  return check.status();
}

}  // namespace
}  // namespace mortar::api

using namespace mortar;

mortar_status mortar_norm(const mortar_context* context, const mortar_norm_args* args,
                          const mortar_launch* launch, mortar_error* error) {
  return api::call<core::RowTask>("norm", "row", context, args, launch, error);
}

mortar_status mortar_add(const mortar_context* context, const mortar_add_args* args,
                         const mortar_launch* launch, mortar_error* error) {
  return api::call<core::RowTask>("add", "row", context, args, launch, error);
}

mortar_status mortar_partial_stats(const mortar_context* context,
                                   const mortar_partial_stats_args* args,
                                   const mortar_launch* launch, mortar_error* error) {
  return api::call<core::RowTask>("partial_stats", "row", context, args, launch, error);
}

mortar_status mortar_combine_stats(const mortar_context* context,
                                   const mortar_combine_stats_args* args,
                                   const mortar_launch* launch, mortar_error* error) {
  return api::call<core::CombineTask>("combine_stats", "combine", context, args, launch, error);
}

mortar_status mortar_quantize(const mortar_context* context, const mortar_quantize_args* args,
                              const mortar_launch* launch, mortar_error* error) {
  return api::call<core::RowTask>("quantize", "row", context, args, launch, error);
}

mortar_status mortar_dequantize(const mortar_context* context, const mortar_dequantize_args* args,
                                const mortar_launch* launch, mortar_error* error) {
  return api::call<core::DequantizeTask>("dequantize", "dequantize", context, args, launch, error);
}

mortar_status mortar_apply_rope(const mortar_context* context, const mortar_apply_rope_args* args,
                                const mortar_launch* launch, mortar_error* error) {
  return api::call<core::HeadTask>("apply_rope", "head", context, args, launch, error);
}

mortar_status mortar_rotate(const mortar_context* context, const mortar_rotate_args* args,
                            const mortar_launch* launch, mortar_error* error) {
  return api::call<core::HeadTask>("rope", "head", context, args, launch, error);
}

mortar_status mortar_qk_norm_rope(const mortar_context* context,
                                  const mortar_qk_norm_rope_args* args, const mortar_launch* launch,
                                  mortar_error* error) {
  return api::call<core::QkvTask>("qk_norm_rope", "head", context, args, launch, error);
}

mortar_status mortar_rope_tables(const mortar_context* context, const mortar_rope_tables_args* args,
                                 const mortar_launch* launch, mortar_error* error) {
  return api::call<core::TablesTask>("tables", "tables", context, args, launch, error);
}
