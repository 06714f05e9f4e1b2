// Every operation takes the same road: read the structs, lower to a task, then answer or run.
#pragma once

#include <cinttypes>
#include <cstdio>

#include "api/context.h"
#include "ops/gradients.h"
#include "ops/ops.h"

namespace mortar::api {

// Enough chunks for a slow thread's share to pass to the others.
constexpr int64_t kChunksPerThread = 8;
// The size of the caller's own pool is unknown, so the work alone decides, up to this.
constexpr int64_t kChunksForCaller = 256;

inline bool choose_schedule(ops::Checker& check, const mortar_context& context,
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

// A forward task needs no workspace. These two have overloads for the backward passes.
template <class Task>
bool place_workspace(ops::Checker&, const core::Backend&, const mortar_launch&, Task&, size_t&) {
  return true;
}

template <class Task>
void run(const core::Backend& backend, const Task& task, const core::Schedule& schedule) {
  if (task.grid.rows.count > 0) backend.run(task, schedule);
}

bool place_workspace(ops::Checker& check, const core::Backend& backend, const mortar_launch& launch,
                     ops::Backward& backward, size_t& needed);
void run(const core::Backend& backend, const ops::Backward& backward,
         const core::Schedule& schedule);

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
  size_t workspace_bytes = 0;
  if (!check.given("context", context) || !check.read("args", given_args, args) ||
      !ops::lower(check, args, task) || !choose_schedule(check, *context, launch, schedule) ||
      !place_workspace(check, *context->backend, launch, task, workspace_bytes)) {
    return check.status();
  }
  if (launch.plan != nullptr) {
    mortar_plan plan{.workspace_bytes = workspace_bytes};
    std::snprintf(plan.kernel, sizeof(plan.kernel), "%s/%s/%s", context->device,
                  context->backend->isa(), family);
    check.write("launch.plan", launch.plan, plan);
  } else {
    run(*context->backend, task, schedule);
  }
  return check.status();
}

}  // namespace mortar::api
