// The host's side: `lower(args)` checks a call and makes its task, or throws a mortar::Error.
// It needs libmortar and C++20, and none of Huawei's headers. docs/ascend.md is the manual.
#pragma once

#include "ascend/host/frequencies.h"
#include "ascend/host/heads.h"
#include "ascend/host/rows.h"
