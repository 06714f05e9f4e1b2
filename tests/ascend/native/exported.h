// What the three test libraries share. Python carries a task from one to another as bytes.
#pragma once

#include <variant>

#include "ascend/tasks.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

using AnyTask = std::variant<mortar::ascend::NormTask, mortar::ascend::QuantizeTask,
                             mortar::ascend::TableRopeTask, mortar::ascend::RopeTask>;
static_assert(std::is_trivially_copyable_v<AnyTask>);
