// Every operation takes the same road: read the structs, lower to a task, refuse what the back end
// has not declared, and then answer or run.
#pragma once

#include <cinttypes>
#include <cstdio>

#include "api/context.h"
#include "api/host_mirror.h"
#include "core/members.h"
#include "ops/gradients.h"
#include "ops/ops.h"

namespace mortar::api {

// Enough chunks for a slow thread's share to pass to the others.
constexpr int64_t kChunksPerThread = 8;
// The size of the caller's own pool is unknown, so the work alone decides, up to this.
constexpr int64_t kChunksForCaller = 256;

// The launch is optional.
inline bool read_launch(ops::Checker& check, const mortar_launch* given, mortar_launch& launch) {
  launch = {};
  return given == nullptr ||
         (check.read("launch", given, launch) && check.option("launch.prepare", launch.prepare, 1));
}

inline bool check_part(ops::Checker& check, const mortar_launch& launch) {
  return (launch.part == 0 && launch.parts == 0) ||
         (launch.part >= 0 && launch.part < launch.parts) ||
         check.fail(Status::out_of_range,
                    "launch.part must be from 0 to parts - 1, got %" PRId64 " of %" PRId64,
                    launch.part, launch.parts);
}

inline bool is_query(const mortar_launch& launch) {
  return launch.plan != nullptr || launch.prepare != 0;
}

// The caller's pool runs in the caller's floating-point state, which any thread that it starts
// inherits.
struct CallersPool {
  const mortar_launch& launch;
  const core::FloatState& state;

  static void parallel_for(void* pool, int64_t count, void (*task)(void*, int64_t), void* data) {
    const auto& [launch, state] = *static_cast<CallersPool*>(pool);
    const core::FloatScope callers(state);
    launch.parallel_for(launch.user, count, task, data);
  }
};

inline core::Schedule schedule_of(const mortar_context& context, const mortar_launch& launch,
                                  CallersPool& callers) {
  if (launch.parts != 0) return {.part = launch.part, .parts = launch.parts};
  if (launch.parallel_for != nullptr)
    return {CallersPool::parallel_for, &callers, kChunksForCaller};
  const int64_t threads = context.pool->threads();
  if (threads == 1) return {};
  return {core::Pool::parallel_for, context.pool.get(), threads * kChunksPerThread};
}

// A forward task needs no workspace, and is run as it is.
bool place_workspace(ops::Checker&, const core::Backend&, const mortar_launch&, auto&, size_t&) {
  return true;
}
void run(const core::Backend& backend, const auto& task, const core::Schedule& schedule) {
  if (task.grid.rows.count > 0) backend.run(&task, schedule);
}
inline void run(const core::Backend& backend, const ops::PartialStats& stats,
                const core::Schedule& schedule) {
  stats.softmax ? run(backend, *stats.softmax, schedule) : run(backend, stats.others, schedule);
}

bool place_workspace(ops::Checker& check, const core::Backend& backend, const mortar_launch& launch,
                     ops::Backward& backward, size_t& needed);
void run(const core::Backend& backend, const ops::Backward& backward,
         const core::Schedule& schedule);

// A GPU has threads of its own, so the first of a call's parts launches all of it.
template <class Task>
void run_on_gpu(ops::Checker& check, const mortar_context& context, const mortar_launch& launch,
                Task& task) {
  if (launch.part != 0) return;
  const auto launch_kernels = [&] {
    core::Stream stream{launch.stream};
    run(*context.backend, task, {.stream = &stream});
    return check.went_well(stream.outcome);
  };
  if (!context.host_tensors) return static_cast<void>(launch_kernels());
  HostMirror mirror(*context.gpu, check, launch.stream);
  if (!mirror.upload()) return;
  core::for_each_address(task, [&](std::byte*& address) { mirror.relocate(address); });
  if (launch_kernels()) mirror.download();
}

inline mortar_plan plan_of(const mortar_context& context, const char* kernel,
                           size_t workspace_bytes) {
  mortar_plan plan{.workspace_bytes = workspace_bytes};
  std::snprintf(plan.kernel, sizeof(plan.kernel), "%.11s/%.27s/%s", context.device.c_str(),
                context.backend->isa(), kernel);
  return plan;
}

template <class Task>
void answer(ops::Checker& check, const mortar_context& context, const char* family,
            const Task& task, size_t workspace_bytes, const mortar_launch& launch) {
  core::Stream query{.is_query = true, .prepares = launch.prepare != 0};
  if (context.gpu != nullptr) run(*context.backend, task, {.stream = &query});
  if (!check.went_well(query.outcome) || launch.plan == nullptr) return;
  check.write("launch.plan", launch.plan,
              plan_of(context, query.kernel != nullptr ? query.kernel : family, workspace_bytes));
}

template <class Task, class Args>
mortar_status call(const char* operation, const char* family, const mortar_context* context,
                   const Args* given_args, const mortar_launch* given_launch, mortar_error* error) {
  const core::FloatScope standard;
  ops::Checker check(operation, error);
  mortar_launch launch;
  if (!check.given("context", context) || !read_launch(check, given_launch, launch))
    return check.status();
  if (is_query(launch)) check.ignore_data();
  if (context->gpu != nullptr && !context->host_tensors) check.ignore_values();

  Args args;
  Task task;
  size_t workspace_bytes = 0;
  if (!check.read("args", given_args, args) || !ops::lower(check, args, task) ||
      !check_part(check, launch) ||
      !check.serves(context->backend->served, core::features_of(task)) ||
      !place_workspace(check, *context->backend, launch, task, workspace_bytes)) {
    return check.status();
  }
  if (is_query(launch)) {
    answer(check, *context, family, task, workspace_bytes, launch);
  } else if (context->gpu != nullptr) {
    run_on_gpu(check, *context, launch, task);
  } else {
    CallersPool callers{launch, standard.outer()};
    run(*context->backend, task, schedule_of(*context, launch, callers));
  }
  return check.status();
}

}  // namespace mortar::api
