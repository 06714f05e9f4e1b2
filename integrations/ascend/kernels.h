// The device's side: `run(task, core)` for each task of tasks.h. docs/ascend.md is the manual.
#pragma once

#include "ascend/device/norm.h"
#include "ascend/device/quantize.h"
#include "ascend/device/rope.h"
#include "ascend/device/table_rope.h"
